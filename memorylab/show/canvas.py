"""Figures, in a window or only in memory, and the look that they share."""

from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from memorylab.training import storage

# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000", "#F0E442")
BLUE, ORANGE, GREEN, PINK, RED, SKY = PALETTE[:6]
INK, GREY = "#222222", "#8A8A8A"
DASHES = ("-", "--", ":", "-.")
STYLE: dict[Any, Any] = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 11,
    "axes.titley": 1.0,  # spares a search for room
    "legend.frameon": False,
    "legend.fontsize": 9,
    "text.parse_math": False,  # a $ in a user's name is a $
}
styled = partial(matplotlib.rc_context, STYLE)


def available() -> bool:
    """matplotlib falls back to a backend with no window when there is no display."""
    from matplotlib import pyplot

    backend = matplotlib.backends.backend_registry.resolve_backend(pyplot.get_backend())
    return backend[1] is not None


def figure(size: tuple[float, float], shown: bool = False, title: str = "MemoryLab") -> Figure:
    if shown:
        from matplotlib import pyplot

        return pyplot.figure(title, figsize=size)
    made = Figure(figsize=size)
    FigureCanvasAgg(made)
    return made


def save(picture: Figure, path: Path) -> Path:
    return storage.write(path, partial(picture.savefig, format="png", dpi=100))


def show() -> None:
    """Wait until the user closes the windows."""
    from matplotlib import pyplot

    pyplot.show()


def take_keys(picture: Figure) -> None:
    """matplotlib's own shortcuts would answer the arrow keys and some letters."""
    if picture.canvas.manager and picture.canvas.manager.key_press_handler_id is not None:
        picture.canvas.mpl_disconnect(picture.canvas.manager.key_press_handler_id)


def close(picture: Figure) -> None:
    from matplotlib import pyplot

    pyplot.close(picture)


def colour(number: int) -> str:
    return PALETTE[number % len(PALETTE)]
