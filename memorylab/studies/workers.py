"""Calls a function many times, in local processes or on a Dask cluster."""

import contextlib
import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from types import ModuleType
from typing import Any

from memorylab.settings import process
from memorylab.settings.errors import Failure, Mistake

MOST_ON_WINDOWS = 61  # a pool there cannot wait for more
Job = tuple[Any, ...]  # the arguments of one call
Pool = tuple[Executor, Callable[[], bool]]  # and whether it is still there


def local_workers(jobs: int | None) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    wanted = jobs or cores or 1
    return min(wanted, MOST_ON_WINDOWS) if sys.platform == "win32" else wanted


working = threading.Event()  # in a worker, while it makes a call


def call(work: Callable[..., Any], *job: Any) -> Any:
    working.set()
    try:
        return work(*job)
    finally:
        working.clear()


def stop_worker(number: int, frame: Any) -> None:
    """Not in the middle of sending a result: the pool would wait for the rest for ever."""
    if working.is_set():
        os._exit(1)
    timer = threading.Timer(2, os._exit, [1])
    timer.daemon = True
    timer.start()


def start_worker() -> None:
    process.claim()
    os.dup2(2, 1)  # standard output is for the result alone
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on
    signal.signal(signal.SIGTERM, stop_worker)

    def follow_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


@contextlib.contextmanager
def without_the_script() -> Iterator[None]:
    """A new worker runs the main module again. Our commands allow for that; a user's may not."""
    main = sys.modules["__main__"]
    if not process.is_ours:
        sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


@contextlib.contextmanager
def local_pool(workers: int) -> Iterator[Pool]:
    others = set(multiprocessing.active_children())
    # A process forked after TensorFlow has run would hang.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), start_worker)
    finished = False
    try:
        yield pool, lambda: True
        finished = True
    finally:
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill() if finished else worker.terminate()
        pool.shutdown(cancel_futures=True)


@contextlib.contextmanager
def cluster_pool(address: str) -> Iterator[Pool]:
    try:
        from distributed import Client
    except ImportError as error:
        raise Mistake('--cluster needs Dask: pip install "dask[distributed]"') from error
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # we report a lost scheduler
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Mistake(
            f"no Dask scheduler answers at {address} ({error}): start one first"
        ) from error
    with client:
        if not client.nthreads():
            print(f"Waiting for a worker: dask worker {address} --nthreads 1", file=sys.stderr)
        yield client.get_executor(pure=False), lambda: client.status == "running"


def finish(
    work: Callable[..., Any],
    waiting: deque[Job],
    jobs: int | None,
    cluster: str | None,
    retry: bool = True,
) -> Generator[tuple[Job, Future[Any]], None, None]:
    """Each call as it ends. More may be added to `waiting` meanwhile.

    Dask repeats a dead worker's calls. For local ones we do that here.
    """
    workers = local_workers(jobs)
    while waiting:
        running: dict[Future[Any], Job] = {}
        suspects: list[Job] = []
        # Ctrl-C waits its turn: inside the pool's code it could hold a lock.
        signals: list[int] = []
        opening = cluster_pool(cluster) if cluster else local_pool(workers)
        with opening as (pool, there), process.deferring_signals(signals):
            while running or (waiting and not suspects):
                with contextlib.suppress(BrokenProcessPool), without_the_script():
                    while waiting and (cluster or len(running) < workers):
                        future = pool.submit(call, work, *waiting[0])
                        running[future] = waiting.popleft()
                if not running:
                    break
                done = wait(running, 0.1, FIRST_COMPLETED).done
                if signals:
                    raise KeyboardInterrupt
                if not there() or any(future.cancelled() for future in done):
                    raise Failure(
                        f"the Dask scheduler at {cluster} was lost. Finished runs are kept: "
                        "start it again, and the same command does the rest"
                    )
                for future in done:
                    if isinstance(future.exception(), BrokenProcessPool) and retry:
                        suspects.append(running.pop(future))
                    else:
                        yield running.pop(future), future
        for suspect in suspects:  # alone, so that only a call which kills its process fails
            yield from finish(work, deque([suspect]), 1, None, retry=False)
