"""How an agent chooses its actions while it learns."""

from abc import ABC, abstractmethod

import numpy as np

from core import Agent, Array, Choice, Rng, Saved, Step
from memorylab.acting.moments import Moments
from memorylab.acting.policies import best, chances, draw, greedy


def running_sums(before: Array, values: Array, age: Array) -> Array:
    """Over each episode so far, for a round [T, N]. `before` [N] is the last round's last."""
    sums = np.empty(values.shape)
    for t in range(len(values)):
        sums[t] = before = before * (age[t] > 0) + values[t]
    return sums


class Explorer(ABC):
    """Plays a batch of copies for an agent, and holds what exploring must remember."""

    def __init__(self, agent: Agent, rng: Rng) -> None:
        self.agent, self.settings, self.rng = agent, agent.settings, rng
        self.steps = 0  # where the schedules stand

    @abstractmethod
    def act(self, inputs: Array, legal: Array, memory: Array, age: Array) -> Choice: ...

    def end_round(self, moves: Step, steps: int) -> None:
        self.steps = steps

    def get_state(self) -> Saved:
        return {"steps": self.steps, "rng": self.rng.bit_generator.state}

    def set_state(self, state: Saved) -> None:
        self.steps, self.rng.bit_generator.state = state["steps"], state["rng"]


class QExplorer(Explorer):
    """For agents with Q-values: epsilon-greedy, Boltzmann and their kin.

    Where an action has several numbers, each is chosen as if it were a copy of its own.
    """

    def __init__(self, agent: Agent, rng: Rng) -> None:
        super().__init__(agent, rng)
        copies, self.spaces = self.settings.copies, agent.inputs.spaces
        self.numbers = self.spaces.blank_action.size
        self.held = np.zeros(copies * self.numbers, int)  # the random action that each copy holds
        self.held_for = np.zeros_like(self.held)  # and for how many more steps
        self.longest_hold = self.settings.hold
        self.tries = np.ones(self.spaces.options)
        self.seen = Moments(agent.inputs.size)
        # One slip can spoil a long episode, so each copy gets a smaller share of epsilon.
        self.spread = self.settings.epsilon_spread if self.settings.spreads else 1
        self.shares = self.spread ** np.linspace(0, 1, copies)
        self.rare_shares = np.ones(copies)
        self.heeds_rare = self.settings.spreads and self.settings.rare_inputs

    def end_round(self, moves: Step, steps: int) -> None:
        super().end_round(moves, steps)
        if self.heeds_rare:
            self.seen.add(moves.inputs.reshape(-1, moves.inputs.shape[-1]))

    def act(self, inputs: Array, legal: Array, memory: Array, age: Array) -> Choice:
        q, memory = self.agent.training_q_values(inputs, memory)
        return Choice(self.choose(q, legal, inputs, age), memory, q)

    def choose(self, q: Array, legal: Array, inputs: Array, age: Array) -> Array:
        q, legal = self.spaces.by_number(q), self.spaces.by_number(legal)
        return self.spaces.by_copy(self.choose_numbers(q, legal, inputs, age))

    def choose_numbers(self, q: Array, legal: Array, inputs: Array, age: Array) -> Array:
        settings = self.settings
        temperature = settings.temperature_at(self.steps)
        if settings.policy == "boltzmann_gumbel":
            bonus = temperature * self.rng.gumbel(size=q.shape) / np.sqrt(self.tries)
            action = best(q + bonus, legal)
            self.tries = self.tries + np.bincount(action, minlength=len(self.tries))
            return action

        epsilon, let_go = settings.epsilon_at(self.steps), age == 0
        if self.heeds_rare:  # where something unusual is in sight, a choice is likely to matter
            rare = self.is_rare(inputs, age)
            epsilon, let_go = epsilon * np.where(rare, self.rare_shares, self.shares), let_go | rare
        else:
            epsilon = epsilon * self.shares
        epsilon, let_go = epsilon.repeat(self.numbers), let_go.repeat(self.numbers)
        if settings.policy == "epsilon_greedy":
            return self.epsilon_greedy(q, legal, let_go, epsilon)
        odds = chances(settings.policy, q, legal, epsilon, temperature, settings.boltzmann_clip)
        return draw(odds, self.rng)

    def is_rare(self, inputs: Array, age: Array) -> Array:
        return self.seen.rare(inputs)

    def pick(self, q: Array, legal: Array, noise: Array, explores: Array) -> Array:
        """Any legal action where a copy explores, and else a best one. `noise` [N, A] decides."""
        return best(noise, np.where(explores[:, None], legal, greedy(q, legal)))

    def epsilon_greedy(self, q: Array, legal: Array, let_go: Array, epsilon: Array) -> Array:
        """With `hold`, a random action lasts a while (ez-greedy: Dabney et al. 2021).

        Single random steps get d cells down a corridor about once in 2^d tries. Held ones last
        1 to 10 steps as often as 10 to 100, so they get there however far it is.
        """
        noise = self.rng.random(q.shape)
        coin, luck = self.rng.random((2, len(q)))
        if self.settings.hold == 1:
            return self.pick(q, legal, noise, coin < epsilon)
        holding = (self.held_for > 0) & ~let_go & legal[np.arange(len(q)), self.held]
        explores = ~holding & (coin < epsilon)
        fresh = self.pick(q, legal, noise, explores)
        length = ((self.longest_hold + 1) ** luck).astype(int)
        self.held_for = np.where(holding, self.held_for - 1, explores * (length - 1))
        self.held = np.where(holding, self.held, fresh)
        return self.held

    def get_state(self) -> Saved:
        own = {"held": self.held, "held_for": self.held_for, "tries": self.tries}
        return super().get_state() | own | {"seen": self.seen.get_state()}

    def set_state(self, state: Saved) -> None:
        super().set_state(state)
        self.held, self.held_for, self.tries = state["held"], state["held_for"], state["tries"]
        self.seen.set_state(state["seen"])
