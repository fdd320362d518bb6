"""`cancel`, `hold`, `release`, `suspend` and `resume`."""

import functools

from drmaa2py import Drmaa2Exception, DrmCommunicationException, Job, control_jobs
from drmaa2py._cli import options
from drmaa2py._cli.exits import FAILURE, Failure
from drmaa2py._cli.lookup import JobLookup
from drmaa2py._cli.parser import Arguments, Parser
from drmaa2py._cli.terminal import say


def _options(parser: Parser) -> None:
    options.add_ids(parser, or_all=True)
    parser.epilog = "In an array, and with --all, it acts on the jobs whose state allows it."


def _control(call: str, arguments: Arguments) -> int:
    """One id's failure does not keep the others from their turn."""
    options.check_ids(arguments)
    status = 0
    with JobLookup(arguments.contact, arguments.session) as lookup:
        if arguments.all:
            control_jobs(call, lookup.all_jobs())
        for wanted in arguments.ids:
            try:
                _apply(call, wanted, lookup.jobs(wanted))
            except DrmCommunicationException:
                raise
            except (Drmaa2Exception, Failure) as error:
                say(str(error))
                status = FAILURE
    return status


def _apply(call: str, wanted: str, jobs: list[Job]) -> None:
    if len(jobs) == 1:
        getattr(jobs[0], call)()
    elif not control_jobs(call, jobs) and call != "terminate":
        raise Failure(f"no job of {wanted} is in a state to {call}")


cancel_options = hold_options = release_options = suspend_options = resume_options = _options
cancel, hold, release, suspend, resume = (
    functools.partial(_control, call) for call in ("terminate", "hold", "release", "suspend", "resume")
)
