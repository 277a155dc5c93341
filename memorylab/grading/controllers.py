"""The exact return of a finite-state machine on a .pomdp file, from its linear equations.

With d for a decision, which is an action and the machine's next state,

    W(d, s) = R(a, s) + discount * sum over s', o of P(s', o | s, a) * W(decide(d, o), s')
"""

import numpy as np

from core import Agent
from memorylab.acting.policies import Player
from memorylab.grading.episodes import Episodes
from memorylab.tasks.pomdp.world import PomdpFile

MAX_TERMS = 5_000_000


def play(env: PomdpFile, agent: Agent, player: Player) -> Episodes | None:
    """One row of expectations, or None if there are too many terms."""
    from scipy import sparse  # it is slow to import
    from scipy.sparse.linalg import spsolve

    model, symbols, n = env.model, len(env.model.observations) + 1, len(env.model.states)
    state, seen = np.divmod(np.arange(agent.finite_states * symbols), symbols)
    inputs = agent.inputs.push(agent.inputs.blank(len(seen)), seen[:, None], None)
    legal = np.ones((len(seen), len(model.actions)), bool)
    action, memory, _, _ = player(inputs, legal, state[:, None].astype(np.float32), 0 * seen)
    pairs, decide = np.unique(
        action * agent.finite_states + memory[:, 0].astype(int), return_inverse=True
    )
    decide = decide.reshape(-1, symbols)  # [machine's state, observation]
    if len(pairs) * model.successors[0].size * symbols > MAX_TERMS:
        return None

    decision, now = np.divmod(np.arange(len(pairs) * n), n)  # of each unknown
    action, to = np.divmod(pairs[decision], agent.finite_states)
    probability = model.outcomes(action, now)  # [unknowns, K, O]
    row, successor, seen = np.nonzero(probability)
    column = decide[to[row], seen] * n + model.successors[action[row], now[row], successor]
    terms = model.discount * probability[row, successor, seen]
    step = sparse.csc_array((terms, (row, column)), (len(now), len(now)))
    reward = model.mean_rewards[action, now]
    if env.endless:
        value = spsolve(sparse.eye_array(len(now), format="csc") - step, reward)
    else:
        value = np.zeros(len(now))
        for _ in range(env.horizon):
            value = reward + step @ value
    earned = model.start @ value.reshape(-1, n)[decide[0, -1]]  # the last symbol is "none yet"
    return Episodes(*np.array([earned, env.horizon, env.horizon, earned, 0, 1, 0], float)[:, None])
