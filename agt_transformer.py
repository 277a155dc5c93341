"""A Q-network that looks back with attention (Vaswani et al. 2017).

It does not squeeze the past into a few numbers. Each step leaves a key and a value, and a later
step sends a query:

    found[t] = sum over s <= t of softmax(query[t] . key[s] + bias[t - s]) * value[s]

So it can look up a step by what was seen there, or by how long ago it was. It sees the latest
`attention_span` steps, and each further layer reaches as far again.
"""

from typing import Any

from memorylab.layers import Net, Tensor
from memorylab.layers.clock import Clock
from memorylab.learner import RecurrentAgent
from memorylab.settings import AttentionSettings


def body(net: Net, x: Tensor) -> Tensor:
    settings = net.settings
    time = net.remember(Clock(hands=12, slowest=4 * settings.attention_span), x)  # [N, 24]
    features = net.join(net.encode(x), time)  # [N, F]
    for _ in range(settings.attention_layers):
        found = net.attend(
            features, settings.attention_heads, settings.memory_units, settings.attention_span
        )
        features = net.join(features, net.norm(found))  # [N, F + M]
    return features


class Agent(RecurrentAgent):
    Settings = AttentionSettings

    @classmethod
    def defaults(cls, episode_length: int, inputs: int) -> dict[str, Any]:
        span = min(episode_length + 1, AttentionSettings.model_fields["attention_span"].default)
        return super().defaults(episode_length, inputs) | {"attention_span": span}

    @staticmethod
    def network(net: Net, x: Tensor) -> Tensor:
        return net.head(body(net, x))  # [N, A]
