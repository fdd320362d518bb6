"""Reading what the step runners of `runner.sh` have logged: one file for each machine, with one writer."""

import os
from collections.abc import Sequence
from datetime import datetime

from attrs import define

from drmaa2py._jobs.rows import JobEntry
from drmaa2py._model.enums import JobState
from drmaa2py._model.enums import TerminationReason as Reason
from drmaa2py._model.info import SlotInfo
from drmaa2py._poll import wait
from drmaa2py.backend import Report, parse_epoch, signal_name

_MAX_READ = 1 << 24


@define
class Copy:
    """A step on one machine."""

    name: str
    machine: SlotInfo
    started: datetime | None
    finished: datetime | None = None
    status: int | None = None
    """Of its script."""
    was_terminated: bool = False
    ended_with_job: bool = False


class RunnerLog:
    """What it said up to the last `read`."""

    def __init__(self, job: JobEntry, rank: int) -> None:
        self.stem = f"{job.path}.ranks/{rank}"
        self.slots: int | None = None
        """The whole job's. None until the runner takes requests."""
        self.names: list[str] = []
        """`Launcher.machines`, which only the first runner logs."""
        self.copies: dict[int, Copy] = {}
        self._host, self._offset, self._is_ending = job.table.scheduler.host, 0, False

    def read(self) -> None:
        data, _ = self._host.read_from(f"{self.stem}.steps", self._offset, _MAX_READ) or (b"", 0)
        data = data.partition(b"\0")[0]  # NFS can show a file's new size before its new bytes
        self._offset += (whole := data.rfind(b"\n") + 1)
        for line in os.fsdecode(data[:whole]).splitlines():
            self._take(line.split())

    def _take(self, words: list[str]) -> None:
        """A write that failed is repeated whole, so a line may come twice."""
        match words:
            case [*_, "!"]:  # it was cut off
                pass
            case ["ready", slots, *names] if slots.isdecimal():
                self.slots, self.names = int(slots), names
            case ["ending"]:
                self._is_ending = True
            case ["started", number, at, slots, machine, name] if f"{number}{slots}".isdecimal():
                place = SlotInfo(machine_name=machine, slots=int(slots))
                self.copies.setdefault(int(number), Copy(name, place, _instant(at)))
            case ["terminated", number] if copy := self._running(number):
                copy.was_terminated = True
            case ["ended", number, at, status] if status.isdecimal() and (copy := self._running(number)):
                copy.finished, copy.status, copy.ended_with_job = _instant(at), int(status), self._is_ending

    def _running(self, number: str) -> Copy | None:
        copy = self.copies.get(int(number)) if number.isdecimal() else None
        return copy if copy and copy.status is None else None


def _instant(text: str) -> datetime | None:
    return parse_epoch(text.replace(",", ".").partition(".")[0])  # bash follows the locale


def machines_of(job: JobEntry) -> list[str]:
    """By rank, as the launcher names them. There are none until the job has begun."""
    (hosts,) = job.table.scheduler.host.read([f"{job.path}.ranks/hosts"])
    return list(dict.fromkeys(os.fsdecode(hosts or b"").split()))


def end_of(step_id: str, copies: Sequence[Copy]) -> Report:
    """Of a step whose copies have all ended."""
    report = Report(job_id=step_id, state=JobState.FAILED, reason=Reason.EXITED)
    untouched = [copy for copy in copies if not (copy.was_terminated or copy.ended_with_job)]
    status = next((copy.status for copy in untouched if copy.status), 0)
    if 128 < status < 160:
        report.reason, report.signal = Reason.SIGNALED, signal_name(status - 128)
    elif status:
        report.exit_status = status
    elif len(untouched) < len(copies):
        report.reason = Reason.CANCELLED
    else:
        report.state, report.exit_status = JobState.DONE, 0
    return report


def listing(job: JobEntry) -> list[Report]:
    """The steps that a job has begun, oldest first. Any process that has its session can list them."""
    steps: dict[int, list[Copy]] = {}
    for rank in range(len(machines_of(job))):
        (log := RunnerLog(job, rank)).read()
        for number, copy in log.copies.items():
            steps.setdefault(number, []).append(copy)
    if any(copy.status is None for copies in steps.values() for copy in copies):
        wait.for_current_states([job])  # a runner that was killed has logged no ends
    return [_listed(job, f"{job.job_id}:{number}", steps[number]) for number in sorted(steps)]


def _listed(job: JobEntry, step_id: str, copies: Sequence[Copy]) -> Report:
    if all(copy.status is not None for copy in copies):
        report = end_of(step_id, copies)
        report.finished = max(filter(None, (copy.finished for copy in copies)), default=None)
    elif job.status.finished:
        report = Report(job_id=step_id, state=JobState.FAILED, reason=Reason.CANCELLED)
    else:
        is_suspended = job.status.state is JobState.SUSPENDED
        report = Report(job_id=step_id, state=JobState.SUSPENDED if is_suspended else JobState.RUNNING)
    report.name, report.started = copies[0].name, copies[0].started
    report.machines = [copy.machine for copy in copies]
    report.slots = sum(copy.machine.slots or 0 for copy in copies)
    return report
