"""A Q-network with several heads on one body, each of which learns by its own targets."""

from typing import Any, NamedTuple

import numpy as np

from core import Array, Choice, Rng, Saved, Step
from memorylab.acting.adaptive import KINDS, STEADY, HeadsExplorer, Standings
from memorylab.acting.exploration import running_sums
from memorylab.deep import bins
from memorylab.deep.replay import Batch
from memorylab.layers import MemoryPart, Tensor
from memorylab.layers.startup import tf
from memorylab.learner import NetworkAgent
from memorylab.settings import NoveltySettings, Steps, setting
from memorylab.settings.fields import Watched, idle
from memorylab.settings.run import fixed
from memorylab.tasks.inputs import Inputs

# Loss weights, beside the leader's 1. The first head's targets have the least variance, so it is an
# auxiliary task that shapes the shared features. The other heads hardly move those.
FIRST_HEAD_WEIGHT, OTHER_HEADS_WEIGHT = 0.3, 0.001
CURIOSITY_WHILE_LEARNING = 0.2  # the share of `novelty` that is kept while greedy returns vary


class HeadsSettings(NoveltySettings):
    """several heads"""

    leading_head: int | None = setting(None, "0 to 3: keep that head in the lead", ge=0, le=3)
    reward_contest: bool = fixed(True, "do without last_reward, unless that is clearly worse")
    usual_length: Steps = setting(100, "the episode length that it is scaled for", fixed=True)

    def unused(self) -> dict[str, str]:
        return super().unused() | idle(
            (not self.last_reward, "last_reward is off", "reward_contest")
        )

    @property
    def hides_rewards(self) -> bool:
        return self.last_reward and self.reward_contest


class Head(NamedTuple):
    """Its values for these settings."""

    gamma: float
    trace: float
    trace_slack: float = 0


def with_axis_for_heads(batch: Batch) -> Batch:
    shared = ("legal", "acted", "action", "terminated", "weight")
    return batch._replace(**{name: getattr(batch, name)[:, :, None] for name in shared})


class MultiHeadAgent(NetworkAgent):
    """A subclass writes `heads`, and a `network` that gives a set of Q-values for each.

    That must be able to tell the time, as it learns that nothing follows the step limit.
    """

    takes = ("discrete", "continuous")
    action_bins = 9
    tells_time = hands_over_best = True
    exploring_weights = "average"  # as when it is graded, so that the contests are fair
    COUNTERS = (*NetworkAgent.COUNTERS, "at_stake", "most_at_stake")

    @staticmethod
    def heads(settings: Any) -> list[Head]:
        raise NotImplementedError

    @staticmethod
    def first_leader(rewards: Array) -> int:
        """The head that leads until another earns more, from the first rollout with an ending.

        `rewards` are those of its steps that did not end an episode.
        """
        return 0

    def __init__(
        self, settings: HeadsSettings, inputs: Inputs, rng: Rng, memory: MemoryPart | None = None
    ) -> None:
        self.standings = Standings()
        # The absolute rewards, summed over each episode under way, and the largest such sum.
        self.at_stake, self.most_at_stake = np.zeros(settings.copies), 0.0
        super().__init__(settings, inputs, rng, memory, len(self.heads(settings)))
        self.longest = settings.usual_length  # each change in it may mean compiling again

    @classmethod
    def targets(cls, settings: Any, batch: Batch, online_q: Tensor, target_q: Tensor) -> Tensor:
        """agt_qnet.py's for all heads at once, each in its own units: [T - 1, B, heads]."""
        columns = np.array(cls.heads(settings), np.float32).T  # [settings, heads]
        own: Any = Watched(
            settings, **dict(zip(Head._fields, columns, strict=True)), cut_traces=True
        )
        shape = *batch.reward.shape, -1  # [T, B, heads, A]
        q = [tf.reshape(online_q, shape), tf.reshape(target_q, shape)]
        batch, *q = bins.as_plain_actions(batch, q[0] if settings.double else q[1], *q)
        found = super().targets(own, with_axis_for_heads(batch), *q)
        # With no discount, the maximum of noisy values could otherwise grow without end.
        bound = batch.extras["bound"] / batch.scale
        return tf.clip_by_value(found, -bound, bound)

    @classmethod
    def loss(cls, settings: Any, batch: Batch, q: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        q = tf.reshape(q, (*batch.reward.shape, -1))
        batch, q = bins.as_plain_actions(batch, q, q)
        batch = with_axis_for_heads(batch)
        batch = batch._replace(weight=batch.weight * batch.extras["head_weights"])
        return super().loss(settings, batch, q, targets)

    def batch_extras(self, batch: Batch, seed: int) -> dict[str, Array]:
        weights = np.full(self.model.heads, OTHER_HEADS_WEIGHT)
        weights[0], weights[self.standings.leader] = FIRST_HEAD_WEIGHT, 1
        return {"head_weights": weights / weights.sum(), "bound": np.array(2 * self.most_at_stake)}

    @property
    def curious_share(self) -> float:
        return super().curious_share * (1 if self.standings.is_stuck else CURIOSITY_WHILE_LEARNING)

    @property
    def needs_rewards(self) -> bool:
        hides = self.settings.hides_rewards
        return self.standings.needs_rewards if hides else self.settings.last_reward

    @property
    def may_shed_rewards(self) -> bool:
        return self.standings.needs_rewards

    def q_values(self, inputs: Array, memory: Array) -> tuple[Array, Array]:
        if self.inputs.last_reward and not self.needs_rewards:
            inputs = self.inputs.hiding_rewards(inputs)
        model, leader = self.model, self.standings.leader
        q = model.output(self.layers["average"], inputs, memory)
        q = q.reshape(len(inputs), model.heads, -1)[:, leader]
        return q * model.scaling.scale[leader], memory

    def act(self, inputs: Array, legal: Array, memory: Array) -> Choice:
        if not self.inputs.spaces.bins:
            return super().act(inputs, legal, memory)
        q, memory = self.q_values(inputs, memory)
        q = q.reshape(len(q), -1, self.inputs.spaces.bins)  # [N, numbers, bins]
        return Choice(q.argmax(2), memory, q.max(2).mean(1, keepdims=True))

    def explorer(self, rng: Rng) -> HeadsExplorer:
        parts = self.all_q_values, self.standings, self.model.heads
        return HeadsExplorer(self, rng, *parts, self.first_leader)

    def learn(self, transitions: Step, steps: int) -> dict[str, float]:
        sums = running_sums(self.at_stake, np.abs(transitions.reward), transitions.age)
        self.at_stake, self.most_at_stake = sums[-1], max(self.most_at_stake, float(sums.max()))
        ended = transitions.terminated | transitions.truncated
        transitions = transitions._replace(terminated=ended, truncated=np.zeros_like(ended))
        if self.settings.hides_rewards:  # it learns from just what it saw
            hide, rows = self.inputs.hiding_rewards, ~transitions.extras["sees_rewards"]
            inputs, next_inputs = (
                hide(transitions.inputs, rows),
                hide(transitions.next_inputs, rows),
            )
            transitions = transitions._replace(inputs=inputs, next_inputs=next_inputs)
        return super().learn(transitions, steps)

    def settled(self) -> dict[str, Any]:
        gamma, trace, _ = self.heads(self.settings)[self.standings.leader]
        return {"gamma": gamma, "trace": trace, "exploring": KINDS[self.standings.exploring]}

    def get_weights(self) -> Saved:
        now = self.standings
        own = {"leader": now.leader, "exploring": now.exploring, "needs_rewards": now.needs_rewards}
        return super().get_weights() | own

    def set_weights(self, weights: Saved) -> None:
        super().set_weights(weights)
        self.standings.leader = weights.get("leader", 0)
        self.standings.exploring = weights.get("exploring", STEADY)
        self.standings.needs_rewards = weights.get("needs_rewards", False)

    def get_state(self) -> Saved:
        now = self.standings
        return super().get_state() | {"first_leader": now.first_leader, "is_stuck": now.is_stuck}

    def set_state(self, state: Saved) -> None:
        super().set_state(state)
        now = self.standings
        now.first_leader, now.is_stuck = state["first_leader"], state["is_stuck"]
