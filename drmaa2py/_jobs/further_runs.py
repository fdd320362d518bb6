"""Whether a job that has left the queue gets a further run in place of an outcome. Pure functions.

It does for a retry, and if its script left because of prerequisites that turn out not to rule it out.
"""

from drmaa2py._jobs import retries
from drmaa2py._jobs.context import Context
from drmaa2py._jobs.events import Resubmit
from drmaa2py._jobs.status import JobStatus, Outcome
from drmaa2py._model.enums import JobState
from drmaa2py._model.enums import TerminationReason as Reason
from drmaa2py._model.retry import Retry


def begun_elsewhere(status: JobStatus, context: Context) -> Resubmit | None:
    """The record is of a native job that this process does not know yet."""
    run = status.last_run
    is_unknown = run.number > status.run_number and run.native_id != context.native.handle.job_id
    return Resubmit(status.run_number + 1, None) if is_unknown else None


def due(status: JobStatus, decided: Outcome, context: Context) -> Resubmit | None:
    if not context.intent.resubmittable or status.last_refusal is not None:
        return None
    number = max(status.run_number, status.last_run.number) + 1
    if decided.reason is Reason.DEPENDENCY:
        is_due = not context.native.shared and _may_yet_run(status, context)
    else:
        is_due = _is_ours_to_retry(status, context) and _is_retried(status, decided, context.template.retry)
    return Resubmit(number, decided) if is_due else None


def _is_ours_to_retry(status: JobStatus, context: Context) -> bool:
    """A backend counts attempts from its own submission, so it is never asked to retry a further run."""
    if context.native.shared:
        return status.record is not None
    return bool(context.native.original) or not context.scheduler.traits.retries


def _may_yet_run(status: JobStatus, context: Context) -> bool:
    if context.failed_dependency or status.cancel or not context.native.awaited_prerequisites:
        return False
    return status.current_run.undecided or context.knows_all_prerequisites


def _is_retried(status: JobStatus, decided: Outcome, retry: Retry | None) -> bool:
    """A native job that failed before its script began uses an attempt too, so that there is an end."""
    record = status.record
    unbegun = max(status.run_number - (record.run if record else 0), 0)
    if not retry or (record.attempt if record else 0) + unbegun >= retry.attempts:
        return False
    attempt = status.ended_attempt
    if decided.reason is Reason.CANCELLED or (attempt and attempt.is_last) or _was_cancelled_too(status):
        return False
    if decided.reason is Reason.START_FAILURE and record and record.next and record.run >= status.run_number:
        return True  # its requeue came to nothing, and a job may be submitting the next run already
    return (decided.state is JobState.FAILED and bool(attempt and attempt.next)) or retries.is_retried(
        retry, decided
    )


def _was_cancelled_too(status: JobStatus) -> bool:
    """A job may go on after one of its processes was killed for memory, until someone cancels it."""
    report, attempt = status.report or status.current_run.judged, status.ended_attempt
    is_cancel = report and report.reason is Reason.CANCELLED and not report.only_if_unstarted
    return bool(is_cancel and not (attempt and attempt.by_watchdog))


def in_the_end(status: JobStatus, decided: Outcome) -> Outcome:
    """The outcome of a job that gets no further run."""
    if status.last_refusal is None:
        return decided
    if status.cancel and status.cancel.reason:
        return Outcome(JobState.FAILED, status.cancel.reason, annotation=status.cancel.annotation)
    return decided._replace(
        annotation="; ".join(filter(None, (decided.annotation, status.last_refusal))) or None
    )
