"""Deep Q-learning, for every network: replay, a target network, double Q and lambda-returns."""

import math
from typing import Any

import numpy as np

from core import Agent, Array, Rng, Saved, Step
from memorylab.acting.moments import Moments
from memorylab.deep.optimizers import OPTIMIZERS, Sgd
from memorylab.deep.replay import Batch, Replay
from memorylab.layers import OUTPUT, Net, NumpyNet, Sketch, Tensor
from memorylab.settings import MAX_BYTES, NetworkSettings, RecurrentSettings
from memorylab.settings.errors import Divergence, Mistake
from memorylab.tasks.inputs import Inputs

MAX_WEIGHTS = 20_000_000
FEWEST_SEQUENCES = 4
LONGEST_PLANNED = 2000  # longer episodes get the same default settings
SHORTEST_SEQUENCE = 64  # unless no episode is that long


def replay_for(moves: int, inputs: int) -> int:
    """Room for so many moves, or as many as fit in a quarter of the replay's limit."""
    return min(moves, MAX_BYTES // 4 // (4 * inputs + 20))


class NetworkAgent(Agent):
    """An agent that is one network. A subclass writes `network`."""

    kind = "network"
    Settings = NetworkSettings
    scale: float  # Q-values are the network's outputs times this
    optimizer: Sgd

    @staticmethod
    def network(net: Net, x: Tensor) -> Tensor:
        raise NotImplementedError

    @classmethod
    def defaults(cls, episode_length: int, inputs: int) -> dict[str, Any]:
        return {
            "epsilon_start": 0.5,
            "epsilon_spread": 0.02,
            "hold": max(1, episode_length // 4),
            "replay_size": replay_for(100_000, inputs),
        }

    def __init__(self, settings: NetworkSettings, inputs: Inputs, rng: Rng) -> None:
        super().__init__(settings, inputs, rng)
        sketch = Sketch(self.network, settings, inputs.width, inputs.actions)
        self.shapes, self.memory_size = sketch.shapes, sketch.memory_size
        self.stride = getattr(settings, "sequence_length", 1)
        self.longest = 0  # of the episodes so far
        self.check_size()
        self.replay = Replay(settings, inputs, self.stride, self.memory_size)
        self.seen = Moments(inputs.width)
        self.largest_reward = self.usual_target = self.owed = 0.0
        self.steps = self.updates = 0
        span = getattr(settings, "memory_span", None) or 2 * min(inputs.horizon, self.stride)
        flat = sketch.first_weights(rng, span)
        unscaled = {"shift": np.zeros(inputs.width), "gain": np.ones(inputs.width), "scale": 1.0}
        self.set_weights({"layers": self.shapes.views(flat)} | unscaled)

    def check_size(self) -> None:
        if sum(self.shapes.sizes) > MAX_WEIGHTS:
            raise Mistake(
                f"the network is over the limit of {MAX_WEIGHTS:,} weights: shrink its layers"
            )
        count, length = self.batch_shape(self.inputs.horizon)
        units = self.inputs.width + sum(shape[0] for shape in self.shapes.shapes if len(shape) == 1)
        if (
            16
            * units
            * max(count * (length + 1), self.settings.copies * self.settings.round_length)
            > 2 * MAX_BYTES
        ):
            raise Mistake(
                "one update is over the limit of 2 GB: lower batch_size, sequence_length or layers"
            )

    def batch_shape(self, longest: int) -> tuple[int, int]:
        """How many sequences an update takes, and how many moves each has."""
        length = min(self.settings.n_step, self.settings.batch_size)
        return self.settings.batch_size // length, length

    # Playing

    def scaled(self, inputs: Array) -> Array:
        return (self.inputs.one_hot(inputs) - self.shift) * self.gain

    def run(self, weights: dict[str, Array], inputs: Array, memory: Array) -> tuple[Array, Array]:
        net = NumpyNet(self.settings, self.inputs.actions, weights, memory)
        return self.network(net, self.scaled(inputs)) * self.scale, net.memory

    def q_values(self, inputs: Array, memory: Array) -> tuple[Array, Array]:
        return self.run(self.layers["average"], inputs, memory)

    def training_q_values(self, inputs: Array, memory: Array) -> tuple[Array, Array]:
        return self.run(self.layers["online"], inputs, memory)

    # Learning

    def learn(self, moves: Step, steps: int) -> dict[str, float]:
        settings = self.settings
        self.replay.add(moves)
        self.longest = max(self.longest, int(moves.age.max()) + 1)
        self.largest_reward = max(self.largest_reward, float(np.abs(moves.reward).max()))
        if settings.rescale:
            self.rescale(moves)

        count, length = self.batch_shape(self.longest)
        # An update that long episodes make larger than batch_size comes that much less often.
        cost = settings.train_interval * max(1, count * length / settings.batch_size)
        self.owed += min(moves.action.size, max(steps - settings.warmup, 0))
        figures: dict[str, float] = {}
        while self.owed >= cost:
            self.owed -= cost
            if drawn := self.replay.sample(count, length, self.rng):
                figures = self.update(*drawn, settings.rate_at(steps))
        every = settings.target_update
        if every >= 1 and steps // every > self.steps // every:
            self.weights["target"][:] = self.weights["online"]
        self.steps = steps
        return figures

    def update(self, batch: Batch, starts: Array, rate: float) -> dict[str, float]:
        from memorylab.deep import gradients

        settings = self.settings
        online, target, average = (self.weights[name] for name in ("online", "target", "average"))
        batch = batch._replace(inputs=self.scaled(batch.inputs), reward=batch.reward / self.scale)
        threshold = (settings.huber or math.inf) / self.scale
        seed = float(self.rng.integers(2**24))
        numbers = gradients.Numbers(settings.gamma, settings.trace, settings.gap, threshold, seed)
        arrays = online, target, np.array(numbers, np.float32), *batch
        gradient, loss, q, returns = gradients.compute(self.network, settings, self.shapes, *arrays)

        weight = batch.weight[:-1]
        length = float(np.linalg.norm(gradient))
        self.check_health(length, float(np.abs(q * (weight > 0)).max()) * self.scale)
        if settings.clip_norm and length > settings.clip_norm:
            gradient = gradient * (settings.clip_norm / length)
        if settings.weight_decay:
            online *= 1 - rate * settings.weight_decay
        online -= rate * self.optimizer.step(gradient)
        self.updates += 1

        if settings.target_network and settings.target_update < 1:
            target += settings.target_update * (online - target)
        # Young weights change fast, so the average never reaches back over a tenth of their life.
        average += (online - average) / max(1, min(settings.average, self.updates / 10))
        if settings.prioritized:
            self.replay.prioritize(starts, (returns - q) * (weight > 0))
        size = self.scale * math.sqrt(np.vdot(weight, returns**2))
        self.usual_target += 0.01 * (size - self.usual_target)
        return {
            "loss": float(loss) * self.scale**2,
            "mean_q": float(np.vdot(weight, q)) * self.scale,
        }

    def check_health(self, gradient_length: float, largest_q: float) -> None:
        possible = max(self.largest_reward, 1) / max(1 - self.settings.gamma, 1e-4)
        if not (math.isfinite(gradient_length) and largest_q < 100 * possible):
            raise Divergence(
                f"learning diverged: a Q-value reached {largest_q:.3g}, where the rewards allow "
                f"{possible:.3g}: lower learning_rate"
            )

    def rescale(self, moves: Step) -> None:
        """Keep the network's inputs and outputs near 1, whatever units the task counts in."""
        self.seen.add(self.inputs.one_hot(moves.inputs.reshape(-1, self.inputs.size)))
        self.shift, self.gain = (
            self.seen.mean.astype(np.float32),
            self.seen.gain().astype(np.float32),
        )
        wanted = max(self.usual_target, self.largest_reward)
        if wanted and not 0.5 < wanted / self.scale < 2:
            scale = 2.0 ** round(math.log2(wanted))
            for layers in self.layers.values():
                # The last layer takes up a rise, so no Q-value changes. At a fall, which
                # comes with a first small reward, its random start shrinks along.
                for name in (OUTPUT, f"{OUTPUT}.bias"):
                    layers[name] *= min(self.scale / scale, 2)
            if scale > 2 * self.scale:  # the gradients that the optimizer is used to are now huge
                self.optimizer.state = {"count": 0}
            self.scale = scale

    # Saving

    def get_weights(self) -> Saved:
        layers = self.shapes.views(self.weights["average"].copy())
        return {"layers": layers, "shift": self.shift, "gain": self.gain, "scale": self.scale}

    def set_weights(self, weights: Saved) -> None:
        layers = [weights["layers"][name] for name in self.shapes.names]
        if tuple(layer.shape for layer in layers) != self.shapes.shapes:
            raise ValueError("the weights do not fit the network")
        flat = np.concatenate([layer.ravel() for layer in layers], dtype=np.float32)
        self.weights = {name: flat.copy() for name in ("online", "target", "average")}
        self.layers = {name: self.shapes.views(flat) for name, flat in self.weights.items()}
        self.shift, self.gain = (weights[name].astype(np.float32) for name in ("shift", "gain"))
        self.scale = float(weights["scale"])
        self.optimizer = OPTIMIZERS[self.settings.optimizer](self.shapes)

    COUNTERS = ("longest", "largest_reward", "usual_target", "owed", "steps", "updates")

    def get_state(self) -> Saved:
        return {
            **super().get_state(),
            **{name: getattr(self, name) for name in self.COUNTERS},
            **{name: self.weights[name] for name in ("online", "target")},
            "optimizer": self.optimizer.state,
            "replay": self.replay.get_state(),
            "seen": self.seen.get_state(),
        }

    def set_state(self, state: Saved) -> None:
        super().set_state(state)
        for name in self.COUNTERS:
            setattr(self, name, state[name])
        for name in ("online", "target"):
            self.weights[name][:] = state[name]
        self.optimizer.state = state["optimizer"]
        self.replay.set_state(state["replay"])
        self.seen.set_state(state["seen"])


class RecurrentAgent(NetworkAgent):
    """The same learner, for a network that calls `net.recur`."""

    kind = "recurrent"
    Settings = RecurrentSettings

    @classmethod
    def defaults(cls, episode_length: int, inputs: int) -> dict[str, Any]:
        """What a memory learns from is whole episodes, so most budgets count in those."""
        length = min(episode_length, LONGEST_PLANNED)
        batch_size = max(min(max(256, 16 * length), 1024), FEWEST_SEQUENCES * length)
        return {
            "steps": max(1_000_000, 6000 * length),
            "anneal_steps": max(300_000, 3000 * length),
            "eval_interval": 10_000 * math.ceil(length / 150),
            "replay_size": replay_for(max(100_000, 1000 * length), inputs),
            "round_length": 10 * math.ceil(length / 200),
            "batch_size": batch_size,
            "train_interval": batch_size // (8 if length <= 200 else 4),
            "epsilon_start": 0.5,
            "epsilon_end": 0.2,
            "epsilon_spread": min(0.02, length**-2),  # some copies get through with no slip
            "hold": 4 * length,
            "last_action": True,  # having none also marks the start of an episode
        }

    def batch_shape(self, longest: int) -> tuple[int, int]:
        """Sequences hold the longest episode so far. Each shape compiles, so they double."""
        doubled = max(SHORTEST_SEQUENCE, 1 << (longest - 1).bit_length())
        length = min(doubled, self.inputs.horizon, self.stride)
        return max(self.settings.batch_size // length, FEWEST_SEQUENCES), length
