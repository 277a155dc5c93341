"""Estimates an agent's discounted return on a .pomdp file, without the noise of its rewards.

For any function V of the exact belief b, the expected return is

    V(b0) + E[sum over t of discount^t * (r(b, a) + discount * E[V(b')] - V(b))]

With V near the optimum, each term is minus the regret of an action, and so is 0 for good play.
The belief is the grader's. The agent never sees it.
"""

from typing import Any

import numpy as np

from core import Agent, Array, Rng
from memorylab.acting.policies import Player
from memorylab.acting.rollout import Rollout
from memorylab.grading import point_based
from memorylab.grading.episodes import Episodes
from memorylab.tasks.pomdp.world import PomdpFile
from memorylab.tasks.problem import Exam, Problem

WORK = {"validation": 6e8, "test": 4e9}  # so that learning does not wait for close bounds
MOST_PRODUCTS = 50_000  # for one step of one episode; fewer vectors only add noise


def bounds(env: PomdpFile, exam: Exam) -> point_based.Bounds:
    if env.endless:
        return point_based.endless_bounds(env.model, WORK[exam.purpose])
    return point_based.bounds_within(env.model, env.horizon, WORK[exam.purpose])


def play(problem: Problem, agent: Agent, player: Player, exam: Exam, rng: Rng) -> Episodes:
    """`earned` holds an estimate from each episode. Where one is cut, V stands for the rest."""
    env: Any = problem.env
    model, sets = env.model, bounds(env, exam).vectors
    most = max(MOST_PRODUCTS // model.shows[0].size, 4)
    sets = [vectors[:: -(-len(vectors) // most)] for vectors in sets]

    def value(beliefs: Array, time: int) -> Array:
        vectors = sets[min(time, len(sets) - 1)]
        scores = vectors @ beliefs.reshape(-1, beliefs.shape[-1]).T
        return scores.max(0).reshape(beliefs.shape[:-1])

    found = []
    for copies in problem.episodes(exam._replace(repeated=True), rng):
        rollout, rows = Rollout(copies, agent, player), np.arange(copies.size)
        beliefs = np.tile(model.start, (copies.size, 1))
        estimate = value(beliefs, 0)
        for time in range(env.horizon):
            action = rollout.step().action
            after = model.after(beliefs, action)
            reward = (beliefs * model.mean_rewards[action]).sum(1)
            q = reward + model.discount * value(after, time + 1).sum(1)
            estimate += model.discount**time * (q - value(beliefs, time))
            # The floor keeps a state in mind however unlikely it has become.
            beliefs = after[rows, copies.observe()[0][:, 0]]
            beliefs = np.maximum(beliefs / beliefs.sum(1, keepdims=True), 1e-200 * (beliefs > 0))
        found.append(estimate)
    earned = np.concatenate(found)
    steps, zeros = np.full(len(earned), env.horizon), np.zeros(len(earned))
    return Episodes(earned, steps, steps, earned, zeros, zeros + 1, zeros)
