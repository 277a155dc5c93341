"""Linear decoders of each fact at each step, scored on episodes that they were not fitted to.

A fact of a few integers is one-hot, and its score is the share of right guesses. Any other is
a quantity, and its score is R^2. Ridge regression fits all facts of a step at once.
"""

from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from core import Array
from memorylab.grading.probe.recording import FACT, SOURCES, Record

MOST_VALUES = 32  # of a fact that is guessed, not estimated
FEWEST_EPISODES = 15  # on each side of the split; a step with fewer gets no score
ROUNDING = 1e-5  # differences below this share of a memory's size carry nothing
PENALTIES = (0.001, 1, 30, 1000)


class Scores(NamedTuple):
    """Of one fact. Each array has an entry for every step, which is NaN where there is no score."""

    measure: str  # "accuracy" or "r2"
    of: dict[str, Array]  # by source; and "chance", for a decoder that reads nothing
    varies: Array  # flags on the steps at which it differs between episodes

    @property
    def gain(self) -> float:
        """What the memory adds to the observation."""
        return float(np.mean((self.of["memory"] - self.of["observation"])[self.varies]))


def columns(values: Array) -> Array:
    return values.reshape(len(values), -1).astype(float)


def telling_columns(x: Array, fitted: Array) -> Array:
    """Scaling would blow rounding errors up, and constant columns only cost time."""
    return x[:, np.ptp(x[fitted], axis=0) > ROUNDING * np.abs(x).max()]


def levels_of(record: Record, name: str) -> Array | None:
    """The values of a fact that has few, or None for a quantity."""
    parts = [arrays[FACT + name] for arrays in record.steps.values() if FACT + name in arrays]
    levels = np.unique(np.concatenate([part.ravel() for part in parts]))
    few = len(levels) <= (2 if levels.dtype.kind == "f" else MOST_VALUES)
    return levels.astype(float) if few or name == record.unknown else None


def encode(values: Array, levels: Array | None) -> Array:
    """[n, numbers, levels], of the numbers that differ between episodes."""
    y = columns(values)
    y = y[:, np.ptp(y, axis=0) > 0]
    return (y[..., None] == levels) * 1.0 if levels is not None else (y / y.std(0))[..., None]


def score(y: Array, guess: Array) -> float:
    if y.shape[2] > 1:
        return float(np.mean(guess.argmax(2) == y.argmax(2)))
    return float(r2_score(y[..., 0], guess[..., 0]))


def guesses(x: Array, y: Array, fitted: Array) -> Array:
    """For the rows that are not `fitted`. With nothing to read, the mean is all that is known."""
    if not (x := telling_columns(x, fitted)).size:
        return np.tile(y[fitted].mean(0), ((~fitted).sum(), 1))
    scaled = StandardScaler().fit(x[fitted]).transform(x)
    ridge = RidgeCV(PENALTIES, alpha_per_target=True).fit(scaled[fitted], y[fitted])
    return ridge.predict(scaled[~fitted]).reshape(-1, y.shape[1])


def scores(record: Record, held_out: Array) -> dict[str, Scores]:
    """`held_out` flags episodes."""
    steps, levels = int(record.lengths.max()), {n: levels_of(record, n) for n in record.fact_names}
    found = {
        name: Scores(
            "r2" if levels[name] is None else "accuracy",
            {source: np.full(steps, np.nan) for source in (*SOURCES, "chance")},
            np.zeros(steps, bool),
        )
        for name in levels
    }
    for step, arrays in record.steps.items():
        fitted = ~held_out[arrays["episode"]]
        if min(fitted.sum(), (~fitted).sum()) < FEWEST_EPISODES:
            continue
        targets = {n: encode(arrays[FACT + n], levels[n]) for n in levels if FACT + n in arrays}
        for name in [name for name in targets if not targets[name].size]:
            del targets[name]
            for each in found[name].of.values():  # the same in every episode, so nobody errs
                each[step] = 1
        if not targets:
            continue
        together = np.hstack([columns(y) for y in targets.values()])
        ends = np.cumsum([y[0].size for y in targets.values()])
        read = {source: arrays[source] for source in SOURCES}
        read["observation"] = record.one_hot(arrays["observation"])
        for source, x in (read | {"chance": np.zeros((len(fitted), 1))}).items():
            parts = np.split(guesses(columns(x), together, fitted), ends[:-1], axis=1)
            for (name, y), guess in zip(targets.items(), parts, strict=True):
                found[name].of[source][step] = score(y[~fitted], guess.reshape(-1, *y.shape[1:]))
                found[name].varies[step] = True
    return found


def belief(record: Record, held_out: Array) -> tuple[Array, Array] | None:
    """The true belief, and the chances that a decoder reads from the memory at the same moments.

    The decoder is fitted to what was really so, and never to the belief.
    """
    name, last = f"{FACT}{record.unknown}", max((step for step, _ in record.beliefs), default=-1)
    early = {t: arrays for t, arrays in record.steps.items() if t <= last and name in arrays}
    if not early:
        return None
    x, y, episode = (
        np.concatenate([arrays[key] for arrays in early.values()])
        for key in ("memory", name, "episode")
    )
    step = np.concatenate([np.full(len(arrays[name]), t) for t, arrays in early.items()])
    fitted, moments = ~held_out[episode], list(zip(step.tolist(), episode.tolist(), strict=True))
    shown = ~fitted & [moment in record.beliefs for moment in moments]
    if not ((x := telling_columns(x, fitted)).size and shown.any() and np.ptp(y[fitted] * 1)):
        return None
    decoder = make_pipeline(StandardScaler(), LogisticRegression(C=0.3, tol=1e-3, max_iter=1000))
    decoder.fit(x[fitted], y[fitted] * 1)
    true = np.array([record.beliefs[moments[row]] for row in np.flatnonzero(shown)])
    decoded = np.zeros_like(true)
    decoded[:, decoder.classes_] = decoder.predict_proba(x[shown])
    return true, decoded
