"""An agent that learns a network by gradient descent on replayed transitions."""

import math
from typing import Any, ClassVar

import numpy as np

from core import Agent, Array, Rng, Saved, Step
from memorylab.deep import novelty
from memorylab.deep.defaults import MIN_SEQUENCES
from memorylab.deep.descent import Update
from memorylab.deep.gradients import Gradient, Signature, pack
from memorylab.deep.model import Model
from memorylab.deep.optimizers import OPTIMIZERS, Sgd
from memorylab.deep.pixels import Pixels
from memorylab.deep.programs import Programs
from memorylab.deep.replay import Batch, Replay
from memorylab.deep.updater import Updater, learner_process
from memorylab.layers import MemoryPart, Net, Tensor, q_of
from memorylab.settings.errors import Divergence, Mistake
from memorylab.settings.fields import MAX_BYTES
from memorylab.tasks.inputs import Inputs

MAX_BYTES_AT_ONCE = 2**25  # of the batches that go to the learner process together
SHORTEST_SEQUENCE = 64  # for a memory, unless no episode is that long


class DeepAgent(Agent):
    """A subclass writes `network`, `targets` and `loss`, as agt_qnet.py does.

    It has three sets of weights. "online" learns. "target" follows it slowly, for the targets.
    "average" is a moving average of the online weights, and is what is graded and saved.
    """

    kind = "network"
    default_memory: ClassVar[MemoryPart | None] = None
    replayed: ClassVar[tuple[str, ...]] = ()  # the `extras` [N] of a Step that a Batch gets too
    exploring_weights: ClassVar[str] = "online"  # those of `all_q_values`

    @staticmethod
    def network(net: Net, x: Tensor) -> Any:
        raise NotImplementedError

    @staticmethod
    def targets(settings: Any, batch: Batch, online_q: Tensor, target_q: Tensor) -> Tensor:
        """What each transition's value should be, [T - 1, B], from the two networks' outputs."""
        raise NotImplementedError

    @staticmethod
    def loss(settings: Any, batch: Batch, q: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The number to minimise, and the values [T - 1, B] that it held against the targets."""
        raise NotImplementedError

    def batch_extras(self, batch: Batch, seed: int) -> dict[str, Array]:
        """Arrays that `targets` and `loss` need, and that may change from update to update."""
        return {}

    def __init__(
        self,
        settings: Any,
        inputs: Inputs,
        rng: Rng,
        memory: MemoryPart | None = None,
        heads: int = 1,
    ) -> None:
        super().__init__(settings, inputs, rng)
        optional = memory is type(self).default_memory
        seeks = bool(getattr(settings, "novelty", 0))
        self.counts = novelty.Counts(inputs, settings.copies) if seeks else None
        head, head_loss = (novelty.head, novelty.loss) if seeks else (None, None)
        self.model = model = Model(self.network, memory, settings, inputs, heads, optional, head)
        network = model.blueprint._replace(settings=None)
        gradient = Gradient(
            network, model.shapes, self.targets, self.loss, Pixels.of(inputs), head_loss
        )
        self.programs = Programs(gradient.trace, settings)
        self.memory_size = model.sketch.memory_size
        # Replayed sequences start at every so many steps of an episode.
        self.stride = getattr(settings, "sequence_length", None)
        if not (self.stride or settings.n_step):
            raise Mistake("n_step=none needs an agent with a memory: give a number")
        self.check_size()
        replayed = (*self.replayed, "slot") if seeks else self.replayed
        self.replay = Replay(settings, inputs, self.stride or 1, self.memory_size, replayed)
        self.longest = 0  # of the episodes so far
        self.owed = 0.0  # steps that no update has answered yet
        self.steps = 0
        span = getattr(settings, "memory_span", None) or 2 * min(inputs.horizon, self.stride or 1)
        layers = model.shapes.views(model.sketch.first_weights(rng, span))
        self.set_weights({"layers": layers, "updates": 0} | model.scaling.get_weights())

    def unused(self) -> dict[str, str]:
        return self.model.unused()

    def check_size(self) -> None:
        settings, sketch = self.settings, self.model.sketch
        count, length = self.batch_shape(self.inputs.horizon)
        rows = max(
            count * (length + settings.lookahead + 1), settings.copies * settings.round_length
        )
        units = self.inputs.width + sketch.activations
        units += sum(shape[0] for shape in sketch.shapes.shapes if len(shape) == 1)
        if 16 * units * rows > 2 * MAX_BYTES:  # about four float32 for each unit in each row
            raise Mistake(
                "one update is over the limit of 2 GB: lower batch_size, sequence_length or layers"
            )

    def batch_shape(self, longest: int) -> tuple[int, int]:
        """How many sequences an update takes, and how many transitions each has."""
        size = self.settings.batch_size
        if not self.stride:
            length = min(self.settings.n_step, size)
            return size // length, length
        # A memory gets the longest episode so far, rounded up to a power of 2 to compile less.
        doubled = max(SHORTEST_SEQUENCE, 1 << (longest - 1).bit_length())
        length = min(doubled, self.inputs.horizon, self.stride)
        return max(size // length, MIN_SEQUENCES), length

    # Playing

    def values(self, weights: str, inputs: Array, memory: Array) -> Array:
        """The network's Q-values in the task's units, by one of the three sets of weights."""
        return self.model.output(self.layers[weights], inputs, memory) * self.model.scaling.scale

    def all_q_values(self, inputs: Array, memory: Array) -> tuple[Array, Array]:
        """Each head's Q-values [N, heads, A], and after them the novelty head's if it has one."""
        model, weights = self.model, self.layers[self.exploring_weights]
        outputs, net = model.run(weights, inputs, memory)
        q = np.reshape(q_of(outputs), (len(inputs), model.heads, -1))
        q = q * model.scaling.scale[..., None]
        return np.concatenate([q, novelty.head(net)[:, None]], 1) if self.counts else q, memory

    @property
    def curious_share(self) -> float:
        """Of the time, in which the novelty head is to act."""
        return float(self.settings.novelty)

    def keeps_memory(self, age: Array) -> Array | slice:
        return self.replay.needs_memory(age)

    # Learning

    def prepare_to_learn(self) -> None:
        learner_process()
        self.programs.prepare()

    @property
    def has_learned(self) -> bool:
        return self.updates > 0

    def learn(self, transitions: Step, steps: int) -> dict[str, float]:
        """Store a rollout, and make one update for every `train_interval` of its steps."""
        settings, scaling = self.settings, self.model.scaling
        scaling.note_rewards(transitions)
        if self.counts:
            extras = {**transitions.extras, "slot": self.counts.add(transitions)}
            transitions = transitions._replace(extras=extras)
        self.replay.add(transitions)
        self.longest = max(self.longest, int(transitions.age.max()) + 1)
        if settings.rescale and np.any((factor := scaling.adapt(transitions)) != 1):
            self.preserve_outputs(factor)

        count, length = self.batch_shape(self.longest)
        # An update that long episodes make larger than batch_size comes that much less often.
        interval = settings.train_interval * max(1, count * length / settings.batch_size)
        self.owed += min(transitions.age.size, max(steps - settings.warmup, 0))
        figures: dict[str, float] = {}
        while due := int(self.owed // interval):
            due = min(due, max(MAX_BYTES_AT_ONCE // (4 * count * length * self.inputs.width), 1))
            self.owed -= due * interval
            if drawn := list(filter(None, (self.sample(count, length) for _ in range(due)))):
                figures |= self.start_updates(drawn, settings.rate_at(steps))

        every = settings.target_update
        hard_update = every >= 1 and steps // every > self.steps // every
        if hard_update or not settings.policy_lag:
            figures |= self.finish_updates()
        if hard_update:
            self.weights["target"][:] = self.weights["online"]
        self.steps = steps
        return figures

    def sample(self, count: int, length: int) -> tuple[Batch, Array, int] | None:
        """A batch, the rows of the replay where its sequences start, and a seed for its update."""
        drawn = self.replay.sample(count, length, self.rng)
        return drawn and (*drawn, int(self.rng.integers(2**24)))

    def packed(self, batch: Batch, seed: int) -> tuple[Signature, Array]:
        """With standardised inputs and normalised rewards."""
        scaling, last_action = self.model.scaling, self.model.last_action(batch.inputs)
        extras = {**batch.extras, **self.batch_extras(batch, seed), "last_action": last_action}
        if self.counts:
            extras["bonus"] = self.counts.bonus(batch)
            extras["curious_share"] = np.array(self.curious_share, float)
        if in_graph := "pixels" in extras:
            extras |= {"shift": scaling.shift, "gain": scaling.gain}
        batch = batch._replace(
            inputs=batch.inputs.astype(np.float32) if in_graph else scaling.scaled(batch.inputs),
            reward=np.divide.outer(batch.reward, scaling.scale),
            scale=scaling.scale,
            extras=extras,
        )
        return pack(batch, seed)

    def start_updates(self, drawn: list[tuple[Batch, Array, int]], rate: float) -> dict[str, float]:
        """Have `Descent.run` make a gradient step on each batch, once the last ones are done."""
        packed = [self.packed(batch, seed) for batch, _, seed in drawn]
        figures = self.finish_updates()
        updates = [
            Update(vector, number, rate, self.optimizer_options(number))
            for number, (_, vector) in enumerate(packed, self.updates + 1)
        ]
        notes = {
            "row_weights": np.array([batch.weight[:-1] for batch, _, _ in drawn]),  # [U, T - 1, B]
            "starts": np.array([starts for _, starts, _ in drawn]),  # [U, B]
            "scale": self.model.scaling.scale,
        }
        self.updater.start(self.programs[packed[0][0]], self.weights, updates, notes)
        return figures

    def finish_updates(self) -> dict[str, float]:
        """Take the new weights, if some are on their way. Returns figures of the last update."""
        if not (done := self.updater.finish()):
            return {}
        scaling, scale = self.model.scaling, done["scale"]
        each = zip(done["norms"], done["outputs"], done["row_weights"], done["starts"], strict=True)
        for norm, outputs, weight, starts in each:
            loss, (values, targets) = outputs[0], outputs[1:].reshape(2, weight.size, *scale.shape)
            counted = weight.ravel() > 0
            self.check_health(norm, float(np.abs(values[counted] * scale).max(initial=0)))
            scaling.note_targets(scale * np.sqrt(weight.ravel() @ targets**2))
            if self.settings.prioritized:
                errors = np.abs(targets - values).reshape(*weight.shape, -1).mean(2)
                self.replay.prioritize(starts, errors * (weight > 0))
        for name, flat in done["weights"].items():
            self.weights[name][:] = flat
        self.updates += len(done["norms"])
        if np.any(scaling.scale != scale):  # it has changed while they were made
            self.preserve_outputs(scaling.scale / scale)
        return {
            "loss": float(loss) * float(scale.mean()) ** 2,
            "mean_q": float(np.mean(weight.ravel() @ values * scale)),
        }

    def new_optimizer(self) -> Sgd:
        return OPTIMIZERS[self.settings.optimizer](self.model.shapes)

    def optimizer_options(self, update: int) -> dict[str, float]:
        """More arguments for the optimizer's `step`, at the update of this number."""
        return {}

    def preserve_outputs(self, factor: Array) -> None:
        """The scale of values has grown by `factor`, so divide the layers that give them (PopArt).

        Several such layers share the heads evenly, in order. A large drop comes with a first, tiny
        reward. The layer is then still random, and is better left to shrink with the scale.
        """
        names = self.model.sketch.value_layers
        factors = factor if factor.ndim else factor.repeat(len(names))
        for name, own in zip(names, np.array_split(factors, len(names) or 1), strict=False):
            for layers in self.layers.values():
                for values in (layers[name], layers[f"{name}.bias"]):
                    values *= np.minimum(1 / own, 2).repeat(values.shape[-1] // len(own))
        if factor.max() > 2:  # gradients shrink as much, so the optimizer's averages are stale
            self.updater.set_optimizer_state({"count": 0})

    def check_health(self, gradient_norm: float, largest_q: float) -> None:
        largest_reward = self.model.scaling.largest_reward
        possible = max(largest_reward, 1) / max(1 - self.settings.gamma, 1e-4)
        if self.tells_time:  # one of its heads may not discount at all
            possible = max(possible, largest_reward * self.longest)
        if not (math.isfinite(gradient_norm) and largest_q < 100 * possible):
            raise Divergence(
                f"learning diverged: a Q-value reached {largest_q:.3g}, where the rewards allow "
                f"{possible:.3g}: lower learning_rate"
            )

    # Saving

    def get_weights(self) -> Saved:
        layers = self.model.shapes.views(self.weights["average"].copy())
        return {"layers": layers, "updates": self.updates} | self.model.scaling.get_weights()

    def set_weights(self, weights: Saved) -> None:
        flat = self.model.flat(weights["layers"])
        self.weights = {name: flat.copy() for name in ("online", "target", "average")}
        self.layers = {name: self.model.shapes.views(flat) for name, flat in self.weights.items()}
        self.updates: int = weights["updates"]
        self.model.scaling.set_weights(weights)
        self.updater = Updater(self.settings, self.new_optimizer())

    COUNTERS: tuple[str, ...] = ("longest", "owed", "steps", "updates")

    def get_state(self) -> Saved:
        return {
            **super().get_state(),
            **self.model.scaling.get_state(),
            **{name: getattr(self, name) for name in self.COUNTERS},
            **{name: self.weights[name] for name in ("online", "target")},
            **self.updater.get_state(),
            "replay": self.replay.get_state(),
            "counts": self.counts and self.counts.get_state(),
        }

    def set_state(self, state: Saved) -> None:
        super().set_state(state)
        self.model.scaling.set_state(state)
        for name in self.COUNTERS:
            setattr(self, name, state[name])
        for name in ("online", "target"):
            self.weights[name][:] = state[name]
        self.updater.set_state(state)
        self.replay.set_state(state["replay"])
        if self.counts:
            self.counts.set_state(state["counts"])
