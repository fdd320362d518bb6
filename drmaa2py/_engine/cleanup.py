"""Freeing what ended jobs and old sessions hold."""

import contextlib
import logging
import os
import time
from collections.abc import Sequence

from drmaa2py import _files
from drmaa2py._engine.jobs import clusters
from drmaa2py._engine.jobs.ownership import Match, match
from drmaa2py._engine.script import copying, messages
from drmaa2py._engine.submitting.placement import release_keys
from drmaa2py._engine.watching.evidence import Examiner, has_ended, outcome_claim
from drmaa2py._model.enums import FINAL_STATES
from drmaa2py._model.errors import Drmaa2Exception, DrmCommunicationException
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store import sessions
from drmaa2py._store.jobs import Submission, Task
from drmaa2py._store.journal import Fact
from drmaa2py._store.ledger import Ledger, gone_fact, task_facts
from drmaa2py._store.sessions import StoredSession

log = logging.getLogger("drmaa2py")

_DAY = 86400
_KEEP_GENERATED = 30 * _DAY


def reap(scheduler: Scheduler, submission: Submission, tasks: Sequence[Task]) -> None:
    """The journal forgets the ended tasks before their files go, so that no one reads a half-removed job."""
    ledger, intent = submission.ledger, submission.intent
    with ledger.io_lock:
        tasks = [task for task in tasks if not task.reaped]
        last = bool(tasks) and submission.reaped + len(tasks) == intent.count
        if last or not intent.indices:
            release_keys(submission, range(intent.count) if last else (task.n for task in tasks))
        ledger.record([gone_fact(submission, abandoned=False)] if last else _reaped_facts(tasks))
    base = submission.path
    endings = [".out", ".err"] if submission.pinned else [".out", ".err", ".rec"]
    paths = [f"{task.path}{ending}" for task in tasks for ending in endings]
    paths += [
        copying.parcel(task.path)
        for task in tasks
        if scheduler.host.is_remote and task.template.stage_out_files
    ]
    if last:
        paths += [base + ending for ending in (".sh", ".env", ".claim", ".notes", ".ranks", ".in")]
        paths += messages.paths(submission)
        paths += [] if submission.pinned else [base]
        paths += [] if ledger.live else [f"{ledger.job_folder}/bell"]
    with contextlib.suppress(DrmCommunicationException):  # they then go with the session
        scheduler.host.remove(paths)
    with _files.storing(submission.stem):
        for stem in [submission.stem] if last else [task.stem for task in tasks]:
            _files.remove(outcome_claim(ledger, stem))
    ledger.compact_if_wasteful()


def _reaped_facts(tasks: Sequence[Task]) -> list[Fact]:
    """They repeat the state, which an array's dependants need, since a reader may meet them before the outcome."""
    groups = {state.name: [task for task in tasks if task.state is state] for state in FINAL_STATES}
    return [fact for state, group in groups.items() for fact in task_facts("reaped", group, state=state)]


def erase_if_idle(scheduler: Scheduler, session: StoredSession) -> None:
    """Remove a destroyed session's files, unless a job may still need them."""
    if _has_live_jobs(scheduler, _read(session)):
        return
    with contextlib.suppress(DrmCommunicationException):  # a later sweep does it
        scheduler.host.remove([session.job_folder])
        with _files.storing(session.folder):
            _files.remove(session.folder)


def _read(session: StoredSession) -> Ledger:
    ledger = Ledger(session)
    if session.kind == "job":
        ledger.refresh()
    return ledger


def _has_live_jobs(scheduler: Scheduler, ledger: Ledger) -> bool:
    """True unless the contrary is known."""
    if not (ledger.live or ledger.unsettled):
        return False
    parts, user = ledger.live_parts(), scheduler.host.user
    try:
        clusters.check(scheduler, ledger.session)
        reports = scheduler.backend.query([part.handle for part in parts]) if parts else []
        clusters.learn(scheduler, ledger, reports)
        if _may_be_elsewhere(scheduler, ledger):
            return True
    except Drmaa2Exception:
        return True
    live = (report for report in reports if not has_ended(report))
    matches = (match(report, part, user) for report in live for part in ledger.parts.get(report.job_id, ()))
    return any(each is not Match.ANOTHER for each in matches)


def _may_be_elsewhere(scheduler: Scheduler, ledger: Ledger) -> bool:
    if any(clusters.doubt(scheduler, submission) for submission in ledger.unsettled.values()):
        return True
    doubted = (each for each in ledger.live.values() if clusters.doubt(scheduler, each))
    tasks = [task for each in doubted for task in each.tasks() if task.outcome is None]
    Examiner(scheduler).read_records(tasks)
    return not all(map(clusters.has_ended_by_its_record, tasks))


def sweep(scheduler: Scheduler) -> None:
    """Once a day, remove this scheduler's destroyed sessions, and its nameless ones that are long over."""
    state_dir = scheduler.settings.state_dir
    cluster = scheduler.traits.cluster
    place = f"{cluster}@{scheduler.url}" if cluster else scheduler.url
    marker = f"{state_dir}/swept/{place.replace('/', '_')[:200]}"
    with contextlib.suppress(OSError):
        if time.time() - os.stat(marker).st_mtime < _DAY:
            return
    try:
        _files.write(marker, b"")
        for session in sessions.everything(state_dir):
            if session.url == scheduler.url and (not cluster or session.cluster in ("", cluster)):
                _sweep_one(scheduler, session)
    except (Drmaa2Exception, OSError) as error:
        log.info("could not sweep %s: %s", state_dir, error)


def _sweep_one(scheduler: Scheduler, session: StoredSession) -> None:
    idle = time.time() - _last_written(session)
    if session.exists() and session.generated and session.kind == "job" and idle > _KEEP_GENERATED:
        ledger, note = _read(session), f"{session.folder}/log/over"
        if _has_live_jobs(scheduler, ledger):
            return
        if ledger.live and not os.path.exists(note):  # nobody saw its jobs end, so the days count from now
            _files.write(note, b"")
            return
        session.unlink()
    if not session.exists() and idle > 60:  # a session that is being created has no name yet, either
        erase_if_idle(scheduler, session)


def _last_written(session: StoredSession) -> float:
    with os.scandir(f"{session.folder}/log") as entries:
        return max(
            [os.stat(f"{session.folder}/session.json").st_mtime, *(e.stat().st_mtime for e in entries)]
        )
