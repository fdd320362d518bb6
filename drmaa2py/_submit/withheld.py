"""Dependencies and `max_parallel` for a scheduler that has none: jobs go in held, and a caller releases them."""

import logging
from collections.abc import Sequence

from drmaa2py._jobs import dependencies
from drmaa2py._jobs.dependencies import Ends, Prerequisites
from drmaa2py._jobs.events import LetGo
from drmaa2py._jobs.rows import JobEntry, Submission
from drmaa2py._model.enums import QUEUED_STATES, JobState, TerminationReason
from drmaa2py._model.errors import Drmaa2Exception, InvalidStateException
from drmaa2py._poll import commands
from drmaa2py._poll.poller import poller_for
from drmaa2py._store import entries
from drmaa2py._store.session_table import SessionTable
from drmaa2py._submit import prerequisites
from drmaa2py.backend import Action

log = logging.getLogger("drmaa2py")


def release_due(submission: Submission) -> None:
    """Any number of processes may do this at once, as all choose the same jobs. A later poll repeats what fails."""
    table, intent = submission.table, submission.intent
    live = [job for job in submission.jobs() if not job.status.finished] if submission.unfinished else []
    waiting = [job for job in live if job.is_withheld and not job.status.cancel]
    if not waiting or submission.awaits_release or not (submission.complete or intent.wait_for_room):
        return
    try:
        awaited = _prerequisites(submission)
        if why := awaited.failure():
            change = commands.cancel(table.scheduler, waiting, TerminationReason.DEPENDENCY, why)
            poller_for(table.scheduler).actions.apply([change])
        elif not awaited.unfinished():
            busy = sum(not job.is_withheld for job in live)
            room = max((intent.max_parallel or intent.count) - busy, 0)
            _let_go([job for job in waiting if not job.is_held_by_user and job.native.is_addressable][:room])
    except Drmaa2Exception as error:
        log.info("could not release the job %s, and will try again: %s", waiting[0].job_id, error)


def _prerequisites(submission: Submission) -> Prerequisites:
    """The ends of those outside its session are stored, since their sessions and the scheduler may forget them."""
    table, template = submission.table, submission.template()
    names = dependencies.names(template)
    outside = {
        name for name in names if not dependencies.find(name, [table])
    } - submission.ended_outside.keys()
    if not outside and (own := dependencies.within(table, template)).unfinished():
        return own
    found = prerequisites.look_up(
        table, template, {k: Ends(0, *v) for k, v in submission.ended_outside.items()}
    )
    ends = {
        each.name: each.ends() for kind in found for each in kind if each.name in outside and each.subject
    }
    if (new := {k: v[1:] for k, v in ends.items() if not v.unfinished}) and isinstance(table, SessionTable):
        table.write([entries.ended_outside(submission, new)])
    return found


def _let_go(jobs: Sequence[JobEntry]) -> None:
    if not jobs:
        return
    table = jobs[0].table
    try:
        commands.send(
            table.scheduler, Action.RELEASE, [job for job in jobs if job.status.state in QUEUED_STATES]
        )
    except InvalidStateException:  # another process has released some, and perhaps died before it said so
        jobs = [
            job for job in jobs if job.status.report and job.status.report.state is not JobState.QUEUED_HELD
        ]
    table.store([(jobs, LetGo())])
    table.refresh()
    if held := [job for job in jobs if job.is_held_by_user and job.status.state in QUEUED_STATES]:
        table.apply([commands.send(table.scheduler, Action.HOLD, held)])  # the user's call crossed ours
