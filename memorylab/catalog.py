"""Finds worlds, tasks and agents by name: ours, and a user's own files."""

import contextlib
import importlib
import importlib.util
import re
import sys
from collections.abc import Iterator, Mapping
from enum import Enum
from pathlib import Path
from types import ModuleType
from typing import cast

import gymnasium

import core
from memorylab.layers import Encoder, convolutions
from memorylab.settings.errors import Mistake, choose

HOME = Path(core.__file__).parent
WORLDS = ("corridor", "swamptour", "island", "gridworld", "recall", "pomdp", "quiz")
AGENTS: tuple[str, ...] = ("q", "sarsa", "qnet", "gru", "lstm", "lru", "transformer", "auto")
AGENTS += ("sarsanet", "cem", "ddpg", "naf")
MEMORIES = ("gru", "lstm", "lru", "transformer")
GYM, POMDP = "gym", "pomdp"


def files_of(prefix: str) -> dict[str, Path | None]:
    """Any <prefix><name>.py beside ours or the script, in the current folder, or imported."""
    folders = HOME, Path(sys.path[0]), Path.cwd()
    found: dict[str, Path | None] = {n: None for n in list(sys.modules) if n.startswith(prefix)}
    found |= {file.stem: file for folder in folders for file in folder.glob(f"{prefix}*.py")}
    return {name.removeprefix(prefix): found[name] for name in sorted(found)}


@contextlib.contextmanager
def current_folder_on_path() -> Iterator[None]:
    sys.path.append(here := str(Path.cwd()))
    importlib.invalidate_caches()  # a notebook may have just written the file
    try:
        yield
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(here)]


def find_module(name: str) -> ModuleType | None:
    """None if there is no such module. One that fails as it loads keeps its traceback."""
    if name in sys.modules:
        return sys.modules[name]
    try:
        with current_folder_on_path():
            return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        return None


def module(name: str) -> ModuleType:
    if not all(name.split(".")) or (found := find_module(name)) is None:
        raise Mistake(f"cannot import {name!r}: is it in this folder, or installed?")
    return found


def agent_names() -> list[str]:
    return list(dict.fromkeys([*AGENTS, *files_of("agt_")]))


def agent_class(name: str) -> type[core.Agent]:
    found = getattr(module(f"agt_{name}"), "Agent", None)
    if not (isinstance(found, type) and issubclass(found, core.Agent)):
        raise Mistake(f"agt_{name}.py must define a class Agent that extends core.Agent")
    return found


def encoder(name: str | None) -> Encoder | None:
    """The part that the setting `encoder` names."""
    if name is None:
        return None
    if (name := choose("encoder", str(name), ["conv", *agent_names()])) == "conv":
        return convolutions.encoder
    if not callable(found := getattr(module(f"agt_{name}"), "encoder", None)):
        raise Mistake(
            f"agt_{name}.py has no function encoder(net, x): write one as in "
            "memorylab/layers/convolutions.py, or choose conv"
        )
    return cast(Encoder, found)


def task_members(world: str) -> Mapping[str, Enum]:
    """Those of its TaskType by name, including aliases: members equal to an earlier one."""
    return getattr(getattr(module(f"env_{world}"), "TaskType", None), "__members__", {})


def tasks(world: str) -> dict[str, core.Env]:
    if not (members := task_members(world)):
        raise Mistake(f"env_{world}.py must define an enum TaskType, with a member for each task")
    return {name: member.value for name, member in members.items()}


def is_path(task: str) -> bool:
    """A .pomdpx file counts, so that the reader can say what it is."""
    return task.strip().lower().endswith((".pomdp", ".pomdpx"))


def task_name(world: str, word: str) -> str:
    if world == POMDP and is_path(word):
        return Path(word.strip()).name
    if world != GYM:
        return choose("task", word, tasks(world))
    package, _, name = word.strip().rpartition(":")
    if package:
        module(package)
    specs = sorted(gymnasium.registry.values(), key=lambda spec: spec.version or 0)
    newest = {spec.id.lower().removesuffix(f"-v{spec.version}"): spec.id for spec in specs}
    try:
        wanted = name if name in gymnasium.registry else newest.get(name.lower(), name)
        name = choose("task", wanted, gymnasium.registry)
    except Mistake as error:
        guess = re.split(r"\W", name)[0].lower()
        if package or ((guess in newest or "did you mean" in str(error)) and not installed(guess)):
            raise
        prefix = guess if installed(guess) else "PACKAGE"
        raise Mistake(
            f"unknown task {name!r}: if a package registers it, install that and write "
            f"{prefix}:{name}"
        ) from None
    return f"{package}:{name}" if package else name


def installed(package: str) -> bool:
    return bool(package) and importlib.util.find_spec(package) is not None


def world_of(task: str) -> str:
    """The world that has a task of this name, ours before a user's; or else Gymnasium."""
    wanted = task.strip().lower()
    if not wanted.isidentifier():
        return POMDP if is_path(wanted) else GYM
    # A file that does not even mention the task is not run.
    others = [
        world
        for world, file in files_of("env_").items()
        if world not in WORLDS and (not file or wanted.encode() in file.read_bytes().lower())
    ]
    return next((w for w in (*WORLDS, *others) if wanted in map(str.lower, task_members(w))), GYM)
