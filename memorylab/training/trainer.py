"""Rounds of playing and learning, with evaluations and checkpoints between them."""

import math
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from core import Saved, Step
from memorylab.acting.exploration import QExplorer
from memorylab.acting.rollout import StartPolicy, TrainingRollout
from memorylab.grading.grade import Grade
from memorylab.settings.errors import Divergence
from memorylab.settings.process import handling_signals
from memorylab.training.callbacks import Callback
from memorylab.training.run import Run


def stack(moves: list[Step]) -> Step:
    """A round, with time as the first axis. The memories that are kept just follow each other."""
    fields = zip(Step._fields, zip(*moves, strict=True), strict=True)
    return Step(*((np.concatenate if name == "memory" else np.array)(v) for name, v in fields))


class Trainer:
    def __init__(
        self, run: Run, callbacks: Sequence[Callback] = (), start_policy: StartPolicy | None = None
    ) -> None:
        self.run, self.callbacks, self.stopping = run, callbacks, False
        settings = run.settings
        # Each part has its own generator, so that none can disturb another.
        for_task, for_explorer = np.random.default_rng([run.seed, run.steps, 1]).spawn(2)
        self.explorer = run.agent.explorer(for_explorer) or QExplorer(run.agent, for_explorer)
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
        self.signals, self.evaluating, self.mid_round = 0, False, False
        self.grades: list[Grade] = []
        self.good = run.steps, run.agent.get_weights()
        self.early_stops: Collection[str] = ()
        if run.problem.single:  # evaluations need the one instance, so they wait until it is free
            self.rollout.between_episodes = self.evaluate_if_due
        run.agent.prepare_to_learn()

    def tell(self, hook: str, *news: Any) -> None:
        for callback in self.callbacks:
            answer = getattr(callback, hook)(self.run, *news)
            self.stopping |= answer is True or answer is np.True_

    def on_signal(self, number: int, frame: Any) -> None:
        """Let the round end, so that M can go on exactly. An evaluation need not be waited for."""
        self.signals += 1
        if self.evaluating or self.signals > 2:
            raise KeyboardInterrupt

    def train(
        self,
        steps: int | None,
        early_stops: Collection[str] = (),
        save: Callable[[], None] = lambda: None,
    ) -> None:
        """Learn for `steps` more, or for the budget. Saves on the way and at any kind of end."""
        run = self.run
        if run.rank:  # the last L ended between evaluations, and its agent may be the best yet
            self.keep_if_best(run.rank, run.agent.get_weights())
        goal, run.rank = run.asked + (steps or run.settings.steps), None
        self.early_stops = early_stops
        # More threads only slow products this small, and would change their rounding.
        with handling_signals(self.on_signal), threadpool_limits(1):
            self.tell("on_start", self.rollout, goal)
            try:
                self.rounds(goal, save)
            except KeyboardInterrupt:
                self.signals += 1
            except Divergence:  # keep the agent of the last evaluation, not what came of it
                run.steps, weights = self.good
                run.agent.set_weights(weights)
                self.explorer.steps, self.figures = run.steps, {}
                raise
            finally:
                self.checkpoint(goal, save)
                self.tell("on_end")
        if self.signals:
            raise KeyboardInterrupt(f"The run is saved at step {run.steps:,}: M goes on from it.")

    def rounds(self, goal: int, save: Callable[[], None]) -> None:
        run, settings = self.run, self.run.settings
        due = time.monotonic() + settings.save_seconds
        self.evaluate_if_due()
        if run.problem.single:
            self.rollout.start_again()
        while run.steps < goal and not (self.stopping or self.signals):
            self.round()
            if not run.problem.single:
                self.evaluate_if_due()
            if time.monotonic() >= due:
                self.checkpoint(goal, save)
                due = time.monotonic() + settings.save_seconds
        if not self.signals and run.steps > run.history[-1]["steps"]:
            # Kept apart from the history, which must be as in one longer run.
            run.rank = self.validate().rank

    def evaluate_if_due(self) -> None:
        run, interval = self.run, self.run.settings.eval_interval
        last = run.history[-1]["steps"] if run.history else -interval
        spaced = run.steps >= last * (1 + run.settings.eval_spacing)
        if spaced and run.steps // interval > last // interval:
            self.evaluate()
            self.stopping |= self.is_done()

    def validate(self) -> Grade:
        self.evaluating = True
        try:
            return self.run.validate()
        finally:
            self.evaluating = False

    def round(self) -> None:
        run, rollout, moves = self.run, self.rollout, []
        self.mid_round = True  # if a failure leaves it so, M begins new episodes
        for _ in range(run.settings.round_length):
            moves.append(rollout.step())
            run.steps += rollout.copies.size
            self.tell("on_step", moves[-1])
            if rollout.finished:
                self.note_episodes()
        stacked = stack(moves)
        with np.errstate(over="ignore", invalid="ignore"):  # the agent reports divergence itself
            self.figures |= run.agent.learn(stacked, run.steps)
        self.explorer.end_round(stacked, run.steps)
        self.mid_round = False
        self.tell("on_round", self.figures)

    def note_episodes(self) -> None:
        finished, self.rollout.finished = self.rollout.finished, []
        seen = [*self.run.returns_seen, min(finished)[0], max(finished)[0]]
        self.run.returns_seen = [min(seen), max(seen)]
        for earned, length in reversed(finished):
            self.episodes, self.earned = self.episodes + 1, self.earned + earned
            self.tell("on_episode", earned, length)

    def evaluate(self) -> None:
        run, grade = self.run, self.validate()
        training_return = self.earned / self.episodes if self.episodes else None
        run.history.append(run.row(grade) | self.figures | {"training_return": training_return})
        self.episodes, self.earned = 0, 0.0
        self.grades = [*self.grades, grade][-run.settings.patience :]
        self.good = run.steps, run.agent.get_weights()
        self.keep_if_best(grade.rank, self.good[1])
        self.tell("on_evaluation", run.history[-1])

    def keep_if_best(self, rank: list[float], weights: Saved) -> None:
        if self.run.best is None or rank >= self.run.best["rank"]:
            self.run.best = {"steps": self.run.steps, "rank": rank, "weights": weights}

    def is_done(self) -> bool:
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
        if "stop_when_flat" in self.early_stops and self.is_flat():
            return True
        if not ("stop_when_solved" in self.early_stops and all(grade.solved for grade in grades)):
            return False
        if grades[-1].method == "regret":  # an estimate, which may be over the line by luck
            return not grades[-1].doubtful
        if (threshold := self.run.problem.threshold) is None or self.run.problem.world:
            return True
        # Against a fixed threshold, episodes can be lucky too: clear it by two standard errors.
        returns = np.concatenate([grade.greedy.earned for grade in grades])
        return bool(returns.mean() - 2 * returns.std(ddof=1) / math.sqrt(len(returns)) >= threshold)

    def is_flat(self) -> bool:
        run, returns = self.run, np.concatenate([grade.greedy.earned for grade in self.grades])
        curve = np.array([row["return"] for row in run.history])
        if self.grades[-1].needed is None and run.returns_seen:  # no line says what would be enough
            lowest, highest = run.returns_seen
            if returns.min() >= highest - 1e-6 * (highest - lowest) and highest > curve[0]:
                return True  # every episode is as good as the best that it has ever had
        # A curve can be level for long before it rises, so wait for the end of the schedules.
        quarter = np.ceil([4 * row["steps"] / run.steps for row in run.history])
        earlier, latest = curve[quarter == 3], curve[quarter == 4]
        too_few = min(len(earlier), len(latest)) < run.settings.patience
        if run.steps < run.settings.anneal_steps or too_few:
            return False
        level = latest.mean() - earlier.mean() <= latest.std() / math.sqrt(len(latest))
        return bool(level and curve[-1] >= np.median(curve[quarter >= 3]))  # never in a dip

    def checkpoint(self, goal: int, save: Callable[[], None]) -> None:
        self.run.asked = min(self.run.steps, goal)
        self.run.play = {
            "explorer": self.explorer.get_state(),
            "rollout": None if self.mid_round else self.rollout.get_state(),
            "tally": [self.episodes, self.earned, self.figures],
        }
        save()
