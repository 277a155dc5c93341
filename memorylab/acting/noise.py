"""Exploring with continuous actions: noise on top of the agent's own."""

from typing import Any

import numpy as np

from core import Array, Choice, Rng, Saved
from memorylab.acting.exploration import Explorer


class NoiseExplorer(Explorer):
    """gaussian:  noise = sigma * N(0, 1)
    ou:        noise <- noise - theta * dt * noise + sigma * sqrt(dt) * N(0, 1)

    Ornstein-Uhlenbeck noise keeps its direction for about 1 / (theta * dt) steps. So it gets to
    places that take a long push, where Gaussian noise cancels itself out.
    """

    agent: Any  # a memorylab.continuous.ContinuousAgent

    def __init__(self, agent: Any, rng: Rng) -> None:
        super().__init__(agent, rng)
        copies = self.settings.copies
        self.noise = np.zeros((copies, agent.inputs.actions))
        # Some copies roam, and others stay near the agent's own play.
        self.shares = self.settings.sigma_spread ** np.linspace(0, 1, copies)[:, None]

    def act(self, inputs: Array, legal: Array, memory: Array, age: Array) -> Choice:
        settings = self.settings
        action, memory = self.agent.training_action(inputs, memory)
        kick = settings.sigma_at(self.steps) * self.shares * self.rng.normal(size=action.shape)
        if settings.noise == "ou":
            kept = (1 - settings.theta * settings.dt) * (age > 0)  # each episode starts from 0
            self.noise = kept[:, None] * self.noise + settings.dt**0.5 * kick
        else:
            self.noise = kick
        return Choice((action + self.noise).clip(-1, 1).astype(np.float32), memory)

    def get_state(self) -> Saved:
        return super().get_state() | {"noise": self.noise}

    def set_state(self, state: Saved) -> None:
        super().set_state(state)
        self.noise = state["noise"]
