"""Grades an agent's return and Q-values against the exact solution."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from core import Agent, Array, Choice
from memorylab.acting import policies
from memorylab.grading import regret, solver, true_values
from memorylab.grading.measuring import Measurement, measure
from memorylab.grading.point_based import Bounds
from memorylab.tasks.problem import STREAMS, EvalSet, Problem
from memorylab.tasks.stochastic import is_stochastic
from memorylab.tasks.world_task import WorldTask

SOLVED_SHARE = 0.97  # of the optimum, on random layouts and in stochastic worlds
FEW_EPISODES = 30  # with fewer, the whole interval must be on one side of the threshold
Reason = Literal[
    "short", "unlearned", "slow", "idle", "trivial", "tie", "bound", "cut", "few", "no threshold"
]
UNKNOWN = ("bound", "cut", "few", "no threshold")  # `solved` is None for these


def significant(value: float, digits: int = 12) -> float:
    """Round to significant digits, which removes the floating-point error of a sum."""
    return float(f"{value:.{digits}g}")


@dataclass
class Grade:
    played: Measurement  # of the test policy
    greedy: Measurement  # of the greedy policy: the same, unless `test_policy` is set
    optimum: solver.Optimum | None
    bound: bool  # `optimum` is only an upper bound on what the agent can reach
    needed: float | None  # the return that counts as solved
    cut: int  # greedy episodes that our step cap truncated, and the task would not have
    bounds: tuple[float, float] | None = None  # on the optimum of a .pomdp file
    table: true_values.QTable | None = None
    error: true_values.QError | None = None
    reason: Reason | None = None  # why it does not count as solved

    @property
    def solved(self) -> bool | None:
        return None if self.reason in UNKNOWN else self.reason is None

    @property
    def earned(self) -> float:
        return self.played.mean

    @property
    def steps(self) -> float:
        return float(self.played.episodes.decisions.mean())

    @property
    def inconclusive(self) -> bool:
        """Whether the confidence interval of the greedy return contains the threshold."""
        return self.needed is not None and self.greedy.straddles(self.needed)

    @property
    def q_error(self) -> float | None:
        """The table's histories need not be the shortest, so they count too."""
        if self.error is None:
            return None
        return max(self.error.largest, self.table.error if self.table else 0)

    @property
    def rank(self) -> list[float]:
        """Higher is better: by return, then discounted return, then Q error."""
        discounted = self.played.episodes.discounted.mean()
        return [significant(self.earned, 9), significant(discounted, 9), -(self.q_error or 0)]


def eval_rng(eval_set: EvalSet, steps: int, use: int) -> np.random.Generator:
    """A test is the same for every agent. Each validation is a new sample, with its own noise."""
    when = steps if eval_set.purpose == "validation" else 0
    return np.random.default_rng([STREAMS[eval_set.purpose], eval_set.seed, when, 2**41 + use])


def optimum_of(problem: Problem, eval_set: EvalSet) -> tuple[solver.Optimum | None, Bounds | None]:
    """The optimum, and for a .pomdp file its bounds. If they have not met, it is the upper one."""
    if (env := problem.env) is None:
        return None, None
    if env.pomdp:
        bounds = regret.bounds(env.pomdp, eval_set)
        best = bounds.lower if bounds.met else bounds.upper
        return solver.Optimum(best, env.horizon, 0, bounds.tolerance, bounds.lead), bounds
    listed = problem.world.listed
    return solver.optimum(env) if listed else solver.layout_optimum(env, eval_set), None


def slack_of(optimum: solver.Optimum) -> float:
    """The largest shortfall from the optimum that still counts as solved."""
    return (1 - SOLVED_SHARE) * optimum.scale + optimum.tolerance


def grade(
    problem: Problem, agent: Agent, steps: int, eval_set: EvalSet, seen: list[float]
) -> Grade:
    """`seen` are returns that are known to occur."""
    capped = problem.world and not problem.own_limit  # its model's limit is ours, not the task's
    problem = problem.world or problem
    # The solver's beliefs take no evidence from rewards, so such an agent may beat its optimum.
    optimum, bounds = (None, None) if agent.needs_rewards else optimum_of(problem, eval_set)
    needed, env = problem.threshold, problem.env
    if optimum:
        needed = (bounds.upper if bounds else optimum.earned) - slack_of(optimum)
    if needed is not None:
        seen = [*seen, optimum.earned if optimum else needed]

    # The solver checks for hidden randomness. If it gave up, the test's episodes must check.
    unsolved = bool(env and problem.world.listed and optimum is None and not is_stochastic(env))
    checked = eval_set._replace(checked=unsolved and eval_set.purpose == "test")
    player, rng = policies.best_player(agent), eval_rng(eval_set, steps, 0)
    played = greedy = measure(problem, agent, player, checked, rng, seen=seen, threshold=needed)
    if policies.test_policy(agent) != "greedy":
        player = policies.test_player(agent, eval_rng(eval_set, steps, 1))
        rng = eval_rng(eval_set, steps, 0)
        played = measure(problem, agent, player, eval_set, rng, deterministic=False, seen=seen)
    hidden = bool(env and not problem.world.listed and env.hides_layout)
    episodes = greedy.episodes
    found = Grade(
        played=played,
        greedy=greedy,
        optimum=optimum,
        bound=not bounds.met if bounds else hidden,
        needed=needed,
        cut=int((episodes.steps >= problem.horizon if capped else episodes.cut).sum()),
        bounds=bounds and (bounds.lower, bounds.upper),
    )
    found.reason = why_unsolved(found, problem, agent, steps, eval_set)
    if isinstance(problem, WorldTask):
        found.table = true_values.q_table(problem, agent, steps)
        if found.table or eval_set.purpose == "test":  # too slow for every validation
            found.error = true_values.q_error(problem, agent, steps)
    return found


def why_unsolved(
    found: Grade, problem: Problem, agent: Agent, steps: int, eval_set: EvalSet
) -> Reason | None:
    greedy, best, needed = found.greedy, found.optimum, found.needed
    episodes = greedy.episodes
    if needed is None:
        return "no threshold"
    if found.cut and best is None:
        return "cut"
    if best and found.bounds and not np.ptp(problem.world.env.model.mean_rewards):
        return "trivial"
    enough = greedy.method == "episodes" and len(episodes.earned) >= FEW_EPISODES
    if eval_set.purpose == "test" and not enough and found.inconclusive:
        return "few"
    if greedy.mean < needed:
        if best and found.bounds and greedy.mean < found.bounds[0] - slack_of(best):
            return "short"
        return "bound" if found.bound else "short"
    if not (steps and agent.has_learned):
        return "unlearned"
    if best is None or found.bounds:
        return None

    def solves(player: policies.Player) -> bool:
        rng = eval_rng(eval_set, steps, 0)
        return measure(problem, agent, player, eval_set, rng).mean >= needed

    # Where steps cost nothing, the return alone cannot reveal a detour.
    longer = episodes.steps.mean() > best.steps + 1e-9
    later = episodes.time_weighted.mean() > best.time_weighted + best.tolerance
    if greedy.method == "starts" and longer and later:
        return "slow"
    waits_or_quits = (episodes.steps == problem.horizon) | (episodes.earned == 0)
    uneventful = waits_or_quits.all() and not episodes.rewarded.any()
    if uneventful and any(solves(constant_policy(a)) for a in range(problem.spaces.actions)):
        return "idle"
    if greedy.exact and agent.kind == "table" and not solves(reverse_tie_breaking(agent)):
        return "tie"
    return None


def constant_policy(action: int) -> policies.Player:
    """The policy that always takes one action."""
    return lambda inputs, legal, memory, age: Choice(np.full(len(inputs), action), memory)


def reverse_tie_breaking(agent: Agent) -> policies.Player:
    """The greedy policy with the opposite tie-breaking: the last action wins."""

    def player(inputs: Array, legal: Array, memory: Array, age: Array) -> Choice:
        q, memory = agent.q_values(inputs, memory)
        return Choice(q.shape[1] - 1 - policies.best(q[:, ::-1], legal[:, ::-1]), memory, q)

    return player
