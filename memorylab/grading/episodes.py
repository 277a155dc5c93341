"""Runs a policy on an evaluation set, with no learning."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from core import Agent, Array, Rng, State
from memorylab.acting.policies import Player
from memorylab.acting.rollout import Rollout
from memorylab.settings import gamma_of
from memorylab.tasks.problem import STREAMS, EvalSet, Problem
from memorylab.tasks.states import join

Read = Callable[[Rollout, Array], State]  # from the rows that are playing, columns for those


class Episodes(NamedTuple):
    """One number for each episode."""

    earned: Array  # the undiscounted return
    decisions: Array  # the agent's steps
    steps: Array  # environment steps: more, with action repeat
    discounted: Array
    time_weighted: Array  # the sum of time * reward
    rewarded: Array  # 1 if some reward was above 0
    cut: Array  # 1 if our step cap truncated it, and the task itself would not have


def play(problem: Problem, agent: Agent, player: Player, eval_set: EvalSet, rng: Rng) -> Episodes:
    """One episode in each parallel environment, so that short episodes are not over-sampled."""
    settings, results = agent.settings, []
    for envs in problem.episodes(eval_set, rng):
        rollout = Rollout(envs, agent, player)
        discounted, time_weighted = np.zeros((2, envs.size))
        rewarded = np.zeros(envs.size, bool)
        time = 0  # the same in all environments that are still running
        while rollout.playing.any():
            transition = rollout.step()
            discounted += transition.reward * gamma_of(settings) ** time
            time_weighted += transition.reward * time
            rewarded |= transition.reward > 0
            time += settings.action_repeat
        lengths = rollout.age, envs.time
        results.append([rollout.earned, *lengths, discounted, time_weighted, rewarded, envs.cut])
    return Episodes(*np.concatenate(results, axis=1))


def table(
    problem: Problem,
    agent: Agent,
    player: Player,
    eval_set: EvalSet,
    before: Read,
    after: Callable[[Rollout, Array], None] = lambda rollout, rows: None,
    longest: float = np.inf,
) -> State:
    """A row for each step of each episode, with what is read `before` its action is taken."""
    rng = np.random.default_rng([STREAMS[eval_set.purpose], eval_set.seed, 2**45])
    parts, first = [], 0
    for envs in problem.episodes(eval_set, rng):
        rollout = Rollout(envs, agent, player)
        while len(rows := np.flatnonzero(rollout.playing & (rollout.age < longest))):
            part = {"episode": first + rows, "step": rollout.age[rows]} | before(rollout, rows)
            step = rollout.step()
            after(rollout, rows)
            outcome = "reward", "terminated", "truncated"
            parts.append(part | {name: getattr(step, name)[rows] for name in outcome})
        first += envs.size
    return join(parts)
