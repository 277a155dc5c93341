"""Every agent and training setting, with its range and meaning. Tasks' settings are in env_*.py."""

from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BeforeValidator, Field, model_validator

from core import MAX_EPISODE, Settings

MAX_STEPS = 10**12
MAX_UNITS = 4096
MAX_BYTES = 2**30  # for any one of: the replay, a table, a round of moves, an update's work


def as_list(value: Any) -> Any:
    """Lists may be typed as `64,64`, or as one number."""
    if isinstance(value, str):
        return value.strip("[]()").replace(",", " ").split()
    return [value] if isinstance(value, int) else value


Item = TypeVar("Item")
Many = Annotated[tuple[Item, ...], BeforeValidator(as_list)]
Units = Annotated[int, Field(ge=1, le=MAX_UNITS)]
Share = Annotated[float, Field(ge=0, le=1)]
Steps = Annotated[int, Field(ge=1, le=MAX_STEPS)]
Positive = Annotated[float, Field(gt=0)]
TestPolicy = Literal["greedy", "epsilon_greedy", "softmax", "boltzmann", "max_boltzmann"]

USES_EPSILON = ("epsilon_greedy", "max_boltzmann")
USES_TEMPERATURE = ("boltzmann", "max_boltzmann", "boltzmann_gumbel")

# What a saved run is built on, so that M cannot change it.
FIXED = {"copies", "round_length", "window", "last_action", "action_repeat", "max_episode_steps"}
FIXED |= {"layers", "head_layers", "activation", "layer_norm", "dueling", "rescale", "optimizer"}
FIXED |= {"replay", "replay_size", "memory_units", "memory_span", "sequence_length"}
# What E, A, G and X can make use of.
PLAYING = {"test_policy", "test_epsilon", "test_temperature", "boltzmann_clip", "test_episodes"}
PLAYING |= {"eval_episodes"}


def budget(steps: int, evaluations: int = 20) -> dict[str, Any]:
    """For presets: a budget that the schedules fill. One that grows with a task stops somewhere."""
    steps = min(steps, 20_000_000)
    return {"steps": steps, "anneal_steps": steps, "eval_interval": steps // evaluations}


def setting(default: Any, meaning: str, **limits: Any) -> Any:
    return Field(default, description=meaning, **limits)


def idle(*rules: tuple[bool, str, str]) -> dict[str, str]:
    """From rules of (holds, why, names of settings), the reason for each setting that is idle."""
    return {name: why for holds, why, names in rules if holds for name in names.split()}


class AgentSettings(Settings):
    """What all agents share."""

    # Learning
    steps: Steps = setting(500_000, "the budget of one L or M, summed over the copies")
    gamma: Share = setting(0.99, "discount for each step")
    learning_rate: Positive = setting(0.002, "step size at the start", le=1000)
    learning_rate_decay: Positive = setting(0.1, "share of it left after anneal_steps", le=1)
    anneal_steps: Steps = setting(200_000, "steps over which every schedule runs")
    copies: int = setting(20, "copies of the task that are played at once", ge=1, le=4096)
    round_length: int = setting(5, "steps of each copy between spells of learning", ge=1, le=4096)

    # Choosing actions
    policy: TestPolicy | Literal["boltzmann_gumbel"] = setting("epsilon_greedy", "while learning")
    epsilon: Share | None = setting(None, "a constant exploration rate, in place of the schedule")
    epsilon_start: Share = setting(1, "exploration rate at the start")
    epsilon_end: Share = setting(0.1, "exploration rate after anneal_steps")
    epsilon_spread: Positive = setting(
        1, "share of epsilon that the last copy keeps, except on rare inputs", le=1
    )
    hold: int = setting(1, "most steps that a random action is held", ge=1, le=MAX_EPISODE)
    temperature: Positive = setting(1, "Boltzmann's tau, or Gumbel's C, at the start")
    temperature_end: Positive | None = setting(None, "the same after anneal_steps; none keeps it")
    boltzmann_clip: Positive = setting(500, "bound on (Q - max Q) / tau")
    test_policy: TestPolicy = setting("greedy", "for evaluation and animation")
    test_epsilon: Share = setting(0.05, "the test policy's epsilon")
    test_temperature: Positive = setting(1, "the test policy's tau")

    # How the agent meets the task
    window: int = setting(1, "observations that make one input", ge=1, le=1024)
    window_crosses_episodes: bool = setting(False, "while learning, keep the window at an ending")
    last_action: bool = setting(False, "add the previous action to the input")
    action_repeat: int = setting(1, "task steps for each chosen action", ge=1, le=1000)
    random_starts: int = setting(0, "begin with 0 to n-1 unrecorded steps", ge=0, le=MAX_EPISODE)
    max_episode_steps: int | None = setting(None, "truncate episodes here", ge=1, le=MAX_EPISODE)

    # Evaluating and reporting
    eval_interval: Steps = setting(5000, "steps between evaluations")
    eval_episodes: int = setting(200, "episodes in one, unless starts are listed", ge=1, le=10_000)
    test_episodes: int = setting(1000, "episodes behind the verdict", ge=1, le=100_000)
    stop_when_solved: bool = setting(False, "stop early once solved")
    stop_return: float | None = setting(None, "stop early at this return or more")
    stop_steps: float | None = setting(None, "stop early at this episode length or less", gt=0)
    patience: int = setting(3, "evaluations in a row that an early stop needs", ge=2)
    save_seconds: float = setting(10, "time between checkpoints", ge=0)
    log: Literal["bar", "quiet", "interval", "episode"] = setting("bar", "what learning prints")
    log_interval: Steps = setting(10_000, "steps between lines, with log=interval")
    watch: bool = setting(False, "show the first copy in a window while it learns")
    tensorboard: bool = setting(False, "write TensorBoard events into the run's folder")

    def unused(self) -> dict[str, str]:
        policy, test = f"policy is {self.policy}", f"test_policy is {self.test_policy}"
        schedule = "epsilon_start epsilon_end epsilon_spread"
        return idle(
            (self.epsilon is not None, "epsilon is constant", schedule),
            (self.policy not in USES_EPSILON, policy, f"epsilon {schedule}"),
            (self.policy != "epsilon_greedy", policy, "hold"),
            (self.policy not in USES_TEMPERATURE, policy, "temperature temperature_end"),
            ("boltzmann" not in self.policy + self.test_policy, policy, "boltzmann_clip"),
            (self.test_policy not in USES_EPSILON, test, "test_epsilon"),
            (self.test_policy not in USES_TEMPERATURE, test, "test_temperature"),
            (self.window == 1, "window is 1", "window_crosses_episodes"),
            (self.log != "interval", f"log is {self.log}", "log_interval"),
        )

    @property
    def explores_by_q_alone(self) -> bool:
        """If so, the true values of the exploring play can be worked out."""
        holds = self.policy == "epsilon_greedy" and self.hold > 1
        return not (holds or self.spreads or self.policy == "boltzmann_gumbel")

    @property
    def spreads(self) -> bool:
        return self.policy in USES_EPSILON and self.epsilon is None and self.epsilon_spread < 1

    @property
    def task_step_cap(self) -> int | None:
        """`max_episode_steps` counts choices, each of which may be several of the task's steps."""
        return self.max_episode_steps and self.max_episode_steps * self.action_repeat

    def progress(self, steps: int) -> float:
        """How far the schedules have come. They count from the run's start, so M continues them."""
        return min(steps / self.anneal_steps, 1)

    def anneal(self, first: float, last: float, steps: int) -> float:
        return first + (last - first) * self.progress(steps)

    def rate_at(self, steps: int) -> float:
        return self.learning_rate * self.anneal(1, self.learning_rate_decay, steps)

    def epsilon_at(self, steps: int) -> float:
        if self.epsilon is not None:
            return self.epsilon
        return self.anneal(self.epsilon_start, self.epsilon_end, steps)

    def temperature_at(self, steps: int) -> float:
        return self.anneal(self.temperature, self.temperature_end or self.temperature, steps)


class TableSettings(AgentSettings):
    """For q and sarsa."""

    learning_rate: Positive = setting(0.5, "step size at the start", le=1)
    learning_rate_decay: Positive = setting(0.02, "share of it left after anneal_steps", le=1)
    copies: int = setting(50, "copies of the task that are played at once", ge=1, le=4096)
    round_length: int = setting(1, "steps of each copy between spells of learning", ge=1, le=4096)


class NetworkSettings(AgentSettings):
    """For qnet, gru and lstm."""

    # The network
    layers: Many[Units] = setting((64,), "sizes of the first dense layers", max_length=16)
    head_layers: Many[Units] = setting((64,), "sizes of those before the Q-values", max_length=16)
    activation: Literal["relu", "tanh", "sigmoid", "elu"] = setting("relu", "of dense layers")
    layer_norm: bool = setting(True, "normalise each dense layer")
    dropout: float = setting(0, "share of units dropped, while learning only", ge=0, lt=1)
    dueling: Literal["avg", "max", "naive"] | None = setting("avg", "Q = V + A - mean, max or 0")
    rescale: bool = setting(True, "bring inputs and values to a common scale")

    # The update
    optimizer: Literal["adam", "sgd", "rmsprop", "soap"] = setting("soap", "how weights move")
    weight_decay: float = setting(0, "pull of weights to 0, times the learning rate", ge=0, le=1)
    clip_norm: Positive | None = setting(1, "longest gradient")
    huber: Positive | None = setting(None, "errors beyond this count linearly; none squares all")
    double: bool = setting(True, "the online network picks the next action, the target values it")
    target_network: bool = setting(True, "take targets from a slow copy of the network")
    target_update: Positive = setting(0.3, "under 1: blend per update; else steps between copies")
    n_step: int | None = setting(16, "most rewards in one target", ge=1, le=4096)
    trace: Share = setting(0.95, "lambda: how much each further reward counts; 1 is plain n-step")
    cut_traces: bool = setting(True, "end a target at an exploring action, which keeps Q true")
    gap: float = setting(0, "widen the best action's lead; other Q-values come out low", ge=0, lt=1)
    average: Steps = setting(20, "evaluate weights averaged over this many updates")
    xla: bool | None = setting(None, "compile the update with XLA; none does so on Linux")

    # Replay
    replay: bool = setting(True, "learn from past moves too, not just the latest round")
    replay_size: Steps = setting(100_000, "moves kept")
    batch_size: int = setting(256, "moves in one update", ge=1, le=2**20)
    train_interval: Steps = setting(32, "steps for each update")
    warmup: int = setting(0, "steps before the first update", ge=0, le=MAX_STEPS)
    memory_interval: Steps = setting(1, "only every k-th move is learned from")
    prioritized: bool = setting(False, "replay surprising moves more often")
    priority_alpha: Share = setting(0.6, "chance of replay grows as error ** alpha")
    priority_beta: Share = setting(0.6, "share of that bias which weights take back")

    @model_validator(mode="after")
    def check_n_step(self) -> Self:
        if self.n_step is None and not isinstance(self, RecurrentSettings):
            raise ValueError("n_step=none needs an agent with memory: give a number")
        return self

    def unused(self) -> dict[str, str]:
        return super().unused() | idle(
            (not self.target_network, "target_network is off", "target_update double"),
            (not self.replay, "replay is off", "replay_size prioritized"),
            (not self.prioritized, "prioritized is off", "priority_alpha priority_beta"),
            (self.n_step == 1, "n_step is 1", "trace cut_traces"),
        )


class RecurrentSettings(NetworkSettings):
    """For gru and lstm."""

    memory_units: Units = setting(32, "size of the memory")
    memory_span: Steps | None = setting(
        None, "steps that an untrained memory lasts; none: 2 episodes"
    )
    sequence_length: int = setting(
        2048, "most steps that a gradient goes back", ge=1, le=MAX_EPISODE
    )
    n_step: int | None = setting(None, "most rewards in one target; none has no end", ge=1, le=4096)
