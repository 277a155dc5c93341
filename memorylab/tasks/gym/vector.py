"""A batch of a Gymnasium task's instances, stepped one by one.

Gymnasium's own vector classes hide or share the last observation of an episode.
"""

import sys
from typing import Any

import gymnasium
import numpy as np

from core import Array, Picture, Rng
from memorylab.optional import picture_of_numbers
from memorylab.settings.errors import Mistake
from memorylab.tasks.gym.factory import EnvFactory
from memorylab.tasks.identity import Environment
from memorylab.tasks.problem import FactFunction, VectorEnv
from memorylab.tasks.spaces import Spaces


def numbers_from(what: str, values: list[Any]) -> Array:
    """One float for each value, which may be a number or an array of one."""
    try:
        if not any(value is None for value in values):
            return np.array(values, float).reshape(len(values))
    except (TypeError, ValueError):
        pass  # perhaps only some of them are arrays
    for value in values:
        if np.size(value) != 1 or np.asarray(value).dtype.kind not in "biuf":
            raise Mistake(f"the task's step gave {value!r} as {what}: it must be one number")
    return np.array([np.asarray(value).item() for value in values], float)


def mask_of(env: Environment | None, observation: Any, info: Any) -> Any:
    """The action mask, wherever the task keeps it. Give `env` if it has `action_masks`."""
    mask = info.get("action_mask") if isinstance(info, dict) else None
    if mask is None and env is not None:
        mask = env.get_wrapper_attr("action_masks")()
    if mask is None and isinstance(observation, dict):
        mask = observation.get("action_mask")
    return mask


def channels_last(frame: Any) -> Array | None:
    """What render() gave as [height, width, RGB or RGBA], or None if it is no image."""
    try:
        image = np.asarray(frame)
    except ValueError:  # parts of different sizes
        return None
    if image.ndim not in (2, 3) or image.dtype.kind not in "biuf" or not image.size:
        return None
    image = np.atleast_3d(image)
    for layout in image, np.moveaxis(image, 0, -1):  # Gymnasium's own comes first
        if layout.shape[2] in (1, 3, 4):
            return layout.repeat(3, axis=2) if layout.shape[2] == 1 else layout
    return None


class GymVectorEnv(VectorEnv):
    def __init__(
        self,
        factory: EnvFactory,
        instances: list[Environment],
        spaces: Spaces,
        horizon: int,
        rng: Rng,
        shared: bool = False,
    ) -> None:
        """An instance that is `shared` with evaluations is reseeded for each episode."""
        self.factory, self.instances, self.spaces = factory, instances, spaces
        self.size, self.horizon, self.rng, self.shared = len(instances), horizon, rng, shared
        self.flat = np.zeros((self.size, len(spaces.levels)), spaces.dtype)
        self.legal = np.ones((self.size, spaces.actions), bool)
        # The shape of a mask that can be taken as it is, which saves most of a step's time.
        self.plain_mask = spaces.action_levels if len(spaces.action_levels) == 1 else None
        self.given: list[Any] = [None] * self.size
        self.infos: list[Any] = [None] * self.size
        self.time = np.zeros(self.size, int)
        self.cut = np.zeros(self.size, bool)
        self.has_masks = instances[0].has_wrapper_attr("action_masks")
        self.renders = "rgb_array" in instances[0].metadata.get("render_modes", ())
        self.full_scale = 1  # the frames' full scale, until one shows that it is 255
        self.reset(np.ones(self.size, bool), seeded=True)

    def record(self, row: int, observation: Any, info: Any) -> list[Array]:
        self.given[row], self.infos[row] = observation, info
        if info or self.has_masks or isinstance(observation, dict):
            mask = mask_of(self.instances[row] if self.has_masks else None, observation, info)
            if mask is not None:
                plain = isinstance(mask, np.ndarray) and mask.shape == self.plain_mask
                self.legal[row] = mask if plain else self.spaces.legal(mask)
        return self.spaces.read(observation)

    def reset(self, rows: Array, seeded: bool) -> None:
        self.time[rows], self.legal[rows], seen = 0, True, []
        for row in np.flatnonzero(rows).tolist():
            env, rng = self.instances[row], self.rng
            first = self.factory.reset(env, int(rng.integers(2**31))) if seeded else env.reset()
            seen.append(self.record(row, *first))
        self.flat[rows] = self.spaces.flatten(seen)

    def restart(self, rows: Array) -> None:
        self.reset(rows, seeded=self.shared)

    def advance(self, action: Array, rows: Array) -> tuple[Array, Array, Array]:
        chosen, seen, rewards, endings = self.spaces.for_task(action), [], [], []
        self.legal[rows] = True
        for row in np.flatnonzero(rows).tolist():
            env = self.instances[row]
            observation, step_reward, terminated, truncated, info = env.step(chosen[row])
            seen.append(self.record(row, observation, info))
            rewards.append(step_reward)
            endings.append(1 if terminated else 2 if truncated else 0)
        reward, ending = np.zeros(self.size), np.zeros(self.size, int)
        self.flat[rows] = self.spaces.flatten(seen)
        reward[rows], ending[rows] = numbers_from("the reward", rewards), endings
        self.time += rows
        self.cut = np.where(rows, (ending == 0) & (self.time >= self.horizon), self.cut)
        return reward, ending == 1, (ending == 2) | (self.cut & rows)

    def observe(self, rows: Array | slice = slice(None)) -> tuple[Array, Array]:
        legal = self.legal[rows]
        return self.flat[rows].copy(), legal | ~legal.any(1, keepdims=True)  # as `Spaces.legal`

    def observation(self, row: int) -> Any:
        return self.given[row]

    def facts(
        self, start: None, rows: Array, function: FactFunction | None = None
    ) -> dict[str, list[Any]]:
        """Every key of `info`, with None for an environment that lacks it."""
        infos: Any = [
            function(self.instances[row]) if function else self.infos[row] for row in rows
        ]
        if function and not all(isinstance(info, dict) for info in infos):
            raise Mistake("facts must return a dict, with a value for each name")
        infos = [info if isinstance(info, dict) else {} for info in infos]
        keys = dict.fromkeys(key for info in infos for key in info)
        return {key: [info.get(key) for info in infos] for key in keys}

    def pictures(self) -> tuple[Array | None, Picture]:
        try:
            frame: Any = self.instances[0].render() if self.renders else None
        except gymnasium.error.DependencyNotInstalled as error:
            raise Mistake(f"this task cannot be drawn: {error}") from error
        image = channels_last(frame)
        if self.renders and image is None:
            gave = type(frame).__name__.replace("Type", "")
            gave += f" of shape {frame.shape}" if isinstance(frame, np.ndarray) else ""
            print(
                f"The task's render() gave {gave}, not an image: it is left out.", file=sys.stderr
            )
            self.renders = False
        return None if image is None else self.as_bytes(image), picture_of_numbers(self.flat[0])

    def as_bytes(self, image: Array) -> Array:
        """The scale is remembered, so that a dark frame is not taken for one from 0 to 1."""
        levels = np.nan_to_num(image.astype(float), posinf=0)
        if image.dtype == np.uint8 or levels.max() >= 2:  # from 0 to 1 may overshoot a little
            self.full_scale = 255
        return (levels.clip(0, self.full_scale) * (255 / self.full_scale)).round().astype(np.uint8)
