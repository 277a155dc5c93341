"""Plays an agent without teaching it, and holds the result against the truth."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from core import Agent, Array, Rng
from memorylab.acting import policies
from memorylab.acting.rollout import Chooser, Rollout
from memorylab.grading import solver, true_values
from memorylab.settings import AgentSettings
from memorylab.tasks.problem import Exam, Problem
from memorylab.tasks.world_task import World

SOLVED_SHARE = 0.97  # of the optimum, on random layouts
TOLERANCE = 1e-6


class Grade(NamedTuple):
    earned: float  # mean return
    margin: float  # half its 95% interval; 0 if it is exact
    steps: float  # mean episode length
    episodes: int
    optimum: solver.Optimum | None
    bound: bool  # the optimum is that of a player who sees more than the agent can
    needed: float | None  # the return that counts as solved
    solved: bool | None
    discounted: float
    table: true_values.QTable | None

    @property
    def q_error(self) -> float | None:
        return self.table and self.table.error

    @property
    def rank(self) -> list[float]:
        """Higher is better: the return, then how soon it came, then the Q-values."""
        return [round(self.earned, 9), round(self.discounted, 9), -(self.q_error or 0)]


def test_chooser(settings: AgentSettings, rng: Rng) -> Chooser:
    return lambda q, legal, inputs, age: policies.play_test(settings, q, legal, rng)


def play(problem: Problem, agent: Agent, settings: AgentSettings, exam: Exam, rng: Rng) -> Array:
    """Return, length and discounted return of each episode: [3, episodes].

    Each copy plays exactly one episode, so short ones are not counted more often than long ones.
    """
    results = []
    while True:
        for copies in problem.episodes(exam, rng):
            rollout = Rollout(copies, agent, test_chooser(settings, rng))
            discounted = np.zeros(copies.size)
            while rollout.playing.any():
                move = rollout.step()
                discounted += move.reward * settings.gamma ** (move.age * settings.action_repeat)
            results.append([rollout.earned, rollout.age, discounted])
        played = np.concatenate(results, axis=1)
        # Listed starts come once each, which is enough only if the policy has no luck in it.
        if played.shape[1] >= exam.episodes or settings.test_policy == "greedy":
            return played


def grade(problem: Problem, agent: Agent, steps: int, exam: Exam) -> Grade:
    """Grade on the exam's episodes, or on every start where those are listed."""
    settings, env = agent.settings, problem.env
    rng = np.random.default_rng([len(exam.purpose), exam.seed, steps, 2**41])
    run = partial(play, problem, agent, exam=exam, rng=rng)
    played = greedy = run(settings)
    if settings.test_policy != "greedy":
        greedy = run(settings.replace(test_policy="greedy"))

    listed = isinstance(problem, World) and problem.listed
    optimum, needed = None, problem.threshold
    if env is not None:
        optimum = (
            solver.optimum(env, settings.gamma) if listed else solver.layout_optimum(env, exam)
        )
    if optimum:
        needed = optimum.earned - (
            TOLERANCE if listed else (1 - SOLVED_SHARE) * abs(optimum.earned)
        )
    solved = None if needed is None else bool(greedy[0].mean() >= needed)
    if solved and listed and optimum:  # where dawdling is free, the return alone cannot show it
        solved = bool(greedy[2].mean() >= optimum.discounted - TOLERANCE * abs(optimum.discounted))

    episodes = played.shape[1]
    exact = listed and played is greedy
    margin = math.inf if episodes == 1 else 1.96 * played[0].std(ddof=1) / math.sqrt(episodes)
    earned, length, discounted = played.mean(1).tolist()
    return Grade(
        earned=earned,
        margin=0 if exact else float(margin),
        steps=length,
        episodes=episodes,
        optimum=optimum,
        bound=bool(env and not listed and env.hides_layout),
        needed=needed,
        solved=solved,
        discounted=discounted,
        table=true_values.q_table(problem, agent, steps) if isinstance(problem, World) else None,
    )
