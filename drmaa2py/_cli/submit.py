"""`submit` and `estimate`."""

import argparse
import contextlib
import re
import sys
from collections.abc import Iterator

import drmaa2py as drmaa2
from drmaa2py import JobTemplate, Placement, tools
from drmaa2py._cli import formatting, options, output, templates
from drmaa2py._cli.exits import FAILURE, UsageError
from drmaa2py._cli.lookup import JobLookup, temporary_session
from drmaa2py._cli.output import Column
from drmaa2py._cli.parser import Arguments, Parser
from drmaa2py._cli.terminal import say


def submit_options(parser: Parser) -> None:
    parser.add_argument(
        "--array",
        type=_indices,
        metavar="FIRST-LAST[:STEP]",
        help=f"a task for each index, which it finds in DRMAA2PY_INDEX, or in place of '{drmaa2.PARAMETRIC_INDEX}'",
    )
    parser.add_argument(
        "--max-parallel", type=_at_least_one, metavar="N", help="the most tasks that run at once"
    )
    parser.add_argument("--session", metavar="NAME", help="by default one for each contact")
    parser.add_argument("--key", help="submit only once: the same key gives the same id")
    parser.add_argument(
        "--retry-failed", action="store_true", help="submit again if the key's job has failed"
    )
    add_dry_run(parser)
    templates.add_job(parser)


def add_dry_run(parser: Parser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="only print the submit command and the script")


def _at_least_one(text: str) -> int:
    if (number := templates.whole_number(text)) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return number


def _indices(text: str) -> tuple[int, int, int]:
    if not (match := re.fullmatch(r"([0-9]+)-([0-9]+)(?::([0-9]+))?", text)):
        hint = "; --max-parallel limits the tasks at once" if "%" in text else ""
        raise argparse.ArgumentTypeError(f"write a range, such as 1-100 or 1-100:5{hint}")
    first, last, step = int(match[1]), int(match[2]), int(match[3] or 1)
    if not first or not step:
        raise argparse.ArgumentTypeError("indices and steps count from 1")
    if last < first:
        raise argparse.ArgumentTypeError(f"{text} ends before it begins")
    return first, last, step


def submit(arguments: Arguments) -> None:
    if arguments.max_parallel and not arguments.array:
        raise UsageError("--max-parallel needs --array")
    if arguments.retry_failed and arguments.key is None:
        raise UsageError("--retry-failed needs --key")
    template = templates.job_template(arguments)
    if arguments.dry_run:
        if arguments.array:
            say("this shows a single job; an array adds its indices to the command")
        contacts = (each.contact for each in drmaa2.list_sessions() if each.session_name == arguments.session)
        return dry_run(arguments.contact or next(contacts, None), template)
    once = {"key": arguments.key, "retry_failed": arguments.retry_failed}
    with JobLookup(arguments.contact, arguments.session) as lookup:
        session = lookup.session_for_submitting(arguments.key)
        with opened_prerequisites(session.contact, template):
            if arguments.array:
                first, last, step = arguments.array
                array = session.run_bulk_jobs(template, first, last, step, arguments.max_parallel, **once)
                print(array.job_array_id)
            else:
                print(session.run_job(template, **once).job_id)
    return None


@contextlib.contextmanager
def opened_prerequisites(contact: str | None, template: JobTemplate) -> Iterator[None]:
    """The library reads a prerequisite's true outcome only if its session is open."""
    with JobLookup(contact) as lookup:
        for ids in (template.after_success, template.after_failure, template.after_any):
            for each in ids or ():
                lookup.in_sessions(each)
        yield


def dry_run(contact: str | None, template: JobTemplate) -> None:
    with temporary_session(contact) as session, opened_prerequisites(contact, template):
        print(str(session.render(template)).rstrip("\n"))


def estimate_options(parser: Parser) -> None:
    parser.add_argument("--contact", action="append", help="a scheduler to ask; repeat it to compare several")
    options.add_timeout(parser, "how long a scheduler may take to answer; 30s by default", default=30)
    options.add_format(parser)
    templates.add_job(parser)
    parser.usage = "%(prog)s [OPTION...] [[--] COMMAND [ARGUMENT...]]"
    parser.epilog = "Nothing is submitted. The exit status is 1 if no contact can take the job."


def estimate(arguments: Arguments) -> int:
    template = templates.template(arguments, arguments.command)
    template = template.replace(remote_command=template.remote_command or "true")
    contacts = arguments.contact or [tools.get_contact(None).name]
    placements = drmaa2.rank_contacts(template, contacts, timeout=arguments.timeout)
    shown: list[Column[Placement]] = [
        Column("CONTACT", lambda each: each.contact),
        Column("START", _start, style=lambda each: "red" if each.problem else "green"),
    ]
    output.show(arguments.format, placements, shown, "no contact was asked")
    if arguments.format == "table":  # a column would cut the reasons short
        sys.stdout.flush()
        for each in placements:
            if each.problem:
                say(f"{each.contact}: {each.problem}")
    return FAILURE if all(each.problem for each in placements) else 0


def _start(placement: Placement) -> str:
    if placement.start_time is None:
        return "ruled out" if placement.problem else "the scheduler does not say"
    when = formatting.from_now(placement.start_time)
    return when if when == "now" else f"{when}, at {formatting.local_time(placement.start_time)}"
