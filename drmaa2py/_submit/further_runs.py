"""Giving one task a further run, exactly once: a retry, or another start for a dependant that left too early.

Each run has a claim, as a first submission has. Any process, and on some schedulers a job, may be first to it.
"""

import contextlib
import itertools

from drmaa2py._jobs import dependencies, retries
from drmaa2py._jobs.events import Resubmit, RunClaimed, RunRefused
from drmaa2py._jobs.record import NextAttempt, parse_record
from drmaa2py._jobs.retries import Resources
from drmaa2py._jobs.rows import JobEntry
from drmaa2py._jobs.status import Outcome, Phase
from drmaa2py._jobs.table import Change
from drmaa2py._model.enums import JobState
from drmaa2py._model.enums import TerminationReason as Reason
from drmaa2py._model.errors import (
    DeniedByDrmsException,
    InvalidArgumentException,
    UnsupportedAttributeException,
)
from drmaa2py._model.templates import JobTemplate
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store import receiving
from drmaa2py._store.job_folder import JobFolder
from drmaa2py._submit import claim, estimate
from drmaa2py._submit.requests import Requests
from drmaa2py.backend import Estimates, Monitoring, QueueInfo, suitable_machines

_HELD = (JobState.QUEUED_HELD, JobState.REQUEUED_HELD)


class _Refused(Exception):
    """The job can have no further run."""


def resubmit(job: JobEntry, effect: Resubmit) -> list[Change]:
    """Carry out that effect. If nothing comes of it, a later poll leads here again."""
    if job.status.phase is not Phase.RESUBMITTING:
        return []
    number, owner = _first_claim_of_another(job, effect.number)
    if owner == claim.naming(1, [job.native.handle]):
        return [([job], RunClaimed(number))]
    if owner == claim.VOID:
        job.table.refresh()  # the cause may be another process's cancel
        return [([job], RunRefused(""))]
    try:
        if owner:
            claim.store_run(job, number, owner)
        elif effect.failure and _has_all_evidence(job, effect.failure):
            _submit(job, number, effect.failure)
    except _Refused as refusal:
        return [([job], RunRefused(str(refusal)))] if claim.void_run(job, number) else []
    return []


def _has_all_evidence(job: JobEntry, failure: Outcome) -> bool:
    """The next run takes along what this one has sent back. Its record may gain an attempt, and is then read again."""
    if not (job.transfers and job.native.real):
        return True
    receiving.take_all(job, failure.reason)
    stored, known = parse_record(JobFolder(job.table.scheduler).records([job])[0]), job.status.record
    return not stored or bool(known and known.attempt == stored.attempt)


def _first_claim_of_another(job: JobEntry, number: int) -> tuple[int, str | None]:
    """From that run on, skipping those which the job's present native job has begun."""
    folder, own = JobFolder(job.table.scheduler), claim.naming(1, [job.native.handle])
    while (owner := folder.claim_run(job, number, None)) == own and number < job.status.last_run.number:
        number += 1
    return number, owner


def _submit(job: JobEntry, number: int, failure: Outcome) -> None:
    scheduler, table = job.table.scheduler, job.table
    if job.status.cancel:
        raise _Refused
    template = job.template if failure.reason is Reason.DEPENDENCY else _next_template(job, failure)
    prerequisites = dependencies.within(table, template)
    waiting = prerequisites.unfinished()
    if not (table.may_submit and _has_turn(job)) or any(_is_between_runs(each) for each in waiting):
        return
    folder = JobFolder(scheduler)
    folder.note_outcomes(
        [it for kind in prerequisites for each in kind for it in each.jobs() if it.status.finished]
    )
    if (environment := folder.read_environment(job.submission)) is None:
        raise _Refused("it was not submitted again, since the variables that it inherited are gone")
    request = Requests(job.submission, prerequisites, environment).further_run(job, number, template)
    try:
        claim.submit_run(job, number, request, awaits_prerequisites=bool(waiting))
    except (InvalidArgumentException, DeniedByDrmsException, UnsupportedAttributeException) as error:
        raise _Refused(f"the site refused to take it again: {error}") from error


def _is_between_runs(job: JobEntry) -> bool:
    return any(each.status.phase not in (Phase.ACTIVE, Phase.EXITING) for each in (job, job.carrier))


def _has_turn(job: JobEntry) -> bool:
    """A scheduler's throttle does not reach from an array to the further runs of its tasks."""
    submission = job.submission
    if not (limit := submission.intent.max_parallel):
        return True
    natives = (each for each in (*submission.further_runs, *submission.native_jobs) if each.unfinished)
    jobs = (each for native in natives for each in native.jobs if each.native is native)
    statuses = (each.status for each in jobs if not each.is_withheld)
    ahead = (status for status in statuses if status.is_queued and status.state not in _HELD)
    return len(list(itertools.islice(ahead, limit))) < limit


def _next_template(job: JobEntry, failure: Outcome) -> JobTemplate:
    """The record keeps the decision, since the scheduler may forget why the job failed before anyone submits it."""
    record, attempt = job.status.record, job.status.ended_attempt
    if not (decided := attempt and attempt.next):
        decided = _decide(job, failure)
        if attempt:
            JobFolder(job.table.scheduler).note_in_record(job, decided.line(attempt.attempt))
    latest = (record.next if record and not attempt else None) or decided
    memory = decided.memory or latest.memory or (record.memory if record else None)
    seconds = decided.seconds or latest.seconds or (record.seconds if record else None)
    template = retries.with_resources(job.template, Resources(memory, seconds))
    return _avoiding_machine(job, template) if decided.reason is Reason.NODE_FAILURE else template


def _decide(job: JobEntry, failure: Outcome) -> NextAttempt:
    scheduler, template, record = job.table.scheduler, job.template, job.status.record
    assert template.retry
    had, most = retries.granted(template, record, job.status.report), Resources()
    if failure.reason in (Reason.MEMORY_LIMIT, Reason.TIME_LIMIT):
        maxima = zip(_most(scheduler, template), record.most if record else most, strict=True)
        most = Resources(*(min(filter(None, each), default=None) for each in maxima))
    decided = retries.next_attempt(template.retry, failure, had, most)
    if decided and decided.memory and had.memory and isinstance(scheduler.backend, Estimates):
        most = most._replace(memory=_most_memory_accepted(scheduler, template, had.memory, decided.memory))
        decided = retries.next_attempt(template.retry, failure, had, most)
    if decided:
        return decided
    wanted = "memory" if failure.reason is Reason.MEMORY_LIMIT else "time"
    raise _Refused(f"it was not retried, since it cannot be given more {wanted}")


def _most_memory_accepted(scheduler: Scheduler, template: JobTemplate, had: int, wanted: int) -> int:
    """By dry runs, since a site may hide the size of its machines. It is found to within a few per cent."""
    accepted, tried = had, wanted
    while True:
        if estimate.is_possible(scheduler, retries.with_resources(template, Resources(tried))):
            accepted = tried
        else:
            wanted = tried
        if wanted - accepted <= max(wanted // 32, 2048):
            return accepted
        tried = (accepted + wanted) // 2048 * 1024


def _most(scheduler: Scheduler, template: JobTemplate) -> Resources:
    """Of the queues that may take the job. Where a site does not tell, its answer to the request decides."""
    queues: list[QueueInfo] = []
    if isinstance(scheduler.backend, Monitoring):
        with contextlib.suppress(DeniedByDrmsException):
            queues = scheduler.backend.queues(None)
    named = [each for each in queues if each.name in (template.queue_name or "").split(",")]
    queues = named or [each for each in queues if each.is_default] or queues
    memory = [each.max_memory or 0 for each in queues]
    seconds = [
        int(each.max_wallclock_time.total_seconds()) if each.max_wallclock_time else 0 for each in queues
    ]
    return Resources(*(max(amounts) if amounts and all(amounts) else None for amounts in (memory, seconds)))


def _avoiding_machine(job: JobEntry, template: JobTemplate) -> JobTemplate:
    """Without the machine that failed, if the scheduler finds the request still possible on the others."""
    scheduler, status = job.table.scheduler, job.status
    ran_on = status.report.machines if status.report else None
    failed = ran_on[0].machine_name if ran_on else status.record.machine if status.record else None
    if not (
        failed and "excluded_machines" in scheduler.features and isinstance(scheduler.backend, Monitoring)
    ):
        return template
    without_it = template.replace(excluded_machines=[*(template.excluded_machines or ()), failed])
    with contextlib.suppress(DeniedByDrmsException, InvalidArgumentException):
        machines = scheduler.backend.machines(None)
        queues = next(({*(each.queues or ())} for each in machines if each.name == failed), None)
        alike = [each for each in machines if each.available and {*(each.queues or ())} == queues]
        if alike and suitable_machines(without_it, alike):
            return without_it
    return template
