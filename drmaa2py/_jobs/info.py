"""Putting together what users learn about a job, and filtering by it."""

import json
import logging
import time
from datetime import datetime, timedelta
from typing import Any

from drmaa2py._jobs import places
from drmaa2py._jobs.ids import default_name
from drmaa2py._jobs.reports import has_ended
from drmaa2py._jobs.rows import JobEntry
from drmaa2py._jobs.status import JobStatus, Outcome
from drmaa2py._model.enums import FINAL_STATES, QUEUED_STATES, REQUEUED_STATES, JobState
from drmaa2py._model.errors import InvalidArgumentException
from drmaa2py._model.info import JobInfo, SlotInfo
from drmaa2py._model.struct import known_fields, set_fields, to_json
from drmaa2py._model.templates import memory_per_machine, time_limit
from drmaa2py.backend import Report

log = logging.getLogger("drmaa2py")

_decode = json.JSONDecoder().raw_decode


def reported_fields(report: Report) -> dict[str, Any]:
    """The fields of a `JobInfo` that come from the scheduler."""
    ended = report.state in FINAL_STATES
    return {
        "job_name": report.name,
        "job_sub_state": report.sub_state,
        "annotation": report.annotation,
        "exit_status": report.exit_status if ended else None,
        "terminating_signal": report.signal if ended else None,
        "termination_reason": report.reason if ended else None,
        "allocated_machines": report.machines or None,
        "submission_machine": report.submission_machine,
        "job_owner": report.owner,
        "slots": report.slots,
        "queue_name": report.queue,
        "wallclock_time": report.wallclock_time,
        "cpu_time": report.cpu_time,
        "max_memory": report.max_memory,
        "submission_time": report.submitted,
        "dispatch_time": report.started,
        "finish_time": report.finished if ended else None,
        "expected_start_time": report.expected_start,
        "granted_memory": report.memory,
        "granted_time": report.time_limit,
    }


def _is_current(report: Report, state: JobState | None) -> bool:
    """Whether the report's words still hold, which they do not once the job has moved on."""
    if report.blocked and report.state is None:
        return True
    if report.state in QUEUED_STATES and state in REQUEUED_STATES:  # the scheduler may not tell them apart
        return QUEUED_STATES.index(report.state) == REQUEUED_STATES.index(state)
    return report.state in (state, *FINAL_STATES)


def _observed_fields(status: JobStatus) -> dict[str, Any]:
    """The last report, with the record where it is silent or knows better."""
    fields = reported_fields(status.report) if status.report else {}
    if status.report and not _is_current(status.report, status.state):
        fields["job_sub_state"] = fields["annotation"] = fields["expected_start_time"] = None
    if record := status.record:
        fields["dispatch_time"] = record.first_started
    elif status.started and fields.get("dispatch_time"):
        fields["dispatch_time"] = status.started
    if (attempt := status.last_attempt) and attempt.warned:
        fields["warned"] = True
    if status.awaits_run:
        fields["job_sub_state"], fields["annotation"] = None, status.awaits_run
    return fields


def _attempt_fields(job: JobEntry, status: JobStatus) -> dict[str, Any]:
    """Only what differs from the template, and from a first attempt."""
    if job.is_external or not (record := status.record):
        return {}
    fields: dict[str, Any] = {}
    if job.template.retry or (job.template.rerunnable and not job.native.shared):
        is_between = record is not status.last_attempt or (status.awaits_run and status.last_refusal is None)
        fields["attempt"] = record.attempt + bool(is_between and job.template.retry)
    return fields | {
        name: value
        for name, value in (("granted_memory", record.memory), ("granted_time", record.seconds))
        if value
    }


def _final_fields(status: JobStatus, outcome: Outcome) -> dict[str, Any]:
    fields, record = _observed_fields(status), status.last_attempt
    if not has_ended(status.report):
        fields["job_sub_state"] = fields["wallclock_time"] = None  # they were true of a live job
    if record and not fields.get("allocated_machines"):  # the scheduler may spell the name otherwise
        fields["allocated_machines"] = [SlotInfo(machine_name=record.machine)]
    if record and record.finished:
        fields["finish_time"] = record.finished
        fields["wallclock_time"] = max(record.finished - record.started, timedelta(0))
        fields["cpu_time"] = max(
            filter(None, (fields.get("cpu_time"), record.cpu_time)), default=record.cpu_time
        )
    if fields.get("finish_time") is None and outcome.state is not JobState.UNDETERMINED:
        at = status.cancel.at if status.cancel else time.time()
        fields["finish_time"] = datetime.fromtimestamp(at).astimezone()
    return fields | {"expected_start_time": None}


def summary(job: JobEntry, outcome: Outcome, status: JobStatus | None = None) -> str:
    """What is kept of an ended job; see `JobStatus.summary`. What follows from its template is not repeated."""
    status = status or job.status
    own: dict[str, Any] = {
        "termination_reason": outcome.reason,
        "exit_status": outcome.exit_status,
        "terminating_signal": outcome.signal,
        "annotation": outcome.annotation,
    }
    if not job.is_external:
        warned = bool(status.record and status.record.warned) if job.template.warning_time else None
        own |= {"job_name": None, "submission_time": None, "warned": warned}
        if places.names_machine(job.template):  # only the record tells it
            where = _places(job, status)
            own |= {"output_path": where.output, "error_path": where.error}
    try:
        return _as_summary(_final_fields(status, outcome) | _attempt_fields(job, status) | own)
    except Exception:
        log.exception("dropped the details of the job %s, since the report on it is faulty", job.job_id)
        return _as_summary(own)


def _as_summary(fields: dict[str, Any]) -> str:
    info = {name: value for name, value in fields.items() if value is not None}
    return to_json({"at": round(time.time()), "info": info})


def job_places(job: JobEntry) -> places.Places:
    where, status = _places(job, job.status), job.status
    if status.finished and not status.record and places.names_machine(job.template):
        stored = status.parsed_summary()["info"]
        return where._replace(output=stored.get("output_path", ""), error=stored.get("error_path", ""))
    return where


def _places(job: JobEntry, status: JobStatus) -> places.Places:
    where = places.places(job.template, job.submission.intent.directory)
    return job.filled(where, status.record.machine if status.record else "")


def template_fields(job: JobEntry) -> dict[str, Any]:
    """The fields of a `JobInfo` that the session knows better than the scheduler."""
    where = job_places(job)
    return {
        "job_name": default_name(job.template),
        "submission_time": job.submission.submitted,
        "array_index": job.index,
        "output_path": where.output,
        "error_path": where.error,
    }


def job_info(job: JobEntry) -> JobInfo:
    """From what this process knows now. It neither blocks nor asks."""
    status, native = job.status, job.native
    if status.finished:
        fields = known_fields(JobInfo, status.parsed_summary()["info"] | (status.usage or {}))
    else:  # the scheduler's word on an end counts only once the outcome is decided
        ending = ("exit_status", "terminating_signal", "termination_reason", "finish_time")
        fields = _observed_fields(status) | _attempt_fields(job, status) | dict.fromkeys(ending)
    remarks = (
        fields.get("annotation"),
        None if status.finished else native.identity.doubt,
        native.handle.notice,
    )
    fields["annotation"] = "; ".join(filter(None, remarks)) or None
    if job.is_external:
        fields["array_index"] = job.native_index
    else:
        fields |= template_fields(job)
        fields["job_owner"] = fields.get("job_owner") or job.table.scheduler.host.user
        used, given = job.template, job.submission.template(job.n, as_given=True)
        fields["queue_name"] = fields.get("queue_name") or used.queue_name
        for template in [used] if used is given else [used, given]:
            fields["granted_memory"] = fields.get("granted_memory") or memory_per_machine(template)
            fields["granted_time"] = fields.get("granted_time") or time_limit(template)
        fields.setdefault("attempt", 1)
    return JobInfo(job_id=job.job_id, native_id=job.native_id, job_state=status.state, **fields)


def sub_state(job: JobEntry) -> str | None:
    """That field of `job_info`, without the cost of the others."""
    if not (status := job.status).finished:
        return _observed_fields(status).get("job_sub_state")
    _, found, rest = status.summary.partition('"job_sub_state":"')
    return _decode(f'"{rest}')[0] if found else None


_AT_LEAST = ("wallclock_time", "cpu_time", "max_memory")
_AT_OR_AFTER = ("submission_time", "dispatch_time", "finish_time", "expected_start_time")


def conditions(filter: JobInfo | None) -> dict[str, Any]:
    if not isinstance(filter, JobInfo | None):
        raise InvalidArgumentException(f"filter: expected a JobInfo, got {filter!r}")
    return (
        {name: value for name, value in set_fields(filter).items() if name != "annotation"} if filter else {}
    )


def matches(info: JobInfo, conditions: dict[str, Any]) -> bool:
    for name, wanted in conditions.items():
        value = getattr(info, name)
        if name == "allocated_machines":
            slots = {machine.machine_name: machine.slots or 0 for machine in value or ()}
            met = all(slots.get(machine.machine_name, -1) >= (machine.slots or 0) for machine in wanted)
        elif name in _AT_LEAST or name in _AT_OR_AFTER:
            met = value is not None and value >= wanted
        else:
            met = value == wanted
        if not met:
            return False
    return True
