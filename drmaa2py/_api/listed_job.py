"""Jobs that come from a scheduler's listing."""

import contextlib
import time
from collections.abc import Iterator

from drmaa2py._api.job import Job
from drmaa2py._api.public_errors import public_calls
from drmaa2py._engine.jobs import ids
from drmaa2py._engine.jobs.ownership import is_ours
from drmaa2py._engine.watching import info, outside
from drmaa2py._engine.watching.evidence import by_id, has_ended
from drmaa2py._engine.watching.watcher import Watcher
from drmaa2py._model.enums import JobState, TerminationReason
from drmaa2py._model.errors import DeniedByDrmsException, Drmaa2Exception
from drmaa2py._model.info import JobInfo
from drmaa2py._model.templates import JobTemplate
from drmaa2py._store.jobs import Task
from drmaa2py.backend import Handle, History, Monitoring, Report, Target

_MAX_AGE = 5


class Listing:
    """One answer that serves all its jobs, and is renewed for all of them at once."""

    def __init__(self, watcher: Watcher, backend: Monitoring, filter: JobInfo) -> None:
        self.watcher, self._backend = watcher, backend
        self._lasting = JobInfo(job_owner=filter.job_owner, job_id=filter.job_id)
        self._first = backend.jobs(filter)
        self._listed_at = time.monotonic()
        self._later: dict[tuple[str, int | None], Report] | None = None
        self._arrays: dict[str, list[Report]] = {}
        self._followed: dict[str, dict[int | None, Task]] = {}

    def jobs(self) -> list["ListedJob"]:
        sessions, user = self.watcher.sessions(), self.watcher.scheduler.host.user
        jobs = []
        for report, index in _rows(self._first):
            task = None
            if sessions:
                parts = (part for ledger in sessions for part in ledger.parts.get(report.job_id, ()))
                task = next(
                    (
                        ids.task_of(part, index)
                        for part in parts
                        if is_ours(report, part, user) and not part.doubt
                    ),
                    None,
                )
            jobs.append(ListedJob(self, report, index, None if task and task.reaped else task))
        return jobs

    def follow(self, report: Report, index: int | None) -> Task:
        """Have the watcher follow a job. An array's listed tasks are taken on together, at the cost of one."""
        if index is None:
            return outside.follow(self.watcher, {None: report})[None]
        if report.job_id not in self._followed:
            self._arrays = self._arrays or by_id(self._first)
            tasks = {at: each for each, at in _rows(self._arrays[report.job_id])}
            self._followed[report.job_id] = outside.follow(self.watcher, {**tasks, index: report})
        return self._followed[report.job_id][index]

    def is_fresh(self) -> bool:
        return time.monotonic() - self._listed_at < min(
            _MAX_AGE, self.watcher.scheduler.settings.poll_interval
        )

    def renewed(self, report: Report, index: int | None) -> Report | None:
        """None if the job is no longer listed."""
        if not self.is_fresh():
            self._later = {(each.job_id, at): each for each, at in _rows(self._backend.jobs(self._lasting))}
            self._listed_at = time.monotonic()
        return report if self._later is None else self._later.get((report.job_id, index))


def _rows(reports: list[Report]) -> Iterator[tuple[Report, int | None]]:
    tasks: dict[tuple[str, int], Report] = {}
    for report in reports:
        if not report.indices:
            yield report, None
    for report in sorted((each for each in reports if each.indices), key=lambda r: -sum(map(len, r.indices))):
        tasks.update(((report.job_id, index), report) for run in report.indices for index in run)
    yield from ((report, index) for (_, index), report in tasks.items())


@public_calls
class ListedJob(Job):
    """It answers from the listing until it is waited for or controlled, which only its owner may do."""

    __slots__ = ("_followed", "_index", "_known", "_listing", "_report", "_told")

    def __init__(self, listing: Listing, report: Report, index: int | None, known: Task | None) -> None:
        self._watcher, self._listing = listing.watcher, listing
        self._report, self._index, self._known, self._followed = report, index, known, False
        self._told: tuple[Report, JobInfo] | None = None

    @property
    def _task(self) -> Task:
        if self._known is None:
            if not self._is_own():
                raise DeniedByDrmsException(f"the job {self.job_id} belongs to {self._report.owner}")
            self._known = self._listing.follow(self._report, self._index)
        self._followed = True
        return self._known

    def _is_own(self) -> bool:
        return self._report.owner in (None, self._watcher.scheduler.host.user)

    @property
    def job_id(self) -> str:
        job_id = self._report.job_id
        return job_id if self._index is None else self._watcher.scheduler.backend.task_id(job_id, self._index)

    @property
    def session_name(self) -> str | None:
        return self._known.ledger.session.name if self._known and self._known.ledger.session else None

    @property
    def job_template(self) -> JobTemplate:
        return super().job_template if self.session_name else JobTemplate()

    @property
    def last_info(self) -> JobInfo:
        task, report = self._known, self._report
        if task and task.state and (self._followed or task.outcome):
            return info.job_info(task, self._watcher.scheduler)
        if self._told is None or self._told[0] is not report:  # a filter has often asked just before
            self._told = report, self._info_from(report)
        return self._told[1]

    def _info_from(self, report: Report) -> JobInfo:
        task, fields = self._known, info.reported_fields(report)
        fields["array_index"] = self._index
        if report.state is JobState.DONE:
            fields["termination_reason"] = TerminationReason.EXITED
        if task and task.ledger.session:
            fields |= info.template_fields(task, self.job_id)
        state = report.state or (JobState.RUNNING if report.started else JobState.QUEUED)
        return JobInfo(job_id=self.job_id, job_state=state, **fields)

    def get_info(self) -> JobInfo:
        if not (self._followed or has_ended(self._report)):
            if report := self._listing.renewed(self._report, self._index):
                self._report = report
            elif self._is_own():
                return super().get_info()
            else:
                self._report = self._last_word()
        return super().get_info() if self._followed else self.last_info

    def get_state(self) -> tuple[JobState, str | None]:
        current = self.get_info()
        return current.job_state or JobState.QUEUED, current.job_sub_state

    def _target(self) -> Target:
        indices = None if self._index is None else (self._index,)
        return Target(Handle(self._report.job_id, self._report.cluster), indices)

    def _last_word(self) -> Report:
        """On another user's job that has left the listing."""
        backend, last = self._watcher.scheduler.backend, self._report
        if isinstance(backend, History):
            with contextlib.suppress(Drmaa2Exception):
                reports = backend.history([self._target()])
                for report, index in _rows(reports):
                    if (report.job_id, index) == (last.job_id, self._index):
                        return report
        state, reason = JobState.UNDETERMINED, TerminationReason.LOST
        return Report(job_id=last.job_id, state=state, reason=reason, name=last.name, owner=last.owner)

    def _identity(self) -> object:
        return self._known if self.session_name else (self._watcher, self.job_id)
