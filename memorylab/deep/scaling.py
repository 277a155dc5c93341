"""Keeps a network's inputs and outputs near 1, whatever units the task counts in."""

import math

import numpy as np

from core import Array, Saved, Step
from memorylab.acting.moments import Moments
from memorylab.settings.errors import Failure
from memorylab.tasks.inputs import Inputs

LARGEST = 1e30  # leaves float32 room for sums


def check_size(what: str, size: float) -> None:
    if size > LARGEST:
        raise Failure(
            f"the task gave {size:.3g} as {what}, and a network's limit is {LARGEST:g}: "
            "give it smaller units"
        )


class Scaling:
    """Q = scale * network((x - shift) * gain)"""

    shift: Array
    gain: Array
    scale: float

    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.seen = inputs, Moments(inputs.width)
        self.largest_reward = self.usual_target = 0.0
        self.set_weights(
            {"shift": np.zeros(inputs.width), "gain": np.ones(inputs.width), "scale": 1}
        )

    def scaled(self, inputs: Array) -> Array:
        """What the network reads: [..., width]."""
        if inputs.dtype == float:
            check_size("an observation", np.abs(inputs).max())
        centred = self.inputs.one_hot(inputs) - self.shift
        return (centred * self.gain).astype(np.float32, copy=False)

    def note_rewards(self, moves: Step) -> None:
        self.largest_reward = max(self.largest_reward, float(np.abs(moves.reward).max()))
        check_size("a reward", self.largest_reward)

    def note_targets(self, size: float) -> None:
        self.usual_target += 0.01 * (size - self.usual_target)

    def adapt(self, moves: Step) -> float:
        """Follow the inputs and the values. Returns the factor by which `scale` has changed."""
        self.seen.add(self.inputs.one_hot(moves.inputs.reshape(-1, self.inputs.size)))
        self.shift = self.seen.mean.astype(self.inputs.floats)
        self.gain = self.seen.gain().astype(self.inputs.floats)
        before, wanted = self.scale, max(self.usual_target, self.largest_reward)
        if wanted and not 0.5 < wanted / self.scale < 2:
            self.scale = 2.0 ** round(math.log2(wanted))
        return self.scale / before

    def get_weights(self) -> Saved:
        return {"shift": self.shift, "gain": self.gain, "scale": self.scale}

    def set_weights(self, weights: Saved) -> None:
        self.shift = weights["shift"].astype(self.inputs.floats)
        self.gain = weights["gain"].astype(self.inputs.floats)
        self.scale = float(weights["scale"])

    def get_state(self) -> Saved:
        sizes = {"largest_reward": self.largest_reward, "usual_target": self.usual_target}
        return sizes | {"seen": self.seen.get_state()}

    def set_state(self, state: Saved) -> None:
        self.largest_reward, self.usual_target = state["largest_reward"], state["usual_target"]
        self.seen.set_state(state["seen"])
