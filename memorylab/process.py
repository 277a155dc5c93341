"""Liberties that a command or a sweep's worker may take with its process, and a library may not."""

import os
import sys

is_ours = False


def claim() -> None:
    global is_ours
    is_ours = True
    # An installed command should find a user's agents and environments as a script would.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
