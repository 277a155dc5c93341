"""S, in local processes and on a real Dask cluster."""

import csv
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, checkpoint, finished, same, sim, spawn, until

from memorylab.studies.figures import Measure
from memorylab.training import storage

TRAPS = """
import os
import agt_q

class Agent(agt_q.Agent):
    def update(self, move, steps):
        if self.settings.gamma == 0.1:
            raise ZeroDivisionError("=a bug")
        if self.settings.gamma == 0.2:
            os._exit(9)
        return super().update(move, steps)
"""


def kept():
    return {
        file: file.stat().st_mtime_ns
        for file in Path().glob("agt_data/*/sweeps/*/seed*/result.json")
    }


def test_a_seed_gives_the_same_in_a_sweep_as_alone():
    result = sim("corridor q,gru L8g23 S --seeds 2 --steps 2000 --jobs 1 --json").json
    assert {"runs.csv", "success.png"} < {Path(file).name for file in result["files"]}
    assert [run["solved"] for run in result["runs"]] == [False, False, True, True]
    for run in result["runs"][1::2]:
        alone = sim(f"corridor {run['agent']} L8g23 L --seed 1 --steps 2000 --json").json
        assert same(checkpoint(run["run"])["weights"], checkpoint(alone["run"])["weights"])
        assert run["solved_at"] == alone["solved_at"]


def test_vary_and_never_a_stale_result():
    line = "corridor q L8g23 S --seeds 2 --steps 2000 --vary window=1,3 --json"
    result = sim(line).json
    with open(result["files"][0]) as table:
        rows = [(row["window"], row["return"]) for row in csv.DictReader(table)]
    assert rows == [("1", "0.5")] * 2 + [("3", "1.0")] * 2
    before = kept()
    assert sim(line).json == result
    assert kept() == before
    assert {run["return"] for run in sim(line, "--set", "hide_after=none").json["runs"]} == {1}


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_an_interrupted_sweep_picks_up_the_rest():
    line = "corridor q L8g23 S --seeds 12 --jobs 1 --json"
    process = spawn(line)
    until(kept)
    process.send_signal(signal.SIGINT)
    assert finished(process).status == 130
    before = kept()
    assert 0 < len(before) < 12
    assert len(sim(line).json["runs"]) == 12
    assert before.items() <= kept().items()


def test_failing_runs_are_reported_and_lose_no_others():
    Path("agt_traps.py").write_text(TRAPS)
    said = finished(
        spawn("corridor traps L8g23v S --seeds 1 --steps 2000 --vary gamma=0.1,0.2,0.9")
    )
    assert said.status == 1
    assert "ZeroDivisionError" in said.err
    assert "2 of 3 runs failed" in said.err
    assert len(kept()) == 1
    assert "1/1" in said.out


def test_a_task_with_no_threshold_is_not_called_unsolved():
    out = sim("gym q Blackjack-v1 S --seeds 2 --steps 100 --jobs 1 --set test_episodes=5").out
    assert "unknown" in out
    curve = {"solved": None, "error": None}
    rows = [curve | {"curve": [(0, None, 0), (9, None, earned)]} for earned in (1, 3)]
    assert Measure([rows]).at(np.array([99]), rows).ravel() == pytest.approx(
        [2, -10.706, 14.706], abs=1e-3
    )


def test_text_in_a_csv_stays_text():
    assert storage.as_csv(["a", "b"], [{"a": "=1+1", "b": -1.5}]) == b"a,b\n'=1+1,-1.5\n"


def test_a_setting_varied_twice_gets_all_its_values():
    line = "corridor q L8g23 S --seeds 1 --steps 10 --vary gamma=0.5,0.50 --vary GAMMA=0.7 --json"
    assert [run["varied"]["gamma"] for run in sim(line).json["runs"]] == ["0.5", "0.7"]


TASK = """
import gymnasium
from helper import make
gymnasium.register("Mine-v0", make)
"""
HELPER = """
import gymnasium
def make():
    lake = gymnasium.make("FrozenLake-v1", max_episode_steps=1)
    bonus = int(open("bonus.txt").read())
    return gymnasium.wrappers.TransformReward(lake, lambda reward: {pay} + bonus)
"""


def earns(pay, bonus, *folders, options=""):
    """What a sweep reports once the files say this, and whether it ran anything."""
    for folder in (Path(), *folders):
        for name, text in {
            "mine.py": TASK,
            "helper.py": HELPER.format(pay=pay),
            "bonus.txt": str(bonus),
        }.items():
            (folder / name).write_text(text)
    line = f"gym q mine:Mine-v0 S --seeds 1 --steps 50 --set test_episodes=2 --json {options}"
    said = finished(spawn(line))
    return said.json["runs"][0]["return"], "already done" not in said.err


def test_an_edit_to_any_file_that_a_run_read_makes_new_runs():
    results = [earns(*files) for files in [(1, 0), (10, 0), (10, 5), (1, 0)]]
    assert results == [(1, True), (10, True), (15, True), (1, False)]


class Cluster:
    """A real scheduler and its workers, on this machine alone, with a disk of their own."""

    def __init__(self, disk):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.address, self.disk, self.processes = f"tcp://127.0.0.1:{port}", disk, []
        disk.mkdir()
        self.dask("scheduler", "--port", str(port))

    def dask(self, *words):
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *words, *local]
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        self.processes.append(
            subprocess.Popen(command, cwd=self.disk, env=environment, stderr=subprocess.DEVNULL)
        )

    def add_workers(self, n):
        from distributed import Client

        for _ in range(n):
            self.dask("worker", self.address, "--nthreads", "1", "--no-nanny")
        with Client(self.address, timeout=60) as client:
            client.wait_for_workers(n, timeout=60)

    def sweep(self, seeds):
        self.processes.append(
            spawn(f"corridor q L8g23v S --seeds {seeds} --json --cluster {self.address}")
        )
        return self.processes[-1]


@pytest.fixture
def cluster(tmp_path):
    yield (made := Cluster(tmp_path / "another disk"))
    for process in made.processes:
        process.kill()
        process.wait()


def test_a_cluster_finishes_although_a_worker_dies(cluster):
    cluster.add_workers(2)
    sweep = cluster.sweep(12)
    until(kept)
    cluster.processes[1].kill()
    assert len(kept()) < 12
    runs = finished(sweep).json["runs"]
    assert [run["solved"] for run in runs] == [True] * 12
    assert not list(cluster.disk.glob("agt_data"))
    alone = sim("corridor q L8g23v L --seed 11 --json").json
    assert same(checkpoint(runs[11]["run"])["weights"], checkpoint(alone["run"])["weights"])
    card = spawn(f"recall q lag R --set window=3 --steps 4000 --json --cluster {cluster.address}")
    assert finished(card).json["card"] == {"q": {"lag": 2}}


def test_a_worker_outlives_an_edit_and_a_lost_scheduler_is_named(cluster):
    cluster.add_workers(1)
    options = f"--cluster {cluster.address}"
    assert [earns(pay, 0, cluster.disk, options=options)[0] for pay in (1, 20)] == [1, 20]
    before, sweep = len(kept()), cluster.sweep(200)
    until(lambda: len(kept()) > before)
    cluster.processes[0].kill()
    said = finished(sweep)
    assert (said.status, len(said.err.splitlines())) == (1, 1), said.err
    assert "scheduler" in said.err
