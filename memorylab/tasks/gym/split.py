"""Steps a slow Gymnasium task's parallel environments in several processes.

Each process opens its own share of the instances, and seeds them as one process would. Unlike in
Gymnasium's `AsyncVectorEnv`, a share has many instances, and this process takes one too.
"""

import copy
import itertools
import sys
from typing import Any

import gymnasium
import numpy as np

from core import Array, Picture, Rng
from memorylab.parallel.worker import Remote, Worker
from memorylab.runtime.fingerprint import fingerprint_of_users_code
from memorylab.tasks.gym import trials
from memorylab.tasks.gym.factory import EnvFactory, Source
from memorylab.tasks.gym.vector import GymVectorEnv
from memorylab.tasks.identity import Environment, layers_of
from memorylab.tasks.problem import VectorEnv
from memorylab.tasks.spaces import Spaces


def shared_state(factory: EnvFactory) -> str | None:
    """A hash of what all instances share: the user's classes, functions and global variables."""
    layers = layers_of(factory.first)
    functions = [value for layer in layers for value in vars(layer).values() if callable(value)]
    return fingerprint_of_users_code(factory.source, *map(type, layers), *functions)


def with_state(envs: GymVectorEnv, result: Any = None) -> tuple[Any, ...]:
    return result, *envs.observe(), envs.time, envs.cut


class Host:
    """A worker's share of the instances for training, and of those for evaluation."""

    def __init__(self, source: Source, arguments: dict[str, Any], spec: Any) -> None:
        if isinstance(source, str):  # a script may have registered it
            if module := source.rpartition(":")[0]:
                __import__(module)
            gymnasium.registry[spec.id] = spec
        self.factory = EnvFactory(source, arguments)
        self.instances: dict[str, list[Environment]] = {}
        self.envs: dict[str, GymVectorEnv] = {}

    def identify(self, spaces: Spaces) -> tuple[str, str | None]:
        digest = trials.trial(self.factory, self.factory.first, spaces).digest
        return digest, shared_state(self.factory)

    def begin(self, pool: str, n: int, spaces: Spaces, horizon: int, rng: Rng) -> tuple[Any, ...]:
        instances = self.instances.setdefault(pool, [])
        instances += [self.factory.open() for _ in range(n - len(instances))]
        self.envs[pool] = GymVectorEnv(self.factory, instances[:n], spaces, horizon, rng)
        return with_state(self.envs[pool])

    def call(self, pool: str, method: str, *arguments: Any) -> tuple[Any, ...]:
        return with_state(self.envs[pool], getattr(self.envs[pool], method)(*arguments))

    def close(self) -> None:
        self.factory.close()
        sys.stdout.flush()


def start_hosts(factory: EnvFactory, spaces: Spaces, digest: str, n: int) -> list[Remote]:
    """No hosts, unless the task can go to another process and is just the same there."""
    source = factory.source
    spec = gymnasium.spec(source.rpartition(":")[2]) if isinstance(source, str) else None
    try:
        hosts = [Remote(Worker(), Host, source, factory.arguments, spec) for _ in range(n)]
        replies = [host.call("identify", spaces) for host in hosts]
        expected = digest, shared_state(factory)
        if all(reply.result() == expected for reply in replies):
            return hosts
    except Exception:  # pickling, importing and constructing a task each raise their own kinds
        pass
    return []


def shares(size: int, processes: int) -> list[slice]:
    """The rows of each. Ours come first, and are the fewest, as we also choose the actions."""
    edges = [max(2, size * k // processes) for k in range(1, processes + 1)]
    return [slice(*pair) for pair in itertools.pairwise([0, *edges])]


class SplitVectorEnv(VectorEnv):
    def __init__(
        self, here: GymVectorEnv, hosts: list[tuple[Remote, slice]], pool: str, rng: Rng
    ) -> None:
        """`here` has the first rows, and each host a slice of the rest."""
        self.here, self.hosts, self.pool, self.size = here, hosts, pool, hosts[-1][1].stop
        replies = []
        for host, part in hosts:
            n = part.stop - part.start
            begin = pool, n, here.spaces, here.horizon, copy.deepcopy(rng)
            replies.append(host.call("begin", *begin))
            for _ in range(n):
                rng.integers(2**31)  # the seeds that it has drawn
        parts = [with_state(here), *(reply.result() for reply in replies)]
        columns = list(zip(*parts, strict=True))[1:]
        self.flat, self.legal, self.time, self.cut = map(np.concatenate, columns)

    def everywhere(self, method: str, rows: Array, *before: Array) -> list[tuple[slice, Any]]:
        """Call each share that has some of the rows. Returns their slices and results."""
        replies = [
            (part, host.call("call", self.pool, method, *(x[part] for x in (*before, rows))))
            for host, part in self.hosts
            if rows[part].any()
        ]
        found = []
        if rows[part := slice(self.here.size)].any():
            result = getattr(self.here, method)(*(x[part] for x in (*before, rows)))
            found.append((part, with_state(self.here, result)))
        found += [(part, reply.result()) for part, reply in replies]
        for part, (_, *state) in found:
            self.flat[part], self.legal[part], self.time[part], self.cut[part] = state
        return [(part, result) for part, (result, *_) in found]

    def restart(self, rows: Array) -> None:
        self.everywhere("restart", rows)

    def advance(self, action: Array, rows: Array) -> tuple[Array, Array, Array]:
        reward, (terminated, truncated) = np.zeros(self.size), np.zeros((2, self.size), bool)
        for part, result in self.everywhere("advance", rows, action):
            reward[part], terminated[part], truncated[part] = result
        return reward, terminated, truncated

    def observe(self, rows: Array | slice = slice(None)) -> tuple[Array, Array]:
        return self.flat[rows].copy(), self.legal[rows].copy()

    def observation(self, row: int) -> Any:
        for host, part in self.hosts:
            if part.start <= row < part.stop:
                return host.call("call", self.pool, "observation", row - part.start).result()[0]
        return self.here.observation(row)

    def pictures(self) -> tuple[Array | None, Picture]:
        return self.here.pictures()

    def facts(self, start: Any, rows: Array, function: Any = None) -> dict[str, list[Any]]:
        raise NotImplementedError("only the probe reads facts, and it uses one process")
