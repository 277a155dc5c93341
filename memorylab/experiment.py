"""Builds a run from names and settings, or from its folder, and takes it through learning."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from core import Agent, Env, Saved
from memorylab import catalog
from memorylab.acting.rollout import StartPolicy
from memorylab.settings import FIXED, PLAYING, RecurrentSettings, config
from memorylab.settings.errors import Mistake, choose
from memorylab.tasks.gym_task import GymTask, Source
from memorylab.tasks.inputs import Inputs
from memorylab.tasks.problem import Problem
from memorylab.tasks.spaces import Spaces
from memorylab.tasks.world_task import World
from memorylab.training import callbacks, storage
from memorylab.training.run import Names, Run, best_of
from memorylab.training.trainer import Trainer

Task = Env | Source | None  # an object that stands in for a task's name
OWN_WORLD = "own"  # where runs go whose rules were given as an object


def name(world: str, task: str, agent: str) -> Names:
    agent = choose("agent", agent, catalog.agent_names())
    return Names(world, catalog.task_name(world, task), agent)


def find_task(names: Names, task: Task) -> Env | Source:
    if task is not None:
        return task
    return names.task if names.world == catalog.GYM else catalog.tasks(names.world)[names.task]


def sort_settings(names: Names, task: Task, given: Mapping[str, Any]) -> tuple[Saved, Saved]:
    """Part the one flat namespace into the task's settings and the agent's."""
    of_task = type(task).model_fields if isinstance(task, Env) else {}
    of_agent = catalog.agent_class(names.agent).Settings.model_fields
    for key in given:
        if key in RecurrentSettings.model_fields and key not in {*of_agent, *of_task}:
            raise Mistake(f"the setting {key} does not apply to {names.agent}: leave it out")
        choose("setting", key, [*of_task, *of_agent])
    return (
        {key: value for key, value in given.items() if key in of_task},
        {key: value for key, value in given.items() if key not in of_task},
    )


def make_agent(kind: type[Agent], settings: Any, spaces: Spaces, horizon: int, seed: int) -> Agent:
    return kind(settings, Inputs(spaces, settings, horizon), np.random.default_rng([seed, 0]))


def new_run(names: Names, seed: int, given: Mapping[str, Any], task: Task = None) -> Run:
    """Settings come from the class, the agent's defaults, the preset and the user, in turn."""
    if seed < 0:
        raise Mistake(f"the seed is {seed}: it must be 0 or more")
    task, kind = find_task(names, task), catalog.agent_class(names.agent)
    for_task, for_agent = sort_settings(names, task, given)
    problem: Problem
    if isinstance(task, Env):
        problem = World(config.change(task, for_task))
    else:
        cap = {k: v for k, v in for_agent.items() if k in {"max_episode_steps", "action_repeat"}}
        problem = GymTask(task, config.build(kind.Settings, cap).task_step_cap)
        if kind.kind == "table" and problem.spaces.dtype == "float32":
            raise Mistake(
                f"{names.task} has continuous observations, which the table of {names.agent} "
                "cannot list: use qnet, gru or lstm"
            )
    values = kind.defaults(problem.episode_length, len(problem.spaces.levels))
    if names.world != OWN_WORLD:
        values |= catalog.preset(names.world, kind.kind, problem.env or problem)
    settings = config.build(kind.Settings, values | for_agent, for_agent)
    return Run(
        names, seed, problem, make_agent(kind, settings, problem.spaces, problem.horizon, seed)
    )


def open_run(
    names: Names,
    root: Path,
    given: Mapping[str, Any],
    *,
    learning: bool = False,
    best: bool = False,
    task: Task = None,
) -> Run:
    """The saved run. What it imports comes from `names`, which the user typed, not from the run."""
    folder = require_saved(names, root)
    saved, is_object = storage.read(folder), isinstance(task, Env)
    task, kind = find_task(names, task), catalog.agent_class(names.agent)
    for_task, for_agent = sort_settings(names, task, given)
    with storage.intact(folder):
        if saved["agent"] != names.agent:
            raise Mistake(
                f"{folder} holds a run of the agent {saved['agent']!r}, not {names.agent}"
            )
        old = kind.Settings(**saved["settings"] | {"watch": False})  # a window is for one command
        old_env = type(task)(**saved["task_settings"]) if isinstance(task, Env) else None
        spaces, seed = Spaces(**saved["spaces"]), int(saved["seed"])
    settings, env = config.change(old, for_agent), old_env and config.change(old_env, for_task)
    if is_object and isinstance(task, Env) and config.change(task, for_task) != old_env:
        raise Mistake(f"{folder} learned this task with other settings: {old_env}")
    for key in given:
        before, after = (old_env, env) if key in for_task else (old, settings)
        if getattr(before, key) == getattr(after, key):
            continue
        if learning and (key in FIXED or key in for_task):
            raise Mistake(
                f"M cannot change {key}, which the saved run is built on: start again with L"
            )
        if not learning and key in for_agent and key not in PLAYING:
            raise Mistake(f"the setting {key} only acts while learning: leave it out")

    problem = GymTask(task, settings.task_step_cap) if env is None else World(env)  # type: ignore[arg-type]
    if problem.spaces != spaces:
        raise Mistake(f"the task's observations or actions are not those that {folder} learned on")
    with storage.intact(folder):
        run = Run(names, seed, problem, make_agent(kind, settings, spaces, saved["horizon"], seed))
        chosen = best_of(saved) if best else saved
        run.steps, run.asked = int(chosen["steps"]), int(saved["asked"])
        run.history = [row for row in saved["history"] if row["steps"] <= run.steps]
        run.best, run.rank = saved["best"], saved["rank"]
        run.agent.set_weights(chosen["weights"])
        if learning:
            run.agent.set_state(saved["learning"])
            run.play = saved["play"]
    return run


def require_saved(names: Names, root: Path) -> Path:
    if not ((folder := names.folder(root)) / storage.CHECKPOINT).is_file():
        elsewhere = [] if root == Path("agt_data") else ["--dir", str(root)]
        command = config.command(f"sim_{names.world}.py", names.agent, names.task, "L", *elsewhere)
        raise Mistake(f"there is no saved run in {folder}: first run {command}")
    return folder


def take_budget(given: Mapping[str, Any]) -> tuple[int | None, dict[str, Any]]:
    """`steps` speaks of one command, so it stays out of the settings that a run keeps."""
    rest = dict(given)
    if "steps" not in rest:
        return None, rest
    return config.build(RecurrentSettings, {"steps": rest.pop("steps")}).steps, rest


def stops_early(run: Run, steps: int | None, given: Mapping[str, Any]) -> bool:
    """A number of steps turns off an early stop, unless the same command asks for one."""
    return run.settings.stop_when_solved and (steps is None or "stop_when_solved" in given)


def reporters(run: Run, folder: Path) -> list[callbacks.Callback]:
    settings, found = run.settings, list[callbacks.Callback]()
    if settings.log == "bar" and (sys.stderr.isatty() or "ipykernel" in sys.modules):
        found.append(callbacks.Bar())
    if settings.log in ("interval", "episode"):
        found.append(
            callbacks.EpisodeLines() if settings.log == "episode" else callbacks.IntervalLines()
        )
    if settings.tensorboard:
        found.append(callbacks.TensorBoard(folder))
    if settings.watch:
        from memorylab.show.animation import Watcher

        found.append(Watcher())
    return found


def learn(
    names: Names,
    root: Path,
    seed: int | None,
    given: Mapping[str, Any],
    more: bool = False,
    task: Task = None,
    hooks: Sequence[callbacks.Callback] = (),
    start_policy: StartPolicy | None = None,
) -> Run:
    """L, or M. Every mistake is found before anything is written."""
    steps, given = take_budget(given)

    def prepare(run: Run) -> Trainer:
        if start_policy and run.settings.random_starts < 2:
            raise Mistake("start_policy would have no effect: set random_starts to 2 or more")
        return Trainer(run, [*reporters(run, folder), *hooks], start_policy)

    folder = require_saved(names, root) if more else names.folder(root)
    trainer = None if more else prepare(new_run(names, seed or 0, given, task))
    with storage.locked(folder):
        if trainer is None:
            trainer = prepare(open_run(names, root, given, learning=True, task=task))
            if seed not in (None, trainer.run.seed):
                raise Mistake(
                    f"M cannot change the seed, which is {trainer.run.seed}: start again with L"
                )
            trainer.run.save(
                folder
            )  # finds a folder that cannot be written now, not after learning
        elif aside := storage.start_afresh(folder, trainer.run.save):
            print(f"The earlier run is now in {aside}", file=sys.stderr)
        run = trainer.run
        trainer.train(steps, stops_early(run, steps, given), lambda: run.save(folder))
    return run
