"""A Q-network with a memory h, kept by a gated recurrent unit (Cho et al. 2014).

At each step, gates decide how much of the memory to keep and what to write over the rest.
It learns as agt_qnet.py does, but errors flow back through whole episodes (backpropagation
through time), so a late reward can teach an early step what was worth storing.
"""

from memorylab.layers import Net, Tensor
from memorylab.learner import RecurrentAgent


def cell(net: Net, seen: Tensor, recalled: Tensor, h: Tensor) -> Tensor:
    """One step of memory, from what is seen (W x + b) and what is recalled (U h)."""
    keep_x, reset_x, new_x = net.split(seen, 3)  # [N, M] each
    keep_h, reset_h, new_h = net.split(recalled, 3)
    keep = net.sigmoid(keep_x + keep_h)  # the update gate, z
    reset = net.sigmoid(reset_x + reset_h)  # the reset gate, r
    new = net.tanh(new_x + reset * new_h)  # the candidate state
    return new + keep * (h - new)  # h <- keep * h + (1 - keep) * new


def body(net: Net, x: Tensor) -> Tensor:
    features = net.encode(x)  # [N, F]
    # The gates also see the raw input, so they can react to a cue that shows for one step.
    h = net.recur(cell, net.join(features, x), gates=("keep", "reset", "new"))  # [N, M]
    # Normalising lets the head read even a faint memory.
    return net.join(features, net.norm(h))  # [N, F + M]


class Agent(RecurrentAgent):
    @staticmethod
    def network(net: Net, x: Tensor) -> Tensor:
        return net.head(body(net, x))  # [N, A]
