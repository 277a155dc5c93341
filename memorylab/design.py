"""Puts an agent together: its algorithm, its encoder, its memory, and their settings."""

import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from memorylab import catalog
from core import Agent, Settings
from memorylab.layers import Encoder, MemoryPart
from memorylab.settings import GradientSettings, LayerSettings, MemorySettings, config
from memorylab.settings.errors import Mistake, choose
from memorylab.tasks.inputs import Inputs
from memorylab.tasks.problem import Problem
from memorylab.tasks.spaces import Spaces


class Kind(str):
    """What a preset is told: "table", "network", "recurrent", "continuous" or "search"."""

    is_table: bool
    is_q_network: bool
    remembers: bool
    on_policy: bool


class Design(NamedTuple):
    algorithm: type[Agent]
    memory: MemoryPart | None
    memory_name: str | None
    Settings: type[Any]

    @property
    def kind(self) -> Kind:
        remembers, name = issubclass(self.Settings, MemorySettings), self.algorithm.kind
        kind = Kind("recurrent" if remembers and name == "network" else name)
        kind.is_table, kind.is_q_network = name == "table", name == "network"
        kind.remembers, kind.on_policy = remembers, self.algorithm.on_policy
        return kind

    def defaults(self, task: Problem) -> dict[str, Any]:
        """The memory's, and then the algorithm's."""
        own = beside(self.memory, "defaults")
        found = (own(task) if own else {}) | self.algorithm.defaults(task, self.kind.remembers)
        if task.spaces.images and issubclass(self.Settings, GradientSettings):
            found = {"encoder": "conv"} | found
        return applicable(self.Settings, found)

    def restore(self, saved: Mapping[str, Any], folder: Path) -> Any:
        """A saved run's settings. It may hold some that its agent never read."""
        values = applicable(self.Settings, {**saved, "memory": self.memory_name})
        return config.restore(self.Settings, values, folder)

    def make(self, settings: Any, spaces: Spaces, horizon: int, seed: int) -> Agent:
        parts: Any = {"memory": self.memory} if self.memory else {}
        inputs = Inputs(
            spaces, settings, horizon, catalog.encoder(getattr(settings, "encoder", None))
        )
        return self.algorithm(settings, inputs, np.random.default_rng([seed, 0]), **parts)


def beside(part: MemoryPart | Encoder | None, name: str) -> Any:
    """A part's file may also have its own `Settings`, and a memory's its `defaults(task)`."""
    return part and getattr(sys.modules.get(part.__module__), name, None)


@cache
def combined(*parts: type[Settings]) -> type[Settings]:
    """A class with the settings of all. Where two have a key, the first decides."""
    needed = [a for a in dict.fromkeys(parts) if not any(a in b.__mro__[1:] for b in parts)]
    return needed[0] if len(needed) == 1 else type("Settings", tuple(needed), {})


def usual_memory(algorithm: type[Agent]) -> tuple[MemoryPart | None, str | None]:
    memory = getattr(algorithm, "default_memory", None)
    return memory, memory and memory.__module__.removeprefix("agt_")


def design_of(agent: str, given: Mapping[str, Any]) -> Design:
    """The setting `memory`, if it is among those given, names the agt_*.py with that function."""
    algorithm = catalog.agent_class(agent)
    memory, usual = usual_memory(algorithm)
    if not issubclass(algorithm.Settings, LayerSettings):
        return Design(algorithm, None, None, algorithm.Settings)
    of_encoder = beside(catalog.encoder(given.get("encoder")), "Settings") or LayerSettings
    own = combined(algorithm.Settings, of_encoder)
    if (name := given.get("memory", usual)) is None:
        return Design(algorithm, None, None, own)
    if name != usual:
        name = choose("memory", str(name), catalog.agent_names())
        if not callable(memory := getattr(catalog.module(f"agt_{name}"), "memory", None)):
            raise Mistake(
                f"agt_{name}.py has no function memory(net, features, x): write one as in "
                f"agt_gru.py, or choose from {', '.join(catalog.MEMORIES)}"
            )
    parts: Any = own, beside(memory, "Settings") or MemorySettings, MemorySettings
    return Design(algorithm, memory, name, combined(*parts))


@cache
def our_keys() -> set[str]:
    """The settings of all the agents that ship with MemoryLab."""
    return {key for agent in catalog.AGENTS for key in design_of(agent, {}).Settings.model_fields}


def applicable(model: type[Settings], values: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that only other agents have. A key that no agent has stays, to be refused."""
    return {k: v for k, v in values.items() if k in model.model_fields or k not in our_keys()}
