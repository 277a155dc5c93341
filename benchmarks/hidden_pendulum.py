"""Pendulum with its velocity hidden: the task hidden_pendulum:HiddenPendulum-v0."""

from typing import Any

import gymnasium
from gymnasium.wrappers import TransformObservation


def make(**arguments: Any) -> gymnasium.Env[Any, Any]:
    pendulum = gymnasium.make("Pendulum-v1", **arguments).unwrapped
    return TransformObservation(pendulum, lambda seen: seen[:2], gymnasium.spaces.Box(-1, 1, (2,)))


gymnasium.register("HiddenPendulum-v0", make, max_episode_steps=200)
