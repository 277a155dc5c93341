"""A Q-network with several heads on one body, each of which learns by its own targets."""

from typing import Any, NamedTuple

import numpy as np

from core import Array, Rng, Saved, Step
from memorylab.acting.contest import ContestExplorer
from memorylab.deep.gradients import Result
from memorylab.deep.replay import Batch
from memorylab.layers import Network, Tensor
from memorylab.layers.startup import tf
from memorylab.learner import RecurrentAgent
from memorylab.tasks.inputs import Inputs

# Shares in the loss, beside the leader's 1. The first head's errors are the least noisy, so it
# teaches the body what the others need. Theirs could drown that, so they mostly just read it.
FIRST_HEADS_SAY, RIVALS_SAY = 0.3, 0.001


class Head(NamedTuple):
    """Its values for these settings."""

    gamma: float
    trace: float
    cut_traces: bool


class ManyHeadedAgent(RecurrentAgent):
    """A subclass writes `heads`, and a `network` that ends in `net.head(x, sets=len(heads))`.

    It must be able to tell the time, as it learns that nothing follows the step limit.
    """

    tells_time = True
    leader = 0

    @staticmethod
    def heads(settings: Any) -> list[Head]:
        raise NotImplementedError

    @staticmethod
    def first_leader(rewards: Array) -> int:
        """The head that leads until a rival earns more, from the first round with an ending."""
        return 0

    def __init__(self, settings: Any, inputs: Inputs, rng: Rng) -> None:
        self.sets = len(self.heads(settings))
        self.holds = False  # whether held random actions have earned more than single ones
        super().__init__(settings, inputs, rng)

    @classmethod
    def targets(cls, settings: Any, batch: Batch, online_q: Tensor, target_q: Tensor) -> Tensor:
        """agt_qnet.py's for each head, in that head's own units: [T - 1, B, heads]."""
        heads, found = cls.heads(settings), []
        online, target = (tf.split(q, len(heads), -1) for q in (online_q, target_q))
        for k, head in enumerate(heads):
            own = settings.replace(**head._asdict(), n_step=settings.n_step if head.trace else 1)
            part = batch._replace(reward=batch.reward[..., k])
            found.append(super().targets(own, part, online[k], target[k]))
        return tf.stack(found, -1)

    @classmethod
    def loss(cls, settings: Any, batch: Batch, q: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        results = []
        for k, own_q in enumerate(tf.split(q, targets.shape[-1], -1)):
            part = batch._replace(scale=batch.scale[k])
            results.append(super().loss(settings, part, own_q, targets[..., k]))
        losses, values = zip(*results, strict=True)
        return tf.reduce_sum(batch.emphasis * tf.stack(losses)), tf.stack(values, -1)

    def all_q_values(self, weights: str, inputs: Array, memory: Array) -> tuple[Array, Array]:
        """[N, heads, A]"""
        outputs, memory = self.outputs(self.layers[weights], inputs, memory)
        return outputs.reshape(len(inputs), self.sets, -1) * self.scaling.scale[:, None], memory

    def q_values(self, inputs: Array, memory: Array) -> tuple[Array, Array]:
        q, memory = self.all_q_values("average", inputs, memory)
        return q[:, self.leader], memory

    def training_q_values(self, inputs: Array, memory: Array) -> tuple[Array, Array]:
        q, memory = self.all_q_values("online", inputs, memory)
        return q[:, self.leader], memory

    def explorer(self, rng: Rng) -> ContestExplorer:
        return ContestExplorer(self, rng)

    def learn(self, moves: Step, steps: int) -> dict[str, float]:
        ended = moves.terminated | moves.truncated
        return super().learn(
            moves._replace(terminated=ended, truncated=np.zeros_like(ended)), steps
        )

    def differentiate(self, batch: Batch, seed: int = 0) -> Result:
        emphasis = np.full(self.sets, RIVALS_SAY)
        emphasis[0], emphasis[self.leader] = FIRST_HEADS_SAY, 1
        return super().differentiate(batch._replace(emphasis=emphasis / emphasis.sum()), seed)

    def settled(self) -> dict[str, Any]:
        hold = self.settings.hold if self.holds else 1
        return self.heads(self.settings)[self.leader]._asdict() | {"hold": hold}

    def as_one_network(self) -> tuple[Network, Saved]:
        actions, weights = self.inputs.actions, self.get_weights()
        columns = slice(self.leader * actions, (self.leader + 1) * actions)
        leading = weights | {"scale": weights["scale"][self.leader]}
        return lambda net, x: self.network(net, x)[:, columns], leading

    def get_weights(self) -> Saved:
        return super().get_weights() | {"leader": self.leader, "holds": self.holds}

    def set_weights(self, weights: Saved) -> None:
        super().set_weights(weights)
        self.leader, self.holds = weights.get("leader", 0), weights.get("holds", False)
