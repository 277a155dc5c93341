"""The pieces that a network is written with.

An agent writes its network once, as a function of a `Net`. NumPy runs it to play, TensorFlow to
learn (`gradients.py`), and the export turns it into TensorFlow.js layers.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from core import Array, Rng
from memorylab.settings import NetworkSettings

Tensor = Any  # [..., width] in some backend; supports + - * with another of the same width
Cell = Callable[["Net", Tensor, Tensor, Tensor], Tensor]  # (net, seen, recalled, memory) -> memory
Network = Callable[["Net", Tensor], Tensor]  # (net, inputs) -> Q-values
NORM_EPSILON = 1e-5
OUTPUT = "q"  # the name of the last layer
# Small weights learn faster, where normalising gives their layer its size back.
FIRST_GAINS = {OUTPUT: 0.01, "recall": 0.5, "gates": 1}


class Net(ABC):
    def __init__(self, settings: Any, actions: int) -> None:
        self.settings, self.actions = settings, actions

    @abstractmethod
    def dense(self, name: str, x: Tensor, units: int) -> Tensor:
        """x @ W + b, with the weights `name` and `name.bias`."""

    @abstractmethod
    def activate(self, function: str, x: Tensor) -> Tensor:
        """relu, tanh, sigmoid or elu."""

    @abstractmethod
    def norm(self, x: Tensor) -> Tensor:
        """Layer normalisation: each row gets mean 0 and variance 1."""

    @abstractmethod
    def split(self, x: Tensor, parts: int) -> Sequence[Tensor]: ...

    @abstractmethod
    def join(self, *parts: Tensor) -> Tensor: ...

    @abstractmethod
    def recur(self, cell: Cell, x: Tensor, gates: Sequence[str], parts: int = 1) -> Tensor:
        """Carry a memory of `parts` blocks through time, and return its first block, h.

        At each step, memory = cell(net, x @ W + b, h @ U, memory), with one block of W and U for
        each gate. A gate named "keep" starts nearly open, and one named "write" nearly shut.
        """

    @abstractmethod
    def duel(self, x: Tensor) -> Tensor:
        """From [V, A...] to Q = V + A - (mean A, max A or 0)."""

    def drop(self, x: Tensor) -> Tensor:
        """Dropout acts only while learning."""
        return x

    def sigmoid(self, x: Tensor) -> Tensor:
        return self.activate("sigmoid", x)

    def tanh(self, x: Tensor) -> Tensor:
        return self.activate("tanh", x)

    def stack(self, name: str, x: Tensor, sizes: Sequence[int]) -> Tensor:
        for number, units in enumerate(sizes):
            x = self.dense(f"{name}{number}", x, units)
            x = self.norm(x) if self.settings.layer_norm else x
            x = self.drop(self.activate(self.settings.activation, x))
        return x

    def encode(self, x: Tensor) -> Tensor:
        """The first dense layers: features of the present input."""
        return self.stack("layer", x, self.settings.layers)

    def head(self, x: Tensor) -> Tensor:
        """The last dense layers: one Q-value for each action."""
        x = self.stack("head", x, self.settings.head_layers)
        if self.settings.dueling:
            return self.duel(self.dense(OUTPUT, x, 1 + self.actions))
        return self.dense(OUTPUT, x, self.actions)


class NumpyNet(Net):
    """One step for a batch [N, width]. Afterwards `memory` holds the next memory."""

    def __init__(
        self, settings: NetworkSettings, actions: int, weights: dict[str, Array], memory: Array
    ) -> None:
        super().__init__(settings, actions)
        self.weights, self.memory = weights, memory

    def dense(self, name: str, x: Array, units: int) -> Array:
        y = np.dot(x, self.weights[name])
        y += self.weights[f"{name}.bias"]
        return y

    def activate(self, function: str, x: Array) -> Array:
        if function == "relu":
            return np.maximum(x, 0)
        if function == "elu":
            return np.maximum(x, np.expm1(np.minimum(x, 0)))
        return np.tanh(x) if function == "tanh" else 0.5 + 0.5 * np.tanh(0.5 * x)

    def norm(self, x: Array) -> Array:
        width = x.shape[1]
        x = x - np.einsum("ij->i", x)[:, None] / width  # einsum beats mean() on short rows
        x *= (np.einsum("ij,ij->i", x, x)[:, None] / width + NORM_EPSILON) ** -0.5
        return x

    def split(self, x: Array, parts: int) -> Sequence[Array]:
        size = x.shape[1] // parts
        return [x[:, part * size : (part + 1) * size] for part in range(parts)]

    def join(self, *parts: Array) -> Array:
        return np.concatenate(parts, axis=1)

    def recur(self, cell: Cell, x: Array, gates: Sequence[str], parts: int = 1) -> Array:
        units = self.settings.memory_units
        seen = self.dense("gates", x, len(gates) * units)
        self.memory = cell(self, seen, self.memory[:, :units] @ self.weights["recall"], self.memory)
        return self.memory[:, :units]

    def duel(self, x: Array) -> Array:
        q, advantage = x[:, :1] + x[:, 1:], x[:, 1:]
        if self.settings.dueling == "naive":
            return q
        return q - (np.max if self.settings.dueling == "max" else np.mean)(advantage, 1)[:, None]


class Shapes(NamedTuple):
    """Where each named weight lies in the one flat vector that optimizers work on."""

    names: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]

    @property
    def sizes(self) -> list[int]:
        return [math.prod(shape) for shape in self.shapes]

    def views(self, flat: Array) -> dict[str, Array]:
        pieces = np.split(flat, np.cumsum(self.sizes)[:-1])
        return {n: p.reshape(s) for n, p, s in zip(self.names, pieces, self.shapes, strict=True)}


class Sketch(NumpyNet):
    """Runs a network on an empty batch, to learn its size before anything is allocated."""

    def __init__(self, network: Network, settings: Any, inputs: int, actions: int) -> None:
        super().__init__(settings, actions, {}, np.zeros((0, 0)))
        self.found: dict[str, tuple[int, ...]] = {}
        self.gates: Sequence[str] = ()
        self.memory_size = 0
        network(self, np.zeros((0, inputs)))
        self.shapes = Shapes(tuple(self.found), tuple(self.found.values()))

    def dense(self, name: str, x: Array, units: int) -> Array:
        self.found |= {name: (x.shape[1], units), f"{name}.bias": (units,)}
        return np.zeros((0, units))

    def recur(self, cell: Cell, x: Array, gates: Sequence[str], parts: int = 1) -> Array:
        units = self.settings.memory_units
        self.gates, self.memory_size = gates, parts * units
        self.dense("gates", x, len(gates) * units)
        self.found["recall"] = (units, len(gates) * units)
        return np.zeros((0, units))

    def first_weights(self, rng: Rng, span: int) -> Array:
        """Random, with memories that fade over 1 to `span` steps (Tallec and Ollivier 2018)."""
        flat = np.zeros(sum(self.shapes.sizes), np.float32)
        weights = self.shapes.views(flat)
        for name, values in weights.items():
            if values.ndim == 2:
                gain = FIRST_GAINS.get(name, 0.25 if self.settings.layer_norm else 1)
                values[:] = (
                    rng.standard_normal(values.shape, np.float32) * gain / len(values) ** 0.5
                )
            elif name != f"{OUTPUT}.bias":
                values[:] = rng.standard_normal(values.shape, np.float32) * 0.3
        if self.gates:
            lasting = np.log(rng.uniform(1, max(span, 2), self.settings.memory_units))
            signs = [{"keep": 1, "write": -1}.get(gate, 0) for gate in self.gates]
            weights["gates.bias"][:] = np.outer(signs, lasting).ravel()
        return flat
