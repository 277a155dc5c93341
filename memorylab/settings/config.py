"""Settings as users type them, in TOML files and after --set."""

import json
import os
import re
import shlex
import subprocess
import tomllib
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from core import Settings
from memorylab.settings.errors import Mistake, choose

MAX_FILE_BYTES = 2**20
Model = TypeVar("Model", bound=Settings)


class Overridable(str):
    """A config file's key, when --set is given too and so may rightly leave it with no effect."""


def plain(text: str) -> str:
    """Full-width letters and odd spaces as ASCII, in lower case, with no space at the ends."""
    return unicodedata.normalize("NFKC", text).strip().lower()


def tidy(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """One spelling for each key and word. TOML has no null, so the word `none` stands for it."""
    values = {}
    for key, value in pairs:
        if isinstance(value, str):
            value = None if plain(value) == "none" else plain(value)
        values[plain(key).replace("-", "_")] = value
    return values


def split_pair(text: str, option: str) -> tuple[str, str]:
    key, equals, value = plain(text).partition("=")
    if not equals:
        raise Mistake(f"{option} {text!r} has no value: write {option} KEY=VALUE")
    return key, value


def read(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise Mistake(f"{path} is over the limit of 1 MB for a config file")
        text = unicodedata.normalize("NFKC", path.read_text(encoding="utf-8-sig")).lower()
        table = tomllib.loads(text)
    except OSError as error:
        raise Mistake(f"cannot read the config file {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise Mistake(f"{path} is not UTF-8 text: save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1].strip() if place else ""
        mend = "write KEY = VALUE, with words and mazes in quotes"
        if re.search(r"=\s*-?\d+,\d", line):
            mend = "use a decimal point, not a comma, and put a list in [ ]"
        raise Mistake(f"{path}: {error}: {line!r}: {mend}") from error
    for key, value in table.items():
        if isinstance(value, dict):
            raise Mistake(f"{path}: settings have no sections: remove [{key}]")
    return tidy(table.items())


def to_toml(values: Mapping[str, Any]) -> str:
    """JSON spells flat values just as TOML does."""
    return "".join(f"{k} = {json.dumps('none' if v is None else v)}\n" for k, v in values.items())


def command(*words: str) -> str:
    """A Python command to print, quoted so that the user's shell takes every word as text."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(["python", *words])


def build(model: type[Model], values: Mapping[str, Any], given: Iterable[str] = ()) -> Model:
    """Check the values. Those `given` by the user must also have an effect."""
    for key in values:
        choose("setting", key, model.model_fields)
    try:
        settings = model(**values)
    except ValidationError as error:
        raise Mistake(explain(error, values)) from error
    unused = settings.unused()
    for key in given:
        if key in unused and not isinstance(key, Overridable):
            raise Mistake(f"the setting {key} would have no effect: {unused[key]}")
    return settings


def change(settings: Model, changes: Mapping[str, Any], strict: bool = True) -> Model:
    return build(type(settings), {**settings.model_dump(), **changes}, changes if strict else ())


def explain(error: ValidationError, values: Mapping[str, Any]) -> str:
    first = error.errors()[0]
    message = first["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    if not first["loc"]:
        return message
    key = str(first["loc"][0])
    value = str(values.get(key))
    if "parsing" in first["type"] and re.fullmatch(r"-?\d+,\d+", value):
        message = "write numbers with no comma, and decimals with a point"
    return (
        f"{key}={value}: {message}"
        if len(value) < 40 and "\n" not in value
        else f"{key}: {message}"
    )
