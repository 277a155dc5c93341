"""The gradient of the Q-learning loss over a batch of sequences: one compiled TensorFlow call."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from core import Array
from memorylab.deep import returns
from memorylab.deep.replay import Batch
from memorylab.layers import NORM_EPSILON, Cell, Net, Network, Shapes, Tensor
from memorylab.layers.startup import tf
from memorylab.settings import NetworkSettings

# The settings that shape the compiled function. The others it takes as Numbers, or never reads.
STRUCTURE = ["activation", "layer_norm", "dropout", "dueling", "double", "target_network"]
STRUCTURE += ["n_step", "cut_traces", "xla"]
KEPT = 8
compiled: dict[Any, Any] = {}


class Numbers(NamedTuple):
    gamma: float
    trace: float
    gap: float
    huber: float
    seed: float  # for dropout


class TensorNet(Net):
    """Runs whole sequences, as rows [T * B, width], so that each dense layer is one product."""

    def __init__(
        self, settings: Any, weights: dict[str, Tensor], batch: Batch, seed: Tensor
    ) -> None:
        super().__init__(settings, batch.legal.shape[-1])
        self.weights, self.batch, self.seed = weights, batch, seed

    def dense(self, name: str, x: Tensor, units: int) -> Tensor:
        return x @ self.weights[name] + self.weights[f"{name}.bias"]

    def activate(self, function: str, x: Tensor) -> Tensor:
        return getattr(tf.nn, function)(x)

    def norm(self, x: Tensor) -> Tensor:
        x = x - tf.reduce_mean(x, -1, keepdims=True)
        return x * tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + NORM_EPSILON)

    def split(self, x: Tensor, parts: int) -> Sequence[Tensor]:
        return tf.split(x, parts, -1)

    def join(self, *parts: Tensor) -> Tensor:
        return tf.concat(parts, -1)

    def drop(self, x: Tensor) -> Tensor:
        if self.seed is None:
            return x
        self.seed += [0, 1]
        return tf.nn.experimental.stateless_dropout(x, self.settings.dropout, self.seed)

    def duel(self, x: Tensor) -> Tensor:
        q, advantage = x[:, :1] + x[:, 1:], x[:, 1:]
        if self.settings.dueling == "naive":
            return q
        pool = tf.reduce_max if self.settings.dueling == "max" else tf.reduce_mean
        return q - pool(advantage, -1, keepdims=True)

    def recur(self, cell: Cell, x: Tensor, gates: Sequence[str], parts: int = 1) -> Tensor:
        units, start = self.settings.memory_units, self.batch.memory
        goes_on = 1 - tf.cast(self.batch.first, tf.float32)[..., None]  # [T, B, 1]

        def rows(sequences: Tensor) -> Tensor:
            return tf.reshape(sequences, (-1, sequences.shape[-1]))

        # Backpropagation through time by hand is twice as fast as TensorFlow's own for a loop:
        # it stores less at each step, and finds U's gradient in one product at the end.
        @tf.custom_gradient
        def unroll(seen: Tensor, recall: Tensor) -> Any:
            def forward(last: Any, step: Any) -> Any:
                memory = last[0] * step[1]
                recalled = memory[:, :units] @ recall
                return cell(self, step[0], recalled, memory), recalled

            after, recalled = tf.scan(forward, (seen, goes_on), (start, seen[0]))

            def gradient(d_after: Tensor) -> Any:
                before = tf.concat([start[None], after[:-1]], 0) * goes_on  # [T, B, M]
                turned = tf.transpose(recall)

                def backward(later: Any, step: Any) -> Any:
                    *inputs, d_output, goes_on = step
                    with tf.GradientTape() as tape:
                        tape.watch(inputs)
                        memory = cell(self, *inputs)
                    d_seen, d_recalled, d_memory = tape.gradient(
                        memory, inputs, d_output + later[0]
                    )
                    d_memory += tf.pad(d_recalled @ turned, ((0, 0), (0, (parts - 1) * units)))
                    return d_memory * goes_on, d_seen, d_recalled

                steps = seen, recalled, before, d_after, goes_on
                ending = tf.zeros_like(start), seen[0], seen[0]
                _, d_seen, d_recalled = tf.scan(backward, steps, ending, reverse=True)
                return d_seen, tf.transpose(rows(before)[:, :units]) @ rows(d_recalled)

            return after, gradient

        seen = tf.reshape(self.dense("gates", x, len(gates) * units), (*goes_on.shape[:2], -1))
        return rows(unroll(seen, self.weights["recall"]))[:, :units]


def build(network: Network, settings: NetworkSettings, shapes: Shapes) -> Any:
    def q_values(flat: Tensor, batch: Batch, seed: Tensor = None) -> Tensor:
        pieces = map(tf.reshape, tf.split(flat, shapes.sizes), shapes.shapes)
        net = TensorNet(settings, dict(zip(shapes.names, pieces, strict=True)), batch, seed)
        q = network(net, tf.reshape(batch.inputs, (-1, batch.inputs.shape[-1])))
        return tf.reshape(q, batch.legal.shape)  # [T, B, A]

    def gradient(weights: Tensor, slow_weights: Tensor, packed: Tensor, *arrays: Tensor) -> Any:
        batch, numbers = Batch(*arrays), Numbers(*tf.unstack(packed))
        seed = tf.cast([numbers.seed, 0], tf.int32) if settings.dropout else None
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(weights)
            learning = q_values(weights, batch, seed)
            taken = returns.pick(learning, batch.action)[:-1]  # [T - 1, B]

        q = q_values(weights, batch) if settings.dropout else learning
        slow_q = q_values(slow_weights, batch) if settings.target_network else q
        best = returns.best_action(q if settings.double else slow_q, batch.legal)
        value, follows = returns.pick(slow_q, best), batch.moved
        if settings.cut_traces:  # what comes after exploring says nothing about greedy play
            follows &= best == tf.cast(batch.action, tf.int32)
        targets = returns.lambda_returns(
            batch.reward[:-1],
            numbers.gamma * (1 - tf.cast(batch.terminated[:-1], tf.float32)),
            value[1:],
            numbers.trace * tf.cast(follows[1:], tf.float32),
            settings.n_step,
        )
        # Advantage learning: an action is marked down by a share of how far it trails the best.
        targets -= numbers.gap * (value - returns.pick(slow_q, batch.action))[:-1]
        with tape:
            loss = tf.reduce_sum(batch.weight[:-1] * returns.huber(targets - taken, numbers.huber))
        return tape.gradient(loss, weights), loss, taken, targets

    xla = sys.platform == "linux" if settings.xla is None else settings.xla
    return tf.function(gradient, jit_compile=xla, autograph=False)


def compute(
    network: Network, settings: NetworkSettings, shapes: Shapes, *arrays: Array
) -> list[Array]:
    """Gradient, loss, Q-values and their targets, from weights, slow weights, Numbers and a Batch.

    Compiled functions hold no state, so the runs of a sweep share them.
    """
    structure = (getattr(settings, name) for name in STRUCTURE)
    key = network, shapes, *structure, *(array.shape for array in arrays)
    tensors = [tf.constant(array) for array in arrays]
    if key not in compiled:
        if len(compiled) == KEPT:
            del compiled[next(iter(compiled))]
        compiled[key] = build(network, settings, shapes).get_concrete_function(*tensors)
    function = compiled[key]
    # Calling it by its public name would check the arguments again, which doubles a small update.
    return [np.asarray(result) for result in function._call_flat(tensors, function.captured_inputs)]
