"""Q-learning with a table: one row for each observation, one value for each action.

    Q(s, a) <- Q(s, a) + rate * (r + gamma * max Q(s', .) - Q(s, a))

It has no memory. Two moments that look the same share a row, and so get the same action.
"""

import numpy as np

from core import Step
from memorylab.table import TableAgent


class Agent(TableAgent):
    def update(self, move: Step, steps: int) -> dict[str, float]:
        rows = self.grow(move.inputs)  # [N], the table gets a row for each new input
        q = self.q[rows, move.action]  # [N]
        next_q = self.values(move.next_inputs)  # [N, A]
        best_next = np.where(move.next_legal, next_q, -np.inf).max(axis=1)  # [N]

        # Nothing follows a real ending. When only the clock ran out, the future still counts.
        future = np.where(move.terminated, 0, best_next)
        error = move.reward + self.settings.gamma * future - q

        self.add(rows, move.action, self.settings.rate_at(steps) * error)
        return {"loss": np.mean(error**2) / 2, "mean_q": q.mean()}
