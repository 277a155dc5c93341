"""D: agents as finite-state machines."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from helpers import Scripted, build, refused, sim
from test_pomdp_files import TIGER

import memorylab
from core import Agent, Choice, Env
from memorylab.acting.policies import best_player
from memorylab.grading.measuring import measure
from memorylab.machines.rules import Condition, MachineAgent, Rule
from memorylab.settings import RunSettings
from memorylab.show.graph_layout import positions
from memorylab.tasks.pomdp.world import PomdpFile
from memorylab.tasks.problem import EvalSet

BRIEF = {"steps": 1, "eval_episodes": 2, "test_episodes": 50, "copies": 20}


def playing(step):
    """An agent that learns nothing: (observation, its one number of memory) -> (action, memory)."""

    class Fixed(Agent):
        kind, Settings = "search", RunSettings

        def __init__(self, *parts):
            super().__init__(*parts)
            self.memory_size = 1

        def act(self, inputs, legal, memory):
            action, memory = step(inputs, memory[:, 0].astype(int))
            return Choice(np.asarray(action, int), np.float32(memory)[:, None])

        def explorer(self, rng):
            explorer = type("Plain", (), {"act": staticmethod(best_player(self)), "rng": rng})()
            explorer.observe, explorer.get_state = lambda *_: None, dict
            return explorer

        def learn(self, transitions, steps):
            return {}

        def get_weights(self):
            return {}

        def set_weights(self, weights):
            pass

    return Fixed


def loaded(found):
    Path("machine.py").write_bytes(found.data["machine.py"])
    return runpy.run_path("machine.py")["Machine"]()


@pytest.mark.parametrize("seed", range(5))
def test_a_random_machine_is_recovered_with_no_more_states(seed, install):
    rng = np.random.default_rng(seed)
    states, symbols = rng.integers(2, 7), rng.integers(2, 4)
    says, goes = (
        rng.integers(3, size=(states, symbols)),
        rng.integers(states, size=(states, symbols)),
    )
    name = install(playing(lambda seen, state: (says[state, seen[:, 0]], goes[state, seen[:, 0]])))
    space, actions = spaces.Discrete(symbols, start=5), spaces.Discrete(3, start=-1)
    task = Scripted(lambda env: 5 + env.np_random.integers(symbols), None, 25, True, space, actions)
    found = memorylab.distill(memorylab.train(name, task, **BRIEF))
    assert found["states"] <= states

    machine, state = loaded(found), 0
    for seen in rng.integers(symbols, size=500):
        assert machine.act(5 + seen) == says[state, seen] - 1
        state = goes[state, seen]


def test_a_cue_among_real_numbers_becomes_one_threshold_and_two_states(install):
    def see(env):
        env.cue = env.np_random.normal() if env.t == 0 else env.cue
        return {"noise": env.np_random.normal(size=2), "cue": np.array([env.cue * (env.t == 0)])}

    def step(seen, state):
        state = state | (seen[:, 0] > 0.5)
        return state, state

    space = spaces.Dict(cue=spaces.Box(-9, 9, (1,), float), noise=spaces.Box(-9, 9, (2,), float))
    task = Scripted(see, lambda env, action: action == (env.cue > 0.5), 8, True, space)
    run = memorylab.train(install(playing(step)), task, **BRIEF)
    found = memorylab.distill(run, facts=lambda env: {"high": env.cue > 0.5})
    assert (found["states"], found["rules"], found["return"]) == (2, 3, 8)
    assert "cue > 0.5 → action 1, then" in found.text or "cue ≤ 0.5 → action 0" in found.text
    assert "state 1: high = True" in found.text
    machine = loaded(found)
    assert [machine.act({"cue": [x], "noise": [0, 3]}) for x in (0.4, 0, 0.6, 0)] == [0, 0, 1, 1]


def test_tigers_counter_is_found_graded_exactly_and_put_in_its_words(install):
    def step(heard, lead):
        lead = lead + (heard[:, 0] == 0) - (heard[:, 0] == 1)
        return 2 * (lead == 3) + (lead == -3), lead

    found = memorylab.distill(memorylab.train(install(playing(step)), "tiger", **BRIEF))
    # A walk to a lead of 3 is right with the odds (0.85 / 0.15)^3, and its length is by Wald.
    right = 1 / (1 + (0.15 / 0.85) ** 3)
    expected = 10 * right - 100 * (1 - right) - 3 * (2 * right - 1) / 0.7
    assert (found["states"], found["exact"], found["solved"]) == (5, True, True)
    assert found["return"] == pytest.approx(expected, abs=0.01)
    assert "growl left → open right, the end" in found.text
    assert "tiger left (97%)" in found.text or "tiger left (96%)" in found.text


@pytest.mark.parametrize(("limit", "steps"), [(None, np.inf), (6, 6)])
def test_a_files_equations_give_the_return_of_listening_once(limit, steps):
    run = build("q", PomdpFile(text=TIGER, limit=limit))
    heard_left = Condition(0, "in", (0,))
    machine = [[Rule((), 0, 1)], [Rule((heard_left,), 2, 0), Rule((), 1, 0)]]
    agent = MachineAgent(machine, run.agent)
    found = measure(run.problem, agent, best_player(agent), EvalSet(1, "test"), None)
    pair = -1 + 0.95 * (0.85 * 10 - 0.15 * 100)
    assert found.exact
    assert found.mean == pytest.approx(pair * (1 - 0.95**steps) / (1 - 0.95**2))


def test_it_says_so_where_no_small_machine_will_do(install):
    """The agent repeats the bit of 7 steps ago, which takes 128 states."""
    name = install(playing(lambda seen, bits: (bits >> 6, (2 * bits + (seen[:, 0] > 0)) % 128)))
    found = memorylab.distill(memorylab.train(name, "lag", size=7, **BRIEF))
    assert (found["agent_return"], found["does_as_well"]) == (pytest.approx(1), False)
    assert found["return"] < 0.9
    assert "No small machine" in found.text
    assert "machine_sizes" in found.figures


def test_masks_and_rewards_reach_machine_py(install):
    class Masked(Scripted):
        def action_masks(self):
            return np.array([True, True, False])

    name = install(playing(lambda seen, state: (seen[:, 1] > 0, state)))
    task = Masked(
        pay=lambda env, action: env.np_random.integers(2), length=6, actions=spaces.Discrete(3)
    )
    machine = loaded(memorylab.distill(memorylab.train(name, task, last_reward=True, **BRIEF)))
    assert [machine.act(0, reward=reward) for reward in (0, 1)] == [0, 1]
    assert machine.act(0, [0, 0, 1], reward=1) == 2
    with pytest.raises(ValueError, match="reads its rewards"):
        machine.act(0)


class Odd(Env):
    actions = ('"""\nraise SystemExit', "$x$ \x1b[2J\rraise SystemExit # \\")

    def starts(self):
        return {"side": np.arange(2)}

    def transition(self, state, action):
        return state, 1.0 * (action == state["side"]), True

    def observe(self, state):
        return state["side"]


def test_a_users_words_stay_text():
    found = memorylab.distill(
        memorylab.train("q", Odd(), steps=2000), names=["{0}\nimport nothing"]
    )
    assert [loaded(found).act(side) for side in (0, 1)] == [0, 1]
    assert "\x1b" not in found.text
    assert found.save("out")


def test_the_command_draws_the_corridors_two_states():
    sim("corridor gru L8g23 L")
    said = sim("corridor gru L8g23 D --json").json
    assert [said[key] for key in ("states", "return", "agent_return", "solved")] == [2, 1, 1, True]
    assert [Path(file).name for file in said["files"]] == ["machine.py", "machine.png"]
    assert "goal = 2" in Path(said["files"][0]).read_text("utf-8")
    refused(sim("corridor gru L8g23 D --names a,b"), "8 numbers")


def test_continuous_actions_are_refused():
    run = memorylab.train("cem", Scripted(actions=spaces.Box(-1, 1, (1,))), **BRIEF)
    with pytest.raises(memorylab.Mistake, match="discrete actions"):
        memorylab.distill(run)


def test_sixteen_states_keep_apart_in_a_drawing():
    places = positions(16, [(n, (2 * n + bit) % 16) for n in range(16) for bit in (0, 1)])
    assert np.abs(places[:, None] - places)[np.triu_indices(16, 1)].min() > 0.8


def test_an_agent_whose_values_tie_is_still_followed():
    run = memorylab.train("q", "island", steps=1)
    found = memorylab.distill(run)
    assert (found["return"], found["agreement"]) == (run["return"], 1)
