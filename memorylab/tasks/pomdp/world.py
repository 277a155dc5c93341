"""A .pomdp file as a world."""

import math
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from pydantic import Field

from core import Array, Env, Picture, State, Words
from memorylab.settings import MAX_EPISODE
from memorylab.settings.errors import Mistake
from memorylab.tasks.identity import digest
from memorylab.tasks.pomdp import Model, reading

TAIL = 0.001  # an episode lasts until discount**t falls to this
MAX_HORIZON, UNDISCOUNTED_HORIZON = 2000, 100  # steps, unless `limit` says otherwise


class PomdpFile(Env):
    """The first observation is one past the file's own, as it has none before the first action."""

    text: str = Field(repr=False, description="the file's content")
    limit: int | None = Field(None, ge=1, le=MAX_EPISODE, description="steps in an episode")

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            # Comments are in all kinds of encodings, and nothing else needs more than ASCII.
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                text = file.read(reading.MAX_CHARACTERS + 1)
        except OSError as error:
            raise Mistake(f"cannot read {path}: {error.strerror}") from None
        if text.lstrip().startswith("<"):
            raise Mistake(
                f"{path} is XML, as in the POMDPX format, which MemoryLab does not read: "
                "export the model in Cassandra's .pomdp format"
            )
        if len(text) > reading.MAX_CHARACTERS:
            raise Mistake(f"{path} is over the limit of {reading.MAX_CHARACTERS // 10**6} MB")
        if "\0" in text:
            raise Mistake(f"{path} is not UTF-8 text: save it as that")
        try:
            reading.parse(text)
        except Mistake as error:
            raise Mistake(f"{path}, {error}") from None
        return cls(text=text)

    def unused(self) -> dict[str, str]:
        return {"text": "the file decides it"}

    @property
    def pomdp(self) -> Self:
        return self

    @cached_property
    def model(self) -> Model:
        return reading.parse(self.text)

    @cached_property
    def digest(self) -> str:
        """A hash of the model: the same for files that differ only in how they are written."""
        model = self.model
        tables = model.start, model.transitions, model.emissions, model.rewards
        return digest([np.array(model.discount), *tables])

    @property
    def actions(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.model.actions

    @cached_property
    def horizon(self) -> int:
        if self.limit or self.model.discount == 1:
            return self.limit or UNDISCOUNTED_HORIZON
        return min(math.ceil(math.log(TAIL, max(self.model.discount, TAIL))), MAX_HORIZON)

    @property
    def endless(self) -> bool:
        """Whether an episode is long enough to stand for the file's infinite horizon."""
        return self.model.discount**self.horizon <= 1.01 * TAIL

    @cached_property
    def observation_space(self) -> spaces.Space[Any]:
        return spaces.Discrete(len(self.model.observations) + 1)

    def starts(self) -> State:
        state = np.flatnonzero(self.model.start)
        return {"state": state, "seen": np.full(len(state), len(self.model.observations))}

    def start_chances(self) -> Array:
        return self.model.start[self.model.start > 0]

    def chances(self, state: State, action: Array) -> Array:
        return self.model.outcomes(action, state["state"]).reshape(len(action), -1)

    def transition(
        self, state: State, action: Array, outcome: Any = 0
    ) -> tuple[State, Array, Array]:
        model, now = self.model, state["state"]
        successor, seen = np.divmod(outcome, len(model.observations))
        reward = model.rewards[action, now, successor, seen % model.rewards.shape[3]]
        next_state = {"state": model.successors[action, now, successor], "seen": seen}
        return next_state, reward, np.zeros(len(action), bool)

    def observe(self, state: State) -> Array:
        return state["seen"]

    def unknown(self) -> tuple[str, tuple[str, ...]]:
        return "state", self.model.states

    def observation_names(self) -> dict[str, dict[int, str]]:
        return {"observation": dict(enumerate((*self.model.observations, "none yet")))}

    def words(self) -> Words:
        model = self.model
        return Words(
            f"A .pomdp file: the world is in one of {len(model.states):,} states, which the agent "
            "cannot see. Its actions change that state stochastically.",
            "After each action it gets an observation, whose probability depends on the state.",
            f"Rewards are the file's. A step counts {model.discount:g} times the one before.",
            "Whatever its observations so far say about the state.",
        )

    def ending(self, state: State, reward: float, late: bool) -> str:
        return "Finished: this task has no winning or losing, only its return."

    def picture(self, state: State) -> Picture:
        return Picture([" "], caption=f"State: {self.model.states[state['state']]}")

    def view(self, observation: Array) -> Picture:
        names = *self.model.observations, "none yet"
        return Picture([" "], caption=f"Observation: {names[observation]}")
