"""Episodes of a run's agent, as arrays."""

from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from core import Agent, Array, State, take
from memorylab.acting.policies import best_player, has_q_values
from memorylab.acting.rollout import Rollout
from memorylab.grading import episodes as playing
from memorylab.grading.probe.facts import Gatherer
from memorylab.settings.errors import Mistake
from memorylab.tasks.names import Given, names_of
from memorylab.tasks.problem import EvalSet, FactFunction
from memorylab.training.run import Run

MAX_NUMBERS = 200_000_000
DEFAULT_EPISODES, DEFAULT_STEPS = 100, 50_000  # whichever is less


def memories_of(agent: Agent, memory: Array) -> State:
    if not hasattr(agent, "model"):
        return {"memory": memory} if agent.memory_size else {}
    return {
        name: memory[:, part.columns] + part.first
        for name, part in agent.model.sketch.parts.items()
    }


def record(
    run: Run, episodes: int | None, seed: int, names: Given, facts: FactFunction | None
) -> dict[str, Any]:
    problem, agent, spaces = run.problem, run.agent, run.problem.spaces
    named, length = names_of(problem, names), max(run.episode_length, 1)
    episodes = episodes or int(np.clip(DEFAULT_STEPS // length, 1, DEFAULT_EPISODES))
    if episodes * length * (agent.memory_size + len(named) + spaces.actions) > MAX_NUMBERS:
        raise Mistake(
            f"{episodes:,} episodes are over the limit of {MAX_NUMBERS:,} numbers: ask for fewer"
        )
    before, infos = Gatherer(facts), Gatherer()

    def read(rollout: Rollout, rows: Array) -> State:
        if facts or problem.env:
            before.add(rollout, rows)
        seen = rollout.envs.observe(rows)[0]
        found = {
            "observation": seen + spaces.lowest if spaces.lowest.any() else seen,
            "action": np.array(spaces.for_task(rollout.action[rows])),
            "memory": rollout.memory[rows],
        }
        if rollout.q is not None:
            kind = "value" if spaces.ranges or not has_q_values(agent) else "q_values"
            found[kind] = rollout.q[rows]
        return found

    def read_info(rollout: Rollout, rows: Array) -> None:
        if not problem.env:
            infos.add(rollout, rows)

    eval_set = EvalSet(episodes, "test", seed, repeated=True)
    with threadpool_limits(1):
        table = playing.table(problem, agent, best_player(agent), eval_set, read, read_info)
    order = np.lexsort((table["step"], table["episode"]))
    order = order[table["episode"][order] < episodes]  # listed starts come in whole rounds
    found: dict[str, Any] = take(table, order)
    for key, gatherer in ("facts", before), ("info", infos):
        found[key] = {name: fact.filled()[order] for name, fact in gatherer.facts().items()}
    found["memory"] = memories_of(agent, found["memory"])
    return found | {"names": [name.text for name in named]}
