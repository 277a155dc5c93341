"""Lets kinds of exploring, and an agent's heads, compete by the returns that they get."""

from typing import Any

import numpy as np

from core import Array, Choice, Rng, Saved, Step
from memorylab.acting.exploration import QExplorer, running_sums

KINDS = ("sparing", "held", "steady")
NO_EXPLORING, HELD, STEADY = -1, 1, 2
# Shares of the time, not of the episodes, since those of a poor entrant may last far longer.
OTHER_KINDS = 0.1  # the leading head plays, with any kind
OTHER_HEADS = 0.1  # any head plays, with the leading kind
JUDGING = 0.15  # any head plays, and does not explore
NEAR_MISSES = 0.5  # the share of random actions that favour those next in rank
CLEARLY = 2.5  # standard errors; the question is asked at every round, so luck gets many tries
# Exploring less nearly always earns a little more, so a kind must also lead by a telling amount.
TELLING = 0.25  # standard deviations of a return
RECENT = 0.15  # returns fade over this share of the run so far
ENOUGH = 5  # episodes


class Contest:
    """The recent returns of some entrants."""

    def __init__(self, entrants: int) -> None:
        self.sums = np.zeros((3, entrants))  # of 1, of the return and of its square

    def add(self, entrant: Array, returns: Array) -> None:
        for power, sums in enumerate(self.sums):
            np.add.at(sums, entrant, returns**power)

    def moments(self) -> tuple[Array, Array, Array]:
        """Each one's count, mean and variance."""
        count = np.maximum(self.sums[0], 1e-9)
        mean, square = self.sums[1:] / count
        return count, mean, np.maximum(square - mean**2, 0)

    def never_differs(self, entrant: int) -> bool:
        count, mean, variance = (each[entrant] for each in self.moments())
        return bool(count > ENOUGH and variance <= 1e-12 * mean**2)

    def leader_after(self, leader: int, margin: float = 0) -> int:
        """A rival takes over once it is clearly ahead, by over `margin` standard deviations."""
        count, mean, variance = self.moments()
        error = np.sqrt(variance / count + variance[leader] / count[leader])
        lead = mean - mean[leader] - CLEARLY * error - margin * np.sqrt(variance[leader])
        ahead = (lead > 1e-6 * np.abs(mean)) & (count > ENOUGH) & (count[leader] > ENOUGH)
        return int(np.where(ahead, lead, -np.inf).argmax()) if ahead.any() else leader


class KindsContest(QExplorer):
    """Each episode has one kind of exploring, and the kind that earns most gets most of the time.

    steady:   random actions at the full rate, epsilon.
    sparing:  at a random share of it, so that some long episodes have no slip.
    held:     likewise, but each is held for a while.
    """

    agent: Any  # a DeepAgent

    def __init__(self, agent: Any, rng: Rng) -> None:
        super().__init__(agent, rng)
        copies = self.settings.copies
        self.kinds, self.kind = Contest(len(KINDS)), STEADY
        self.earned = np.zeros(copies)
        # The head and the kind of each copy, for each move of the round and for the one after.
        self.entrants = [np.zeros((2, copies), int)]

    def enter(self, turn: Array) -> Array:
        """The head and the kind [2, n] of new episodes. `turn`, from 0 to 1, gives each a role."""
        anyone = self.rng.integers(len(KINDS), size=len(turn))
        return np.array([0 * anyone, np.where(turn < OTHER_KINDS, anyone, self.kind)])

    def q_of(self, head: Array, inputs: Array, memory: Array) -> tuple[Array, Array]:
        return self.agent.training_q_values(inputs, memory)

    def act(self, inputs: Array, legal: Array, memory: Array, age: Array) -> Choice:
        now, settings = self.entrants[-1], self.settings
        if len(rows := np.flatnonzero(age == 0)):
            shift = self.steps / (20 * max(self.agent.longest, 1))  # so that roles go round
            now = now.copy()
            now[:, rows] = _, kind = self.enter((rows + shift) / settings.copies % 1)
            share = self.spread ** self.rng.random(len(rows)) ** 2
            self.shares[rows] = np.where(kind == STEADY, 1, share * (kind != NO_EXPLORING))
        self.entrants.append(now)
        self.longest_hold = np.where(now[1] == HELD, settings.hold, 1).repeat(self.numbers)
        # A first move can decide all that follows. Later, some must get past several rare inputs.
        self.rare_shares = np.where(age == 0, 2 * (self.shares > 0), self.shares**0.2)
        q, memory = self.q_of(now[0], inputs, memory)
        return Choice(self.choose(q, legal, inputs, age), memory, q)

    def is_rare(self, inputs: Array, age: Array) -> Array:
        return super().is_rare(inputs, age) | (age == 0)

    def pick(self, q: Array, legal: Array, noise: Array, explores: Array) -> Array:
        """Among many actions, those that are nearly the best teach most: rank r has odds 1 / r."""
        action = super().pick(q, legal, noise, explores)
        coin, luck = self.rng.random((2, len(q)))
        rows = np.flatnonzero(explores & (coin < NEAR_MISSES))
        choices = legal[rows].sum(1)
        rank = (choices ** luck[rows]).astype(int) % choices
        order = np.argsort(np.where(legal[rows], -q[rows], np.inf))
        action[rows] = order[np.arange(len(rows)), rank]
        return action

    def end_round(self, moves: Step, steps: int) -> None:
        fade = np.exp(-(steps - self.steps) / (RECENT * steps))
        super().end_round(moves, steps)
        ended = moves.terminated | moves.truncated  # [T, N]
        returns = running_sums(self.earned, moves.reward, moves.age)
        head, kind = np.stack(self.entrants[-len(ended) - 1 : -1], 1)[:, ended]
        self.entrants, self.earned = self.entrants[-1:], returns[-1]
        self.judge(moves, fade, head, kind, returns[ended])

    def judge(self, moves: Step, fade: float, head: Array, kind: Array, returns: Array) -> None:
        """Take in the episodes that ended in a round."""
        self.kinds.sums *= fade
        self.kinds.add(kind, returns)
        self.kind = self.kinds.leader_after(self.kind, TELLING)
        if self.kind == STEADY and self.kinds.never_differs(STEADY):  # it finds nothing to learn
            self.kind = HELD

    def get_state(self) -> Saved:
        now = {"earned": self.earned, "entrants": self.entrants[-1], "shares": self.shares.copy()}
        return super().get_state() | now | {"kinds": self.kinds.sums, "kind": self.kind}

    def set_state(self, state: Saved) -> None:
        super().set_state(state)
        if "kind" in state:  # or else M has just turned the contest on
            self.kinds.sums, self.kind, self.earned = state["kinds"], state["kind"], state["earned"]
            self.entrants, self.shares = [state["entrants"]], state["shares"].copy()


class HeadsContest(KindsContest):
    """Heads compete too, for a memorylab.heads.ManyHeadedAgent.

    Episodes with no exploring judge them, since in the others a head that is careful of slips
    would win. The leading head's other episodes judge the kinds.
    """

    def __init__(self, agent: Any, rng: Rng) -> None:
        super().__init__(agent, rng)
        self.heads = Contest(agent.sets)

    def enter(self, turn: Array) -> Array:
        kind, judges = super().enter(turn)[1], turn >= 1 - JUDGING
        anyone = self.rng.integers(self.agent.sets, size=len(turn))
        head = np.where(turn >= 1 - JUDGING - OTHER_HEADS, anyone, self.agent.leader)
        return np.array([head, np.where(judges, NO_EXPLORING, kind)])

    def q_of(self, head: Array, inputs: Array, memory: Array) -> tuple[Array, Array]:
        q, memory = self.agent.all_q_values(inputs, memory)
        return q[np.arange(len(head)), head], memory

    def judge(self, moves: Step, fade: float, head: Array, kind: Array, returns: Array) -> None:
        agent, calm = self.agent, kind == NO_EXPLORING
        if len(returns) and not agent.has_leader:
            agent.leader, agent.has_leader = agent.first_leader(moves.reward), True
        wild = ~calm & (head == agent.leader)
        super().judge(moves, fade, head[wild], kind[wild], returns[wild])
        self.heads.sums *= fade
        self.heads.add(head[calm], returns[calm])
        agent.leader, agent.exploring = self.heads.leader_after(agent.leader), self.kind
        if self.settings.leading_head is not None:
            agent.leader = self.settings.leading_head

    def get_state(self) -> Saved:
        return super().get_state() | {"heads": self.heads.sums}

    def set_state(self, state: Saved) -> None:
        super().set_state(state)
        self.heads.sums = state["heads"]
