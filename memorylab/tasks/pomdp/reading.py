"""Reads Cassandra's .pomdp format. docs/chance.md describes it."""

import contextlib
import math
import re
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np

from core import Array
from memorylab.settings.errors import Mistake
from memorylab.tasks.pomdp import Model
from memorylab.tasks.spaces import MAX_ACTIONS

MAX_CHARACTERS = 8_000_000
MAX_NUMBERS = 20_000_000  # in any one table
MAX_WRITTEN = 50 * MAX_NUMBERS  # by all entries together, since one with a * can fill a table
ITEMS = ("states", "actions", "observations")
HEADINGS = ("discount", "values", *ITEMS)
AXES = {  # of each kind of entry
    "t": ("actions", "states", "states"),
    "o": ("actions", "states", "observations"),
    "r": ("actions", "states", "states", "observations"),
}
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
WHOLE = re.compile(r"\d{1,18}", re.ASCII)
Index = tuple[Any, ...]  # for each axis a number, or a slice for *


def refuse(line: int, cause: str) -> NoReturn:
    raise Mistake(f"line {line}: {cause}")


class Words:
    """The file's words, each colon being one, and a place among them."""

    def __init__(self, text: str) -> None:
        self.words, self.lines, self.at = list[str](), list[int](), 0
        for number, line in enumerate(text.split("\n"), 1):
            self.words += (found := line.partition("#")[0].replace(":", " : ").split())
            self.lines += [number] * len(found)

    @property
    def line(self) -> int:
        """Of the last word that was taken."""
        return self.lines[max(min(self.at, len(self.lines)) - 1, 0)] if self.lines else 1

    def peek(self, ahead: int = 0) -> str:
        return self.words[self.at + ahead].lower() if self.at + ahead < len(self.words) else ""

    def take(self, wanted: str) -> str:
        if not self.peek():
            refuse(self.line, f"the file ends where {wanted} is due")
        self.at += 1
        return self.words[self.at - 1]

    def at_keyword(self) -> bool:
        listing = self.peek() == "start" and self.peek(1) in ("include", "exclude")
        return not self.peek() or self.peek(1 + listing) == ":"

    def keyword(self) -> str:
        if not self.at_keyword():
            word = self.take("")
            extra = "there is a number too many: " if NUMBER.fullmatch(word) else ""
            refuse(self.line, f"{extra}{word[:40]!r} stands where an entry such as T: is due")
        words = [self.take("a keyword")]
        while (word := self.take("a colon")) != ":":
            words.append(word)
        return " ".join(words).lower()

    def until_keyword(self) -> list[str]:
        found = []
        while not self.at_keyword():
            found.append(self.take(""))
        return found

    def numbers(self, n: int, chances: bool) -> Array:
        words, first = self.words[self.at : self.at + n], self.at
        good = next((k for k, word in enumerate(words) if not NUMBER.fullmatch(word)), len(words))
        if good < n:
            self.at += good + (good < len(words) and self.peek(good + 1) != ":")
            found = f", and then {words[good][:40]!r}" if good < len(words) else ""
            due = "a number is" if n == 1 else f"{n:,} numbers are"
            refuse(self.line, f"{due} due, but it has {good:,}{found}")
        values = np.array(words, float)
        odd = (values < 0) | (values > 1.0001) if chances else np.abs(values) > 1e30
        if odd.any():
            why = "is not a chance, from 0 to 1" if chances else "is too large"
            refuse(self.lines[first + odd.argmax()], f"{words[odd.argmax()][:40]} {why}")
        self.at += n
        return values


class Reader:
    def __init__(self, text: str) -> None:
        self.words, self.written = Words(text), 0
        self.given: dict[str, Any] = {}
        self.sizes: dict[str, int] = {}
        self.places: dict[str, dict[str, int]] = {}  # of each name
        self.headings()
        actions, states, observations = (self.sizes[k] for k in AXES["o"])
        self.start = np.full(states, 1 / states)
        self.tables = {
            "t": np.zeros((actions, states, states)),
            "o": np.zeros((actions, states, observations)),
        }
        self.row_lines = {key: np.zeros((actions, states), int) for key in self.tables}
        self.rewards: list[tuple[Index, Array, int]] = []

    def headings(self) -> None:
        words = self.words
        while words.peek() in HEADINGS and words.at_keyword():
            if (key := words.keyword()) in self.given:
                refuse(words.line, f"{key}: is given twice")
            if key == "discount":
                self.given[key] = float(words.numbers(1, chances=False)[0])
                if not 0 <= self.given[key] <= 1:
                    refuse(words.line, "the discount must be from 0 to 1")
            elif key == "values":
                self.given[key] = words.take("reward or cost").lower()
                if self.given[key] not in ("reward", "cost"):
                    refuse(words.line, "values: must be reward or cost")
            else:
                self.items(key)
        for key in ("discount", *ITEMS):
            if key not in self.given:
                found = f", before {words.take('')[:40]!r}" if words.peek() else ""
                refuse(words.line, f"{key}: is missing{found}")
        actions, states, observations = (self.sizes[k] for k in AXES["o"])
        if actions > MAX_ACTIONS:
            refuse(words.line, f"{actions:,} actions are over the limit of {MAX_ACTIONS:,}")
        self.check_size(actions * states * max(states, observations), words.line)

    def check_size(self, numbers: int, line: int) -> None:
        if numbers > MAX_NUMBERS:
            refuse(line, f"a table of {numbers:,} numbers is over the limit of {MAX_NUMBERS:,}")

    def items(self, key: str) -> None:
        names = self.words.until_keyword()
        counted = len(names) == 1 and WHOLE.fullmatch(names[0])
        self.sizes[key] = int(names[0]) if counted else len(names)
        self.given[key] = names = [] if counted else names
        if not self.sizes[key]:
            refuse(self.words.line, f"{key}: needs a count above 0, or names")
        places = self.places[key] = {name: place for place, name in enumerate(names)}
        if len(places) < len(names):
            twice = next(name for place, name in enumerate(names) if places[name] != place)
            refuse(self.words.line, f"{twice[:40]!r} is twice among the {key}")
        lower = {name.lower(): place for name, place in places.items()}
        if len(lower) == len(names):  # letter case tells none of them apart
            places |= lower

    def names(self, key: str) -> tuple[str, ...]:
        return tuple(self.given[key] or map(str, range(self.sizes[key])))

    def place(self, key: str, word: str) -> int | slice:
        if word == "*":
            return slice(None)
        for spelling in word, word.lower():
            with contextlib.suppress(KeyError):
                return self.places[key][spelling]
        if WHOLE.fullmatch(word) and int(word) < self.sizes[key]:
            return int(word)
        refuse(self.words.line, f"{word[:40]!r} is not one of the {self.sizes[key]:,} {key}")

    def read_start(self, key: str) -> None:
        words, states, before = self.words, self.sizes["states"], self.words.at
        given = words.until_keyword()
        numeric = all(map(NUMBER.fullmatch, given))
        one_state = len(given) == 1 and WHOLE.fullmatch(given[0]) and int(given[0]) < states
        if key == "start" and [word.lower() for word in given] == ["uniform"]:
            return
        if key == "start" and numeric and not one_state:
            words.at = before
            self.start = words.numbers(states, chances=True)
            if is_off(self.start):
                refuse(words.line, f"the start's chances add up to {self.start.sum():g}, not 1")
        else:
            chosen = np.zeros(states, bool)
            for word in given:
                chosen[self.place("states", word)] = True
            self.start = 1.0 * (chosen != (key == "start exclude"))
            if not self.start.any():
                refuse(words.line, f"{key}: leaves no state to start in")
        self.start /= self.start.sum()

    def entry(self, key: str) -> None:
        words, axes = self.words, AXES[key]
        index = [self.place(axes[0], words.take("an action"))]
        while words.peek() == ":" and len(index) < len(axes):
            words.take(":")
            index.append(self.place(axes[len(index)], words.take(f"one of the {axes[len(index)]}")))
        shape, line = tuple(self.sizes[axis] for axis in axes[len(index) :]), words.line
        if len(shape) > 2:
            refuse(line, "R: needs at least an action and a state")
        short = words.peek() if key != "r" and shape else ""
        if short == "uniform":
            values = np.array(1 / shape[-1])
        elif short == "identity" and shape == shape[:1] * 2:
            values = np.eye(shape[0])
        elif short == "reset" and key == "t" and len(shape) == 1:
            values = self.start
        else:
            first, short = words.at, ""
            values = words.numbers(math.prod(shape), chances=key != "r").reshape(shape)
        if short:
            words.take("")
        if key == "r":
            self.rewards.append(((*index, *[slice(None)] * len(shape)), values, line))
            return
        self.count(self.tables[key][(*index, ...)].size, line)
        self.tables[key][tuple(index)] = values
        whole = len(shape) == 2 and not short
        lines = words.lines[first : words.at : shape[-1]] if whole else line
        self.row_lines[key][tuple(index[:2])] = lines

    def count(self, numbers: int, line: int) -> None:
        self.written += numbers
        if self.written > MAX_WRITTEN:
            refuse(line, f"the entries so far set over the limit of {MAX_WRITTEN:,} numbers")

    def checked(self, key: str) -> Array:
        table = self.tables[key]
        if len(odd := np.argwhere(is_off(table))):
            action, state = odd[0]
            row = f"{key.upper()}: {self.names('actions')[action]} : {self.names('states')[state]}"
            line, total = self.row_lines[key][action, state], table[action, state].sum()
            fault = f"adds up to {total:g}, not 1" if line else "has not been given by the end"
            others = f" ({len(odd):,} rows are wrong)" if len(odd) > 1 else ""
            refuse(line or self.words.line, f"the row {row} {fault}{others}")
        table /= table.sum(2, keepdims=True)
        return table

    def reward_table(self, successors: Array) -> Array:
        """Only for the states that a move can reach, and by observation only if that matters."""
        by_observation = any(i[3] != slice(None) or values.ndim for i, values, _ in self.rewards)
        self.check_size(successors.size * self.sizes["observations"], self.words.line)
        table = np.zeros((*successors.shape, self.sizes["observations"] if by_observation else 1))
        for (action, state, to, seen), values, line in self.rewards:
            part, reached = table[action, state], successors[action, state]
            self.count(part.size, line)
            if values.ndim == 2:
                part[...] = values[reached]
            else:
                part[... if to == slice(None) else reached == to, seen] = values
        return 0 - table if self.given.get("values") == "cost" else table

    def model(self) -> Model:
        words, begun = self.words, False
        while words.peek():
            key = words.keyword()
            if key in AXES:
                self.entry(key)
            elif key.split()[0] == "start" and not begun:
                self.read_start(key)
            elif key.split()[0] in ("start", *HEADINGS):
                refuse(words.line, f"{key}: comes twice, or after what needs it")
            else:
                refuse(words.line, f"{key[:40]}: is not part of the format")
            begun = True
        moves, shows = self.checked("t"), self.checked("o")
        most = np.count_nonzero(moves, 2).max()
        successors = np.argsort(moves == 0, 2, kind="stable")[..., :most].copy()
        states, actions, observations = map(self.names, ITEMS)
        tables = self.start, moves, shows, successors, self.reward_table(successors)
        return Model(self.given["discount"], states, actions, observations, *tables)


def is_off(chances: Array) -> Array:
    """Whether each row's sum is further from 1 than rounding to five digits can make it."""
    return np.abs(chances.sum(-1) - 1) > 2e-4 + 5e-6 * np.count_nonzero(chances, -1)


@lru_cache(maxsize=4)
def parse(text: str) -> Model:
    return Reader(text).model()
