"""Six quizzes, each of one kind of memory. `size` sets how hard it is. They make the report card.

Actions:      0 no, 1 yes. An answer changes nothing that the agent sees.
Observation:  a row of cards, each -1, 1, or 0 for a blank.
Rewards:      a right answer pays 1 and a wrong one -1, divided by the number of questions. So the
              optimum is 1, and guessing earns 0.

Play it: python env_quiz.py lag
"""

import enum
import math
from abc import abstractmethod
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from pydantic import Field

from core import Array, Env, Picture, Rng, State, Words
from memorylab.gym_wrapper import register


def signs(rng: Rng, *shape: int) -> Array:
    return rng.choice(np.array([-1, 1], np.int8), shape)


def cards(*columns: Array) -> Array:
    return np.column_stack(columns).astype(np.int8)


class Quiz(Env):
    actions = ("no", "yes")
    arrows = {"left": 0, "right": 1}
    hides_layout = False
    asks: ClassVar[str]  # its heading on the report card
    sizes: ClassVar[tuple[int, ...]]  # that the report card tries, in order

    size: int = Field(ge=1, le=1024, description="how hard the quiz is")

    @abstractmethod
    def reward_for_yes(self, state: State) -> Array:
        """[N]. The reward for no is its negative, and 0 means that nothing is asked."""

    def transition(self, state: State, action: Array) -> tuple[State, Array, Array]:
        time, reward = state["time"] + 1, self.reward_for_yes(state) * (2.0 * action - 1) + 0.0
        return {**state, "time": time}, reward, time >= self.horizon

    @cached_property
    def observation_space(self) -> spaces.Space[Any]:
        sample = self.observe(self.start(np.random.default_rng(0), 1))[0]
        return spaces.Box(-1, 1, sample.shape, np.int8)

    def observation_names(self) -> dict[str, dict[int, str]]:
        n, faces = (
            math.prod(self.observation_space.shape or ()),
            {-1: "minus", 0: "blank", 1: "plus"},
        )
        return {f"card {at}" if n > 1 else "card": faces for at in range(n)}

    def words(self) -> Words:
        task, sees, remember = (
            (type(self).__doc__ or "").replace("`size`", str(self.size)).split("\n\n")
        )
        pays = "Right answers pay, and wrong ones cost. All right earns 1, and guessing 0."
        return Words(" ".join(task.split()), " ".join(sees.split()), pays, remember.strip())

    def ending(self, state: State, reward: float, late: bool) -> str:
        return "Success: its answer was right." if reward > 0 else "Failure: its answer was wrong."

    def picture(self, state: State) -> Picture:
        batch = {name: values[None] for name, values in state.items()}
        if state["time"] == self.horizon:
            caption = "The quiz is over"
        elif reward := self.reward_for_yes(batch)[0]:
            caption = f"The right answer is {'yes' if reward > 0 else 'no'}"
        else:
            caption = "Nothing is asked"
        return self.view(self.observe(batch)[0])._replace(caption=caption)

    def view(self, observation: Array) -> Picture:
        width = min(len(observation), 8)
        shown = [(at, card) for at, card in enumerate(observation) if card]
        labels = [(at % width, at // width, f"{card:+d}") for at, card in shown]
        rows = np.split(observation, range(width, len(observation), width))
        return Picture([("." * len(row)).ljust(width) for row in rows], labels=labels)


class Span(Quiz):
    """The agent sees one card, and is asked `size` steps later: was it a plus?

    The card on the left is the cue. A plus on the right is the question.

    The cue.
    """

    asks, sizes = "How long: steps", (4, 16, 64, 128, 256, 512, 1024)

    @property
    def horizon(self) -> int:
        return self.size + 1

    def starts(self) -> State:
        return {"cue": np.array([-1, 1]), "time": np.zeros(2, int)}

    def observe(self, state: State) -> Array:
        return cards(state["cue"] * (state["time"] == 0), state["time"] == self.size)

    def reward_for_yes(self, state: State) -> Array:
        return state["cue"] * (state["time"] == self.size)


class Capacity(Quiz):
    """The agent sees `size` cards at once, and is asked two steps later: was this one a plus?

    The first half of what it sees is the cards. A plus in the second half points at one.

    All the cards.
    """

    asks, sizes = "How much: bits", (2, 4, 8, 12, 16, 24, 32)

    @property
    def horizon(self) -> int:
        return 3

    def start(self, rng: Rng, n: int) -> State:
        bits, asked = signs(rng, n, self.size), rng.integers(self.size, size=n)
        return {"bits": bits, "asked": asked, "time": np.zeros(n, int)}

    def observe(self, state: State) -> Array:
        time, pointer = state["time"][:, None], state["asked"][:, None] == np.arange(self.size)
        return cards(state["bits"] * (time == 0), pointer * (time == 2))

    def reward_for_yes(self, state: State) -> Array:
        bits = state["bits"]
        return bits[np.arange(len(bits)), state["asked"]] * (state["time"] == 2)


class Stream(Quiz):
    """One random card at each step."""

    def start(self, rng: Rng, n: int) -> State:
        return {"bits": signs(rng, n, self.horizon), "time": np.zeros(n, int)}

    def bit_at(self, state: State, time: Array) -> Array:
        """0 outside the episode."""
        bits = state["bits"][np.arange(len(time)), time % self.horizon]
        return bits * (time >= 0) * (time < self.horizon)

    def observe(self, state: State) -> Array:
        return cards(self.bit_at(state, state["time"]))

    def ending(self, state: State, reward: float, late: bool) -> str:
        return "Finished: its return is the share of right answers, less that of wrong ones."


class Lag(Stream):
    """At each step the agent sees a card, and is asked: was the one `size` steps ago a plus?

    It sees the present card alone.

    The latest `size` cards, in order.
    """

    asks, sizes = "How far back: steps", (2, 4, 8, 16, 32, 64)

    @property
    def horizon(self) -> int:
        return self.size + max(self.size, 16)

    def reward_for_yes(self, state: State) -> Array:
        return self.bit_at(state, state["time"] - self.size) / (self.horizon - self.size)

    def facts(self, state: State, start: State) -> State:
        ages = {1 << power for power in range(self.size.bit_length())} | {
            min(3, self.size),
            self.size,
        }
        return {f"{age}_back": self.bit_at(state, state["time"] - age) for age in sorted(ages)}


class Count(Stream):
    """The agent sees `size` cards in turn. After each odd one it is asked: have most been a plus?

    It sees the present card alone.

    By how many the pluses lead.
    """

    asks, sizes = "Counting: cards", (8, 32, 64, 128, 256, 512)

    @property
    def horizon(self) -> int:
        return self.size

    def lead(self, state: State) -> Array:
        return (state["bits"] * (np.arange(self.size) <= state["time"][:, None])).sum(1)

    def reward_for_yes(self, state: State) -> Array:
        return np.sign(self.lead(state)) * (state["time"] % 2 == 0) / ((self.size + 1) // 2)

    def facts(self, state: State, start: State) -> State:
        return {"lead": 1.0 * self.lead(state)}


class Order(Quiz):
    """Each of `size` places lights up in turn. Then two are marked: did the plus come first?

    It sees a plus in the place that is lit, and at the end a plus and a minus.

    The whole order.
    """

    asks, sizes = "Order: items", (3, 4, 6, 8, 12, 16, 24)
    size: int = Field(ge=2, le=1024, description="how hard the quiz is")

    @property
    def horizon(self) -> int:
        return self.size + 1

    def start(self, rng: Rng, n: int) -> State:
        every = np.tile(np.arange(self.size, dtype=np.int16), (n, 1))
        marks = rng.permuted(1 * (every == 0) - (every == 1), axis=1).astype(np.int8)
        return {"turns": rng.permuted(every, axis=1), "marks": marks, "time": np.zeros(n, int)}

    def observe(self, state: State) -> Array:
        time = state["time"][:, None]
        return cards((state["turns"] == time) + state["marks"] * (time == self.size))

    def reward_for_yes(self, state: State) -> Array:
        later_by = (state["turns"] * state["marks"]).sum(1)  # the plus's turn, less the minus's
        return -np.sign(later_by) * (state["time"] == self.size)


class Credit(Span):
    """The agent must say at once if a card is a plus, but is paid for that `size` steps later.

    The card on the left is the cue. A plus on the right marks the step that pays.

    Nothing, to act. To learn, it must link the reward to its first answer (credit assignment).
    """

    asks = "Credit for an early act: steps"

    def starts(self) -> State:
        return {**super().starts(), "owed": np.zeros(2, int)}

    def reward_for_yes(self, state: State) -> Array:
        return state["cue"] * (state["time"] == 0)

    def transition(self, state: State, action: Array) -> tuple[State, Array, Array]:
        next_state, reward, terminated = super().transition(state, action)
        owed = state["owed"] + reward.astype(int)
        return {**next_state, "owed": owed}, 1.0 * owed * terminated, terminated


class TaskType(enum.Enum):
    span = Span(size=16)
    capacity = Capacity(size=4)
    lag = Lag(size=4)
    count = Count(size=16)
    order = Order(size=4)
    credit = Credit(size=16)


register(TaskType)

if __name__ == "__main__":
    from memorylab.cli import play

    play("quiz")
