"""Plays episodes, and keeps the memory and the facts of each step."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from core import Agent, Array, Choice, Rng, take
from memorylab.acting import policies
from memorylab.acting.rollout import Rollout
from memorylab.settings import AgentSettings
from memorylab.tasks.chance import first_beliefs
from memorylab.tasks.inputs import Inputs
from memorylab.tasks.problem import Exam, Problem
from memorylab.tasks.states import fingerprints

SOURCES = ("memory", "observation", "untrained")  # what decoders read
FACT = "fact."  # before a fact's name, among the arrays of a step
MOST_STEPS, MOST_NUMBERS = 256, 30_000_000  # past either, only every second step is kept, and so on
MOST_IN_A_FACT = 64
BELIEF_EPISODES, BELIEF_STEPS = 400, 12  # exact beliefs are worked out one by one


@dataclass
class Record:
    """For each kept step, arrays with a row for each episode that was still going."""

    steps: dict[int, dict[str, Array]]
    lengths: Array  # [episodes]
    distinct: int  # episodes that differ in what the agent saw or did
    unknown: str | None  # the fact that `beliefs` are about
    beliefs: dict[tuple[int, int], Array]  # by step and episode
    left_out: list[str]  # facts with too many numbers
    one_hot: Callable[[Array], Array]  # makes observations what a network would read

    @property
    def episodes(self) -> int:
        return len(self.lengths)

    @property
    def fact_names(self) -> list[str]:
        names = dict.fromkeys(name for arrays in self.steps.values() for name in arrays)
        return [name.removeprefix(FACT) for name in names if name.startswith(FACT)]

    def as_arrays(self, episodes: float = math.inf) -> dict[str, Array]:
        """One table, with a row for each kept step of each episode. NaN is a missing fact."""
        sizes = [len(arrays["episode"]) for arrays in self.steps.values()]
        table = {"step": np.repeat(list(self.steps), sizes)}
        samples = {name: part for arrays in self.steps.values() for name, part in arrays.items()}
        for name, sample in samples.items():
            parts = [
                arrays[name] if name in arrays else np.full((n, *sample.shape[1:]), np.nan)
                for arrays, n in zip(self.steps.values(), sizes, strict=True)
            ]
            table[name] = np.concatenate(parts)
        wanted = table["episode"] < episodes
        return table if wanted.all() else take(table, wanted)


@dataclass
class Recorder:
    """Episodes come in batches, and nobody knows how long they will be. So it thins as it goes."""

    width: int  # numbers in a row
    stride: int = 1
    rows: int = 0
    parts: dict[int, list[dict[str, Array]]] = field(default_factory=lambda: defaultdict(list))

    def add(self, step: int, arrays: dict[str, Array]) -> None:
        self.parts[step].append(arrays)
        self.rows += len(arrays["episode"])
        while len(self.parts) > 2 and (
            len(self.parts) > MOST_STEPS or self.rows * self.width > MOST_NUMBERS
        ):
            self.stride *= 2
            for dropped in [kept for kept in self.parts if kept % self.stride]:
                self.rows -= sum(len(part["episode"]) for part in self.parts.pop(dropped))

    def joined(self) -> dict[int, dict[str, Array]]:
        """A fact counts at a step if all batches gave it there, in one shape."""
        return {
            step: {
                name: np.concatenate([part[name] for part in parts])
                for name, first in parts[0].items()
                if all(name in p and p[name].shape[1:] == first.shape[1:] for p in parts)
            }
            for step, parts in sorted(self.parts.items())
        }


def slipping(agent: Agent, rng: Rng, length: int) -> policies.Player:
    """Greedy play may have only one route. So half of the episodes slip, about twice each."""
    clumsy: Any = None

    def player(inputs: Array, legal: Array, memory: Array, age: Array) -> Choice:
        nonlocal clumsy
        clumsy = rng.random(len(age)) < 0.5 if clumsy is None else clumsy
        choice = agent.act(inputs, legal, memory)
        slips = clumsy & (rng.random(len(age)) < min(2 / length, 0.3))
        action = choice.action.copy()
        action[slips] = policies.random_actions(agent.inputs.spaces, legal, rng)[slips]
        return choice._replace(action=action)

    return player


def record(problem: Problem, agent: Agent, untrained: Agent, episodes: int, seed: int) -> Record:
    """The `untrained` network watches the same inputs, and has no say."""
    for_task, for_slips = np.random.default_rng([seed, 2**43]).spawn(2)
    recorder = Recorder(2 * agent.memory_size + len(problem.spaces.levels))
    lengths, histories, left_out = list[Array](), set[int](), set[str]()
    beliefs: dict[tuple[int, int], Any] = {}
    copies: Any
    for copies in problem.episodes(Exam(episodes, "test", seed, repeated=True), for_task):
        first = sum(map(len, lengths))
        rollout = Rollout(copies, agent, slipping(agent, for_slips, problem.episode_length))
        watching, history = np.zeros_like(rollout.memory), np.zeros(copies.size, np.uint64)
        exact = first_beliefs(problem.env, agent, copies, BELIEF_EPISODES - first)
        start, step = copies.start(), 0
        while len(rows := np.flatnonzero(rollout.playing)):
            watching = untrained.act(rollout.inputs, rollout.legal, watching).memory
            history[rows] = fingerprints(history, rollout.inputs, rollout.action)[rows]
            if step % recorder.stride == 0:
                facts = copies.facts(start, rows)
                left_out |= {name for name in facts if too_large(facts[name])}
                arrays = {FACT + name: facts[name] for name in facts if name not in left_out}
                read = rollout.memory[rows], copies.observe(rows)[0], watching[rows]
                recorder.add(
                    step, dict(zip(SOURCES, read, strict=True), episode=first + rows, **arrays)
                )
            followed = rows[rows < len(exact)].tolist() if step < BELIEF_STEPS else []
            beliefs |= {(step, first + row): exact[row].about_unknown() for row in followed}
            action, step = rollout.step().action, step + 1
            for row in followed:
                if rollout.playing[row]:
                    exact[row].update(action[row], take(copies.state, [row]))
        lengths.append(rollout.age)
        histories |= set(history.tolist())
    unknown = problem.env.unknown() if problem.env else None
    return Record(
        steps=recorder.joined(),
        lengths=np.concatenate(lengths),
        distinct=len(histories),
        unknown=unknown[0] if unknown else None,
        beliefs=beliefs,
        left_out=sorted(left_out),
        one_hot=Inputs(problem.spaces, AgentSettings(), problem.horizon).one_hot,
    )


def too_large(fact: Array) -> bool:
    return math.prod(fact.shape[1:]) > MOST_IN_A_FACT
