"""Images and grids: how they are found, stored and convolved."""

import json
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from helpers import QUIET, Moves, Scripted, build, differentiate, learned
from scipy.signal import correlate

import memorylab
from memorylab.layers import Blueprint
from memorylab.layers.layout import Layout
from memorylab.layers.numpy_net import NumpyNet
from memorylab.settings.errors import Mistake
from memorylab.show import export
from memorylab.training.trainer import Trainer

RUN_MODEL = """async (rows) => {
  const about = await fetchJson("../model/agent.json");
  const think = await loadNetwork({...about, model: "../model/model.json"});
  let q, memory = Array(about.memory).fill(0);
  return rows.map((row) => ([q, memory] = think(row, memory))[0]);
}"""


def random_task(space, length=5):
    space.seed(0)
    return Scripted(see=lambda env: space.sample(), length=length, space=space)


def pixels(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def network_of(agent, inputs):
    net = NumpyNet(agent.model.blueprint, {}, None)
    net.x = agent.inputs.one_hot(inputs)
    return net


@pytest.mark.parametrize(("size", "stride", "margin"), [(3, 1, 0), (3, 1, 1), (4, 2, 0), (8, 4, 0)])
def test_a_convolution_is_a_correlation_that_reaches_every_edge(size, stride, margin):
    rng = np.random.default_rng(size)
    image, kernel = rng.normal(size=(1, 13, 6, 2)), rng.normal(size=(size, size, 2))
    weights = {"c": kernel.reshape(-1, 1), "c.bias": np.array([5.0])}
    net = NumpyNet(Blueprint(None, None, Layout(0, ()), 1, None), weights, None)
    found = net.convolve("c", image, 1, size, stride, margin)[0, ..., 0]
    padded = np.pad(image[0], ((margin, 9), (margin, 9), (0, 0)))
    every = correlate(padded, kernel, "valid")[::stride, ::stride, 0] + 5
    assert found.shape == {3: (13, 6) if margin else (11, 4), 4: (6, 2), 8: (3, 1)}[size]
    assert found == pytest.approx(every[: len(found), : found.shape[1]])


@pytest.mark.parametrize(
    ("space", "to_channels_last"),
    [
        (pixels(6, 7), lambda x: x[..., None]),
        (pixels(6, 7, 3), lambda x: x),
        (pixels(3, 6, 7), lambda x: np.moveaxis(x, 0, -1)),
        (pixels(2, 6, 7, 3), lambda x: np.concatenate(x, -1)),
        (spaces.Box(0, 1, (10, 12)), lambda x: x[..., None]),
        (spaces.MultiDiscrete(np.full((5, 6), 3)), lambda x: np.eye(3)[x]),
    ],
)
def test_a_network_gets_each_layout_with_its_channels_last(space, to_channels_last):
    agent, seen = build("qnet", random_task(space)).agent, space.sample()
    net = network_of(agent, memorylab.api.Policy(agent).see(seen))
    assert agent.settings.encoder == "conv"
    assert np.array_equal(net.images()[0][0], to_channels_last(seen))
    assert net.vectors() == []


@pytest.mark.parametrize("space", [spaces.Box(0, 1, (5, 7)), pixels(4, 20), pixels(900)])
def test_tables_of_measurements_and_vectors_are_no_images(space):
    assert build("qnet", random_task(space)).settings.encoder is None


def test_frames_and_codes_are_channels_and_the_rest_is_a_vector():
    space = spaces.Dict(grid=spaces.Box(0, 2, (5, 5), np.uint8), speed=spaces.Box(0, 1, (1,)))
    agent = build("qnet", random_task(space), window=2).agent
    policy, first, second = memorylab.api.Policy(agent), space.sample(), space.sample()
    policy.see(first)
    net = network_of(agent, policy.see(second))
    grids = first["grid"], second["grid"]
    assert np.array_equal(net.images()[0][0], np.dstack([*grids, *np.eye(3)[np.array(grids)]]))
    assert np.hstack(net.vectors())[0] == pytest.approx([*first["speed"], *second["speed"]])


def test_replay_keeps_an_image_in_bytes_beside_floats():
    space = spaces.Dict(image=pixels(84, 84, 3), speed=spaces.Box(0, 1, (2,), np.float64))
    given = {"copies": 2, "round_length": 5, "warmup": 10**9, "replay_size": 100, **QUIET}
    run = learned("qnet", random_task(space), 10, hooks=[moves := Moves()], **given)
    columns, seen = run.agent.replay.columns, moves["inputs"][:4].reshape(8, -1)
    assert columns["pixels"][0].nbytes + columns["inputs"][0].nbytes == 84 * 84 * 3 + 8
    assert np.array_equal(np.hstack([columns["pixels"][:8], columns["inputs"][:8]]), seen)


def test_the_default_replay_makes_room_for_stacked_frames():
    agent = build("qnet", random_task(pixels(84, 84, 3)), window=4).agent
    assert 200e6 < agent.replay.columns["pixels"].nbytes < 280e6


def test_all_places_of_a_channel_are_scaled_alike():
    image = np.zeros((6, 6, 2), np.uint8)
    image[:3, :, 0] = 200
    env = Scripted(see=lambda env: image, space=pixels(6, 6, 2))
    scaling = learned("qnet", env, 200, warmup=10**9, **QUIET).agent.model.scaling
    assert scaling.shift == pytest.approx([100, 0] * 36)
    assert scaling.gain == pytest.approx([1 / 100, 1] * 36)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Dict(
            a=spaces.Box(0, 1, (1,)), b=pixels(3, 15, 13), c=spaces.Box(0, 3, (5, 5), np.uint8)
        ),
        spaces.Box(0, 1, (11, 10, 2)),
    ],
)
def test_playing_learning_and_the_export_agree_on_images(space, visit):
    given = {"copies": 1, "warmup": 10**9, "last_reward": True, "memory_units": 4, **QUIET}
    run = learned("gru", random_task(space, 10), 10, hooks=[moves := Moves()], **given)
    agent, rows = run.agent, moves["inputs"][:, 0]
    agent.weights["online"] += agent.rng.normal(0, 0.1, len(agent.weights["online"]))
    agent.weights["average"][:] = agent.weights["online"]
    memory = np.zeros((1, agent.memory_size), np.float32)
    q = np.array([agent.q_values(row[None], memory)[0][0] for row in rows])
    assert q.std(0).min() > 0.01

    batch, _ = agent.replay.sample(1, 10, agent.rng)
    taken = q[np.arange(10), batch.action[:10, 0]]
    assert differentiate(agent, batch).values[:, 0] == pytest.approx(taken, abs=1e-4)

    export.write(run, Path("model"), 0, None)
    export.write(build("q", "L8g23"), Path("web"), 0, None)  # only for the page's own reader
    assert json.loads(Path("model/agent.json").read_text())["lastReward"] is True
    exported = visit().evaluate(RUN_MODEL, np.delete(rows, -2, axis=1).tolist())
    assert np.array(exported) == pytest.approx(q, abs=1e-4)


def stroke_task():
    """Is the stroke upright? Tests may put it at places that training never did."""

    def see(env):
        image, (x, y) = np.zeros((12, 12), np.uint8), env.np_random.integers(5, size=2)
        image[y : y + 3 - 2 * env.coin, x : x + 1 + 2 * env.coin] = 255
        return image

    return Scripted(see=see, pay=lambda env, action: action == env.coin, space=pixels(12, 12))


def test_convolutions_know_a_shape_at_a_new_place():
    policy = memorylab.train("qnet", stroke_task(), steps=4000, xla=False).policy
    for x, y in np.ndindex(2, 2):
        image = np.zeros((12, 12), np.uint8)
        image[7 + y : 10 + y, 8 + x] = 255
        assert (policy.act(image), policy.act(image.T)) == (0, 1)


def test_a_users_encoder_is_chosen_saved_and_only_loaded_once_imported(monkeypatch):
    def encoder(net, x):
        return net.pool(net.relu(net.convolve("mine", net.images()[0], 4, 2)))

    monkeypatch.setitem(sys.modules, "agt_tiny", types.SimpleNamespace(encoder=encoder))
    result = memorylab.train("gru", stroke_task(), encoder="tiny", steps=100, warmup=1000)
    layers = memorylab.load(result["run"]).agent.layers["average"]
    assert (layers["mine"].shape, layers["layer0"].shape) == ((4, 4), (4, 64))
    monkeypatch.delitem(sys.modules, "agt_tiny")
    with pytest.raises(Mistake, match="needs the encoder 'tiny'"):
        memorylab.load(result["run"])


@pytest.mark.parametrize(
    ("encoder", "words"),
    [
        (lambda net, x: net.images()[0], "use net.flatten"),
        (lambda net, x: net.convolve("c", x, 4, 3), "takes an image"),
        (lambda net, x: net.join(x, net.images()[0]), "side by side"),
        (None, "has no function encoder"),
    ],
)
def test_a_faulty_encoder_is_refused_by_name(encoder, words, monkeypatch):
    monkeypatch.setitem(sys.modules, "agt_tiny", types.SimpleNamespace(encoder=encoder))
    with pytest.raises(Mistake, match=words):
        build("qnet", stroke_task(), encoder="tiny")


@pytest.mark.parametrize("agent", ["sarsanet", "ddpg", "naf", "auto"])
def test_every_algorithm_trains_its_convolutions(agent):
    env = random_task(pixels(6, 6, 3))
    env.action_space = spaces.Discrete(2) if agent == "sarsanet" else spaces.Box(-1, 1, (1,))
    run = build(agent, env, warmup=0, **QUIET)
    before = run.agent.get_weights()["layers"]["image0.0"]
    Trainer(run).train(600)
    assert not np.allclose(run.agent.get_weights()["layers"]["image0.0"], before)
