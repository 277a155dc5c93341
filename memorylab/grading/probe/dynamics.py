"""Fixed and slow points of a recurrent memory (Sussillo and Barak 2013).

With its input held at x, the memory moves as h <- F(h, x). From states that play has visited, this
minimises the speed |F(h, x) - h|. A fixed point is stable if every eigenvalue of dF/dh is under 1
in size. The input is the commonest one, which in a memory task is that of the delay.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares

from core import Array
from memorylab.tasks.states import fingerprints, sum_by_key

STARTS, MAX_STEPS, MAX_UNITS = 24, 60, 256
NUDGE = 1e-2  # for central differences, in float32
# As shares of the spread of the visited states:
FIXED, SLOW = 1e-4, 1e-2  # speeds
APART, FAR = 0.1, 3  # the distance between two points, and from all visited states


class Point(NamedTuple):
    state: Array
    speed: float
    kind: str  # "stable", "unstable" or "slow"


class Dynamics(NamedTuple):
    name: str  # of the memory
    columns: slice
    observation: Array  # that was held
    points: list[Point]


def usual_input(inputs: Array) -> Array:
    """The commonest, or where few repeat, the one nearest to the median."""
    rows, counts = sum_by_key(fingerprints(inputs), np.ones(len(inputs)))
    if counts.max() >= 0.05 * len(inputs):
        return inputs[rows[counts.argmax()]]
    return inputs[np.abs(inputs - np.median(inputs, axis=0)).sum(1).argmin()]


def analyse(agent: Any, inputs: Array, memory: Array, seed: int) -> Dynamics | None:
    """Of the agent's first recurrent memory, from some of the inputs and memories of its play."""
    parts = agent.model.sketch.parts if hasattr(agent, "model") else {}
    if not (name := next((name for name in parts if parts[name].is_recurrent), None)):
        return None
    columns, held = parts[name].columns, usual_input(inputs)
    visited = memory[:, columns].astype(float)
    spread, units = float(np.sqrt(visited.var(0).sum())), visited.shape[1]
    if units > MAX_UNITS or not spread:
        return None

    def moved(h: Array) -> Array:
        """F(h, x) - h, for states [N, units]."""
        whole = np.tile(memory[:1], (len(h), 1))
        whole[:, columns] = h
        before, legal = whole[:, columns].copy(), np.ones((len(h), agent.inputs.actions), bool)
        after = agent.act(np.tile(held, (len(h), 1)), legal, whole).memory[:, columns]
        return (after - before).astype(float)

    def jacobian(h: Array) -> Array:
        up, down = np.split(moved(h + NUDGE * np.vstack([np.eye(units), -np.eye(units)])), 2)
        return (up - down).T / (2 * NUDGE)

    rng, found = np.random.default_rng(seed), []
    for start in visited[rng.integers(len(visited), size=STARTS)]:
        start = start + 0.1 * spread * rng.normal(size=units) / units**0.5
        h = least_squares(
            lambda h: moved(h[None])[0], start, jacobian, method="lm", max_nfev=MAX_STEPS
        ).x
        speed = float(np.linalg.norm(moved(h[None])))
        if speed <= SLOW * spread and np.linalg.norm(visited - h, axis=1).min() <= FAR * spread:
            is_stable = np.abs(np.linalg.eigvals(jacobian(h) + np.eye(units))).max() < 1
            kind = "slow" if speed > FIXED * spread else "stable" if is_stable else "unstable"
            found.append(Point(h, speed, kind))
    points: list[Point] = []
    for point in sorted(found, key=lambda point: point.speed):
        if all(np.linalg.norm(point.state - kept.state) > APART * spread for kept in points):
            points.append(point)
    return Dynamics(name, columns, held[agent.inputs.newest] + agent.inputs.spaces.lowest, points)
