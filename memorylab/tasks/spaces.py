"""Between a task's own observations and actions, and the flat arrays that agents work on.

The description is plain data, so a saved agent can be used without its task.
"""

import math
import reprlib
from collections.abc import Iterable, Iterator, Sequence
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

    @property
    def place(self) -> str:
        return "".join(f"[{key!r}]" for key in self.path)

    @cached_property
    def bounds(self) -> tuple[Array | None, Array]:
        """`lowest`, or None where it is all 0, and `levels`."""
        lowest = np.array(self.lowest) if any(self.lowest) else None
        return lowest, np.array(self.levels, np.uint64)

    def counted(self, numbers: Array) -> Array:
        """Discrete numbers [N, size], counted from 0."""
        lowest, levels = self.bounds
        level = numbers if lowest is None else numbers - lowest
        if level.dtype.kind == "f":
            level = np.where(level == np.floor(level), level, -1).astype(int)
        outside = level.astype(np.uint64) >= levels  # a negative number becomes a huge one
        if np.count_nonzero(outside):
            found = numbers[outside.any(1)][0].tolist()
            raise Mistake(f"the observation {found} is outside the task's observation_space")
        return level


class Spaces(Settings):
    parts: tuple[Part, ...]
    dtype: Literal["int8", "int16", "int32", "int64", "float32", "float64"]
    action_levels: tuple[int, ...]
    action_lowest: tuple[int, ...]
    action_shape: tuple[int, ...]  # () for Discrete
    action_dtype: str = "int64"
    left_out: tuple[str, ...] = ()  # the parts of an observation that are text
    # (place in a flat observation, value): networks get a flag that says if that value is there.
    flags: tuple[tuple[int, int], ...] = ()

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
        shaped = digits.astype(self.action_dtype).reshape(-1, *self.action_shape)
        return list(shaped) if self.action_shape else shaped.tolist()

    def action(self, index: int) -> Any:
        return self.choices[index].copy() if self.action_shape else self.choices[index]

    def index(self, action: Any) -> int:
        digits = np.ravel(action) - self.action_lowest
        return int(np.ravel_multi_index(tuple(digits), self.action_levels))

    def read(self, observation: Any) -> list[Array]:
        """A copy of each part of one observation, as a task may reuse its arrays."""
        found = []
        for part in self.parts:
            try:
                value = observation
                for key in part.path:
                    value = value[key]
                numbers = np.array(value).ravel()
            except (LookupError, TypeError, ValueError):
                numbers = np.array([None])
            if len(numbers) != part.size or numbers.dtype.kind not in "biuf":
                raise Mistake(misfit(observation, part))
            found.append(numbers)
        return found

    def flatten(self, observations: Sequence[list[Array]]) -> Array:
        """Rows [N, numbers] from observations that were `read`."""
        columns = zip(self.parts, zip(*observations, strict=True), strict=True)
        blocks = [self.stored(part, np.array(column)) for part, column in columns]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1)

    def stored(self, part: Part, numbers: Array) -> Array:
        """A part's numbers [N, size] in our own type, which must not change any."""
        if part.levels:
            return part.counted(numbers).astype(self.dtype)
        kept = numbers.astype(self.dtype)
        if kept.dtype != numbers.dtype and kept.dtype.kind == "i" and (kept != numbers).any():
            raise Mistake(
                f"an observation holds {numbers[kept != numbers][0]}, but its space and its first "
                f"episodes had only {self.dtype}: give observation_space a dtype that holds it"
            )
        return kept

    def holding(self, observations: Iterable[list[Array]]) -> "Spaces":
        """With a type wide enough for what the task really gives, whatever it declares."""
        types = {
            numbers.dtype
            for observation in observations
            for part, numbers in zip(self.parts, observation, strict=True)
            if not part.levels
        }
        return self.replace(dtype=common_type(np.dtype(self.dtype), *types))

    def fits(self, other: "Spaces") -> bool:
        """The same observations and actions, however they are stored and fed to a network."""
        types = {"dtype", "action_dtype", "flags"}
        return self.model_dump(exclude=types) == other.model_dump(exclude=types)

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


def misfit(observation: Any, part: Part) -> str:
    """Why this is not an observation."""
    if isinstance(observation, tuple) and len(observation) == 2 and type(observation[1]) is dict:
        return "this is the pair (observation, info) that reset returns: give its first item"
    where = part.place
    return (
        f"the observation {reprlib.repr(observation)} does not fit the task's observation_space, "
        f"which has {part.size} number{'s' * (part.size != 1)}{f' at {where}' * bool(where)}"
    )


def common_type(*types: np.dtype[Any]) -> str:
    """The smallest of our types that holds all of these."""
    # NumPy has no integer for both signs in 64 bits. We check that the numbers fit instead.
    common = np.result_type(np.int8, *(np.int64 if t == np.uint64 else t for t in types))
    if common.kind == "i":
        return common.name
    return "float32" if common.itemsize <= 4 else "float64"


def leaves(space: spaces.Space[Any], path: tuple[Any, ...] = ()) -> Iterator[tuple[Part, Any]]:
    """Each array of an observation space, and a number type that can hold it. Text has none."""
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
    elif path and space.dtype is not None and space.dtype.kind in "US":
        yield Part(path=path, size=0), None
    else:
        raise Mistake(
            f"{type(space).__name__} observations are not supported: wrap the task so that it "
            "gives Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict"
        )


def discrete(space: "spaces.Discrete[Any] | spaces.MultiDiscrete") -> tuple[tuple[int, ...], ...]:
    levels = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return tuple(np.ravel(levels).tolist()), tuple(np.ravel(space.start).tolist())


def describe(observations: spaces.Space[Any], actions: spaces.Space[Any]) -> Spaces:
    for name, space in (("observation_space", observations), ("action_space", actions)):
        if type(space).__module__.startswith("gym."):
            raise Mistake(f"{name} is from the old gym package: take it from gymnasium.spaces")
        if not isinstance(space, spaces.Space):
            raise Mistake(f"the task's {name} is {space!r}: give it one of gymnasium.spaces")
    if not isinstance(actions, spaces.Discrete | spaces.MultiDiscrete):
        kind = "continuous" if isinstance(actions, spaces.Box) else type(actions).__name__
        raise Mistake(
            f"this task has {kind} actions, but Q-learning needs a list to choose from: "
            "wrap it so that its actions are Discrete or MultiDiscrete"
        )
    levels, lowest = discrete(actions)
    if math.prod(levels) > MAX_ACTIONS:
        raise Mistake(f"this task has {math.prod(levels):,} actions; the limit is {MAX_ACTIONS:,}")
    if not (found := [leaf for leaf in leaves(observations) if leaf[0].size]):
        raise Mistake(
            "the task's observation_space is empty, or all text: give it at least one number"
        )
    parts, types = zip(*found, strict=True)
    if (size := sum(part.size for part in parts)) > MAX_INPUTS:
        raise Mistake(f"an observation has {size:,} numbers; the limit is {MAX_INPUTS:,}")
    # Signed and wide enough for an action too, as inputs may hold the last one, or -1 for none.
    dtype = common_type(np.min_scalar_type(-math.prod(levels)), *types)
    return Spaces(
        parts=parts,
        dtype=dtype,
        action_levels=levels,
        action_lowest=lowest,
        action_shape=actions.shape or (),
        action_dtype=str(actions.dtype),
        left_out=tuple(part.place for part, kind in leaves(observations) if kind is None),
    )
