"""SARSA with a table: like Q-learning, but it counts on the action that it really takes next.

    Q(s, a) <- Q(s, a) + rate * (r + gamma * Q(s', a') - Q(s, a))

So it learns the values of its own exploring play, and keeps away from places where a random
slip is costly.
"""

import numpy as np

from core import Step
from memorylab.acting import policies
from memorylab.table import TableAgent


class Agent(TableAgent):
    on_policy = True

    def update(self, move: Step, steps: int) -> dict[str, float]:
        rows = self.grow(move.inputs)  # [N]
        q = self.q[rows, move.action]  # [N]
        next_q = self.values(move.next_inputs)  # [N, A]
        taken_next = next_q[np.arange(len(q)), move.next_action]  # [N]
        if move.truncated.any():
            # The clock ran out before a next action was taken: average over those it might take.
            chances = policies.training_chances(self.settings, next_q, move.next_legal, steps)
            taken_next = np.where(move.truncated, (chances * next_q).sum(axis=1), taken_next)

        future = np.where(move.terminated, 0, taken_next)
        error = move.reward + self.settings.gamma * future - q

        self.add(rows, move.action, self.settings.rate_at(steps) * error)
        return {"loss": np.mean(error**2) / 2, "mean_q": q.mean()}
