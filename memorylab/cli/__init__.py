"""The command line that every sim_<world>.py shares: words in, an exit status out."""

import argparse
import contextlib
import json
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from core import Env, Settings
from memorylab import catalog
from memorylab.settings import config, process
from memorylab.settings.errors import Failure, Mistake, choose

# For each letter: its word, what it does, and the options that it takes beside those of all.
PROCESSES = {
    "L": ("learn", "train from scratch", "steps seed"),
    "M": ("more", "go on from the saved run", "steps seed"),
    "G": ("graph", "draw learning curves; q,gru overlays agents", ""),
    "A": ("anime", "watch the saved agent play", "seed episodes best"),
    "E": ("eval", "grade the saved agent", "seed episodes best"),
    "S": (
        "sweep",
        "many seeds of comma-separated agents and tasks",
        "steps seed seeds jobs vary cluster",
    ),
    "X": ("export", "write a web page and a TensorFlow.js model", "seed best library"),
}
COUNTS = {"episodes": 100_000, "seeds": 10_000, "jobs": 256}  # the most that each may be


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Mistake(f"{message}: see --help")


def parser(world: str) -> Parser:
    usage = f"python sim_{world}.py AGT_TYPE TASK_TYPE PROCESS_TYPE [options]"
    made = Parser(usage=usage, add_help=False, allow_abbrev=False)
    add = made.add_argument
    add("words", nargs="*", help=argparse.SUPPRESS)
    add("--steps", metavar="N", help="steps to train; turns off a preset's early stop")
    add("--seed", metavar="N", type=int, help="default 0; for S, the first seed")
    add("--dir", metavar="PATH", type=Path, default=Path("agt_data"), help="where runs live")
    add("--set", metavar="KEY=VALUE", action="append", default=[], help="a setting; repeatable")
    add("--config", metavar="FILE", type=Path, help="settings in TOML; --set wins over them")
    add("--episodes", metavar="N", type=int, help="for E and A")
    add("--best", action="store_true", default=None, help="E, A, X: the best evaluated agent")
    add("--seeds", metavar="N", type=int, help="for S; default 10")
    add("--jobs", metavar="N", type=int, help="for S: processes; default one for each core")
    add("--vary", metavar="KEY=A,B,C", action="append", help="for S: values of a setting")
    add("--cluster", metavar="ADDRESS", help="for S: a Dask scheduler")
    add(
        "--library",
        metavar="FILE",
        type=Path,
        help="for X: a tf.min.js to copy in, for offline use",
    )
    add("--no-show", action="store_true", help="open no window; A writes a GIF")
    add("--json", action="store_true", help="print one JSON object and nothing else")
    add("-h", "--help", action="store_true", help="this text, and every setting")
    return made


def describe(task: Env) -> str:
    values = task.model_dump(exclude_unset=True)
    text = " ".join(
        f"{key}={json.dumps(value, separators=(',', ':'))}" for key, value in values.items()
    )
    return f"{type(task).__name__} {text}".replace("null", "none").rstrip()


def usage(world: str, with_settings: bool) -> str:
    tasks = {} if world == catalog.GYM else catalog.tasks(world)
    lines = [
        parser(world).format_help(),
        f"AGT_TYPE: {', '.join(catalog.agent_names())}",
        "",
        "TASK_TYPE:",
    ]
    lines += [f"  {name:<13} {describe(task)}" for name, task in tasks.items()]
    lines += (
        [] if tasks else ["  a Gymnasium id, such as CartPole-v1, or module:EnvId for your own"]
    )
    lines += ["", "PROCESS_TYPE:"]
    lines += [f"  {letter}, {word:<10} {does}" for letter, (word, does, _) in PROCESSES.items()]
    if with_settings:
        from memorylab.settings import RecurrentSettings

        models: list[type[Settings]] = [*map(type, tasks.values()), RecurrentSettings]
        fields = {key: field for model in models for key, field in model.model_fields.items()}
        lines += [
            "",
            "settings:",
            *(f"  {key:<24}{fields[key].description or ''}" for key in fields),
        ]
    example = f"q {next(iter(tasks))}" if tasks else "qnet CartPole-v1"
    return "\n".join([*lines, "", f"example: python sim_{world}.py {example} L"])


def read_settings(options: argparse.Namespace) -> dict[str, Any]:
    given = config.read(options.config) if options.config else {}
    if options.set:
        given = {config.Overridable(key): value for key, value in given.items()}
    return given | config.tidy(config.split_pair(pair, "--set") for pair in options.set)


def dispatch(world: str, argv: Sequence[str]) -> None:
    made = parser(world)
    options, strange = made.parse_known_intermixed_args(argv)
    for word in strange:
        known = choose("option", word.split("=")[0], made._option_string_actions)
        raise Mistake(f"unknown option {word!r}: did you mean {known}?")
    if options.help or not argv:
        process.say(usage(world, options.help))
        return
    if len(options.words) != 3:
        raise Mistake(
            f"give an agent, a task and a process, as in {usage(world, False).split(': ')[-1]}"
        )
    options.world, (options.agents, options.tasks, word) = world, options.words
    letters = {name: letter for letter, about in PROCESSES.items() for name in (letter, about[0])}
    word, _, takes = PROCESSES[letters[choose("process", word, letters)]]
    for option in {option for about in PROCESSES.values() for option in about[2].split()}:
        value = getattr(options, option)
        if value is not None and option not in takes.split():
            raise Mistake(f"--{option} does not apply to {word}: leave it out")
        if value is not None and option in COUNTS and not 1 <= value <= COUNTS[option]:
            raise Mistake(
                f"--{option} {value} is out of range: the limits are 1 and {COUNTS[option]:,}"
            )
    if (options.seed or 0) < 0:
        raise Mistake(f"--seed {options.seed} is out of range: it must be 0 or more")
    options.given = read_settings(options)
    if options.steps is not None:
        options.given |= config.tidy([("steps", options.steps)])

    from memorylab.cli import commands

    # With --json, whatever else is printed, even by a user's own task, goes to standard error.
    with contextlib.redirect_stdout(sys.stderr) if options.json else contextlib.nullcontext():
        outcome = commands.COMMANDS[word](options)
    process.say(json.dumps(outcome.figures) if options.json else outcome.text)
    if outcome.finish:
        outcome.finish()


def status(job: Callable[[], None]) -> int:
    try:
        job()
    except (Mistake, Failure) as error:
        print(f"error: {' '.join(str(error).split())}", file=sys.stderr)
        return 2 if isinstance(error, Mistake) else 1
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as error:
        print(f"Interrupted. {error}", file=sys.stderr)
        return 130
    return 0


def own_process(job: Callable[[], None]) -> NoReturn:
    process.claim()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    sys.exit(status(job))


def main(world: str) -> NoReturn:
    """What sim_<world>.py calls."""
    own_process(lambda: dispatch(world, sys.argv[1:]))


def play(world: str) -> NoReturn:
    """What env_<world>.py calls: the keyboard game."""

    def job() -> None:
        tasks = catalog.tasks(world)
        made = Parser(description=f"Play by keyboard. TASK_TYPE: {', '.join(tasks)}")
        made.add_argument("task", metavar="TASK_TYPE", nargs="?")
        made.add_argument("--set", metavar="KEY=VALUE", action="append", default=[])
        made.add_argument("--config", metavar="FILE", type=Path)
        options = made.parse_args()
        if options.task is None:
            return made.print_help()
        name = choose("task", options.task, tasks)
        task = config.change(tasks[name], read_settings(options))
        from memorylab.show import keyboard

        keyboard.play(name, task)

    own_process(job)
