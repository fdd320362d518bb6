"""Keeping a session to its own cluster. Clusters that share a home folder have equal contacts and equal ids."""

import contextlib
import threading
import time
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from drmaa2py._jobs import ids, ownership
from drmaa2py._jobs.rows import Submission
from drmaa2py._jobs.table import JobTable
from drmaa2py._model.errors import Drmaa2Exception, DrmCommunicationException, InvalidSessionException
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store.session_table import SessionTable
from drmaa2py._store.sessions import StoredSession
from drmaa2py.backend import Report

_OPENING_PATIENCE = 5
_SEARCH_INTERVAL = 60
_unanswered: dict[Scheduler, float] = {}
"""Until when a scheduler is taken to be down, so that opening many sessions waits only once."""
_next_search: WeakKeyDictionary[JobTable, float] = WeakKeyDictionary()
"""When accounting may next be asked whether this is a session's cluster."""


def check(scheduler: Scheduler, session: StoredSession | None) -> None:
    """Raise if the session is another cluster's, or if it names one and the scheduler cannot be asked."""
    if scheduler.is_described and not scheduler.traits.cluster:
        return
    if session and (own := session.cluster) and (here := scheduler.traits.cluster) and own != here:
        raise InvalidSessionException(
            f"the session {session.name!r} belongs to the cluster {own!r}, but {session.contact} leads to "
            f"{here!r} here; use it on {own!r}, or choose another session"
        )


def check_table(table: JobTable) -> None:
    check(table.scheduler, _session_of(table))


def _session_of(table: JobTable) -> StoredSession | None:
    return table.session if isinstance(table, SessionTable) else None


def check_if_known(scheduler: Scheduler, session: StoredSession) -> None:
    """`check`, if that takes no command."""
    if scheduler.is_described:
        check(scheduler, session)


def check_unless_down(scheduler: Scheduler, session: StoredSession) -> None:
    """For what must work during an outage. Whatever needs the scheduler later checks again."""

    def describe() -> None:
        with contextlib.suppress(Drmaa2Exception):
            _ = scheduler.traits

    if session.cluster and not scheduler.is_described and time.monotonic() > _unanswered.get(scheduler, 0):
        asking = threading.Thread(target=describe, name="drmaa2py-cluster", daemon=True)
        asking.start()
        asking.join(_OPENING_PATIENCE)
        _unanswered[scheduler] = time.monotonic() + _OPENING_PATIENCE
    check_if_known(scheduler, session)


def check_before_destroying(scheduler: Scheduler, session: StoredSession) -> None:
    """In an outage nothing shows whose session it is, unless its contact names the host."""
    if scheduler.host.is_remote:
        return check_unless_down(scheduler, session)
    try:
        return check(scheduler, session)
    except DrmCommunicationException as error:
        error.args = (
            f"the session {session.name!r} stays, since it belongs to the cluster {session.cluster!r} and the "
            f"scheduler cannot say which this is: {error}; if that cluster is gone for good, first remove "
            f"{session.cluster_link}",
        )
        raise


def admits(table: JobTable) -> bool:
    """Whether the session's jobs may be looked for here. If not, its waits end with the refusal."""
    try:
        check_table(table)
    except InvalidSessionException as refusal:
        table.refusal = str(refusal)
        table.end_waits()
    return table.refusal is None


def doubt(submission: Submission | None) -> str | None:
    """Why the jobs' absence from this cluster proves nothing; None if they are known to be this cluster's."""
    if not (submission and (session := _session_of(submission.table))):
        return None
    here = submission.table.scheduler.traits.cluster
    if not here or (own := submission.intent.cluster or session.cluster) == here:
        return None
    if own:
        return f"it was submitted on the cluster {own!r}, and this is {here!r}"
    import shlex

    return (
        f"the session {session.name!r} does not name its cluster, and none of its jobs has been seen on {here!r}; "
        f"if they were submitted here, say so with: {shlex.join(['ln', '-s', here, session.cluster_link])}"
    )


def adopt(scheduler: Scheduler, session: StoredSession | None) -> None:
    """Make this the cluster of a session that names none."""
    if session and (here := scheduler.traits.cluster) and not session.cluster:
        session.name_cluster(here)


def learn(table: JobTable, reports: Iterable[Report]) -> None:
    """A session that names no cluster takes the one whose queue or accounting shows one of its jobs."""
    session = _session_of(table)
    if not (session and table.scheduler.traits.cluster) or session.cluster:
        return
    if _shows_a_job(table, reports) or _shows_a_job(table, _accounted(table)):
        with contextlib.suppress(OSError):  # on a full disk the next poll tries again
            adopt(table.scheduler, session)


def _shows_a_job(table: JobTable, reports: Iterable[Report]) -> bool:
    """Jobs that name their own cluster say nothing of where the older ones are."""
    return any(
        native.submission
        and not native.submission.intent.cluster
        and ownership.proves_presence(report, native)
        for report in reports
        for native in table.by_id.get(report.job_id, ())
    )


def _accounted(table: JobTable) -> list[Report]:
    accounting = table.scheduler.accounting
    jobs = [job for job in table.live_jobs() if not job.submission.intent.cluster]
    if not (jobs and accounting) or time.monotonic() < _next_search.get(table, 0):
        return []
    try:
        reports = accounting.history(ids.targets(jobs))
    except Drmaa2Exception:
        return []
    _next_search[table] = time.monotonic() + _SEARCH_INTERVAL
    return reports


def for_new_jobs(table: SessionTable) -> str:
    """The cluster that new jobs must name themselves, since their session cannot name it yet."""
    if not (table.live or table.pending):
        adopt(table.scheduler, table.session)
    check_table(table)
    here = table.scheduler.traits.cluster
    return "" if not here or table.session.cluster else here
