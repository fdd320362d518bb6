"""Asking a scheduler's accounting, and adding the usage figures that only it has."""

import contextlib
import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from drmaa2py._jobs import ids, reports
from drmaa2py._jobs.events import UsageRead
from drmaa2py._jobs.rows import JobEntry
from drmaa2py._jobs.table import by_table
from drmaa2py._model.errors import Drmaa2Exception, HostUnreachable
from drmaa2py._model.struct import plain
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store import clusters
from drmaa2py.backend import Report

log = logging.getLogger("drmaa2py")

_PAUSE_SECONDS = 5
_MAX_JOBS = 5000
_next_try: WeakKeyDictionary[Scheduler, tuple[float, float]] = WeakKeyDictionary()


def history(scheduler: Scheduler, jobs: Sequence[JobEntry]) -> dict[JobEntry, Report]:
    """Accounting that fails says nothing, so that the record decides. Only an outage of the host raises."""
    if not (scheduler.accounting and jobs):
        return {}
    whole = not any(job.status.finished for job in jobs)
    try:
        return reports.match_all(
            jobs, scheduler.accounting.history(ids.targets(jobs, whole_if_unfinished=whole))
        )
    except HostUnreachable:  # the accounting is there, and may change the outcome
        raise
    except Drmaa2Exception as error:
        log.info("no accounting from %s: %s", scheduler.url, error)
        return {}


def complete_usage(job: JobEntry) -> None:
    """Accounting is slow, so no wait asks it for this. It is asked on demand, seldom, and about many jobs."""
    scheduler, now = job.table.scheduler, time.monotonic()
    allowed_at, pause = _next_try.get(scheduler, (0.0, _PAUSE_SECONDS))
    if now < allowed_at or not scheduler.accounting or not is_lacking(job):
        return
    _next_try[scheduler] = (now + pause, min(pause * 2, 300))
    jobs = [job, *filter(is_lacking, job.table.jobs()[-_MAX_JOBS:])]
    with contextlib.suppress(Drmaa2Exception):
        clusters.check_table(job.table)
        if found := {each: report for each, report in history(scheduler, jobs).items() if report.finished}:
            _next_try[scheduler] = (now + _PAUSE_SECONDS, _PAUSE_SECONDS)
            store(jobs, found)


def store(jobs: Iterable[JobEntry], found: Mapping[JobEntry, Report]) -> None:
    for table, own in by_table(job for job in dict.fromkeys(jobs) if job in found).items():
        table.store([([job], UsageRead(_usage(job, found[job]))) for job in own])


def _usage(job: JobEntry, report: Report) -> dict[str, Any]:
    """It adds to the outcome and changes nothing in it, except to spell machines as the scheduler does."""
    known = job.status.parsed_summary()["info"].keys() - {"allocated_machines"}
    usage = {
        "max_memory": report.max_memory,
        "cpu_time": report.cpu_time,
        "queue_name": report.queue,
        "slots": report.slots,
        "allocated_machines": report.machines or None,
    }
    return dict(
        plain({name: value for name, value in usage.items() if value is not None and name not in known})
    )


def is_lacking(job: JobEntry) -> bool:
    status = job.status
    return (
        status.usage is None and '"dispatch_time"' in status.summary and '"max_memory"' not in status.summary
    )
