"""The scorer that all actions share."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from helpers import QUIET, Moves, Scripted, build, differentiate, learned
from test_images import RUN_MODEL, random_task

import memorylab
from memorylab.layers import Blueprint, scorer
from memorylab.layers.layout import Layout
from memorylab.layers.numpy_net import NumpyNet
from memorylab.show import export


def test_each_action_gets_what_came_of_it_and_its_own_entry():
    weights = {"outcome": np.float32([[10]]), "outcome.bias": np.float32([0])}
    layout = Layout(6, (("observation", 0, (3,)), ("last_action", 3, (3,))))
    memory = np.zeros((1, 9), "f")

    def network(net, x):
        return scorer.features(net, x[:, :1], 2)

    for seen, action in ([5, 0, 0], None), ([1, 0, 0], 0), ([2, 0, 0], 0), ([4, 6, 7], 2):
        taken = np.float32([np.arange(3) == action])
        net = NumpyNet(Blueprint(network, None, layout, 3, None), weights, memory)
        (chosen, _), (found,) = net.run(np.float32([[*seen, *taken[0]]]), taken)
    tried, outcome, revealed, entry = found.reshape(3, 4).T
    assert tried / 2 == pytest.approx([2 / 3, 0, 1 / 2])
    assert outcome / 2 == pytest.approx([30 / 3, 0, 40 / 2])
    assert revealed / 2 == pytest.approx([3 / 3, 0, 7 / 2])
    assert (entry.tolist(), chosen.tolist()) == ([4, 6, 7], [[7]])


@pytest.mark.parametrize(
    ("space", "actions", "entries", "board"),
    [
        (spaces.Discrete(2), spaces.MultiDiscrete([4, 5]), [], (4, 5)),
        (spaces.Box(0, 1, (4, 5)), spaces.Discrete(20), [20], (4, 5)),
        (spaces.MultiDiscrete(np.full((4, 4), 3)), spaces.Discrete(16), [48], (4, 4)),
        (spaces.Box(0, 1, (6, 2)), spaces.Discrete(6), [12], ()),
        (spaces.MultiDiscrete([3] * 6), spaces.Discrete(6), [18], ()),
        (spaces.Box(0, 1, (7, 7, 3)), spaces.Discrete(7), [], ()),
        (spaces.Discrete(2), spaces.MultiDiscrete([2, 9]), [], ()),
    ],
)
def test_entries_and_boards_are_found_by_their_shapes(space, actions, entries, board):
    task = random_task(space)
    task.action_space = actions
    net = build("auto", task).agent.model.sketch
    assert [each.width for each in scorer.entries_of(net)] == entries
    assert scorer.board_of(net) == board


def test_playing_learning_and_the_export_agree_on_a_board(visit):
    task = random_task(spaces.Box(0, 1, (4, 5, 2)), 10)
    task.action_space = spaces.Discrete(20)
    given = {"copies": 1, "warmup": 10**9, "last_reward": False, "leading_head": 2, **QUIET}
    run = learned("auto", task, 10, hooks=[moves := Moves()], attention_layers=0, **given)
    agent, rows = run.agent, moves["inputs"][:, 0]
    agent.weights["online"] += agent.rng.normal(0, 0.1, len(agent.weights["online"]))
    agent.weights["average"][:] = agent.weights["online"]
    memory = np.zeros((1, agent.memory_size), np.float32)
    q = np.array([agent.q_values(row[None], memory)[0][0] for row in rows])

    batch, _ = agent.replay.sample(1, 10, agent.rng)
    taken = q[np.arange(10), batch.action[:10, 0]]
    assert differentiate(agent, batch).values[:, 0, 2] == pytest.approx(taken, abs=1e-4)

    export.write(run, Path("model"), 0, None)
    export.write(build("q", "L8g23"), Path("web"), 0, None)  # only for the page's own reader
    exported = visit().evaluate(RUN_MODEL, rows.tolist())
    assert np.array(exported) == pytest.approx(q, abs=1e-4)


def test_it_learns_to_pick_the_best_of_many_offers_from_few_picks():
    """Each of the 60 actions is tried only some 100 times, and has 60 inputs to heed or ignore."""

    def see(env):
        env.offers = env.np_random.random(60).astype("f")
        return env.offers

    space, actions = spaces.Box(0, 1, (60,)), spaces.Discrete(60)
    task = Scripted(see, lambda env, action: env.offers[action], space=space, actions=actions)
    given = {"attention_layers": 0, "batch_size": 128, "train_interval": 32, "xla": False}
    assert memorylab.train("auto", task, steps=6000, **given)["return"] > 0.95  # at best 60 / 61
