"""Jobs that come from a scheduler's listing."""

import contextlib
import time

from drmaa2py._api.job import Job
from drmaa2py._api.public_errors import public_calls
from drmaa2py._jobs import info
from drmaa2py._jobs.ownership import is_ours
from drmaa2py._jobs.reports import by_id, by_task, has_ended
from drmaa2py._jobs.rows import JobEntry
from drmaa2py._model.enums import JobState, TerminationReason
from drmaa2py._model.errors import DeniedByDrmsException, Drmaa2Exception
from drmaa2py._model.info import JobInfo
from drmaa2py._model.templates import JobTemplate
from drmaa2py._poll import external
from drmaa2py._poll.poller import Poller
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store.session_table import SessionTable
from drmaa2py.backend import Handle, Monitoring, Report, Target

_MAX_AGE = 5


class Listing:
    """One answer that serves all its jobs, and is renewed for all of them at once."""

    def __init__(self, poller: Poller, backend: Monitoring, filter: JobInfo) -> None:
        self.poller, self._backend = poller, backend
        self._lasting = JobInfo(job_owner=filter.job_owner, job_id=filter.job_id)
        self._first = backend.jobs(filter)
        self._listed_at = time.monotonic()
        self._later: dict[tuple[str, int | None], Report] | None = None
        self._arrays: dict[str, list[Report]] = {}
        self._followed: dict[str, dict[int | None, JobEntry]] = {}

    def jobs(self) -> list["ListedJob"]:
        sessions = self.poller.sessions()
        return [
            ListedJob(self, report, index, _entry_in(sessions, report, index) if sessions else None)
            for (_, index), report in by_task(self._first).items()
        ]

    def follow(self, report: Report, index: int | None) -> JobEntry:
        """Have the poller follow a job. An array's listed tasks are taken on together, at the cost of one."""
        if index is None:
            return external.follow(self.poller, {None: report})[None]
        if report.job_id not in self._followed:
            self._arrays = self._arrays or by_id(self._first)
            tasks = {at: each for (_, at), each in by_task(self._arrays[report.job_id]).items()}
            self._followed[report.job_id] = external.follow(self.poller, {**tasks, index: report})
        return self._followed[report.job_id][index]

    def is_fresh(self) -> bool:
        return time.monotonic() - self._listed_at < min(
            _MAX_AGE, self.poller.scheduler.settings.poll_interval
        )

    def renewed(self, report: Report, index: int | None) -> Report | None:
        """None if the job is no longer listed."""
        if not self.is_fresh():
            self._later = by_task(self._backend.jobs(self._lasting))
            self._listed_at = time.monotonic()
        return report if self._later is None else self._later.get((report.job_id, index))


def _entry_in(sessions: list[SessionTable], report: Report, index: int | None) -> JobEntry | None:
    natives = (native for table in sessions for native in table.by_id.get(report.job_id, ()))
    entry = next(
        (each.job_at(index) for each in natives if is_ours(report, each) and not each.identity.doubt), None
    )
    return None if entry and entry.status.reaped else entry


@public_calls
class ListedJob(Job):
    """It answers from the listing until it is waited for or controlled, which only its owner may do."""

    __slots__ = ("_followed", "_index", "_known", "_listing", "_report", "_told")

    def __init__(self, listing: Listing, report: Report, index: int | None, known: JobEntry | None) -> None:
        self._listing = listing
        self._report, self._index, self._known, self._followed = report, index, known, False
        self._told: tuple[Report, JobInfo] | None = None

    @property
    def _entry(self) -> JobEntry:
        if self._known is None:
            if not self._is_own():
                raise DeniedByDrmsException(f"the job {self.job_id} belongs to {self._report.owner}")
            self._known = self._listing.follow(self._report, self._index)
        self._followed = True
        return self._known

    @property
    def _scheduler(self) -> Scheduler:
        return self._listing.poller.scheduler

    def _is_own(self) -> bool:
        return self._report.owner in (None, self._scheduler.host.user)

    @property
    def job_id(self) -> str:
        job_id = self._report.job_id
        return job_id if self._index is None else self._scheduler.backend.task_id(job_id, self._index)

    @property
    def session_name(self) -> str | None:
        return self._known.table.session_name if self._known else None

    @property
    def key(self) -> str | None:
        return super().key if self.session_name else None

    @property
    def is_replaced(self) -> bool:
        return bool(self.session_name) and super().is_replaced

    def get_attempts(self) -> list[JobInfo]:
        return super().get_attempts() if self.session_name else [self.last_info]

    @property
    def job_template(self) -> JobTemplate:
        return super().job_template if self.session_name else JobTemplate()

    @property
    def last_info(self) -> JobInfo:
        entry, report = self._known, self._report
        if entry and entry.status.state and (self._followed or entry.status.finished):
            return info.job_info(entry)
        if self._told is None or self._told[0] is not report:  # a filter has often asked just before
            self._told = report, self._info_from(report)
        return self._told[1]

    def _info_from(self, report: Report) -> JobInfo:
        entry, fields = self._known, info.reported_fields(report)
        fields["array_index"] = self._index
        if report.state is JobState.DONE:
            fields["termination_reason"] = TerminationReason.EXITED
        if entry and not entry.is_external:
            fields |= info.template_fields(entry)
        state = report.state or (JobState.RUNNING if report.started else JobState.QUEUED)
        return JobInfo(job_id=self.job_id, native_id=self.job_id, job_state=state, **fields)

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
        accounting, last = self._scheduler.accounting, self._report
        with contextlib.suppress(Drmaa2Exception):
            accounted = by_task(accounting.history([self._target()])) if accounting else {}
            if report := accounted.get((last.job_id, self._index)):
                return report
        state, reason = JobState.UNDETERMINED, TerminationReason.LOST
        return Report(job_id=last.job_id, state=state, reason=reason, name=last.name, owner=last.owner)

    def _identity(self) -> object:
        return super()._identity() if self.session_name else (self._scheduler, self.job_id)
