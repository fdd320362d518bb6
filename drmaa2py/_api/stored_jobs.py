"""Looking at the jobs of many sessions at once, without opening them. Nothing here submits or controls a job."""

import contextlib
import logging
import time
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from drmaa2py._api.job import Job
from drmaa2py._api.public_errors import public_call
from drmaa2py._jobs import ids, info
from drmaa2py._jobs.events import Effect, Resubmit, SendCancel, WorkerStopped
from drmaa2py._jobs.rows import JobEntry
from drmaa2py._jobs.status import Phase
from drmaa2py._model.errors import Drmaa2Exception, InvalidArgumentException
from drmaa2py._model.info import JobInfo
from drmaa2py._poll import late_evidence, poll, usage
from drmaa2py._poll.actions import Actions
from drmaa2py._poll.repairs import Repairs
from drmaa2py._poll.sessions import table_for
from drmaa2py._poll.wakeup import Wakeup
from drmaa2py._site.config import Config, load_config
from drmaa2py._site.scheduler import Scheduler, scheduler_for, stored_contact
from drmaa2py._site.settings import resolve
from drmaa2py._store import clusters, sessions
from drmaa2py._store.session_table import SessionTable
from drmaa2py.backend import Report

log = logging.getLogger("drmaa2py")


class JobRow(NamedTuple):
    """A job with what a table shows of it."""

    job: Job
    info: JobInfo
    array_id: str | None = None
    """The scheduler's array that it is a task of, whether `run_array` or `run_jobs` made that."""
    shared_id: str | None = None
    """For a packed command, the scheduler's id of the job that it shares."""


def read_table(name: str, config: Config) -> SessionTable:
    stored = sessions.require(resolve(None, config).state_dir, name)
    contact = stored_contact(stored.contact, stored.url, config)
    table = table_for(scheduler_for(contact, resolve(None, config, contact.job_dir), config), stored)
    table.refresh()
    return table


@public_call
def stored_jobs(session_name: str, *, ended: bool = True) -> list[Job]:
    """A session's jobs as they are stored. The session is not opened, and its scheduler is not asked."""
    table = read_table(session_name, load_config())
    if table.session.kind != "job":
        raise InvalidArgumentException(f"session_name: {session_name!r} is a {table.session.kind} session")
    return [Job(entry=entry) for entry in table.jobs() if ended or not entry.status.finished]


@public_call
def select_jobs(session_name: str, by: Literal["id", "key", "name"], text: str) -> list[Job]:
    """The stored jobs that have this key or name, or the job or the tasks that have this id."""
    table = read_table(session_name, load_config())
    if by == "id":
        entries = _with_id(table, text)
    elif by == "key":
        entries = [entry for entry in table.jobs() if entry.key == text]
    else:
        entries = [entry for entry in table.jobs() if ids.default_name(entry.template) == text]
    return [Job(entry=entry) for entry in entries if not entry.status.reaped]


def _with_id(table: SessionTable, job_id: str) -> list[JobEntry]:
    if array := ids.find_array(table, job_id):
        return array.members()
    if job := ids.find_job(table, job_id):
        return [job]
    return list(table.by_id[job_id][-1].jobs) if job_id in table.by_id else []


@public_call
def current_rows(
    jobs: Iterable[Job], *, since: datetime | None = None, with_usage: bool = False
) -> list[JobRow]:
    """Rows for jobs of any sessions, at the cost of one status and one accounting query for each scheduler.

    `since` leaves out the jobs that ended before it, unless they were submitted together with one that did not.
    Where a scheduler cannot be asked, a warning is logged, and its unfinished jobs may have None as their state.
    """
    entries = [job._entry for job in jobs]
    if since:
        at = since.timestamp()
        recent = {job.submission for job in entries if job.submission.intent.at >= at or ended_at(job) >= at}
        entries = [entry for entry in entries if entry.submission in recent]
    update(entries, with_usage=with_usage)
    rows = [_row(entry) for entry in entries]
    if since:  # the end that has just been found may be an old one
        recent = {row.job._entry.submission for row in rows if (row.info.finish_time or since) >= since}
        rows = [row for row in rows if row.job._entry.submission in recent]
    return rows


def ended_at(job: JobEntry) -> float:
    """In Unix time. It is infinite for an unfinished job."""
    if not job.status.finished:
        return float("inf")
    summary = job.status.parsed_summary()
    if finished := summary["info"].get("finish_time"):
        return datetime.fromisoformat(finished).timestamp()
    return float(summary.get("at", job.submission.intent.at))


def _row(entry: JobEntry) -> JobRow:
    native = entry.native.original or entry.native
    native_array = native.handle.job_id if native.handle.indices else None
    array_id = native_array if entry.index is None else ids.array_id(entry.submission)
    return JobRow(
        Job(entry=entry), info.job_info(entry), array_id, native.shared.native_id if native.shared else None
    )


def update(jobs: Sequence[JobEntry], *, with_usage: bool = False) -> None:
    groups: dict[Scheduler, list[JobEntry]] = {}
    for job in jobs:
        groups.setdefault(job.table.scheduler, []).append(job)
    for scheduler, group in groups.items():
        try:
            _SinglePoll(scheduler, group, with_usage).run()
        except (Drmaa2Exception, OSError) as error:
            log.warning("cannot learn the states of unfinished jobs on %s: %s", scheduler.url, error)


class _NoRepairs(Repairs):
    def follow_poll(self, *_: object) -> None:
        pass


class _SinglePoll(Actions):
    """A poll on the caller's thread that no other follows. If it asks accounting, it asks for usage too."""

    def __init__(self, scheduler: Scheduler, jobs: list[JobEntry], with_usage: bool) -> None:
        self._jobs, self._wants_usage, self._wakeup = jobs, with_usage, Wakeup()
        super().__init__(scheduler, lambda _: None, self._wakeup.set)

    def run(self) -> None:
        late_evidence.look(self._jobs)
        while self._poll():
            pass
        for refusal in filter(None, {job.table.refusal for job in self._jobs}):
            log.warning("%s", refusal)
        with contextlib.suppress(Drmaa2Exception):
            if self._lacking_usage():
                self._history([])

    def _poll(self) -> bool:
        """Returns whether it has found a retry that another has submitted, and has yet to ask about that."""
        natives = {job: job.native for job in self._jobs if not job.status.finished}
        if tables := list({job.table for job in natives}):
            self._scheduler.host.greet()
            poll.run(
                self._scheduler, tables, time.monotonic(), self, _NoRepairs(self._scheduler, lambda: None)
            )
        while any(job.status.awaits_worker for job in natives):
            self._wakeup.wait(0.25)
        return any(job.native is not native for job, native in natives.items())

    def carry_out(self, effect: Effect, jobs: list[JobEntry]) -> None:
        """Cancels and retries are left to whoever opens the session."""
        if isinstance(effect, Resubmit):
            from drmaa2py._submit import further_runs  # a listing seldom needs all that it loads

            for job in jobs:
                self.apply(further_runs.resubmit(job, Resubmit(effect.number, None)))
                if job.status.phase is Phase.RESUBMITTING:
                    self.apply([([job], WorkerStopped())])
        elif not isinstance(effect, SendCancel):
            super().carry_out(effect, jobs)

    def _lacking_usage(self) -> list[JobEntry]:
        if not (self._wants_usage and self._scheduler.accounting):
            return []
        lacking = list(filter(usage.is_lacking, self._jobs))
        here = set(filter(clusters.admits, {job.table for job in lacking}))
        return [job for job in lacking if job.table in here]

    def _history(self, jobs: list[JobEntry]) -> dict[JobEntry, Report]:
        lacking, self._wants_usage = self._lacking_usage(), False
        found = super()._history([*jobs, *lacking])
        usage.store(lacking, found)
        return found
