"""Settings, config files, errors, and dealings with the process.

Here is a class of settings for each part that agents are built from. An agent's `Settings` combines
those of its parts, and its own are in its agt_*.py. A task's are in its env_*.py.
"""

from typing import Any, Literal

from memorylab.settings.fields import (
    MAX_EPISODE,
    MAX_STEPS,
    Count,
    Many,
    Positive,
    Share,
    Steps,
    Units,
    idle,
    setting,
)
from memorylab.settings.run import RunSettings, fixed

Optimizer = Literal["adam", "sgd", "rmsprop", "soap"]
TestPolicy = Literal["greedy", "epsilon_greedy", "softmax", "boltzmann", "max_boltzmann"]
USES_EPSILON = ("epsilon_greedy", "max_boltzmann")
USES_TEMPERATURE = ("boltzmann", "max_boltzmann", "boltzmann_gumbel")


class AtLeast(float):
    """For a preset's gamma. It is raised if the best play under it would not be the task's."""


def budget(steps: int, evaluations: int = 20) -> dict[str, Any]:
    """For presets: the steps, at most 20 million, with schedules and evaluations to fit."""
    steps = min(steps, 20_000_000)
    return {"steps": steps, "anneal_steps": steps, "eval_interval": steps // evaluations}


def gamma_of(settings: RunSettings) -> float:
    """An agent that learns no values has no discount."""
    return getattr(settings, "gamma", 1)


class ValueSettings(RunSettings):
    """learning values"""

    gamma: Share = setting(0.99, "discount factor for each step", objective=True)
    learning_rate: Positive = setting(0.002, "step size at the start", le=1000)
    learning_rate_decay: Positive = setting(0.1, "share of it left after anneal_steps", le=1)

    def rate_at(self, steps: int) -> float:
        return self.learning_rate * self.anneal(1, self.learning_rate_decay, steps)


class ExplorationSettings(RunSettings):
    """choosing actions by their Q-values"""

    policy: TestPolicy | Literal["boltzmann_gumbel"] = setting(
        "epsilon_greedy", "how actions are chosen while learning"
    )
    epsilon: Share | None = setting(None, "a constant exploration rate, in place of the schedule")
    epsilon_start: Share = setting(1, "exploration rate at the start")
    epsilon_end: Share = setting(0.1, "exploration rate after anneal_steps")
    epsilon_spread: Positive = setting(1, "share of epsilon that the last environment gets", le=1)
    rare_inputs: bool = setting(True, "on a rare input, every environment gets the whole epsilon")
    hold: int = setting(1, "most steps that a random action is repeated", ge=1, le=MAX_EPISODE)
    temperature: Positive = setting(1, "Boltzmann's tau, or Gumbel's C, at the start")
    temperature_end: Positive | None = setting(None, "the same after anneal_steps; none keeps it")
    boltzmann_clip: Positive = setting(500, "bound on (Q - max Q) / tau", playing=True)
    test_policy: TestPolicy = setting(
        "greedy", "how evaluation and animation choose actions", playing=True, objective=True
    )
    test_epsilon: Share = setting(0.05, "the test policy's epsilon", playing=True, objective=True)
    test_temperature: Positive = setting(1, "the test policy's tau", playing=True, objective=True)

    def unused(self) -> dict[str, str]:
        policy, test = f"policy is {self.policy}", f"test_policy is {self.test_policy}"
        schedule = "epsilon_start epsilon_end epsilon_spread"
        boltzmann = {self.policy, self.test_policy} & {"boltzmann", "max_boltzmann"}
        return super().unused() | idle(
            (self.epsilon is not None, "epsilon is constant", schedule),
            (self.policy not in USES_EPSILON, policy, f"epsilon {schedule}"),
            (not self.epsilon_varies, "all environments have the same epsilon", "rare_inputs"),
            (self.policy != "epsilon_greedy", policy, "hold"),
            (self.policy not in USES_TEMPERATURE, policy, "temperature temperature_end"),
            (not boltzmann, policy, "boltzmann_clip"),
            (self.test_policy not in USES_EPSILON, test, "test_epsilon"),
            (self.test_policy not in USES_TEMPERATURE, test, "test_temperature"),
        )

    @property
    def epsilon_varies(self) -> bool:
        """Between the parallel environments."""
        return self.policy in USES_EPSILON and self.epsilon is None and self.epsilon_spread < 1

    @property
    def explores_by_q_alone(self) -> bool:
        """If so, the true values of the exploring play can be worked out."""
        holds = self.policy == "epsilon_greedy" and self.hold > 1
        return not (holds or self.epsilon_varies or self.policy == "boltzmann_gumbel")

    def epsilon_at(self, steps: int) -> float:
        if self.epsilon is not None:
            return self.epsilon
        return self.anneal(self.epsilon_start, self.epsilon_end, steps)

    def temperature_at(self, steps: int) -> float:
        return self.anneal(self.temperature, self.temperature_end or self.temperature, steps)


class AgentSettings(ExplorationSettings, ValueSettings):
    """For an agent that learns Q-values."""


class LayerSettings(RunSettings):
    """the network"""

    layers: Many[Units] = fixed((64,), "sizes of the encoder's dense layers", max_length=16)
    activation: Literal["relu", "tanh", "sigmoid", "elu"] = fixed("relu", "of dense layers")
    memory: str | None = fixed(None, "gru, lstm, lru, transformer, or that of your agt_<name>.py")
    encoder: str | None = fixed(
        None, "before the dense layers: conv, or that of your agt_<name>.py"
    )


class MemorySettings(RunSettings):
    """the memory"""

    memory_units: Units = fixed(32, "size of the memory")
    memory_span: Steps | None = fixed(None, "longest time scale of new gates; none: 2 episodes")
    short_memories: Share = fixed(0, "share of the gates that start on shorter time scales")
    sequence_length: int = fixed(
        2048, "most steps of backpropagation through time", ge=1, le=MAX_EPISODE
    )


class GradientSettings(LayerSettings, ValueSettings):
    """learning a network by gradient descent"""

    head_layers: Many[Units] = fixed((64,), "sizes of the last hidden layers", max_length=16)
    layer_norm: bool = fixed(True, "normalise each dense layer")
    dropout: float = setting(0, "share of units dropped while learning", ge=0, lt=1)
    rescale: bool = fixed(True, "standardise the inputs, and normalise the values")
    n_step: Count | None = setting(16, "most rewards in one target; none needs a memory")
    trace: Share = setting(0.95, "lambda: how much each further reward counts")
    ending_weight: Positive = setting(1, "weight of an episode's last transition in the loss")
    huber: Positive | None = setting(None, "errors beyond this count linearly; none squares all")
    optimizer: Optimizer = fixed("soap", "how a gradient becomes a step")
    batch_size: int = setting(256, "transitions in one update", ge=1, le=2**20)
    train_interval: Steps = setting(32, "steps for each update")
    memory_interval: Steps = setting(1, "only every k-th transition is learned from")
    warmup: int = setting(0, "steps before the first update", ge=0, le=MAX_STEPS)
    weight_decay: float = setting(0, "pull of weights to 0, times the learning rate", ge=0, le=1)
    clip_norm: Positive | None = setting(1, "largest norm of a gradient")
    average: Steps = setting(20, "evaluate weights averaged over this many updates")
    policy_lag: int = setting(0, "1: go on acting while updates are made", ge=0, le=1)
    xla: bool | None = setting(None, "compile the update with XLA; none does so on Linux")

    def unused(self) -> dict[str, str]:
        return super().unused() | idle((self.n_step == 1, "n_step is 1", "trace"))

    @property
    def lookahead(self) -> int:
        """Transitions that follow a replayed sequence, for its targets alone."""
        return 0


class ReplaySettings(GradientSettings):
    """experience replay and the target network"""

    replay: bool = fixed(True, "learn from past transitions, not just the latest rollout")
    replay_size: Steps = fixed(100_000, "transitions kept")
    prioritized: bool = setting(False, "replay transitions with a large error more often")
    priority_alpha: Share = setting(0.6, "probability of replay grows as error ** alpha")
    priority_beta: Share = setting(0.6, "share of that bias which importance weights undo")
    target_network: bool = setting(True, "take targets from a slow copy of the network")
    target_update: Positive = setting(0.3, "under 1: blend per update; else steps between copies")

    def unused(self) -> dict[str, str]:
        return super().unused() | idle(
            (not self.replay, "replay is off", "replay_size prioritized"),
            (not self.prioritized, "prioritized is off", "priority_alpha priority_beta"),
            (not self.target_network, "target_network is off", "target_update double"),
        )


class QHeadSettings(GradientSettings, AgentSettings):
    """the network's Q-values"""

    dueling: Literal["avg", "max", "naive"] | None = fixed("avg", "Q = V + A - mean, max or 0")


class QLearningSettings(ReplaySettings, QHeadSettings):
    """Q-learning's targets"""

    double: bool = setting(True, "the online network picks the next action, the target values it")
    cut_traces: bool = setting(True, "end a target at an exploring action, which keeps Q true")
    trace_slack: float = setting(0, "unless it is this near the best, in units of Q's size", ge=0)
    gap: float = setting(0, "advantage learning: widen the best action's lead", ge=0, lt=1)

    def unused(self) -> dict[str, str]:
        return super().unused() | idle(
            (self.n_step == 1 or self.trace == 0, "targets have one reward", "cut_traces"),
            (not self.cut_traces, "cut_traces is off", "trace_slack"),
        )

    @property
    def lookahead(self) -> int:
        """Plain n-step targets all get n rewards. Others may end sooner, as a cut trace does."""
        plain = self.trace == 1 and not self.cut_traces
        return self.n_step - 1 if plain and self.n_step else 0


class NoveltySettings(QLearningSettings):
    """directed exploration"""

    novelty: float = fixed(0, "share of the time spent seeking what is unfamiliar", ge=0, le=0.6)


class NetworkSettings(NoveltySettings):
    """adapting exploration"""

    exploring_contest: bool = setting(False, "choose among three kinds of exploration by return")

    def unused(self) -> dict[str, str]:
        one_kind = not (self.epsilon_varies and self.policy == "epsilon_greedy")
        return super().unused() | idle((one_kind, "exploring has one kind", "exploring_contest"))


class RecurrentSettings(MemorySettings, NetworkSettings):
    """For a Q-network that has a memory written into it."""
