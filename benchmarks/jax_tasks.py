"""The compared tasks in JAX, with gymnax's interface: the fastest form that Memorax can take."""

from typing import Any

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments.spaces import Discrete

State = dict[str, Any]


class Task:
    """A subclass writes `start`, `move` and `observe`, for one copy."""

    actions: int
    horizon: int

    def start(self, key: Any) -> State:
        raise NotImplementedError

    def move(self, state: State, action: Any) -> tuple[State, Any, Any]:
        raise NotImplementedError

    def observe(self, state: State) -> Any:
        raise NotImplementedError

    def action_space(self, params: None) -> Discrete:
        return Discrete(self.actions)

    def reset(self, key: Any, params: None) -> tuple[Any, State]:
        state = self.start(key) | {"time": jnp.int32(0)}
        return self.observe(state).astype(float), state

    def step(self, key: Any, state: State, action: Any, params: None) -> tuple[Any, ...]:
        moved, reward, ended = self.move(state, action)
        moved = moved | {"time": state["time"] + 1}
        ended = ended | (moved["time"] == self.horizon)
        fresh = self.reset(key, params)[1]
        state = jax.tree.map(lambda new, old: jnp.where(ended, new, old), fresh, moved)
        return self.observe(state).astype(float), state, jnp.float32(reward), ended, {}


class RepeatPrevious(Task):
    """POPGym's: name the suit of the card k - 1 before the one in sight."""

    actions = 4

    def __init__(self, decks: int, k: int) -> None:
        self.cards, self.k, self.horizon = 52 * decks, k, 52 * decks - 1
        # Shuffling at every step, in case it ends an episode, would be most of the work.
        suits = np.tile(np.arange(self.cards, dtype=np.int8) % 4, (50_000, 1))
        self.decks = jnp.array(np.random.default_rng(0).permuted(suits, axis=1))

    def start(self, key: Any) -> State:
        return {"deck": jax.random.randint(key, (), 0, len(self.decks))}

    def move(self, state: State, action: Any) -> tuple[State, Any, Any]:
        asked = state["time"] + 1 - self.k
        sign = jnp.where(action == self.decks[state["deck"], asked], 1, -1)
        return state, sign * (asked >= 0) / (self.cards - self.k), False

    def observe(self, state: State) -> Any:
        return jax.nn.one_hot(self.decks[state["deck"], state["time"]], 4)


class Corridor(Task):
    """L8g34567."""

    actions, horizon = 2, 8

    def start(self, key: Any) -> State:
        return {"goal": jax.random.randint(key, (), 3, 8)}

    def move(self, state: State, action: Any) -> tuple[State, Any, Any]:
        return state, (action == 0) & (state["time"] == state["goal"]), action == 0

    def observe(self, state: State) -> Any:
        goal = 3 * jax.nn.one_hot(state["goal"], 8) * (state["time"] == 0)
        return jax.nn.one_hot(state["time"], 8) + goal


class Chain(Task):
    """chain100."""

    actions, horizon = 2, 101

    def start(self, key: Any) -> State:
        return {"bit": jax.random.randint(key, (), 0, 2)}

    def move(self, state: State, action: Any) -> tuple[State, Any, Any]:
        return state, jnp.where(action == state["bit"], 1, -1) * (state["time"] == 100), False

    def observe(self, state: State) -> Any:
        clock = jnp.maximum(state["time"] - 1, 0)
        return jnp.array([1 - clock / 100, 0, (2 * state["bit"] - 1) * (clock == 0)])


class Ruin(Task):
    """ruin_2swamp, on layouts that were drawn beforehand: 9x9 cells, flat, with their border."""

    actions, horizon = 3, 20
    HOME = 40

    def __init__(self, layouts: str) -> None:
        with np.load(layouts) as drawn:
            self.walls, self.goals, self.offsets = (
                jnp.array(drawn[name]) for name in ("walls", "goals", "offsets")
            )

    def start(self, key: Any) -> State:
        layout = jax.random.randint(key, (), 0, len(self.walls))
        return {"layout": layout, "place": self.HOME, "heading": 0, "visited": -1}

    def move(self, state: State, action: Any) -> tuple[State, Any, Any]:
        layout, forward = state["layout"], action == 0
        ahead = state["place"] + self.offsets[state["heading"], 1, 2]
        bump = forward & self.walls[layout, ahead]
        found = forward & self.goals[layout, ahead] & (ahead != state["visited"])
        place = jnp.where(forward & ~bump, ahead, state["place"])
        heading = (state["heading"] + jnp.array([0, -1, 1])[action]) % 4
        moved = {
            "layout": layout,
            "place": jnp.where(found, self.HOME, place),
            "heading": jnp.where(found, 0, heading),
            "visited": jnp.where(found, ahead, state["visited"]),
        }
        reward = jnp.where(found, 1, jnp.where(bump, -0.2, -0.1))
        late = state["time"] + 1 == self.horizon
        return moved, jnp.where(late, -0.2, reward), found & (state["visited"] >= 0)

    def observe(self, state: State) -> Any:
        places = state["place"] + self.offsets[state["heading"]]
        squares = [cells[state["layout"], places] for cells in (self.goals, self.walls)]
        return jnp.concatenate(squares, 1).ravel()


class CartPole:
    """gymnax's. Memorax takes one flag for both kinds of ending."""

    def __init__(self) -> None:
        self.env, self.params = gymnax.make("CartPole-v1")
        self.reset, self.action_space = self.env.reset, self.env.action_space

    def step(self, *given: Any) -> tuple[Any, ...]:
        seen, state, reward, terminated, truncated, _ = self.env.step(*given)
        return seen, state, reward, terminated | truncated, {}


def make(name: str) -> tuple[Any, Any, int]:
    """The task, its parameters and its longest episode."""
    if name == "CartPole-v1":
        env = CartPole()
        return env, env.params, 500
    task: Task = {
        "RepeatPreviousEasy": lambda: RepeatPrevious(1, 4),
        "L8g34567": Corridor,
        "chain100": Chain,
        "ruin_2swamp": lambda: Ruin("layouts.npz"),
    }[name]()
    return task, None, task.horizon
