"""Words for the numbers in an observation."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from memorylab.settings.errors import Mistake
from memorylab.tasks.problem import Problem
from memorylab.tasks.spaces import Part

# As `Env.observation_names` returns them.
Given = Sequence[str] | Mapping[str, Mapping[int, str]] | None


class Name(NamedTuple):
    text: str
    values: Mapping[Any, str] = {}  # words for some of its values

    def of(self, value: float) -> str:
        return self.values.get(value, f"{value:.{12 if value % 1 == 0 else 3}g}")


def places_in(part: Part) -> list[str]:
    is_named = part.path and isinstance(part.path[0], str)
    stem = ".".join(map(str, part.path)) if is_named else f"observation{part.place}"
    if part.size == 1:
        return [stem]
    return [f"{stem}{list(at)}" for at in np.ndindex(part.shape or (part.size,))]


def names_of(problem: Problem, given: Given = None) -> list[Name]:
    """One for each number of a flat observation: as given, or the world's, or else its place."""
    places = [place for part in problem.spaces.parts for place in places_in(part)]
    if given is None:
        given = (problem.env and problem.env.observation_names()) or places
    if isinstance(given, str) or len(given) != len(places):
        raise Mistake(
            f"an observation has {len(places):,} number{'s' * (len(places) > 1)}: "
            f"give a list with a name for each, in the order {', '.join(places[:3])}"
            + ", ..."
            * (len(places) > 3)
        )
    return [Name(str(name), given[name] if isinstance(given, Mapping) else {}) for name in given]
