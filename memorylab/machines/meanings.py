"""Watches a machine play, to find what its states stand for and which of its rules end episodes."""

from typing import NamedTuple

import numpy as np
from sklearn.metrics import mutual_info_score

from core import Array, State
from memorylab.acting.policies import best_player
from memorylab.acting.rollout import Rollout
from memorylab.grading import episodes
from memorylab.grading.probe.facts import MAX_CLASSES, Fact, Gatherer
from memorylab.machines.rules import MachineAgent, first_match, numbers_in
from memorylab.machines.traces import eval_set_of
from memorylab.tasks.problem import FactFunction, Problem
from memorylab.tasks.states import fingerprints

MAX_FACTS = 4
MIN_EXPLAINED = 0.05  # the share of a fact's entropy, or variance, that the state must explain
PLAIN = 0.9  # a fact needs no memory if the step or the observation explains so much of it
LIKELY, SURE = 0.5, 0.995  # shares of a state's steps that have a value
MANY_EPISODES = 30


class Usage(NamedTuple):
    meanings: list[list[str]]  # of each state
    endings: set[tuple[int, int]]  # the (state, rule) after which episodes always terminated
    ordered: set[int]  # the states in which several rules may match, so their order matters


def explained(by: Array, values: Array) -> float:
    """The share of their entropy if they have few levels, and else of their variance."""
    groups = np.unique(by, return_inverse=True)[1]
    if is_category(values):
        levels = np.unique(values, return_inverse=True)[1]
        return mutual_info_score(groups, levels) / mutual_info_score(levels, levels)
    means = np.bincount(groups, values) / np.bincount(groups)
    return float(means[groups].var() / values.var())


def is_category(values: Array) -> bool:
    return len(np.unique(values)) <= (2 if values.dtype.kind == "f" else MAX_CLASSES)


def words_for(problem: Problem, name: str, values: Array, here: Array) -> str:
    """For a category, the value that is most raised in this state."""
    if not is_category(values):
        return f"{name} ≈ {values[here].mean():.3g}"
    levels, level = np.unique(values, return_inverse=True)
    share = np.bincount(level[here], minlength=len(levels)) / here.sum()
    best = (share - np.bincount(level) / len(level)).argmax()
    unknown = problem.env.unknown() if problem.env else None
    word = unknown[1][int(levels[best])] if unknown and unknown[0] == name else ""
    word = word if word[:1].isalpha() else f"{name} = {word or levels[best]}"
    if share[best] < LIKELY and len(levels) > 2:
        return ""
    return word + f" ({share[best]:.0%})" * bool(share[best] < SURE)


def numbers_of(facts: dict[str, Fact]) -> dict[str, Fact]:
    """Arrays, as a fact for each of their numbers."""
    return {
        f"{name}{list(at) or ''}": Fact(given, values[:, *at])
        for name, (given, values) in facts.items()
        for at in np.ndindex(values.shape[1:])
    }


def are_telling(step: Array, values: Array) -> Array:
    """Not the first step, nor one at which many episodes all have the same value."""
    levels = np.unique(values, return_inverse=True)[1]
    count, differing = np.bincount(step), np.bincount(np.unique([step, levels], axis=1)[0])
    return (step > 0) & ((differing > 1) | (count < MANY_EPISODES))[step]


def meanings_of(problem: Problem, table: State, facts: dict[str, Fact], n: int) -> list[list[str]]:
    """Each state's, by the facts at the steps that find the machine in it."""
    scored, symbol = {}, fingerprints(table["x"])
    for name, (given, values) in numbers_of(facts).items():
        kept = are_telling(table["step"][given], values)
        rows, values = np.flatnonzero(given)[kept], values[kept]
        if len(np.unique(values)) < 2:
            continue
        # A control with nearly as many values as there are rows would explain anything.
        controls = [by[rows] for by in (table["step"], symbol)]
        controls = [by for by in controls if 3 * len(np.unique(by)) <= 2 * len(by)]
        score = explained(table["state"][rows], values)
        if score >= MIN_EXPLAINED and all(explained(by, values) < PLAIN for by in controls):
            scored[name] = score, values, table["state"][rows]
    top = max((score for score, _, _ in scored.values()), default=0)
    best = sorted(scored, key=lambda name: -scored[name][0])[:MAX_FACTS]
    found: list[list[str]] = [[] for _ in range(n)]
    for name, (score, values, state) in scored.items():
        for each in np.unique(state) if name in best and score >= top / 2 else ():
            found[each].append(words_for(problem, name, values, state == each))
    return [[*filter(None, words)] for words in found]


def watch(
    problem: Problem, agent: MachineAgent, length: float, seed: int, facts: FactFunction | None
) -> Usage:
    gatherer, after = Gatherer(facts), np.zeros(0, int)

    def read(rollout: Rollout, rows: Array) -> State:
        nonlocal after
        before = after if rollout.age.any() else np.zeros(rollout.envs.size, int)
        after = rollout.memory[:, 0].astype(int)
        gatherer.add(rollout, rows)
        x = numbers_in(agent.inputs, rollout.inputs[rows], agent.needs_rewards)
        return {"x": x, "state": before[rows]}

    table = episodes.table(
        problem, agent, best_player(agent), eval_set_of(problem, length, seed), read
    )
    endings, ordered = set(), set()
    for state, rules in enumerate(agent.machine):
        x, ended = (table[name][table["state"] == state] for name in ("x", "terminated"))
        followed = first_match(rules, x)
        endings |= {(state, n) for n in np.unique(followed).tolist() if ended[followed == n].all()}
        if np.max(sum(rule.matches(x) for rule in rules if rule.conditions), initial=0) > 1:
            ordered.add(state)
    meanings = meanings_of(problem, table, gatherer.facts(), agent.finite_states)
    return Usage(meanings, endings, ordered)
