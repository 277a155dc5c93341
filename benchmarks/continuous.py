"""ddpg, naf, cem and sarsanet with their defaults, and a race on Pendulum.

SBX needs a venv of its own: name its interpreter in SBX_PYTHON.
"""

import json
import math
import os
import sys
import time
from statistics import median
from typing import Any

from measuring import HERE, Result, Rows, measure, seeds, sim, span
from peers import summed_up
from untuned import on_popgym

TUNED = HERE / "pendulum_settings.json"
RACE = {"id": "Pendulum-v1", "agent": "ddpg", "score": -175, "episodes": 100, "interval": 1000}
SECONDS = 150  # after which a run has failed
LIBRARIES = ("stable_baselines3", "sbx")
# The search tries these in turn, each on top of the best so far.
CHANGES: tuple[dict[str, Any], ...] = (
    {"units": 64, "learning_rate": 0.004, "batch_size": 128, "gamma": 0.98},
    {"tau": 0.05},
    {"copies": 4},
    {"n_steps": 3},
    {"copies": 8, "learning_rate": 0.008},
    *({"method": method} for method in ("SAC", "TD3", "DDPG")),
)


def continuous() -> Rows:
    yield "run", "score", "reached", "return", "steps", "s"
    os.environ["PYTHONPATH"] = str(HERE)
    hidden = "gym ddpg hidden_pendulum:HiddenPendulum-v0 L"
    for line, score, n in (
        ("gym ddpg Pendulum-v1 L", -175, 5),
        ("gym naf Pendulum-v1 L", -200, 5),
        ("gym ddpg MountainCarContinuous-v0 L", 90, 5),
        ("gym cem CartPole-v1 L", 475, 5),
        ("gym sarsanet CartPole-v1 L", 475, 5),
        (f"{hidden} --set memory=gru", -200, 5),
        (hidden, -200, 5),
        (f"{on_popgym('PositionOnlyPendulumEasy')} L", None, 1),
        (f"{on_popgym('NoisyPositionOnlyPendulumEasy')} L", None, 1),
    ):
        runs = [sim(f"{line} --seed {seed}") for seed in seeds(n)]
        returns = [run["return"] for run in runs]
        reached = "-" if score is None else f"{sum(earned >= score for earned in returns)}/{n}"
        costs = (span([run[key] for run in runs], ",.0f") for key in ("steps", "wall"))
        yield f"`{line[4:]}`", score or "-", reached, span(returns, ".4g"), *costs


def time_to(library: str, settings: dict[str, Any], seed: int, seconds: float = SECONDS) -> float:
    job: Result = RACE | {"library": library, "settings": settings, "seed": seed, "task": None}
    script = "peer_memorylab.py" if library == "memorylab" else "peer_offpolicy.py"
    python = os.environ["SBX_PYTHON"] if library == "sbx" else sys.executable
    job["deadline"] = time.time() + seconds
    run = measure(HERE / script, json.dumps(job), python=python)
    return run["wall"] if run["return"] >= RACE["score"] else math.inf


def pendulum_tuning() -> Rows:
    """Writes pendulum_settings.json. A trial ends once it is slower than the best so far."""
    yield "peer", "s", "settings"
    found = dict[str, dict[str, Any]]()
    for library in LIBRARIES:
        plain = [{"method": method, "learning_rate": 0.001} for method in ("DDPG", "TD3", "SAC")]
        best, record = dict[str, Any](), float(SECONDS)
        for stage, changes in ("plain", plain), ("tuned", CHANGES):
            for settings in (best | change for change in changes):
                if settings != best:
                    if (took := time_to(library, settings, 0, record)) < record:
                        best, record = settings, took
                    yield library, f"{took:.1f}", settings
            found.setdefault(library, {})[stage] = best
    TUNED.write_text(json.dumps(found, indent=1) + "\n")


def pendulum() -> Rows:
    yield "side", "settings", "time", "ours to theirs"
    sides = [("memorylab", "default", dict[str, Any]())]
    for library, stages in json.loads(TUNED.read_text()).items():
        sides += [(library, stage, settings) for stage, settings in stages.items()]
    # Turn by turn, so that all meet the same machine.
    times = [[time_to(name, given, seed) for name, _, given in sides] for seed in seeds(5)]
    ours = median(row[0] for row in times)
    for (library, stage, given), own in zip(sides, zip(*times, strict=True), strict=True):
        name = f"{library} {given.get('method', 'ddpg')}"
        yield name, stage, summed_up(own, SECONDS), f"{ours / median(own):.2f}"
