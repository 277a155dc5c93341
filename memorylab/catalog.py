"""Finds worlds, tasks and agents by name. No other module imports one."""

import importlib
import sys
from pathlib import Path
from typing import Any

import gymnasium

import core
from memorylab.settings.errors import Mistake, choose

HOME = Path(core.__file__).parent
WORLDS = ("corridor", "swamptour", "island", "gridworld", "recall")
AGENTS = ("q", "sarsa", "qnet", "gru", "lstm")
GYM = "gym"


def agent_names() -> list[str]:
    """Ours, then any agt_<name>.py beside them, in the current folder or already imported."""
    files = [file.stem for folder in (HOME, Path.cwd()) for file in folder.glob("agt_*.py")]
    modules = [name for name in list(sys.modules) if name.startswith("agt_")]
    return [*AGENTS, *sorted({name.removeprefix("agt_") for name in files + modules} - {*AGENTS})]


def agent_class(name: str) -> type[core.Agent]:
    found = getattr(importlib.import_module(f"agt_{name}"), "Agent", None)
    if not (isinstance(found, type) and issubclass(found, core.Agent)):
        raise Mistake(f"agt_{name}.py must define a class Agent that extends core.Agent")
    return found


def tasks(world: str) -> dict[str, core.Env]:
    return {task.name: task.value for task in importlib.import_module(f"env_{world}").TaskType}


def task_name(world: str, word: str) -> str:
    if world != GYM:
        return choose("task", word, tasks(world))
    module, _, name = word.strip().rpartition(":")
    try:
        if module:
            importlib.import_module(module)
    except (ImportError, TypeError) as error:
        raise Mistake(
            f"cannot import {module!r} ({error}): is it in this folder, or installed?"
        ) from error
    newest = {
        spec.id.lower().removesuffix(f"-v{spec.version}"): spec.id
        for spec in gymnasium.registry.values()
    }
    name = choose("task", newest.get(name.lower(), name), gymnasium.registry)
    return f"{module}:{name}" if module else name


def world_of(task: str) -> str:
    """The built-in world that has a task of this name, or else Gymnasium."""
    return next((world for world in WORLDS if task.lower() in map(str.lower, tasks(world))), GYM)


def preset(world: str, kind: str, task: Any) -> dict[str, Any]:
    """What sim_<world>.py sets for this kind of agent, if it sets anything."""
    return getattr(importlib.import_module(f"sim_{world}"), "preset", lambda *_: {})(kind, task)
