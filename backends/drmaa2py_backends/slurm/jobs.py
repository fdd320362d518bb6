"""Reading what squeue and sacct say about jobs."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import lru_cache

from drmaa2py.backend import (
    JobState,
    Report,
    SlotInfo,
    TerminationReason,
    find_tag,
    parse_clock,
    parse_count,
    parse_epoch,
    parse_rows,
    parse_size,
    signal_name,
)
from drmaa2py_backends.slurm import ids
from drmaa2py_backends.slurm.hosts import expand_hosts

QUEUE_FIELDS = (
    *("JobArrayID", "State", "Reason", "exit_code", "RestartCnt", "PriorityLong", "UserName", "Partition"),
    *("NodeList", "AllocNodes", "NumCPUs", "SubmitTime", "StartTime", "EndTime", "TimeUsed", "TimeLimit"),
    *("SiblingsActive", "StdOut", "Comment", "Name"),
)
HISTORY_FIELDS = (
    *("JobID", "State", "Reason", "ExitCode", "User", "Partition", "NodeList", "AllocCPUS", "Submit"),
    *("Start", "End", "ElapsedRaw", "Timelimit", "TotalCPU", "MaxRSS", "JobName", "SubmitLine"),
)

# COMPLETING is missing, since it masks an outcome or a requeue.
_LIVE_STATES = {
    **dict.fromkeys(("PENDING", "CONFIGURING"), JobState.QUEUED),  # the second waits for its nodes to boot
    **dict.fromkeys(("RUNNING", "RESIZING", "SIGNALING", "STAGE_OUT"), JobState.RUNNING),
    **dict.fromkeys(("SUSPENDED", "STOPPED"), JobState.SUSPENDED),
    **dict.fromkeys(("REQUEUED", "REQUEUE_FED", "EXPEDITING"), JobState.REQUEUED),
    **dict.fromkeys(("SPECIAL_EXIT", "REQUEUE_HOLD"), JobState.REQUEUED_HELD),
    "RESV_DEL_HOLD": JobState.QUEUED_HELD,
}
_VERDICTS = {
    "CANCELLED": TerminationReason.CANCELLED,
    "TIMEOUT": TerminationReason.TIME_LIMIT,
    "OUT_OF_MEMORY": TerminationReason.MEMORY_LIMIT,
    "DEADLINE": TerminationReason.DEADLINE,
    "NODE_FAIL": TerminationReason.NODE_FAILURE,
    "BOOT_FAIL": TerminationReason.NODE_FAILURE,
    "PREEMPTED": TerminationReason.PREEMPTED,
}
_ENDED_STATES = frozenset({"COMPLETED", "FAILED", *_VERDICTS})
_WAITING_STATES = (JobState.QUEUED, JobState.QUEUED_HELD, JobState.REQUEUED, JobState.REQUEUED_HELD)
# Only a person can lift these, but may well: they also come when a limit is lowered under a waiting job.
# InvalidAccount and InvalidQOS are missing, since they also show while the accounting daemon is away.
_BLOCKING = re.compile(
    r"Partition(Config|(Node|Time)Limit|M(in|ax)Nodes)|BadConstraints|MaxMemPerLimit|ReservationDeleted"
    r"|(Account|QOS)NotAllowed|(QOS|Assoc)Max\w+Per(Job|JobLimit|Node)|QOSMin\w+"
    r"|JobHoldMaxRequeue|.*fail.* requeued held"
)
_NO_VALUE = frozenset({"", "N/A", "n/a", "NONE", "None", "Unknown", "(null)", "None assigned"})
_LAUNCH_FAILURE = 53  # the "signal" in the error code 4021, for a script that was never started
_UNLIMITED = timedelta(days=365)

# A long list repeats most of its values.
_instant = lru_cache(4096)(parse_epoch)
_clock = lru_cache(4096)(parse_clock)
_count = lru_cache(256)(parse_count)


def parse_queue(rows: Iterable[Sequence[str]], cluster: str = "") -> list[Report]:
    """From rows of `QUEUE_FIELDS`."""
    return parse_rows(rows, lambda row: _queue_row(row, cluster))


def _queue_row(row: Sequence[str], cluster: str) -> Report | None:
    (job, state, reason, code, restarts, priority, owner, queue, nodes, origin, cpus) = row[:11]
    submitted, start, end, used, limit, _, output, comment, name = row[11:]
    if state == "STOPPED" and _clock_has_stopped(start, end, used):
        return None
    job_id, indices = ids.split(job)
    report = Report(
        job_id=job_id,
        indices=indices,
        cluster=cluster,
        state=_LIVE_STATES.get(state),
        sub_state=state,
        tag=find_tag(comment) or find_tag(output),  # a site's filter may replace the comment
        name=name,
        owner=owner,
        queue=queue,
        submission_machine=None if origin in _NO_VALUE else origin,
        slots=_count(cpus),
        submitted=_instant(submitted),
        time_limit=_time_limit(limit),
    )
    if report.state in _WAITING_STATES:
        _add_wait(report, reason, held=priority == "0", restarted=bool(_count(restarts)))
        report.expected_start = (
            _instant(start) if reason == "BeginTime" else forecast(start, report.submitted)
        )
        return report
    if nodes not in _NO_VALUE:  # a job that was cancelled while it waited shows a start too
        report.machines = machines_of(nodes, report.slots)
        report.started, report.wallclock_time = _instant(start), _clock(used)
    if state in _ENDED_STATES:
        _add_outcome(report, state, code, reason, _instant(end))
        if state == "CANCELLED" and reason == "DependencyNeverSatisfied":
            report.reason = TerminationReason.DEPENDENCY
    return report


def moved(rows: Iterable[Sequence[str]]) -> dict[str, str]:
    """The jobs that a federation has handed to another cluster, and its name. Their rows here say no more."""
    at = QUEUE_FIELDS.index("SiblingsActive")
    return {row[0]: row[at].partition(",")[0] for row in rows if row[1] == "REVOKED" and row[at] != "NA"}


def forecast(start: str, earliest: datetime | None) -> datetime | None:
    """Slurm plans as if a job with no time limit ran for a year, so a start that far off says nothing."""
    time = _instant(start)
    return None if time and earliest and time - earliest > _UNLIMITED / 2 else time


def _clock_has_stopped(start: str, end: str, used: str) -> bool:
    """If a job ends before its node confirms a SIGSTOP, STOPPED masks the outcome for good (22.05).

    Such a job is left out, so that its record or accounting decides. A live job's end is only a forecast.
    """
    started, ended = _instant(start), _instant(end)
    return bool(started and ended and ended - started == _clock(used))


def _add_wait(report: Report, reason: str, *, held: bool, restarted: bool) -> None:
    if report.sub_state == "PENDING":  # the reason for a hold may be free text, so the priority decides
        report.state = _WAITING_STATES[held + 2 * restarted]
    elif report.sub_state == "CONFIGURING" and restarted:
        report.state = JobState.REQUEUED
    if reason not in _NO_VALUE:
        report.annotation = reason
    if reason == "DependencyNeverSatisfied":
        report.reason = TerminationReason.DEPENDENCY
    elif _is_blocking(reason) and "," not in (report.queue or ""):  # it speaks of one partition only
        report.blocked = True
        report.annotation = (
            f"Slurm cannot start the job in partition {report.queue} as things stand: {reason}"
        )


@lru_cache(256)
def _is_blocking(reason: str) -> bool:
    return bool(_BLOCKING.fullmatch(reason))


def _add_outcome(report: Report, state: str, code: str, reason: str, end: datetime | None) -> None:
    """The state decides, never the code: a cancelled job may show 0."""
    status, signal = _exit_code(code)
    report.state, report.finished = JobState.FAILED, end
    if state == "COMPLETED":
        report.state, report.reason, report.exit_status = JobState.DONE, TerminationReason.EXITED, 0
    elif state in _VERDICTS:
        report.reason = _VERDICTS[state]
        # Slurm also writes codes of its own here, which read as the signals 1 and 125.
        report.signal = signal_name(signal) if 1 < signal < 32 else None
    elif signal == _LAUNCH_FAILURE or not report.machines or (reason == "JobLaunchFailure" and not signal):
        report.reason = TerminationReason.START_FAILURE
        report.annotation = "Slurm could not start the job" + ("" if reason in _NO_VALUE else f": {reason}")
    elif signal:
        report.reason, report.signal = TerminationReason.SIGNALED, signal_name(signal)
    else:
        report.reason, report.exit_status = TerminationReason.EXITED, status or None


@lru_cache(256)
def _exit_code(text: str) -> tuple[int, int]:
    """The status and the signal, from `3:0` or from the raw wait status that squeue prints before 23.02."""
    first, colon, second = text.partition(":")
    number = parse_count(first) or 0
    if colon:
        return number, parse_count(second) or 0
    return (number >> 8) & 255, number & 127


@lru_cache(256)
def _time_limit(text: str) -> timedelta | None:
    limit = parse_clock(text)
    return None if limit == _UNLIMITED else limit  # the backfill scheduler writes a year for no limit


@lru_cache(4096)
def machines_of(nodes: str, slots: int | None) -> tuple[SlotInfo, ...]:
    """Slurm lists only the sum of the slots. It is taken to be spread evenly where it divides."""
    try:
        names = expand_hosts(nodes)
    except ValueError:
        names = [nodes]
    each = slots // len(names) if slots and names and slots % len(names) == 0 else None
    return tuple(SlotInfo(machine_name=name, slots=each) for name in names)


def parse_history(rows: Iterable[Sequence[str]], cluster: str = "") -> list[Report]:
    """The ended jobs among rows of `HISTORY_FIELDS`.

    A live row is left out: of a job that the controller has forgotten, it is late or stale for good.
    """
    peaks: dict[str, int] = {}
    ended, lagging = [], set()
    for row in rows:
        job, is_step, _ = row[0].partition(".")
        if is_step:
            peaks[job] = max(peaks.get(job, 0), parse_size(row[HISTORY_FIELDS.index("MaxRSS")], "B") or 0)
        elif row[1].partition(" ")[0] in _ENDED_STATES:
            ended.append(row)
        elif "[" not in job:
            lagging.add(job.partition("_")[0])
    # The row of unstarted tasks may list one that did start, which only that task's own row corrects.
    ended = [row for row in ended if "[" not in row[0] or row[0].partition("_")[0] not in lagging]
    return parse_rows(ended, lambda row: _history_row(row, peaks, cluster))


def _history_row(row: Sequence[str], peaks: Mapping[str, int], cluster: str) -> Report:
    job, state, reason, code, owner, queue, nodes, cpus, submitted = row[:9]
    start, end, elapsed, limit, cpu_time, _, name, command = row[9:]
    job_id, indices = ids.split(job)
    report = Report(
        job_id=job_id,
        indices=indices,
        cluster=cluster,
        state=None,
        sub_state=state.partition(" ")[0],
        tag=find_tag(command),
        name=name if command else None,  # for some seconds a short job's row is a stub named "allocation"
        owner=owner,
        queue=queue,
        slots=_count(cpus) or None,
        submitted=_instant(submitted),
        time_limit=_time_limit(limit),
    )
    if nodes not in _NO_VALUE:
        report.machines, report.started = machines_of(nodes, report.slots), _instant(start)
        report.wallclock_time, report.cpu_time = _clock(elapsed), _clock(cpu_time)
        report.max_memory = peaks.get(job) or None
    _add_outcome(report, state.partition(" ")[0], code, reason, _instant(end))
    # A person's cancel reads "CANCELLED by 1001", and the reason is the last for which the job waited.
    if state == "CANCELLED" and reason.startswith("Dependency") and not report.machines:
        report.reason = TerminationReason.DEPENDENCY
    return report
