"""The default settings of a Q-network, from the length of a task's episodes."""

import math
from typing import Any

from memorylab.deep.replay import room_for
from memorylab.tasks.problem import Problem

MIN_SEQUENCES = 4  # in a batch
LONGEST_PLANNED = 12_000  # longer episodes get the same default settings


def q_network(task: Problem, remembers: bool) -> dict[str, Any]:
    length = min(task.episode_length, LONGEST_PLANNED)
    if not remembers:
        # In control tasks most actions are nearly as good as the best, so traces may pass them.
        is_control = not task.env and task.spaces.dtype.startswith("float")
        control = {"trace_slack": 0.1, "learning_rate": 0.004, "copies": 40} if is_control else {}
        return control | {
            "policy_lag": 1,
            "epsilon_start": 0.5,
            "epsilon_spread": 0.02,
            "hold": max(1, task.episode_length // 4),
            "replay_size": room_for(100_000, task.spaces),
        }
    # A memory learns from whole episodes, so most budgets count in those.
    batch_size = max(min(max(256, 16 * length), 1024), MIN_SEQUENCES * length)
    return {
        "steps": max(1_000_000, 6000 * length),
        "anneal_steps": max(300_000, 3000 * length),
        "eval_interval": 10_000 * math.ceil(length / 150),
        "replay_size": room_for(max(100_000, 1000 * length), task.spaces),
        "round_length": 10 * math.ceil(length / 200),
        "sequence_length": max(length, 2048),  # so that a gradient spans the episode
        "policy_lag": 1,
        "n_step": None,
        "batch_size": batch_size,
        "train_interval": batch_size // (8 if length <= 200 else 4),
        "epsilon_start": 0.5,
        "epsilon_end": 0.2,
        "epsilon_spread": min(0.02, length**-2),  # so some episodes have no random action
        "ending_weight": max(1, (length // 1000) ** 2),  # or the rest would outweigh the last step
        "hold": 4 * length,
        "last_action": True,  # having none also marks the start of an episode
    }
