"""How a gradient g becomes a step for the flat vector of weights."""

import numpy as np

from core import Array, Saved
from memorylab.layers import K, Shapes

TINY = 1e-8


class Sgd:
    """step = g"""

    def __init__(self, shapes: Shapes) -> None:
        self.shapes = shapes
        self.state: Saved = {"count": 0}

    def average(self, name: str, value: Array, keep: float) -> Array:
        """A running mean that is right from its first value on."""
        share = (1 - keep) / (1 - keep ** self.state["count"])
        mean = self.state.setdefault(name, np.zeros_like(value))
        mean += share * (value - mean)
        return mean

    def step(self, gradient: Array) -> Array:
        self.state["count"] += 1
        return self.direction(gradient)

    def direction(self, gradient: Array) -> Array:
        return gradient


class RmsProp(Sgd):
    """step = g / sqrt(mean g^2)"""

    def direction(self, gradient: Array) -> Array:
        return gradient / (np.sqrt(self.average("square", gradient**2 + TINY**2, 0.9)))


class Adam(Sgd):
    """step = mean g / sqrt(mean g^2)"""

    def direction(self, gradient: Array) -> Array:
        mean = self.average("mean", gradient + TINY**2, 0.9)  # TINY keeps out slow subnormal numbers
        return mean / np.sqrt(self.average("square", gradient**2 + TINY**2, 0.99))


class Soap(Sgd):
    """Adam, turned onto the axes along which each layer's gradients vary (Vyas et al. 2024).

    Adam can only scale single weights. On these axes it also speeds up the combinations of
    weights that gradients seldom point along, so it needs far fewer updates.
    """

    MOST_AXES = 512  # finding more would cost more than it saves

    def direction(self, gradient: Array) -> Array:
        count, state, steps = self.state["count"], self.state, []
        for name, g in self.shapes.views(gradient).items():
            axes = state.get(f"{name}.in"), state.get(f"{name}.out")
            if g.ndim == 2:
                sides = {"in": g, "out": g.T} if K("two", 1) else {"in": g}
                sides = {side: rows for side, rows in sides.items() if len(rows) <= self.MOST_AXES}
                if count < 20 or count % int(K("every_stat", 4)) == 0:
                    for side, rows in sides.items():
                        self.average(f"{name}.{side}.spread", rows @ rows.T + TINY**2, K("b3", 0.95))
                if count & (count - 1) == 0 or count % int(K("every", 64)) == 0:
                    mean = turn(state.get(f"{name}.mean", 0 * g), *axes, back=True)
                    for side in sides:
                        state[f"{name}.{side}"] = np.linalg.eigh(state[f"{name}.{side}.spread"])[1]
                    axes = state.get(f"{name}.in"), state.get(f"{name}.out")
                    state[f"{name}.mean"] = turn(mean, *axes)
            g = turn(g, *axes)
            step = self.average(f"{name}.mean", g + TINY**2, K("b1", 0.8)) / np.sqrt(self.average(f"{name}.square", g**2 + TINY**2, K("b2", 0.99)))
            steps.append(turn(step, *axes, back=True).ravel())
        return np.concatenate(steps)


def turn(x: Array, left: Array | None, right: Array | None, back: bool = False) -> Array:
    if left is not None:
        x = (left if back else left.T) @ x
    if right is not None:
        x = x @ (right.T if back else right)
    return x


OPTIMIZERS = {"sgd": Sgd, "rmsprop": RmsProp, "adam": Adam, "soap": Soap}
