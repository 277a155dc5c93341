"""It starts wherever its users are, and leaves their own process as it was."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, finished, spawn
from packaging.requirements import Requirement

from memorylab.studies import workers


def python(script):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("TF_")}
    command = [sys.executable, "-c", f"import sys; sys.path.insert(0, {str(ROOT)!r})\n{script}"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize(
    ("system", "machine", "version", "wheel"),
    [
        ("linux", "x86_64", "3.14", "tensorflow-cpu"),
        ("win32", "AMD64", "3.11", "tensorflow-cpu"),
        ("linux", "aarch64", "3.12", "tensorflow"),
        ("darwin", "arm64", "3.13", "tensorflow"),
        ("darwin", "x86_64", "3.12", None),
        ("win32", "ARM64", "3.12", None),
        ("linux", "armv7l", "3.11", None),
        ("linux", "x86_64", "3.15", None),
    ],
)
def test_tensorflow_is_required_only_where_it_has_a_wheel(system, machine, version, wheel):
    lines = (ROOT / "requirements.txt").read_text().splitlines()
    here = {"sys_platform": system, "platform_machine": machine, "python_version": version}
    wanted = [Requirement(line) for line in lines if line.startswith("tensorflow")]
    assert [r.name for r in wanted if r.marker.evaluate(here)] == [wheel] * bool(wheel)


@pytest.mark.parametrize(
    ("stand_in", "words"),
    [
        ("raise ModuleNotFoundError(name='tensorflow')", "is not installed"),
        ("raise AttributeError('numpy has changed\\nand more')", "numpy has changed"),
    ],
)
def test_without_tensorflow_one_line_says_why_and_tables_still_learn(stand_in, words):
    Path("tensorflow.py").write_text(stand_in)
    environment = os.environ | {"PYTHONPATH": str(Path.cwd())}
    for process in ("L", "S --seeds 3"):
        said = finished(spawn(f"corridor gru L8g23 {process}", env=environment))
        assert (said.status, len(said.err.splitlines())) == (1, 1), said.err
        assert words in said.err
    assert not list(Path().rglob("checkpoint.npz"))
    assert finished(spawn("corridor q L8g23v L --json", env=environment)).json["solved"]


def test_run_works_in_a_jupyter_kernel():
    from jupyter_client.manager import start_new_kernel

    manager, client = start_new_kernel()
    messages = []
    cell = f"""
import gc, signal
before = gc.get_threshold(), signal.getsignal(signal.SIGTERM)
%run {ROOT / "sim_corridor.py"} q L8g23v L
%run {ROOT / "sim_corridor.py"} q L8g23v S --seeds 1
assert before == (gc.get_threshold(), signal.getsignal(signal.SIGTERM))
"""
    try:
        reply = client.execute_interactive(cell, timeout=120, output_hook=messages.append)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    printed = "".join(message["content"].get("text", "") for message in messages)
    assert reply["content"]["status"] == "ok", reply["content"]
    assert "solved    yes" in printed
    assert "1/1" in printed, printed[-900:]
    assert "Warning" not in printed


def test_windows_gets_no_more_workers_than_it_can_wait_for(monkeypatch):
    assert workers.local_workers(100) == 100
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(128), raising=False)
    assert (workers.local_workers(100), workers.local_workers(None)) == (61, 61)


@pytest.mark.parametrize(
    "how", ["raise KeyboardInterrupt", "raise ImportError from KeyboardInterrupt()"]
)
def test_ctrl_c_while_the_libraries_load(how):
    Path("numpy.py").write_text(how)
    said = finished(spawn("corridor q L8g23 L", env=os.environ | {"PYTHONPATH": str(Path.cwd())}))
    assert (said.status, said.err) == (130, "Interrupted.\n")


def test_as_a_library_it_leaves_its_host_alone():
    done = python("""
import gc, os, signal
import numpy as np, memorylab
import tensorflow as tf
def host():
    threads = tf.config.threading
    return (dict(os.environ), gc.get_threshold(), gc.get_freeze_count(), list(sys.path),
        sys.excepthook, signal.getsignal(signal.SIGINT), np.random.get_state()[1].tobytes(),
        threads.get_intra_op_parallelism_threads(), threads.get_inter_op_parallelism_threads())
import gymnasium
before = host()
memorylab.train("qnet", "CartPole-v1", steps=200, xla=False, test_episodes=2)
assert host() == before, [(a, b) for a, b in zip(before, host()) if a != b]
""")
    assert done.stdout == ""


def test_tensorboard_needs_no_tensorflow():
    script = "import memorylab; memorylab.train('q', 'L8g23', steps=100, tensorboard=True)\n"
    assert python(script + "assert 'tensorflow' not in sys.modules").stderr == ""


def test_an_edited_copy_of_a_script_is_obeyed():
    text = (ROOT / "sim_corridor.py").read_text()
    Path("mine.py").write_text(text.replace('"copies": 10', '"copies": 7'))
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    for process in (["L"], ["S", "--seeds", "1"]):
        command = [sys.executable, "mine.py", "q", "L8g23", *process, "--steps", "10", "--json"]
        assert '"steps": 14,' in subprocess.check_output(command, text=True, env=environment)
