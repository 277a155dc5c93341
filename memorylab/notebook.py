"""What the commands show, from Python. In a notebook, each result draws itself.

A `run` is what `train` returned, or the folder of a saved run. Each result is a
memorylab.show.display.Display: it has `text`, `figures`, `save` and the values of `--json`.
"""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from core import Env
from memorylab.api import Result
from memorylab.experiment import lists, probing, reopening
from memorylab.settings import config
from memorylab.settings.errors import Mistake
from memorylab.show import animation, canvas, onnx_file, plots, value_maps, verdict
from memorylab.show import export as exporting
from memorylab.show.display import Display
from memorylab.studies import card, summary
from memorylab.studies import sweep as sweeping
from memorylab.tasks import states
from memorylab.tasks.gym.factory import Source
from memorylab.tasks.names import Given
from memorylab.tasks.problem import FactFunction
from memorylab.training.run import Run

Folder = str | PathLike[str]
Task = Env | Source | None  # another version of a run's task
Names = Folder | Sequence[Folder]


@contextlib.contextmanager
def opened(source: Result | Folder, task: Task = None) -> Iterator[Run]:
    """Open a run on its task as it is now: in a notebook, the rules may have changed."""
    if not isinstance(source, str | PathLike):
        raise Mistake(f"a {type(source).__name__} is no run: give what train returned, or a folder")
    states.forget_worlds()
    if isinstance(source, Result):
        run = reopening.open_again(source.run)
    else:
        run = reopening.open_folder(Path(source).expanduser())
    if task is not None:
        with contextlib.closing(run.problem):
            run = reopening.on_task(run, task)
    with contextlib.closing(run.problem):
        yield run


@contextlib.contextmanager
def all_opened(sources: Sequence[Result | Folder]) -> Iterator[list[Run]]:
    if not sources:
        raise Mistake("give one or more runs: what train returned, or a run's folder")
    with contextlib.ExitStack() as stack, canvas.styled():
        runs = [stack.enter_context(opened(source)) for source in sources]
        plots.check_comparable(runs)
        yield runs


def seed_of(seed: int | None) -> int:
    return config.checked_seed(seed) or 0


def curves(*runs: Result | Folder) -> Display:
    """Learning curves, as G draws them: of one run, or of several on one task."""
    with all_opened(runs) as every:
        return Display("", {"curve": plots.curves(every, shown=False)})


def value_map(*runs: Result | Folder) -> Display:
    """The learned values of a small grid: beside the true ones, or beside other runs'."""
    with all_opened(runs) as every:
        if not (figure := value_maps.draw(every, shown=False)):
            raise Mistake(
                "a value map needs Q-values with no memory, on a fixed grid such as maze3x4's"
            )
        return Display("", {"values": figure})


def evaluate(run: Result | Folder, episodes: int | None = None, seed: int | None = 0) -> Display:
    """The verdict on fresh episodes, as E gives it."""
    config.check_counts(episodes=episodes)
    with opened(run) as found:
        grade = found.test(episodes, seed_of(seed))
        figures = verdict.figures(found, grade, None, 0)
        del figures["run"], figures["seconds"]
        return Display(verdict.verdict(found, grade), **figures)


def animate(run: Result | Folder, episodes: int | None = None, seed: int | None = 0) -> Display:
    """A GIF of the agent's episodes, as A writes it."""
    config.check_counts(episodes=episodes)
    with opened(run) as found:
        return animation.gif(found, episodes, seed_of(seed))


def probe(
    run: Result | Folder,
    episodes: int | None = None,
    seed: int | None = 0,
    *,
    task: Task = None,
    facts: FactFunction | None = None,
    names: Given = None,
    align: str | None = None,
) -> Display:
    """What its memory holds, and whether its policy depends on that, as P finds it."""
    with opened(run, task) as found:
        return probing.probe(found, episodes, seed_of(seed), names, facts, align)


def record(
    run: Result | Folder,
    episodes: int | None = None,
    seed: int | None = 0,
    *,
    task: Task = None,
    facts: FactFunction | None = None,
    names: Given = None,
) -> dict[str, Any]:
    """Greedy episodes as arrays, with a row for each step."""
    from memorylab.experiment import recording  # scikit-learn is slow to import

    config.check_counts(episodes=episodes)
    with opened(run, task) as found:
        return recording.record(found, episodes, seed_of(seed), names, facts)


def distill(
    run: Result | Folder,
    seed: int | None = 0,
    *,
    task: Task = None,
    facts: FactFunction | None = None,
    names: Given = None,
) -> Display:
    """The agent as a small state machine, as D finds it."""
    from memorylab.experiment import distilling

    with opened(run, task) as found:
        return distilling.distill(found, seed_of(seed), names, facts)


def export(
    run: Result | Folder, folder: Folder, seed: int | None = 0, *, onnx: bool = False
) -> Display:
    """Write the web page and the model into a folder, as X does; or policy.onnx."""
    with opened(run) as found:
        if onnx:
            model = onnx_file.export(found, seed_of(seed))
            model.save(folder)
            return model
        files, note = exporting.write(found, Path(folder).expanduser(), seed_of(seed), None)
    return Display(f"Wrote {folder}. {note}".strip(), files=[str(file) for file in files])


def listed(names: Names) -> list[str]:
    if isinstance(names, str):
        return config.split_list(names)
    every = names if isinstance(names, Sequence) else [names]
    if not all(isinstance(name, str | PathLike) for name in every):
        raise Mistake("other processes make the runs, so give agents and tasks by their names")
    return [fspath(name) for name in every]


def seed_range(seed: int, seeds: int, jobs: int | None) -> range:
    config.check_counts(seeds=seeds, jobs=jobs)
    first = seed_of(seed)
    return range(first, first + seeds)


def saved(found: Display, pool: sweeping.Pool, format: str) -> Display:
    """Write a study's files. A failed run has been reported, and has its `error` in `runs`."""
    found.save(sweeping.folder_for(found["runs"], pool), format, managed=True)
    return found


def sweep(
    agents: Names,
    tasks: Names,
    *,
    seeds: int = 10,
    seed: int = 0,
    vary: Mapping[str, Sequence[Any]] = {},
    dir: Folder = "agt_data",
    jobs: int | None = None,
    cluster: str | None = None,
    format: str = "png",
    **settings: Any,
) -> Display:
    """Do what S does. Other keywords are settings, and `gru={...}` holds those for one name."""
    every, format = seed_range(seed, seeds, jobs), config.checked_format(format)
    states.forget_worlds()  # in a notebook, a world's rules may read a changed variable
    given = config.tidy(config.flattened(settings))
    requests = lists.requests(listed(agents), listed(tasks), given)
    axes = {config.key_of(key): values for key, values in config.flattened(vary)}
    for key, values in axes.items():
        if isinstance(values, str) or not (isinstance(values, Collection) and len(values)):
            raise Mistake(f"vary needs a list of values for {key}")
        axes[key] = [v.tolist() if isinstance(v, np.generic) else v for v in values]
    lists.check_apart(axes, given)
    pool = sweeping.Pool.of(Path(dir), requests[0].names.world, jobs, cluster)
    return saved(summary.study(requests, axes, every, pool, shown=False), pool, format)


def report(
    agents: Names,
    kinds: Names = "all",
    *,
    seeds: int = card.SEEDS,
    seed: int = 0,
    dir: Folder = "agt_data",
    jobs: int | None = None,
    cluster: str | None = None,
    format: str = "png",
    **settings: Any,
) -> Display:
    """The report card, as R makes it. Settings are given as for `sweep`."""
    every, format = seed_range(seed, seeds, jobs), config.checked_format(format)
    given = config.tidy(config.flattened(settings))
    pool = sweeping.Pool.of(Path(dir), card.WORLD, jobs, cluster)
    found = card.report(listed(agents), listed(kinds), given, every, pool, shown=False)
    return saved(found, pool, format)
