"""A network as a TensorFlow.js layers model: one step of (inputs, memory) -> (Q-values, memory).

Only stock layers are used, so `tf.loadLayersModel` needs no code of ours. Its own GRU layer
computes another variant of the cell, so cells are spelled out in Dense, Add and Multiply.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from core import Array, Saved
from memorylab.layers import (
    LAG_GAIN,
    LAGS,
    NORM_EPSILON,
    AttentionShape,
    Blueprint,
    Draw,
    Memory,
    Net,
    attention,
    q_of,
)
from memorylab.layers.layout import patches_in
from memorylab.layers.symbols import Symbol
from memorylab.settings.errors import Mistake

WEIGHTS_FILE = "weights.bin"
TINY = 2.0**-60  # its square is still a float32


class TfjsNet(Net):
    writes_in_place = False  # the network has += or one of its kin

    def __init__(self, blueprint: Blueprint, learned: dict[str, Array], memory: int) -> None:
        super().__init__(blueprint)
        self.learned = learned
        self.layers: dict[str, dict[str, Any]] = {}
        self.weights: dict[str, dict[str, Array]] = {}  # of each layer
        self.stored, self.read = self.source("memory", memory), 0
        self.states: list[Symbol] = []

    def layer(
        self,
        kind: str,
        inputs: Sequence[Symbol],
        shape: tuple[int, ...],
        weights: dict[str, Any] | None = None,
        **config: Any,
    ) -> Symbol:
        names: list[str] = []
        for x in inputs:  # a layer cannot take another twice, so it gets a copy
            names.append(self.activate("linear", x).name if x.name in names else x.name)
        name = config.setdefault("name", f"{kind.lower()}_{len(self.layers)}")
        inbound = [[[source, 0, 0, {}] for source in names]] if names else []
        self.layers[name] = {
            "name": name,
            "class_name": kind,
            "config": config,
            "inbound_nodes": inbound,
        }
        self.weights[name] = {key: np.asarray(w, "<f4") for key, w in (weights or {}).items()}
        return Symbol(self, shape, name)

    def source(self, name: str, width: int) -> Symbol:
        config = {"name": name, "batch_input_shape": [None, width], "dtype": "float32"}
        return self.layer("InputLayer", [], (width,), None, **config)

    def reshape(self, x: Symbol, *shape: int) -> Symbol:
        if math.prod(shape) != x.width:
            raise Mistake(f"the network takes a width of {x.width} for the shape {shape}")
        return self.layer("Reshape", [x], shape, target_shape=shape)

    def affine(self, x: Symbol, gain: Any, offset: Any, shift: Any = 0, **config: Any) -> Symbol:
        """(x - shift) * gain + offset, which is what a trained batch normalisation does."""
        if len(x.shape) > 2:
            return self.reshape(self.affine(self.flatten(x), gain, offset, shift), *x.shape[1:])
        values = {"gamma": gain, "beta": offset, "moving_mean": shift, "moving_variance": 0.5}
        weights = {key: np.broadcast_to(value, x.width) for key, value in values.items()}
        return self.layer("BatchNormalization", [x], (x.width,), weights, epsilon=0.5, **config)

    def merge(self, kind: str, x: Symbol, y: Symbol) -> Symbol:
        try:
            shape = np.broadcast_shapes(x.shape[1:], y.shape[1:])
        except ValueError:
            why = f"the network combines tensors of the widths {x.width} and {y.width}"
            raise Mistake(why) from None
        return self.layer(kind, [x, y], shape)

    def root(self, x: Symbol) -> Symbol:
        """No stock layer takes a root, so this is Newton's y <- (y + x / y) / 2, for 1e-16 to 1e16.

        After a step y is 1 to `error` times the root. Dividing it by the root of that centres it.
        """
        y, error = 0.5 * (x + 1), 0.5e8
        while error > 1 + 1e-7:
            y, error = y / error**0.5, (error**0.5 + error**-0.5) / 2
            y = 0.5 * (y + x / y)
        return y

    def reciprocal(self, x: Symbol) -> Symbol:
        """No stock layer divides, but normalising (x, -x, c, -c) does, by their spread s.

        With a tiny c, s^2 = x^2 / 2. So the product of x / s and c / s is 2 c / x.
        """
        spread = self.linear(self.reshape(x, x.width, 1), [[1, -1, 0, 0]], [0, 0, TINY, -TINY])
        plain = {"gamma": np.ones(4), "beta": np.zeros(4)}
        divided = self.layer("LayerNormalization", [spread], (x.width, 4), plain, epsilon=TINY**2)

        def pick(column: list[float]) -> Symbol:
            return self.reshape(self.linear(divided, np.reshape(column, (4, 1))), x.width)

        return pick([0.5, -0.5, 0, 0]) * pick([0, 0, 0.25 / TINY, -0.25 / TINY])

    def linear(self, x: Symbol, kernel: Any, bias: Any = 0) -> Symbol:
        units = np.shape(kernel)[1]
        weights = {"kernel": kernel, "bias": np.zeros(units) + bias}
        return self.layer("Dense", [x], (*x.shape[1:-1], units), weights, units=units)

    def dense(
        self, name: str, x: Symbol, units: int, gain: float = 1, bias: bool | Draw = True
    ) -> Symbol:
        name = self.prefix + name
        return self.linear(x, self.learned[name], self.learned[f"{name}.bias"] if bias else 0)

    def convolve(
        self, name: str, x: Symbol, filters: int, size: int, stride: int = 1, margin: int = 0
    ) -> Symbol:
        (height, width), (down, across) = patches_in(x.shape[1:3], size, stride, margin)
        padded = x.shape[1] + sum(down), x.shape[2] + sum(across), x.shape[3]
        x = self.layer("ZeroPadding2D", [x], padded, padding=[down, across])
        kernel = self.learned[self.prefix + name].reshape(size, size, -1, filters)
        weights = {"kernel": kernel, "bias": self.learned[f"{self.prefix}{name}.bias"]}
        config = {"filters": filters, "kernel_size": [size, size], "strides": [stride, stride]}
        return self.layer("Conv2D", [x], (height, width, filters), weights, **config)

    def pool(self, x: Symbol) -> Symbol:
        return self.layer("GlobalMaxPooling2D", [x], x.shape[-1:])

    def activate(self, function: str, x: Symbol) -> Symbol:
        if function == "exp":  # exp(y) = sigmoid(y) / sigmoid(-y); y = x / 4 keeps both in range
            root = self.sigmoid(x * 0.25) / self.sigmoid(x * -0.25)
            return (root**2) ** 2
        return self.layer("Activation", [x], x.shape[1:], activation=function)

    def norm(self, x: Symbol) -> Symbol:
        weights = {"gamma": np.ones(x.width), "beta": np.zeros(x.width)}
        return self.layer("LayerNormalization", [x], (x.width,), weights, epsilon=NORM_EPSILON)

    def mean(self, x: Symbol) -> Symbol:
        return self.linear(x, np.full((x.shape[-1], 1), 1 / x.shape[-1]))

    def matvec(self, matrix: Symbol, v: Symbol) -> Symbol:
        n, m = matrix.width // v.width, v.width
        return m * self.reshape(self.mean(self.reshape(matrix, n, m) * self.reshape(v, 1, m)), n)

    def vecmat(self, u: Symbol, matrix: Symbol) -> Symbol:
        n, m = u.width, matrix.width // u.width
        weighted = self.reshape(matrix, n, m) * self.reshape(u, n, 1)
        return self.layer("GlobalAveragePooling1D", [weighted], (m,)) * n

    def max(self, x: Symbol) -> Symbol:
        return self.layer("GlobalMaxPooling1D", [self.reshape(x, x.width, 1)], (1,))

    def columns(self, x: Symbol, first: int, width: int) -> Symbol:
        if width == x.width:
            return x
        cropping = [[first, x.width - first - width], [0, 0]]
        image = self.reshape(x, x.width, 1, 1)
        return self.reshape(
            self.layer("Cropping2D", [image], (width, 1, 1), cropping=cropping), width
        )

    def join(self, *parts: Symbol) -> Symbol:
        if len(parts) == 1:
            return parts[0]
        if len({x.shape[:-1] for x in parts}) > 1:
            shapes = " and ".join(str(x.shape[1:]) for x in parts)
            raise Mistake(f"net.join cannot put the shapes {shapes} side by side: flatten them")
        shape = *parts[0].shape[1:-1], sum(x.shape[-1] for x in parts)
        return self.layer("Concatenate", parts, shape, axis=-1)

    def next_state(self, size: int) -> Symbol:
        self.read += size
        return self.columns(self.stored, self.read - size, size)

    def carry(self, memory: Memory, x: Symbol) -> Symbol:
        output, state = self.stored_step(memory, x, self.next_state(memory.size))
        self.states.append(state)
        return output

    def look_back(self, shape: AttentionShape, qkv: Symbol) -> Symbol:
        bias = LAG_GAIN * self.learned[self.prefix + LAGS].reshape(shape.heads, shape.span)
        output, states = attention.in_layers(self, shape, qkv, bias, self.next_state(shape.size))
        self.states += states
        return output

    def needed_for(self, outputs: list[Symbol]) -> list[str]:
        """The layers that lead to these, in order. A model must have no others."""
        needed = {x.name for x in outputs}
        for name, layer in reversed(self.layers.items()):
            if name in needed:
                needed |= {source[0] for node in layer["inbound_nodes"] for source in node}
        return [name for name in self.layers if name in needed]


def sources_of(net: TfjsNet, needs_rewards: bool) -> tuple[Symbol, Symbol]:
    """The model's input, and the network's. A caller gives no reward that would only be hidden."""
    width, parts, *_ = net.blueprint.layout
    at = next((first for name, first, _ in parts if name == "last_reward"), None)
    given = net.source("inputs", width if at is None else width - 2 + needs_rewards)
    if at is None:
        return given, given
    at += needs_rewards
    constants = net.linear(given[:, :1], np.zeros((1, 2 - needs_rewards)), needs_rewards)
    last_action = [given[:, at:]] if at < given.width else []
    return given, net.join(given[:, :at], constants, *last_action)


def convert(
    blueprint: Blueprint, weights: Saved, memory: int, output: str, needs_rewards: bool = False
) -> tuple[dict[str, Any], bytes]:
    """The content of model.json, and of its weights file. `output` names what the network gives."""
    net = TfjsNet(blueprint, weights["layers"], memory)
    given, plain = sources_of(net, needs_rewards)
    inputs = [given]
    x = net.affine(plain, weights["gain"], 0, weights["shift"])
    q = q_of(net.run(x, plain[:, -net.actions :]))
    outputs = [net.affine(q, weights["scale"], 0, name=output)]
    if memory:
        inputs.append(net.stored)
        outputs.append(net.affine(net.join(*net.states), 1, 0, name="next_memory"))
    names = net.needed_for(inputs + outputs)
    topology = {
        "name": "agent",
        "layers": [net.layers[name] for name in names],
        "input_layers": [[x.name, 0, 0] for x in inputs],
        "output_layers": [[x.name, 0, 0] for x in outputs],
    }
    arrays = {f"{name}/{key}": w for name in names for key, w in net.weights[name].items()}
    listed = [{"name": name, "shape": w.shape, "dtype": "float32"} for name, w in arrays.items()]
    model = {
        "format": "layers-model",
        "generatedBy": "MemoryLab",
        "modelTopology": {"class_name": "Model", "config": topology},
        "weightsManifest": [{"paths": [WEIGHTS_FILE], "weights": listed}],
    }
    return model, b"".join(values.tobytes() for values in arrays.values())
