"""The model that a Gymnasium task may publish, as a world for the solver.

By the convention of Gymnasium's toy-text tasks, `P[state][action]` lists the outcomes as (chance,
next state, reward, terminated), and `initial_state_distrib` has the chance of each start.
"""

from collections import Counter
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from core import MAX_EPISODE, Array, Env, Picture, State
from memorylab.tasks import identity
from memorylab.tasks.outside.copies import mask_of
from memorylab.tasks.outside.supply import Supply
from memorylab.tasks.spaces import Spaces
from memorylab.tasks.world_task import WorldTask

MOST_MOVES, MOST_BACKUPS = 200_000, 50_000_000  # beyond these, grading by the model is too slow
FEWEST_STEPS, MOST_STEPS = 2000, 60_000  # played to see that the task does as its model says
DIRECTIONS = {(-1, 0): "up", (1, 0): "down", (0, -1): "left", (0, 1): "right"}


class Tables(NamedTuple):
    start: Array  # [S]
    chance: Array  # [S, A, K], like the next three
    to: Array
    reward: Array
    ended: Array
    legal: Array  # [S, A]

    def reachable(self) -> Array:
        """Flags [S] on the states in which there is a choice to make."""
        found, goes_on = self.start > 0, (self.chance > 0) & ~self.ended & self.legal[..., None]
        fresh = np.flatnonzero(found)
        while len(fresh):
            met = np.unique(self.to[fresh][goes_on[fresh]])
            found[fresh := met[~found[met]]] = True
        return found


class Published(Env):
    hides_layout = False

    mark: str
    limit: int
    _tables: Tables

    @property
    def horizon(self) -> int:
        return self.limit

    @cached_property
    def grid(self) -> tuple[list[str], tuple[str, ...]] | None:
        return grid_of(self._tables)

    @property
    def actions(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.grid[1] if self.grid else tuple(map(str, range(self._tables.to.shape[1])))

    @cached_property
    def observation_space(self) -> spaces.Space[Any]:
        return spaces.Discrete(len(self._tables.start))

    def starts(self) -> State:
        return {"state": np.flatnonzero(self._tables.start)}

    def start_chances(self) -> Array | None:
        chances = self._tables.start[self._tables.start > 0]
        return chances if np.ptp(chances) > 1e-12 else None

    def legal(self, state: State) -> Array:
        return self._tables.legal[state["state"]]

    def move(self, state: State, action: Array) -> tuple[Array, Array]:
        """For the solver, which tries them all, an illegal action is the first legal one."""
        legal = self.legal(state)
        return state["state"], np.where(legal[range(len(action)), action], action, legal.argmax(1))

    def chances(self, state: State, action: Array) -> Array | None:
        chance = self._tables.chance
        return chance[self.move(state, action)] if chance.shape[2] > 1 else None

    def transition(self, state: State, action: Array, luck: Any = 0) -> tuple[State, Array, Array]:
        tables, outcome = self._tables, (*self.move(state, action), luck)
        return {"state": tables.to[outcome]}, tables.reward[outcome], tables.ended[outcome]

    def observe(self, state: State) -> Array:
        return state["state"]

    def picture(self, state: State) -> Picture:
        if not self.grid:
            return super().picture(state)
        y, x = divmod(int(state["state"]), len(self.grid[0][0]))
        return Picture(self.grid[0], robot=(x, y))


class PublishedTask(WorldTask):
    env: Published

    def legal(self, state: State) -> Array:
        return self.env.legal(state)


def grid_of(tables: Tables) -> tuple[list[str], tuple[str, ...]] | None:
    """Its tiles and names of actions, if states are cells row by row and moves are steps."""
    size, here = len(tables.start), np.arange(len(tables.start))[:, None, None]
    used = (tables.chance > 0) & tables.reachable()[:, None, None]
    used_steps = Counter(np.abs(tables.to - here)[used].tolist()).most_common()
    width = next((step for step, _ in used_steps if step > 1), 0)
    if tables.to.shape[1] != 4 or not width or size % width:
        return None
    down, right = tables.to // width - here // width, tables.to % width - here % width
    jumps = used & (np.abs(down) + np.abs(right) > 1)
    weight = tables.chance * (used & ~jumps)
    drift = np.array([(weight * shift).sum((0, 2)) for shift in (down, right)]).T  # [A, 2]
    steps = [max(DIRECTIONS, key=lambda step: each @ step) for each in drift]
    if len(set(steps)) < 4 or not tables.start[tables.to[jumps]].all():  # only back to a start
        return None

    tiles, ends = np.where(tables.reachable(), ".", "#"), used & tables.ended
    for state, action, _ in np.argwhere(jumps):
        if 0 <= (aim := state + np.dot(steps[action], (width, 1))) < size and tiles[aim] == "#":
            tiles[aim] = "X"
    if ends.any():
        best = tables.reward[ends] == tables.reward[ends].max()
        tiles[tables.to[ends]] = np.where(best, "G", "X")
    return ["".join(row) for row in tiles.reshape(-1, width)], tuple(
        map(DIRECTIONS.__getitem__, steps)
    )


def tables_of(task: Any, states: int, actions: int) -> Tables | None:
    try:
        start = np.array(task.initial_state_distrib, float).reshape(states)
        moves = [[list(task.P[s][a]) for a in range(actions)] for s in range(states)]
        most = max(len(outcomes) for row in moves for outcomes in row)
        padded = [[each + [(0, 0, 0, 0)] * (most - len(each)) for each in row] for row in moves]
        chance, to, reward, ended = np.moveaxis(np.array(padded, float), -1, 0)
    except (AttributeError, LookupError, TypeError, ValueError):
        return None
    sound = all((p >= 0).all() and np.allclose(p.sum(-1), 1, 0, 1e-7) for p in (chance, start))
    if not (sound and np.isin(to, range(states)).all() and np.isfinite(reward).all()):
        return None
    legal = np.ones((states, actions), bool)
    return Tables(start, chance, to.astype(int), reward, ended != 0, legal)


def holds(tables: Tables, supply: Supply, described: Spaces, limit: int) -> bool:
    """Play the task, wrappers and all, against its model. This also fills in its action masks."""
    env, rng = supply.first, np.random.default_rng(0)
    masked = env if env.has_wrapper_attr("action_masks") else None
    visits, tries = np.zeros(len(tables.start), int), np.zeros(tables.legal.shape, int)
    outcomes: Counter[tuple[int, int, int]] = Counter()
    has_masks, age = False, limit
    for step in range(MOST_STEPS):
        if age >= min(limit, 200):
            (state, info), age = supply.reset(env, step), 0
            if not tables.start[state]:
                return False
        if (mask := mask_of(masked, state, info)) is not None:
            if visits[state] and (tables.legal[state] != described.legal(mask)).any():
                return False
            has_masks, tables.legal[state] = True, described.legal(mask)
        visits[state] += 1
        due = step >= FEWEST_STEPS and step % 200 == 0
        if due and (not has_masks or visits[tables.reachable()].all()):
            return as_often_as_due(tables, outcomes)
        action = int(
            np.where(tables.legal[state], tries[state] + rng.random(len(tries[0])), np.inf).argmin()
        )
        tries[state, action] += 1
        to, reward, ended, cut, info = env.step(action)
        listed = zip(*(table[state, action].tolist() for table in tables[1:5]), strict=True)
        age += 1
        if not any(p and rest == [to, reward, ended] for p, *rest in listed) or (
            cut and age < limit
        ):
            return False
        outcomes[state, action, to] += 1
        state, age = to, limit if ended else age
    return False


def as_often_as_due(tables: Tables, outcomes: Counter[tuple[int, int, int]]) -> bool:
    """A G-test, with a wide margin."""
    tries: Counter[tuple[int, int]] = Counter()
    for (state, action, _), n in outcomes.items():
        tries[state, action] += n
    surprise = 0.0
    for (state, action, to), n in outcomes.items():
        chance = tables.chance[state, action] @ (tables.to[state, action] == to)
        surprise += 2 * n * np.log(n / (chance * tries[state, action]))
    freedom = sum(np.count_nonzero(tables.chance[move]) - 1 for move in tries)
    return bool(surprise < 1.5 * freedom + 8 * np.sqrt(2 * freedom) + 20)


def world_of(supply: Supply, described: Spaces, limit: int) -> Published | None:
    env = supply.first
    both = env.observation_space, env.action_space
    if not all(isinstance(space, spaces.Discrete) and space.start == 0 for space in both):
        return None
    states, actions = int(described.levels[0]), described.actions
    if states * actions > MOST_MOVES or not (tables := tables_of(env.unwrapped, states, actions)):
        return None
    if limit > MAX_EPISODE or tables.to.size * limit > MOST_BACKUPS:
        return None
    with identity.shared_generators_kept(seed=0):
        if not holds(tables, supply, described, limit):
            return None
    world = Published(mark=identity.digest(list(tables)), limit=limit)
    world._tables = tables
    return world
