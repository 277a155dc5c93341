"""The training loop: rollouts and updates, with evaluations and checkpoints between them."""

import time
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from core import Saved, Step
from memorylab.acting.exploration import QExplorer
from memorylab.acting.rollout import StartPolicy, TrainingRollout
from memorylab.grading.grade import Grade
from memorylab.settings.errors import Divergence
from memorylab.settings.process import handling_signals
from memorylab.training import stopping
from memorylab.training.callbacks import Callback
from memorylab.training.coverage import Coverage
from memorylab.training.run import Run

Result = TypeVar("Result")


def stack(steps: list[Step]) -> Step:
    """Stack steps into a rollout, with time as the first axis. Memories are concatenated."""
    fields = dict(zip(Step._fields, zip(*steps, strict=True), strict=True))
    memory, extras = np.concatenate(fields.pop("memory")), fields.pop("extras")
    return Step(
        **{name: np.array(values) for name, values in fields.items()},
        memory=memory,
        extras={name: np.array([each[name] for each in extras]) for name in extras[0]},
    )


class Trainer:
    def __init__(
        self, run: Run, callbacks: Sequence[Callback] = (), start_policy: StartPolicy | None = None
    ) -> None:
        self.run, self.callbacks, self.began = run, callbacks, run.steps
        self.stop: str | None = None  # the reason, once learning is to end early
        settings = run.settings
        # Each part has its own generator, so that none can disturb another.
        for_task, for_explorer = np.random.default_rng([run.seed, run.steps, 1]).spawn(2)
        self.explorer = run.agent.explorer(for_explorer) or QExplorer(run.agent, for_explorer)
        self.explorer.steps = run.steps
        envs = run.problem.vector_env(settings.copies, for_task, "training", drawn=settings.watch)
        self.rollout = TrainingRollout(envs, run.agent, self.explorer, start_policy)
        # Since the last evaluation: the training episodes and their sum, and the latest loss.
        self.episodes, self.earned, self.figures = 0, 0.0, dict[str, float]()
        self.coverage = Coverage()
        if run.play:
            self.coverage.set_state(run.play["coverage"])
            self.episodes, self.earned, self.figures = run.play["tally"]
            self.explorer.set_state(run.play["explorer"])
            if run.play["rollout"]:
                self.rollout.set_state(run.play["rollout"])
        self.signals, self.evaluating, self.mid_rollout = 0, False, False
        self.grades: list[Grade] = []
        self.last_good = run.steps, run.agent.get_weights()
        self.early_stops: Collection[str] = ()
        if run.problem.single:  # evaluations need the one instance, so they wait until it is free
            self.rollout.between_episodes = self.evaluate_if_due

    def notify(self, hook: str, *args: Any) -> None:
        for callback in self.callbacks:
            answer = getattr(callback, hook)(self.run, *args)
            if answer is True or answer is np.True_:
                self.stop = self.stop or "callback"

    def on_signal(self, number: int, frame: Any) -> None:
        """Finish the rollout, so that M can resume exactly. An evaluation is cut short at once."""
        self.signals += 1
        if self.evaluating or self.signals > 2:
            raise KeyboardInterrupt

    def train(
        self,
        steps: int | None,
        early_stops: Collection[str] = (),
        save: Callable[[], None] = lambda: None,
    ) -> None:
        """Train for `steps` more, or for the budget. Saves periodically, and however it ends."""
        run = self.run
        # The last L may have ended between evaluations, on its best agent yet. An agent that keeps
        # its best must not count that one, or L then M would differ from one longer L.
        if run.rank and not run.agent.hands_over_best:
            self.keep_if_best(run.rank, None, run.agent.get_weights())
        goal = run.asked + (steps or run.settings.steps)
        run.rank = run.handed_over = None
        run.ended = "unfinished"  # as every checkpoint on the way will say
        self.early_stops = early_stops
        # Small matrices are faster on one thread, and threads would change the rounding.
        with handling_signals(self.on_signal), threadpool_limits(1):
            self.notify("on_start", self.rollout, goal)
            try:
                self.loop(goal, save)
            except KeyboardInterrupt:
                self.signals = max(self.signals, 1)
            except Divergence:  # roll back to the last evaluated weights
                run.steps, weights = self.last_good
                run.agent.set_weights(weights)
                self.explorer.steps, self.figures, run.ended = run.steps, {}, "diverged"
                raise
            finally:
                self.checkpoint(goal, save)
                self.notify("on_end")
        if self.signals:
            raise KeyboardInterrupt(f"The run is saved at step {run.steps:,}: M goes on from it.")

    def loop(self, goal: int, save: Callable[[], None]) -> None:
        run, settings = self.run, self.run.settings
        due = time.monotonic() + settings.save_seconds
        self.evaluate_if_due()
        if run.problem.single:
            self.rollout.start_again()
        while run.steps < goal and not (self.stop or self.signals):
            self.iteration()
            if not run.problem.single:
                self.evaluate_if_due()
            if time.monotonic() >= due:
                self.checkpoint(goal, save)
                due = time.monotonic() + settings.save_seconds
        if not self.signals and run.steps > run.history[-1]["steps"]:
            # Not added to the history, which must match that of one longer run.
            run.rank = self.interruptibly(run.validate).rank
        if not self.signals:
            if run.agent.hands_over_best:
                run.handed_over = self.interruptibly(run.select_best)
            run.ended = self.stop or "budget"

    def evaluate_if_due(self) -> None:
        run, interval = self.run, self.run.settings.eval_interval
        last = run.history[-1]["steps"] if run.history else -interval
        spaced = run.steps >= last * (1 + run.settings.eval_spacing)
        if spaced and run.steps // interval > last // interval:
            self.evaluate()
            self.stop = self.stop or stopping.rule_that_holds(
                run, self.grades, self.early_stops, self.began, self.coverage
            )

    def interruptibly(self, evaluation: Callable[[], Result]) -> Result:
        """Run an evaluation. It changes no state, so a signal may interrupt it."""
        self.evaluating = True
        try:
            return evaluation()
        finally:
            self.evaluating = False

    def iteration(self) -> None:
        run, rollout, transitions = self.run, self.rollout, []
        self.mid_rollout = True  # if still set after a failure, M begins new episodes
        for _ in range(run.settings.round_length):
            transitions.append(rollout.step())
            run.steps += rollout.envs.size
            self.notify("on_step", transitions[-1])
            if rollout.finished:
                self.record_episodes()
        stacked = stack(transitions)
        with np.errstate(over="ignore", invalid="ignore"):  # the agent reports divergence itself
            self.figures |= run.agent.learn(stacked, run.steps)
        self.explorer.observe(stacked, run.steps)
        if not run.problem.world and run.problem.threshold is None:
            self.coverage.add(stacked)
        self.mid_rollout = False
        self.notify("on_round", self.figures)

    def record_episodes(self) -> None:
        finished, self.rollout.finished = self.rollout.finished, []
        seen = [*self.run.returns_seen, min(finished)[0], max(finished)[0]]
        self.run.returns_seen = [min(seen), max(seen)]
        for earned, length in reversed(finished):
            self.episodes, self.earned = self.episodes + 1, self.earned + earned
            self.notify("on_episode", earned, length)

    def evaluate(self) -> None:
        run, grade = self.run, self.interruptibly(self.run.validate)
        training_return = self.earned / self.episodes if self.episodes else None
        run.history.append(run.row(grade) | self.figures | {"training_return": training_return})
        self.episodes, self.earned = 0, 0.0
        self.grades = [*self.grades, grade][-run.settings.patience :]
        self.last_good = run.steps, run.agent.get_weights()
        self.keep_if_best(grade.rank, grade.played.standard_error, self.last_good[1])
        self.notify("on_evaluation", run.history[-1])

    def keep_if_best(self, rank: list[float], error: float | None, weights: Saved) -> None:
        run = self.run
        if run.best is None or run.best_asks_for_more or rank >= run.best["rank"]:
            run.best = {
                "steps": run.steps,
                "rank": rank,
                "standard_error": error,
                "weights": weights,
            }

    def checkpoint(self, goal: int, save: Callable[[], None]) -> None:
        self.run.asked = min(self.run.steps, goal)
        self.run.play = {
            "explorer": self.explorer.get_state(),
            "rollout": None if self.mid_rollout else self.rollout.get_state(),
            "coverage": self.coverage.get_state(),
            "tally": [self.episodes, self.earned, self.figures],
        }
        save()
