"""MemoryLab from a script or a notebook: `memorylab.train` and `memorylab.load`."""

import sys
import time
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from core import Agent, Array, Env
from memorylab import catalog, experiment
from memorylab.acting import policies
from memorylab.acting.rollout import StartPolicy
from memorylab.settings import config
from memorylab.settings.errors import Mistake, choose
from memorylab.show import verdict
from memorylab.tasks.gym_task import Source
from memorylab.tasks.spaces import Spaces
from memorylab.training import storage
from memorylab.training.callbacks import Callback
from memorylab.training.run import Names, best_of

MAKES_A_TASK = ("max_episode_steps", "additional_wrappers", "kwargs")


class Policy:
    """A trained agent and its memory. Call `q_values` or `act` once for each observation."""

    def __init__(self, agent: Agent) -> None:
        self.agent, self.spaces = agent, agent.inputs.spaces
        self.reset()

    def reset(self) -> None:
        """Begin a new episode."""
        self.inputs, self.action = self.agent.inputs.blank(1), -1
        self.memory = np.zeros((1, self.agent.memory_size), np.float32)

    def q_values(self, observation: Any, last_action: Any = None) -> Array:
        """An agent that reads its last action assumes that it was greedy, unless told."""
        flat = np.empty((1, self.agent.inputs.observed), self.agent.inputs.dtype)
        self.spaces.flatten(observation, flat[0])
        before = self.action if last_action is None else self.spaces.index(last_action)
        self.inputs = self.agent.inputs.push(self.inputs, flat, before)
        q, self.memory = self.agent.q_values(self.inputs, self.memory)
        self.action = int(q.argmax())
        return q[0]

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """The greedy action, among those that the mask allows."""
        q = self.q_values(observation)
        if action_mask is None and isinstance(observation, dict):
            action_mask = observation.get("action_mask")
        if action_mask is not None:
            self.action = int(policies.best(q[None], self.spaces.legal(action_mask)[None])[0])
        return self.spaces.action(self.action)


class Result(dict[str, Any]):
    """The figures that `--json` prints, and the trained `policy`, its `history` and `verdict`."""

    policy: Policy
    history: list[dict[str, Any]]
    verdict: str


def load(run: str | PathLike[str], best: bool = False) -> Policy:
    """The agent in a run's folder. For an agent of your own, import its module first."""
    folder = Path(run)
    if not (folder / storage.CHECKPOINT).is_file():
        raise Mistake(
            f"there is no saved run in {folder}: give the folder that holds {storage.CHECKPOINT}"
        )
    saved = storage.read(folder)
    with storage.intact(folder):
        name = saved["agent"]
        if name not in catalog.AGENTS and f"agt_{name}" not in sys.modules:
            raise Mistake(
                f"{folder} needs the agent {name!r}: if you trust its module, import it first"
            )
        kind = catalog.agent_class(name)
        settings, spaces = kind.Settings(**saved["settings"]), Spaces(**saved["spaces"])
        agent = experiment.make_agent(kind, settings, spaces, saved["horizon"], 0)
        agent.set_weights((best_of(saved) if best else saved)["weights"])
    return Policy(agent)


def train(
    agent: str,
    task: Env | Source,
    *,
    seed: int | None = None,
    dir: str | PathLike[str] = "agt_data",
    more: bool = False,
    callbacks: Sequence[Callback] = (),
    start_policy: StartPolicy | None = None,
    **settings: Any,
) -> Result:
    """Do what L does, or M with `more`. Other keywords are settings, `steps` among them.

    `task` is a built-in task's name, a Gymnasium id or environment, a function that makes an
    environment, or a `core.Env`.
    """
    began, given = time.perf_counter(), config.tidy(settings.items())
    if isinstance(task, str):
        names, source = experiment.name(catalog.world_of(task), task, agent), None
    else:
        world = experiment.OWN_WORLD if isinstance(task, Env) else catalog.GYM
        names, source = (
            Names(world, title(task), choose("agent", agent, catalog.agent_names())),
            task,
        )
    run = experiment.learn(names, Path(dir), seed, given, more, source, callbacks, start_policy)
    grade = run.test()
    run.problem.close()
    result = Result(
        verdict.figures(run, grade, names.folder(Path(dir)), time.perf_counter() - began)
    )
    result.policy, result.history = Policy(run.agent), run.history
    result.verdict = verdict.verdict(run, grade)
    return result


def title(task: Any) -> str:
    """What to call the folder of a task that was given as an object."""
    if isinstance(task, Env):
        return type(task).__name__
    if isinstance(task, gymnasium.Env):
        # Only a task just as it is registered may share a folder with that id's commands.
        spec = task.spec
        known = spec and gymnasium.registry.get(spec.id)
        if (
            spec
            and known
            and all(repr(getattr(spec, k)) == repr(getattr(known, k)) for k in MAKES_A_TASK)
        ):
            return spec.id
        return type(task.unwrapped).__name__
    if not callable(task):
        raise Mistake(
            f"{task!r} is not a task: give a name, an environment or a function that makes one"
        )
    sample = task()
    sample.close()
    return title(sample)
