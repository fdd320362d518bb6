"""Spelling the job script: its fixed parts, and the words, settings and functions that are generated."""

import functools
from collections.abc import Iterable, Mapping

from drmaa2py._jobs import places
from drmaa2py._model import constants as c
from drmaa2py._shell import fragment, quote
from drmaa2py.backend import LogName

_MEANINGS = {
    c.HOME_DIR: '"$_d2_home"',
    c.WORKING_DIR: '"$_d2_work"',
    c.PARAMETRIC_INDEX: '"$_d2_index"',
    c.JOB_ID: '"$_d2_id"',
    c.CAUSE_FILE: '"$_d2_stem.cause"',
    places.STEM: '"$_d2_stem"',
    LogName.NUMBER: '"$_d2_number"',
    LogName.DOT_INDEX: '"${_d2_in_array:+.$_d2_index}"',
    LogName.UNDERSCORE_INDEX: '"${_d2_in_array:+_$_d2_index}"',
    LogName.MACHINE: '"$(command -p uname -n | command -p cut -d. -f1)"',
}
_MEANINGS |= {
    name: f"\"$(printf %{width}s {_MEANINGS[number]} | command -p tr ' ' 0)\""
    for name, (number, width) in places.PADDED.items()
}


@functools.cache
def fixed(*names: str) -> str:
    """These shell files, less their comments and indentation: a job's shell takes 0.1 ms to read each kilobyte."""
    lines = (line.lstrip(" ") for name in names for line in fragment(__package__, name).splitlines())
    return "\n".join(line for line in lines if line and not line.startswith("#"))


def word(text: str) -> str:
    """A user's text as one word, in which the script fills in the placeholders."""
    return places.expand(text, _MEANINGS, quote)


def function(name: str, lines: Iterable[str]) -> str:
    return f"{name}() {{\n" + ("\n".join(filter(None, lines)) or ":") + "\n}"


def assignments(settings: Mapping[str, object]) -> str:
    """True is `yes`. False and None are empty."""
    return "\n".join([f"_d2_{name}={_value(value)}" for name, value in settings.items()])


def _value(value: object) -> str:
    return "yes" if value is True else "" if value is False or value is None else quote(str(value))


def fill(text: str, **meanings: object) -> str:
    """Replace `{name}` in a backend's shell text, whose other braces are the shell's."""
    for name, meaning in meanings.items():
        text = text.replace(f"{{{name}}}", str(meaning))
    return text
