"""An agent that learns a network by gradient descent on replayed moves."""

import math
from typing import Any

import numpy as np

from core import Array, Rng, Saved, Step
from memorylab.acting.contest import KindsContest
from memorylab.deep import gradients
from memorylab.deep.networked import Networked
from memorylab.deep.optimizers import OPTIMIZERS, Sgd
from memorylab.deep.replay import Batch, Replay, room_for
from memorylab.layers import Tensor, is_output, startup
from memorylab.settings import MAX_BYTES, NetworkSettings
from memorylab.settings.errors import Divergence, Mistake
from memorylab.tasks.inputs import Inputs


class DeepAgent(Networked):
    """A subclass writes `network`, `targets` and `loss`, as agt_qnet.py does.

    It has three sets of weights. "online" learns, and plays while it does. "target" follows it
    slowly, for the targets. "average" is the mean of recent updates, and is graded and saved.
    """

    kind = "network"
    Settings = NetworkSettings
    optimizer: Sgd

    @staticmethod
    def targets(settings: Any, batch: Batch, online_q: Tensor, target_q: Tensor) -> Tensor:
        """What each move's value should be, [T - 1, B], from the two networks' outputs."""
        raise NotImplementedError

    @staticmethod
    def loss(settings: Any, batch: Batch, q: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The number to make small, and the values [T - 1, B] that it held against the targets."""
        raise NotImplementedError

    @classmethod
    def defaults(cls, episode_length: int, inputs: int) -> dict[str, Any]:
        return {
            "epsilon_start": 0.5,
            "epsilon_spread": 0.02,
            "hold": max(1, episode_length // 4),
            "replay_size": room_for(100_000, inputs),
        }

    def __init__(self, settings: NetworkSettings, inputs: Inputs, rng: Rng) -> None:
        super().__init__(settings, inputs, rng)
        self.check_size(self.sketch.scores)
        stride = getattr(settings, "sequence_length", 1)
        self.replay = Replay(settings, inputs, stride, self.memory_size)
        self.longest = 0  # of the episodes so far
        self.owed = 0.0  # steps collected since the last update
        self.steps = 0
        span = getattr(settings, "memory_span", None) or 2 * min(inputs.horizon, stride)
        layers = self.shapes.views(self.sketch.first_weights(rng, span))
        self.set_weights({"layers": layers, "updates": 0} | self.scaling.get_weights())

    def check_size(self, scores: int) -> None:
        settings = self.settings
        count, length = self.batch_shape(self.inputs.horizon)
        rows = max(
            count * (length + settings.lookahead + 1), settings.copies * settings.round_length
        )
        units = self.inputs.width + sum(shape[0] for shape in self.shapes.shapes if len(shape) == 1)
        needed = 16 * (units + scores) * rows  # about four float32 for each unit in each row
        if needed > 2 * MAX_BYTES:
            raise Mistake(
                "one update is over the limit of 2 GB: lower batch_size, sequence_length or layers"
            )

    def batch_shape(self, longest: int) -> tuple[int, int]:
        """How many sequences an update takes, and how many moves each has."""
        length = min(self.settings.n_step, self.settings.batch_size)
        return self.settings.batch_size // length, length

    # Playing

    def q_values(self, inputs: Array, memory: Array) -> tuple[Array, Array]:
        outputs, memory = self.outputs(self.layers["average"], inputs, memory)
        return outputs * self.scaling.scale, memory

    def training_q_values(self, inputs: Array, memory: Array) -> tuple[Array, Array]:
        outputs, memory = self.outputs(self.layers["online"], inputs, memory)
        return outputs * self.scaling.scale, memory

    def explorer(self, rng: Rng) -> KindsContest | None:
        competes = self.settings.exploring_contest and self.settings.may_compete
        return KindsContest(self, rng) if competes else None

    def keeps_memory(self, age: Array) -> Array | slice:
        return self.replay.needs_memory(age)

    # Learning

    def prepare_to_learn(self) -> None:
        startup.load()

    @property
    def has_learned(self) -> bool:
        return self.updates > 0

    def learn(self, moves: Step, steps: int) -> dict[str, float]:
        settings = self.settings
        self.scaling.note_rewards(moves)
        self.replay.add(moves)
        self.longest = max(self.longest, int(moves.age.max()) + 1)
        if settings.rescale and np.any((factor := self.scaling.adapt(moves)) != 1):
            self.undo_rescaling(factor)

        count, length = self.batch_shape(self.longest)
        # An update that long episodes make larger than batch_size comes that much less often.
        cost = settings.train_interval * max(1, count * length / settings.batch_size)
        self.owed += min(moves.age.size, max(steps - settings.warmup, 0))
        figures: dict[str, float] = {}
        while self.owed >= cost:
            self.owed -= cost
            if drawn := self.replay.sample(count, length, self.rng):
                batch, starts = drawn
                if length < self.replay.stride:  # so all begin an episode, which is less work
                    batch = batch._replace(memory=batch.memory[:, :0])
                figures = self.update(batch, starts, settings.rate_at(steps))
        every = settings.target_update
        if every >= 1 and steps // every > self.steps // every:
            self.weights["target"][:] = self.weights["online"]
        self.steps = steps
        return figures

    def undo_rescaling(self, factor: Array) -> None:
        """Q-values are now `factor` times the outputs, so divide the last layer by it.

        Several last layers share the sets of Q-values evenly, in order.
        A large drop comes with a first, tiny reward. The layer is then still random, and is
        better left to shrink with the scale.
        """
        last = [name for name in self.shapes.names if is_output(name) and "bias" not in name]
        factors = factor if factor.ndim else factor.repeat(len(last))
        for name, own in zip(last, np.array_split(factors, len(last) or 1), strict=False):
            for layers in self.layers.values():
                for part in {name, f"{name}.bias"} & set(layers):
                    columns = layers[part].shape[-1] // len(own)
                    layers[part] *= np.minimum(1 / own, 2).repeat(columns)
        if factor.max() > 2:  # gradients shrink as much, so the optimizer's averages are stale
            self.optimizer.state = {"count": 0}

    def differentiate(self, batch: Batch, seed: int = 0) -> gradients.Result:
        """The loss and its gradient, in the network's own units."""
        scale = self.scaling.scale
        batch = batch._replace(
            inputs=self.scaling.scaled(batch.inputs),
            reward=np.divide.outer(batch.reward, scale),
            scale=scale,
        )
        weights = self.weights["online"], self.weights["target"]
        return gradients.compute(type(self), self.settings, self.shapes, *weights, batch, seed)

    def update(self, batch: Batch, starts: Array, rate: float) -> dict[str, float]:
        gradient, loss, values, targets = self.differentiate(batch, int(self.rng.integers(2**24)))
        weight, scale = batch.weight[:-1], self.scaling.scale
        length = float(np.linalg.norm(gradient))
        self.check_health(length, float(np.abs(values[weight > 0] * scale).max(initial=0)))
        if self.settings.clip_norm and length > self.settings.clip_norm:
            gradient = gradient * (self.settings.clip_norm / length)
        self.descend(gradient, rate)
        if self.settings.prioritized:
            errors = np.abs(targets - values).reshape(*weight.shape, -1).mean(2)
            self.replay.prioritize(starts, errors * (weight > 0))

        def mean(each_move: Array) -> Array:
            return np.dot(weight.ravel(), each_move.reshape(weight.size, *scale.shape))

        self.scaling.note_targets(scale * np.sqrt(mean(targets**2)))
        return {
            "loss": float(loss) * float(scale.mean()) ** 2,
            "mean_q": float(np.mean(mean(values) * scale)),
        }

    def descend(self, gradient: Array, rate: float) -> None:
        settings = self.settings
        online, target, average = (self.weights[name] for name in ("online", "target", "average"))
        if settings.weight_decay:
            online *= 1 - rate * settings.weight_decay
        online -= rate * self.step(gradient)
        self.updates += 1
        if settings.target_network and settings.target_update < 1:
            target += settings.target_update * (online - target)
        # Early weights change fast, so the average covers at most the last tenth of all updates.
        average += (online - average) / max(1, min(settings.average, self.updates / 10))

    def new_optimizer(self) -> Sgd:
        return OPTIMIZERS[self.settings.optimizer](self.shapes)

    def step(self, gradient: Array) -> Array:
        return self.optimizer.step(gradient)

    def check_health(self, gradient_length: float, largest_q: float) -> None:
        possible = max(self.scaling.largest_reward, 1) / max(1 - self.settings.gamma, 1e-4)
        if self.tells_time:  # one of its heads may not discount at all
            possible = max(possible, self.scaling.largest_reward * self.longest)
        if not (math.isfinite(gradient_length) and largest_q < 100 * possible):
            raise Divergence(
                f"learning diverged: a Q-value reached {largest_q:.3g}, where the rewards allow "
                f"{possible:.3g}: lower learning_rate"
            )

    # Saving

    def get_weights(self) -> Saved:
        layers = self.shapes.views(self.weights["average"].copy())
        return {"layers": layers, "updates": self.updates} | self.scaling.get_weights()

    def set_weights(self, weights: Saved) -> None:
        flat = self.flat(weights["layers"])
        self.weights = {name: flat.copy() for name in ("online", "target", "average")}
        self.layers = {name: self.shapes.views(flat) for name, flat in self.weights.items()}
        self.updates: int = weights["updates"]
        self.scaling.set_weights(weights)
        self.optimizer = self.new_optimizer()

    COUNTERS: tuple[str, ...] = ("longest", "owed", "steps", "updates")

    def get_state(self) -> Saved:
        return {
            **super().get_state(),
            **self.scaling.get_state(),
            **{name: getattr(self, name) for name in self.COUNTERS},
            **{name: self.weights[name] for name in ("online", "target")},
            "optimizer": self.optimizer.state,
            "replay": self.replay.get_state(),
        }

    def set_state(self, state: Saved) -> None:
        super().set_state(state)
        self.scaling.set_state(state)
        for name in self.COUNTERS:
            setattr(self, name, state[name])
        for name in ("online", "target"):
            self.weights[name][:] = state[name]
        self.optimizer.state = state["optimizer"]
        self.replay.set_state(state["replay"])
