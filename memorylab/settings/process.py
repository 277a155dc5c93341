"""Dealings with the process. A command or a sweep's worker may claim it; a library may not."""

import atexit
import gc
import os
import sys

is_ours = False


def claim() -> None:
    global is_ours
    is_ours = True
    # Libraries make a million objects as they load. Searching them for garbage, then and at the
    # exit, would take a tenth of a short command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # An installed command should find a user's agents and environments as a script would.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def say(text: str) -> None:
    """Print. A reader who has had enough, as `head` does, must not end the work."""
    try:
        print(text, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
