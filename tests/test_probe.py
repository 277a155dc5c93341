"""P: decoders, their controls, swaps, and the belief."""

import io
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from helpers import QUIET, Scripted, build, learned, refused, sim

from core import Choice, Env
from memorylab.experiment import probing
from memorylab.grading.probe import recording, swaps


def test_the_corridors_goal_is_in_the_memory_and_the_policy_follows_it():
    assert sim("corridor gru L8g56 L --json").json["solved"]
    found = sim("corridor gru L8g56 P --json --format svg").json
    goal = found["facts"]["goal"]
    assert goal["memory"][4] > 0.99
    assert goal["observation"][0] == 1
    assert goal["observation"][4] == pytest.approx(0.5, abs=0.06)
    # Half of the pairs have different goals, and those exit where the other's goal is.
    swap = next(swap for swap in found["swaps"] if swap["step"] == 4)
    assert (swap["follows"], swap["return"]) == (1, 1)
    assert swap["swapped_return"] == pytest.approx(1 - swap["episodes"] / 200)
    names = [Path(file).name for file in found["files"]]
    assert names == ["probe.npz", "probe.svg", "probe_inside.svg", "probe_actions.svg"]
    with np.load(found["files"][0]) as saved:
        first = saved["step"] == 0
        assert first.sum() == 2000
        assert (saved["observation"][first, saved["fact.goal"][first]] == 3).all()
        assert len(saved["memory"]) == len(first)


class Secret(Env):
    """Noise makes each episode's memory one of a kind, which a decoder could memorize."""

    actions = ("a", "b")

    @property
    def horizon(self):
        return 4

    def start(self, rng, n):
        secrets = {"bit": rng.integers(2, size=n), "size": rng.lognormal(0, 2, n)}
        return secrets | {"noise": rng.normal(size=(n, 80)), "time": np.zeros(n, int)}

    def transition(self, state, action):
        return {**state, "time": state["time"] + 1}, action == state["bit"], False

    def observe(self, state):
        return state["noise"] * (state["time"] == 0)[:, None]

    def facts(self, state, start):
        return {"bit": state["bit"], "size": state["size"], "seen": state["noise"][:, 0]}


def test_a_fact_that_was_never_shown_stays_at_chance():
    facts = probing.probe(build("gru", Secret(), memory_units=128), 400, 0)["facts"]
    assert facts["bit"]["memory_adds_at"] == facts["size"]["memory_adds_at"] == []
    for source in "memory", "untrained", "observation":
        assert facts["bit"][source] == pytest.approx([0.5] * 4, abs=0.12)
        assert max(facts["size"][source]) < 0.02
    assert facts["seen"]["observation"][0] > 0.99
    assert facts["seen"]["observation"][1] < 0.05


@pytest.mark.filterwarnings("error::FutureWarning")
def test_tigers_decoded_belief_is_near_the_true_one():
    """Even an untrained memory adds up what it hears. Random actions vary how long it listens."""
    run = learned("gru", "tiger", 30_000, **QUIET)
    found = probing.probe(run, None, 0)
    assert found["belief_error"] < 0.06
    assert found["facts"]["tiger"]["memory"][:2] == pytest.approx([0.5, 0.85], abs=0.05)
    assert "true belief" in [axes.get_xlabel() for axes in found.figures["probe_inside"].axes]


class Told(Scripted):
    """Its `info` is a function of itself too. By default the coin shows at step 0 of three."""

    def __init__(self, tell, **script):
        cue = {"see": lambda env: (1 + env.coin) * (env.t == 0), "length": 3}
        super().__init__(**cue | {"space": gymnasium.spaces.Discrete(3)} | script)
        self.tell = tell

    def reset(self, seed=None, options=None):
        seen = super().reset(seed=seed)[0]
        self.episode, self.outcome = 0, self.np_random.random()  # a count would rule out batches
        return seen, self.tell(self)

    def step(self, action):
        return *super().step(action)[:4], self.tell(self)


def words(found):
    return " ".join(found.text.split())


def test_the_memory_gets_no_credit_for_what_is_in_the_observation():
    def see(env):
        env.before = env.x if env.t else np.zeros(2)
        env.x = env.np_random.uniform(-1, 1, 2).astype(np.float32)
        return env.x

    def tell(env):
        x, y = env.x.tolist()
        plain = {"xor": x * y > 0, "radius": np.hypot(x, y), "band": int(5 * x + 5) % 10}
        return plain | {"before": float(env.before[0])}

    env = Told(tell, see=see, space=gymnasium.spaces.Box(-1, 1, (2,)))
    found = probing.probe(build("gru", env), 800, 0)
    for name in "xor", "radius", "band":
        assert min(found["facts"][name]["observation"]) > 0.9
        assert found["facts"][name]["memory_adds_at"] == []
    assert found["facts"]["before"]["observation"][1:] == pytest.approx([0, 0], abs=0.05)
    assert words(found).count("The memory adds nothing") == 3
    assert "The memory holds more than the observation at steps 1 to 2." in found.text
    assert found.figures["probe"].axes[0].get_title() == "before"
    assert found.figures["probe_inside"].axes[0].get_title().endswith("by before")


def test_a_few_observations_are_looked_up_exactly():
    def see(env):
        env.bits = env.np_random.integers(2, size=4)
        return env.bits

    space = gymnasium.spaces.MultiBinary(4)
    env = Told(lambda env: {"parity": (env.bits.sum() + env.t) % 2}, see=see, space=space)
    found = probing.probe(build("lstm", env), 400, 0)
    assert found["facts"]["parity"]["observation"] == [1, 1, 1]
    assert found.figures["probe_inside"].axes[0].get_title() == "Trajectories of the lstm"


def test_one_pixel_of_an_image_is_found():
    def see(env):
        env.image = env.np_random.random((20, 20), np.float32)
        return env.image

    space = gymnasium.spaces.Box(0, 1, (20, 20))
    env = Told(lambda env: {"pixel": env.image[3, 4]}, see=see, space=space, length=1)
    assert probing.probe(build("gru", env), 300, 0)["facts"]["pixel"]["observation"][0] > 0.8


# The coin in disguise, noise in disguise, and what cannot be decoded, with a word of the cause.
COINS = {
    "coin": lambda env: env.coin,
    "text": lambda env: ("heads", "tails")[env.coin],
    "none": lambda env: None if env.outcome < 0.1 else env.coin,
    "nan": lambda env: np.nan if env.outcome > 0.9 else env.coin,
    "huge": lambda env: (2 * env.coin - 1 + env.outcome / 100) * 1e308,
    "tiny": lambda env: (env.coin + env.outcome / 100) * 10.0 ** (-200 + 150 * env.t),
    "id": lambda env: 2**60 + env.coin,
    "ids": lambda env: 2**63 * (env.t > 0) + 10_000 * env.coin + int(100 * env.outcome),
    "long": lambda env: 10**30 + env.coin,
}
NOISES = {
    "big": lambda env: env.outcome * 1e200,
    "seed": lambda env: 2**60 + int(100 * env.outcome),
}
UNSCORED = {
    "time": (lambda env: env.t, "The same in all episodes at"),
    "bonus": (lambda env: 1 if env.coin else None, "all episodes that give it"),
    "rare": (lambda env: env.outcome * (env.outcome < 0.02), "too few episodes"),
    "final": (lambda env: env.coin if env.t == 3 else None, "last step"),
    "grows": (lambda env: [0] * env.t, "length"),
    "ragged": (lambda env: [0] * (1 + env.coin), "length"),
    "events": (lambda env: [{"at": t} for t in range(env.t)], "length"),
    "list": (lambda env: [], "empty"),
    "dict": (lambda env: {}, "empty"),
    "image": (lambda env: np.zeros((9, 9)), "too many numbers"),
    "names": (lambda env: str(env.outcome), "too many values"),
    "set": (lambda env: {env.coin}, "neither numbers nor text"),
    "never": (lambda env: np.inf, "infinite"),
}


def test_every_entry_of_info_is_decoded_or_named_with_its_cause(recwarn):
    entries = COINS | NOISES | {name: entry for name, (entry, _) in UNSCORED.items()}
    entries["inner"] = lambda env: {"coin": env.coin}
    env = Told(lambda env: {name: entry(env) for name, entry in entries.items()})
    found = probing.probe(build("lstm", env), 200, 0)
    for name in *COINS, "inner.coin":
        fact = found["facts"][name]
        assert min(*fact["memory"], fact["observation"][0]) > 0.99, name
        guess = 0.5 if fact["measure"] == "accuracy" else 0
        assert fact["observation"][1:] == pytest.approx([guess] * 2, abs=0.15), name
        assert fact["memory_adds_at"] == [1, 2], name
    for name in NOISES:
        assert found["facts"][name]["memory"] == pytest.approx([0] * 3, abs=0.15)
    assert found["facts"]["time"]["memory"] == found["facts"]["rare"]["memory"] == [None] * 3
    assert found["unscored"].keys() == UNSCORED.keys()
    for name, (_, cause) in UNSCORED.items():
        assert cause in found["unscored"][name]
    assert all(name in found.text for name in entries)
    saved = dict(np.load(io.BytesIO(found.data["probe.npz"])))
    coin, none = saved["fact.coin"], saved["fact.none"]
    assert (saved["fact.id"] - 2**60).tolist() == coin.tolist()
    assert np.array_equal(saved["fact.text"] == "tails", coin)
    assert np.array_equal(none[~np.isnan(none)], coin[~np.isnan(none)])
    assert np.isnan(none).mean() == pytest.approx(0.1, abs=0.06)
    assert not recwarn.list


class Blinks(Env):
    actions = ("a", "b")

    @property
    def horizon(self):
        return 24

    def starts(self):
        return {"cue": np.arange(2), "time": np.zeros(2, int)}

    def transition(self, state, action):
        return {**state, "time": state["time"] + 1}, action == state["cue"], False

    def observe(self, state):
        return state["cue"]

    def facts(self, state, start):
        cue, time = state["cue"], state["time"]
        blinks = {"odd": cue * (time % 2), "once": cue * (time == 1)}
        return blinks | {"text": np.array(["a", "b"])[cue], "gaps": np.where(time % 2, cue, None)}


def test_thinning_hides_no_fact_of_a_world(monkeypatch):
    monkeypatch.setattr(recording, "MAX_STEPS", 8)
    found = probing.probe(build("gru", Blinks()), 100, 0)
    for name in "odd", "text", "gaps":
        assert set(found["facts"][name]["observation"]) == {1, None}
    assert list(found["unscored"]) == ["once"]
    assert "only at steps that were not kept: once." in words(found)


@pytest.mark.parametrize(
    ("remembers", "sentence"),
    [(0.1, "an episode played as before."), (0.9, "an episode played as the other had.")],
)
def test_the_sentence_on_swaps_says_what_mostly_happened(remembers, sentence):
    """The answer is a coin in the observation, or in some episodes that coin from the memory."""

    def see(env):
        env.mode = env.mode if env.t else env.np_random.random() < remembers
        return np.array([env.t, env.coin, env.mode], np.float32)

    def act(inputs, legal, memory):
        time, coin, mode = inputs[:, :3].T
        memory = np.where(time[:, None] == 0, coin[:, None] + 0 * memory, memory)
        return Choice(np.where(mode, memory[:, 0], coin).astype(int), memory)

    space = gymnasium.spaces.Box(0, 2, (3,))
    run = build("gru", lambda: Told(lambda env: {}, see=see, length=2, space=space))
    run.agent.act = act
    found = probing.probe(run, 50, 0)
    (swap,) = found["swaps"]
    assert swap["follows"] == pytest.approx(remembers, abs=0.08)
    share = max(swap["follows"], swap["keeps"])
    assert f"in {share:.0%} of these swaps, {sentence}" in words(found)


def test_a_cue_that_is_kept_in_the_last_action_is_swapped_too():
    def repeat_the_cue(inputs, legal, memory):
        return Choice(np.where(inputs[:, 0], inputs[:, 0] > 0, inputs[:, -1]).astype(int), memory)

    run = build("gru", "span", size=3, last_action=True)
    run.agent.act = repeat_the_cue
    assert [swap.follows for swap in swaps.swaps(run.problem, run.agent, 0)] == [1, 1, 1]


def test_an_agent_with_no_memory_is_refused():
    sim("corridor q L8g23 L --steps 100")
    refused(sim("corridor q L8g23 P"), "no memory", "gru")
