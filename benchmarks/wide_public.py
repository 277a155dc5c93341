"""Public tasks of the wide suite that need an argument or a wrapper, as wide_public:<Name>-v0."""

import importlib
from functools import partial
from typing import Any

import gymnasium

Environment = gymnasium.Env[Any, Any]


def bsuite(name: str, **arguments: Any) -> Environment:
    importlib.import_module("shimmy")
    return gymnasium.make(f"bsuite/{name}-v0", disable_env_checker=True, **arguments)


def in_pixels(name: str) -> Environment:
    from minigrid.wrappers import ImgObsWrapper, RGBImgPartialObsWrapper

    return ImgObsWrapper(RGBImgPartialObsWrapper(gymnasium.make(f"MiniGrid-{name}-v0")))


def two_step() -> Environment:
    """A trial has two steps, so an episode has 100 trials."""
    return gymnasium.make("neurogym:DawTwoStep-v0", max_episode_steps=200)


MAKERS: dict[str, Any] = {
    "DeepSea30": partial(bsuite, "deep_sea", size=30, mapping_seed=42),
    "Umbrella100": partial(bsuite, "umbrella_length", chain_length=100, n_distractor=20),
    "DiscountingChain": partial(bsuite, "discounting_chain", mapping_seed=4),  # the latest prize
    "MemoryS7Pixels": partial(in_pixels, "MemoryS7"),
    "TwoStep": two_step,
}
for name, make in MAKERS.items():
    gymnasium.register(f"{name}-v0", make)
gymnasium.register("Breakout-v0", "minatar.gym:BaseEnv", kwargs={"game": "breakout"})
