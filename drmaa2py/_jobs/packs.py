"""What a shared job's log and record say of the commands that are packed into it. Pure functions.

Each line of the log is a command's number and a line of that command's record; `pack.sh` writes it.
"""

import re
from datetime import timedelta
from typing import NamedTuple

from drmaa2py._jobs.events import CommandRead
from drmaa2py._jobs.record import Record, parse_record
from drmaa2py._jobs.rows import JobEntry, NativeJob
from drmaa2py._model.enums import JobState
from drmaa2py._model.enums import TerminationReason as Reason
from drmaa2py.backend import Report

_SKIPPED = b"# cancelled\n"
_USED = rb"(?m)^# used %s$" % b"/".join([rb"(\d{1,9})m(\d{1,9}(?:[.,]\d+)?)s"] * 4)
_MEMORY = rb"(?m)^# memory (\d{1,18})$"
_ENDED = Report(job_id="", state=JobState.DONE)
_RUNNING = Report(job_id="", state=JobState.RUNNING)
_QUEUED = Report(job_id="", state=JobState.QUEUED)
_CANCELLED = Report(job_id="", state=JobState.FAILED, reason=Reason.CANCELLED)


def log_path(shared: JobEntry) -> str:
    return f"{shared.path}.pack"


def record_in(log: bytes, n: int) -> bytes:
    """A search for plain text, since reading each command's output goes through the whole log."""
    _, *pieces = (b"\n" + log[: max(log.rfind(b"\n"), 0)]).split(b"\n%d " % n)
    return b"".join(piece.partition(b"\n")[0] + b"\n" for piece in pieces)


class Log:
    """As much of a log as has been read, for the commands that are still of interest."""

    def __init__(self) -> None:
        self.offset, self._attempt = 0, 1
        self.records: dict[int, bytes] = {}
        self.attempts: dict[int, int] = {}
        """For each command, the shared job's attempt in which it began."""

    def add(self, data: bytes) -> None:
        """Takes the whole lines. NFS may show zeros in place of the last ones for a while."""
        *lines, _ = data.partition(b"\0")[0].split(b"\n")
        self.offset += sum(map(len, lines)) + len(lines)
        for number, _, line in (each.partition(b" ") for each in lines):
            if number == b"attempt" and line.isdigit():
                self._attempt = int(line)
            elif number.isdigit():
                n = int(number)
                self.records[n] = b"%s%s\n" % (self.records.get(n, b""), line)
                self.attempts.setdefault(n, self._attempt)

    def commands(self, pack: NativeJob) -> list[JobEntry]:
        """The pack's unfinished ones that it has lines about. It forgets the others."""
        named = (pack.jobs[n - pack.first] for n in self.records if 0 <= n - pack.first < len(pack.jobs))
        jobs = [job for job in named if job.native is pack and not job.status.finished]
        self.records = {job.n: self.records[job.n] for job in jobs}
        return jobs


class Shared(NamedTuple):
    """How the shared job stood before its log was read."""

    record: Record | None
    end: Report | None
    """Its outcome, once it has one."""
    patient: bool
    """It has ended so lately that its log may yet grow."""

    @property
    def is_running(self) -> bool:
        return bool(self.record and not (self.record.finished or self.record.next or self.end))

    def end_of(self, attempt: int) -> Report | None:
        """None while that attempt goes on, or while nobody knows why it has ended."""
        record = self.record
        while record and record.attempt > attempt:
            record = record.earlier
        if record is self.record and self.end and not (record and record.next):
            return self.end
        if record and (record.next or record is not self.record):
            reason = (record.next and record.next.reason) or record.failure or Reason.NODE_FAILURE
            signal = (record.signal or "SIGKILL") if reason is Reason.SIGNALED else None
            return Report(
                job_id="",
                state=JobState.FAILED,
                reason=reason,
                annotation="its shared job was ended",
                signal=signal,
            )
        return None


def outcome_of(shared: JobEntry) -> Report | None:
    """The shared job's outcome, as a report on the commands that it has taken with it."""
    if not shared.status.finished:
        return None
    info = shared.status.parsed_summary()["info"]
    reason = Reason[info.get("termination_reason", "LOST")]
    annotation = info.get("annotation") or (None if reason is Reason.LOST else "its shared job was ended")
    signal = info.get("terminating_signal")
    return Report(job_id="", state=shared.status.state, reason=reason, annotation=annotation, signal=signal)


def event_for(command: JobEntry, log: Log, shared: Shared, read_at: float, is_cancelled: bool) -> CommandRead:
    lines = log.records.get(command.n, b"")
    if (record := parse_record(lines) if lines else None) and record.finished and not record.caught:
        record.cpu_time = _cpu_time(lines)
        return CommandRead(record, _with_memory(_ENDED, lines), read_at)
    if not record and (_SKIPPED in lines or (is_cancelled and not (shared.is_running or shared.patient))):
        return CommandRead(None, _CANCELLED, read_at)
    end = shared.end_of(log.attempts[command.n]) if record else shared.end
    if end is None or (end.state is not JobState.FAILED and shared.patient):
        return CommandRead(record, _with_memory(_RUNNING, lines) if record else _QUEUED, read_at)
    return CommandRead(record, _with_memory(end, lines) if end.state is JobState.FAILED else None, read_at)


def _cpu_time(lines: bytes) -> timedelta | None:
    """From the user and system time of its worker's children, before it and after it."""
    if not (match := re.search(_USED, lines)):
        return None
    numbers = [float(each.replace(b",", b".")) for each in match.groups()]
    minutes, seconds = (numbers[at + 4] + numbers[at + 6] - numbers[at] - numbers[at + 2] for at in (0, 1))
    return timedelta(seconds=max(60 * minutes + seconds, 0))


def _with_memory(report: Report, lines: bytes) -> Report:
    return report._replace(max_memory=int(sizes[-1])) if (sizes := re.findall(_MEMORY, lines)) else report
