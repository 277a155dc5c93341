"""Pictures of a state machine, and of the return that each number of states allows."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Circle
from matplotlib.textpath import TextToPath
from matplotlib.ticker import MaxNLocator

from core import Array
from memorylab.show import canvas
from memorylab.show.canvas import BLUE, GREY, INK, ORANGE
from memorylab.show.graph_layout import Board, positions
from memorylab.show.machine_text import Worded

FONT, LINE = 10, 0.175  # points; inches
MAX_LINES, MAX_LETTERS = 4, 44  # on an arrow; longer rules go in a table beside the graph
TABLE_LETTERS = 80
COLOURS = BLUE, canvas.RED, "#007A59", "#A6497F", "#8A6100", INK  # of actions, dark enough for text


class Edge(NamedTuple):
    source: int
    target: int | None  # None ends the episode
    lines: list[str]
    colour: str


def size_of(lines: Sequence[str], font: float = FONT) -> complex:
    measure, style = TextToPath().get_text_width_height_descent, FontProperties(size=font)
    width = max((measure(line, style, False)[0] for line in lines), default=0) / 72
    return complex(width, LINE * len(lines) * font / FONT)


def edges_of(worded: Worded) -> tuple[list[Edge], bool]:
    """An edge for each pair of states, and whether their labels hold the rules themselves."""
    grouped: dict[tuple[int, int | None], list[int]] = {}
    for state, rules in enumerate(worded.machine):
        for index, rule in enumerate(rules):
            target = None if worded.ends(state, index) else rule.to
            grouped.setdefault((state, target), []).append(index)
    edges = []
    for (state, target), indices in grouped.items():
        rules, is_ordered = (
            [worded.machine[state][i] for i in indices],
            state in worded.usage.ordered,
        )
        lines = [
            f"{index + 1}. " * is_ordered + f"{worded.when(state, rule)} → {worded.action(rule)}"
            for index, rule in zip(indices, rules, strict=True)
        ]
        action, *others = {rule.action for rule in rules}
        edges.append(Edge(state, target, lines, INK if others else COLOURS[action % len(COLOURS)]))
    if all(len(e.lines) <= MAX_LINES and max(map(len, e.lines)) <= MAX_LETTERS for e in edges):
        return edges, True
    counted = (f"{len(edge.lines)} rule{'s' * (len(edge.lines) > 1)}" for edge in edges)
    return [e._replace(lines=[n], colour=INK) for e, n in zip(edges, counted, strict=True)], False


def draw_arrow(axes: Axes, curve: Array, colour: str, head: str = "-|>") -> None:
    axes.plot(curve.real[:-1], curve.imag[:-1], color=colour, linewidth=1.3, zorder=1)
    tip, tail = ((z.real, z.imag) for z in curve[[-1, -min(4, len(curve))]])
    style = {"arrowstyle": head, "color": colour, "mutation_scale": 16, "shrinkA": 0, "shrinkB": 0}
    axes.annotate("", tip, tail, arrowprops=style | {"linewidth": 1.3}, zorder=1)


def write(axes: Axes, place: complex, lines: Sequence[str], **style: Any) -> None:
    usual: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": FONT, "color": INK}
    axes.text(place.real, place.imag, "\n".join(lines), zorder=3, **usual | style)


def draw_graph(axes: Axes, worded: Worded, edges: list[Edge]) -> tuple[complex, complex]:
    """Returns its corners."""
    n = len(worded.machine)
    inside = [worded.meanings(state) for state in range(n)]
    radius = max(abs(size_of(["00", *lines], FONT - 1)) for lines in inside) / 2 + 0.12
    between = [edge for edge in edges if edge.target not in (None, edge.source)]
    pairs: Any = [edge[:2] for edge in between]
    spacing = 2 * radius + 0.8 + max((size_of(edge.lines).real for edge in between), default=0)
    board = Board(spacing * positions(n, pairs), radius)

    curves = [board.arrow(a, b, is_mutual=(b, a) in pairs) for a, b in pairs]
    drawn = [(e, c, board.label(c, size_of(e.lines))) for e, c in zip(between, curves, strict=True)]
    for edge in edges:
        if edge not in between:
            is_loop = edge.target is not None
            stub = board.stub(edge.source, size_of(edge.lines), is_loop, 1j if is_loop else -1j)
            drawn.append((edge, *stub))
    for edge, curve, place in drawn:
        draw_arrow(
            axes,
            curve,
            edge.colour,
            "-|>" if edge.target is not None else "|-|,widthA=0,widthB=0.4",
        )
        backing = {"boxstyle": "round,pad=0.15", "facecolor": "white", "linewidth": 0}
        write(axes, place, edge.lines, color=edge.colour, bbox=backing)

    curve, place = board.stub(0, size_of(["start"]), False, -1)
    draw_arrow(axes, curve[::-1], GREY)
    write(axes, place, ["start"])
    for state, (centre, lines) in enumerate(zip(board.nodes, inside, strict=True)):
        axes.add_patch(Circle((centre.real, centre.imag), radius, fc="#EEF3F7", ec=INK, zorder=2))
        below = size_of(lines, FONT - 1).imag * 1j
        write(axes, centre + below / 2, [str(state)], fontweight="bold", fontsize=FONT + 1)
        write(axes, centre - 0.5j * LINE, lines, fontsize=FONT - 1)
    return board.bounds()


def diagram(worded: Worded, title: str, shown: bool) -> Figure:
    figure = canvas.figure((1, 1), shown, "The state machine")
    axes = figure.add_axes((0, 0, 1, 1), aspect="equal")
    axes.set_axis_off()
    edges, are_labelled = edges_of(worded)
    low, high = draw_graph(axes, worded, edges)
    notes = ["An arrow reads: what it sees → what it does."] * are_labelled
    if not are_labelled:
        wrap = textwrap.TextWrapper(TABLE_LETTERS, subsequent_indent="        ", max_lines=4).wrap
        lines = [part for line in worded.lines() for part in wrap(line)]
        size, middle = size_of(lines), (low.imag + high.imag) / 2
        write(axes, complex(high.real + 0.5, middle), lines, ha="left")
        half = max(size.imag, (high - low).imag) / 2
        low, high = (
            complex(low.real, middle - half),
            complex(high.real + 0.5 + size.real, middle + half),
        )
    notes += ["A bar ends the episode."] * any(edge.target is None for edge in edges)
    notes += ["The first rule that holds is followed."] * bool(
        worded.usage.ordered or not are_labelled
    )
    captions = title.splitlines(), [" ".join(notes)]
    width = max((high - low).real, *(size_of(lines, FONT + 2).real for lines in captions)) + 0.6
    middle = (low.real + high.real) / 2
    write(axes, complex(middle, high.imag + 0.5), captions[0], fontsize=FONT + 2)
    write(axes, complex(middle, low.imag - 0.35), captions[1], color="#555555")
    axes.set(xlim=(middle - width / 2, middle + width / 2), ylim=(low.imag - 0.6, high.imag + 0.9))
    figure.set_size_inches(width, (high - low).imag + 1.5)
    return figure


def returns(curve: Mapping[int, float], agent: float, title: str, shown: bool) -> Figure:
    figure, (axes,) = canvas.panels(1, shown, f"Return against states: {title}")
    axes.plot(list(curve), list(curve.values()), "o-", color=BLUE, label="the best machine found")
    axes.axhline(agent, color=ORANGE, linestyle="--", label="the agent")
    axes.set(xlabel="states", ylabel="return")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    canvas.legend_below(figure)
    return figure
