"""Early stopping rules, and the trend of a learning curve."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from core import Array
from memorylab.grading.grade import Grade
from memorylab.training.coverage import Coverage
from memorylab.training.run import Run

History = Sequence[dict[str, Any]]


def last_two_quarters(history: History) -> tuple[Array, Array]:
    """The returns of a run's third quarter, and of its fourth."""
    steps, curve = np.array([(row["steps"], row["return"]) for row in history]).T
    quarter = np.ceil(4 * steps / max(steps[-1], 1))
    return curve[quarter == 3], curve[quarter == 4]


def is_improving(history: History, z: float = 3) -> bool | None:
    """Whether the last quarter beats the third by `z` standard errors; None if too short."""
    if len(history) < 2:
        return None
    earlier, latest = last_two_quarters(history)
    if min(len(earlier), len(latest)) < 2:
        return None
    error = latest.std() / math.sqrt(len(latest)) + 1e-9 * abs(latest.mean())
    return bool(latest.mean() - earlier.mean() > z * error)


def is_flat(run: Run, began: int) -> bool:
    """Whether the return has plateaued. It may yet rise, so this waits for the schedules to end.

    A call that resumes from step `began` is judged on its own steps.
    """
    earlier, latest = last_two_quarters(run.history)
    if run.steps < run.settings.anneal_steps or began > run.steps * 3 / 4:
        return False
    if min(len(earlier), len(latest)) < run.settings.patience or is_improving(run.history, 1):
        return False
    return bool(latest[-1] >= np.median([*earlier, *latest]))  # never in a dip


def may_be_stuck(run: Run) -> bool:
    """Whether a plateau may only mean that nothing better has been found yet.

    That is so below a known goal, at the untrained agent's return, and at a return that never
    varies, as a small sure prize gives.
    """
    if (solved := run.history[-1]["solved"]) is not None:
        return not solved
    recent = np.concatenate(last_two_quarters(run.history))
    return bool(np.ptp(recent) <= 1e-9 * abs(recent[0]) or recent.min() <= run.history[0]["return"])


def is_perfect(run: Run, grades: Sequence[Grade], coverage: Coverage) -> bool:
    """For a task with no known optimum: whether all the evidence says that none can do better.

    Every greedy episode matches the best in all of training, and exploration is complete. A sparse
    reward could still hide behind actions that show no progress, so the return must also be dense:
    a third of what the largest reward at every step of the longest episode would give.
    """
    if not (run.returns_seen and coverage.is_complete and grades[-1].solved is None):
        return False
    lowest = min(grade.greedy.episodes.earned.min() for grade in grades) * (1 + 1e-9)
    dense = coverage.largest_reward * coverage.longest / 3
    return bool(lowest > 0 and lowest >= max(run.returns_seen[1], dense))


def is_surely_solved(run: Run, grades: Sequence[Grade]) -> bool:
    if not all(grade.solved for grade in grades):
        return False
    if grades[-1].greedy.method == "regret":  # an estimate, so sampling noise may have passed it
        return not grades[-1].inconclusive
    if (threshold := run.problem.threshold) is None or run.problem.world:
        return True
    # Sampled returns are noisy too: clear a fixed threshold by two standard errors.
    returns = np.concatenate([grade.greedy.episodes.earned for grade in grades])
    return bool(returns.mean() - 2 * returns.std(ddof=1) / math.sqrt(len(returns)) >= threshold)


def rule_that_holds(
    run: Run, grades: Sequence[Grade], early_stops: Collection[str], began: int, coverage: Coverage
) -> str | None:
    """The rule that holds on all of the last `patience` evaluations, since one may be noise."""
    settings = run.settings
    if len(grades) < settings.patience:
        return None
    if settings.stop_return is not None and min(g.earned for g in grades) >= settings.stop_return:
        return "stop_return"
    if settings.stop_steps is not None and max(g.steps for g in grades) <= settings.stop_steps:
        return "stop_steps"
    if run.agent.may_shed_rewards and run.steps < settings.anneal_steps:
        return None
    if "stop_when_solved" in early_stops and is_surely_solved(run, grades):
        return "stop_when_solved"
    if "stop_when_solved" in early_stops and is_perfect(run, grades, coverage):
        return "perfect"
    if "stop_when_flat" in early_stops and is_flat(run, began):
        is_asked_for = run.origins.get("stop_when_flat") == "given"
        return "stop_when_flat" if is_asked_for or not may_be_stuck(run) else None
    return None
