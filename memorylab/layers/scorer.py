"""Features of each action, for a scorer that all actions share: `per_action` in `Net.head`.

A dense layer must learn about each cell of a board, or each arm of a bandit, anew. A shared scorer
learns about all of them from any one.
"""

import math

from memorylab.layers import Net, Tensor
from memorylab.layers.tally import Sum

MAX_ENTRY = 16  # numbers about one action, in an observation
MAX_RECALLED = 192  # more statistics would be most of what the dense layers read
MIN_SIDE, MAX_CELLS = 4, 256  # of a board
FILTERS = 8, 8


def features(net: Net, seen: Tensor, statistics: int) -> tuple[list[Tensor], list[Tensor]]:
    """What the dense layers should read, and each action's features [N, A * C].

    `seen` are the features of the present input, which tell what came of the last action.
    """
    if not (statistics and "last_action" in net.input_shapes):
        return [], []
    taken, entries = net.input("last_action"), entries_of(net)  # one-hot [N, A]; each [N, A * C]
    chosen = [net.vecmat(taken, each) for each in entries]  # as the card that it turned over
    learned = [net.dense("outcome", seen, statistics - 1)] if statistics > 1 else []
    notes = outcomes_by_action(net, taken, learned + chosen)  # [N, A, C]
    found = net.join(notes, *(by_action(net, each) for each in entries))
    if board := board_of(net):
        found = net.join(found, neighbourhoods(net, found, board))
    notes = net.flatten(notes)
    return chosen + [notes] * (notes.shape[-1] <= MAX_RECALLED), [net.flatten(found)]


def by_action(net: Net, x: Tensor) -> Tensor:
    return net.reshape(x, net.actions, math.prod(x.shape[1:]) // net.actions)


def observation_shapes(net: Net) -> dict[str, tuple[int, ...]]:
    return {name: it for name, it in net.input_shapes.items() if name.startswith("observation")}


def entries_of(net: Net) -> list[Tensor]:
    """The parts of an observation that have an entry for each action, in a list or on a board."""
    return [
        net.input(name)
        for name, shape in observation_shapes(net).items()
        if net.actions in (math.prod(shape[:2]), math.prod(shape[:-1]))
        and math.prod(shape) <= MAX_ENTRY * net.actions
    ]


def outcomes_by_action(net: Net, taken: Tensor, outcomes: list[Tensor]) -> Tensor:
    """Sums over the n times that this episode took each action, divided by (n + 1) / 2.

    The first is a sum of 1, so it tells what has been tried.
    """
    terms = [taken, net.outer(taken, net.join(*outcomes))] if outcomes else [taken]
    width = sum(term.shape[-1] for term in terms)
    sums, actions = net.remember(Sum(width, "actions"), net.join(*terms)), net.actions
    parts = [sums[:, :actions], sums[:, actions:]] if outcomes else [sums]
    share = by_action(net, 2 / (parts[0] + 1))
    return net.join(*(by_action(net, part) for part in parts)) * share


def board_of(net: Net) -> tuple[int, ...]:
    """Its height and width, if each action is one of its cells."""
    for sides in net.blueprint.layout.action_levels, *observation_shapes(net).values():
        is_board = len(sides) > 1 and math.prod(sides[:2]) == net.actions <= MAX_CELLS
        if is_board and min(sides[:2]) >= MIN_SIDE:
            return sides[:2]
    return ()


def neighbourhoods(net: Net, found: Tensor, board: tuple[int, ...]) -> Tensor:
    """Convolutions over the cells. A channel of ones tells them from the margin."""
    ones = by_action(net, 0 * net.input("last_action") + 1)
    image = net.reshape(net.join(found, ones), *board, found.shape[-1] + 1)
    for layer, filters in enumerate(FILTERS):
        image = net.relu(net.convolve(f"board{layer}", image, filters, size=3, margin=1))
    return by_action(net, image)
