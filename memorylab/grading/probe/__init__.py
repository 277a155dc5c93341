"""What a memory holds, and whether play depends on it. Facts go to decoders, never to an agent."""

from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from core import Agent, Array
from memorylab.grading.probe import decoding, recording, swaps
from memorylab.tasks.problem import Problem


class Findings(NamedTuple):
    record: recording.Record
    facts: dict[str, decoding.Scores]
    swaps: list[swaps.Swap]
    belief: tuple[Array, Array] | None  # true and decoded: [moments, values]

    def telling(self) -> list[str]:
        """The facts that differ between episodes: first those that the memory adds most to."""
        differ = [name for name, scores in self.facts.items() if scores.varies.any()]
        return sorted(differ, key=lambda name: -self.facts[name].gain)


def probe(problem: Problem, agent: Agent, untrained: Agent, episodes: int, seed: int) -> Findings:
    with threadpool_limits(1):  # more threads only slow products this small
        record = recording.record(problem, agent, untrained, episodes, seed)
        held_out = np.random.default_rng(seed).permutation(record.episodes) % 2 == 1
        facts = decoding.scores(record, held_out)
        tried = swaps.swaps(problem, agent, seed)
        return Findings(record, facts, tried, decoding.belief(record, held_out))
