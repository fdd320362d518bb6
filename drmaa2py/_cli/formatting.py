"""Sizes, times and outcomes as people read them."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from drmaa2py import Gpu, JobInfo, JobState, SlotInfo, TerminationReason

STATE_STYLES: dict[JobState | None, str] = {
    JobState.QUEUED: "yellow",
    JobState.REQUEUED: "yellow",
    JobState.QUEUED_HELD: "magenta",
    JobState.REQUEUED_HELD: "magenta",
    JobState.SUSPENDED: "magenta",
    JobState.RUNNING: "cyan",
    JobState.DONE: "green",
    JobState.FAILED: "red",
    JobState.UNDETERMINED: "red",
}
_REASONS = {
    TerminationReason.CANCELLED: "cancelled",
    TerminationReason.TIME_LIMIT: "passed its time limit",
    TerminationReason.MEMORY_LIMIT: "passed its memory limit",
    TerminationReason.DEADLINE: "passed its deadline",
    TerminationReason.DEPENDENCY: "ruled out by a prerequisite",
    TerminationReason.NODE_FAILURE: "its machine failed",
    TerminationReason.PREEMPTED: "preempted",
    TerminationReason.START_FAILURE: "could not start",
    TerminationReason.LOST: "gone without a trace",
}


def size(kib: int | None) -> str | None:
    """In powers of 1024, as `--memory` takes it."""
    if kib is None:
        return None
    power = min(max(kib.bit_length() - 1, 0) // 10, 4)
    amount = kib / 1024**power
    return f"{amount:.{int(amount < 100)}f}".removesuffix(".0") + "KMGTP"[power]


def duration(time: timedelta | None) -> str | None:
    """Its two largest units, as `--time` takes them."""
    if time is None:
        return None
    minutes, seconds = divmod(int(time.total_seconds()), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    for large, unit, small, next_unit in ((days, "d", hours, "h"), (hours, "h", minutes, "m")):
        if large:
            return f"{large}{unit}{small}{next_unit}" if small else f"{large}{unit}"
    return (f"{minutes}m{seconds}s" if seconds else f"{minutes}m") if minutes else f"{seconds}s"


def local_time(time: datetime | None) -> str | None:
    return None if time is None else time.astimezone().strftime("%Y-%m-%d %H:%M")


def from_now(time: datetime) -> str:
    ahead = time - datetime.now(time.tzinfo)
    return f"in {duration(ahead)}" if ahead.total_seconds() >= 5 else "now"


def machines(slots: Sequence[SlotInfo] | None) -> str | None:
    return ",".join(each.machine_name for each in slots) if slots else None


def gpus(devices: Sequence[Gpu] | None) -> str | None:
    kinds = [f"{device.type or ''} GPU".lstrip() for device in devices or ()]
    return ", ".join(counted(kinds.count(kind), kind) for kind in dict.fromkeys(kinds)) or None


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def end_reason(info: JobInfo) -> str:
    """Why a job that is not DONE has ended."""
    if info.termination_reason in _REASONS:
        why = _REASONS[info.termination_reason]
    elif info.terminating_signal:
        why = f"killed by {info.terminating_signal}"
    else:
        why = "no reason given" if info.exit_status is None else f"exit status {info.exit_status}"
    return f"{why}: {info.annotation}" if info.annotation else why


def outcome(info: JobInfo) -> str:
    return f"job {info.job_id} {'failed' if info.job_state is JobState.FAILED else 'is lost'}, {end_reason(info)}"


def wait_reason(info: JobInfo) -> str | None:
    """What the scheduler says of a job that has not started."""
    start = f"starts {from_now(info.expected_start_time)}" if info.expected_start_time else None
    return ", ".join(filter(None, (info.annotation, start))) or None
