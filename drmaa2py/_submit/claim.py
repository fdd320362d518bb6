"""Getting a native job to the scheduler exactly once, or certainly not at all.

Each has a claim: a link in the job folder that names its one rightful job. The submitter, the job and whoever
clears up after a crash all try to make it, and the first wins. A job that it does not name never runs its
command. So it is always safe to submit again, and always possible to give up for good. A job that cannot see the
job folder is told what the claim says, and waits for that; see `_store/sending.py`.
"""

import contextlib
import logging
import time
from collections.abc import Mapping, Sequence

from drmaa2py._backoff import attempts
from drmaa2py._jobs.ownership import CERTAIN_SECONDS
from drmaa2py._jobs.rows import JobEntry, NativeJob, Submission, run_in
from drmaa2py._jobs.table import JobTable
from drmaa2py._model.errors import (
    DrmCommunicationException,
    OutcomeUnknown,
    OutOfResourceException,
    TryLaterException,
)
from drmaa2py._poll import commands, notices
from drmaa2py._poll.poller import poller_for
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store import entries, sending
from drmaa2py._store.job_folder import JobFolder, claim_path, run_claim_path
from drmaa2py._store.session_table import SessionTable
from drmaa2py.backend import Claim, Handle, Request

log = logging.getLogger("drmaa2py")

VOID = "void"
_ATTEMPTS = 3


class Overtaken(TryLaterException):
    """Another process took this one for dead and gave the submission up, or was first to take a key."""


def naming(count: int, jobs: Sequence[Handle]) -> str | None:
    """What a claim for the first of these jobs says."""
    return f"{count}:{jobs[0].job_id}" if jobs else None


def giving_up(submission: Submission, first: int) -> str | None:
    """What a claim for no job says. A submission that waited for room stays open, for a rerun to go on with."""
    return None if submission.intent.wait_for_room and first else VOID


def submit_native_job(
    table: SessionTable, submission: Submission, first: int, request: Request, files: Mapping[str, bytes]
) -> NativeJob:
    """Write the files, and submit the native job that starts with task number `first`."""
    count = len(request.indices) if request.indices else 1
    if request.transfer and files:
        files = sending.prepare(submission, files)
    claim = Claim(claim_path(submission, first), f"{count}:", files)
    owner, handles, between = _submit_and_claim(table, request, claim, giving_up(submission, first))
    if (native := store_owner(table, submission, first, owner, handles, between)) is None:
        raise Overtaken("the submission took so long that another process gave it up; nothing was submitted")
    _follow(native, held=request.hold)
    return native


def submit_run(job: JobEntry, number: int, request: Request, *, awaits_prerequisites: bool) -> None:
    """Submit the native job of a further run. If it fails the claim stays open, since anyone may try again.

    Only the claim can choose among the jobs of rivals, so none is submitted or adopted while it cannot be made.
    """
    host, path = job.table.scheduler.host, run_claim_path(job, number)
    host.claim(trial := f"{path}.trial", VOID)
    host.remove([trial])
    if request.transfer:
        sending.prepare_run(job, number)
    claim = Claim(path, "1:", {})
    owner, handles, between = _submit_and_claim(job.table, request, claim, None)
    if owner and owner not in (VOID, naming(1, [job.native.handle])):
        store_run(job, number, owner, handles, between, awaits_prerequisites=awaits_prerequisites)
        _follow(job.native, held=False)
    duplicates = [each for each in handles if each.job_id != job.native.handle.job_id]
    commands.discard(job.table.scheduler, duplicates)


def void_run(job: JobEntry, number: int) -> bool:
    """Let there be no such run. False if a native job has the claim already."""
    return JobFolder(job.table.scheduler).claim_run(job, number, VOID) == VOID


def store_run(
    job: JobEntry,
    number: int,
    owner: str,
    found: Sequence[Handle] = (),
    between: tuple[float, float] | None = None,
    *,
    awaits_prerequisites: bool = True,
) -> None:
    table = job.table
    assert isinstance(table, SessionTable)
    job_id = owner.partition(":")[2]
    handle = next((each for each in found if each.job_id == job_id), None)
    sending.permit(job.submission, job.n, number, owner, handle or Handle(job_id))
    entry = entries.further_run(
        job,
        number,
        handle or Handle(job_id),
        between if handle else None,
        awaits_prerequisites=awaits_prerequisites,
    )
    with contextlib.suppress(OutOfResourceException):
        table.session.raise_format()
    table.write([entry])
    if not handle:
        table.mark_stale()


def _submit_and_claim(
    table: JobTable, request: Request, claim: Claim, give_up_as: str | None
) -> tuple[str | None, list[Handle], tuple[float, float]]:
    """What the claim says, the jobs that came of the request, and between which times they did."""
    host, count = table.scheduler.host, len(request.indices) if request.indices else 1
    began = host.now()
    handles = _submit(table.scheduler, request, claim, give_up_as)
    between = (began, host.now())
    try:
        return claim.owner or host.claim(claim.path, naming(count, handles)), handles, between
    except (OutOfResourceException, DrmCommunicationException) as error:
        if not handles or request.transfer or run_in(request.tag):
            raise
        table.warn_once(error)  # the job exists, and will make the claim itself if it can
        return naming(count, handles), handles, between


def _follow(native: NativeJob, *, held: bool) -> None:
    native.table.identify(native, native.identity._replace(certain_until=time.monotonic() + CERTAIN_SECONDS))
    notices.warn_of_notice(native)
    poller_for(native.table.scheduler).submitted(native, held=held)


def store_owner(
    table: SessionTable,
    submission: Submission,
    first: int,
    owner: str | None,
    found: Sequence[Handle],
    between: tuple[float, float] | None = None,
) -> NativeJob | None:
    """Add the job that the claim names to the session, and remove its duplicates from the queue."""
    job = None
    if owner is not None and owner != VOID:
        count, _, job_id = owner.partition(":")
        handle = next((each for each in found if each.job_id == job_id), None) or Handle(job_id)
        sending.permit(submission, first, 1, owner, handle)
        table.write([entries.accepted(submission, first, int(count), handle, between)])
        job = submission.job(first)
    duplicates = [each for each in found if not job or each.job_id != job.native.handle.job_id]
    commands.discard(table.scheduler, duplicates)
    return job.native if job else None


def _submit(scheduler: Scheduler, request: Request, claim: Claim, give_up_as: str | None) -> list[Handle]:
    """The jobs that came of it. None at all means that one has made the claim, and has left the queue."""
    if scheduler.backend.sends_claim:
        request = request._replace(claim=claim)
    else:
        scheduler.host.prepare(claim)
    attempt = 1
    while True:
        try:
            return [scheduler.backend.submit(request)]
        except OutcomeUnknown as error:
            log.info("looking for the job, since its submit command failed: %s", error)
            if (found := _find(scheduler, request.tag, claim, error)) or _is_claimed(scheduler, claim):
                return found
            if error.may_be_refusal or (attempt := attempt + 1) > _ATTEMPTS:
                # Once the claim is void no job can run, so that the error is true whatever arrives later.
                if _is_claimed(scheduler, claim, give_up_as):
                    return []
                raise notices.refusal_from(error, "job") if error.may_be_refusal else error from None


def _is_claimed(scheduler: Scheduler, claim: Claim, otherwise: str | None = None) -> bool:
    try:
        return scheduler.host.claim(claim.path, otherwise) not in (None, otherwise)
    except (DrmCommunicationException, OutOfResourceException):  # to take it for unclaimed is always safe
        return False


def _find(scheduler: Scheduler, tag: str, claim: Claim, cause: OutcomeUnknown) -> list[Handle]:
    """Wait out an outage for the grace period: the scheduler may be about to create the job."""
    awaited = "the scheduler, to learn whether a failed submit command made its job"
    for _ in attempts(1, 10, timeout=scheduler.settings.grace_period, waiting_for=awaited):
        try:
            return scheduler.backend.find(tag)
        except (DrmCommunicationException, TryLaterException) as error:
            if _is_claimed(scheduler, claim):
                return []
            outage = error
    outage.args = (f"{outage}; before that, the submit command failed: {cause}",)
    raise outage
