"""`run`: a job that behaves like a command in the foreground."""

import contextlib
import os
import signal
import sys
from typing import TextIO

import drmaa2py as drmaa2
from drmaa2py import Drmaa2Exception, Job, JobInfo, JobSession, JobState, TerminationReason
from drmaa2py._cli import formatting, job_options, logs, options, starting, templates
from drmaa2py._cli.exits import FAILURE, Interrupted, by_signal
from drmaa2py._cli.parser import Arguments, Parser
from drmaa2py._cli.terminal import say

_QUIET_WAIT = 3
_CANCEL_WAIT = 60


def run_options(parser: Parser) -> None:
    options.add_dry_run(parser)
    job_options.add_job(parser)


def run(arguments: Arguments) -> int:
    template = templates.job_template(arguments)
    if arguments.dry_run:
        starting.dry_run(arguments.contact, template)
        return 0
    # A stream that the user has sent to a file goes only there. One that a script's directive has is also shown.
    hidden = {stream for stream in ("output", "error") if _is_given(f"{stream}_path", arguments)}
    is_plain = not (template.output_path or template.error_path or template.script_dialect)
    if is_plain and _share_a_file(sys.stdout, sys.stderr):
        template = template.replace(join_files=True)  # which keeps their lines in order
    # The session is this job's alone, so ending all of it also catches a job whose id never reached us.
    with drmaa2.create_job_session(contact=arguments.contact) as session:
        copier, infos = None, []
        try:
            with starting.with_prerequisites(session.contact, [template]) as (template,):
                _, jobs = starting.start(session, template)
            for job in jobs:
                copier = logs.Copier(job, [each for each in logs.distinct_streams(job) if each not in hidden])
                copier.start()
                _report_waiting(job, copier)
                copier.finish()
                infos.append(job.wait_terminated())
        except BaseException as error:
            if _cancel(session, copier if isinstance(error, Interrupted) else None):
                drmaa2.destroy_session(session)
            raise
        # A lost job's files are all that may yet explain it.
        if all(info.job_state is not JobState.UNDETERMINED for info in infos):
            drmaa2.destroy_session(session)
    statuses = [_exit_status(info, is_task=template.indices is not None) for info in infos]
    return next(filter(None, statuses), 0)


def _is_given(field: str, arguments: Arguments) -> bool:
    return getattr(arguments, field) is not None or field in arguments.from_file


def _share_a_file(first: TextIO, second: TextIO) -> bool:
    return os.path.sameopenfile(first.fileno(), second.fileno())


def _report_waiting(job: Job, copier: logs.Copier) -> None:
    if not sys.stderr.isatty() or copier.finish(_QUIET_WAIT):
        return
    if (info := job.last_info).job_state in (JobState.QUEUED, JobState.QUEUED_HELD):
        why = formatting.wait_reason(info)
        say(f"job {info.job_id} is waiting{f' ({why})' if why else ''}; Ctrl-C cancels it")


def _cancel(session: JobSession, copier: logs.Copier | None) -> bool:
    """Whether nothing is left running. With a copier, the job's last output is shown."""
    jobs = []
    try:
        if not (jobs := [job for job in session.get_jobs() if job.last_info.termination_reason is None]):
            return True
        if copier:
            say(f"cancelling job {jobs[0].job_id}")
        session.terminate_all()
    except (Drmaa2Exception, Interrupted) as error:
        say(f"could not cancel: {str(error) or 'interrupted again'}")
        for job in jobs:
            say(f"job {job.job_id} may still run; end it with 'drmaa2py cancel {job.job_id}'")
        return False
    with contextlib.suppress(Drmaa2Exception, Interrupted, OSError):  # a second Ctrl-C need not wait
        session.wait_all_terminated(jobs, _CANCEL_WAIT)
        if copier:
            copier.finish(1)
    return True


def _exit_status(info: JobInfo, *, is_task: bool) -> int:
    """The job's status as a shell would give it, and never 0 for a job that is not DONE."""
    if info.job_state is JobState.DONE:
        return 0
    if is_task or info.termination_reason is not TerminationReason.EXITED or not info.exit_status:
        say(formatting.outcome(info))
    if number := signal.Signals.__members__.get(info.terminating_signal or ""):
        return by_signal(number)
    return info.exit_status if info.exit_status and 0 < info.exit_status < 256 else FAILURE
