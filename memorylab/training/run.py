"""A run: one agent on one task, with its training state and history."""

import json
import math
import sys
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from threadpoolctl import threadpool_limits

from core import Agent, Saved
from memorylab.design import Design
from memorylab.grading import grade as grading
from memorylab.settings import config
from memorylab.settings.errors import Failure
from memorylab.tasks.problem import EvalSet, Problem
from memorylab.training import outputs, storage

HISTORY = (
    "steps",
    "return",
    "episode_steps",
    "solved",
    "q_error",
    "training_return",
    "loss",
    "mean_q",
)
SAVED_FIELDS = ["seed", "steps", "asked", "history", "best", "rank", "changes", "identity"]
SAVED_FIELDS += ["returns_seen", "ended", "handed_over", "origins"]
ORIGINS = {
    "agent": "the agent's default for this task",
    "preset": "the world's preset",
    "task": "fitted to the task",
    "given": "given by you",
}
MAX_Q_VALUES = 64  # kept at each evaluation, for the plot


class Names(NamedTuple):
    world: str
    task: str
    agent: str

    def folder(self, root: Path) -> Path:
        """Ids such as `module:space/Env-v0` are spelled so that every system accepts them."""
        return root / self.world / quote(self.task, safe="") / self.agent


def best_of(saved: Saved) -> Saved:
    """The dict with the `steps` and `weights` of a checkpoint's best evaluated agent."""
    best = saved["best"]
    return best if best and best["rank"] > (saved["rank"] or []) else saved


def chosen_of(saved: Saved, best: bool) -> Saved:
    """The same for the agent to use: the best if asked for, or else the run's final choice."""
    return best_of(saved) if best else saved["handed_over"] or saved


@dataclass
class Run:
    names: Names
    seed: int
    problem: Problem
    agent: Agent
    design: Design
    steps: int = 0
    asked: int = 0  # the steps requested, before rounding up to a whole rollout
    history: list[dict[str, Any]] = field(default_factory=list)  # a row for each evaluation
    best: Saved | None = None  # the steps, rank and weights of the best evaluated agent
    rank: list[float] | None = None  # the latest agent's, if learning ended between evaluations
    play: Saved | None = None  # the state of the explorer and of the unfinished episodes
    changes: list[Saved] = field(default_factory=list)  # the steps, and the settings `before` an M
    identity: dict[str, str] = field(default_factory=dict)  # fingerprints of the training task
    returns_seen: list[float] = field(default_factory=list)  # lowest and highest in training
    ended: str | None = None  # why learning last stopped: a key of verdict.ENDINGS
    # The steps and weights of an earlier agent that beat the last, and the returns of both.
    handed_over: Saved | None = None
    origins: dict[str, str] = field(default_factory=dict)  # of settings: keys of ORIGINS
    task_changes: dict[str, Any] = field(default_factory=dict)  # from the task of that name
    on_other_task: bool = False  # the current task differs from the training task
    regraded: bool = False  # the evaluation settings differ from the saved ones
    permalink: Path | None = None  # follows its folder if a later run moves that aside

    @property
    def settings(self) -> Any:
        return self.agent.settings

    @property
    def label(self) -> str:
        """The task's name, and what was changed in it."""
        changes = config.as_options(self.task_changes)
        changes = changes if len(changes) < 50 else f"its own {', '.join(self.task_changes)}"
        return f"{self.names.task} ({changes})" if changes else self.names.task

    @property
    def title(self) -> str:
        other = " on another version of the task" if self.on_other_task else ""
        return f"{self.names.agent} on {self.label}, after {self.steps:,} steps{other}"

    @property
    def episode_length(self) -> float:
        """The agent's, which may be far from a random policy's."""
        return self.history[-1]["episode_steps"] if self.history else self.problem.episode_length

    def changed_at(self, key: str) -> int:
        """The step since which a setting has had its present value."""
        return max(
            (change["steps"] for change in self.changes if key in change["before"]), default=0
        )

    def validate(self) -> grading.Grade:
        eval_set = EvalSet(self.settings.eval_episodes, "validation")
        return grading.grade(self.problem, self.agent, self.steps, eval_set, self.returns_seen)

    def test(self, episodes: int | None = None, seed: int = 0) -> grading.Grade:
        eval_set = EvalSet(episodes or self.settings.test_episodes, "test", seed)
        with threadpool_limits(1):  # as in training: small matrices are faster on one thread
            return grading.grade(self.problem, self.agent, self.steps, eval_set, self.returns_seen)

    def new_agent(self) -> Agent:
        """The run's agent as it was before it learned."""
        inputs = self.agent.inputs
        return self.design.make(self.settings, inputs.spaces, inputs.horizon, self.seed)

    def agent_with(self, weights: Saved) -> Agent:
        agent = self.new_agent()
        agent.set_weights(weights)
        return agent

    @property
    def best_asks_for_more(self) -> bool:
        """The best agent so far needs its rewards, and this one has learned to do without."""
        needed = bool(self.best and self.best["weights"].get("needs_rewards"))
        return needed and not self.agent.needs_rewards

    def select_best(self) -> Saved | None:
        """The best evaluated agent, if it beats the last by a standard error on new episodes.

        The maximum of many noisy evaluations is biased upwards, so both agents are evaluated again
        on the same new episodes, which are not the test's.
        """
        best, last = self.best, self.rank[0] if self.rank else self.history[-1]["return"]
        if not best or self.best_asks_for_more or best["rank"][0] <= grading.significant(last, 9):
            return None
        eval_set = EvalSet(max(self.settings.test_episodes // 2, 2), "validation", seed=1)
        earlier, latest = (
            grading.grade(self.problem, agent, self.steps, eval_set, []).played
            for agent in (self.agent_with(best["weights"]), self.agent)
        )
        if earlier.mean - latest.mean <= math.hypot(earlier.standard_error, latest.standard_error):
            return None
        returns = [earlier.mean, latest.mean]
        return {"steps": best["steps"], "weights": best["weights"], "returns": returns}

    def hand_over(self) -> None:
        """Switch to the selected agent, once training is over and saved."""
        if self.handed_over:
            self.agent = self.agent_with(self.handed_over["weights"])

    def better_earlier(self, final: grading.Grade) -> Saved | None:
        """The best evaluated agent, if it was clearly ahead of this one."""
        best = self.best
        if not best or self.handed_over or self.on_other_task or self.regraded:
            return None
        if best["steps"] >= self.steps or best["standard_error"] is None:
            return None
        # 3 standard errors, as it is the maximum of many; and a minimum effect size of 1%.
        error = math.hypot(best["standard_error"], final.played.standard_error)
        min_gap = max(3 * error, 0.01 * abs(final.earned), 1e-8 * abs(best["rank"][0]))
        return best if best["rank"][0] - final.earned > min_gap else None

    def row(self, grade: grading.Grade) -> dict[str, Any]:
        """An evaluation, as the history holds it."""
        learned = grade.table and grade.table.learned.ravel()[:MAX_Q_VALUES].tolist()
        q = learned and [grading.significant(value, 4) for value in learned]
        figures = {"return": grade.earned, "episode_steps": grade.steps, "solved": grade.solved}
        return {"steps": self.steps, **figures, "q_error": grade.q_error, "q": q}

    def solved_at(self, final: grading.Grade) -> int | None:
        """The step from which every evaluation was solved, the verdict included."""
        if not final.solved or self.on_other_task:
            return None
        since = until = self.handed_over["steps"] if self.handed_over else self.steps
        for row in reversed([row for row in self.history if row["steps"] <= until]):
            if not row["solved"]:
                break
            since = row["steps"]
        return since

    def task_settings(self) -> dict[str, Any]:
        env = self.problem.env
        return env.model_dump(mode="json") if env else self.problem.arguments

    def saved(self) -> Saved:
        """The checkpoint, without the state that only further training needs."""
        return {
            **self.names._asdict(),
            **{name: getattr(self, name) for name in SAVED_FIELDS},
            "task_settings": self.task_settings(),
            "settings": self.settings.model_dump(),
            "spaces": self.problem.spaces.model_dump(),
            "horizon": self.problem.horizon,
            "weights": self.agent.get_weights(),
        }

    def as_config(self) -> str:
        """A config file with which L makes this run again: so it fixes the seed and the steps."""
        settings, env = self.settings, self.problem.env
        repeating: Saved = {}
        if self.asked:
            no_stops = {
                "stop_when_solved": False,
                "stop_when_flat": False,
                "stop_return": None,
                "stop_steps": None,
            }
            repeating = {"steps": self.asked} | no_stops
        origins = {key: ORIGINS[origin] for key, origin in self.origins.items()}
        origins |= {
            k: "to repeat this run" for k, v in repeating.items() if getattr(settings, k) != v
        }
        settings, of_task = settings.replace(**repeating), self.task_settings()
        if arguments := self.problem.arguments:
            of_task = {"args": [f"{key}={json.dumps(value)}" for key, value in arguments.items()]}
        unused = settings.unused() | self.agent.unused() | (env.unused() if env else {})
        values = {"seed": self.seed} | of_task | settings.model_dump()
        notes = [
            f"# Until step {change['steps']} it had {config.as_options(change['before'])}\n"
            for change in self.changes
        ]
        if notes:
            notes.append("# To repeat it, start with those, and change them with M.\n")
        if self.origins:
            notes.append("# A value with no comment is the plain default, or the task's own.\n")
        used = {key: value for key, value in values.items() if key not in unused}
        return "".join(notes) + config.to_toml(used, origins)

    def save(self, folder: Path) -> None:
        """Write the checkpoint, and human-readable copies of its settings and history."""
        saved = self.saved() | {"learning": self.agent.get_state(), "play": self.play}
        storage.write(folder / storage.CHECKPOINT, partial(storage.pack, saved))
        texts = {
            "settings.toml": self.as_config().encode(),
            "history.csv": storage.as_csv(HISTORY, self.history),
        }
        try:
            outputs.write(folder, texts, managed=True)
        except (Failure, OSError) as error:  # as when a spreadsheet has one open: learning goes on
            print(f"The run is saved, but not its text files: {error}", file=sys.stderr)
