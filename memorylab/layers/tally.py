"""Memories that only add up, and so forget nothing however long the episode is."""

from typing import Any

from memorylab.layers import Memory, Net, Tensor
from memorylab.layers.startup import tf


class Sum(Memory):
    """Of its inputs in the episode so far."""

    is_recurrent = False

    def __init__(self, size: int, name: str = "") -> None:
        self.size, self.name = size, name

    def step(self, net: Net, x: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
        total = total + x
        return total, total

    def sequence(self, net: Net, x: Any, state: Any, begins: Any) -> Any:
        """Its gradient is such a sum too, from the episode's end backwards."""
        goes_on = 1 - tf.cast(begins, tf.float32)[..., None]  # [T, B, 1]

        def add(total: Any, now: Any) -> Any:
            return total * now[1] + now[0]

        def gradient(d_totals: Any) -> Any:
            steps = d_totals, tf.roll(goes_on, -1, 0)
            return tf.scan(add, steps, tf.zeros_like(state), reverse=True)

        return tf.custom_gradient(lambda x: (tf.scan(add, (x, goes_on), state), gradient))(x)


def counts(net: Net, units: int, steps: int) -> Tensor:
    """Learned mixtures of what is seen, summed over an episode of about so many steps: [N, units].

    Inputs have a standard deviation of 1, so their sums have one of sqrt(steps). A cue that shows
    once is about that large by itself. Sums that drift far beyond it are squashed.
    """
    seen = net.embed(net.x) if net.blueprint.encoder else net.input("all_observations")
    total = net.remember(Sum(units, "counts"), net.dense("count", seen, units))
    return 4 * net.tanh(total / (4 * steps**0.5))


def elapsed(net: Net, x: Tensor, steps: int) -> Tensor:
    """The time so far, on two scales, since good play may last far longer than `steps`: [N, 2]."""
    time = net.remember(Sum(1, "time"), 0 * x[:, :1] + 1) / steps
    return 4 * net.tanh(net.join(time / 2, time / 16))
