"""What a record tells of a job's earlier attempts."""

from datetime import timedelta

from drmaa2py._jobs import outcome, retries
from drmaa2py._jobs.info import job_info
from drmaa2py._jobs.record import Record
from drmaa2py._jobs.rows import JobEntry
from drmaa2py._model.enums import JobState, TerminationReason
from drmaa2py._model.info import JobInfo, SlotInfo


def all_attempts(job: JobEntry, record: Record | None) -> list[JobInfo]:
    """The oldest first. The last is the job as it stands, which may still wait to start."""
    attempts = [current := job_info(job)]
    while record:
        if record.attempt < (current.attempt or 1):
            attempts.append(_as_info(job, record, current))
        record = record.earlier
    return attempts[::-1]


def _as_info(job: JobEntry, record: Record, current: JobInfo) -> JobInfo:
    evidence = outcome.Evidence(job.template, None, record, None, None, has_record=True, patient=False)
    ended = outcome.decide(evidence)
    assert ended
    if record.next and record.next.reason is not ended.reason:
        ended = ended._replace(state=JobState.FAILED, reason=record.next.reason, annotation=None)
    had = retries.granted(job.template, record, None)
    moved = {
        stream: f".attempt{record.attempt}" if stream in record.moved else ""
        for stream in ("output", "error")
    }
    if current.error_path == current.output_path:
        moved["error"] = moved["output"]
    return JobInfo(
        job_id=current.job_id,
        native_id=_native_id(job, record),
        job_name=current.job_name,
        job_owner=current.job_owner,
        array_index=current.array_index,
        submission_time=current.submission_time,
        attempt=record.attempt,
        job_state=ended.state,
        termination_reason=ended.reason,
        exit_status=ended.exit_status,
        terminating_signal=ended.signal,
        annotation=None if ended.reason is TerminationReason.LOST else ended.annotation,
        warned=record.warned if job.template.warning_time else None,
        allocated_machines=[SlotInfo(machine_name=record.machine)],
        dispatch_time=record.started,
        finish_time=record.finished,
        wallclock_time=max(record.finished - record.started, timedelta(0)) if record.finished else None,
        cpu_time=record.cpu_time,
        granted_memory=had.memory,
        granted_time=had.seconds,
        output_path=f"{current.output_path}{moved['output']}",
        error_path=f"{current.error_path}{moved['error']}",
    )


def _native_id(job: JobEntry, record: Record) -> str:
    own = (
        each for each in job.submission.further_runs if each.first == job.n and each.run_number <= record.run
    )
    latest = max(own, key=lambda each: each.run_number, default=None)
    return latest.handle.job_id if latest else job.job_id
