"""Adding the usage figures that only a scheduler's accounting has."""

import contextlib
import time
from typing import Any
from weakref import WeakKeyDictionary

from drmaa2py._jobs import ids, reports
from drmaa2py._jobs.events import UsageRead
from drmaa2py._jobs.rows import JobEntry
from drmaa2py._model.errors import Drmaa2Exception
from drmaa2py._model.struct import plain
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store import clusters
from drmaa2py.backend import Report

_PAUSE_SECONDS = 5
_MAX_JOBS = 5000
_next_try: WeakKeyDictionary[Scheduler, tuple[float, float]] = WeakKeyDictionary()


def complete_usage(job: JobEntry) -> None:
    """Accounting is slow, so no wait asks it for this. It is asked on demand, seldom, and about many jobs."""
    scheduler, now = job.table.scheduler, time.monotonic()
    allowed_at, pause = _next_try.get(scheduler, (0.0, _PAUSE_SECONDS))
    if now < allowed_at or not scheduler.accounting or not _lacks_usage(job):
        return
    _next_try[scheduler] = (now + pause, min(pause * 2, 300))
    jobs = [job, *filter(_lacks_usage, job.table.jobs()[-_MAX_JOBS:])]
    with contextlib.suppress(Drmaa2Exception):
        clusters.check_table(job.table)
        accounted = scheduler.accounting.history(ids.targets(jobs, whole_if_unfinished=False))
        found = reports.match_all(jobs, accounted).items()
        if changes := [
            ([each], UsageRead(_usage(each, report))) for each, report in found if report.finished
        ]:
            _next_try[scheduler] = (now + _PAUSE_SECONDS, _PAUSE_SECONDS)
            job.table.store(changes)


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


def _lacks_usage(job: JobEntry) -> bool:
    status = job.status
    return (
        status.usage is None and '"dispatch_time"' in status.summary and '"max_memory"' not in status.summary
    )
