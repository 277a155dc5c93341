"""Running statistics of inputs: to bring them to one scale, and to tell which are rare."""

import copy

import numpy as np

from core import Array, Saved

MAX_DEVIATIONS = 100  # the size that scaling gives to an input that hardly ever comes
RARE_DEVIATIONS = 5


class Moments:
    def __init__(self, width: int) -> None:
        self.count = 0
        self.mean, self.variance = np.zeros(width), np.zeros(width)
        self.low, self.high = np.full(width, np.inf), np.full(width, -np.inf)

    def add(self, rows: Array) -> None:
        """Merge the statistics of [n, width] into those so far."""
        self.count += len(rows)
        share = len(rows) / self.count
        mean = rows.mean(0, dtype=float)
        shift = mean - self.mean
        variance = np.square(rows - mean.astype(np.result_type(rows, np.float32))).mean(0)
        self.variance = (1 - share) * (self.variance + share * shift**2) + share * variance
        self.mean = self.mean + share * shift
        self.low, self.high = np.minimum(self.low, rows.min(0)), np.maximum(self.high, rows.max(0))

    def pooled(self, planes: list[tuple[slice, int]]) -> "Moments":
        """A copy in which some columns [places, channels] have the statistics of their channel."""
        pooled = copy.deepcopy(self) if planes else self
        for columns, channels in planes:
            mean, variance, low, high = (
                each[columns].reshape(-1, channels)
                for each in (pooled.mean, pooled.variance, pooled.low, pooled.high)
            )
            variance[:] = variance.mean(0) + mean.var(0)
            mean[:], low[:], high[:] = mean.mean(0), low.min(0), high.max(0)
        return pooled

    def gain(self) -> Array:
        """1 / standard deviation. A cue that is seldom on becomes large enough to open a gate."""
        std = np.maximum(np.sqrt(self.variance), (self.high - self.low) / MAX_DEVIATIONS)
        return 1 / np.where(self.high > self.low, std, 1)

    def rare(self, rows: Array) -> Array:
        far: Array = np.square(rows - self.mean) > RARE_DEVIATIONS**2 * self.variance
        return np.asarray(far.any(1))

    def get_state(self) -> Saved:
        return dict(vars(self))

    def set_state(self, state: Saved) -> None:
        for name in vars(self):
            setattr(self, name, state[name])
