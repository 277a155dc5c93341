import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Every test works in an empty folder, with no display."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")


@pytest.fixture(scope="session")
def need():
    """Skip with the reason, except in CI, which installs everything."""

    def check(present, reason):
        if not present:
            (pytest.fail if os.environ.get("MEMORYLAB_NO_SKIPS") else pytest.skip)(reason)
        return present

    return check
