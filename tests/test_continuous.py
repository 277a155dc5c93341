"""Continuous actions, and the agents beside Q-learning: ddpg, naf, cem and sarsanet."""

import json
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import scipy.linalg
from gymnasium.spaces import Box
from helpers import (
    QUIET,
    ROOT,
    Moves,
    Scripted,
    build,
    checkpoint,
    differentiate,
    learned,
    refused,
    same,
    sim,
)
from hypothesis import given
from hypothesis import strategies as st

import memorylab
from memorylab import experiment
from memorylab.api import Policy
from memorylab.continuous import forecast_loss
from memorylab.experiment import reopening
from memorylab.show import export
from memorylab.tasks.gym.task import GymTask
from memorylab.tasks.spaces import describe
from memorylab.training.trainer import Trainer, stack

SMALL = {"layers": 16, "head_layers": 16}
UNEVEN = Box(np.float32([[-1, 2], [0.1, -50]]), np.float32([[3, 2], [0.3, -10]]))
BOXES = [
    UNEVEN,
    Box(0.1, 0.7, (), np.float16),
    Box(-3, 4, (3,), np.int8),
    Box(0, 1, (2,), bool),
    Box(np.array([-np.inf, 5, -np.inf]), np.array([np.inf, np.inf, -7.0]), dtype=float),
    Box(np.finfo("f").min, np.finfo("f").max, (1,)),
]


@pytest.mark.parametrize("box", BOXES, ids=str)
@given(st.lists(st.floats(-1, 1, width=32), min_size=4, max_size=4))
def test_every_action_is_inside_its_box(box, numbers):
    spaces = describe(Box(0, 1), box)
    (action,) = spaces.for_task(np.float32([numbers[: spaces.actions]]))
    assert isinstance(action, np.ndarray)
    assert box.contains(action)
    assert np.abs(action).max() <= 50


def test_an_agents_range_covers_the_box():
    spaces = describe(Box(0, 1), UNEVEN)
    low, middle, high = spaces.for_task(np.float32([[-1] * 4, [0] * 4, [1] * 4]))
    assert np.array([low, high]) == pytest.approx(np.array([UNEVEN.low, UNEVEN.high]))
    assert middle.ravel() == pytest.approx([1, 2, 0.2, -30])
    assert spaces.index([[3, 2], [0.15, -50]]) == pytest.approx([1, 0, -0.5, -1], abs=1e-6)


def noise_of(**settings):
    env = Scripted(length=50, actions=Box(-2, 2))
    still = {"warmup": 10**9, "sigma_spread": 1, "copies": 100}
    learned("ddpg", env, 10_000, hooks=[moves := Moves()], **still, **QUIET, **settings)
    return moves["action"].reshape(2, 50, 100).swapaxes(0, 1).reshape(50, -1)  # [age, episodes]


def test_the_noises_have_their_size_and_their_memory():
    white, red = noise_of(noise="gaussian", sigma=0.2), noise_of(sigma=0.2, theta=0.4, dt=0.5)
    assert white.std() == pytest.approx(0.2, rel=0.05)
    assert np.corrcoef(white[:-1].ravel(), white[1:].ravel())[0, 1] == pytest.approx(0, abs=0.05)
    # x <- 0.8 x + 0.2 sqrt(0.5) N, from 0 in each episode
    assert red[0].std() == pytest.approx(0.1414, rel=0.15)
    assert red[20:].std() == pytest.approx(0.1414 / 0.6, rel=0.1)
    assert np.corrcoef(red[20:-1].ravel(), red[21:].ravel())[0, 1] == pytest.approx(0.8, abs=0.05)


class Regulator(gymnasium.Env):
    """x <- a x + b u, at a cost of x^2 + u^2."""

    observation_space, action_space = Box(-np.inf, np.inf), Box(-2, 2)

    def __init__(self, a, b):
        self.a, self.b = a, b

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1.5, 1.5, 1).astype("f")
        return self.x, {}

    def step(self, u):
        cost, self.x = float(self.x @ self.x + u @ u), self.a * self.x + self.b * u
        return self.x, -cost, False, False, {}


# With a >= 1, noise drives x so far that unweighted errors there would swamp the rest.
@pytest.mark.parametrize(("a", "b"), [(1, 1), (1.2, 0.7)])
@pytest.mark.parametrize("agent", ["naf", "ddpg"])
def test_the_gain_and_the_value_of_a_linear_quadratic_task(agent, a, b):
    """V = -P x^2 and u = -K x, where P solves Riccati's equation. Here gamma is 0.9."""
    p = scipy.linalg.solve_discrete_are(0.9**0.5 * a, 0.9**0.5 * b, 1, 1).item()
    gain = 0.9 * a * b * p / (1 + 0.9 * b**2 * p)
    env = gymnasium.wrappers.TimeLimit(Regulator(a, b), 4)
    policy = Policy(learned(agent, env, 20_000, gamma=0.9, xla=None, **QUIET).agent)
    found = [(policy.act([x])[0] / x, policy.value / x**2) for x in (-1, -0.7, 0.7, 1)]
    assert np.mean(found, 0) == pytest.approx([-gain, -p], rel=0.05)


def paper(agent, **settings):
    """Three rewards of 1 and an ending; and a network whose weights are all 0."""
    env = Scripted(length=3, actions=Box(-1, 1, (2,)))
    agent = learned(agent, env, 400, gamma=0.5, warmup=10**9, **SMALL, **QUIET, **settings).agent
    agent.weights["online"][:] = agent.weights["target"][:] = 0
    while not (batch := agent.replay.sample(1, 3, agent.rng)[0]).terminated[2, 0]:
        pass
    return agent, batch


@pytest.mark.parametrize(("twin_critics", "value"), [(True, 2), (False, 6)])
def test_ddpgs_target_takes_the_lower_critic(twin_critics, value):
    agent, batch = paper("ddpg", twin_critics=twin_critics, trace=0)
    for name, bias in ("critic.q.bias", 6), ("twin.q.bias", 2):
        agent.layers["target"].get(name, np.zeros(1))[:] = bias
    assert differentiate(agent, batch).targets[:, 0] == pytest.approx([1 + value / 2] * 2 + [1])


def test_a_trace_adds_the_next_moves_surprise():
    agent, batch = paper("ddpg", trace=0.5)
    for name in "critic.q.bias", "twin.q.bias":
        agent.layers["online"][name][:] = 4
    last = 1
    middle = 1 + 0.25 * (last - 4)
    first = 1 + 0.25 * (middle - 4)
    assert differentiate(agent, batch).targets[:, 0] == pytest.approx([first, middle, last])


@pytest.mark.parametrize(("ends", "changes"), [(True, [1, 3, 1]), (False, [1, 3, 5, 1])])
def test_a_forecast_stays_inside_its_episode(ends, changes):
    """The inputs go 0, 1, 4, 9, and then start again. Only a truncation keeps the 9."""
    env = Scripted(
        lambda env: np.float32([env.t**2]), length=3, ends=ends, space=Box(0, 9), actions=Box(-1, 1)
    )
    given = {"memory": "gru", "last_action": False, "forecast_weight": 2, "warmup": 10**9}
    agent = learned("naf", env, 400, **given, **SMALL, **QUIET).agent
    while not (batch := agent.replay.sample(1, 5 - ends, agent.rng)[0]).acted[-1, 0]:
        pass
    batch = batch._replace(inputs=np.float32(batch.inputs))
    found = forecast_loss(agent.settings, batch, np.ones_like)  # every forecast is 1
    size = np.sqrt(np.mean(np.square(changes))) + 0.001
    assert float(found) == pytest.approx(2 * np.mean((1 - changes / size) ** 2), rel=1e-4)


@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_nafs_parabola(covariance):
    agent, batch = paper("naf", covariance=covariance)
    layers, mu = agent.layers["online"], np.array([0.3, -0.2])
    layers["q.bias"][:], layers["mu.bias"][:] = 5, np.arctanh(mu)
    layers.get("below1.bias", np.zeros(1))[:] = 8
    lower = np.exp(-2) * np.eye(2) + [[0, 0], [covariance == "full", 0]]
    off = batch.action[:-1, 0] - mu
    expected = 5 - np.einsum("ti,ij,tj->t", off, lower @ lower.T, off) / 2
    assert differentiate(agent, batch).values[:, 0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("given", "sizes"),
    [
        ({}, [1, 0, 1, 0]),
        ({"actor_interval": 1, "actor_learning_rate": 0.5}, [0.5] * 4),
        ({"actor_warmup": 10}, [0] * 4),
    ],
)
def test_the_actor_has_its_own_pace(given, sizes):
    plain = {"optimizer": "adam", "actor_optimizer": "sgd", "learning_rate": 1}
    agent, found = build("ddpg", "Pendulum-v1", **plain, **given).agent, []
    optimizer, gradient = agent.new_optimizer(), np.full(sum(agent.model.shapes.sizes), 3, "f")
    for update in range(1, 5):
        steps = agent.model.shapes.views(
            optimizer.step(gradient, **agent.optimizer_options(update))
        )
        assert steps["twin.q"] == pytest.approx(1)
        found.append(steps["actor.out"].mean() / 3)
    assert found == pytest.approx(sizes)


AIM = np.float32([[2, 2], [0.125, -20]])


@pytest.mark.parametrize(
    ("agent", "given"),
    [("cem", {}), ("naf", SMALL), ("auto", SMALL | {"train_interval": 16, "batch_size": 128})],
)
def test_each_number_of_an_uneven_action_is_learned(agent, given):
    size = np.maximum(UNEVEN.high - UNEVEN.low, 0.01)
    env = Scripted(pay=lambda env, action: -np.sum(((action - AIM) / size) ** 2), actions=UNEVEN)
    run = learned(agent, env, 8000, anneal_steps=8000, **QUIET, **given)
    assert np.abs((Policy(run.agent).act(0) - AIM) / size).max() < 0.07


def cue_task():
    """It shows a side at first, and pays for pushing that way two steps later."""
    return Scripted(
        see=lambda env: (1 + env.coin) * (env.t == 0),
        pay=lambda env, action: -float(env.t == 2) * (action[0] - env.coin + 0.5) ** 2,
        length=3,
        space=gymnasium.spaces.Discrete(3),
        actions=Box(-1, 1),
    )


@pytest.mark.parametrize(
    ("agent", "memory"), [("ddpg", "gru"), ("ddpg", "lru"), ("naf", "lstm"), ("naf", "transformer")]
)
def test_a_memory_keeps_a_cue_that_is_worth_a_quarter(agent, memory):
    given = {"memory": memory, "memory_units": 8, "last_action": False, "batch_size": 64}
    run = learned(agent, cue_task(), 4000, **given, **SMALL, **QUIET)
    assert run.test(50).earned > -0.05


@pytest.mark.parametrize(("agent", "given"), [("sarsanet", {"xla": False}), ("cem", {})])
def test_going_on_is_as_one_longer_run(agent, given):
    whole = memorylab.train(agent, "L8g23v", steps=800, dir="whole", **given)
    memorylab.train(agent, "L8g23v", steps=400, **given)
    parts = memorylab.train(agent, "L8g23v", steps=400, more=True)
    assert checkpoint(parts["run"])["weights"]["updates"] > 2
    assert same(checkpoint(whole["run"])["weights"], checkpoint(parts["run"])["weights"])


@pytest.mark.parametrize(("agent", "memory"), [("ddpg", "lstm"), ("naf", "lru")])
def test_it_learns_the_function_that_it_plays(agent, memory):
    agent = learned(agent, cue_task(), 200, memory=memory, warmup=10**9, **SMALL, **QUIET).agent
    agent.weights["online"] += agent.rng.normal(0, 0.2, len(agent.weights["online"]))
    batch, _ = agent.replay.sample(5, 4, agent.rng)
    in_sequences, memory = differentiate(agent, batch).values, np.zeros((5, agent.memory_size), "f")
    assert in_sequences.std() > 0.01
    for t, learned_values in enumerate(in_sequences):
        memory[batch.first[t]] = 0
        _, critic, *_ = agent.model.run(agent.layers["online"], batch.inputs[t], memory)[0]
        assert critic(batch.action[t])[:, 0] == pytest.approx(learned_values, abs=1e-4)


def test_a_reopened_ddpg_learns_on_as_the_saved_one_would():
    """A Gymnasium task cannot be saved, so both get the same further moves."""
    given = {"memory": "gru", "memory_units": 8, "last_action": False, "batch_size": 64} | SMALL
    run = learned("ddpg", cue_task(), 200, hooks=[moves := Moves()], **given, **QUIET)
    run.save(run.names.folder(Path()))
    request = experiment.Request(run.names, {}, None, GymTask(cue_task()))
    agents = run.agent, reopening.open_run(request, Path(), learning=True).agent
    for agent in agents:
        agent.learn(stack(moves.all[:4]), 240)
    assert agents[0].updates > checkpoint(run.names.folder(Path()))["weights"]["updates"]
    assert same(*(agent.get_state() | agent.get_weights() for agent in agents))


def test_cem_fits_the_elite():
    agent = build("cem", "island", elite_share=0.5, extra_spread=0.5, anneal_steps=100).agent
    population = np.float32([[1], [9], [3], [20]]).repeat(len(agent.mean), 1)
    agent.update(population, np.array([5, 0, 6, 1]), steps=50)
    assert agent.mean == pytest.approx(2)
    assert agent.std == pytest.approx(np.sqrt(1 + (0.25 * agent.initial_std) ** 2))


def test_cem_balances_a_pole_without_tensorflow():
    code = """import sys, memorylab
assert memorylab.train("cem", "CartPole-v1")["solved"] and "tensorflow" not in sys.modules"""
    subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path[:0] = [{str(ROOT)!r}]\n{code}"], check=True
    )


def test_sarsanet_learns_the_values_of_its_exploring_play():
    """Action 1 pays 1, and the clock cuts every second step. With epsilon 0.5, V = 0.75 / 0.5."""
    env = Scripted(pay=lambda env, action: float(action), length=2, ends=False)
    given = {"epsilon": 0.5, "gamma": 0.5, "anneal_steps": 20_000}
    agent = learned("sarsanet", env, 24_000, **given, **SMALL, **QUIET).agent
    assert Policy(agent).q_values(0) == pytest.approx([0.75, 1.75], abs=0.04)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("gym qnet Pendulum-v1 L", ["continuous actions", "ddpg"]),
        ("gym q Pendulum-v1 L", ["continuous actions", "ddpg"]),
        ("corridor naf L8g23 L", ["discrete actions", "qnet"]),
        ("gym ddpg Pendulum-v1 L --set epsilon=0.1", ["epsilon does not apply to ddpg:"]),
        ("gym naf Pendulum-v1 L --set memory_units=8", ["to naf with memory=none"]),
        ("gym naf Pendulum-v1 L --set twin_critics=false", ["does not apply to naf"]),
        ("gym cem CartPole-v1 L --set learning_rate=0.1", ["does not apply to cem:"]),
        ("gym sarsanet CartPole-v1 L --set replay=true", ["does not apply to sarsanet:"]),
    ],
)
def test_what_cannot_work_is_refused(line, words):
    refused(sim(line), *words)


@pytest.mark.parametrize(
    "line",
    [
        "gym ddpg Pendulum-v1",
        "gym auto Pendulum-v1",
        "gym cem Pendulum-v1",
        "corridor cem L8g23v",
        "island sarsanet island",
    ],
)
def test_every_process_takes_them(line):
    short = "--set max_episode_steps=5 --set eval_episodes=2 --set test_episodes=2 --steps 200"
    # Updates come in the last few steps only, and XLA is slow to start.
    late = " --set warmup=360 --set train_interval=20 --set batch_size=16 --set xla=false"
    late += " --set policy_lag=0"
    short += f"{late} --set last_action=true" * ("cem" not in line)
    run = sim(f"{line} L {short} --json").json["run"]
    assert sim(f"{line} M --steps 200 --json").json["steps"] >= 400
    assert checkpoint(run)["weights"]["updates"] > 0
    assert sim(f"{line} E --json").json["run"] == run
    for process in "G", "A --episodes 1", "X":
        assert sim(f"{line} {process} --json").json["files"]


@pytest.mark.parametrize(("agent", "given"), [("ddpg", {"memory": "gru"}), ("cem", {})])
def test_the_exported_model_gives_the_tasks_own_action(visit, agent, given):
    env = Scripted(see=lambda env: np.float32([env.t]), space=Box(0, 9), length=3, actions=UNEVEN)
    run = build(agent, env, **given, **QUIET)
    weights = run.agent.get_weights()
    for layer in weights["layers"].values():
        layer += run.agent.rng.normal(0, 0.1, layer.shape)
    run.agent.set_weights(weights)
    export.write(run, Path("web"), 0, None)
    about = json.loads(Path("web/agent.json").read_text())
    Path("web/index.html").write_bytes(b"<script src='agent.js'></script>")
    Path("web/agent.js").write_bytes((export.PAGE / "agent.js").read_bytes())
    inputs = [1.5] + [0] * 4 * about["lastAction"]
    code = "async ([about, x]) => (await loadNetwork(about))(x, Array(about.memory).fill(0))[0]"
    found = visit(works=False).evaluate(code, [about, inputs])
    assert found == pytest.approx(Policy(run.agent).act([1.5]).ravel(), abs=1e-4)


def test_random_openings_and_repeats_stay_inside_the_box():
    env = Scripted(length=9, actions=UNEVEN)  # it checks each action
    run = build("naf", env, random_starts=3, action_repeat=2, warmup=10**9, **QUIET)
    Trainer(run, [moves := Moves()]).train(200)
    assert moves["action"].shape[1:] == (10, 4)
