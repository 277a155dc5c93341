"""Everything that can happen in a world, found by trying every action through its own rules."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from core import Array, Env, State, count, take
from memorylab.tasks.world_task import fingerprints, join, state_bytes, state_fingerprints

MOST_BYTES = 2**28  # of states tried in one graph
MOST_DEPTH = 6000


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
        if edges.stop > nodes * self.actions:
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
        keys = np.zeros(group.max() + 1, np.uint64)
        np.add.at(keys, group, state_fingerprints(states) * ~ended)
        distinct, first, which = np.unique(keys, return_index=True, return_inverse=True)
        at = np.searchsorted(self.keys, distinct)
        new = self.keys.take(at, mode="clip") != distinct
        numbers = np.where(new, self.size + new.cumsum() - 1, self.numbers.take(at, mode="clip"))
        self.keys = np.insert(self.keys, at[new], distinct[new])
        self.numbers = np.insert(self.numbers, at[new], numbers[new])
        self.size += int(new.sum())

        node, founder = numbers[which], np.zeros(len(keys), bool)
        founder[first[new]] = True
        rows = np.flatnonzero(founder[group])
        rows = rows[np.argsort(node[group[rows]], kind="stable")]
        members, owner = take(states, rows), node[group[rows]]
        self.samples.append(take(members, np.diff(owner, prepend=-1) > 0))
        return node, members, owner


def explore(env: Env, starts: State, all_seeing: bool = False, most_nodes: float = np.inf) -> Graph:
    """Breadth first from the starts. An all-seeing player knows which of them it has."""
    actions, nodes = len(env.actions), Nodes()
    budget = MOST_BYTES // (state_bytes(starts) + 100)
    group = np.arange(count(starts)) if all_seeing else groups_of(fingerprints(env.observe(starts)))
    node, states, owner = nodes.meet(starts, group, np.zeros(len(group), bool))
    roots, within, expanded = node[group], [nodes.size], 0
    has_deadline = env.deadline_reward(starts) is not None
    layers: list[tuple[Any, ...]] = []
    while len(owner) and len(layers) < env.horizon:
        budget -= len(owner) * actions
        if budget < 0 or len(layers) > MOST_DEPTH or nodes.size > most_nodes:
            raise TooLarge
        certain, expanded = len(owner) == nodes.size - expanded, nodes.size
        action = np.tile(np.arange(actions), len(owner))
        move = owner.repeat(actions) * actions + action
        states = {name: values.repeat(actions, axis=0) for name, values in states.items()}
        states, reward, ended = env.transition(states, action)
        final = env.deadline_reward(states) if has_deadline else reward
        if certain:  # every node has one state, so every move has one outcome
            group, chance = np.arange(len(move)), np.ones(len(move))
        else:
            group = groups_of(move, ended, fingerprints(env.observe(states)) * ~ended)
            sizes = np.bincount(group)
            reward, final = (np.bincount(group, paid) / sizes for paid in (reward, final))
            outcomes = np.empty(len(sizes), int)
            outcomes[group] = move
            chance, move = sizes / np.bincount(move - move[0])[outcomes - move[0]], outcomes
        child, states, owner = nodes.meet(states, group, ended)
        layers.append((move, child, chance, reward, final))
        within.append(nodes.size)
    move, child, chance, reward, final = map(np.concatenate, zip(*layers, strict=True))
    edges = move, child, chance, reward.astype(float), final.astype(float) if has_deadline else None
    return Graph(actions, roots, within, expanded, join(nodes.samples), *edges)
