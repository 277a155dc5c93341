"""How an agent chooses its actions while it learns."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from core import Agent, Array, Choice, Rng, Saved, Step
from memorylab.acting import curiosity
from memorylab.acting.moments import Moments
from memorylab.acting.policies import best, draw, greedy, probabilities

QFunction = Callable[[Array, Array], tuple[Array, Array]]  # as `Agent.q_values`


def running_sums(before: Array, values: Array, age: Array) -> Array:
    """Over each episode so far, for a rollout [T, N]. `before` [N] is the last one's last."""
    sums = np.empty(values.shape)
    for t in range(len(values)):
        sums[t] = before = before * (age[t] > 0) + values[t]
    return sums


class Explorer(ABC):
    """The behaviour policy: it plays for an agent, and holds what exploration must remember."""

    def __init__(self, agent: Agent, rng: Rng) -> None:
        self.agent: Any = agent
        self.settings, self.rng = agent.settings, rng
        self.steps = 0  # where the schedules stand

    @abstractmethod
    def act(self, inputs: Array, legal: Array, memory: Array, age: Array) -> Choice: ...

    def observe(self, transitions: Step, steps: int) -> None:
        """Called after each rollout, once the agent has learned from it."""
        self.steps = steps

    def get_state(self) -> Saved:
        return {"steps": self.steps, "rng": self.rng.bit_generator.state}

    def set_state(self, state: Saved) -> None:
        self.steps, self.rng.bit_generator.state = state["steps"], state["rng"]


class QExplorer(Explorer):
    """For agents with Q-values: epsilon-greedy, Boltzmann and their kin.

    Where an action has several numbers, each is chosen as if it were a row of its own.
    """

    def __init__(self, agent: Agent, rng: Rng, q_values: QFunction | None = None) -> None:
        super().__init__(agent, rng)
        self.q_values = q_values or agent.q_values
        copies, self.spaces = self.settings.copies, agent.inputs.spaces
        self.numbers = self.spaces.blank_action.size
        self.held = np.zeros(copies * self.numbers, int)  # the random action that each row repeats
        self.held_for = np.zeros_like(self.held)  # and for how many more steps
        self.longest_hold = self.settings.hold
        self.tries = np.ones(self.spaces.options)
        self.seen = Moments(len(agent.inputs.sampled))
        # One random action can spoil a long episode, so environments differ in epsilon (Ape-X).
        self.lowest_share = self.settings.epsilon_spread if self.settings.epsilon_varies else 1
        self.shares = self.lowest_share ** np.linspace(0, 1, copies)
        self.rare_shares = np.ones(copies)
        self.heeds_rare = self.settings.epsilon_varies and self.settings.rare_inputs
        self.has_novelty = bool(getattr(self.settings, "novelty", 0))
        self.is_curious = np.zeros(copies, bool)  # in this episode, the novelty head acts
        if self.has_novelty:
            self.q_values = self.agent.all_q_values

    def observe(self, transitions: Step, steps: int) -> None:
        super().observe(transitions, steps)
        if self.heeds_rare:
            sampled = self.agent.inputs.sampled
            self.seen.add(transitions.inputs.take(sampled, axis=-1).reshape(-1, len(sampled)))

    def act(self, inputs: Array, legal: Array, memory: Array, age: Array) -> Choice:
        return self.act_by(0, inputs, legal, memory, age)

    def turns(self) -> Array:
        """A number from 0 to 1 that gives each environment's next episode its role. They rotate."""
        shift = self.steps / (20 * max(self.agent.longest, 1))
        return (np.arange(self.settings.copies) + shift) / self.settings.copies % 1

    def act_by(self, head: Any, inputs: Array, legal: Array, memory: Array, age: Array) -> Choice:
        """Where there are Q-values for several heads, each row follows its own `head`."""
        all_q, memory = self.q_values(inputs, memory)  # [N, heads, A] or [N, A]
        q = all_q[np.arange(len(all_q)), head] if all_q.ndim == 3 else all_q
        if not self.has_novelty:
            return Choice(self.choose(q, legal, inputs, age), memory, q)
        takes_turn = curiosity.takes_turn(self.turns(), self.agent.curious_share)
        self.is_curious = np.where(age == 0, takes_turn, self.is_curious)
        followed = np.where(
            self.is_curious[:, None], curiosity.perturbed(all_q[:, -1], self.rng), q
        )
        extras = {"is_curious": self.is_curious}
        return Choice(self.choose(followed, legal, inputs, age), memory, q, extras)

    def choose(self, q: Array, legal: Array, inputs: Array, age: Array) -> Array:
        q, legal = self.spaces.by_number(q), self.spaces.by_number(legal)
        return self.spaces.by_environment(self.choose_numbers(q, legal, inputs, age))

    def choose_numbers(self, q: Array, legal: Array, inputs: Array, age: Array) -> Array:
        settings = self.settings
        temperature = settings.temperature_at(self.steps)
        if settings.policy == "boltzmann_gumbel":
            bonus = temperature * self.rng.gumbel(size=q.shape) / np.sqrt(self.tries)
            action = best(q + bonus, legal)
            self.tries = self.tries + np.bincount(action, minlength=len(self.tries))
            return action

        epsilon, stops_holding = settings.epsilon_at(self.steps), age == 0
        if self.heeds_rare:  # at an unusual observation, a choice is likely to matter
            rare = self.is_rare(inputs, age)
            epsilon = epsilon * np.where(rare, self.rare_shares, self.shares)
            stops_holding = stops_holding | rare
        else:
            epsilon = epsilon * self.shares
        if self.has_novelty:  # random actions would lead that head astray
            epsilon = np.where(self.is_curious, curiosity.CURIOUS_EPSILON, epsilon)
            stops_holding = stops_holding | self.is_curious
        epsilon, stops_holding = epsilon.repeat(self.numbers), stops_holding.repeat(self.numbers)
        if settings.policy == "epsilon_greedy":
            return self.epsilon_greedy(q, legal, stops_holding, epsilon)
        clip = settings.boltzmann_clip
        return draw(probabilities(settings.policy, q, legal, epsilon, temperature, clip), self.rng)

    def is_rare(self, inputs: Array, age: Array) -> Array:
        return self.seen.rare(inputs.take(self.agent.inputs.sampled, axis=-1))

    def pick(self, q: Array, legal: Array, noise: Array, explores: Array) -> Array:
        """Any legal action where a row explores, and else a best one. `noise` [N, A] decides."""
        return best(noise, np.where(explores[:, None], legal, greedy(q, legal)))

    def epsilon_greedy(self, q: Array, legal: Array, stops_holding: Array, epsilon: Array) -> Array:
        """With `hold`, a random action lasts a while (ez-greedy: Dabney et al. 2021).

        Single random steps get d cells down a corridor about once in 2^d tries. Held ones last
        1 to 10 steps as often as 10 to 100, so they get there however far it is.
        """
        noise = self.rng.random(q.shape)
        coin, uniform = self.rng.random((2, len(q)))
        if self.settings.hold == 1:
            return self.pick(q, legal, noise, coin < epsilon)
        holding = (self.held_for > 0) & ~stops_holding & legal[np.arange(len(q)), self.held]
        explores = ~holding & (coin < epsilon)
        fresh = self.pick(q, legal, noise, explores)
        length = ((self.longest_hold + 1) ** uniform).astype(int)
        self.held_for = np.where(holding, self.held_for - 1, explores * (length - 1))
        self.held = np.where(holding, self.held, fresh)
        return self.held

    def get_state(self) -> Saved:
        own: Saved = {"held": self.held, "held_for": self.held_for, "tries": self.tries}
        own |= {"is_curious": self.is_curious, "seen": self.seen.get_state()}
        return super().get_state() | own

    def set_state(self, state: Saved) -> None:
        super().set_state(state)
        self.held, self.held_for, self.tries = state["held"], state["held_for"], state["tries"]
        self.seen.set_state(state["seen"])
        self.is_curious = state["is_curious"]
