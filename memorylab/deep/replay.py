"""A replay buffer: transitions in order, in a ring for each parallel environment.

A transition's next input is simply the next row. After a truncation, an extra row that is not a
transition holds the last input. Sequences run on across episodes, so no work goes on padding.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from core import Array, Rng, Saved, Step
from memorylab.deep.pixels import Pixels
from memorylab.settings.errors import Mistake
from memorylab.settings.fields import MAX_BYTES
from memorylab.tasks.inputs import Inputs
from memorylab.tasks.spaces import Spaces

CANDIDATES = 16  # prioritized replay draws each sequence from among this many


class Batch(NamedTuple):
    """B sequences of T rows. The last row only lends its value to the one before."""

    inputs: Array  # [T, B, D]
    memory: Array  # [B, M], before the first row; [B, 0] if each sequence begins an episode
    first: Array  # [T, B], an episode begins, so the memory is cleared
    legal: Array  # [T, B, A], the action mask
    acted: Array  # [T, B], the row is a transition, and not just the input after one
    action: Array  # [T, B], or [T, B, numbers] where the task has a Box
    reward: Array  # [T, B]
    terminated: Array  # [T, B]
    weight: Array  # [T, B], the row's share of the loss; they add up to 1
    scale: Array = np.ones(())  # rewards and Q-values are given in units of this
    extras: Mapping[str, Array] = {}  # the agent's `replayed`, each [T, B], and its `batch_extras`


def room_for(transitions: int, spaces: Spaces, window: int = 1) -> int:
    """So many transitions, or as many as fit in a quarter of the replay's limit."""
    pixels = sum(spaces.parts[index].size for index in spaces.in_bytes)
    row_bytes = window * (pixels + 4 * (len(spaces.levels) - pixels)) + 20
    return min(transitions, max(MAX_BYTES // 4 // row_bytes, 1))


class Replay:
    def __init__(
        self, settings: Any, inputs: Inputs, stride: int, memory: int, extras: Sequence[str] = ()
    ) -> None:
        """Sequences may start at every `stride`-th step of an episode."""
        self.settings, self.stride, self.copies = settings, stride, settings.copies
        self.cuts_episodes = bool(memory) and stride < inputs.horizon
        least = min(stride, inputs.horizon) + settings.lookahead + 2 * settings.round_length
        wanted = settings.replay_size // self.copies if settings.replay else 0
        self.capacity, self.extras = 1 + max(wanted, least), extras
        self.pixels = Pixels.of(inputs)
        stored = self.stored(inputs.blank(1))
        row_bytes = sum(x.nbytes for x in stored.values()) + inputs.actions + 15 + 4 * len(extras)
        row_bytes += (blank := inputs.spaces.blank_action).nbytes
        self.remembers, memory = bool(memory), memory * self.cuts_episodes
        slots = self.capacity // stride + 2
        if self.copies * (self.capacity * row_bytes + slots * memory * 4) > MAX_BYTES:
            raise Mistake("the replay would be over its limit of 1 GB: lower replay_size or copies")
        rows = self.capacity * self.copies
        self.columns = {
            **{name: np.zeros((rows, x.size), x.dtype) for name, x in stored.items()},
            "legal": np.zeros((rows, inputs.actions), bool),
            "age": np.zeros(rows, np.int32),
            "action": np.zeros((rows, *blank.shape), blank.dtype),
            "reward": np.zeros(rows, np.float32),
            "terminated": np.zeros(rows, bool),
            "acted": np.zeros(rows, bool),
            "in_loss": np.zeros(rows, bool),  # memory_interval lets us learn from it
            "priority": np.zeros(rows, np.float32),  # 0 where no sequence may start
        } | {name: np.zeros(rows, np.float32) for name in extras}
        self.memories = np.zeros((slots, self.copies, memory), np.float32)  # for starts mid-episode
        self.head = np.zeros(self.copies, int)  # rows ever written to each ring
        self.fresh = self.head  # where the latest rollout begins
        self.unfinished = np.zeros(self.copies, bool)
        self.turns = 0  # transitions by each environment
        self.top_priority = 1.0

    def stored(self, inputs: Array) -> dict[str, Array]:
        """The columns that hold these."""
        return self.pixels.split(inputs) if self.pixels else {"inputs": inputs}

    def needs_memory(self, age: Array) -> Array | slice:
        """Where a sequence may start in mid-episode, it starts from the memory that play had."""
        return (age > 0) & (age % self.stride == 0) if self.cuts_episodes else slice(0)

    def rows(self, place: Array, env: Array) -> Array:
        """A place counts the rows ever written to an environment's ring, which wraps around."""
        return place % self.capacity * self.copies + env

    def add(self, transitions: Step) -> None:
        time, env = np.meshgrid(range(len(transitions.action)), range(self.copies), indexing="ij")
        # Gymnasium episodes restart when a run resumes. Skip a row, to keep their last observation.
        self.fresh = self.head + (self.unfinished & (transitions.age[0] == 0))
        # One extra row for each earlier truncation.
        extra_rows = transitions.truncated.cumsum(0) - transitions.truncated
        place = self.fresh + time + extra_rows  # [T, N]
        in_loss = (self.turns + time) % self.settings.memory_interval == 0
        starts = transitions.age % self.stride == 0 if self.remembers else in_loss
        own = {"acted": True, "in_loss": in_loss, "priority": starts * self.top_priority}
        own |= {name: transitions.extras[name] for name in self.extras}
        own |= self.stored(transitions.inputs)
        rows = self.rows(place, env)
        for name, column in self.columns.items():
            column[rows] = own[name] if name in own else getattr(transitions, name)
        if self.cuts_episodes:
            later = self.needs_memory(transitions.age)
            slot = place[later] // self.stride % len(self.memories)
            self.memories[slot, env[later]] = transitions.memory

        # Where no transition follows, yet, the next row gets the input that the transition led to.
        cut = transitions.truncated | (time == len(time) - 1)
        own = {
            **self.stored(transitions.next_inputs[cut]),
            "legal": transitions.next_legal[cut],
            "age": 1,
        }
        own["action"] = transitions.next_action[cut]
        rows = self.rows(place[cut] + 1, env[cut])
        for name, column in self.columns.items():
            column[rows] = own.get(name, 0)
        self.head = place[-1] + 1 + transitions.truncated[-1]
        self.unfinished = ~(transitions.terminated[-1] | transitions.truncated[-1])
        self.turns += len(time)

    def candidates(self, n: int, rng: Rng) -> tuple[Array, Array]:
        """Place and env of n or more starts if there are so many, drawn uniformly."""
        replay = self.settings.replay
        oldest = np.maximum(self.head - self.capacity + 1, 0) if replay else self.fresh
        held = self.head - oldest  # rows on each ring
        tries = 2 * n
        while True:
            total = held.max() * self.copies
            everything = tries >= total
            drawn = np.arange(total) if everything else rng.integers(total, size=tries)
            back, env = np.divmod(drawn, self.copies)  # `back` counts from the newest row
            place = self.head[env] - 1 - back
            rows = self.rows(place, env)
            good = (back < held[env]) & (
                self.columns["priority" if replay else "in_loss"][rows] > 0
            )
            if everything or np.count_nonzero(good) >= n:
                since_start = self.columns["age"][rows[good]] % self.stride
                return place[good] - since_start, env[good]
            tries *= 4

    def sample(self, n: int, length: int, rng: Rng) -> tuple[Batch, Array] | None:
        """n sequences of `length` transitions, and the row at which each starts."""
        settings, columns = self.settings, self.columns
        prioritized = settings.prioritized and settings.replay
        start, env = self.candidates(n * CANDIDATES if prioritized else n, rng)
        if not len(start):
            return None
        if prioritized:
            priority = columns["priority"][self.rows(start, env)].astype(float)
            picked = rng.choice(len(start), n, p=priority / priority.sum())
            correction = priority[picked] ** -settings.priority_beta
        else:
            picked, correction = np.resize(rng.permutation(len(start)), n), np.ones(n)
        start, env = start[picked], env[picked]

        place = start + np.arange(length + settings.lookahead + 1)[:, None]  # [T, B]
        rows, written = self.rows(place, env), place < self.head[env]
        in_loss = written & columns["in_loss"].take(rows)
        in_loss[length:] = False
        if not settings.replay:
            in_loss &= place >= self.fresh[env]
        weight = in_loss * correction
        if settings.ending_weight != 1:
            weight *= np.where(columns["terminated"].take(rows), settings.ending_weight, 1)
        memory = self.memories[start // self.stride % len(self.memories), env]
        extras = (*self.extras, "pixels") if self.pixels else self.extras
        batch = Batch(
            memory=memory[:, :0] if length < self.stride else memory,  # if so, all begin an episode
            first=columns["age"].take(rows) == 0,
            acted=written & columns["acted"].take(rows),
            extras={name: columns[name].take(rows, axis=0) for name in extras},
            weight=(weight / (weight.sum() or 1)).astype(np.float32),
            **{
                name: columns[name].take(rows, axis=0)
                for name in ("inputs", "legal", "action", "reward", "terminated")
            },
        )
        return batch, rows[0]

    def prioritize(self, starts: Array, errors: Array) -> None:
        """A sequence's priority follows its largest error [T, B]. New ones go first."""
        priority = (np.abs(errors).max(0) + 1e-3) ** self.settings.priority_alpha
        column = self.columns["priority"]
        column[starts] = priority * (column[starts] > 0)  # some may have been written over since
        self.top_priority = max(0.99 * self.top_priority, float(priority.max()))

    COUNTERS = ("memories", "head", "fresh", "unfinished", "turns", "top_priority")

    def get_state(self) -> Saved:
        used = (self.head.max() + 1) * self.copies
        columns = {name: column[:used] for name, column in self.columns.items()}
        return {"columns": columns} | {name: getattr(self, name) for name in self.COUNTERS}

    def set_state(self, state: Saved) -> None:
        for name, column in self.columns.items():
            column[: len(state["columns"][name])] = state["columns"][name]
        for name in self.COUNTERS:
            setattr(self, name, state[name])
        if not self.cuts_episodes:  # a saved run may hold memories that are never read
            self.memories = self.memories[..., :0]
