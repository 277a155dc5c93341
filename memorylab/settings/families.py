"""The settings of the agents that do not learn by Q-learning over a list of actions."""

from functools import partial
from typing import Literal, Self

from pydantic import model_validator

from memorylab.settings import (
    MAX_STEPS,
    Activation,
    AgentSettings,
    AttentionSettings,
    AutoSettings,
    Count,
    Many,
    NetworkSettings,
    Optimizer,
    Positive,
    Share,
    TableSettings,
    Units,
    idle,
    setting,
)

continuous = partial(setting, group="continuous actions: ddpg and naf")
actor = partial(setting, group="ddpg")
search = partial(setting, group="cem")

CHOOSING = (
    "policy epsilon epsilon_start epsilon_end epsilon_spread rare_inputs hold temperature "
    "temperature_end boltzmann_clip test_policy test_epsilon test_temperature"
)


class SarsaSettings(NetworkSettings):
    """For sarsanet."""

    replay: bool = False
    target_network: bool = False

    def unused(self) -> dict[str, str]:
        off_policy = "replay target_network cut_traces trace_slack gap exploring_contest"
        return super().unused() | idle((True, "SARSA learns from its present play", off_policy))


class ContinuousSettings(AttentionSettings):
    """For ddpg and naf. Noise is in units of half an action's range."""

    memory: Literal["gru", "lstm", "lru", "transformer"] | None = continuous(
        None, "the memory of that agent", fixed=True
    )
    forecast_weight: float = continuous(
        1, "a memory also learns to forecast the next input; 0 is off", ge=0, fixed=True
    )
    noise: Literal["ou", "gaussian"] = continuous("ou", "Ornstein-Uhlenbeck or Gaussian noise")
    sigma: float | None = continuous(None, "a constant size of noise, in place of the next", ge=0)
    sigma_start: float = continuous(0.4, "size of the noise, as a share of half the range", ge=0)
    sigma_end: float = continuous(0.1, "the same after anneal_steps", ge=0)
    sigma_spread: Positive = continuous(0.3, "share of sigma that the last copy gets", le=1)
    theta: float = continuous(0.05, "how fast ou noise returns to 0", ge=0)
    dt: Positive = continuous(1, "ou noise's time for each step")
    # Values and actions are smooth in the inputs' sizes, which a normalised layer would hide.
    activation: Activation = "elu"
    layer_norm: bool = False
    n_step: Count | None = 8
    trace: Share = 0.7

    @model_validator(mode="after")
    def check_memory_and_noise(self) -> Self:
        if self.n_step is None and not self.memory:
            raise ValueError("n_step=none needs a memory: give a number")
        if self.noise == "ou" and self.theta * self.dt > 1:
            raise ValueError("theta * dt is over 1, so the noise would swing: lower one of them")
        return self

    def unused(self) -> dict[str, str]:
        listing = f"{CHOOSING} exploring_contest dueling double gap cut_traces trace_slack"
        memory = f"memory is {self.memory or 'none'}"
        return super().unused() | idle(
            (True, "it is for discrete actions", listing),
            (self.sigma is not None, "sigma is constant", "sigma_start sigma_end"),
            (self.noise != "ou", f"noise is {self.noise}", "theta dt"),
            (not self.memory, memory, "memory_units memory_span sequence_length forecast_weight"),
            (self.memory not in ("gru", "lstm"), memory, "short_memories"),
            (self.memory != "transformer", memory, "attention_span attention_layers"),
            (self.memory != "transformer", memory, "attention_heads"),
        )

    @property
    def forecasts(self) -> bool:
        return bool(self.memory and self.forecast_weight)

    def sigma_at(self, steps: int) -> float:
        if self.sigma is not None:
            return self.sigma
        return self.anneal(self.sigma_start, self.sigma_end, steps)


class DdpgSettings(ContinuousSettings):
    """For ddpg. `learning_rate`, `optimizer` and `warmup` are the critic's."""

    # With less noise the critic stops seeing other actions, and a good actor drifts off.
    sigma_end: float = continuous(0.3, "the same after anneal_steps", ge=0)
    twin_critics: bool = actor(True, "two critics, of which the lower counts", fixed=True)
    target_noise: float = actor(0.2, "noise on the target's action; it fades by anneal_steps", ge=0)
    actor_interval: Count = actor(2, "updates of the critic for each of the actor")
    actor_learning_rate: Positive | None = actor(None, "none: as learning_rate", le=1000)
    actor_optimizer: Optimizer | None = actor(None, "none: as optimizer", fixed=True)
    actor_warmup: int = actor(0, "steps before the actor's first update", ge=0, le=MAX_STEPS)


class NafSettings(ContinuousSettings):
    """For naf."""

    covariance: Literal["full", "diag"] = setting(
        "full", "diag: the numbers of an action do not interact", "naf", fixed=True
    )


class CemSettings(AgentSettings):
    """For cem."""

    layers: Many[Units] = search((), "sizes of the first dense layers", fixed=True, max_length=16)
    activation: Activation = search("tanh", "of those", fixed=True)
    population: int = search(50, "weight vectors in a generation", ge=2, le=100_000)
    elite_share: Positive = search(0.2, "the best of those, which the next is drawn around", le=1)
    extra_spread: float = search(0.3, "added to the weights' spread; fades by anneal_steps", ge=0)

    def unused(self) -> dict[str, str]:
        valuing = f"{CHOOSING} gamma learning_rate learning_rate_decay"
        return super().unused() | idle(
            (True, "cem has no values and no gradient", valuing),
            (not self.layers, "layers is empty", "activation"),
        )


OURS = AutoSettings, TableSettings, DdpgSettings, NafSettings, CemSettings  # all keys are in these
KEYS = {key for model in OURS for key in model.model_fields}
