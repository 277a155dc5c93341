"""The pieces that a network is written with, and the backends that run it.

An agent writes its network once, as a function of a `Net`. NumPy runs it to play, TensorFlow to
learn, and a third backend writes it as TensorFlow.js layers. `sketch` runs that one with no
weights, to find their shapes and to refuse what some backend could not do.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from core import Array, Rng
from memorylab.layers.layout import Layout
from memorylab.settings.errors import choose

# Rows of numbers, [N, width], in some backend. It has + - * / with a number, or with a tensor of
# its own width or of width 1; powers up to 8, and 0.5; `x.shape[-1]`; and columns `x[:, 2:5]`.
Tensor = Any
Cell = Callable[["Net", Tensor, Tensor, Tensor], Tensor]  # (net, seen, recalled, memory) -> memory
# (net, inputs) -> Q-values; or a tuple of those and of more outputs, which only the loss reads.
# With continuous actions the first is the action, and others may be functions of an action.
Network = Callable[["Net", Tensor], Any]
MemoryPart = Callable[["Net", Tensor, Tensor], Tensor]  # (net, features, inputs) -> features
Encoder = Callable[["Net", Tensor], Tensor]  # (net, inputs) -> what the dense layers read
Draw = Callable[[Rng, int], Array]  # first values, from (rng, the steps that a memory should last)

FUNCTIONS = ("relu", "tanh", "sigmoid", "elu", "exp", "softmax")
NORM_EPSILON = 1e-5
LAGS = "lags"  # the name of attention's bias for each head and lag
LAG_GAIN = 10  # scores must move far to single out one step, and so their bias learns faster


class Blueprint(NamedTuple):
    """All that makes a network, but for its weights."""

    network: Network
    memory: MemoryPart | None
    layout: Layout
    actions: int
    settings: Any
    memory_first: bool = False  # the network has no place for `memory`, so that goes in front
    encoder: Encoder | None = None
    auxiliary: Callable[["Net"], Tensor] | None = None  # one more output, made after the others


def q_of(outputs: Any) -> Tensor:
    """The Q-values among a network's outputs."""
    return outputs[0] if isinstance(outputs, tuple) else outputs


class AttentionShape(NamedTuple):
    """Of an attention layer."""

    heads: int  # H
    width: int  # K, of one head's query, key or value
    span: int  # steps that it sees, the present one included

    @property
    def size(self) -> int:
        """Numbers in its state."""
        return 1 + 2 * self.heads * self.span * self.width


class Memory(ABC):
    """Something that a network carries from step to step. Give one to `net.remember`."""

    size: int  # numbers in its state
    first: Array | None = None  # its state when an episode begins, [size]; None is zeros
    name = ""  # in a recording; by default, that of its file or class
    is_recurrent = True  # its weights decide where its state settles, unlike a sum's or a clock's

    @abstractmethod
    def step(self, net: "Net", x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Its output and its next state. Only `x` and `state` may bring tensors in."""

    def sequence(self, net: "Net", x: Any, state: Any, begins: Any) -> Any:
        """All outputs [T, B, ...] at once in TensorFlow, where that is faster than T steps.

        `x` is [T, B, ...], `state` [B, size] comes before the first step, and `begins` [T, B] flags
        the steps before which the state is `first` again.
        """
        return None


class Gated(Memory):
    """The memory of `net.recur`."""

    def __init__(self, cell: Cell, units: int, gates: int, parts: int) -> None:
        self.cell, self.units, self.gates, self.size = cell, units, gates, parts * units

    def step(self, net: "Net", x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        h = state[:, : self.units]
        recalled = net.dense("recall", h, self.gates * self.units, gain=0.5, bias=False)
        state = self.cell(net, x, recalled, state)
        return state, state


class Net(ABC):
    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint = blueprint
        self.settings, self.actions = blueprint.settings, blueprint.actions
        self.memories = 0  # met so far
        self.prefix = ""  # of the names of weights, which keeps those of two memories apart
        self.reads_last_action = self.reads_memory = False
        self.embedded: Tensor = None  # the encoder's output
        self.features: Tensor = None  # what the first head reads

    def run(self, x: Tensor, last_action: Tensor) -> Any:
        """The network's outputs, from its standardised inputs and the plain last action."""
        self.x, self.last_action = x, last_action
        return self.blueprint.network(self, self.memory(x, x) if self.blueprint.memory_first else x)

    # What each backend has

    @abstractmethod
    def dense(
        self, name: str, x: Tensor, units: int, gain: float = 1, bias: bool | Draw = True
    ) -> Tensor:
        """x @ W + b. Layers of one name share their weights.

        W starts with a standard deviation of gain / sqrt(inputs). `bias` may draw b's first values.
        """

    @abstractmethod
    def convolve(
        self, name: str, x: Tensor, filters: int, size: int, stride: int = 1, margin: int = 0
    ) -> Tensor:
        """A dense layer on each size x size patch of an image [N, H, W, C], `stride` apart.

        It gets a `margin` of zeros, and more below and to the right if the last patch needs them.
        """

    @abstractmethod
    def pool(self, x: Tensor) -> Tensor:
        """Each channel's maximum over the places of an image: [N, C]."""

    @abstractmethod
    def activate(self, function: str, x: Tensor) -> Tensor:
        """One of FUNCTIONS."""

    @abstractmethod
    def norm(self, x: Tensor) -> Tensor:
        """Layer normalisation: each row gets mean 0 and variance 1."""

    @abstractmethod
    def mean(self, x: Tensor) -> Tensor:
        """Over the last axis: [N, ..., 1]."""

    @abstractmethod
    def max(self, x: Tensor) -> Tensor:
        """Of each row: [N, 1]."""

    @abstractmethod
    def join(self, *parts: Tensor) -> Tensor:
        """Side by side, along the last axis."""

    @abstractmethod
    def reshape(self, x: Tensor, *shape: int) -> Tensor:
        """Each row: [N, *shape]. Arithmetic, `mean`, `join` and `relu` take more than rows."""

    @abstractmethod
    def matvec(self, matrix: Tensor, v: Tensor) -> Tensor:
        """A matrix, held as `outer` gives it, times a vector: [N, n] from [N, n * m] and [N, m]."""

    @abstractmethod
    def vecmat(self, u: Tensor, matrix: Tensor) -> Tensor:
        """A vector times such a matrix: [N, m] from [N, n] and [N, n * m]."""

    @abstractmethod
    def carry(self, memory: Memory, x: Tensor) -> Tensor:
        """A backend's part in `remember`.

        What it stores is the state less `memory.first`, so that every episode begins with zeros.
        """

    @abstractmethod
    def look_back(self, shape: AttentionShape, qkv: Tensor) -> Tensor:
        """A backend's part in `attend`. Its bias [H, span] is LAG_GAIN times the weights LAGS."""

    def drop(self, x: Tensor) -> Tensor:
        """Dropout, which acts only while learning, and not inside a memory's step."""
        return x

    def frozen(self, x: Tensor) -> Tensor:
        """The same numbers, but no gradient flows back through them."""
        return x

    # What is built from those

    def sigmoid(self, x: Tensor) -> Tensor:
        return self.activate("sigmoid", x)

    def tanh(self, x: Tensor) -> Tensor:
        return self.activate("tanh", x)

    def relu(self, x: Tensor) -> Tensor:
        return self.activate("relu", x)

    def exp(self, x: Tensor) -> Tensor:
        return self.activate("exp", x)

    def softmax(self, x: Tensor) -> Tensor:
        """Over each row."""
        return self.activate("softmax", x)

    def outer(self, u: Tensor, v: Tensor) -> Tensor:
        """The matrix u v', row after row: [N, n * m] from [N, n] and [N, m]."""
        n, m = u.shape[-1], v.shape[-1]
        return self.reshape(self.reshape(u, n, 1) * self.reshape(v, 1, m), n * m)

    def input(self, name: str) -> Tensor:
        """A part of the inputs, flat. `input_shapes` lists them.

        "last_action" is one-hot, or from -1 to 1 if it is continuous. The rest are standardised.
        """
        first = {part: column for part, column, _ in self.blueprint.layout.parts}
        name = choose("input", name, first)
        if name == "last_action":
            self.reads_last_action = True
            return self.last_action
        return self.x[:, first[name] : first[name] + math.prod(self.input_shapes[name])]

    @property
    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: shape for name, _, shape in self.blueprint.layout.parts}

    def images(self) -> list[Tensor]:
        """Each image in the inputs, standardised: [N, H, W, C]."""
        return [
            self.join(
                *(
                    self.reshape(self.x[:, columns], image.height, image.width, channels)
                    for columns, (_, channels) in zip(image.columns, image.planes, strict=True)
                )
            )
            for image in self.blueprint.layout.images
        ]

    def vectors(self) -> list[Tensor]:
        """All of the inputs that are in no image, each [N, width]."""
        return [self.x[:, columns] for columns in self.blueprint.layout.vectors]

    def flatten(self, x: Tensor) -> Tensor:
        return self.reshape(x, math.prod(x.shape[1:]))

    def split(self, x: Tensor, parts: int) -> Sequence[Tensor]:
        """Into blocks of equal width."""
        width = x.shape[-1] // parts
        return [x[:, part * width : (part + 1) * width] for part in range(parts)]

    def stack(self, name: str, x: Tensor, sizes: Sequence[int]) -> Tensor:
        """Dense layers, with the normalisation, activation and dropout of the settings."""
        settings = self.settings
        for number, units in enumerate(sizes):
            # Small weights learn faster, where normalising gives their layer its size back.
            x = self.dense(f"{name}{number}", x, units, gain=0.25 if settings.layer_norm else 1)
            x = self.norm(x) if settings.layer_norm else x
            x = self.drop(self.activate(settings.activation, x))
        return x

    def embed(self, x: Tensor) -> Tensor:
        """The inputs after the part that the setting `encoder` picks. Any other `x` is kept."""
        if not (x is self.x and self.blueprint.encoder):
            return x
        if self.embedded is None:
            self.embedded = self.blueprint.encoder(self, x)
        return self.embedded

    def encode(self, x: Tensor) -> Tensor:
        """Features of the present input: dense layers, after convolutions if it has images."""
        return self.stack("layer", self.embed(x), self.settings.layers)

    def memory(self, features: Tensor, x: Tensor) -> Tensor:
        """The features beside what the agent's memory recalls. The setting `memory` picks it."""
        self.reads_memory, part = True, self.blueprint.memory
        return part(self, features, self.embed(x)) if part else features

    def values(self, name: str, x: Tensor, units: int) -> Tensor:
        """A last layer, whose outputs are values. It starts near 0, and follows their scale."""
        return self.dense(name, x, units, gain=0.01)

    def hidden(self, x: Tensor, layers: Sequence[int] | None = None, name: str = "") -> Tensor:
        """The hidden layers of `head`."""
        self.features = x if self.features is None else self.features
        return self.stack(f"{name}head", x, self.settings.head_layers if layers is None else layers)

    def head(
        self,
        x: Tensor,
        sets: int = 1,
        per_action: Sequence[Tensor] = (),
        layers: Sequence[int] | None = None,
        name: str = "",
    ) -> Tensor:
        """The last dense layers: one Q-value for each action, or several such sets side by side.

        Features `per_action`, each [N, A * C] with C for each action, are added with weights that
        all actions share. So what is learned about one action holds for all. A second head needs a
        `name`, such as "b.".
        """
        width = self.actions + bool(self.settings.dueling)
        edges = [*accumulate([width, *(each.shape[-1] // self.actions for each in per_action)])]
        x = self.values(f"{name}q", self.hidden(x, layers, name), sets * edges[-1])

        def q_values(x: Tensor) -> Tensor:
            q = self.duel(x[:, :width] if per_action else x)
            for features, (first, end) in zip(per_action, pairwise(edges), strict=True):
                w = x[:, first:end]  # [N, C]
                q = q + (features * w if end - first == 1 else self.matvec(features, w))
            return q

        return q_values(x) if sets == 1 else self.join(*map(q_values, self.split(x, sets)))

    def duel(self, x: Tensor) -> Tensor:
        """From a value V and advantages A to Q = V + A - (mean A, max A or 0), if dueling is on."""
        dueling = self.settings.dueling
        if not dueling:
            return x
        value, advantage = x[:, :1], x[:, 1:]
        q = value + advantage
        if dueling == "naive":
            return q
        return q - (self.max(advantage) if dueling == "max" else self.mean(advantage))

    def remember(self, memory: Memory, x: Tensor) -> Tensor:
        """Carry a memory through time, and return its output. Each call has its own weights."""
        self.prefix = self.next_prefix()
        output = self.carry(memory, x)
        self.prefix, self.memories = "", self.memories + 1
        return output

    def recur(self, cell: Cell, x: Tensor, gates: Sequence[str], parts: int = 1) -> Tensor:
        """A gated memory of `parts` blocks of `memory_units`. Returns its first block, h.

        At each step, memory = cell(net, x @ W + b, h @ U, memory), with one block of W and U for
        each gate. A gate named "keep" starts nearly open, and one named "write" nearly shut.
        """
        name, units = f"{self.next_prefix()}gates", self.settings.memory_units

        def first_biases(rng: Rng, span: int) -> Array:
            """A unit with a keep bias of log(n) fades in n steps (Tallec and Ollivier 2018)."""
            lasting = np.log(rng.uniform(1, max(span, 2), units))
            # Gates that all start slow cannot learn to pass something on within a few steps.
            short = round(units * self.settings.short_memories)
            lasting[:short] = np.linspace(-2, np.log(max(span, 2)), short, endpoint=False)
            signs = [{"keep": 1, "write": -1}.get(gate, 0) for gate in gates]
            return np.outer(signs, lasting).ravel()

        seen = self.dense(name, x, len(gates) * units, bias=first_biases)
        return self.remember(Gated(cell, units, len(gates), parts), seen)[:, :units]

    def attend(self, x: Tensor, heads: int, units: int, span: int) -> Tensor:
        """Causal attention over the episode's latest `span` steps. The heads share `units`."""
        self.prefix = self.next_prefix()
        width = -(-units // heads)
        query, key, value = self.split(self.dense("attention", x, 3 * heads * width), 3)
        output = self.look_back(
            AttentionShape(heads, width, span), self.join(query / width**0.5, key, value)
        )
        self.prefix, self.memories = "", self.memories + 1
        return output

    def next_prefix(self) -> str:
        return f"memory{self.memories + 1}." if self.memories else ""

    def stored_step(self, memory: Memory, x: Tensor, stored: Tensor) -> tuple[Tensor, Tensor]:
        """`memory.step`, on the state as it is stored."""
        if memory.first is None:
            return memory.step(self, x, stored)
        first = np.asarray(memory.first, np.float32)
        output, state = memory.step(self, x, stored + first)
        return output, state - first
