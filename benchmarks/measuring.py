"""Times whole processes, each pinned to one core where the system allows it."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil

HERE = Path(__file__).resolve().parent
FIRST_SEED = 1000  # no preset was tuned on seeds from here on
Result = dict[str, Any]
Rows = Iterator[Sequence[Any]]


def measure(*words: Any, pinned: bool = True, python: str = sys.executable) -> Result:
    """What Python printed as JSON, with its wall time and the peak memory of its process tree."""
    with tempfile.TemporaryFile("w+") as printed:
        began, peak = time.perf_counter(), 0
        process = psutil.Popen([python, *map(str, words)], stdout=printed)
        if pinned and hasattr(process, "cpu_affinity"):
            process.cpu_affinity(process.cpu_affinity()[-1:])
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [process, *([] if pinned else process.children(recursive=True))]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.02)
        wall = time.perf_counter() - began
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, str(words))
        printed.seek(0)
        return json.loads(printed.read() or "{}") | {"wall": wall, "MB": peak / 1e6}


def sim(line: str, pinned: bool = True) -> Result:
    world, *words = line.split()
    return measure(HERE.parent / f"sim_{world}.py", *words, "--json", "--no-show", pinned=pinned)


def seeds(n: int) -> range:
    return range(FIRST_SEED, FIRST_SEED + n)


def span(values: Sequence[float], form: str) -> str:
    return " to ".join(dict.fromkeys(format(value, form) for value in (min(values), max(values))))
