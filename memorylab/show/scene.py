"""One moment of play on a figure: the world, the agent's view, its Q-values and its memory."""

from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from core import Array, Picture
from memorylab.show.canvas import BLUE, GREY, ORANGE
from memorylab.show.drawing import Board
from memorylab.training.run import Run

SIZE = (9, 5.4)
MOST_BARS = 12
MOST_UNITS = 128


class Moment(NamedTuple):
    world: Picture | Array | None
    view: Picture
    episode: int
    step: int
    earned: float
    q: Array | None
    action: int | None  # None once the episode has ended
    memories: list[Array]  # one for each step so far


class Scene:
    def __init__(self, figure: Figure, run: Run, title: str) -> None:
        self.figure, self.horizon = figure, run.problem.horizon
        grid = figure.add_gridspec(2, 2, height_ratios=(1.3, 1), hspace=0.42, wspace=0.3)
        figure.subplots_adjust(0.12, 0.1, 0.95, 0.8)
        figure.suptitle(title, size=14, weight="bold")
        self.caption = figure.text(0.5, 0.885, "", ha="center", size=12)
        self.world = Board(figure.add_subplot(grid[0, 0]), "The world")
        self.view = Board(figure.add_subplot(grid[0, 1]), "What the agent sees")

        names = run.problem.action_names[:MOST_BARS]
        self.values = figure.add_subplot(
            grid[1, 0], title="Q-values", xlabel="discounted return expected"
        )
        self.bars = self.values.barh(range(len(names)), 0, tick_label=names)
        self.numbers = [
            self.values.text(0, row, "", va="center", size=9) for row in range(len(names))
        ]
        self.values.invert_yaxis()
        self.values.axvline(0, color=GREY, linewidth=0.8)
        self.low, self.high, self.span = 0.0, 0.0, 0

        self.memory = figure.add_subplot(grid[1, 1], title="Memory (blue below 0, red above)")
        self.trace = self.memory.imshow(
            [[np.nan]], "RdBu_r", vmin=-1, vmax=1, aspect="auto", interpolation="nearest"
        )
        self.memory.set(xlabel="step", ylabel="unit")
        self.memory.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        if not run.agent.memory_size:
            self.memory.set_axis_off()
            self.memory.set_title("Memory")
            note = f"{run.names.agent} has none"
            self.memory.text(
                0.5, 0.5, note, ha="center", color=GREY, transform=self.memory.transAxes
            )

    def moving(self) -> list[Artist]:
        """All that `show` changes, as long as the axes keep their limits."""
        boards = self.world.artists() + self.view.artists()
        return [*boards, *self.bars, *self.numbers, self.trace, self.caption]

    def set_visible(self, visible: bool) -> None:
        for artist in self.moving():
            artist.set_visible(visible)

    def limits(self) -> list[tuple[float, ...]]:
        return [(*axes.get_xlim(), *axes.get_ylim()) for axes in self.figure.axes]

    def show(self, moment: Moment) -> None:
        state = "ended at step" if moment.action is None else "step"
        self.caption.set_text(
            f"episode {moment.episode}   {state} {moment.step}   return {moment.earned:.2f}"
        )
        self.world.show(
            Picture([" "], labels=[(0, 0, "no picture")]) if moment.world is None else moment.world
        )
        self.view.show(moment.view)
        if moment.q is not None:
            self.show_values(moment.q[:MOST_BARS] * (moment.action is not None), moment.action)
        if moment.memories[0].size:
            self.show_memory(np.array(moment.memories).T)

    def show_values(self, q: Array, action: int | None) -> None:
        # The axis only grows, and by leaps, so that bars compare from one step to the next.
        if q.min() < self.low or q.max() > self.high or self.low == self.high:
            self.low, self.high = min(self.low, 1.5 * q.min()), max(self.high, 1.5 * q.max(), 1.1)
            self.values.set_xlim(self.low, self.high + 0.15 * (self.high - self.low))
        for row, (bar, number) in enumerate(zip(self.bars, self.numbers, strict=True)):
            bar.set(width=q[row], color=ORANGE if row == action else BLUE)
            text = f" {round(float(q[row]), 2) + 0.0:.2f}"
            number.set(x=max(q[row], 0), text="" if action is None else text)

    def show_memory(self, trace: Array) -> None:
        units, steps = trace.shape
        self.span = min(self.horizon, max(self.span, 32, 1 << (steps - 1).bit_length()))
        # A long memory is often a faint one, so the colours stretch to fit.
        size = max(float(np.abs(trace).max()), 1e-6)
        self.trace.set(data=trace / size, extent=(-0.5, steps - 0.5, units - 0.5, -0.5))
        self.memory.set_xlim(-0.5, self.span - 0.5)
