"""An agent's expected return in a world with chance, found by following every outcome at once."""

import numpy as np

from core import Agent, Array, Rng, count, take
from memorylab.acting.policies import Player
from memorylab.grading.episodes import Episodes
from memorylab.tasks.chance import outcomes, start_weights
from memorylab.tasks.problem import Exam
from memorylab.tasks.states import fingerprints, pooled, state_fingerprints
from memorylab.tasks.world_task import WorldTask

# The most situations that are followed at one step, and numbers in their memories.
MOST = {"validation": (500, 1_000_000), "test": (200_000, 20_000_000)}
MOST_IN_ALL = 5  # times that, over an episode, while there are too many to be exact for long
REPEATS = 20  # of a test that cannot be exact


def thinned(weight: Array, most: int, rng: Rng) -> Array:
    """New weights, of which at most `most` are not 0, and whose expectations are the old ones.

    Heavy rows stay as they are, and light ones draw lots.
    """
    falling = np.sort(weight)[::-1]
    levels = falling[::-1].cumsum()[::-1][:most] / (most - np.arange(most))
    level = levels[np.argmax(falling[:most] <= levels)]
    lots = np.floor(np.cumsum(weight * (weight < level)) / level + rng.random())
    return np.where(weight < level, level * np.diff(lots, prepend=0), weight)


def follow(
    world: WorldTask, agent: Agent, player: Player, most: int, rng: Rng | None
) -> list[float] | None:
    """The expectations that make an `Episodes`. With no `rng`, None unless they are exact.

    A row is a state with all that the agent holds in it. Rows that are the same become one.
    """
    env, state = world.env, world.env.starts() or {}
    weight, action = start_weights(env, state), np.full(count(state), -1)
    inputs = agent.inputs.blank(len(weight))
    memory = np.zeros((len(weight), agent.memory_size), np.float32)
    earned = steps = discounted = lateness = paid = 0.0
    left = MOST_IN_ALL * most
    for time in range(env.horizon):
        inputs = agent.inputs.push(inputs, world.flatten(env.observe(state)), action)
        keys = fingerprints(state_fingerprints(state), inputs, memory)
        rows, weight = pooled(keys, weight)
        if rng is None:
            left -= len(rows) * (len(rows) > most // 100)
            if len(rows) > most or left < 0:
                return None
        elif len(rows) > most:
            weight = thinned(weight, most, rng)
            rows, weight = rows[weight > 0], weight[weight > 0]
        state, inputs, age = take(state, rows), inputs[rows], np.full(len(rows), time)
        action, memory, _ = player(inputs, world.legal(state), memory[rows], age)
        steps += weight.sum()

        origin, luck, chance = outcomes(env, state, action)
        state, reward, ended, cut = env.step(take(state, origin), action[origin], age[origin], luck)
        weight = weight[origin] * chance
        mean = float(weight @ reward)
        earned, lateness = earned + mean, lateness + time * mean
        discounted, paid = discounted + agent.settings.gamma**time * mean, paid or reward.max() > 0
        if not (on := ~(ended | cut) & (weight > 0)).any():
            break
        state, weight, origin = take(state, on), weight[on], origin[on]
        inputs, memory, action = inputs[origin], memory[origin], action[origin]
    return [earned, steps, steps, discounted, lateness, paid, 0]


def play(world: WorldTask, agent: Agent, player: Player, exam: Exam, rng: Rng) -> Episodes:
    """One exact expectation if it can be had. Else estimates, of which a test makes several."""
    rows, numbers = MOST[exam.purpose]
    most = int(np.clip(numbers // (agent.memory_size + agent.inputs.width), 50, rows))
    if exam.purpose == "validation":
        found = [follow(world, agent, player, max(most, count(world.env.starts() or {})), rng)]
    elif (exact := follow(world, agent, player, most, None)) is not None:
        found = [exact]
    else:
        each = max(exam.episodes // REPEATS, 10)
        found = [follow(world, agent, player, each, rng) for _ in range(REPEATS)]
    return Episodes(*np.array(found, float).T)
