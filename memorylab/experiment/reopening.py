"""Opens a saved run, and checks what a request would change in it."""

import dataclasses
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium

from memorylab import catalog, experiment
from core import Env, Saved
from memorylab.design import design_of
from memorylab.experiment import OWN_WORLD, Request, design_for, rules_of, sort_settings
from memorylab.experiment.building import changes_from, identity_of, opening
from memorylab.settings import config
from memorylab.settings.errors import Mistake, choose
from memorylab.settings.fields import fact
from memorylab.tasks import identity, states
from memorylab.tasks.gym.factory import Source
from memorylab.tasks.gym.task import GymTask
from memorylab.tasks.pomdp.world import PomdpFile
from memorylab.tasks.problem import Problem
from memorylab.tasks.spaces import REPRESENTATION, Spaces
from memorylab.tasks.world_task import WorldTask
from memorylab.training import storage
from memorylab.training.run import SAVED_FIELDS, Names, Run, best_of, chosen_of


class NoRun(Mistake):
    """The command line and `train` each add their own hint to this."""

    def __init__(self, names: Names, root: Path) -> None:
        super().__init__(f"there is no saved run in {names.folder(root)}")
        self.names = names


def require_saved(names: Names, root: Path) -> Path:
    if not ((folder := names.folder(root)) / storage.CHECKPOINT).is_file():
        raise NoRun(names, root)
    return folder


def check_changes(old: Any, new: Any, keys: Mapping[str, Any], learning: bool) -> Saved:
    """The earlier values of the agent's settings that change, if this process may change them."""
    before = {key: getattr(old, key) for key in keys if getattr(old, key) != getattr(new, key)}
    for key in before:
        if learning and fact(type(old), key, "fixed"):
            raise Mistake(
                f"M cannot change {key}, which the saved run is built on: start again with L"
            )
        if not learning and not fact(type(old), key, "playing"):
            raise Mistake(f"the setting {key} only acts while learning: leave it out")
    return before


def names_in(saved: Saved, folder: Path) -> Names:
    with storage.intact(folder):
        return Names(*(saved[key].strip() for key in Names._fields))


def require_imported(folder: Path, what: str, name: str, module: str) -> None:
    """A run is data, so a name in it is never imported."""
    if module not in sys.modules:
        raise Mistake(
            f"{folder} needs the {what} {name!r}: if you trust its module, import it first"
        )


def read_trusted(folder: Path) -> Saved:
    """A checkpoint whose agent, memory and encoder are ours, or already imported."""
    if not (folder / storage.CHECKPOINT).is_file():
        raise Mistake(
            f"there is no saved run in {folder}: give the folder that holds {storage.CHECKPOINT}"
        )
    saved = storage.read(folder)
    if (agent := names_in(saved, folder).agent) not in catalog.AGENTS:
        require_imported(folder, "agent", agent, f"agt_{agent}")
    with storage.intact(folder):
        memory, encoder = (saved["settings"].get(key) for key in ("memory", "encoder"))
    if memory not in (None, agent, *catalog.MEMORIES):
        require_imported(folder, "memory", memory, f"agt_{memory}")
    if encoder not in (None, "conv", agent):
        require_imported(folder, "encoder", encoder, f"agt_{encoder}")
    return saved


def open_folder(folder: Path) -> Run:
    """The run in any folder, with the task that it names."""
    saved, task = read_trusted(folder), None
    world, name, _ = names = names_in(saved, folder)
    package, _, plain = name.rpartition(":")
    if world == catalog.GYM and package:
        require_imported(folder, "task", name, package)
    elif world not in (*catalog.WORLDS, catalog.GYM, OWN_WORLD):
        require_imported(folder, "world", world, f"env_{world}")
    if world == OWN_WORLD or (world == catalog.GYM and plain not in gymnasium.registry):
        raise Mistake(f"{folder} learned a task that has no name: give what train returned")
    if world == catalog.POMDP and catalog.is_path(name):
        with storage.intact(folder):
            task = PomdpFile(text=saved["task_settings"]["text"])
    elif world != catalog.GYM:
        choose("task", name, catalog.tasks(world))
    return rebuild(Request(names, {}, None, task), saved, folder, learning=False, best=False)


def open_again(run: Run) -> Run:
    """A run that is still in memory, on its task as that is now."""
    old = run.problem
    if isinstance(old, GymTask):
        problem: Problem = old.again(run.settings)
    else:
        problem = WorldTask(states.uncached(old.world.env))
    changed = bool(identity.differences(run.identity, identity_of(problem)))
    return dataclasses.replace(run, problem=problem, on_other_task=changed)


def on_task(run: Run, task: Env | Source) -> Run:
    """The run's agent on another task, which must have the same observations and actions."""
    if isinstance(task, str) and (world := catalog.world_of(task)) != catalog.GYM:
        names = Names(world, catalog.task_name(world, task), run.names.agent)
        task = rules_of(experiment.request(names, task, {}, None, None)) or task
    own = None if isinstance(task, Env) else GymTask(task)
    with opening(
        Request(run.names, {}, None, own), task if isinstance(task, Env) else None, {}
    ) as problem:
        if own:
            own.configure(run.settings.task_step_cap, run.settings.copies)
        fit_spaces(problem, run.problem.spaces, "the run")
    return dataclasses.replace(run, problem=problem, on_other_task=True, history=[])


def fit_spaces(problem: Problem, spaces: Spaces, run: object) -> None:
    """Represent the task's observations and actions as a run's agent learned them."""
    if not problem.spaces.fits(spaces):
        raise Mistake(f"the task's observations or actions are not those that {run} learned on")
    as_learned = {key: getattr(spaces, key) for key in (*REPRESENTATION, "ranges")}
    problem.spaces = problem.spaces.replace(**as_learned)


def open_run(request: Request, root: Path, *, learning: bool = False, best: bool = False) -> Run:
    names = request.names
    saved = storage.read(folder := require_saved(names, root))
    found = names_in(saved, folder)
    if (found.agent, found.task) != (names.agent, names.task):
        raise Mistake(
            f"{folder} holds a run of {found.agent!r} on {found.task!r}, not of {names.agent} "
            f"on {names.task}: move it back to {found.folder(root)}"
        )
    return rebuild(request, saved, folder, learning, best)


def rebuild(request: Request, saved: Saved, folder: Path, learning: bool, best: bool) -> Run:
    """The saved run, with the request's settings on top of its own."""
    names, named = request.names, rules_of(request)
    with storage.intact(folder):
        spaces, seed, horizon = Spaces(**saved["spaces"]), int(saved["seed"]), int(saved["horizon"])
        own, of_task = saved["settings"] | {"watch": False}, dict(saved["task_settings"])
    design = design_of(names.agent, own)
    if design_for(request, own).memory_name != design.memory_name:
        raise Mistake(
            f"{folder} has memory={design.memory_name or 'none'}: for another, start with L"
        )
    for_task, for_agent = sort_settings(request, design)
    old, old_env = design.restore(own, folder), None
    if named:
        old_env = config.restore(type(named), named.model_dump() | of_task, folder)
    settings = config.change(old, for_agent)
    base = named if request.task else old_env  # an object has all its settings with it
    if named and named.pomdp and old_env and old_env.pomdp.digest == named.pomdp.digest:
        base, named = old_env, PomdpFile(text=old_env.pomdp.text)  # only its spelling differs
    env = base and config.change(base, for_task)
    before = check_changes(old, settings, for_agent, learning)
    new_step_limit = "max_episode_steps" in before

    with opening(request, env, of_task | for_task) as problem:
        if isinstance(problem, GymTask):
            problem.configure(
                settings.task_step_cap, settings.copies, None if new_step_limit else horizon
            )
        fit_spaces(problem, spaces, folder)
        other_arguments = [k for k, v in problem.arguments.items() if (k, v) not in of_task.items()]
        differing = [*changes_from(old_env, env), *other_arguments] or identity.differences(
            saved["identity"], identity_of(problem)
        )
        if differing and learning:
            raise Mistake(
                f"M cannot change {differing[0]}: {folder} learned this task with other "
                "settings or rules. Start again with L"
            )
        if problem.world and new_step_limit:
            raise Mistake("max_episode_steps cuts only this task's training: it is graded in full")
        run = Run(names, seed, problem, design.make(settings, spaces, horizon, seed), design)
        run.on_other_task = bool(differing)
        run.task_changes = changes_from(named, env) or problem.arguments
        with storage.intact(folder):
            restore(run, saved, best, learning)
    run.regraded = bool(before) and not learning
    if learning and before:
        run.origins |= dict.fromkeys(before, "given")
        run.changes.append({"steps": run.steps, "before": before})
        if any(fact(design.Settings, key, "objective") for key in before):
            run.best = run.rank = None
    return run


def restore(run: Run, saved: Saved, best: bool, learning: bool) -> None:
    """Load a checkpoint into a run. Training resumes from the last agent, not the selected one."""
    for key in SAVED_FIELDS:
        setattr(run, key, saved[key])
    run.identity = saved["identity"] or identity_of(run.problem)
    run.agent.set_weights((saved if learning else chosen_of(saved, best))["weights"])
    if best:  # the run as it was then
        run.steps, run.handed_over = int(best_of(saved)["steps"]), None
        run.ended = run.ended if run.steps == saved["steps"] else None
    run.history = [row for row in saved["history"] if row["steps"] <= run.steps]
    if learning:
        if "learning" not in saved:
            raise Mistake("a sweep keeps no replay, so M cannot go on: repeat it with L --seed")
        run.agent.set_state(saved["learning"])
        run.play = saved["play"]
