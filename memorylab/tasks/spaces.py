"""Converts between a task's observations and actions and the flat arrays that agents use.

The description is plain data, so a saved agent can be used without its task.
"""

import math
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from core import Array, Rng, Settings
from memorylab.settings.errors import Mistake
from memorylab.tasks.ranges import Ranges

MAX_ACTIONS, MAX_ACTION_DIMS = 4096, 64  # discrete actions; dimensions of a continuous one
MAX_INPUTS = 2**20
# The fields of `Spaces` that we choose, where the rest are the task's. A saved run keeps its own.
REPRESENTATION = "dtype", "flags", "images", "in_bytes", "bins"


class Part(Settings):
    """One array in an observation."""

    path: tuple[int | str, ...]  # the keys that lead to it through tuples and dicts
    size: int
    levels: tuple[int, ...] = ()  # for discrete numbers, how many values each has
    lowest: tuple[int, ...] = ()  # and the first of those
    shape: tuple[int, ...] | None = None  # as the task gives it; None where that was not saved

    @property
    def place(self) -> str:
        return "".join(f"[{key!r}]" for key in self.path)

    @cached_property
    def bounds(self) -> tuple[Array | None, Array]:
        """`lowest`, or None where it is all 0, and `levels`."""
        lowest = np.array(self.lowest) if any(self.lowest) else None
        return lowest, np.array(self.levels, np.uint64)

    def indices(self, numbers: Array) -> Array:
        """Discrete values [N, size] as indices from 0, checked against the space."""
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
    # (index in a flat observation, value): networks get an indicator of that value there.
    flags: tuple[tuple[int, int], ...] = ()
    images: tuple[int, ...] = ()  # the indices of the parts that suit convolutions
    in_bytes: tuple[int, ...] = ()  # and of those among them that replay keeps as bytes
    # A Box of actions has ranges in place of levels. An agent gives each dimension in [-1, 1],
    # or as the index of one of `bins` evenly spaced values.
    ranges: Ranges | None = None
    bins: int = 0

    @cached_property
    def continuous(self) -> bool:
        """Whether the agent's actions are continuous: a Box that is not discretized."""
        return bool(self.ranges and not self.bins)

    @cached_property
    def blank_action(self) -> Array:
        """A zero action, in the agent's representation."""
        shape = (len(self.ranges.low),) if self.ranges else ()
        return np.zeros(shape, np.float32 if self.continuous else np.int16)

    @cached_property
    def options(self) -> int:
        """The number of values in each dimension of an agent's action, or 0 if continuous."""
        return self.bins if self.ranges else math.prod(self.action_levels)

    @cached_property
    def actions(self) -> int:
        """How many outputs a network needs for the actions."""
        return self.blank_action.size * max(self.options, 1)

    def by_number(self, values: Array) -> Array:
        """Reshape [N, A] to a row per action dimension: [N * dimensions, options]."""
        return values.reshape(-1, self.options)

    def by_environment(self, chosen: Array) -> Array:
        """A choice in each of those rows, as one action for each parallel environment."""
        return chosen.reshape(-1, *self.blank_action.shape)

    @cached_property
    def levels(self) -> Array:
        """The number of values of each entry of a flat observation, or 0 if it is continuous."""
        return np.concatenate([part.levels or np.zeros(part.size, int) for part in self.parts])

    @cached_property
    def lowest(self) -> Array:
        """What a flat observation lacks of the task's own numbers: discrete ones count from 0."""
        return np.concatenate([part.lowest or np.zeros(part.size, int) for part in self.parts])

    @cached_property
    def choices(self) -> list[Any]:
        """Each action as the task takes it, by its index."""
        digits = np.array(list(np.ndindex(self.action_levels))) + self.action_lowest
        shaped = digits.astype(self.action_dtype).reshape(-1, *self.action_shape)
        return list(shaped) if self.action_shape else shaped.tolist()

    def shares(self, action: Array) -> Array:
        """An agent's action in a Box, normalized to [-1, 1]."""
        return 2 * action / (self.bins - 1) - 1 if self.bins else action

    def for_task(self, action: Array) -> list[Any]:
        """A batch of an agent's actions, each as the task takes it."""
        if self.ranges:
            values = self.ranges.to_task(self.shares(action), self.action_dtype)
            return [row.reshape(self.action_shape) for row in values]
        chosen = [self.choices[index] for index in action.tolist()]
        return [each.copy() for each in chosen] if self.action_shape else chosen

    def index(self, action: Any) -> Any:
        """A task's action, in the agent's representation."""
        if self.ranges:
            shares = self.ranges.from_task(action).clip(-1, 1)
            return np.rint((shares + 1) * (self.bins - 1) / 2) if self.bins else shares
        digits = np.ravel(action) - self.action_lowest
        return int(np.ravel_multi_index(tuple(digits), self.action_levels))

    def random_action(self, rng: Rng, mask: Any = None) -> Any:
        """A uniformly random legal action, as the task takes it."""
        if self.ranges:
            shares = rng.uniform(-1, 1, len(self.ranges.low))
            return self.ranges.to_task(shares, self.action_dtype).reshape(self.action_shape)
        legal = range(self.actions) if mask is None else np.flatnonzero(self.legal(mask))
        return self.for_task(np.array([legal[int(rng.random() * len(legal))]]))[0]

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
                raise Mistake(mismatch_message(observation, part))
            found.append(numbers)
        return found

    def flatten(self, observations: Sequence[list[Array]]) -> Array:
        """Rows [N, numbers] from observations that were `read`."""
        columns = zip(self.parts, zip(*observations, strict=True), strict=True)
        blocks = [self.stored(part, np.array(column)) for part, column in columns]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1)

    def stored(self, part: Part, numbers: Array) -> Array:
        """Cast a part's values [N, size] to our dtype, refusing a cast that changes an integer."""
        if part.levels:
            return part.indices(numbers).astype(self.dtype)
        kept = numbers.astype(self.dtype)
        if kept.dtype != numbers.dtype and kept.dtype.kind == "i" and (kept != numbers).any():
            raise Mistake(
                f"an observation holds {numbers[kept != numbers][0]}, but its space and its first "
                f"episodes had only {self.dtype}: give observation_space a dtype that holds it"
            )
        return kept

    def widened_for(self, observations: Iterable[list[Array]]) -> "Spaces":
        """A copy with a dtype wide enough for these observations, whatever the task declares."""
        types = {
            numbers.dtype
            for observation in observations
            for part, numbers in zip(self.parts, observation, strict=True)
            if not part.levels
        }
        return self.replace(dtype=common_type(np.dtype(self.dtype), *types))

    def fits(self, learned: "Spaces") -> bool:
        """The same observations and actions, however they are stored and fed to a network.

        Where the task stated no bounds, the agent keeps the ranges that it learned on.
        """
        ignored: Any = dict.fromkeys((*REPRESENTATION, "action_dtype"), True)
        ignored["parts"] = {"__all__": {"shape"}}
        if self.ranges and learned.ranges and learned.ranges.unbounded:
            ignored["ranges"] = True
        return self.model_dump(exclude=ignored) == learned.model_dump(exclude=ignored)

    def legal(self, mask: Any) -> Array:
        """A boolean mask [A], from the task's mask per dimension or over all joint actions."""
        if self.ranges:  # continuous actions have no mask
            return np.ones(self.actions, bool)
        flags = np.hstack(mask) if isinstance(mask, tuple | list) else np.ravel(mask)
        flags = flags.astype(bool)
        if len(self.action_levels) > 1 and len(flags) == sum(self.action_levels):
            each = np.split(flags, np.cumsum(self.action_levels)[:-1])
            flags = np.all(np.meshgrid(*each, indexing="ij"), axis=0).ravel()
        if len(flags) != self.actions:
            raise Mistake(f"an action mask has {len(flags)} flags for {self.actions} actions")
        return flags if flags.any() else ~flags  # tasks may allow nothing once they have ended


def mismatch_message(observation: Any, part: Part) -> str:
    """The error message for an observation that does not fit the space."""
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
        part = Part(path=path, size=len(levels), levels=levels, lowest=lowest, shape=space.shape)
        yield part, np.min_scalar_type(-max(levels))
    elif isinstance(space, spaces.Box | spaces.MultiBinary):
        yield Part(path=path, size=math.prod(space.shape), shape=space.shape), space.dtype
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


def describe_actions(actions: spaces.Space[Any]) -> tuple[Any, Any, Ranges | None]:
    """The levels and lowest values of discrete actions, or the ranges of continuous ones."""
    if isinstance(actions, spaces.Box):
        if not 0 < (size := math.prod(actions.shape)) <= MAX_ACTION_DIMS:
            raise Mistake(f"an action has {size:,} numbers; the limits are 1 and {MAX_ACTION_DIMS}")
        return (), (), Ranges.of(actions)
    if not isinstance(actions, spaces.Discrete | spaces.MultiDiscrete):
        raise Mistake(
            f"this task has {type(actions).__name__} actions: wrap it so that they are Discrete, "
            "MultiDiscrete or Box"
        )
    levels, lowest = discrete(actions)
    if math.prod(levels) > MAX_ACTIONS:
        raise Mistake(f"this task has {math.prod(levels):,} actions; the limit is {MAX_ACTIONS:,}")
    return levels, lowest, None


def describe(observations: spaces.Space[Any], actions: spaces.Space[Any]) -> Spaces:
    for name, space in (("observation_space", observations), ("action_space", actions)):
        if type(space).__module__.startswith("gym."):
            raise Mistake(f"{name} is from the old gym package: take it from gymnasium.spaces")
        if not isinstance(space, spaces.Space):
            raise Mistake(f"the task's {name} is {space!r}: give it one of gymnasium.spaces")
    levels, lowest, ranges = describe_actions(actions)
    if not (found := [leaf for leaf in leaves(observations) if leaf[0].size]):
        raise Mistake(
            "the task's observation_space is empty, or all text: give it at least one number"
        )
    parts, types = zip(*found, strict=True)
    if (size := sum(part.size for part in parts)) > MAX_INPUTS:
        raise Mistake(f"an observation has {size:,} numbers; the limit is {MAX_INPUTS:,}")
    # Signed and wide enough for an action too, as inputs may hold the last one, or -1 for none.
    for_action = np.dtype(np.float32) if ranges else np.min_scalar_type(-math.prod(levels))
    return Spaces(
        parts=parts,
        dtype=common_type(for_action, *types),
        ranges=ranges,
        action_levels=levels,
        action_lowest=lowest,
        action_shape=actions.shape or (),
        action_dtype=str(actions.dtype),
        left_out=tuple(part.place for part, kind in leaves(observations) if kind is None),
    )
