"""Evaluates a policy's expected return: exactly where that is feasible, and else by sampling."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from core import Agent, Rng
from memorylab.acting.policies import Player
from memorylab.grading import controllers, episodes, expectation, intervals, regret
from memorylab.grading.episodes import Episodes
from memorylab.tasks.problem import EvalSet, Problem
from memorylab.tasks.stochastic import is_stochastic

TRAJECTORIES_PER_EPISODE = 2  # a regret trajectory is far shorter than an episode
MAX_WORK = 5e8  # numbers processed for one verdict: a few seconds

# starts:    exact, one episode from each start    outcomes:  exact: expectation.py, controllers.py
# regret:    importance sampling, see regret.py    episodes:  plain Monte Carlo
# unbounded: plain Monte Carlo with no interval, as the world is too large to bound rare outcomes
Method = Literal["starts", "outcomes", "regret", "episodes", "unbounded"]


@dataclass
class Measurement:
    episodes: Episodes
    method: Method
    possible: list[float]  # returns that are known to occur, whether or not the sample has them

    @property
    def exact(self) -> bool:
        return self.method in ("starts", "outcomes")

    @property
    def mean(self) -> float:
        return float(self.episodes.earned.mean())

    @property
    def standard_error(self) -> float:
        earned = self.episodes.earned
        if self.exact or len(earned) < 2:
            return 0.0 if self.exact else np.inf
        return float(earned.std(ddof=1) / np.sqrt(len(earned)))

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        if self.exact or (self.method == "regret" and len(set(self.possible)) == 1):
            return self.mean, self.mean
        if self.method == "unbounded":
            return None
        return intervals.mean_interval(self.episodes.earned, self.possible)

    def straddles(self, threshold: float) -> bool:
        """Whether the confidence interval contains the threshold."""
        if self.exact:
            return False
        interval = self.interval
        if self.method == "episodes":
            interval = intervals.mean_interval(self.episodes.earned, [*self.possible, threshold])
        return interval is None or interval[0] < threshold <= interval[1]


def measure(
    problem: Problem,
    agent: Agent,
    player: Player,
    eval_set: EvalSet,
    rng: Rng,
    *,
    deterministic: bool = True,
    seen: list[float] = [],  # noqa: B006
    threshold: float | None = None,
) -> Measurement:
    """`seen` are returns known to occur. A test samples more while it straddles `threshold`."""
    env, world = problem.env, problem.world
    listed = bool(env and world.listed)
    if not (env and is_stochastic(env)):
        exact = listed and deterministic
        played = episodes.play(problem, agent, player, eval_set._replace(repeated=not exact), rng)
        return Measurement(played, "starts" if exact else "episodes", seen)

    can_sum = listed and deterministic and agent.settings.action_repeat == 1
    summed = None
    if can_sum and not env.pomdp:
        summed = expectation.play(world, agent, player, eval_set)
    elif can_sum and agent.finite_states and not agent.needs_rewards:
        summed = controllers.play(env.pomdp, agent, player)
    if summed:
        return Measurement(summed, "outcomes", [])
    if agent.needs_rewards or not (model := regret.model_of(env, eval_set)):
        played = episodes.play(problem, agent, player, eval_set._replace(repeated=True), rng)
        return Measurement(played, "unbounded" if eval_set.purpose == "test" else "episodes", seen)

    played, work = regret.play(
        world, model, agent, player, TRAJECTORIES_PER_EPISODE * eval_set.episodes, rng
    )
    if eval_set.purpose == "validation":  # the known range would only delay early stopping
        return Measurement(played, "regret", [])
    found = Measurement(played, "regret", list(model.range))
    while threshold is not None and found.straddles(threshold) and 3 * work < MAX_WORK:
        more = regret.play(world, model, agent, player, 2 * len(played.earned), rng)[0]
        played, work = Episodes(*np.hstack([played, more])), 3 * work
        found = Measurement(played, "regret", found.possible)
    return found
