"""Sizes, times and outcomes as people read them."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from drmaa2py import Gpu, JobInfo, JobState, SlotInfo
from drmaa2py import TerminationReason as Reason
from drmaa2py._cli.field_names import in_options
from drmaa2py._cli.parser import Arguments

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
STAGES = {"done": "green", "failed": "red", "running": "cyan", "queued": "yellow", "unknown": "magenta"}
"""The words under which jobs are counted, and their styles."""
_STAGE_OF = {
    JobState.DONE: "done",
    JobState.FAILED: "failed",
    JobState.UNDETERMINED: "failed",
    JobState.RUNNING: "running",
    JobState.SUSPENDED: "running",
    None: "unknown",
}


class Words(NamedTuple):
    """For a reason why a job ended."""

    option: str
    """As `resubmit --reason` takes it."""
    heading: str
    """For the jobs of a report."""
    of_one: str = ""
    """For one job, where that differs."""


REASONS = {
    Reason.MEMORY_LIMIT: Words("memory", "ran out of memory", "passed its memory limit"),
    Reason.TIME_LIMIT: Words("time", "ran out of time", "passed its time limit"),
    Reason.DISK_LIMIT: Words("disk", "ran out of disk", "passed its disk limit"),
    Reason.EXITED: Words("exit", "exited with an error"),
    Reason.SIGNALED: Words("signal", "killed by a signal"),
    Reason.NODE_FAILURE: Words("node", "lost to a machine's failure", "its machine failed"),
    Reason.PREEMPTED: Words("preempted", "preempted"),
    Reason.START_FAILURE: Words("start", "could not start"),
    Reason.DEADLINE: Words("deadline", "passed the deadline", "passed its deadline"),
    Reason.LOST: Words("lost", "gone without a trace"),
    Reason.DEPENDENCY: Words("dependency", "ruled out by a prerequisite"),
    Reason.CANCELLED: Words("cancelled", "cancelled"),
}


def stage(state: JobState | None) -> str:
    return _STAGE_OF.get(state, "queued")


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


def some(words: Sequence[str], most: int = 3) -> str:
    """The first few, and how many more there are."""
    return ", ".join(words[:most]) + (f" and {len(words) - most:,} more" if len(words) > most else "")


def natural_order(text: str | None) -> list[str | int]:
    """A sort key under which 9 comes before 10, and 4_9 before 4_10."""
    pieces = re.split(r"([0-9]{1,30})", text or "")
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)]


def elapsed(info: JobInfo) -> timedelta | None:
    if info.dispatch_time is None:
        return None
    if info.wallclock_time is None and info.job_state is JobState.RUNNING:
        return max(datetime.now(info.dispatch_time.tzinfo) - info.dispatch_time, timedelta(0))
    return info.wallclock_time


def cause(info: JobInfo) -> str:
    """Why a job that is not DONE has ended."""
    if (reason := info.termination_reason) and reason not in (Reason.EXITED, Reason.SIGNALED):
        return REASONS[reason].of_one or REASONS[reason].heading
    if info.terminating_signal:
        return f"killed by {info.terminating_signal}"
    return "no reason given" if info.exit_status is None else f"exit status {info.exit_status}"


def end_reason(info: JobInfo) -> str:
    if info.annotation and info.exit_status and info.termination_reason is Reason.EXITED:
        return f"{cause(info)}: {info.annotation}"  # the command's own words, which name no options
    return f"{cause(info)}: {in_options(info.annotation, Arguments())}" if info.annotation else cause(info)


def outcome(info: JobInfo, key: str | None = None) -> str:
    label = info.job_id if key is None else f"{info.job_id} ({key})"
    return f"job {label} {'failed' if info.job_state is JobState.FAILED else 'is lost'}, {end_reason(info)}"


def wait_reason(info: JobInfo) -> str | None:
    """What the scheduler says of a job that has not started."""
    if not info.expected_start_time:
        return info.annotation or None
    return ", ".join(filter(None, (info.annotation, f"starts {from_now(info.expected_start_time)}")))
