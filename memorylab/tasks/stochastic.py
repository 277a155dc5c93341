"""Stochastic worlds: sampling and enumerating outcomes, and tracking the belief state."""

from typing import Any

import numpy as np

from core import Agent, Array, Env, Rng, State, apply_rules, count, take
from memorylab.settings.errors import Mistake
from memorylab.tasks.states import (
    observation_fingerprints,
    per_world,
    state_fingerprints,
    sum_by_key,
)


def checked(probs: Array, who: str) -> Array:
    if not ((probs >= 0).all() and (np.abs(probs.sum(-1) - 1) < 1e-6).all()):
        raise Mistake(f"{who} must give numbers of 0 or more that add up to 1")
    return probs


def outcome_probs(env: Env, state: State, action: Array) -> Array | None:
    """The validated outcome probabilities [N, K], or None in a deterministic world."""
    if (given := env.chances(state, action)) is None:
        return None
    probs, who = np.asarray(given, float), f"{type(env).__name__}.chances"
    if not probs.ndim or probs.shape[:-1] not in ((), (len(action),)):
        raise Mistake(f"{who} must give a list of probabilities, or such a row for each state")
    return np.broadcast_to(checked(probs, who), (len(action), probs.shape[-1]))


def pick(probs: Array, uniform: Array) -> Array:
    """Inverse-CDF sampling: an outcome [N] per row of `probs`, from uniform numbers in [0, 1)."""
    cumulative = probs.cumsum(1)
    return (cumulative > uniform[:, None] * cumulative[:, -1:]).argmax(1)


def draw(env: Env, state: State, action: Array, rng: Rng) -> Array | None:
    """Sample an outcome for each row, or None in a deterministic world."""
    if (probs := outcome_probs(env, state, action)) is None:
        return None
    return pick(probs, rng.random(len(action)))


def outcomes(env: Env, state: State, action: Array) -> tuple[Array, Array | None, Array]:
    """For every possible outcome: the row that it comes from, its index and its probability."""
    if (probs := outcome_probs(env, state, action)) is None:
        return np.arange(len(action)), None, np.ones(len(action))
    origin, outcome = np.nonzero(probs)
    return origin, outcome, probs[origin, outcome]


def start_weights(env: Env, starts: State) -> Array:
    """The probability of each listed start."""
    if (given := env.start_chances()) is None:
        return np.full(count(starts), 1 / count(starts))
    who = f"{type(env).__name__}.start_chances"
    if np.shape(given) != (count(starts),):
        raise Mistake(f"{who} must give one probability for each of `starts`")
    return checked(np.asarray(given, float), who)


@per_world
def is_stochastic(env: Env) -> bool:
    """If not, one episode from each start gives the exact expected return."""
    state = env.start(np.random.default_rng(0), 1)
    return env.start_chances() is not None or env.chances(state, np.zeros(1, int)) is not None


class Belief:
    """A belief state: the posterior over states, given an episode's observations and actions."""

    def __init__(self, env: Env, starts: State, real: State) -> None:
        self.env = env
        self.condition(starts, start_weights(env, starts), real)

    def condition(self, states: State, weight: Array, real: State) -> None:
        fits = (
            observation_fingerprints(self.env, states) == observation_fingerprints(self.env, real)
        ) & (weight > 0)
        states = take(states, fits)
        rows, totals = sum_by_key(state_fingerprints(states), weight[fits])
        self.states, self.weight = take(states, rows), totals / weight[fits].sum()

    def update(self, action: int, real: State) -> None:
        """A Bayes filter update, after a step that did not end the episode."""
        actions = np.full(len(self.weight), action)
        origin, outcome, probs = outcomes(self.env, self.states, actions)
        states, _, ended = apply_rules(
            self.env, take(self.states, origin), actions[origin], outcome
        )
        self.condition(states, self.weight[origin] * probs * ~ended, real)

    def marginal(self) -> Array | None:
        """The marginal distribution of the state variable that `Env.unknown` names."""
        if (unknown := self.env.unknown()) is None:
            return None
        return np.bincount(self.states[unknown[0]], self.weight, len(unknown[1]))


def first_beliefs(env: Env | None, agent: Agent, envs: Any, n: int) -> list[Belief]:
    """Initial beliefs for the first n episodes, if the world has an `unknown` to track."""
    starts = env.starts() if env and env.unknown() and agent.settings.action_repeat == 1 else None
    if not (env and starts) or agent.needs_rewards:  # a belief takes no evidence from those
        return []
    return [Belief(env, starts, take(envs.state, [row])) for row in range(min(n, envs.size))]
