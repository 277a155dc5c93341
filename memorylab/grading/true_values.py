"""Which histories an agent's Q-values are checked on, and the true values for those."""

import itertools
from typing import NamedTuple

import numpy as np

from core import Agent, Array, Env, apply_rules, take
from memorylab.acting import policies
from memorylab.grading import solver
from memorylab.grading.beliefs import Graph
from memorylab.settings import AgentSettings, gamma_of
from memorylab.tasks import stochastic
from memorylab.tasks.states import per_world
from memorylab.tasks.world_task import WorldTask

SMALL_GRAPH = 64  # a graph with no more nodes is shown whole
MAX_WALK_LENGTH = 128
MAX_WALKS = 4
BATCH_SIZE = 4096  # nodes in one call of an agent's `q_values`


class Walk(NamedTuple):
    """A path through the graph."""

    nodes: list[int]
    actions: list[int]  # between the nodes
    shown_from: int = 0  # earlier steps only fill the memory


class QTable(NamedTuple):
    """One row for each step that is checked."""

    walk: Array  # [R], the index of the row's walk
    observations: Array  # [R, ...]
    learned: Array  # [R, A]
    true: Array  # [R, A]
    legal: Array  # [R, A]; the others are never learned about

    @property
    def error(self) -> float:
        return float(np.abs(self.learned - self.true)[self.legal].max())


class QError(NamedTuple):
    largest: float
    beliefs: int  # belief states that were checked


def shortest_walk(graph: Graph, node: int) -> Walk:
    """From a start to this node, with only the node itself shown."""
    nodes, actions = [node], list[int]()
    while nodes[0] >= graph.within[0]:
        parent, action = divmod(int(graph.arrivals[nodes[0]]), graph.actions)
        nodes, actions = [parent, *nodes], [action, *actions]
    return Walk(nodes, actions, len(actions))


def given_walk(env: Env, graph: Graph, start: int, actions: list[int]) -> Walk:
    state, nodes = take(env.starts() or {}, [start]), [int(graph.roots[start])]
    for action in actions[: env.horizon - 1]:
        probs = stochastic.outcome_probs(env, state, actions_now := np.array([action]))
        likeliest = None if probs is None else probs.argmax(1)
        state, _, ended = apply_rules(env, state, actions_now, likeliest)
        if ended[0]:
            break
        children = graph.child[graph.edges(nodes[-1], action)]
        children = children[children >= 0]
        alike = env.observe(take(graph.states, children)) == env.observe(state)
        nodes.append(int(children[alike.reshape(len(children), -1).all(1)][0]))
    return Walk(nodes, actions[: len(nodes) - 1])


def best_walk(graph: Graph, node: int, q: list[Array]) -> Walk:
    nodes, actions = [node], []
    for table in q[:-1]:
        action = int(table[nodes[-1]].argmax())
        if (child := graph.likeliest(nodes[-1], action)) < 0:
            break
        nodes.append(child)
        actions.append(action)
    return Walk(nodes, actions)


@per_world
def true_q(
    env: Env, gamma: float, explorer: tuple[AgentSettings, int] | None, timed: bool = False
) -> list[Array] | None:
    """Of the optimal policy, or of the behaviour policy with these settings after so many steps."""

    def value(q: Array) -> Array:
        if explorer is None:
            return solver.row_max(q)
        probs = policies.while_learning(explorer[0], q, np.ones(q.shape, bool), explorer[1])
        return (probs * q).sum(1)

    graph = solver.graph_of(env)
    return solver.true_q(graph, env.horizon, gamma, value, timed) if graph else None


@per_world
def walks_of(env: Env, gamma: float) -> list[Walk]:
    """The world's choice; else each node of a small graph; else a few optimal trajectories."""
    graph = solver.graph_of(env)
    if graph is None:
        return []
    if given := env.walks():
        return [given_walk(env, graph, *walk) for walk in given[:SMALL_GRAPH]]
    if graph.size <= SMALL_GRAPH and graph.deadline_reward is None and graph.expanded == graph.size:
        observations, order = np.unique(env.observe(graph.states), axis=0, return_index=True)
        if len(observations) == graph.size:  # or a reader could not tell the rows apart
            return [shortest_walk(graph, node) for node in order.tolist()]
    if env.horizon > MAX_WALK_LENGTH or (q := true_q(env, gamma, None)) is None:
        return []
    return [best_walk(graph, root, q) for root in range(min(graph.within[0], MAX_WALKS))]


def true_q_for(env: Env, agent: Agent, steps: int) -> list[Array] | None:
    """The values that this agent should learn, if it has Q-values and they can be worked out."""
    settings = agent.settings
    if not policies.has_q_values(agent) or settings.action_repeat > 1 or agent.needs_rewards:
        return None
    if agent.on_policy and not settings.explores_by_q_alone:
        return None
    exploring = (settings, min(steps, settings.anneal_steps)) if agent.on_policy else None
    return true_q(env, agent.settled().get("gamma", settings.gamma), exploring, agent.tells_time)


def q_error(world: WorldTask, agent: Agent, steps: int) -> QError | None:
    """Over every node of the graph, each after a shortest history that leads to it."""
    graph, q = solver.graph_of(world.env), true_q_for(world.env, agent, steps)
    if graph is None or q is None:
        return None
    layers = list(itertools.pairwise([0, *graph.within[:-1]]))  # nodes by first time reached
    true = np.concatenate([q[time][begin:end] for time, (begin, end) in enumerate(layers)])
    if not agent.memory_size and agent.inputs.size == agent.inputs.observed:
        layers = [(0, graph.expanded)]  # the history makes no difference to this agent

    # The agent's inputs and memory at each node of the layer before; at first, one blank row.
    inputs, memory = agent.inputs.blank(1), np.zeros((1, agent.memory_size), np.float32)
    largest, before = 0.0, 0
    for begin, end in layers:
        found = []
        for first in range(begin, end, BATCH_SIZE):
            nodes = np.arange(first, min(first + BATCH_SIZE, end))
            parent, action = np.divmod(graph.arrivals[nodes], graph.actions)
            rows = parent - before if begin else np.zeros_like(nodes)
            seen = world.flatten(world.env.observe(states := take(graph.states, nodes)))
            pushed = agent.inputs.push(inputs[rows], seen, action if begin else -1)
            learned, after = agent.q_values(pushed, memory[rows])
            largest = max(largest, float(np.abs(learned - true[nodes])[world.legal(states)].max()))
            found.append((pushed, after))
        inputs, memory = map(np.concatenate, zip(*found, strict=True))
        before = begin
    return QError(largest, graph.expanded)


def compare(world: WorldTask, agent: Agent, steps: int, walks: list[Walk]) -> QTable | None:
    env, graph = world.env, solver.graph_of(world.env)
    if not (walks and graph) or (q := true_q_for(env, agent, steps)) is None:
        return None
    longest = max(len(walk.nodes) for walk in walks)
    nodes = np.array([walk.nodes + [0] * (longest - len(walk.nodes)) for walk in walks])
    before = np.array([[-1, *walk.actions] + [0] * (longest - len(walk.nodes)) for walk in walks])
    seen = env.observe(take(graph.states, nodes.ravel()))
    flat = world.flatten(seen).reshape(*nodes.shape, -1)

    inputs, learned = agent.inputs.blank(len(walks)), []
    memory = np.zeros((len(walks), agent.memory_size), np.float32)
    for time in range(longest):
        inputs = agent.inputs.push(inputs, flat[:, time], before[:, time])
        values, memory = agent.q_values(inputs, memory)
        learned.append(values)
    shown = [
        (n, t) for n, walk in enumerate(walks) for t in range(walk.shown_from, len(walk.nodes))
    ]
    walk, when = np.array(shown).T
    true = np.array([q[t][nodes[n, t]] for n, t in shown])
    legal = world.legal(take(graph.states, nodes[walk, when]))
    return QTable(
        walk, seen[walk * longest + when], np.array(learned, float)[when, walk], true, legal
    )


def q_table(world: WorldTask, agent: Agent, steps: int) -> QTable | None:
    return compare(world, agent, steps, walks_of(world.env, gamma_of(agent.settings)))
