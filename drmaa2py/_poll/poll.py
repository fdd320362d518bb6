"""One poll: a single query about all jobs, and the events that its answer amounts to."""

import itertools
import logging
from collections.abc import Iterable, Sequence

from drmaa2py._jobs import ownership, reports
from drmaa2py._jobs.events import Polled, PollFailed, ReadRecord, Unmatched
from drmaa2py._jobs.rows import JobEntry, NativeJob
from drmaa2py._jobs.status import Phase
from drmaa2py._jobs.table import Change, JobTable
from drmaa2py._poll import notices
from drmaa2py._poll.actions import Actions
from drmaa2py._poll.repairs import Repairs
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store import clusters, entries
from drmaa2py._store.session_table import SessionTable
from drmaa2py.backend import Report

log = logging.getLogger("drmaa2py")


def run(
    scheduler: Scheduler, tables: Sequence[JobTable], started: float, actions: Actions, repairs: Repairs
) -> list[Report] | None:
    """Returns the answer, or None if there was nothing to ask. If the query raises, no job's state has changed."""
    tables = [table for table in tables if clusters.admits(table)]
    # A job that goes in from now on is not in the answer, and must not be taken for absent.
    natives = [native for table in tables for native in table.live_native_jobs()]
    answer = repairs.annotated(_query(scheduler, natives))
    for table in tables:
        clusters.learn(table, answer)
    listed = reports.by_id(answer)
    changes = [change for native in natives for change in _changes_safely(native, listed, started)]
    _apply(changes, actions)
    packs = (pack for table in tables for pack in list(table.live_packs))
    actions.read_packs(pack.shared for pack in packs if pack.shared and pack.shared.status.finished)
    notices.warn_of_waiting(job for native in natives for job in native.jobs)
    repairs.follow_poll(tables, natives, answer)
    for table in tables:
        table.mark_polled(started)
    return answer if natives else None


def refresh(tables: Iterable[JobTable]) -> None:
    """One session that cannot be read holds up no other."""
    for table in tables:
        try:
            table.refresh()
        except OSError as error:
            table.warn_once(error)


def _query(scheduler: Scheduler, natives: Sequence[NativeJob]) -> list[Report]:
    try:
        _ = scheduler.traits  # describing the site may be what fails
        return scheduler.backend.query([native.handle for native in natives]) if natives else []
    except Exception:
        for native in natives:
            if left := [job for job in native.unfinished_jobs() if job.status.phase is Phase.LEFT_QUEUE]:
                native.table.apply([(left, PollFailed())])
        raise


def _changes_safely(native: NativeJob, listed: dict[str, list[Report]], started: float) -> list[Change]:
    try:
        return _changes(native, listed.get(native.handle.job_id, ()), started)
    except Exception:
        log.exception("cannot read the scheduler's report on the job %s", native.handle.job_id)
        return []


def _changes(native: NativeJob, same_id: Sequence[Report], started: float) -> list[Change]:
    jobs = native.unfinished_jobs()
    _identify(native, same_id, started)
    if native.identity.doubt:
        return [(jobs, Unmatched(started))]
    found = reports.match(native, same_id)
    groups = (list(group) for _, group in itertools.groupby(jobs, lambda job: id(found.get(job))))
    return [(group, Polled(found.get(group[0]), started)) for group in groups]


def _identify(native: NativeJob, same_id: Sequence[Report], started: float) -> None:
    table, submission, before = native.table, native.submission, native.identity
    identity = ownership.identify(native, same_id, started, clusters.doubt(submission))
    table.identify(native, identity)
    is_news = identity.timed_by_scheduler and not (before.timed_by_scheduler or native.original)
    # Without its tag, other processes have only the time to go by.
    if (
        is_news
        and not same_id[0].tag
        and identity.accepted
        and submission
        and isinstance(table, SessionTable)
    ):
        table.write([entries.seen(submission, native.first, identity.accepted[0])])


def _apply(changes: Sequence[Change], actions: Actions) -> None:
    """Ends come first, since they may rule out a job that still waits."""
    live: list[Change] = []
    ended: list[Change] = []
    unmatched: list[JobEntry] = []
    for jobs, event in changes:
        is_live = isinstance(event, Polled) and event.report and not reports.has_ended(event.report)
        (live if is_live else ended).append((jobs, event))
        unmatched += jobs if isinstance(event, Unmatched) else ()
    refresh({job.table for jobs, _ in ended for job in jobs[:1]})  # another process may have cancelled them
    actions.carry_out(ReadRecord.NOW, [job for job in unmatched if job.native.has_record])
    actions.apply(ended)
    actions.apply(live)
