"""How a backend describes its scheduler's job scripts: where the directives are, and what each asks for."""

import math
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

Fields = dict[str, Any]


class Directive(NamedTuple):
    """One option of a script. Each item of a list such as `-l a=1,b=2` is one, under a name such as `-l a`."""

    name: str
    value: str
    words: Sequence[str]
    """The same as a native option."""
    line: int = 0


class DirectiveError(ValueError):
    """A directive cannot be read."""

    def __init__(self, line: int, why: object) -> None:
        super().__init__(str(why))
        self.line = line


class Given:
    """The directives that one rule reads, and what it finds out about them besides their fields."""

    def __init__(self, directives: Sequence[Directive], earlier: Mapping[str, Any]) -> None:
        self.directives = directives
        self.earlier = earlier
        """The fields that the rules before it gave."""
        self.fields: Fields = {}
        self.concerns: Collection[str] = ()
        self.replaced: Collection[str] | None = None
        self.respell: Callable[[Mapping[str, Any]], Sequence[str]] | None = None
        """Gives the native options for fields that the caller has changed, where they need the script's names."""
        self.of_the_site: list[Directive] = []
        self.obstacles: list[tuple[Directive, str]] = []

    def __contains__(self, name: str) -> bool:
        return any(directive.name == name for directive in self.directives)

    @property
    def last(self) -> Directive:
        """Of rivals, such as `--requeue` and `--no-requeue`, this one holds."""
        return self.directives[-1]

    def get(self, name: str, read: Callable[[str], Any] = str, default: Any = None) -> Any:
        """A directive's value, as `read` converts it. Values that add up are joined with commas."""
        if not (found := self._named(name)):
            return default
        try:
            return read(",".join(directive.value for directive in found))
        except (ValueError, OverflowError) as error:
            raise DirectiveError(found[-1].line, error) from None

    def keep(self, *replaced: str) -> None:
        """The fields say it only roughly, so its own scheduler gets the directives, and not the `replaced` fields."""
        self.replaced = (*(self.replaced or ()), *replaced)

    def set_aside(self, name: str) -> None:
        """The directive, or a part that no field has, names something of the site's. Other schedulers go without."""
        self.keep()
        self.of_the_site += self._named(name)

    def cannot_carry(self, name: str, why: str = "") -> None:
        """No field says what the directive asks for, so other schedulers refuse it."""
        self.keep()
        self.obstacles += [(directive, why) for directive in self._named(name)]

    def mail(self, addresses: str, *, on_start: bool, on_end: bool) -> Fields:
        """The fields for mail to those whom the directive `addresses` lists."""
        to = self.get(addresses, lambda text: text.split(",") if text else None)
        return {"email": to, "email_on_started": on_start, "email_on_terminated": on_end}

    def _named(self, name: str) -> list[Directive]:
        return [directive for directive in self.directives if directive.name == name]


class Rule(NamedTuple):
    """Turns some directives into fields of a `JobTemplate`, or of `Startup`. It applies if a script has any."""

    names: Collection[str]
    read: Callable[[Given], Fields] = lambda given: {}
    """It may raise ValueError. A field that is None stays unset; if the caller sets it, `keep` no longer holds."""


def sets(name: str, field: str, read: Callable[[str], Any] = str) -> Rule:
    """The rule for a directive that says just what one field does."""
    return Rule([name], lambda given: {field: given.get(name, read)})


class Startup(NamedTuple):
    """How a script is started, as far as no field of a template says it."""

    shell: str = ""
    """It runs the script, in place of the program in the `#!` line."""
    default_shell: str = "bash"
    """For a script with no such line."""
    login: bool = False
    """The user's login files are read first."""
    truncate_output: bool = False
    truncate_error: bool = False


class Dialect(NamedTuple):
    """One scheduler's job scripts."""

    prefix: str
    """A regular expression for the start of a line with directives."""
    split: Callable[[str], Iterable[Directive]]
    """Reads the rest of such a line. It may raise ValueError."""
    rules: Sequence[Rule]
    """A directive that none of them names is a native option."""
    of_the_site: Callable[[Directive], bool]
    """Whether such a native option is a queue, account, quality of service or constraint."""
    variables: Mapping[str, str]
    """What a script gets on other schedulers. Each is text for double quotes, and is unset if a name in it has
    no value: `{directory}`, `{name}`, `{id}`, `{number}`, `{slots}`, `{nodes}`, `{node_slots}`, `{threads}`, `{memory}`
    and `{slot_memory}` in MiB; `{tasks}` and `{node_tasks}`; `{hosts}`, a file; and in an array `{index}`,
    `{first}`, `{last}`, `{step}`, `{count}` and `{array}`.
    """
    everywhere: Collection[str] = ()
    """Those of them that its own scheduler lacks, or gets wrong for a job of ours."""
    outside_array: Mapping[str, str] = {}
    """The values that some of them then have."""
    proof: Collection[str] = ()
    """The variables with the job's id by which programs recognise the scheduler. Others never export them."""
    programs: Mapping[str, str] = {}
    """Shell scripts, by name, that stand in for its launchers on other schedulers."""
    stops_at: str = ""
    """A regular expression for the start of a line after which directives are only comments."""
    continues_lines: bool = False
    """A backslash at the end of a line adds the next one."""
    first_wins: str = ""
    """A regular expression for the names whose first value holds. For others the last does."""
    adds_up: str = ""
    """Likewise, for those whose values all hold."""
    default_mail: Sequence[str] = ()
    """The native option for the mail that a script gets without asking."""
    startup: Startup = Startup()
    starts_at_home: bool = False
    """By default a job starts in the home folder."""
    logs_start_at_caller: bool = False
    """A relative path of a log starts where the job was submitted, wherever it runs."""
    output: str | None = None
    """The default log, in the placeholders of `LogName`."""
    error: str | None = None
    """Without one, errors go to the log of the output."""
    in_folder: tuple[str, str] | None = None
    """The names of the two logs, if the path of one may be a folder."""


def whole_number(text: str) -> int:
    """A count, from 1 up."""
    if not re.fullmatch(r"0*[1-9][0-9]{0,8}", text):
        raise ValueError(f"expected a whole number from 1 up, got {text!r}")
    return int(text)


def memory_size(text: str, bare: float) -> int:
    """KiB, from text such as `4gb` or `1.5G`. A number without a unit counts in `bare` KiB."""
    if not (match := re.fullmatch(r"([0-9]{1,19}(?:\.[0-9]*)?)([kmgtp]?)(i?b)?", text.lower())):
        raise ValueError(f"cannot read {text!r} as a size")
    unit = 1024 ** "kmgtp".index(match[2]) if match[2] else 1 / 1024 if match[3] else bare
    return math.ceil(float(match[1]) * unit)


def clock_time(text: str, *forms: str) -> int:
    """Seconds, from the first of the `forms` that fits. In one such as `D-H:M`, a letter stands for a number."""
    for form in forms:
        if match := re.fullmatch(re.sub("[DHMS]", r"(?P<\g<0>>[0-9]{1,9})", form), text):
            seconds = {"D": 86400, "H": 3600, "M": 60, "S": 1}
            return sum(int(amount) * seconds[unit] for unit, amount in match.groupdict().items())
    raise ValueError(f"cannot read {text!r} as a time; write {' or '.join(forms)}")


def touch_time(text: str) -> datetime:
    """From `[[[[CC]YY]MM]DD]hhmm[.SS]`. What is left out is as in the next such time."""
    from dateutil.relativedelta import relativedelta

    digits, _, seconds = text.partition(".")
    if not re.fullmatch(r"([0-9]{2}){2,6}(\.[0-9]{2})?", text):
        raise ValueError(f"cannot read {text!r} as a time; write [[CC]YY]MMDDhhmm[.SS]")
    now = datetime.now()
    time = datetime.strptime(f"{now:%Y%m%d}"[: 12 - len(digits)] + digits + (seconds or "00"), "%Y%m%d%H%M%S")
    period = {4: relativedelta(days=1), 6: relativedelta(months=1), 8: relativedelta(years=1)}
    return time + period[len(digits)] if time < now and len(digits) in period else time


def yes_or_no(text: str) -> bool:
    """From `y`, `yes`, `n` or `no`."""
    if text.lower() not in ("y", "yes", "n", "no"):
        raise ValueError(f"expected y or n, got {text!r}")
    return text.lower().startswith("y")


def assigned(text: str) -> dict[str, str]:
    """The variables that a list such as `A=1,B` sets. The others are inherited."""
    return dict(item.split("=", 1) for item in text.split(",") if "=" in item)


def prerequisites(text: str) -> Fields:
    """The fields for a list such as `afterok:1:2,afterany:3`."""
    kinds, fields = {"afterok": "after_success", "afterany": "after_any", "afternotok": "after_failure"}, {}
    for kind, *jobs in (term.split(":") for term in text.split(",")):
        if kind not in kinds or not jobs or kinds[kind] in fields or (kind == "afternotok" and len(jobs) > 1):
            raise ValueError("only afterok, afterany and afternotok of one job are supported")
        fields[kinds[kind]] = jobs
    return fields


def quoted_words(text: str, *, escape: str = "\\", comment: str = "#") -> list[str]:
    """Words as a shell would split them, up to a comment: by default any `#` outside quotes."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, escape, comment
    return list(lexer)
