"""A function per process type. Imports are local, so each command loads only what it needs."""

import contextlib
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from memorylab import catalog, parallel
from memorylab.experiment import Request, learning, lists, reopening
from memorylab.grading.grade import Grade
from memorylab.settings import config, process
from memorylab.settings.errors import Failure, Mistake
from memorylab.show import printed_values, verdict
from memorylab.tasks import states
from memorylab.training import folders
from memorylab.training.run import Run


class Output(NamedTuple):
    figures: dict[str, Any]  # for --json
    text: str
    finish: Callable[[], None] | None = None  # called after printing, to show a window for example


def all_requests(options: Namespace) -> list[Request]:
    agents, tasks = config.split_list(options.agents), config.split_list(options.tasks)
    if options.world == catalog.POMDP and catalog.is_path(options.tasks) and tasks[1:]:
        one_file = Path(options.tasks).expanduser().exists() or not all(map(is_task, tasks))
        tasks = [options.tasks] if one_file else tasks  # a file's name may have commas
    root = None if options.process in ("learn", "sweep") else options.dir  # these need the file
    script, any_world = (options.world, options.preset), options.process == "sweep"
    return lists.requests(agents, tasks, options.given, script, root, any_world)


def is_task(word: str) -> bool:
    return catalog.world_of(word) != catalog.GYM or word.strip().rpartition("-v")[2].isdigit()


def one_request(options: Namespace) -> Request:
    if len(requests := all_requests(options)) > 1:
        raise Mistake("only S, R and G take lists: give one agent and one task")
    return requests[0]


def saved_run(options: Namespace, request: Request | None = None) -> tuple[Run, Path]:
    request = request or one_request(options)
    run = reopening.open_run(request, options.dir, best=bool(options.best))
    options.opened.callback(run.problem.close)
    return run, request.names.folder(options.dir)


def wrote(files: list[Path], before: str = "", finish: Callable[[], None] | None = None) -> Output:
    text = "\n".join(filter(None, [before, *(f"Wrote {file}" for file in files)]))
    return Output({"files": [str(file) for file in files]}, text, finish)


def has_window(options: Namespace) -> bool:
    from memorylab.show import canvas

    return not options.no_show and canvas.available()


def written(found: Any, folder: Path, options: Namespace) -> Output:
    """Save a memorylab.show.display.Display. Its figures are shown after its text is printed."""
    from memorylab.show import canvas

    files = found.save(folder, options.format, managed=True)
    finish = canvas.show if has_window(options) else None
    return wrote(files, found.text and f"{found.text}\n", finish)._replace(figures=dict(found))


def graded(run: Run, grade: Grade, folder: Path, began: float) -> Output:
    table = f"{printed_values.as_text(grade.table)}\n\n" if grade.table else ""
    figures = verdict.figures(run, grade, folder, time.perf_counter() - began)
    return Output(figures, table + verdict.verdict(run, grade))


def learn(options: Namespace, more: bool = False) -> Output:
    began, request = time.perf_counter(), one_request(options)
    folder = request.names.folder(options.dir)
    if options.no_show and str(options.given.get("watch")).lower() == "true":
        raise Mistake("watch=true needs a window, which --no-show forbids: leave one of them out")
    run = options.opened.enter_context(learning.learned(request, options.dir, options.seed, more))
    result = graded(run, run.test(), folder, began)

    from memorylab.show import plots

    text = f"{result.text}\n\nSaved in {folder} ({result.figures['seconds']:.1f} s)"
    try:
        found = plots.display([run], has_window(options))
        pictures = written(found, folder, options)
        pictures = pictures._replace(text=f"{text}\n{pictures.text}")
    except (Failure, OSError) as error:
        why = f"the run is saved, but not its plots ({error}): G draws them later"
        pictures = wrote([], text, partial(fail, why))
    return pictures._replace(
        figures=result.figures | pictures.figures | {"permalink": str(run.permalink)}
    )


def fail(why: str) -> None:
    raise Failure(why)


def evaluate(options: Namespace) -> Output:
    began = time.perf_counter()
    run, folder = saved_run(options)
    return graded(run, run.test(options.episodes, options.seed or 0), folder, began)


def graph(options: Namespace) -> Output:
    from memorylab.show import plots

    requests = all_requests(options)
    if len({request.names.task for request in requests}) > 1:
        raise Mistake(plots.ONE_TASK)
    runs = [saved_run(options, request)[0] for request in requests]
    folder = runs[0].names.folder(options.dir)
    found = plots.display(runs, has_window(options))
    return written(found, folder.parent if runs[1:] else folder, options)


def anime(options: Namespace) -> Output:
    run, folder = saved_run(options)

    from memorylab.show import animation

    if has_window(options):
        process.say("Space pauses, q quits.")
        animation.show(run, options.episodes, options.seed or 0)
        return wrote([])
    gif = animation.gif(run, options.episodes, options.seed or 0)
    return wrote(gif.save(folder, managed=True))


def export(options: Namespace) -> Output:
    run, folder = saved_run(options)

    if options.onnx:
        from memorylab.show import onnx_file

        if options.library:
            raise Mistake("--library is for the page, and --onnx writes none: leave one out")
        found = onnx_file.export(run, options.seed or 0)
        return wrote(found.save(folder, managed=True), found.text)

    from memorylab.show import export

    page = folder / folders.PAGE
    files, note = export.write(run, page, options.seed or 0, options.library, managed=True)
    result = wrote(files)
    if any(file.name == "index.html" for file in files):
        server = "python", "-m", "http.server", "8000", "--bind", "127.0.0.1"
        serve = config.command(*server, f"--directory={page}")
        note += f"To see it, run this and open http://localhost:8000\n  {serve}"
    return result._replace(text=f"{result.text}\n{note}")


def probe(options: Namespace) -> Output:
    from memorylab.experiment import probing

    run, folder = saved_run(options)
    found = probing.probe(
        run,
        options.episodes,
        options.seed or 0,
        options.names,
        None,
        options.align,
        has_window(options),
    )
    return written(found, folder, options)


def distill(options: Namespace) -> Output:
    from memorylab.experiment import distilling

    run, folder = saved_run(options)
    found = distilling.distill(run, options.seed or 0, options.names, shown=has_window(options))
    return written(found, folder, options)


def many_runs(options: Namespace, world: str, seeds: int, study: Callable[..., Any]) -> Output:
    """S or R. `study` takes the seeds, the pool, and whether figures will be shown."""
    from memorylab.studies import sweep

    first = options.seed or 0
    pool = sweep.Pool.of(options.dir, world, options.jobs, options.cluster)
    found = study(range(first, first + (options.seeds or seeds)), pool, has_window(options))
    output = written(found, sweep.folder_for(found["runs"], pool), options)

    def finish() -> None:
        if output.finish:
            output.finish()
        sweep.check_all_ended(found["runs"])

    return output._replace(finish=finish)


def sweep(options: Namespace) -> Output:
    from memorylab.studies import planning, summary

    axes = planning.axes_of(options.vary or [])
    lists.check_apart(axes, [pair.partition("=")[0] for pair in options.set])
    return many_runs(
        options, options.world, 10, partial(summary.study, all_requests(options), axes)
    )


def report(options: Namespace) -> Output:
    from memorylab.studies import card

    agents, kinds = config.split_list(options.agents), config.split_list(options.tasks)
    preset = options.preset if options.world == card.WORLD else None
    study = partial(card.report, agents, kinds, options.given, preset=preset)
    return many_runs(options, card.WORLD, card.SEEDS, study)


COMMANDS: dict[str, Callable[[Namespace], Output]] = {
    "learn": learn,
    "more": partial(learn, more=True),
    "graph": graph,
    "anime": anime,
    "eval": evaluate,
    "sweep": sweep,
    "export": export,
    "probe": probe,
    "distill": distill,
    "report": report,
}


def execute(word: str, options: Namespace) -> Output:
    """Run a command, and close every task that it opened."""
    states.forget_worlds()  # in a notebook, a world's rules may read a changed variable
    options.process = word
    try:
        with contextlib.ExitStack() as options.opened, parallel.limited_to(options.jobs):
            return COMMANDS[word](options)
    except reopening.NoRun as error:
        script = Path(sys.argv[0]) if process.is_ours else Path(f"sim_{options.world}.py")
        program = ["python", str(script)] if script.suffix == ".py" else [script.name]
        elsewhere = [] if options.dir == Path("agt_data") else [f"--dir={options.dir}"]
        task = options.tasks if catalog.is_path(error.names.task) else error.names.task
        first = config.command(*program, error.names.agent, task, "L", *elsewhere)
        raise Mistake(f"{error}: first run {first}") from None
