"""Getting a submission to the scheduler exactly once, or certainly not at all.

Each part has a claim: a link in the job folder that names its one rightful job. The submitter, the job and
whoever clears up after a crash all try to make it, and the first wins. A job that it does not name never
runs its command. So it is always safe to submit again, and always possible to give up for good.
"""

import contextlib
import logging
import time
from collections.abc import Iterable, Mapping

import attrs

from drmaa2py._backoff import attempts
from drmaa2py._engine.jobs import clusters, control, notices
from drmaa2py._engine.jobs.names import default_name, reduced_name
from drmaa2py._engine.jobs.releasing import is_orphan
from drmaa2py._engine.script import messages
from drmaa2py._engine.watching.watcher import Watcher
from drmaa2py._model.enums import JobState
from drmaa2py._model.errors import (
    Drmaa2Exception,
    DrmCommunicationException,
    InvalidSessionException,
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
_FRESH_SECONDS = 3
_LONGEST_NOTICE = 1000


class Overtaken(TryLaterException):
    """Another process took this one for dead, and gave the submission up."""


def claim_path(submission: Submission, first: int) -> str:
    return f"{submission.task_path(first)}.claim"


def _naming(count: int, jobs: list[Handle]) -> str | None:
    """What a claim for the first of these jobs says."""
    return f"{count}:{jobs[0].job_id}" if jobs else None


def _unclaimed(submission: Submission, first: int) -> str | None:
    """What the claim of a part that is given up says. What is being fed stays open, for a rerun to go on with."""
    return None if submission.intent.fed and first else _VOID


def place(
    watcher: Watcher, submission: Submission, first: int, request: Request, files: Mapping[str, bytes]
) -> Part:
    """Write the files, and submit the part that starts with task number `first`."""
    scheduler = watcher.scheduler
    count, path = len(request.indices or "1"), claim_path(submission, first)
    claim = Claim(path, f"{count}:", files)
    began = scheduler.host.now()
    handles = _submit(scheduler, request, claim, give_up_as=_unclaimed(submission, first))
    accepted = (began, scheduler.host.now())
    try:
        owner = claim.owner or scheduler.host.claim(path, _naming(count, handles))
    except (OutOfResourceException, DrmCommunicationException) as error:
        if not handles:
            raise
        submission.ledger.warn_once(error)  # the job exists, and will make the claim itself if it can
        owner = _naming(count, handles)
    part = _adopt(submission, first, owner, handles, accepted)
    control.discard(
        scheduler, [Target(twin) for twin in handles if not part or twin.job_id != part.handle.job_id]
    )
    if part is None:
        raise Overtaken("the submission took so long that another process gave it up; nothing was submitted")
    part.fresh_until = time.monotonic() + _FRESH_SECONDS
    notices.warn_of_notice(part)
    held = submission.template().submit_as_hold or submission.intent.staged
    for task in part.tasks:
        task.state = task.state or (JobState.QUEUED_HELD if held else JobState.QUEUED)
    return part


def _submit(scheduler: Scheduler, request: Request, claim: Claim, *, give_up_as: str | None) -> list[Handle]:
    """The jobs that came of it. None at all means that one has claimed the part, and has left the queue."""
    if scheduler.backend.sends_claim:
        request = attrs.evolve(request, claim=claim)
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
    for _ in attempts(1, 10, timeout=scheduler.settings.grace_period):
        try:
            return scheduler.backend.find(tag)
        except (DrmCommunicationException, TryLaterException) as error:
            if _is_claimed(scheduler, claim):
                return []
            outage = error
    outage.args = (f"{outage}; before that, the submit command failed: {cause}",)
    raise outage


def _adopt(
    submission: Submission,
    first: int,
    owner: str | None,
    handles: list[Handle],
    accepted: tuple[float, float] | None = None,
) -> Part | None:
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
    handle = next((handle for handle in handles if handle.job_id == job_id), Handle(job_id))
    details = {
        "cluster": handle.cluster,
        "name": reduced_name(default_name(submission.template())),
        "notice": handle.notice.strip()[:_LONGEST_NOTICE],
        "accepted": accepted and [round(instant, 3) for instant in accepted],
    }
    fact |= {key: value for key, value in details.items() if value}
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
        if found and not intent.cluster:
            clusters.adopt(scheduler, submission.ledger.session)
        doubt = clusters.doubt(scheduler, submission)
        otherwise = None if doubt else _unclaimed(submission, first)
        owner = scheduler.host.claim(claim_path(submission, first), _naming(count, found) or otherwise)
        if doubt and owner is None:
            raise InvalidSessionException(
                f"an interrupted submission may be queued on another cluster: {doubt}"
            )
        if not (part := _adopt(submission, first, owner, found)):
            control.discard(scheduler, [Target(handle) for handle in found])
            return
        submission.ledger.fall_behind()
        watcher.placed(part)


def abandon(watcher: Watcher, submission: Submission) -> None:
    """Take back a submission that has been closed off."""
    ledger, scheduler = submission.ledger, watcher.scheduler
    queued = (part for part in submission.parts.values() if part.unfinished and part.is_addressable)
    control.discard(scheduler, [Target(part.handle) for part in queued])
    base = submission.path
    with contextlib.suppress(OutOfResourceException, DrmCommunicationException):
        scheduler.host.remove([f"{base}.sh", f"{base}.env", f"{base}.in", *messages.paths(submission)])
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
    clusters.check(watcher.scheduler, submission.ledger.session)
    if clusters.doubt(watcher.scheduler, submission):  # a poll may show that this is its cluster
        watcher.freshen(submission.ledger.live_tasks(), max_age=0)
    close_off(watcher, submission, search=True)
    if submission.complete:
        if submission.awaits_release:  # the watcher's next query releases what it finds held
            watcher.freshen(submission.tasks(), max_age=0)
    elif not (submission.intent.fed and submission.placed):
        watcher.freshen(submission.tasks(), max_age=0)  # their ids may have passed to other jobs
        abandon(watcher, submission)


def recover_all(watcher: Watcher, ledger: Ledger) -> None:
    """During an outage this is left for a later call."""
    for submission in list(ledger.unsettled.values()):
        if is_orphan(watcher.scheduler, submission) and time.monotonic() > submission.recovered_at + 60:
            try:
                recover(watcher, submission)
            except Drmaa2Exception as error:
                log.warning("cannot yet tell what became of an interrupted submission: %s", error)
                if not isinstance(error, InvalidSessionException):
                    return
            submission.recovered_at = time.monotonic()
