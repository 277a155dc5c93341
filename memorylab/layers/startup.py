"""TensorFlow, started quietly and on one thread. It takes seconds: only learning imports it."""

import contextlib
import gc
import os
import sys
from collections.abc import Iterator

from memorylab.settings import process

__all__ = ["tf"]


@contextlib.contextmanager
def starting() -> Iterator[None]:
    """Hide what TensorFlow's C++ prints before its log level applies, and pause the collector."""
    sys.stderr.flush()
    screen = os.dup(2)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    gc.disable()
    # Asking for a Keras that is not there saves importing the one that is: a second, for nothing.
    skip_keras = process.is_ours and "TF_USE_LEGACY_KERAS" not in os.environ
    if skip_keras:
        os.environ["TF_USE_LEGACY_KERAS"] = "1"
    try:
        yield
    finally:
        if skip_keras:
            del os.environ["TF_USE_LEGACY_KERAS"]
            gc.freeze()
        gc.enable()
        os.dup2(screen, 2)
        os.close(screen)


os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
with starting():
    import tensorflow as tf

    # Updates this small lose more to handing work between threads than they gain.
    with contextlib.suppress(RuntimeError):  # the caller has already run TensorFlow
        tf.config.threading.set_intra_op_parallelism_threads(1)
        tf.config.threading.set_inter_op_parallelism_threads(1)
    tf.constant(0)
