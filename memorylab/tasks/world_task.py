"""Runs the rules of a `core.Env`: draws starts, keeps the clock and restarts finished episodes."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from core import Array, Env, Picture, Rng, Saved, State, apply_rules, count, take
from memorylab.settings import MAX_EPISODE
from memorylab.settings.errors import Mistake
from memorylab.tasks import grids, stochastic
from memorylab.tasks.identity import digest
from memorylab.tasks.problem import STREAMS, EvalSet, FactFunction, Problem, Purpose, VectorEnv
from memorylab.tasks.spaces import Spaces, describe
from memorylab.tasks.states import copy, join, per_world, state_bytes, state_fingerprints
from memorylab.tasks.world_checks import check_state, check_step, check_world

BLOCK_BYTES = 2**18  # starts are drawn in blocks, since a call costs more than a start
SPLITS = 8  # layouts are hashed into splits: one for test, one for validation, the rest training


@per_world
def spaces_of(env: Env) -> Spaces:
    """Check a world, and describe its spaces."""
    seen = check_world(env)
    spaces = describe(env.observation_space, Discrete(len(env.actions)))
    if spaces.parts[0].path:
        raise Mistake("a world's observation_space must be one array, not a Tuple or a Dict")
    observations = [spaces.read(observation) for observation in seen[:: len(seen) // 200 + 1]]
    return grids.with_grids(spaces.widened_for(observations), env.observation_space, observations)


@per_world
def sampling_plan(env: Env) -> tuple[int, bool]:
    """The block size for drawing starts, and whether they vary enough for held-out splits."""
    rng = np.random.default_rng(0)
    block = int(np.clip(BLOCK_BYTES // state_bytes(env.start(rng, 1)), 32, 2048))
    if env.starts() is not None:
        return block, False
    sample = env.start(rng, min(8 * block, 1000))
    return block, len(np.unique(state_fingerprints(sample))) >= 0.99 * count(sample)


def draw_starts(env: Env, n: int, rng: Rng, purpose: Purpose) -> State:
    """At least n starts. A layout's hash decides its split, so test layouts are held out."""
    block, hold_out = sampling_plan(env)
    blocks: list[State] = []
    while n > 0:
        starts = env.start(rng, block)
        if hold_out:
            split = (state_fingerprints(starts) >> np.uint64(40)) % SPLITS
            wanted = {"test": split == 0, "validation": split == 1, "training": split > 1}
            starts = take(starts, wanted[purpose])
        blocks.append(starts)
        n -= count(starts)
    return join(blocks)


@per_world
def eval_starts(env: Env, eval_set: EvalSet) -> State:
    n, purpose, seed = eval_set.episodes, eval_set.purpose, eval_set.seed
    if eval_set.repeated and env.start_chances() is not None:
        return env.start(np.random.default_rng([STREAMS[purpose], seed, 2**40]), n)
    if (listed := env.starts()) is not None:
        return join([listed] * math.ceil(n / count(listed))) if eval_set.repeated else listed
    if n * state_bytes(env.start(np.random.default_rng(0), 1)) > 2**28:
        raise Mistake(f"{n:,} layouts of this size are over the limit of 0.25 GB: ask for fewer")
    rng = np.random.default_rng([STREAMS[purpose], seed, 2**40])
    return take(draw_starts(env, n, rng, purpose), slice(n))


class WorldVectorEnv(VectorEnv):
    def __init__(
        self, world: "WorldTask", starts: State, rng: Rng, purpose: Purpose, checked: bool = False
    ) -> None:
        self.checked, self.cut = checked, np.zeros(count(starts), bool)
        self.world, self.env, self.rng, self.purpose = world, world.env, rng, purpose
        self.size = count(starts)
        self.state, self.time = copy(starts), np.zeros(self.size, int)  # rules may write into it
        self.waiting = take(starts, slice(0))  # starts that are drawn and not yet used

    def restart(self, rows: Array) -> None:
        n = int(np.count_nonzero(rows))
        if count(self.waiting) < n:
            self.waiting = draw_starts(self.env, n, self.rng, self.purpose)
        self.put(rows, take(self.waiting, slice(n)))
        self.waiting = take(self.waiting, slice(n, None))
        self.time = np.where(rows, 0, self.time)

    def put(self, rows: Array, part: State) -> None:
        """Write rows into new arrays, promoting the dtype if integers have become floats."""
        self.state = dict(self.state)
        for name, values in part.items():
            self.state[name] = self.state[name].astype(np.result_type(self.state[name], values))
            self.state[name][rows] = values

    def step(self, rows: Any, action: Array) -> tuple[State, Array, Array, Array]:
        state, outcome = take(self.state, rows), None
        if (probs := stochastic.outcome_probs(self.env, state, action[rows])) is not None:
            # Draw for every row, so that its outcomes do not depend on which others are active.
            outcome = stochastic.pick(probs, self.rng.random(self.size)[rows])
        return self.env.step(state, action[rows], self.time[rows], outcome)

    def advance(self, action: Array, rows: Array) -> tuple[Array, Array, Array]:
        if self.checked:
            check_step(self.env, take(self.state, rows), action[rows])
        if rows.all():
            self.state, reward, terminated, truncated = self.step(slice(None), action)
        else:
            reward, terminated, truncated = np.zeros(self.size), *np.zeros((2, self.size), bool)
            stepped, reward[rows], terminated[rows], truncated[rows] = self.step(rows, action)
            self.put(rows, stepped)
        self.time = self.time + rows
        return reward, terminated, truncated

    def observe(self, rows: Array | slice = slice(None)) -> tuple[Array, Array]:
        state = take(self.state, rows)
        return self.world.flatten(self.env.observe(state)), self.world.legal(state)

    def observation(self, row: int) -> Any:
        return self.env.observe(take(self.state, [row]))[0]

    def pictures(self) -> tuple[Picture, Picture]:
        return self.env.picture(take(self.state, 0)), self.env.view(self.observation(0))

    def start(self) -> State:
        return copy(self.state)

    def facts(self, start: State, rows: Array, function: FactFunction | None = None) -> State:
        facts = (function or self.env.facts)(take(self.state, rows), take(start, rows))
        checked = dict(facts) if isinstance(facts, dict) else facts
        for name, values in facts.items() if isinstance(facts, dict) else ():
            if isinstance(values, np.ndarray) and values.dtype == object:
                checked[name] = np.zeros(values.shape)  # unlike a state, facts may hold None
        check_state("facts" if function else f"{type(self.env).__name__}.facts", checked, len(rows))
        return facts

    def get_state(self) -> Saved:
        rng = self.rng.bit_generator.state
        return {"state": self.state, "time": self.time, "waiting": self.waiting, "rng": rng}

    def set_state(self, state: Saved) -> None:
        self.state, self.time, self.waiting = state["state"], state["time"], state["waiting"]
        self.rng.bit_generator.state = state["rng"]


class WorldTask(Problem):
    env: Env

    def __init__(self, env: Env) -> None:
        if env.horizon > MAX_EPISODE:
            raise Mistake(
                f"episodes of {env.horizon:,} steps are over the limit of {MAX_EPISODE:,}"
            )
        self.spaces = spaces_of(env)
        sampling_plan(env)  # refuses a world whose starts cannot be drawn
        self.env, self.action_names = env, env.actions
        self.horizon = self.own_limit = env.horizon
        self.listed = env.starts() is not None

    @property
    def world(self) -> "WorldTask":
        return self

    def legal(self, state: State) -> Array:
        """[N, A]. Our own worlds allow every action."""
        return np.ones((count(state), self.spaces.actions), bool)

    def flatten(self, observations: Array) -> Array:
        (part,) = self.spaces.parts
        return self.spaces.stored(part, observations.reshape(-1, part.size))

    def identity(self) -> dict[str, str]:
        """A hash of the observations and rewards under some fixed action sequences."""
        found, name = {"horizon": str(self.horizon)}, "observations and rewards"
        if (starts := self.env.starts()) is None:  # other versions may draw other numbers
            starts = self.env.start(np.random.default_rng(0), 16)
            name += f" (NumPy {np.__version__})"
        rows, actions, rng = np.arange(64), len(self.action_names), np.random.default_rng(0)
        state, trace = take(starts, rows * count(starts) // len(rows)), list[Array]()
        for time in range(min(self.horizon, 32)):
            held = time // (1 + rows // actions % 8)  # each row switches at its own rate
            action = (rows + held * (rows // 8)) % actions
            if (outcome := stochastic.draw(self.env, state, action, rng)) is not None:
                trace.append(np.asarray(self.env.chances(state, action)))
            state, reward, ended = apply_rules(self.env, state, action, outcome)
            trace += [self.env.observe(state), reward, ended]
            state, rows = take(state, ~ended), rows[~ended]
            if not len(rows):
                break
        return found | {name: digest(trace)}

    def vector_env(self, n: int, rng: Rng, purpose: Purpose, drawn: bool = False) -> WorldVectorEnv:
        return WorldVectorEnv(
            self, take(draw_starts(self.env, n, rng, purpose), slice(n)), rng, purpose
        )

    def episodes(self, eval_set: EvalSet, rng: Rng) -> Iterator[VectorEnv]:
        starts = eval_starts(self.env, eval_set)
        batch = int(np.clip(2**22 // np.maximum(self.spaces.levels, 1).sum(), 1, 1024))
        for first in range(0, count(starts), batch):
            some = take(starts, slice(first, first + batch))
            yield WorldVectorEnv(self, some, rng, eval_set.purpose, eval_set.checked)

    def close(self) -> None:
        """Rules hold nothing open."""
