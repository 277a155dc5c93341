"""X: a static folder with the agent, a record of its world, and a page that plays both."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from core import Array, apply_rules, count, take
from memorylab.deep.networked import Networked
from memorylab.grading.beliefs import Graph, TooLarge, explore
from memorylab.layers import tfjs_net
from memorylab.settings.errors import Mistake
from memorylab.show import drawing
from memorylab.table import TableAgent
from memorylab.tasks import chance
from memorylab.tasks.problem import Exam
from memorylab.tasks.spaces import Spaces
from memorylab.tasks.states import fingerprints, join, state_fingerprints
from memorylab.tasks.world_task import WorldTask, exam_starts
from memorylab.training import storage
from memorylab.training.run import Run

PAGE = Path(__file__).with_name("web")
WORLD_BYTES = 1_500_000
TABLE_BYTES = 1_200_000
MOST_TABLE_NUMBERS = 10_000_000  # a browser reads the whole table at once
MOST_NODES = 40_000
MOST_LAYOUTS = 200


def as_json(content: Any) -> bytes:
    return json.dumps(content, separators=(",", ":"), default=np.ndarray.tolist).encode()


def record(world: WorldTask, graph: Graph) -> dict[str, Any]:
    """A graph of single states as tables, so that the page needs none of the world's rules."""
    env, pool = world.env, dict[bytes, int]()

    def pooled(part: Any) -> int:
        """States share most of their looks, so each distinct piece is written once."""
        return pool.setdefault(as_json(part), len(pool))

    # The graph drops the state in which an episode ends, but the page shows it.
    node, action = np.divmod(np.arange(graph.expanded * graph.actions), graph.actions)
    move, luck, odds = chance.outcomes(env, take(graph.states, node), action)
    after, reward, ended = apply_rules(env, take(graph.states, node[move]), action[move], luck)
    keys, known = state_fingerprints(after), state_fingerprints(graph.states)
    order = np.argsort(known)
    child = order.take(np.searchsorted(known[order], keys), mode="clip")
    _, distinct, which = np.unique(keys[ended], return_index=True, return_inverse=True)
    states = join([graph.states, take(take(after, ended), distinct)])
    child[ended], final = graph.size + which, env.deadline_reward(after)

    seen = env.observe(states)
    _, samples, look = np.unique(fingerprints(seen), return_index=True, return_inverse=True)
    pictures = [[*map(pooled, env.picture(take(states, node)))] for node in range(len(seen))]
    views = [[*map(pooled, env.view(seen[sample]))] for sample in samples]
    observations = world.flatten(seen[samples])
    digits = observations.dtype.kind == "i" and 0 <= observations.min() <= observations.max() <= 9
    rewards, finals = (
        None if paid is None else [*map(pooled, np.broadcast_to(paid, len(move)).tolist())]
        for paid in (reward, final)
    )
    listed = env.starts()
    whole = listed is not None and count(listed) == len(graph.roots)
    # With chance a move has several outcomes, which follow each other in `next` and the rewards.
    firsts = np.searchsorted(move, range(len(node) + 1))
    return {
        **({} if luck is None else {"firstOutcome": firsts, "chances": odds.round(7)}),
        "startChances": env.start_chances() if whole else None,
        "starts": graph.roots,
        "next": child,
        "firstEnding": graph.size,
        "rewards": rewards,
        "deadlineRewards": finals,
        "pictures": pictures,
        "look": look,
        "views": views,
        "observations": ["".join(map(str, row)) for row in observations.tolist()]
        if digits
        else observations,
        "pieces": {piece: graph.states[piece][graph.roots] for piece in env.pieces},
        "pool": [json.loads(part) for part in pool],
    }


def sample_world(world: WorldTask, seed: int) -> tuple[bytes, Array] | None:
    """The record of all starts, or of as many as fit; and the observations that occur in it."""
    starts = exam_starts(world.env, Exam(MOST_LAYOUTS, "test", seed))
    order = np.random.default_rng(seed).permutation(count(starts))
    n = len(order)
    while n:
        try:
            graph = explore(world.env, take(starts, np.sort(order[:n])), True, MOST_NODES)
        except TooLarge:
            n //= 2
            continue
        text = as_json(record(world, graph))
        if len(text) <= WORLD_BYTES or n == 1:
            return text, world.flatten(world.env.observe(graph.states))
        n = max(1, int(0.9 * n * WORLD_BYTES / len(text)))
    return None


def table_of(agent: TableAgent, met: Array | None) -> tuple[bytes, bool]:
    """Q-values by input, and whether a large table was cut to the rows that the page can meet."""
    inputs, used = agent.inputs, slice(1, len(agent.index) + 1)
    rows, q = agent.known[used], agent.q[used]
    cut = met is not None and 2 * rows.size + 20 * q.size > TABLE_BYTES
    if cut and met is not None:
        newest = rows[:, inputs.windowed - inputs.observed : inputs.windowed]
        wanted, pieces = fingerprints(met), np.array_split(newest, 1 + newest.nbytes // 2**24)
        keep = np.concatenate([np.isin(fingerprints(piece), wanted) for piece in pieces])
        rows, q = rows[keep], q[keep]
    if rows.size + q.size > MOST_TABLE_NUMBERS:
        raise Mistake(
            f"this table has {rows.size + q.size:,} numbers, and the limit for X is "
            f"{MOST_TABLE_NUMBERS:,}: use it from Python with memorylab.load, or learn with qnet"
        )
    return as_json({"inputs": rows, "q": q}), cut


def about_actions(spaces: Spaces) -> dict[str, Any]:
    if not spaces.ranges:
        return {"actionValues": spaces.choices}
    box = {"shape": spaces.action_shape, "dtype": spaces.action_dtype, "bins": spaces.bins}
    note = (
        "For each number of an action in turn, the model gives a Q-value for each of `bins` "
        "values, evenly spread from low to high. A last action is the index of each number's bin."
        if spaces.bins
        else "The model gives the numbers of an action. Round them if dtype is a whole number. "
        "A last action is those numbers, from -1 at low to 1 at high."
    )
    return {"box": box | {"low": spaces.ranges.low, "high": spaces.ranges.high, "note": note}}


def about(run: Run) -> dict[str, Any]:
    """What the page, or any other caller of the model, needs to know."""
    inputs, settings = run.agent.inputs, run.settings
    return {
        "note": (
            "An input is the last `window` observations, oldest first, each flattened in the order "
            "of `observation`, with discrete numbers counted from `lowest`; then the index of the "
            "last action, if `lastAction`. Before an episode, numbers are 0, or -1 where discrete. "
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
        "model": "model.json" if isinstance(run.agent, Networked) else "table.json",
        "observation": [part.model_dump() for part in inputs.spaces.parts],
        "window": settings.window,
        "lastAction": settings.last_action,
        "levels": inputs.levels,
        "flags": inputs.flags,
        "memory": run.agent.memory_size,
        "actions": run.problem.action_names,
        "output": getattr(run.agent, "output", "q_values"),
        **about_actions(inputs.spaces),
        "actionRepeat": settings.action_repeat,
        "arrows": run.problem.env.arrows if run.problem.env else {},
        "horizon": run.problem.horizon,
        "style": drawing.STYLE,
    }


def write(run: Run, folder: Path, seed: int, library: Path | None) -> tuple[list[Path], str]:
    """The files written, and what the user should know about them."""
    agent = run.agent
    if not isinstance(agent, Networked | TableAgent):
        raise Mistake(f"X exports networks and tables, and {run.names.agent} is neither")
    if library and not library.is_file():
        raise Mistake(f"--library {library} is not a file: give the path of a tf.min.js")
    sample = sample_world(run.problem, seed) if isinstance(run.problem, WorldTask) else None
    files, note = {"agent.json": as_json(about(run))}, ""
    if isinstance(agent, Networked):
        network, weights = agent.as_one_network()
        model, files[tfjs_net.WEIGHTS_FILE] = tfjs_net.convert(
            network, agent.settings, weights, agent.inputs.actions, agent.memory_size, agent.output
        )
        files["model.json"] = as_json(model)
    else:
        files["table.json"], cut = table_of(agent, sample and sample[1])
        note = "The table is large, so only the rows that the page can meet are in it.\n" * cut
    if sample:
        files |= {"world.json": sample[0]} | {
            file.name: file.read_bytes() for file in sorted(PAGE.iterdir())
        }
    else:
        why = "is too large to record" if run.problem.env else "runs only in Python"
        note += f"There is no page, as the task {why}. agent.json describes the inputs."
    if library:
        files["tf.min.js"] = library.read_bytes()
        files["agent.json"] = as_json(about(run) | {"library": "tf.min.js"})

    written = [storage.write(folder / name, content) for name, content in files.items()]
    for stale in {"world.json", "tf.min.js", *(file.name for file in PAGE.iterdir())} - set(files):
        (folder / stale).unlink(missing_ok=True)
    return written, note
