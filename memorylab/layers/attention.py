"""Causal attention over an episode's latest steps, in each backend that computes.

    output[t] = sum over s <= t of softmax(query[t] . key[s] + bias[t - s]) * value[s]

for each head, and for the latest `span` steps s only. So time and memory do not grow past that.
NumPy keeps the keys and values of those steps in a ring, with a count of the steps so far:
[count, keys [H, span, K], values [H, span, K]]. Step s is in slot s % span.
"""

from typing import Any

import numpy as np

from core import Array
from memorylab.layers import AttentionShape
from memorylab.layers.startup import tf

HIDDEN = -1e4  # added to a score, it leaves no weight


def next_count(count: Array, span: int) -> Array:
    """Once the ring is full, only the slot matters, so the count stays under 2 * span."""
    return np.where(count + 1 < 2 * span, count + 1, span)


def step(shape: AttentionShape, qkv: Array, bias: Array, state: Array) -> Array:
    """[N, H * K], from `qkv` [N, 3 * H * K] and `bias` [1 or N, H, span]. It changes `state`."""
    heads, width, span = shape
    n, count = len(qkv), state[:, 0].astype(int)
    query, key, value = qkv.reshape(n, 3, heads, width).swapaxes(0, 1)  # [N, H, K] each
    ring = state[:, 1:].reshape(n, 2, heads, span, width)
    rows, slot = np.arange(n), count % span
    ring[rows, 0, :, slot], ring[rows, 1, :, slot] = key, value
    state[:, 0] = next_count(count, span)

    used = min(count.max() + 1, span)
    lag = (count[:, None] - np.arange(used)) % span  # [N, S]
    scores = (ring[:, 0, :, :used] @ query[..., None])[..., 0]  # [N, H, S]
    biases = bias[rows[:, None] % len(bias), :, lag]  # [N, S, H]
    scores += np.where((lag <= count[:, None])[..., None], biases, HIDDEN).swapaxes(1, 2)
    weights = np.exp(scores - scores.max(2, keepdims=True))
    mixed = (weights[:, :, None] @ ring[:, 1, :, :used])[:, :, 0]  # [N, H, K]
    return (mixed / weights.sum(2, keepdims=True)).reshape(n, -1)


def in_layers(net: Any, shape: AttentionShape, qkv: Any, bias: Array, state: Any) -> Any:
    """`step` for the exports: its output, and the parts of its next state.

    No stock layer indexes, so all goes by a one-hot count. `net.linear` is x @ kernel + bias.
    """
    heads, width, span = shape
    counts, slots = np.arange(2 * span)[:, None], np.arange(span)
    distance = net.linear(state[:, :1], np.ones((1, 2 * span)), -counts[:, 0])
    count = net.relu(1 - net.relu(distance) - net.relu(-distance))  # [N, 2 * span]
    here = net.linear(count, counts % span == slots)  # [N, span]
    write, keep = net.reshape(here, span, 1), net.reshape(1 - here, span, 1)

    def written(ring: Any, new: Any) -> Any:
        return net.flatten(
            net.reshape(ring, span, width) * keep + net.reshape(new, 1, width) * write
        )

    parts, before = net.split(qkv, 3 * heads), net.split(state[:, 1:], 2 * heads)
    rings = [written(ring, new) for ring, new in zip(before, parts[heads:], strict=True)]
    lag, outputs = (counts - slots) % span, []
    for head in range(heads):
        scores = net.matvec(rings[head], parts[head])
        scores = scores + net.linear(count, np.where(lag <= counts, bias[head][lag], HIDDEN))
        outputs.append(net.vecmat(net.softmax(scores), rings[heads + head]))
    return net.join(*outputs), [net.linear(count, next_count(counts, span)), *rings]


def in_order(shape: AttentionShape, state: Any) -> tuple[Any, Any]:
    """A ring's keys and values [2, B, H, span, K], oldest first, and which exist: [B, span]."""
    heads, width, span = shape
    step = tf.cast(state[:, :1], tf.int32) - span + tf.range(span)  # [B, span]
    ring = tf.reshape(state[:, 1:], (-1, 2, heads, span, width))
    return tf.einsum("bts,bchsk->cbhtk", tf.one_hot(step % span, span), ring), step >= 0


def by_lag(bias: Any, queries: int, keys: int) -> Any:
    """[H, queries, keys]: bias[lag], where the last query and the last key are of one step.

    It is HIDDEN where the lag is below 0 or past the span. Rows of a tiled vector, cut one short,
    shift by one each, which spares a gather and its slow gradient.
    """
    heads, span = bias.shape
    length = keys + queries
    line = tf.pad(bias[:, ::-1], ((0, 0), (keys, queries)), constant_values=HIDDEN)[:, span:]
    skewed = tf.reshape(
        tf.tile(line, (1, queries))[:, : queries * (length - 1)], (heads, queries, -1)
    )
    return skewed[..., queries - 1 : queries - 1 + keys]


def sequence(shape: AttentionShape, qkv: Any, bias: Any, state: Any, begins: Any) -> Any:
    """All steps [T, B, H * K] in TensorFlow. With no `state`, each sequence begins an episode."""
    heads, width, span = shape
    steps, batch = begins.shape
    split = tf.transpose(tf.reshape(qkv, (steps, batch, 3, heads, width)), (2, 1, 3, 0, 4))
    query, key, value = tf.unstack(split)  # [B, H, T, K] each
    episode = tf.transpose(tf.cumsum(tf.cast(begins, tf.int32)))  # [B, T]

    def attend(query: Any, key: Any, value: Any, asking: Any, asked: Any) -> Any:
        """[..., H, queries, K]. `asking` and `asked` say which episode each step is in."""
        scores = tf.matmul(query, key, transpose_b=True) + by_lag(
            bias, *(x.shape[-2] for x in (query, key))
        )
        apart = asking[..., None, :, None] != asked[..., None, None, :]
        return tf.nn.softmax(tf.where(apart, 2 * HIDDEN, scores)) @ value

    if state is None and steps <= 2 * span:
        mixed = attend(query, key, value, episode, episode)
    else:
        # In blocks of `span` steps, each of which looks at itself and at the block before.
        blocks = -(-steps // span)
        if state is None:
            past, exists = tf.zeros((2, batch, heads, span, width)), tf.zeros((batch, span), bool)
        else:
            past, exists = in_order(shape, state)

        def in_blocks(x: Any) -> Any:
            """[B, H, steps, K] as [B, blocks, H, span, K]."""
            x = tf.pad(x, ((0, 0), (0, 0), (0, -x.shape[2] % span), (0, 0)))
            return tf.transpose(
                tf.reshape(x, (batch, heads, -1, span, x.shape[-1])), (0, 2, 1, 3, 4)
            )

        def with_block_before(before: Any, x: Any) -> Any:
            x = in_blocks(tf.concat([before, x], 2))
            return tf.concat([x[:, :-1], x[:, 1:]], 3)

        numbers = tf.concat([tf.where(exists, 0, -1), episode], 1)
        numbers = tf.reshape(tf.pad(numbers, ((0, 0), (0, -steps % span))), (batch, -1, span))
        asked = tf.concat([numbers[:, :-1], numbers[:, 1:]], 2)  # [B, blocks, 2 * span]
        keys, values = with_block_before(past[0], key), with_block_before(past[1], value)
        mixed = attend(in_blocks(query), keys, values, numbers[:, 1:], asked)
        mixed = tf.reshape(
            tf.transpose(mixed, (0, 2, 1, 3, 4)), (batch, heads, blocks * span, width)
        )
    return tf.reshape(tf.transpose(mixed[:, :, :steps], (2, 0, 1, 3)), (steps, batch, -1))
