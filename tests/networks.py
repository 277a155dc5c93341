"""Networks as users might write them, each an agent class."""

import re

import numpy as np
from helpers import ROOT

import agt_auto
import agt_gru
import agt_lru
import agt_lstm
import agt_qnet
import agt_transformer
from memorylab.layers import Memory
from memorylab.layers.startup import tf
from memorylab.learner import RecurrentAgent

GATES = ("keep", "new")


def agent_of(network, base=RecurrentAgent, **members):
    return type("Agent", (base,), {"network": staticmethod(network), **members})


def stacked_and_mixed(net, x):
    first = net.recur(agt_gru.cell, net.encode(x), ("keep", "reset", "new"))
    second = net.recur(agt_lstm.cell, first, agt_lstm.GATES, parts=2)
    return net.head(net.join(first, second, net.recur(inner_layers, second, GATES)))


def inner_layers(net, seen, recalled, h):
    keep, new = net.split(seen + recalled, 2)
    new = net.tanh(net.dense("inner", new, h.shape[-1]))
    return net.sigmoid(keep) * h + net.dense("inner", new, h.shape[-1]) / 4


def ignores_recalled(net, seen, recalled, h):
    keep, new = net.split(seen, 2)
    return net.sigmoid(keep) * h + (1 - net.sigmoid(keep)) * new


def ignores_memory(net, seen, recalled, h):
    return net.tanh(seen[:, : h.shape[-1]])


def divides(net, seen, recalled, h):
    keep, new = net.split(seen + recalled, 2)
    weight = net.exp(-keep)
    return (h + weight * net.softmax(new)) / (1 + weight) + 1 / (-2 - new**2) - net.mean(h * h) / 9


def in_place(net, seen, recalled, h):
    before = h
    h *= 0.5
    h += net.tanh(net.split(seen + recalled, 2)[1])
    return h - before / 4


def around(cell):
    return lambda net, x: net.head(net.join(x, net.recur(cell, net.encode(x), GATES)))


class RunningSum(Memory):
    """Its output is not its state, it does not begin at 0, and it has a whole-sequence form."""

    size, first = 3, np.array([1.0, -2, 0.5])

    def step(self, net, x, state):
        state = state + net.dense("in", x, 3)
        return net.join(net.tanh(state), x), state

    def sequence(self, net, x, state, begins):
        episode = tf.cumsum(tf.cast(begins, tf.int32))  # [T, B]
        earlier = np.tri(begins.shape[0], dtype=bool)[..., None]
        counts = tf.cast((episode[:, None] == episode) & earlier, tf.float32)  # [T, T, B]
        sums = tf.einsum("tsb,sbm->tbm", counts, net.dense("in", x, 3))
        start = tf.where((episode == 0)[..., None], state, tf.constant(self.first, tf.float32))
        return net.join(net.tanh(start + sums), x)


class SteppedSum(RunningSum):
    sequence = Memory.sequence


def own_memories(net, x):
    return net.head(net.remember(RunningSum(), net.remember(SteppedSum(), net.encode(x))))


def two_outputs(net, x):
    features = net.encode(x)
    return net.dense("out", features, net.actions), net.dense("guess", features, 1)


def first_targets(settings, batch, online, target):
    return agt_qnet.Agent.targets(settings, batch, online[0], target[0])


def loss_with_a_guess(settings, batch, outputs, targets):
    loss, values = agt_qnet.Agent.loss(settings, batch, outputs[0], targets)
    return loss + tf.reduce_sum(batch.weight * (outputs[1][..., 0] - batch.reward) ** 2), values


def from_the_manual():
    pages = "".join(page.read_text("utf-8") for page in sorted((ROOT / "docs").glob("*.md")))
    for name, source in re.findall(r"```python\n# (agt_\w+)\.py\n(.*?)```", pages, re.S):
        exec(source, names := {"__name__": name})
        if "Agent" in names:  # or else it holds only a part
            yield name, names["Agent"]


AGENTS = {
    **{
        module.__name__: module.Agent
        for module in (agt_qnet, agt_gru, agt_lstm, agt_lru, agt_transformer, agt_auto)
    },
    **dict(from_the_manual()),
    **{f.__name__: agent_of(f) for f in (stacked_and_mixed, own_memories)},
    **{
        cell.__name__: agent_of(around(cell))
        for cell in (inner_layers, ignores_recalled, ignores_memory, divides, in_place)
    },
    "two_outputs": agent_of(
        two_outputs,
        agt_qnet.Agent,
        targets=staticmethod(first_targets),
        loss=staticmethod(loss_with_a_guess),
    ),
}
