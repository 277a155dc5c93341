"""The rules of one state: a decision tree over the observation, pruned by what its leaves cost."""

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from core import Array
from memorylab.machines.rules import Condition, Rule

FEW_VALUES = 4  # a number that takes no more whole values is a category, and has no order
MAX_FLAGS = 64  # a discrete number with more values is only compared with thresholds
MAX_LEAVES = 128  # before pruning
ROUNDING_LOSS = 0.005  # the share of a split's stake that rounding its threshold may misplace


class Features:
    """The columns that a tree may split on, for some distinct observations."""

    def __init__(self, x: Array, levels: Array) -> None:
        """`levels` are those of the observation's numbers. A reward may follow them."""
        self.x, self.tests, self.categories = x, list[tuple[int, float | None]](), []
        varying = np.flatnonzero(np.ptp(x, axis=0)).tolist()
        for number in varying:
            values, counts = np.unique(x[:, number], return_counts=True)
            is_few = len(values) <= FEW_VALUES and (values % 1 == 0).all()
            is_discrete = number < len(levels) and levels[number] > 0
            if is_few or (is_discrete and (len(values) <= MAX_FLAGS or len(varying) == 1)):
                # Not the commonest value, since the rare ones read better: "cell 5 = goal".
                self.tests += [(number, v) for v in np.delete(values, counts.argmax()).tolist()]
                self.categories.append(number)
            if not is_few:
                self.tests.append((number, None))
        self.is_one_category = len(varying) == 1 and bool(self.categories)

    def columns(self, rows: Array) -> Array:
        """Thresholds are found among ranks, which float32 keeps apart."""
        x = self.x[rows]
        each = (
            np.unique(x[:, n], return_inverse=True)[1] if value is None else x[:, n] == value
            for n, value in self.tests
        )
        return np.column_stack(list(each)).astype(np.float32)


def rounded(low: float, high: float, x: Array, stake: Array) -> float:
    """A threshold of few digits that splits nearly as one between `low` and `high` does."""
    middle = (low + high) / 2
    for digits in range(1, 18):
        threshold = float(f"{middle:.{digits}g}")
        misplaced = (x <= threshold) != (x <= low)
        if threshold not in (low, high) and stake[misplaced].sum() <= ROUNDING_LOSS * stake.sum():
            return threshold
    return low


def fit(features: Features, symbols: Array, costs: tuple[Array, Array], price: float) -> list[Rule]:
    """`costs` are of each action [symbols, A], and of each next state. A rule costs `price`."""
    x, both = features.x[symbols], np.hstack([c - c.min(1, keepdims=True) for c in costs])
    actions, stake = costs[0].shape[1], both.max(1)

    def leaf(rows: Array) -> tuple[float, list[Rule]]:
        action, to = np.split(both[rows].sum(0), [actions])
        return action.min() + to.min(), [Rule((), int(action.argmin()), int(to.argmin()))]

    every = np.flatnonzero(stake)
    if features.is_one_category and len(every):
        return table(
            features.categories[0], x, {r: leaf(np.array([r]))[1][0] for r in every.tolist()}
        )
    if len(every) < 2 or not features.tests:
        return leaf(every)[1]
    # Each row's costs as shares of its stake: with two actions, this is weighted classification.
    columns, x, both, stake = features.columns(symbols[every]), x[every], both[every], stake[every]
    regressor = DecisionTreeRegressor(max_leaf_nodes=MAX_LEAVES, random_state=0)
    tree = regressor.fit(columns, both / stake[:, None], stake / stake.mean()).tree_

    def pruned(node: int, rows: Array) -> tuple[float, list[Rule]]:
        whole, column = leaf(rows), tree.feature[node]
        if column < 0 or whole[0] <= price:
            return whole
        (number, value), below = (
            features.tests[column],
            columns[rows, column] <= tree.threshold[node],
        )
        children = tree.children_left[node], tree.children_right[node]
        low, high = (
            pruned(*pair) for pair in zip(children, (rows[below], rows[~below]), strict=True)
        )
        if (cost := low[0] + high[0] + price) >= whole[0]:
            return whole
        if value is not None:
            return cost, branch(Condition(number, "in", (value,)), high[1], low[1])
        own = x[rows, number]
        threshold = (rounded(own[below].max(), own[~below].min(), own, stake[rows]),)
        if len(high[1]) < len(low[1]):  # the shorter branch goes first, as its rules get longer
            return cost, branch(Condition(number, ">", threshold), high[1], low[1])
        return cost, branch(Condition(number, "<=", threshold), low[1], high[1])

    return pruned(0, np.arange(len(x)))[1]


def branch(condition: Condition, if_so: list[Rule], if_not: list[Rule]) -> list[Rule]:
    """Since the first match counts, later rules need not say that the condition fails."""

    def narrowed(rule: Rule) -> Rule:
        is_implied = any(inner[:2] == condition[:2] for inner in rule.conditions)
        return rule if is_implied else rule._replace(conditions=(condition, *rule.conditions))

    return [*map(narrowed, if_so), *if_not]


def table(number: int, x: Array, decided: dict[int, Rule]) -> list[Rule]:
    """A rule for each decision, with the values that lead to it."""
    values: dict[Rule, list[float]] = {}
    for row in sorted(decided, key=lambda row: x[row, number]):
        values.setdefault(decided[row], []).append(float(x[row, number]))
    return [
        rule._replace(conditions=(Condition(number, "in", tuple(values[rule])),))
        for rule in sorted(values, key=lambda rule: len(values[rule]))
    ]
