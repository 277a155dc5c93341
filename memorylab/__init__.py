"""The machinery of MemoryLab, and its Python interface: `train`, `load` and `Callback`."""

import importlib
from typing import Any

# Imported on first use, since every world imports this package and most need little of it.
HOMES = {
    "train": "api",
    "load": "api",
    "Callback": "training.callbacks",
    "Mistake": "settings.errors",
    "Failure": "settings.errors",
}
__all__ = list(HOMES)


def __getattr__(name: str) -> Any:
    if name not in HOMES:
        raise AttributeError(f"module 'memorylab' has no attribute {name!r}")
    return getattr(importlib.import_module(f"memorylab.{HOMES[name]}"), name)
