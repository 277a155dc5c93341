"""Time to a score, beside Memorax and Stable-Baselines3, and the search that tunes those.

Memorax needs a venv of its own: name its interpreter in MEMORAX_PYTHON.
"""

import json
import math
import os
import random
import sys
import time
from collections.abc import Sequence
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from measuring import HERE, Result, Rows, measure, seeds

sys.path.insert(0, str(HERE.parent))
import env_swamptour

TUNED = HERE / "peer_settings.json"
TRIALS = 6


class Race(NamedTuple):
    agent: str  # ours
    id: str | None  # of a task that is not ours
    score: float
    seconds: float  # after which a run has failed
    episodes: int  # in each evaluation
    interval: int  # steps between those
    gammas: tuple[float, ...]  # for a peer to choose from


RACES = {
    "RepeatPreviousEasy": Race(
        "auto", "popgym:popgym-RepeatPreviousEasy-v0", 0.95, 60, 50, 10_000, (0, 0.5, 0.9)
    ),
    "CartPole-v1": Race("qnet", "CartPole-v1", 475, 60, 10, 5000, (0.99, 0.98)),
    "L8g34567": Race("gru", None, 1, 45, 30, 2000, (0.95, 0.9, 0.99)),
    "chain100": Race("gru", None, 1, 45, 30, 5000, (0.99, 0.95, 0.5)),
    "ruin_2swamp": Race("gru", None, 1.1, 90, 200, 50_000, (0.95, 0.9)),
}
# The search starts from the first of each.
CHOICES: dict[str, tuple[Any, ...]] = {
    "learning_rate": (0.003, 0.001, 0.006),
    "units": (64, 32),
    "copies": (32, 16, 64),
    "round": (64, 32, 128),
    "minibatches": (4, 2, 8),
    "epochs": (4, 2),
    "trace": (0.9, 0.95, 0.65),
    "entropy": (0.01, 0.001, 0.03),
    "anneal_steps": (100_000, 30_000, 400_000),
}


def write_layouts() -> None:
    """For the JAX form of ruin_2swamp. Drawing them is not counted in its time."""
    env = env_swamptour.TaskType.ruin_2swamp.value
    cells = env.start(np.random.default_rng(0), 200_000)["cells"]
    walls, goals = cells == env_swamptour.WALL, cells == env_swamptour.GOAL
    np.savez("layouts.npz", walls=walls, goals=goals, offsets=env.offsets)


def run_peer(peer: str, task: str, settings: dict[str, Any], seed: int, seconds: float) -> Result:
    job = RACES[task]._asdict() | {"task": task, "settings": settings, "seed": seed}
    job["agent"] = settings.get("agent", job["agent"])
    python = os.environ["MEMORAX_PYTHON"] if peer == "memorax" else sys.executable
    job["deadline"] = time.time() + seconds
    return measure(HERE / f"peer_{peer}.py", json.dumps(job), python=python)


def time_to(task: str, run: Result) -> float:
    """A run that misses the score took for ever."""
    reached = run["return"] >= RACES[task].score and run["wall"] <= RACES[task].seconds
    return run["wall"] if reached else math.inf


def candidate(peer: str, task: str, trial: int, best: dict[str, Any]) -> dict[str, Any]:
    """Each of the peer's methods on plain settings, and then the best so far with three changes."""
    plain = task == "CartPole-v1"
    choices = CHOICES | {"gamma": RACES[task].gammas}
    choices["method"] = ("ppo", "pqn") if peer == "memorax" else ("ppo", "dqn")[: 1 + plain]
    memories = ("gru", "lru", "s5") if peer == "memorax" else ("lstm",)
    choices["memory"] = ("none",) if plain else memories
    if trial < len(choices["method"]):
        first = {key: values[0] for key, values in choices.items()}
        first["method"] = choices["method"][trial]
        return first | ({"units": 256, "learning_rate": 0.0023} if first["method"] == "dqn" else {})
    rng = random.Random(trial)
    changed = rng.sample([key for key, values in choices.items() if len(values) > 1], 3)
    return best | {key: rng.choice([v for v in choices[key] if v != best[key]]) for key in changed}


def tuning() -> Rows:
    """Writes peer_settings.json. A trial ends once it is slower than the best so far."""
    yield "task", "peer", "trial", "s", "best return", "settings"
    write_layouts()
    for task, race in RACES.items():
        for peer in ("memorax", "sb3"):
            best, record = dict[str, Any](), (math.inf, math.inf)
            for trial in range(TRIALS):
                settings = candidate(peer, task, trial, best)
                run = run_peer(peer, task, settings, 0, min(race.seconds, record[0]))
                if (rank := (time_to(task, run), -run["return"])) < record:
                    best, record = settings, rank
                yield task, peer, trial, f"{rank[0]:.1f}", f"{run['return']:.2f}", settings
            tuned = json.loads(TUNED.read_text()) if TUNED.exists() else {}
            tuned.setdefault(task, {})[peer] = best
            TUNED.write_text(json.dumps(tuned, indent=1) + "\n")


def summed_up(times: Sequence[float], limit: float) -> str:
    shown = f"{median(times):.1f}" if median(times) < math.inf else f"> {limit}"
    return f"{shown} s, {sum(map(math.isfinite, times))}/{len(times)}"


def peers() -> Rows:
    yield "task", "score", "ours", "MemoryLab", "Memorax", "Stable-Baselines3", "ratio"
    write_layouts()
    for task, tuned in json.loads(TUNED.read_text()).items():
        race, times = RACES[task], list[list[float]]()
        sides = {"memorylab": {}} | tuned
        for seed in seeds(5):  # turn by turn, so that all meet the same machine
            runs = [run_peer(peer, task, sides[peer], seed, race.seconds) for peer in sides]
            times.append([time_to(task, run) for run in runs])
        each = list(zip(*times, strict=True))
        cells, medians = [summed_up(side, race.seconds) for side in each], [*map(median, each)]
        fastest = min(medians[1:])
        ratio = f"{'< ' * math.isinf(fastest)}{medians[0] / min(fastest, race.seconds):.2f}"
        yield task, race.score, f"`{race.agent}`", *cells, ratio


def cartpole() -> Rows:
    """Each of our agents that needs no memory, beside the faster peer."""
    yield "side", "time", "ratio"
    task = "CartPole-v1"
    sides = {name: ("memorylab", {"agent": name}) for name in ("cem", "sarsanet", "qnet")}
    sides["PPO"] = "sb3", json.loads(TUNED.read_text())[task]["sb3"]
    limit, times = RACES[task].seconds, {name: list[float]() for name in sides}
    for seed in seeds(5):
        for name, (peer, settings) in sides.items():
            times[name].append(time_to(task, run_peer(peer, task, settings, seed, limit)))
    for name, own in times.items():
        yield name, summed_up(own, limit), f"{median(own) / median(times['PPO']):.2f}"
