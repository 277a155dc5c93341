"""Runs episodes, and records the memory and the facts of each step."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from core import Agent, Array, Choice, Rng, State, count, take
from memorylab.acting import policies
from memorylab.acting.curiosity import GOLDEN_RATIO
from memorylab.acting.rollout import Rollout
from memorylab.grading.probe.facts import Fact, Reader, gathered
from memorylab.settings import RunSettings
from memorylab.tasks.inputs import Inputs
from memorylab.tasks.problem import EvalSet, FactFunction, Problem
from memorylab.tasks.states import fingerprints, join
from memorylab.tasks.stochastic import first_beliefs

MAX_STEPS, MAX_NUMBERS = 256, 30_000_000  # past either, half of the steps are dropped
SAMPLED = 16  # inputs at a step
BELIEF_EPISODES, BELIEF_STEPS = 400, 12  # exact beliefs are filtered one by one


@dataclass
class Record:
    """A row for each kept step of each episode, in the order of the steps."""

    table: State  # step, episode, memory, observation, untrained, and the greedy action
    facts: dict[str, Fact]
    differing: set[str]  # the facts in which two episodes differ at some step, be it kept or not
    left_out: dict[str, str]  # the other facts, and why
    lengths: Array  # [episodes]
    distinct: int  # episodes that differ in what the agent saw or did
    unknown: str | None  # the fact that `beliefs` are about
    beliefs: dict[tuple[int, int], Array]  # by step and episode
    inputs: Array  # a sample of the agent's
    one_hot: Callable[[Array], Array]  # encodes observations as a network's input

    @property
    def episodes(self) -> int:
        return len(self.lengths)

    @cached_property
    def steps(self) -> dict[int, Array]:
        """The rows of each kept step."""
        steps, starts = np.unique(self.table["step"], return_index=True)
        rows = np.split(np.arange(len(self.table["step"])), starts[1:])
        return dict(zip(steps.tolist(), rows, strict=True))

    def as_arrays(self) -> State:
        return self.table | {f"fact.{name}": fact.filled() for name, fact in self.facts.items()}


class Part(NamedTuple):
    """One step of one batch of episodes."""

    table: State
    facts: dict[str, Fact]


@dataclass
class Recorder:
    """Subsamples steps as it goes, since the lengths of episodes are not known in advance."""

    width: int  # numbers in a row
    max_steps: float
    stride: int = 1
    rows: int = 0
    parts: dict[int, list[Part]] = field(default_factory=lambda: defaultdict(list))

    def keeps(self, step: int) -> bool:
        """One step in `stride`, by a low-discrepancy sequence: a period could alias with a fact."""
        return step * GOLDEN_RATIO % 1 < 1 / self.stride

    def add(self, step: int, part: Part) -> None:
        self.parts[step].append(part)
        self.rows += count(part.table)
        while len(self.parts) > 2 and (
            len(self.parts) > self.max_steps or self.rows * self.width > MAX_NUMBERS
        ):
            self.stride *= 2
            for dropped in [kept for kept in self.parts if not self.keeps(kept)]:
                self.rows -= sum(count(part.table) for part in self.parts.pop(dropped))

    def in_order(self) -> list[Part]:
        return [part for step in sorted(self.parts) for part in self.parts[step]]


def perturbed_policy(agent: Agent, rng: Rng, length: int) -> policies.Player:
    """The greedy policy may have only one trajectory, so half of the episodes are epsilon-greedy.

    They take about two random actions each.
    """
    perturbed: Any = None

    def player(inputs: Array, legal: Array, memory: Array, age: Array) -> Choice:
        nonlocal perturbed
        perturbed = rng.random(len(age)) < 0.5 if perturbed is None else perturbed
        choice = agent.act(inputs, legal, memory)
        explores = perturbed & (rng.random(len(age)) < min(2 / length, 0.3))
        action = choice.action.copy()
        action[explores] = policies.random_actions(agent.inputs.spaces, legal, rng)[explores]
        return choice._replace(action=action, extras={"greedy": choice.action})

    return player


def record(
    problem: Problem,
    agent: Agent,
    untrained: Agent,
    episodes: int,
    seed: int,
    function: FactFunction | None = None,
    whole: bool = False,
) -> Record:
    """The `untrained` network, a control, gets the same inputs and chooses no action.

    If `whole`, steps are dropped only where they do not fit.
    """
    task_rng, action_rng = np.random.default_rng([seed, 2**43]).spawn(2)
    recorder = Recorder(
        2 * agent.memory_size + len(problem.spaces.levels), np.inf if whole else MAX_STEPS
    )
    inputs = list[Array]()
    lengths, histories, reader, last = list[Array](), set[int](), Reader(), Reader()
    beliefs: dict[tuple[int, int], Any] = {}
    envs: Any
    for envs in problem.episodes(EvalSet(episodes, "test", seed, repeated=True), task_rng):
        first = sum(map(len, lengths))
        rollout = Rollout(envs, agent, perturbed_policy(agent, action_rng, problem.episode_length))
        control, history = np.zeros_like(rollout.memory), np.zeros(envs.size, np.uint64)
        exact = first_beliefs(problem.env, agent, envs, BELIEF_EPISODES - first)
        start, step = envs.start(), 0
        while len(rows := np.flatnonzero(rollout.playing)):
            control = untrained.act(rollout.inputs, rollout.legal, control).memory
            history[rows] = fingerprints(history, rollout.inputs, rollout.action)[rows]
            facts = reader.read(step, envs.facts(start, rows, function))
            if recorder.keeps(step):
                table = {
                    "step": np.full(len(rows), step),
                    "episode": first + rows,
                    "memory": rollout.memory[rows],
                    "observation": envs.observe(rows)[0],
                    "untrained": control[rows],
                    "action": rollout.extras["greedy"][rows],
                }
                recorder.add(step, Part(table, facts))
                inputs += [rollout.inputs[rows[:SAMPLED]]] * (len(inputs) < MAX_STEPS)
            followed = rows[rows < len(exact)].tolist() if step < BELIEF_STEPS else []
            beliefs |= {(step, first + row): exact[row].marginal() for row in followed}
            action, step = rollout.step().action, step + 1
            for row in followed:
                if rollout.playing[row]:
                    exact[row].update(action[row], take(envs.state, [row]))
        if not (
            problem.env or function
        ):  # a world's `facts` need not work on a state after the end
            last.read(0, envs.facts(start, np.arange(envs.size)))
        lengths.append(rollout.age)
        histories |= set(history.tolist())
    unknown = problem.env.unknown() if problem.env else None
    return Record(
        table=join([part.table for part in recorder.in_order()]),
        facts=gathered(reader, [(part.facts, count(part.table)) for part in recorder.in_order()]),
        differing={name for name, history in reader.histories.items() if history.differs},
        left_out=reader.left_out(last),
        lengths=np.concatenate(lengths),
        distinct=len(histories),
        unknown=unknown[0] if unknown else None,
        beliefs=beliefs,
        inputs=np.concatenate(inputs),
        one_hot=Inputs(problem.spaces, RunSettings(), problem.horizon).one_hot,
    )
