"""P: what a probe has found, as text, pictures and arrays."""

import io
import math
import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.decomposition import PCA

from core import Array
from memorylab.grading.probe import Findings
from memorylab.grading.probe.decoding import Scores
from memorylab.grading.probe.recording import FACT, Record
from memorylab.grading.probe.swaps import Play, Swap
from memorylab.show import canvas
from memorylab.show.canvas import BLUE, GREEN, GREY, INK, ORANGE
from memorylab.show.display import Display, columns
from memorylab.training.run import Run

MOST_PANELS, MOST_COLUMNS, MOST_PATHS = 9, 10, 60
FEW_DISTINCT = 100
LINES: dict[str, dict[str, Any]] = {
    "memory": {"color": BLUE, "linewidth": 2.5, "label": "the memory"},
    "untrained": {"color": GREEN, "linestyle": "-.", "label": "an untrained memory"},
    "observation": {"color": ORANGE, "linestyle": "--", "label": "the observation alone"},
    "chance": {"color": INK, "linestyle": ":", "linewidth": 1, "label": "chance"},
}
MEASURES = {"accuracy": "share guessed right", "r2": "variance explained (R²)"}


def draw_scores(axes: Axes, name: str, scores: Scores) -> None:
    steps = np.flatnonzero(scores.varies)
    for source, style in LINES.items():
        marker = "o" if source == "memory" and len(steps) < 30 else None
        axes.plot(steps, scores.of[source][steps], marker=marker, **style)
    axes.set(title=name, xlabel="step", ylabel=MEASURES[scores.measure], ylim=(-0.05, 1.05))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))


def decoders(run: Run, found: Findings, shown: bool) -> Figure:
    names = found.telling()[:MOST_PANELS]
    figure, panels = canvas.panels(len(names), shown, f"What a linear decoder reads: {run.title}")
    for axes, name in zip(panels, names, strict=True):
        draw_scores(axes, name, found.facts[name])
    canvas.legend_below(figure)
    return figure


def draw_paths(axes: Axes, record: Record, name: str | None) -> None:
    """Each episode's memory, along the two directions in which memories differ most."""
    table = record.as_arrays(MOST_PATHS)
    memory, episode = np.pad(table["memory"], ((0, 0), (0, 1))), table["episode"]
    with np.errstate(invalid="ignore"):  # a memory that never changes has no variance to share out
        points = PCA(2, random_state=0).fit_transform(np.vstack([memory, memory]))[: len(memory)]
    for number in np.unique(episode):
        axes.plot(*points[episode == number].T, color=GREY, linewidth=0.6, alpha=0.35, zorder=1)
    first = points[table["step"] == 0].T
    axes.plot(*first, "s", markersize=10, mfc="none", mec=INK, label="step 0", zorder=3)
    fact = table[FACT + name] if name else np.zeros(len(points))
    x, y = points.T
    values = fact.reshape(len(points), -1)[:, 0]
    if len(levels := np.unique(values[np.isfinite(values)])) > 6:
        dots = axes.scatter(x, y, s=14, c=values, cmap="viridis")
        axes.figure.colorbar(dots, ax=axes, label=name)
    elif name:
        for number, level in enumerate(levels):  # rings inside rings, where points coincide
            style: Any = {"color": canvas.colour(number), "label": f"{level:.3g}"}
            here = values == level
            axes.scatter(x[here], y[here], s=14 + 22 * (len(levels) - number), **style)
    axes.set(xlabel="first principal component", ylabel="second principal component")
    axes.set_title(f"The memory's paths{f', by {name}' * bool(name)}{'[0]' * (fact.ndim > 1)}")
    axes.legend(ncols=4, loc="upper center", bbox_to_anchor=(0.5, -0.2), columnspacing=0.8)


def draw_swaps(axes: Axes, swaps: list[Swap]) -> None:
    follows, keeps = np.array([(swap.follows, swap.keeps) for swap in swaps]).T
    steps = [str(swap.step) for swap in swaps]
    axes.bar(steps, follows, color=BLUE, label="as the other")
    axes.bar(steps, keeps, bottom=follows, color=ORANGE, label="as before")
    axes.bar(steps, 1 - follows - keeps, bottom=follows + keeps, color="#CCCCCC", label="neither")
    axes.set(
        title="With another episode's memory, it plays", ylabel="share of episodes", ylim=(0, 1)
    )
    axes.set_xlabel("step after which memories are swapped")
    axes.legend(ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.2), columnspacing=0.8)


def belief_gap(true: Array, decoded: Array) -> float:
    """The mean share of chance that would have to move: the total variation distance."""
    return float(np.abs(true - decoded).sum(1).mean() / 2)


def draw_belief(axes: Axes, names: Any, true: Array, decoded: Array) -> None:
    shown, what = (slice(1), names[0]) if len(names) == 2 else (slice(None), "each state")
    axes.plot([0, 1], [0, 1], "--", color=INK, linewidth=1, label="equal")
    axes.scatter(
        true[:, shown], decoded[:, shown], s=16, c=BLUE, alpha=0.4, linewidths=0, label="a moment"
    )
    axes.set(title=f"The chance of {what}", xlabel="true belief", ylabel="decoded from the memory")
    axes.legend(ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.2))


def inside(run: Run, found: Findings, shown: bool) -> Figure:
    swaps = [swap for swap in found.swaps if swap.pairs]
    count = 1 + bool(swaps) + bool(found.belief)
    figure, panels = canvas.panels(count, shown, f"Inside the memory: {run.title}", height=4.3)
    draw_paths(panels[0], found.record, next(iter(found.telling()), None))
    if swaps:
        draw_swaps(panels[1], swaps)
    if found.belief:
        draw_belief(panels[-1], run.problem.world.env.unknown()[1], *found.belief)
    return figure


def scores_text(found: Findings) -> list[str]:
    record, telling = found.record, found.telling()
    parts = [
        f"Linear decoders were fitted to half of {record.episodes:,} episodes, and scored on the "
        "rest. Half of all episodes had a few random actions."
    ]
    for name in telling[:MOST_PANELS]:
        scores = found.facts[name]
        steps = np.flatnonzero(scores.varies)
        steps = steps[np.unique(np.linspace(0, len(steps) - 1, MOST_COLUMNS).round().astype(int))]
        lines = [
            [f"  {source}", *(f"{scores.of[source][t]:z.2f}" for t in steps)] for source in LINES
        ]
        heading = ["  at step", *map(str, steps)]
        parts.append(f"{name}: {MEASURES[scores.measure]}\n{columns([heading, *lines])}")
    notes = {
        "Only in --json and the arrays": telling[MOST_PANELS:],
        "The same in all episodes at each step": [n for n in found.facts if n not in telling],
        "Left out, as they have too many numbers": record.left_out,
    }
    parts += [f"{why}: {', '.join(names)}." for why, names in notes.items() if names]
    if not found.facts:
        parts.append(
            "There is no fact to decode: a Gymnasium task gives them as numbers in `info`."
        )
    if telling and record.distinct < min(FEW_DISTINCT, record.episodes / 2):
        parts.append(
            f"Only {record.distinct} of the episodes differ. Among so few, any trace can be "
            "decoded, so it takes the swaps to show that the agent uses a fact."
        )
    return parts


def example_text(run: Run, swap: Swap) -> str:
    assert swap.example
    own, other, swapped = swap.example
    names = [n for n in own.facts if n in other.facts and own.facts[n].size == 1]
    differ = [name for name in names if own.facts[name] != other.facts[name]][:3]

    def who(play: Play, otherwise: str) -> str:
        return " ".join(f"{name}={play.facts[name].item():g}" for name in differ) or otherwise

    def did(play: Play) -> str:
        actions = play.actions[swap.step + 1 :].tolist()
        named = [run.problem.action_names[action] for action in actions[-6:]]
        return ", ".join(["..."] * (len(actions) > 6) + named)

    return (
        f"For example, after step {swap.step} an episode ({who(own, 'A')}) went: {did(own)}. With "
        f"the memory of another ({who(other, 'B')}) it went as that one did: {did(swapped)}."
    )


def swaps_text(run: Run, swaps: list[Swap]) -> list[str]:
    if not swaps:
        return [
            "No memories were swapped. That takes episodes of several steps, two instances of the "
            "task, and a task that repeats for a seed."
        ]
    if not any(swap.pairs for swap in swaps):
        return ["With no random actions all episodes are played alike, so a swap shows nothing."]
    lines = [["  after step", "episodes", "as the other", "as before", "return", "with the swap"]]
    for swap in swaps:
        shares = (f"{share:.0%}" if swap.pairs else "-" for share in (swap.follows, swap.keeps))
        returns = (f"{earned:z.3f}" for earned in (swap.before, swap.after))
        lines.append([f"  {swap.step}", str(swap.pairs), *shares, *returns])
    heading = "Pairs of episodes swapped memories. Those that had played differently then played:"
    examples = [swap for swap in swaps if swap.example and not run.problem.spaces.ranges]
    return [f"{heading}\n{columns(lines)}", *(example_text(run, swap) for swap in examples[-1:])]


def known(value: float) -> float | None:
    return None if math.isnan(value) else value


def display(run: Run, found: Findings, shown: bool = False) -> Display:
    parts = [run.title, *scores_text(found), *swaps_text(run, found.swaps)]
    gap = found.belief and belief_gap(*found.belief)
    if gap is not None:
        parts.append(
            f"The belief decoded from the memory is off the true one by {gap:.3f} on average."
        )
    text = "\n\n".join(part if "\n" in part else textwrap.fill(part, 100) for part in parts)
    with canvas.styled():
        figures = {"probe": decoders(run, found, shown)} if found.telling() else {}
        figures["probe_inside"] = inside(run, found, shown)
    np.savez(arrays := io.BytesIO(), **found.record.as_arrays())  # type: ignore[arg-type]
    facts = {
        name: {"measure": scores.measure}
        | {k: [*map(known, v.tolist())] for k, v in scores.of.items()}
        for name, scores in found.facts.items()
    }
    swaps = [
        {"step": s.step, "episodes": s.pairs, "follows": known(s.follows), "keeps": known(s.keeps)}
        | {"return": s.before, "swapped_return": s.after}
        for s in found.swaps
    ]
    data = {"probe.npz": arrays.getvalue()}
    return Display(text, figures, data, facts=facts, swaps=swaps, belief_error=gap)
