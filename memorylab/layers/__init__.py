"""The pieces that a network is written with, and the backends that run it.

An agent writes its network once, as a function of a `Net`. `sketch` finds its weights and refuses
what some backend could not do. Then NumPy runs it to play, TensorFlow to learn, and the export
turns it into TensorFlow.js layers.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from core import Array, Rng

# Rows of numbers, [N, width], in some backend. It has + - * / with a number, or with a tensor of
# its own width or of width 1; whole powers; `x.shape[-1]`; and columns, as in `x[:, 2:5]`.
Tensor = Any
Cell = Callable[["Net", Tensor, Tensor, Tensor], Tensor]  # (net, seen, recalled, memory) -> memory
# (net, inputs) -> Q-values; or a tuple of those and of more outputs, which only the loss reads.
# With continuous actions the first is the action, and others may be functions of an action.
Network = Callable[["Net", Tensor], Any]
Draw = Callable[[Rng, int], Array]  # first values, from (rng, the steps that a memory should last)

FUNCTIONS = ("relu", "tanh", "sigmoid", "elu", "exp", "softmax")
NORM_EPSILON = 1e-5
OUTPUT = "q"  # the name of the last layer
LAGS = "lags"  # and of attention's bias for each head and lag
LAG_GAIN = 10  # scores must move far to single out one step, and so their bias learns faster


def is_output(name: str) -> bool:
    """Whether these are the weights or the bias of a last layer."""
    return name.removesuffix(".bias").rpartition(".")[2] == OUTPUT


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
    def __init__(self, settings: Any, actions: int) -> None:
        self.settings, self.actions = settings, actions
        self.memories = 0  # met so far
        self.prefix = ""  # of the names of weights, which keeps those of two memories apart

    # What each backend has

    @abstractmethod
    def dense(
        self, name: str, x: Tensor, units: int, gain: float = 1, bias: bool | Draw = True
    ) -> Tensor:
        """x @ W + b. Layers of one name share their weights.

        W starts random, with a spread of gain / sqrt(inputs). `bias` may draw b's first values.
        """

    @abstractmethod
    def activate(self, function: str, x: Tensor) -> Tensor:
        """One of FUNCTIONS."""

    @abstractmethod
    def norm(self, x: Tensor) -> Tensor:
        """Layer normalisation: each row gets mean 0 and variance 1."""

    @abstractmethod
    def mean(self, x: Tensor) -> Tensor:
        """Of each row: [N, 1]."""

    @abstractmethod
    def max(self, x: Tensor) -> Tensor:
        """Of each row: [N, 1]."""

    @abstractmethod
    def join(self, *parts: Tensor) -> Tensor:
        """Side by side."""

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

    def encode(self, x: Tensor) -> Tensor:
        """The first dense layers: features of the present input."""
        return self.stack("layer", x, self.settings.layers)

    def head(
        self,
        x: Tensor,
        sets: int = 1,
        notes: Sequence[Tensor] = (),
        layers: Sequence[int] | None = None,
        name: str = "",
    ) -> Tensor:
        """The last dense layers: one Q-value for each action, or several such sets side by side.

        `notes`, each [N, A], are added with weights that depend on x but not on the action. So
        what is learned about one action holds for all. A second head needs a `name`, such as "b.".
        """
        width = self.actions + bool(self.settings.dueling)
        x = self.stack(f"{name}head", x, self.settings.head_layers if layers is None else layers)
        x = self.dense(name + OUTPUT, x, sets * (width + len(notes)), gain=0.01)

        def q_values(x: Tensor) -> Tensor:
            q = self.duel(x[:, :width] if notes else x)
            for column, note in enumerate(notes, width):
                q = q + note * x[:, column : column + 1]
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
        units = self.settings.memory_units

        def first_biases(rng: Rng, span: int) -> Array:
            """A unit with a keep bias of log(n) fades in n steps (Tallec and Ollivier 2018)."""
            lasting = np.log(rng.uniform(1, max(span, 2), units))
            # Gates that all start slow cannot learn to pass something on within a few steps.
            short = round(units * self.settings.short_memories)
            lasting[:short] = np.linspace(-2, np.log(max(span, 2)), short, endpoint=False)
            signs = [{"keep": 1, "write": -1}.get(gate, 0) for gate in gates]
            return np.outer(signs, lasting).ravel()

        name = f"{self.next_prefix()}gates"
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
