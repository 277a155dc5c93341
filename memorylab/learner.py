"""Base classes for your own networks, without and with memory. They learn as agt_qnet.py does."""

import math
from typing import Any

from agt_qnet import Agent as NetworkAgent
from memorylab.deep.replay import room_for
from memorylab.settings import RecurrentSettings

__all__ = ["NetworkAgent", "RecurrentAgent"]

FEWEST_SEQUENCES = 4
LONGEST_PLANNED = 12_000  # longer episodes get the same default settings
SHORTEST_SEQUENCE = 64  # unless no episode is that long


class RecurrentAgent(NetworkAgent):
    """For a network with a memory: it replays whole episodes."""

    kind = "recurrent"
    Settings = RecurrentSettings

    @classmethod
    def defaults(cls, episode_length: int, inputs: int) -> dict[str, Any]:
        """What a memory learns from is whole episodes, so most budgets count in those."""
        length = min(episode_length, LONGEST_PLANNED)
        batch_size = max(min(max(256, 16 * length), 1024), FEWEST_SEQUENCES * length)
        return {
            "steps": max(1_000_000, 6000 * length),
            "anneal_steps": max(300_000, 3000 * length),
            "eval_interval": 10_000 * math.ceil(length / 150),
            "replay_size": room_for(max(100_000, 1000 * length), inputs),
            "round_length": 10 * math.ceil(length / 200),
            "sequence_length": max(length, 2048),  # so that a gradient spans the episode
            "batch_size": batch_size,
            "train_interval": batch_size // (8 if length <= 200 else 4),
            "epsilon_start": 0.5,
            "epsilon_end": 0.2,
            "epsilon_spread": min(0.02, length**-2),  # some copies get through with no slip
            "ending_weight": max(1, (length // 1000) ** 2),  # or the other moves would drown it
            "hold": 4 * length,
            "last_action": True,  # having none also marks the start of an episode
        }

    def batch_shape(self, longest: int) -> tuple[int, int]:
        """Sequences hold the longest episode so far, rounded up to a power of 2 to compile less."""
        doubled = max(SHORTEST_SEQUENCE, 1 << (longest - 1).bit_length())
        length = min(doubled, self.inputs.horizon, self.settings.sequence_length)
        return max(self.settings.batch_size // length, FEWEST_SEQUENCES), length
