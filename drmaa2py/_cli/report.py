"""`report`, and its text for a terminal."""

import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from drmaa2py import tools
from drmaa2py._cli import formatting, jobs, lookup, options, output, periods, terminal
from drmaa2py._cli.exits import UsageError
from drmaa2py._cli.output import Column
from drmaa2py._cli.overview import Cause, ErrorLines, Group, Overview, Scope
from drmaa2py._cli.parser import Arguments, Parser
from drmaa2py._cli.resources import RESOURCES
from drmaa2py._cli.terminal import paint, printable, say
from drmaa2py.tools import JobRow

_MOST_GROUPS, _MOST_DETAILS, _MOST_ADVICE = 15, 3, 5
_LONGEST_LINE, _WIDE = 300, 100
_COUNTS = {"DONE": "done", "FAILED": "failed", "RUN": "running", "WAIT": "queued", "UNKNOWN": "unknown"}


def report_options(parser: Parser) -> None:
    options.add_sessions(parser)
    parser.add_argument("--since", type=periods.since, metavar="WHEN", help=periods.SINCE_HELP)
    parser.add_argument("--all", action="store_true", help="leave out no line, even past one screen")
    parser.add_argument("--html", metavar="FILE", help="write one page with a timeline and plots")
    options.add_format(parser)
    parser.epilog = (
        "Without --since it covers a named session whole, and otherwise all since the start of yesterday. "
        "The formats for programs have a record for each job. Nothing is submitted."
    )


def report(arguments: Arguments) -> None:
    if arguments.html is not None and arguments.format != "table":
        raise UsageError("give --html or --format, not both")
    since = arguments.since or (None if arguments.session else periods.since("yesterday"))
    scope = Scope(arguments.contact, arguments.session or (), since)
    stored = lookup.jobs_of(lookup.session_names(arguments.contact, arguments.session))
    rows = tools.current_rows(stored, since=since, with_usage=True)
    if arguments.format != "table":
        sys.stdout.write(output.serialized(arguments.format, _records(rows)))
    elif arguments.html is not None:
        from drmaa2py._cli.report_page import page

        text = page(Overview(scope, rows))
        with open(arguments.html, "w", encoding="utf-8") as file:
            file.write(text)
    elif (overview := Overview(scope, rows)).rows:
        sys.stdout.write("\n".join(_paragraphs(overview, whole=arguments.all)))
    elif since and stored:
        say(
            f"no jobs since {formatting.local_time(since)}; an earlier --since, such as 7d, looks further back"
        )
    else:
        say("no jobs")


def _records(rows: Sequence[JobRow]) -> list[dict[str, Any]]:
    lines = ErrorLines(math.inf)
    return [
        jobs.fields(row) | {"array_id": row.array_id, "last_error_line": lines.of(row) or None}
        for row in sorted(rows, key=lambda row: formatting.natural_order(row.info.job_id))
        if not row.job.is_replaced
    ]


def _paragraphs(overview: Overview, *, whole: bool) -> Iterator[str]:
    counts = ", ".join(
        paint(f"{overview.counts[stage]:,} {stage}", style)
        for stage, style in formatting.STAGES.items()
        if overview.counts[stage]
    )
    yield f"{paint(overview.headline, 'bold')}: {counts}\n"
    groups = overview.groups[: None if whole else _MOST_GROUPS]
    yield output.table(groups, _columns(overview)) + _rest(len(overview.groups) - len(groups), "row", "")
    for cause in overview.failures:
        yield _cause(cause, "bold red", whole)
    for cause in overview.waiting:
        yield _cause(cause, "bold yellow", whole)
    if advised := [group for group in overview.groups if group.advice]:
        shown = advised[: None if whole else _MOST_ADVICE]
        lines = [_line(f"{group.name} in {group.session}: {group.advice}") for group in shown]
        yield "".join([paint("Next time", "bold"), "\n", *lines, _rest(len(advised) - len(shown), "line")])


def _columns(overview: Overview) -> list[Column[Group]]:
    is_wide = (terminal.columns(sys.stdout) or _WIDE) >= _WIDE

    def count(title: str, stage: str) -> Column[Group]:
        style = formatting.STAGES[stage]
        return Column(
            title,
            lambda group: group.counts[stage] or None,
            True,
            style=lambda group: style * bool(group.counts[stage]),
        )

    def use(at: int) -> Column[Group]:
        return Column(
            RESOURCES[at].title.upper(),
            lambda group: str(group.uses[at]).replace(" of ", " of " if is_wide else "/"),
        )

    return [
        Column("SESSION", lambda group: group.session, least=8),
        Column("NAME", lambda group: group.name, least=10),
        *([Column[Group]("ID", lambda group: group.ids)] if is_wide else []),
        *(count(title, stage) for title, stage in _COUNTS.items() if overview.counts[stage]),
        *map(use, range(len(RESOURCES))),
    ]


def _cause(cause: Cause, style: str, whole: bool) -> str:
    shown = cause.details[: None if whole else _MOST_DETAILS]
    lines = [_line(": ".join(filter(None, (detail.who, detail.text))), whole) for detail in shown]
    lines.append(_rest(sum(len(detail.rows) for detail in cause.details[len(shown) :]), "job"))
    lines += [f"  {paint(printable(command), 'cyan')}\n" for command in cause.commands]
    return "".join([paint(cause.heading, style), "\n", *lines])


def _line(text: str, whole: bool = True) -> str:
    """Unless it must be whole, it takes at most two lines of a terminal."""
    text, columns = printable(text), terminal.columns(sys.stdout)
    room = 2 * (columns - 12) if columns and columns > 20 else _LONGEST_LINE
    if not whole and terminal.width(text) > room:
        text = terminal.shorten(text, room)
    return (terminal.wrapped(f"  {text}", columns, indent=4) if columns else f"  {text}") + "\n"


def _rest(count: int, noun: str, indent: str = "  ") -> str:
    return f"{indent}and {formatting.counted(count, f'more {noun}')}, which --all shows\n" if count else ""
