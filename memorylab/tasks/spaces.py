"""Between a task's own observations and actions, and the flat arrays that agents work on.

The description is plain data, so a saved agent can be used without its task.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from core import Array, Settings
from memorylab.settings.errors import Mistake

MAX_ACTIONS = 4096
MAX_INPUTS = 2**20


class Part(Settings):
    """One array in an observation."""

    path: tuple[int | str, ...]  # the keys that lead to it through tuples and dicts
    size: int
    levels: tuple[int, ...] = ()  # for discrete numbers, how many values each has
    lowest: tuple[int, ...] = ()  # and the first of those


class Spaces(Settings):
    parts: tuple[Part, ...]
    dtype: Literal["int8", "int16", "int32", "int64", "float32"]
    action_levels: tuple[int, ...]
    action_lowest: tuple[int, ...]
    action_shape: tuple[int, ...]  # () for Discrete

    @cached_property
    def actions(self) -> int:
        return math.prod(self.action_levels)

    @cached_property
    def levels(self) -> Array:
        """For each number of a flat observation, how many values it has, or 0 for a quantity."""
        return np.concatenate([part.levels or np.zeros(part.size, int) for part in self.parts])

    @cached_property
    def choices(self) -> list[Any]:
        """Each action as the task takes it, by its index."""
        digits = np.array(list(np.ndindex(self.action_levels))) + self.action_lowest
        shaped = digits.reshape(-1, *self.action_shape)
        return list(shaped) if self.action_shape else shaped.tolist()

    def action(self, index: int) -> Any:
        return self.choices[index].copy() if self.action_shape else self.choices[index]

    def index(self, action: Any) -> int:
        digits = np.ravel(action) - self.action_lowest
        return int(np.ravel_multi_index(tuple(digits), self.action_levels))

    def flatten(self, observation: Any, into: Array) -> None:
        """Copy one observation into a row. Discrete numbers then count from 0."""
        at = 0
        for part in self.parts:
            value = observation
            for key in part.path:
                value = value[key]
            numbers = np.asarray(value).ravel()
            if len(numbers) != part.size:
                raise Mistake(f"an observation has {len(numbers)} numbers, its space {part.size}")
            if part.levels:
                numbers = numbers - part.lowest
                if not all(
                    0 <= n < top for n, top in zip(numbers.tolist(), part.levels, strict=True)
                ):
                    raise Mistake(f"the observation {value} is outside its space")
            into[at : at + part.size] = numbers
            at += part.size

    def legal(self, mask: Any) -> Array:
        """One flag for each action, from a mask over each dimension in turn, or else over all."""
        flags = np.hstack(mask) if isinstance(mask, tuple | list) else np.ravel(mask)
        flags = flags.astype(bool)
        if len(self.action_levels) > 1 and len(flags) == sum(self.action_levels):
            each = np.split(flags, np.cumsum(self.action_levels)[:-1])
            flags = np.all(np.meshgrid(*each, indexing="ij"), axis=0).ravel()
        if len(flags) != self.actions:
            raise Mistake(f"an action mask has {len(flags)} flags for {self.actions} actions")
        return flags if flags.any() else ~flags  # tasks may allow nothing once they have ended


def leaves(space: spaces.Space[Any], path: tuple[Any, ...] = ()) -> Iterator[tuple[Part, Any]]:
    """Each array of an observation space, and a number type that can hold it."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        inner = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, child in inner:
            yield from leaves(child, (*path, key))
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        levels, lowest = discrete(space)
        part = Part(path=path, size=len(levels), levels=levels, lowest=lowest)
        yield part, np.min_scalar_type(-max(levels))
    elif isinstance(space, spaces.Box | spaces.MultiBinary):
        yield Part(path=path, size=math.prod(space.shape)), space.dtype
    else:
        raise Mistake(
            f"{type(space).__name__} observations are not supported: wrap the task so that it "
            "gives Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict"
        )


def discrete(space: spaces.Discrete[Any] | spaces.MultiDiscrete) -> tuple[tuple[int, ...], ...]:
    levels = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return tuple(np.ravel(levels).tolist()), tuple(np.ravel(space.start).tolist())


def describe(observations: spaces.Space[Any], actions: spaces.Space[Any]) -> Spaces:
    if not isinstance(actions, spaces.Discrete | spaces.MultiDiscrete):
        kind = "continuous" if isinstance(actions, spaces.Box) else type(actions).__name__
        raise Mistake(
            f"this task has {kind} actions, but Q-learning needs a list to choose from: "
            "wrap it so that its actions are Discrete or MultiDiscrete"
        )
    levels, lowest = discrete(actions)
    if math.prod(levels) > MAX_ACTIONS:
        raise Mistake(f"this task has {math.prod(levels):,} actions; the limit is {MAX_ACTIONS:,}")
    parts, types = zip(*leaves(observations), strict=True)
    if (size := sum(part.size for part in parts)) > MAX_INPUTS:
        raise Mistake(f"an observation has {size:,} numbers; the limit is {MAX_INPUTS:,}")
    # Signed and wide enough for an action too, as inputs may hold the last one, or -1 for none.
    dtype = np.result_type(np.min_scalar_type(-math.prod(levels)), *types)
    return Spaces(
        parts=parts,
        dtype="float32" if dtype.kind == "f" else dtype.name,
        action_levels=levels,
        action_lowest=lowest,
        action_shape=actions.shape or (),
    )
