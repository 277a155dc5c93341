"""The actions that an agent takes, drawn against the numbers that say most about them."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from sklearn.ensemble import ExtraTreesRegressor

from core import Array
from memorylab.grading.probe import decoding
from memorylab.grading.probe.recording import Record
from memorylab.show import canvas
from memorylab.tasks.names import Name
from memorylab.training.run import Run

MAX_ROWS, MAX_TICKS = 3000, 10


def most_telling(x: Array, y: Array) -> Array:
    """Up to two columns, by the variance of y that a forest's splits on them remove."""
    varying = np.flatnonzero(np.ptp(x, axis=0))
    if len(varying) < 2:
        return varying
    splits = min(len(varying), decoding.MAX_SPLITS)
    forest = ExtraTreesRegressor(
        decoding.TREES, min_samples_leaf=10, max_features=splits, random_state=0
    )
    forest.fit(x[:, varying], y if y.shape[1] > 1 else y[:, 0])
    return varying[np.argsort(-forest.feature_importances_, kind="stable")[:2]]


def along(axis: Axis, name: Name, values: Array, rng: np.random.Generator) -> Array:
    """Labels an axis. Values that repeat are jittered, so that their points can be told apart."""
    levels = np.unique(values)
    axis.set_label_text(name.text)
    if len(levels) <= MAX_TICKS:
        axis.set_ticks(levels, labels=[*map(name.of, levels)])
    gap = np.diff(levels).min() if len(levels) > 1 else 1
    return values + gap * rng.uniform(-0.3, 0.3, len(values))


def draw(run: Run, record: Record, names: Sequence[Name], shown: bool) -> Figure | None:
    """Of a continuous action, its first number."""
    spaces, rng = run.problem.spaces, np.random.default_rng(0)
    rows = rng.permutation(len(record.table["step"]))[:MAX_ROWS]
    x, action = record.table["observation"][rows] + spaces.lowest, record.table["action"][rows]
    if spaces.ranges:
        action = np.reshape(spaces.for_task(action), (len(x), -1))[:, 0]
    y = action[:, None] if spaces.ranges else action[:, None] == np.unique(action)
    if not len(columns := most_telling(x, y.astype(float))):
        return None
    figure, (axes,) = canvas.panels(1, shown, f"Actions against inputs: {run.title}", height=4.3)
    across = along(axes.xaxis, names[columns[0]], x[:, columns[0]], rng)
    if len(columns) > 1:
        up = along(axes.yaxis, names[columns[1]], x[:, columns[1]], rng)
    else:
        up = along(axes.yaxis, Name("step"), record.table["step"][rows], rng)
    colour(axes, across, up, action, run)
    return figure


def colour(axes: Axes, across: Array, up: Array, action: Array, run: Run) -> None:
    taken, names = np.unique(action), run.problem.action_names
    if run.problem.spaces.ranges or len(taken) > len(canvas.PALETTE):
        dots = axes.scatter(across, up, s=9, c=action, cmap="viridis", linewidths=0)
        axes.figure.colorbar(
            dots, ax=axes, label=names[0] if run.problem.spaces.ranges else "action"
        )
        return
    colours = np.array(canvas.PALETTE)[np.searchsorted(taken, action)]
    axes.scatter(
        across, up, s=9, c=colours, linewidths=0
    )  # in random order, so that none hides another
    for rank, each in enumerate(taken):
        axes.scatter([], [], color=canvas.colour(rank), label=names[each])
    axes.legend(title="action", loc="upper left", bbox_to_anchor=(1, 1))
