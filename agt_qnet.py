"""A deep Q-network, or DQN (Mnih et al. 2015): Q-learning, with a network in place of the table.

A table can set one value. A network can only be nudged, so agt_q.py's update becomes a loss:

    G    = r + gamma * max Q(s', .)      the target, as for the table
    loss = (G - Q(s, a))^2 / 2           and each update is a step down its gradient

Unlike a table, it generalises to observations that it has never met. It has no memory unless it is
given one: `--set memory=gru` makes it agt_gru.py's agent.

Transitions are kept in a replay buffer, and each update draws a batch from there: B sequences of T
rows. So `[:-1]` are the states s, and `[1:]` the next states s'. The online network learns. The
target network is a slow copy of it, which keeps the targets steady. `DeepAgent.learn`, in
memorylab/deep/agent.py, leads from a transition to the new weights.

To learn, TensorFlow traces `network`, `targets` and `loss` into a graph, once, and runs that. So a
`print` in them shows no numbers. docs/textbook.toml turns off every refinement of the defaults.
"""

from typing import Any, ClassVar

from core import Array, Rng
from memorylab.acting.adaptive import AdaptiveExplorer
from memorylab.acting.exploration import Explorer, QExplorer
from memorylab.deep import defaults
from memorylab.deep.agent import DeepAgent
from memorylab.deep.replay import Batch
from memorylab.deep.returns import best_action, lambda_returns, mean_loss, pick
from memorylab.layers import Net, Tensor
from memorylab.layers.startup import tf
from memorylab.settings import NetworkSettings
from memorylab.tasks.problem import Problem


class Agent(DeepAgent):
    Settings: ClassVar[Any] = NetworkSettings

    @staticmethod
    def network(net: Net, x: Tensor) -> Tensor:
        features = net.encode(x)  # the encoder: dense layers on the present input, [N, F]
        features = net.memory(features, x)  # with what its memory recalls, if it has one
        return net.head(features)  # the head: dense layers that end in Q-values, [N, A]

    @staticmethod
    def targets(
        settings: NetworkSettings, batch: Batch, online_q: Tensor, target_q: Tensor
    ) -> Tensor:
        """G, from the Q-values [T, B, A] of the online network and of the target network."""
        # V(s) = Q_target(s, argmax Q(s, .)). In double Q-learning one network picks the action and
        # the other values it, so that an overestimate does not confirm itself.
        picking_q = online_q if settings.double else target_q
        best = best_action(picking_q, batch.legal)  # [T, B]
        value = pick(target_q, best)  # [T, B]

        # The one-step target: G = r + gamma * V(s'). Using an estimate V there is bootstrapping.
        # Nothing follows a termination. After a truncation, the future still counts.
        discount = tf.where(batch.terminated[:-1], 0.0, settings.gamma)  # [T - 1, B]
        returns = batch.reward[:-1] + discount * value[1:]  # [T - 1, B]

        # That is DQN's target. The rest makes it faster, and n_step=1 with gap=0 turns it off.

        # The lambda-return mixes n-step returns, which use n real rewards before they bootstrap:
        #     G <- G + gamma * lambda * (G' - V(s')),  where G' is the next transition's target.
        # What followed an exploring action says nothing about greedy play, so the trace is cut
        # there (Watkins's Q(lambda)), unless that action was within `trace_slack` of the best.
        goes_on = batch.acted  # [T, B]
        if settings.cut_traces:
            regret = pick(picking_q, best) - pick(picking_q, batch.action)
            goes_on = goes_on & (regret <= settings.trace_slack)
        trace = tf.where(goes_on[1:], settings.trace, 0.0)  # lambda: [T - 1, B]
        returns = lambda_returns(returns, discount * trace, value[1:], settings.n_step)

        # Advantage learning lowers all but the best action: G <- G - gap * (V(s) - Q(s, a))
        return returns - settings.gap * (value - pick(target_q, batch.action))[:-1]

    @staticmethod
    def loss(
        settings: NetworkSettings, batch: Batch, q: Tensor, targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The mean of (G - Q(s, a))^2 / 2. Beyond `huber`, an error counts only linearly."""
        taken = pick(q, batch.action)[:-1]  # Q(s, a): [T - 1, B]
        return mean_loss(settings, batch, taken, targets), taken

    def q_values(self, inputs: Array, memory: Array) -> tuple[Array, Array]:
        """When it is graded: by a moving average of the online weights, which is less noisy."""
        return self.values("average", inputs, memory), memory

    def online_q_values(self, inputs: Array, memory: Array) -> tuple[Array, Array]:
        return self.values("online", inputs, memory), memory

    def explorer(self, rng: Rng) -> Explorer:
        """While it learns: epsilon-greedy, by default. A share epsilon of actions is random."""
        if self.settings.exploring_contest and "exploring_contest" not in self.settings.unused():
            return AdaptiveExplorer(self, rng, self.online_q_values)
        return QExplorer(self, rng, self.online_q_values)

    @classmethod
    def defaults(cls, task: Problem, remembers: bool) -> dict[str, Any]:
        return defaults.q_network(task, remembers)
