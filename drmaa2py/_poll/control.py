"""A user's control calls."""

import contextlib
import time
from collections.abc import Sequence

from drmaa2py._jobs.events import HoldRequested
from drmaa2py._jobs.rows import JobEntry
from drmaa2py._jobs.table import by_table
from drmaa2py._jobs.transitions import CONTROLLED_STATES
from drmaa2py._model.enums import QUEUED_STATES, TerminationReason
from drmaa2py._model.errors import (
    DrmCommunicationException,
    InvalidStateException,
    UnsupportedOperationException,
)
from drmaa2py._poll import commands, packs
from drmaa2py._poll.poller import Poller, poller_for
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store import clusters
from drmaa2py.backend import Action

_STATUS_PATIENCE = 2.0


def control(scheduler: Scheduler, action: Action, jobs: Sequence[JobEntry]) -> bool:
    """Apply a control call to those jobs whose state allows it. False if there is none."""
    if action not in scheduler.traits.actions:
        raise UnsupportedOperationException(f"the {scheduler.name} backend cannot {action.value} jobs")
    if action is not Action.TERMINATE and any(job.native.shared for job in jobs):
        raise UnsupportedOperationException(
            f"cannot {action.value} a command that shares its job with others"
        )
    for table in by_table(jobs):
        clusters.check_table(table)
    poller = poller_for(scheduler)
    _update(poller, action, jobs)
    natives = {job.native for job in jobs if not job.status.finished}
    doubts = {
        each: why for each in natives if (why := each.identity.doubt or clusters.doubt(each.submission))
    }
    if allowed := [job for job in jobs if _allows(action, job) and job.native not in doubts]:
        if action is Action.TERMINATE:
            _cancel(poller, allowed)
        else:
            _send(poller, action, allowed)
    for job in (job for job in jobs if job.native in doubts and not job.status.finished):
        raise InvalidStateException(f"cannot {action.value} the job {job.job_id}: {doubts[job.native]}")
    return bool(allowed)


def _send(poller: Poller, action: Action, jobs: Sequence[JobEntry]) -> None:
    """Of a withheld job, only the journal hears. Its release may just have been sent, by any process."""
    withheld = by_table(job for job in jobs if _awaits_release(job))
    for table, own in withheld.items():
        table.store([(own, HoldRequested(time.time(), action is Action.HOLD))])
        table.refresh()
    if others := [job for job in jobs if not _awaits_release(job)]:
        poller.actions.apply([commands.send(poller.scheduler, action, others)])
    for table, own in withheld.items() if action is Action.RELEASE else ():
        for submission in {job.submission for job in own}:
            if table.release_due:
                table.release_due(submission)


def _awaits_release(job: JobEntry) -> bool:
    return job.is_withheld and job.status.state in QUEUED_STATES


def _cancel(poller: Poller, jobs: Sequence[JobEntry]) -> None:
    """A shared job goes with the last of its commands."""
    poller.actions.apply([commands.cancel(poller.scheduler, jobs, TerminationReason.CANCELLED)])
    if needless := list(packs.needless(shared := packs.shared_jobs(jobs))):
        poller.actions.apply([commands.cancel(poller.scheduler, needless, TerminationReason.CANCELLED)])
    poller.actions.read_packs(shared)


def _update(poller: Poller, action: Action, jobs: Sequence[JobEntry]) -> None:
    """A recent poll shows whether the ids are still ours. If none can be had at once, a cancel goes without."""
    if action is Action.TERMINATE:
        with contextlib.suppress(DrmCommunicationException):
            poller.update(jobs, patience=_STATUS_PATIENCE)
        return
    poller.update(jobs)
    if not any(_allows(action, job) for job in jobs):
        poller.update(jobs, max_age=0)  # refuse only by the present state


def _allows(action: Action, job: JobEntry) -> bool:
    if action is Action.TERMINATE:
        return not job.status.finished
    return (
        job.status.state in CONTROLLED_STATES[action] and job.native.is_addressable and job.status.is_queued
    )
