"""Linear probes and activation patching of an agent's memory. No fact reaches the agent."""

from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from core import Agent, Array
from memorylab.grading.probe import decoding, dynamics, recording, scoring, swaps, trials
from memorylab.grading.probe.dynamics import Dynamics
from memorylab.tasks.problem import FactFunction, Problem


class Findings(NamedTuple):
    record: recording.Record
    facts: dict[str, scoring.Scores]
    swaps: list[swaps.Swap]
    belief: tuple[Array, Array] | None  # true and decoded: [rows, values]
    dynamics: Dynamics | None
    event: str | None  # the fact that steps count from

    def ranked(self) -> list[str]:
        """The facts that have a score, by descending gain of the memory over the observation."""
        scored = [name for name, scores in self.facts.items() if len(scores.steps)]
        return sorted(scored, key=lambda name: -self.facts[name].gain)

    def unscored(self) -> dict[str, str]:
        """All other facts, and why."""
        names = [name for name, scores in self.facts.items() if not len(scores.steps)]
        causes = {name: scoring.why_unscored(self.record, name) for name in names}
        return causes | self.record.left_out


def probe(
    problem: Problem,
    agent: Agent,
    untrained: Agent,
    episodes: int,
    seed: int,
    function: FactFunction | None = None,
    event: str | None = None,
) -> Findings:
    with threadpool_limits(1):  # more threads only slow products this small
        record = recording.record(problem, agent, untrained, episodes, seed, function, bool(event))
        record = trials.aligned(record, event) if event else record
        held_out = np.random.default_rng(seed).permutation(record.episodes) % 2 == 1
        facts = scoring.scores(record, agent, held_out)
        patched = [] if event else swaps.swaps(problem, agent, seed)
        points = dynamics.analyse(agent, record.inputs, record.table["memory"], seed)
        return Findings(record, facts, patched, decoding.belief(record, held_out), points, event)
