"""The swamp tour, from memoryRL: a robot that sees only nearby visits every goal of a grid.

Actions:      0 forward, 1 turn left, 2 turn right.
Observation:  a square around the robot, turned so that it faces up, with 1 on goals; to its
              right a second square with 1 on walls and outside the grid.
Rewards:      by default 1 for a goal's first visit, -0.2 for a bump, else -0.1.
Endings:      all goals visited, or the step that reaches `limit`, which pays -0.2.

Play it: python env_swamptour.py Tmaze_both
"""

import enum
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from pydantic import Field, NonNegativeInt, model_validator

from core import MAX_SIDE, Array, Env, Picture, Rng, State, Words
from memorylab.gym_wrapper import register
from memorylab.settings import MAX_EPISODE, Many
from memorylab.settings.errors import Mistake
from memorylab.tasks import mazes

FORWARD, LEFT, RIGHT = 0, 1, 2
TURN = np.array([0, -1, 1], np.int8)  # quarter turns clockwise, for each action
FLOOR, WALL, GOAL, VISITED = 0, 1, 2, 3


class SwampTour(Env):
    actions = ("forward", "turn left", "turn right")
    arrows = {"up": FORWARD, "left": LEFT, "right": RIGHT}

    maze: mazes.MazeText | None = Field(None, description="a typed maze; none draws random ones")
    size: int = Field(5, ge=2, le=MAX_SIDE, description="side of a random layout")
    goals: int = Field(1, ge=1, description="goals in a random layout")
    walls: int = Field(0, ge=0, description="walls in a random layout")
    start_at: Many[NonNegativeInt] | None = Field(
        None, min_length=2, max_length=2, description="x,y of the start; none is the centre"
    )
    sight: int = Field(2, ge=1, le=20, description="cells that the robot sees each way")
    limit: int = Field(20, ge=1, le=MAX_EPISODE, description="the deadline, in steps")
    send_back: bool = Field(True, description="a goal puts the robot back on its start")
    erase: bool = Field(False, description="a visited goal vanishes")
    visited_blocks: bool = Field(False, description="a visited goal blocks like a wall")
    see_walls: bool = Field(True, description="the observation has the square of walls")
    hide_after: int | None = Field(None, ge=0, le=MAX_EPISODE, description="steps that goals show")
    goal_reward: float = Field(1, description="for a goal's first visit")
    bump_reward: float = Field(-0.2, description="for walking into a wall")
    step_reward: float = Field(-0.1, description="for any other step")
    late_reward: float = Field(-0.2, description="for the step that reaches the limit")

    @model_validator(mode="after")
    def check_layout(self) -> Self:
        if self.maze is not None:
            for tiles in self.typed:
                mazes.check_walkable(tiles, *self.home)
            return self
        if self.goals + self.walls >= self.size**2:
            raise ValueError(
                f"walls={self.walls}, goals={self.goals} and the start need more than the "
                f"{self.size**2} cells of the grid: lower them or raise size"
            )
        if max(self.home) >= self.size:
            raise ValueError(f"start_at={self.start_at} is outside a grid of size {self.size}")
        return self

    def unused(self) -> dict[str, str]:
        if self.maze is None:
            return {}
        names = ["size", "goals", "walls"] + (["start_at"] if "S" in self.maze else [])
        return dict.fromkeys(names, "the typed maze decides it")

    @cached_property
    def typed(self) -> list[Array]:
        """The typed mazes. A row that reads `or` separates equally likely ones."""
        found = [mazes.parse(maze, ".#GS") for maze in (self.maze or "").split("/OR/")]
        if not all(np.array_equal(tiles == "S", found[0] == "S") for tiles in found):
            raise ValueError("mazes joined by `or` must have the same size and the same start")
        return found

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return (self.size, self.size) if self.maze is None else self.typed[0].shape

    @cached_property
    def home(self) -> tuple[int, int]:
        """The start, as (y, x)."""
        if self.maze and "S" in self.maze:
            y, x = np.argwhere(self.typed[0] == "S")[0].tolist()
        else:
            x, y = self.start_at or (self.shape[1] // 2, self.shape[0] // 2)
        return y, x

    @property
    def horizon(self) -> int:
        return self.limit

    @property
    def hides_layout(self) -> bool:  # type: ignore[override]
        y, x = self.home
        farthest = max(y, x, self.shape[0] - 1 - y, self.shape[1] - 1 - x)
        return (
            farthest > self.sight or self.hide_after == 0 or (self.walls > 0 and not self.see_walls)
        )

    @cached_property
    def observation_space(self) -> spaces.Space[Any]:
        side = 2 * self.sight + 1
        return spaces.Box(0, 1, (side, side * (1 + self.see_walls)), np.int8)

    # A state's grid has a border of walls as wide as the sight, and is flattened. So a place
    # is one number, and looking or moving is adding offsets to it.

    @cached_property
    def width(self) -> int:
        return self.shape[1] + 2 * self.sight

    @cached_property
    def home_place(self) -> int:
        return (self.home[0] + self.sight) * self.width + self.home[1] + self.sight

    @cached_property
    def offsets(self) -> Array:
        """From the robot to each cell of its view, for each heading: [4, side, side]."""
        reach = np.arange(-self.sight, self.sight + 1)
        facing_up = reach[:, None] * self.width + reach
        return np.stack([np.rot90(facing_up, heading) for heading in range(4)])

    def state_of(self, grids: Array) -> State:
        n, border = len(grids), (self.sight, self.sight)
        cells = np.pad(grids.astype(np.int8), ((0, 0), border, border), constant_values=WALL)
        return {
            "cells": cells.reshape(n, -1),
            "place": np.full(n, self.home_place, np.int16),
            "heading": np.zeros(n, np.int8),
            "goals_left": (grids == GOAL).sum((1, 2), dtype=np.int16),
            "shows_for": np.full(n, self.hide_after or 0, np.int32),
        }

    def starts(self) -> State | None:
        if self.maze is not None:
            tiles = np.array(self.typed)
            return self.state_of(WALL * (tiles == "#") + GOAL * (tiles == "G"))
        if self.goals == 1 and self.walls == 0 and self.size <= 30:
            grids = GOAL * np.eye(self.size**2, dtype=np.int8).reshape(-1, *self.shape)
            return self.state_of(grids[grids[:, self.home[0], self.home[1]] == FLOOR])
        return None

    def start(self, rng: Rng, n: int) -> State:
        """Uniform over the layouts in which every goal is reachable, by rejection sampling."""
        if self.maze is not None:
            return super().start(rng, n)
        y, x = self.home
        floor = self.size**2 - 1 - self.goals - self.walls
        pieces = np.repeat(np.array([GOAL, WALL, FLOOR], np.int8), [self.goals, self.walls, floor])
        kept: list[Array] = []
        found = tried = 0
        while found < n:
            if tried > 500 * (found + 4):
                raise Mistake(f"with walls={self.walls} hardly any layout can be solved: lower it")
            shuffled = rng.permuted(np.tile(pieces, (max(n - found, 16), 1)), axis=1)
            grids = np.insert(shuffled, y * self.size + x, FLOOR, axis=1).reshape(-1, *self.shape)
            cut_off = (grids == GOAL) & ~mazes.reachable(grids != WALL, y, x)
            kept.append(grids[~cut_off.any((1, 2))])
            found, tried = found + len(kept[-1]), tried + len(grids)
        return self.state_of(np.concatenate(kept)[:n])

    def transition(self, state: State, action: Array) -> tuple[State, Array, Array]:
        cells, heading = state["cells"].copy(), state["heading"]
        ahead = state["place"] + self.offsets[heading, self.sight - 1, self.sight]
        tile_ahead = cells[np.arange(len(cells)), ahead]
        forward = action == FORWARD
        bump = forward & ((tile_ahead == WALL) | (self.visited_blocks & (tile_ahead == VISITED)))
        found = forward & (tile_ahead == GOAL)
        cells[found, ahead[found]] = FLOOR if self.erase else VISITED
        goals_left = state["goals_left"] - found
        place = np.where(forward & ~bump, ahead, state["place"]).astype(np.int16)
        heading = (heading + TURN[action]) % 4
        if self.send_back:
            sent = found & (goals_left > 0)
            place[sent], heading[sent] = self.home_place, 0
        next_state = {
            "cells": cells,
            "place": place,
            "heading": heading,
            "goals_left": goals_left,
            "shows_for": np.maximum(state["shows_for"] - 1, 0),
        }
        reward = np.where(
            found, self.goal_reward, np.where(bump, self.bump_reward, self.step_reward)
        )
        return next_state, reward, goals_left == 0

    def deadline_reward(self, state: State) -> Array:
        return np.full(len(state["place"]), self.late_reward)

    def observe(self, state: State) -> Array:
        cells = state["cells"]
        centres = np.arange(len(cells)) * cells.shape[1] + state["place"]
        places = centres[:, None, None] + self.offsets[state["heading"]]  # [N, side, side]
        seen = cells.take(places)
        goals = seen >= GOAL
        if self.hide_after is not None:
            goals[state["shows_for"] == 0] = False
        squares = [goals, seen == WALL] if self.see_walls else [goals]
        return np.concatenate(squares, axis=2).view(np.int8)

    def facts(self, state: State, start: State) -> State:
        """Where the robot is. For each goal in reading order, its place and if it is visited."""
        n = max(int((maze == "G").sum()) for maze in self.typed) if self.maze else self.goals
        goals = np.argsort(start["cells"] != GOAL, axis=1, kind="stable")[:, :n]  # [N, goals]
        y, x = np.subtract(np.divmod(state["place"], self.width), self.sight)
        goal_y, goal_x = np.subtract(np.divmod(goals, self.width), self.sight)
        visited = np.take_along_axis(state["cells"] != start["cells"], goals, axis=1)
        robot = {"x": x, "y": y, "heading": state["heading"]}
        return robot | {"visited": visited, "goal_x": goal_x, "goal_y": goal_y}

    def observation_names(self) -> dict[str, dict[int, str]]:
        steps = range(-self.sight, self.sight + 1)
        along = [f"{abs(y)} {'ahead' if y < 0 else 'behind'} " * (y != 0) for y in steps]
        across = [f"{abs(x)} {'left' if x < 0 else 'right'}" * (x != 0) for x in steps]
        things = ("goal", "wall") if self.see_walls else ("goal",)
        names = (f"{thing} {y + x or 'here'}" for y in along for thing in things for x in across)
        return {name.strip(): {0: "no", 1: "yes"} for name in names}

    def words(self) -> Words:
        several = self.maze.split("/OR/")[0].count("G") > 1 if self.maze else self.goals > 1
        which = "every" if several else "the"
        what = "goals and walls" if self.see_walls else "goals"
        task = f"The agent must visit {which} goal in under {self.limit} steps."
        sees = f"It sees the {what} up to {self.sight} cells away, turned so that it faces up."
        needs = []
        if several and self.send_back:
            task += " Each goal but the last sends it back to its start."
        if several and not self.erase:
            needs.append("which goals it has visited, as they look no different")
        if self.hide_after is not None:
            sees += f" From step {self.hide_after} on, goals are hidden."
        if self.hide_after is not None or self.hides_layout:
            needs.append("where it saw a goal")
        return Words(
            task,
            sees,
            f"A goal's first visit pays {self.goal_reward:g}, a bump {self.bump_reward:g}, "
            f"reaching the limit {self.late_reward:g}, and any other step {self.step_reward:g}.",
            f"{' and '.join(needs).capitalize()}." if needs else "Nothing.",
        )

    def ending(self, state: State, reward: float, late: bool) -> str:
        if late and not state["goals_left"]:
            return "Out of time: the last goal came one step too late."
        if late:
            return f"Out of time, with {state['goals_left']} still to visit."
        return "Success: no goal is left to visit."

    def picture(self, state: State) -> Picture:
        inside = slice(self.sight, -self.sight)
        grid = state["cells"].reshape(-1, self.width)[inside, inside]
        hidden = self.hide_after is not None and state["shows_for"] == 0
        y, x = divmod(int(state["place"]), self.width)
        tiles = mazes.rows_of(grid, ".#gv" if hidden else ".#Gv")
        return Picture(tiles, (x - self.sight, y - self.sight), int(state["heading"]))

    def view(self, observation: Array) -> Picture:
        side = len(observation)
        goals, walls = observation[:, :side], observation[:, side:]
        grid = GOAL * goals + (WALL * walls if self.see_walls else 0)
        return Picture(mazes.rows_of(grid, ".#G"), (self.sight, self.sight), heading=0)


RUIN = """
    ##G..
    .#..#
    .G..#
    ###..
    #....
"""
BOTH_ARMS = """
    #####
    G...G
    ##.##
    ##.##
    #####
"""
ONE_ARM = """
    #####
    #G..#
    ##.##
    ##.##
    #####
    or
    #####
    #..G#
    ##.##
    ##.##
    #####
"""


class TaskType(enum.Enum):
    silent_ruin = SwampTour(maze=RUIN, start_at=(4, 4), limit=25, send_back=False, erase=True)
    open_field = SwampTour(sight=4, limit=15, see_walls=False)
    many_swamp = SwampTour(size=7, goals=4, walls=4, limit=30, send_back=False, erase=True)
    Tmaze_both = SwampTour(maze=BOTH_ARMS, start_at=(2, 3), sight=3)
    Tmaze_either = SwampTour(maze=ONE_ARM, start_at=(2, 3), limit=5, hide_after=2)
    ruin_1swamp = SwampTour(walls=8, limit=10)
    ruin_2swamp = SwampTour(goals=2, walls=8)


register(TaskType)

if __name__ == "__main__":
    from memorylab.cli import play

    play("swamptour")
