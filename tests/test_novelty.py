"""Directed exploration: the counts, the bonus, and the values that it must leave alone."""

import numpy as np
import pytest
from gymnasium import spaces
from helpers import QUIET, Moves, Scripted, build, learned, same
from networks import agent_of

import memorylab
from core import Env
from memorylab.api import Policy
from memorylab.settings.errors import Mistake

CODE = 2, 0, 1, 1, 0, 2, 1, 0, 0, 2, 2, 1


class Lock(Env):
    """Giving up at once pays 0.1. The whole code pays 1, and a wrong key ends the episode."""

    actions = ("a", "b", "c", "give up")

    @property
    def observation_space(self):
        return spaces.Discrete(len(CODE) + 1)

    @property
    def horizon(self):
        return len(CODE)

    def starts(self):
        return {"entered": np.zeros(1, int)}

    def transition(self, state, action):
        entered = state["entered"]
        is_right = action == np.take(CODE, entered, mode="clip")
        opens = is_right & (entered == len(CODE) - 1)
        reward = opens + 0.1 * ((action == 3) & (entered == 0))
        return {"entered": entered + is_right}, reward, opens | ~is_right

    def observe(self, state):
        return state["entered"]


def bonuses(run, steps):
    """Those of the first environment's first transitions, as they stand now."""
    agent = run.agent
    slots = agent.replay.columns["slot"][:: run.settings.copies][:steps]
    return agent.counts.bonus_at(slots.astype(int))


def test_a_first_visit_gets_one_over_the_root_of_the_episodes_that_met_it():
    """Each of 16 episodes meets 1, 1, 2, 1 and 0 after its start."""
    env = Scripted(see=lambda env: (0, 1, 1, 2, 1, 0)[env.t], length=5, space=spaces.Discrete(3))
    run = learned("qnet", env, 80, novelty=0.5, copies=4, warmup=999, **QUIET)
    assert bonuses(run, 5) == pytest.approx([1 / 4, 0, 1 / 4, 0, 1 / 4])


@pytest.mark.parametrize(("episodes", "worth"), [(80, 2), (120, 0)])
def test_an_ending_is_worth_bonuses_for_ever_until_it_is_familiar(episodes, worth):
    agent = learned("qnet", Scripted(), episodes, novelty=0.5, copies=4, warmup=999, **QUIET).agent
    batch, _ = agent.replay.sample(1, 1, agent.rng)
    assert agent.counts.bonus(batch)[0, 0] == pytest.approx(worth)


def test_nearby_numbers_count_as_one_observation():
    def see(env):
        return np.float32([(0, 100.1, 100.2, 50.1, 0.1)[env.t] + 0.1 * env.np_random.random()])

    env = Scripted(see=see, length=4, space=spaces.Box(0, 200, (1,)))
    run = learned("qnet", env, 80, novelty=0.5, copies=4, warmup=999, **QUIET)
    assert bonuses(run, 4) == pytest.approx(np.array([1, 0, 1, 1]) / 20**0.5)


@pytest.mark.parametrize("agent", ["qnet", "gru"])
def test_novelty_gets_past_a_small_prize_and_the_values_stay_true(agent):
    given = {"gamma": 0.9, "anneal_steps": 100_000, "train_interval": 64, "eval_interval": 10**9}
    run = learned(agent, Lock(), 100_000, novelty=0.5, **given)
    assert run.test().earned == 1
    assert Policy(run.agent).q_values(0) == pytest.approx([0, 0, 0.9**11, 0.1], abs=0.03)
    learned(agent, Lock(), 100_000, hooks=[moves := Moves()], warmup=10**9, **given)
    assert moves["reward"].max() == 0.1  # random play never gets there


def test_auto_is_curious_for_half_of_the_time_only_while_its_return_is_stuck():
    def share(pay):
        learned("auto", Scripted(pay=pay), 10_000, hooks=[moves := Moves()], warmup=10**9, **QUIET)
        return np.mean([move.extras["is_curious"] for move in moves.all[50:]])

    assert share(lambda env, action: 0.1) == pytest.approx(0.5, abs=0.03)
    assert share(lambda env, action: env.np_random.random()) == pytest.approx(0.1, abs=0.03)


def test_a_run_with_novelty_resumes_exactly():
    given = {"novelty": 0.5, "xla": False, "seed": 0}
    whole = memorylab.train("gru", "tmaze10", steps=1200, dir="whole", **given)
    memorylab.train("gru", "tmaze10", steps=600, **given)
    parts = memorylab.train("gru", "tmaze10", steps=600, more=True)
    assert same(whole.run.agent.get_state(), parts.run.agent.get_state())


def test_novelty_needs_a_head_to_stand_beside(install):
    agent = install(agent_of(lambda net, x: net.values("q", x, net.actions)))
    with pytest.raises(Mistake, match=r"ends in net\.head"):
        build(agent, "L8g23", novelty=0.3)
