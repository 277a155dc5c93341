"""Real windows and real keys, on a virtual screen."""

import os
import shutil
import subprocess
import sys
import time

import pytest
from helpers import ROOT, finished, sim, spawn, until
from PIL import ImageGrab


@pytest.fixture
def screen(need, monkeypatch):
    need(shutil.which("Xvfb") and shutil.which("xdotool"), "needs Xvfb and xdotool")
    pytest.importorskip("tkinter")
    with subprocess.Popen(["Xvfb", "-displayfd", "1"], stdout=subprocess.PIPE, text=True) as server:
        monkeypatch.setenv("DISPLAY", f":{server.stdout.readline().strip()}")
        monkeypatch.delenv("MPLBACKEND")
        yield lambda: ImageGrab.grab(xdisplay=os.environ["DISPLAY"]).tobytes()
        server.terminate()


def press(title, *keys):
    search = ["xdotool", "search", "--sync", "--onlyvisible", "--name", title]
    # A search fails if another window closes meanwhile.
    window = until(
        lambda: subprocess.run(search, capture_output=True, text=True, timeout=60).stdout
    ).split()[0]
    subprocess.run(
        [
            "xdotool",
            "mousemove",
            "--window",
            window,
            "200",
            "200",
            "windowfocus",
            window,
            "sleep",
            "0.5",
            "key",
            *keys,
        ],
        check=True,
    )


def test_space_pauses_the_animation_and_q_quits(screen):
    def moving():
        before = screen()
        time.sleep(1.5)
        return screen() != before

    sim("corridor q L8g23v L --no-show")
    process = spawn("corridor q L8g23v A")
    press("MemoryLab", "space")
    until(lambda: not moving(), 20)
    press("MemoryLab", "space")
    until(moving, 20)
    press("MemoryLab", "q")
    assert finished(process)[::2] == (0, "")


def test_keyboard_play(screen):
    command = [sys.executable, ROOT / "env_swamptour.py", "Tmaze_both"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    press("Tmaze_both", "Up", "Up", "Left", "Up", "Up", "q")
    assert finished(process).out.splitlines()[-1] == "step 5: forward, reward 1, return 0.60"


def test_watching_can_be_closed_while_learning_goes_on(screen):
    process = spawn("corridor q L8g23v L --set watch=true --json")
    press("MemoryLab", "q")
    press("Learning curves", "q")
    assert finished(process).json["solved"]
