"""Complex rotation, and a positional encoding that is made with it."""

from typing import Any

import numpy as np

from core import Array
from memorylab.layers import Memory, Net, Tensor
from memorylab.layers.startup import tf

GAIN = 3  # larger than the features beside it, so that attention soon learns to use the time


def rotate(net: Net, z: Tensor, angles: Array) -> Tensor:
    """Multiply complex numbers, held as [real parts, imaginary parts], by exp(i * angles)."""
    real, imaginary = net.split(z, 2)
    cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
    return net.join(real * cos - imaginary * sin, real * sin + imaginary * cos)


class Clock(Memory):
    """The step number t as cos(w t) and sin(w t), with periods from 3 steps to `slowest`."""

    is_recurrent = False

    def __init__(self, frequencies: int, slowest: float) -> None:
        periods = 3 * (slowest / 3) ** (np.arange(frequencies) / max(frequencies - 1, 1))
        self.angles = 2 * np.pi / periods
        self.size, self.first = 2 * frequencies, np.repeat([1.0, 0], frequencies)

    def step(self, net: Net, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        return GAIN * state, rotate(net, state, self.angles)

    def sequence(self, net: Net, x: Any, state: Any, begins: Any) -> Any:
        """Looks up each step's time since its episode began, or since the sequence did."""
        steps = begins.shape[0]
        now = tf.range(steps)[:, None]  # [T, 1]
        began = tf.scan(tf.maximum, tf.where(begins, now, -1))  # [T, B]
        phases = np.arange(steps)[:, None] * self.angles
        cos, sin = (
            tf.gather(f(phases).astype("f"), now - tf.maximum(began, 0)) for f in (np.cos, np.sin)
        )
        start = tf.where(began[..., None] < 0, state, tf.constant(self.first, tf.float32))
        real, imaginary = tf.split(start, 2, -1)
        return GAIN * tf.concat([real * cos - imaginary * sin, real * sin + imaginary * cos], -1)
