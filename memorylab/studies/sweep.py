"""Many runs at once, in local processes or on a Dask cluster, each kept as soon as it is done."""

import contextlib
import hashlib
import io
import itertools
import json
import multiprocessing
import os
import re
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import gymnasium
from tqdm import tqdm

from core import Agent, Env
from memorylab import catalog, experiment
from memorylab.settings import config, process
from memorylab.settings.errors import Failure, Mistake
from memorylab.show import verdict
from memorylab.tasks.gym_task import GymTask
from memorylab.training import storage
from memorylab.training.run import Names, Run
from memorylab.training.trainer import Trainer

MAX_RUNS = 10_000
RESULT = "result.json"
FIGURES = (
    "solved_at",
    "solved",
    "return",
    "episode_steps",
    "optimal_return",
    "q_error",
    "steps",
    "seconds",
    "run",
)
Row = dict[str, Any]


class Cell(NamedTuple):
    """An agent, a task and their settings: all of a run but its seed."""

    names: Names
    given: dict[str, Any]
    varied: dict[str, str]
    key: str  # changes with any setting or source file that the result depends on

    def folder(self, root: Path, seed: int) -> Path:
        return (
            root
            / f"{self.names.agent}-{quote(self.names.task, safe='')}-{self.key}"
            / f"seed{seed}"
        )


def digest(*things: Any) -> str:
    return hashlib.sha256(repr(things).encode()).hexdigest()[:12]


def key_of(run: Run, given: Mapping[str, Any]) -> str:
    """A hash of every setting, and of the source of the machinery, the agent and the task."""
    problem = run.problem
    task = problem.examined[0] if isinstance(problem, GymTask) else None
    classes = [*type(run.agent).__mro__, *type(task.unwrapped if task else problem.env).__mro__]
    bases = Agent, Env, gymnasium.Env
    modules = [
        kind.__module__ for kind in classes if issubclass(kind, bases) and kind not in bases
    ] + [run.names.task.partition(":")[0]]
    files = [*sorted(Path(__file__).parent.parent.rglob("*.py")), catalog.HOME / "core.py"]
    files += filter(None, (getattr(sys.modules.get(name), "__file__", None) for name in modules))
    sources = [Path(file).read_bytes().replace(b"\r\n", b"\n") for file in files]
    steps, rest = experiment.take_budget(given)
    budget = steps, experiment.stops_early(run, steps, rest)
    outside = task and (gymnasium.__version__, problem.horizon, problem.threshold)
    return digest(run.names, run.settings, problem.env, budget, outside, sources)


def plan(
    names: Sequence[Names], given: Mapping[str, Any], vary: Sequence[str], seeds: int
) -> list[Cell]:
    """Every cell, checked here so that a mistake costs no training."""
    axes = {}
    for key, text in (config.split_pair(pair, "--vary") for pair in vary):
        # Commas inside brackets belong to one value: layers=[64,64],[128]
        values = [value.strip() for value in re.split(r",(?![^\[(]*[\])])", text) if value.strip()]
        if not values:
            raise Mistake(f"--vary {key} has no values: write --vary {key}=A,B,C")
        axes[key] = list(dict.fromkeys(values))
    runs = len(names) * seeds
    for values in axes.values():
        runs *= len(values)
    if runs > MAX_RUNS:
        raise Mistake(f"this sweep has {runs:,} runs, and the limit is {MAX_RUNS:,}: split it")
    cells = []
    for name, *chosen in itertools.product(names, *axes.values()):
        varied: Any = dict(zip(axes, chosen, strict=True))
        merged = {**given, **config.tidy(varied.items())}
        run = experiment.new_run(name, 0, experiment.take_budget(merged)[1])
        if (
            run.settings.watch
            or run.settings.tensorboard
            or run.settings.log in ("interval", "episode")
        ):
            raise Mistake("watch, log and tensorboard follow a single run: use them with L")
        cells.append(Cell(run.names, merged, varied, key_of(run, merged)))
        run.problem.close()
    return cells


def work(cell: Cell, seed: int) -> tuple[Row, bytes]:
    """One run, as L would make it. It returns all that it has, so workers need no shared disk."""
    began, (steps, given) = time.perf_counter(), experiment.take_budget(cell.given)
    catalog.task_name(cell.names.world, cell.names.task)  # imports a user's module
    run = experiment.new_run(cell.names, seed, given)
    with contextlib.closing(run.problem):
        if key_of(run, cell.given) != cell.key:
            raise Failure("the worker's source files are not those that planned the sweep")
        Trainer(run).train(steps, experiment.stops_early(run, steps, given))
        figures = verdict.figures(run, run.test(), None, time.perf_counter() - began)
    storage.pack(run.saved(), checkpoint := io.BytesIO())
    curve = [
        (row["steps"], row["solved"], row["return"])
        for row in run.history
        if row["steps"] < run.steps
    ]
    return figures | {
        "curve": [*curve, (run.steps, figures["solved"], figures["return"])]
    }, checkpoint.getvalue()


def start_worker() -> None:
    process.claim()
    os.dup2(2, 1)  # standard output is for the result alone
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on

    def follow_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


@contextlib.contextmanager
def executor(jobs: int, cluster: str | None) -> Iterator[Executor]:
    if cluster is None:
        # A process forked after TensorFlow has run would hang.
        pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), start_worker)
        try:
            yield pool
        finally:
            for worker in list(pool._processes.values()):
                worker.kill()
            pool.shutdown(cancel_futures=True)
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise Mistake('--cluster needs Dask: pip install "dask[distributed]"') from error
    try:
        client = Client(cluster, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Mistake(
            f"no Dask scheduler answers at {cluster} ({error}): start one first"
        ) from error
    with client:
        if not client.nthreads():
            print(f"Waiting for a worker: dask worker {cluster} --nthreads 1", file=sys.stderr)
        yield client.get_executor(pure=False)


def finish(
    todo: Sequence[tuple[Cell, int]], jobs: int, cluster: str | None
) -> Iterator[tuple[Cell, int, Future[Any]]]:
    """Each run as it ends. Dask reruns a dead worker's runs; for local ones we do that here."""
    waiting = deque(todo)
    while waiting:
        running: dict[Future[Any], tuple[Cell, int]] = {}
        suspects: list[tuple[Cell, int]] = []
        with executor(min(jobs, len(waiting)), cluster) as pool:
            while running or (waiting and not suspects):
                with contextlib.suppress(BrokenProcessPool):
                    while waiting and (cluster or len(running) < jobs):
                        future = pool.submit(work, *waiting[0])
                        running[future] = waiting.popleft()
                if not running:
                    break
                for future in wait(running, 1, FIRST_COMPLETED).done:
                    if isinstance(future.exception(), BrokenProcessPool) and len(todo) > 1:
                        suspects.append(running.pop(future))
                    else:
                        yield *running.pop(future), future
        for suspect in suspects:  # alone, so that only a run which kills its process fails
            yield from finish([suspect], 1, None)


def run_all(
    cells: Sequence[Cell], seeds: range, root: Path, jobs: int | None, cluster: str | None
) -> list[list[Row]]:
    """A row for each seed of each cell. Runs that an earlier sweep finished are not made again."""
    if jobs and cluster:
        raise Mistake("--jobs counts local processes: leave it out with --cluster")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    found: dict[tuple[str, int], Row] = {}
    with storage.locked(root):
        for cell, seed in itertools.product(cells, seeds):
            with contextlib.suppress(OSError, ValueError):
                found[cell.key, seed] = json.loads((cell.folder(root, seed) / RESULT).read_bytes())
        todo = [job for job in itertools.product(cells, seeds) if (job[0].key, job[1]) not in found]
        if found:
            print(f"{len(found)} runs are already done, and {len(todo)} are left", file=sys.stderr)
        try:
            with contextlib.closing(finish(todo, jobs or cores or 1, cluster)) as ended:  # type: ignore[type-var]
                for cell, seed, future in tqdm(
                    ended, total=len(todo), unit=" runs", disable=None, leave=False
                ):
                    found[cell.key, seed] = keep(future, cell, seed, root)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(
                f"{len(found)} runs are kept: the same command does the rest."
            ) from None

    def row(cell: Cell, seed: int) -> Row:
        result = found[cell.key, seed]
        own = {
            "agent": cell.names.agent,
            "task": cell.names.task,
            "seed": seed,
            "varied": cell.varied,
        }
        where = None if "error" in result else str(cell.folder(root, seed))
        return own | dict.fromkeys(FIGURES) | {"error": None, "curve": []} | result | {"run": where}

    return [[row(cell, seed) for seed in seeds] for cell in cells]


def keep(future: Future[Any], cell: Cell, seed: int, root: Path) -> Row:
    if error := future.exception():
        cause = str(error) if isinstance(error, Failure) else f"{type(error).__name__}: {error}"
        tqdm.write(
            f"{cell.names.agent} on {cell.names.task}, seed {seed}, failed: {cause}", sys.stderr
        )
        return {"error": cause}
    result, checkpoint = future.result()
    storage.write(cell.folder(root, seed) / storage.CHECKPOINT, checkpoint)
    storage.write(cell.folder(root, seed) / RESULT, json.dumps(result).encode())
    return result
