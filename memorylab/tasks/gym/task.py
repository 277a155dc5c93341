"""Any Gymnasium task, as a `Problem` that our agents can learn."""

import contextlib
import itertools
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np

from memorylab import parallel
from core import Rng
from memorylab.parallel.worker import Remote
from memorylab.settings import MAX_EPISODE
from memorylab.settings.errors import Failure, Mistake
from memorylab.tasks import grids, identity
from memorylab.tasks.gym import published, split, trials
from memorylab.tasks.gym.factory import EnvFactory, Source
from memorylab.tasks.gym.vector import GymVectorEnv
from memorylab.tasks.identity import Environment
from memorylab.tasks.problem import EvalSet, Problem, Purpose, VectorEnv
from memorylab.tasks.spaces import describe

EPISODE_CAP = 5000  # for a task that states no limit, so that evaluation always ends
MAX_EVAL_ENVS = 50
MODELS_COMPARED = 8  # instances, to see whether each draws a model of its own
# Other processes pay only for a step that costs more than sending it, and for a run that outlasts
# their start. Evaluations need less, as they leave the learner's core idle.
SLOW_STEP_SECONDS, LONG_RUN_SECONDS, SLOW_EVALUATION_SECONDS = 1.5e-4, 5, 0.25
MAX_PROCESSES = 6  # each takes 60 MB or more


def limits_of(env: Environment) -> list[int]:
    """The limits of the TimeLimit wrappers. Without a spec, only this attribute has them."""
    limits = [vars(layer).get("_max_episode_steps") for layer in identity.layers_of(env)]
    return sorted(filter(None, limits))


def true_action_space(env: Environment) -> Any:
    """ClipAction declares a Box with no bounds, and clips to the one inside it."""
    for layer in identity.layers_of(env):
        if isinstance(layer, gymnasium.wrappers.ClipAction):
            return true_action_space(layer.env)
        if isinstance(layer, gymnasium.ActionWrapper) or vars(layer).get("_action_space"):
            break
    return getattr(env, "action_space", None)


class GymTask(Problem):
    """Opens one instance and inspects it. Call `configure` before running episodes."""

    def __init__(self, source: Source, arguments: dict[str, Any] | None = None) -> None:
        self.arguments = arguments or {}
        self.factory = EnvFactory(source, self.arguments)
        self.is_slow = False
        self.hosts: list[Remote] = []  # other processes that step some of the instances
        try:
            env = self.factory.first
            declared: Any = getattr(env, "observation_space", None), true_action_space(env)
            spaces = describe(*declared)
            self.trial = trials.trial(self.factory, env, spaces)
            self.shared_state = split.shared_state(self.factory)
            between = identity.attributes(env, scalars_only=True)
            self.reproducible = trials.trial(self.factory, env, spaces).digest == self.trial.digest
            # Some state survives `reset`, such as a position in a data set.
            self.stateful = between != identity.attributes(env, scalars_only=True)
            seen = self.trial.observations
            self.spaces = grids.with_grids(spaces.widened_for(seen), declared[0], seen)
            self.own_limit = next(filter(self.ends_episodes, limits_of(env)), None)
        except BaseException:
            self.close()
            raise
        self.continuous = spaces.dtype.startswith("float")  # its observations, as declared
        numbers = (f"action{list(at) or ''}" for at in np.ndindex(spaces.action_shape))
        self.action_names = tuple(numbers if spaces.ranges else map(str, spaces.choices))
        self.spec = env.unwrapped.spec
        self.horizon = min(self.own_limit or EPISODE_CAP, MAX_EPISODE)
        self.eval_envs: list[Environment] = []  # reused between evaluations
        self.eval_batch = MAX_EVAL_ENVS
        self.instances_differ = False  # the constructor is random, as with a generated map

    def ends_episodes(self, limit: int) -> bool:
        """A wrapper of the user's may go on past a limit inside it, as over several trials."""
        wrappers = identity.layers_of(self.factory.first)[:-1]
        if all(type(layer).step.__module__.startswith("gymnasium.") for layer in wrappers):
            return True
        return all(
            self.random_length(seed, min(limit, EPISODE_CAP) + 1) <= limit for seed in range(4)
        )

    def configure(
        self,
        cap: int | None,
        copies: int | None,
        horizon: int | None = None,
        budget: int | None = None,
    ) -> None:
        """`cap` truncates episodes. A saved run gives its `horizon`, and a new one its budget."""
        second = [] if copies == 1 or self.factory.why_single else [self.open_second()]
        self.single = copies == 1 or bool(self.factory.why_single)
        self.eval_envs = [self.factory.first, *([] if self.single else second)]
        self.eval_batch = 1 if self.single else min(copies or MAX_EVAL_ENVS, MAX_EVAL_ENVS)
        if cap:
            self.horizon = min(cap, self.own_limit or cap, MAX_EPISODE)
        elif not self.own_limit:
            self.horizon = horizon or self.find_horizon(budget or MAX_EPISODE)
        elif self.own_limit > MAX_EPISODE and not horizon and self.episode_length == MAX_EPISODE:
            raise Mistake(
                f"episodes of this task run past the limit of {MAX_EPISODE:,} steps: "
                "cut them with max_episode_steps"
            )
        if self.registered_id:
            self.threshold = gymnasium.spec(self.registered_id).reward_threshold

    def again(self, settings: Any) -> "GymTask":
        """The same task with new instances, once this one is closed."""
        task = GymTask(self.factory.source, self.arguments)
        task.configure(settings.task_step_cap, settings.copies, self.horizon)
        task.spaces = self.spaces
        return task

    def open_second(self) -> Environment:
        """Open a second instance, and detect shared state by interleaving the two's steps."""
        factory, second = self.factory, self.factory.open()
        self.compare_with_first(second)
        if (
            self.reproducible
            and trials.trial(factory, second, self.spaces).digest != self.trial.digest
        ):
            self.instances_differ = True
        together = trials.trial(factory, factory.first, self.spaces, beside=second)
        if self.reproducible and together.digest != self.trial.digest:
            alone = [trials.trial(factory, factory.first, self.spaces).digest for _ in range(2)]
            if alone[0] == alone[1] != together.digest:
                factory.why_single = "its instances share their state"
        return second

    def compare_with_first(self, new: Environment) -> None:
        for name in identity.differences(self.trial.constants, identity.attributes(new)):
            del self.trial.constants[name]  # it varies by instance, so it cannot identify the task
            self.instances_differ = True

    @cached_property
    def registered_id(self) -> str | None:
        """The id under which just this task is registered. Only then does a threshold hold."""
        env, known = self.factory.first, self.spec and gymnasium.registry.get(self.spec.id)
        if isinstance(self.factory.source, str) and not self.arguments:
            return self.factory.source.rpartition(":")[2]
        if not (known and self.spec) or self.own_limit != known.max_episode_steps:
            return None
        if identity.hash_values(self.spec.kwargs) != identity.hash_values(known.kwargs):
            return None
        with contextlib.suppress(Mistake), contextlib.closing(GymTask(known.id)) as fresh:
            same = fresh.trial.digest == self.trial.digest or not (
                self.reproducible and fresh.reproducible
            )
            alike = not identity.differences(fresh.trial.constants, self.trial.constants)
            if same and alike and type(env.unwrapped) is type(fresh.factory.first.unwrapped):
                return known.id
        return None

    @cached_property
    def world(self) -> published.PublishedTask | None:
        """One model holds for all instances: they are copies of the one that published it."""
        factory, limit = self.factory, self.own_limit or EPISODE_CAP
        if self.instances_differ or not (
            env := published.world_of(factory.first, self.spaces, limit)
        ):
            return None
        model = published.model_of(factory.first)
        made_anew = not (self.single or isinstance(factory.source, gymnasium.Env))
        for _ in range(MODELS_COMPARED * made_anew):
            if published.model_of(other := factory.open()) != model:
                self.instances_differ = True
                return None
            factory.release(other)
        factory.model = model[0]
        return published.PublishedTask(env)

    @cached_property
    def has_masks(self) -> bool:  # type: ignore[override]
        return not self.spaces.ranges and trials.gives_masks(self.factory, self.factory.first)

    @property
    def title(self) -> str:
        """Only a task just as it is registered may share a folder with that id's commands."""
        return self.registered_id or type(self.factory.first.unwrapped).__name__

    def identity(self) -> dict[str, str]:
        found = {"step limit": str(self.own_limit)}
        found |= identity.hash_values(self.spec.kwargs if self.spec else {})
        if not self.registered_id:
            found |= self.trial.constants
        if self.reproducible:  # other versions may draw other random numbers
            versions = f"NumPy {np.__version__}, Gymnasium {gymnasium.__version__}"
            found[f"observations and rewards ({versions})"] = self.trial.digest
        return found

    def random_length(self, seed: int, max_steps: int) -> int:
        timesteps = trials.episode(self.factory, self.factory.first, self.spaces, seed)
        return sum(1 for _ in itertools.islice(timesteps, max_steps + 1)) - 1

    def find_horizon(self, budget: int) -> int:
        """With no stated limit: the cap, unless episodes end by themselves somewhere past it.

        An ending that lies further off than the run's whole budget is not looked for.
        """
        if any(self.random_length(seed, EPISODE_CAP) < EPISODE_CAP for seed in range(4)):
            return EPISODE_CAP
        max_steps = int(np.clip(budget, 2 * EPISODE_CAP, MAX_EPISODE))
        length = self.random_length(0, max_steps)
        return EPISODE_CAP if length == max_steps else min(2 * length, MAX_EPISODE)

    @cached_property
    def episode_length(self) -> int:
        """The longest of a few random episodes: a stated limit is often far beyond them."""
        longest = 0
        for seed in range(4):
            if longest < self.horizon:
                longest = max(longest, self.random_length(seed, self.horizon))
        return longest

    def use_cores(self, steps: int, settings: Any) -> None:
        """Only instances that are independent, and alike, give the same result in any process."""
        factory, seconds = self.factory, self.trial.step_seconds
        processes = min(parallel.cores(), settings.copies // 2, self.eval_batch // 2, MAX_PROCESSES)
        self.is_slow = seconds >= SLOW_STEP_SECONDS
        evaluation = seconds * settings.eval_episodes * self.episode_length
        pays = self.is_slow or evaluation >= SLOW_EVALUATION_SECONDS
        if processes < 2 or not pays or seconds * steps < LONG_RUN_SECONDS:
            return
        if self.single or self.instances_differ or self.world:
            return
        if self.trial.uses_global_rng or not self.reproducible:
            return
        if self.shared_state and self.shared_state == split.shared_state(factory):
            self.hosts = split.start_hosts(factory, self.spaces, self.trial.digest, processes - 1)

    def spread(self, pool: str, size: int, n: int, local: Any, rng: Rng) -> VectorEnv:
        """The first n of a pool of `size` instances. `local(k)` gives the first k of them."""
        helping = self.hosts if self.is_slow or pool == "evaluation" else []
        ours, *others = split.shares(size, 1 + len(helping))
        here = GymVectorEnv(self.factory, local(min(ours.stop, n)), self.spaces, self.horizon, rng)
        parts = [slice(part.start, min(part.stop, n)) for part in others]
        hosts = [pair for pair in zip(helping, parts, strict=True) if range(n)[pair[1]]]
        return split.SplitVectorEnv(here, hosts, pool, rng) if hosts else here

    def vector_env(self, n: int, rng: Rng, purpose: Purpose, drawn: bool = False) -> VectorEnv:
        factory = self.factory
        drawn = drawn and "rgb_array" in factory.first.metadata.get("render_modes", ())
        if self.single and n > 1:
            raise Mistake(f"cannot run {n} environments, as {factory.why_single}: set copies=1")
        if self.single:
            self.eval_envs = [factory.reopen(drawn)]
            return GymVectorEnv(factory, self.eval_envs, self.spaces, self.horizon, rng, True)

        def opened(k: int) -> list[Environment]:
            return [factory.open(drawn), *(factory.open() for _ in range(k - 1))]

        return self.spread("training", n, n, opened, rng)

    def episodes(self, eval_set: EvalSet, rng: Rng) -> Iterator[VectorEnv]:
        # Parallel instances that go through the same data would each repeat its first episodes.
        is_test = eval_set.purpose == "test"
        batch = 1 if self.stateful and is_test and not self.instances_differ else self.eval_batch
        while len(self.eval_envs) < min(eval_set.episodes, batch):
            self.eval_envs.append(self.factory.open())
            self.compare_with_first(self.eval_envs[-1])
        # If they differ, the task is their mixture, and each episode of a test draws a new one.
        anew = is_test and self.instances_differ and not (self.single or self.stateful)
        for left in range(eval_set.episodes, 0, -batch):
            n = min(left, batch)
            if not anew:
                # An instance with a history must keep its row, whatever the size of the batch.
                size = self.eval_batch if self.stateful else n
                yield self.spread("evaluation", size, n, lambda k: self.eval_envs[:k], rng)
                continue
            instances = [self.factory.open() for _ in range(n)]
            yield GymVectorEnv(self.factory, instances, self.spaces, self.horizon, rng)
            for env in instances:
                self.factory.release(env)

    def close(self) -> None:
        self.factory.close()
        while self.hosts:
            with contextlib.suppress(Failure):  # it has already ended
                (host := self.hosts.pop()).call("close").result()
            host.worker.close()
