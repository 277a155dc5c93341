"""Several discounts at once, and how the agent settles on one."""

import numpy as np
import pytest
from gymnasium import spaces
from helpers import QUIET, Scripted, build, learned, sim

import memorylab
from core import Env
from memorylab.acting.contest import Contest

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
    agent = learned("auto", env, 1200, gamma=0.5, trace=1, warmup=10**9, **SMALL, **QUIET).agent
    agent.weights["online"][:] = 0
    agent.scaling.scale = np.float32([1, 2, 4, 8])
    batch, _ = agent.replay.sample(1, 3, np.random.default_rng(0))
    targets = agent.differentiate(batch).targets[:, 0] * agent.scaling.scale  # [T, heads]
    expected = [[1, 1, 1], [1 + 0.64 * 1.64, 1.64, 1], [1.75, 1.5, 1], [3, 2, 1]]
    assert pytest.approx(np.array(expected)) == targets.T


@pytest.mark.parametrize(("rival", "leader"), [([2, 3] * 4, 1), ([-9, 12] * 4, 0), ([5], 0)])
def test_a_rival_leads_only_on_good_evidence(rival, leader):
    contest = Contest(3)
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
    given = SMALL | {"gamma": 0.5, "steps": 12_000, "attention_span": 4, "epsilon_start": 0.3}
    result = memorylab.train("auto", Patience(), **given)
    assert (result["return"], result["solved"], result["settled"]["gamma"]) == (10, True, 1)
    assert "settled   on gamma=1" in result.verdict
    assert memorylab.load(result["run"]).q_values(1) == pytest.approx([4, 10], abs=1)


def test_it_stops_when_every_episode_is_as_good_as_any_ever_was():
    env = Scripted(pay=lambda env, action: float(action))
    run = learned("q", env, stop_when_flat=True, eval_interval=500)
    assert run.steps == 1500


def test_a_level_curve_stops_only_after_the_schedules():
    noise = Scripted(pay=lambda env, action: env.np_random.random())
    given = {
        "stop_when_flat": True,
        "eval_interval": 500,
        "eval_episodes": 5,
        "anneal_steps": 10_000,
    }
    assert 10_000 <= learned("q", noise, **given).steps < 20_000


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
