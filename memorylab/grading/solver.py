"""Exact answers, by dynamic programming over a world's graph. They grade; no agent sees them."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from core import Array, Env, count, take
from memorylab.grading.beliefs import Graph, TooLarge, explore
from memorylab.tasks.problem import Exam
from memorylab.tasks.world_task import exam_starts

MOST_BACKUPS = 200_000_000  # edges times steps
MOST_EDGES = 30_000_000  # over all the random layouts of one exam
MOST_EDGES_EACH = 30_000  # on average, for one of them
CHUNK_EDGES = 200_000  # layouts are solved a few at a time, which stays in the cache
TIE = 1e-9


class Optimum(NamedTuple):
    """Means over the starts, for the shortest of the plays with the best undiscounted return."""

    earned: float
    steps: float
    discounted: float


@lru_cache(maxsize=4)
def graph_of(env: Env) -> Graph | None:
    """The graph from all the starts, if they can be listed and it is small enough."""
    starts = env.starts()
    try:
        graph = None if starts is None else explore(env, starts)
    except TooLarge:
        return None
    return graph if graph and env.horizon * len(graph.move) <= MOST_BACKUPS else None


def paid(graph: Graph, time: int, horizon: int) -> Array:
    """What each edge pays at this time."""
    if time == horizon - 1 and graph.deadline_reward is not None:
        return graph.deadline_reward
    return graph.reward


def best_returns(graph: Graph, horizon: int, step_cost: float = 0) -> list[Array]:
    """V[t][node] = max over actions of the mean of r + V[t + 1][child], from the last step back."""
    values, found, reward = np.zeros(graph.size + 1), [], graph.reward - step_cost
    for time in reversed(range(horizon)):
        nodes = graph.nodes_at(time)
        now = paid(graph, time, horizon) - step_cost if time == horizon - 1 else reward
        found.append(np.maximum.reduce(list(graph.expect(nodes, now, values).T)))
        values[:nodes] = found[-1]
    return found[::-1]


def best_play(graph: Graph, horizon: int, gamma: float) -> Optimum:
    earned, steps, discounted = np.zeros((3, graph.size + 1))
    for time in reversed(range(horizon)):
        nodes, reward = graph.nodes_at(time), paid(graph, time, horizon)
        q = graph.expect(nodes, reward, earned)
        length = graph.expect(nodes, 1.0, steps)
        best = (q - TIE * length).argmax(1) + np.arange(nodes) * graph.actions
        discounted[:nodes] = graph.expect(nodes, reward, gamma * discounted).take(best)
        earned[:nodes], steps[:nodes] = q.take(best), length.take(best)
    return Optimum(*(float(values[graph.roots].mean()) for values in (earned, steps, discounted)))


@lru_cache(maxsize=16)
def optimum(env: Env, gamma: float) -> Optimum | None:
    """Over all the starts, for a player who remembers all that it has seen."""
    graph = graph_of(env)
    return best_play(graph, env.horizon, gamma) if graph else None


@lru_cache(maxsize=16)
def layout_optimum(env: Env, exam: Exam) -> Optimum | None:
    """Over an exam's layouts, for a player who is told the whole layout."""
    starts, results, sizes = exam_starts(env, exam), [], [0]
    chunk, edges = 1, 0
    while (done := sum(sizes)) < count(starts):
        try:
            graph = explore(env, take(starts, slice(done, done + chunk)), all_seeing=True)
        except TooLarge:
            return None
        sizes.append(len(graph.roots))
        edges += len(graph.move)
        each = edges / sum(sizes)
        too_many = each > MOST_EDGES_EACH and each * count(starts) > MOST_EDGES
        if too_many or env.horizon * len(graph.move) > MOST_BACKUPS:
            return None
        results.append(best_play(graph, env.horizon, 1))
        chunk = int(np.clip(CHUNK_EDGES / each, 1, 8 * chunk))
    return Optimum(*np.average(results, axis=0, weights=sizes[1:]).tolist())


def true_q(
    graph: Graph, horizon: int, gamma: float, value: Callable[[Array], Array]
) -> list[Array] | None:
    """Q[t][node, action], where `value` gives a node's worth from its Q-values.

    With no deadline the clock only truncates, so one table serves for all times.
    """
    values, tables = np.zeros(graph.size + 1), []
    if graph.deadline_reward is not None:
        if horizon * len(graph.move) > MOST_BACKUPS // 10:
            return None
        for time in reversed(range(horizon)):
            tables.append(graph.expect(graph.nodes_at(time), paid(graph, time, horizon), values))
            values[: len(tables[-1])] = gamma * value(tables[-1])
        return tables[::-1]
    if graph.expanded < graph.size:
        return None  # the world goes on past the horizon, into states that were never tried
    for _ in range(min(20_000, MOST_BACKUPS // len(graph.move))):
        q = graph.expect(graph.size, graph.reward, values)
        last, values = values, np.append(gamma * value(q), 0)
        if np.abs(values - last).max() < TIE:
            return [q] * horizon
    return None
