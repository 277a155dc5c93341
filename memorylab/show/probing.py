"""P: what a probe has found, as text, pictures and arrays."""

import io
import itertools
import math
import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.decomposition import PCA

from core import Array, take
from memorylab.grading.probe import Findings
from memorylab.grading.probe.dynamics import Dynamics
from memorylab.grading.probe.recording import Record
from memorylab.grading.probe.scoring import Scores
from memorylab.grading.probe.swaps import Swap, Trajectory
from memorylab.show import canvas, probe_actions
from memorylab.show.canvas import BLUE, GREEN, GREY, INK, ORANGE
from memorylab.show.display import Display, columns
from memorylab.tasks.names import Name
from memorylab.training.run import Run

MAX_PANELS, MAX_COLUMNS, MAX_PATHS = 9, 10, 60
MAX_COLOURS, MAX_RANGES, MAX_ACTIONS = 6, 5, 6
FEW_DISTINCT, MAX_HELD = 100, 4
LINES: dict[str, dict[str, Any]] = {
    "memory": {"color": BLUE, "linewidth": 2.5, "label": "the memory"},
    "untrained": {"color": GREEN, "linestyle": "-.", "label": "an untrained memory"},
    "observation": {"color": ORANGE, "linestyle": "--", "label": "the observation alone"},
    "chance": {"color": INK, "linestyle": ":", "linewidth": 1, "label": "chance"},
}
MEASURES = {"accuracy": "accuracy", "r2": "variance explained (R²)"}
POINTS: dict[str, dict[str, Any]] = {
    "stable": {"marker": "*", "markersize": 15, "mfc": INK, "label": "stable point"},
    "unstable": {"marker": "X", "markersize": 11, "mfc": canvas.RED, "label": "unstable point"},
    "slow": {"marker": "D", "markersize": 7, "mfc": canvas.PINK, "label": "slow point"},
}
OUTCOMES = {
    "follows": "as the other had",
    "keeps": "as before",
    "neither": "neither as the other had nor as before",
}


def label(value: Any) -> str:
    """Integers in full, since rounding could make two look alike."""
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def draw_scores(axes: Axes, name: str, scores: Scores) -> None:
    steps = scores.steps
    for source, style in LINES.items():
        marker = "." if len(steps) < 30 else None  # one step alone makes no line
        axes.plot(steps, scores.of[source][steps], marker=marker, **style)
    if len(adds := np.flatnonzero(scores.adds)):
        gap = scores.of["observation"][adds], scores.of["memory"][adds]
        width = min(6, 120 / len(steps))
        axes.vlines(adds, *gap, color=BLUE, alpha=0.2, linewidth=width, label="what memory adds")
    axes.set(title=name, xlabel="step", ylabel=MEASURES[scores.measure], ylim=(-0.05, 1.05))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))


def decoders(run: Run, found: Findings, shown: bool) -> Figure:
    names = found.ranked()[:MAX_PANELS]
    figure, panels = canvas.panels(len(names), shown, f"Linear probes: {run.title}")
    for axes, name in zip(panels, names, strict=True):
        draw_scores(axes, name, found.facts[name])
    canvas.legend_below(figure)
    return figure


def colour_points(axes: Axes, points: Array, values: Array, name: str) -> None:
    """By the rank of each value, which suits text and numbers of any size."""
    levels, ranks = np.unique(values, return_inverse=True)
    if len(levels) > MAX_COLOURS:
        dots = axes.scatter(points[:, 0], points[:, 1], s=14, c=ranks, cmap="viridis")
        ticks = np.linspace(0, len(levels) - 1, MAX_COLOURS).round().astype(int)
        bar = axes.figure.colorbar(dots, ax=axes, label=name)
        bar.set_ticks(ticks.tolist(), labels=[*map(label, levels[ticks].tolist())])
        return
    for rank, level in enumerate(levels.tolist()):  # rings inside rings, where points coincide
        style: Any = {"color": canvas.colour(rank), "label": label(level)}
        x, y = points[ranks == rank].T
        axes.scatter(x, y, s=14 + 22 * (len(levels) - rank), **style)


def draw_paths(axes: Axes, record: Record, name: str | None, dynamics: Dynamics | None) -> None:
    """Each episode's memory trajectory, projected on the first two principal components."""
    shown = record.table["episode"] < MAX_PATHS
    table = take(record.table, shown)
    memory, episode = (
        table["memory"][:, dynamics.columns if dynamics else slice(None)],
        table["episode"],
    )
    found = dynamics.points if dynamics else []
    every = np.pad(np.vstack([memory, *(point.state for point in found)]), ((0, 0), (0, 1)))
    with np.errstate(invalid="ignore"):  # a constant memory has no variance to explain
        pca = PCA(2, random_state=0).fit(np.tile(every[: len(memory)], (2, 1)))
    points, settled = np.split(pca.transform(every), [len(memory)])
    for kind, style in POINTS.items():
        if rows := [row for row, point in enumerate(found) if point.kind == kind]:
            axes.plot(*settled[rows].T, linestyle="", mec="white", zorder=4, **style)
    for number in np.unique(episode):
        axes.plot(*points[episode == number].T, color=GREY, linewidth=0.6, alpha=0.35, zorder=1)
    first = points[table["step"] == 0].T
    axes.plot(*first, "s", markersize=10, mfc="none", mec=INK, label="step 0", zorder=3)
    axes.set(xlabel="first principal component", ylabel="second principal component")
    title = f"Trajectories of the {dynamics.name}" if dynamics else "Memory trajectories"
    axes.set_title(title)
    if name:
        given, values = record.facts[name]
        values = values[shown[given]].reshape(-1, values[0].size)
        which = int(np.argmax((values != values[:1]).any(0)))  # the first number that varies
        name += f"[{which}]" if values.shape[1] > 1 else ""
        axes.set_title(f"{title}, by {name}")
        colour_points(axes, points[given[shown]], values[:, which], name)
    axes.legend(ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.2), columnspacing=0.8)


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
    """The mean total variation distance."""
    return float(np.abs(true - decoded).sum(1).mean() / 2)


def draw_belief(axes: Axes, names: Any, true: Array, decoded: Array) -> None:
    shown, what = (slice(1), names[0]) if len(names) == 2 else (slice(None), "each state")
    axes.plot([0, 1], [0, 1], "--", color=INK, linewidth=1, label="equal")
    axes.scatter(
        true[:, shown], decoded[:, shown], s=16, c=BLUE, alpha=0.4, linewidths=0, label="a step"
    )
    axes.set(title=f"Belief in {what}", xlabel="true belief", ylabel="decoded from the memory")
    axes.legend(ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.2))


def inside(run: Run, found: Findings, shown: bool) -> Figure:
    swaps = [swap for swap in found.swaps if swap.pairs]
    # The paths of all memories together, and with its fixed points those of the recurrent one.
    is_all = found.dynamics and found.dynamics.columns == slice(0, run.agent.memory_size)
    views = [None] * (not is_all) + [found.dynamics] * bool(found.dynamics)
    count = len(views) + bool(swaps) + bool(found.belief)
    figure, panels = canvas.panels(count, shown, f"Inside the memory: {run.title}", height=4.3)
    remembered = next((name for name in found.ranked() if found.facts[name].adds.any()), None)
    for axes, dynamics in zip(panels, views, strict=False):
        draw_paths(axes, found.record, remembered, dynamics)
    if swaps:
        draw_swaps(panels[len(views)], swaps)
    if found.belief:
        draw_belief(panels[-1], run.problem.world.env.unknown()[1], *found.belief)
    return figure


def verdict(scores: Scores) -> str:
    """At which steps the memory holds more than the observation."""
    steps, adds = scores.steps, scores.adds[scores.steps]
    if not adds.any():
        return "The memory adds nothing to the observation, beyond sampling error."
    runs = np.split(steps, np.flatnonzero(np.diff(adds)) + 1)
    ranges = [f"{r[0]} to {r[-1]}" if len(r) > 1 else str(r[0]) for r in runs if scores.adds[r[0]]]
    first, last = steps[adds][[0, -1]].tolist()
    where = f"step{'s' * (first != last)} {', '.join(ranges)}"
    if len(ranges) > MAX_RANGES:
        where = f"{adds.sum()} of {len(steps)} scored steps, from {first} to {last}"
    elif np.isnan(scores.of["memory"][first:last]).any():
        where += ", where scored"
    return f"The memory holds more than the observation at {where}."


def scores_text(found: Findings) -> list[str]:
    record, ranked, unscored = found.record, found.ranked(), found.unscored()
    parts = [
        f"Decoders were fitted to half of {record.episodes:,} episodes, and scored on the rest. "
        "Half of all episodes had a few random actions."
    ]
    if found.event:
        parts[0] = (
            f"Decoders were fitted to half of {record.episodes:,} trials, and scored on the rest. "
            f"A trial begins, at step 0, wherever {found.event} is true."
        )
    if len(record.steps) < (longest := record.lengths.max()):
        parts[0] += f" Of up to {longest:,} steps, {len(record.steps)} were kept."
    for name in ranked[:MAX_PANELS]:
        scores = found.facts[name]
        spaced = np.linspace(0, len(scores.steps) - 1, MAX_COLUMNS).round().astype(int)
        steps = scores.steps[np.unique(spaced)]
        lines = [
            [f"  {source}", *(f"{scores.of[source][t]:z.2f}" for t in steps)] for source in LINES
        ]
        table = columns([["  at step", *map(str, steps)], *lines])
        parts.append(f"{name}: {MEASURES[scores.measure]}\n{table}\n  {verdict(scores)}")
    if more := [f"  {name}: {verdict(found.facts[name])}" for name in ranked[MAX_PANELS:]]:
        parts.append("\n".join(["With their scores only in --json:", *more]))
    for cause in dict.fromkeys(unscored.values()):
        parts.append(f"{cause}: {', '.join(n for n in unscored if unscored[n] == cause)}.")
    if not (ranked or unscored):
        parts.append("There is no fact to decode: a Gymnasium task gives them in `info`.")
    if ranked and record.distinct < min(FEW_DISTINCT, record.episodes / 2):
        parts.append(
            f"Only {record.distinct} of the episodes differ. Among so few, almost anything can be "
            "decoded, so it takes the swaps to show that the agent uses a fact."
        )
    return parts


def example_text(run: Run, swap: Swap, outcome: str) -> str:
    own, other, swapped = swap.examples[outcome]
    differ = [name for name, value in own.facts.items() if other.facts.get(name, value) != value]

    def who(episode: Trajectory, otherwise: str) -> str:
        return " ".join(f"{name}={label(episode.facts[name])}" for name in differ[:3]) or otherwise

    # A few actions, from just before the two first differ.
    routes = (episode.actions.tolist()[swap.step + 1 :] for episode in (own, other))
    fork = next(at for at, (a, b) in enumerate(itertools.zip_longest(*routes)) if a != b)
    start = max(fork - MAX_ACTIONS // 2, 0)

    def did(episode: Trajectory) -> str:
        actions = episode.actions[swap.step + 1 + start :].tolist()
        named = [run.problem.action_names[action] for action in actions[:MAX_ACTIONS]]
        before, after = ["..."] * (start > 0), ["..."] * (len(actions) > MAX_ACTIONS)
        return ", ".join(before + named + after)

    return (
        f"For example, after step {swap.step} one episode ({who(own, 'A')}) went: {did(own)}. "
        f"Another ({who(other, 'B')}) went: {did(other)}. With the other's memory, the first went: "
        f"{did(swapped)}."
    )


def outcome_text(run: Run, swaps: list[Swap]) -> str:
    """What happened most often, over all the steps, with an example of just that."""
    counts = {o: round(sum(swap.pairs * swap.shares[o] for swap in swaps)) for o in OUTCOMES}
    mode, *tied = (outcome for outcome in counts if counts[outcome] == max(counts.values()))
    share = counts[mode] / sum(counts.values())
    text = f"Most often, in {share:.0%} of these swaps, an episode played {OUTCOMES[mode]}"
    text += "".join(f", and just as often {OUTCOMES[outcome]}" for outcome in tied) + "."
    if run.problem.spaces.ranges:
        return text
    typical = max(reversed(swaps), key=lambda swap: swap.shares[mode])
    return f"{text} {example_text(run, typical, mode)}"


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
    return [f"{heading}\n{columns(lines)}", outcome_text(run, [s for s in swaps if s.pairs])]


def nan_to_none(value: float) -> float | None:
    return None if math.isnan(value) else value


def dynamics_text(dynamics: Dynamics, names: Sequence[Name]) -> str:
    held = [
        f"{name.text} = {name.of(value)}"
        for name, value in zip(names, dynamics.observation, strict=True)
    ]
    counts = Counter(point.kind for point in dynamics.points)
    kinds = [
        f"{n} {kind}{' fixed' * (kind != 'slow')} point{'s' * (n > 1)}"
        for kind, n in counts.items()
    ]
    found = ", ".join(kinds) or "no fixed or slow point near the states that it visits"
    shown = f" ({', '.join(held)})" if len(held) <= MAX_HELD else ""
    return f"With its input held at the usual one{shown}, the {dynamics.name} has {found}."


def display(run: Run, found: Findings, names: Sequence[Name], shown: bool = False) -> Display:
    parts = [run.title, *scores_text(found), *([] if found.event else swaps_text(run, found.swaps))]
    if dynamics := found.dynamics:
        parts.append(dynamics_text(dynamics, names))
    gap = found.belief and belief_gap(*found.belief)
    if gap is not None:
        parts.append(
            f"The belief decoded from the memory is {gap:.3f} from the true one "
            "(mean total variation distance)."
        )
    text = "\n\n".join(part if "\n" in part else textwrap.fill(part, 100) for part in parts)
    with canvas.styled():
        figures = {"probe": decoders(run, found, shown)} if found.ranked() else {}
        figures["probe_inside"] = inside(run, found, shown)
        if actions := probe_actions.draw(run, found.record, names, shown):
            figures["probe_actions"] = actions
    np.savez(arrays := io.BytesIO(), **found.record.as_arrays())  # type: ignore[arg-type]
    facts = {
        name: {"measure": scores.measure, "memory_adds_at": np.flatnonzero(scores.adds).tolist()}
        | {k: [*map(nan_to_none, v.tolist())] for k, v in scores.of.items()}
        for name, scores in found.facts.items()
    }
    swaps = [
        {
            "step": s.step,
            "episodes": s.pairs,
            "follows": nan_to_none(s.follows),
            "keeps": nan_to_none(s.keeps),
        }
        | {"return": s.before, "swapped_return": s.after}
        for s in found.swaps
    ]
    points = [
        {"kind": p.kind, "speed": p.speed, "state": p.state.tolist()}
        for p in (dynamics.points if dynamics else ())
    ]
    values = {"facts": facts, "unscored": found.unscored(), "swaps": swaps, "belief_error": gap}
    return Display(text, figures, {"probe.npz": arrays.getvalue()}, **values, fixed_points=points)
