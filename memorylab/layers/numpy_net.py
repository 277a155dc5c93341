"""Runs one step of a network in NumPy, which for a small batch is faster than TensorFlow."""

from typing import Any

import numpy as np

from core import Array
from memorylab.layers import NORM_EPSILON, Draw, Memory, Net


class Unchanging(np.ndarray):
    """As in TensorFlow, `x += y` makes a new array, and other names for x keep the old one."""

    __array_priority__ = 1
    __iadd__, __isub__ = np.ndarray.__add__, np.ndarray.__sub__  # type: ignore[assignment]
    __imul__, __itruediv__ = np.ndarray.__mul__, np.ndarray.__truediv__  # type: ignore[assignment]


class NumpyNet(Net):
    def __init__(self, settings: Any, actions: int, weights: dict[str, Array], memory: Array):
        """`memory` [N, M] has the states of all memories, side by side."""
        super().__init__(settings, actions)
        self.weights, self.unread = weights, memory
        self.states: list[Array] = []

    def next_memory(self) -> Array:
        """Once the network has run."""
        if not self.states:
            return self.unread
        memory = self.states[0] if len(self.states) == 1 else self.join(*self.states)
        return memory.astype(np.float32, copy=False)

    def dense(
        self, name: str, x: Array, units: int, gain: float = 1, bias: bool | Draw = True
    ) -> Array:
        y = np.dot(x, self.weights[self.prefix + name])
        if bias:
            y += self.weights[f"{self.prefix}{name}.bias"]
        return y

    def activate(self, function: str, x: Array) -> Array:
        if function == "relu":
            return np.maximum(x, 0)
        if function == "sigmoid":  # 1 / (1 + exp(-x)), in a form that cannot overflow
            return 0.5 + 0.5 * np.tanh(0.5 * x)
        if function == "elu":
            return np.maximum(x, np.expm1(np.minimum(x, 0)))
        if function == "softmax":
            x = np.exp(x - self.max(x))
            return x / x.sum(1, keepdims=True)
        return np.tanh(x) if function == "tanh" else np.exp(x)

    def norm(self, x: Array) -> Array:
        x = x - self.mean(x)
        x *= (np.einsum("ij,ij->i", x, x)[:, None] / x.shape[1] + NORM_EPSILON) ** -0.5
        return x

    def mean(self, x: Array) -> Array:
        return np.einsum("ij->i", x)[:, None] / x.shape[1]  # einsum beats mean() on short rows

    def max(self, x: Array) -> Array:
        return x.max(1, keepdims=True)

    def join(self, *parts: Array) -> Array:
        return np.concatenate(parts, axis=1)

    def carry(self, memory: Memory, x: Array) -> Array:
        state, self.unread = self.unread[:, : memory.size], self.unread[:, memory.size :]
        output, state = self.stored_step(memory, x, state)
        self.states.append(state)
        return output
