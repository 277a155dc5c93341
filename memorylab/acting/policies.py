"""How actions are chosen from Q-values [N, A], among the legal ones."""

import numpy as np

from core import Array, Rng, Saved
from memorylab.acting.moments import Moments
from memorylab.settings import USES_EPSILON, AgentSettings


def best(scores: Array, legal: Array) -> Array:
    """Ties go to the first action, so that grading has no luck in it."""
    return np.where(legal, scores, -np.inf).argmax(1)


def greedy(q: Array, legal: Array) -> Array:
    """Flags on all the legal actions of the highest value."""
    return legal & (q == q[np.arange(len(q)), best(q, legal)][:, None])


def chances(
    policy: str, q: Array, legal: Array, epsilon: Array | float, temperature: float, clip: float
) -> Array:
    """The probability of each action: [N, A]."""

    def shares(weights: Array) -> Array:
        return weights / weights.sum(1, keepdims=True)

    def boltzmann(tau: float, bound: float) -> Array:
        """p ~ exp(Q / tau), measured from the best Q so that nothing overflows."""
        below = q - np.where(legal, q, -np.inf).max(1, keepdims=True)
        return shares(legal * np.exp(np.clip(below / tau, -bound, 0, dtype=float)))

    if policy == "softmax":
        return boltzmann(1, np.inf)
    if policy == "boltzmann":
        return boltzmann(temperature, clip)
    if policy not in USES_EPSILON:
        return shares(greedy(q, legal))
    exploring = shares(legal) if policy == "epsilon_greedy" else boltzmann(temperature, clip)
    rate = np.reshape(epsilon, (-1, 1))
    return (1 - rate) * shares(greedy(q, legal)) + rate * exploring


def draw(probabilities: Array, rng: Rng) -> Array:
    totals = probabilities.cumsum(1)
    return (totals > rng.random((len(totals), 1)) * totals[:, -1:]).argmax(1)


def training_chances(settings: AgentSettings, q: Array, legal: Array, steps: int) -> Array:
    epsilon, temperature = settings.epsilon_at(steps), settings.temperature_at(steps)
    return chances(settings.policy, q, legal, epsilon, temperature, settings.boltzmann_clip)


def play_test(settings: AgentSettings, q: Array, legal: Array, rng: Rng) -> Array:
    if settings.test_policy == "greedy":
        return best(q, legal)
    parameters = settings.test_epsilon, settings.test_temperature, settings.boltzmann_clip
    return draw(chances(settings.test_policy, q, legal, *parameters), rng)


class Explorer:
    """The training policy of a batch of copies, with what it must remember between steps."""

    def __init__(self, settings: AgentSettings, inputs: int, actions: int, rng: Rng) -> None:
        self.settings, self.rng = settings, rng
        self.steps = 0  # where the schedules stand; the trainer moves it
        self.held = np.zeros(settings.copies, int)  # the random action that each copy holds
        self.held_for = np.zeros(settings.copies, int)  # and for how many more steps
        self.tries = np.ones(actions)
        self.seen = Moments(inputs)
        self.ladder = settings.epsilon_spread ** np.linspace(0, 1, settings.copies)

    def end_round(self, inputs: Array, steps: int) -> None:
        self.steps = steps
        if self.settings.spreads:
            self.seen.add(inputs.reshape(-1, inputs.shape[-1]))

    def __call__(self, q: Array, legal: Array, inputs: Array, age: Array) -> Array:
        settings = self.settings
        temperature = settings.temperature_at(self.steps)
        if settings.policy == "boltzmann_gumbel":
            action = best(
                q + temperature * self.rng.gumbel(size=q.shape) / np.sqrt(self.tries), legal
            )
            self.tries = self.tries + np.bincount(action, minlength=len(self.tries))
            return action
        epsilon: Array | float = settings.epsilon_at(self.steps)
        fresh_look = age == 0
        if settings.spreads:
            # One slip can spoil a long episode, so some copies hardly explore, except where
            # something unusual is in sight: that is where a choice is likely to matter.
            rare = self.seen.rare(inputs)
            epsilon, fresh_look = epsilon * np.where(rare, 1, self.ladder), fresh_look | rare
        if settings.policy == "epsilon_greedy":
            return self.epsilon_greedy(q, legal, fresh_look, epsilon)
        odds = chances(settings.policy, q, legal, epsilon, temperature, settings.boltzmann_clip)
        return draw(odds, self.rng)

    def epsilon_greedy(
        self, q: Array, legal: Array, let_go: Array, epsilon: Array | float
    ) -> Array:
        """With `hold`, a random action lasts a while (ez-greedy: Dabney et al. 2021).

        Single random steps get d cells down a corridor about once in 2^d tries. Held ones last
        1 to 10 steps as often as 10 to 100, so they get there however far it is.
        """
        noise = self.rng.random(q.shape)  # picks among the legal actions, or among ties
        coin, luck = self.rng.random((2, len(q)))
        holding = (self.held_for > 0) & ~let_go & legal[np.arange(len(q)), self.held]
        begins = ~holding & (coin < epsilon)
        fresh = best(noise, np.where(begins[:, None], legal, greedy(q, legal)))
        length = ((self.settings.hold + 1) ** luck).astype(int)
        self.held_for = np.where(holding, self.held_for - 1, begins * (length - 1))
        self.held = np.where(holding, self.held, fresh)
        return self.held

    def get_state(self) -> Saved:
        own = {
            "steps": self.steps,
            "held": self.held,
            "held_for": self.held_for,
            "tries": self.tries,
        }
        return own | {"seen": self.seen.get_state(), "rng": self.rng.bit_generator.state}

    def set_state(self, state: Saved) -> None:
        self.steps, self.tries = state["steps"], state["tries"]
        self.held, self.held_for = state["held"], state["held_for"]
        self.seen.set_state(state["seen"])
        self.rng.bit_generator.state = state["rng"]
