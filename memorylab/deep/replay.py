"""Past moves, kept in order on one circular tape for each copy, and drawn as sequences.

A move's next input is simply the next row. Where the clock cut an episode, an extra row that is
not a move holds its last input. Sequences run on across endings, so no work goes on padding.
"""

from typing import NamedTuple

import numpy as np

from core import Array, Rng, Saved, Step
from memorylab.settings import MAX_BYTES, NetworkSettings
from memorylab.settings.errors import Mistake
from memorylab.tasks.inputs import Inputs

RIVALS = 16  # prioritized replay picks each sequence from among this many


class Batch(NamedTuple):
    """B sequences of T rows. The last row only lends its value to the one before."""

    inputs: Array  # [T, B, D]
    memory: Array  # [B, M], before the first row; [B, 0] if each sequence begins an episode
    first: Array  # [T, B], an episode begins, so the memory is cleared
    legal: Array  # [T, B, A]
    moved: Array  # [T, B], the row is a move
    action: Array  # [T, B], or [T, B, numbers] where the task has a Box
    reward: Array  # [T, B]
    terminated: Array  # [T, B]
    weight: Array  # [T, B], the row's share of the loss; they add up to 1
    scale: Array = np.ones(())  # rewards and Q-values are given in units of this
    emphasis: Array = np.ones(())  # with several sets of Q-values, each one's share of the loss
    bound: Array = np.array(np.inf)  # on the size of a value, in the task's units
    noise: Array = np.zeros(())  # [T, B, A], for ddpg's targets


def room_for(moves: int, inputs: int) -> int:
    """So many moves, or as many as fit in a quarter of the replay's limit."""
    return min(moves, MAX_BYTES // 4 // (4 * inputs + 20))


class Replay:
    def __init__(self, settings: NetworkSettings, inputs: Inputs, stride: int, memory: int) -> None:
        """Sequences may start at every `stride`-th step of an episode."""
        self.settings, self.stride, self.copies = settings, stride, settings.copies
        self.cuts_episodes = bool(memory) and stride < inputs.horizon
        least = min(stride, inputs.horizon) + settings.lookahead + 2 * settings.round_length
        self.capacity = 1 + max(settings.replay * settings.replay_size // self.copies, least)
        row_bytes = inputs.size * inputs.dtype.itemsize + inputs.actions + 15
        row_bytes += (blank := inputs.spaces.blank_action).nbytes
        self.remembers, memory = bool(memory), memory * self.cuts_episodes
        slots = self.capacity // stride + 2
        if self.copies * (self.capacity * row_bytes + slots * memory * 4) > MAX_BYTES:
            raise Mistake("the replay would be over its limit of 1 GB: lower replay_size or copies")
        rows = self.capacity * self.copies
        self.tape = {
            "inputs": np.zeros((rows, inputs.size), inputs.dtype),
            "legal": np.zeros((rows, inputs.actions), bool),
            "age": np.zeros(rows, np.int32),
            "action": np.zeros((rows, *blank.shape), blank.dtype),
            "reward": np.zeros(rows, np.float32),
            "terminated": np.zeros(rows, bool),
            "moved": np.zeros(rows, bool),
            "taught": np.zeros(rows, bool),  # a move that memory_interval lets us learn from
            "priority": np.zeros(rows, np.float32),  # 0 where no sequence may start
        }
        self.memories = np.zeros((slots, self.copies, memory), np.float32)  # for starts mid-episode
        self.head = np.zeros(self.copies, int)  # rows ever written to each tape
        self.fresh = self.head  # where the latest round begins
        self.unfinished = np.zeros(self.copies, bool)
        self.turns = 0  # moves by each copy
        self.top_priority = 1.0

    def needs_memory(self, age: Array) -> Array | slice:
        """Where a sequence may start in mid-episode, it starts from the memory that play had."""
        return (age > 0) & (age % self.stride == 0) if self.cuts_episodes else slice(0)

    def rows(self, place: Array, copy: Array) -> Array:
        """A place counts the rows ever written to a copy's tape, which wraps around."""
        return place % self.capacity * self.copies + copy

    def add(self, moves: Step) -> None:
        turn, copy = np.meshgrid(range(len(moves.action)), range(self.copies), indexing="ij")
        # Gymnasium episodes restart when a run resumes. Skip a row, to keep their last observation.
        self.fresh = self.head + (self.unfinished & (moves.age[0] == 0))
        extra_rows = moves.truncated.cumsum(0) - moves.truncated  # one for each earlier truncation
        place = self.fresh + turn + extra_rows  # [T, N]
        taught = (self.turns + turn) % self.settings.memory_interval == 0
        starts = moves.age % self.stride == 0 if self.remembers else taught
        own = {"moved": True, "taught": taught, "priority": starts * self.top_priority}
        rows = self.rows(place, copy)
        for name, column in self.tape.items():
            column[rows] = own[name] if name in own else getattr(moves, name)
        if self.cuts_episodes:
            later = self.needs_memory(moves.age)
            slot = place[later] // self.stride % len(self.memories)
            self.memories[slot, copy[later]] = moves.memory

        # Where no move follows, yet, the next row gets the input that the move led to.
        cut = moves.truncated | (turn == len(turn) - 1)
        own = {"inputs": moves.next_inputs[cut], "legal": moves.next_legal[cut], "age": 1}
        own["action"] = moves.next_action[cut]
        rows = self.rows(place[cut] + 1, copy[cut])
        for name, column in self.tape.items():
            column[rows] = own.get(name, 0)
        self.head = place[-1] + 1 + moves.truncated[-1]
        self.unfinished = ~(moves.terminated[-1] | moves.truncated[-1])
        self.turns += len(turn)

    def candidates(self, n: int, rng: Rng) -> tuple[Array, Array]:
        """Place and copy of n or more starts if there are so many, drawn evenly."""
        replay = self.settings.replay
        oldest = np.maximum(self.head - self.capacity + 1, 0) if replay else self.fresh
        held = self.head - oldest  # rows on each tape
        tries = 2 * n
        while True:
            total = held.max() * self.copies
            everything = tries >= total
            drawn = np.arange(total) if everything else rng.integers(total, size=tries)
            back, copy = np.divmod(drawn, self.copies)  # `back` counts from the newest row
            place = self.head[copy] - 1 - back
            rows = self.rows(place, copy)
            good = (back < held[copy]) & (self.tape["priority" if replay else "taught"][rows] > 0)
            if everything or np.count_nonzero(good) >= n:
                since_start = self.tape["age"][rows[good]] % self.stride
                return place[good] - since_start, copy[good]
            tries *= 4

    def sample(self, n: int, length: int, rng: Rng) -> tuple[Batch, Array] | None:
        """n sequences of `length` moves, and the row at which each starts."""
        settings, tape = self.settings, self.tape
        prioritized = settings.prioritized and settings.replay
        start, copy = self.candidates(n * RIVALS if prioritized else n, rng)
        if not len(start):
            return None
        if prioritized:
            priority = tape["priority"][self.rows(start, copy)].astype(float)
            picked = rng.choice(len(start), n, p=priority / priority.sum())
            correction = priority[picked] ** -settings.priority_beta
        else:
            picked, correction = np.resize(rng.permutation(len(start)), n), np.ones(n)
        start, copy = start[picked], copy[picked]

        place = start + np.arange(length + settings.lookahead + 1)[:, None]  # [T, B]
        rows, written = self.rows(place, copy), place < self.head[copy]
        taught = written & tape["taught"].take(rows)
        taught[length:] = False
        if not settings.replay:
            taught &= place >= self.fresh[copy]
        weight = taught * correction
        if settings.ending_weight != 1:
            weight *= np.where(tape["terminated"].take(rows), settings.ending_weight, 1)
        batch = Batch(
            memory=self.memories[start // self.stride % len(self.memories), copy],
            first=tape["age"].take(rows) == 0,
            moved=written & tape["moved"].take(rows),
            weight=(weight / (weight.sum() or 1)).astype(np.float32),
            **{
                name: tape[name].take(rows, axis=0)
                for name in ("inputs", "legal", "action", "reward", "terminated")
            },
        )
        return batch, rows[0]

    def prioritize(self, starts: Array, errors: Array) -> None:
        """A sequence is as urgent as its largest error [T, B]. New ones go first."""
        priority = (np.abs(errors).max(0) + 1e-3) ** self.settings.priority_alpha
        self.tape["priority"][starts] = priority
        self.top_priority = max(0.99 * self.top_priority, float(priority.max()))

    COUNTERS = ("memories", "head", "fresh", "unfinished", "turns", "top_priority")

    def get_state(self) -> Saved:
        used = (self.head.max() + 1) * self.copies
        tape = {name: column[:used] for name, column in self.tape.items()}
        return {"tape": tape} | {name: getattr(self, name) for name in self.COUNTERS}

    def set_state(self, state: Saved) -> None:
        for name, column in self.tape.items():
            column[: len(state["tape"][name])] = state["tape"][name]
        for name in self.COUNTERS:
            setattr(self, name, state[name])
        if not self.cuts_episodes:  # a saved run may hold memories that are never read
            self.memories = self.memories[..., :0]
