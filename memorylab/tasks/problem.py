"""The interface to a task, whether it is one of our worlds or a Gymnasium environment."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from core import Array, Env, Picture, Rng, Saved, State
from memorylab.tasks.spaces import Spaces

# Evaluations during training use "validation", and so choose the best agent. Verdicts use "test".
Purpose = Literal["training", "validation", "test"]
STREAMS = {"training": 8, "validation": 10, "test": 4}  # part of each seed, for independence
# A user's facts: (state, start) -> State in a world, and (instance) -> dict in a Gymnasium task.
FactFunction = Callable[..., Any]


class EvalSet(NamedTuple):
    """Which episodes to grade on. Tests are the same for every agent, so scores compare."""

    episodes: int
    purpose: Purpose
    seed: int = 0
    repeated: bool = False  # cycle through the listed starts until there are `episodes`
    checked: bool = False  # run each step of a world twice, to detect undeclared randomness


class VectorEnv(ABC):
    """N parallel environments. `rows` is a boolean mask [N] of those that a call applies to."""

    size: int
    time: Array  # [N], the task's own steps in each episode so far
    cut: Array  # [N], truncated by us, where the task itself would have gone on

    @abstractmethod
    def restart(self, rows: Array) -> None: ...

    @abstractmethod
    def advance(self, action: Array, rows: Array) -> tuple[Array, Array, Array]:
        """Reward, terminated and truncated [N]: zero and false outside `rows`."""

    @abstractmethod
    def observe(self, rows: Array | slice = slice(None)) -> tuple[Array, Array]:
        """New arrays of the rows' flat observations and legal actions."""

    @abstractmethod
    def observation(self, row: int) -> Any:
        """One environment's observation, as the task gives it."""

    @abstractmethod
    def pictures(self) -> tuple[Picture | Array | None, Picture]:
        """The first environment's world, and what its agent sees."""

    def start(self) -> Any:
        """What `facts` needs to know of the episodes' start, if it is called there."""
        return None

    @abstractmethod
    def facts(
        self, start: Any, rows: Array, function: FactFunction | None = None
    ) -> State | dict[str, list[Any]]:
        """The true state variables of these environments. For the probe, never for an agent."""

    def get_state(self) -> Saved | None:
        """None if episodes under way cannot be saved."""
        return None

    def set_state(self, state: Saved) -> None:
        raise NotImplementedError


class Problem(ABC):
    spaces: Spaces
    action_names: tuple[str, ...]
    horizon: int  # no episode is longer
    env: Env | None = None  # the rules, if it is one of our worlds or a user's
    threshold: float | None = None  # the return that counts as solved, if no optimum is known
    own_limit: int | None = None  # where the task itself ends episodes, if it says so
    arguments: dict[str, Any] = {}  # for a Gymnasium task's constructor
    single = False  # there is one instance, so an evaluation must wait for an episode's end
    reproducible = True  # the same seed and actions give the same episode
    has_masks = False  # it says which actions are legal

    @property
    def world(self) -> Any:
        """The WorldTask that it is graded as, if the solver can have its rules."""
        return None

    @property
    def episode_length(self) -> int:
        """The length that default settings are chosen for."""
        return self.horizon

    def use_cores(self, steps: int, settings: Any) -> None:  # noqa: B027
        """A run is about to take so many steps. A slow task may start other processes for them."""

    @abstractmethod
    def identity(self) -> dict[str, str]:
        """Fingerprints of the task's behaviour. If any differs, it is another task."""

    @abstractmethod
    def vector_env(self, n: int, rng: Rng, purpose: Purpose, drawn: bool = False) -> VectorEnv:
        """n environments, each just reset. `drawn` says that they will be rendered."""

    @abstractmethod
    def episodes(self, eval_set: EvalSet, rng: Rng) -> Iterator[VectorEnv]:
        """Batches with an environment per episode, or per start if those are listed."""

    @abstractmethod
    def close(self) -> None: ...
