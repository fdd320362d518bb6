"""Getting a submission to the scheduler exactly once, or certainly not at all.

Each part has a claim: a link in the job folder that names its one rightful job. The submitter, the job and
whoever clears up after a crash all try to make it, and the first wins. A job that it does not name never
runs its command. So it is always safe to submit again, and always possible to give up for good.
"""

import contextlib
import logging
import time
from collections.abc import Iterable, Mapping

from drmaa2py._engine.jobs import control
from drmaa2py._engine.jobs.releasing import is_orphan
from drmaa2py._engine.watching.watcher import Watcher
from drmaa2py._model.enums import JobState
from drmaa2py._model.errors import (
    Drmaa2Exception,
    DrmCommunicationException,
    OutcomeUnknown,
    OutOfResourceException,
    TryLaterException,
)
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store import keys
from drmaa2py._store.jobs import Part, Submission
from drmaa2py._store.journal import Fact
from drmaa2py._store.ledger import Ledger, gone_fact
from drmaa2py.backend import Claim, Handle, Request, Target

log = logging.getLogger("drmaa2py")

_VOID = "void"
_ATTEMPTS = 3


class Overtaken(TryLaterException):
    """Another process took this one for dead, and gave the submission up."""


def claim_path(submission: Submission, first: int) -> str:
    return f"{submission.task_path(first)}.claim"


def _naming(count: int, jobs: list[Handle]) -> str | None:
    """What a claim for the first of these jobs says."""
    return f"{count}:{jobs[0].job_id}" if jobs else None


def place(
    watcher: Watcher, submission: Submission, first: int, request: Request, files: Mapping[str, bytes]
) -> Part:
    """Write the files, and submit the part that starts with task number `first`."""
    scheduler = watcher.scheduler
    count, path = len(request.indices or "1"), claim_path(submission, first)
    claim = Claim(path, f"{count}:", files)
    handles = _submit(scheduler, request, claim)
    try:
        owner = claim.owner or scheduler.host.claim(path, _naming(count, handles))
    except (OutOfResourceException, DrmCommunicationException) as error:
        if not handles:
            raise
        submission.ledger.warn_once(error)  # the job exists, and will make the claim itself if it can
        owner = _naming(count, handles)
    part = _adopt(submission, first, owner, handles)
    control.discard(
        scheduler, [Target(twin) for twin in handles if not part or twin.job_id != part.handle.job_id]
    )
    if part is None:
        raise Overtaken("the submission took so long that another process gave it up; nothing was submitted")
    held = submission.template().submit_as_hold or submission.intent.staged
    for task in part.tasks:
        task.state = task.state or (JobState.QUEUED_HELD if held else JobState.QUEUED)
    return part


def _submit(scheduler: Scheduler, request: Request, claim: Claim) -> list[Handle]:
    """The jobs that came of it. None at all means that one has claimed the part, and has left the queue."""
    scheduler.host.prepare(claim)
    attempt = 1
    while True:
        try:
            return [scheduler.backend.submit(request)]
        except OutcomeUnknown as error:
            log.info("looking for the job, since its submit command failed: %s", error)
            if (found := _find(scheduler, request.tag, claim)) or _is_claimed(scheduler, claim):
                return found
            if (attempt := attempt + 1) > _ATTEMPTS:
                raise


def _is_claimed(scheduler: Scheduler, claim: Claim) -> bool:
    try:
        return scheduler.host.claim(claim.path, None) is not None
    except DrmCommunicationException:  # to take it for unclaimed is always safe
        return False


def _find(scheduler: Scheduler, tag: str, claim: Claim) -> list[Handle]:
    """Wait out an outage for the grace period: the scheduler may be about to create the job."""
    deadline, pause = time.monotonic() + scheduler.settings.grace_period, 0.5
    while True:
        try:
            return scheduler.backend.find(tag)
        except (DrmCommunicationException, TryLaterException):
            if _is_claimed(scheduler, claim):
                return []
            if time.monotonic() > deadline:
                raise
        time.sleep(pause := min(pause * 2, 10))


def _adopt(submission: Submission, first: int, owner: str | None, handles: list[Handle]) -> Part | None:
    """Record the job that the claim names."""
    if owner is None or owner == _VOID:
        return None
    count, _, job_id = owner.partition(":")
    fact: Fact = {
        "op": "placed",
        "token": submission.intent.token,
        "first": first,
        "count": int(count),
        "id": job_id,
    }
    if cluster := next((handle.cluster for handle in handles if handle.job_id == job_id), ""):
        fact["cluster"] = cluster
    submission.ledger.record([fact], essential=False)
    return submission.parts.get(first)


def close_off(watcher: Watcher, submission: Submission, *, search: bool) -> None:
    """Settle the part that was going in when its submitter stopped: it is adopted, or it never runs.

    With `search` a job that is still queued is adopted too, and an outage raises.
    """
    scheduler, intent = watcher.scheduler, submission.intent
    while (first := submission.placed) < intent.count:
        count = min(submission.tried_size or intent.part_size, intent.count - first)
        found = scheduler.backend.find(submission.tag(first, count)) if search else []
        # What is being fed stays open, for a rerun with the same key to go on with.
        otherwise = None if intent.fed and first else _VOID
        owner = scheduler.host.claim(claim_path(submission, first), _naming(count, found) or otherwise)
        if not (part := _adopt(submission, first, owner, found)):
            control.discard(scheduler, [Target(handle) for handle in found])
            return
        submission.ledger.fall_behind()
        watcher.placed(part)


def abandon(watcher: Watcher, submission: Submission) -> None:
    """Take back a submission that has been closed off."""
    ledger, scheduler = submission.ledger, watcher.scheduler
    if submission.parts:
        control.discard(scheduler, [Target(part.handle) for part in submission.parts.values() if part.real])
    base = submission.path
    with contextlib.suppress(OutOfResourceException, DrmCommunicationException):
        scheduler.host.remove([f"{base}.sh", f"{base}.env", f"{base}.in"])
    with contextlib.suppress(OutOfResourceException):
        release_keys(submission, range(submission.intent.count))
    ledger.record([gone_fact(submission, abandoned=True)], essential=False)


def release_keys(submission: Submission, numbers: Iterable[int]) -> None:
    intent, session = submission.intent, submission.ledger.session
    if not (intent.keys and session):
        return
    for n in numbers:
        if n < len(intent.keys) and (key := intent.keys[n]) is not None:
            holder = keys.holder(session.folder, key)
            if holder.token == intent.token:
                holder.release()


def recover(watcher: Watcher, submission: Submission) -> None:
    """Finish or take back what a process left half submitted."""
    close_off(watcher, submission, search=True)
    if submission.complete:
        if submission.awaits_release:  # the watcher's next query releases what it finds held
            watcher.freshen(submission.tasks(), max_age=0)
    elif not (submission.intent.fed and submission.placed):
        abandon(watcher, submission)


def recover_all(watcher: Watcher, ledger: Ledger) -> None:
    """During an outage this is left for a later call."""
    for submission in list(ledger.unsettled.values()):
        if is_orphan(watcher.scheduler, submission) and time.monotonic() > submission.recovered_at + 60:
            try:
                recover(watcher, submission)
            except Drmaa2Exception as error:
                log.warning("cannot yet tell what became of an interrupted submission: %s", error)
                return
            submission.recovered_at = time.monotonic()
