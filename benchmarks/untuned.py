"""`auto` with its defaults, on other people's tasks and on the longest of ours."""

import tempfile
from statistics import mean

from measuring import HERE, Result, Rows, resumable, sim, span

SEEDS = range(1001, 1006)  # auto was not tuned on these
LEVELS = ("Easy", "Medium", "Hard")
# The best of 13 memory models under PPO, after 15 million steps (Morad et al. 2023, table 3).
PUBLISHED = {
    "Autoencode": (-0.283, -0.420, -0.448),
    "Battleship": (-0.226, -0.337, -0.369),
    "Concentration": (0.253, -0.157, -0.828),
    "CountRecall": (0.509, -0.519, -0.470),
    "HigherLower": (0.529, 0.513, 0.509),
    "MineSweeper": (0.693, 0.018, -0.191),
    "MultiarmedBandit": (0.631, 0.598, 0.574),
    "NoisyPositionOnlyCartPole": (0.995, 0.659, 0.404),
    "PositionOnlyCartPole": (1.0, 1.0, 1.0),
    "RepeatFirst": (1.0, 1.0, 0.969),
    "RepeatPrevious": (1.0, 0.789, 0.191),
}
UNPUBLISHED = "PositionOnlyPendulum", "NoisyPositionOnlyPendulum", "VelocityOnlyCartpole"
MINIGRID = "gym auto minigrid:MiniGrid-MemoryS11-v0"
# For each part of auto: what turns it off, and tasks of two families with their steps.
ABLATIONS = {
    "novelty=0": {"wide_tasks:CodeLock": 300_000, "minigrid:MiniGrid-DoorKey-8x8": 400_000},
    "last_reward=false": {"wide_tasks:Bandit": 50_000, "wide_public:TwoStep": 200_000},
    "encoder=none": {"wide_tasks:SameShape": 150_000, "minigrid:MiniGrid-DoorKey-8x8": 400_000},
    "leading_head=2": {"wide_tasks:Harvest": 600_000, "popgym:popgym-CountRecallEasy": 200_000},
    "attention_layers=0": {
        "wide_tasks:LateLookup": 800_000,
        "popgym:popgym-AutoencodeEasy": 100_000,
    },
    "count_units=0": {"wide_tasks:LateCount": 300_000, "popgym:popgym-CountRecallEasy": 200_000},
    "action_notes=0": {"wide_tasks:RockSample": 800_000, "popgym:popgym-BattleshipEasy": 100_000},
    "count_gate=false": {
        "wide_tasks:LateCount": 300_000,
        "popgym:popgym-CountRecallMedium": 250_000,
    },
    "far_reads_near=false": {
        "wide_tasks:RockSample": 800_000,
        "minigrid:MiniGrid-DoorKey-8x8": 400_000,
    },
    "gap=0": {"wide_public:Breakout": 300_000, "minigrid:MiniGrid-DoorKey-8x8": 400_000},
    "prioritized=false": {
        "wide_tasks:LateCount": 300_000,
        "minigrid:MiniGrid-DoorKey-8x8": 400_000,
    },
    "cut_traces=true": {"wide_tasks:LateLookup": 800_000, "minigrid:MiniGrid-DoorKey-8x8": 400_000},
    "code_flags=false": {"minigrid:MiniGrid-MemoryS7": 200_000},
}


def on_popgym(task: str, agent: str = "auto") -> str:
    return f"gym {agent} popgym:popgym-{task}-v0"


def costs(runs: list[Result]) -> list[str]:
    forms = ("steps", ","), ("wall", ".0f"), ("MB", ".0f")
    return [span([run[key] for run in runs], form) for key, form in forms]


def learn(line: str) -> Result:
    """In a folder of its own, which is then removed: a replay is large."""
    with tempfile.TemporaryDirectory() as folder:
        return sim(f"{line} --dir {folder}", PYTHONPATH=HERE)


def popgym() -> Rows:
    yield "task", "published", "return", "gamma", "steps", "s", "MB"
    every = PUBLISHED | dict.fromkeys(UNPUBLISHED, (None,) * 3)
    tasks = {name + level: every[name][n] for name in every for n, level in enumerate(LEVELS)}
    runs = resumable(learn, [(f"{on_popgym(task)} L --seed {SEEDS[0]}",) for task in tasks])
    pairs = []
    for (task, published), run in zip(tasks.items(), runs, strict=True):
        pairs += [] if published is None else [(published, run["return"])]
        found = f"{run['return']:.3f}" + " with rewards" * run["needs_rewards"]
        yield task, published or "", found, run["settled"]["gamma"], *costs([run])
    near = sum(ours >= theirs - 0.02 for theirs, ours in pairs)
    means = (f"{mean(side):.3f}" for side in zip(*pairs, strict=True))
    yield f"mean of {len(pairs)}; {near} are at most 0.02 behind", *means, *[""] * 4


def long_memory() -> Rows:
    yield "run", "score", "reached", "return", "steps", "s", "MB"
    for line, score, n in (
        (MINIGRID, 0.96, 5),
        (f"{MINIGRID} --arg agent_view_size=3", 0.96, 1),
        ("recall auto active250", 1, 5),
        ("recall auto chain10000", 1, 1),
        ("recall auto active500", 1, 1),
        ("recall auto tmaze10000", 1, 1),
        (on_popgym("RepeatPreviousEasy", "gru"), 0.95, 1),
        (on_popgym("RepeatPreviousEasy", "lstm"), 0.95, 1),
    ):
        runs = resumable(learn, [(f"{line} L --seed {seed}",) for seed in SEEDS[:n]])
        returns = [run["return"] for run in runs]
        reached = f"{sum(earned >= score - 1e-9 for earned in returns)}/{n}"
        yield f"`{line.split(' ', 1)[1]}`", score, reached, span(returns, ".3f"), *costs(runs)


def ablations() -> Rows:
    """Each part of auto, after the same number of steps with it and without."""
    yield "turned off by", "task", "steps", "with", "without"
    for off, tasks in ABLATIONS.items():
        for task, steps in tasks.items():
            lines = [f"gym auto {task}-v0 L --steps {steps} --seed {seed}" for seed in SEEDS[:3]]
            sides = (
                resumable(learn, [(line + change,) for line in lines])
                for change in ("", f" --set {off}")
            )
            returns = (", ".join(f"{run['return']:.3g}" for run in runs) for runs in sides)
            yield f"`{off}`", task.rpartition(":")[2], f"{steps:,}", *returns
