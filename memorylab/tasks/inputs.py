"""An agent's input at each step: stacked observations, and perhaps the last reward and action."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from core import Array
from memorylab.layers import Encoder
from memorylab.layers.layout import Image, Layout, runs_of
from memorylab.settings import RunSettings
from memorylab.settings.errors import Mistake
from memorylab.settings.fields import MAX_BYTES
from memorylab.tasks.grids import Grid
from memorylab.tasks.spaces import MAX_INPUTS, Spaces

MAX_SAMPLED = 1024  # of the numbers in an image, for statistics that need not read them all


class Encoded(NamedTuple):
    """Some of a network's columns."""

    source: Array  # the input that each comes from
    is_flag: Array  # it is 1 where that input has `value`; or else it is the input itself
    value: Array


class Inputs:
    """Rows of [oldest observation, ..., newest, last reward, 1, last action].

    Discrete values stay indices. Where an agent hides the reward, it and the 1 are both 0.
    """

    def __init__(
        self, spaces: Spaces, settings: RunSettings, horizon: int, encoder: Encoder | None = None
    ) -> None:
        self.encoder = encoder  # the part that a network puts them through first
        self.spaces, self.actions, self.horizon = spaces, spaces.actions, horizon
        self.last_action, self.last_reward = settings.last_action, settings.last_reward
        self.observed, self.window = len(spaces.levels), settings.window
        self.windowed = self.observed * settings.window
        self.newest = slice(self.windowed - self.observed, self.windowed)
        self.rewarded = slice(self.windowed, self.windowed + 2 * self.last_reward)
        self.acted = slice(self.rewarded.stop, None)
        self.size = self.rewarded.stop + self.last_action * spaces.blank_action.size
        self.dtype = np.result_type(spaces.dtype, np.float32 if self.last_reward else np.int8)
        if self.size > MAX_INPUTS:
            raise Mistake(f"window={settings.window} gives over {MAX_INPUTS:,} inputs: lower it")
        transitions = settings.copies * settings.round_length
        if (
            transitions * (2 * self.size * self.dtype.itemsize + 2 * self.actions + 50)
            > MAX_BYTES // 2
        ):
            raise Mistake("a rollout is over the limit of 0.5 GB: lower copies or round_length")
        self.levels = np.zeros(self.size, int)
        self.levels[: self.windowed] = np.tile(spaces.levels, settings.window)
        self.levels[self.acted] = spaces.options
        starts = range(0, self.windowed * settings.code_flags, self.observed)
        self.flags = [(start + at, value) for start in starts for at, value in spaces.flags]
        self.width = len(self.flags) + int(np.maximum(self.levels, 1).sum())  # after one-hot
        self.blank_row = -(self.levels > 0).astype(self.dtype)[None]
        # float64 keeps large, close values distinct until they are centred.
        self.floats = np.result_type(np.int8 if self.levels.all() else self.dtype, np.float32)

    def blank(self, n: int) -> Array:
        """Padding before an episode: 0 if continuous, and -1 if discrete (one-hot: all zeros)."""
        return self.blank_row.repeat(n, axis=0)

    def push(self, inputs: Array, observation: Array, action: Any, reward: Any = 0) -> Array:
        """The inputs after one more step. Before an episode's first, the action is None."""
        if self.size == self.observed:
            return observation
        pushed = np.empty_like(inputs)
        older = self.windowed - self.observed
        pushed[:, :older] = inputs[:, self.observed : self.windowed]
        pushed[:, older : self.windowed] = observation
        if self.last_reward:
            pushed[:, self.windowed], pushed[:, self.windowed + 1] = reward, 1
        if self.last_action:
            acted, blank = pushed[:, self.acted], self.blank_row[:, self.acted]
            acted[:] = blank if action is None else np.reshape(action, (-1, acted.shape[1]))
        return pushed

    def hiding_rewards(self, inputs: Array, rows: Array | slice = slice(None)) -> Array:
        inputs = inputs.copy()
        inputs[rows, self.rewarded] = 0
        return inputs

    def with_past(self, inputs: Array, others: Array) -> Array:
        """The newest observation of `inputs`, after the older ones and the action of `others`."""
        mixed = others.copy()
        mixed[:, self.newest] = inputs[:, self.newest]
        return mixed

    def action_in(self, inputs: Array) -> Array:
        """The last action, one-hot if it is discrete: [..., A]. A row may lack its bytes."""
        action = inputs[..., self.acted.start - self.size + inputs.shape[-1] :]
        if not self.spaces.continuous:
            action = action[..., None] == np.arange(self.spaces.options)
        return action.reshape(*inputs.shape[:-1], -1).astype(np.float32)

    def is_in(self, parts: tuple[int, ...]) -> Array:
        """Which numbers of a row belong to these parts of an observation."""
        sizes = [part.size for part in self.spaces.parts]
        inside = np.tile(np.isin(range(len(sizes)), parts).repeat(sizes), self.window)
        return np.pad(inside, (0, self.size - self.windowed))

    @cached_property
    def sampled(self) -> Array:
        """The indices of a row's numbers, without the reward, and with only some of an image's."""
        kept = ~self.is_in(self.spaces.images)
        pixels = np.random.default_rng(0).permutation(np.flatnonzero(~kept))
        kept[pixels[:MAX_SAMPLED]], kept[self.rewarded] = True, False
        return np.flatnonzero(kept)

    # What a network reads

    @cached_property
    def blocks(self) -> tuple[slice | Encoded, ...]:
        """Its columns in order. Inputs that stay as they are get a slice, as that is quicker."""
        at, values = np.array(self.flags, int).reshape(-1, 2).T
        source = np.repeat(np.arange(self.size), np.maximum(self.levels, 1))
        level = np.concatenate([np.arange(n or 1) for n in self.levels])
        is_flag = np.r_[np.ones_like(at), self.levels[source]] > 0
        columns = Encoded(np.r_[at, source], is_flag, np.r_[values, level])
        is_pixel = self.is_in(self.spaces.images)[columns.source] & ~is_flag
        blocks = [Encoded(*(each[run] for each in columns)) for run in runs_of(is_pixel)]
        return tuple(b if b.is_flag.any() else slice(b.source[0], b.source[-1] + 1) for b in blocks)

    def one_hot(self, inputs: Array) -> Array:
        """[..., size] as the floats [..., width] that a network reads."""

        def columns(block: slice | Encoded) -> Array:
            if isinstance(block, slice):
                return inputs[..., block]
            repeated = inputs.take(block.source, axis=-1)
            return np.where(block.is_flag, repeated == block.value, repeated)

        return np.concatenate([*map(columns, self.blocks)], axis=-1, dtype=self.floats)

    @cached_property
    def layout(self) -> Layout:
        frame = int(np.maximum(self.spaces.levels, 1).sum())  # the columns of one observation
        first = len(self.flags) + (self.window - 1) * frame  # of the newest
        end = self.width - self.last_action * self.actions
        parts: list[Any] = [("all_observations", 0, (end,))]
        images = []
        for index, part in enumerate(self.spaces.parts):
            shape = (part.size,) if part.shape is None else part.shape
            if len(set(part.levels)) == 1:  # one-hot, along a last axis
                shape = (*shape, part.levels[0])
            elif part.levels:
                shape = (sum(part.levels),)
            parts.append((f"observation{part.place}", first, shape))
            if index in self.spaces.images:
                images.append(self.image(index, first - frame * np.arange(self.window)[::-1]))
            first += math.prod(shape)
        if self.last_reward:
            parts.append(("last_reward", first, (1,)))
        if self.last_action:
            parts.append(("last_action", end, (self.actions,)))
        return Layout(self.width, tuple(parts), tuple(images), self.spaces.action_levels)

    def image(self, index: int, firsts: Array) -> Image:
        """A part that begins at these columns, one in each frame of the window."""
        part = self.spaces.parts[index]
        planes, height, width, channels = Grid.of(part.shape or ())
        channels *= max(part.levels, default=1)
        starts = np.add.outer(firsts, np.arange(planes) * height * width * channels)
        found = [(int(start), channels) for start in starts.ravel()]
        flagged = np.flatnonzero(self.is_in((index,))[[at for at, _ in self.flags]])
        for flags in np.split(flagged, self.window) if len(flagged) else ():
            found.append((int(flags[0]), len(flags) // (height * width)))
        return Image(height, width, tuple(found))
