"""The gradient of an agent's loss over a batch of sequences, traced as one TensorFlow graph."""

import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from core import Array
from memorylab.deep import programs
from memorylab.deep.pixels import Pixels
from memorylab.deep.replay import Batch
from memorylab.layers import Blueprint, Tensor
from memorylab.layers.startup import tf
from memorylab.layers.tensorflow_net import TensorFlowNet, rows
from memorylab.runtime.session import Program
from memorylab.runtime.shapes import Shapes

Signature = tuple[tuple[str, tuple[int, ...], str], ...]  # each array's name, shape and kind


class Result(NamedTuple):
    gradient: Array  # flat, as the weights are
    loss: Array
    values: Array  # [T - 1, B], the network's value of each transition
    targets: Array  # [T - 1, B], and what that should have been


def pack(batch: Batch, seed: int) -> tuple[Signature, Array]:
    """A batch goes to the graph as one vector, which costs least to send."""
    arrays = {"seed": np.array(seed), **batch._asdict()}
    arrays |= arrays.pop("extras")
    kinds = {name: "bytes" if name == "pixels" else x.dtype.kind for name, x in arrays.items()}
    signature = tuple((name, x.shape, kinds[name]) for name, x in arrays.items())
    if (pixels := arrays.get("pixels")) is not None:  # four to a float, bit for bit
        arrays["pixels"] = np.pad(pixels.ravel(), (0, -pixels.size % 4)).view(np.float32)
    return signature, np.concatenate([x.ravel() for x in arrays.values()], dtype=np.float32)


def unpack(signature: Signature, packed: Tensor) -> dict[str, Tensor]:
    types = {"f": tf.float32, "i": tf.int32, "b": tf.bool, "bytes": tf.uint8}
    arrays, pieces = {}, tf.split(packed, sizes_in(signature))
    for piece, (name, shape, kind) in zip(pieces, signature, strict=True):
        if kind == "bytes":
            piece = tf.reshape(tf.bitcast(piece, tf.uint8), [-1])[: math.prod(shape)]
        arrays[name] = tf.cast(tf.reshape(piece, shape), types[kind])
    return arrays


def sizes_in(signature: Signature) -> list[int]:
    return [-(-math.prod(shape) // (4 if kind == "bytes" else 1)) for _, shape, kind in signature]


class Gradient(NamedTuple):
    """Of a network's `loss` against its `targets`. Those are as in agt_qnet.py."""

    blueprint: Blueprint  # with no settings: `trace` is given those
    shapes: Shapes
    targets: Callable[..., Tensor]
    loss: Callable[..., tuple[Tensor, Tensor]]
    pixels: Pixels | None = None
    # For the blueprint's auxiliary output: (settings, batch, online output, target output) -> loss
    auxiliary_loss: Callable[..., Tensor] | None = None

    def trace(self, settings: Any, signature: Signature) -> Program:
        """From the online weights, the target weights and a packed batch, to a flat `Result`."""
        count, own = sum(self.shapes.sizes), self.blueprint._replace(settings=settings)
        weights = ("online", (count,), "f"), ("target", (count * settings.target_network,), "f")
        signature = *weights, *signature

        def on_one_vector(packed: Tensor) -> Tensor:
            arrays = unpack(signature, packed)
            if self.pixels:
                x = self.pixels.one_hot(arrays.pop("pixels"), arrays["inputs"])
                arrays["inputs"] = (x - arrays.pop("shift")) * arrays.pop("gain")
            online, target, seed = (arrays.pop(name) for name in ("online", "target", "seed"))
            batch = Batch(**{name: arrays.pop(name) for name in Batch._fields[:-1]}, extras=arrays)
            results = self._replace(blueprint=own).in_tensorflow(online, target, batch, seed)
            return tf.concat([tf.reshape(result, [-1]) for result in results], 0)

        xla = sys.platform == "linux" if settings.xla is None else settings.xla
        return programs.as_program(on_one_vector, sum(sizes_in(signature)), xla)

    def in_tensorflow(self, online: Tensor, target: Tensor, batch: Batch, seed: Tensor) -> Result:
        settings = self.blueprint.settings
        learning = self.forward(online, batch, tf.stack([seed, 0]) if settings.dropout else None)
        steady = self.forward(online, batch) if settings.dropout else learning
        slow = self.forward(target, batch) if target.shape[0] else steady
        # Targets get no gradient: they are held still while the network moves toward them.
        targets = tf.stop_gradient(self.targets(settings, batch, steady[0], slow[0]))
        loss, values = self.loss(settings, batch, learning[0], targets)
        total = loss
        if self.auxiliary_loss:
            total += self.auxiliary_loss(settings, batch, learning[1], slow[1])
        # A GradientTape would also trace the gradients of loops that need none, at twice the cost.
        return Result(tf.gradients(total, online)[0], loss, values, targets)

    def forward(self, flat: Tensor, batch: Batch, seed: Tensor = None) -> Any:
        """The network's outputs, each [T, B, ...], and its auxiliary one."""
        pieces = map(tf.reshape, tf.split(flat, self.shapes.sizes), self.shapes.shapes)
        weights = dict(zip(self.shapes.names, pieces, strict=True))
        net = TensorFlowNet(self.blueprint, weights, batch.memory, batch.first, seed)

        def in_sequences(output: Any) -> Any:
            if callable(output):
                return lambda action: in_sequences(output(rows(action)))
            return tf.reshape(output, (*batch.first.shape, -1))

        outputs = net.run(rows(batch.inputs), rows(batch.extras["last_action"]))
        extra = self.blueprint.auxiliary
        return tf.nest.map_structure(in_sequences, (outputs, extra(net) if extra else ()))
