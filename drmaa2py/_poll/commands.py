"""Sending control commands. Each function returns the change that its command has made."""

import contextlib
import logging
import time
from collections.abc import Iterable, Iterator, Sequence

from drmaa2py._jobs import ids
from drmaa2py._jobs.events import CancelRequested, ControlSent
from drmaa2py._jobs.rows import JobEntry, NativeJob, Submission
from drmaa2py._jobs.status import Cancel
from drmaa2py._jobs.table import Change, by_table
from drmaa2py._model.enums import JobState, TerminationReason
from drmaa2py._model.errors import Drmaa2Exception, OutcomeUnknown, UnsupportedOperationException
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store import entries
from drmaa2py._store.session_table import SessionTable
from drmaa2py.backend import Action, Handle, Target

log = logging.getLogger("drmaa2py")


def address(native: NativeJob) -> Handle:
    """Its name narrows a command, which costs a scheduler more. So that is left out while the id is surely ours."""
    is_needless = native.identity.renamed or time.monotonic() < native.identity.certain_until
    return native.handle._replace(name=None) if is_needless else native.handle


def send(scheduler: Scheduler, action: Action, jobs: Sequence[JobEntry]) -> Change:
    if action is Action.RELEASE and any(job.transfers for job in jobs):
        from drmaa2py._store import sending

        sending.before_release(jobs)
    natives = {id(job.native.handle): job.native for job in jobs}
    named = ids.targets(job for job in jobs if job.native.is_addressable)
    if targets := [Target(address(natives[id(each.handle)]), each.indices) for each in named]:
        scheduler.backend.control(action, targets)
    return jobs, ControlSent(action, time.monotonic())


def cancel(
    scheduler: Scheduler, jobs: Sequence[JobEntry], reason: TerminationReason, annotation: str | None = None
) -> Change:
    _check_packs(jobs)
    with cancelling(jobs, reason, annotation):
        return send(scheduler, Action.TERMINATE, jobs)


def _check_packs(jobs: Sequence[JobEntry]) -> None:
    """Nothing reaches a job that cannot see the job folder, so its commands can only end with it."""
    named = set(jobs)
    for pack in {job.native for job in jobs if job.native.shared and job.transfers}:
        if others := [job for job in pack.unfinished_jobs() if job not in named and not job.status.cancel]:
            raise UnsupportedOperationException(
                f"cannot terminate a command without the {len(others)} others that share its job, "
                "since that job cannot see the job folder; use terminate_all"
            )


@contextlib.contextmanager
def cancelling(jobs: Sequence[JobEntry], reason: TerminationReason, annotation: str | None) -> Iterator[None]:
    """Around a command that ends jobs. Some schedulers keep no trace of that, so the journal hears of it first."""
    _request(jobs, Cancel(time.time(), reason, annotation))
    try:
        yield
    except Drmaa2Exception as error:
        if not isinstance(error, OutcomeUnknown):
            _request(jobs, Cancel(time.time(), None))
        raise


def _request(jobs: Sequence[JobEntry], request: Cancel) -> None:
    for table, own in by_table(jobs).items():
        table.store([(own, CancelRequested(request))])


def discard(scheduler: Scheduler, handles: Iterable[Handle]) -> None:
    """Remove jobs that must not run and, lacking the claim, cannot. If that fails, a later poll finds them."""
    if targets := [Target(handle) for handle in handles]:
        with contextlib.suppress(Drmaa2Exception):
            scheduler.backend.control(Action.TERMINATE, targets)


def release(table: SessionTable, submission: Submission, *, only_held: bool = False) -> None:
    """Release what went in held. A failure is not raised, since some may run by then. The poller tries again."""
    if not submission.awaits_release:
        return
    jobs = [] if submission.intent.withheld or submission.template().submit_as_hold else submission.jobs()
    held = [
        job
        for job in jobs
        if job.status.state is JobState.QUEUED_HELD or not (only_held or job.status.finished)
    ]
    try:
        if natives := dict.fromkeys(job.native for job in held if job.native.is_addressable):
            table.scheduler.backend.control(Action.RELEASE, [Target(address(native)) for native in natives])
    except Drmaa2Exception as error:
        if not submission.abandoned:
            log.warning("the jobs are submitted, but stay held until the scheduler releases them: %s", error)
            table.write([entries.abandoned(submission)])
        return
    table.apply([(held, ControlSent(Action.RELEASE, time.monotonic()))])
    table.write([entries.released(submission)])
