"""Weigh noisy evidence: python sim_pomdp.py gru tiger L, or give the path of a .pomdp file."""

from typing import Any

from memorylab import cli
from core import Env
from memorylab.settings import AtLeast, budget
from memorylab.tasks.pomdp.world import PomdpFile


def preset(kind: str, task: Env) -> dict[str, Any]:
    """Settings for a "table", "network" or "recurrent" agent, on top of its defaults."""
    settings: dict[str, Any] = {"gamma": AtLeast(0.95)}
    if type(task).deadline_reward is not Env.deadline_reward:  # it ends, so nothing need fade
        settings = {"gamma": 1}
    if isinstance(task, PomdpFile):
        settings = {
            "gamma": task.model.discount if task.endless else min(task.model.discount, 0.99)
        }
        settings |= {"eval_episodes": 50, "test_episodes": 500}
    if kind != "recurrent":
        return settings | budget(200_000)
    # Rewards are noisy, so values are averaged over large batches, and the steps end up small.
    return (
        settings
        | budget(max(300_000, 1500 * task.horizon), evaluations=10)
        | {
            "layers": (32,),
            "head_layers": (32,),
            "copies": 100,
            "short_memories": 0.5,
            "epsilon_start": 0.5,
            "epsilon_end": 0.1,
            "epsilon_spread": 1,
            "hold": 1,
            "trace": 0.7,
            "batch_size": 1024,
            "train_interval": 256,
            "learning_rate": 0.004,
            "learning_rate_decay": 0.03,
            "replay_size": 300_000,
        }
    )


def main() -> None:
    cli.main("pomdp", preset)


if __name__ == "__main__":
    main()
