"""Builds a new run from a request."""

import contextlib
from collections.abc import Iterator
from typing import Any

from core import Agent, Env, Saved
from memorylab.deep.replay import room_for
from memorylab.design import Design, applicable
from memorylab.experiment import Request, design_for, rules_of, sort_settings
from memorylab.grading import objective, solver
from memorylab.settings import AtLeast, RunSettings, config
from memorylab.settings.errors import Mistake
from memorylab.tasks.gym.task import GymTask
from memorylab.tasks.problem import Problem
from memorylab.tasks.world_task import WorldTask
from memorylab.training.run import Names, Run

MIN_TEST_STEPS = 20_000  # steps that a test may take, however short the run


@contextlib.contextmanager
def opening(request: Request, env: Env | None, arguments: Saved) -> Iterator[Problem]:
    """Open the task, and close it again if building the run fails."""
    problem: Any = WorldTask(env) if env else request.task or GymTask(request.names.task, arguments)
    try:
        yield problem
    except BaseException:
        problem.close()
        raise


def changes_from(named: Env | None, env: Env | None) -> Saved:
    if named is None or env is None:
        return {}
    before, after = named.model_dump(mode="json"), env.model_dump(mode="json")
    return {key: value for key, value in after.items() if value != before[key]}


def identity_of(problem: Problem) -> dict[str, str]:
    """The task's fingerprints, and its optimum: a few episodes can miss a distant reward."""
    best = solver.optimum(problem.env) if problem.env else None
    found = problem.identity()
    if best:
        found["optimum"] = f"{best.earned if abs(best.earned) > best.tolerance else 0:.7g}"
    return found


def check_names(env: Env, design: Design) -> None:
    taken = {"seed", *design.Settings.model_fields} - {"memory"}  # a task may keep that name
    if clashes := [key for key in type(env).model_fields if key.lower() in taken]:
        raise Mistake(
            f"{type(env).__name__} has a setting {clashes[0]}, and so has the run itself: "
            f"rename it, to task_{clashes[0]} say"
        )


def fit_actions(problem: Problem, algorithm: type[Agent], names: Names) -> None:
    actions = "continuous" if problem.spaces.ranges else "discrete"
    if actions not in algorithm.takes:
        able = "ddpg, naf, cem or auto" if problem.spaces.ranges else "qnet, gru, cem or auto"
        raise Mistake(
            f"{names.task} has {actions} actions, which {names.agent} cannot take: use {able}"
        )
    if problem.spaces.ranges:
        problem.spaces = problem.spaces.replace(bins=algorithm.action_bins)


def cheaper_evaluation(settings: Any, length: int, steps: int | None) -> Saved:
    """Fewer and rarer evaluations, where a Gymnasium task's would cost more than training."""
    steps = steps or settings.steps
    for_one = max(min(settings.eval_interval, steps), MIN_TEST_STEPS // 2)
    for_test = max(steps // 4, MIN_TEST_STEPS)
    found = {"test_episodes": min(settings.test_episodes, max(for_test // length, 4))}
    if (episodes := max(for_one // length, 2)) < settings.eval_episodes:
        interval = max(settings.eval_interval, 2 * episodes * length)
        found |= {"eval_episodes": episodes, "eval_interval": interval}
    return found


def configure(
    problem: GymTask, design: Design, names: Names, given: Saved, steps: int | None
) -> None:
    """Configure a Gymnasium task first, since the default settings depend on the result."""
    if design.kind.is_table and problem.continuous:
        raise Mistake(
            f"{names.task} has continuous observations, which the table of {names.agent} "
            "cannot list: use qnet, gru or lstm"
        )
    keys = given.keys() & {"max_episode_steps", "action_repeat", "copies"}
    early = config.build(RunSettings, {key: given[key] for key in keys})
    problem.configure(early.task_step_cap, early.copies if "copies" in keys else None, budget=steps)


def choose_settings(
    request: Request, design: Design, problem: Problem, given: Saved, steps: int | None
) -> tuple[Any, dict[str, Saved]]:
    """The settings, and the values from each source. A later source wins over an earlier one."""
    model, world = design.Settings, problem.world
    preset = request.preset(design.kind, problem.env or problem) if request.preset else {}
    if "memory" in preset:
        raise Mistake("a preset cannot choose the memory: give it with --set, or in a config file")
    own = design.defaults(problem) | applicable(model, {"memory": design.memory_name})
    sources = {"agent": own, "preset": applicable(model, preset), "task": {}, "given": given}
    fitted = sources["task"]

    def merged() -> Saved:
        return {key: value for source in sources.values() for key, value in source.items()}

    if problem.single:
        fitted["copies"] = 1
    settings = config.build(model, merged(), given)
    if settings.window > 1 and (wanted := getattr(settings, "replay_size", 0)):
        room = room_for(wanted, problem.spaces, settings.window)
        fitted |= {"replay_size": room} if room < wanted else {}
    if not world:
        fewer = cheaper_evaluation(settings, problem.episode_length, steps)
        fitted |= {key: value for key, value in fewer.items() if value != getattr(settings, key)}
    elif "gamma" in model.model_fields and isinstance(merged().get("gamma", AtLeast()), AtLeast):
        gamma = objective.fitting_gamma(world.env, settings.gamma)
        fitted |= {} if gamma == settings.gamma else {"gamma": gamma}
    return config.build(model, merged()), sources


def new_run(request: Request, seed: int, steps: int | None = None) -> Run:
    names, named, design = request.names, rules_of(request), design_for(request)
    if named:
        check_names(named, design)
    for_task, for_agent = sort_settings(request, design)
    env = named and config.change(named, for_task)
    with opening(request, env, for_task) as problem:
        fit_actions(problem, design.algorithm, names)
        if isinstance(problem, GymTask):
            configure(problem, design, names, for_agent, steps)
        if env:
            objective.check_reach(env)
        settings, sources = choose_settings(request, design, problem, for_agent, steps)
        if env and env.pomdp and settings.action_repeat > 1:
            raise Mistake("a .pomdp file is graded step by step: leave out action_repeat")
        if env and env.pomdp and settings.last_reward:
            raise Mistake("in a .pomdp file the agent sees no rewards: leave out last_reward")
        agent = design.make(settings, problem.spaces, problem.horizon, seed)
        config.check_effect(
            settings, for_agent, agent.unused(), sources["agent"] | sources["preset"]
        )
        run = Run(names, seed, problem, agent, design, identity=identity_of(problem))
        run.task_changes = changes_from(named, env) or problem.arguments
        run.origins = {key: source for source, values in sources.items() for key in values}
        run.origins |= dict.fromkeys(for_task, "given")
        return run
