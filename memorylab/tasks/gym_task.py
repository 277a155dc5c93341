"""Lets our agents learn any Gymnasium environment."""

import copy
import re
import warnings
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np

from core import MAX_EPISODE, Array, Picture, Rng, picture_of_numbers
from memorylab.acting import policies
from memorylab.settings.errors import Mistake
from memorylab.tasks.problem import Copies, Exam, Problem, Purpose
from memorylab.tasks.spaces import Spaces, describe

EPISODE_CAP = 5000  # for a task that states no limit, so that evaluation always ends
EVALUATED_AT_ONCE = 25
Environment = gymnasium.Env[Any, Any]
Source = str | Environment | Callable[[], Environment]


class GymCopies(Copies):
    """Steps each environment itself: Gymnasium's vector classes hide or share last observations."""

    def __init__(self, envs: list[Environment], spaces: Spaces, horizon: int, rng: Rng) -> None:
        self.envs, self.spaces, self.horizon, self.size = envs, spaces, horizon, len(envs)
        self.flat = np.zeros((self.size, len(spaces.levels)), spaces.dtype)
        self.legal = np.ones((self.size, spaces.actions), bool)
        self.given: list[Any] = [None] * self.size
        self.time = np.zeros(self.size, int)
        self.has_masks = envs[0].has_wrapper_attr("action_masks")
        for row, env in enumerate(envs):
            self.record(row, *env.reset(seed=int(rng.integers(2**31))))

    def record(self, row: int, observation: Any, info: dict[str, Any]) -> None:
        self.given[row] = observation
        self.spaces.flatten(observation, self.flat[row])  # at once: a task may reuse its array
        mask = info.get("action_mask")
        if mask is None and self.has_masks:
            mask = self.envs[row].get_wrapper_attr("action_masks")()
        if mask is None and isinstance(observation, dict):
            mask = observation.get("action_mask")
        self.legal[row] = True if mask is None else self.spaces.legal(mask)

    def restart(self, rows: Array) -> None:
        self.time[rows] = 0
        for row in np.flatnonzero(rows).tolist():
            self.record(row, *self.envs[row].reset())

    def advance(self, action: Array, rows: Array) -> tuple[Array, Array, Array]:
        reward, terminated, truncated = np.zeros(self.size), *np.zeros((2, self.size), bool)
        chosen = action.tolist()
        for row in np.flatnonzero(rows).tolist():
            result = self.envs[row].step(self.spaces.action(chosen[row]))
            observation, reward[row], terminated[row], truncated[row], info = result
            self.record(row, observation, info)
        self.time += rows
        truncated |= rows & (self.time >= self.horizon)
        return reward, terminated, truncated & ~terminated

    def observe(self, rows: Array | slice = slice(None)) -> tuple[Array, Array]:
        return self.flat[rows].copy(), self.legal[rows].copy()

    def observation(self, row: int) -> Any:
        return self.given[row]

    def pictures(self) -> tuple[Array | None, Picture]:
        env = self.envs[0]
        try:
            frame = np.asarray(env.render()) if env.render_mode == "rgb_array" else None
        except gymnasium.error.DependencyNotInstalled as error:
            raise Mistake(f"this task cannot be drawn: {error}") from error
        return frame, picture_of_numbers(self.flat[0])


class GymTask(Problem):
    def __init__(self, source: Source, max_episode_steps: int | None = None) -> None:
        self.source = source
        self.opened: list[Environment] = []
        self.examined = [self.make()]  # kept from one evaluation to the next
        env = self.examined[0]
        self.spaces = describe(env.observation_space, env.action_space)
        self.action_names = tuple(str(action) for action in self.spaces.choices)
        self.modes = env.metadata.get("render_modes", ())
        self.threshold = env.spec.reward_threshold if env.spec else None
        self.own_limit = env.spec.max_episode_steps if env.spec else None
        limits = [limit for limit in (self.own_limit, max_episode_steps) if limit]
        self.horizon = min(*limits, MAX_EPISODE) if limits else EPISODE_CAP

    def make(self, **options: Any) -> Environment:
        if isinstance(self.source, str):
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", DeprecationWarning)  # older versions are fine
                    env = gymnasium.make(self.source, disable_env_checker=True, **options)
            except (gymnasium.error.Error, ImportError) as error:
                raise Mistake(f"cannot make the task {self.source!r}: {error}") from error
        elif isinstance(self.source, gymnasium.Env):
            try:
                env = copy.deepcopy(self.source)
            except TypeError as error:
                raise Mistake(
                    f"the environment cannot be copied ({error}): pass a function that makes one"
                ) from error
        else:
            env = self.source()
        self.opened.append(env)
        return env

    @cached_property
    def episode_length(self) -> int:
        """The longest of a few random episodes: a stated limit is often far beyond them."""
        rng = np.random.default_rng(0)
        try:
            (copies,) = self.episodes(Exam(4, "training"), rng)
            playing = np.ones(copies.size, bool)
            while playing.any():
                action = policies.best(rng.random(copies.legal.shape), copies.legal)
                _, terminated, truncated = copies.advance(action, playing)
                playing &= ~(terminated | truncated)
        except (TypeError, ValueError) as error:
            if not re.search(r"unpack|seed|positional|NoneType", str(error)):
                raise
            raise Mistake(
                f"the task does not follow Gymnasium's interface ({error}): reset(seed, options) "
                "must return (observation, info), and step (observation, reward, terminated, "
                "truncated, info)"
            ) from error
        return int(copies.time.max())

    def copies(self, n: int, rng: Rng, purpose: Purpose, drawn: bool = False) -> GymCopies:
        first = {"render_mode": "rgb_array"} if drawn and "rgb_array" in self.modes else {}
        envs = [self.make(**first)] + [self.make() for _ in range(n - 1)]
        return GymCopies(envs, self.spaces, self.horizon, rng)

    def episodes(self, exam: Exam, rng: Rng) -> Iterator[GymCopies]:
        while len(self.examined) < min(exam.episodes, EVALUATED_AT_ONCE):
            self.examined.append(self.make())
        for left in range(exam.episodes, 0, -len(self.examined)):
            yield GymCopies(self.examined[:left], self.spaces, self.horizon, rng)

    def close(self) -> None:
        while self.opened:
            self.opened.pop().close()
