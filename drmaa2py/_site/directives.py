"""Reading the directives of a job script, by the tables of the backend that it was written for."""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from drmaa2py._model.errors import InvalidArgumentException, suggest
from drmaa2py._model.templates import JobTemplate
from drmaa2py._site import plugins
from drmaa2py.backend._directives import Dialect, Directive, DirectiveError, Given, Rule, Startup

_OPTION = r"[ \t\xa0]*[-\u2010-\u2015]{1,2}[A-Za-z@]"  # also as a word processor spells it
_ANY_DIRECTIVE = rf"(?m)^[ \t]*#(?:\$|[ \t]*[A-Z]{{2,}}){_OPTION}"
_MAX_CHARACTERS = 64 * 1024
OF_THE_SITE = {"queue_name", "accounting_id", "features", "email", "email_on_started", "email_on_terminated"}
"""The fields that other schedulers go without."""


class Reading(NamedTuple):
    """All that a script's directives ask for."""

    dialect: Dialect
    lines: Sequence[str]
    parts: Sequence[Given]
    """One for each rule that applied."""
    natives: Sequence[Directive]
    """The directives that no rule names."""
    fields: dict[str, Any]
    startup: Startup

    def set_aside(self, fields: Mapping[str, Any]) -> tuple[set[str], list[Directive]]:
        """What other schedulers go without: those of `fields` that are as directives say, and the directives."""
        names, aside = set(), [each for each in self.natives if self.dialect.of_the_site(each)]
        for part in self.parts:
            own = {name for name in OF_THE_SITE & part.fields.keys() if fields.get(name) == part.fields[name]}
            names |= own
            aside += part.directives if own else part.of_the_site
        return names, aside

    def cite(self, directives: Iterable[Directive]) -> str:
        return ", ".join(cited(self.lines, line) for line in sorted({each.line for each in directives}))


def cited(lines: Sequence[str], line: int) -> str:
    text = re.sub(r"\s+#\s.*", "", lines[line - 1].strip())
    return f"line {line} ({text[:80]!r}{'...' * (len(text) > 80)})"


def may_have_any(text: str) -> bool:
    """Otherwise the backends are not worth loading."""
    return "#" in text and bool(re.search(_ANY_DIRECTIVE, text))


def dialects_in(text: str) -> list[str]:
    """The backends whose schedulers would find a directive."""
    if not may_have_any(text):
        return []
    lines = text.split("\n")
    return [
        name
        for name, dialect in plugins.dialects().items()
        if any(re.match(_OPTION, rest) for _, rest in _lines_of(dialect, lines))
    ]


def dialect_named(name: str) -> Dialect:
    if name not in (known := plugins.dialects()):
        raise InvalidArgumentException(f"dialect: no scheduler's scripts are {name!r}{suggest(name, known)}")
    return known[name]


def read(text: str, name: str, path: str) -> Reading:
    """`name` is the backend's, and `path` is for messages."""
    dialect, lines = dialect_named(name), text.split("\n")
    try:
        return interpret(dialect, _directives(dialect, lines), lines)
    except DirectiveError as error:
        raise InvalidArgumentException(f"{path}, {cited(lines, error.line)}: {error}") from None


def interpret(dialect: Dialect, given: Iterable[Directive], lines: Sequence[str] = ()) -> Reading:
    """Apply the dialect's rules. Raises DirectiveError."""
    directives, fields = _that_hold(dialect, given), dict[str, Any]()
    parts = [part for rule in dialect.rules if (part := _apply(rule, directives, fields))]
    startup = dialect.startup._replace(**{key: fields.pop(key) for key in Startup._fields if key in fields})
    taken = {directive.name for part in parts for directive in part.directives}
    natives = [directive for directive in directives if directive.name not in taken]
    return Reading(dialect, lines, parts, natives, fields, startup)


_read_once = functools.lru_cache(maxsize=16)(read)


def of_template(template: JobTemplate) -> Reading | None:
    if template.script is None or template.script_dialect in (None, "none"):
        return None
    return _read_once(template.script, template.script_dialect, template.remote_command or "script")


def _lines_of(dialect: Dialect, lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    """The number of each line with directives, and what follows its prefix."""
    numbered, prefix = enumerate(lines, 1), re.compile(dialect.prefix)
    for number, line in numbered:
        if match := prefix.match(line):
            pieces = [line[match.end() :]]
            while dialect.continues_lines and pieces[-1].endswith("\\"):
                pieces[-1:] = pieces[-1][:-1], next(numbered, (0, ""))[1]
            yield number, "".join(pieces)
        elif dialect.stops_at and re.match(dialect.stops_at, line):
            return


def unread_line(text: str, dialect: Dialect) -> int | None:
    """The first directive that its scheduler takes for a comment, as it follows a command."""
    lines = text.partition("<<")[0].split("\n")  # a here-document may hold another job's script
    last = max((number for number, _ in _lines_of(dialect, lines)), default=0)
    option = re.compile(dialect.prefix + _OPTION)
    return next((number for number, line in enumerate(lines[last:], last + 1) if option.match(line)), None)


def _directives(dialect: Dialect, lines: Sequence[str]) -> Iterator[Directive]:
    size = 0
    for number, rest in _lines_of(dialect, lines):
        try:
            if (size := size + len(rest) + 1) > _MAX_CHARACTERS:
                raise ValueError(f"a script's directives can have at most {_MAX_CHARACTERS:,} characters")
            yield from (directive._replace(line=number) for directive in dialect.split(rest))
        except ValueError as error:
            raise DirectiveError(number, error) from None


def _that_hold(dialect: Dialect, directives: Iterable[Directive]) -> list[Directive]:
    """Less those that a repetition overrules."""
    held: dict[object, Directive] = {}
    for at, directive in enumerate(directives):
        if re.fullmatch(dialect.adds_up, directive.name):
            held[at] = directive
        elif not (directive.name in held and re.fullmatch(dialect.first_wins, directive.name)):
            held.pop(directive.name, None)
            held[directive.name] = directive
    return list(held.values())


def _apply(rule: Rule, directives: Sequence[Directive], fields: dict[str, Any]) -> Given | None:
    """It adds to `fields`, as a template holds them."""
    if not (own := [directive for directive in directives if directive.name in rule.names]):
        return None
    given = Given(own, fields)
    try:
        given.concerns = read = rule.read(given)
        found = {name: value for name, value in read.items() if value is not None}
        fields |= found
        template = JobTemplate.from_dict({k: v for k, v in fields.items() if k not in Startup._fields})
    except DirectiveError:
        raise
    except (ValueError, OverflowError) as error:
        raise DirectiveError(own[-1].line, error) from None
    given.fields = {name: getattr(template, name) for name in found if name not in Startup._fields}
    fields |= given.fields
    return given
