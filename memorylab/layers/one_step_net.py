"""One step of a network in plain TensorFlow operations, for a converter to read."""

from typing import Any

import numpy as np

from core import Array
from memorylab.layers import LAG_GAIN, LAGS, AttentionShape, Blueprint, Memory, Tensor, attention
from memorylab.layers.tensorflow_net import TensorFlowNet


class OneStepNet(TensorFlowNet):
    """Its weights are constants. `memory` is [N, M], and `states` get the parts of the next."""

    def __init__(self, blueprint: Blueprint, weights: dict[str, Array], memory: Tensor) -> None:
        super().__init__(blueprint, weights, memory)
        self.states: list[Tensor] = []

    def linear(self, x: Tensor, kernel: Any, bias: Any = 0) -> Tensor:
        return x @ np.asarray(kernel, np.float32) + np.asarray(bias, np.float32)

    def carry(self, memory: Memory, x: Tensor) -> Tensor:
        output, state = self.stored_step(memory, x, self.next_state(memory.size))
        self.states.append(state)
        return output

    def look_back(self, shape: AttentionShape, qkv: Tensor) -> Tensor:
        bias = LAG_GAIN * self.weights[self.prefix + LAGS].reshape(shape.heads, shape.span)
        output, states = attention.in_layers(self, shape, qkv, bias, self.next_state(shape.size))
        self.states += states
        return output
