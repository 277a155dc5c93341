"""Finds a small finite-state machine that plays as an agent does. Only the agent teaches it.

Machines are fitted to the agent's own regrets, so a choice that it finds indifferent costs no
state. The smallest one that earns nearly as much as the agent is kept.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from core import Agent
from memorylab.acting.policies import best_player
from memorylab.grading.grade import eval_rng
from memorylab.grading.measuring import Measurement, measure
from memorylab.machines import merging, traces, trees
from memorylab.machines.fitting import Fitter
from memorylab.machines.rules import Machine, MachineAgent, Rule, reachable, size_of
from memorylab.machines.traces import Traces
from memorylab.tasks.problem import EvalSet, Problem

ALLOWED_LOSS = 0.01  # as a share of the agent's return
MAX_STATES, MAX_RULES = 32, 64  # about a page
MAX_SYMBOLS = 64  # distinct observations, for merging
CLUSTERS, PATIENCE = (10, 24), 2
MAX_GROWN = 6  # states, one at a time
# As shares of what random actions would cost: what a merge may lose, and what a rule must save.
TOLERANCES = 0.1, 0.03, 0.01, 0.003, 0.001, 0.0003, 0.0001, 0
FIRST_PRICE, PRICE_STEP = {True: 1e-7, False: 1e-4}, 3  # with few symbols, and with many


class Candidate(NamedTuple):
    machine: Machine
    measured: Measurement
    does_as_well: bool
    is_faithful: bool  # False if its actions are known to differ from the agent's

    @property
    def passes(self) -> bool:
        return self.does_as_well and self.is_faithful


class Search:
    def __init__(self, problem: Problem, agent: Agent, length: float, seed: int) -> None:
        """`length` is that of the agent's episodes."""
        self.problem, self.agent, self.length, self.seed = problem, agent, length, seed
        # Where starts are listed a test has no layouts of its own to keep fresh, and is more exact.
        is_listed = problem.world and problem.world.listed
        episodes = traces.eval_set_of(problem, length, seed).episodes
        self.eval_set = (
            EvalSet(agent.settings.test_episodes, "test", seed)
            if is_listed
            else EvalSet(episodes, "validation", seed)
        )
        self.goal = self.measure(agent, self.eval_set)
        self.candidates: list[Candidate] = []
        self.samples = [traces.sample(problem, agent, length, 1000 * seed)]
        self.fitter = Fitter(Traces(self.samples), problem.spaces.levels)
        self.has_few_symbols = len(self.fitter.traces.x) <= MAX_SYMBOLS
        self.price = FIRST_PRICE[self.has_few_symbols] * self.fitter.traces.stake

    def measure(self, agent: Agent, eval_set: EvalSet, seen: Sequence[float] = ()) -> Measurement:
        task, rng = self.problem.world or self.problem, eval_rng(eval_set, 0, 0)
        return measure(task, agent, best_player(agent), eval_set, rng, seen=list(seen))

    def consider(self, machine: Machine) -> Candidate:
        if known := [each for each in self.candidates if each.machine == machine]:
            return known[0]
        measured = self.measure(MachineAgent(machine, self.agent), self.eval_set)
        goal = self.goal.mean
        does_as_well = measured.mean >= goal - ALLOWED_LOSS * abs(goal) - 1e-12
        # Regrets that are all alike do not say which mistakes matter, so then none is let pass.
        is_strict = self.fitter.traces.is_binary and self.has_few_symbols
        is_faithful = not (is_strict and self.fitter.play(machine).lost.any())
        self.candidates.append(Candidate(machine, measured, does_as_well, is_faithful))
        return self.candidates[-1]

    @property
    def best(self) -> Candidate:
        """The smallest that does as well; or else the smallest that is level with the best."""
        every = self.candidates
        top = max((each.measured for each in every), key=lambda measured: measured.mean)
        good = [each for each in every if each.passes] or [c for c in every if c.does_as_well]
        good = good or [each for each in every if is_level(each.measured, top)]
        # Of two that are alike in that, the later is the simpler.
        return min(reversed(good), key=lambda each: (size_of(each.machine), -each.measured.mean))

    def within_a_page(self, machine: Machine) -> Machine:
        while size_of(machine)[1] > MAX_RULES and not self.fitter.features.is_one_category:
            self.price *= PRICE_STEP
            machine = self.fitter.improved(machine, self.price)[1]
        return machine

    def follow(self, machine: Machine, earlier: int) -> None:
        """Fit to episodes that the machine plays, and some `earlier` samples.

        Where it acts otherwise than the agent, it meets what the agent's episodes do not show.
        """
        driver, seed = MachineAgent(machine, self.agent), 1000 * self.seed + len(self.samples)
        self.samples.append(traces.sample(self.problem, self.agent, self.length, seed, driver))
        self.fitter = Fitter(Traces(self.samples[-1 - earlier :]), self.problem.spaces.levels)

    def corrected(self, machine: Machine) -> Candidate:
        self.follow(machine, earlier=1)
        return self.consider(self.within_a_page(self.fitter.improved(machine, self.price)[1]))

    def merge(self) -> None:
        fitter, seen = self.fitter, self.fitter.traces
        tree = merging.tree_of(seen)
        for tolerance in TOLERANCES:
            if not (states := merging.merged(tree, tolerance * seen.stake, MAX_STATES)):
                return
            machine = [
                trees.fit(fitter.features, *merging.costs_of(state, len(states)), 0)
                if state
                else [Rule((), 0, 0)]
                for state in states
            ]
            if self.consider(fitter.improved(reachable(machine), self.price)[1]).passes:
                return

    def cluster(self) -> None:
        """Start from many states, and merge them until too much is lost."""
        first = self.fitter
        for clusters in CLUSTERS:
            if self.best.passes:
                return
            machine, losses = first.clustered(clusters, self.price), 0
            self.follow(machine, earlier=0)
            while losses < PATIENCE and len(machine) > 2:
                if size_of(machine)[1] <= MAX_RULES:
                    losses += not self.consider(machine).passes and self.best.passes
                machine = self.fitter.with_one_less(machine, self.price)
        self.fitter = self.fitter if self.best.passes else first

    def grow(self, found: Candidate) -> None:
        """Add states, until it passes or they have stopped paying."""
        misses = 0
        while not self.best.passes and misses < PATIENCE and len(found.machine) < MAX_GROWN:
            before = found.measured
            found = self.consider(
                self.within_a_page(self.fitter.with_one_more(found.machine, self.price))
            )
            found = found if found.passes else self.corrected(found.machine)
            misses += is_level(before, found.measured)

    def shrink(self) -> None:
        """Fewer states, and then fewer rules, for as long as it does as well."""
        while len((best := self.best).machine) > 1:
            self.consider(self.fitter.with_one_less(best.machine, self.price))
            if self.best is best:
                break
        price, machine = self.price, self.best.machine
        while price < self.fitter.traces.stake and not self.fitter.features.is_one_category:
            price, best, size = price * PRICE_STEP, self.best, size_of(machine)
            machine = self.fitter.improved(machine, price)[1]
            if size_of(machine) < min(size, size_of(best.machine)):
                found = self.consider(machine)
                # One that earns clearly more no longer shows what the agent does.
                pair = found.measured, best.measured
                if not (is_level(*pair) and is_level(*pair[::-1])):
                    self.candidates.remove(found)

    def run(self) -> Candidate:
        machine = self.within_a_page(self.fitter.memoryless(self.price))
        if not self.consider(machine).passes and self.has_few_symbols:
            self.merge()
            self.cluster()
        if not self.best.passes:
            self.grow(self.corrected(machine))
        self.shrink()
        self.consider(self.fitter.simplified(self.best.machine))
        return self.best

    def agreement(self, machine: Machine) -> float:
        """The share of its own steps at which it acts as the agent would."""
        self.follow(machine, earlier=0)
        seen = self.fitter.traces
        return float(np.mean(seen.cost.argmin(1) == seen.action))

    def curve(self) -> dict[int, float]:
        """The best return that was found with each number of states."""
        ordered = sorted(self.candidates, key=lambda each: (len(each.machine), each.measured.mean))
        return {len(each.machine): each.measured.mean for each in ordered}


def is_level(ours: Measurement, theirs: Measurement) -> bool:
    """Behind by no more than a standard error. Both played the same episodes."""
    behind = theirs.episodes.earned - ours.episodes.earned
    error = 0 if ours.exact or len(behind) < 2 else behind.std(ddof=1) / np.sqrt(len(behind))
    return bool(behind.mean() <= error + 1e-12)
