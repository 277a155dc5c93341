"""What ddpg and naf share: continuous actions, exploration noise, and their losses."""

from typing import Any, ClassVar

import numpy as np

from core import Array, Choice, Rng
from memorylab.acting.noise import NoiseExplorer, NoiseSettings
from memorylab.deep.agent import DeepAgent
from memorylab.deep.replay import Batch, room_for
from memorylab.deep.returns import mean_loss
from memorylab.layers import Net, Tensor
from memorylab.layers.startup import tf
from memorylab.settings import ReplaySettings, idle, setting
from memorylab.tasks.problem import Problem


class ContinuousSettings(NoiseSettings, ReplaySettings):
    """continuous actions"""

    forecast_weight: float = setting(
        1, "a memory also learns to predict the next input; 0 is off", fixed=True, ge=0
    )

    def unused(self) -> dict[str, str]:
        return super().unused() | idle((not self.memory, "memory is none", "forecast_weight"))

    @property
    def forecasts(self) -> bool:
        return bool(self.memory and self.forecast_weight)


def value_loss(
    settings: Any, batch: Batch, q: Tensor, targets: Tensor, emphasis: Tensor = 1.0
) -> Tensor:
    """The mean of w (G - Q(s, a))^2 / 2, with less weight w far below the best value:

        w = (1 + (2 gap / typical gap)^2) ^ -emphasis,  gap = max Q - Q(s, a)

    Noise reaches states whose values, and so errors, are far larger than any in good play.
    Unweighted, those would swamp the rest. Unlike Huber's loss, w does not depend on G, so Q still
    learns G's mean. The max and the typical gap, a geometric mean, are over the batch.
    """
    if settings.rescale:
        weight, held = batch.weight[:-1], tf.stop_gradient(q)  # [T - 1, B]
        gap = tf.nn.relu(tf.reduce_max(tf.where(weight > 0, held, q.dtype.min)) - held)
        least = 1e-3 * tf.reduce_sum(weight * gap) + 1e-12  # the best one's gap of 0 has no log
        typical = tf.exp(tf.reduce_sum(weight * tf.math.log(gap + least)))
        weight *= (1 + (2 * gap / typical) ** 2) ** -emphasis
        weight = tf.math.divide_no_nan(weight, tf.reduce_sum(weight))
        batch = batch._replace(weight=tf.pad(weight, [[0, 1], [0, 0]]))
    return mean_loss(settings, batch, q, targets)


def forecaster(net: Net, x: Tensor, state: Tensor) -> Any:
    """A function from an action to the change that it makes in the inputs: [N, D]."""

    def forecast(action: Tensor) -> Tensor:
        if not net.settings.forecasts:
            return x
        hidden = net.stack("forecast.layer", net.join(state, action), net.settings.head_layers)
        return net.dense("forecast", hidden, x.shape[-1])

    return forecast


def forecast_loss(settings: Any, batch: Batch, forecast: Any) -> Tensor:
    """Rewards say little about what a memory should store, and the next input says more."""
    if not settings.forecasts:
        return 0
    # The row after a termination begins another episode. After a truncation it is the last input.
    weight = tf.where(batch.terminated, 0.0, batch.weight)[:-1, :, None]  # [T - 1, B, 1]
    weight = tf.math.divide_no_nan(weight, tf.reduce_sum(weight))
    change = batch.inputs[1:] - batch.inputs[:-1]  # [T - 1, B, D]
    change /= tf.sqrt(tf.reduce_sum(weight * change**2, (0, 1))) + 1e-3  # so that units drop out
    error = forecast(batch.action)[:-1] - change
    return settings.forecast_weight * tf.reduce_sum(weight * error**2) / change.shape[-1]


def zeros(units: int) -> Any:
    """For a bias that starts at 0."""
    return lambda rng, span: np.zeros(units)


def saturation(pre_tanh: Tensor) -> Tensor:
    """A loss that keeps an action off the flat part of tanh, where its gradient would vanish."""
    return tf.nn.relu(tf.abs(pre_tanh) - 2.5) ** 2


class ContinuousAgent(DeepAgent):
    """A subclass writes `network`, `targets` and `loss`.

    Its network returns the best action [N, A], from -1 to 1, and then a function from any action
    to its value. `targets` and `loss` get both, for tensors [T, B, ...].
    """

    kind = "continuous"
    takes = ("continuous",)
    Settings: ClassVar[type[Any]] = ContinuousSettings

    @classmethod
    def defaults(cls, task: Problem, remembers: bool) -> dict[str, Any]:
        length, numbers = task.episode_length, len(task.spaces.levels) + task.spaces.actions
        # More to see and to do takes longer to learn, and so does a memory.
        size = min(max(1, numbers // 4), 10)
        anneal = (225 if remembers else 150) * min(max(length, 100), 400) * size
        usual = {
            "steps": 4 * anneal,
            "anneal_steps": anneal,
            "stop_when_flat": True,
            "eval_interval": 2000,
            "eval_spacing": 0.08,
            "copies": 10,
            "round_length": 4,
            "policy_lag": 1,
            "gamma": 0.98,
            # Values and actions are smooth in the inputs' sizes, which layer_norm would hide.
            "activation": "elu",
            "layer_norm": False,
            "n_step": 8,
            "trace": 0.7,
            "learning_rate": 0.004,
            "learning_rate_decay": 0.03,
            "batch_size": 128,
            "train_interval": 8,
            "target_update": 0.1,
            "replay_size": room_for(200_000, task.spaces),
        }
        if not remembers:
            return usual
        whole = length <= 64  # longer episodes are mostly control, where the latest steps matter
        return usual | {
            "last_action": True,
            "short_memories": 0.75,
            "sequence_length": length if whole else 16,
            "trace": 0.3,
            "attention_span": min(length + 1, 32),
            "memory_span": 2 * length if whole else 16,
            "n_step": None,
            "batch_size": 256,
            "train_interval": 16,
        }

    def act(self, inputs: Array, legal: Array, memory: Array) -> Choice:
        action, critic, *_ = self.model.run(self.layers["average"], inputs, memory)[0]
        value = critic(action).mean(1, keepdims=True) * self.model.scaling.scale
        return Choice(np.asarray(action), memory, np.asarray(value))

    def online_action(self, inputs: Array, memory: Array) -> Array:
        return self.model.output(self.layers["online"], inputs, memory)

    def explorer(self, rng: Rng) -> NoiseExplorer:
        return NoiseExplorer(self, rng, self.online_action)
