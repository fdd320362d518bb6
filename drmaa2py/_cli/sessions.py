"""`sessions` and `clean`."""

import sys
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import drmaa2py as drmaa2
from drmaa2py import Drmaa2Exception, SessionInfo, tools
from drmaa2py._cli import formatting, lookup, options, output, periods
from drmaa2py._cli.exits import FAILURE
from drmaa2py._cli.formatting import counted
from drmaa2py._cli.output import Column
from drmaa2py._cli.parser import Arguments, Parser
from drmaa2py._cli.terminal import say
from drmaa2py.tools import Cleaned, SessionSize


class _Session(NamedTuple):
    info: SessionInfo
    size: SessionSize | None
    """None if it cannot be read, as when its backend is no longer installed."""

    def to_dict(self) -> dict[str, Any]:
        if self.size is None:
            return self.info.to_dict() | dict.fromkeys(("created", "jobs", "files", "size"))
        return self.info.to_dict() | self.size._asdict() | {"created": self.size.created.isoformat()}


def sessions_options(parser: Parser) -> None:
    parser.add_argument("--contact", help="only this scheduler's sessions")
    parser.add_argument(
        "--destroy",
        metavar="NAME",
        action="append",
        help="forget a session and remove its jobs' logs; running jobs go on. It can be repeated.",
    )
    options.add_format(parser)


def sessions(arguments: Arguments) -> None:
    if arguments.destroy:
        for name in lookup.session_names(arguments.contact, arguments.destroy, kind=None):
            drmaa2.destroy_session(name)
        return
    stored = drmaa2.list_sessions(arguments.contact)
    stored.sort(key=lambda each: formatting.natural_order(each.session_name))
    columns: list[Column[_Session]] = [
        Column("SESSION", lambda each: each.info.session_name),
        Column("KIND", lambda each: each.info.kind),
        Column("CONTACT", lambda each: each.info.contact, least=12),
        Column("CLUSTER", lambda each: each.info.cluster_name, least=8),
        Column("AGE", lambda each: each.size and _age(each.size.created), right=True),
        Column("JOBS", lambda each: each.size and each.size.jobs, right=True),
        Column("FILES", lambda each: each.size and each.size.files, right=True),
        Column("SIZE", lambda each: each.size and formatting.size(each.size.size), right=True),
    ]
    output.show(arguments.format, list(map(_measured, stored)), columns, "no sessions")


def _measured(info: SessionInfo) -> _Session:
    try:
        return _Session(info, tools.session_size(info.session_name))
    except Drmaa2Exception:
        return _Session(info, None)


def _age(created: datetime) -> str | None:
    return formatting.duration(max(datetime.now(created.tzinfo) - created, timedelta(0)))


def clean_options(parser: Parser) -> None:
    options.add_sessions(parser)
    parser.add_argument(
        "--older-than",
        type=periods.span,
        default="14d",
        metavar="SPAN",
        help="since the job's end; 14d by default",
    )
    parser.add_argument(
        "--keys", action="store_true", help="free old keys in sessions that still use keys, too"
    )
    parser.add_argument("--dry-run", action="store_true", help="only say what would go")
    options.add_format(parser)
    parser.epilog = (
        "Unfinished jobs, their prerequisites, and files that --output or --error named are never touched. "
        "A job whose key has been freed runs again if it is submitted again."
    )


def clean(arguments: Arguments) -> int:
    names = lookup.session_names(arguments.contact, arguments.session)
    results = tools.clean_sessions(
        names, arguments.older_than, keys=arguments.keys, dry_run=arguments.dry_run
    )
    freed = [each for each in results if each.jobs or each.files]
    columns: list[Column[Cleaned]] = [
        Column("SESSION", lambda each: each.session_name),
        Column("JOBS", lambda each: each.jobs, right=True),
        Column("FILES", lambda each: each.files, right=True),
        Column("SIZE", lambda each: formatting.size(each.size), right=True),
    ]
    if_none = f"nothing to remove that is older than {formatting.duration(arguments.older_than)}"
    output.show(arguments.format, freed, columns, if_none, Cleaned._asdict)
    if freed:
        jobs, files = sum(each.jobs for each in freed), sum(each.files for each in freed)
        size = formatting.size(sum(each.size for each in freed))
        amount = f"{counted(jobs, 'job')}, {counted(files, 'file')} and {size}"
        sys.stdout.flush()
        say(f"would remove {amount}" if arguments.dry_run else f"removed {amount}")
    for each in results:
        if each.problem:
            say(f"cannot clean {each.session_name}: {each.problem}")
        elif each.kept_keys:
            kept = counted(each.kept_keys, "old job")
            say(f"{each.session_name} still uses keys, so it keeps {kept}; --keys removes those too")
    return FAILURE if any(each.problem for each in results) else 0
