"""Keeping a session to its own cluster. Clusters that share a home folder have equal contacts and equal ids."""

import contextlib
import shlex
import threading
import time
from collections.abc import Iterable

from drmaa2py._engine.jobs import ids, ownership
from drmaa2py._model.errors import Drmaa2Exception, InvalidSessionException
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store.jobs import Submission, Task
from drmaa2py._store.ledger import Ledger
from drmaa2py._store.sessions import StoredSession
from drmaa2py.backend import History, Report

_OPENING_PATIENCE = 5
_SEARCH_INTERVAL = 60
_unanswered: dict[Scheduler, float] = {}
"""Until when a scheduler is taken to be down, so that opening many sessions waits only once."""


def check(scheduler: Scheduler, session: StoredSession | None) -> None:
    """Raise if the session is another cluster's, or if it names one and the scheduler cannot be asked."""
    if session and (own := session.cluster) and (here := scheduler.traits.cluster) and own != here:
        raise InvalidSessionException(
            f"the session {session.name!r} belongs to the cluster {own!r}, but {session.contact} leads to "
            f"{here!r} here; use it on {own!r}, or choose another session"
        )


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


def admits(scheduler: Scheduler, ledger: Ledger) -> bool:
    """Whether the session's jobs may be looked for here. If not, its waits end with the refusal."""
    try:
        check(scheduler, ledger.session)
    except InvalidSessionException as refusal:
        ledger.refuse(str(refusal))
    return ledger.refusal is None


def doubt(scheduler: Scheduler, submission: Submission) -> str | None:
    """Why the jobs' absence from this cluster proves nothing; None if they are known to be this cluster's."""
    session, here = submission.ledger.session, scheduler.traits.cluster
    if not (session and here) or (own := submission.intent.cluster or session.cluster) == here:
        return None
    if own:
        return f"it was submitted on the cluster {own!r}, and this is {here!r}"
    return (
        f"the session {session.name!r} does not name its cluster, and none of its jobs has been seen on {here!r}; "
        f"if they were submitted here, say so with: {shlex.join(['ln', '-s', here, session.cluster_link])}"
    )


def adopt(scheduler: Scheduler, session: StoredSession | None) -> None:
    """Make this the cluster of a session that names none."""
    if session and not session.cluster and (here := scheduler.traits.cluster):
        session.name_cluster(here)


def learn(scheduler: Scheduler, ledger: Ledger, reports: Iterable[Report]) -> None:
    """A session that names no cluster takes the one whose queue or accounting shows one of its jobs."""
    if not (ledger.session and scheduler.traits.cluster) or ledger.session.cluster:
        return
    if _shows_a_job(scheduler, ledger, reports) or _shows_a_job(
        scheduler, ledger, _history(scheduler, ledger)
    ):
        with contextlib.suppress(OSError):  # on a full disk the next poll tries again
            adopt(scheduler, ledger.session)


def _shows_a_job(scheduler: Scheduler, ledger: Ledger, reports: Iterable[Report]) -> bool:
    """Jobs that name their own cluster say nothing of where the older ones are."""
    return any(
        not part.submission.intent.cluster and ownership.is_sighting(report, part, scheduler.host.user)
        for report in reports
        for part in ledger.parts.get(report.job_id, ())
    )


def _history(scheduler: Scheduler, ledger: Ledger) -> list[Report]:
    tasks = [task for task in ledger.live_tasks() if not task.submission.intent.cluster]
    if not (tasks and isinstance(scheduler.backend, History)) or time.monotonic() < ledger.next_search:
        return []
    try:
        reports = scheduler.backend.history(ids.targets(tasks))
    except Drmaa2Exception:
        return []
    ledger.next_search = time.monotonic() + _SEARCH_INTERVAL
    return reports


def for_new_jobs(scheduler: Scheduler, ledger: Ledger) -> str:
    """The cluster that new jobs must name themselves, since their session cannot name it yet."""
    if not (ledger.live or ledger.unsettled):
        adopt(scheduler, ledger.session)
    check(scheduler, ledger.session)
    return "" if ledger.session and ledger.session.cluster else scheduler.traits.cluster


def has_ended_by_its_record(task: Task) -> bool:
    """Without the scheduler's word. A job that was signalled may have been requeued, if it can be."""
    record = task.record
    if not (record and record.finished and record.attempt > task.spent_attempts):
        return False
    return not (record.caught and task.template.rerunnable)
