"""What each process type does. Each imports its own machinery, so that none waits for another's."""

import contextlib
import itertools
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from memorylab import catalog, experiment
from memorylab.experiment import Request, learning, reopening
from memorylab.grading.grade import Grade
from memorylab.settings import config, process
from memorylab.settings.errors import Failure, Mistake
from memorylab.show import printed_values, verdict
from memorylab.training.run import Names, Run


class Outcome(NamedTuple):
    figures: dict[str, Any]  # for --json
    text: str
    finish: Callable[[], None] | None = None  # once that is printed: a window to show, say


def all_requests(options: Namespace) -> list[Request]:
    agents, tasks = (text.strip(", ").split(",") for text in (options.agents, options.tasks))
    if options.world == catalog.POMDP and catalog.is_path(options.tasks):
        known = catalog.tasks(options.world)
        if not all(catalog.is_path(task) or task.strip().lower() in known for task in tasks):
            tasks = [options.tasks]  # the commas are in a file's name
    root = None if options.process in ("learn", "sweep") else options.dir  # these need the file
    found: dict[Names, Request] = {}
    for agent, task in itertools.product(agents, tasks):
        names = experiment.name(options.world, task, agent)
        made = experiment.request(names, task, options.given, options.preset, root)
        if found.setdefault(names, made).task != made.task:
            raise Mistake(f"two files are named {names.task}: rename one")
    return list(found.values())


def one_request(options: Namespace) -> Request:
    if len(requests := all_requests(options)) > 1:
        raise Mistake("only S and G take lists: give one agent and one task")
    return requests[0]


def saved_run(options: Namespace, request: Request | None = None) -> tuple[Run, Path]:
    request = request or one_request(options)
    run = reopening.open_run(request, options.dir, best=bool(options.best))
    options.opened.callback(run.problem.close)
    return run, request.names.folder(options.dir)


def wrote(files: list[Path], before: str = "", finish: Callable[[], None] | None = None) -> Outcome:
    lines = [before] * bool(before) + [f"Wrote {file}" for file in files]
    return Outcome({"files": [str(file) for file in files]}, "\n".join(lines), finish)


def graded(run: Run, grade: Grade, folder: Path, began: float) -> Outcome:
    table = f"{printed_values.as_text(grade.table)}\n\n" if grade.table else ""
    figures = verdict.figures(run, grade, folder, time.perf_counter() - began)
    return Outcome(figures, table + verdict.verdict(run, grade))


def learn(options: Namespace, more: bool = False) -> Outcome:
    began, request = time.perf_counter(), one_request(options)
    folder = request.names.folder(options.dir)
    if options.no_show and str(options.given.get("watch")).lower() == "true":
        raise Mistake("watch=true needs a window, which --no-show forbids: leave one of them out")
    run = options.opened.enter_context(learning.learned(request, options.dir, options.seed, more))
    result = graded(run, run.test(), folder, began)

    from memorylab.show import canvas, plots

    show = not options.no_show and canvas.available()
    text = f"{result.text}\n\nSaved in {folder} ({result.figures['seconds']:.1f} s)"
    try:
        pictures = wrote(
            plots.write_plots([run], folder, show), text, canvas.show if show else None
        )
    except Failure as error:
        why = f"the run is saved, but we {error}: G draws its plots later"
        pictures = wrote([], text, partial(fail, why))
    return pictures._replace(figures=result.figures | pictures.figures)


def fail(why: str) -> None:
    raise Failure(why)


def evaluate(options: Namespace) -> Outcome:
    began = time.perf_counter()
    run, folder = saved_run(options)
    return graded(run, run.test(options.episodes, options.seed or 0), folder, began)


def graph(options: Namespace) -> Outcome:
    requests = all_requests(options)
    if len({request.names.task for request in requests}) > 1:
        raise Mistake("G overlays agents on one task: give one task, or compare tasks with S")
    runs = [saved_run(options, request)[0] for request in requests]
    for run in runs:
        if run.on_other_task or run.regraded:
            raise Mistake(
                "G draws a run as it was learned, so it takes no other settings or rules: "
                "E grades the agent under those"
            )
    if any(
        (run.task_settings(), run.problem.horizon)
        != (runs[0].task_settings(), runs[0].problem.horizon)
        for run in runs
    ):
        raise Mistake("these agents learned the task with different settings: draw them one by one")
    folder = runs[0].names.folder(options.dir)

    from memorylab.show import canvas, plots

    show = not options.no_show and canvas.available()
    files = plots.write_plots(runs, folder.parent if runs[1:] else folder, show)
    return wrote(files, finish=canvas.show if show else None)


def anime(options: Namespace) -> Outcome:
    run, folder = saved_run(options)

    from memorylab.show import animation, canvas

    if not options.no_show and canvas.available():
        process.say("Space pauses, q quits.")
        animation.show(run, options.episodes, options.seed or 0)
        return wrote([])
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
            "python",
            "-m",
            "http.server",
            "8000",
            "--bind",
            "127.0.0.1",
            f"--directory={folder / 'web'}",
        )
        note += f"To see it, run this and open http://localhost:8000\n  {serve}"
    return result._replace(text=f"{result.text}\n{note}")


def sweep(options: Namespace) -> Outcome:
    from memorylab.show import canvas
    from memorylab.studies import summary, sweep

    seeds = range(options.seed or 0, (options.seed or 0) + (options.seeds or 10))
    cells = sweep.plan(all_requests(options), options.vary or [], len(seeds))
    folder = options.dir / options.world / "sweeps"
    results = sweep.run_all(cells, seeds, folder, options.jobs, options.cluster)
    show = not options.no_show and canvas.available()
    runs_named = [
        (cell.key, [row["run"] for row in rows]) for cell, rows in zip(cells, results, strict=True)
    ]
    files = summary.write(cells, results, folder / sweep.digest(runs_named, seeds), show)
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


def carry_out(word: str, options: Namespace) -> Outcome:
    """Whatever task a process opens is closed when it ends."""
    experiment.forget_earlier_calls(options.agents)
    options.process = word
    try:
        with contextlib.ExitStack() as options.opened:
            return COMMANDS[word](options)
    except reopening.NoRun as error:
        script = Path(sys.argv[0]) if process.is_ours else Path(f"sim_{options.world}.py")
        program = ["python", str(script)] if script.suffix == ".py" else [script.name]
        elsewhere = [] if options.dir == Path("agt_data") else [f"--dir={options.dir}"]
        task = options.tasks if catalog.is_path(error.names.task) else error.names.task
        first = config.command(*program, error.names.agent, task, "L", *elsewhere)
        raise Mistake(f"{error}: first run {first}") from None
