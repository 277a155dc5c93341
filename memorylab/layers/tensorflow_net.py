"""Runs a network over whole sequences in TensorFlow, so that errors can flow back through time.

Tensors are rows [T * B, width], which makes each dense layer one product.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from memorylab.layers import (
    LAG_GAIN,
    LAGS,
    NORM_EPSILON,
    AttentionShape,
    Blueprint,
    Draw,
    Memory,
    Net,
    Tensor,
    attention,
)
from memorylab.layers.layout import patches_in
from memorylab.layers.startup import tf


def rows(sequences: Tensor) -> Tensor:
    """[T, B, width] as [T * B, width]."""
    return tf.reshape(sequences, (sequences.shape[0] * sequences.shape[1], sequences.shape[2]))


class TensorFlowNet(Net):
    def __init__(
        self,
        blueprint: Blueprint,
        weights: dict[str, Tensor],
        memory: Tensor = None,  # [B, M], before the first step; [B, 0] if episodes begin there
        begins: Tensor = None,  # [T, B], an episode begins, so the memory is cleared
        seed: Tensor = None,  # for dropout, if there is to be any
    ) -> None:
        super().__init__(blueprint)
        self.weights, self.unread, self.begins, self.seed = weights, memory, begins, seed

    def dense(
        self, name: str, x: Tensor, units: int, gain: float = 1, bias: bool | Draw = True
    ) -> Tensor:
        y = x @ self.weights[self.prefix + name]
        return y + self.weights[f"{self.prefix}{name}.bias"] if bias else y

    def convolve(
        self, name: str, x: Tensor, filters: int, size: int, stride: int = 1, margin: int = 0
    ) -> Tensor:
        _, padding = patches_in(x.shape[1:3], size, stride, margin)
        kernel = tf.reshape(self.weights[self.prefix + name], (size, size, -1, filters))
        y = tf.nn.conv2d(x, kernel, stride, [[0, 0], *padding, [0, 0]])
        return y + self.weights[f"{self.prefix}{name}.bias"]

    def pool(self, x: Tensor) -> Tensor:
        return tf.reduce_max(x, (1, 2))

    def activate(self, function: str, x: Tensor) -> Tensor:
        return tf.exp(x) if function == "exp" else getattr(tf.nn, function)(x)

    def norm(self, x: Tensor) -> Tensor:
        x = x - self.mean(x)
        return x * tf.math.rsqrt(self.mean(x * x) + NORM_EPSILON)

    def mean(self, x: Tensor) -> Tensor:
        return tf.reduce_mean(x, -1, keepdims=True)

    def max(self, x: Tensor) -> Tensor:
        return tf.reduce_max(x, -1, keepdims=True)

    def split(self, x: Tensor, parts: int) -> Sequence[Tensor]:
        return tf.split(x, parts, -1)  # its gradient is one join, not a sum of padded blocks

    def join(self, *parts: Tensor) -> Tensor:
        return tf.concat(parts, -1)

    def reshape(self, x: Tensor, *shape: int) -> Tensor:
        return tf.reshape(x, (-1, *shape))

    def matvec(self, matrix: Tensor, v: Tensor) -> Tensor:
        m = v.shape[-1]
        return tf.linalg.matvec(self.reshape(matrix, matrix.shape[-1] // m, m), v)

    def vecmat(self, u: Tensor, matrix: Tensor) -> Tensor:
        n = u.shape[-1]
        return (u[:, None] @ self.reshape(matrix, n, matrix.shape[-1] // n))[:, 0]

    def drop(self, x: Tensor) -> Tensor:
        if self.seed is None:
            return x
        self.seed += [0, 1]
        return tf.nn.experimental.stateless_dropout(x, self.settings.dropout, self.seed)

    def frozen(self, x: Tensor) -> Tensor:
        return tf.stop_gradient(x)

    def next_state(self, size: int) -> Tensor:
        """None if every sequence begins with an episode."""
        state, self.unread = self.unread[:, :size], self.unread[:, size:]
        return state if state.shape[1] else None

    def look_back(self, shape: AttentionShape, qkv: Tensor) -> Tensor:
        bias = LAG_GAIN * tf.reshape(self.weights[self.prefix + LAGS], (shape.heads, shape.span))
        state = self.next_state(shape.size)
        return rows(attention.sequence(shape, qkv, bias, state, self.begins))

    def carry(self, memory: Memory, x: Tensor) -> Tensor:
        if (stored := self.next_state(memory.size)) is None:
            stored = tf.zeros((self.begins.shape[1], memory.size))
        x = tf.reshape(x, (*self.begins.shape, x.shape[-1]))  # [T, B, width]
        state = stored if memory.first is None else stored + memory.first
        outputs = memory.sequence(self, x, state, self.begins)
        return rows(unroll(self, memory, x, stored) if outputs is None else outputs)


class Product(NamedTuple):
    """A dense layer inside a memory's step: y = x @ W + b."""

    names: list[str]  # of W, and of b if there is one
    x: Tensor
    y: Tensor


class StepNet(TensorFlowNet):
    """Runs one step of a memory and notes its products. Those that are `known` are not redone."""

    def __init__(self, net: TensorFlowNet, prefix: str, known: Sequence[Tensor] = ()) -> None:
        super().__init__(net.blueprint, net.weights)
        self.prefix, self.known = prefix, known
        self.products: list[Product] = []

    def dense(
        self, name: str, x: Tensor, units: int, gain: float = 1, bias: bool | Draw = True
    ) -> Tensor:
        names = [self.prefix + name] + [f"{self.prefix}{name}.bias"] * bool(bias)

        @tf.custom_gradient
        def recalled(x: Tensor, y: Tensor) -> Any:
            return tf.identity(y), lambda dy: (dy @ tf.transpose(self.weights[names[0]]), dy)

        if self.known:
            y = recalled(x, self.known[len(self.products)])
        else:
            y = super().dense(name, x, units, gain, bias)
        self.products.append(Product(names, x, y))
        return y


def unroll(net: TensorFlowNet, memory: Memory, x: Tensor, start: Tensor) -> Tensor:
    """A memory's outputs [T, B, width], step by step, with backpropagation through time.

    Written out, that is twice as fast as TensorFlow's own gradient of a loop: it stores only the
    states and the products, and finds each weight's gradient in one product after the loop.
    """
    prefix, goes_on = net.prefix, 1 - tf.cast(net.begins, tf.float32)[..., None]  # [T, B, 1]

    def step(x: Tensor, state: Tensor, known: Sequence[Tensor] = ()) -> Any:
        inner = StepNet(net, prefix, known)
        output, state = inner.stored_step(memory, x, state)
        # Where the output is the state, it is stored once. So the state is always results[0].
        return ([state] if output is state else [state, output]), inner.products

    def forward(last: Any, now: Any) -> Any:
        x, goes_on = now
        results, products = step(x, last[0][0] * goes_on)
        return results, [product.y for product in products]

    results, products = step(x[0], start)  # a trial, for the shapes and names
    blank_ys = [tf.zeros(product.y.shape) for product in products]
    blanks = [start, *(tf.zeros(output.shape) for output in results[1:])], blank_ys
    names = [name for product in products for name in product.names]

    @tf.custom_gradient
    def through_time(x: Tensor, *weights: Tensor) -> Any:
        results, ys = tf.scan(forward, (x, goes_on), blanks)

        def backward(later: Any, now: Any) -> Any:
            """From the gradient of the state after a step, to that of the state before it."""
            x, state, ys, d_output, goes_on = now
            with tf.GradientTape() as tape:
                tape.watch([x, state, ys])
                after, _ = step(x, state, ys)
            d_after = [later[0], d_output] if after[1:] else [later[0] + d_output]
            zero = tf.UnconnectedGradients.ZERO  # a step may ignore any of what it is given
            d_x, d_state, d_ys = tape.gradient(after, [x, state, ys], d_after, zero)
            return d_state * goes_on, d_x, d_ys

        def gradient(d_outputs: Tensor) -> Any:
            before = tf.concat([start[None], results[0][:-1]], 0) * goes_on  # [T, B, M]
            at_the_end = tf.zeros_like(start), tf.zeros(x.shape[1:]), blank_ys
            steps = x, before, ys, d_outputs, goes_on
            _, d_x, d_ys = tf.scan(backward, steps, at_the_end, reverse=True)

            _, products = step(rows(x), rows(before), [rows(y) for y in ys])  # all steps at once
            d_weights: list[Tensor] = []
            for product, d_y in zip(products, map(rows, d_ys), strict=True):
                both = tf.transpose(product.x) @ d_y, tf.reduce_sum(d_y, 0)  # of W, and of b
                d_weights += both[: len(product.names)]
            return d_x, *d_weights

        return results[-1], gradient

    return through_time(x, *(net.weights[name] for name in names))
