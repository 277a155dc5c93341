"""Offers our tasks to other libraries, as Gymnasium environments named MemoryLab/<task>-v0."""

import enum
from typing import Any

import gymnasium
import numpy as np

from core import Array, Env, take
from memorylab.settings import config

STARTS_AT_ONCE = 64


class GymnasiumEnv(gymnasium.Env[Any, Any]):
    """A batch of one. Keyword arguments change the task's settings."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}

    def __init__(self, task: Env, render_mode: str | None = None, **settings: Any) -> None:
        self.task = self.rules = config.change(task, settings)
        self.render_mode = render_mode
        self.observation_space = self.task.observation_space
        self.action_space = gymnasium.spaces.Discrete(len(task.actions))
        self.used = STARTS_AT_ONCE

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """`options={"layout": rows}` plays that maze for one episode."""
        super().reset(seed=seed)
        if seed is not None or self.used == STARTS_AT_ONCE:
            self.starts, self.used = self.task.start(self.np_random, STARTS_AT_ONCE), 0
        if options and "layout" in options:
            layout = config.change(self.task, {"maze": options["layout"]}, strict=False)
            self.rules, self.state = layout, layout.start(self.np_random, 1)
        else:
            self.rules, self.state = self.task, take(self.starts, [self.used])
            self.used += 1
        self.time = np.zeros(1, int)
        return self.observation(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < len(self.task.actions):
            raise ValueError(f"action {action} is not in {self.action_space}")
        self.state, reward, ended, truncated = self.rules.step(
            self.state, np.array([action]), self.time
        )
        self.time += 1
        return self.observation(), float(reward[0]), bool(ended[0]), bool(truncated[0]), {}

    def observation(self) -> Any:
        return self.rules.observe(self.state).astype(self.observation_space.dtype)[0]

    def render(self) -> Array | None:
        if self.render_mode is None:
            return None
        from memorylab.show.drawing import to_pixels  # matplotlib is slow to import

        return to_pixels(self.rules.picture(take(self.state, 0)))


def register(tasks: type[enum.Enum]) -> None:
    for task in tasks:
        name = f"MemoryLab/{task.name}-v0"
        if name not in gymnasium.registry:  # a world that runs as a script is imported twice
            gymnasium.register(name, f"{__name__}:GymnasiumEnv", kwargs={"task": task.value})
