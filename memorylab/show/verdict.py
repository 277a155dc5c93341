"""A grade in words for a student, and in figures for a script."""

from pathlib import Path
from typing import Any

import numpy as np

from memorylab.grading import memoryless
from memorylab.grading.grade import SOLVED_SHARE, TOLERANCE, Grade
from memorylab.grading.true_values import QTable
from memorylab.tasks.world_task import World
from memorylab.training.run import Run

MOST_ROWS = 60
MOST_NUMBERS = 24  # of an observation; with more, rows are named by their step


def figures(run: Run, grade: Grade, folder: Path | None, seconds: float) -> dict[str, Any]:
    return {
        "run": folder and str(folder),
        "steps": run.steps,
        "seconds": round(seconds, 3),
        "return": grade.earned,
        "return_margin": grade.margin if np.isfinite(grade.margin) else None,
        "episodes": grade.episodes,
        "episode_steps": grade.steps,
        "optimal_return": grade.optimum and round(grade.optimum.earned, 12),
        "optimal_is_bound": grade.optimum and grade.bound,
        "solved": grade.solved,
        "solved_at": run.solved_at(grade),
        "q_error": grade.q_error,
    }


def binding_ceiling(run: Run, grade: Grade) -> float | None:
    """The best return without memory, where that is short of the optimum."""
    ceiling = memoryless.ceiling(run.problem.env) if run.problem.env and grade.optimum else None
    return (
        ceiling
        if ceiling is not None and grade.optimum and ceiling < grade.optimum.earned - TOLERANCE
        else None
    )


def verdict(run: Run, grade: Grade) -> str:
    problem, settings, best = run.problem, run.settings, grade.optimum
    listed = isinstance(problem, World) and problem.listed
    if listed and settings.test_policy == "greedy":
        basis = "exact: " + (
            "the one start" if grade.episodes == 1 else f"all {grade.episodes:,} starts"
        )
    else:
        basis = f"± {grade.margin:.3f}, the 95% interval of {grade.episodes:,} fresh episodes"
    lines = {"return": f"{grade.earned:.3f} ({basis})", "episode": f"{grade.steps:.2f} steps"}

    if best:
        same = "" if listed else " on the same layouts"
        who = ", for a player who also sees their hidden part" if grade.bound else ""
        lines["bound" if grade.bound else "optimum"] = (
            f"{best.earned:.3f} in {best.steps:.2f} steps{same}{who}"
        )
        gap = max(best.earned - grade.earned, 0)
        shares = best.earned > 0 and grade.earned >= 0
        lines["reached"] = (
            f"{grade.earned / best.earned:.1%} of it" if shares else f"{gap:.3f} below it"
        )
    elif problem.env:
        lines["optimum"] = "unknown: this task is too large for the solver"
    elif problem.threshold is not None:
        lines["threshold"] = f"{problem.threshold:g}, as the task registers it"
    if not problem.env and grade.steps >= problem.horizon:
        lines["episode"] += f" (all ran to the cap of {problem.horizon:,})"

    if grade.q_error is not None:
        whose = " of its own exploring play" if run.agent.on_policy else ""
        lines["Q error"] = f"{grade.q_error:.4f}, the largest gap to the true values{whose}"
    forgets = not run.agent.memory_size and settings.window == 1 and not settings.last_action
    if forgets and not grade.solved and (ceiling := binding_ceiling(run, grade)) is not None:
        lines["ceiling"] = (
            f"{ceiling:.3f} without memory. {run.names.agent} has none, so it cannot tell apart "
            "moments that look the same\nbut need different actions. Try gru or lstm."
        )
    if grade.solved is not None:
        rule = f"{SOLVED_SHARE:.0%} of the {'bound' if grade.bound else 'optimum'}"
        rule = "the best play from every start" if listed else rule if best else "the threshold"
        since = f"yes, since step {run.solved_at(grade) or 0:,}"
        lines["solved"] = since if grade.solved else f"no: that takes {rule}"
    title = f"{run.names.agent} on {run.names.task}, after {run.steps:,} steps"
    rows = (f"  {name:<10}{text}".replace("\n", "\n" + " " * 12) for name, text in lines.items())
    return "\n".join([title, *rows])


def q_table(table: QTable) -> str:
    """With two actions, an arrow points at the larger value; with more, a star marks it."""

    def number(value: float) -> str:
        return f"{round(value, 2) + 0.0:.2f}"

    flat = table.observations.reshape(len(table.walk), -1)
    step = np.arange(len(flat)) - np.searchsorted(table.walk, table.walk)
    if flat.shape[1] <= MOST_NUMBERS:
        labels = ["[" + " ".join(f"{n:.4g}" for n in row) + "]" for row in flat]
    else:
        labels = [f"play {walk + 1}, step {at}" for walk, at in zip(table.walk, step, strict=True)]
    width = max(len("observation"), *map(len, labels))
    digits = max(5, *(len(number(value)) for value in table.learned.ravel()))
    actions = ", ".join(f"Q({action})" for action in range(table.true.shape[1]))
    lines = [f"{'observation':<{width}} : {actions}  # (true values)"]
    for row, (learned, true) in enumerate(zip(table.learned, table.true, strict=True)):
        if row == MOST_ROWS:
            lines.append(f"... and {len(flat) - row} more rows")
            break
        if row and step[row] == 0 and step.any():
            lines.append("")
        cells = [number(value).rjust(digits) for value in learned]
        if len(cells) == 2:
            values = (" <-- " if float(cells[0]) > float(cells[1]) else " --> ").join(cells)
        else:
            values = " ".join(c + " *"[n == int(learned.argmax())] for n, c in enumerate(cells))
        lines.append(f"{labels[row]:<{width}} : {values}  # ({', '.join(map(number, true))})")
    return "\n".join(lines)
