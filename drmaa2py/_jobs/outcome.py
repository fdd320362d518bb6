"""How a job ended, from all the evidence. Pure functions: the one place where outcomes are decided."""

from datetime import timedelta
from typing import NamedTuple

from drmaa2py._jobs import retries
from drmaa2py._jobs.record import NO_JOB_FOLDER, NOT_TO_RUN, Record
from drmaa2py._jobs.reports import OWN_ENDS, has_ended
from drmaa2py._jobs.runs import FIRST_RUN, Run
from drmaa2py._jobs.status import Cancel, JobStatus, Outcome
from drmaa2py._model.constants import CPU_TIME
from drmaa2py._model.enums import REQUEUED_STATES, JobState
from drmaa2py._model.enums import TerminationReason as Reason
from drmaa2py._model.templates import JobTemplate, time_limit
from drmaa2py.backend import Report

_SUCCESS = Outcome(JobState.DONE, Reason.EXITED, 0)
_CLOCK_SLACK = timedelta(seconds=2)
_SET_JOB_DIR = "set job_dir (or DRMAA2PY_JOB_DIR) to a folder that execution hosts can write to"

_Cause = tuple[Reason, str | None]


class Evidence(NamedTuple):
    """What is known of a job that the scheduler shows as ended, or not at all."""

    template: JobTemplate
    report: Report | None
    """None if it is absent."""
    record: Record | None
    cancel: Cancel | None
    failed_dependency: str | None
    """Why its prerequisites rule it out."""
    has_record: bool
    """It should have left a record."""
    patient: bool
    """A record may yet show up."""
    run: Run = FIRST_RUN


def denies_the_start(report: Report, status: JobStatus) -> bool:
    """Without a record of a job, Grid Engine can only guess that it was deleted while it waited."""
    ran = status.started is not None and status.state not in REQUEUED_STATES and not status.last_run.requeued
    return ran and report.reason is Reason.CANCELLED and report.started is None and not report.ended_waiting


def gather(
    status: JobStatus,
    template: JobTemplate,
    failed_dependency: str | None,
    *,
    has_record: bool,
    patient: bool,
) -> Evidence:
    run, record = status.current_run, status.ended_attempt
    report = status.report if has_ended(status.report) else run.judged
    unbegun = (NO_JOB_FOLDER, NOT_TO_RUN) if status.cancel else (NO_JOB_FOLDER,)
    is_cancelled = report and report.reason is Reason.CANCELLED and not (record and record.by_watchdog)
    if run.requeued and (not report or is_cancelled or report.exit_status in unbegun):
        record = None
    elif run.requeued and not (report and report.ended_waiting):  # the requeue did not take
        run = run._replace(requeued=False)
    if record and record.seconds:
        template = retries.with_resources(template, retries.Resources(seconds=record.seconds))
    patient = patient and not run.judged
    return Evidence(template, report, record, status.cancel, failed_dependency, has_record, patient, run)


def exited_undisturbed(record: Record | None) -> bool:
    """The record alone tells how the job ended, unless the scheduler knows better."""
    return bool(record and record.finished and (record.failure or not (record.caught or record.signal)))


def has_ended_by_record(record: Record | None, template: JobTemplate) -> bool:
    """Without the scheduler's word. A job that was signalled may have been requeued, if it can be."""
    return bool(
        record and record.finished and not (record.caught and (template.rerunnable or template.retry))
    )


def may_lack_messages(record: Record | None, report: Report | None) -> bool:
    """Whether an ended job's script missed the scheduler's last lines.

    A cgroup's kill for memory is told only after the script has gone.
    """
    if record is None or not record.takes_messages:
        return False
    return record.finished is None or (report is not None and report.reason is Reason.MEMORY_LIMIT)


def decide(evidence: Evidence) -> Outcome | None:
    """None while it is too early to say. The strongest evidence comes first."""
    report, record = evidence.report, evidence.record
    if report and report.only_if_unstarted and (record or evidence.run.unmet or evidence.patient):
        return decide(evidence._replace(report=None))
    if cause := _why_it_was_ended(evidence):
        return _failed(evidence, *cause)
    if record and record.finished:
        return _by_record(evidence, record)
    if report is None:
        return None if evidence.patient else _without_evidence(evidence)
    if evidence.patient and evidence.has_record and not report.signal:  # a killed script wrote nothing
        return None
    return _by_report(evidence, report)


def _why_it_was_ended(evidence: Evidence) -> _Cause | None:
    """By the script, by our cancel, by a prerequisite or by the scheduler. That beats the command's status."""
    report, record, cancel = evidence.report, evidence.record, evidence.cancel
    if record and record.failure:
        dependency = evidence.failed_dependency if record.failure is Reason.DEPENDENCY else None
        return record.failure, dependency or record.annotation
    reported = report.reason if report and report.reason not in OWN_ENDS else None
    if cancel and cancel.reason and _was_cancelled(cancel, reported, evidence):
        return cancel.reason, cancel.annotation
    if evidence.failed_dependency and not record and (evidence.has_record or reported):
        return Reason.DEPENDENCY, evidence.failed_dependency
    if evidence.run.unmet and not evidence.run.requeued and reported is not Reason.CANCELLED:
        return Reason.DEPENDENCY, evidence.run.unmet
    if record and record.next and record.next.reason not in OWN_ENDS and not reported:
        return record.next.reason, None  # whoever decided on the retry could still ask the scheduler
    return (reported, _explained(report, evidence)) if report and reported else None


def _was_cancelled(cancel: Cancel, reported: Reason | None, evidence: Evidence) -> bool:
    return reported is Reason.CANCELLED if reported else not _ended_before(cancel, evidence)


def _by_record(evidence: Evidence, record: Record) -> Outcome:
    report = evidence.report
    if record.caught or record.signal:
        return _failed(evidence, *_why_interrupted(evidence, record))
    if record.status:
        return _failed(evidence, Reason.EXITED, record.annotation)
    if report is None or report.state is JobState.DONE:
        return _SUCCESS
    annotation = report.annotation or "the scheduler reports a failure"
    return _failed(evidence, report.reason or Reason.EXITED, annotation)


def _by_report(evidence: Evidence, report: Report) -> Outcome:
    if report.state is JobState.DONE:
        return _SUCCESS
    if report.signal:
        reason = _limit_reached(evidence.template, report) or Reason.SIGNALED
        return _failed(evidence, reason, report.annotation)
    if evidence.has_record and not evidence.record and report.exit_status == NO_JOB_FOLDER:
        annotation = f"the job could not write to the job folder; {_SET_JOB_DIR}"
        return _failed(evidence, Reason.START_FAILURE, annotation)
    return _failed(evidence, Reason.EXITED, report.annotation)


def _failed(evidence: Evidence, reason: Reason, annotation: str | None) -> Outcome:
    ran = reason not in (Reason.START_FAILURE, Reason.DEPENDENCY) and not _was_refused(evidence)
    status, signal = _how_the_command_ended(evidence.report, evidence.record) if ran else (None, None)
    return Outcome(JobState.FAILED, reason, status, signal, annotation)


def _was_refused(evidence: Evidence) -> bool:
    """The script never ran the command, as it started too late or a second time. Its status is then its own."""
    record, deadline = evidence.record, evidence.template.deadline_time
    if evidence.run.requeued or evidence.run.unmet:
        return True
    if record and record.attempt > 1 and not (evidence.template.rerunnable or evidence.template.retry):
        return True
    return bool(record and record.failure is Reason.DEADLINE and deadline and record.started >= deadline)


def _explained(report: Report, evidence: Evidence) -> str | None:
    """A scheduler cannot start a job if it cannot open the file for its messages."""
    if (
        report.reason is Reason.START_FAILURE
        and report.machines
        and evidence.has_record
        and not evidence.record
    ):
        return f"{report.annotation}; if the machine cannot write to the job folder, {_SET_JOB_DIR}"
    return report.annotation


def _ended_before(cancel: Cancel, evidence: Evidence) -> bool:
    """Whether the job ended by itself before our cancel reached it."""
    report, record = evidence.report, evidence.record
    if not evidence.has_record:
        return report is not None and report.state is JobState.DONE
    if record and record.next:
        return True
    if record is None or record.finished is None or not exited_undisturbed(record):
        return False
    # A command may exit on its TERM before the script gets its own, so with no report the clocks decide.
    return report is not None or record.finished.timestamp() < cancel.at


def _how_the_command_ended(report: Report | None, record: Record | None) -> tuple[int | None, str | None]:
    """The script's record knows the command; the scheduler knows only the script."""
    if record and record.finished:
        return (None, record.signal) if record.signal else (record.status, None)
    if report and not report.ended_waiting:
        return (None, report.signal) if report.signal else (report.exit_status, None)
    return None, None


def _why_interrupted(evidence: Evidence, record: Record) -> tuple[Reason, str | None]:
    if record.signal == "SIGXCPU" and CPU_TIME in (evidence.template.resource_limits or ()):
        return Reason.TIME_LIMIT, "the job reached its limit of CPU time"
    if (record.caught or record.signal == "SIGTERM") and (limit := _limit_reached(evidence.template, record)):
        return limit, None
    if not record.caught:
        return Reason.SIGNALED, record.annotation
    if evidence.report is None:
        return Reason.CANCELLED, f"the job was sent {record.caught}, and the scheduler no longer says why"
    return Reason.SIGNALED if record.signal else Reason.CANCELLED, f"the whole job was sent {record.caught}"


def _limit_reached(template: JobTemplate, run: Record | Report) -> Reason | None:
    """For a job that was killed with no reason given."""
    if run.started and run.finished:
        if template.deadline_time and run.finished + _CLOCK_SLACK >= template.deadline_time:
            return Reason.DEADLINE
        limit = time_limit(template)
        if limit and run.finished - run.started + _CLOCK_SLACK >= timedelta(seconds=limit):
            return Reason.TIME_LIMIT
    return None


def _without_evidence(evidence: Evidence) -> Outcome:
    if evidence.run.requeued:
        return Outcome(
            JobState.FAILED, Reason.CANCELLED, annotation="it left the queue while it waited to run again"
        )
    if evidence.record and evidence.record.caught:  # it was killed before it could write its exit line
        return _failed(evidence, *_why_interrupted(evidence, evidence.record))
    return Outcome(JobState.UNDETERMINED, Reason.LOST, annotation=_why_lost(evidence))


def _why_lost(evidence: Evidence) -> str:
    if evidence.record or not evidence.has_record:
        return "the scheduler no longer knows the job, and nothing recorded how it ended"
    return f"the scheduler no longer knows the job, and it left no record; if it did start, {_SET_JOB_DIR}"
