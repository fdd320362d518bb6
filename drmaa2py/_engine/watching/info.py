"""Putting together what users learn about a job, and filtering by it."""

import json
from datetime import datetime, timedelta
from typing import Any

from drmaa2py._engine.jobs import ids
from drmaa2py._engine.jobs.names import default_name
from drmaa2py._engine.jobs.outcome import Verdict
from drmaa2py._engine.script import places
from drmaa2py._model.enums import FINAL_STATES, QUEUED_STATES, REQUEUED_STATES, JobState
from drmaa2py._model.errors import InvalidArgumentException
from drmaa2py._model.info import JobInfo, SlotInfo
from drmaa2py._model.struct import plain, set_fields
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store.jobs import Task
from drmaa2py.backend import Report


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
    }


def _is_current(report: Report, state: JobState | None) -> bool:
    """Whether the report's words still hold, which they do not once the job has moved on."""
    if report.blocked and report.state is None:
        return True
    if report.state in QUEUED_STATES and state in REQUEUED_STATES:  # the scheduler may not tell them apart
        return QUEUED_STATES.index(report.state) == REQUEUED_STATES.index(state)
    return report.state in (state, *FINAL_STATES)


def _observed_fields(task: Task) -> dict[str, Any]:
    """The last report, with the record where it is silent or knows better."""
    fields = reported_fields(task.report) if task.report else {}
    if task.report and not _is_current(task.report, task.state):
        fields["job_sub_state"] = fields["annotation"] = fields["expected_start_time"] = None
    if record := task.record:
        fields["dispatch_time"] = record.first_started
    elif task.started and fields.get("dispatch_time"):
        fields["dispatch_time"] = task.started
    if record and record.warned:
        fields["warned"] = True
    return fields


def outcome_fields(task: Task, verdict: Verdict) -> dict[str, Any]:
    """What the journal keeps of an ended job. What follows from its template is not repeated."""
    fields = _observed_fields(task)
    if not (task.report and task.report.state in FINAL_STATES):
        fields["job_sub_state"] = fields["wallclock_time"] = None  # they were true of a live job
    if task.record and not fields.get("allocated_machines"):  # the scheduler may spell the name otherwise
        fields["allocated_machines"] = [SlotInfo(machine_name=task.record.machine)]
    if (record := task.record) and record.finished:
        fields["finish_time"] = record.finished
        fields["wallclock_time"] = max(record.finished - record.started, timedelta(0))
        fields["cpu_time"] = max(
            filter(None, (fields.get("cpu_time"), record.cpu_time)), default=record.cpu_time
        )
    if fields.get("finish_time") is None and verdict.state is not JobState.UNDETERMINED:
        fields["finish_time"] = datetime.fromtimestamp(task.cancel.at) if task.cancel else datetime.now()
        fields["finish_time"] = fields["finish_time"].astimezone()
    if task.ledger.session:
        fields["job_name"] = fields["submission_time"] = None
        if task.template.warning_time:
            fields.setdefault("warned", False)
    fields |= {
        "termination_reason": verdict.reason,
        "exit_status": verdict.exit_status,
        "terminating_signal": verdict.signal,
        "annotation": verdict.annotation,
        "expected_start_time": None,
    }
    return {name: plain(value) for name, value in fields.items() if value is not None}


def task_places(task: Task, job_id: str) -> places.Places:
    intent = task.submission.intent
    return places.fill(
        places.places(task.template, intent.directory),
        home=intent.home,
        stem=task.path,
        index=task.index or 0,
        job_id=job_id,
    )


def template_fields(task: Task, job_id: str) -> dict[str, Any]:
    """The fields of a `JobInfo` that the session knows better than the scheduler."""
    where = task_places(task, job_id)
    return {
        "job_name": default_name(task.template),
        "submission_time": task.submission.submitted,
        "array_index": task.index,
        "output_path": where.output,
        "error_path": where.error,
    }


def job_info(task: Task, scheduler: Scheduler) -> JobInfo:
    """From what this process knows now. It neither blocks nor asks."""
    with task.ledger.lock:
        state, outcome = task.state, task.outcome
        fields = json.loads(outcome)["info"] | (task.usage or {}) if outcome else _observed_fields(task)
    if not outcome:  # the scheduler's word on an end counts only once the verdict is in
        fields |= dict.fromkeys(("exit_status", "terminating_signal", "termination_reason", "finish_time"))
    remarks = (fields.get("annotation"), None if outcome else task.part.doubt, task.part.handle.notice)
    fields["annotation"] = "; ".join(filter(None, remarks)) or None
    job_id = ids.job_id(task, scheduler.backend)
    if task.ledger.session:
        fields |= template_fields(task, job_id)
        fields["job_owner"] = fields.get("job_owner") or scheduler.host.user
        fields["queue_name"] = fields.get("queue_name") or task.template.queue_name
    else:
        fields["array_index"] = task.native_index
    return JobInfo(job_id=job_id, job_state=state, **fields)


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
