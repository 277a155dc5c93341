"""A Q-network with a long short-term memory (Hochreiter and Schmidhuber 1997).

Where a GRU has one memory, an LSTM has a cell state c, and the part h of it that it shows.
Papers call keep, write and show the forget, input and output gates.
"""

from memorylab.layers import Net, Tensor
from memorylab.learner import RecurrentAgent

GATES = ("keep", "write", "show", "new")


def cell(net: Net, seen: Tensor, recalled: Tensor, memory: Tensor) -> Tensor:
    """One step of memory, from what is seen (W x + b) and what is recalled (U h)."""
    keep, write, show, new = net.split(seen + recalled, 4)  # [N, M] each
    _, c = net.split(memory, 2)
    c = net.sigmoid(keep) * c + net.sigmoid(write) * net.tanh(new)
    h = net.sigmoid(show) * net.tanh(c)
    return net.join(h, c)


def body(net: Net, x: Tensor) -> Tensor:
    features = net.encode(x)  # [N, F]
    h = net.recur(cell, net.join(features, x), GATES, parts=2)  # [N, M]
    return net.join(features, net.norm(h))  # [N, F + M]


class Agent(RecurrentAgent):
    @staticmethod
    def network(net: Net, x: Tensor) -> Tensor:
        return net.head(body(net, x))  # [N, A]
