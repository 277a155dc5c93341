"""The last reward as an input, and doing without it where that is as good."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium.spaces import Discrete
from helpers import QUIET, Moves, Scripted, build, learned, line, refused, sim
from test_pomdp_files import TIGER
from test_web import EPISODE

import memorylab
from core import Env
from memorylab.api import Policy
from memorylab.settings.errors import Mistake
from memorylab.show import export
from memorylab.training import stopping
from memorylab.training.trainer import Trainer

SMALL = {"layers": 16, "head_layers": 16, "memory_units": 8, "batch_size": 256, "steps": 15_000}
SMALL |= {"train_interval": 64, "xla": False}


def bandit(**given):
    """One of two arms pays 1. With five pulls, rewards make 4.5 possible, and 2.5 without."""
    return Scripted(pay=lambda env, action: float(action == env.coin), length=5, **given)


def play(policy, env, with_rewards):
    policy.reset()
    (seen, _), reward, earned = env.reset(), 0, 0
    for _ in range(5):
        action = policy.act(seen, reward=reward) if with_rewards else policy.act(seen)
        seen, reward, *_ = env.step(action)
        earned += reward
    return earned


def test_an_input_holds_the_reward_that_came_with_it_and_0_at_a_start():
    env = Scripted(pay=lambda env, action: env.t + 0.5, length=3)
    learned("qnet", env, 100, hooks=[moves := Moves()], last_reward=True, warmup=999, **QUIET)
    assert moves["inputs"][:, 0, 1].tolist() == [0, 0.5, 1.5, 0, 0.5]


def test_auto_reads_rewards_where_they_are_the_only_cue_and_then_asks_for_them():
    result = memorylab.train("auto", env := bandit(), **SMALL)
    assert result["needs_rewards"] is True
    assert "reward=" in line(result.verdict, "rewards")
    policy = memorylab.load(result["run"])
    assert {play(policy, env, with_rewards=True) for _ in range(30)} == {4, 5}
    with pytest.raises(Mistake, match="give reward="):
        policy.act(0)
    for faulty in "1", [1, 2], np.nan:
        with pytest.raises(Mistake, match="reward="):
            policy.act(0, reward=faulty)


def test_auto_does_without_rewards_where_the_observation_tells_as_much():

    env = bandit(see=lambda env: env.coin * (env.t == 0), space=Discrete(2))
    result = memorylab.train("auto", env, **SMALL)
    assert (result["needs_rewards"], line(result.verdict, "rewards")) == (False, None)
    policy = memorylab.load(result["run"])
    assert {play(policy, env, with_rewards=False) for _ in range(30)} == {5}
    policy.reset()
    assert np.array_equal(policy.q_values(1, reward=7), result.policy.q_values(1))


def test_an_agent_that_needs_rewards_is_no_best_once_the_run_does_without():
    run = build("auto", bandit(), **QUIET)
    trainer, weights = Trainer(run), run.agent.get_weights()
    trainer.keep_if_best([5], 0, weights | {"needs_rewards": True})
    run.rank = [4]
    assert run.select_best() is None
    trainer.keep_if_best([4], 0, weights)
    assert run.best["rank"] == [4]


def test_no_default_stop_ends_a_run_that_may_yet_do_without_rewards():
    run = build("auto", bandit(), **QUIET)
    solved = SimpleNamespace(solved=True, greedy=SimpleNamespace(method="starts"))

    def rule():
        return stopping.rule_that_holds(run, [solved] * 3, ["stop_when_solved"], 0, None)

    assert rule() == "stop_when_solved"
    run.agent.standings.needs_rewards = True
    assert rule() is None


def test_an_episode_that_hid_its_rewards_is_replayed_without_them():
    run = learned("auto", Scripted(length=5), 4000, warmup=10**9, **QUIET)
    columns = run.agent.replay.columns
    later = columns["inputs"][columns["acted"] & (columns["age"] > 0)]
    assert np.unique(later[:, 1:3], axis=0).tolist() == [[0, 0], [1, 1]]
    assert 0.1 < later[:, 2].mean() < 0.3


@pytest.mark.parametrize("needs_rewards", [False, True])
def test_the_page_gives_rewards_only_to_an_agent_that_needs_them(visit, needs_rewards):
    run = learned("auto", "gem4x4", 400, last_reward=True, warmup=10**9, **QUIET)
    agent, run.agent.standings.needs_rewards = run.agent, needs_rewards
    agent.weights["average"] += agent.rng.normal(0, 0.2, len(agent.weights["average"]))
    export.write(run, Path("web"), 0, None)
    about = json.loads(Path("web/agent.json").read_text())
    assert (about["lastReward"], len(about["levels"])) == (needs_rewards, 3 + needs_rewards)
    policy, last = Policy(agent), None
    for step in visit().evaluate(EPISODE)["steps"]:
        q = policy.q_values(step["seen"], last, reward=step["reward"])
        assert step["q"] == pytest.approx(q, abs=1e-4)
        last = step["action"]


class Arms(Env):
    """Arm 0 pays with the probability 0.9, and is pulled twice."""

    actions = ("stay", "leave")

    @property
    def horizon(self):
        return 2

    def starts(self):
        return {"nothing": np.zeros(1, int)}

    def chances(self, state, action):
        return [0.1, 0.9]

    def transition(self, state, action, outcome):
        return state, outcome * (action == 0), False

    def observe(self, state):
        return state["nothing"]


def test_an_exact_grade_follows_the_rewards_that_the_agent_reads():
    """It leaves after a loss, so it earns 0.9 + 0.9 * 0.9."""
    run = build("gru", Arms(), last_reward=True)

    def q_values(inputs, memory):
        return np.eye(2)[1 * ((inputs[:, 1] == 0) & (inputs[:, -1] == 0))], memory

    run.agent.q_values = q_values
    grade = run.test()
    assert (grade.greedy.method, grade.optimum) == ("outcomes", None)
    assert grade.earned == pytest.approx(1.71)


@pytest.mark.parametrize("command", ["corridor q L8g23", "pomdp gru a.pomdp"])
def test_rewards_are_refused_where_they_cannot_be_read(command):
    Path("a.pomdp").write_text(TIGER)
    refused(sim(f"{command} L --set last_reward=true"), "last_reward")
