"""Holds an agent's play and its Q-values against the truth."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from core import Agent, Array, Choice
from memorylab.acting import policies
from memorylab.grading import expectation, intervals, regret, solver, true_values
from memorylab.grading.episodes import Episodes, play
from memorylab.grading.point_based import Bounds
from memorylab.tasks.chance import has_chance
from memorylab.tasks.pomdp.world import PomdpFile
from memorylab.tasks.problem import STREAMS, Exam, Problem
from memorylab.tasks.world_task import WorldTask

SOLVED_SHARE = 0.97  # of the optimum, on random layouts and where there is chance
FEW_EPISODES = 30  # with fewer, a verdict needs its whole interval on one side of the line
Reason = Literal["short", "unlearned", "slow", "idle", "tie", "bound", "cut", "few", "no line"]
Method = Literal["episodes", "starts", "outcomes", "regret"]
PLAYS: dict[Method, Any] = {
    "episodes": play,
    "starts": play,
    "outcomes": expectation.play,
    "regret": regret.play,
}
UNKNOWN = ("bound", "cut", "few", "no line")  # these leave it open whether it is solved


def significant(value: float, digits: int = 12) -> float:
    """Without the rounding errors of a sum, at any size."""
    return float(f"{value:.{digits}g}")


@dataclass
class Grade:
    played: Episodes  # by the test policy
    greedy: Episodes  # by the agent's best actions: the same, unless there is a test policy
    method: Method  # by which greedy play was measured
    optimum: solver.Optimum | None
    bound: bool  # the optimum is that of a player who sees more than the agent can
    needed: float | None  # the return that counts as solved
    cut: int  # greedy episodes that we ended, and the task itself would not have
    possible: list[float]  # returns that are known to occur
    bounds: tuple[float, float] | None = None  # on the optimum of a .pomdp file
    table: true_values.QTable | None = None
    error: true_values.QError | None = None
    reason: Reason | None = None  # why it does not count as solved

    @property
    def listed(self) -> bool:
        """Greedy play's mean has no luck in it."""
        return self.method == "starts" or (
            self.method == "outcomes" and len(self.greedy.earned) == 1
        )

    @property
    def solved(self) -> bool | None:
        return None if self.reason in UNKNOWN else self.reason is None

    @property
    def earned(self) -> float:
        return float(self.played.earned.mean())

    @property
    def steps(self) -> float:
        return float(self.played.choices.mean())

    @property
    def episodes(self) -> int:
        return len(self.played.earned)

    @property
    def exact(self) -> bool:
        return self.listed and self.played is self.greedy

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        if self.exact:
            return self.earned, self.earned
        return intervals.mean_interval(self.played.earned, self.possible)

    @cached_property
    def doubtful(self) -> bool:
        """Luck in the episodes may have put greedy play on the wrong side of the line."""
        if self.listed or self.needed is None:
            return False
        ends = intervals.mean_interval(self.greedy.earned, [*self.possible, self.needed])
        return ends is None or ends[0] < self.needed <= ends[1]

    @property
    def q_error(self) -> float | None:
        """The table's histories need not be the shortest, so they count too."""
        if self.error is None:
            return None
        return max(self.error.largest, self.table.error if self.table else 0)

    @property
    def rank(self) -> list[float]:
        """Higher is better: the return, then how soon it came, then the Q-values."""
        soon = self.played.discounted.mean()
        return [significant(self.earned, 9), significant(soon, 9), -(self.q_error or 0)]


def exam_rng(exam: Exam, steps: int, use: int) -> np.random.Generator:
    """A test is the same for every agent. Evaluations on the way differ, so luck does not last."""
    when = steps if exam.purpose == "validation" else 0
    return np.random.default_rng([STREAMS[exam.purpose], exam.seed, when, 2**41 + use])


def limits_of(problem: Problem, exam: Exam) -> tuple[solver.Optimum | None, Bounds | None]:
    """The optimum, and for a .pomdp file the bounds on it. Unless those meet, it is the upper."""
    if (env := problem.env) is None:
        return None, None
    if isinstance(env, PomdpFile):
        bounds = regret.bounds(env, exam)
        best = bounds.lower if bounds.met else bounds.upper
        return solver.Optimum(best, env.horizon, 0, 1e-9 * (abs(best) or 1)), bounds
    listed = problem.world.listed
    return solver.optimum(env) if listed else solver.layout_optimum(env, exam), None


def method_for(problem: Problem, agent: Agent) -> Method:
    if isinstance(problem.env, PomdpFile):
        return "regret"
    if not (problem.env and problem.world.listed):
        return "episodes"
    if not has_chance(problem.env):
        return "starts"
    return "outcomes" if agent.settings.action_repeat == 1 else "episodes"


def grade(problem: Problem, agent: Agent, steps: int, exam: Exam, possible: list[float]) -> Grade:
    """Grade on the exam's episodes, or on every start where those are listed."""
    capped = problem.world and not problem.own_limit  # its model's limit is ours, not the task's
    problem = problem.world or problem
    env, method = problem.env, method_for(problem, agent)
    (optimum, bounds), needed = limits_of(problem, exam), problem.threshold
    if optimum:
        best = bounds.upper if bounds else optimum.earned
        slack = 0 if method == "starts" else (1 - SOLVED_SHARE) * abs(best)
        needed = best - slack - optimum.tolerance

    # The solver looks for chance in the rules. Where it gave up, "exact" needs a look of its own.
    checked = method == "starts" and optimum is None and exam.purpose == "test"
    exam = exam._replace(repeated=bool(env and problem.world.listed and method == "episodes"))
    played = greedy = PLAYS[method](
        problem,
        agent,
        policies.best_player(agent),
        exam._replace(checked=checked),
        exam_rng(exam, steps, 0),
    )
    if agent.settings.test_policy != "greedy":
        player = policies.test_player(agent, exam_rng(exam, steps, 1))
        played = PLAYS["regret" if bounds else "episodes"](
            problem, agent, player, exam._replace(repeated=True), exam_rng(exam, steps, 0)
        )
    if bounds or (method == "outcomes" and played is greedy):
        possible = []  # estimates vary far less than the returns of episodes do
    hidden = bool(env and not problem.world.listed and env.hides_layout)
    found = Grade(
        played=played,
        greedy=greedy,
        method=method,
        optimum=optimum,
        bound=not bounds.met if bounds else hidden,
        needed=needed,
        cut=int((greedy.steps >= problem.horizon if capped else greedy.cut).sum()),
        possible=possible + ([] if needed is None else [optimum.earned if optimum else needed]),
        bounds=bounds and (bounds.lower, bounds.upper),
    )
    found.reason = why_unsolved(found, problem, agent, steps, exam)
    if isinstance(problem, WorldTask):
        found.table = true_values.q_table(problem, agent, steps)
        if found.table or exam.purpose == "test":  # long tasks are spared it on the way
            found.error = true_values.q_error(problem, agent, steps)
    return found


def why_unsolved(
    found: Grade, problem: Problem, agent: Agent, steps: int, exam: Exam
) -> Reason | None:
    greedy, best, needed = found.greedy, found.optimum, found.needed
    if needed is None:
        return "no line"
    if found.cut and best is None:
        return "cut"
    if exam.purpose == "test" and len(greedy.earned) < FEW_EPISODES and found.doubtful:
        return "few"
    if greedy.earned.mean() < needed:
        surely = found.bounds and found.bounds[0] - (1 - SOLVED_SHARE) * abs(found.bounds[0])
        if surely is not None and greedy.earned.mean() < surely:
            return "short"
        return "bound" if found.bound else "short"
    if not (steps and agent.has_learned):
        return "unlearned"
    if best is None or found.bounds:
        return None

    def earns_enough(player: policies.Player) -> bool:
        episodes = PLAYS[found.method](problem, agent, player, exam, exam_rng(exam, steps, 0))
        return bool(episodes.earned.mean() >= needed)

    # Where waiting is free, the return alone cannot show it.
    longer = greedy.steps.mean() > best.steps + 1e-9
    if (
        found.method == "starts"
        and longer
        and greedy.lateness.mean() > best.lateness + best.tolerance
    ):
        return "slow"
    waits_or_quits = (greedy.steps == problem.horizon) | (greedy.earned == 0)
    uneventful = waits_or_quits.all() and not greedy.paid.any()
    if uneventful and any(earns_enough(holding(a)) for a in range(problem.spaces.actions)):
        return "idle"
    if found.listed and agent.kind == "table" and not earns_enough(last_of_ties(agent)):
        return "tie"
    return None


def holding(action: int) -> policies.Player:
    """A player who only ever presses one key."""
    return lambda inputs, legal, memory, age: Choice(np.full(len(inputs), action), memory)


def last_of_ties(agent: Agent) -> policies.Player:
    def player(inputs: Array, legal: Array, memory: Array, age: Array) -> Choice:
        q, memory = agent.q_values(inputs, memory)
        return Choice(q.shape[1] - 1 - policies.best(q[:, ::-1], legal[:, ::-1]), memory, q)

    return player
