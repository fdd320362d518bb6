"""Reading the files that people write by hand: configurations and templates. Errors name the place."""

import json
import os
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import date, time
from typing import Any

from drmaa2py._model import values
from drmaa2py._model.constants import CPU_TIME, OPEN_FILES, WALLCLOCK_TIME
from drmaa2py._model.container import Container
from drmaa2py._model.errors import InvalidArgumentException, suggest
from drmaa2py._model.retry import Retry
from drmaa2py._model.struct import Struct, set_fields
from drmaa2py._model.templates import JobTemplate
from drmaa2py._site import paths

MOST_BYTES = 4 << 20
_DEEPEST = 20
# TOML's parser needs time and memory by the square of a key's length.
_LONG_KEY = r"""(?:\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*){100}"""
_SIZES = ("min_phys_memory", "memory_per_slot", "disk", "max_memory")
_SPANS = ("time_limit", "warning_time", "max_time", CPU_TIME, WALLCLOCK_TIME)
_NESTED: dict[str, tuple[type[Struct], str]] = {
    "container": (Container, "image"),
    "retry": (Retry, "attempts"),
}
"""The fields that are tables, each with the key that it needs."""


class _TomlTable(dict[str, Any]):
    """People write TOML, so its numbers need units. Programs write JSON, in the standard's."""


class _Decimal(float):
    """As text it is what was typed, so that a version 3.10 does not become 3.1."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text


@contextmanager
def within(place: str) -> Iterator[None]:
    """Put the name of a file or a key before any complaint about it."""
    try:
        yield
    except (ValueError, OverflowError) as error:
        raise InvalidArgumentException(f"{place}: {error}") from None


def read_document(path: str) -> Any:
    """A TOML or JSON file's content. No TOML begins with a brace, so a pipe needs no suffix."""
    text = _read_text(path)
    try:
        if path.lower().endswith(".json") or text.lstrip().startswith("{"):
            return _plain(_parse_json(text), dict)
        return _plain(_parse_toml(text), _TomlTable)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def _plain(value: Any, table: type, depth: int = 0) -> Any:
    """Dates and times become text, and text keeps the file's bytes in a locale that could not encode them."""
    if depth > _DEEPEST:
        raise RecursionError
    if isinstance(value, dict):
        return table((_plain(key, table), _plain(item, table, depth + 1)) for key, item in value.items())
    if isinstance(value, list):
        return [_plain(item, table, depth + 1) for item in value]
    if isinstance(value, date | time):
        return value.isoformat()
    return os.fsdecode(value.encode(errors="surrogateescape")) if isinstance(value, str) else value


def _read_text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            raise ValueError(f"it is over the limit of {MOST_BYTES >> 20} MiB")
        return re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data)))
    except OSError as error:
        raise ValueError(f"cannot read it: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line}: this is not UTF-8; save the file in that encoding") from None


def _parse_toml(text: str) -> Any:
    if sys.version_info >= (3, 11):  # loaded late, since most programs have no configuration
        import tomllib
    else:
        import tomli as tomllib
    if re.search(_LONG_KEY, text):
        raise RecursionError
    try:
        return tomllib.loads(text, parse_float=_Decimal)
    except tomllib.TOMLDecodeError as error:
        problem, _, place = str(error).rpartition(" (at ")
        if place.startswith("end"):
            place = f"line {len(text.rstrip().splitlines())}, at the end of the file"
        if problem == "Invalid value":
            problem += "; text needs straight quotes, with only plain spaces before them"
        elif problem.startswith(("Expected newline", "Unclosed")):
            problem += '; text such as "4G" or "24:00:00" needs quotes'
        raise ValueError(f"{place.rstrip(')')}: {problem}") from None


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats, parse_float=_Decimal)
    except json.JSONDecodeError as error:
        problem = error.msg.removesuffix(" at").removesuffix(" starting")
        raise ValueError(f"line {error.lineno}, column {error.colno}: {problem}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key {key!r} appears twice")
        table[key] = value
    return table


def check_keys(table: Any, known: Collection[str]) -> None:
    for key, _ in values.pairs(table):
        if key not in known:
            raise ValueError(f"unknown key {key!r}{suggest(key, known)}")


def read_template(table: Any) -> JobTemplate:
    """A template from a table of its fields."""
    fields = _fields(table, JobTemplate)
    for name, (kind, needed) in _NESTED.items():
        if fields.get(name) is not None:
            with within(name):
                fields[name] = _fields(fields[name], kind)
                if needed not in fields[name]:
                    raise ValueError(f"it needs the key {needed!r}")
    if isinstance(limits := fields.get("resource_limits"), _TomlTable):
        with within("resource_limits"):
            _check_units(limits, limits.keys() - {OPEN_FILES})
    template = JobTemplate.from_dict(fields)
    return template.replace(**paths.with_marks(set_fields(template)))


def _fields(table: Any, kind: type[Struct]) -> dict[str, Any]:
    """A number where text is expected, such as an account or a job's id, is that text."""
    check_keys(table, known := kind._fields)
    if isinstance(table, _TomlTable):
        _check_units(table, (*_SIZES, *_SPANS))
    takes_text = {key for key in table if re.match(r"(list\[)?str\b", str(known[key].hint))} - {"indices"}
    return {key: _as_text(value) if key in takes_text else value for key, value in table.items()}


def _as_text(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    return str(value) if type(value) in (int, _Decimal) else value


def _check_units(table: _TomlTable, keys: Collection[str]) -> None:
    for key in filter(keys.__contains__, table):
        with within(key):
            values.with_unit(str(table[key]), *("mh" if key in _SPANS else "MG"))
