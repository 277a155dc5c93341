"""Episodes, with what each action would have cost in the agent's own view."""

from functools import cached_property

import numpy as np

from core import Agent, Array, Choice, State, take
from memorylab.acting.rollout import Rollout
from memorylab.grading import episodes
from memorylab.machines.rules import MachineAgent, numbers_in
from memorylab.tasks.problem import EvalSet, Problem
from memorylab.tasks.states import fingerprints, join
from memorylab.tasks.stochastic import is_stochastic

STEPS = 20_000  # in one sample
MIN_EPISODES, MAX_EPISODES = 10, 2000
LEAST_WEIGHT = 0.1  # a discounted task's episodes are cut where a step counts so little
TIE_BREAK = 1e-3  # of a step's stake: what any action but the agent's own costs at least
TINY = 1e-30  # the stake where all Q-values are equal


class Traces:
    """A row for each step, in the order of the steps. Weights and costs are per episode."""

    def __init__(self, samples: list[State]) -> None:
        table = join(samples)
        sample = np.repeat(np.arange(len(samples)), [len(each["step"]) for each in samples])
        episode = np.unique(table["episode"] * len(samples) + sample, return_inverse=True)[1]
        order = np.lexsort((episode, table["step"]))
        self.episode, self.step = episode[order], table["step"][order]
        self.weight = table["weight"][order] / (episode.max() + 1)
        self.cost = table["cost"][order] * self.weight[:, None]  # [rows, A]
        self.is_binary = len(np.unique(table["cost"])) <= 2  # all mistakes cost the same
        self.action = table["action"][order]  # that was taken
        self.values = table["values"][order]  # the agent's Q-values, or else its costs
        x = table["x"][order]
        _, first, self.symbol = np.unique(fingerprints(x + 0.0), True, True)
        self.x = x[first]  # [symbols, numbers]: each distinct observation

    @cached_property
    def by_step(self) -> list[Array]:
        return np.split(np.arange(len(self.step)), np.flatnonzero(np.diff(self.step)) + 1)

    @cached_property
    def later(self) -> Array:
        """The row of each one's next step, or -1."""
        order, later = np.lexsort((self.step, self.episode)), np.full(len(self.step), -1)
        goes_on = np.diff(self.episode[order]) == 0
        later[order[:-1][goes_on]] = order[1:][goes_on]
        return later

    @cached_property
    def stake(self) -> float:
        """What random actions would cost."""
        return float(self.cost.mean(1).sum())


def costs_of(choice: Choice, legal: Array) -> Array:
    """The regret of each action, V - Q. With no Q-values, any but the agent's costs 1."""
    others = np.arange(legal.shape[1]) != choice.action[:, None]
    if choice.q is None:
        return others.astype(float)
    q = np.where(legal, choice.q, np.nan).astype(float)
    regret = np.nanmax(q, 1, keepdims=True) - q
    stake = np.maximum(np.nanmax(regret, 1, keepdims=True), TINY)
    return np.where(legal, np.maximum(regret, TIE_BREAK * stake * others), stake)


def eval_set_of(problem: Problem, length: float, seed: int) -> EvalSet:
    """About STEPS steps, or one episode from each start if that shows all there is."""
    n = int(np.clip(STEPS / length, MIN_EPISODES, MAX_EPISODES))
    return EvalSet(n, "training", seed, repeated=not problem.env or is_stochastic(problem.env))


def sample(
    problem: Problem, agent: Agent, length: float, seed: int, driver: MachineAgent | None = None
) -> State:
    """With a `driver`, that acts and the agent only advises (DAgger)."""
    discount = problem.env.pomdp.model.discount if problem.env and problem.env.pomdp else 1
    longest = np.log(LEAST_WEIGHT) / np.log(max(discount, 1e-9)) + 1 if discount < 1 else np.inf
    state = np.zeros((0, 1), np.float32)

    def player(inputs: Array, legal: Array, memory: Array, age: Array) -> Choice:
        nonlocal state
        choice, x = agent.act(inputs, legal, memory), numbers_in(agent.inputs, inputs, paid)
        cost, weight = costs_of(choice, legal), discount ** age.astype(float)
        values = cost if choice.q is None else choice.q
        extras = {"x": x, "cost": cost, "values": values, "weight": weight}
        if driver:
            state = state if age.any() else np.zeros((len(x), 1), np.float32)
            action, state, _, _ = driver.decide(x, legal, state)
            choice = choice._replace(action=action)
        return choice._replace(extras=extras)

    def read(rollout: Rollout, rows: Array) -> State:
        return take({**rollout.extras, "action": rollout.action}, rows)

    paid, eval_set = agent.needs_rewards, eval_set_of(problem, min(length, longest), seed)
    return episodes.table(problem, agent, player, eval_set, read, longest=longest)
