"""Our own tasks of the wide suite, as wide_tasks:<Name>-v0.

Each has a `player`, which knows the rules and sees what an agent sees. It is the task's mark.
"""

import itertools
from collections.abc import Generator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

# It is sent (observation, reward), and yields an action. The first observation is its argument.
Player = Generator[int, tuple[Any, float], None]
Outcome = tuple[float, bool]  # a step's reward, and whether it ends the episode


class Task(gymnasium.Env[Any, Any]):
    limit = 100

    def begin(self, rng: np.random.Generator) -> None: ...

    def move(self, action: int, rng: np.random.Generator) -> Outcome:
        raise NotImplementedError

    def observe(self, rng: np.random.Generator) -> Any:
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.time = 0
        self.begin(self.np_random)
        return self.observe(self.np_random), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward, over = self.move(int(action), self.np_random)
        self.time += 1
        return self.observe(self.np_random), float(reward), over, False, {}

    def __init_subclass__(cls) -> None:
        name = cls.__name__
        gymnasium.register(f"{name}-v0", f"{__name__}:{name}", max_episode_steps=cls.limit)


class CodeLock(Task):
    """Giving up at once pays 0.1. Thirteen right keys in a row pay 1, and a wrong one ends it."""

    CODE, GIVE_UP = (2, 0, 1, 1, 0, 2, 1, 0, 0, 2, 2, 1, 0), 3
    observation_space, action_space = spaces.Discrete(len(CODE) + 1), spaces.Discrete(4)

    def begin(self, rng: Any) -> None:
        self.entered = 0

    def move(self, action: int, rng: Any) -> Outcome:
        if action != self.CODE[self.entered]:
            return 0.1 * (action == self.GIVE_UP and not self.time), True
        self.entered += 1
        return (is_open := self.entered == len(self.CODE)), is_open

    def observe(self, rng: Any) -> int:
        return self.entered

    def player(self, seen: Any) -> Player:
        while True:
            seen, _ = yield self.CODE[seen]


class RockSample(Task):
    """Smith and Simmons (2004), 7x7 with 8 rocks, undiscounted.

    Sampling a rock pays 10 if it is good and -10 if not, and leaving by the east pays 10. Checking
    a rock tells which it is, less surely from afar. It sees its place and the latest reading.
    """

    ROCKS = (0, 1), (2, 0), (3, 1), (2, 4), (3, 4), (1, 6), (5, 5), (6, 3)
    MOVES, SAMPLE, SIDE = ((1, 0), (-1, 0), (0, 1), (0, -1)), 4, 7
    observation_space, action_space = spaces.MultiDiscrete([7, 7, 3]), spaces.Discrete(13)

    def begin(self, rng: Any) -> None:
        self.place, self.reading, self.good = (0, 3), 0, list(rng.random(8) < 0.5)

    def move(self, action: int, rng: Any) -> Outcome:
        (x, y), self.reading = self.place, 0
        if action < self.SAMPLE:
            x, y = x + self.MOVES[action][0], y + self.MOVES[action][1]
            self.place = min(max(x, 0), self.SIDE - 1), min(max(y, 0), self.SIDE - 1)
            return 10 * (x == self.SIDE), x == self.SIDE
        if action > self.SAMPLE:
            rock = action - self.SAMPLE - 1
            distance = ((self.ROCKS[rock][0] - x) ** 2 + (self.ROCKS[rock][1] - y) ** 2) ** 0.5
            is_right = rng.random() < (1 + 2 ** (-distance / 20)) / 2
            self.reading = 1 + int(self.good[rock] == is_right)
        elif self.place in self.ROCKS:
            rock = self.ROCKS.index(self.place)
            was_good, self.good[rock] = self.good[rock], False
            return 10 if was_good else -10, False
        return 0, False

    def observe(self, rng: Any) -> Any:
        return np.array([*self.place, self.reading])

    def player(self, seen: Any) -> Player:
        """Checks each rock from on top of it. That is optimal: 50 on average."""
        for rock, (x, y) in enumerate(self.ROCKS):
            while seen[0] != x or seen[1] != y:
                seen, _ = yield int(seen[0] > x) if seen[0] != x else 2 + int(seen[1] > y)
            seen, _ = yield self.SAMPLE + 1 + rock
            if seen[2] == 2:
                seen, _ = yield self.SAMPLE
        while True:
            yield 0


class Bandit(Task):
    """One of two arms pays 9 times in 10, and the other once. Only the rewards tell which."""

    limit = 20
    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def begin(self, rng: Any) -> None:
        self.odds = rng.permutation([0.1, 0.9])

    def move(self, action: int, rng: Any) -> Outcome:
        return rng.random() < self.odds[action], False

    def observe(self, rng: Any) -> Any:
        return np.zeros(1, np.float32)

    def player(self, seen: Any) -> Player:
        evidence = 0  # for arm 1
        while True:
            _, reward = yield (arm := int(evidence > 0))
            evidence += 1 if reward == arm else -1


class LateLookup(Task):
    """Six keys are shown with their values, and then one key. Its value pays 1, 20 steps later."""

    KEYS, VALUES, PAIRS, WAIT = 8, 4, 6, 20
    observation_space = spaces.MultiDiscrete([KEYS + 1, VALUES + 1])  # the last of each is blank
    action_space = spaces.Discrete(VALUES)

    def begin(self, rng: Any) -> None:
        self.keys = rng.permutation(self.KEYS)[: self.PAIRS]
        self.values, self.asked = (
            rng.integers(self.VALUES, size=self.PAIRS),
            rng.integers(self.PAIRS),
        )

    def move(self, action: int, rng: Any) -> Outcome:
        if self.time == self.PAIRS:
            self.is_right = action == self.values[self.asked]
        return (self.is_right, True) if self.time == self.PAIRS + self.WAIT else (0, False)

    def observe(self, rng: Any) -> Any:
        if self.time < self.PAIRS:
            return np.array([self.keys[self.time], self.values[self.time]])
        return np.array(
            [self.keys[self.asked] if self.time == self.PAIRS else self.KEYS, self.VALUES]
        )

    def player(self, seen: Any) -> Player:
        values: dict[int, int] = {}
        while True:
            seen, _ = yield values.setdefault(seen[0], seen[1]) % self.VALUES


class LateCount(Task):
    """Of 24 cards in 4 suits, name the commonest suit when asked. That pays 1, 40 steps later."""

    SUITS, CARDS, WAIT = 4, 24, 40
    observation_space, action_space = spaces.Discrete(SUITS + 2), spaces.Discrete(SUITS)

    def begin(self, rng: Any) -> None:
        self.cards = rng.integers(self.SUITS, size=self.CARDS)

    def move(self, action: int, rng: Any) -> Outcome:
        if self.time == self.CARDS:
            counts = np.bincount(self.cards, minlength=self.SUITS)
            self.is_right = counts[action] == counts.max()
        return (self.is_right, True) if self.time == self.CARDS + self.WAIT else (0, False)

    def observe(self, rng: Any) -> int:
        if self.time < self.CARDS:
            return int(self.cards[self.time])
        return self.SUITS + (self.time > self.CARDS)  # the question, and then blanks

    def player(self, seen: Any) -> Player:
        counts = np.zeros(self.SUITS + 2)
        while True:
            counts[seen] += 1
            seen, _ = yield int(counts[: self.SUITS].argmax())


class Savings(Task):
    """Each day, spend for 0.4 now, or save for 1 on the last day. It sees only noise."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (8,)), spaces.Discrete(2)

    def begin(self, rng: Any) -> None:
        self.saved = 0

    def move(self, action: int, rng: Any) -> Outcome:
        self.saved += action
        over = self.time + 1 == self.limit
        return 0.4 * (1 - action) + self.saved * over, over

    def observe(self, rng: Any) -> Any:
        return rng.standard_normal(8, np.float32)

    def player(self, seen: Any) -> Player:
        while True:
            yield 1


class Harvest(Task):
    """Cutting a crop early pays 40. Left for 150 steps it pays 100, if it is of the good kind.

    The first of its numbers shows the kind, and the rest are noise. Only the first action counts.
    """

    limit = 150
    observation_space, action_space = spaces.Box(-np.inf, np.inf, (8,)), spaces.Discrete(2)

    def begin(self, rng: Any) -> None:
        self.is_good, self.was_cut = rng.random() < 0.5, False

    def move(self, action: int, rng: Any) -> Outcome:
        if not self.time:
            self.was_cut = action == 0
            return 40 * self.was_cut, False
        over = self.time + 1 == self.limit
        return 100 * (over and self.is_good and not self.was_cut), over

    def observe(self, rng: Any) -> Any:
        seen = rng.standard_normal(8, np.float32)
        seen[0] = 0.2 * seen[0] + (1 if self.is_good else -1)
        return seen

    def player(self, seen: Any) -> Player:
        while True:
            yield int(seen[0] > 0)


class Inventory(Task):
    """Order 0, 2, ..., 14 items, which take two days. Demand switches unseen between low and high.

    A day costs 0.5 for each item kept, 3 for each sale lost and 2 for an order. It sees its stock,
    its last sales and the two orders on their way.
    """

    DEMAND, SWITCH, ROOM = (2, 8), 0.05, 60
    observation_space, action_space = spaces.Box(0, 200, (4,)), spaces.Discrete(8)

    def begin(self, rng: Any) -> None:
        self.is_busy, self.stock, self.sold, self.coming = int(rng.integers(2)), 10, 0, (4, 4)

    def move(self, action: int, rng: Any) -> Outcome:
        stock = min(self.stock + self.coming[0], self.ROOM)
        self.coming = self.coming[1], 2 * action
        self.is_busy ^= rng.random() < self.SWITCH
        wanted = rng.poisson(self.DEMAND[self.is_busy])
        self.sold = min(wanted, stock)
        self.stock = stock - self.sold
        return -0.5 * self.stock - 3 * (wanted - self.sold) - 2 * (action > 0), False

    def observe(self, rng: Any) -> Any:
        return np.array([self.stock, self.sold, *self.coming], np.float32)

    def player(self, seen: Any) -> Player:
        """Orders up to a level that follows the recent sales."""
        usual = 5.0
        while True:
            short = 5 + 2.8 * usual - seen[0] - seen[2] - seen[3]
            seen, _ = yield int(min(short / 2 + 0.5, 7)) * bool(short > 3)
            usual += 0.5 * (seen[1] - usual)


class SameShape(Task):
    """A shape, two blank frames, and a shape: are they the same? Each is anywhere in 32x32."""

    DRAWN = (
        "..#.. ..#.. ##### ..#.. ..#..",
        "##### #...# #...# #...# #####",
        "#...# .#.#. ..#.. .#.#. #...#",
        "#.... ##... ###.. ####. #####",
    )
    SHAPES = 255 * (np.array([[list(row) for row in shape.split()] for shape in DRAWN]) == "#")
    SIDE, SECOND = 32, 3
    observation_space = spaces.Box(0, 255, (SIDE, SIDE, 1), np.uint8)
    action_space = spaces.Discrete(2)

    def begin(self, rng: Any) -> None:
        first, self.is_same = rng.integers(4), rng.random() < 0.5
        self.shown = {0: first, self.SECOND: (first + rng.integers(1, 4) * (not self.is_same)) % 4}

    def move(self, action: int, rng: Any) -> Outcome:
        return (action == self.is_same, True) if self.time == self.SECOND else (0, False)

    def observe(self, rng: Any) -> Any:
        image = np.zeros((self.SIDE, self.SIDE, 1), np.uint8)
        if self.time in self.shown:
            x, y = rng.integers(self.SIDE - 4, size=2)
            image[y : y + 5, x : x + 5, 0] = self.SHAPES[self.shown[self.time]]
        return image

    def player(self, seen: Any) -> Player:
        def cropped(image: Any) -> bytes:
            return bytes(image[image.any((1, 2))][:, image.any((0, 2))])

        first = cropped(seen)
        for _ in itertools.count():
            seen, _ = yield int(cropped(seen) == first)
