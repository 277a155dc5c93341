"""Deep deterministic policy gradient (Lillicrap et al. 2016), for continuous actions.

With no list of actions, max Q(s', .) cannot be looked up. So one network, the critic, learns
Q(s, a), and another, the actor, learns the action mu(s) that the critic values most:

    critic:  G = r + gamma * Q(s', mu(s')),  loss = (G - Q(s, a))^2 / 2
    actor:   mu(s) moves along dQ/da

An actor soon finds the actions that its critic overrates. TD3 (Fujimoto et al. 2018) has three
remedies. twin_critics=false, target_noise=0 and actor_interval=1 turn them off.
"""

import math
from typing import Any

import numpy as np

from core import Array
from memorylab.continuous import (
    ContinuousAgent,
    features,
    forecast_loss,
    forecaster,
    saturation,
    zeros,
)
from memorylab.deep.gradients import Result
from memorylab.deep.optimizers import Apart
from memorylab.deep.replay import Batch
from memorylab.deep.returns import mean_loss, traced
from memorylab.layers import Net, Tensor
from memorylab.layers.startup import tf
from memorylab.settings.families import DdpgSettings


class Agent(ContinuousAgent):
    Settings = DdpgSettings
    optimizer: Apart
    without_memory = {
        "learning_rate": 0.007,
        "train_interval": 5,
        "target_update": 0.05,
        "trace": 0.5,
        "average": 10,
    }

    @staticmethod
    def network(net: Net, x: Tensor) -> Any:
        settings = net.settings
        # Only the critics teach a memory. Without one, each part has first layers of its own.
        state = features(net, x) if settings.memory else x  # [N, F]
        layers = (*(() if settings.memory else settings.layers), *settings.head_layers)
        hidden = net.stack("actor.layer", net.frozen(state), layers)
        push = net.dense("actor.out", hidden, net.actions, gain=0.01, bias=zeros(net.actions))

        def critics(action: Tensor) -> Tensor:
            # Beside a wide state, the action would at first be too faint for Q to curve in it.
            both = net.join(state, action * max(state.shape[-1] / net.actions / 4, 1) ** 0.5)
            names = ("critic.", "twin.")[: 1 + settings.twin_critics]
            values = [net.dense(f"{n}q", net.stack(n, both, layers), 1, gain=0.01) for n in names]
            return net.join(*values)  # [N, critics]

        return net.tanh(push), critics, push, forecaster(net, x, state)

    @staticmethod
    def targets(settings: Any, batch: Batch, online: Any, target: Any) -> Tensor:
        mu, critics, *_ = target
        # Noise smooths a narrow peak in Q away, and the lower of two critics is seldom too high.
        next_action = tf.clip_by_value(mu + batch.noise, -1, 1)  # [T, B, A]
        value = tf.reduce_min(critics(next_action), -1)  # [T, B]
        discount = tf.where(batch.terminated[:-1], 0.0, settings.gamma)  # [T - 1, B]
        returns = batch.reward[:-1] + discount * value[1:]
        taken = tf.reduce_mean(online[1](batch.action), -1)  # Q(s, a): [T, B]
        return traced(settings, batch, returns, discount, taken)

    @staticmethod
    def loss(settings: Any, batch: Batch, online: Any, targets: Tensor) -> tuple[Tensor, Tensor]:
        mu, critics, push, forecast = online
        taken = critics(batch.action)[:-1]  # [T - 1, B, critics]
        critics_loss = sum(
            mean_loss(settings, batch, q, targets) for q in tf.unstack(taken, axis=2)
        )
        critics_loss += forecast_loss(settings, batch, forecast)

        with tf.GradientTape() as tape:
            tape.watch(mu)
            q = critics(mu)[..., 0]  # [T, B]
        slope = tf.stop_gradient(tape.gradient(q, mu))  # dQ/da: [T, B, A]
        slope /= tf.norm(slope) / math.prod(slope.shape) ** 0.5 + 1e-12  # so that units drop out
        actor_loss = tf.reduce_sum(batch.weight[..., None] * (0.1 * saturation(push) - slope * mu))
        # Only its gradient matters, so its size is taken out of the loss that is logged.
        return critics_loss + 0.01 * (actor_loss - tf.stop_gradient(actor_loss)), taken[..., 0]

    def differentiate(self, batch: Batch, seed: int = 0) -> Result:
        """The target's noise fades, so that values end as those of the actor's own play."""
        size = self.settings.anneal(self.settings.target_noise, 0, self.steps)
        noise = np.random.default_rng(seed).normal(size=batch.action.shape).clip(-2.5, 2.5)
        return super().differentiate(batch._replace(noise=size * noise), seed)

    def new_optimizer(self) -> Apart:
        critic, actor = self.settings.optimizer, self.settings.actor_optimizer
        return Apart(self.shapes, "actor.", actor or critic, critic)

    def step(self, gradient: Array) -> Array:
        """The actor waits for its critic: it moves only at every `actor_interval`-th update."""
        settings = self.settings
        due = self.updates % settings.actor_interval == 0 and self.steps >= settings.actor_warmup
        share = (settings.actor_learning_rate or settings.learning_rate) / settings.learning_rate
        return self.optimizer.steps(gradient, share * due)
