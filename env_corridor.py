"""The corridor, from memoryRL: walk right, and exit on a goal that you may see only once.

Actions:      0 exit, 1 right.
Observation:  one number for each cell: 0 empty, 1 robot, 3 goal. The robot covers the goal.
Rewards:      1 for an exit on the goal, else 0.
Endings:      any exit, or a step right from the last cell.

Play it: python env_corridor.py L8g23
"""

import enum
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from pydantic import Field, NonNegativeInt, model_validator

from core import Array, Env, Picture, State, Words
from memorylab.gym_wrapper import register
from memorylab.settings import Many

EXIT, RIGHT = 0, 1
EMPTY, ROBOT, GOAL = 0, 1, 3


class Corridor(Env):
    actions = ("exit", "right")
    arrows = {"up": EXIT, "down": EXIT, "right": RIGHT}

    length: int = Field(8, ge=2, le=1000, description="cells in the corridor")
    goals: Many[NonNegativeInt] = Field(min_length=1, description="cells where the goal may be")
    hide_after: int | None = Field(1, ge=0, description="steps for which the goal shows, or none")
    start_at: int = Field(0, ge=0, description="the robot's first cell")
    goal_reward: float = Field(1, description="for an exit on the goal")
    fail_reward: float = Field(0, description="for any other ending")
    move_reward: float = Field(0, description="for a step to the right")

    @model_validator(mode="after")
    def check_goals(self) -> Self:
        if max(self.goals) >= self.length:
            raise ValueError(
                f"goal {max(self.goals)} is beyond the corridor, whose last cell is "
                f"{self.length - 1}: change goals or length"
            )
        if min(self.goals) < self.start_at:
            raise ValueError(
                f"goal {min(self.goals)} cannot be reached from start_at={self.start_at}"
            )
        return self

    @property
    def horizon(self) -> int:
        return self.length - self.start_at

    @cached_property
    def observation_space(self) -> spaces.Space[Any]:
        return spaces.Box(EMPTY, GOAL, (self.length,), np.int8)

    def starts(self) -> State:
        return {"goal": np.array(self.goals), "robot": np.full(len(self.goals), self.start_at)}

    def transition(self, state: State, action: Array) -> tuple[State, Array, Array]:
        robot = state["robot"]
        terminated = (action == EXIT) | (robot == self.length - 1)
        found = (action == EXIT) & (robot == state["goal"])
        reward = np.where(
            found, self.goal_reward, np.where(terminated, self.fail_reward, self.move_reward)
        )
        return {**state, "robot": np.where(terminated, robot, robot + 1)}, reward, terminated

    def observe(self, state: State) -> Array:
        rows = np.arange(len(state["robot"]))
        cells = np.zeros((len(rows), self.length), np.int8)
        cells[rows, state["goal"]] = GOAL * self.goal_shows(state)
        cells[rows, state["robot"]] = ROBOT
        return cells

    def goal_shows(self, state: State) -> Array | bool:
        # The robot only ever walks right, so its position gives the time step.
        return self.hide_after is None or state["robot"] - self.start_at < self.hide_after

    def walks(self) -> list[tuple[int, list[int]]]:
        """Print Q-values along one path for each goal, to the farthest cell where one may be."""
        steps = max(self.goals) - self.start_at
        return [(start, [RIGHT] * steps) for start in range(len(self.goals))]

    def observation_names(self) -> dict[str, dict[int, str]]:
        contents = {EMPTY: "empty", ROBOT: "robot", GOAL: "goal"}
        return {f"cell {x}": contents for x in range(self.length)}

    def words(self) -> Words:
        hides = self.hide_after is not None
        return Words(
            "The agent walks right along a corridor, and must exit on the goal.",
            "It sees where it is, and the goal"
            + (f" only before step {self.hide_after}." if hides else " too."),
            f"An exit on the goal pays {self.goal_reward:g}, any other ending "
            f"{self.fail_reward:g}, and a step {self.move_reward:g}.",
            "Where the goal was." if hides else "Nothing.",
        )

    def ending(self, state: State, reward: float, late: bool) -> str:
        if state["robot"] == state["goal"] and reward == self.goal_reward:
            return "Success: it exited on the goal."
        return "Failure: it did not exit on the goal."

    def picture(self, state: State) -> Picture:
        tiles = ["."] * self.length
        tiles[state["goal"]] = "G" if self.goal_shows(state) else "g"
        return Picture(["".join(tiles)], robot=(int(state["robot"]), 0), heading=1)

    def view(self, observation: Array) -> Picture:
        tiles = "".join("G" if cell == GOAL else "." for cell in observation)
        return Picture([tiles], robot=(int(np.argmax(observation == ROBOT)), 0), heading=1)


class TaskType(enum.Enum):
    L8g23v = Corridor(goals=(2, 3), hide_after=None)
    L8g23 = Corridor(goals=(2, 3))
    L8g34 = Corridor(goals=(3, 4))
    L8g45 = Corridor(goals=(4, 5))
    L8g56 = Corridor(goals=(5, 6))
    L8g67 = Corridor(goals=(6, 7))
    L8g34567 = Corridor(goals=(3, 4, 5, 6, 7))
    L20g10to19 = Corridor(length=20, goals=tuple(range(10, 20)))


register(TaskType)

if __name__ == "__main__":
    from memorylab.cli import play

    play("corridor")
