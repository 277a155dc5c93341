"""Places the nodes, arrows and labels of a small directed graph. Points are complex, in inches."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.sparse.csgraph import shortest_path

from core import Array

TRIES = 12
CROWDING = 40  # the extra weight of two nodes that leave no room for a label
ALONG = np.linspace(0, 1, 60)  # the points of a curve
BENDS = 0, 0.12, -0.12, 0.25, -0.25, 0.4, -0.4
LOOP_LENGTH, MARGIN = 0.55, 0.07


def positions(n: int, edges: Sequence[tuple[int, int]]) -> Array:
    """Distances near those in the graph, 1 for an edge (a stress layout). Node 0 is left."""
    if n < 3:
        return np.arange(n) + 0j
    linked = np.zeros((n, n))
    linked[*np.transpose(edges)] = 1
    wanted = shortest_path(linked, directed=False) + np.eye(n)

    def stress(flat: Array, crowding: float) -> tuple[float, Array]:
        apart = (z := flat.view(complex))[:, None] - z
        distance = np.abs(apart) + np.eye(n)
        error, weight = distance - wanted, np.where(distance < 1, crowding, 1) / wanted**2
        gradient = 4 * (weight * error * apart / distance).sum(1)
        return float((weight * error**2).sum()), gradient.view(float)

    def settled(start: Array, crowding: float) -> Any:
        return minimize(stress, start, (crowding,), jac=True, method="L-BFGS-B")

    starts = np.random.default_rng(0).normal(size=(TRIES, 2 * n))
    best = min((settled(start, 1) for start in starts), key=lambda result: result.fun)
    z = settled(best.x, CROWDING).x.view(complex)  # only now, as nodes must first pass one another
    z = z - z.mean()
    z = z * np.exp(-0.5j * np.angle(np.sum(z**2)))  # its long axis lies level
    return -z if z[0].real > 0.01 else z


def bezier(*points: complex) -> Array:
    curve = np.array(points)[:, None]
    while len(curve) > 1:
        curve = curve[:-1] * (1 - ALONG) + curve[1:] * ALONG
    return curve[0]


class Board:
    """Keeps what has been placed, so that the next thing can keep clear of it."""

    def __init__(self, nodes: Array, radius: float) -> None:
        self.nodes, self.radius = nodes, radius
        self.curves: list[Array] = []
        self.boxes: list[tuple[complex, complex]] = []  # centre and size

    def outside(self, curve: Array, *nodes: int) -> Array:
        return curve[(np.abs(curve[:, None] - self.nodes[[*nodes]]) > self.radius).all(1)]

    def clutter(self, curve: Array) -> float:
        """Passing through a node is worst, and running beside another curve is bad too."""
        through = np.abs(curve[:, None] - self.nodes).min(1)[3:-3] < self.radius + MARGIN
        others = np.concatenate([*self.curves, [np.inf]])
        return float(through.sum() + 0.3 * (np.abs(curve[:, None] - others).min(1) < 0.15).sum())

    def keep(self, curve: Array) -> Array:
        self.curves.append(curve)
        return curve

    def arrow(self, source: int, target: int, is_mutual: bool) -> Array:
        """Two arrows between one pair both bend to their own left."""
        a, b = self.nodes[[source, target]]
        bends = [bend for bend in BENDS if bend > 0.2 or not is_mutual]
        curves = [
            self.outside(bezier(a, (a + b) / 2 + 1j * k * (b - a), b), source, target)
            for k in bends
        ]
        costs = [self.clutter(curve) + 4 * abs(k) for curve, k in zip(curves, bends, strict=True)]
        return self.keep(curves[int(np.argmin(costs))])

    def stub(
        self, node: int, size: complex, is_loop: bool, towards: complex
    ) -> tuple[Array, complex]:
        """A loop or a short line, where there is most room for it and for its label's centre."""
        centre, reach, found = self.nodes[node], self.radius + LOOP_LENGTH, []
        for turn in np.exp(2j * np.pi * np.arange(16) / 16):
            far = 1.45 * reach * turn * np.exp([-0.4j, 0.4j])
            points = (*(centre + far), centre) if is_loop else (centre + reach * turn,)
            curve = self.outside(bezier(centre, *points), node)
            clear = (
                min(size.real / (abs(turn.real) + 1e-9), size.imag / (abs(turn.imag) + 1e-9)) / 2
            )
            place = centre + (reach + clear + 2 * MARGIN) * turn
            cost = self.clutter(curve) + self.overlap(place, size) + 0.2 * abs(turn - towards)
            cost += sum(covers(*box, curve).sum() for box in self.boxes)
            found.append((cost, curve, place))
        _, curve, place = min(found, key=lambda each: each[0])
        self.boxes.append((place, size))
        return self.keep(curve), place

    def overlap(self, place: complex, size: complex, own: Array | None = None) -> float:
        solid = self.boxes + [(node, 1.8 * self.radius * (1 + 1j)) for node in self.nodes]
        hits = sum(covers(place, size + other, np.array(centre)) for centre, other in solid)
        return float(
            30 * hits + sum(covers(place, size, c).sum() for c in self.curves if c is not own)
        )

    def label(self, curve: Array, size: complex) -> complex:
        """On the curve, near its middle."""
        spots = np.linspace(0.15, 0.8, 14)
        places = curve[(spots * len(curve)).astype(int)]
        costs = np.abs(spots - 0.45) + [self.overlap(place, size, curve) for place in places]
        self.boxes.append((place := places[costs.argmin()], size))
        return complex(place)

    def bounds(self) -> tuple[complex, complex]:
        corners = [centre + side * size / 2 for centre, size in self.boxes for side in (-1, 1)]
        rims = np.add.outer(self.nodes, self.radius * np.array([-1 - 1j, 1 + 1j])).ravel()
        z = np.concatenate([corners, rims, *self.curves])
        return complex(z.real.min(), z.imag.min()), complex(z.real.max(), z.imag.max())


def covers(centre: complex, size: complex, points: Array) -> Array:
    apart = points - centre
    return (abs(apart.real) < size.real / 2 + MARGIN) & (abs(apart.imag) < size.imag / 2 + MARGIN)
