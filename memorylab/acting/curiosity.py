"""When and how an explorer follows the novelty head of memorylab/deep/novelty.py."""

import numpy as np

from core import Array, Rng

FIRST_TURN = 0.15  # earlier turns have other roles: see adaptive.py
CURIOUS_EPSILON = 0.02
TEMPERATURES = 0.01, 0.3  # the least and the most, as shares of the best value
GOLDEN_RATIO = (1 + 5**0.5) / 2


def takes_turn(turn: Array, share: float) -> Array:
    """Which new episodes are curious, from the turns that give them their roles."""
    return (turn >= FIRST_TURN) & (turn < FIRST_TURN + share)


def perturbed(q: Array, rng: Rng) -> Array:
    """Boltzmann exploration, by Gumbel noise: greedy play would loop where values are close.

    Each environment has its own temperature, since a long exact sequence needs a low one.
    """
    least, most = TEMPERATURES
    share = least * (most / least) ** (np.arange(len(q)) * GOLDEN_RATIO % 1)
    return q + (share * np.abs(q.max(1)))[:, None] * rng.gumbel(size=q.shape)
