"""Exact policy evaluation in a stochastic world, by propagating the state distribution forward."""

import numpy as np

from core import Agent, count, take
from memorylab.acting.policies import Player
from memorylab.grading.episodes import Episodes
from memorylab.settings import gamma_of
from memorylab.tasks.problem import EvalSet
from memorylab.tasks.states import fingerprints, state_fingerprints, sum_by_key
from memorylab.tasks.stochastic import outcomes, start_weights
from memorylab.tasks.world_task import WorldTask

# Limits at one step: on the rows of the distribution, and on the numbers in their memories.
LIMITS = {"validation": (500, 1_000_000), "test": (200_000, 20_000_000)}
EPISODE_BUDGET = 5  # times the limit on rows, summed over an episode
FREE_ROWS = 500  # a step with no more rows is not charged to that budget


def play(world: WorldTask, agent: Agent, player: Player, eval_set: EvalSet) -> Episodes | None:
    """One row of expectations, or None if the distribution's support is too large.

    The distribution is over (state, agent's inputs, agent's memory). Equal rows are merged.
    """
    env, state = world.env, world.env.starts() or {}
    weight, action = start_weights(env, state), np.full(count(state), -1)
    inputs, reward = agent.inputs.blank(len(weight)), np.zeros(len(weight))
    memory = np.zeros((len(weight), agent.memory_size), np.float32)
    row_limit, numbers = LIMITS[eval_set.purpose]
    max_rows = int(np.clip(numbers // (agent.memory_size + agent.inputs.width), 50, row_limit))
    max_rows, budget = max(max_rows, len(weight)), EPISODE_BUDGET * max_rows
    earned = steps = discounted = time_weighted = rewarded = 0.0
    for time in range(env.horizon):
        inputs = agent.inputs.push(inputs, world.flatten(env.observe(state)), action, reward)
        rows, weight = sum_by_key(fingerprints(state_fingerprints(state), inputs, memory), weight)
        budget -= len(rows) * (len(rows) > max(max_rows // 100, FREE_ROWS))
        if len(rows) > max_rows or budget < 0:
            return None
        state, inputs, age = take(state, rows), inputs[rows], np.full(len(rows), time)
        action, memory, _, _ = player(inputs, world.legal(state), memory[rows], age)
        steps += weight.sum()

        origin, outcome, prob = outcomes(env, state, action)
        state, reward, terminated, truncated = env.step(
            take(state, origin), action[origin], age[origin], outcome
        )
        weight = weight[origin] * prob
        mean = float(weight @ reward)
        earned, time_weighted = earned + mean, time_weighted + time * mean
        discounted += gamma_of(agent.settings) ** time * mean
        rewarded = rewarded or reward.max() > 0
        if not (live := ~(terminated | truncated) & (weight > 0)).any():
            break
        state, weight, origin = take(state, live), weight[live], origin[live]
        inputs, memory, action = inputs[origin], memory[origin], action[origin]
        reward = reward[live]
    means = earned, steps, steps, discounted, time_weighted, rewarded, 0
    return Episodes(*np.array(means, float)[:, None])
