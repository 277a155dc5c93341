"""A finite-state machine (a Mealy machine), and the agent that plays it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from core import Agent, Array, Choice, Saved, Step
from memorylab.tasks.inputs import Inputs

RELATIONS = {"in": np.equal, "<=": np.less_equal, ">": np.greater}


class Condition(NamedTuple):
    """On one of the numbers that the machine reads."""

    number: int
    relation: Literal["in", "<=", ">"]
    values: tuple[float, ...]  # a set, or one threshold

    def holds(self, x: Array) -> Array:
        column = x[:, self.number]
        if len(self.values) > 1:
            return np.isin(column, self.values)
        return RELATIONS[self.relation](column, self.values[0])


class Rule(NamedTuple):
    conditions: tuple[Condition, ...]
    action: int
    to: int  # the next state

    def matches(self, x: Array) -> Array:
        found = np.ones(len(x), bool)
        for condition in self.conditions:
            found &= condition.holds(x)
        return found


# The rules of each state. It starts in state 0. The first rule that matches is followed, or else
# the last.
Machine = Sequence[Sequence[Rule]]


def first_match(rules: Sequence[Rule], x: Array) -> Array:
    found = np.full(len(x), len(rules) - 1)
    for index in reversed(range(len(rules) - 1)):
        found[rules[index].matches(x)] = index
    return found


def decisions(rules: Sequence[Rule], x: Array) -> Array:
    """The action and the next state for each row: [2, N]."""
    return np.array([rule[1:] for rule in rules])[first_match(rules, x)].T


def size_of(machine: Machine) -> tuple[int, int]:
    """Its states and its rules."""
    return len(machine), sum(map(len, machine))


def redirected(rules: Sequence[Rule], old: int, new: int) -> list[Rule]:
    return [rule._replace(to=new) if rule.to == old else rule for rule in rules]


def reachable(machine: Machine) -> Machine:
    """Without the states that no rule leads to, and numbered breadth first."""
    order = [0]
    for state in order:
        order += [to for to in dict.fromkeys(r.to for r in machine[state]) if to not in order]
    return [[rule._replace(to=order.index(rule.to)) for rule in machine[s]] for s in order]


def numbers_in(inputs: Inputs, rows: Array, with_reward: bool) -> Array:
    """What a machine reads: the newest observation in the task's own numbers, and its reward."""
    newest = rows[:, inputs.newest.start : inputs.newest.stop + with_reward]
    x = newest.astype(float)
    x[:, : inputs.observed] += inputs.spaces.lowest
    return x


class MachineAgent(Agent):
    """Its memory is its state. So it is graded as any agent is."""

    kind = "machine"

    def __init__(self, machine: Machine, teacher: Agent) -> None:
        own = {"window": 1, "last_action": False, "last_reward": teacher.needs_rewards}
        settings = teacher.settings.model_copy(update=own | {"test_policy": "greedy"})
        inputs = Inputs(teacher.inputs.spaces, settings, teacher.inputs.horizon)
        super().__init__(settings, inputs, teacher.rng)
        self.machine, self.memory_size = machine, 1

    @property
    def finite_states(self) -> int:
        return len(self.machine)

    def act(self, inputs: Array, legal: Array, memory: Array) -> Choice:
        return self.decide(numbers_in(self.inputs, inputs, self.needs_rewards), legal, memory)

    def decide(self, x: Array, legal: Array, memory: Array) -> Choice:
        """In place of an action that is not legal, it takes the first that is."""
        action, to = np.zeros((2, len(x)), int)
        for state in np.unique(memory).astype(int):
            rows = memory[:, 0] == state
            action[rows], to[rows] = decisions(self.machine[state], x[rows])
        action = np.where(legal[np.arange(len(x)), action], action, legal.argmax(1))
        return Choice(action, to[:, None].astype(np.float32))

    def learn(self, transitions: Step, steps: int) -> dict[str, float]:
        return {}

    def get_weights(self) -> Saved:
        return {"machine": self.machine}

    def set_weights(self, weights: Saved) -> None:
        self.machine = weights["machine"]
