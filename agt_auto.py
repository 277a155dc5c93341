"""An agent that finds its own discount, for a task that nobody has tuned for.

It has a memory for each kind of need: a GRU tracks a running state, attention looks things up,
sums count, and notes keep what came of each action.

No one discount suits all tasks. Where each answer is paid at once, looking ahead only adds noise;
where a choice is paid much later, nothing else will do. So it learns several sets of Q-values on
one network, each with its own discount and length of credit. They take turns to play, and the one
that earns most leads: it plays most episodes, and it is the one that is graded.
"""

import math

import numpy as np

from agt_gru import cell
from core import Array
from memorylab.heads import Head, ManyHeadedAgent
from memorylab.layers import Net, Tensor, tally
from memorylab.layers.clock import Clock
from memorylab.settings import AutoSettings


class Agent(ManyHeadedAgent):
    @staticmethod
    def heads(settings: AutoSettings) -> list[Head]:
        return [
            Head(gamma=0, trace=0),  # the next reward alone
            Head(gamma=0.8, trace=0.8),  # the next few
            Head(settings.gamma, settings.trace, 0 if settings.cut_traces else math.inf),
            Head(1, 1, settings.trace_slack),  # all that really followed, up to a clear mistake
        ]

    @staticmethod
    def first_leader(rewards: Array) -> int:
        """The next reward alone can only guide play if rewards come often, and differ."""
        return 0 if np.mean(rewards != 0) > 0.2 and np.ptp(rewards) else 2

    @staticmethod
    def network(net: Net, x: Tensor) -> Tensor:
        settings = net.settings
        units, span = settings.memory_units, settings.attention_span
        features = net.encode(x)  # [N, F]
        h = net.recur(cell, net.join(features, x), gates=("keep", "reset", "new"))  # [N, M]
        plain = net.join(features, net.norm(h))
        rich = net.join(plain, net.remember(Clock(hands=12, slowest=4 * span), x))
        for _ in range(settings.attention_layers):
            found = net.attend(rich, settings.attention_heads, units, span)  # [N, M]
            rich = net.join(rich, net.norm(found))
        if settings.count_units:
            rich = net.join(rich, tally.counts(net, x, settings.count_units, settings.usual_length))
        notes = tally.notes(net, x, features, settings.action_notes)  # each [N, A]
        if net.actions <= 64:  # with more, they would be most of the network
            rich = net.join(rich, *notes)
        # A shortcut serves inputs that speak of one action each, as a board's cells do.
        if settings.input_shortcut:
            notes.append(net.dense("shortcut", x, net.actions, gain=0.3))
        if not settings.far_layers:
            return net.head(rich, 4, notes)

        # Heads that look far ahead have noisy targets, and `rich` would let them learn the noise by
        # heart. So they get the GRU, the time, and the first head's forecast of each reward.
        near = net.head(rich, 2, notes)  # [N, 2 A]
        forecast = net.frozen(near[:, : net.actions])
        plain = net.join(plain, tally.elapsed(net, x, settings.usual_length))
        far = net.head(plain, 2, [forecast], settings.far_layers, name="far.")
        return net.join(near, far)  # [N, heads * A]
