"""Everything that can happen in a world, found by trying every action through its own rules."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from core import Array, Env, State, apply_rules, count, take
from memorylab.tasks.states import join, looks, state_bytes, state_fingerprints
from memorylab.tasks.world_checks import check_finite, check_step

MOST_BYTES = 2**28  # of states tried in one graph
MOST_DEPTH = 12_000


class TooLarge(Exception):
    """The solver cannot do this in a few seconds."""


@dataclass
class Graph:
    """A node is all that a player can know: the states that fit what it has seen so far.

    Nodes are numbered in the order found, so those within t steps of a start come first. Edges
    are sorted by `move`, which is node * actions + action.
    """

    actions: int
    roots: Array  # the node of each start
    within: list[int]  # how many nodes lie within 0, 1, 2, ... steps
    expanded: int  # nodes from here on were first met at the horizon, and have no edges
    states: State  # one of each node's states
    move: Array
    child: Array  # -1 where the episode ends
    chance: Array
    reward: Array
    deadline_reward: Array | None

    def __post_init__(self) -> None:
        self.size = self.within[-1]
        self.first_edge = np.searchsorted(self.move, np.arange(self.expanded * self.actions + 1))

    @cached_property
    def tolerance(self) -> float:
        """Returns that differ by less are equal: it is far below any reward, and above rounding."""
        final = () if self.deadline_reward is None else self.deadline_reward
        sizes = np.abs(np.concatenate([self.reward, final]))
        rounding = 1e-12 * sizes.max()
        return float(max(1e-6 * sizes[sizes > rounding].min(), rounding)) if rounding else 1e-12

    @cached_property
    def arrivals(self) -> Array:
        """For each node but the starts, the move that first leads to it: one on a shortest way."""
        moves = np.zeros(self.size + 1, int)
        children, first_edges = np.unique(self.child, return_index=True)
        moves[children] = self.move[first_edges]
        return moves[:-1]

    def nodes_at(self, time: int) -> int:
        return min(self.within[min(time, len(self.within) - 1)], self.expanded)

    def edges(self, node: int, action: int) -> range:
        move = node * self.actions + action
        return range(self.first_edge[move], self.first_edge[move + 1])

    def expect(self, nodes: int, reward: Array | float, values: Array | None) -> Array:
        """The mean of reward + values[child] for each action of the first nodes: [nodes, A]."""
        edges = slice(self.first_edge[nodes * self.actions])
        total = reward[edges] if isinstance(reward, np.ndarray) else np.full(edges.stop, reward)
        if values is not None:
            total = total + values.take(self.child[edges])  # values[-1] is 0, for endings
        if edges.stop > nodes * self.actions:  # some moves have several outcomes
            total = np.bincount(self.move[edges], total * self.chance[edges])
        return total.reshape(nodes, self.actions)


def groups_of(*columns: Array) -> Array:
    """Number the distinct rows 0, 1, ..., in the order of the first column."""
    order = np.lexsort(columns[::-1])
    differs = np.any([column[order][1:] != column[order][:-1] for column in columns], axis=0)
    group = np.zeros(len(order), int)
    group[order[1:]] = differs.cumsum()
    return group


class Nodes:
    """Gives each set of states a number, the same whenever it comes again."""

    def __init__(self) -> None:
        self.keys, self.numbers = np.zeros(1, np.uint64), np.full(1, -1)  # sorted; 0 is an ending
        self.size = 0
        self.samples: list[State] = []

    def meet(self, states: State, group: Array, ended: Array) -> tuple[Array, State, Array]:
        """Each group's node; then the states of the nodes that are new, and the node of each."""
        keys = np.zeros(group.max() + 1, np.uint64)  # the sum of the hashes of a group's states
        np.add.at(keys, group, state_fingerprints(states) * ~ended)
        distinct, first_group, key_of_group = np.unique(
            keys, return_index=True, return_inverse=True
        )
        at = np.searchsorted(self.keys, distinct)
        new = self.keys.take(at, mode="clip") != distinct
        numbers = np.where(new, self.size + new.cumsum() - 1, self.numbers.take(at, mode="clip"))
        self.keys = np.insert(self.keys, at[new], distinct[new])
        self.numbers = np.insert(self.numbers, at[new], numbers[new])
        self.size += int(new.sum())

        # Several groups may make the same new node. The first of them supplies its states.
        node, supplies = numbers[key_of_group], np.zeros(len(keys), bool)
        supplies[first_group[new]] = True
        rows = np.flatnonzero(supplies[group])
        rows = rows[np.argsort(node[group[rows]], kind="stable")]
        members, owner = take(states, rows), node[group[rows]]
        self.samples.append(take(members, np.diff(owner, prepend=-1) > 0))
        return node, members, owner


class Edges(NamedTuple):
    move: Array
    chance: Array
    reward: Array
    deadline_reward: Array


def merge(tried: Edges, group: Array) -> Edges:
    """From a row for each state of a node, to an edge for each group of rows that look alike."""
    rows_in_group = np.bincount(group)
    moves = np.empty(len(rows_in_group), int)
    moves[group] = tried.move
    first = tried.move.min()
    rows_of_move = np.bincount(tried.move - first)[moves - first]
    reward, final = (np.bincount(group, paid) / rows_in_group for paid in tried[2:])
    return Edges(moves, rows_in_group / rows_of_move, reward, final)


def explore(
    env: Env,
    starts: State,
    all_seeing: bool = False,
    most_nodes: float = np.inf,
    depth: int | None = None,
) -> Graph:
    """Breadth first to the horizon, or as near `depth` as it gets. `all_seeing` knows its start."""
    actions, nodes = len(env.actions), Nodes()
    budget = MOST_BYTES // (state_bytes(starts) + 100)
    group = np.arange(count(starts)) if all_seeing else groups_of(looks(env, starts))
    node, states, owner = nodes.meet(starts, group, np.zeros(len(group), bool))
    roots, within, expanded = node[group], [nodes.size], 0
    has_deadline = env.deadline_reward(starts) is not None
    layers: list[tuple[Array, ...]] = []
    while len(owner) and len(layers) < (depth or env.horizon):
        budget -= len(owner) * actions
        if budget < 0 or len(layers) > MOST_DEPTH or nodes.size > most_nodes:
            if depth and layers:
                break
            raise TooLarge
        one_state_each, expanded = len(owner) == nodes.size - expanded, nodes.size

        action = np.tile(np.arange(actions), len(owner))
        states = {name: values.repeat(actions, axis=0) for name, values in states.items()}
        states, reward, ended = apply_rules(env, states, action)
        final = env.deadline_reward(states)
        final = reward if final is None else final + np.zeros(len(action))
        edges = Edges(owner.repeat(actions) * actions + action, np.ones(len(action)), reward, final)
        if one_state_each:  # so every move has one outcome
            group = np.arange(len(action))
        else:
            group = groups_of(edges.move, ended, looks(env, states) * ~ended)
            edges = merge(edges, group)
        child, states, owner = nodes.meet(states, group, ended)
        layers.append((child, *edges))
        within.append(nodes.size)

    child, moves, chance, reward, final = map(np.concatenate, zip(*layers, strict=True))
    check_finite([reward, final])
    found = moves, child, chance, reward, final if has_deadline else None
    return Graph(actions, roots, within, expanded, join(nodes.samples), *found)


def check_for_chance(env: Env, graph: Graph) -> None:
    """Try moves from all over the graph again. In a small one, each is tried many times."""
    most = int(np.clip(2**22 // state_bytes(graph.states), 64, 20_000))
    moves = graph.expanded * graph.actions
    tries = min(max(moves, 2000), most)
    node, action = np.divmod(np.arange(tries) * moves // tries, graph.actions)
    check_step(env, take(graph.states, node), action)
