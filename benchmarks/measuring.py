"""Times whole processes, each pinned to some cores where the system allows it."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import psutil
from filelock import FileLock, Timeout

HERE = Path(__file__).resolve().parent
FIRST_SEED = 1000  # no preset was tuned on seeds from here on
Result = dict[str, Any]
Rows = Iterator[Sequence[Any]]


def memory_of(process: psutil.Process) -> int:
    """Of it and its children. A page that several share counts once, where the system can tell."""
    total = 0
    for member in (process, *process.children(recursive=True)):
        usage = member.memory_full_info()
        total += getattr(usage, "pss", usage.rss)
    return total


def measure(
    *words: Any, cores: int | None = 1, python: str = sys.executable, **environment: Any
) -> Result:
    """What Python last printed as JSON, with its wall time and its peak memory. None: all cores."""
    here = psutil.Process()
    allowed = here.cpu_affinity() if hasattr(here, "cpu_affinity") else None
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    with tempfile.TemporaryFile("w+") as printed:
        began, peak, sampled = time.perf_counter(), 0, 0.0
        process = psutil.Popen([python, *map(str, words)], stdout=printed, env=variables)
        if cores and allowed:
            process.cpu_affinity(allowed[-cores:])
        while process.poll() is None:
            if (now := time.perf_counter() - began) > sampled + min(now / 4, 1):  # it takes 10 ms
                with contextlib.suppress(psutil.Error):
                    peak, sampled = max(peak, memory_of(process)), now
            time.sleep(0.01)
        wall = time.perf_counter() - began
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, str(words))
        printed.seek(0)
        return json.loads(["{}", *printed][-1]) | {"wall": wall, "MB": peak / 1e6}


def sim(line: str, cores: int | None = 1, **environment: Any) -> Result:
    world, *words = line.split()
    script = HERE.parent / f"sim_{world}.py"
    return measure(script, *words, "--json", "--no-show", cores=cores, **environment)


def resumable(work: Callable[..., Result], jobs: Sequence[tuple[Any, ...]]) -> list[Result]:
    """`work(*job)` for each. Results are kept in this folder, where processes share the jobs."""
    names = ["-".join(str(getattr(part, "name", part)) for part in job) for job in jobs]
    files = [Path(f"{quote(name, safe='')}.json") for name in names]
    for timeout in (0, -1):  # first pass over those that another process has, then wait for them
        for job, file in zip(jobs, files, strict=True):
            with contextlib.suppress(Timeout), FileLock(file.with_suffix(".lock"), timeout):
                if not file.exists():
                    (draft := file.with_suffix(".draft")).write_text(json.dumps(work(*job)))
                    draft.replace(file)
    return [json.loads(file.read_text()) for file in files]


def seeds(n: int) -> range:
    return range(FIRST_SEED, FIRST_SEED + n)


def span(values: Sequence[float], form: str) -> str:
    return " to ".join(dict.fromkeys(format(value, form) for value in (min(values), max(values))))
