"""The user's jobs that no open session holds. The scheduler's word is all there is of them."""

import itertools
import time
from collections.abc import Iterable, Iterator, Mapping

from drmaa2py._jobs import reports
from drmaa2py._jobs.events import Polled
from drmaa2py._jobs.rows import JobEntry
from drmaa2py._jobs.table import JobTable
from drmaa2py._poll.poller import Poller
from drmaa2py.backend import Handle, Report, Target

ByIndex = Mapping[int | None, Report]
"""The reports on one job, under None, or on tasks of one array."""

_RECENT_SECONDS = 3
_MOST_ENDED = 1000


def find(poller: Poller, job_id: str, *, with_accounting: bool = True) -> list[JobEntry]:
    """The user's job with that id, or the tasks of that array. A recent answer that has it saves a query."""
    scheduler = poller.scheduler
    if (target := scheduler.backend.parse_id(job_id)) is None:
        return []
    asked_at, answer = poller.last_answer
    if time.monotonic() - asked_at > _RECENT_SECONDS or not _about(target, answer):
        asked_at, answer = poller.last_answer = time.monotonic(), scheduler.backend.query([target.handle])
    found = _about(target, answer)
    # The queue may have forgotten the job, or the ended tasks of an array.
    if (
        with_accounting
        and scheduler.accounting
        and (not found or (target.indices is None and None not in found))
    ):
        found = _about(target, scheduler.accounting.history([target])) | found
    if not (with_accounting or all(each.owner in (None, scheduler.host.user) for each in found.values())):
        return []
    jobs = _entries(poller.external, found)
    poller.actions.apply(([job], Polled(found[index], asked_at)) for index, job in jobs.items())
    if poller.is_streaming:  # it tells only of jobs that a poll has named
        poller.external.mark_stale()
    return list(jobs.values())


def _about(target: Target, listed: Iterable[Report]) -> dict[int | None, Report]:
    tasks = reports.by_task(report for report in listed if report.job_id == target.handle.job_id)
    return {at: report for (_, at), report in tasks.items() if not target.indices or at in target.indices}


def follow(poller: Poller, listed: ByIndex) -> dict[int | None, JobEntry]:
    """For jobs from a listing. A poll must confirm an end, and the reports on an array, which may be old."""
    jobs = _entries(table := poller.external, listed)
    new = {job: listed[index] for index, job in jobs.items() if job.status.state is None}
    live = {job: report for job, report in new.items() if report.state and not reports.has_ended(report)}
    table.apply(([job], Polled(report, time.monotonic())) for job, report in live.items())
    if new and (poller.is_streaming or None not in listed or not live):
        table.mark_stale()
    return jobs


def _entries(table: JobTable, found: ByIndex) -> dict[int | None, JobEntry]:
    """Those of these jobs in the table of external ones, which gains what it lacks."""
    with table.lock:
        if len(table.by_id) > 2 * len(table.live) + _MOST_ENDED:
            table.remove_native_jobs(
                [each for same in table.by_id.values() for each in same if not each.unfinished]
            )
        jobs = {
            job.native_index: job
            for job_id in {report.job_id for report in found.values()}
            for native in table.by_id.get(job_id, ())
            for job in native.jobs
            if (report := found.get(job.native_index)) and report.submitted == native.handle.submitted
        }
        for handle in _handles({index: report for index, report in found.items() if index not in jobs}):
            jobs.update((job.native_index, job) for job in table.add_native_job(None, 0, handle).jobs)
    return {index: jobs[index] for index in sorted(jobs, key=lambda index: index or 0)}


def _handles(found: ByIndex) -> Iterator[Handle]:
    """Evenly spaced tasks of one age share one, since a poll costs each a look at all the reports with its id."""
    for indices in [None] * (None in found) + list(_runs(found)):
        first = found[indices[0] if indices else None]
        yield Handle(first.job_id, first.cluster, indices, submitted=first.submitted)


def _runs(found: ByIndex) -> Iterator[range]:
    indices = sorted(index for index in found if index is not None)
    for _, group in itertools.groupby(indices, lambda index: found[index].submitted):
        run = range(0)
        for index in group:
            if len(run) == 1 or (run and index == run[-1] + run.step):
                run = range(run.start, index + 1, index - run[-1])
            else:
                yield from [run] if run else []
                run = range(index, index + 1)
        yield run
