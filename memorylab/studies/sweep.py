"""A sweep: many seeds of many cells, each run kept as soon as it is done."""

import contextlib
import hashlib
import io
import itertools
import json
import math
import re
import sys
import time
import traceback
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import gymnasium
import numpy as np
from tqdm import tqdm

from memorylab import catalog
from memorylab.experiment import Request, building, learning
from memorylab.settings import config
from memorylab.settings.errors import Failure, Mistake, Unavailable
from memorylab.show import verdict
from memorylab.studies import sources, workers
from memorylab.tasks.identity import layers_of
from memorylab.tasks.outside.task import GymTask
from memorylab.training import storage
from memorylab.training.run import Names, Run
from memorylab.training.trainer import Trainer

MAX_RUNS = 10_000
RESULT = "result.json"
FIGURES = ("solved_at", "solved", "return", "episode_steps", "optimal_return", "q_error")
FIGURES += ("steps", "seconds", "run")  # type: ignore[assignment]
Row = dict[str, Any]


class Cell(NamedTuple):
    """An agent, a task and their settings: all of a run but its seed. It is plain data."""

    names: Names
    given: dict[str, Any]
    settings: dict[str, Any]  # all of the agent's, so that a worker needs no preset
    varied: dict[str, str]
    key: str  # changes with any setting that the result depends on
    task: Any = None  # the rules, if they came from a file

    def folder(self, root: Path) -> Path:
        return root / f"{self.names.agent}-{quote(self.names.task, safe='')}-{self.key}"


def digest(*things: Any) -> str:
    return hashlib.sha256(repr(things).encode()).hexdigest()[:12]


def key_of(run: Run, request: Request) -> str:
    steps, rest = learning.take_budget(request)
    budget = steps, learning.stops_early(run, steps, rest.given)
    problem, versions = run.problem, (gymnasium.__version__, np.__version__)
    task = run.task_settings(), problem.horizon, problem.threshold
    settings = run.settings.replace()  # checks the defaults too, so that 1 is 1.0 on both sides
    return digest(run.names, settings.model_dump(), task, budget, versions)


def packages_of(run: Run) -> set[str]:
    """Those with the agent's and the task's code, which count even when they are installed."""
    problem = run.problem
    parts = layers_of(problem.supply.first) if isinstance(problem, GymTask) else [problem.env]
    modules = [kind.__module__ for part in (run.agent, *parts) for kind in type(part).__mro__]
    packages = {name.split(".")[0] for name in (*modules, run.names.task.partition(":")[0])}
    return packages - {"gymnasium", "pydantic", *sys.stdlib_module_names}


def axes_of(vary: Sequence[str]) -> dict[str, list[str]]:
    """The values of each varied setting. One that is named twice gets those of both."""
    axes: dict[str, list[str]] = {}
    for typed, text in (config.split_pair(pair, "--vary") for pair in vary):
        key = config.key_of(typed)
        # Commas inside brackets belong to one value: layers=[64,64],[128]
        values = [value.strip() for value in re.split(r",(?![^\[(]*[\])])", text) if value.strip()]
        if not values:
            raise Mistake(f"--vary {key} has no values: write --vary {key}=A,B,C")
        if key == "seed":
            raise Mistake("every sweep varies the seed: give --seed and --seeds")
        axes[key] = list(dict.fromkeys([*axes.get(key, ()), *values]))
    return axes


def plan(requests: Sequence[Request], vary: Sequence[str], seeds: int) -> list[Cell]:
    """Every cell, checked here so that a mistake costs no training."""
    axes = axes_of(vary)
    runs = len(requests) * seeds * math.prod(map(len, axes.values()))
    if runs > MAX_RUNS:
        raise Mistake(f"this sweep has {runs:,} runs, and the limit is {MAX_RUNS:,}: split it")
    cells: dict[str, Cell] = {}
    for base, chosen in itertools.product(requests, itertools.product(*axes.values())):
        varied = dict(zip(axes, chosen, strict=True))
        given = {**base.given, **config.tidy(varied.items())}
        request = base._replace(given=given)
        run = building.new_run(learning.take_budget(request)[1], 0)
        run.problem.close()
        settings = run.settings
        if settings.watch or settings.tensorboard or settings.log in ("interval", "episode"):
            raise Mistake("watch, log and tensorboard follow a single run: use them with L")
        key = key_of(run, request)  # the same for 0.5 and 0.50, which make one cell
        cells.setdefault(key, Cell(run.names, given, settings.model_dump(), varied, key, base.task))
    return list(cells.values())


def work(cell: Cell, seed: int, planned: sources.Marks) -> tuple[Row, bytes]:
    """One run, as L would make it. It returns all that it has, so workers need no shared disk."""
    began = time.perf_counter()
    sources.watch()
    sources.forget_if_edited()
    whole = Request(cell.names, cell.given, lambda *_: cell.settings, cell.task)
    steps, request = learning.take_budget(whole)
    catalog.task_name(cell.names.world, cell.names.task)  # imports a user's module
    run = building.new_run(request, seed)
    with contextlib.closing(run.problem):
        packages = packages_of(run)
        used = sources.used(packages)
        odd = [name for name in used if planned.get(name, used[name]) != used[name]]
        if odd or key_of(run, whole) != cell.key:
            what = odd[0].replace(":", " ") if odd else "task, NumPy or Gymnasium"
            raise Failure(f"the worker's {what} is not the one that planned the sweep")
        Trainer(run).train(steps, learning.stops_early(run, steps, request.given))
        figures = verdict.figures(run, run.test(), None, time.perf_counter() - began)
    storage.pack(run.saved(), checkpoint := io.BytesIO())
    rows = [*(row for row in run.history if row["steps"] < run.steps), figures]
    curve = [(row["steps"], row["solved"], row["return"]) for row in rows]
    return figures | {"curve": curve, "sources": sources.used(packages)}, checkpoint.getvalue()


def kept(cell: Cell, root: Path, present: sources.Marks) -> dict[int, Row]:
    """By seed, the results that earlier sweeps made with the files as they are now."""
    found = {}
    for path in sorted(cell.folder(root).glob(f"seed*/{RESULT}")):
        with contextlib.suppress(OSError, ValueError, KeyError):
            result = json.loads(path.read_bytes())
            if not sources.changed(result.pop("sources"), present):
                found[result["seed"]] = result | {"run": str(path.parent)}
    return found


def keep(future: Future[Any], cell: Cell, seed: int, root: Path, present: sources.Marks) -> Row:
    result, checkpoint = future.result()
    used = result["sources"]
    # A module that only the run itself imported could not be compared before it began.
    if odd := [
        name for name in sources.changed(used, present) if present[name] and "module:" in name
    ]:
        raise Failure(
            f"the worker's {odd[0].replace(':', ' ')} is not the one that planned the sweep"
        )
    folder = cell.folder(root) / f"seed{seed}-{digest(used)[:6]}"
    storage.write(folder / storage.CHECKPOINT, checkpoint)
    storage.write(folder / RESULT, json.dumps(result | {"seed": seed}).encode())
    del result["sources"]
    return result | {"run": str(folder)}


def report(error: BaseException, cell: Cell, seed: int, traced: set[str]) -> Row:
    """A bug gets its traceback, the first time that it comes."""
    cause = str(error)
    if not isinstance(error, Failure | Mistake):
        cause = f"{type(error).__name__}: {error}"
        if cause not in traced:
            traced.add(cause)
            remote = error.__cause__ or "".join(traceback.format_exception(error))
            tqdm.write(str(remote).strip('\n"'), sys.stderr)
    tqdm.write(f"{cell.names.agent} on {cell.names.task}, seed {seed}, failed: {cause}", sys.stderr)
    return {"error": cause}


def run_all(
    cells: Sequence[Cell], seeds: range, root: Path, jobs: int | None, cluster: str | None
) -> list[list[Row]]:
    """A row for each seed of each cell. Runs that an earlier sweep finished are not made again."""
    if jobs and cluster:
        raise Mistake("--jobs counts local processes: leave it out with --cluster")
    planned = {
        f"module:{name}": sources.hash_of(path) for name, path in sources.module_files().items()
    }
    present, traced = dict(planned), set[str]()
    with storage.locked(root):
        found = {cell.key: kept(cell, root, present) for cell in cells}
        todo = [
            (cell, seed, planned) for cell in cells for seed in seeds if seed not in found[cell.key]
        ]
        if done := len(cells) * len(seeds) - len(todo):
            print(f"{done} runs are already done, and {len(todo)} are left", file=sys.stderr)
        try:
            with contextlib.closing(workers.finish(work, todo, jobs, cluster)) as ended:
                for (cell, seed, _), future in tqdm(
                    ended, total=len(todo), unit=" runs", disable=None, leave=False
                ):
                    if isinstance(error := future.exception(), Unavailable):
                        raise error
                    found[cell.key][seed] = (
                        report(error, cell, seed, traced)
                        if error
                        else keep(future, cell, seed, root, present)
                    )
                    done += not error
        except KeyboardInterrupt:
            raise KeyboardInterrupt(
                f"{done} runs are kept: the same command does the rest."
            ) from None

    def row(cell: Cell, seed: int) -> Row:
        own = {
            "agent": cell.names.agent,
            "task": cell.names.task,
            "seed": seed,
            "varied": cell.varied,
        }
        return own | dict.fromkeys(FIGURES) | {"error": None, "curve": []} | found[cell.key][seed]

    return [[row(cell, seed) for seed in seeds] for cell in cells]
