"""Directed exploration: one more head, whose only reward is a bonus for what is unfamiliar.

    bonus = 1 / sqrt(episodes that have met the outcome),  the first time that an episode meets it

An outcome is an observation with its reward. The head acts in some episodes (see
memorylab/acting/curiosity.py). The other heads learn from that play too, but by the task's reward
alone, so no bonus enters their values.
"""

from typing import Any

import numpy as np

from core import Array, Saved, Step
from memorylab.deep import bins
from memorylab.deep.replay import Batch
from memorylab.deep.returns import best_action, lambda_returns, pick
from memorylab.layers import Net, Tensor
from memorylab.layers.startup import tf
from memorylab.settings.errors import Mistake
from memorylab.tasks.inputs import Inputs

GAMMA, TRACE, GAP = 0.95, 0.6, 0.5  # as in agt_qnet.py; its traces are never cut
UNITS = 64
LOSS_WEIGHT = 0.2  # times the share of the time in which it acts
USUAL_BONUS = 0.1  # their root mean square is held here, as the counts grow
# An ending cuts off all bonuses, so the head would learn to shun a goal before the others had seen
# it much. As in R-max, an ending is worth bonuses for ever until its reward has come so often.
FAMILIAR_ENDING = 100
SLOTS, EPISODE_SLOTS = 2**20, 2048  # of the hash tables
BINS = 16  # a continuous number's range has from so many to twice as many


def head(net: Net) -> Tensor:
    """Its Q-values [N, A], from the same features as the task's."""
    if net.features is None:
        raise Mistake("novelty needs a network that ends in net.head")
    hidden = net.stack("novelty", net.features, (UNITS,))
    width = net.actions + bool(net.settings.dueling)
    return net.duel(net.dense("novelty.q", hidden, width, gain=0.01))


def loss(settings: Any, batch: Batch, q: Tensor, target_q: Tensor) -> Tensor:
    batch, *both = bins.as_plain_actions(batch, *(x[:, :, None] for x in (q, q, target_q)))
    q, target_q = (x[:, :, 0] for x in both)  # [T, B, A]
    value = pick(target_q, best_action(q, batch.legal))
    discount = tf.where(batch.terminated[:-1], 0.0, GAMMA)
    one_step = batch.extras["bonus"][:-1] + discount * value[1:]
    decay = discount * tf.where(batch.acted[1:], TRACE, 0.0)
    returns = lambda_returns(one_step, decay, value[1:], settings.n_step)
    targets = returns - GAP * (value - pick(target_q, batch.action))[:-1]
    errors = tf.stop_gradient(targets) - pick(q, batch.action)[:-1]
    weight = LOSS_WEIGHT * batch.extras["curious_share"] * batch.weight[:-1]
    return tf.reduce_sum(weight * errors**2 / 2)


def hashed(numbers: Array, salt: Any = 0) -> Array:
    """A well-mixed uint64 for each float64, by two rounds of xorshift and multiplication."""
    keys = (numbers + 0.0).view(np.uint64) + salt  # adding 0 turns -0 into 0
    for odd in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):
        keys = (keys ^ keys >> 31) * odd
    return keys ^ keys >> 29


class Counts:
    """Of outcomes, by their hashes. Replay keeps a transition's slot, so no bonus goes stale."""

    def __init__(self, inputs: Inputs, copies: int) -> None:
        newest = range(inputs.size)[inputs.newest]
        self.columns = inputs.sampled[np.isin(inputs.sampled, newest)]
        self.is_discrete = inputs.levels[self.columns] > 0
        self.salts = hashed(np.arange(len(self.columns)) + 1.0)
        self.counts = np.zeros(SLOTS, np.float32)
        self.met = np.zeros((copies, EPISODE_SLOTS), np.uint32)  # by each episode under way
        self.low, self.high = np.full((2, len(self.columns)), [[np.inf], [-np.inf]])
        self.mean_square = 1.0  # of recent bonuses

    def slots_of(self, transitions: Step) -> Array:
        """[T, N], from 1. An ending is told by its reward alone."""
        numbers = transitions.next_inputs[..., self.columns].astype(float)
        self.low = np.minimum(self.low, numbers.min((0, 1)))
        self.high = np.maximum(self.high, numbers.max((0, 1)))
        # Bins are a power of 2 wide, so they seldom change as a range grows.
        width = np.ldexp(0.5, np.frexp((self.high - self.low) / BINS)[1])
        width[self.is_discrete] = 1
        seen = hashed(np.floor(numbers / width) * width, self.salts).sum(-1)
        fraction, exponent = np.frexp(transitions.reward)
        paid = hashed(np.ldexp(np.trunc(4 * fraction), exponent))  # two bins to each doubling
        return ((paid + seen * ~transitions.terminated) % (SLOTS - 1)).astype(int) + 1

    def add(self, transitions: Step) -> Array:
        """Count a rollout. Returns each transition's slot [T, N], or 0 where it gets no bonus."""
        slots, envs = self.slots_of(transitions), np.arange(len(self.met))
        for age, slot in zip(transitions.age, slots, strict=True):
            self.met[age == 0] = 0
            place = envs, slot % EPISODE_SLOTS
            is_first, self.met[place] = self.met[place] != slot, slot
            slot *= is_first
        np.add.at(self.counts, slots[slots > 0], np.float32(1))
        self.mean_square += 0.02 * (float(np.mean(self.bonus_at(slots) ** 2)) - self.mean_square)
        return slots

    def bonus_at(self, slots: Array) -> Array:
        return (slots > 0) / np.sqrt(np.maximum(self.counts[slots], 1))

    def bonus(self, batch: Batch) -> Array:
        """The head's rewards [T, B]."""
        slots = batch.extras["slot"].astype(int)
        at_an_end = (self.counts[slots] < FAMILIAR_ENDING) / (1 - GAMMA)
        on_the_way = self.bonus_at(slots) / (self.mean_square**0.5 + 1e-6)
        return USUAL_BONUS * np.where(batch.terminated, at_an_end, on_the_way)

    STATE = ("met", "low", "high", "mean_square")

    def get_state(self) -> Saved:
        used = np.flatnonzero(self.counts)
        own = {name: getattr(self, name) for name in self.STATE}
        return own | {"used": used.astype(np.int32), "counts": self.counts[used]}

    def set_state(self, state: Saved) -> None:
        vars(self).update({name: state[name] for name in self.STATE})
        self.counts[state["used"]] = state["counts"]
