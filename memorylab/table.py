"""A Q table that grows as new inputs are met: the storage that agt_q and agt_sarsa share."""

from itertools import repeat
from typing import Any

import numpy as np

from core import Agent, Array, Rng, Saved, Step
from memorylab.settings import AgentSettings, Positive, setting
from memorylab.settings.errors import Failure
from memorylab.settings.fields import MAX_BYTES
from memorylab.tasks.inputs import Inputs
from memorylab.tasks.problem import Problem

SHORT_EPISODE = 30
INDEX_BYTES = 140  # what Python's dict spends on an entry, beside the key itself


def keys_of(inputs: Array) -> list[bytes]:
    rows = np.ascontiguousarray(inputs + 0 if inputs.dtype.kind == "f" else inputs)  # -0.0 is 0.0
    return rows.view(f"V{rows.shape[1] * rows.itemsize}").ravel().tolist()


class TableSettings(AgentSettings):
    """the table"""

    learning_rate: Positive = setting(0.5, "step size at the start", le=1)
    initial_q: float = setting(0, "first Q-values; optimistic ones make it explore", fixed=True)


class TableAgent(Agent):
    kind = "table"
    Settings = TableSettings

    @classmethod
    def defaults(cls, task: Problem, remembers: bool) -> dict[str, Any]:
        found = {"copies": 50, "round_length": 1, "learning_rate_decay": 0.02}
        if cls.on_policy:  # with what follows, SARSA would learn the values of a mix of policies
            return found
        if not task.env:  # a Gymnasium task may have many starts, each with its own best way
            found |= {"learning_rate": 0.8, "learning_rate_decay": 0.01, "epsilon_end": 0.6}
        if task.episode_length <= SHORT_EPISODE:
            return found
        # Random play seldom gets far in a long episode. Optimistic initial values make greedy play
        # head for untried actions, and these are too small to bias any reward.
        lowest_share = 0.01 if task.env else 0.05
        return found | {"initial_q": 1e-100, "epsilon_spread": lowest_share, "rare_inputs": False}

    def __init__(self, settings: TableSettings, inputs: Inputs, rng: Rng) -> None:
        super().__init__(settings, inputs, rng)
        self.index: dict[bytes, int] = {}
        # Row 0 never changes, and answers for every input that has not been learned about.
        self.q = np.full((64, inputs.actions), settings.initial_q, float)
        self.known = np.zeros((64, inputs.size), inputs.dtype)  # the input of each row
        self.max_rows = MAX_BYTES // (INDEX_BYTES + 2 * (self.q[0].nbytes + self.known[0].nbytes))

    def unused(self) -> dict[str, str]:
        return {
            "code_flags": "a table tells all codes apart",
            "last_reward": "a table cannot list rewards",
        }

    def rows(self, inputs: Array) -> Array:
        return np.fromiter(map(self.index.get, keys_of(inputs), repeat(0)), int, len(inputs))

    def values(self, inputs: Array) -> Array:
        """Q-values [N, A]. Looking never changes the table."""
        return self.q[self.rows(inputs)]

    def q_values(self, inputs: Array, memory: Array) -> tuple[Array, Array]:
        return self.values(inputs), memory

    def learn(self, transitions: Step, steps: int) -> dict[str, float]:
        """A table needs no order in its transitions, so [T, N, ...] becomes [T * N, ...]."""
        size, (*fields, _) = transitions.age.size, transitions
        flat: Any = [
            x if x is transitions.memory else x.reshape(size, *x.shape[2:]) for x in fields
        ]
        return self.update(Step(*flat), steps)

    def update(self, step: Step, steps: int) -> dict[str, float]:
        """The learning rule, for a flat batch of transitions."""
        raise NotImplementedError

    def grow(self, inputs: Array) -> Array:
        """The row of each input, with new rows for those that have none."""
        index, before = self.index, len(self.index)
        if before >= self.max_rows:
            raise Failure(f"the table is at its limit of {self.max_rows:,} rows (1 GB): use qnet")
        rows = np.array([index.setdefault(key, len(index) + 1) for key in keys_of(inputs)])
        if len(index) >= len(self.q):
            self.pad(after=len(index))
        self.known[rows[rows > before]] = inputs[rows > before]
        return rows

    def pad(self, before: int = 0, after: int = 0) -> None:
        """Add rows of nothing learned."""
        rows = ((before, after), (0, 0))
        self.q = np.pad(self.q, rows, constant_values=self.settings.initial_q)
        self.known = np.pad(self.known, rows)

    def add(self, rows: Array, action: Array, change: Array) -> None:
        """Q[row, action] += change. Several changes to one value count as their mean."""
        cells, which = np.unique(rows * self.inputs.actions + action, return_inverse=True)
        self.q.reshape(-1)[cells] += np.bincount(which, change) / np.bincount(which)

    def get_weights(self) -> Saved:
        used = len(self.index) + 1
        return {"inputs": self.known[1:used], "q": self.q[1:used].copy()}  # inputs never change

    def set_weights(self, weights: Saved) -> None:
        self.index = {key: row for row, key in enumerate(keys_of(weights["inputs"]), 1)}
        self.q, self.known = weights["q"], weights["inputs"]
        self.pad(before=1)
        if self.q.shape != (len(self.index) + 1, self.inputs.actions):
            raise ValueError("the table has the wrong shape")
