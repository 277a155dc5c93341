"""Where each part of the inputs lies among a network's columns, and patches in an image."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from core import Array


class Image(NamedTuple):
    """Planes that are stacked along the channels: such as colours, code flags, or frames."""

    height: int
    width: int
    planes: tuple[tuple[int, int], ...]  # the first column and the channels of each

    @property
    def columns(self) -> list[slice]:
        return [slice(first, first + self.height * self.width * n) for first, n in self.planes]


class Layout(NamedTuple):
    """Of the columns that a network reads."""

    width: int
    parts: tuple[tuple[str, int, tuple[int, ...]], ...]  # the name, first column and shape of each
    images: tuple[Image, ...] = ()
    action_levels: tuple[int, ...] = ()  # how many values each number in a discrete action has

    @property
    def vectors(self) -> list[slice]:
        """The columns that are in no image."""
        taken = sorted((c.start, c.stop) for image in self.images for c in image.columns)
        around = pairwise([(0, 0), *taken, (self.width, 0)])
        return [slice(end, start) for (_, end), (start, _) in around if end < start]


def runs_of(mask: Array) -> list[slice]:
    """The stretches over which a vector does not change."""
    edges = [0, *(np.flatnonzero(mask[1:] != mask[:-1]) + 1).tolist(), len(mask)]
    return [slice(*pair) for pair in pairwise(edges)]


def patches_in(
    sides: Sequence[int], size: int, stride: int, margin: int = 0
) -> tuple[list[int], list[list[int]]]:
    """For each side of an image: the patches that cover it, and the zeros before and after it."""
    counts = [max(math.ceil((side + 2 * margin - size) / stride), 0) + 1 for side in sides]
    covered = [(count - 1) * stride + size for count in counts]
    return counts, [[margin, n - side - margin] for n, side in zip(covered, sides, strict=True)]
