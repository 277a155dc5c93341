"""A network as a TensorFlow.js layers model: one step of (inputs, memory) -> (Q-values, memory).

Only stock layers are used, so `tf.loadLayersModel` needs no code of ours. Its own GRU layer
computes another variant of the cell, so cells are spelled out in Dense, Add and Multiply.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from core import Array
from memorylab.layers import NORM_EPSILON, Cell, Net
from memorylab.learner import NetworkAgent

WEIGHTS_FILE = "weights.bin"


@dataclass
class Node:
    """The output [N, width] of a layer."""

    net: "LayersNet"
    name: str
    width: int

    def __add__(self, other: "Node | float") -> "Node":
        if not isinstance(other, Node):
            return self.net.rescale(self, 1, other)
        return self.net.layer("Add", [self, other], max(self.width, other.width))

    def __mul__(self, other: "Node | float") -> "Node":
        if not isinstance(other, Node):
            return self.net.rescale(self, other, 0)
        return self.net.layer("Multiply", [self, other], self.width)

    def __sub__(self, other: "Node | float") -> "Node":
        return self + other * -1

    def __rsub__(self, other: float) -> "Node":
        return self.net.rescale(self, -1, other)

    __radd__, __rmul__ = __add__, __mul__


class LayersNet(Net):
    def __init__(self, agent: NetworkAgent) -> None:
        super().__init__(agent.settings, agent.inputs.actions)
        self.learned = agent.get_weights()["layers"]
        self.layers: list[dict[str, Any]] = []
        self.weights: dict[str, Array] = {}
        self.inputs = [self.source("inputs", agent.inputs.width)]
        self.memory: list[Node] = []  # the next memory, if there is one

    def layer(
        self,
        kind: str,
        inputs: Sequence[Node],
        width: int,
        weights: dict[str, Any] | None = None,
        **config: Any,
    ) -> Node:
        name = config.setdefault("name", f"{kind.lower()}_{len(self.layers)}")
        inbound = [[[node.name, 0, 0, {}] for node in inputs]] if inputs else []
        self.layers.append(
            {"name": name, "class_name": kind, "config": config, "inbound_nodes": inbound}
        )
        self.weights |= {
            f"{name}/{key}": np.asarray(values, "<f4") for key, values in (weights or {}).items()
        }
        return Node(self, name, width)

    def source(self, name: str, width: int) -> Node:
        return self.layer(
            "InputLayer", [], width, name=name, batch_input_shape=[None, width], dtype="float32"
        )

    def rescale(self, x: Node, gain: Any, offset: Any, shift: Any = 0, **config: Any) -> Node:
        """(x - shift) * gain + offset, which is what a trained batch normalisation does."""
        values = {"gamma": gain, "beta": offset, "moving_mean": shift, "moving_variance": 0.5}
        weights = {key: np.broadcast_to(value, x.width) for key, value in values.items()}
        return self.layer("BatchNormalization", [x], x.width, weights, epsilon=0.5, **config)

    def dense(self, name: str, x: Node, units: int) -> Node:
        weights = {
            "kernel": self.learned[name],
            "bias": self.learned.get(f"{name}.bias", np.zeros(units)),
        }
        return self.layer("Dense", [x], units, weights, units=units)

    def activate(self, function: str, x: Node) -> Node:
        return self.layer("Activation", [x], x.width, activation=function)

    def norm(self, x: Node) -> Node:
        weights = {"gamma": np.ones(x.width), "beta": np.zeros(x.width)}
        return self.layer("LayerNormalization", [x], x.width, weights, epsilon=NORM_EPSILON)

    def columns(self, x: Node, first: int, width: int) -> Node:
        image = self.layer("Reshape", [x], x.width, target_shape=[x.width, 1, 1])
        cropping = [[first, x.width - first - width], [0, 0]]
        return self.layer(
            "Flatten", [self.layer("Cropping2D", [image], width, cropping=cropping)], width
        )

    def split(self, x: Node, parts: int) -> Sequence[Node]:
        width = x.width // parts
        return [self.columns(x, part * width, width) for part in range(parts)]

    def join(self, *parts: Node) -> Node:
        return self.layer("Concatenate", parts, sum(part.width for part in parts), axis=-1)

    def recur(self, cell: Cell, x: Node, gates: Sequence[str], parts: int = 1) -> Node:
        units = self.settings.memory_units
        self.inputs.append(memory := self.source("memory", parts * units))
        recalled = self.dense("recall", self.columns(memory, 0, units), len(gates) * units)
        after = cell(self, self.dense("gates", x, len(gates) * units), recalled, memory)
        self.memory.append(self.rescale(after, 1, 0, name="next_memory"))
        return self.columns(after, 0, units)

    def duel(self, x: Node) -> Node:
        value, advantage = self.columns(x, 0, 1), self.columns(x, 1, self.actions)
        if self.settings.dueling != "naive":
            pool = (
                "GlobalMaxPooling1D" if self.settings.dueling == "max" else "GlobalAveragePooling1D"
            )
            column = self.layer(
                "Reshape", [advantage], self.actions, target_shape=[self.actions, 1]
            )
            value = value - self.layer(pool, [column], 1)
        return advantage + value


def convert(agent: NetworkAgent) -> tuple[dict[str, Any], bytes]:
    """The content of model.json, and of its weights file."""
    net = LayersNet(agent)
    q = agent.network(net, net.rescale(net.inputs[0], agent.gain, 0, agent.shift))
    outputs = [net.rescale(q, agent.scale, 0, name="q_values"), *net.memory]
    topology = {
        "name": "agent",
        "layers": net.layers,
        "input_layers": [[node.name, 0, 0] for node in net.inputs],
        "output_layers": [[node.name, 0, 0] for node in outputs],
    }
    listed = [
        {"name": name, "shape": w.shape, "dtype": "float32"} for name, w in net.weights.items()
    ]
    model = {
        "format": "layers-model",
        "generatedBy": "MemoryLab",
        "modelTopology": {"class_name": "Model", "config": topology},
        "weightsManifest": [{"paths": [WEIGHTS_FILE], "weights": listed}],
    }
    return model, b"".join(values.tobytes() for values in net.weights.values())
