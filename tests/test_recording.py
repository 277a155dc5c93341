"""`record`, and the probe's options for trials, other tasks and fixed points."""

import numpy as np
import pytest
from gymnasium import spaces
from helpers import Scripted, build
from networks import agent_of

import memorylab
from env_corridor import Corridor
from memorylab.grading.probe import dynamics
from memorylab.layers import Memory

UNTRAINED = {"steps": 1, "warmup": 10**6, "eval_episodes": 2, "test_episodes": 2}


class Trials(Scripted):
    """Trials of 3 to 5 steps, each of which shows a side at its first."""

    def __init__(self):
        super().__init__(
            Trials.look, lambda env, action: env.t, 40, True, spaces.Discrete(3, start=1000)
        )

    def look(self):
        if self.t == 0 or self.left == 0:
            self.left, self.side = self.np_random.integers(3, 6), self.np_random.integers(2)
            self.since = -1
        self.left, self.since = self.left - 1, self.since + 1
        return 1000 + (1 + self.side) * (self.since == 0)

    def step(self, action):
        return *super().step(action)[:4], {"took": action}


def facts(env):
    return {"side": env.side, "begins": env.since == 0, "since": env.since}


def test_a_recording_is_what_the_policy_does_step_by_step():
    run = memorylab.train("auto", Trials, attention_span=4, **UNTRAINED)
    steps = memorylab.record(run, 3, facts=facts, names=["cue"])
    assert steps["episode"].tolist() == [0] * 40 + [1] * 40 + [2] * 40
    assert steps["step"].tolist() == steps["reward"].tolist() == [*range(40)] * 3
    assert np.array_equal(steps["terminated"], steps["step"] == 39)
    assert np.array_equal(steps["info"]["took"], steps["action"])
    side, begins = steps["facts"]["side"], steps["facts"]["begins"]
    assert np.array_equal(steps["observation"][:, 0], 1000 + (1 + side) * begins)
    assert [*steps["memory"]] == ["gru", "clock", "attention", "counts", "actions", "time"]
    assert np.array_equal(steps["memory"]["time"][:, 0], steps["step"] + 1)
    assert steps["names"] == ["cue"]

    policy = memorylab.load(run)
    for row in range(40):
        assert policy.q_values(steps["observation"][row, 0]) == pytest.approx(
            steps["q_values"][row], abs=1e-5
        )
    assert policy.memory[0, :32] == pytest.approx(steps["memory"]["gru"][39], abs=1e-5)


def test_another_version_of_the_task_needs_no_training():
    run = memorylab.train("gru", "L8g23", **UNTRAINED)
    for task in Corridor(goals=(6, 7)), "L8g67":
        steps = memorylab.record(
            run, 5, task=task, facts=lambda state, start: {"far": state["goal"] - 6}
        )
        assert steps["facts"]["far"][steps["step"] == 0].tolist() == [0, 1, 0, 1, 0]
    with pytest.raises(memorylab.Mistake, match="observations or actions"):
        memorylab.record(run, task="tiger")


def test_the_probe_counts_steps_from_an_event():
    run = memorylab.train("gru", Trials, **UNTRAINED)
    found = memorylab.probe(run, 40, facts=facts, align="begins")
    scores = found["facts"]["side"]
    assert len(scores["memory"]) == 5
    assert scores["observation"][0] == 1
    assert scores["observation"][2] < 0.65 < 0.9 < scores["memory"][2]
    assert found["unscored"].keys() == {"begins", "since"}
    assert "probe_actions" in found.figures
    with pytest.raises(memorylab.Mistake, match="must be true at the steps"):
        memorylab.probe(run, 2, facts=facts, align="since")


class Bistable(Memory):
    """h <- tanh(2 h), beside a unit that halves."""

    size = 2

    def step(self, net, x, state):
        state = net.join(net.tanh(2 * state[:, :1]), state[:, 1:] / 2)
        return state, state


def test_a_bistable_memory_has_two_stable_points_and_a_saddle(install):
    name = install(agent_of(lambda net, x: net.head(net.remember(Bistable(), x))))
    agent, visited = build(name, "L8g23").agent, np.random.default_rng(0).uniform(-1, 1, (50, 2))
    found = dynamics.analyse(agent, agent.inputs.blank(1), np.float32(visited), 0)
    points = sorted(found.points, key=lambda point: point.state[0])
    assert [point.kind for point in points] == ["stable", "unstable", "stable"]
    root = 0.957504  # of h = tanh(2 h)
    assert [point.state for point in points] == pytest.approx(
        np.array([[-root, 0], [0, 0], [root, 0]]), abs=1e-4
    )
