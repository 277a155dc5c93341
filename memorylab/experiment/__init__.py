"""One run, from names or from its folder. Here is what a user asks for."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from memorylab import catalog
from core import Agent as Agent
from core import Env, Saved
from memorylab.acting.rollout import StartPolicy as StartPolicy
from memorylab.grading import objective as objective
from memorylab.settings import AtLeast as AtLeast
from memorylab.settings import (
    RecurrentSettings,
    TableSettings,
    config,
)
from memorylab.settings import fact as fact
from memorylab.settings.errors import Mistake, choose
from memorylab.tasks import identity as identity
from memorylab.tasks.inputs import Inputs as Inputs
from memorylab.tasks.outside.task import GymTask
from memorylab.tasks.problem import Problem as Problem
from memorylab.tasks.spaces import Spaces as Spaces
from memorylab.tasks.world_task import WorldTask as WorldTask
from memorylab.training import callbacks as callbacks
from memorylab.training import storage as storage
from memorylab.training.run import Names
from memorylab.training.run import Run as Run
from memorylab.training.run import best_of as best_of
from memorylab.training.trainer import Trainer as Trainer

Preset = Callable[[str, Any], Mapping[str, Any]]  # (kind of agent, task) -> settings
OWN_WORLD = "own"  # where runs go whose rules were given as an object


class Request(NamedTuple):
    """What a user asked for. Whatever is imported comes from here, and never from a saved run."""

    names: Names
    given: Mapping[str, Any]  # settings, of the task and of the agent
    preset: Preset | None = None
    task: Env | GymTask | None = None  # an object that stands in for the task's name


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
