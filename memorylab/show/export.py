"""X: a static folder with the agent, a record of its world, and a page that plays both."""

from pathlib import Path
from typing import Any

import numpy as np

from core import Array
from memorylab.layers import tfjs_net
from memorylab.settings.errors import Mistake
from memorylab.show import drawing, verdict
from memorylab.show.page_world import as_json, sample_world
from memorylab.table import TableAgent
from memorylab.tasks.spaces import Spaces
from memorylab.tasks.states import fingerprints
from memorylab.tasks.world_task import WorldTask
from memorylab.training import outputs
from memorylab.training.run import Run

PAGE = Path(__file__).with_name("web")
TABLE_BYTES = 1_200_000
MAX_TABLE_NUMBERS = 10_000_000  # a browser reads the whole table at once


def table_of(agent: TableAgent, reachable: Array | None) -> tuple[bytes, bool]:
    """Q-values by input, and whether a large table was cut to the rows that the page can reach."""
    inputs, used = agent.inputs, slice(1, len(agent.index) + 1)
    rows, q = agent.known[used], agent.q[used]
    cut = reachable is not None and 2 * rows.size + 20 * q.size > TABLE_BYTES
    if cut and reachable is not None:
        newest = rows[:, inputs.newest]
        wanted, pieces = fingerprints(reachable), np.array_split(newest, 1 + newest.nbytes // 2**24)
        keep = np.concatenate([np.isin(fingerprints(piece), wanted) for piece in pieces])
        rows, q = rows[keep], q[keep]
    if rows.size + q.size > MAX_TABLE_NUMBERS:
        raise Mistake(
            f"this table has {rows.size + q.size:,} numbers, and the limit for X is "
            f"{MAX_TABLE_NUMBERS:,}: use it from Python with memorylab.load, or learn with qnet"
        )
    return as_json({"inputs": rows, "q": q}), cut


def about_actions(spaces: Spaces) -> dict[str, Any]:
    if not spaces.ranges:
        return {"actionValues": spaces.choices}
    box = {"shape": spaces.action_shape, "dtype": spaces.action_dtype, "bins": spaces.bins}
    note = (
        "For each number of an action in turn, the model gives a Q-value for each of `bins` "
        "values, evenly spaced from low to high. A last action is the index of each number's bin."
        if spaces.bins
        else "The model gives the numbers of an action. Round them if dtype is a whole number. "
        "A last action is those numbers, from -1 at low to 1 at high."
    )
    return {"box": box | {"low": spaces.ranges.low, "high": spaces.ranges.high, "note": note}}


def output_of(run: Run) -> str:
    return "action" if run.problem.spaces.continuous else getattr(run.agent, "output", "q_values")


def about(run: Run) -> dict[str, Any]:
    """What the page, or any other caller of the model, needs to know."""
    inputs, settings, needs_rewards = run.agent.inputs, run.settings, run.agent.needs_rewards
    return {
        "note": (
            "An input is the last `window` observations, oldest first, each flattened in the order "
            "of `observation`, with discrete numbers counted from `lowest`; then the last reward, "
            "if `lastReward`; then the index of the last action, if `lastAction`. "
            "Before an episode, numbers are 0, or -1 where discrete. "
            "A model takes number i one-hot over levels[i] (-1 is all zeros), or as it is where "
            "levels[i] is 0. Before those comes a number for each [i, value] in `flags`: 1 if "
            "number i has that value, else 0. "
            "With a memory it takes and returns that too: start it at zeros. "
            "A table is looked up by the input itself, and is `initialQ` where it has no row."
        ),
        **run.names._asdict(),
        "title": run.title,
        "steps": run.steps,
        "initialQ": getattr(settings, "initial_q", 0),
        "model": "table.json" if isinstance(run.agent, TableAgent) else "model.json",
        "observation": [part.model_dump() for part in inputs.spaces.parts],
        "window": settings.window,
        "lastAction": settings.last_action,
        "lastReward": needs_rewards,
        "levels": np.delete(inputs.levels, range(inputs.size)[inputs.rewarded][needs_rewards:]),
        "flags": inputs.flags,
        "memory": run.agent.memory_size,
        "actions": run.problem.action_names,
        "output": output_of(run),
        **about_actions(inputs.spaces),
        "actionRepeat": settings.action_repeat,
        "arrows": run.problem.env.arrows if run.problem.env else {},
        "horizon": run.problem.horizon,
        "style": drawing.STYLE,
    }


def write(
    run: Run, folder: Path, seed: int, library: Path | None, managed: bool = False
) -> tuple[list[Path], str]:
    """The files written, and what the user should know about them."""
    agent: Any = run.agent
    if not (hasattr(agent, "model") or isinstance(agent, TableAgent)):
        raise Mistake(f"X exports networks and tables, and {run.names.agent} is neither")
    if library and not library.is_file():
        raise Mistake(f"--library {library} is not a file: give the path of a tf.min.js")
    sample = sample_world(run.problem, seed) if isinstance(run.problem, WorldTask) else None
    metadata, files, note = about(run), dict[str, bytes](), ""
    if not isinstance(agent, TableAgent):
        blueprint, weights = agent.model.exported(agent.get_weights())
        model, files[tfjs_net.WEIGHTS_FILE] = tfjs_net.convert(
            blueprint, weights, agent.memory_size, metadata["output"], agent.needs_rewards
        )
        files["model.json"] = as_json(model)
    else:
        files["table.json"], cut = table_of(agent, sample and sample[1])
        note = "The table is large, so only the rows that the page can reach are in it.\n" * cut
    if sample:
        words = run.problem.world.env.words()._asdict()
        metadata["words"] = words | {"standing": verdict.for_a_visitor(run.test())}
        files |= {"world.json": sample[0]} | {
            file.name: file.read_bytes() for file in sorted(PAGE.iterdir())
        }
    else:
        why = "is too large to record" if run.problem.env else "runs only in Python"
        note += f"There is no page, as the task {why}. agent.json describes the inputs."
    if library:
        files["tf.min.js"] = library.read_bytes()
        metadata["library"] = "tf.min.js"
    files["agent.json"] = as_json(metadata)

    optional = {"world.json", "tf.min.js", "model.json", "table.json", tfjs_net.WEIGHTS_FILE}
    optional |= {file.name for file in PAGE.iterdir()}
    return outputs.write(folder, files, managed, outdated=optional), note
