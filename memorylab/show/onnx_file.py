"""X --onnx: a network agent as one file, from the task's own numbers to its own action.

The step is written in TensorFlow, with the pieces that learning uses, and tf2onnx converts it.
"""

import json
import logging
from importlib import import_module
from typing import Any

import numpy as np

from core import Array, Choice
from memorylab.acting.rollout import Rollout
from memorylab.deep.pixels import one_hot_in_graph
from memorylab.grading import episodes
from memorylab.layers import Tensor
from memorylab.layers.one_step_net import OneStepNet
from memorylab.layers.startup import load, tf
from memorylab.runtime.quiet import silenced
from memorylab.settings.errors import Failure, Mistake
from memorylab.show.display import Display
from memorylab.show.export import output_of
from memorylab.tasks.inputs import Inputs
from memorylab.tasks.names import names_of
from memorylab.tasks.problem import EvalSet
from memorylab.tasks.spaces import Spaces
from memorylab.training.run import Run

FILE, OPSET = "policy.onnx", 17
CHECKED_EPISODES, CHECKED_STEPS = 8, 300  # of each episode
TOLERANCE = 1e-3  # as a share of the largest value, or of an action's range


def carried(inputs: Inputs) -> Array:
    """The inputs that the file keeps in its memory: older observations, and the last action."""
    return np.r_[inputs.observed : inputs.windowed, inputs.acted.start : inputs.size]


def chosen(spaces: Spaces, output: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The action as the task takes it, and as the agent reads it back [N, numbers]."""
    if not spaces.ranges:
        index = tf.argmax(output if mask is None else tf.where(mask > 0, output, -np.inf), 1)
        return tf.gather(np.array(spaces.choices), index), tf.cast(index[:, None], tf.float32)
    own = output
    if spaces.bins:
        by_number = tf.reshape(output, (-1, len(spaces.ranges.low), spaces.bins))
        own = tf.cast(tf.argmax(by_number, 2), tf.float32)
    values = spaces.ranges.rescale(spaces.shares(own))
    values = values if np.dtype(spaces.action_dtype).kind == "f" else tf.round(values)
    low, high = spaces.ranges.bounds
    values = tf.reshape(tf.minimum(tf.maximum(values, low), high), (-1, *spaces.action_shape))
    return tf.cast(values, spaces.action_dtype), own


def step(agent: Any, given: dict[str, Tensor], name: str) -> dict[str, Tensor]:
    """The memory is the network's, and then the `carried` inputs less their blanks."""
    inputs, weights, size = agent.inputs, agent.get_weights(), agent.memory_size
    spaces, blank = inputs.spaces, inputs.blank_row[0, carried(inputs)].astype(np.float32)
    older = inputs.newest.start
    before = given["memory"][:, size:] + blank
    newest = given["observation"] - spaces.lowest.astype(np.float32)
    window, last_action = [before[:, :older]] * bool(older) + [newest], before[:, older:]
    columns = list(window)
    if inputs.last_reward:  # one that the agent does without is hidden
        reward = given["reward"][:, None] if agent.needs_rewards else 0 * newest[:, :1]
        columns += [reward, 0 * reward + float(agent.needs_rewards)]
    plain = one_hot_in_graph(
        inputs.blocks, tf.concat(columns + [last_action] * inputs.last_action, 1)
    )
    x = (plain - weights["shift"].astype(np.float32)) * weights["gain"].astype(np.float32)

    blueprint, weights = agent.model.exported(weights, own_units=False)
    net = OneStepNet(blueprint, weights["layers"], given["memory"][:, :size])
    output = net.run(x, plain[:, -inputs.actions :]) * float(weights["scale"])
    action, own = chosen(spaces, output, given.get("action_mask"))
    after = [tf.concat(window, 1)[:, inputs.observed :]] * bool(older) + [own] * inputs.last_action
    memory = net.states + ([tf.concat(after, 1) - blank] if after else [])
    found = {"action": action, "next_memory": tf.concat(memory, 1) if memory else given["memory"]}
    return found | ({name: output} if name == "q_values" else {})


def converted(run: Run, tf2onnx: Any) -> Any:
    agent, spaces = run.agent, run.problem.spaces
    shapes: dict[str, tuple[int, ...]] = {
        "observation": (len(spaces.levels),),
        "memory": (agent.memory_size + len(carried(agent.inputs)),),
    }
    shapes |= {"reward": ()} if agent.needs_rewards else {}
    shapes |= {"action_mask": (spaces.actions,)} if run.problem.has_masks else {}
    signature = [tf.TensorSpec((None, *shape), tf.float32, name) for name, shape in shapes.items()]

    @tf.function(autograph=False)
    def function(*arrays: Tensor) -> dict[str, Tensor]:
        return step(agent, dict(zip(shapes, arrays, strict=True)), output_of(run))

    model, _ = tf2onnx.convert.from_function(function, signature, opset=OPSET)
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = "N"
    about = {
        "title": run.title,
        "observation": json.dumps([name.text for name in names_of(run.problem)]),
        "action_repeat": str(run.settings.action_repeat),
    }
    import_module("onnx.helper").set_model_props(model, about)
    return model


def check(run: Run, session: Any, seed: int) -> int:
    """The file plays, and the agent must agree at each step. Returns how many there were."""
    agent, spaces = run.agent, run.problem.spaces
    ports = {port.name: port.shape for port in session.get_inputs()}
    outputs, state = [port.name for port in session.get_outputs()], np.zeros(0)

    def player(inputs: Array, legal: Array, memory: Array, age: Array) -> Choice:
        nonlocal state
        given = {
            "observation": inputs[:, agent.inputs.newest] + spaces.lowest,
            "memory": state if age.any() else np.zeros((len(age), ports["memory"][1])),
            "reward": inputs[:, agent.inputs.rewarded][:, :1].ravel(),
            "action_mask": legal,
        }
        feed = {name: given[name].astype(np.float32) for name in ports}
        found = dict(zip(outputs, session.run(None, feed), strict=True))
        state, choice = found["next_memory"], agent.act(inputs, legal, memory)
        if spaces.ranges and spaces.continuous:
            ours = np.array(spaces.for_task(choice.action)).reshape(len(age), -1)
            error = np.abs(found["action"].reshape(ours.shape) - ours) / np.maximum(
                np.ptp(spaces.ranges.bounds, axis=0), 1e-9
            )
            return choice._replace(extras={"error": error.max(1)})
        action = np.array([spaces.index(each) for each in found["action"]]).astype(int)
        differs = (action != choice.action).reshape(len(age), -1).any(1)
        error = 1.0 * differs
        if "q_values" in found:  # then only a tie may go another way
            q = found["q_values"]
            by_number = spaces.by_number(q)
            ours, theirs = (
                np.take_along_axis(by_number, a.reshape(-1, 1), 1) for a in (choice.action, action)
            )
            error = np.abs(ours - theirs).reshape(len(age), -1).max(1)
            if not spaces.ranges:
                error = np.maximum(error, np.abs(q - choice.q).max(1))
            error = error / (np.abs(q).max() or 1)
        return choice._replace(action=action, extras={"error": error})

    def read(rollout: Rollout, rows: Array) -> dict[str, Array]:
        return {"error": rollout.extras["error"][rows]}

    eval_set = EvalSet(CHECKED_EPISODES, "test", seed, repeated=True)
    table = episodes.table(run.problem, agent, player, eval_set, read, longest=CHECKED_STEPS)
    if not (table["error"] <= TOLERANCE).all():
        raise Failure(
            f"the ONNX file would not play as {run.names.agent} does, so none was written. "
            "It holds the network in float32, and none of an agent's own `act` or `q_values`"
        )
    return len(table["error"])


def export(run: Run, seed: int) -> Display:
    if not hasattr(run.agent, "model"):
        raise Mistake(
            f"--onnx exports networks, and {run.names.agent} is none: D writes it as machine.py"
        )
    load()
    try:
        with silenced():
            tf2onnx, runtime = import_module("tf2onnx"), import_module("onnxruntime")
    except ImportError as error:
        raise Mistake(f'ONNX files need {error.name}: pip install ".[onnx]"') from None
    logging.getLogger("tf2onnx").setLevel(logging.ERROR)
    with silenced():
        content = converted(run, tf2onnx).SerializeToString()
    session = runtime.InferenceSession(content)
    steps = check(run, session, seed)
    ports = session.get_inputs(), session.get_outputs()
    takes, gives = (
        ", ".join(f"{p.name} [{', '.join(map(str, p.shape))}]" for p in side) for side in ports
    )
    text = f"It takes {takes}.\nIt gives {gives}.\nIt played as the agent does on {steps:,} steps."
    return Display(text, {}, {FILE: content})
