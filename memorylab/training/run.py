"""A run: one agent on one task, with all that it has learned and been through."""

import sys
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from core import Agent, Saved
from memorylab.grading import grade as grading
from memorylab.settings import AgentSettings, config
from memorylab.settings.errors import Failure
from memorylab.tasks.problem import Exam, Problem
from memorylab.training import storage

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
MOST_Q_VALUES = 64  # kept at each evaluation, for the plot


class Names(NamedTuple):
    world: str
    task: str
    agent: str

    def folder(self, root: Path) -> Path:
        """Ids such as `module:space/Env-v0` are spelled so that every system accepts them."""
        return root / self.world / quote(self.task, safe="") / self.agent


def best_of(saved: Saved) -> Saved:
    """What holds the `steps` and `weights` of a checkpoint's best evaluated agent."""
    best = saved["best"]
    return best if best and best["rank"] > (saved["rank"] or []) else saved


@dataclass
class Run:
    names: Names
    seed: int
    problem: Problem
    agent: Agent
    steps: int = 0
    asked: int = 0  # the steps that were asked for, before they were rounded up to a whole round
    history: list[dict[str, Any]] = field(default_factory=list)  # a row for each evaluation
    best: Saved | None = None  # the steps, rank and weights of the best evaluated agent
    rank: list[float] | None = None  # the latest agent's, if learning ended between evaluations
    play: Saved | None = None  # the explorer, and the episodes under way

    @property
    def settings(self) -> AgentSettings:
        return self.agent.settings

    def validate(self) -> grading.Grade:
        exam = Exam(self.settings.eval_episodes, "validation")
        return grading.grade(self.problem, self.agent, self.steps, exam)

    def test(self, episodes: int | None = None, seed: int = 0) -> grading.Grade:
        exam = Exam(episodes or self.settings.test_episodes, "test", seed)
        return grading.grade(self.problem, self.agent, self.steps, exam)

    def row(self, grade: grading.Grade) -> dict[str, Any]:
        """An evaluation, as the history holds it."""
        q = grade.table and grade.table.learned.ravel()[:MOST_Q_VALUES].round(4).tolist()
        figures = {"return": grade.earned, "episode_steps": grade.steps, "solved": grade.solved}
        return {"steps": self.steps, **figures, "q_error": grade.q_error, "q": q}

    def solved_at(self, final: grading.Grade) -> int | None:
        """The step from which every evaluation was solved, the verdict included."""
        since = self.steps if final.solved else None
        for row in reversed(self.history if final.solved else []):
            if not row["solved"]:
                break
            since = row["steps"]
        return since

    def task_settings(self) -> dict[str, Any]:
        return self.problem.env.model_dump(mode="json") if self.problem.env else {}

    def saved(self) -> Saved:
        """All but what only further learning needs."""
        return {
            **self.names._asdict(),
            **{
                name: getattr(self, name)
                for name in ("seed", "steps", "asked", "history", "best", "rank")
            },
            "task_settings": self.task_settings(),
            "settings": self.settings.model_dump(),
            "spaces": self.problem.spaces.model_dump(),
            "horizon": self.problem.horizon,
            "weights": self.agent.get_weights(),
        }

    def save(self, folder: Path) -> None:
        """The checkpoint is the run. The text files are copies from it, for people to read."""
        saved = self.saved() | {"learning": self.agent.get_state(), "play": self.play}
        storage.write(folder / storage.CHECKPOINT, partial(storage.pack, saved))
        unused = self.settings.unused() | (self.problem.env.unused() if self.problem.env else {})
        values = self.task_settings() | self.settings.model_dump()
        text = config.to_toml({key: values[key] for key in values if key not in unused})
        try:
            storage.write(folder / "settings.toml", f"# seed {self.seed}\n{text}".encode())
            storage.write(folder / "history.csv", storage.as_csv(HISTORY, self.history))
        except Failure as error:  # as when a spreadsheet has one open: no reason to stop learning
            print(f"The run is saved, but we {error}", file=sys.stderr)
