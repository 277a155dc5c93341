"""Learn the swamp tours: python sim_swamptour.py gru Tmaze_both L"""

from typing import Any

from memorylab import cli
from env_swamptour import SwampTour
from memorylab.design import Kind
from memorylab.settings import AtLeast, budget

# With random layouts, new transitions are cheap and there is no Q table to get right. So we run
# many parallel environments, replay little, and use biased targets that learn faster.
RANDOM_LAYOUTS = {
    "gamma": 0.92,
    "copies": 250,
    "round_length": 4,
    "epsilon_start": 0.1,
    "epsilon_end": 0.003,
    "epsilon_spread": 1,
    "hold": 1,
    "layers": (128,),
    "head_layers": (128, 64),
    "dueling": None,
    "learning_rate": 0.003,
    "learning_rate_decay": 0.05,
    "weight_decay": 0.1,
    "batch_size": 1000,
    "train_interval": 500,
    "target_network": False,
    "trace": 0.6,
    "cut_traces": False,
    "gap": 0.5,
    "average": 100,
}
# A maze that is partly out of sight needs a larger memory, and one that changes at every step.
LARGE_MEMORY: dict[str, Any] = {
    "memory_units": 80,
    "memory_span": 6,
    "layers": (64,),
    "head_layers": (96,),
}
LARGE_MEMORY |= {"gamma": 0.99, "gap": 0.7, "trace": 0.5}
# With no memory and a narrow view, the next observation says little about what is left to earn.
# So targets are Monte Carlo returns: the actual rewards of recent episodes, to their end.
MEMORYLESS = {
    "gamma": 0.96,
    "n_step": 30,
    "trace": 1,
    "cut_traces": True,
    "gap": 0.8,
    "replay_size": 10_000,
    "train_interval": 1000,
    "learning_rate": 0.006,
    "learning_rate_decay": 0.02,
    "weight_decay": 0.03,
}


def preset(kind: Kind, task: SwampTour) -> dict[str, Any]:
    """Settings for this kind of agent, on top of its defaults."""
    # Its view is two small maps side by side, which dense layers learn sooner than convolutions.
    return by_layouts(kind, task) | {"encoder": None}


def by_layouts(kind: Kind, task: SwampTour) -> dict[str, Any]:
    if task.starts() is not None:
        return few_layouts(kind, task)
    if kind.is_table:
        return budget(4_000_000) | {"gamma": 0.9, "copies": 1000, "learning_rate_decay": 0.2}
    if kind.remembers and task.hides_layout:
        return RANDOM_LAYOUTS | budget(6_500_000) | LARGE_MEMORY
    if kind.remembers:
        return RANDOM_LAYOUTS | budget(2_400_000)
    if task.hides_layout:
        return RANDOM_LAYOUTS | budget(3_500_000) | MEMORYLESS
    return RANDOM_LAYOUTS | budget(1_000_000) | {"n_step": 8}


def few_layouts(kind: Kind, task: SwampTour) -> dict[str, Any]:
    """For typed mazes. Larger ones get more steps."""
    size = max(1, round(task.shape[0] * task.shape[1] / 25))
    settings = {"gamma": AtLeast(max(0.9, round(1 - 1 / task.limit, 4))), "epsilon_end": 0.3}
    if kind.is_table:
        settings |= {"epsilon_start": 0.5, "epsilon_end": 0.1, "learning_rate": 0.3}
        return settings | budget(300_000 * size) | {"learning_rate_decay": 0.2}
    settings |= {"epsilon_start": 1, "epsilon_spread": 0.1, "hold": 3, "trace": 0.8}
    settings |= {"batch_size": 256, "train_interval": 32, "learning_rate": 0.003}
    return settings | budget(40_000 * size) | {"last_action": False}


def main() -> None:
    cli.main("swamptour", preset)


if __name__ == "__main__":
    main()
