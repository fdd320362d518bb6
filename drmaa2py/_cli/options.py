"""Options that several verbs take. Those that describe a job are in `job_options.py`."""

import argparse

from drmaa2py import InvalidArgumentException, tools
from drmaa2py._cli.exits import UsageError
from drmaa2py._cli.parser import Arguments, Parser


def add_ids(parser: Parser, *, or_all: bool = False) -> None:
    parser.add_argument(
        "ids",
        nargs="*" if or_all else "+",
        metavar="ID",
        help="a job, an array or a task, by its id, key or name",
    )
    parser.add_argument("--session", metavar="NAME", help="look in this session alone")
    if or_all:
        parser.add_argument(
            "--all", action="store_true", help="every job of the session, by default the contact's"
        )


def add_sessions(parser: Parser) -> None:
    parser.add_argument("--contact", help="only this scheduler's sessions")
    parser.add_argument(
        "--session", metavar="NAME", action="append", help="only this one; it can be repeated"
    )


def check_ids(arguments: Arguments) -> None:
    # No id must not mean all: `cancel $ID` would end everything when the variable is empty.
    if bool(arguments.ids) == arguments.all:
        raise UsageError("give ids or --all, not both" if arguments.all else "give at least one id, or --all")


def add_format(parser: Parser, default: str | None = "table") -> None:
    parser.add_argument(
        "--format", choices=("table", "csv", "json", "yaml"), default=default, help="yaml needs the cli extra"
    )


def add_dry_run(parser: Parser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="only print the submit command and the script")


def add_timeout(parser: Parser, help: str, default: float | None = None) -> None:
    parser.add_argument("--timeout", type=_seconds, default=default, metavar="SPAN", help=help)


def _seconds(text: str) -> float:
    try:
        return tools.parse_duration(text).total_seconds()
    except InvalidArgumentException as error:
        raise argparse.ArgumentTypeError(str(error)) from None
