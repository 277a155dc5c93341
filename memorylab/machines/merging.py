"""Finds states where there are few distinct observations, by red-blue merging.

The traces form a tree of histories. In turn, the most visited history that is not yet a state is
merged with the state that it costs least to merge with, or else becomes a state itself.
"""

from operator import add
from typing import Any, NamedTuple

import numpy as np

from core import Array
from memorylab.machines.traces import Traces


class Edge(NamedTuple):
    costs: list[float]  # of each action, summed over the steps that take this edge
    weight: float
    to: int  # a node


Node = dict[int, Edge]  # by symbol


def tree_of(traces: Traces) -> list[Node]:
    at, symbols = np.zeros(len(traces.step) + 1, int), len(traces.x)
    nodes: list[Node] = [{}]
    for rows in traces.by_step:
        keys, same = np.unique(at[rows] * symbols + traces.symbol[rows], return_inverse=True)
        at[traces.later[rows]] = len(nodes) + same
        costs = np.zeros((len(keys), traces.cost.shape[1]))
        np.add.at(costs, same, traces.cost[rows])
        weights = np.bincount(same, traces.weight[rows])
        for key, *sums in zip(keys.tolist(), costs.tolist(), weights.tolist(), strict=True):
            nodes[key // symbols][key % symbols] = Edge(sums[0], sums[1], len(nodes))
            nodes.append({})
    return nodes


def fold(
    nodes: list[Node], entry: tuple[int, int], state: int, allowed: float
) -> tuple[float, dict[int, Node]]:
    """Lead the edge `entry` to `state`: what that costs, up to `allowed`, and the changed nodes."""
    parent, symbol = entry
    edge = nodes[parent][symbol]
    changed = {parent: nodes[parent] | {symbol: edge._replace(to=state)}}
    pairs, lost = [(state, edge.to)], 0.0
    for into, gone in pairs:  # breadth first, so a costly merge is soon given up
        if into not in changed:
            changed[into] = dict(nodes[into])
        node = changed[into]
        for symbol, theirs in nodes[gone].items():
            if (ours := node.get(symbol)) is None:
                node[symbol] = theirs
                continue
            costs = list(map(add, ours.costs, theirs.costs))
            lost += min(costs) - min(ours.costs) - min(theirs.costs)
            node[symbol] = Edge(costs, ours.weight + theirs.weight, ours.to)
            if nodes[theirs.to]:
                pairs.append((ours.to, theirs.to))
        if lost > allowed:
            break
    return lost, changed


def merged(tree: list[Node], tolerance: float, max_states: int) -> list[Node] | None:
    """The edges of each state. A merge may cost `tolerance` for each visit. None if too many."""
    nodes, states = list(tree), [0]
    while True:
        edges = [
            (e.weight, s, symbol)
            for s in states
            for symbol, e in nodes[s].items()
            if e.to not in states
        ]
        if not edges:
            return [
                {x: e._replace(to=states.index(e.to)) for x, e in nodes[s].items()} for s in states
            ]
        weight, parent, symbol = max(edges)
        allowed = tolerance * weight + 1e-12
        best: Any = None
        for state in sorted(states, key=lambda state: state != parent):  # a tie stays put
            lost, changed = fold(nodes, (parent, symbol), state, allowed)
            if lost <= allowed:
                best, allowed = changed, lost - 1e-12
        for index, node in (best or {}).items():
            nodes[index] = node
        if not best:
            states.append(nodes[parent][symbol].to)
        if len(states) > max_states:
            return None


def costs_of(state: Node, states: int) -> tuple[Array, tuple[Array, Array]]:
    """Its symbols, and for each the costs of the actions and of the next states."""
    costs, weight, to = (np.array(each) for each in zip(*state.values(), strict=True))
    return np.array(list(state)), (costs, (np.arange(states) != to[:, None]) * weight[:, None])
