"""A deep Q-network (Mnih et al. 2015): Q-learning, with dense layers in place of the table.

A table can set one value. A network can only be nudged, so agt_q.py's update becomes a loss:

    G    = r + gamma * max Q(s', .)      the target, as for the table
    loss = (G - Q(s, a))^2 / 2           and each update is a step down its gradient

Unlike a table, it carries what it learns over to observations that it has never met. Like a
table, it has no memory. gru and lstm add one, and learn by these same two functions.

A batch is B replayed sequences of T rows: `[:-1]` are the states s, and `[1:]` the next states s'.
memorylab/deep/gradients.py takes the gradient of `loss`, and `DeepAgent.descend` takes the step.
"""

from memorylab.deep.agent import DeepAgent
from memorylab.deep.replay import Batch
from memorylab.deep.returns import best_action, lambda_returns, mean_loss, pick
from memorylab.layers import Net, Tensor
from memorylab.layers.startup import tf
from memorylab.settings import NetworkSettings


class Agent(DeepAgent):
    @staticmethod
    def network(net: Net, x: Tensor) -> Tensor:
        return net.head(net.encode(x))  # [N, A]

    @staticmethod
    def targets(
        settings: NetworkSettings, batch: Batch, online_q: Tensor, target_q: Tensor
    ) -> Tensor:
        """G, from the Q-values [T, B, A] of the network and of its slow copy (the target)."""
        # V(s) = Q_target(s, argmax Q(s, .)). In double Q-learning one network picks the action and
        # the other values it, so that an estimate which is high by luck does not confirm itself.
        picking_q = online_q if settings.double else target_q
        best = best_action(picking_q, batch.legal)  # [T, B]
        value = pick(target_q, best)  # [T, B]

        # The table's target: G = r + gamma * V(s').
        # Nothing follows a real ending. When only the clock ran out, the future still counts.
        discount = tf.where(batch.terminated[:-1], 0.0, settings.gamma)  # [T - 1, B]
        returns = batch.reward[:-1] + discount * value[1:]  # [T - 1, B]

        # That is all of DQN. The rest makes it faster, and n_step=1 with gap=0 turns it off.

        # The lambda-return also believes what really followed:
        #     G <- G + gamma * trace * (G' - V(s')),  where G' is the next move's target.
        # What followed an exploring action says nothing about the best play, so the trace is cut
        # there (Watkins's Q(lambda)), unless that action was within `trace_slack` of the best.
        goes_on = batch.moved  # [T, B]
        if settings.cut_traces:
            regret = pick(picking_q, best) - pick(picking_q, batch.action)
            goes_on = goes_on & (regret <= settings.trace_slack)
        trace = tf.where(goes_on[1:], settings.trace, 0.0)  # [T - 1, B]
        returns = lambda_returns(returns, discount * trace, value[1:], settings.n_step)

        # Advantage learning marks down all but the best action: G <- G - gap * (V(s) - Q(s, a))
        return returns - settings.gap * (value - pick(target_q, batch.action))[:-1]

    @staticmethod
    def loss(
        settings: NetworkSettings, batch: Batch, q: Tensor, targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The mean of (G - Q(s, a))^2 / 2. Beyond `huber`, an error counts only linearly."""
        taken = pick(q, batch.action)[:-1]  # Q(s, a): [T - 1, B]
        return mean_loss(settings, batch, taken, targets), taken
