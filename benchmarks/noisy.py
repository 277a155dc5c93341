"""Worlds with chance. The public .pomdp files are not ours: name their folder in POMDP_FILES."""

import os
from pathlib import Path
from statistics import median

from measuring import FIRST_SEED, HERE, Rows, measure, sim

FILES = ("tiger.95", "4x3.95", "cheese.95", "shuttle.95")


def file_of(name: str) -> Path:
    return next(Path(os.environ["POMDP_FILES"]).resolve().glob(f"{name}.*"))


def chance() -> Rows:
    """Sweeps on one core, so a run's seconds leave out loading the libraries."""
    yield "agent", "task", "solved", "least share", "most steps", "median s", "most s"
    for line in (
        "pomdp gru tiger",
        *(f"pomdp gru {file_of(name)}" for name in FILES),
        f"pomdp auto {file_of('heavenhell_2')}",
        *(f"gridworld q {task}" for task in ("slippery3x4", "cliff")),
        *(f"gym q {task}" for task in ("FrozenLake-v1", "Taxi-v4")),
    ):
        runs = sim(f"{line} S --seed {FIRST_SEED + 20} --jobs 1")["runs"]
        seconds, best = [run["seconds"] for run in runs], runs[0]["optimal_return"]
        yield (
            f"`{runs[0]['agent']}`",
            runs[0]["task"],
            f"{sum(run['solved'] is True for run in runs)}/{len(runs)}",
            f"{min(1 + (run['return'] - best) / abs(best) for run in runs):.1%}",
            f"{max(run['steps'] for run in runs):,}",
            f"{median(seconds):.1f}",
            f"{max(seconds):.1f}",
        )


def bounds() -> Rows:
    yield "file", "lower", "upper", "s"
    for name in (*FILES, "1d", "heavenhell_2", "network", "hallway"):
        found = measure(HERE / "calls.py", "bounds", file_of(name))
        yield name, f"{found['lower']:.4f}", f"{found['upper']:.4f}", f"{found['inside']:.1f}"
