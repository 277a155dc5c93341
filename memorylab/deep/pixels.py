"""Keeps images as bytes, from the replay buffer until they are inside the update's graph."""

from typing import NamedTuple

import numpy as np

from core import Array
from memorylab.layers import Tensor
from memorylab.layers.layout import runs_of
from memorylab.layers.startup import tf
from memorylab.tasks.inputs import Encoded, Inputs


class Pixels(NamedTuple):
    """Where they are in a row of inputs."""

    runs: tuple[tuple[slice, bool], ...]  # each stretch of a row, and whether it is bytes
    blocks: tuple[slice | Encoded, ...]  # as in `Inputs`

    @classmethod
    def of(cls, inputs: Inputs) -> "Pixels | None":
        is_byte = inputs.is_in(inputs.spaces.in_bytes)
        runs = tuple((run, bool(is_byte[run.start])) for run in runs_of(is_byte))
        return cls(runs, inputs.blocks) if is_byte.any() else None

    def split(self, rows: Array) -> dict[str, Array]:
        """The bytes, and the other inputs."""
        pixels, others = ([rows[..., r] for r, kind in self.runs if kind == k] for k in (1, 0))
        return {
            "pixels": np.concatenate(pixels, -1, dtype=np.uint8, casting="unsafe"),
            "inputs": np.concatenate([rows[..., :0], *others], -1),
        }

    def one_hot(self, pixels: Tensor, others: Tensor) -> Tensor:
        """What a network reads, of the rows that were `split`."""
        unread, pieces = [others, pixels], []
        for run, is_bytes in self.runs:
            piece, unread[is_bytes] = tf.split(unread[is_bytes], [run.stop - run.start, -1], -1)
            pieces.append(tf.cast(piece, tf.float32))
        return one_hot_in_graph(self.blocks, tf.concat(pieces, -1))


def one_hot_in_graph(blocks: tuple[slice | Encoded, ...], rows: Tensor) -> Tensor:
    """`Inputs.one_hot` in TensorFlow."""

    def columns(block: slice | Encoded) -> Tensor:
        if isinstance(block, slice):
            return rows[..., block]
        repeated = tf.gather(rows, block.source, axis=len(rows.shape) - 1)
        return tf.where(block.is_flag, tf.cast(repeated == block.value, tf.float32), repeated)

    return tf.concat([*map(columns, blocks)], -1)
