"""`auto` with its defaults, on other people's tasks and on the longest of ours."""

from functools import cache
from statistics import mean

from measuring import Result, Rows, sim, span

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
MINIGRID, SMALL_GRID = (f"gym auto minigrid:MiniGrid-MemoryS{n}-v0" for n in (11, 7))


def on_popgym(task: str, agent: str = "auto") -> str:
    return f"gym {agent} popgym:popgym-{task}-v0"


def costs(runs: list[Result]) -> list[str]:
    forms = ("steps", ","), ("wall", ".0f"), ("MB", ".0f")
    return [span([run[key] for run in runs], form) for key, form in forms]


def popgym() -> Rows:
    yield "task", "published", "return", "two more seeds", "gamma", "steps", "s", "MB"
    pairs = []
    for name, scores in PUBLISHED.items():
        for level, published in zip(LEVELS, scores, strict=True):
            line = f"{on_popgym(name + level)} L --seed"
            first, *others = (
                sim(f"{line} {seed}") for seed in SEEDS[: 3 if level == "Easy" else 1]
            )
            pairs.append((published, first["return"]))
            more = ", ".join(f"{run['return']:.3f}" for run in others)
            found = f"{first['return']:.3f}", more, first["settled"]["gamma"]
            yield name + level, published, *found, *costs([first])
    near = sum(ours >= theirs - 0.02 for theirs, ours in pairs)
    means = (f"{mean(side):.3f}" for side in zip(*pairs, strict=True))
    yield f"mean; {near} are at most 0.02 behind", *means, *[""] * 5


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
        runs = [sim(f"{line} L --seed {seed}") for seed in SEEDS[:n]]
        returns = [run["return"] for run in runs]
        reached = f"{sum(earned >= score - 1e-9 for earned in returns)}/{n}"
        yield f"`{line.split(' ', 1)[1]}`", score, reached, span(returns, ".3f"), *costs(runs)


def ablations() -> Rows:
    """Each idea, on a task that it was meant for, after the same number of steps."""
    yield "idea", "turned off by", "task", "steps", "with", "without"
    once = cache(sim)
    for idea, off, line, steps in (
        ("choosing the discount", "leading_head=2", on_popgym("AutoencodeEasy"), 100_000),
        ("choosing the discount", "leading_head=2", on_popgym("CountRecallEasy"), 200_000),
        ("attention", "attention_layers=0", on_popgym("AutoencodeEasy"), 100_000),
        ("sums", "count_units=0", on_popgym("CountRecallEasy"), 200_000),
        ("notes on each action", "action_notes=0", on_popgym("BattleshipEasy"), 100_000),
        ("a shortcut", "input_shortcut=false", on_popgym("ConcentrationEasy"), 200_000),
        ("far heads apart", "far_layers=[]", SMALL_GRID, 200_000),
        ("flags for codes", "code_flags=false", SMALL_GRID, 200_000),
        (
            "kinds of exploring",
            "exploring_contest=false",
            SMALL_GRID.replace("auto", "gru"),
            200_000,
        ),
        ("short time scales", "short_memories=0", on_popgym("RepeatPreviousEasy", "gru"), 200_000),
    ):
        plain = f"{line} L --steps {steps} --seed {SEEDS[0]}"
        returns = (f"{once(given)['return']:.2f}" for given in (plain, f"{plain} --set {off}"))
        yield idea, f"`{off}`", f"`{line.split(' ', 1)[1]}`", f"{steps:,}", *returns
