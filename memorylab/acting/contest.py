"""Lets an agent's heads, and two kinds of exploring, compete by the returns that they get."""

from typing import Any

import numpy as np

from core import Array, Choice, Rng, Saved, Step
from memorylab.acting.exploration import QExplorer

LEADERS_SHARE = 0.6  # of the episodes; the rest go to any entrant, the leader included
CLEARLY = 2.5  # standard errors; the question is asked at every round, so luck gets many tries
RECENT = 0.15  # returns fade over this share of the run so far


class Contest:
    """The recent returns of some entrants."""

    def __init__(self, entrants: int) -> None:
        self.sums = np.zeros((3, entrants))  # of 1, of the return and of its square

    def add(self, entrant: Array, returns: Array) -> None:
        for power, sums in enumerate(self.sums):
            np.add.at(sums, entrant, returns**power)

    def leader_after(self, leader: int) -> int:
        """A rival takes over once it is clearly ahead."""
        count = np.maximum(self.sums[0], 1e-9)
        mean, square = self.sums[1:] / count
        variance = np.maximum(square - mean**2, 0) / count  # of the mean
        lead = mean - mean[leader] - CLEARLY * np.sqrt(variance + variance[leader])
        ahead = (lead > 1e-6 * np.abs(mean)) & (count > 5) & (count[leader] > 5)
        return int(np.where(ahead, lead, -np.inf).argmax()) if ahead.any() else leader

    def draw(self, leader: int, n: int, rng: Rng) -> Array:
        anyone = rng.integers(self.sums.shape[1], size=n)
        return np.where(rng.random(n) < LEADERS_SHARE, leader, anyone)


class ContestExplorer(QExplorer):
    """Each episode is played by one head, with its random actions either single or held.

    The copies that explore least judge the heads, and the others the kinds of exploring.
    """

    agent: Any  # a memorylab.heads.ManyHeadedAgent

    def __init__(self, agent: Any, rng: Rng) -> None:
        super().__init__(agent, rng)
        copies = self.settings.copies
        self.heads, self.kinds = Contest(agent.sets), Contest(2)
        self.judges_heads = np.arange(copies) >= copies // 2
        self.earned = np.zeros(copies)
        # The head and the kind of each copy, for each move of the round and for the one after.
        self.entrants = [np.zeros((2, copies), int)]

    def act(self, inputs: Array, legal: Array, memory: Array, age: Array) -> Choice:
        now = self.entrants[-1]
        if n := int(np.count_nonzero(begins := age == 0)):
            now = now.copy()
            now[0, begins] = self.heads.draw(self.agent.leader, n, self.rng)
            now[1, begins] = self.kinds.draw(int(self.agent.holds), n, self.rng)
        self.entrants.append(now)
        self.longest_hold = np.where(now[1], self.settings.hold, 1)
        all_q, memory = self.agent.all_q_values("online", inputs, memory)
        q = all_q[np.arange(len(inputs)), now[0]]
        return Choice(self.choose(q, legal, inputs, age), memory, q)

    def end_round(self, moves: Step, steps: int) -> None:
        fade = np.exp(-(steps - self.steps) / (RECENT * steps))
        self.heads.sums *= fade
        self.kinds.sums *= fade
        super().end_round(moves, steps)

        ended = moves.terminated | moves.truncated  # [T, N]
        if ended.any() and not self.kinds.sums[0].any() and not self.heads.sums[0].any():
            self.agent.leader = self.agent.first_leader(moves.reward)
        for t, (head, kind) in enumerate(self.entrants[-len(ended) - 1 : -1]):
            self.earned = self.earned * (moves.age[t] > 0) + moves.reward[t]
            if ended[t].any():
                calm, wild = ended[t] & self.judges_heads, ended[t] & ~self.judges_heads
                self.heads.add(head[calm], self.earned[calm])
                self.kinds.add(kind[wild], self.earned[wild])
        self.entrants = self.entrants[-1:]
        if ended.any():
            self.agent.leader = self.heads.leader_after(self.agent.leader)
            self.agent.holds = bool(self.kinds.leader_after(int(self.agent.holds)))

    def get_state(self) -> Saved:
        sums = {"heads": self.heads.sums, "kinds": self.kinds.sums}
        return super().get_state() | sums | {"earned": self.earned, "entrants": self.entrants[-1]}

    def set_state(self, state: Saved) -> None:
        super().set_state(state)
        self.heads.sums, self.kinds.sums = state["heads"], state["kinds"]
        self.earned, self.entrants = state["earned"], [state["entrants"]]
