"""Learn the swamp tours: python sim_swamptour.py gru Tmaze_both L"""

from typing import Any

from env_swamptour import SwampTour
from memorylab import cli


def budget(steps: int) -> dict[str, Any]:
    return {"steps": steps, "anneal_steps": steps, "eval_interval": steps // 20}


def preset(kind: str, task: SwampTour) -> dict[str, Any]:
    """Settings for a "table", "network" or "recurrent" agent, on top of its defaults."""
    if task.starts() is not None:
        return few_layouts(kind, task)
    if kind == "table":
        return budget(3_000_000) | {"gamma": 0.9, "copies": 1000, "learning_rate_decay": 0.2}

    # With endless layouts, fresh moves are cheap and there is no Q table to get right. So we
    # play many copies, replay little, and take faster targets that are not quite true values.
    moves = {"network": 1_500_000, "recurrent": 2_400_000}[kind]
    return budget(moves * (2 if task.hides_layout and kind == "recurrent" else 1)) | {
        "gamma": 0.92,
        "copies": 250,
        "round_length": 4,
        "epsilon_start": 0.2,
        "epsilon_end": 0.01,
        "epsilon_spread": 1,
        "hold": 1,
        "layers": (128,),
        "head_layers": (128, 64),
        "dueling": None,
        "learning_rate": 0.003,
        "weight_decay": 0.1,
        "batch_size": 1000,
        "train_interval": 500,
        "target_network": False,
        "trace": 0.6,
        "cut_traces": False,
        "gap": 0.5,
        "average": 100,
        "last_action": kind == "recurrent",
    } | ({"n_step": 8} if kind == "network" else {})


def few_layouts(kind: str, task: SwampTour) -> dict[str, Any]:
    """For typed mazes. Larger ones get more steps."""
    size = max(1, round(task.shape[0] * task.shape[1] / 25))
    settings = {"gamma": max(0.9, round(1 - 1 / task.limit, 4)), "epsilon_start": 1, "epsilon_end": 0.3}
    if kind == "table":
        return settings | budget(200_000 * size) | {"learning_rate_decay": 0.2}
    return settings | budget(40_000 * size) | {
        "epsilon_spread": 0.1,
        "hold": 3,
        "batch_size": 256,
        "train_interval": 32,
        "learning_rate": 0.003,
        "trace": 0.8,
    }


def main() -> None:
    cli.main("swamptour")


if __name__ == "__main__":
    main()
