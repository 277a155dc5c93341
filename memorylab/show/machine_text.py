"""A state machine in the task's own words: as lines of text, and as the source of machine.py."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from memorylab.machines.meanings import Usage
from memorylab.machines.rules import Condition, Machine, Rule
from memorylab.tasks.names import Name
from memorylab.tasks.spaces import Spaces

SOURCE = '''"""A finite-state machine, made by MemoryLab. It needs only Python.

Call `reset` before each episode, and `act` once for each observation.
"""

{about}

# For each state, its rules: (condition, action, next state). The first that holds is followed.
TABLE = {{
{table}
}}


def flat(value):
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, (list, tuple)):
        return [number for each in value for number in flat(each)]
    return [value]


class Machine:
    def __init__(self):
        self.reset()

    def reset(self):
        self.state = 0

    def act(self, observation, action_mask=None, *, reward=None):
{reading}
        for condition, action, next_state in TABLE[self.state]:
            if condition(x):
                break
        self.state = next_state
{masking}        return action
'''
NEEDS_REWARD = """        if reward is None:
            raise ValueError("this machine reads its rewards: give reward=, which is 0 at first")
"""
MASKING = """        if action_mask is not None:  # a flag for each of ACTIONS
            legal = [each for each, flag in zip(ACTIONS, flat(action_mask)) if flag]
            action = action if action in legal or not legal else legal[0]
"""


def one_line(text: str) -> str:
    """So that a user's words cannot end a comment, or move a terminal's cursor."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def number(value: float) -> str:
    return repr(int(value) if value % 1 == 0 else float(value))


class Worded(NamedTuple):
    machine: Machine
    usage: Usage
    names: Sequence[Name]  # of the numbers that it reads
    actions: Sequence[str]

    def condition(self, condition: Condition) -> str:
        name = self.names[condition.number]
        if condition.relation != "in":
            return f"{name.text} {condition.relation.replace('<=', '≤')} {condition.values[0]:.12g}"
        values = ", ".join(map(name.of, condition.values))
        # Where an observation is one number with words for its values, those say it all.
        return values if len(self.names) == 1 and name.values else f"{name.text} = {values}"

    def when(self, state: int, rule: Rule) -> str:
        conditions = " and ".join(map(self.condition, rule.conditions))
        return one_line(conditions or "else") if len(self.machine[state]) > 1 else "always"

    def action(self, rule: Rule) -> str:
        name = one_line(self.actions[rule.action])
        return name if any(map(str.isalpha, name)) else f"action {name}"

    def meanings(self, state: int) -> list[str]:
        return [*map(one_line, self.usage.meanings[state])]

    def ends(self, state: int, index: int) -> bool:
        return (state, index) in self.usage.endings

    def heading(self, state: int) -> str:
        return ", ".join(["the start"] * (state == 0) + self.meanings(state))

    def rule(self, state: int, index: int) -> str:
        rule = self.machine[state][index]
        then = f", then state {rule.to}" * (rule.to != state)
        return f"{self.when(state, rule)} → {self.action(rule)}" + (
            ", the end" if self.ends(state, index) else then
        )

    def lines(self) -> list[str]:
        lines = []
        for state, rules in enumerate(self.machine):
            lines.append(f"state {state}: {self.heading(state)}".removesuffix(": "))
            lines += [f"  {self.rule(state, index)}" for index in range(len(rules))]
        return lines


def expression(rule: Rule) -> str:
    def of(at: int, relation: str, values: tuple[float, ...]) -> str:
        if len(values) > 1:
            return f"x[{at}] in ({', '.join(map(number, values))})"
        return f"x[{at}] {relation.replace('in', '==')} {number(values[0])}"

    return " and ".join(itertools.starmap(of, rule.conditions)) or "True"


def source(
    worded: Worded, spaces: Spaces, about: Sequence[str], needs_rewards: bool, has_masks: bool
) -> str:
    table = []
    for state, rules in enumerate(worded.machine):
        table.append(f"    {state}: [  # {worded.heading(state)}".removesuffix("  # "))
        for index, rule in enumerate(rules):
            # The last rule also takes whatever no episode showed.
            test = expression(rule) if index + 1 < len(rules) else "True"
            row = f"(lambda x: {test}, {spaces.choices[rule.action]!r}, {rule.to}),"
            table.append(f"        {row}  # {worded.rule(state, index)}")
        table.append("    ],")
    parts = [f"observation{part.place}" for part in spaces.parts] + ["reward"] * needs_rewards
    comments = "\n".join(f"# {one_line(line)}" for line in about)
    return SOURCE.format(
        about=comments + f"\n\nACTIONS = {spaces.choices!r}" * has_masks,
        table="\n".join(table),
        reading=NEEDS_REWARD * needs_rewards + f"        x = flat([{', '.join(parts)}])",
        masking=MASKING * has_masks,
    )
