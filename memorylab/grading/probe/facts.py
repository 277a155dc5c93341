"""Converts a task's facts (the probe's targets) to arrays, and says why others are left out."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from core import Array
from memorylab.acting.rollout import Rollout
from memorylab.tasks.problem import FactFunction

Facts = Mapping[str, Array | list[Any]]  # as a task gives them: a value for each episode

MAX_NUMBERS, MAX_LETTERS = 64, 200  # in a fact
MAX_CLASSES = 32
DICT = (0, "keys")  # stands for the shape of a dict, which has no numbers of its own

# Why a fact is left out.
LAST = "Left out, as given only on the last step, when the agent acts no more"
NOT_KEPT = "Left out, as given only at steps that were not kept"
MISSING = "Left out, as None, NaN or infinite at every step before the last"
EMPTY = "Left out, as empty"
CHANGING = "Left out, as the length or shape changes"
TOO_LARGE = f"Left out, as too many numbers (over {MAX_NUMBERS})"
TOO_LONG = f"Left out, as text of over {MAX_LETTERS} letters"
TOO_MANY = f"Left out, as too many values (over {MAX_CLASSES}) for text or huge integers"
OBJECTS = "Left out, as neither numbers nor text"


class Undecodable(Exception):
    """Its argument is one of those causes."""


class Fact(NamedTuple):
    given: Array  # [rows], flags
    values: Array  # [given rows, ...]

    def filled(self) -> Array:
        """[rows, ...], with NaN or "" where it is missing."""
        if self.given.all():
            return self.values
        blank: Any = "" if self.values.dtype.kind == "U" else np.nan
        full = np.full((len(self.given), *self.values.shape[1:]), blank)
        full = full.astype(np.result_type(full, self.values))
        full[self.given] = self.values
        return full


def as_array(values: list[Any]) -> Array:
    """Integers stay exact, where NumPy would round them: as text, if no other type holds them."""
    try:
        if np.size(values[0]) > MAX_NUMBERS:
            raise Undecodable(TOO_LARGE)
        array = np.array(values)
    except ValueError as error:
        raise Undecodable(CHANGING) from error
    except (TypeError, RuntimeError) as error:  # such as a tensor that will not be copied
        raise Undecodable(OBJECTS) from error
    if array.dtype.kind not in "fO" or not array.size:
        return array
    exact = np.array(values, object)
    if not all(isinstance(each, int | float | np.number | str | None) for each in exact.flat):
        return array
    integers = [int(each) for each in exact.flat if isinstance(each, int | np.integer)]
    if len(integers) == exact.size and min(integers) >= 0 and max(integers) < 2**64:
        return exact.astype(np.uint64)
    as_text = any(abs(each) > 2**53 for each in integers) or str in map(type, exact.flat)
    return exact.astype(str if as_text else float)


def is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float | np.floating) and not np.isfinite(value))


def is_nested(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return not all(each is None or np.isscalar(each) for each in value)
    return isinstance(value, dict)


@dataclass
class History:
    """What has been seen of one fact, at every step, be it kept or not."""

    cause: str = ""  # why it is left out, once that is certain
    shape: Any = None  # of one value, once there has been one
    nested: bool = False  # it has been taken apart
    keys: dict[Any, None] = field(default_factory=dict)  # of its parts
    given: bool = False  # at some step
    differs: bool = False  # between two episodes, at some step
    first: dict[int, Any] = field(default_factory=dict)  # by step, until it differs

    def check(self, shape: Any, size: int) -> None:
        if self.shape not in (None, shape):
            raise Undecodable(CHANGING)
        if size > MAX_NUMBERS:
            raise Undecodable(TOO_LARGE)
        self.shape = shape

    def parts(self, values: list[Any]) -> Facts:
        """Takes dicts apart, and lists of anything but numbers and text."""
        self.nested, dicts = True, list[dict[Any, Any]]()
        for value in values:
            if isinstance(value, tuple | list):
                self.check((len(value),), len(value))
                value = dict(enumerate(value))
            elif not is_missing(value):
                self.check(DICT if isinstance(value, dict) else (), len(self.keys))
            dicts.append(value if isinstance(value, dict) else {})
            self.keys |= dict.fromkeys(dicts[-1])
        return {key: [each.get(key) for each in dicts] for key in self.keys}

    def read(self, step: int, values: Array | list[Any]) -> Fact:
        given = np.ones(len(values), bool)
        if isinstance(values, list):
            given[:] = [not is_missing(value) for value in values]
            if not given.any():
                return Fact(given, np.zeros(0))
            values = as_array([values[row] for row in np.flatnonzero(given)])
        self.check(values.shape[1:], values[:1].size)
        if values.dtype.kind == "S":
            values = np.char.decode(values, "latin-1")
        if values.dtype.kind not in "biufU":
            raise Undecodable(OBJECTS)
        if values.dtype.kind == "U" and np.char.str_len(values).max(initial=0) > MAX_LETTERS:
            raise Undecodable(TOO_LONG)
        if values.dtype.kind == "f":
            given[given.copy()] = finite = np.isfinite(values).reshape(len(values), -1).all(1)
            values = values[finite]
        if values.size and not self.differs:
            first = self.first.setdefault(step, values[0].tolist())
            self.differs = first != values[0].tolist() or bool((values != values[0]).any())
            self.given = True
        return Fact(given, values)


class Reader:
    """Reads the facts of every step, and then reports which are left out."""

    def __init__(self) -> None:
        self.histories: dict[str, History] = defaultdict(History)

    def read(self, step: int, facts: Facts, prefix: str = "") -> dict[str, Fact]:
        found: dict[str, Fact] = {}
        for key, values in facts.items():
            if (history := self.histories[name := f"{prefix}{key}"]).cause:
                continue
            if isinstance(values, np.ndarray) and values.dtype.kind in "OT":
                values = values.tolist()
            try:
                if isinstance(values, list) and any(map(is_nested, values)):
                    found |= self.read(step, history.parts(values), f"{name}.")
                elif (fact := history.read(step, values)).values.size:
                    found[name] = fact
            except Undecodable as error:
                history.cause = str(error)
        return found

    def is_part_of_left_out(self, name: str) -> bool:
        wholes = (whole for whole, h in self.histories.items() if h.cause and h.nested)
        return any(name.startswith(f"{whole}.") for whole in wholes)

    def leaves(self) -> dict[str, History]:
        """The parts of a dict stand for it, unless it is left out as a whole."""
        return {
            name: history
            for name, history in self.histories.items()
            if (history.cause or not history.keys) and not self.is_part_of_left_out(name)
        }

    def left_out(self, last: "Reader") -> dict[str, str]:
        """With their causes. `last` has read the facts that came after the last action."""
        causes, at_end = {}, last.leaves()
        for name in self.leaves() | at_end:
            history, end = self.histories[name], at_end.get(name, History())
            if history.cause:
                causes[name] = history.cause
            elif not (history.given or history.keys):
                empty = 0 in (history.shape or end.shape or ())
                causes[name] = LAST if end.given or end.cause else EMPTY if empty else MISSING
        return {name: why for name, why in causes.items() if not self.is_part_of_left_out(name)}


def joined(parts: list[Fact | int]) -> Fact:
    """One fact, over many steps. A number stands for so many rows that lack it."""
    given = [np.zeros(part, bool) if isinstance(part, int) else part.given for part in parts]
    arrays = [part.values for part in parts if isinstance(part, Fact)]
    if not arrays:
        raise Undecodable(NOT_KEPT)
    if len({array.dtype.kind for array in arrays}) > 1:
        values = as_array([value for array in arrays for value in array.tolist()])
    else:
        values = np.concatenate(arrays)
    if values.dtype.kind == "U" and len(np.unique(values)) > MAX_CLASSES:
        raise Undecodable(TOO_MANY)
    return Fact(np.concatenate(given), values)


def gathered(reader: Reader, parts: list[tuple[dict[str, Fact], int]]) -> dict[str, Fact]:
    """From each step's facts and number of rows. The reader is told why any is left out."""
    facts = {}
    for name, history in reader.leaves().items():
        if history.given and not history.cause:
            try:
                facts[name] = joined([found.get(name, rows) for found, rows in parts])
            except Undecodable as error:
                history.cause = str(error)
    return facts


class Gatherer:
    """Keeps the facts of every step of some rollouts."""

    def __init__(self, function: FactFunction | None = None) -> None:
        self.function, self.reader, self.start = function, Reader(), None
        self.parts: list[tuple[dict[str, Fact], int]] = []

    def add(self, rollout: Rollout, rows: Array) -> None:
        step = int(rollout.age[rows[0]])
        self.start = self.start if step else rollout.envs.start()
        given = rollout.envs.facts(self.start, rows, self.function)
        self.parts.append((self.reader.read(step, given), len(rows)))

    def facts(self) -> dict[str, Fact]:
        return gathered(self.reader, self.parts)
