"""Learn the island: python sim_island.py sarsa island L --set epsilon=0.2"""

from typing import Any

from env_island import Island
from memorylab import cli


def preset(kind: str, task: Island) -> dict[str, Any]:
    """Settings for a "table", "network" or "recurrent" agent, on top of its defaults."""
    settings = {
        "gamma": 0.8,
        "epsilon_start": 0.2,
        "epsilon_end": 0.2,
        "epsilon_spread": 1,
        "last_action": False,
        "hold": 1,
    }
    if kind == "table":
        # A rare fall of -100 makes SARSA's targets noisy: it needs many moves, and small steps.
        quieter = {"copies": 1000, "learning_rate": 0.3, "learning_rate_decay": 0.005}
        return (
            settings
            | quieter
            | {"steps": 2_000_000, "anneal_steps": 500_000, "eval_interval": 20_000}
        )
    shorter = {"steps": 30_000, "anneal_steps": 30_000, "eval_interval": 1000}
    return (
        settings | shorter | {"learning_rate_decay": 0.02, "batch_size": 400, "train_interval": 32}
    )


def main() -> None:
    cli.main("island")


if __name__ == "__main__":
    main()
