"""P: decoders, their controls, swaps, and the belief."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from helpers import QUIET, Scripted, build, learned, refused, sim

from core import Choice, Env
from memorylab.experiment import probing
from memorylab.grading.probe import swaps


def test_the_corridors_goal_is_in_the_memory_and_play_follows_it():
    assert sim("corridor gru L8g56 L --json").json["solved"]
    found = sim("corridor gru L8g56 P --json --format svg").json
    goal = found["facts"]["goal"]
    assert goal["memory"][4] > 0.99
    assert goal["observation"][0] == 1
    assert goal["observation"][4] == pytest.approx(0.5, abs=0.06)
    # Half of the pairs have different goals, and those exit where the other's goal is.
    swap = next(swap for swap in found["swaps"] if swap["step"] == 4)
    assert (swap["follows"], swap["return"]) == (1, 1)
    assert swap["swapped_return"] == pytest.approx(1 - swap["episodes"] / 200)
    names = [Path(file).name for file in found["files"]]
    assert names == ["probe.npz", "probe.svg", "probe_inside.svg"]
    with np.load(found["files"][0]) as saved:
        first = saved["step"] == 0
        assert first.sum() == 2000
        assert (saved["observation"][first, saved["fact.goal"][first]] == 3).all()
        assert len(saved["memory"]) == len(first)


class Secret(Env):
    """Noise makes each episode's memory one of a kind, which a decoder could learn by heart."""

    actions = ("a", "b")

    @property
    def horizon(self):
        return 4

    def start(self, rng, n):
        secrets = {"bit": rng.integers(2, size=n), "size": rng.lognormal(0, 2, n)}
        return secrets | {"noise": rng.normal(size=(n, 80)), "time": np.zeros(n, int)}

    def transition(self, state, action):
        return {**state, "time": state["time"] + 1}, action == state["bit"], False

    def observe(self, state):
        return state["noise"] * (state["time"] == 0)[:, None]

    def facts(self, state, start):
        return {"bit": state["bit"], "size": state["size"], "seen": state["noise"][:, 0]}


def test_a_fact_that_was_never_shown_stays_at_chance():
    facts = probing.probe(build("gru", Secret(), memory_units=128), 400, 0)["facts"]
    for source in "memory", "untrained", "observation":
        assert facts["bit"][source] == pytest.approx([0.5] * 4, abs=0.12)
        assert max(facts["size"][source]) < 0.02
    assert facts["seen"]["observation"][0] > 0.99
    assert facts["seen"]["observation"][1] < 0.05


def test_tigers_decoded_belief_is_near_the_true_one():
    """Even an untrained memory adds up what it hears, and the slips vary how long it listens."""
    run = learned("gru", "tiger", 30_000, **QUIET)
    found = probing.probe(run, None, 0)
    assert found["belief_error"] < 0.06
    assert found["facts"]["tiger"]["memory"][:2] == pytest.approx([0.5, 0.85], abs=0.05)
    assert "true belief" in [axes.get_xlabel() for axes in found.figures["probe_inside"].axes]


class Told(Scripted):
    def reset(self, seed=None, options=None):
        return super().reset(seed=seed)[0], {"coin": self.coin, "name": "text"}

    def step(self, action):
        return *super().step(action)[:4], {"coin": self.coin}


def test_an_outside_task_gives_its_facts_in_info():
    space = gymnasium.spaces.Discrete(3)
    env = Told(see=lambda env: (1 + env.coin) * (env.t == 0), length=3, space=space)
    facts = probing.probe(build("lstm", env), 200, 0)["facts"]
    assert list(facts) == ["coin"]
    assert facts["coin"]["memory"] == [1, 1, 1]
    assert facts["coin"]["observation"] == pytest.approx([1, 0.5, 0.5], abs=0.15)


def test_a_cue_that_is_kept_in_the_last_action_is_swapped_too():
    def repeat_the_cue(inputs, legal, memory):
        return Choice(np.where(inputs[:, 0], inputs[:, 0] > 0, inputs[:, -1]).astype(int), memory)

    run = build("gru", "span", size=3, last_action=True)
    run.agent.act = repeat_the_cue
    assert [swap.follows for swap in swaps.swaps(run.problem, run.agent, 0)] == [1, 1, 1]


def test_an_agent_with_no_memory_is_refused():
    sim("corridor q L8g23 L --steps 100")
    refused(sim("corridor q L8g23 P"), "no memory", "gru")
