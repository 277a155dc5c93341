"""An agent is an algorithm, a memory and their settings."""

import re
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from helpers import (
    QUIET,
    ROOT,
    Scripted,
    build,
    checkpoint,
    differentiate,
    learned,
    refused,
    same,
    sim,
)
from networks import agent_of

import memorylab
import agt_qnet
from memorylab.acting.exploration import QExplorer
from memorylab.layers import Blueprint
from memorylab.layers.numpy_net import NumpyNet


@pytest.fixture
def delta(monkeypatch):
    manual = (ROOT / "docs/extending.md").read_text("utf-8")
    Path("agt_delta.py").write_text(re.search(r"# agt_delta.py\n(.*?)```", manual, re.S)[1])
    yield
    sys.modules.pop("agt_delta", None)


def test_gru_is_qnet_with_a_gru():
    named, given = learned("gru", "L8g23", 200), learned("qnet", "L8g23", 200, memory="GRU")
    assert named.agent.updates > 0
    assert named.settings.model_dump() == given.settings.model_dump()
    assert same(named.agent.get_weights(), given.agent.get_weights())


@pytest.mark.parametrize("memory", ["gru", "lstm", "lru", "transformer", "delta"])
@pytest.mark.parametrize("agent", ["qnet", "sarsanet", "auto", "cem", "ddpg", "naf"])
def test_any_network_takes_any_memory(agent, memory, delta):
    """What it does on the second observation then depends on the first."""
    box = spaces.Box(-1, 1, (1,))
    task = Scripted(lambda env: np.zeros(1, "f"), length=3, space=box, actions=box)
    task.action_space = spaces.Discrete(2) if agent in ("qnet", "sarsanet") else box
    model = build(agent, task, memory=memory, last_action=False).agent.model
    weights = model.shapes.views(np.random.default_rng(0).normal(0, 0.2, sum(model.shapes.sizes)))

    def after(*observations):
        state = np.zeros((1, model.sketch.memory_size), "f")
        return [
            model.output(weights, np.full((1, model.inputs.size), x, "f"), state)
            for x in observations
        ][-1]

    assert np.abs(after(1, 0) - after(-1, 0)).max() > 1e-5


@pytest.mark.parametrize(("agent", "memory"), [("sarsanet", "lstm"), ("qnet", "delta")])
def test_a_given_memory_solves_a_corridor_and_stays_with_its_run(agent, memory, delta):
    line = f"corridor {agent} L8g23 --json"
    steps = 3000 if agent == "qnet" else 10_000
    run = sim(line, "L", "--set", f"memory={memory}", "--steps", steps).json["run"]
    assert sim(line, "E").json["solved"]
    refused(sim(line, "M", "--set", "memory=gru"), f"has memory={memory}")
    if memory == "delta":
        assert memorylab.load(run).agent.memory_size == 64
        del sys.modules["agt_delta"]
        with pytest.raises(memorylab.Mistake, match="import it first"):
            memorylab.load(run)


def test_a_network_with_no_place_for_a_memory_gets_it_in_front(install):
    name = install(agent_of(lambda net, x: net.head(net.encode(x)), agt_qnet.Agent))
    assert build(name, "L8g23").agent.memory_size == 0
    assert build(name, "L8g23", memory="lstm", memory_units=5).agent.memory_size == 10


def test_each_agent_has_only_the_settings_of_its_parts():
    refused(sim("corridor qnet L8g23 L --set memory_units=4"), "qnet with memory=none")
    refused(sim("corridor gru L8g23 L --set attention_span=4"), "gru with memory=gru")
    refused(sim("corridor cem L8g23 L --set gamma=0.5"), "does not apply to cem")
    refused(sim("corridor qnet L8g23 L --set memory=q"), "has no function memory")
    assert build("gru", "L8g23", memory=None).agent.memory_size == 0


def test_help_shows_a_dozen_settings_and_an_agents_own_on_request():
    def keys(words):
        text = sim(f"gym {words} --help").out.partition("settings to start with:")[2]
        return set(re.findall(r"^  (\w+)", text, re.M))

    assert len(keys("")) == 12
    assert keys("ddpg") == set(type(build("ddpg", "Pendulum-v1").settings).model_fields)
    assert "attention_span" in keys("qnet --set memory=transformer") - keys("qnet")


def test_settings_toml_says_where_each_value_came_from():
    run = sim("corridor q L8g23v L --steps 100 --set hold=2 --json").json["run"]
    sim("corridor q L8g23v M --steps 100 --set temperature=1 --set eval_interval=77")
    text = Path(run, "settings.toml").read_text()
    origin = dict(re.findall(r"^(\w+) = .*?(?:# (.*))?$", text, re.M))
    assert origin["hold"] == origin["eval_interval"] == "given by you"
    assert origin["epsilon_end"] == "the world's preset"
    assert origin["round_length"] == "the agent's default for this task"
    assert origin["window"] == ""
    assert tomllib.loads(text)["hold"] == checkpoint(run)["settings"]["hold"] == 2


def test_an_extra_goes_from_the_explorer_to_the_targets(install):
    class Explorer(QExplorer):
        def act(self, inputs, legal, memory, age):
            return super().act(inputs, legal, memory, age)._replace(extras={"bonus": 10.0 + age})

    def targets(settings, batch, online_q, target_q):
        return batch.extras["bonus"][:-1]

    members = {"explorer": lambda agent, rng: Explorer(agent, rng), "replayed": ("bonus",)}
    name = install(type("Agent", (agt_qnet.Agent,), members | {"targets": staticmethod(targets)}))
    task = Scripted(lambda env: env.t, length=3, space=spaces.Discrete(4))
    agent = learned(name, task, 200, warmup=10**9, **QUIET).agent
    batch = agent.replay.sample(4, 2, agent.rng)[0]
    real = batch.weight[:-1] > 0
    assert (differentiate(agent, batch).targets == 10 + batch.inputs[:-1, :, 0])[real].all()


def test_a_network_gets_its_inputs_by_name_with_their_shapes(install):
    found = {}

    def network(net, x):
        found.update({name: (net.input(name), shape) for name, shape in net.input_shapes.items()})
        return net.head(x)

    space = spaces.Dict(image=spaces.Box(0, 9, (2, 3)), lamp=spaces.Discrete(3))
    task = Scripted(lambda env: {"image": np.zeros((2, 3), "f"), "lamp": 0}, space=space)
    run = build(install(agent_of(network, agt_qnet.Agent)), task, last_action=True, window=2)
    policy = memorylab.api.Policy(run.agent)
    policy.q_values({"image": np.zeros((2, 3)), "lamp": 0})
    policy.q_values({"image": np.arange(6).reshape(2, 3), "lamp": 2}, last_action=1)
    shown = {name: (x[0].tolist(), shape) for name, (x, shape) in found.items()}
    assert shown["observation['image']"] == ([0, 1, 2, 3, 4, 5], (2, 3))
    assert shown["observation['lamp']"] == ([0, 0, 1], (3,))
    assert shown["last_action"] == ([0, 1], (2,))


def test_outer_and_matvec_are_those_of_linear_algebra():
    net = NumpyNet(Blueprint(None, None, None, 0, None), {}, None)
    u, v, w = np.float32([[1, 2]]), np.float32([[3, 4, 5]]), np.float32([[1, 0, -2]])
    assert net.outer(u, v).tolist() == [[3, 4, 5, 6, 8, 10]]
    assert net.matvec(net.outer(u, v), w)[0] == pytest.approx([-7, -14])
    assert net.vecmat(u, net.outer(u, v)).tolist() == [[15, 20, 25]]
