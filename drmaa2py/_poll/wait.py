"""Blocking until jobs reach a state. A wait costs nothing while nothing changes."""

import contextlib
import logging
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence

from drmaa2py._jobs.rows import JobEntry
from drmaa2py._jobs.status import Phase
from drmaa2py._model import values
from drmaa2py._model.constants import INFINITE_TIME
from drmaa2py._model.enums import QUEUED_STATES, JobState
from drmaa2py._model.errors import DrmCommunicationException, InvalidSessionException, TimeoutException
from drmaa2py._model.struct import checked
from drmaa2py._poll import late_evidence
from drmaa2py._poll.poller import poller_for
from drmaa2py._poll.wakeup import Wakeup

Timeout = values.Duration | None
Condition = Callable[[JobEntry], bool]

log = logging.getLogger("drmaa2py")

_QUIET_CANCEL, _CANCEL_PATIENCE = 15, 60
_CERTAIN = (JobState.DONE, JobState.FAILED)


def started(job: JobEntry) -> bool:
    return job.status.state is not None and job.status.state not in QUEUED_STATES


def ended(job: JobEntry) -> bool:
    return job.status.finished


def seconds(timeout: Timeout) -> float | None:
    if timeout is None or timeout in (INFINITE_TIME, float("inf")):
        return None
    return float(checked("timeout", values.duration, timeout).total_seconds())


def for_any(jobs: Sequence[JobEntry], condition: Condition, timeout: Timeout) -> JobEntry:
    with contextlib.closing(for_each(jobs, condition, timeout)) as found:
        return next(found)


def for_all(jobs: Sequence[JobEntry], condition: Condition, timeout: Timeout) -> None:
    for _ in for_each(jobs, condition, timeout):
        pass


def for_each(jobs: Sequence[JobEntry], condition: Condition, timeout: Timeout) -> Generator[JobEntry]:
    """Each job once, as it meets the condition. The time counts from this call, not from the first `next`."""
    limit, began = seconds(timeout), time.monotonic()

    def each() -> Generator[JobEntry]:
        pending = []
        late_evidence.look(jobs)
        for job in dict.fromkeys(jobs):
            if condition(job):
                yield job
            else:
                pending.append(job)
        if pending:
            with (poller := poller_for(pending[0].table.scheduler)).using(pending):
                for table in {job.table for job in pending}:
                    poller.allow_submitting(table)
                if limit == 0:  # "check once"
                    with contextlib.suppress(DrmCommunicationException):
                        poller.update(pending, patience=3)
                yield from on_changes(pending, condition, limit, began)

    return each()


def on_changes(
    jobs: Sequence[JobEntry], condition: Condition, limit: float | None, began: float
) -> Generator[JobEntry]:
    """Like `for_each`, for jobs that someone else keeps up to date."""
    changed, wakeup, waiting = deque[JobEntry](), Wakeup(), set(jobs)

    def listener(job: JobEntry) -> None:
        if condition(job) or job.table.unusable:
            changed.append(job)
            wakeup.set()

    try:
        for job in jobs:
            job.table.listen(job, listener)
            listener(job)
        while waiting:
            while not changed:
                if not wakeup.wait(None if limit is None else began + limit - time.monotonic()):
                    raise TimeoutException(_still_waiting(waiting, limit))
            job = changed.popleft()
            if why := job.table.unusable:
                raise InvalidSessionException(why)
            if job in waiting and condition(job):
                waiting.remove(job)
                yield job
    finally:
        for job in jobs:
            job.table.unlisten(job, listener)


def _still_waiting(jobs: set[JobEntry], limit: float | None) -> str:
    states = sorted(
        {job.status.state.name if job.status.state else "in a state not yet known" for job in jobs}
    )
    subject = "the job is" if len(jobs) == 1 else f"{len(jobs)} jobs are"
    return f"{subject} still {' or '.join(states)} after {limit:g} seconds"


def for_current_states(jobs: Sequence[JobEntry]) -> None:
    """Bring states up to date, which includes letting cancels take effect, for a bounded time."""
    if not (jobs := [job for job in jobs if job.status.state not in _CERTAIN]):
        return
    poller = poller_for(jobs[0].table.scheduler)
    late_evidence.look(jobs, ask=True)
    poller.update(jobs)
    sent = [job for job in jobs if job.status.cancel and job.status.phase is not Phase.ACTIVE]
    latest = max((job.status.since for job in sent), default=0)
    if sent and (patience := latest + _CANCEL_PATIENCE - time.monotonic()) > 0:
        with poller.awaiting_cancel(), poller.using(sent):
            if not _ends_within(sent, min(patience, _QUIET_CANCEL)) and patience > _QUIET_CANCEL:
                log.warning("waiting for the scheduler to end the cancelled job %s", sent[0].job_id)
                _ends_within(sent, patience - _QUIET_CANCEL)
        poller.update(jobs)


def _ends_within(jobs: Sequence[JobEntry], limit: float) -> bool:
    with contextlib.suppress(TimeoutException):
        return bool(list(on_changes(jobs, ended, limit, time.monotonic())))
    return False
