"""Looking again for what became of UNDETERMINED jobs. That state gives way to evidence until something acts on it."""

import contextlib
import time
from collections.abc import Iterable, Sequence
from weakref import WeakKeyDictionary

from drmaa2py._jobs import outcome, reports
from drmaa2py._jobs.events import RecordRead
from drmaa2py._jobs.rows import JobEntry
from drmaa2py._jobs.status import NEW, JobStatus
from drmaa2py._jobs.table import by_table
from drmaa2py._model.enums import JobState
from drmaa2py._model.errors import Drmaa2Exception, InvalidStateException
from drmaa2py._poll import usage
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store import clusters
from drmaa2py._store.session_table import SessionTable
from drmaa2py.backend import Report

_LOST = JobState.UNDETERMINED
_ASK_EVERY = 60
_asked_at: WeakKeyDictionary[SessionTable, float] = WeakKeyDictionary()


def look(jobs: Iterable[JobEntry], *, ask: bool = False) -> None:
    """Read their records. The scheduler is asked if one has turned up, and with `ask` once a minute in any case."""
    for table, own in _undetermined(jobs).items():
        if is_due := ask and time.monotonic() - _asked_at.get(table, -_ASK_EVERY) >= _ASK_EVERY:
            _asked_at[table] = time.monotonic()
        with contextlib.suppress(Drmaa2Exception):
            _reconsider(table, own, ask=is_due)


def settle(jobs: Iterable[JobEntry]) -> None:
    """Before a rerun, a dependant or `reap`. Those that are still UNDETERMINED then stay so."""
    for table, own in _undetermined(jobs).items():
        for job in _reconsider(table, own, ask=True):
            raise InvalidStateException(f"the job {job.job_id} seemed lost, but the scheduler lists it again")
        table.settle(own)


def _undetermined(jobs: Iterable[JobEntry]) -> dict[SessionTable, list[JobEntry]]:
    lost = by_table([job for job in jobs if job.status.state is _LOST and not job.status.reaped])
    return {table: own for table, own in lost.items() if isinstance(table, SessionTable)}


def _reconsider(table: SessionTable, jobs: Sequence[JobEntry], *, ask: bool) -> list[JobEntry]:
    """Returns those that the scheduler lists as live."""
    table.refresh()
    jobs = [job for job in jobs if job.status.state is _LOST and not table.is_settled(job)]
    statuses = {
        job: _with_record(job, event)
        for (job,), event in table.files.read_records(jobs)
        if isinstance(event, RecordRead)
    }
    jobs = [job for job, status in statuses.items() if ask or status.last_run.judged or _has_exit(status)]
    if jobs:
        clusters.check_table(table)
    found = _reports(table.scheduler, jobs) if jobs else {}
    live = [job for job in jobs if job in found and not reports.has_ended(found[job])]
    for job in (job for job in jobs if job not in live):
        _decide(table, job, statuses[job].replace(report=found.get(job)))
    return live


def _with_record(job: JobEntry, read: RecordRead) -> JobStatus:
    return NEW.replace(
        last_cancel=job.status.last_cancel,
        record=read.record,
        started=read.record.started if read.record else None,
        last_run=read.run,
        run_number=job.native.run_number,
    )


def _has_exit(status: JobStatus) -> bool:
    return bool(status.last_attempt and status.last_attempt.finished)


def _reports(scheduler: Scheduler, jobs: Sequence[JobEntry]) -> dict[JobEntry, Report]:
    if not (jobs := [job for job in jobs if job.native.real]):
        return {}
    handles = [native.handle for native in dict.fromkeys(job.native for job in jobs)]
    found = reports.match_all(jobs, scheduler.backend.query(handles))
    return found | usage.history(scheduler, [job for job in jobs if job not in found])


def _decide(table: SessionTable, job: JobEntry, status: JobStatus) -> None:
    if status.report and outcome.denies_the_start(status.report, status):
        status = status.replace(report=None)
    evidence = outcome.gather(status, job.template, None, has_record=job.native.has_record, patient=False)
    if (decided := outcome.decide(evidence)) is None or decided.state is _LOST:
        return
    from drmaa2py._store import delivering

    if decided := delivering.with_results(job, decided, patient=False):
        table.overrule(job, decided, status)
