"""The one loop in which an agent meets a task: for training, evaluation and animation alike."""

from collections.abc import Callable
from typing import Any

import numpy as np

from core import Agent, Array, Rng, Saved, Step
from memorylab.acting import policies
from memorylab.acting.exploration import Explorer
from memorylab.settings.errors import Failure
from memorylab.tasks.problem import VectorEnv

StartPolicy = Callable[[Any], Any]  # observation -> action, both as the task has them


class Rollout:
    """Plays one episode in each environment. The next action is always ready, for SARSA."""

    def __init__(self, envs: VectorEnv, agent: Agent, player: policies.Player) -> None:
        self.envs, self.agent, self.player = envs, agent, player
        self.playing = np.ones(envs.size, bool)
        self.age = np.zeros(envs.size, int)
        self.earned = np.zeros(envs.size)  # in the episode so far
        self.memory = np.zeros((envs.size, agent.memory_size), np.float32)
        self.inputs = agent.inputs.blank(envs.size)
        self.legal = np.ones((envs.size, agent.inputs.actions), bool)
        self.begin(self.playing)
        self.decide()

    def begin(self, rows: Array) -> None:
        """Give these rows their first inputs. Arrays that a Step holds are never changed."""
        self.inputs, self.legal = self.inputs.copy(), self.legal.copy()
        observation, self.legal[rows] = self.look(rows)
        if self.agent.inputs.size > self.agent.inputs.observed:
            observation = self.agent.inputs.push(self.opening_window(rows), observation, None)
        self.inputs[rows] = observation

    def opening_window(self, rows: Array) -> Array:
        return self.agent.inputs.blank(int(rows.sum()))

    def look(self, rows: Array | slice = slice(None)) -> tuple[Array, Array]:
        observation, legal = self.envs.observe(rows)
        if observation.dtype.kind == "f":
            check_finite("an observation", observation, self.age[rows])
        return observation, legal

    def decide(self) -> None:
        """From here on, `memory` has taken in the present inputs."""
        self.kept = self.memory[self.agent.keeps_memory(self.age)]
        self.action, self.memory, self.q, self.extras = self.player(
            self.inputs, self.legal, self.memory, self.age
        )

    def advance(self) -> tuple[Array, Array, Array]:
        reward, terminated, truncated = self.envs.advance(self.action, self.playing)
        for _ in range(self.agent.settings.action_repeat - 1):
            if not (rows := self.playing & ~terminated & ~truncated).any():
                break
            more, ended, cut = self.envs.advance(self.action, rows)
            reward, terminated, truncated = reward + more, terminated | ended, truncated | cut
        return reward, terminated, truncated

    def step(self) -> Step:
        before = self.inputs, self.legal, self.kept, self.age, self.action
        extras = self.extras
        reward, terminated, truncated = self.advance()
        self.age, self.earned = self.age + self.playing, self.earned + reward
        check_finite("a reward", reward, self.age)
        observation, self.legal = self.look()
        self.inputs = self.agent.inputs.push(self.inputs, observation, self.action, reward)
        after = self.inputs, self.legal
        if (done := terminated | truncated).any():
            self.finish(done)
        self.decide()
        return Step(*before, reward, terminated, truncated, *after, self.action, extras)

    def finish(self, rows: Array) -> None:
        self.playing = self.playing & ~rows


class TrainingRollout(Rollout):
    """Never ends: an environment that finishes an episode begins the next."""

    def __init__(
        self, envs: VectorEnv, agent: Agent, explorer: Explorer, opener: StartPolicy | None
    ) -> None:
        self.rng: Rng = explorer.rng
        self.opener = opener
        self.finished: list[tuple[float, int]] = []  # return and length, until they are collected
        self.between_episodes: Callable[[], None] = lambda: None
        super().__init__(envs, agent, explorer.act)

    def begin(self, rows: Array) -> None:
        if most := self.agent.settings.random_starts:
            left = rows * self.rng.integers(most, size=len(rows))
            while (opening := left > 0).any():
                _, terminated, truncated = self.envs.advance(self.opening_actions(opening), opening)
                if (done := terminated | truncated).any():
                    self.envs.restart(done)
                left = np.where(done, 0, left - 1)
        super().begin(rows)

    def opening_actions(self, rows: Array) -> Array:
        legal, spaces = self.envs.observe()[1], self.agent.inputs.spaces
        action = policies.random_actions(spaces, legal, self.rng)
        if self.opener:
            for row in np.flatnonzero(rows).tolist():
                action[row] = spaces.index(self.opener(self.envs.observation(row)))
        return action

    def opening_window(self, rows: Array) -> Array:
        if self.agent.settings.window_crosses_episodes:
            return self.inputs[rows]
        return super().opening_window(rows)

    def advance(self) -> tuple[Array, Array, Array]:
        reward, terminated, truncated = super().advance()
        if cap := self.agent.settings.max_episode_steps:
            truncated = truncated | ((self.age + 1 >= cap) & ~terminated)
        return reward, terminated, truncated

    def finish(self, rows: Array) -> None:
        self.finished += zip(self.earned[rows].tolist(), self.age[rows].tolist(), strict=True)
        self.between_episodes()
        self.restart(rows)

    def restart(self, rows: Array) -> None:
        self.age, self.earned = np.where(rows, 0, self.age), np.where(rows, 0, self.earned)
        self.memory[rows] = 0
        self.envs.restart(rows)
        self.begin(rows)

    def start_again(self) -> None:
        """Drop the episodes under way, since an evaluation has used their instance."""
        self.inputs = self.agent.inputs.blank(self.envs.size)
        self.restart(self.playing)
        self.decide()

    ONGOING = ("inputs", "legal", "kept", "memory", "age", "earned", "q", "action", "extras")

    def get_state(self) -> Saved | None:
        envs = self.envs.get_state()
        return envs and {"copies": envs} | {name: getattr(self, name) for name in self.ONGOING}

    def set_state(self, state: Saved) -> None:
        self.envs.set_state(state["copies"])
        for name in self.ONGOING:
            setattr(self, name, state[name])


def check_finite(what: str, values: Array, age: Array) -> None:
    """Stop where a bad number enters, not where it surfaces."""
    if not np.isfinite(values).all():
        place = tuple(np.argwhere(~np.isfinite(values))[0])
        number = "NaN" if np.isnan(values[place]) else "infinity"
        raise Failure(f"the task gave {number} as {what}, at step {age[place[0]]} of an episode")
