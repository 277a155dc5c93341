"""A sweep's results as a table, a CSV and plots of the chance of success."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from core import Array
from memorylab.grading.intervals import chance_interval, mean_interval
from memorylab.show import canvas
from memorylab.show.plots import steps_axis
from memorylab.studies.sweep import FIGURES, Cell, Row
from memorylab.training import storage

Results = Sequence[Sequence[Row]]  # the runs of each cell


def solved(rows: Sequence[Row]) -> int:
    return sum(row["solved"] is True for row in rows)


def variation(cell: Cell) -> str:
    return " ".join(f"{key}={value}" for key, value in cell.varied.items())


def table(cells: Sequence[Cell], results: Results) -> str:
    lines = [
        [
            "agent",
            "task",
            "solved",
            "95% interval",
            "median solved_at",
            "return",
            "optimum",
            "failed",
        ]
    ]
    for cell, rows in zip(cells, results, strict=True):
        done = [row for row in rows if row["error"] is None]
        unknown = sum(row["solved"] is None for row in done)
        judged = bool(done) and not unknown
        tally = f"{solved(rows)}/{len(rows)}" + f", {unknown} unknown" * bool(unknown)
        median = np.median(
            [math.inf if row["solved_at"] is None else row["solved_at"] for row in rows]
        )
        best = done[0]["optimal_return"] if done else None
        lines.append([
            cell.names.agent,
            f"{cell.names.task} {variation(cell)}".strip(),
            "unknown" if unknown == len(rows) else tally,
            "{:.2f} to {:.2f}".format(*chance_interval(solved(rows), len(rows))) if judged else "-",
            f"{median:,.0f}" if math.isfinite(median) else "-",
            f"{np.mean([row['return'] for row in done]):.3f}" if done else "-",
            "-" if best is None else f"{'<= ' * done[0]['optimal_is_bound']}{best:.3f}",
            str(len(rows) - len(done)),
        ])  # fmt: skip
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


class Measure:
    """The share of seeds solved, or the mean return where some task has no notion of solved."""

    def __init__(self, results: Results) -> None:
        self.seeds = len(results[0])
        self.judged = all(row["solved"] is not None or row["error"] for r in results for row in r)
        self.name = "Success" if self.judged else "Return"
        self.method = (
            f"{self.seeds} seeds, 95% intervals" if self.seeds > 1 or self.judged else "1 seed"
        )

    def at(self, steps: Array, rows: Sequence[Row]) -> Array:
        """Its value and the ends of its interval: [3, steps]. An ended run stays as it was."""
        curves = [np.array(row["curve"], float) for row in rows if row["curve"]]
        held = np.array([c[np.searchsorted(c[:, 0], steps, "right") - 1] for c in curves])
        held = held.reshape(len(curves), len(steps), 3)  # steps, solved, return
        if self.judged:
            wins = (held[..., 1] == 1).sum(0).tolist()
            ends = {n: chance_interval(n, self.seeds) for n in set(wins)}
            return np.array([(n / self.seeds, *ends[n]) for n in wins]).reshape(-1, 3).T
        if not curves:
            return np.full((3, len(steps)), np.nan)
        seen = np.concatenate(curves)[:, 2]
        possible, unknown = [seen.min(), seen.max()], (np.nan, np.nan)
        samples = held[..., 2].T  # [steps, seeds]
        return np.array([(s.mean(), *(mean_interval(s, possible) or unknown)) for s in samples]).T

    def label(self, axes: Axes) -> None:
        axes.set(ylabel="share of seeds solved" if self.judged else "return per episode")
        axes.set_ylim((-0.03, 1.03) if self.judged else None)
        axes.grid(axis="y", alpha=0.25)


def by_agent(cells: Sequence[Cell], results: Results) -> dict[str, dict[str, Sequence[Row]]]:
    """For each agent, the runs of each case: a task, varied values, or both."""
    several_tasks = len({cell.names.task for cell in cells}) > 1
    grouped: dict[str, dict[str, Sequence[Row]]] = {}
    for cell, rows in zip(cells, results, strict=True):
        task = cell.names.task * (several_tasks or not cell.varied)
        grouped.setdefault(cell.names.agent, {})[f"{task} {variation(cell)}".strip()] = rows
    return grouped


def against_steps(cells: Sequence[Cell], results: Results, shown: bool) -> Figure:
    agents, measure = by_agent(cells, results), Measure(results)
    figure = canvas.figure((4.4 * len(agents) + 2, 4), shown, "Success against steps")
    figure.set_layout_engine("constrained")
    figure.suptitle(f"{measure.name} while learning: {measure.method}")
    panels = figure.subplots(1, len(agents), squeeze=False)[0]
    for axes, (agent, cases) in zip(panels, agents.items(), strict=True):
        for number, (case, rows) in enumerate(cases.items()):
            steps = np.unique([point[0] for row in rows for point in row["curve"]])
            (value, low, high), colour = measure.at(steps, rows), canvas.colour(number)
            axes.plot(steps, value, color=colour, label=case)
            axes.fill_between(steps, low, high, color=colour, alpha=0.12, linewidth=0)
        axes.set_title(agent)
        steps_axis(axes)
        measure.label(axes)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    return figure


def against_cases(cells: Sequence[Cell], results: Results, shown: bool) -> Figure:
    agents, varied = by_agent(cells, results), list(cells[0].varied)
    cases, measure = list(next(iter(agents.values()))), Measure(results)
    figure = canvas.figure((min(max(6.5, 0.9 * len(cases) + 2), 20), 4), shown, "Success")
    figure.set_layout_engine("constrained")
    axes = figure.subplots()
    one_setting = len(varied) == 1 and len({cell.names.task for cell in cells}) == 1
    for number, (agent, runs) in enumerate(agents.items()):
        value, *ends = np.hstack([measure.at(np.array([np.inf]), rows) for rows in runs.values()])
        beside = np.arange(len(cases)) + 0.08 * (number - (len(agents) - 1) / 2)
        errors, colour = np.abs(np.array(ends) - value), canvas.colour(number)
        axes.errorbar(beside, value, errors, fmt="o-", color=colour, capsize=3, label=agent)
    labels = [case.partition("=")[2] if one_setting else case.replace(" ", "\n") for case in cases]
    axes.set_xticks(range(len(cases)), labels)
    where = f" on {cells[0].names.task}" * one_setting
    title = f"{measure.name} at the end{where}: {measure.method}"
    axes.set(
        xlabel=varied[0] if one_setting else "task", title=title, xlim=(-0.5, len(cases) - 0.5)
    )
    measure.label(axes)
    figure.legend(loc="outside right center")
    return figure


def write(cells: Sequence[Cell], results: Results, folder: Path, shown: bool) -> list[Path]:
    def number_or_text(value: str) -> float | str:
        """Only text needs the guard against spreadsheet formulas."""
        return (
            float(value)
            if value.startswith("-") and value[1:].replace(".", "", 1).isdigit()
            else value
        )

    rows = [
        row | {key: number_or_text(value) for key, value in row["varied"].items()}
        for runs in results
        for row in runs
    ]
    columns = dict.fromkeys(["agent", "task", *cells[0].varied, "seed", *FIGURES, "error"])
    files = [storage.write(folder / "runs.csv", storage.as_csv(list(columns), rows))]
    with canvas.styled():
        files.append(
            canvas.save(against_steps(cells, results, shown), folder / "success_by_steps.png")
        )
        files.append(canvas.save(against_cases(cells, results, shown), folder / "success.png"))
    return files
