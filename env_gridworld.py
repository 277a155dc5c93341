"""Textbook grids. Cells are numbered row by row, and a blocked move stays in place.

Actions:      0 up, 1 down, 2 left, 3 right.
Maze:         the robot sees its cell's number. A step pays by the tile that it ends on. A goal
              ends the episode, and `trap` says what a trap does. With probability `slip`, a move
              goes to one of its two sides instead.
Gem:          the robot sees the cell numbers of itself, the gem and one obstacle. The gem pays 1
              and ends the episode, a blocked move -0.2, any other -0.1.
Both are truncated (cut short, without a terminal state) at `limit` steps.

Play it: python env_gridworld.py maze3x4
"""

import enum
from functools import cached_property
from itertools import permutations
from typing import Any, Literal, Self

import numpy as np
from gymnasium import spaces
from pydantic import Field, model_validator

from core import MAX_SIDE, Array, Env, Picture, Rng, State, Words
from memorylab.gym_wrapper import register
from memorylab.settings import MAX_EPISODE
from memorylab.tasks import mazes

DOWNWARDS, RIGHTWARDS = np.array([-1, 1, 0, 0]), np.array([0, 0, -1, 1])  # for each action
SLIPS = np.array([[0, 2, 3], [1, 2, 3], [2, 0, 1], [3, 0, 1]])  # itself, and its two sides


class Grid(Env):
    actions = ("up", "down", "left", "right")
    arrows = {"up": 0, "down": 1, "left": 2, "right": 3}
    hides_layout = False

    limit: int = Field(ge=1, le=MAX_EPISODE, description="episodes are truncated here")

    @property
    def horizon(self) -> int:
        return self.limit

    def ending(self, state: State, reward: float, late: bool) -> str:
        if late:
            return "Out of time: it never reached the goal."
        picture = self.picture(state)
        x, y = picture.robot or (0, 0)
        on_goal = picture.tiles[y][x] == "G"
        return "Success: it reached the goal." if on_goal else "Failure: it hit a trap."


def neighbour(cell: Array, action: Array, height: int, width: int) -> Array:
    """The cell that a move leads to, or the same one at the grid's edge."""
    y, x = np.divmod(cell, width)
    y, x = (y + DOWNWARDS[action]).clip(0, height - 1), (x + RIGHTWARDS[action]).clip(0, width - 1)
    return y * width + x


class Maze(Grid):
    maze: mazes.MazeText = Field(description="rows of . floor, # wall, S start, G goal, X trap")
    slip: float = Field(0, ge=0, le=1, description="the probability that a move goes sideways")
    trap: Literal["goes_on", "ends", "sends_back"] = Field(
        "goes_on", description="what a trap does"
    )
    goal_reward: float = Field(1, description="for a step onto a goal")
    trap_reward: float = Field(-1, description="for a step that ends on a trap")
    step_reward: float = Field(0, description="for any other step")

    @model_validator(mode="after")
    def check_maze(self) -> Self:
        starts = np.argwhere(self.tiles == "S")
        if not len(starts):
            raise ValueError("the maze has no start: mark one with S")
        mazes.check_walkable(self.tiles, *starts[0])
        return self

    @cached_property
    def tiles(self) -> Array:
        return mazes.parse(self.maze, ".#SGX")

    @cached_property
    def observation_space(self) -> spaces.Space[Any]:
        return spaces.Discrete(self.tiles.size)

    def starts(self) -> State:
        return {"robot": np.flatnonzero(self.tiles == "S")}

    def chances(self, state: State, action: Array) -> list[float] | None:
        return [1 - self.slip, self.slip / 2, self.slip / 2] if self.slip else None

    def transition(
        self, state: State, action: Array, outcome: Any = 0
    ) -> tuple[State, Array, Array]:
        ahead = neighbour(state["robot"], SLIPS[action, outcome], *self.tiles.shape)
        robot = np.where(self.tiles.take(ahead) == "#", state["robot"], ahead)
        tile = self.tiles.take(robot)
        won, trapped = tile == "G", tile == "X"
        reward = np.where(
            won, self.goal_reward, np.where(trapped, self.trap_reward, self.step_reward)
        )
        if self.trap == "sends_back":
            robot = np.where(trapped, self.starts()["robot"][0], robot)
        return {"robot": robot}, 1.0 * reward, won | (trapped & (self.trap == "ends"))

    def observe(self, state: State) -> Array:
        return state["robot"]

    def observation_names(self) -> list[str]:
        return ["cell"]

    def words(self) -> Words:
        slips = f" A move slips sideways with probability {self.slip:g}." if self.slip else ""
        then = {"ends": " and ends the episode", "sends_back": " and sends it back to the start"}
        trap = f" A trap pays {self.trap_reward:g}{then.get(self.trap, '')}."
        traps = trap if "X" in self.maze else ""
        return Words(
            f"The agent must find its way to the goal.{slips}",
            "It sees only which cell it is in, and has learned the rest by trial.",
            f"The goal pays {self.goal_reward:g}, and a plain step {self.step_reward:g}.{traps}",
            "Nothing.",
        )

    def picture(self, state: State) -> Picture:
        y, x = divmod(int(state["robot"]), self.tiles.shape[1])
        return Picture(self.maze.replace("S", ".").split("/"), robot=(x, y))

    def view(self, observation: Array) -> Picture:
        height, width = self.tiles.shape
        y, x = divmod(int(observation), width)
        return Picture(["." * width] * height, (x, y), caption=f"Cell {observation}")


class Gem(Grid):
    pieces = ("robot", "gem", "obstacle")

    size: int = Field(4, ge=2, le=MAX_SIDE, description="cells along a side")

    @cached_property
    def observation_space(self) -> spaces.Space[Any]:
        return spaces.MultiDiscrete([self.size**2] * 3)

    def state_of(self, cells: Array) -> State:
        return dict(zip(self.pieces, cells.T, strict=True))

    def starts(self) -> State | None:
        if self.size > 5:
            return None
        return self.state_of(np.array(list(permutations(range(self.size**2), 3))))

    def start(self, rng: Rng, n: int) -> State:
        cells = np.tile(np.arange(self.size**2), (n, 1))
        return self.state_of(rng.permuted(cells, axis=1)[:, :3].copy())

    def transition(self, state: State, action: Array) -> tuple[State, Array, Array]:
        ahead = neighbour(state["robot"], action, self.size, self.size)
        robot = np.where(ahead == state["obstacle"], state["robot"], ahead)
        found, blocked = robot == state["gem"], robot == state["robot"]
        return {**state, "robot": robot}, np.where(found, 1.0, np.where(blocked, -0.2, -0.1)), found

    def observe(self, state: State) -> Array:
        return np.stack([state[piece] for piece in self.pieces], axis=1)

    def observation_names(self) -> tuple[str, ...]:
        return self.pieces

    def words(self) -> Words:
        return Words(
            "The agent must reach the gem by a shortest route, around the obstacle.",
            "It sees the cells of all three.",
            "The gem pays 1, a blocked move -0.2, and any other -0.1.",
            "Nothing.",
            {"G": "the gem", "#": "the obstacle"},
        )

    def view(self, observation: Array) -> Picture:
        return self.picture(self.state_of(observation))

    def picture(self, state: State) -> Picture:
        grid = np.zeros((self.size, self.size), int)
        grid.put([state["obstacle"], state["gem"]], [1, 2])
        y, x = divmod(int(state["robot"]), self.size)
        return Picture(mazes.rows_of(grid, ".#G"), robot=(x, y))


TEXTBOOK_MAZE = """
    ...G
    .#.X
    S...
"""
CLIFF = """
    ............
    ............
    ............
    SXXXXXXXXXXG
"""


class TaskType(enum.Enum):
    maze3x4 = Maze(maze=TEXTBOOK_MAZE, limit=100)
    slippery3x4 = Maze(maze=TEXTBOOK_MAZE, limit=100, slip=0.2, trap="ends", step_reward=-0.04)
    cliff = Maze(
        maze=CLIFF, limit=100, trap="sends_back", goal_reward=-1, trap_reward=-100, step_reward=-1
    )
    gem4x4 = Gem(limit=20)


register(TaskType)

if __name__ == "__main__":
    from memorylab.cli import play

    play("gridworld")
