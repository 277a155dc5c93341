"""Runs one step of a network in NumPy, which for a small batch is faster than TensorFlow."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from core import Array
from memorylab.layers import (
    LAG_GAIN,
    LAGS,
    NORM_EPSILON,
    AttentionShape,
    Blueprint,
    Draw,
    Memory,
    Net,
    attention,
)
from memorylab.layers.layout import patches_in


class Unchanging(np.ndarray):
    """As in TensorFlow, `x += y` makes a new array, and other names for x keep the old one."""

    __array_priority__ = 1
    __iadd__, __isub__ = np.ndarray.__add__, np.ndarray.__sub__  # type: ignore[assignment]
    __imul__, __itruediv__ = np.ndarray.__mul__, np.ndarray.__truediv__  # type: ignore[assignment]
    __ipow__ = np.ndarray.__pow__  # type: ignore[assignment]


class NumpyNet(Net):
    def __init__(self, blueprint: Blueprint, weights: dict[str, Array], memory: Array):
        """`memory` [N, M] has the states of all memories side by side, and is written into.

        With a first axis of N on all the weights, each row has its own.
        """
        super().__init__(blueprint)
        self.weights, self.unread = weights, memory

    def next_state(self, size: int) -> Array:
        state, self.unread = self.unread[:, :size], self.unread[:, size:]
        return state

    def dense(
        self, name: str, x: Array, units: int, gain: float = 1, bias: bool | Draw = True
    ) -> Array:
        w = self.weights[self.prefix + name]
        y = np.dot(x, w) if w.ndim == 2 else (x[:, None] @ w)[:, 0]
        if bias:
            y += self.weights[f"{self.prefix}{name}.bias"]
        return y

    def convolve(
        self, name: str, x: Array, filters: int, size: int, stride: int = 1, margin: int = 0
    ) -> Array:
        (height, width), (down, across) = patches_in(x.shape[1:3], size, stride, margin)
        if any(down + across):
            x = np.pad(x, [[0, 0], down, across, [0, 0]])
        patches = sliding_window_view(x, (size, size), (1, 2))[:, ::stride, ::stride]
        patches = np.moveaxis(patches, 3, -1).reshape(len(x), height * width, -1)
        w, b = (self.weights[self.prefix + key] for key in (name, f"{name}.bias"))
        return (patches @ w + b[..., None, :]).reshape(len(x), height, width, filters)

    def pool(self, x: Array) -> Array:
        return x.max((1, 2))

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
        # Faster than mean() on short rows.
        return np.einsum("...j->...", x)[..., None] / x.shape[-1]

    def max(self, x: Array) -> Array:
        return x.max(1, keepdims=True)

    def join(self, *parts: Array) -> Array:
        return np.concatenate(parts, axis=-1)

    def reshape(self, x: Array, *shape: int) -> Array:
        return x.reshape(len(x), *shape)

    def matvec(self, matrix: Array, v: Array) -> Array:
        return (matrix.reshape(len(v), -1, v.shape[1]) @ v[..., None])[..., 0]

    def vecmat(self, u: Array, matrix: Array) -> Array:
        return (u[:, None] @ matrix.reshape(*u.shape, -1))[:, 0]

    def carry(self, memory: Memory, x: Array) -> Array:
        state = self.next_state(memory.size)
        output, state[:] = self.stored_step(memory, x, state.copy())
        return output

    def look_back(self, shape: AttentionShape, qkv: Array) -> Array:
        bias = LAG_GAIN * self.weights[self.prefix + LAGS].reshape(-1, shape.heads, shape.span)
        return attention.step(shape, qkv, bias, self.next_state(shape.size))
