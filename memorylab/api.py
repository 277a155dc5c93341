"""MemoryLab from a script or a notebook: `memorylab.train` and `memorylab.load`."""

import contextlib
import time
from collections.abc import Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from memorylab import catalog, experiment, parallel
from core import Agent, Array, Env
from memorylab.acting.policies import has_q_values
from memorylab.acting.rollout import StartPolicy
from memorylab.design import design_of
from memorylab.experiment import learning, preset_of, reopening
from memorylab.settings import config
from memorylab.settings.errors import Mistake, choose
from memorylab.show import verdict
from memorylab.tasks import states
from memorylab.tasks.gym.factory import Source
from memorylab.tasks.gym.task import GymTask
from memorylab.tasks.gym.vector import mask_of
from memorylab.tasks.spaces import Spaces
from memorylab.training import storage
from memorylab.training.callbacks import Callback
from memorylab.training.run import Names, Run, chosen_of


class Policy:
    """A trained agent and its memory. Call `q_values` or `act` once for each observation."""

    value: float | None  # the value estimate of the latest `act`, if the agent has one

    def __init__(self, agent: Agent) -> None:
        self.agent, self.spaces = agent, agent.inputs.spaces
        self.needs_rewards = agent.needs_rewards  # if not, `reward` is ignored
        self.all_legal = np.ones((1, self.spaces.actions), bool)
        self.reset()

    def reset(self) -> None:
        """Begin a new episode."""
        self.inputs, self.value = self.agent.inputs.blank(1), None
        self.action: Any = None
        self.memory = np.zeros((1, self.agent.memory_size), np.float32)

    def see(self, observation: Any, last_action: Any = None, reward: Any = None) -> Array:
        flat = self.spaces.flatten([self.spaces.read(observation)])
        before = self.action if last_action is None else self.spaces.index(last_action)
        self.inputs = self.agent.inputs.push(self.inputs, flat, before, self.checked(reward))
        return self.inputs

    def checked(self, reward: Any) -> float:
        if not self.needs_rewards:
            return 0
        if reward is None:
            raise Mistake(
                "this agent reads its rewards: give reward= the one that came with the "
                "observation, or 0 at the start of an episode"
            )
        if np.size(reward) != 1 or np.asarray(reward).dtype.kind not in "biuf":
            raise Mistake(f"reward={reward!r} must be one number")
        if not np.isfinite(reward):
            raise Mistake(f"reward={reward!r} must be finite")
        return float(np.asarray(reward).item())

    def q_values(self, observation: Any, last_action: Any = None, *, reward: Any = None) -> Array:
        """An agent that reads its last action assumes that it was greedy, unless told."""
        if self.spaces.ranges or not has_q_values(self.agent):
            raise Mistake("this agent has no list of Q-values: call act, which may set value")
        inputs = self.see(observation, last_action, reward)
        q, self.memory = self.agent.q_values(inputs, self.memory)
        self.action = int(q.argmax())
        return q[0]

    def act(self, observation: Any, action_mask: Any = None, *, reward: Any = None) -> Any:
        """The greedy action, of those that the mask allows. `reward` came with the observation."""
        mask = mask_of(None, observation, {"action_mask": action_mask})
        legal = self.all_legal if mask is None else self.spaces.legal(mask)[None]
        inputs = self.see(observation, reward=reward)
        self.action, self.memory, q, _ = self.agent.act(inputs, legal, self.memory)
        self.value = None if q is None else float(q[0, 0 if self.spaces.ranges else self.action[0]])
        return self.spaces.for_task(self.action)[0]


class Result(dict[str, Any]):
    """The figures that `--json` prints, and the trained `policy`, its `history` and `verdict`."""

    policy: Policy
    history: list[dict[str, Any]]
    verdict: str
    run: Run

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """A notebook shows the verdict."""
        printer.text(self.verdict)

    def __fspath__(self) -> str:
        """It may stand for its run's folder, as in `load(result)`."""
        return str(self["run"])


def load(run: str | PathLike[str], best: bool = False) -> Policy:
    """The agent in a run's folder. For an agent of your own, import its module first."""
    if isinstance(run, Result):  # the agent as it was returned, even if `more` has gone on since
        return Policy(run.run.agent_with(chosen_of(run.run.saved(), best)["weights"]))
    saved = reopening.read_trusted(folder := Path(run).expanduser())
    with storage.intact(folder):
        name, spaces, horizon = saved["agent"], Spaces(**saved["spaces"]), int(saved["horizon"])
        values, weights = dict(saved["settings"]), chosen_of(saved, best)["weights"]
    design = design_of(name, values)
    agent = design.make(design.restore(values, folder), spaces, horizon, 0)
    with storage.intact(folder):
        agent.set_weights(weights)
    return Policy(agent)


def train(
    agent: str,
    task: Env | Source | PathLike[str],
    *,
    seed: int | None = None,
    dir: str | PathLike[str] = "agt_data",
    more: bool = False,
    jobs: int | None = None,
    callbacks: Sequence[Callback] = (),
    start_policy: StartPolicy | None = None,
    **settings: Any,
) -> Result:
    """Do what L does, or M with `more`. Other keywords are settings, `steps` among them.

    `task` is the name of a task in one of our worlds or yours, the path of a .pomdp file, a
    Gymnasium id or environment, a function that makes an environment, or a `core.Env`.
    """
    began, given = time.perf_counter(), config.tidy(settings.items())
    root, seed = Path(dir).expanduser(), config.checked_seed(seed)
    config.check_counts(jobs=jobs)
    if not isinstance(agent, str):
        raise Mistake(
            f"the agent is a {type(agent).__name__}, and must be a name such as 'qnet': give a "
            "model's sizes as layers=(64, 64), or write it in an agt_<name>.py (docs/extending.md)"
        )
    agent = choose("agent", agent, catalog.agent_names())
    states.forget_worlds()  # in a notebook, a world's rules may read a changed variable

    with contextlib.ExitStack() as opened, parallel.limited_to(jobs):
        if isinstance(task, str | PathLike):
            task = fspath(task)
            names = experiment.name(catalog.world_of(task), task, agent)
            request = experiment.request(
                names, task, given, preset_of(names.world), root if more else None
            )
        elif isinstance(task, Env):
            names = Names(experiment.OWN_WORLD, type(task).__name__, agent)
            request = experiment.Request(names, given, preset_of(home_of(task)), task)
        else:
            gym_task = opened.enter_context(contextlib.closing(GymTask(task)))
            names = Names(catalog.GYM, gym_task.title, agent)
            request = experiment.Request(names, given, preset_of(catalog.GYM), gym_task)
        try:
            run = opened.enter_context(
                learning.learned(request, root, seed, more, callbacks, start_policy)
            )
        except reopening.NoRun as error:
            raise Mistake(f"{error}: leave out more=True to start one") from None
        grade = run.test()
    result = Result(verdict.figures(run, grade, run.permalink, time.perf_counter() - began))
    result["permalink"] = result["run"]
    result.policy, result.history = Policy(run.agent), run.history
    result.verdict, result.run = verdict.verdict(run, grade), run
    return result


def home_of(task: Env) -> str | None:
    """The world whose env_<world>.py has this task's class, or the nearest one that it extends."""
    modules = [kind.__module__ for kind in type(task).__mro__]
    return next((name.removeprefix("env_") for name in modules if name.startswith("env_")), None)
