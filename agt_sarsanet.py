"""Deep SARSA: agt_sarsa.py's rule, on agt_qnet.py's network and loss.

    G = r + gamma * Q(s', a'),  where a' is the action that it really takes next

Those are the values of its present, exploring play, which old moves do not show. So it has no
replay and no target network: it learns from each round of moves, and then drops them.
"""

from typing import Any

import numpy as np

from core import Step
from memorylab.acting import policies
from memorylab.deep.replay import Batch
from memorylab.deep.returns import pick, traced
from memorylab.layers import Tensor
from memorylab.layers.startup import tf
from memorylab.learner import NetworkAgent
from memorylab.settings.families import SarsaSettings


class Agent(NetworkAgent):
    Settings = SarsaSettings
    on_policy = True

    @classmethod
    def defaults(cls, episode_length: int, inputs: int) -> dict[str, Any]:
        rounds = {"copies": 20, "round_length": 16, "batch_size": 256, "train_interval": 80}
        return rounds | {"epsilon_start": 0.5, "epsilon_end": 0.03, "trace": 0.9, "average": 50}

    @staticmethod
    def targets(settings: Any, batch: Batch, online_q: Tensor, target_q: Tensor) -> Tensor:
        taken = pick(online_q, batch.action)  # Q(s, a): [T, B]
        discount = tf.where(batch.terminated[:-1], 0.0, settings.gamma)  # [T - 1, B]
        returns = batch.reward[:-1] + discount * taken[1:]
        return traced(settings, batch, returns, discount, taken)  # SARSA(lambda)

    def learn(self, moves: Step, steps: int) -> dict[str, float]:
        """Where the clock ran out before a next action was taken, it draws one."""
        if (cut := moves.truncated).any():
            q, _ = self.training_q_values(moves.next_inputs[cut], np.zeros((cut.sum(), 0)))
            chances = policies.training_chances(self.settings, q, moves.next_legal[cut], steps)
            moves = moves._replace(next_action=moves.next_action.copy())
            moves.next_action[cut] = policies.draw(chances, self.rng)
        return super().learn(moves, steps)
