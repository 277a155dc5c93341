"""The tables of docs/benchmarks.md, as Markdown: python benchmarks/run.py [SECTION...]

It needs the `benchmark` extra. If BENCHMARK_DIR names a folder to work in, `wide`, `popgym`,
`long_memory`, `ablations` and `race` can be resumed.
"""

import contextlib
import math
import os
import sys
import tempfile
from pathlib import Path
from statistics import median

from continuous import continuous
from distilled import machines
from measuring import FIRST_SEED, HERE, Rows, measure, seeds, sim, span
from noisy import bounds, chance
from race import race
from tuning import memory_tuning, tuning
from untuned import ablations, long_memory, on_popgym, popgym
from wide import wide


def startup() -> Rows:
    yield "command", "s", "MB", "against", "s", "ratio"
    for agent, task, imports in (
        ("q", "L8g23v", "numpy, matplotlib.pyplot"),
        ("gru", "L8g23", "tensorflow"),
    ):
        pairs = [
            (sim(f"corridor {agent} {task} L"), measure("-c", f"import {imports}"))
            for _ in range(5)
        ]
        ours, base = (median(run["wall"] for run in side) for side in zip(*pairs, strict=True))
        row = f"{ours:.2f}", f"{pairs[0][0]['MB']:.0f}", f"`import {imports}`", f"{base:.2f}"
        yield f"`{agent} {task} L`", *row, f"{ours / base:.2f}"


def presets() -> Rows:
    yield "run", "solved", "return", "share of optimum", "steps", "s", "MB"
    for line, n in (
        ("swamptour gru ruin_2swamp L", 2),
        ("swamptour gru ruin_2swamp M", 1),
        ("swamptour lstm ruin_2swamp L", 1),
        ("swamptour qnet ruin_1swamp L", 2),
        ("swamptour qnet many_swamp L", 2),
        ("swamptour gru many_swamp L", 1),
        ("swamptour q many_swamp L", 1),
        ("gridworld qnet gem4x4 L", 2),
        ("corridor gru L8g34567 L", 2),
        ("corridor gru L20g10to19 L", 2),
        ("recall gru chain100 L", 2),
        ("recall gru chain1000 L", 2),
        ("recall gru tmaze250 L", 2),
        ("recall gru tmaze1500 L", 1),
        ("gym gru popgym:popgym-RepeatFirstEasy-v0 L", 1),
        ("gym gru popgym:popgym-PositionOnlyCartPoleEasy-v0 L", 1),
    ):
        stop = " --set stop_return=0.99" * ("popgym" in line)  # they register no threshold
        runs = [sim(f"{line} --seed {seed} --dir {seed}{stop}") for seed in seeds(n)]
        graded = runs
        if line.startswith("swamptour"):  # a finer grade than L's own, on other layouts, untimed
            graded = [
                sim(f"{line[:-1]} E --episodes 5000 --seed {seed} --dir {seed}")
                for seed in seeds(n)
            ]
        verdicts = [run["solved"] for run in graded]
        shares = [run["return"] / run["optimal_return"] for run in graded if run["optimal_return"]]
        yield (
            f"`{line.split(' ', 1)[1]}`",
            "-" if None in verdicts else f"{sum(verdicts)}/{n}",
            span([run["return"] for run in graded], ".3f"),
            span(shares, ".1%") if shares else "-",
            *(
                span([run[key] for run in runs], form)
                for key, form in (("steps", ","), ("wall", ".1f"), ("MB", ".0f"))
            ),
        )


def reliability() -> Rows:
    """Success over many seeds. These are sweeps, on every core."""
    yield "run", "solved", "median solved_at", "most steps", "Q table error", "sweep s", "MB"
    for line, n in (
        *((f"corridor gru {task}", 50) for task in ("L8g67", "L8g34567")),
        *((f"swamptour {a} Tmaze_{t}", 20) for a in ("gru", "lstm") for t in ("both", "either")),
        *((f"recall gru {task}", 10) for task in ("chain100", "chain1000", "tmaze250")),
        *[
            ("corridor gru L20g10to19", 10),
            ("recall gru tmaze1500", 5),
            ("recall gru tmaze250 --set rare_inputs=false --steps 300000", 4),
            ("gym qnet CartPole-v1", 10),
        ],
    ):
        sweep = sim(f"{line} S --seed {FIRST_SEED} --seeds {n}", cores=None)
        runs = sweep["runs"]
        since = [math.inf if run["solved_at"] is None else run["solved_at"] for run in runs]
        errors = [run["q_table_error"] for run in runs if run["q_table_error"] is not None]
        yield (
            f"`{line.split(' ', 1)[1]}`",
            f"{sum(run['solved'] is True for run in runs)}/{n}",
            f"{median(since):,.0f}",
            f"{max(run['steps'] for run in runs):,}",
            f"{max(errors):.3f}" if errors else "-",
            f"{sweep['wall']:.0f}",
            f"{sweep['MB']:.0f}",
        )


def features() -> Rows:
    yield "feature", "size", "s", "MB", "ten times: s", "MB"
    for what, line, size in (
        ("L, gru: steps", "corridor gru L8g23 L --steps {n} --dir {n}", 10_000),
        ("M, gru: steps", "corridor gru L8g23 M --steps {n} --dir {n}", 10_000),
        ("G: steps before", "corridor gru L8g23 G --dir {n}", 10_000),
        ("X: steps before", "corridor gru L8g23 X --dir {n}", 10_000),
        ("A: episodes", "corridor gru L8g23 A --episodes {n} --dir 10000", 4),
        ("L, q: steps", "swamptour q ruin_2swamp L --steps {n}", 300_000),
        (
            "L, q: cells of the grid",
            "swamptour q ruin_2swamp L --steps 300000 --dir grid --set size={side}",
            25,
        ),
        ("E: layouts", "swamptour q ruin_2swamp E --episodes {n}", 1000),
        ("S: seeds", "corridor q L8g23 S --seeds {n} --dir {n}", 10),
    ):
        runs = [sim(line.format(n=n, side=round(n**0.5))) for n in (size, 10 * size)]
        yield (
            what,
            f"{size:,}",
            *(f"{run[k]:{f}}" for run in runs for k, f in (("wall", ".1f"), ("MB", ".0f"))),
        )
    sim("corridor gru L8g23 L")
    for what, size in (
        ("solve", 1000),
        ("load", 10),
        ("act", 10_000),
        ("wrapper", 10_000),
        ("adapter", 20_000),
    ):
        runs = [measure(HERE / "calls.py", what, n) for n in (size, 10 * size)]
        yield (
            f"`{what}`",
            f"{size:,}",
            *(f"{run[k]:{f}}" for run in runs for k, f in (("inside", ".2f"), ("MB", ".0f"))),
        )


def cores() -> Rows:
    """A first run starts with an empty cache."""
    yield (
        "run",
        "first, two cores: s",
        "MB",
        "repeat, one core: s",
        "two cores: s",
        "MB",
        "speed-up",
    )
    for number, line in enumerate(
        (
            f"{on_popgym('CountRecallEasy')} L --steps 400000",
            "gym qnet slow_task:SlowCartPole-v0 L --steps 40000",
            "swamptour gru ruin_2swamp L --steps 300000",
            "corridor gru L8g23 L",
            "corridor gru L8g23 L --set xla=false",
            "corridor q L8g23v L",
        )
    ):
        own = {"MEMORYLAB_CACHE": Path(f"cache{number}").resolve(), "PYTHONPATH": HERE}
        first, one, two = (sim(f"{line} --seed {FIRST_SEED}", n, **own) for n in (2, 1, 2))
        if not first["return"] == one["return"] == two["return"]:
            sys.exit(f"{line} gave different agents")
        yield (
            f"`{line.split(' ', 1)[1]}`",
            *(f"{first['wall']:.1f}", f"{first['MB']:.0f}", f"{one['wall']:.1f}"),
            *(f"{two['wall']:.1f}", f"{two['MB']:.0f}", f"{one['wall'] / two['wall']:.2f}"),
        )


def print_table(name: str, rows: Rows) -> None:
    print(f"\n## {name}\n")
    for number, row in enumerate(rows):
        rule = "\n" + "|---" * len(row) + "|" if number == 0 else ""
        print(f"| {' | '.join(map(str, row))} |{rule}", flush=True)


def main() -> None:
    every = wide, popgym, long_memory, ablations, chance, bounds, continuous, race
    own = presets, reliability, machines, startup, cores, features
    sections = {f.__name__: f for f in (*every, *own, tuning, memory_tuning)}
    if unknown := set(sys.argv[1:]) - set(sections):
        sys.exit(f"unknown section {unknown.pop()!r}: choose from {', '.join(sections)}")
    for name in sys.argv[1:] or [f.__name__ for f in (*every, *own)]:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(os.environ.get("BENCHMARK_DIR", scratch), name)
            folder.mkdir(parents=True, exist_ok=True)
            with contextlib.chdir(folder):
                print_table(name, sections[name]())


if __name__ == "__main__":
    main()
