"""`resubmit`."""

import argparse
import re
from collections.abc import Sequence
from typing import Any

import drmaa2py as drmaa2
from drmaa2py import Drmaa2Exception, InvalidArgumentException, Job, JobState, JobTemplate, tools
from drmaa2py import TerminationReason as Reason
from drmaa2py._cli import formatting, lookup, periods
from drmaa2py._cli.exits import FAILURE, Failure, UsageError
from drmaa2py._cli.field_names import in_options
from drmaa2py._cli.parser import Arguments, Parser
from drmaa2py._cli.terminal import printable, say
from drmaa2py.backend import suggest
from drmaa2py.tools import JobRow

_BY_WORD = {words.option: reason for reason, words in formatting.REASONS.items()}
ONLY_IF_NAMED = (Reason.CANCELLED, Reason.DEPENDENCY, Reason.LOST)
"""Someone has ended these on purpose; they come along with their prerequisites; and they may have done their work."""


def resubmit_options(parser: Parser) -> None:
    parser.usage = "%(prog)s (ID... | --session NAME | --since WHEN) [OPTION...]"
    parser.add_argument("ids", nargs="*", metavar="ID", help="a job or an array, by its id, key or name")
    parser.add_argument("--session", metavar="NAME", action="append", help="the failures of this session")
    parser.add_argument(
        "--since", type=periods.since, metavar="WHEN", help=f"those since {periods.SINCE_HELP}"
    )
    parser.add_argument(
        "--reason",
        type=_reason,
        action="append",
        help=f"only for this one of: {', '.join(_BY_WORD)}",
    )
    parser.add_argument(
        "--memory", type=_memory, default={}, metavar="SIZE", help="such as 16G, or 2x for twice as much"
    )
    parser.add_argument(
        "--time", type=_time, default={}, metavar="SPAN", help="such as 8h, or 2x for twice as long"
    )
    parser.add_argument("--dry-run", action="store_true", help="only list the failed jobs that it would take")
    parser.epilog = (
        "It prints the new ids. The dependants that the failures had ruled out are submitted again too. "
        "--session and --reason can be repeated."
    )


def _reason(text: str) -> Reason:
    if (reason := _BY_WORD.get(text.lower()) or Reason.__members__.get(text.upper())) is None:
        raise argparse.ArgumentTypeError(f"{text!r} is no reason{suggest(text, _BY_WORD)}")
    return reason


def _memory(text: str) -> dict[str, Any]:
    return _amount(text, "memory_factor", "memory", "min_phys_memory", "G")


def _time(text: str) -> dict[str, Any]:
    return _amount(text, "time_factor", "time_limit", "time_limit", "h")


def _amount(text: str, factor: str, exact: str, field: str, unit: str) -> dict[str, Any]:
    """The argument of `JobSession.resubmit` that the text stands for."""
    if times := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)[xX]", text.strip()):
        if not 1 <= float(times[1]) <= 100:
            raise argparse.ArgumentTypeError(f"a factor must be from 1x to 100x, got {text}")
        return {factor: float(times[1])}
    if re.fullmatch(r"[0-9.]+", text.strip()):
        raise argparse.ArgumentTypeError(f"add a unit, as in {text}{unit} or {text}x")
    try:
        return {exact: getattr(JobTemplate.from_dict({field: text}), field)}
    except InvalidArgumentException as error:
        raise argparse.ArgumentTypeError(str(error).removeprefix(f"{field}: ")) from None


def resubmit(arguments: Arguments) -> int:
    # No id must not mean all: `resubmit $ID` would submit everything when the variable is empty.
    if not (arguments.ids or arguments.session or arguments.since):
        raise UsageError("give at least one id, --session or --since")
    if arguments.ids and len(arguments.session or ()) > 1:
        raise UsageError("ids are looked for in one --session, or in all")
    rows = _named(arguments) if arguments.ids else _in_sessions(arguments)
    by_session: dict[str, dict[Job, JobRow]] = {}
    for row in rows:
        by_session.setdefault(str(row.job.session_name), {})[row.job] = row
    if not rows:
        say("there are no failed jobs to resubmit")
    done = [_submit(name, list(failed.values()), arguments) for name, failed in by_session.items()]
    return 0 if all(done) else FAILURE


def _in_sessions(arguments: Arguments) -> list[JobRow]:
    jobs = lookup.jobs_of(lookup.session_names(arguments.contact, arguments.session))
    return [row for row in tools.current_rows(jobs, since=arguments.since) if is_due(row, arguments.reason)]


def _named(arguments: Arguments) -> list[JobRow]:
    """All ids are checked before anything is submitted."""
    found = []
    with lookup.JobLookup(arguments.contact, arguments.session and arguments.session[0]) as finder:
        for wanted in arguments.ids:
            if (jobs := finder.jobs(wanted))[0].session_name is None:
                raise Failure(f"job {wanted} is in none of your sessions, so its command is unknown")
            rows = tools.current_rows(jobs, since=arguments.since)
            reasons = arguments.reason or (list(Reason) if len(jobs) == 1 else None)
            if len(rows) == len(jobs) == 1 and not is_due(rows[0], list(Reason)):
                state = rows[0].info.job_state
                why = f"is {state.name if state else 'in an unknown state'}"
                why = "has been replaced by a later job" if jobs[0].is_replaced else why
                raise Failure(f"job {wanted} {why}, so it cannot be resubmitted")
            found += [row for row in rows if is_due(row, reasons)]
    return found


def is_due(row: JobRow, reasons: Sequence[Reason] | None) -> bool:
    if row.info.job_state not in (JobState.FAILED, JobState.UNDETERMINED) or row.job.is_replaced:
        return False
    reason = row.info.termination_reason
    return reason in reasons if reasons else reason not in ONLY_IF_NAMED


def _submit(name: str, rows: list[JobRow], arguments: Arguments) -> bool:
    """One session's refusal does not keep the others from their turn."""
    if arguments.dry_run:
        for row in rows:
            print(printable(f"{name}: {formatting.outcome(row.info, row.job.key)}"))
        return True
    try:
        with drmaa2.open_job_session(name) as session:
            for job in session.resubmit([row.job for row in rows], **arguments.memory, **arguments.time):
                print(job.job_id)
    except Drmaa2Exception as error:
        say(f"cannot resubmit in {name}: {in_options(str(error), arguments)}")
        return False
    return True
