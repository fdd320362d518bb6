"""Asking squeue about jobs, and reading its rows."""

import contextlib
import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import lru_cache

import drmaa2py.backend as b
from drmaa2py_backends.slurm.client import IDS, SlurmClient, expand_hosts, split_id

FIELDS = (
    *("JobArrayID", "State", "Reason", "exit_code", "RestartCnt", "PriorityLong", "UserName", "Partition"),
    *("NodeList", "AllocNodes", "NumCPUs", "SubmitTime", "StartTime", "EndTime", "TimeUsed", "TimeLimit"),
    *("tres-alloc", "SiblingsActive", "StdOut", "Comment", "Name"),
)
_SIBLINGS = FIELDS.index("SiblingsActive")

# COMPLETING is missing, since it masks an outcome or a requeue.
_LIVE_STATES = {
    **dict.fromkeys(("PENDING", "CONFIGURING"), b.JobState.QUEUED),  # the second waits for its nodes to boot
    **dict.fromkeys(("RUNNING", "RESIZING", "SIGNALING", "STAGE_OUT"), b.JobState.RUNNING),
    **dict.fromkeys(("SUSPENDED", "STOPPED"), b.JobState.SUSPENDED),
    **dict.fromkeys(("REQUEUED", "REQUEUE_FED", "EXPEDITING"), b.JobState.REQUEUED),
    **dict.fromkeys(("SPECIAL_EXIT", "REQUEUE_HOLD"), b.JobState.REQUEUED_HELD),
    "RESV_DEL_HOLD": b.JobState.QUEUED_HELD,
}
VERDICTS = {
    "CANCELLED": b.TerminationReason.CANCELLED,
    "TIMEOUT": b.TerminationReason.TIME_LIMIT,
    "OUT_OF_MEMORY": b.TerminationReason.MEMORY_LIMIT,
    "DEADLINE": b.TerminationReason.DEADLINE,
    "NODE_FAIL": b.TerminationReason.NODE_FAILURE,
    "BOOT_FAIL": b.TerminationReason.NODE_FAILURE,
    "PREEMPTED": b.TerminationReason.PREEMPTED,
}
ENDED_STATES = frozenset({"COMPLETED", "FAILED", *VERDICTS})
_WAITING_STATES = (b.JobState.QUEUED, b.JobState.QUEUED_HELD, b.JobState.REQUEUED, b.JobState.REQUEUED_HELD)
# Only a person can lift these, but may well: they also come when a limit is lowered under a waiting job.
# InvalidAccount and InvalidQOS are missing, since they also show while the accounting daemon is away.
_BLOCKING = (
    r"Partition(Config|(Node|Time)Limit|M(in|ax)Nodes)|BadConstraints|MaxMemPerLimit|ReservationDeleted"
    r"|(Account|QOS)NotAllowed|(QOS|Assoc)Max\w+Per(Job|JobLimit|Node)|QOSMin\w+"
    r"|JobHoldMaxRequeue|.*fail.* requeued held"
)
NO_VALUE = frozenset({"", "N/A", "n/a", "NONE", "None", "Unknown", "(null)", "None assigned"})
_LAUNCH_FAILURE = 53  # the "signal" in the error code 4021, for a script that was never started
_UNLIMITED = timedelta(days=365)

# A long list repeats most of its values.
_instant = lru_cache(4096)(b.parse_epoch)
_clock = lru_cache(4096)(b.parse_clock)
_count = lru_cache(256)(b.parse_count)


def own_jobs(client: SlurmClient, cluster: str) -> list[b.Report]:
    """The user's jobs on a `Handle.cluster`, the recently ended ones too."""
    return _listing(client, ["--me", "--states=all"], cluster)


def matching(client: SlurmClient, filter: b.JobInfo) -> list[b.Report]:
    """All users' jobs, narrowed by as much of the filter as squeue takes."""
    target = IDS.parse(filter.job_id) if filter.job_id else None
    if filter.job_id and not target:
        return []
    narrowing = {
        "--jobs": target and target.handle.job_id.partition("+")[0],
        "--user": filter.job_owner,
        "--partition": filter.queue_name,
        # The default is the live jobs. Naming their states would miss those that a flag masks.
        "--states": None if filter.job_state in (b.JobState.QUEUED, b.JobState.RUNNING) else "all",
    }
    options = [f"{option}={wanted}" for option, wanted in narrowing.items() if wanted]
    return _listing(client, options, "", "Invalid job id", "Invalid user:")


def _listing(client: SlurmClient, options: Sequence[str], cluster: str, *empty_if: str) -> list[b.Report]:
    """A job that a federation has handed on shows as REVOKED, and its row comes from the cluster that has it."""
    rows = client.on(cluster).squeue(options, FIELDS, *empty_if)
    moved = {row[0]: row[_SIBLINGS].partition(",")[0] for row in rows if row[1] == "REVOKED"}
    for sibling in set(moved.values()) - {"", "NA"}:
        # A sibling that is down leaves its jobs as they were.
        with contextlib.suppress(b.DrmCommunicationException):
            theirs = client.on(sibling).squeue(options, FIELDS, *empty_if)
            rows = [row for row in rows if moved.get(row[0]) != sibling]
            rows += [row for row in theirs if moved.get(row[0]) == sibling]
    return b.parse_rows(rows, lambda row: _parse_row(row, cluster))


def _parse_row(row: Sequence[str], cluster: str) -> b.Report | None:
    (job, state, reason, code, restarts, priority, owner, queue, nodes, origin, cpus) = row[:11]
    submitted, start, end, used, limit, resources, _, output, comment, name = row[11:]
    if state == "STOPPED" and _clock_has_stopped(start, end, used):
        return None
    job_id, indices = split_id(job)
    report = b.Report(
        job_id=job_id,
        indices=indices,
        cluster=cluster,
        state=_LIVE_STATES.get(state),
        sub_state=state,
        tag=b.find_tag(comment) or b.find_tag(output),  # a site's filter may replace the comment
        name=name,
        owner=owner,
        queue=queue,
        submission_machine=None if origin in NO_VALUE else origin,
        slots=_count(cpus),
        submitted=_instant(submitted),
        time_limit=parse_time_limit(limit),
    )
    if report.state in _WAITING_STATES:
        _add_wait(report, reason, held=priority == "0", restarted=bool(_count(restarts)))
        report.expected_start = (
            _instant(start) if reason == "BeginTime" else forecast(start, report.submitted)
        )
        return report
    if nodes not in NO_VALUE:  # a job that was cancelled while it waited shows a start too
        report.machines = machines_of(nodes, report.slots)
        report.started, report.wallclock_time = _instant(start), _clock(used)
        report.memory = memory_of(resources)
    if state in ENDED_STATES:
        add_outcome(report, state, code, reason, _instant(end))
        report.ended_waiting = not report.machines and bool(_count(restarts))
        if state == "CANCELLED" and reason == "DependencyNeverSatisfied":
            report.reason = b.TerminationReason.DEPENDENCY
    return report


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


def _add_wait(report: b.Report, reason: str, *, held: bool, restarted: bool) -> None:
    if report.sub_state == "PENDING":  # the reason for a hold may be free text, so the priority decides
        report.state = _WAITING_STATES[held + 2 * restarted]
    elif report.sub_state == "CONFIGURING" and restarted:
        report.state = b.JobState.REQUEUED
    if reason not in NO_VALUE:
        report.annotation = reason
    if reason == "DependencyNeverSatisfied":
        report.reason = b.TerminationReason.DEPENDENCY
    elif _is_blocking(reason) and "," not in (report.queue or ""):  # it speaks of one partition only
        report.blocked = True
        report.annotation = (
            f"Slurm cannot start the job in partition {report.queue} as things stand: {reason}"
        )


@lru_cache(256)
def _is_blocking(reason: str) -> bool:
    return bool(re.fullmatch(_BLOCKING, reason))


def add_outcome(report: b.Report, state: str, code: str, reason: str, end: datetime | None) -> None:
    """The state decides, never the code: a cancelled job may show 0."""
    status, signal = _exit_code(code)
    report.state, report.finished = b.JobState.FAILED, end
    if state == "COMPLETED":
        report.state, report.reason, report.exit_status = b.JobState.DONE, b.TerminationReason.EXITED, 0
    elif state in VERDICTS:
        report.reason = VERDICTS[state]
        # Slurm also writes codes of its own here, which read as the signals 1 and 125.
        report.signal = b.signal_name(signal) if 1 < signal < 32 else None
    elif signal == _LAUNCH_FAILURE or not report.machines or (reason == "JobLaunchFailure" and not signal):
        report.reason = b.TerminationReason.START_FAILURE
        report.annotation = "Slurm could not start the job" + ("" if reason in NO_VALUE else f": {reason}")
    elif signal:
        report.reason, report.signal = b.TerminationReason.SIGNALED, b.signal_name(signal)
    else:
        report.reason, report.exit_status = b.TerminationReason.EXITED, status or None


@lru_cache(256)
def _exit_code(text: str) -> tuple[int, int]:
    """The status and the signal, from `3:0` or from the raw wait status that squeue prints before 23.02."""
    first, colon, second = text.partition(":")
    number = b.parse_count(first) or 0
    if colon:
        return number, b.parse_count(second) or 0
    return (number >> 8) & 255, number & 127


@lru_cache(256)
def parse_time_limit(text: str) -> timedelta | None:
    limit = b.parse_clock(text)
    return None if limit == _UNLIMITED else limit  # the backfill scheduler writes a year for no limit


@lru_cache(256)
def memory_of(resources: str) -> int | None:
    """Each machine's share of the sum in `cpu=2,mem=140M,node=1`."""
    amounts = dict(re.findall(r"(?:^|,)(mem|node)=([^,]+)", resources))
    total, machines = b.parse_size(amounts.get("mem", ""), "M"), b.parse_count(amounts.get("node"))
    return total // machines if total and machines else None


@lru_cache(4096)
def machines_of(nodes: str, slots: int | None) -> tuple[b.SlotInfo, ...]:
    """Slurm lists only the sum of the slots. It is taken to be spread evenly where it divides."""
    try:
        names = expand_hosts(nodes)
    except ValueError:
        names = [nodes]
    each = slots // len(names) if slots and names and slots % len(names) == 0 else None
    return tuple(b.SlotInfo(machine_name=name, slots=each) for name in names)
