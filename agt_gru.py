"""A Q-network with a memory h, kept by a gated recurrent unit (Cho et al. 2014).

At each step, gates decide how much of the memory to keep and what to write over the rest.
Learning sends errors back through whole episodes, so a late reward can teach an early step
what was worth storing.
"""

from memorylab.layers import Net, Tensor
from memorylab.learner import RecurrentAgent


def cell(net: Net, seen: Tensor, recalled: Tensor, h: Tensor) -> Tensor:
    """One step of memory, from what is seen (W x + b) and what is recalled (U h)."""
    keep_x, reset_x, new_x = net.split(seen, 3)  # [N, M] each
    keep_h, reset_h, new_h = net.split(recalled, 3)
    keep = net.sigmoid(keep_x + keep_h)
    reset = net.sigmoid(reset_x + reset_h)
    new = net.tanh(new_x + reset * new_h)
    return new + keep * (h - new)  # h <- keep * h + (1 - keep) * new


class Agent(RecurrentAgent):
    @staticmethod
    def network(net: Net, x: Tensor) -> Tensor:
        features = net.encode(x)  # [N, F]
        # The gates get the input too, so that a brief, strong cue can throw them open.
        h = net.recur(cell, net.join(features, x), gates=("keep", "reset", "new"))  # [N, M]
        # Normalising lets the head read even a faint memory.
        return net.head(net.join(features, net.norm(h)))  # [N, A]
