"""Improves a machine on traces, by policy iteration: and adds a state to it, or takes one away.

    J[t, s] = cost[t, action(s, x_t)] + J[t + 1, to(s, x_t)]

is what the rest of an episode costs if the machine is in state s at step t. Each state's rules are
fitted to the steps that it gets: the action to `cost`, and the next state to J[t + 1].
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from sklearn.cluster import KMeans

from core import Array
from memorylab.machines import trees
from memorylab.machines.rules import Machine, Rule, decisions, reachable, redirected
from memorylab.machines.traces import Traces
from memorylab.tasks.states import fingerprints

# In each pass, the share of a step's stake that changing its next state must gain. J assumes that
# all else stays, so changes that gain little would undo one another.
INERTIA = 0.5, 0.25, 0.1, 0.05, 0.05
FEW_STATES = 8  # with so few, there is time to try several merges
NEARBY = 0, 2, np.inf  # steps on either side of a mistake, that a new state is first fitted to


class Played(NamedTuple):
    """A machine's pass over the traces."""

    state: Array  # [rows]
    to: Array  # [rows]
    lost: Array  # [rows], the cost of its action
    to_go: Array  # [rows + 1, states], J; the last row is 0, for after the end


class Fitter:
    def __init__(self, traces: Traces, levels: Array) -> None:
        self.traces, self.features = traces, trees.Features(traces.x, levels)

    def play(self, machine: Machine) -> Played:
        traces, later = self.traces, self.traces.later
        each = np.stack([decisions(rules, traces.x) for rules in machine], -1)
        action, to = each[:, traces.symbol]  # [rows, states] each
        cost = np.take_along_axis(traces.cost, action, 1)
        state, to_go = np.zeros(len(to) + 1, int), np.zeros((len(to) + 1, len(machine)))
        for rows in traces.by_step:
            state[later[rows]] = to[rows, state[rows]]
        for rows in reversed(traces.by_step):
            to_go[rows] = cost[rows] + to_go[later[rows, None], to[rows]]
        taken = np.arange(len(to)), state[:-1]
        return Played(state[:-1], to[taken], cost[taken], to_go)

    def rules_for(self, rows: Array, next_costs: Array, price: float) -> list[Rule]:
        symbols, same = np.unique(self.traces.symbol[rows], return_inverse=True)
        summed = [
            np.column_stack([np.bincount(same, column) for column in costs.T])
            for costs in (self.traces.cost[rows], next_costs)
        ]
        return trees.fit(self.features, symbols, (summed[0], summed[1]), price)

    def refitted(self, machine: Machine, played: Played, price: float, inertia: float) -> Machine:
        traces, states = self.traces, np.arange(len(machine))
        costs = played.to_go[traces.later]
        # Where nothing else decides, a step keeps its next state, and a last step stays put.
        kept = np.where(traces.later < 0, played.state, played.to)
        stake = np.ptp(costs, axis=1) * inertia + 1e-12 * traces.stake * traces.weight
        costs = costs + stake[:, None] * (states != kept[:, None])
        visits = [np.flatnonzero(played.state == state) for state in states]
        return [
            self.rules_for(rows, costs[rows], price) if len(rows) else rules
            for rules, rows in zip(machine, visits, strict=True)
        ]

    def improved(self, machine: Machine, price: float) -> tuple[float, Machine]:
        """The best of a few passes, and its loss: its costs, and the `price` of each rule."""
        found, played = [], self.play(machine)
        for inertia in INERTIA:
            before, machine = machine, self.refitted(machine, played, price, inertia)
            played, used = self.play(machine), reachable(machine)
            found.append((played.lost.sum() + price * sum(map(len, used)), used))
            if len(machine) == 1 or (machine == before and inertia < INERTIA[0]):
                break
        return min(found, key=lambda pair: pair[0])

    def memoryless(self, price: float) -> Machine:
        return self.improved([[Rule((), 0, 0)]], price)[1]

    def clustered(self, n: int, price: float) -> Machine:
        """A start, and a state for each cluster of the last step's Q-values, with its action."""
        traces = self.traces
        n = min(n, len(np.unique(fingerprints(traces.values))))
        cluster = KMeans(n, random_state=0).fit_predict(traces.values, sample_weight=traces.weight)
        to = 1 + np.unique(cluster + n * traces.action, return_inverse=True)[1]
        state = np.zeros(len(to) + 1, int)
        state[traces.later] = to
        visits = (np.flatnonzero(state[:-1] == each) for each in range(to.max() + 1))
        return reachable([self.imitating(rows, to[rows], to.max() + 1, price) for rows in visits])

    def imitating(self, rows: Array, to: Array, states: int, price: float) -> list[Rule]:
        """Rules for these steps, whose next states are given."""
        traces = self.traces
        stake = traces.weight[rows] * traces.stake / traces.weight.sum()  # an average step's
        next_costs = (np.arange(states) != to[:, None]) * stake[:, None]
        action, _ = decisions(
            self.rules_for(rows, 0 * next_costs, price), traces.x[traces.symbol[rows]]
        )
        # What followed another action says little about what follows this one.
        next_costs[action != traces.action[rows]] *= 1e-3
        return self.rules_for(rows, next_costs, price)

    def with_one_more(self, machine: Machine, price: float) -> Machine:
        """The new state plays as the agent does around the costliest kind of mistake."""
        found = (
            self.improved([*machine, rules], price) for rules in self.new_states(machine, price)
        )
        return min(found, key=lambda pair: (len(pair[1]) <= len(machine), pair[0]))[1]

    def new_states(self, machine: Machine, price: float) -> Iterator[list[Rule]]:
        traces, played = self.traces, self.play(machine)
        kind = played.state * traces.cost.shape[1] + traces.cost.argmin(1)
        worst = np.bincount(kind, played.lost).argmax()
        is_mistake = (kind == worst) & (played.lost >= played.lost[kind == worst].mean())
        old = int(played.state[is_mistake.argmax()])
        # Episodes lie far apart on this line.
        place = traces.episode * 3 * len(traces.by_step) + traces.step
        mistakes = np.r_[-np.inf, np.sort(place[is_mistake]), np.inf]
        after = np.searchsorted(mistakes, place)
        distance = np.minimum(mistakes[after] - place, place - mistakes[after - 1])
        for steps in NEARBY:
            is_near = distance <= min(steps, len(traces.by_step))
            rows = np.flatnonzero(is_near & (played.state == old))
            rules = self.imitating(rows, played.to[rows], len(machine), price)
            yield redirected(rules, old, len(machine)) if steps else rules

    def with_one_less(self, machine: Machine, price: float) -> Machine:
        """Of the pairs of states, the one merges in which one can best stand in for the other."""
        played, n = self.play(machine), len(machine)
        extra = np.array([played.to_go[:-1][played.state == state].sum(0) for state in range(n)])
        extra = extra - extra.diagonal()[:, None] + np.diag(np.full(n, np.inf))  # [gone, kept]
        found = []
        for gone, kept in zip(
            *np.divmod(np.argsort(extra, None)[: min(n, 3) if n <= FEW_STATES else 1], n),
            strict=True,
        ):
            merged = [redirected(rules, gone, kept) for rules in machine]
            if gone == 0:  # it must still start in state 0
                merged = [redirected(rules, kept, 0) for rules in (merged[kept], *merged[1:])]
            found.append(self.improved(reachable(merged), price))
        return min(found, key=lambda pair: pair[0])[1]

    def simplified(self, machine: Machine) -> Machine:
        """Without the rules and conditions that change no decision on the traces."""
        state, traces = self.play(machine).state, self.traces
        seen = (traces.x[np.unique(traces.symbol[state == each])] for each in range(len(machine)))
        return reachable([*map(shortest, machine, seen)])


def shortest(rules: Sequence[Rule], x: Array) -> Sequence[Rule]:
    wanted = decisions(rules, x)
    for index in reversed(range(len(rules) - 1)):
        before, rule, after = rules[:index], rules[index], rules[index + 1 :]
        if np.array_equal(decisions(without := [*before, *after], x), wanted):
            rules = without
            continue
        for condition in rule.conditions:
            looser = rule._replace(conditions=tuple(c for c in rule.conditions if c != condition))
            if looser.conditions and np.array_equal(
                decisions([*before, looser, *after], x), wanted
            ):
                rule = looser
        rules = [*before, rule, *after]
    return rules
