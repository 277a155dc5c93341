"""The gradient of an agent's loss over a batch of sequences: one compiled TensorFlow call."""

import math
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from core import Array
from memorylab.deep.replay import Batch
from memorylab.layers import Tensor
from memorylab.layers.sketch import Shapes
from memorylab.layers.startup import compiling_quickly, silenced, tf
from memorylab.layers.tensorflow_net import TensorFlowNet, rows
from memorylab.settings import NetworkSettings

Layout = tuple[tuple[tuple[int, ...], str], ...]  # the shape and kind of each array


class Result(NamedTuple):
    gradient: Array  # flat, as the weights are
    loss: Array
    values: Array  # [T - 1, B], what the network made of each move
    targets: Array  # [T - 1, B], and what it should have


def unpack(flat: Tensor, layout: Layout) -> list[Tensor]:
    types = {"f": tf.float32, "i": tf.int32, "b": tf.bool}
    pieces = tf.split(flat, [math.prod(shape) for shape, _ in layout])
    return [
        tf.cast(tf.reshape(piece, shape), types[kind])
        for piece, (shape, kind) in zip(pieces, layout, strict=True)
    ]


@lru_cache(maxsize=8)
def compiled(
    algorithm: Any, settings: NetworkSettings, shapes: Shapes, layout: Layout
) -> Callable[[Tensor], Tensor]:
    """It depends on nothing but these arguments, so the seeds of a sweep share one."""

    def run(flat: Tensor, batch: Batch, seed: Tensor = None) -> Any:
        """The network's outputs, each [T, B, ...]."""
        pieces = map(tf.reshape, tf.split(flat, shapes.sizes), shapes.shapes)
        weights = dict(zip(shapes.names, pieces, strict=True))
        net = TensorFlowNet(
            settings, batch.legal.shape[-1], weights, batch.memory, batch.first, seed
        )

        def in_sequences(output: Any) -> Any:
            if callable(output):
                return lambda action: in_sequences(output(rows(action)))
            return tf.reshape(output, (*batch.first.shape, -1))

        return tf.nest.map_structure(in_sequences, algorithm.network(net, rows(batch.inputs)))

    def gradient(packed: Tensor) -> Tensor:
        weights, target_weights, seed, *arrays = unpack(packed, layout)
        batch = Batch(*arrays)
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(weights)
            learning = run(weights, batch, tf.stack([seed, 0]) if settings.dropout else None)
        # Targets are made off the tape: they are held still while the network moves toward them.
        online = run(weights, batch) if settings.dropout else learning
        target = run(target_weights, batch) if settings.target_network else online
        targets = algorithm.targets(settings, batch, online, target)
        with tape:
            loss, values = algorithm.loss(settings, batch, learning, targets)
        results = tape.gradient(loss, weights), loss, values, targets
        return tf.concat([tf.reshape(result, [-1]) for result in results], 0)

    xla = sys.platform == "linux" if settings.xla is None else settings.xla
    size = sum(math.prod(shape) for shape, _ in layout)
    function = tf.function(gradient, jit_compile=xla, autograph=False)
    concrete = function.get_concrete_function(tf.TensorSpec([size]))
    # The first call starts TensorFlow and XLA, which announce themselves.
    with silenced(), compiling_quickly():
        concrete(tf.zeros(size))
    return concrete


def compute(
    algorithm: Any,
    settings: NetworkSettings,
    shapes: Shapes,
    weights: Array,
    target_weights: Array,
    batch: Batch,
    seed: int = 0,
) -> Result:
    """Arrays go in and out as one vector: TensorFlow spends 30 microseconds on each argument."""
    arrays = (
        weights,
        target_weights if settings.target_network else weights[:0],
        np.array(seed),
        *batch,
    )
    layout = tuple((array.shape, array.dtype.kind) for array in arrays)
    packed = np.concatenate([array.ravel() for array in arrays], dtype=np.float32)
    results = np.asarray(compiled(algorithm, settings, shapes, layout)(tf.constant(packed)))
    values, targets = results[len(weights) + 1 :].reshape(2, *batch.reward[:-1].shape)
    return Result(results[: len(weights)], results[len(weights)], values, targets)
