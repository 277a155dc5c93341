"""Liberties that a command or a sweep's worker may take with its process, and a library may not."""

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
