"""What each Q-value should have been, and the loss for missing it. Time is the first axis."""

from memorylab.layers import Tensor
from memorylab.layers.startup import tf


def pick(q: Tensor, action: Tensor) -> Tensor:
    """Q(s, a) for one action in each row."""
    return tf.reduce_sum(q * tf.one_hot(tf.cast(action, tf.int32), q.shape[-1]), -1)


def best_action(q: Tensor, legal: Tensor) -> Tensor:
    return tf.argmax(tf.where(legal, q, q.dtype.min), -1, tf.int32)


def lambda_returns(
    reward: Tensor, discount: Tensor, next_value: Tensor, trace: Tensor, n_step: int | None
) -> Tensor:
    """G[t] = r[t] + discount[t] * ((1 - trace[t]) * V[t + 1] + trace[t] * G[t + 1])

    With a trace of 0 this is the one-step target of Q-learning. The last step has no G[t + 1],
    and a target that has gathered `n_step` rewards takes no more: both end on V.
    """
    one_step = reward + discount * next_value
    own, onward = one_step - discount * trace * next_value, discount * trace
    if n_step is None or n_step >= reward.shape[0]:
        return tf.scan(lambda g, x: x[0] + x[1] * g, (own, onward), next_value[-1], reverse=True)

    def one_more(n: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
        return n + 1, own + onward * tf.concat([g[1:], next_value[-1:]], 0)

    return tf.while_loop(lambda n, _: n < n_step, one_more, (1, one_step))[1]


def huber(error: Tensor, threshold: Tensor) -> Tensor:
    """error^2 / 2 up to the threshold, and a straight line beyond it."""
    inner = tf.minimum(tf.abs(error), threshold)
    return inner * (tf.abs(error) - inner / 2)
