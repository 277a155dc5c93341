"""The machinery of MemoryLab, and its Python interface: see `dir(memorylab)`."""

import importlib
from typing import Any

# Imported on first use, since every world imports this package and most need little of it.
HOMES = {
    "train": "api",
    "load": "api",
    **dict.fromkeys(("curves", "value_map", "animate", "evaluate", "export"), "notebook"),
    **dict.fromkeys(("probe", "record", "distill", "sweep", "report"), "notebook"),
    "Callback": "training.callbacks",
    "Mistake": "settings.errors",
    "Failure": "settings.errors",
}
__all__ = list(HOMES)


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in HOMES:
        raise AttributeError(f"module 'memorylab' has no attribute {name!r}")
    return getattr(importlib.import_module(f"memorylab.{HOMES[name]}"), name)
