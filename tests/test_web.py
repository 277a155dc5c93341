"""The export, in real Chromium. Set TFJS to the path of tf.min.js from @tensorflow/tfjs 4.22.0."""

import base64
import hashlib
import json
import os
from pathlib import Path

import numpy as np
import pytest
from helpers import TASKS, build, sim
from playwright.sync_api import expect
from test_pomdp_files import TIGER

import memorylab
from core import take
from memorylab.api import Policy
from memorylab.show import export
from memorylab.tasks.pomdp.world import PomdpFile
from memorylab.training.run import Names
from memorylab.training.trainer import Trainer

EPISODE = """() => {
  const steps = [];
  for (game.begin(); !game.episode.ended; ) {
    const action = steps.length % 3 == 2 ? 1 : game.agent.action;
    const {reward} = game.episode;
    steps.push({seen: game.episode.observation(), q: game.agent.q, action, reward});
    game.step(action);
  }
  return {steps, earned: game.episode.earned, start: game.episode.start};
}"""


@pytest.mark.parametrize(
    ("agent", "task", "given"),
    [
        ("q", "L8g23", {"window": 2}),
        ("sarsa", "island", {}),
        ("sarsanet", "lag", {}),
        ("cem", "load_unload", {"layers": 4}),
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
            if agent == "cem":
                assert np.argmax(step["q"]) == policy.act(step["seen"])
            else:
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
    for piece, cell in ("robot", 0), ("gem", 3), ("obstacle", 8), ("obstacle", 9):
        page.tap(f"#pieces button:text('{piece}')")
        page.tap(f"#world [data-cell='{cell}']")
    assert page.evaluate("game.episode.observation()") == [0, 3, 9]
    expect(page.locator("#route")).to_contain_text("route: 3 steps. Shortest: 3")
    page.tap("#step")
    page.tap("#values button:text('left')")
    expect(page.locator("#caption")).to_have_text(
        "You drive. Step 2 of at most 20. Last action: left, for -0.10. Return: -0.20."
    )
    page.keyboard.press("Alt+ArrowUp")
    assert page.evaluate("game.episode.time") == 2
    page.tap("text=Hand back")
    expect(page.locator("#outcome")).to_have_text(
        "Success: it reached the goal. With your moves it earned 0.60 in 5 steps. "
        "This start allows at most 0.80."
    )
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
    export.write(run, Path("web"), 0, None)
    for text, cause in ("{", "world.json is damaged"), ("{}", "A file of this page is damaged"):
        Path("web/world.json").write_text(text)
        expect(visit(works=False).locator("#message")).to_contain_text(cause)


def test_a_gymnasium_task_gets_a_model_and_a_note_but_no_page():
    sim("gym qnet CartPole-v1 L --steps 100 --set xla=false")
    files = {
        Path(file).name: Path(file) for file in sim("gym qnet CartPole-v1 X --json").json["files"]
    }
    assert set(files) == {"agent.json", "model.json", "weights.bin"}
    assert json.loads(files["agent.json"].read_text())["levels"] == [0] * 4


def test_the_page_draws_each_outcome_by_its_probability(visit):
    export.write(build("q", "slippery3x4"), Path("web"), 0, None)
    cells = visit(Path("web")).evaluate("""() => Array.from({length: 4000}, () => {
      const episode = new Episode(game.record, game.about, 0);
      episode.step(0);
      return episode.observation()[0];
    })""")
    assert np.bincount(cells)[[4, 8, 9]] / 4000 == pytest.approx([0.8, 0.1, 0.1], abs=0.04)


# Random episodes. At each step it notes any text that is small, off the page, or cut by its box.
LEGIBLE = """() => {
  onresize();
  const flaws = new Set(), endings = new Set();
  for (let episodes = 0; episodes < 3; episodes++) {
    for (game.begin(); !game.episode.ended; ) {
      game.step(Math.floor(Math.random() * game.about.actions.length));
      const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
      for (let text; (game.episode.time < 4 || game.episode.ended) && (text = texts.nextNode()); ) {
        const range = new Range(), parent = text.parentElement;
        range.selectNode(text);
        const box = range.getBoundingClientRect();
        const small = parseFloat(getComputedStyle(parent).fontSize) < 11 || box.height < 11;
        const frame = (parent.closest("button, figure") ?? document.body).getBoundingClientRect();
        const inside = ["left", "top"].every((side) => box[side] >= frame[side] - 1)
          && ["right", "bottom"].every((side) => box[side] <= frame[side] + 1);
        if (box.width && text.data.trim() && (small || !inside)) flaws.add(text.data);
      }
    }
    endings.add(document.getElementById("outcome").textContent.split(/[:.,]/)[0]);
  }
  return [[...flaws], [...endings], document.documentElement.scrollWidth - innerWidth];
}"""
ONE_OF_EACH_KIND = {type(env): name for name, (_, env) in reversed(TASKS.items())}
OUTCOMES = {"Success", "Failure", "Out of time", "Second best", "Finished"}


@pytest.mark.parametrize("task", [*ONE_OF_EACH_KIND.values(), "cliff", "tmaze50", "file"])
def test_every_page_explains_itself_in_text_that_can_be_read(visit, task):
    run = build("q", PomdpFile(text=TIGER) if task == "file" else task, test_episodes=5)
    export.write(run, Path("web"), 0, None)
    page = visit()
    for part in "task", "standing", "sees", "pays", "remember":
        assert page.inner_text(f"#{part}").endswith((".", "?"))
    assert "The best possible average is" in page.inner_text("#standing")
    for width in 360, 1280:
        page.set_viewport_size({"width": width, "height": 740})
        flaws, endings, overhang = page.evaluate(LEGIBLE)
        assert (flaws, overhang) == ([], 0)
        assert set(endings) <= OUTCOMES
    assert page.errors == []


def test_the_trail_leads_to_the_goal_that_sends_the_robot_back(visit):
    export.write(build("q", "Tmaze_both"), Path("web"), 0, None)
    page = visit()
    for action in "forward", "forward", "turn left", "forward", "forward":
        page.tap(f"#values button:text('{action}')")
    there, back = page.evaluate("game.episode.trail")
    assert (there[-2:], back) == ([[1, 1], [0, 1]], [[2, 3]])
    expect(page.locator("#legend")).to_contain_text("a goal that has been visited")


def test_pieces_are_offered_only_if_every_layout_is_there(visit):
    export.write(build("q", "gem4x4", size=6), Path("web"), 0, None)
    assert visit().locator("#pieces button").count() == 0


def test_the_default_exports_hash_is_that_of_the_library_that_it_names(browser):
    library, code = Path(os.environ["TFJS"]), (export.PAGE / "agent.js").read_text()
    version = json.loads((library.parent.parent / "package.json").read_text())["version"]
    digest = base64.b64encode(hashlib.sha384(library.read_bytes()).digest()).decode()
    assert f"@tensorflow/tfjs@{version}/dist/tf.min.js" in code
    assert f'integrity: "sha384-{digest}"' in code
