"""Passing on what a site says of jobs: once, however many jobs it says it of."""

import logging
import re
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from drmaa2py._jobs.reports import has_ended
from drmaa2py._jobs.rows import JobEntry, NativeJob
from drmaa2py._jobs.status import JobStatus, Phase
from drmaa2py._jobs.table import JobTable
from drmaa2py._model.errors import DeniedByDrmsException, OutcomeUnknown

log = logging.getLogger("drmaa2py")

_MOST_REMEMBERED = 1000
_LONG_MISSING = 20
"""Seconds. Accounting may ordinarily be nearly so late."""
_told: WeakKeyDictionary[JobTable, set[str]] = WeakKeyDictionary()


def refusal_from(error: OutcomeUnknown, what: str) -> DeniedByDrmsException:
    """For a command that failed in words of no known meaning, and has turned out to have made nothing."""
    refusal = DeniedByDrmsException(f"the {what} was refused: {error}")
    refusal.command, refusal.output = error.command, error.output
    return refusal


def warn_of_notice(native: NativeJob) -> None:
    if notice := native.handle.notice:
        _warn_once(native, "the site accepted the job %s, and said: %s", notice)


def warn_of_waiting(jobs: Iterable[JobEntry]) -> None:
    """Of jobs that may wait for ever: those that are blocked, and those that may be on another cluster."""
    for job in jobs:
        status, native = job.status, job.native
        if _has_long_been_missing(status):
            said = "it becomes UNDETERMINED if nothing turns up within the grace period"
            _warn_once(
                native, "waiting for the exit record of the job %s, which has left the queue: %s", said
            )
        elif status.phase is Phase.ACTIVE and (doubt := native.identity.doubt):
            _warn_once(native, "cannot tell what has become of the job %s: %s", doubt)
        elif status.phase is Phase.ACTIVE and status.report and status.report.blocked and not status.cancel:
            said = str(status.report.annotation or status.report.sub_state or "the scheduler gives no reason")
            _warn_once(native, "the job %s keeps its place, but cannot start as things are: %s", said)


def _has_long_been_missing(status: JobStatus) -> bool:
    is_missing = status.phase is Phase.LEFT_QUEUE and not (status.awaits_run or has_ended(status.report))
    return is_missing and status.polled_at - status.since > _LONG_MISSING


def warn_of_delay(job: JobEntry, error: Exception) -> None:
    _warn_once(job.native, "the job %s is to run again, and waits until it can be submitted: %s", str(error))


def _warn_once(native: NativeJob, message: str, said: str) -> None:
    job_id, told = native.handle.job_id, _told.setdefault(native.table, set())
    gist = re.sub(rf"\b{re.escape(job_id)}\b", "", said) if job_id in said else said
    if said not in told and gist not in told:
        log.warning(message, job_id, said)
        if len(told) > _MOST_REMEMBERED:
            told.clear()
        told.update((said, gist))
