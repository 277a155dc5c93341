"""The Python interface's pictures and studies, and the tutorial in a real kernel."""

import gymnasium
import nbformat
import pytest
from helpers import ROOT
from nbclient import NotebookClient

import memorylab


def test_the_tutorial_runs_and_shows_its_results_inline(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.delenv("MPLBACKEND")
    notebook = NotebookClient(nbformat.read(ROOT / "docs/tutorial.ipynb", 4), timeout=200).execute()
    listing, *results = [
        next(output.data for output in cell.outputs if output.output_type == "execute_result")
        for cell in notebook.cells
        if cell.cell_type == "code"
    ]
    for name in "curves", "value_map", "animate", "probe", "sweep", "report":
        assert repr(name) in listing["text/plain"]
    images = [result["text/html"].count('src="data:image/') for result in results]
    assert images == [1, 1, 1, 3, 4]
    assert "image/gif" in results[2]["text/html"]


def test_a_result_or_its_folder_will_do():
    result = memorylab.train("q", gymnasium.make("FrozenLake-v1"), steps=2000)
    assert memorylab.evaluate(result)["return"] == result["return"]
    assert [file.name for file in memorylab.value_map(result).save("out", "svg")] == ["values.svg"]
    maze = memorylab.train("q", "maze3x4", steps=2000)
    assert memorylab.evaluate(maze["run"])["return"] == maze["return"]
    assert memorylab.load(maze).act(8) == maze.policy.act(8)
    for call, cause in (
        (lambda: memorylab.curves(result, maze), "task"),
        (lambda: memorylab.curves([maze]), "a list is no run"),
        (lambda: memorylab.sweep("q", gymnasium.make("Taxi-v4")), "by their names"),
        (lambda: memorylab.sweep("q", "L8g23,chain10", vary={"delay": [3]}), "q on L8g23"),
    ):
        with pytest.raises(memorylab.Mistake, match=cause):
            call()


def test_a_users_text_stays_text_inline():
    shown = memorylab.evaluate(memorylab.train("q", "maze3x4", steps=100))
    shown.text = "<script>"
    assert shown._repr_html_() == "<pre>&lt;script&gt;</pre>"
