"""A network is one function: played step by step, learned on whole sequences, and exported."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import build, checkpoint, differentiate, learned, sim
from networks import AGENTS, GATES, agent_of, around, ignores_recalled

import memorylab
import agt_qnet
from memorylab import catalog
from memorylab.layers import Net
from memorylab.layers.startup import tf
from memorylab.layers.tensorflow_net import TensorFlowNet
from memorylab.settings import NetworkSettings, setting
from memorylab.show import export


def shaken(agent, **given):
    """A run with weights far from their start, and a batch of its moves across episodes."""
    plain = {"warmup": 10**9, "prioritized": False, "epsilon": 1, "xla": False}
    given, unread = (
        {"layers": (6,), "head_layers": (5,)} | given,
        build(agent, "L8g67").agent.unused(),
    )
    run = learned(
        agent, "L8g67", 300, **plain | {k: v for k, v in given.items() if k not in unread}
    )
    weights = run.agent.weights
    if run.agent.model.heads > 1:
        run.agent.standings.leader = 2
    weights["online"] += run.agent.rng.normal(0, 0.2, len(weights["online"]))
    weights["average"][:] = weights["online"]
    batches = (run.agent.replay.sample(3, 9, run.agent.rng)[0] for _ in range(200))
    return run, min(batches, key=lambda batch: (batch.first[:6, 0].sum(), -batch.acted.sum()))


PLAY = """async ({inputs, first, memory}) => {
  const q = [];
  for (let t = 0; t < inputs.length; t++) {
    if (first[t]) memory = memory.map(() => 0);
    [q[t], memory] = game.agent.think(inputs[t], memory);
  }
  return q;
}"""
OTHER_SETTINGS = [
    ("agt_lstm", {"layers": (), "head_layers": (), "dueling": None}),
    ("agt_gru", {"activation": "elu", "dueling": "max", "sequence_length": 2, "xla": True}),
    ("agt_qnet", {"activation": "sigmoid", "dueling": "naive", "layer_norm": False, "window": 3}),
    ("agt_transformer", {"attention_span": 3, "attention_layers": 2, "memory_units": 5}),
    ("agt_transformer", {"attention_span": 2, "sequence_length": 3, "xla": True}),
    ("agt_transformer", {"attention_span": 20, "sequence_length": 2}),
    ("agt_auto", {"sequence_length": 3, "last_action": True}),
    ("own_memories", {"sequence_length": 2, "last_action": True}),
]


def test_the_conformance_test_covers_every_agent_and_the_manual():
    """Those with no list of Q-values are in test_continuous.py."""
    ours = [kind for kind in map(catalog.agent_class, catalog.AGENTS) if kind.kind != "table"]
    wanted = {
        (kind.network, kind.default_memory)
        for kind in ours
        if hasattr(kind, "targets")
        if kind.takes == ("discrete",) or kind.action_bins
    }
    assert len(wanted) == 6
    assert wanted <= {(kind.network, kind.default_memory) for kind in AGENTS.values()}
    assert {"agt_mini", "agt_delta"} <= AGENTS.keys()


@pytest.mark.parametrize(
    ("name", "given"), [*((name, {}) for name in AGENTS), *OTHER_SETTINGS], ids=str
)
def test_step_sequence_and_export_agree(name, given, install, visit):
    run, batch = shaken(install(AGENTS[name]), **given)
    agent, stepped = run.agent, []
    start = batch.memory if batch.memory.size else np.zeros((3, agent.memory_size), np.float32)
    memory = start
    for inputs, first in zip(batch.inputs, batch.first, strict=True):
        q, memory = agent.q_values(inputs, memory * ~first[:, None])
        stepped.append(q)
    stepped = np.array(stepped)  # [T, B, A]
    assert stepped.std() > 0.01

    taken = np.take_along_axis(stepped, batch.action[..., None], 2)[:-1, :, 0]
    values = (differentiate(agent, batch).values * agent.model.scaling.scale).reshape(
        *taken.shape, -1
    )
    assert values[..., agent.get_weights().get("leader", 0)] == pytest.approx(taken, abs=1e-4)

    export.write(run, Path("web"), 0, None)
    page = visit()
    sequence = {"inputs": batch.inputs[:, 0], "first": batch.first[:, 0], "memory": start[0]}
    exported = page.evaluate(PLAY, {key: value.tolist() for key, value in sequence.items()})
    assert np.array(exported) == pytest.approx(stepped[:, 0], abs=1e-4)
    assert page.errors == []


def test_no_gradient_passes_what_is_frozen(install):
    run, batch = shaken(install(agent_of(lambda net, x: net.head(net.frozen(net.encode(x))))))
    gradients = run.agent.model.shapes.views(differentiate(run.agent, batch).gradient)
    assert gradients["head0"].any()
    assert not gradients["layer0"].any()


@pytest.mark.parametrize("name", AGENTS)
def test_every_weights_gradient_matches_finite_differences(name, install, monkeypatch):
    monkeypatch.setattr(TensorFlowNet, "frozen", Net.frozen)
    plain = {"novelty": 0} if name == "agt_auto" else {}  # its loss is not the one that is reported
    # With no double Q-learning and no cuts, the targets do not move with the weights.
    run, batch = shaken(
        install(AGENTS[name]), activation="tanh", double=False, target_network=True, **plain
    )
    agent, weights = run.agent, run.agent.weights["online"].copy()
    gradient = differentiate(agent, batch).gradient

    def loss(at):
        agent.weights["online"][:] = at
        return float(differentiate(agent, batch).loss)

    for part in agent.model.shapes.names:
        nudge = np.zeros_like(weights)
        direction = agent.model.shapes.views(gradient)[part]
        agent.model.shapes.views(nudge)[part][:] = direction if direction.any() else 1
        nudge *= 0.01 / np.linalg.norm(nudge)
        slope = (loss(weights + nudge) - loss(weights - nudge)) / 2
        assert slope == pytest.approx(gradient @ nudge, rel=0.03, abs=2e-7), part


def test_stacked_memories_have_their_own_weights_and_learn(install):
    run = learned(install(AGENTS["stacked_and_mixed"]), "L8g23", 2500, memory_units=8, xla=None)
    assert run.agent.memory_size == 8 + 16 + 8
    assert {"recall", "memory2.recall", "memory3.inner"} <= set(run.agent.model.shapes.names)
    assert run.test().solved


def closes_over(net, x):
    return net.head(net.recur(lambda net, seen, recalled, h: h + net.mean(x), x, GATES))


def nested(net, seen, recalled, h):
    return net.recur(ignores_recalled, seen, GATES)


@pytest.mark.parametrize(
    ("network", "words"),
    [
        (lambda net, x: net.head(np.sin(x)), "NumPy's functions"),
        (lambda net, x: net.head(np.concatenate([x, x], 1)), "NumPy's"),
        (lambda net, x: net.head(tf.sin(x)), "TensorFlow's"),
        (lambda net, x: net.head(x @ x), "@"),
        (lambda net, x: net.head(x * (x > 0)), "comparison"),
        (lambda net, x: net.head(x**0.3), r"\*\* 0.3"),
        (lambda net, x: net.head(x[0]), "index"),
        (lambda net, x: net.head(x.sum(1)), r"\.sum"),
        (lambda net, x: net.head(net.conv(x)), r"net\.conv"),
        (lambda net, x: net.head(net.activate("gelu", x)), "gelu"),
        (lambda net, x: net.head(net.split(x, 3)[0]), "3 equal parts"),
        (lambda net, x: net.head(x + net.encode(x)), "widths 8 and 32"),
        (lambda net, x: net.head(net.encode(net.encode(x))), "two layers are named 'layer0'"),
        (lambda net, x: net.encode(x), "32 Q-values for 2 actions"),
        (closes_over, "crosses into"),
        (around(nested), "inside another"),
        (around(lambda net, seen, recalled, h: seen), "next state of 64"),
    ],
)
def test_what_net_cannot_do_is_refused_by_name(network, words, install):
    with pytest.raises(memorylab.Mistake, match=words):
        build(install(agent_of(network)), "L8g23")


class Loud(NetworkSettings):
    loudness: float = 1.0
    extra_units: int = setting(3, "a layer of its own", fixed=True)


def test_a_users_own_setting_is_covered(install):
    def network(net, x):
        return net.head(net.dense("own", x, net.settings.extra_units)) * net.settings.loudness

    name = install(agent_of(network, agt_qnet.Agent, Settings=Loud))
    results = [shaken(name, loudness=loudness) for loudness in (1, 3)]
    quiet, loud = (differentiate(run.agent, batch).values for run, batch in results)
    assert loud == pytest.approx(3 * quiet, rel=1e-4)

    run = sim("corridor mine L8g23 L --steps 50 --json --set xla=false").json["run"]
    assert "cannot change extra_units" in sim("corridor mine L8g23 M --set extra_units=4").err
    sim("corridor mine L8g23 M --steps 50 --set loudness=2")
    assert checkpoint(run)["settings"]["loudness"] == 2


def test_the_export_keeps_what_its_page_describes(install):
    export.write(build(install(AGENTS["stacked_and_mixed"]), "L8g23"), Path("web"), 0, None)
    topology = json.loads(Path("web/model.json").read_text())["modelTopology"]["config"]
    names = [[layer[0] for layer in topology[f"{side}_layers"]] for side in ("input", "output")]
    assert names == [["inputs", "memory"], ["q_values", "next_memory"]]
