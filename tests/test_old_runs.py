"""Runs that earlier releases saved, beside the Q-values that those releases gave."""

import json
import shutil

import numpy as np
import pytest
from helpers import ROOT, checkpoint, sim

import memorylab

RECORDED = json.loads((ROOT / "tests/format1/q_values.json").read_text())


def q_values(folder, observations):
    policy = memorylab.load(folder)
    return np.array([policy.q_values(observation) for observation in observations])


@pytest.mark.parametrize("run", RECORDED)
def test_a_run_of_format_1_plays_and_goes_on_as_it_did(run):
    shutil.copytree(ROOT / "tests/format1", "moved here")
    folder, recorded = f"moved here/{run}", RECORDED[run]
    assert q_values(folder, recorded["observations"]) == pytest.approx(
        np.array(recorded["q"]), abs=1e-5
    )

    world, task, agent = run.split("/")
    line, steps = f"{world} {agent} {task} --dir 'moved here' --json", checkpoint(folder)["steps"]
    assert sim(line, "E", "--best").json["steps"] <= steps
    assert sim(line, "E", "--config", f"{folder}/settings.toml").json["steps"] == steps
    assert sim(line, "G").status == 0
    assert sim(line, "M", "--steps", 200).json["steps"] == steps + 200
    if later := recorded.get("q_after_200_more_steps"):  # an outside task begins new episodes
        assert q_values(folder, recorded["observations"]) == pytest.approx(
            np.array(later), abs=0.01
        )
