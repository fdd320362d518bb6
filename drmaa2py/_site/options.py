"""Reading the options of a submit command, by the same tables as the directives of its job scripts."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from drmaa2py._model.errors import InvalidArgumentException
from drmaa2py._site import directives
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
    startup: dict[str, Any]
    """What they say of a script's start, as fields of `drmaa2py.backend.Startup`."""
    set_aside: list[str]
    """The options that name a queue, an account or the like, which other schedulers go without."""
    obstacles: list[str]
    """The options that ask for more than fields can say, each with the reason if there is one."""
    unknown: list[str]
    """The options that have no field at all."""


def explain_options(words: Sequence[str], dialect: str) -> Options:
    """Read the options of the submit command of the scheduler `dialect`, given as a shell would split them."""
    tables = directives.dialect_named(dialect)
    try:
        given = _split(words, tables)
        reading = directives.interpret(tables, given)
    except DirectiveError as error:
        raise InvalidArgumentException(f"{_text(given[error.line])}: {error}") from None
    except ValueError as error:
        raise InvalidArgumentException(str(error).translate(_SHOWN)) from None
    aside = [each for each in reading.natives if tables.of_the_site(each)]
    unknown = [each for each in reading.natives if each not in aside]
    concerned = [name for part in reading.parts for name in part.concerns]
    for part in reading.parts:
        aside += part.directives if directives.OF_THE_SITE & part.fields.keys() else part.of_the_site
    return Options(
        fields={name: reading.fields.get(name) for name in concerned if name not in Startup._fields},
        portable={k: v for k, v in reading.fields.items() if k not in directives.OF_THE_SITE},
        startup={name: getattr(reading.startup, name) for name in concerned if name in Startup._fields},
        set_aside=[_text(each) for each in _in_order(aside)],
        obstacles=[
            _text(each) + (why and f" ({why})") for part in reading.parts for each, why in part.obstacles
        ],
        unknown=[_text(each) for each in unknown],
    )


def _split(words: Sequence[str], dialect: Dialect) -> list[Directive]:
    """The `line` of each is its position."""
    text = " ".join(f'"{word.translate(_HIDDEN)}"' for word in words)
    return [
        Directive(
            each.name, each.value.translate(_SHOWN), [word.translate(_SHOWN) for word in each.words], at
        )
        for at, each in enumerate(dialect.split(text))
    ]


def _in_order(found: Iterable[Directive]) -> list[Directive]:
    return [each for _, each in sorted({each.line: each for each in found}.items())]


def _text(directive: Directive) -> str:
    return " ".join(directive.words)
