"""Deep deterministic policy gradient (Lillicrap et al. 2016), for continuous actions.

With no list of actions, max Q(s', .) cannot be looked up. So one network, the critic, learns
Q(s, a), and another, the actor, learns the action mu(s) that the critic values most:

    critic:  G = r + gamma * Q(s', mu(s')),  loss = (G - Q(s, a))^2 / 2
    actor:   mu(s) moves along dQ/da

An actor soon finds the actions that its critic overrates. TD3 (Fujimoto et al. 2018) has three
remedies: twin critics, noise on the target's action, and delayed updates of the actor. By default G
also mixes returns of up to 8 steps, and `value_loss` weights the errors. The paper's update is:

    twin_critics=false target_noise=0 actor_interval=1 n_step=1 rescale=false
"""

import math
from typing import Any

import numpy as np

from core import Array
from memorylab.continuous import (
    ContinuousAgent,
    ContinuousSettings,
    forecast_loss,
    forecaster,
    saturation,
    value_loss,
    zeros,
)
from memorylab.deep.optimizers import Grouped
from memorylab.deep.replay import Batch
from memorylab.deep.returns import q_lambda_returns
from memorylab.layers import Net, Tensor
from memorylab.layers.startup import tf
from memorylab.settings import MAX_STEPS, Count, Optimizer, Positive, setting
from memorylab.tasks.problem import Problem

ACTOR = "actor."  # the start of the names of its layers


class Settings(ContinuousSettings):
    """ddpg's actor and critics; learning_rate, optimizer and warmup are the critics'"""

    twin_critics: bool = setting(True, "two critics, of which the lower counts", fixed=True)
    target_noise: float = setting(0.2, "noise on the target's action; 0 by anneal_steps", ge=0)
    actor_interval: Count = setting(2, "updates of the critic for each of the actor")
    actor_learning_rate: Positive | None = setting(None, "none: as learning_rate", le=1000)
    actor_optimizer: Optimizer | None = setting(None, "none: as optimizer", fixed=True)
    actor_warmup: int = setting(0, "steps before the actor's first update", ge=0, le=MAX_STEPS)


class Agent(ContinuousAgent):
    Settings = Settings

    @staticmethod
    def network(net: Net, x: Tensor) -> Any:
        settings = net.settings
        # Only the critics train a memory. Without one, each part has first layers of its own.
        state = net.memory(net.encode(x), x) if settings.memory else net.embed(x)  # [N, F]
        layers = (*(() if settings.memory else settings.layers), *settings.head_layers)
        hidden = net.stack(f"{ACTOR}layer", net.frozen(state), layers)
        pre_tanh = net.dense(f"{ACTOR}out", hidden, net.actions, gain=0.01, bias=zeros(net.actions))

        def critics(action: Tensor) -> Tensor:
            # Beside a wide state, the action would at first be too faint for Q to curve in it.
            both = net.join(state, action * max(state.shape[-1] / net.actions / 4, 1) ** 0.5)
            names = ("critic.", "twin.")[: 1 + settings.twin_critics]
            values = [net.values(f"{n}q", net.stack(n, both, layers), 1) for n in names]
            return net.join(*values)  # [N, critics]

        return net.tanh(pre_tanh), critics, pre_tanh, forecaster(net, x, state)

    @staticmethod
    def targets(settings: Any, batch: Batch, online: Any, target: Any) -> Tensor:
        mu, critics, *_ = target
        # Noise smooths a narrow peak in Q away, and the lower of two critics is seldom too high.
        next_action = tf.clip_by_value(mu + batch.extras["noise"], -1, 1)  # [T, B, A]
        value = tf.reduce_min(critics(next_action), -1)  # [T, B]
        discount = tf.where(batch.terminated[:-1], 0.0, settings.gamma)  # [T - 1, B]
        returns = batch.reward[:-1] + discount * value[1:]
        taken = tf.reduce_mean(online[1](batch.action), -1)  # Q(s, a): [T, B]
        return q_lambda_returns(settings, batch, returns, discount, taken)

    @staticmethod
    def loss(settings: Any, batch: Batch, online: Any, targets: Tensor) -> tuple[Tensor, Tensor]:
        mu, critics, pre_tanh, forecast = online
        taken = critics(batch.action)[:-1]  # [T - 1, B, critics]
        critics_loss = sum(
            value_loss(settings, batch, q, targets, batch.extras["emphasis"])
            for q in tf.unstack(taken, axis=2)
        )
        critics_loss += forecast_loss(settings, batch, forecast)

        with tf.GradientTape() as tape:
            tape.watch(mu)
            q = critics(mu)[..., 0]  # [T, B]
        slope = tf.stop_gradient(tape.gradient(q, mu))  # dQ/da: [T, B, A]
        slope /= tf.norm(slope) / math.prod(slope.shape) ** 0.5 + 1e-12  # so that units drop out
        actor_loss = tf.reduce_sum(
            batch.weight[..., None] * (0.1 * saturation(pre_tanh) - slope * mu)
        )
        # Only its gradient matters, so its size is taken out of the loss that is logged.
        return critics_loss + 0.01 * (actor_loss - tf.stop_gradient(actor_loss)), taken[..., 0]

    def batch_extras(self, batch: Batch, seed: int) -> dict[str, Array]:
        """The target's noise is annealed, so that values end as those of the actor's own play.

        The loss's emphasis on high values grows from 0: early on, it would slow the spread of a
        rare reward to the states that still look poor.
        """
        size = self.settings.anneal(self.settings.target_noise, 0, self.steps)
        noise = np.random.default_rng(seed).normal(size=batch.action.shape).clip(-2.5, 2.5)
        return {
            "noise": size * noise,
            "emphasis": np.array(self.settings.progress(self.steps), float),
        }

    def new_optimizer(self) -> Grouped:
        settings, shapes = self.settings, self.model.shapes
        actor = [name for name in shapes.names if name.startswith(ACTOR)]
        critics = [name for name in shapes.names if name not in actor]
        groups = {"actor": (actor, settings.actor_optimizer or settings.optimizer)}
        return Grouped(shapes, groups | {"critics": (critics, settings.optimizer)})

    def optimizer_options(self, update: int) -> dict[str, float]:
        """Delayed policy updates: the actor moves only at every `actor_interval`-th update."""
        settings = self.settings
        due = (update - 1) % settings.actor_interval == 0 and self.steps >= settings.actor_warmup
        share = (settings.actor_learning_rate or settings.learning_rate) / settings.learning_rate
        return {"actor": share * due, "critics": 1}

    @classmethod
    def defaults(cls, task: Problem, remembers: bool) -> dict[str, Any]:
        if remembers:
            return super().defaults(task, remembers)
        faster = {"learning_rate": 0.007, "train_interval": 5, "target_update": 0.05, "average": 10}
        # With less noise the critic stops seeing other actions, and a good actor drifts off.
        return super().defaults(task, remembers) | faster | {"trace": 0.5, "sigma_end": 0.3}
