"""Builds a run from names and settings, or from its folder, and takes it through learning."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from memorylab import catalog
from core import Agent, Env, Saved
from memorylab.acting.rollout import StartPolicy
from memorylab.grading import objective
from memorylab.settings import AtLeast, RecurrentSettings, TableSettings, config, fact
from memorylab.settings.errors import Mistake, choose
from memorylab.tasks import identity
from memorylab.tasks.gym_task import GymTask
from memorylab.tasks.inputs import Inputs
from memorylab.tasks.problem import Problem
from memorylab.tasks.spaces import Spaces
from memorylab.tasks.world_task import World
from memorylab.training import callbacks, storage
from memorylab.training.run import Names, Run, best_of
from memorylab.training.trainer import Trainer

Preset = Callable[[str, Any], Mapping[str, Any]]  # (kind of agent, task) -> settings
OWN_WORLD = "own"  # where runs go whose rules were given as an object


class Request(NamedTuple):
    """What a user asked for. Whatever is imported comes from here, and never from a saved run."""

    names: Names
    given: Mapping[str, Any]  # settings, of the task and of the agent
    preset: Preset | None = None
    task: Env | GymTask | None = None  # an object that stands in for the task's name


class NoRun(Mistake):
    """Each interface adds its own mend."""

    def __init__(self, names: Names, root: Path) -> None:
        super().__init__(f"there is no saved run in {names.folder(root)}")
        self.names = names


def name(world: str, task: str, agent: str) -> Names:
    agent = choose("agent", agent, catalog.agent_names())
    return Names(world, catalog.task_name(world, task), agent)


def rules_of(request: Request) -> Env | None:
    names, task = request.names, request.task
    if task is None and names.world != catalog.GYM:
        return catalog.tasks(names.world)[names.task]
    return task if isinstance(task, Env) else None


def sort_settings(request: Request) -> tuple[Saved, Saved]:
    """Part the one flat namespace into the task's settings and the agent's."""
    env, agent = rules_of(request), request.names.agent
    of_task = env.model_dump() if env else {}
    of_agent = {k: f.default for k, f in catalog.agent_class(agent).Settings.model_fields.items()}
    of_others = RecurrentSettings.model_fields | TableSettings.model_fields
    for key in request.given.keys() & of_others.keys() - of_agent.keys() - of_task.keys():
        hint = f" ({config.BUDGET_HINT})" * (key == "n_step")
        raise Mistake(f"the setting {key} does not apply to {agent}: leave it out{hint}")
    given = config.match(request.given, of_agent | of_task)
    return (
        {key: value for key, value in given.items() if key in of_task},
        {key: value for key, value in given.items() if key not in of_task},
    )


@contextlib.contextmanager
def opening(request: Request, env: Env | None) -> Iterator[Problem]:
    """The task, which is closed again if no run comes of it."""
    problem: Any = World(env) if env else request.task or GymTask(request.names.task)
    try:
        yield problem
    except BaseException:
        problem.close()
        raise


def make_agent(kind: type[Agent], settings: Any, spaces: Spaces, horizon: int, seed: int) -> Agent:
    return kind(settings, Inputs(spaces, settings, horizon), np.random.default_rng([seed, 0]))


def changes_from(named: Env | None, env: Env | None) -> Saved:
    if named is None or env is None:
        return {}
    before, after = named.model_dump(mode="json"), env.model_dump(mode="json")
    return {key: value for key, value in after.items() if value != before[key]}


def check_names(env: Env, kind: type[Agent]) -> None:
    taken = {"seed", *kind.Settings.model_fields}
    if clashes := [key for key in type(env).model_fields if key.lower() in taken]:
        raise Mistake(
            f"{type(env).__name__} has a setting {clashes[0]}, and so has the run itself: "
            f"rename it, to task_{clashes[0]} say"
        )


def new_run(request: Request, seed: int) -> Run:
    """Settings come from the class, the agent's defaults, the preset and the user, in turn."""
    names, named, kind = request.names, rules_of(request), catalog.agent_class(request.names.agent)
    if named:
        check_names(named, kind)
    for_task, for_agent = sort_settings(request)
    env = named and config.change(named, for_task)
    with opening(request, env) as problem:
        if isinstance(problem, GymTask):
            if kind.kind == "table" and problem.continuous:
                raise Mistake(
                    f"{names.task} has continuous observations, which the table of {names.agent} "
                    "cannot list: use qnet, gru or lstm"
                )
            keys = for_agent.keys() & {"max_episode_steps", "action_repeat", "copies"}
            early = config.build(kind.Settings, {key: for_agent[key] for key in keys})
            problem.configure(early.task_step_cap, early.copies if "copies" in keys else None)
        values: Saved = {"gamma": AtLeast(kind.Settings.model_fields["gamma"].default)}
        values |= kind.defaults(problem.episode_length, len(problem.spaces.levels))
        if request.preset:
            values |= request.preset(kind.kind, env or problem)
        values |= {"copies": 1} if problem.single else {}
        settings = config.build(kind.Settings, values | for_agent, for_agent)
        if env:
            objective.check_reach(env)
        if env and isinstance((values | for_agent)["gamma"], AtLeast):
            settings = settings.replace(
                gamma=objective.fitting_gamma(env, settings.gamma) or settings.gamma
            )
        agent = make_agent(kind, settings, problem.spaces, problem.horizon, seed)
        changes = changes_from(named, env)
        return Run(names, seed, problem, agent, identity=problem.identity(), task_changes=changes)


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


def open_run(request: Request, root: Path, *, learning: bool = False, best: bool = False) -> Run:
    """The saved run, with the request's settings on top of its own."""
    names, named, kind = request.names, rules_of(request), catalog.agent_class(request.names.agent)
    saved = storage.read(folder := require_saved(names, root))
    for_task, for_agent = sort_settings(request)
    with storage.intact(folder):
        found = Names(*(saved[key] for key in Names._fields))
        if (found.agent, found.task) != (names.agent, names.task):
            raise Mistake(
                f"{folder} holds a run of {found.agent!r} on {found.task!r}, not of {names.agent} "
                f"on {names.task}: move it back to {found.folder(root)}"
            )
        spaces, seed, horizon = Spaces(**saved["spaces"]), int(saved["seed"]), int(saved["horizon"])
        own, of_task = saved["settings"] | {"watch": False}, dict(saved["task_settings"])
    old, old_env = config.restore(kind.Settings, own, folder), None
    if named:
        old_env = config.restore(type(named), named.model_dump() | of_task, folder)
    settings = config.change(old, for_agent)
    env = old_env and config.change(named if request.task else old_env, for_task)  # type: ignore[type-var]
    before = check_changes(old, settings, for_agent, learning)

    with opening(request, env) as problem:
        if isinstance(problem, GymTask):
            problem.configure(settings.task_step_cap, settings.copies, horizon)
        if not problem.spaces.fits(spaces):
            raise Mistake(
                f"the task's observations or actions are not those that {folder} learned on"
            )
        problem.spaces = problem.spaces.replace(dtype=spaces.dtype)
        unlike = [*changes_from(old_env, env)] or identity.differences(
            saved["identity"], problem.identity()
        )
        if unlike and learning:
            raise Mistake(
                f"M cannot change {unlike[0]}: {folder} learned this task with other settings or "
                "rules. Start again with L"
            )
        run = Run(names, seed, problem, make_agent(kind, settings, spaces, horizon, seed))
        run.on_other_task, run.task_changes = bool(unlike), changes_from(named, env)
        with storage.intact(folder):
            restore(run, saved, best_of(saved) if best else saved, learning)
    run.regraded = bool(before) and not learning
    if learning and before:
        run.changes.append({"steps": run.steps, "before": before})
        if any(fact(kind.Settings, key, "objective") for key in before):
            run.best = None
    return run


def restore(run: Run, saved: Saved, chosen: Saved, learning: bool) -> None:
    """`chosen` has the steps and the weights: the latest, or the best."""
    for key in ("asked", "best", "rank", "changes", "returns_seen"):
        setattr(run, key, saved[key])
    run.steps, run.identity = int(chosen["steps"]), saved["identity"] or run.problem.identity()
    run.history = [row for row in saved["history"] if row["steps"] <= run.steps]
    run.agent.set_weights(chosen["weights"])
    if learning:
        if "learning" not in saved:
            raise Mistake("a sweep keeps no replay, so M cannot go on: repeat it with L --seed")
        run.agent.set_state(saved["learning"])
        run.play = saved["play"]


def require_saved(names: Names, root: Path) -> Path:
    if not ((folder := names.folder(root)) / storage.CHECKPOINT).is_file():
        raise NoRun(names, root)
    return folder


def take_budget(request: Request) -> tuple[int | None, Request]:
    """`steps` speaks of one command, so it stays out of the settings that a run keeps."""
    rest = dict(request.given)
    if "steps" not in rest:
        return None, request
    steps = config.build(RecurrentSettings, {"steps": rest.pop("steps")}).steps
    return steps, request._replace(given=rest)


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


@contextlib.contextmanager
def learned(
    request: Request,
    root: Path,
    seed: int | None,
    more: bool = False,
    hooks: Sequence[callbacks.Callback] = (),
    start_policy: StartPolicy | None = None,
) -> Iterator[Run]:
    """L, or M. Every mistake is found before anything is written. The task is closed at the end."""
    steps, request = take_budget(request)
    folder = require_saved(request.names, root) if more else request.names.folder(root)

    with contextlib.ExitStack() as opened, contextlib.ExitStack() as lock:
        if more:
            lock.enter_context(storage.locked(folder))
        run = open_run(request, root, learning=True) if more else new_run(request, seed or 0)
        opened.callback(run.problem.close)
        if more and seed not in (None, run.seed):
            raise Mistake(f"M cannot change the seed, which is {run.seed}: start again with L")
        if start_policy and run.settings.random_starts < 2:
            raise Mistake("start_policy would have no effect: set random_starts to 2 or more")
        trainer = Trainer(run, [*reporters(run, folder), *hooks], start_policy)

        if more:
            run.save(folder)  # finds a folder that cannot be written now, not after learning
            if shelf := storage.shelve_outputs(folder):
                print(f"What was made from the earlier agent is now in {shelf}", file=sys.stderr)
        else:
            lock.enter_context(storage.locked(folder))
            if aside := storage.start_afresh(folder, run.save):
                print(f"The earlier run is now in {aside}", file=sys.stderr)
        trainer.train(steps, stops_early(run, steps, request.given), lambda: run.save(folder))
        lock.close()
        yield run
