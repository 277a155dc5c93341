"""The export, in real Chromium. Set TFJS to the path of tf.min.js from @tensorflow/tfjs 4.22.0."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from helpers import TASKS, build, sim
from playwright.sync_api import expect

import memorylab
from core import take
from memorylab.api import Policy
from memorylab.show import export
from memorylab.training.run import Names
from memorylab.training.trainer import Trainer

EPISODE = """() => {
  const steps = [];
  for (game.begin(); !game.episode.ended; ) {
    const action = steps.length % 3 == 2 ? 1 : game.agent.action;
    steps.push({seen: game.episode.observation(), q: game.agent.q, action});
    game.move(action);
  }
  return {steps, earned: game.episode.earned, start: game.episode.start};
}"""


@pytest.mark.parametrize(
    ("agent", "task", "given"),
    [
        ("q", "L8g23", {"window": 2}),
        ("sarsa", "island", {}),
        ("qnet", "maze3x4", {"window": 3, "dueling": "max", "activation": "elu"}),
        ("gru", "ruin_2swamp", {"dueling": "naive"}),
        ("gru", "chain10", {"dueling": "max", "action_repeat": 2}),
        ("lstm", "tmaze10", {"dueling": None}),
    ],
)
def test_the_browser_agrees_with_python(visit, agent, task, given):
    run = build(agent, task, **given)
    Trainer(run).train(2000)
    files, _ = export.write(run, Path("web"), 0, None)
    assert sum(file.stat().st_size for file in files) < 3e6
    page, policy, env = visit(), Policy(run.agent), TASKS[task][1]
    for _ in range(3):
        played, last = page.evaluate(EPISODE), None
        policy.reset()
        for step in played["steps"]:
            assert step["q"] == pytest.approx(policy.q_values(step["seen"], last), abs=1e-4)
            last = step["action"]
        if env.starts() is not None:  # the record of the world tells the truth too
            state, earned = take(env.starts(), [played["start"]]), 0
            actions = np.repeat(
                [step["action"] for step in played["steps"]], run.settings.action_repeat
            )
            for time, action in enumerate(actions[: env.horizon]):
                state, reward, *ends = env.step(state, np.array([action]), np.array([time]))
                earned += reward[0]
            assert np.any(ends)
            assert played["earned"] == pytest.approx(earned)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.errors == []


def test_taps_place_the_pieces_and_the_robot_reaches_the_gem(visit):
    memorylab.train("qnet", "gem4x4", steps=60_000, anneal_steps=60_000)
    said = sim("gridworld qnet gem4x4 X --library", os.environ["TFJS"])
    assert "http.server" in said.out
    page = visit("agt_data/gridworld/gem4x4/qnet/web", online=False)
    for cell in (0, 3, 9):
        page.tap(f"#world [data-cell='{cell}']")
    assert page.evaluate("game.episode.observation()") == [0, 3, 9]
    expect(page.locator("#route")).to_contain_text("route: 3 steps. Shortest: 3")
    page.tap("#step")
    page.tap("#values button:text('left')")
    expect(page.locator("#caption")).to_have_text("You drive: step 2, return -0.20")
    page.tap("text=Hand back")
    expect(page.locator("#caption")).to_have_text("Ended at step 5, return 0.60")
    assert page.errors == []


def test_names_stay_text_and_missing_files_are_named(visit):
    run = build("qnet", "L8g23")
    run.names = Names("corridor", "<img src=x onerror=alert(1)>", "qnet")
    export.write(run, Path("web"), 0, None)
    assert visit().inner_text("h1") == "qnet on <img src=x onerror=alert(1)>, after 0 steps"
    Path("web/weights.bin").unlink()
    expect(visit(works=False).locator("#message")).to_contain_text("weights.bin is missing")
    expect(visit(online=False, works=False).locator("#message")).to_contain_text(
        "TensorFlow.js could not"
    )


def test_a_gymnasium_task_gets_a_model_and_a_note_but_no_page():
    sim("gym qnet CartPole-v1 L --steps 100 --set xla=false")
    files = {
        Path(file).name: Path(file) for file in sim("gym qnet CartPole-v1 X --json").json["files"]
    }
    assert set(files) == {"agent.json", "model.json", "weights.bin"}
    assert json.loads(files["agent.json"].read_text())["levels"] == [0] * 4


def test_the_page_draws_each_outcome_by_its_chance(visit):
    export.write(build("q", "slippery3x4"), Path("web"), 0, None)
    cells = visit(Path("web")).evaluate("""() => Array.from({length: 4000}, () => {
      const episode = new Episode(game.record, game.about, 0);
      episode.step(0);
      return episode.observation()[0];
    })""")
    assert np.bincount(cells)[[4, 8, 9]] / 4000 == pytest.approx([0.8, 0.1, 0.1], abs=0.04)
