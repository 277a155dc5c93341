"""A few seeded episodes of a random policy, to inspect a Gymnasium task before training."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from core import Array
from memorylab.settings.errors import Mistake
from memorylab.tasks import identity
from memorylab.tasks.gym.factory import EnvFactory, call_error
from memorylab.tasks.gym.vector import mask_of, numbers_from
from memorylab.tasks.identity import Environment
from memorylab.tasks.spaces import Spaces

MAX_EPISODES, MAX_STEPS = 12, 120  # limits of one trial
TimeStep = tuple[list[Array], Any]  # an observation, and the reward that came with it


class Trial(NamedTuple):
    observations: list[list[Array]]
    rewards: Array
    digest: str  # of the observations and rewards
    constants: dict[str, str]  # fingerprints of the attributes that the episodes left unchanged
    step_seconds: float
    uses_global_rng: bool


def check_interface(env: Environment, spaces: Spaces) -> None:
    """Check the unwrapped task's API, since its wrappers would only fail to unpack its results."""
    task, faults = env.unwrapped, []
    if call_error(task.reset, {"seed": 0} | ({} if task is env else {"options": None})):
        faults.append("reset must take `seed` and `options`")
    else:
        with contextlib.suppress(Exception):  # a bug of its own, which the caller reports in full
            first: Any = task.reset(seed=0)
            if not (isinstance(first, tuple) and len(first) == 2 and is_info(first[1])):
                faults.append("reset must return (observation, info)")
            action = spaces.random_action(np.random.default_rng(0))
            second: Any = task.step(action if task is env else task.action_space.sample())
            if not (isinstance(second, tuple | list) and len(second) == 5):
                faults.append("step must return (observation, reward, terminated, truncated, info)")
    if faults:
        raise Mistake(f"the task does not follow Gymnasium's interface: {', and '.join(faults)}")


def is_info(value: Any) -> bool:
    return value is None or isinstance(value, dict)


def episode(factory: EnvFactory, env: Environment, spaces: Spaces, seed: int) -> Iterator[TimeStep]:
    """One episode of uniformly random legal actions."""
    rng, masked = np.random.default_rng(seed), env if env.has_wrapper_attr("action_masks") else None
    try:
        observation, info = factory.reset(env, seed)
        if not is_info(info):
            raise TypeError("reset must return (observation, info)")
        yield spaces.read(observation), 0
        over = False
        while not over:
            action = spaces.random_action(rng, mask_of(masked, observation, info))
            observation, reward, terminated, truncated, info = env.step(action)
            yield spaces.read(observation), reward
            over = terminated or truncated
    except (TypeError, ValueError):
        check_interface(env, spaces)
        raise


def gives_masks(factory: EnvFactory, env: Environment) -> bool:
    with identity.global_rng_restored():
        first = factory.reset(env, 0)
    return mask_of(env if env.has_wrapper_attr("action_masks") else None, *first) is not None


def endless(factory: EnvFactory, env: Environment, spaces: Spaces) -> Iterator[TimeStep]:
    for seed in range(MAX_EPISODES, 2**31):
        yield from episode(factory, env, spaces, seed)


def trial(
    factory: EnvFactory, env: Environment, spaces: Spaces, beside: Environment | None = None
) -> Trial:
    """With `beside`, that instance is stepped in between, to expose any shared state."""
    constants, timesteps = identity.attributes(env), list[TimeStep]()
    other = beside and endless(factory, beside, spaces)

    def forget_changes(scalars_only: bool) -> None:
        for name in identity.differences(constants, identity.attributes(env, scalars_only)):
            del constants[name]

    with identity.global_rng_restored(seed=0):
        seeded, seconds = identity.global_rng_state(), 0.0
        for seed in range(MAX_EPISODES):
            seconds -= time.perf_counter()
            for step, timestep in enumerate(episode(factory, env, spaces, seed)):
                timesteps.append(timestep)
                if other:
                    with identity.global_rng_restored():
                        next(other)
                if step >= MAX_STEPS // 3:
                    break
            seconds += time.perf_counter()
            forget_changes(scalars_only=True)
            if len(timesteps) >= MAX_STEPS:
                break
        uses_global_rng = identity.global_rng_state() != seeded
    forget_changes(scalars_only=False)
    observations, rewards = map(list, zip(*timesteps, strict=True))
    flat = np.concatenate([numbers for parts in observations for numbers in parts])
    paid, seconds = numbers_from("the reward", rewards), seconds / len(timesteps)
    digest = identity.digest([flat, paid])
    return Trial(observations, paid, digest, constants, seconds, uses_global_rng)
