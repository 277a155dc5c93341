"""policy.onnx, played with onnxruntime alone, beside the agent that `load` gives."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from helpers import QUIET, Scripted, build, refused, sim
from networks import agent_of

import memorylab
import agt_qnet
from memorylab.api import Policy
from memorylab.show import onnx_file

BOX = spaces.Box(-2, 3, (3,))
DICT = spaces.Dict(
    a=spaces.Discrete(3, start=-1),
    b=BOX,
    c=spaces.Box(0, 2, (5, 5), np.uint8),
    d=spaces.MultiDiscrete([2, 4]),
)
PAIR = spaces.MultiDiscrete([2, 3], start=[5, 0])
TORQUES = spaces.Box(np.float32([0, -4]), np.float32([1, 4]))


class Masked(Scripted):
    def action_masks(self):
        return np.arange(self.action_space.n) % 2 == self.t % 2


def flat(observation):
    parts = observation.values() if isinstance(observation, dict) else [observation]
    return np.concatenate([np.ravel(part) for part in parts])[None].astype(np.float32)


@pytest.mark.parametrize(
    ("agent", "space", "actions", "kind", "given"),
    [
        ("qnet", DICT, PAIR, Scripted, {"window": 3, "last_action": True}),
        ("qnet", BOX, spaces.Discrete(4), Masked, {}),
        ("sarsanet", spaces.Discrete(4), spaces.Discrete(3, start=2), Scripted, {}),
        ("gru", DICT, spaces.Discrete(4), Masked, {"last_reward": True}),
        ("lstm", BOX, PAIR, Scripted, {}),
        ("lru", BOX, PAIR, Scripted, {}),
        ("transformer", BOX, PAIR, Scripted, {"attention_span": 4}),
        ("auto", DICT, spaces.Discrete(4), Masked, {"attention_span": 4}),
        ("auto", BOX, TORQUES, Scripted, {"attention_layers": 0}),
        ("ddpg", DICT, TORQUES, Scripted, {"memory": "gru"}),
        ("naf", BOX, TORQUES, Scripted, {}),
        ("cem", BOX, TORQUES, Scripted, {}),
        ("cem", DICT, spaces.Discrete(4), Masked, {}),
    ],
)
def test_the_file_takes_the_agents_actions(agent, space, actions, kind, given):
    space.seed(0)
    env = kind(lambda env: space.sample(), lambda env, action: env.t % 3, 12, True, space, actions)
    run, rng = build(agent, env, **given), np.random.default_rng(0)
    weights = run.agent.get_weights()
    weights["layers"] = {
        k: w + rng.normal(0, 0.5, w.shape) * (w.ndim > 1) for k, w in weights["layers"].items()
    }
    weights["shift"], weights["gain"] = weights["shift"] + 0.3, weights["gain"] / 2
    run.agent.set_weights(weights)
    session = onnxruntime.InferenceSession(onnx_file.export(run, 0).data["policy.onnx"])
    ports, outputs = {p.name: p.shape for p in session.get_inputs()}, session.get_outputs()
    assert ("action_mask" in ports, "reward" in ports) == (kind is Masked, "last_reward" in given)

    policy, taken, reward = Policy(run.agent), set(), 0
    seen, memory = env.reset(seed=1)[0], np.zeros((1, ports["memory"][1]), np.float32)
    for _ in range(12):
        mask = env.action_masks() if kind is Masked else None
        feed = {
            "observation": flat(seen),
            "memory": memory,
            "reward": [reward],
            "action_mask": [mask],
        }
        found = session.run(None, {name: np.float32(feed[name]) for name in ports})
        found = dict(zip((port.name for port in outputs), found, strict=True))
        action, memory = found["action"][0], found["next_memory"]
        assert action == pytest.approx(policy.act(seen, mask, reward=reward), abs=1e-4)
        if "q_values" in found and actions is not TORQUES:
            assert found["q_values"][0, policy.action[0]] == pytest.approx(policy.value, abs=1e-4)
        taken.add(str(action))
        seen, reward, *_ = env.step(action)
    assert len(taken) > 1 or "q_values" in found  # or it would have compared too little
    assert ("q_values" in found) == (agent not in ("ddpg", "naf", "cem"))


def test_an_agent_that_acts_in_its_own_way_gets_no_file(install):
    def q_values(self, inputs, memory):
        return -self.values("average", inputs, memory), memory

    install(agent_of(agt_qnet.Agent.network, agt_qnet.Agent, q_values=q_values))
    result = memorylab.train("mine", Scripted(length=3), steps=100, warmup=1000, **QUIET)
    with pytest.raises(memorylab.Failure, match="would not play as mine does"):
        memorylab.export(result, "out", onnx=True)
    assert not Path("out").exists()


def test_the_command_writes_one_file_and_refuses_a_table():
    sim("corridor qnet L8g23 L --steps 100 --set warmup=1000")
    (file,) = sim("corridor qnet L8g23 X --onnx --json").json["files"]
    assert file == "agt_data/corridor/L8g23/qnet/policy.onnx"
    sim("corridor q L8g23 L --steps 100")
    refused(sim("corridor q L8g23 X --onnx"), "machine.py")
