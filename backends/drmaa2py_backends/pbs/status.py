"""Asking `qstat -f -w` about jobs, live and in its history, and making reports of its records."""

import re
from collections.abc import Sequence
from datetime import datetime, timezone

import drmaa2py.backend as b
from drmaa2py_backends.pbs import dependencies, suspension
from drmaa2py_backends.pbs.client import IDS, PbsClient, Record, parse_memory

_LARGE_ARRAY = 1000  # `qstat -t` prints a kilobyte for each subjob, even for one that waits or is long over.
_HOST = r"([^+/]+)/[0-9]+(?:\*([0-9]{1,9}))?"

_LIVE = {**dict.fromkeys("REB", b.JobState.RUNNING), **dict.fromkeys("SU", b.JobState.SUSPENDED)}
_COPY_COMMENT = "Subjob finished"
_FINAL = (b.JobState.DONE, b.JobState.FAILED)
_WAITING = ("Q", "H", "W", "T")
_ENDED = ("F", "X")
_DELETED, _FINISHED = "91", "92"

# The JOB_EXEC_ codes that PBS puts in the place of an exit status. Any other is a failure to start.
VERDICTS = {
    -4: (b.TerminationReason.NODE_FAILURE, "its machine restarted"),
    -5: (b.TerminationReason.NODE_FAILURE, "its machine restarted"),
    -6: (b.TerminationReason.NODE_FAILURE, "its machine restarted"),
    -11: (b.TerminationReason.NODE_FAILURE, "it lost its machine and could not be run again"),
    -12: (b.TerminationReason.PREEMPTED, "it was checkpointed and killed"),
    -14: (b.TerminationReason.NODE_FAILURE, "one of its machines failed"),
    -15: (b.TerminationReason.PREEMPTED, "it was checkpointed and killed"),
    -18: (b.TerminationReason.CANCELLED, "a hook ended it"),
    -19: (b.TerminationReason.CANCELLED, "a hook deleted it"),
    -20: (b.TerminationReason.NODE_FAILURE, "its first machine fell silent"),
    -24: (b.TerminationReason.CANCELLED, "it used more CPUs than it asked for"),
    -25: (b.TerminationReason.CANCELLED, "it used more CPUs than it asked for"),
    -26: (b.TerminationReason.MEMORY_LIMIT, "it exceeded vmem"),
    -27: (b.TerminationReason.MEMORY_LIMIT, "it exceeded mem"),
    -28: (b.TerminationReason.TIME_LIMIT, "it exceeded cput"),
    -29: (b.TerminationReason.TIME_LIMIT, "it exceeded walltime"),
}


class PbsReport(b.Report):
    """It tells `maintain` what the job waits for, which would otherwise cost a command after each poll."""

    prerequisites: Sequence[str] = ()


def query(client: PbsClient, handles: Sequence[b.Handle]) -> list[b.Report]:
    job_ids = [IDS.checked(handle.job_id) for handle in handles]
    large = {handle.job_id for handle in handles if len(handle.indices or ()) > _LARGE_ARRAY}
    records = client.stat((job_id for job_id in job_ids if job_id not in large), subjobs=True)
    # The arrays come first, so that a subjob that starts meanwhile is in one answer or the other.
    arrays = client.stat(sorted(large))
    if any("stime" in array and array.get("job_state") != "F" for array in arrays.values()):
        active = client.select("-T", "-s", "EHRSU")
        records |= client.stat(i for i in active if (own := IDS.parse(i)) and own.handle.job_id in large)
    return _read(client, records | arrays)


def other_held(client: PbsClient, handles: Sequence[b.Handle]) -> list[b.Report]:
    """The user's held jobs that have a tag, but for these."""
    asked = {handle.job_id for handle in handles}
    records = client.stat(job_id for job_id in client.select("-h", "u") if job_id not in asked)
    return [report for report in _read(client, records) if report.tag]


def history(client: PbsClient, targets: Sequence[b.Target]) -> list[b.Report]:
    if not client.server.has_history:
        return []
    return _read(client, client.stat(IDS.spell(targets, ranges=False), subjobs=True))


def listing(client: PbsClient, filter: b.JobInfo) -> list[b.Report]:
    """History holds everyone's jobs of two weeks, so only a filter for ended ones reads it."""
    outcome = (filter.exit_status, filter.terminating_signal, filter.finish_time, filter.termination_reason)
    ended = filter.job_state in _FINAL or any(part is not None for part in outcome)
    if filter.job_id is not None:
        records = client.stat([filter.job_id] if IDS.parse(filter.job_id) else [], subjobs=True)
    elif filter.job_owner and re.fullmatch(r"\w[\w.-]*", filter.job_owner, re.ASCII):
        records = client.stat(client.select(user=filter.job_owner, ended=ended), subjobs=True)
    else:
        records = client.stat_all(ended=ended)
    return [report for report in _read(client, records) if not report.only_if_unstarted]


def possibly_stranded(reports: Sequence[b.Report]) -> dict[str, Sequence[str]]:
    """The jobs that wait for one that these reports do not show as live, with all that they wait for."""
    live = {report.job_id for report in reports if report.state not in _FINAL}
    waiting = {r.job_id: r.prerequisites for r in reports if isinstance(r, PbsReport) and r.prerequisites}
    return {job_id: others for job_id, others in waiting.items() if not live.issuperset(others)}


def _read(client: PbsClient, records: dict[str, Record]) -> list[b.Report]:
    return parse_reports(records, datetime.now(timezone.utc), has_history=client.server.has_history)


def parse_reports(records: dict[str, Record], now: datetime, *, has_history: bool) -> list[b.Report]:
    found = b.parse_rows(records.values(), lambda record: _report(record, records, has_history))
    return [part for report in found for part in _with_estimate(report, records, now)]


def _with_estimate(report: b.Report, records: dict[str, Record], now: datetime) -> list[b.Report]:
    """PBS leaves an estimate in place when it passes, or the job is held. An array's is for its next subjob."""
    if report.sub_state != "Q" or report.state not in (b.JobState.QUEUED, b.JobState.REQUEUED):
        return [report]
    record = records.get(report.job_id, {})
    start = b.parse_ctime(record.get("estimated.start_time"))
    if not start or start < now:
        return [report]
    if not report.indices:
        return [report._replace(expected_start=start)]
    first, *later = report.indices
    if [first[0]] != [run[0] for run in queued_indices(record)[:1]]:
        return [report]
    others = [run for run in (first[1:], *later) if run]
    upcoming = report._replace(indices=[first[:1]], expected_start=start)
    return [upcoming, report._replace(indices=others)] if others else [upcoming]


def tag(record: Record) -> str | None:
    return b.find_tag(record.get("Resource_List.software")) or b.find_tag(record.get("Job_Name"))


def owner(record: Record) -> str | None:
    return record.get("Job_Owner", "").partition("@")[0] or None


def name(record: Record) -> str | None:
    return suspension.unmarked(record.get("Job_Name", "")) or None


def queued_indices(array: Record) -> list[range]:
    text = array.get("array_indices_remaining", "-")
    return [] if text in ("", "-") else b.parse_ranges(text)


def _report(record: Record, records: dict[str, Record], has_history: bool) -> b.Report | None:
    number, bracket, rest = record["id"].partition("[")
    if not bracket:
        return _describe(record, record)
    index, _, server = rest.partition("]")
    if not index:
        return _unstarted_subjobs(record)
    array, state = records.get(array_id := f"{number}[]{server}"), record["job_state"]
    # A subjob without a run count is a copy of its array's record, exit status and all.
    if "run_count" in record or not (state in _ENDED or (array and state == "Q")):
        report = _describe(record, array or record)
    else:
        report = _deleted_subjob(record, array, has_history) if state in _ENDED else None
    return report and report._replace(job_id=array_id, indices=(range(int(index), int(index) + 1),))


def _has_begun(array: Record) -> bool:
    return "stime" in array or "Exit_status" in array


def _deleted_subjob(copy: Record, array: Record | None, has_history: bool) -> b.Report | None:
    """For one that has ended and has no record of its own. Without history, none that has ended has.

    With it, the subjob was deleted while it waited, unless it had finished and `qdel` dropped its record.
    """
    began = _has_begun(copy)
    if (began and not has_history) or (not began and array and array["job_state"] in _ENDED):
        return None
    return b.Report(
        job_id=copy["id"],
        state=b.JobState.FAILED,
        reason=b.TerminationReason.CANCELLED,
        only_if_unstarted=began,
        ended_waiting=not began,
        annotation="it was deleted before it started",
        tag=tag(copy),
        name=name(copy),
        owner=owner(copy),
        submitted=b.parse_ctime(copy.get("ctime")),
    )


def _unstarted_subjobs(array: Record) -> b.Report | None:
    """The array's record speaks only for subjobs that never ran. Its exit status is that of the last one."""
    if array["job_state"] in _ENDED:
        indices = [] if _has_begun(array) else b.parse_ranges(array["array_indices_submitted"])
        subjob = array
    else:
        indices = queued_indices(array)
        subjob = {k: value for k, value in array.items() if k not in ("stime", "Exit_status", "run_count")}
        if array["job_state"] == "B":
            subjob |= {"job_state": "Q", "comment": ""}
    report = _describe(subjob, array) if indices else None
    return report and report._replace(indices=indices)


def _describe(record: Record, holder: Record) -> b.Report | None:
    """`holder` is the record with the holds and stops, which for a subjob is its array's."""
    get, letter = record.get, record["job_state"]
    report = PbsReport(
        job_id=record["id"],
        state=None,
        sub_state=letter,
        annotation=None if get("comment", "").startswith(_COPY_COMMENT) else get("comment") or None,
        tag=tag(record),
        name=name(record),
        owner=owner(record),
        queue=get("queue"),
        submission_machine=get("Job_Owner", "").partition("@")[2] or None,
        machines=b.sum_slots((host, int(n or 1)) for host, n in re.findall(_HOST, get("exec_host", "")))
        or None,
        slots=b.parse_count(get("Resource_List.ncpus")),
        submitted=b.parse_ctime(get("ctime")),
        started=b.parse_ctime(get("stime")),
        time_limit=b.parse_clock(get("Resource_List.walltime")),
        memory=_memory_per_chunk(record),
        wallclock_time=b.parse_clock(get("resources_used.walltime")),
        cpu_time=b.parse_clock(get("resources_used.cput")),
        max_memory=parse_memory(get("resources_used.mem")) or None,
    )
    if letter in _ENDED:
        _conclude(report, record)
    elif letter in _WAITING:
        _explain_wait(report, record, holder)
    elif letter == "M" and get("substate") == _FINISHED:
        return None  # It ended on another server, and this one does not know how.
    elif suspension.is_stopped(record, holder):
        report.state = b.JobState.SUSPENDED
    elif letter != "E" or report.started:  # A job that is deleted while it waits passes through E.
        report.state = _LIVE.get(letter)
    return report


def _memory_per_chunk(record: Record) -> int | None:
    """PBS shows the sum. A chunk is a machine, unless a native `select` lets several share one."""
    total = parse_memory(record.get("Resource_List.mem"))
    return total and total // (b.parse_count(record.get("Resource_List.nodect")) or 1)


def _explain_wait(report: PbsReport, record: Record, holder: Record) -> None:
    holds = set(holder.get("Hold_Types", "")) - {"n"}
    if prerequisites := dependencies.awaited(holder):
        holds.discard("s")
        report.prerequisites = prerequisites if holder["job_state"] == "H" else ()
        report.annotation = f"waits for {', '.join(prerequisites[:10])}"
    if b.parse_count(record.get("run_count")):
        report.state = b.JobState.REQUEUED_HELD if holds else b.JobState.REQUEUED
    else:
        report.state = b.JobState.QUEUED_HELD if holds else b.JobState.QUEUED
    comment = record.get("comment", "")
    # Neither is final: licences come free and file systems come back, and an administrator can lift the hold.
    unmet = record["job_state"] == "Q" and comment.startswith("Can Never Run")
    report.blocked = unmet or ("s" in holds and "too many failed attempts to run" in comment)


def _conclude(report: b.Report, record: Record) -> None:
    get = record.get
    status = int(record["Exit_status"]) if "Exit_status" in record else None
    report.reason = _reason(report, record, status)
    clean = status == 0 and report.reason is b.TerminationReason.EXITED
    report.state = b.JobState.DONE if clean else b.JobState.FAILED
    # A requeue takes the job's machines from it, and leaves a negative status.
    report.ended_waiting = "exec_host" not in record and (status is None or status < 0)
    report.finished = (
        b.parse_ctime(get("obittime"))
        or b.parse_epoch(get("history_timestamp"))
        or b.parse_ctime(get("mtime"))
    )
    if status is None:
        if report.reason is b.TerminationReason.DEPENDENCY:
            report.annotation = f"PBS dropped it unrun, as it depends on {get('depend')}"
    elif status > 256:
        report.signal = b.signal_name(status & 127)  # 128 more marks a core dump
    elif status >= 0:
        report.exit_status = status
    elif get("substate") != _DELETED:
        meaning = VERDICTS[status][1] if status in VERDICTS else "it could not be started"
        report.annotation = f"PBS gave it status {status}: {meaning}"


def _reason(report: b.Report, record: Record, status: int | None) -> b.TerminationReason:
    comment = record.get("comment", "")
    if re.search(r"execution node \S+ down", comment):
        return b.TerminationReason.NODE_FAILURE
    if record.get("substate") == _DELETED or dependencies.was_withdrawn(record):
        preempted = "terminated by Scheduler@" in comment
        return b.TerminationReason.PREEMPTED if preempted else b.TerminationReason.CANCELLED
    if status is None:
        return b.TerminationReason.NODE_FAILURE if report.started else _why_unstarted(record)
    if status < 0:
        return VERDICTS[status][0] if status in VERDICTS else b.TerminationReason.START_FAILURE
    # Before 22.05 a kill at the limit has no code of its own.
    if status and report.time_limit and report.wallclock_time and report.wallclock_time > report.time_limit:
        return b.TerminationReason.TIME_LIMIT if status > 256 else b.TerminationReason.EXITED
    return b.TerminationReason.SIGNALED if status > 256 else b.TerminationReason.EXITED


def _why_unstarted(record: Record) -> b.TerminationReason:
    """An array whose subjobs were deleted one by one counts them as expired. One that PBS dropped does not."""
    if re.search("Expired:[1-9]", record.get("array_state_count", "")):
        return b.TerminationReason.CANCELLED
    return (
        b.TerminationReason.DEPENDENCY if dependencies.awaited(record) else b.TerminationReason.START_FAILURE
    )
