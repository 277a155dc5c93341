"""What each process type does. Each imports its own machinery, so that none waits for another's."""

import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from memorylab import experiment
from memorylab.grading.grade import Grade
from memorylab.settings import config
from memorylab.settings.errors import Failure, Mistake
from memorylab.show import verdict
from memorylab.training.run import Names, Run


class Outcome(NamedTuple):
    figures: dict[str, Any]  # for --json
    text: str
    finish: Callable[[], None] | None = None  # once that is printed: a window to show, say


def all_names(options: Namespace) -> list[Names]:
    agents, tasks = (text.strip(", ").split(",") for text in (options.agents, options.tasks))
    named = (experiment.name(options.world, task, agent) for agent in agents for task in tasks)
    return list(dict.fromkeys(named))


def one_name(options: Namespace) -> Names:
    if len(names := all_names(options)) > 1:
        raise Mistake("only S and G take lists: give one agent and one task")
    return names[0]


def saved_run(options: Namespace) -> tuple[Run, Path]:
    names = one_name(options)
    run = experiment.open_run(names, options.dir, options.given, best=bool(options.best))
    return run, names.folder(options.dir)


def wrote(files: list[Path], before: str = "", finish: Callable[[], None] | None = None) -> Outcome:
    lines = [before] * bool(before) + [f"Wrote {file}" for file in files]
    return Outcome({"files": [str(file) for file in files]}, "\n".join(lines), finish)


def graded(run: Run, grade: Grade, folder: Path, began: float) -> Outcome:
    table = f"{verdict.q_table(grade.table)}\n\n" if grade.table else ""
    figures = verdict.figures(run, grade, folder, time.perf_counter() - began)
    return Outcome(figures, table + verdict.verdict(run, grade))


def learn(options: Namespace, more: bool = False) -> Outcome:
    began, names = time.perf_counter(), one_name(options)
    folder = names.folder(options.dir)
    if options.no_show and options.given.get("watch") not in (None, False, "false"):
        raise Mistake("watch=true needs a window, which --no-show forbids: leave one of them out")
    run = experiment.learn(names, options.dir, options.seed, options.given, more)
    result = graded(run, run.test(), folder, began)

    from memorylab.show import canvas, plots

    show = not options.no_show and canvas.available()
    text = f"{result.text}\n\nSaved in {folder} ({result.figures['seconds']:.1f} s)"
    pictures = wrote(plots.learning([run], folder, show), text, canvas.show if show else None)
    return pictures._replace(figures=result.figures | pictures.figures)


def evaluate(options: Namespace) -> Outcome:
    began = time.perf_counter()
    run, folder = saved_run(options)
    return graded(run, run.test(options.episodes, options.seed or 0), folder, began)


def graph(options: Namespace) -> Outcome:
    names = all_names(options)
    if len({name.task for name in names}) > 1:
        raise Mistake("G overlays agents on one task: give one task, or compare tasks with S")
    runs = [experiment.open_run(name, options.dir, options.given) for name in names]
    if any(run.problem.env != runs[0].problem.env for run in runs):
        raise Mistake("these agents learned the task with different settings: draw them one by one")
    folder = names[0].folder(options.dir)

    from memorylab.show import canvas, plots

    show = not options.no_show and canvas.available()
    files = plots.learning(runs, folder.parent if runs[1:] else folder, show)
    return wrote(files, finish=canvas.show if show else None)


def anime(options: Namespace) -> Outcome:
    run, folder = saved_run(options)

    from memorylab.show import animation, canvas

    if not options.no_show and canvas.available():
        window = partial(animation.show, run, options.episodes, options.seed or 0)
        return wrote([], "Space pauses, q quits.", window)
    return wrote(
        [animation.write_gif(run, options.episodes, options.seed or 0, folder / "anime.gif")]
    )


def export(options: Namespace) -> Outcome:
    run, folder = saved_run(options)

    from memorylab.show import export

    files, note = export.write(run, folder / "web", options.seed or 0, options.library)
    result = wrote(files)
    if any(file.name == "index.html" for file in files):
        serve = config.command(
            "-m", "http.server", "8000", "--bind", "127.0.0.1", "--directory", str(folder / "web")
        )
        note += f"To see it, run this and open http://localhost:8000\n  {serve}"
    return result._replace(text=f"{result.text}\n{note}")


def sweep(options: Namespace) -> Outcome:
    from memorylab.show import canvas
    from memorylab.studies import summary, sweep

    seeds = range(options.seed or 0, (options.seed or 0) + (options.seeds or 10))
    cells = sweep.plan(all_names(options), options.given, options.vary or [], len(seeds))
    folder = options.dir / options.world / "sweeps"
    results = sweep.run_all(cells, seeds, folder, options.jobs, options.cluster)
    show = not options.no_show and canvas.available()
    files = summary.write(cells, results, folder / sweep.digest(cells, seeds), show)
    runs = [row for rows in results for row in rows]

    def finish() -> None:
        if show:
            canvas.show()
        if failed := sum(row["error"] is not None for row in runs):
            raise Failure(f"{failed} of {len(runs)} runs failed: the same command tries them again")

    outcome = wrote(files, summary.table(cells, results) + "\n", finish)
    outcome.figures["runs"] = [{key: row[key] for key in row if key != "curve"} for row in runs]
    return outcome


COMMANDS: dict[str, Callable[[Namespace], Outcome]] = {
    "learn": learn,
    "more": partial(learn, more=True),
    "graph": graph,
    "anime": anime,
    "eval": evaluate,
    "sweep": sweep,
    "export": export,
}
