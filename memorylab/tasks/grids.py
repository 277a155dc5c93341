"""Finds the images in an observation, and the categorical codes in its integer grids.

Codes, such as 5 for a key and 6 for a ball, are nearly equal as magnitudes, so a network also gets
a one-hot flag for each. It keeps the raw values, so nothing is lost if a code appears that the
first episodes lacked.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from core import Array
from memorylab.tasks.spaces import Spaces

MAX_CODES, MAX_FLAGS = 16, 8192
# The shortest side of an image. A small array of floats is more often a table of measurements.
MIN_SIDE, MIN_SIDE_OF_FLOATS = 5, 10


class Grid(NamedTuple):
    """An array's shape, as planes of [height, width, channels] that follow one another."""

    planes: int
    height: int
    width: int
    channels: int

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> "Grid":
        """Of three axes, the shorter outer one is the channel. Of four, the first is the frame."""
        if len(shape) == 2:
            return cls(1, shape[0], shape[1], 1)
        frames, (first, middle, last) = int(np.prod(shape[:-3])), shape[-3:]
        if last <= first:
            return cls(frames, first, middle, last)
        return cls(frames * first, middle, last, 1)


def flags_of(grid: Grid, numbers: Array) -> list[tuple[int, int]]:
    """(index, code) in the order [height, width, codes], from a sample of grids [N, size]."""
    by_place = np.arange(numbers.shape[1]).reshape(grid).transpose(1, 2, 0, 3)
    places = by_place.reshape(grid.height * grid.width, -1)  # [places, channels of all planes]
    pairs = []
    for channel, indices in enumerate(places.T):
        codes = np.unique(numbers[:, indices]).tolist()
        if len(codes) > MAX_CODES:
            continue
        if codes[-1] - codes[0] < MAX_CODES:  # the codes in between may come later
            codes = list(range(codes[0], codes[-1] + 1))
        if len(codes) > 2:  # or else the number itself is a flag
            pairs += [(channel, int(code)) for code in codes]
    if len(places) * len(pairs) > MAX_FLAGS:
        return []
    return [(int(place[channel]), code) for place in places for channel, code in pairs]


def with_grids(spaces: Spaces, space: Any, observations: Sequence[list[Array]]) -> Spaces:
    """`spaces` with its flags and images, from some observations of `space` that were `read`."""
    flags, images, in_bytes, offset = list[tuple[int, int]](), [], [], 0
    for index, seen in enumerate(zip(*observations, strict=True)):
        part, numbers = spaces.parts[index], np.array(seen)
        declared = functools.reduce(operator.getitem, part.path, space)
        if len(declared.shape) > 1 and len(set(part.levels)) <= 1:
            grid, is_float = Grid.of(declared.shape), declared.dtype.kind == "f"
            if not (part.levels or is_float) and numbers.dtype.kind in "iu":
                flags += [(offset + at, code) for at, code in flags_of(grid, numbers)]
            if min(grid.height, grid.width) >= (MIN_SIDE_OF_FLOATS if is_float else MIN_SIDE):
                images.append(index)
                if numbers.dtype in (np.uint8, bool) and not (part.levels or is_float):
                    in_bytes.append(index)
        offset += part.size
    if in_bytes and spaces.dtype not in ("int8", "int16"):  # float64 is too slow for so many
        spaces = spaces.replace(dtype="float32")
    return spaces.replace(flags=flags, images=images, in_bytes=in_bytes)
