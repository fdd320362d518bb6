"""What a poll shows to be wrong with submissions, put right on workers."""

import functools
import logging
import math
from collections.abc import Callable, Iterator, Sequence

from drmaa2py._jobs import dependencies, reports
from drmaa2py._jobs.ownership import is_ours
from drmaa2py._jobs.rows import NativeJob, Submission, run_in, token_in
from drmaa2py._jobs.status import JobStatus
from drmaa2py._jobs.table import JobTable
from drmaa2py._model.errors import Drmaa2Exception
from drmaa2py._poll import commands, unblocking
from drmaa2py._poll.work_queue import WorkQueue
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store.session_table import SessionTable
from drmaa2py.backend import Handle, Maintenance, Report, Unblocking

log = logging.getLogger("drmaa2py")


class Repairs:
    """One round runs at a time. What it misses, the next poll shows again."""

    def __init__(self, scheduler: Scheduler, poll_again: Callable[[], None]) -> None:
        self._scheduler, self._poll_again = scheduler, poll_again
        self._maintenance = scheduler.backend if isinstance(scheduler.backend, Maintenance) else None
        self._queue = WorkQueue("repairs")
        self._blocked: dict[tuple[object, ...], str | None] = {}
        """Why the backend could not repair these jobs."""

    def annotated(self, answer: list[Report]) -> list[Report]:
        if not (blocked := self._blocked):
            return answer
        return [
            report._replace(blocked=True, annotation=blocked[key])
            if (key := _key(report)) in blocked
            else report
            for report in answer
        ]

    def follow_poll(
        self, tables: Sequence[JobTable], natives: Sequence[NativeJob], answer: list[Report]
    ) -> None:
        if self._queue.is_busy():
            return
        sessions = [table for table in tables if isinstance(table, SessionTable)]
        for table in sessions:
            self._release(table)
        if orphans := set(_orphans(sessions, answer)):
            self._queue.put(functools.partial(commands.discard, self._scheduler, orphans))
        if isinstance(backend := self._scheduler.backend, Unblocking):
            for dependant, arrays in unblocking.due(natives, sessions):
                self._queue.put(functools.partial(self._unblock, backend, dependant, arrays))
        if self._maintenance:
            self._queue.put(functools.partial(self._maintain, self._maintenance, natives, answer))

    def _release(self, table: SessionTable) -> None:
        for submission in list(table.pending.values()):
            known = submission.complete and all(_is_polled(job.status) for job in submission.jobs())
            if known and table.is_abandoned(submission):
                self._queue.put(functools.partial(commands.release, table, submission, only_held=True))
        for submission in dependencies.withheld(table):
            if table.release_due:
                self._queue.put(functools.partial(table.release_due, submission))

    def wait(self) -> None:
        """For those of the last poll."""
        self._queue.join(self._scheduler.settings.command_timeout)

    def _unblock(self, backend: Unblocking, dependant: NativeJob, arrays: Sequence[NativeJob]) -> None:
        try:
            unblocking.unblock(backend, dependant, arrays)
        except Drmaa2Exception as error:
            log.info("could not release the job %s, and will try again: %s", dependant.handle.job_id, error)

    def _maintain(self, backend: Maintenance, natives: Sequence[NativeJob], answer: list[Report]) -> None:
        listed = reports.by_id(answer)
        own = [
            report
            for native in natives
            for report in listed.get(native.handle.job_id, ())
            if native.submission and is_ours(report, native)
        ]
        try:
            blocked = {_key(report): report.annotation for report in backend.maintain(own) if report.blocked}
        except Exception as error:
            log.info("could not repair jobs on %s, and will try again: %s", self._scheduler.url, error)
            return
        if blocked != self._blocked:
            self._blocked = blocked
            self._poll_again()


def _is_polled(status: JobStatus) -> bool:
    return status.finished or status.polled_at > -math.inf


def _key(report: Report) -> tuple[object, ...]:
    return report.job_id, report.state, *report.indices


def _orphans(tables: Sequence[JobTable], answer: Sequence[Report]) -> Iterator[Handle]:
    """Duplicates from a repeated submit command, and the remains of submissions that were rolled back."""
    for report in answer:
        if not report.tag or reports.has_ended(report):
            continue
        token = token_in(report.tag)
        for table in tables:
            with table.lock:
                submission = table.submissions.get(token)
                is_claimed = any(each.submission is submission for each in table.by_id.get(report.job_id, ()))
                is_orphan = table.removed.get(token) or (
                    submission and not is_claimed and _is_filled(submission, report.tag)
                )
            if is_orphan:
                yield Handle(report.job_id, report.cluster)


def _is_filled(submission: Submission, tag: str) -> bool:
    """Whether the session knows the native job that has the place which this tag names, or needs none there."""
    if (run := run_in(tag)) is None:
        return submission.complete
    job = submission.job(run[0])
    return bool(job and (job.status.finished or job.native.run_number >= run[1]))
