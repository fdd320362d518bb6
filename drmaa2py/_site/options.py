"""Reading the options of a submit command, by the same tables as the directives of its job scripts."""

import functools
import logging
import shlex
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from drmaa2py._model.errors import InvalidArgumentException, UnsupportedAttributeException
from drmaa2py._model.templates import JobTemplate
from drmaa2py._site import directives
from drmaa2py.backend import without
from drmaa2py.backend._directives import Dialect, Directive, DirectiveError, Startup

# Each scheduler has its own comments and quotes in directives, so its reader is never shown these characters.
_HIDDEN = {ord(letter): 0xF0000 + ord(letter) for letter in "#'\"\\"}
_SHOWN = {hidden: letter for letter, hidden in _HIDDEN.items()}


class Options(NamedTuple):
    """What some options of `sbatch`, `qsub` or `bsub` ask for."""

    fields: dict[str, Any]
    """Of a `JobTemplate`. One that the options concern but leave unset is None."""
    portable: dict[str, Any]
    """Those that are set and that hold on other schedulers too."""
    exact: dict[str, Any]
    """Those for their own scheduler, with `native_options` for whatever the others would say only roughly."""
    startup: dict[str, Any]
    """What they change about a script's start, as fields of `drmaa2py.backend.Startup`."""
    set_aside: list[str]
    """The options that name a queue, an account or the like, which other schedulers go without."""
    obstacles: list[str]
    """The options that ask for more than fields can say, each with the reason if there is one."""
    unknown: list[str]
    """The options that have no field at all, and with the reason those whose value cannot be read."""
    unreadable: list[str]
    """The latter alone."""


def explain_options(words: Sequence[str], dialect: str) -> Options:
    """Read the options of the submit command of the scheduler `dialect`, given as a shell would split them.

    Raises InvalidArgumentException if the words do not have the form of that command's options.
    """
    tables = directives.dialect_named(dialect)
    reading, invalid = _read(given := _split(words, tables), tables)
    of_the_site, aside = reading.set_aside(reading.fields)
    unknown = [each for each in reading.natives if each not in aside]
    concerned = [name for part in reading.parts for name in part.concerns]
    return Options(
        fields={name: reading.fields.get(name) for name in concerned if name not in Startup._fields},
        portable=without(reading.fields, of_the_site),
        exact=_exact(reading, dialect, [given[at] for at in invalid]),
        startup={k: v for k, v in reading.startup._asdict().items() if v != getattr(tables.startup, k)},
        set_aside=[_text(each) for each in _in_order(aside)],
        obstacles=[
            _text(each) + (why and f" ({why})") for part in reading.parts for each, why in part.obstacles
        ],
        unknown=[*map(_text, unknown), *invalid.values()],
        unreadable=list(invalid.values()),
    )


def template_of(words: Sequence[str], dialect: str, scheduler: str) -> JobTemplate:
    """By the same rules as a script's directives."""
    options = explain_options(words, dialect)
    if options.unreadable:
        raise InvalidArgumentException(options.unreadable[0])
    if options.startup.get("shell") or options.startup.get("login"):
        raise UnsupportedAttributeException(f"{shlex.join(words)}: only a job script has a shell to choose")
    fields = options.exact
    if scheduler != dialect:
        for option in [*options.obstacles, *options.unknown]:
            raise UnsupportedAttributeException(
                f"{option} cannot be carried over from {dialect} to {scheduler}"
            )
        if options.set_aside:
            _warn_once(
                f"these options are for {dialect}, and set aside on {scheduler}: {', '.join(options.set_aside)}"
            )
        fields = options.portable
    has_logs = "output_path" in fields or "error_path" in fields  # the dialect fills in its names for them
    return JobTemplate.from_dict(fields | {"script_dialect": dialect if has_logs else None})


@functools.lru_cache(maxsize=64)
def _warn_once(message: str) -> None:
    logging.getLogger("drmaa2py").warning("%s", message)


def _exact(reading: directives.Reading, dialect: str, unreadable: Sequence[Directive]) -> dict[str, Any]:
    kept = [part for part in reading.parts if part.replaced is not None]
    native = _in_order([*reading.natives, *unreadable, *(each for part in kept for each in part.directives)])
    fields = without(reading.fields, [name for part in kept for name in part.replaced or ()])
    words = [word for each in native for word in each.words]
    return fields | {"native_options": {dialect: words} if words else None}


def _split(words: Sequence[str], dialect: Dialect) -> list[Directive]:
    """The `line` of each is its position."""
    text = " ".join(f'"{word.translate(_HIDDEN)}"' for word in words)
    try:
        found = list(dialect.split(text))
    except ValueError as error:
        raise InvalidArgumentException(str(error).translate(_SHOWN)) from None
    return [
        Directive(
            each.name, each.value.translate(_SHOWN), [word.translate(_SHOWN) for word in each.words], at
        )
        for at, each in enumerate(found)
    ]


def _read(given: Sequence[Directive], dialect: Dialect) -> tuple[directives.Reading, dict[int, str]]:
    """Without those whose values cannot be read, which are listed by position."""
    invalid: dict[int, str] = {}
    while True:
        try:
            reading = directives.interpret(dialect, (each for each in given if each.line not in invalid))
        except DirectiveError as error:
            invalid[error.line] = f"{_text(given[error.line])} ({error})"
        else:
            return reading, invalid


def _in_order(found: Iterable[Directive]) -> list[Directive]:
    return [each for _, each in sorted({each.line: each for each in found}.items())]


def _text(directive: Directive) -> str:
    return " ".join(directive.words)
