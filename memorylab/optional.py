"""The optional parts of core.py's two contracts, with their defaults.

A world or an agent works without writing any of these.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from memorylab.settings.fields import Settings

Array = NDArray[Any]
State = dict[str, Array]


class Picture(NamedTuple):
    """One moment of a world, for the animation, the keyboard game and the web page.

    Tiles: `.` floor, `#` wall, `G` goal, `g` a goal that is hidden, `v` one that has been visited,
    `X` trap, `~` water, and a space for nothing.
    """

    tiles: Sequence[str]
    robot: tuple[int, int] | None = None  # (x, y), y downwards
    heading: int | None = None  # 0 up, 1 right, 2 down, 3 left
    labels: Sequence[tuple[int, int, str]] = ()  # (x, y, text)
    caption: str = ""


class Words(NamedTuple):
    """What the web page tells a visitor about a task, in whole sentences."""

    task: str
    sees: str = ""
    pays: str = ""
    remember: str = ""
    legend: Mapping[str, str] = {}  # what a tile stands for here, if not the usual


def picture_of_numbers(numbers: Array) -> Picture:
    """Rows of tiles, labelled with the first few numbers."""
    shown, width = np.ravel(numbers)[:12], min(np.size(numbers), 4)
    labels = [(at % width, at // width, f"{number:.3g}") for at, number in enumerate(shown)]
    tiles = [("." * len(shown[at : at + width])).ljust(width) for at in range(0, len(shown), width)]
    caption = f"The first 12 of {np.size(numbers):,} numbers" * (np.size(numbers) > 12)
    return Picture(tiles, labels=labels, caption=caption)


class EnvOptions(Settings):
    """How a world is drawn, described, probed and printed."""

    arrows: ClassVar[dict[str, int]] = {}  # arrow key -> action; digits always work
    pieces: ClassVar[tuple[str, ...]] = ()  # state entries that hold a cell a player may choose
    # If the agent may not see all of a random layout, the solver's score is only an upper bound.
    hides_layout: ClassVar[bool] = True

    @property
    def pomdp(self) -> Any:
        """Itself, if it is a .pomdp file, which is solved from its tables."""
        return None

    def observe(self, state: State) -> Array:
        raise NotImplementedError

    def picture(self, state: State) -> Picture:
        """Draw one row of a batch. By default it shows the observation, and some of the state."""
        numbers = [f"{name} = {value:.3g}" for name, value in state.items() if not np.ndim(value)]
        seen = self.view(self.observe({name: value[None] for name, value in state.items()})[0])
        return seen._replace(caption=", ".join(numbers[:3]))

    def view(self, observation: Array) -> Picture:
        """Draw what the agent sees."""
        return picture_of_numbers(observation)

    def words(self) -> Words:
        """By default the docstring, with the value of each `setting` that it names."""
        text = type(self).__doc__ or ""
        for name, value in vars(self).items():
            text = text.replace(f"`{name}`", str(value)) if f"`{name}`" in text else text
        return Words(" ".join(text.split()))

    def observation_names(self) -> Sequence[str] | Mapping[str, Mapping[int, str]] | None:
        """Of the numbers in an observation. A dict also has words for the values of each."""
        return None

    def ending(self, state: State, reward: float, late: bool) -> str:
        """How one row's episode ended, given its last reward.

        If `late`, the step limit ended it, and `reward` is the deadline's, or else 0.
        """
        return "Out of time." if late else "The episode is over."

    def facts(self, state: State, start: State) -> State:
        """What the probe looks for in a memory. `start` holds the first state of each episode."""
        return state

    def unknown(self) -> tuple[str, Sequence[str]] | None:
        """A state entry and the names of its values: the animation shows the belief about it."""
        return None

    def walks(self) -> list[tuple[int, list[int]]] | None:
        """The plays whose Q-values are printed, as (row of `starts`, actions). None picks some."""
        return None


class AgentOptions:
    """What the machinery asks of an agent, beyond acting and learning."""

    settings: Any
    takes: ClassVar[tuple[str, ...]] = ("discrete",)  # actions: those, "continuous", or both
    action_bins: ClassVar[int] = 0  # if set, it discretises each continuous number into so many
    tells_time: ClassVar[bool] = False  # it knows the time, so its values end at the step limit
    hands_over_best: ClassVar[bool] = False  # a run ends on its best agent, and not on its last

    def explorer(self, rng: np.random.Generator) -> Any:
        """A memorylab.acting.exploration.Explorer. None explores by Q-values, as settings say."""
        return None

    def keeps_memory(self, age: Array) -> Array | slice:
        """The rows whose memory `learn` needs, at these steps of their episodes."""
        return slice(0)

    def prepare_to_learn(self) -> None:
        """Load what learning needs, so that a failure comes before anything is written."""

    @property
    def has_learned(self) -> bool:
        """False while it has only collected transitions. Until then, nothing counts as solved."""
        return True

    @property
    def needs_rewards(self) -> bool:
        """Whether it must be given each reward in order to act."""
        return bool(self.settings.last_reward)

    @property
    def may_shed_rewards(self) -> bool:
        """It needs them now, but is learning to do without. So no default stop ends it early."""
        return False

    @property
    def finite_states(self) -> int:
        """If it is a finite-state machine, whose memory is the index of its state: how many."""
        return 0

    def settled(self) -> dict[str, Any]:
        """The settings that it has found for itself, such as a `gamma`."""
        return {}

    def unused(self) -> dict[str, str]:
        """Settings that it has and does not read, and why. Giving one is refused."""
        return {}
