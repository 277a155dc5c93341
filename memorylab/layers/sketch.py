"""Runs a network on symbols, to check it and to learn its size before anything is allocated."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from core import Array, Rng
from memorylab.layers import (
    FUNCTIONS,
    LAGS,
    AttentionShape,
    Blueprint,
    Draw,
    Memory,
    Tensor,
    q_of,
)
from memorylab.layers.layout import patches_in
from memorylab.layers.symbols import Symbol, refuse
from memorylab.layers.tfjs_net import TfjsNet
from memorylab.runtime.shapes import Shapes
from memorylab.settings.errors import Mistake
from memorylab.settings.fields import Watched


class Part(NamedTuple):
    """One of a network's memories."""

    columns: slice  # in the agent's memory
    first: Array | int  # what is stored there lacks this
    is_recurrent: bool


def name_of(memory: Memory) -> str:
    module = getattr(memory, "cell", type(memory)).__module__
    is_a_file = module.startswith("agt_")
    return memory.name or (
        module.removeprefix("agt_") if is_a_file else type(memory).__name__.lower()
    )


class Sketch(TfjsNet):
    """The export's backend with no weights, so whatever passes here can be exported.

    It keeps no layers. A symbol's name is the place where it was made: a memory's step, or "".
    """

    def __init__(self, blueprint: Blueprint, heads: int = 1) -> None:
        self.found: dict[str, tuple[int, ...]] = {}
        self.gains: dict[str, float] = {}
        self.draws: dict[str, Draw] = {}
        self.value_layers: list[str] = []
        self.memory_size, self.place = 0, ""
        self.parts: dict[str, Part] = {}
        self.activations = 0  # that attention and convolutions work out for each row
        super().__init__(blueprint._replace(settings=Watched(blueprint.settings)), {}, 0)
        try:
            x = self.source("inputs", blueprint.layout.width)
            q = q_of(outputs := self.run(x, x[:, -self.actions :]))
            for critic in filter(callable, outputs if isinstance(outputs, tuple) else ()):
                critic(q)
            if blueprint.auxiliary:
                blueprint.auxiliary(self)
        except TypeError as error:
            if "does not support ufuncs" not in str(error):
                raise
            refuse("NumPy's functions on a tensor")
        if self.width(q) != heads * self.actions:
            raise Mistake(
                f"the network gives {q.width} Q-values for {self.actions} actions: "
                "end it with net.head"
            )
        if not self.found:
            raise Mistake("the network has no weights to learn: give it a dense layer")
        self.shapes = Shapes(tuple(self.found), tuple(self.found.values()))

    def __getattr__(self, name: str) -> Any:
        refuse(f"net.{name}, which does not exist")

    def width(self, x: Tensor) -> int:
        if not isinstance(x, Symbol):
            raise Mistake(f"the network has {x!r} where a tensor is due")
        if x.name != self.place:
            raise Mistake(
                "a tensor crosses into or out of a memory's step by itself: pass it in as the "
                "memory's input, and out as its output"
            )
        return x.width

    def layer(
        self, kind: str, inputs: Sequence[Symbol], shape: tuple[int, ...], *_: Any, **__: Any
    ) -> Symbol:
        for x in inputs:
            self.width(x)
        return Symbol(self, shape, self.place)

    def declare(self, name: str, shape: tuple[int, ...]) -> None:
        if self.found.setdefault(name, shape) != shape:
            raise Mistake(
                f"two layers are named {name!r}, with the shapes {self.found[name]} and {shape}: "
                "give each its own name"
            )

    def dense(
        self, name: str, x: Tensor, units: int, gain: float = 1, bias: bool | Draw = True
    ) -> Symbol:
        name = self.prefix + name
        self.declare(name, (self.width(self.shaped(x, "dense", 1)), units))
        self.gains[name] = gain
        if bias:
            self.declare(f"{name}.bias", (units,))
        if callable(bias):
            self.draws[f"{name}.bias"] = bias
        return Symbol(self, (units,), self.place)

    def shaped(self, x: Tensor, operation: str, axes: int) -> Tensor:
        if self.width(x) and len(x.shape) != 1 + axes:
            wanted = "rows: use net.flatten" if axes == 1 else "an image, as net.images gives"
            raise Mistake(f"net.{operation} got the shape {x.shape[1:]}, and takes {wanted}")
        return x

    def convolve(
        self, name: str, x: Tensor, filters: int, size: int, stride: int = 1, margin: int = 0
    ) -> Symbol:
        *sides, channels = self.shaped(x, "convolve", 3).shape[1:]
        self.dense(name, self.source("patch", size * size * channels), filters)
        self.draws[f"{self.prefix}{name}.bias"] = lambda rng, span: np.zeros(filters)
        shape = *patches_in(sides, size, stride, margin)[0], filters
        self.activations += math.prod(shape)
        return Symbol(self, shape, self.place)

    def pool(self, x: Tensor) -> Symbol:
        return super().pool(self.shaped(x, "pool", 3))

    def norm(self, x: Tensor) -> Symbol:
        return super().norm(self.shaped(x, "norm", 1))

    def values(self, name: str, x: Tensor, units: int) -> Tensor:
        self.value_layers += [name] * (name not in self.value_layers)
        return super().values(name, x, units)

    def activate(self, function: str, x: Tensor) -> Symbol:
        if function not in FUNCTIONS:
            raise Mistake(f"net has no function {function!r}: choose from {', '.join(FUNCTIONS)}")
        return super().activate(function, x)

    def split(self, x: Tensor, parts: int) -> Sequence[Tensor]:
        if self.width(x) % parts:
            raise Mistake(f"net.split cannot cut a width of {x.width} into {parts} equal parts")
        return super().split(x, parts)

    def drop(self, x: Tensor) -> Tensor:
        self.settings.read["dropout"] = None
        return x

    def next_prefix(self) -> str:
        if not hasattr(self.settings, "sequence_length"):
            raise Mistake("a network with a memory must extend memorylab.learner.RecurrentAgent")
        if self.place:
            raise Mistake("a memory cannot be inside another's step: feed one into the other")
        return super().next_prefix()

    def add_part(self, name: str, size: int, first: Array | None, is_recurrent: bool) -> None:
        """A second of one name is `name2`."""
        names = (name, *(f"{name}{n}" for n in range(2, len(self.parts) + 2)))
        columns = slice(self.memory_size, self.memory_size + size)
        start = 0 if first is None else np.asarray(first, np.float32)
        self.parts[next(n for n in names if n not in self.parts)] = Part(
            columns, start, is_recurrent
        )
        self.memory_size += size

    def carry(self, memory: Memory, x: Tensor) -> Symbol:
        width, self.place = self.width(x), f"memory {self.memories}"
        inside = self.source("x", width), self.source("state", memory.size)
        output, state = self.stored_step(memory, *inside)
        if self.width(state) != memory.size:
            raise Mistake(f"a memory of {memory.size} numbers gave a next state of {state.width}")
        width, self.place = self.width(output), ""
        self.add_part(name_of(memory), memory.size, memory.first, memory.is_recurrent)
        return self.source("output", width)

    def look_back(self, shape: AttentionShape, qkv: Tensor) -> Symbol:
        self.declare(name := self.prefix + LAGS, (shape.heads * shape.span,))
        self.draws[name] = lambda rng, span: np.zeros(shape.heads * shape.span)
        self.add_part("attention", shape.size, None, False)
        self.activations += 2 * shape.heads * shape.span
        return self.source("output", shape.heads * shape.width)

    def settings_read(self) -> set[str]:
        """By the network, or for its first weights."""
        for draw in self.draws.values():
            short, long = (draw(np.random.default_rng(0), span) for span in (2, 1000))
            if not np.array_equal(short, long):
                self.settings.read["memory_span"] = None
        return set(self.settings.read)

    def first_weights(self, rng: Rng, span: int) -> Array:
        """Random, with memories that last up to `span` steps."""
        flat = np.zeros(sum(self.shapes.sizes), np.float32)
        weights = self.shapes.views(flat)
        for name, values in weights.items():
            if values.ndim == 2:
                normal = rng.standard_normal(values.shape, np.float32)
                values[:] = normal * self.gains[name] / len(values) ** 0.5
            elif name.removesuffix(".bias") not in self.value_layers:
                values[:] = rng.standard_normal(values.shape, np.float32) * 0.3
        for name, draw in self.draws.items():
            weights[name][:] = draw(rng, span)
        return flat
