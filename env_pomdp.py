"""Classic POMDPs (partially observable Markov decision processes): the agent cannot see the state.

It gets noisy or partial observations. The best policy acts on its belief: the probability of each
state, given all that it has observed and done.

Tiger:       it is behind one of two doors. Listening pays -1, and names the right side with
             probability `accuracy`. Opening a door ends the episode: -100 at the tiger, else 10.
CryingBaby:  a hungry baby costs 10 a step, and feeding it 5. It gets hungry with probability 0.1.
             It cries with probability 0.8 if it is hungry, and 0.1 if not.
LoadUnload:  a cart picks up a load at the left end, and gets 1 for dropping it at the right end.
             It sees only whether it is at an end, and not whether it is loaded.
Any .pomdp file is a task too: give its path.

Play it: python env_pomdp.py tiger
"""

import enum
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from pydantic import Field

from core import Array, Env, Picture, State, Words
from memorylab.gym_wrapper import register
from memorylab.settings import MAX_EPISODE

LISTEN, NOTHING = 0, 2
SIDES = ("left", "right")


class Tiger(Env):
    actions = ("listen", "open left", "open right")
    arrows = {"up": LISTEN, "down": LISTEN, "left": 1, "right": 2}

    accuracy: float = Field(0.85, ge=0, le=1, description="probability of a truthful growl")
    limit: int = Field(20, ge=1, le=MAX_EPISODE, description="the episode ends here")

    @property
    def horizon(self) -> int:
        return self.limit

    @cached_property
    def observation_space(self) -> spaces.Space[Any]:
        return spaces.Discrete(3)  # heard on the left, on the right, or nothing

    def starts(self) -> State:
        return {"tiger": np.arange(2), "heard": np.full(2, NOTHING), "opened": np.full(2, NOTHING)}

    def chances(self, state: State, action: Array) -> list[float]:
        return [self.accuracy, 1 - self.accuracy]

    def transition(
        self, state: State, action: Array, outcome: Any = 0
    ) -> tuple[State, Array, Array]:
        tiger, listens = state["tiger"], action == LISTEN
        heard = np.where(outcome == 0, tiger, 1 - tiger)
        next_state = {
            "tiger": tiger,
            "heard": np.where(listens, heard, NOTHING),
            "opened": np.where(listens, NOTHING, action - 1),
        }
        return next_state, self.deadline_reward(next_state), ~listens

    def deadline_reward(self, state: State) -> Array:
        """The last step pays as any other does."""
        opened = state["opened"]
        return np.where(opened == NOTHING, -1.0, np.where(opened == state["tiger"], -100.0, 10.0))

    def observe(self, state: State) -> Array:
        return state["heard"]

    def unknown(self) -> tuple[str, tuple[str, ...]]:
        return "tiger", ("tiger left", "tiger right")

    def observation_names(self) -> dict[str, dict[int, str]]:
        return {"sound": {0: "growl left", 1: "growl right", NOTHING: "no sound"}}

    def words(self) -> Words:
        return Words(
            "A tiger is behind one of two doors. The agent may listen, and must open the other.",
            f"It hears a growl, on the tiger's side with probability {self.accuracy:g}.",
            "Listening pays -1, the safe door 10, and the tiger's -100.",
            "How often it has heard each side.",
            {"X": "the tiger's door", "G": "the safe door"},
        )

    def ending(self, state: State, reward: float, late: bool) -> str:
        if late:
            return "Out of time: it opened no door."
        return "Success: it opened the safe door." if reward > 0 else "Failure: it met the tiger."

    def picture(self, state: State) -> Picture:
        side, opened = int(state["tiger"]), int(state["opened"])
        robot = (1, 1) if opened == NOTHING else (2 * opened, 0)
        caption = f"The tiger is on the {SIDES[side]}"
        return Picture([("X#G", "G#X")[side], "..."], robot, caption=caption)

    def view(self, observation: Array) -> Picture:
        heard = int(observation)
        if heard == NOTHING:
            return Picture(["..."], caption="No sound")
        return Picture(["..."], labels=[(2 * heard, 0, "growl")], caption=f"On the {SIDES[heard]}")


class CryingBaby(Env):
    actions = ("wait", "feed")
    arrows = {"down": 0, "up": 1}

    limit: int = Field(12, ge=1, le=MAX_EPISODE, description="the episode ends here")

    @property
    def horizon(self) -> int:
        return self.limit

    @cached_property
    def observation_space(self) -> spaces.Space[Any]:
        return spaces.Discrete(2)

    def starts(self) -> State:
        return {"hungry": np.zeros(1, int), "cries": np.zeros(1, int), "fed": np.zeros(1, int)}

    def chances(self, state: State, action: Array) -> Array:
        """The probabilities of: quiet, crying, hungry and quiet, hungry and crying."""
        hungry = np.where(action == 1, 0, np.where(state["hungry"], 1, 0.1))[:, None]
        return np.hstack([(1 - hungry) * [0.9, 0.1], hungry * [0.2, 0.8]])

    def transition(
        self, state: State, action: Array, outcome: Any = 0
    ) -> tuple[State, Array, Array]:
        next_state = {"hungry": outcome // 2, "cries": outcome % 2, "fed": action}
        return next_state, self.deadline_reward(next_state), np.zeros(len(action), bool)

    def deadline_reward(self, state: State) -> Array:
        return 0.0 - 10 * state["hungry"] - 5 * state["fed"]

    def observe(self, state: State) -> Array:
        return state["cries"]

    def unknown(self) -> tuple[str, tuple[str, ...]]:
        return "hungry", ("full", "hungry")

    def observation_names(self) -> dict[str, dict[int, str]]:
        return {"baby": {0: "quiet", 1: "crying"}}

    def words(self) -> Words:
        return Words(
            "The agent looks after a baby, who gets hungry now and then.",
            "It hears if the baby cries: 8 times in 10 when it is hungry, and 1 in 10 when not.",
            "Each hungry step pays -10, and feeding -5.",
            "What it has heard since the last meal.",
            {"X": "hunger"},
        )

    def ending(self, state: State, reward: float, late: bool) -> str:
        return f"Finished: the baby is {('full', 'hungry')[state['hungry']]}."

    def picture(self, state: State) -> Picture:
        hungry = int(state["hungry"])
        return Picture([".X"[hungry] * 3], labels=[(1, 0, ("full", "hungry")[hungry])])

    def view(self, observation: Array) -> Picture:
        return Picture(["..."], labels=[(1, 0, "crying" if observation else "quiet")])


class LoadUnload(Env):
    actions = ("left", "right")
    arrows = {"left": 0, "right": 1}

    length: int = Field(5, ge=2, le=100, description="cells in the road")
    limit: int = Field(40, ge=1, le=MAX_EPISODE, description="episodes are truncated here")

    @property
    def horizon(self) -> int:
        return self.limit

    @cached_property
    def observation_space(self) -> spaces.Space[Any]:
        return spaces.Discrete(3)  # the left end, the road, the right end

    def starts(self) -> State:
        return {"cart": np.zeros(1, int), "loaded": np.ones(1, bool)}

    def transition(self, state: State, action: Array) -> tuple[State, Array, Array]:
        cart = (state["cart"] + 2 * action - 1).clip(0, self.length - 1)
        drops = state["loaded"] & (cart == self.length - 1)
        next_state = {"cart": cart, "loaded": (state["loaded"] & ~drops) | (cart == 0)}
        return next_state, 1.0 * drops, np.zeros(len(action), bool)

    def observe(self, state: State) -> Array:
        return 1 * (state["cart"] > 0) + (state["cart"] == self.length - 1)

    def observation_names(self) -> dict[str, dict[int, str]]:
        return {"place": {0: "left end", 1: "road", 2: "right end"}}

    def words(self) -> Words:
        return Words(
            "The agent picks up loads at the left end of a road, and drops them at the right.",
            "It sees only whether it is at an end, and not whether it is loaded.",
            "Each load that it drops pays 1.",
            "Which end it was at last.",
            {"G": "the drop, while it is loaded", "g": "the drop, while it is empty"},
        )

    def ending(self, state: State, reward: float, late: bool) -> str:
        return "Finished: its return is the loads that it delivered."

    def picture(self, state: State) -> Picture:
        road = "." * (self.length - 1)
        return Picture([road + ("G" if state["loaded"] else "g")], (int(state["cart"]), 0))

    def view(self, observation: Array) -> Picture:
        return Picture([("#..", "...", "..#")[observation]], (1, 0))


class TaskType(enum.Enum):
    tiger = Tiger()
    crying_baby = CryingBaby()
    load_unload = LoadUnload()


register(TaskType)

if __name__ == "__main__":
    from memorylab.cli import play

    play("pomdp")
