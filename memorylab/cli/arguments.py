"""Parses the command line, and writes its help."""

import argparse
import contextlib
import json
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from memorylab import catalog
from core import Env
from memorylab.settings import config, process
from memorylab.settings.errors import Mistake, choose

# For each letter: its word, what it does, and the options that it takes beside those of all.
PROCESSES = {
    "L": ("learn", "train from scratch", "steps seed jobs format"),
    "M": ("more", "go on from the saved run", "steps seed jobs format"),
    "G": ("graph", "draw learning curves; q,gru overlays agents", "format"),
    "A": ("anime", "watch the saved agent play", "seed episodes best"),
    "E": ("eval", "grade the saved agent", "seed episodes best"),
    "S": (
        "sweep",
        "many seeds of comma-separated agents and tasks, from any worlds",
        "steps seed seeds jobs vary cluster format",
    ),
    "X": ("export", "write a web page and its model, or an ONNX file", "seed best library onnx"),
    "P": ("probe", "what the saved agent's memory holds", "seed episodes best format names align"),
    "D": ("distill", "the saved agent as a small state machine", "seed best format names"),
    "R": (
        "report",
        "a card of six kinds of memory; TASK_TYPE is all, or some of sim_quiz.py's",
        "steps seed seeds jobs cluster format",
    ),
}
BASIC_SETTINGS = (
    *("steps", "gamma", "learning_rate", "epsilon", "window", "layers", "memory", "memory_units"),
    *("batch_size", "eval_interval", "test_episodes", "stop_when_solved"),
)
TRAINING_KEYS = (
    "steps",
    "seed",
    "stop_when_solved",
    "stop_when_flat",
    "stop_return",
    "stop_steps",
)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Mistake(f"{message}: see --help")


def path(typed: str) -> Path:
    """A shell leaves the ~ of --dir=~/runs as it is."""
    return Path(os.path.expanduser(typed))


def names(typed: str) -> list[str]:
    return [name.strip() for name in config.split_list(typed)]


def make_parser(world: str) -> Parser:
    usage = f"python sim_{world}.py AGT_TYPE TASK_TYPE PROCESS_TYPE [options]"
    parser = Parser(usage=usage, add_help=False, allow_abbrev=False)
    add = parser.add_argument
    add("words", nargs="*", help=argparse.SUPPRESS)
    add("--steps", metavar="N", help="steps to train; turns off a preset's early stop")
    add("--seed", metavar="N", help="default 0; for S and R, the first seed")
    add("--dir", metavar="PATH", type=path, default=Path("agt_data"), help="where runs live")
    add(
        "--set",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help="a setting; gru.KEY is for gru alone",
    )
    add(
        "--arg",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help="for a Gymnasium task's constructor; repeatable",
    )
    add("--config", metavar="FILE", type=path, help="settings in TOML; --set wins over them")
    add("--episodes", metavar="N", type=int, help="for E, A and P")
    add("--best", action="store_true", default=None, help="E, A, X, P, D: the best evaluated agent")
    add("--seeds", metavar="N", type=int, help="default 10 for S, and 3 for R")
    add("--jobs", metavar="N", type=int, help="L, M, S, R: cores to use; default all")
    add("--vary", metavar="KEY=A,B,C", action="append", help="for S: values of a setting")
    add("--cluster", metavar="ADDRESS", help="S, R: a Dask scheduler")
    add(
        "--library",
        metavar="FILE",
        type=path,
        help="for X: a tf.min.js to copy in, for offline use",
    )
    add("--onnx", action="store_true", default=None, help="for X: policy.onnx, and no page")
    add("--names", metavar="A,B,C", type=names, help="P, D: of the numbers in an observation")
    add("--align", metavar="FACT", help="for P: count steps from each one at which FACT is true")
    add("--format", metavar="png|svg|pdf", help="of figures; default png")
    add("--no-show", action="store_true", help="open no window; A writes a GIF")
    add("--json", action="store_true", help="print one JSON object and nothing else")
    add(
        "-h",
        "--help",
        action="store_true",
        help="this text; after an agent's name, with all its settings",
    )
    return parser


def describe(task: Env) -> str:
    values = task.model_dump(mode="json", exclude_unset=True)
    return f"{type(task).__name__} {config.as_options(values)}".rstrip()


def settings_help(tasks: Sequence[Env], agent: str | None, given: dict[str, Any]) -> list[str]:
    """Help for the basic settings and the task's, and for all of a named agent's, by group."""
    from memorylab.design import design_of

    model = design_of(agent or "gru", given).Settings
    first = [key for key in BASIC_SETTINGS if key in model.model_fields]
    groups = {"to start with": {key: model.model_fields[key] for key in first}}
    groups["of the task"] = {k: f for task in tasks for k, f in type(task).model_fields.items()}
    for part in reversed(model.__mro__) if agent else ():
        own = [key for key in vars(part).get("__annotations__", ()) if key in model.model_fields]
        listed = {key for fields in groups.values() for key in fields}
        title = f"of {(part.__doc__ or 'your own').splitlines()[0]}"
        groups.setdefault(title, {}).update(
            {k: model.model_fields[k] for k in own if k not in listed}
        )
    lines = []
    for title, fields in groups.items():
        lines += ["", f"settings {title}:"] if fields else []
        lines += [f"  {key:<24}{field.description or ''}".rstrip() for key, field in fields.items()]
    if not agent:
        lines += ["", "For all the settings of an agent, name it: gru --help"]
    return lines


def example(world: str) -> str:
    words = "qnet CartPole-v1" if world == catalog.GYM else f"q {next(iter(catalog.tasks(world)))}"
    return f"python sim_{world}.py {words} L"


def usage(world: str, options: argparse.Namespace) -> str:
    tasks = {} if world == catalog.GYM else catalog.tasks(world)
    lines = [
        make_parser(world).format_help(),
        f"AGT_TYPE: {', '.join(catalog.agent_names())}",
        "",
        "TASK_TYPE:",
    ]
    lines += [f"  {name:<13} {describe(task)}" for name, task in tasks.items()]
    if world == catalog.GYM:
        lines.append("  a Gymnasium id, such as CartPole-v1, or module:EnvId for your own")
    if world == catalog.POMDP:
        lines.append("  or the path of a .pomdp file")
    lines += ["", "PROCESS_TYPE:"]
    lines += [f"  {letter}, {word:<10} {does}" for letter, (word, does, _) in PROCESSES.items()]
    if options.help:
        agent = choose("agent", options.words[0], catalog.agent_names()) if options.words else None
        lines += settings_help(list(tasks.values()), agent, read_settings(options))
    return "\n".join([*lines, "", f"example: {example(world)}"])


def read_settings(options: argparse.Namespace, ignored: Sequence[str] = ()) -> dict[str, Any]:
    given = config.read(options.config) if options.config else {}
    given = {key: value for key, value in given.items() if key not in ignored}
    if options.set:
        given = {config.Overridable(key): value for key, value in given.items()}
    return given | config.tidy(config.split_pair(pair, "--set") for pair in options.set)


def dispatch(world: str, argv: Sequence[str], preset: Any = None) -> None:
    parser = make_parser(world)
    options, unknown = parser.parse_known_intermixed_args(argv)
    if unknown:
        word = unknown[0]
        known = choose("option", word.split("=")[0], re.findall(r"--[\w-]+", parser.format_help()))
        raise Mistake(f"unknown option {word!r}: did you mean {known}?")
    if options.help or not argv:
        process.say(usage(world, options))
        return
    if len(options.words) != 3:
        raise Mistake(f"give an agent, a task and a process, as in {example(world)}")
    options.world, (options.agents, options.tasks, word) = world, options.words
    options.preset = preset
    letters = {name: letter for letter, about in PROCESSES.items() for name in (letter, about[0])}
    word, _, takes = PROCESSES[letters[choose("process", word, letters)]]
    for option in {option for about in PROCESSES.values() for option in about[2].split()}:
        value = getattr(options, option)
        if value is not None and option not in takes.split():
            raise Mistake(f"--{option} does not apply to {word}: leave it out")
    config.check_counts(**{name: getattr(options, name) for name in config.COUNTS})
    options.format = config.checked_format(options.format or "png")
    # Ignore training keys where nothing trains, so that a run's settings.toml works there too.
    options.given = read_settings(options, () if "steps" in takes else TRAINING_KEYS)
    if options.arg:
        options.given["args"] = config.arguments(options.given.get("args", {})) | config.arguments(
            options.arg
        )
    seed = options.given.pop("seed", None)
    options.seed = config.checked_seed(seed if options.seed is None else options.seed)
    if options.steps is not None:
        options.given |= config.tidy([("steps", options.steps)])

    from memorylab.cli import commands  # only now, so that the usage and most mistakes come at once

    # With --json, whatever else is printed, even by a user's own task, goes to standard error.
    with contextlib.redirect_stdout(sys.stderr) if options.json else contextlib.nullcontext():
        output = commands.execute(word, options)
    process.say(json.dumps(output.figures) if options.json else output.text)
    if output.finish:
        output.finish()


def dispatch_play(world: str, argv: Sequence[str]) -> None:
    tasks = catalog.tasks(world)
    parser = Parser(description=f"Play by keyboard. TASK_TYPE: {', '.join(tasks)}")
    parser.add_argument("task", metavar="TASK_TYPE", nargs="?")
    parser.add_argument("--set", metavar="KEY=VALUE", action="append", default=[])
    parser.add_argument("--config", metavar="FILE", type=path)
    options = parser.parse_args(argv)
    if options.task is None:
        return parser.print_help()
    name = catalog.task_name(world, options.task)
    if name not in tasks:
        from memorylab.tasks.pomdp.world import PomdpFile

        tasks[name] = PomdpFile.read(path(options.task))
    task = config.change(
        tasks[name], config.match(read_settings(options), tasks[name].model_dump())
    )

    from memorylab.show import keyboard

    keyboard.play(name, task)
