"""Rounds of playing and learning, with evaluations and checkpoints between them."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from core import Step
from memorylab.callbacks import Callback
from memorylab.grading import Grade
from memorylab.policies import Explorer
from memorylab.rollout import StartPolicy, TrainingRollout
from memorylab.run import Run


@contextlib.contextmanager
def interruptions() -> Iterator[list[int]]:
    """Note Ctrl-C and SIGTERM, so that a round can end and be saved. A third acts at once."""
    received: list[int] = []

    def note(number: int, frame: Any) -> None:
        received.append(number)
        if len(received) > 2:
            raise KeyboardInterrupt

    in_charge = threading.current_thread() is threading.main_thread()
    before = {n: signal.signal(n, note) for n in (signal.SIGINT, signal.SIGTERM) if in_charge}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class Trainer:
    def __init__(
        self, run: Run, callbacks: Sequence[Callback] = (), start_policy: StartPolicy | None = None
    ) -> None:
        self.run, self.callbacks, self.stopping = run, callbacks, False
        settings, inputs = run.settings, run.agent.inputs
        # Each part has its own generator, so that none can disturb another.
        for_task, for_explorer = np.random.default_rng([run.seed, run.steps, 1]).spawn(2)
        self.explorer = Explorer(settings, inputs.size, inputs.actions, for_explorer)
        self.explorer.steps = run.steps
        copies = run.problem.copies(settings.copies, for_task, "training", drawn=settings.watch)
        self.rollout = TrainingRollout(copies, run.agent, self.explorer, start_policy)
        # Since the last evaluation: the training episodes and their sum, and the latest loss.
        self.episodes, self.earned, self.figures = 0, 0.0, dict[str, float]()
        if run.play:
            self.episodes, self.earned, self.figures = run.play["tally"]
            self.explorer.set_state(run.play["explorer"])
            if run.play["rollout"]:
                self.rollout.set_state(run.play["rollout"])
        self.grades: list[Grade] = []
        self.good = run.steps, run.agent.get_weights()

    def tell(self, hook: str, *news: Any) -> None:
        for callback in self.callbacks:
            self.stopping |= getattr(callback, hook)(self.run, *news) is True

    def train(
        self, steps: int | None, early_stop: bool, save: Callable[[], None] | None = None
    ) -> None:
        """Learn for `steps` more, or for the budget. Saves on the way and at any kind of end."""
        run, settings = self.run, self.run.settings
        goal = run.asked + (steps or settings.steps)
        due = time.monotonic() + settings.save_seconds
        # More threads only slow products this small, and would change their rounding.
        with interruptions() as signals, threadpool_limits(1), contextlib.ExitStack() as ending:
            self.tell("on_start", self.rollout, goal)
            ending.callback(self.tell, "on_end")
            try:
                if not run.history:
                    self.evaluate()
                while run.steps < goal and not (self.stopping or signals):
                    before = run.steps
                    self.round()
                    run.asked = min(run.steps, goal)
                    if run.steps // settings.eval_interval > before // settings.eval_interval:
                        self.evaluate()
                        self.stopping |= self.is_done(early_stop)
                    if save and time.monotonic() >= due:
                        self.checkpoint(save)
                        due = time.monotonic() + settings.save_seconds
            except Exception:
                self.fall_back(save)
                raise
            run.asked = min(run.steps, goal)
            self.checkpoint(save)
        if signals:
            raise KeyboardInterrupt(
                f"The run is saved at step {run.steps:,}: M goes on from there."
            )

    def round(self) -> None:
        run, rollout, moves = self.run, self.rollout, []
        for _ in range(run.settings.round_length):
            moves.append(rollout.step())
            run.steps += rollout.copies.size
            self.tell("on_step", moves[-1])
            while rollout.finished:
                earned, length = rollout.finished.pop()
                self.episodes, self.earned = self.episodes + 1, self.earned + earned
                self.tell("on_episode", earned, length)
        stacked = Step(*map(np.array, zip(*moves, strict=True)))
        with np.errstate(over="ignore", invalid="ignore"):  # the agent reports divergence itself
            self.figures |= run.agent.learn(stacked, run.steps)
        self.explorer.end_round(stacked.inputs, run.steps)
        self.tell("on_round", self.figures)

    def evaluate(self) -> None:
        run, grade = self.run, self.run.validate()
        training_return = self.earned / self.episodes if self.episodes else None
        run.history.append(run.row(grade) | self.figures | {"training_return": training_return})
        self.episodes, self.earned = 0, 0.0
        self.grades = [*self.grades, grade][-run.settings.patience :]
        self.good = run.steps, run.agent.get_weights()
        if run.best is None or grade.rank >= run.best["rank"]:
            run.best = {"steps": run.steps, "rank": grade.rank, "weights": self.good[1]}
        self.tell("on_evaluation", run.history[-1])

    def is_done(self, early_stop: bool) -> bool:
        """One good evaluation may be luck, so a rule must hold `patience` times in a row."""
        settings, grades = self.run.settings, self.grades
        if len(grades) < settings.patience:
            return False
        if settings.stop_return is not None and all(
            g.earned >= settings.stop_return for g in grades
        ):
            return True
        if settings.stop_steps is not None and all(g.steps <= settings.stop_steps for g in grades):
            return True
        if not (early_stop and all(grade.solved for grade in grades)):
            return False
        # Against a fixed threshold, episodes can be lucky too: clear it by the pooled interval.
        doubt = math.hypot(*(grade.margin for grade in grades)) / len(grades)
        threshold = self.run.problem.threshold
        return threshold is None or bool(np.mean([g.earned for g in grades]) - doubt >= threshold)

    def checkpoint(self, save: Callable[[], None] | None) -> None:
        self.run.play = {
            "explorer": self.explorer.get_state(),
            "rollout": self.rollout.get_state(),
            "tally": [self.episodes, self.earned, self.figures],
        }
        if save:
            save()

    def fall_back(self, save: Callable[[], None] | None) -> None:
        """After a failure, keep the agent of the last evaluation, and not what came of it."""
        run = self.run
        if save and self.grades:
            run.steps = run.asked = self.good[0]
            run.agent.set_weights(self.good[1])
            run.play = None
            save()
