"""Tells from the returns of episodes which of some ways to play earns most."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from core import Array, Rng, Saved

Z_THRESHOLD = 2.5  # standard errors; it is tested after every rollout, so 2 would be too few
MIN_EPISODES, KEPT_EPISODES = 5, 8
PLATEAU_SPAN = 0.1  # of the run so far
SHARES_SHOWN = 0.25, 0.5  # of exploring episodes, while it does without rewards and while not
NEEDED_SHARE = 0.2  # of its gain over untrained play, that hiding the rewards must cost
HIDDEN, SHOWN, UNTRAINED = range(3)


class ReturnStatistics:
    """The recent returns of some candidates."""

    def __init__(self, candidates: int) -> None:
        self.sums = np.zeros((3, candidates))  # of 1, of the return and of its square

    def add(self, candidate: Array, returns: Array) -> None:
        for power, sums in enumerate(self.sums):
            np.add.at(sums, candidate, returns**power)

    def fade(self, decay: float | Array) -> None:
        """Where episodes are long, and so few, enough of them are kept for a test."""
        self.sums *= np.clip(KEPT_EPISODES / np.maximum(self.sums[0], 1), decay, 1)

    def moments(self) -> tuple[Array, Array, Array]:
        """Each one's count, mean and variance."""
        count = np.maximum(self.sums[0], 1e-9)
        mean, square = self.sums[1:] / count
        return count, mean, np.maximum(square - mean**2, 0)

    def is_constant(self, candidate: int) -> bool:
        count, mean, variance = (each[candidate] for each in self.moments())
        return bool(count > MIN_EPISODES and variance <= 1e-12 * mean**2)

    def leader_after(self, leader: int, effect_size: float = 0) -> int:
        """Another takes over once a z-test puts it ahead by `effect_size` standard deviations."""
        count, mean, variance = self.moments()
        error = np.sqrt(variance / count + variance[leader] / count[leader])
        lead = mean - mean[leader] - Z_THRESHOLD * error - effect_size * np.sqrt(variance[leader])
        ahead = (lead > 1e-6 * np.abs(mean)) & (np.minimum(count, count[leader]) > MIN_EPISODES)
        return int(np.where(ahead, lead, -np.inf).argmax()) if ahead.any() else leader


@dataclass
class Plateau:
    """Whether greedy episodes have all earned the same, as with no reward or a small sure one."""

    returns: tuple[float, ...] = ()  # a few, spread over the latest part of the run
    next_step: float = 0

    def holds_after(self, returns: Array, steps: int) -> bool:
        if len(returns) and steps >= self.next_step:
            self.returns = (*self.returns, float(returns[0]))[-KEPT_EPISODES:]
            self.next_step = steps * (1 + PLATEAU_SPAN / KEPT_EPISODES)
        return max(Counter(self.returns).values(), default=0) >= len(self.returns) - 1


class RewardContest:
    """Whether an agent needs its rewards as an input. Many users have none to give it."""

    def __init__(self, copies: int) -> None:
        self.returns, self.is_shown = ReturnStatistics(3), np.zeros(copies, bool)

    def assign(self, begins: Array, explores: Array, needs_rewards: bool, rng: Rng) -> Array:
        """The rows that see their rewards. It is drawn once for each episode."""
        drawn = rng.random(len(begins)) < SHARES_SHOWN[needs_rewards]
        self.is_shown = np.where(begins, np.where(explores, drawn, needs_rewards), self.is_shown)
        return self.is_shown

    def add(self, was_shown: Array, returns: Array, decay: float) -> None:
        self.returns.fade(np.array([decay, decay, 1]))
        self.returns.add(np.where(was_shown, SHOWN, HIDDEN), returns)
        if self.returns.sums[0, UNTRAINED] < len(self.is_shown):
            self.returns.add(np.full(len(returns), UNTRAINED), returns)

    def are_needed(self, were_needed: bool) -> bool:
        """It takes a z-test to need them, and a lead of half the size to go on needing them."""
        count, (hidden, shown, untrained), variance = self.returns.moments()
        if count.min() <= MIN_EPISODES:
            return were_needed
        lead, needed_lead = shown - hidden, NEEDED_SHARE * (shown - untrained)
        if were_needed:
            return bool(lead > needed_lead / 2)
        error = np.sqrt((variance / count)[[HIDDEN, SHOWN]].sum())
        return bool(lead - Z_THRESHOLD * error > needed_lead > 0)

    def get_state(self) -> Saved:
        return {"sums": self.returns.sums, "is_shown": self.is_shown}

    def set_state(self, state: Saved) -> None:
        self.returns.sums, self.is_shown = state["sums"], state["is_shown"]
