"""Several discounts at once, and how the agent settles on one."""

import numpy as np
import pytest
from gymnasium import spaces
from helpers import QUIET, Moves, Scripted, build, differentiate, learned, sim

import memorylab
from core import Env
from memorylab.acting import adaptive
from memorylab.acting.adaptive import KINDS
from memorylab.acting.contests import ReturnStatistics
from memorylab.layers import Blueprint, tally
from memorylab.layers.layout import Layout
from memorylab.layers.numpy_net import NumpyNet
from memorylab.tasks import grids
from memorylab.training.trainer import Trainer

SMALL = {
    "layers": 16,
    "head_layers": 16,
    "memory_units": 8,
    "batch_size": 256,
    "train_interval": 64,
}


def test_each_head_has_its_own_targets_and_they_end_at_the_limit():
    """Three rewards of 1 and then the limit, with a network that says 0."""
    env = Scripted(length=3, ends=False, actions=spaces.Discrete(1))
    agent = learned(
        "auto",
        env,
        1200,
        gamma=0.5,
        short_gamma=0.9,
        trace=1,
        gap=0,
        warmup=10**9,
        **SMALL,
        **QUIET,
    ).agent
    agent.weights["online"][:] = agent.weights["target"][:] = 0
    agent.model.scaling.scale = np.float32([1, 2, 4, 8])
    batch, _ = agent.replay.sample(1, 3, np.random.default_rng(0))
    targets = differentiate(agent, batch).targets[:, 0] * agent.model.scaling.scale  # [T, heads]
    expected = [[1, 1, 1], [1 + 0.72 * 1.72, 1.72, 1], [1.75, 1.5, 1], [3, 2, 1]]
    assert pytest.approx(np.array(expected)) == targets.T


def test_no_target_passes_twice_what_an_episode_has_had_at_stake():
    env = Scripted(length=3, actions=spaces.Discrete(1))
    agent = learned("auto", env, 1200, warmup=10**9, **SMALL, **QUIET).agent
    agent.layers["online"]["far.q.bias"][:] = 1000
    batch, _ = agent.replay.sample(1, 3, np.random.default_rng(0))
    assert (differentiate(agent, batch).targets * agent.model.scaling.scale).max() == 6


def test_a_new_scale_leaves_each_heads_values_as_they_were():
    agent = build("auto", "tmaze10", **SMALL).agent
    agent.weights["average"] += agent.rng.normal(0, 0.2, len(agent.weights["average"]))

    def q():
        return agent.all_q_values(agent.inputs.blank(1), np.zeros((1, agent.memory_size), "f"))[0]

    before, factor = q(), np.float32([1, 2, 4, 8])
    agent.preserve_outputs(factor)
    agent.model.scaling.scale = agent.model.scaling.scale * factor
    assert q() == pytest.approx(before, rel=1e-4, abs=1e-6)


def test_counts_are_squashed_sums_over_the_episode():
    weights = {"count": np.float32([[1]]), "count.bias": np.float32([0])}
    layout, memory = Layout(1, (("all_observations", 0, (1,)),)), np.zeros((1, 1), "f")
    blueprint = Blueprint(lambda net, x: tally.counts(net, 1, steps=100), None, layout, 3, None)
    for seen in 5, 1, 2, 4:
        count = NumpyNet(blueprint, weights, memory).run(np.float32([[seen]]), None)
    assert count[0] == pytest.approx([4 * np.tanh(12 / 10 / 4)])


def test_a_poor_heads_long_episodes_do_not_take_the_leaders_time():
    """The leader's episodes last 1 step and the others' 50. Those get a quarter of the time."""
    env = Scripted(pay=lambda env, action: setattr(env, "length", 50 if action else 1) or 0.0)
    run = build("auto", env, warmup=10**9, epsilon=0, novelty=0, leading_head=0, **SMALL, **QUIET)
    prefers = np.float32([[1, 0], [0, 1], [0, 1], [0, 1]])
    run.agent.all_q_values = lambda inputs, memory: (np.tile(prefers, (len(inputs), 1, 1)), memory)
    Trainer(run, [moves := Moves()]).train(20_000)
    assert 0.15 < moves["action"].mean() < 0.3


@pytest.mark.parametrize(
    ("pay", "kind"),
    [
        (lambda env, action: env.np_random.random(), "steady"),  # nothing is lost by exploring
        (lambda env, action: 0.0, "held"),  # nothing is found
        (lambda env, action: -float(action), "sparing"),  # every slip costs
    ],
)
def test_the_kind_of_exploring_follows_the_returns(pay, kind):
    run = build("qnet", Scripted(pay=pay, length=40), warmup=10**9, hold=40, **QUIET)
    run.agent.online_q_values = lambda inputs, memory: (np.eye(2)[0 * inputs[:, 0]], memory)
    (trainer := Trainer(run)).train(40_000)
    assert KINDS[trainer.explorer.kind] == kind


@pytest.mark.parametrize(("steps", "leads"), [(8000, False), (16_000, True)])
def test_a_head_that_does_nothing_leads_only_once_the_others_have_had_time(
    steps, leads, monkeypatch
):
    monkeypatch.setattr(adaptive, "HEAD_START", 10_000)
    env = Scripted(pay=lambda env, action: -action * env.np_random.random(), length=5)
    run = build("auto", env, warmup=10**9, novelty=0, **SMALL, **QUIET)
    prefers = np.float32([[1, 0], [0, 1], [0, 1], [0, 1]])
    run.agent.all_q_values = lambda inputs, memory: (np.tile(prefers, (len(inputs), 1, 1)), memory)
    Trainer(run).train(steps)
    assert (run.agent.standings.leader == 0) == leads


@pytest.mark.parametrize(("rival", "leader"), [([2, 3] * 4, 1), ([-9, 12] * 4, 0), ([5], 0)])
def test_a_rival_leads_only_on_good_evidence(rival, leader):
    contest = ReturnStatistics(3)
    contest.add(np.zeros(8, int), np.array([0.0, 1] * 4))
    contest.add(np.ones(len(rival), int), np.array(rival, float))
    assert contest.leader_after(0) == leader


class Patience(Env):
    """Take 4 now, or wait and get 10 after `wait` more steps."""

    actions = ("take", "wait")
    wait: int = 12

    def starts(self):
        return {"time": np.zeros(1, int)}

    def transition(self, state, action):
        takes, due = (state["time"] == 0) & (action == 0), state["time"] == self.wait
        return {"time": state["time"] + 1}, 4.0 * takes + 10.0 * due, takes | due

    def observe(self, state):
        return state["time"] == 0


def test_it_finds_the_discount_that_a_late_reward_needs_and_says_so():
    given = SMALL | {"gamma": 0.5, "short_gamma": 0.5, "steps": 20_000, "attention_span": 4}
    given |= {"stop_when_flat": False}
    result = memorylab.train("auto", Patience(), **given)
    assert (result["return"], result["solved"], result["settled"]["gamma"]) == (10, True, 1)
    assert "settled   on gamma=1" in result.verdict
    assert memorylab.load(result["run"]).q_values(1) == pytest.approx([4, 10], abs=1)


def test_a_level_curve_stops_only_after_the_schedules():
    noise = Scripted(pay=lambda env, action: env.np_random.random())
    given = {
        "stop_when_flat": True,
        "eval_interval": 500,
        "eval_episodes": 5,
        "anneal_steps": 10_000,
    }
    assert 10_000 <= learned("q", noise, **given).steps < 20_000


def test_evaluations_thin_out():
    run = learned("q", Scripted(), 8000, eval_interval=500, eval_spacing=0.5, eval_episodes=1)
    assert [row["steps"] for row in run.history] == [0, 500, 1000, 1500, 2250, 3400, 5100, 7650]


def test_a_grids_codes_become_flags_and_a_new_code_stays_itself():
    def see(env):
        return np.uint8([[[1, 0], [1, 0]], [[2, 0], [(2, 5, 2, 6)[env.t % 4], 0]]])

    env = Scripted(see=see, length=8, space=spaces.Box(0, 255, (2, 2, 2), np.uint8))
    inputs = build("qnet", env).agent.inputs
    assert inputs.flags == [(place, code) for place in (0, 2, 4, 6) for code in range(1, 7)]
    numbers = [6, 0, 9, 0, 5, 5, 1, 0]
    flags = np.eye(6)[5], np.zeros(6), np.eye(6)[4], np.eye(6)[0]
    assert inputs.one_hot(np.array(numbers)).tolist() == [*np.concatenate(flags), *numbers]
    assert build("qnet", env, code_flags=False).agent.inputs.width == 8


def test_a_run_keeps_its_flags_if_the_next_look_finds_other_codes(monkeypatch):
    env = Scripted(
        see=lambda env: np.int8([[1, 2], [3, 4]]), space=spaces.Box(0, 9, (2, 2), np.int8)
    )
    given = {"steps": 100, "warmup": 1000, "eval_episodes": 1, "test_episodes": 1}
    memorylab.train("qnet", env, **given)
    monkeypatch.setattr(grids, "flags_of", lambda *_: ())
    result = memorylab.train("qnet", env, more=True, **given)
    assert len(memorylab.load(result["run"]).agent.inputs.flags) == 16


def test_attention_sees_just_its_span():
    def last_q(cue, steps):
        policy = memorylab.api.Policy(agent)
        return [policy.q_values([0, 0, cue if t == 0 else 0], 0) for t in range(steps)][-1]

    agent = build("transformer", "chain100", attention_span=5).agent
    assert not np.allclose(last_q(1, 5), last_q(-1, 5), rtol=1e-4, atol=0)
    assert np.array_equal(last_q(1, 6), last_q(-1, 6))
    assert build("transformer", "chain1000").agent.memory_size < 20_000


@pytest.mark.parametrize("agent", ["lru", "transformer", "auto"])
def test_the_new_memories_learn_animate_and_export(agent):
    assert sim(f"corridor {agent} L8g23 L --steps 5000 --json").json["solved"]
    for process in ("A --episodes 1", "X"):
        assert sim(f"corridor {agent} L8g23 {process} --json").json["files"]
