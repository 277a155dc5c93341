"""Chooses among kinds of exploration, and among an agent's heads, by the returns that they get."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from core import Agent, Array, Choice, Rng, Saved, Step
from memorylab.acting.contests import Plateau, ReturnStatistics, RewardContest
from memorylab.acting.exploration import QExplorer, QFunction, running_sums

KINDS = ("sparing", "held", "steady")
GREEDY, HELD, STEADY = -1, 1, 2
# Shares of the time, not of the episodes, since those of a poor candidate may last far longer.
OTHER_KINDS = 0.1  # the leading head plays, with any kind
OTHER_HEADS = 0.1  # any head plays, with the leading kind
EVALUATING = 0.15  # any head plays greedily
RANK_BASED = 0.5  # the share of random actions that favour those next in rank
# Exploring less nearly always earns a little more, so a kind must lead by more than a little.
MIN_EFFECT_SIZE = 0.25  # standard deviations of a return
DECAY_SPAN = 0.15  # returns are forgotten over this share of the run so far
# Where effort costs something, head 0 soon learns to make none, and would then beat heads that have
# yet to learn its worth. So unless it led first, it enters the contest only after so many steps.
HEAD_START = 100_000


class Ended(NamedTuple):
    """The episodes that ended in a rollout."""

    returns: Array
    head: Array
    kind: Array
    saw_rewards: Array


class AdaptiveExplorer(QExplorer):
    """Each episode has one kind of exploration, and the kind that earns most gets most of the time.

    steady:   epsilon-greedy, at the full rate.
    sparing:  at a random share of it, so that some long episodes have no random action.
    held:     likewise, but each random action is repeated for a while.
    """

    def __init__(self, agent: Agent, rng: Rng, q_values: QFunction) -> None:
        super().__init__(agent, rng, q_values)
        self.earned = np.zeros(self.settings.copies)
        self.kinds, self.kind = ReturnStatistics(len(KINDS)), STEADY
        # The head and the kind of each environment, for each step of the rollout and the one after.
        self.assigned = [np.zeros((2, self.settings.copies), int)]

    def assign(self, turn: Array) -> Array:
        """The head and the kind [2, n] of new episodes. `turn`, from 0 to 1, gives each a role."""
        anyone = self.rng.integers(len(KINDS), size=len(turn))
        return np.array([0 * anyone, np.where(turn < OTHER_KINDS, anyone, self.kind)])

    def act(self, inputs: Array, legal: Array, memory: Array, age: Array) -> Choice:
        now, settings = self.assigned[-1], self.settings
        if len(rows := np.flatnonzero(age == 0)):
            now = now.copy()
            now[:, rows] = _, kind = self.assign(self.turns()[rows])
            share = self.lowest_share ** self.rng.random(len(rows)) ** 2
            self.shares[rows] = np.where(kind == STEADY, 1, share * (kind != GREEDY))
        self.assigned.append(now)
        self.longest_hold = np.where(now[1] == HELD, settings.hold, 1).repeat(self.numbers)
        # A first action can decide all that follows. Later, some must pass several rare inputs.
        self.rare_shares = np.where(age == 0, 2 * (self.shares > 0), self.shares**0.2)
        return self.act_by(now[0], inputs, legal, memory, age)

    def is_rare(self, inputs: Array, age: Array) -> Array:
        return super().is_rare(inputs, age) | (age == 0)

    def pick(self, q: Array, legal: Array, noise: Array, explores: Array) -> Array:
        """Among many actions the nearly best teach most: rank r gets a weight of about 1 / r."""
        action = super().pick(q, legal, noise, explores)
        coin, uniform = self.rng.random((2, len(q)))
        rows = np.flatnonzero(explores & (coin < RANK_BASED))
        choices = legal[rows].sum(1)
        rank = (choices ** uniform[rows]).astype(int) % choices
        order = np.argsort(np.where(legal[rows], -q[rows], np.inf))
        action[rows] = order[np.arange(len(rows)), rank]
        return action

    def observe(self, transitions: Step, steps: int) -> None:
        decay = np.exp(-(steps - self.steps) / (DECAY_SPAN * steps))
        super().observe(transitions, steps)
        ended = transitions.terminated | transitions.truncated  # [T, N]
        if self.has_novelty:  # its episodes do not try to earn
            ended = ended & ~transitions.extras["is_curious"]
        returns = running_sums(self.earned, transitions.reward, transitions.age)
        head, kind = np.stack(self.assigned[-len(ended) - 1 : -1], 1)[:, ended]
        self.assigned, self.earned = self.assigned[-1:], returns[-1]
        saw_rewards = transitions.extras.get("sees_rewards", ended)[ended]
        self.judge(Ended(returns[ended], head, kind, saw_rewards), decay)

    def judge(self, ended: Ended, decay: float) -> None:
        self.kinds.fade(decay)
        self.kinds.add(ended.kind, ended.returns)
        self.kind = self.kinds.leader_after(self.kind, MIN_EFFECT_SIZE)
        if self.kind == STEADY and self.kinds.is_constant(STEADY):  # it finds nothing to learn
            self.kind = HELD

    def get_state(self) -> Saved:
        now = {"earned": self.earned, "entrants": self.assigned[-1], "shares": self.shares.copy()}
        return super().get_state() | now | {"kinds": self.kinds.sums, "kind": self.kind}

    def set_state(self, state: Saved) -> None:
        super().set_state(state)
        if "kind" in state:  # or else M has just turned `exploring_contest` on
            self.kinds.sums, self.kind, self.earned = state["kinds"], state["kind"], state["earned"]
            self.assigned, self.shares = [state["entrants"]], state["shares"].copy()


@dataclass
class Standings:
    """What a `HeadsExplorer` has found. An agent hands it one, and reads the result there."""

    leader: int = 0
    first_leader: int | None = None  # until an episode has ended
    exploring: int = STEADY
    needs_rewards: bool = False
    is_stuck: bool = True  # the leader's greedy return has long been the same


class HeadsExplorer(AdaptiveExplorer):
    """It chooses among heads too. `q_values` gives [N, heads, A].

    Greedy episodes judge the heads, since in exploring ones a cautious head would win. The leader's
    exploring episodes judge the kinds, and whether it needs its rewards.
    """

    def __init__(
        self,
        agent: Agent,
        rng: Rng,
        q_values: QFunction,
        standings: Standings,
        heads: int,
        first_leader: Callable[[Array], int],
    ) -> None:
        super().__init__(agent, rng, q_values)
        self.standings, self.first_leader = standings, first_leader
        self.heads = ReturnStatistics(heads)
        self.rewards = RewardContest(self.settings.copies)
        self.plateau = Plateau()

    def assign(self, turn: Array) -> Array:
        kind, evaluates = super().assign(turn)[1], turn >= 1 - EVALUATING
        anyone = self.rng.integers(self.heads.sums.shape[1], size=len(turn))
        head = np.where(turn >= 1 - EVALUATING - OTHER_HEADS, anyone, self.standings.leader)
        return np.array([head, np.where(evaluates, GREEDY, kind)])

    def act_by(self, head: Array, inputs: Array, legal: Array, memory: Array, age: Array) -> Choice:
        if not self.settings.hides_rewards:
            return super().act_by(head, inputs, legal, memory, age)
        explores = self.assigned[-1][1] != GREEDY
        sees = self.rewards.assign(age == 0, explores, self.standings.needs_rewards, self.rng)
        inputs = self.agent.inputs.hiding_rewards(inputs, ~sees)
        choice = super().act_by(head, inputs, legal, memory, age)
        return choice._replace(extras={**choice.extras, "sees_rewards": sees})

    def observe(self, transitions: Step, steps: int) -> None:
        now, ended = self.standings, transitions.terminated | transitions.truncated
        if now.first_leader is None and ended.any():
            now.leader = now.first_leader = self.first_leader(transitions.reward[~ended])
        super().observe(transitions, steps)

    def judge(self, ended: Ended, decay: float) -> None:
        now, greedy = self.standings, ended.kind == GREEDY
        exploring = Ended(*(each[~greedy & (ended.head == now.leader)] for each in ended))
        super().judge(exploring, decay)
        self.heads.fade(decay)
        counted = greedy & ((ended.head > 0) | (not now.first_leader) | (self.steps > HEAD_START))
        self.heads.add(ended.head[counted], ended.returns[counted])
        now.leader, now.exploring = self.heads.leader_after(now.leader), self.kind
        if self.settings.leading_head is not None:
            now.leader = self.settings.leading_head
        if self.settings.hides_rewards:
            self.rewards.add(exploring.saw_rewards, exploring.returns, decay)
            now.needs_rewards = self.rewards.are_needed(now.needs_rewards)
        leading = ended.returns[greedy & (ended.head == now.leader)]
        now.is_stuck = self.plateau.holds_after(leading, self.steps)

    def get_state(self) -> Saved:
        own = {"plateau": dict(vars(self.plateau)), "rewards": self.rewards.get_state()}
        return super().get_state() | own | {"heads": self.heads.sums}

    def set_state(self, state: Saved) -> None:
        super().set_state(state)
        self.heads.sums, self.plateau = state["heads"], Plateau(**state["plateau"])
        self.rewards.set_state(state["rewards"])
