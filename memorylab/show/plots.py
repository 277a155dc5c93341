"""Learning curves, and the learned values of a grid beside the true ones."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator

from memorylab.grading import true_values
from memorylab.show import canvas, verdict
from memorylab.show.canvas import GREY, INK, RED, colour
from memorylab.tasks.world_task import WorldTask
from memorylab.training.run import MOST_Q_VALUES, Run

ARROWS = "↑↓←→"


def steps_axis(axes: Axes) -> None:
    axes.set_xlabel("training steps")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def draw_q_values(axes: Axes, run: Run, table: true_values.QTable) -> None:
    """Each Q-value of the table on its way, and a dotted line where it should end."""
    true = table.true.ravel()[:MOST_Q_VALUES]
    rows = [row for row in run.history if row["q"] and len(row["q"]) == len(true)]
    values = np.array([row["q"] for row in rows]).reshape(len(rows), len(true))
    for action, name in enumerate(run.problem.action_names):
        mine = values[:, action :: table.true.shape[1]]
        lines = axes.plot([row["steps"] for row in rows], mine, color=colour(action), linewidth=1)
        lines[0].set_label(name)
    since = run.changed_at("gamma")  # before that, other values were true
    axes.hlines(np.unique(true), since, run.steps, INK, ":", linewidth=0.8, label="true values")
    axes.set(ylabel="Q-value", title="Q-values and the truth")


def curves(runs: Sequence[Run], shown: bool) -> Figure:
    run = runs[0]
    truth = run.validate()  # the curves come from validation, so their optimum must too
    panels = 3 if truth.table else 2
    figure = canvas.figure((4.2 * panels, 4.2), shown, "Learning curves")
    figure.subplots_adjust(0.2 / panels, 0.25, 0.98, 0.84, wspace=0.27)
    figure.suptitle(f"{', '.join(run.names.agent for run in runs)} on {run.label}")
    returns, lengths, *third = figure.subplots(1, panels)
    returns.set(ylabel="return per episode", title="Return")
    lengths.set(ylabel="steps per episode", title="Episode length")

    for number, each in enumerate(runs):
        rows = each.history
        if not rows or rows[-1]["steps"] < each.steps:
            rows = [*rows, each.row(truth if each is run else each.validate())]
        columns = [(returns, "return"), (lengths, "episode_steps")]
        for axes, key in columns + [(axes, "q_error") for axes in third if runs[1:]]:
            points = np.array([(row["steps"], row[key]) for row in rows], float)
            dashes = canvas.DASHES[number % 4]  # so that equal curves do not hide each other
            axes.plot(*points.T, dashes, color=colour(number), linewidth=2, label=each.names.agent)

    if truth.optimum:
        name = "bound" if truth.bound else "optimum"
        returns.axhline(truth.optimum.earned, color=INK, linestyle="--", linewidth=1, label=name)
        lengths.axhline(truth.optimum.steps, color=INK, linestyle="--", linewidth=1, label=name)
    elif truth.needed is not None and not truth.cut:
        returns.axhline(truth.needed, color=GREY, linestyle="--", linewidth=1, label="threshold")
    if (ceiling := verdict.binding_ceiling(run, truth)) is not None:
        returns.axhline(
            ceiling, color=RED, linestyle=":", linewidth=1.5, label="best without memory"
        )
    if truth.table and runs[1:]:
        third[0].set_yscale("symlog", linthresh=0.001)
        third[0].yaxis.set_minor_locator(NullLocator())
        third[0].yaxis.set_major_formatter("{x:g}")
        third[0].set(ylabel="largest gap to true Q", title="Q error", ylim=(0, None))
    elif truth.table:
        draw_q_values(third[0], run, truth.table)
    for axes in figure.axes:
        steps_axis(axes)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=3, columnspacing=1)
    return figure


def values(run: Run, found: true_values.ValueMap, shown: bool) -> Figure:
    """Each cell's best value. True arrows show every best action, as several may tie."""
    from memorylab.show.drawing import Board

    height, width = len(found.picture.tiles), len(found.picture.tiles[0])
    figure = canvas.figure((9, min(4.2 * height / width, 6) + 0.9), shown, "Values")
    figure.subplots_adjust(0.02, 0.03, 0.98, 0.82, wspace=0.08)
    figure.suptitle(f"{run.title}: max Q and the greedy action")
    size = min(14, 56 / max(width, height))
    sides = ("learned", found.learned, 0), ("true", found.true, 1e-9)
    for axes, (title, table, tie) in zip(figure.subplots(1, 2), sides, strict=True):
        Board(axes, title).show(found.picture._replace(robot=None))
        for (x, y), q in zip(found.cells, table, strict=True):
            best = np.flatnonzero(q >= q.max() - tie) if tie else [q.argmax()]
            text = "".join(ARROWS[action] for action in best) + f"\n{q.max():.3f}"
            axes.text(x, y, text, ha="center", va="center", size=size, color=INK)
    return figure


def write_plots(runs: Sequence[Run], folder: Path, shown: bool) -> list[Path]:
    run, alone = runs[0], len(runs) == 1
    name = "curve" if alone else "+".join(run.names.agent for run in runs)
    with canvas.styled():
        files = [canvas.save(curves(runs, shown), folder / f"{name}.png")]
        world = run.problem if alone and isinstance(run.problem, WorldTask) else None
        if world and (found := true_values.value_map(world, run.agent, run.steps)):
            files.append(canvas.save(values(run, found, shown), folder / "values.png"))
    return files
