"""The manual's commands and examples, on small budgets, and the installed wheel."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from helpers import ROOT, TABLES

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"```(sh|python|toml)\n(.*?)```", re.S)
# One process runs them all, so that TensorFlow loads once.
RUNNER = """
import runpy, sys
for script, *words in {commands!r}:
    sys.argv = [script, *words]
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as end:
        assert not end.code, sys.argv
"""


def shortened(line):
    script, agents, task, process, *options = shlex.split(line)[1:]
    options = [re.sub(r"^(delay=\d+,\d+),.*", r"\1", option) for option in options]
    if process in "LMSR":
        options += ["--steps", "300", "--set=eval_episodes=5", "--set=test_episodes=5"]
        options += ["--set=xla=false"] * (not set(agents.split(",")) & {*TABLES, "cem"})
    options += ["--seeds", "1", "--jobs", "1"] * (process in "SR")
    options += {"A": ["--episodes", "1"], "P": ["--episodes", "50"]}.get(process, [])
    return [script, agents, "lag" if task == "all" else task.split(",")[-1], process, *options]


def test_the_manual_works_as_written():
    for file in ROOT.glob("*.py"):
        shutil.copy(file, ".")
    for folder in ("memorylab", "docs"):
        shutil.copytree(ROOT / folder, folder)
    commands = []
    for language, text in BLOCK.findall("".join(page.read_text("utf-8") for page in PAGES)):
        if language == "sh":
            commands += map(shortened, re.findall(r"python sim_.*", text))
        elif named := re.match(r"# (in )?(\S+\.\w+)\n", text):
            if named[1]:  # a line for the end of a TaskType
                end = "\n\nregister(TaskType)"
                text = Path(named[2]).read_text().replace(end, text + end)
            Path(named[2]).write_text(text)
        else:
            Path(name := f"example{len(commands)}.py").write_text(text)
            commands.append([name])
    assert commands
    done = subprocess.run(
        [sys.executable, "-c", RUNNER.format(commands=commands)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r'(?:\]\(|src=")([^)":#]+)[)"#]', page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_wheel_runs_from_another_folder(tmp_path):
    from hatchling.builders.wheel import WheelBuilder

    with contextlib.chdir(ROOT):
        (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall("site")
    (scripts,) = Path("site").glob("*.dist-info/entry_points.txt")
    assert "sim_corridor = sim_corridor:main" in scripts.read_text()
    for process in "LX":
        command = [
            sys.executable,
            "-c",
            "import sim_corridor; sim_corridor.main()",
            "q",
            "L8g23v",
            process,
        ]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": "site"}, check=True)
    assert Path("agt_data/corridor/L8g23v/q/web/page.js").exists()
