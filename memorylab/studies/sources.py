"""The code and the files that a run was made with, as the process that made it read them.

A kept result counts only while all of those are unchanged. They go by names that hold on another
machine too: "module:agt_gru", or "file:maps/one.txt".
"""

import hashlib
import importlib
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Collection
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from memorylab.settings.errors import Failure

MACHINERY = ("memorylab", "core", "agt_qnet")  # a process cannot load these anew
SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/", sysconfig.get_path("stdlib"))
Marks = dict[str, str | None]

first_read: Marks = {}  # the hash of each file when this process first read it
data_files: set[str] = set()


def is_installed(path: str) -> bool:
    return path.startswith(SYSTEM) or "site-packages" in path or "dist-packages" in path


@lru_cache(maxsize=4096)
def hash_of_version(path: str, *version: int) -> str:
    with open(os.open(path, os.O_RDONLY | os.O_APPEND), "rb") as file:  # `on_event` skips this
        return hashlib.sha256(file.read().replace(b"\r\n", b"\n")).hexdigest()[:16]


def hash_of(path: str | None) -> str | None:
    """Of the file as it is now, or None if there is none."""
    if not (path and os.path.isfile(path) and os.access(path, os.R_OK)):
        return None
    status = os.stat(path)
    return hash_of_version(path, status.st_mtime_ns, status.st_size)


def note(path: str) -> str | None:
    if path not in first_read:
        first_read[path] = hash_of(path)
    return first_read[path]


def on_event(event: str, details: tuple[Any, ...]) -> None:
    if event == "exec":
        path = getattr(details[0], "co_filename", "")
        if path.endswith(".py") and not is_installed(path):
            note(path)
    elif event == "open" and not isinstance(details[0], int):
        path, writes = (
            os.path.abspath(os.fsdecode(details[0])),
            os.O_WRONLY | os.O_RDWR | os.O_APPEND,
        )
        is_data = not (details[2] & writes or is_installed(path) or path.endswith((".py", ".pyc")))
        if is_data and note(path):
            data_files.add(path)


@cache
def watch() -> None:
    """For a worker: from now on, note each file at the moment when it is read."""
    sys.addaudithook(on_event)
    for path in module_files().values():
        note(path)


def module_files(packages: Collection[str] = ()) -> dict[str, str]:
    """Those of the loaded modules that are ours, the user's own, or in one of these packages."""
    found = {}
    for name, module in list(sys.modules.items()):
        path = vars(module).get("__file__") if hasattr(module, "__dict__") else None
        if isinstance(path, str) and (
            not is_installed(path) or name.split(".")[0] in (*MACHINERY, *packages)
        ):
            found[name] = path
    found.pop("__mp_main__", None)  # multiprocessing's second name for the script
    return found


def used(packages: Collection[str]) -> Marks:
    """All that this process has read, which covers the run that it is making."""
    marks = {f"module:{name}": note(path) for name, path in module_files(packages).items()}
    for path in sorted(data_files):
        inside = Path(path).is_relative_to(Path.cwd())
        marks[f"file:{Path(os.path.relpath(path)).as_posix() if inside else path}"] = first_read[
            path
        ]
    return {name: mark for name, mark in sorted(marks.items()) if mark}


def forget_if_edited() -> None:
    """A cluster's worker outlives edits. Then it imports the user's modules again."""
    edited = {path for path, mark in list(first_read.items()) if hash_of(path) != mark}
    if not edited:
        return
    modules = module_files()
    fixed = {name for name in modules if name.split(".")[0] in (*MACHINERY, "__main__")}
    if any(is_installed(path) for path in edited) or edited & {modules[name] for name in fixed}:
        raise Failure(f"{min(edited)} has changed since this worker began: restart it")
    for name in modules.keys() - fixed:
        del sys.modules[name]
    for path in first_read.keys() - {modules[name] for name in fixed}:
        del first_read[path]
    data_files.clear()
    importlib.invalidate_caches()


def locate(name: str) -> str | None:
    """Where this machine has a file. Nothing is imported for it."""
    kind, _, rest = name.partition(":")
    if kind == "file":
        return os.path.abspath(rest)
    if rest in sys.modules:
        return getattr(sys.modules[rest], "__file__", None)
    top, *inner = rest.split(".")
    spec = None if top in sys.modules else importlib.util.find_spec(top)
    if not inner:
        return spec.origin if spec else None
    folders = getattr(sys.modules.get(top), "__path__", spec and spec.submodule_search_locations)
    stems = [Path(folder, *inner) for folder in folders or ()]
    files = [
        file
        for stem in stems
        for file in (stem / "__init__.py", *stem.parent.glob(f"{stem.name}.*"))
    ]
    return next(
        (str(file) for file in files if file.is_file() and file.suffix in (".py", ".so", ".pyd")),
        None,
    )


def changed(marks: Marks, present: Marks) -> list[str]:
    """The names whose files are now otherwise. `present` remembers those that were looked at."""
    for name in marks.keys() - present.keys():
        present[name] = hash_of(locate(name))
    return [name for name in marks if marks[name] != present[name]]
