"""An agent that finds its own discount, for a task that nobody has tuned for.

Its memory is a GRU, which counts and tracks, with attention beside it, which looks things up.

No one discount suits all tasks. Where each answer is paid at once, looking ahead only adds noise;
where a choice is paid much later, nothing else will do. So it learns several sets of Q-values on
one network, each with its own discount and length of credit. They take turns to play, and the one
that earns most leads: it plays most episodes, and it is the one that is graded.
"""

from typing import Any

import numpy as np

from agt_gru import cell
from core import Array
from memorylab.heads import Head, ManyHeadedAgent
from memorylab.layers import Net, Tensor
from memorylab.layers.clock import Clock
from memorylab.settings import AttentionSettings


class Agent(ManyHeadedAgent):
    Settings = AttentionSettings

    @staticmethod
    def heads(settings: AttentionSettings) -> list[Head]:
        return [
            Head(gamma=0, trace=0, cut_traces=True),  # the next reward alone
            Head(gamma=0.8, trace=0.8, cut_traces=True),  # the next few
            Head(settings.gamma, settings.trace, settings.cut_traces),
            Head(gamma=1, trace=1, cut_traces=False),  # all that really followed (Monte Carlo)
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
        time = net.remember(Clock(hands=12, slowest=4 * span), x)  # [N, 24]
        features = net.join(features, net.norm(h), time)
        for _ in range(settings.attention_layers):
            found = net.attend(features, settings.attention_heads, units, span)  # [N, M]
            features = net.join(features, net.norm(found))
        return net.head(features, sets=len(Agent.heads(settings)))  # [N, heads * A]

    @classmethod
    def defaults(cls, episode_length: int, inputs: int) -> dict[str, Any]:
        usual = super().defaults(episode_length, inputs)
        batch_size = max(1024, usual["batch_size"])
        return usual | {
            "steps": max(1_500_000, usual["steps"]),
            "anneal_steps": max(1_000_000, usual["anneal_steps"]),
            "stop_when_flat": True,
            "copies": 40,
            "epsilon_start": 0.7,
            "epsilon_end": 0.1,
            "epsilon_spread": 1 / episode_length,
            "learning_rate": 0.005,
            "head_layers": (128,),
            "dueling": None,
            "batch_size": batch_size,
            "train_interval": batch_size // 4,
            "target_network": False,
            "short_memories": 0.5,
            # Attention costs time for each step that it sees, so in long episodes it sees few.
            "attention_span": episode_length + 1 if episode_length < 256 else 32,
        }
