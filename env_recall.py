"""Published tests of long memory. A cue comes first, and counts only `delay` steps later.

Chain:  bsuite's memory chain (Osband et al. 2020). The observation is [the time left, which bit
        is asked for, the bits as +-1]. Only the last action pays: 1 if it equals that bit, else -1.
TMaze:  the passive T-maze (Ni et al. 2023). The observation is (0, cue) first, (0, 0) in the
        corridor and (1, y) at its end. A step pays -1/delay once the robot has fallen behind the
        clock. The last one pays 1 if the robot is in the arm that the cue named.
Active: their active T-maze. The robot starts one cell past the cue, and sees it only if it steps
        back. The corridor is one cell longer, and the clock allows for just that detour.
Episodes have delay + 1 steps, or delay + 3 in the active maze.

Play it: python env_recall.py tmaze10
"""

import enum
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from pydantic import Field

from core import Array, Env, Picture, Rng, State, Words
from memorylab.gym_wrapper import register
from memorylab.settings import MAX_EPISODE

RIGHT, UP, LEFT, DOWN = range(4)
RIGHTWARDS, UPWARDS = np.array([1, 0, -1, 0]), np.array([0, 1, 0, -1])  # for each action
CUES = {1: "up", -1: "down"}
SHOWN = 11  # cells of a long corridor that a picture has room for


class Recall(Env):
    hides_layout = False

    delay: int = Field(ge=1, lt=MAX_EPISODE, description="steps between the cue and its use")

    @property
    def horizon(self) -> int:
        return self.delay + 1

    @property
    def end(self) -> int:
        """The corridor's last cell."""
        return self.delay

    def visible_cells(self, x: int) -> list[int | None]:
        """The cells that are drawn: those around x, then a gap if need be, and the last one."""
        if x + SHOWN // 2 >= self.end or self.end < SHOWN:
            return list(range(max(self.end + 1 - SHOWN, 0), self.end + 1))
        first = max(0, x - SHOWN // 2 + 1)
        return [*range(first, first + SHOWN - 2), None, self.end]


class Chain(Recall):
    actions = ("answer 0", "answer 1")
    arrows = {"left": 0, "right": 1}

    bits: int = Field(1, ge=1, le=32, description="bits in the cue")

    @cached_property
    def observation_space(self) -> spaces.Space[Any]:
        return spaces.Box(-1, self.bits, (2 + self.bits,), np.float32)

    def state_of(self, draws: Array) -> State:
        cue, query = np.divmod(draws, self.bits)
        bits = (cue[:, None] >> np.arange(self.bits)) & 1
        return {"bits": bits.astype(np.int8), "query": query, "time": np.zeros_like(query)}

    def starts(self) -> State | None:
        return self.state_of(np.arange(self.bits << self.bits)) if self.bits <= 6 else None

    def start(self, rng: Rng, n: int) -> State:
        return self.state_of(rng.integers(self.bits << self.bits, size=n))

    def transition(self, state: State, action: Array) -> tuple[State, Array, Array]:
        terminated = state["time"] >= self.delay
        answer = state["bits"][np.arange(len(action)), state["query"]]
        reward = np.where(terminated, np.where(action == answer, 1.0, -1.0), 0.0)
        return {**state, "time": state["time"] + 1}, reward, terminated

    def observe(self, state: State) -> Array:
        clock = np.maximum(state["time"] - 1, 0)  # bsuite's runs a step late
        observation = np.empty((len(clock), 2 + self.bits), np.float32)
        observation[:, 0] = 1 - clock / self.delay
        observation[:, 1] = state["query"] * (clock == self.delay - 1)
        observation[:, 2:] = (2 * state["bits"] - 1) * (clock == 0)[:, None]
        return observation

    def observation_names(self) -> dict[str, dict[int, str]]:
        cue = {f"bit {n}": {-1: "0", 0: "hidden", 1: "1"} for n in range(self.bits)}
        return {"time left": {}, "query": {}} | cue

    def words(self) -> Words:
        cue, asked = ("a bit, 0 or 1", "it") if self.bits == 1 else (f"{self.bits} bits", "one")
        return Words(
            f"The agent is shown {cue}, and must repeat {asked} {self.delay} steps later.",
            "It sees the cue in the first two steps, and a clock.",
            "Only the last answer counts: 1 if it is right, and -1 if not.",
            "The cue.",
        )

    def ending(self, state: State, reward: float, late: bool) -> str:
        return "Success: its answer was right." if reward > 0 else "Failure: its answer was wrong."

    def picture(self, state: State) -> Picture:
        x = min(int(state["time"]), self.delay)
        cells, answer = self.visible_cells(x), state["bits"][state["query"]]
        tiles = "".join(" " if cell is None else "." for cell in cells)
        labels = [(len(cells) - 1, 0, "ask")]
        caption = f"The right answer is {answer}, at step {self.delay}"
        return Picture([tiles], (cells.index(x), 0), 1, labels, caption)

    def view(self, observation: Array) -> Picture:
        clock, query, *bits = observation
        labels = [(x, 0, str(int(bit > 0))) for x, bit in enumerate(bits) if bit]
        caption = f"{'The cue' if labels else 'No cue'}. Time left: {100 * clock:.4g}%"
        caption += f". Bit {query:g} is asked for" * bool(query)
        return Picture(["." * self.bits], labels=labels, caption=caption)


class TMaze(Recall):
    actions = ("right", "up", "left", "down")
    arrows = {"right": RIGHT, "up": UP, "left": LEFT, "down": DOWN}

    @cached_property
    def observation_space(self) -> spaces.Space[Any]:
        return spaces.Box(-1, 1, (2,), np.int8)

    def starts(self) -> State:
        zero, no = np.zeros(2, int), np.zeros(2, bool)
        return {"cue": np.array([-1, 1]), "x": zero, "y": zero, "begun": no, "late": no}

    def walk(self, state: State, action: Array) -> tuple[Array, Array]:
        """Where an action leads: x and y."""
        x, y = state["x"], state["y"]
        to_x = np.minimum(np.maximum(x + RIGHTWARDS[action], 0), self.end)
        to_y = np.sign(y + UPWARDS[action])  # an arm is one cell long
        # An arm has walls on both sides, and only the last cell has arms.
        return np.where(y == 0, to_x, x), np.where(x == self.end, to_y, y)

    def transition(self, state: State, action: Array) -> tuple[State, Array, Array]:
        x, y = self.walk(state, action)
        # Step t ends with x < t exactly if some step so far did not go right.
        late = state["late"] | (x <= state["x"])
        next_state = {**state, "x": x, "y": y, "begun": np.ones_like(late), "late": late}
        return next_state, np.where(late, -1 / self.delay, 0.0), np.zeros_like(late)

    def shows_cue(self, state: State) -> Array:
        return ~state["begun"]

    def deadline_reward(self, state: State) -> Array:
        return 1.0 * (state["y"] == state["cue"])

    def observe(self, state: State) -> Array:
        observation = np.empty((len(state["x"]), 2), np.int8)
        observation[:, 0] = state["x"] == self.end
        observation[:, 1] = np.where(self.shows_cue(state), state["cue"], state["y"])
        return observation

    def observation_names(self) -> dict[str, dict[int, str]]:
        return {"place": {0: "corridor", 1: "end"}, "sign": {-1: "down", 0: "none", 1: "up"}}

    def words(self) -> Words:
        return Words(
            f"The agent must walk {self.delay} cells with no delay, and turn as a cue said.",
            "It sees the cue, up or down, only at the start. All cells but the last look alike.",
            f"Ending in the cue's arm pays 1. Once it is late, each step pays -1/{self.delay}.",
            "The cue.",
            {"G": "the arm that the cue names", "g": "that arm, with the cue out of sight"},
        )

    def ending(self, state: State, reward: float, late: bool) -> str:
        if not state["y"]:
            return "Out of time: it is in neither arm."
        return "Success: it followed the cue." if reward > 0 else "Failure: it took the other arm."

    def picture(self, state: State) -> Picture:
        x, cells = int(state["x"]), self.visible_cells(int(state["x"]))
        goal = "G" if self.shows_cue(state) else "g"
        up, down = (goal, ".") if state["cue"] == 1 else (".", goal)
        wall, floor = ("".join(" " if c is None else tile for c in cells[:-1]) for tile in "#.")
        caption = f"Cell {x} of {self.end}. The cue is {CUES[int(state['cue'])]}"
        robot = cells.index(x), 1 - int(state["y"])
        return Picture([wall + up, floor + ".", wall + down], robot, caption=caption)

    def view(self, observation: Array) -> Picture:
        at_end, sign = observation.tolist()
        if at_end:
            return Picture(["#.", "..", "#."], (1, 1 - sign), caption="The corridor's end")
        caption = f"The cue: {CUES[sign]}" if sign else "A corridor, and no cue"
        return Picture(["###", "...", "###"], (1, 1), caption=caption)


class ActiveTMaze(TMaze):
    @property
    def end(self) -> int:
        return self.delay + 1

    @property
    def horizon(self) -> int:
        return self.delay + 3

    def starts(self) -> State:
        zero = np.zeros(2, int)
        # `spare` is x - (t - 1), its lead on the clock. `visits` is 1 on first entering cell 0.
        return {
            "cue": np.array([-1, 1]),
            "x": zero + 1,
            "y": zero,
            "spare": zero + 2,
            "visits": zero,
        }

    def transition(self, state: State, action: Array) -> tuple[State, Array, Array]:
        x, y = self.walk(state, action)
        spare = np.maximum(state["spare"] + (x - state["x"]) - 1, -1)  # it can never catch up
        visits = np.where(state["visits"] > 0, 2, x == 0)  # only the first one matters
        next_state = {**state, "x": x, "y": y, "spare": spare, "visits": visits}
        return next_state, np.where(spare < 0, -1 / self.delay, 0.0), np.zeros(len(x), bool)

    def shows_cue(self, state: State) -> Array:
        return state["visits"] == 1

    def words(self) -> Words:
        sees = "It sees the cue, up or down, only if it first steps back to cell 0."
        task = f"The agent must fetch a cue, hurry to cell {self.end}, and turn as the cue said."
        return super().words()._replace(task=task, sees=sees)


class TaskType(enum.Enum):
    chain10 = Chain(delay=10)
    chain100 = Chain(delay=100)
    chain1000 = Chain(delay=1000)
    chain10000 = Chain(delay=10_000)
    tmaze10 = TMaze(delay=10)
    tmaze50 = TMaze(delay=50)
    tmaze250 = TMaze(delay=250)
    tmaze1500 = TMaze(delay=1500)
    tmaze10000 = TMaze(delay=10_000)
    active20 = ActiveTMaze(delay=20)
    active100 = ActiveTMaze(delay=100)
    active250 = ActiveTMaze(delay=250)
    active500 = ActiveTMaze(delay=500)


register(TaskType)

if __name__ == "__main__":
    from memorylab.cli import play

    play("recall")
