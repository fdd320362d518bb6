"""Reading the files that people write by hand: configurations and templates. Errors name the place."""

import json
import os
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import attrs

from drmaa2py._model import values
from drmaa2py._model.errors import InvalidArgumentException, suggest
from drmaa2py._model.templates import Container, JobTemplate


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
        is_json = path.lower().endswith(".json") or text.lstrip().startswith("{")
        content = _parse_json(text) if is_json else _parse_toml(text)
        return content if sys.getfilesystemencoding() == "utf-8" else _as_system_text(content)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def _as_system_text(value: Any) -> Any:
    """So that paths and arguments keep the file's bytes in a locale that could not encode them."""
    if isinstance(value, dict):
        return {_as_system_text(key): _as_system_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_system_text(item) for item in value]
    return os.fsdecode(value.encode(errors="surrogateescape")) if isinstance(value, str) else value


def _read_text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read()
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
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        problem, _, place = str(error).rpartition(" (at ")
        if place.startswith("end"):
            place = f"line {len(text.rstrip().splitlines())}, at the end of the file"
        if problem == "Invalid value":
            problem += "; text needs straight quotes, with only plain spaces before them"
        raise ValueError(f"{place.rstrip(')')}: {problem}") from None


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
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
    check_keys(table, attrs.fields_dict(JobTemplate))
    if container := table.get("container"):
        with within("container"):
            check_keys(container, attrs.fields_dict(Container))
            if "image" not in container:
                raise ValueError("it needs an image")
    return JobTemplate.from_dict(table)
