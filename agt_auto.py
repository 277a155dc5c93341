"""A Q-network that finds its own discount and way to explore, for a task that nobody has tuned for.

It has a memory for each kind of need: a GRU tracks a running state, attention looks things up,
running sums count, and statistics keep what came of each action. One scorer reads those statistics
for all actions: see memorylab/layers/scorer.py.

No one discount suits all tasks. Where each answer is paid at once, looking ahead only adds
variance; where a choice is paid much later, nothing else will do. So the network has four heads,
which are sets of Q-values, each with its own gamma and lambda. They take turns to play, and the one
with the highest return is the leader: it plays most episodes, and it is the one that is graded.
It picks one of three kinds of exploration in the same way, and whether to read its rewards: see
memorylab/acting/adaptive.py. A fifth head seeks what is unfamiliar: see memorylab/deep/novelty.py.
"""

import math
from typing import Any

import numpy as np

import agt_gru
import agt_transformer
from core import Array
from memorylab.deep.defaults import LONGEST_PLANNED
from memorylab.deep.replay import room_for
from memorylab.heads import Head, HeadsSettings, MultiHeadAgent
from memorylab.layers import Net, Tensor, earlier, scorer, tally
from memorylab.layers.clock import Clock
from memorylab.settings import AtLeast, Many, Units
from memorylab.settings.fields import idle
from memorylab.settings.run import fixed
from memorylab.tasks.gym.task import GymTask
from memorylab.tasks.problem import Problem

LONG, RECENT = 320, 32  # steps: in an episode so long, attention sees only so many
BUDGET, MIN_EPISODES = 1_200_000, 300  # steps on a Gymnasium task, unless those episodes take more
LARGE, HUGE = 512, 4096  # numbers in an observation: past those, a half or a quarter of the steps
MANY = 64  # actions: past those, half of the steps too


class Settings(HeadsSettings, agt_transformer.Settings):
    """auto's network"""

    short_gamma: float = fixed(0.97, "the discount of head 1", ge=0, le=1)
    count_units: int = fixed(32, "running sums of the inputs", ge=0, le=4096)
    count_gate: bool = fixed(True, "the present input picks among those sums")
    action_notes: int = fixed(3, "statistics on what came of each action", ge=0, le=16)
    shared_scorer: bool = fixed(True, "all heads score each action by its own features")
    input_shortcut: bool = fixed(False, "a linear skip connection from inputs to Q-values")
    far_layers: Many[Units] = fixed((64,), "head_layers of the far-sighted heads", max_length=16)
    far_reads_all: bool = fixed(True, "those heads read every memory, and not just the GRU")
    far_reads_near: bool = fixed(True, "and the last hidden layer of the other heads")

    def unused(self) -> dict[str, str]:
        return super().unused() | idle(
            (not self.count_units, "count_units is 0", "count_gate"),
            (not self.last_action, "last_action is off", "action_notes"),
            (self.shared_scorer, "shared_scorer is on", "input_shortcut"),
            (not self.far_layers, "far_layers is empty", "far_reads_all far_reads_near"),
        )


def are_dense(rewards: Array) -> bool:
    """Over a fifth of the steps are paid or charged."""
    return bool(np.count_nonzero(rewards) > 0.2 * len(rewards))


def are_shaped(rewards: Array) -> bool:
    """Rewards of many sizes measure progress as it is made, as in control."""
    return len(np.unique(rewards)) > 16


class Agent(MultiHeadAgent):
    Settings = Settings
    default_memory = agt_gru.memory

    @staticmethod
    def heads(settings: Any) -> list[Head]:
        return [
            Head(gamma=0, trace=0),  # the next reward alone
            Head(gamma=settings.short_gamma, trace=0.8),  # the next few
            Head(settings.gamma, settings.trace, 0 if settings.cut_traces else math.inf),
            # The Monte Carlo return, cut at a clearly worse action.
            Head(gamma=1, trace=1, trace_slack=settings.trace_slack),
        ]

    @staticmethod
    def first_leader(rewards: Array) -> int:
        """The next reward alone is the best guide where most steps get a mark, right or wrong."""
        are_marks = are_dense(rewards) and np.ptp(rewards) and not are_shaped(rewards)
        return 0 if are_marks else 2

    @staticmethod
    def network(net: Net, x: Tensor) -> Tensor:
        settings = net.settings
        units, span = settings.memory_units, settings.attention_span
        x = net.embed(x)  # after convolutions, if it has images
        features = net.encode(x)  # [N, F]
        basic = net.memory(features, x)  # with the GRU's state: [N, F + M]
        full = net.join(basic, net.remember(Clock(frequencies=12, slowest=4 * span), x))
        for _ in range(settings.attention_layers):
            found = net.attend(full, settings.attention_heads, units, span)  # [N, M]
            full = net.join(full, net.norm(found))
        if settings.count_units:
            counts = tally.counts(net, settings.count_units, settings.usual_length)
            if settings.count_gate:  # a product picks one out, which dense layers are slow to learn
                counts = counts * (1 + net.dense("gate", x, settings.count_units))
            full = net.join(full, counts)
        part = scorer if settings.shared_scorer else earlier
        recalled, per_action = part.features(net, features, settings.action_notes)
        full = net.join(full, *recalled)
        if not settings.far_layers:
            return net.head(full, 4, per_action)

        hidden = net.hidden(full)
        near = net.head(hidden, 2, per_action, layers=())  # heads 0 and 1: [N, 2 A]
        # Far-sighted heads have layers of their own, so they keep up while a short one leads. They
        # also get the time, and the first head's Q-values, which predict the next reward.
        time = tally.elapsed(net, x, settings.usual_length)
        read = net.join(full if settings.far_reads_all else basic, time)
        read = net.join(read, hidden) if settings.far_reads_near else read
        next_reward = net.frozen(near[:, : net.actions])
        per_action = [next_reward, *per_action] if settings.shared_scorer else [next_reward]
        far = net.head(read, 2, per_action, settings.far_layers, name="far.")
        return net.join(near, far)  # [N, heads * A]

    @classmethod
    def defaults(cls, task: Problem, remembers: bool) -> dict[str, Any]:
        found, length = super().defaults(task, True), task.episode_length
        batch_size = max(1024, found["batch_size"])
        found |= {
            "steps": 2 * found["steps"],
            "anneal_steps": 3 * found["anneal_steps"],
            "stop_when_flat": True,
            "eval_spacing": 0.08,  # evaluations thin out as the run goes on
            "copies": 40,  # more share the cost of each call into NumPy
            "gamma": AtLeast(0.99),
            "trace_slack": 0.05,  # for head 3: a smaller loss than this is taken for noise
            "epsilon_start": 0.4,
            "epsilon_end": 0.1,
            "novelty": 0.5,  # while its return is stuck; else a fifth of that
            "learning_rate": 0.005,
            "learning_rate_decay": 0.05,
            "average": 50,  # it plays by these weights, which smooth a high learning rate
            "head_layers": (128, 64),
            "batch_size": batch_size,
            "train_interval": batch_size // 4,  # so a transition is replayed about four times
            "short_memories": 0.5,  # a task may need short time scales or long ones
            "usual_length": length,
            "attention_span": length + 1 if length < LONG else RECENT,  # each step seen costs time
        }
        if isinstance(task, GymTask):
            found |= sized_for(task) | ({} if task.world else without_a_solver(task))
        return found


def sized_for(task: GymTask) -> dict[str, Any]:
    """The budget, and how far back it looks. Within that, sequences grow with its episodes."""
    length, spaces = task.episode_length, task.spaces
    if task.own_limit and task.horizon < LONG:  # random play may fail long before good play does
        length = task.horizon
    budget = BUDGET
    if len(spaces.levels) > LARGE or spaces.actions > MANY:
        budget //= 4 if len(spaces.levels) > HUGE else 2
    steps = max(budget, MIN_EPISODES * min(length, LONGEST_PLANNED))
    found: dict[str, Any] = {
        "steps": steps,
        "anneal_steps": steps * 5 // 6,  # after those, it stops unless it still improves
        # Good play seldom fails, and forgets how to recover unless old failures are kept.
        "replay_size": room_for(max(400_000, 1000 * min(length, LONGEST_PLANNED)), spaces),
        "memory_span": 2 * length,
        "weight_decay": 0.2,  # or it overfits the noise in its rewards
    }
    if length < LONG and not (spaces.images or are_shaped(task.trial.rewards)):
        whole = max(128, length if task.own_limit else 2 * length)
        sizes = {"sequence_length": whole, "attention_span": max(length + 1, RECENT)}
        return found | sizes | {"batch_size": 1024, "train_interval": 256}
    # Elsewhere many short sequences teach more than a few long ones, and sums need no gradient.
    sizes = {"sequence_length": 2 * RECENT, "attention_span": RECENT}
    if len(spaces.levels) > HUGE:  # to fit in memory
        sizes |= {"copies": 16, "batch_size": 256, "replay_size": found["replay_size"] // 2}
    return found | {"batch_size": 512, "train_interval": 128, "learning_rate": 0.003} | sizes


def without_a_solver(task: GymTask) -> dict[str, Any]:
    """Where no true values are known to grade it by, it gives up exact ones to learn sooner."""
    shaped = are_shaped(task.trial.rewards)
    return {
        "cut_traces": False,  # credit passes through exploring actions, and so reaches far back
        # The more that an exploring action costs, the sooner a target should bootstrap.
        "trace": 0.6 if shaped else 0.8,
        # Without a gap, a wasted step looks nearly as good as the best. A Box's bins need none.
        "gap": 0 if task.spaces.ranges else 0.5,
        "prioritized": not are_dense(task.trial.rewards),  # so a rare reward is replayed often
        "priority_alpha": 1,
        "target_network": shaped,  # which then steadies it, for one more pass through the network
        "last_reward": True,  # but it does without, unless that is clearly worse
    }
