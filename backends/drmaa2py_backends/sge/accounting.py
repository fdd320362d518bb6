"""Asking qacct about jobs that have ended, and matching its records to them."""

import os.path
import re
import time
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta, timezone
from functools import partial

import drmaa2py.backend as b
from drmaa2py_backends.sge import status
from drmaa2py_backends.sge.client import SgeClient, assignments, instant, number, settings, size
from drmaa2py_backends.sge.cluster import Config, Resource

Task = tuple[str, int | None]
"""A job's id, and a native index unless it is a plain job."""

_MOST_SINGLE_CALLS = 3
_CLOCK_SLACK = timedelta(minutes=10)
_OUTSIDE_JOBS_REACH = timedelta(days=1)
# Seconds for qmaster to write a record once it is due, and for a shared file system to show it.
_ACCOUNTING_MARGIN = 5
_FORGET_AFTER = 3600
_USUAL_LAG = 15

# The codes of the `failed` field, from sge_status(5).
_RESCHEDULED = (24, 25)
_MACHINE_LOST = (18, 19, 20, 21, 22)
_APPLICATION_ERROR = 30
_AFTER_THE_JOB = (12, 13, 14, 15, 16)
_KILLED = (17, 100)
_SOME_LIMIT = 37
_SIGKILL = 137
# Open Cluster Scheduler 9.1 names them in `deleted_by` when they enforce a limit.
_DAEMONS = ("execd@", "qmaster@")
_ALL_KILLED = "the whole job was sent SIGKILL, which is what qdel does"


class Accounting:
    """A job that was deleted while it waited gets no record. Only its record's being overdue shows that."""

    def __init__(self, client: SgeClient) -> None:
        self._client = client
        self._unrecorded_since: dict[Task, float] = {}

    def history(self, targets: Sequence[b.Target], config: Config) -> list[b.Report]:
        client, inquiry = self._client, Inquiry(targets)
        inquiry.take_live(status.details(client, [target.handle.job_id for target in inquiry.targets()]))
        asked_at = time.monotonic()
        calls = _commands(inquiry.targets(), client.host.user, datetime.now(timezone.utc))
        answers = [client.ask(argv) for argv in calls]
        inquiry.take_records(
            [record for answer in answers for record in parse_records(answer, config.memory)]
        )
        ended, lag = list(inquiry.failed_starts), config.accounting_lag
        will_be_recorded = lag is not None and not any(map(_is_missing, answers))
        if inquiry.targets() and will_be_recorded and config.lists_finished:
            ended += inquiry.among(status.listing(client, client.host.user, "z"))
        inquiry.take_deleted(self._overdue(ended, asked_at - (_USUAL_LAG if lag is None else lag)))
        return inquiry.reports

    def _overdue(self, tasks: Sequence[Task], recorded_until: float) -> set[Task]:
        """`recorded_until` is the monotonic time up to which qacct's last answer should have been complete.

        qmaster does not say when a task finished, so its time runs from when it was first seen so.
        """
        due = recorded_until - _ACCOUNTING_MARGIN
        known = {task: since for task, since in self._unrecorded_since.items() if since > due - _FORGET_AFTER}
        self._unrecorded_since = dict.fromkeys(tasks, time.monotonic()) | known
        return {task for task in tasks if task in known and known[task] < due}


class Inquiry:
    """The tasks that nothing is known of yet, and the reports on the others."""

    def __init__(self, targets: Sequence[b.Target]) -> None:
        self._handles = {target.handle.job_id: target.handle for target in targets}
        self._open: dict[str, set[int | None]] = {job_id: set() for job_id in self._handles}
        for target in targets:
            self._open[target.handle.job_id].update(target.indices or target.handle.indices or [None])
        self.reports: list[b.Report] = []
        self.failed_starts: dict[Task, b.Report] = {}
        """Grid Engine keeps a job that it could not start, so a later attempt's record may be on its way."""
        self._requeued: set[Task] = set()

    def targets(self) -> list[b.Target]:
        """What is still open, one target a job."""
        return [
            b.Target(self._handles[job_id], tuple(sorted(filter(None, indices))) or None)
            for job_id, indices in self._open.items()
            if indices
        ]

    def take_live(self, details: Sequence[b.Report]) -> None:
        """Accept the jobs and tasks that qmaster still has."""
        for report in reversed(details):  # A plain job's one task says more than the job's own report.
            indices = self._open_in(report.job_id, report.tag)
            if None in indices:
                self._take(report._replace(indices=()), None)
            elif report.indices and report.indices[0][0] in indices:
                self._take(report, report.indices[0][0])

    def take_records(self, records: Sequence[b.Report]) -> None:
        """Accept each task's last record, unless the task was queued again after it."""
        last = {
            (record.job_id, record.indices[0][0] if record.indices else None): record
            for record in sorted(records, key=lambda record: record.tag is not None)  # A tagged one wins.
            if record.job_id in self._handles and _may_be_of(record, self._handles[record.job_id])
        }
        for (job_id, index), record in last.items():
            if self._open[job_id].isdisjoint({index, None}):
                continue
            is_own = bool(self._handles[job_id].tag)
            if not record.state:
                self._requeued.add((job_id, index))
            elif is_own and record.reason is b.TerminationReason.START_FAILURE:
                self.failed_starts[job_id, index] = record
            elif is_own and record.annotation is _ALL_KILLED:  # The script outlives a kill of its command.
                self._take(record._replace(reason=b.TerminationReason.CANCELLED), index)
            else:
                self._take(record, index)

    def among(self, finished: Iterable[b.Report]) -> list[Task]:
        """The open tasks that are in qstat's list of finished jobs."""
        tasks: list[Task] = []
        for row in finished:
            indices = self._open_in(row.job_id, row.tag or self._tag_by_time(row))
            listed = [index for run in row.indices for index in run if indices] if row.indices else [None]
            tasks += [(row.job_id, index) for index in listed if index in indices]
        return tasks

    def _tag_by_time(self, row: b.Report) -> str | None:
        """For a job that the site has renamed. That list has no context, and a requeue moves the time on."""
        handle = self._handles.get(row.job_id)
        if not (handle and handle.submitted and row.submitted):
            return None
        was_requeued = any(job_id == row.job_id for job_id, _ in self._requeued)
        later = row.submitted - handle.submitted
        return handle.tag if later > -_CLOCK_SLACK and (was_requeued or later < _CLOCK_SLACK) else None

    def take_deleted(self, tasks: Iterable[Task]) -> None:
        """Accept that these were deleted while they waited, or after a start that failed."""
        by_job: dict[tuple[str, bool], list[int | None]] = {}
        for job_id, index in tasks:
            if record := self.failed_starts.get((job_id, index)):
                self._take(record, index)
            else:
                by_job.setdefault((job_id, (job_id, index) in self._requeued), []).append(index)
        self.reports += [
            b.Report(
                job_id=job_id,
                indices=b.runs(filter(None, indices)),
                state=b.JobState.FAILED,
                reason=b.TerminationReason.CANCELLED,
                annotation="it was deleted while it waited",
                ended_waiting=was_requeued,  # Without that record, the record of a run may just be missing.
                tag=self._handles[job_id].tag,
            )
            for (job_id, was_requeued), indices in by_job.items()
        ]

    def _open_in(self, job_id: str, tag: str | None) -> set[int | None]:
        """Ids are used again, so a job of ours must also have its tag."""
        handle = self._handles.get(job_id)
        return self._open[job_id] if handle and handle.tag in (None, tag) else set()

    def _take(self, report: b.Report, index: int | None) -> None:
        self._open[report.job_id].discard(index)
        self.reports.append(report)


def _may_be_of(record: b.Report, handle: b.Handle) -> bool:
    """Without a tag, as where a site renames jobs, only time tells a job from an older one with its id."""
    if record.tag and handle.tag:
        return record.tag == handle.tag
    if not (handle.submitted and record.finished):
        return not handle.tag
    return record.finished >= handle.submitted.replace(microsecond=0)


def _commands(targets: Sequence[b.Target], user: str, now: datetime) -> list[list[str]]:
    """At most three calls. qacct takes one id or one pattern of names, and reads its whole file each time."""
    if len(targets) <= _MOST_SINGLE_CALLS:
        return [_by_id(target) for target in targets]
    handles = [target.handle for target in targets]
    since = min(handle.submitted or now - _OUTSIDE_JOBS_REACH for handle in handles) - _CLOCK_SLACK
    command = ["qacct", "-o", user, "-b", b.format_time(since), "-j"]
    if all(handle.tag and handle.name for handle in handles):  # Otherwise the site may have renamed them.
        shared = os.path.commonprefix([handle.tag or "" for handle in handles])  # noqa: RUF071
        command.append(f"*.{shared}*")
    return [command]


def _by_id(target: b.Target) -> list[str]:
    tasks = ["-t", f"{min(target.indices)}-{max(target.indices)}"] if target.indices else []
    return ["qacct", "-j", target.handle.job_id, *tasks]


def _is_missing(result: b.Result) -> bool:
    """Whether this machine has no accounting file: it is off, or elsewhere, or no job has ended yet."""
    return bool(result.status) and any(
        piece in result.stdout + result.stderr for piece in ("No such file", "Permission denied")
    )


def parse_records(result: b.Result, memory: Resource | None = None) -> list[b.Report]:
    """Every record, the oldest first. An attempt after which the job was queued again has no state."""
    if result.status:
        if _is_missing(result) or "not found" in result.stdout + result.stderr:
            return []
        raise result.error(default=b.DrmCommunicationException)
    return b.parse_rows(
        re.split(r"^={20,}$", result.stdout, flags=re.MULTILINE)[1:], partial(_record, memory)
    )


def _record(memory: Resource | None, block: str) -> b.Report | None:
    record = settings(block)
    if record.get("pe_taskid", "NONE") != "NONE":  # a parallel job's part on another machine
        return None
    # A record that was cut short lacks one of these keys.
    job_id, wallclock = record["jobnumber"], number(record["ru_wallclock"])
    name, tag = status.split_name(record.get("jobname", ""))
    index, slots = b.parse_count(record.get("taskid")), b.parse_count(record.get("slots"))
    machine, cpu = record.get("hostname"), number(record.get("cpu"))
    report = b.Report(
        job_id=job_id,
        indices=[range(index, index + 1)] if index else (),
        state=b.JobState.FAILED,
        tag=tag,
        name=name,
        owner=record.get("owner"),
        queue=record.get("qname"),
        submission_machine=record.get("submit_host"),
        machines=[b.SlotInfo(machine_name=machine, slots=1 if slots == 1 else None)] if machine else None,
        slots=slots,
        submitted=instant(record.get("qsub_time")),
        started=instant(record.get("start_time")),
        finished=instant(record.get("end_time")),
        time_limit=b.parse_clock(_requests(record).get("h_rt")),
        memory=_granted_memory(record, memory),
        wallclock_time=None if wallclock is None else timedelta(seconds=wallclock),
        cpu_time=None if cpu is None else timedelta(seconds=cpu),
        # The kernel counts ru_maxrss in KiB. 8.1.9 takes that for bytes, and prints 4 MiB as "4.000KB".
        max_memory=max(size(record.get("ru_maxrss")) or 0, (size(record.get("maxrss")) or 0) // 1024) or None,
    )
    _decide(report, record)
    return report


def _granted_memory(record: dict[str, str], resource: Resource | None) -> int | None:
    """The record does not tell how many of a parallel job's slots each machine has."""
    if not resource or (resource.is_per_slot and record.get("slots") != "1"):
        return None
    return (size(_requests(record).get(resource.name)) or 0) // 1024 or None


def _requests(record: dict[str, str]) -> dict[str, str]:
    """Only Son of Grid Engine prints the category. Univa and Open Cluster Scheduler print qsub's command line."""
    return assignments(
        record.get("category") or record.get("submit_cmd") or record.get("submit_cmd_line", "")
    )


def _decide(report: b.Report, record: dict[str, str]) -> None:
    failed, code = (int(record[key].split()[0]) for key in ("failed", "exit_status"))
    deleted_by = record.get("deleted_by", "NONE")
    if failed:
        report.annotation = f"Grid Engine says: failed {' '.join(record['failed'].split())}"
    if failed in _RESCHEDULED:
        report.state = None
    elif deleted_by != "NONE" and not deleted_by.startswith(_DAEMONS) and (failed or code):
        report.reason, report.annotation = b.TerminationReason.CANCELLED, f"deleted by {deleted_by}"
    elif failed == _SOME_LIMIT or "enforced" in record["failed"]:
        report.reason = _limit_passed(report, record)
    elif failed in _MACHINE_LOST:
        report.reason = b.TerminationReason.NODE_FAILURE
    elif failed in _KILLED:
        report.reason = b.TerminationReason.SIGNALED
        report.signal = b.signal_name(code - 128) if code > 128 else None
        # Only Son of Grid Engine prints a category. It never says who deleted a job, but tells its limits apart.
        report.annotation = _ALL_KILLED if code == _SIGKILL and "category" in record else report.annotation
    elif not failed and not code:
        report.state, report.exit_status = b.JobState.DONE, 0
    elif not failed or failed == _APPLICATION_ERROR or failed in _AFTER_THE_JOB:
        report.reason, report.exit_status = b.TerminationReason.EXITED, code
    else:
        report.reason = b.TerminationReason.START_FAILURE


def _limit_passed(report: b.Report, record: dict[str, str]) -> b.TerminationReason:
    """Univa names the limit. The others say "h_rt, h_cpu, or h_vmem", so the usage must tell."""
    words = record["failed"]
    about_time, about_memory = (bool(re.search(names, words)) for names in ("_rt|_cpu", "mem|_rss|_data"))
    if about_time and about_memory:
        allowed = size(_requests(record).get("h_vmem"))
        about_memory = bool(allowed and (size(record.get("maxvmem")) or 0) >= allowed * (report.slots or 1))
    return b.TerminationReason.MEMORY_LIMIT if about_memory else b.TerminationReason.TIME_LIMIT
