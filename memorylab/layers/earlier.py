"""What auto had in place of scorer.py before format 7. Runs that were saved then still use it."""

from memorylab.layers import Net, Tensor
from memorylab.layers.tally import Sum


def features(net: Net, seen: Tensor, statistics: int) -> tuple[list[Tensor], list[Tensor]]:
    """As `scorer.features`, but each feature is a tensor [N, A] of its own."""
    notes = []
    if statistics and "last_action" in net.input_shapes:
        taken, learned = net.input("last_action"), statistics - 1
        outcomes = net.split(net.dense("outcome", seen, learned), learned) if learned else []
        terms = net.join(taken, *(taken * outcome for outcome in outcomes))
        sums = net.split(net.remember(Sum(statistics * net.actions, "actions"), terms), statistics)
        share = 2 / (sums[0] + 1)
        notes = [total * share for total in sums]
    per_action = list(notes)
    if net.settings.input_shortcut:
        per_action.append(net.dense("shortcut", net.embed(net.x), net.actions, gain=0.3))
    return notes * (net.actions <= 64), per_action
