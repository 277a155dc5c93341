"""The island: four places, where the best way to the water runs beside a bad fall.

Actions:      two from each place; the tables below say where they lead.
Observation:  the place: 0 cave, 1 detour, 2 rocks, 3 water.
Endings:      the water. Episodes are truncated at 100 steps.

Play it: python env_island.py island
"""

import enum
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from core import Array, Env, Picture, State, Words
from memorylab.gym_wrapper import register

CAVE, DETOUR, ROCKS, WATER = range(4)
NAMES = ("cave", "detour", "rocks", "water")
SPOTS = ((0, 1), (2, 2), (2, 0), (4, 1))  # where the picture has each place
# One row for each place, one column for each action.
NEXT_PLACE = np.array([[ROCKS, DETOUR], [CAVE, WATER], [WATER, CAVE], [WATER, WATER]])
REWARDS = np.array([[0.0, 1], [-1, 1], [5, -100], [0, 0]])


class Island(Env):
    actions = ("way 0", "way 1")
    arrows = {"up": 0, "down": 1, "left": 0, "right": 1}

    @cached_property
    def observation_space(self) -> spaces.Space[Any]:
        return spaces.Discrete(4)

    def starts(self) -> State:
        return {"place": np.array([CAVE])}

    def transition(self, state: State, action: Array) -> tuple[State, Array, Array]:
        place = NEXT_PLACE[state["place"], action]
        return {"place": place}, REWARDS[state["place"], action], place == WATER

    def observe(self, state: State) -> Array:
        return state["place"]

    def observation_names(self) -> dict[str, dict[int, str]]:
        return {"place": dict(enumerate(NAMES))}

    def words(self) -> Words:
        return Words(
            "The agent seeks the water. Two ways lead on from each place, and the best route runs "
            "over rocks, where a wrong way is a bad fall.",
            "It sees which place it is in.",
            "Each way pays what is written at its end.",
            "Nothing.",
            {"X": "rocks"},
        )

    def ending(self, state: State, reward: float, late: bool) -> str:
        if late:
            return "Out of time: it never reached the water."
        if reward == REWARDS.max():
            return "Success: it reached the water over the rocks."
        return "Second best: it reached the water by the detour, which pays less."

    def view(self, observation: Array) -> Picture:
        return Picture([" "], caption=f"Place {observation}: the {NAMES[observation]}")

    def picture(self, state: State) -> Picture:
        here = int(state["place"])
        names = list(NAMES)
        if here != WATER:
            for action, place in enumerate(NEXT_PLACE[here]):
                names[place] += f"\nway {action}: {REWARDS[here, action]:+g}"
        labels = [(*spot, name) for spot, name in zip(SPOTS, names, strict=True)]
        return Picture(["  X  ", ".   ~", "  .  "], robot=SPOTS[here], labels=labels)


class TaskType(enum.Enum):
    island = Island()


register(TaskType)

if __name__ == "__main__":
    from memorylab.cli import play

    play("island")
