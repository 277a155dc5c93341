"""A deep Q-network: dense layers turn the present observation into one value for each action.

Unlike a table, it carries what it learns over to observations that it has never met. Like a
table, it has no memory. How it learns is in memorylab/learner.py.
"""

from memorylab.layers import Net, Tensor
from memorylab.learner import NetworkAgent


class Agent(NetworkAgent):
    @staticmethod
    def network(net: Net, x: Tensor) -> Tensor:
        return net.head(net.encode(x))  # [N, A]
