"""Standardises a network's inputs, and normalises its values, whatever the task's units."""

import numpy as np

from core import Array, Saved, Step
from memorylab.acting.moments import Moments
from memorylab.settings.errors import Failure
from memorylab.tasks.inputs import Inputs

LARGEST = 1e30  # leaves float32 room for sums
IMAGES = 16  # from each rollout, for the statistics


def check_size(what: str, size: float) -> None:
    if size > LARGEST:
        raise Failure(
            f"the task gave {size:.3g} as {what}, and a network's limit is {LARGEST:g}: "
            "give it smaller units"
        )


class Scaling:
    """Q = scale * network((x - shift) * gain). With several heads, each has a scale."""

    shift: Array
    gain: Array
    scale: Array  # [] or [heads]

    def __init__(self, inputs: Inputs, heads: int, by_channel: bool = False) -> None:
        """`by_channel` scales all places of an image alike, as convolutions need."""
        self.images = inputs.layout.images if by_channel else ()
        self.inputs, self.seen = inputs, Moments(inputs.width)
        shape = () if heads == 1 else (heads,)
        self.largest_reward, self.usual_target = 0.0, np.zeros(shape)
        self.set_weights(
            {
                "shift": np.zeros(inputs.width),
                "gain": np.ones(inputs.width),
                "scale": np.ones(shape),
            }
        )

    def scaled(self, inputs: Array) -> Array:
        """What the network reads: [..., width]."""
        if inputs.dtype == float:
            check_size("an observation", np.abs(inputs).max())
        x = self.inputs.one_hot(inputs)
        x -= self.shift
        x *= self.gain
        return x.astype(np.float32, copy=False)

    def note_rewards(self, transitions: Step) -> None:
        self.largest_reward = max(self.largest_reward, float(np.abs(transitions.reward).max()))
        check_size("a reward", self.largest_reward)

    def note_targets(self, size: Array) -> None:
        self.usual_target = self.usual_target + 0.01 * (size - self.usual_target)

    def adapt(self, transitions: Step) -> Array:
        """Follow the inputs and the values. Returns the factor by which `scale` has changed."""
        rows = transitions.inputs.reshape(-1, self.inputs.size)
        if self.images:  # each has many places, so a few rows say enough
            rows = rows[np.random.default_rng(self.seen.count).integers(len(rows), size=IMAGES)]
        self.seen.add(self.inputs.one_hot(rows))
        planes = [p for image in self.images for p in zip(image.columns, image.planes, strict=True)]
        seen = self.seen.pooled([(columns, channels) for columns, (_, channels) in planes])
        self.shift = seen.mean.astype(self.inputs.floats)
        self.gain = seen.gain().astype(self.inputs.floats)
        before, wanted = self.scale, np.maximum(self.usual_target, self.largest_reward)
        if self.largest_reward:
            far = np.abs(np.log2(wanted / before)) >= 1
            self.scale = np.where(far, 2 ** np.round(np.log2(wanted)), before).astype(np.float32)
        return self.scale / before

    def get_weights(self) -> Saved:
        return {"shift": self.shift, "gain": self.gain, "scale": self.scale.tolist()}

    def set_weights(self, weights: Saved) -> None:
        self.shift = weights["shift"].astype(self.inputs.floats)
        self.gain = weights["gain"].astype(self.inputs.floats)
        self.scale = np.array(weights["scale"], np.float32)

    def get_state(self) -> Saved:
        sizes = {"largest_reward": self.largest_reward, "usual_target": self.usual_target.tolist()}
        return sizes | {"seen": self.seen.get_state()}

    def set_state(self, state: Saved) -> None:
        self.largest_reward = state["largest_reward"]
        self.usual_target = np.array(state["usual_target"])
        self.seen.set_state(state["seen"])
