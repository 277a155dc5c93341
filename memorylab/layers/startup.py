"""`tf` is TensorFlow, imported on first use: that takes seconds, and only learning needs it."""

import contextlib
import gc
import os
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

from memorylab.settings import process
from memorylab.settings.errors import Unavailable


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Hide what TensorFlow's C++ prints as it starts."""
    sys.stderr.flush()
    screen = os.dup(2)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        sys.stderr.flush()
        os.dup2(screen, 2)
        os.close(screen)


@contextlib.contextmanager
def compiling_quickly() -> Iterator[None]:
    """XLA reads its flags once, as it starts. Unrolling takes a third of its time, for no gain.

    It changes the rounding, so `train` must do as the commands do, to learn the same weights.
    """
    if ours := "XLA_FLAGS" not in os.environ:
        os.environ["XLA_FLAGS"] = "--xla_backend_extra_options=xla_cpu_disable_loop_unrolling"
    try:
        yield
    finally:
        if ours:
            del os.environ["XLA_FLAGS"]


@contextlib.contextmanager
def hurried() -> Iterator[None]:
    """What only a process of our own may do to import faster."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Asking for a Keras that is not there saves importing the one that is: a second, for nothing.
    skip_keras = "TF_USE_LEGACY_KERAS" not in os.environ
    os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
    gc.disable()
    try:
        yield
    finally:
        if skip_keras:
            del os.environ["TF_USE_LEGACY_KERAS"]
        gc.freeze()
        gc.enable()


def explain(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name == "tensorflow":
        why = "is not installed: run `pip install tensorflow`, if it has a wheel for this system"
    else:
        cause: BaseException = error
        while cause.__context__:
            cause = cause.__context__
        line = str(cause).strip().partition("\n")[0][:200]
        why = (
            f"cannot be imported ({type(cause).__name__}: {line}): "
            "install MemoryLab again in a new venv, which picks versions that fit"
        )
    return f"networks learn with TensorFlow, which {why}. q, sarsa and cem work without it"


@cache
def load() -> Any:
    interrupts: list[int] = []  # an import that Ctrl-C cuts short can crash, so that waits
    with process.deferring_signals(interrupts), silenced():
        try:
            with hurried() if process.is_ours else contextlib.nullcontext():
                import tensorflow
        except Exception as error:  # a mismatch of versions raises all kinds
            raise Unavailable(explain(error)) from error
        if process.is_ours:
            # Updates this small lose more to handing work between threads than they gain.
            with contextlib.suppress(RuntimeError):  # the task has already run TensorFlow
                tensorflow.config.threading.set_intra_op_parallelism_threads(1)
                tensorflow.config.threading.set_inter_op_parallelism_threads(1)
    if interrupts:
        raise KeyboardInterrupt
    return tensorflow


class OnFirstUse:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # as tools ask of everything that they see
            raise AttributeError(name)
        return getattr(load(), name)


tf: Any = OnFirstUse()
