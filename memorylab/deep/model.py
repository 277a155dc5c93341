"""A network with the scaling around it, as it plays in NumPy, however its weights are found."""

from collections.abc import Callable
from typing import Any

import numpy as np

from core import Array, Saved
from memorylab.deep.scaling import Scaling
from memorylab.layers import Blueprint, MemoryPart, Net, Network, Tensor, q_of
from memorylab.layers.numpy_net import NumpyNet, Unchanging
from memorylab.layers.sketch import Sketch
from memorylab.settings import LayerSettings
from memorylab.settings.errors import Mistake
from memorylab.tasks.inputs import Inputs

MAX_WEIGHTS = 20_000_000
# Settings that only a network's own code reads, so that each network has those that it does.
OF_THE_NETWORK = """layers head_layers activation layer_norm dropout dueling memory_units
    memory_span short_memories attention_span attention_layers attention_heads"""


class Model:
    """With several `heads`, the network gives a set of Q-values for each, side by side."""

    def __init__(
        self,
        network: Network,
        memory: MemoryPart | None,
        settings: LayerSettings,
        inputs: Inputs,
        heads: int = 1,
        optional: bool = False,
        auxiliary: Callable[[Net], Tensor] | None = None,
    ) -> None:
        """A network that does not call `net.memory` gets `memory` in front, unless `optional`."""
        self.inputs, self.heads = inputs, heads
        parts: Any = {"encoder": inputs.encoder, "auxiliary": auxiliary}
        self.blueprint = Blueprint(
            network, memory, inputs.layout, inputs.actions, settings, **parts
        )
        self.sketch = Sketch(self.blueprint, heads)
        if memory and not (optional or self.sketch.reads_memory):
            self.blueprint = self.blueprint._replace(memory_first=True)
            self.sketch = Sketch(self.blueprint, heads)
        self.shapes = self.sketch.shapes
        if sum(self.shapes.sizes) > MAX_WEIGHTS:
            raise Mistake(
                f"the network, on {inputs.width:,} inputs, is over the limit of "
                f"{MAX_WEIGHTS:,} weights: shrink its layers"
            )
        self.scaling = Scaling(inputs, heads, by_channel=self.sketch.embedded is not None)

    def unused(self) -> dict[str, str]:
        unread = set(OF_THE_NETWORK.split()) - self.sketch.settings_read()
        if self.blueprint.encoder and self.sketch.embedded is None:
            unread.add("encoder")
        return dict.fromkeys(unread, "this agent's network does not read it")

    def last_action(self, inputs: Array) -> Array:
        """Unscaled: [..., A], or [..., 0] if the network does not ask for it."""
        return self.inputs.action_in(inputs) if self.sketch.reads_last_action else inputs[..., :0]

    def run(self, weights: dict[str, Array], inputs: Array, memory: Array) -> tuple[Any, Net]:
        """All that the network returns, and the net that ran it. It changes `memory`."""
        x, last_action = self.scaling.scaled(inputs), self.last_action(inputs)
        if self.sketch.writes_in_place:  # such arrays are slower, so only these networks get them
            x, last_action, memory = (each.view(Unchanging) for each in (x, last_action, memory))
        net = NumpyNet(self.blueprint, weights, memory)
        return net.run(x, last_action), net

    def output(self, weights: dict[str, Array], inputs: Array, memory: Array) -> Array:
        """Its first output: its Q-values, in the network's own units, or its action."""
        return np.asarray(q_of(self.run(weights, inputs, memory)[0]))

    def exported(self, weights: Saved, own_units: bool = True) -> tuple[Blueprint, Saved]:
        """With one output: the leading head's values, or an action, in the task's `own_units`."""
        spaces, network, head = self.inputs.spaces, self.blueprint.network, weights.get("leader", 0)

        def one_output(net: Net, x: Tensor) -> Tensor:
            output = net.split(q_of(network(net, x)), self.heads)[head]
            ranges = own_units and spaces.continuous and spaces.ranges
            return ranges.rescale(output) if ranges else output

        scale = 1 if spaces.continuous else np.ravel(weights["scale"])[head]
        return self.blueprint._replace(network=one_output), weights | {"scale": scale}

    def flat(self, layers: dict[str, Array]) -> Array:
        """Saved weights as one vector."""
        saved = {name: layer.shape for name, layer in layers.items()}
        ours = dict(zip(self.shapes.names, self.shapes.shapes, strict=True))
        if odd := [name for name in saved | ours if saved.get(name) != ours.get(name)]:
            raise Mistake(
                f"the run has the weights {odd[0]!r} as {saved.get(odd[0])}, and the network as "
                f"{ours.get(odd[0])}: restore the agent's file and settings, or start again with L"
            )
        return np.concatenate([layers[name].ravel() for name in ours], dtype=np.float32)
