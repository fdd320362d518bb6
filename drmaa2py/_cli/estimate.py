"""`estimate`."""

import sys

import drmaa2py as drmaa2
from drmaa2py import Placement, tools
from drmaa2py._cli import formatting, job_options, options, output, templates
from drmaa2py._cli.exits import FAILURE
from drmaa2py._cli.output import Column
from drmaa2py._cli.parser import Arguments, Parser
from drmaa2py._cli.terminal import say


def estimate_options(parser: Parser) -> None:
    parser.add_argument("--contact", action="append", help="a scheduler to ask; repeat it to compare several")
    options.add_timeout(parser, "how long a scheduler may take to answer; 30s by default", default=30)
    options.add_format(parser)
    job_options.add_job(parser)
    parser.usage = "%(prog)s [OPTION...] [[--] COMMAND [ARGUMENT...]]"
    parser.epilog = "Nothing is submitted. The exit status is 1 if no contact can take the job."


def estimate(arguments: Arguments) -> int:
    template = templates.template(arguments, arguments.command)
    template = template.replace(remote_command=template.remote_command or "true", indices=None)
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
