"""Freeing what ended jobs and old sessions hold."""

import contextlib
import errno
import logging
import os
import time
from collections.abc import Sequence

from drmaa2py import _files
from drmaa2py._jobs import dependencies, outcome
from drmaa2py._jobs.events import Reaped
from drmaa2py._jobs.ownership import Match, match
from drmaa2py._jobs.reports import has_ended
from drmaa2py._jobs.rows import JobEntry, Submission
from drmaa2py._model.enums import FINAL_STATES
from drmaa2py._model.errors import Drmaa2Exception, DrmCommunicationException, OutOfResourceException
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store import clusters, entries, keys, sessions
from drmaa2py._store.journal import Entry, Journal, encode
from drmaa2py._store.session_table import SessionTable
from drmaa2py._store.sessions import StoredSession
from drmaa2py.backend import batches

log = logging.getLogger("drmaa2py")

_DAY = 86400
_KEEP_GENERATED = 30 * _DAY
_JOBS_IN_A_NAME = 6


def reap(jobs: Sequence[JobEntry]) -> None:
    """Forget ended jobs of one submission. The journal does so first, so that no one reads a half-removed job."""
    if not isinstance(table := jobs[0].table, SessionTable):
        table.apply([([job], Reaped(job.status.state)) for job in jobs if job.status.state])
        return
    _reap(table, submission := jobs[0].submission, jobs)
    if submission.intent.withheld:
        for kept in dependencies.within(table, submission.template()).submissions():
            _reap(table, kept, [])


def _reap(table: SessionTable, submission: Submission, jobs: Sequence[JobEntry]) -> None:
    """A submission stays, with the states of its jobs, for as long as a withheld job waits for one of them."""
    with table.reap_lock:
        jobs = [job for job in jobs if not job.status.reaped]
        last = submission.intent.token in table.submissions and (
            submission.reaped + len(jobs) == submission.intent.count
            and not dependencies.withholds(submission)
        )
        try:
            _release_keys(table, submission, jobs, last=last)
            new = _reaping(submission, jobs, last=last)
            table.write([entries.with_outcomes(new[0], submission)] if last else new, essential=True)
        except OutOfResourceException:
            _reap_without_room(table, submission, jobs, last=last)
    _remove_files(table, submission, jobs, last=last)
    if shared := submission.shared:
        reap_shared_jobs(shared)
    table.compact_if_wasteful()


def reap_shared_jobs(submission: Submission) -> None:
    """If they have all ended, and their commands are all reaped."""
    if (
        submission.intent.packs in submission.table.removed
        and submission.complete
        and not submission.unfinished
    ):
        with contextlib.suppress(OutOfResourceException):
            reap(submission.jobs())


def _release_keys(
    table: SessionTable, submission: Submission, jobs: Sequence[JobEntry], *, last: bool
) -> None:
    intent = submission.intent
    if last or not intent.indices:
        keys.release(table.session.folder, intent, range(intent.count) if last else (job.n for job in jobs))


def _reaping(submission: Submission, jobs: Sequence[JobEntry], *, last: bool) -> list[Entry]:
    if last:
        return [entries.removed(submission, rolled_back=False)]
    groups = (([job for job in jobs if job.status.state is state], Reaped(state)) for state in FINAL_STATES)
    return [entry for group in groups for entry in entries.of_event(*group)]


def _remove_files(
    table: SessionTable, submission: Submission, jobs: Sequence[JobEntry], *, last: bool
) -> None:
    table.files.remove_reaped(submission, jobs, last=last)
    with _files.storing(submission.stem):
        for stem in [submission.stem] if last else [job.stem for job in jobs]:
            _files.remove(table.outcome_link(stem))


def _reap_without_room(
    table: SessionTable, submission: Submission, jobs: Sequence[JobEntry], *, last: bool
) -> None:
    """On a full disk, or over quota. Removing the files may not be enough, so the entries are stored as names."""
    journal = Journal(f"{table.session.folder}/log")
    parts = [jobs] if last else batches(jobs, _JOBS_IN_A_NAME)
    lines = [encode(entry) for part in parts for entry in _reaping(submission, part, last=last)]
    try:
        journal.add_as_names(lines)
    except OutOfResourceException as error:
        if getattr(error.__cause__, "errno", None) not in (errno.ENOSPC, errno.EDQUOT):
            raise  # nothing is removed from a session that cannot be changed
        _remove_files(table, submission, jobs, last=last)
        journal.add_as_names(lines)
    table.refresh()
    _remove_files(table, submission, jobs, last=last)
    with contextlib.suppress(OutOfResourceException):  # the key of a reaped job counts as free anyway
        _release_keys(table, submission, jobs, last=last)


def erase_if_idle(scheduler: Scheduler, session: StoredSession) -> None:
    """Remove a destroyed session's files, unless a job may still need them."""
    if _has_live_jobs(table := _read(scheduler, session)):
        return
    from drmaa2py._store import delivering

    with contextlib.suppress(DrmCommunicationException):  # it is pruned later
        if problems := delivering.unseen(table.submissions.values()):
            log.warning("the files of the destroyed session are kept for its results: %s", problems[0])
            return
        scheduler.host.remove([session.job_folder])
        with _files.storing(session.folder):
            _files.remove(session.folder)


def _read(scheduler: Scheduler, session: StoredSession) -> SessionTable:
    table = SessionTable(scheduler, session)
    if session.kind == "job":
        table.refresh()
    return table


def _has_live_jobs(table: SessionTable) -> bool:
    """True unless the contrary is known."""
    if not (table.live or table.pending):
        return False
    try:
        clusters.check_table(table)
        reports = (
            table.scheduler.backend.query([native.handle for native in table.live]) if table.live else []
        )
        clusters.learn(table, reports)
        if _may_be_elsewhere(table):
            return True
    except Drmaa2Exception:
        return True
    live = (report for report in reports if not has_ended(report))
    matches = (match(report, native) for report in live for native in table.by_id.get(report.job_id, ()))
    return any(each is not Match.ANOTHER for each in matches)


def _may_be_elsewhere(table: SessionTable) -> bool:
    if any(map(clusters.doubt, table.pending.values())):
        return True
    jobs = [job for job in table.live_jobs() if clusters.doubt(job.submission)]
    table.apply(table.files.read_records(jobs))
    return not all(outcome.has_ended_by_record(job.status.record, job.template) for job in jobs)


def prune(scheduler: Scheduler, state_dir: str) -> None:
    """Once a day, remove this scheduler's destroyed sessions, and its old nameless ones that hold no output."""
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
                _prune_one(scheduler, session)
    except (Drmaa2Exception, OSError) as error:
        log.info("could not prune %s: %s", state_dir, error)


def _prune_one(scheduler: Scheduler, session: StoredSession) -> None:
    idle = time.time() - _last_written(session)
    if session.exists() and session.generated and session.kind == "job" and idle > _KEEP_GENERATED:
        if _has_output(scheduler, session):
            os.utime(f"{session.folder}/session.json")  # so that it is not searched again each day
            return
        table, note = _read(scheduler, session), f"{session.folder}/log/over"
        if _has_live_jobs(table):
            return
        if table.live and not os.path.exists(note):  # nobody saw its jobs end, so the days count from now
            _files.write(note, b"")
            return
        session.unlink()
    if idle > 60 and not _has_a_name(session):  # a session that is being created has no name yet, either
        erase_if_idle(scheduler, session)


def _has_output(scheduler: Scheduler, session: StoredSession) -> bool:
    """Whether a default stream of any job, attempt or step holds anything. True unless the contrary is known."""
    streams = ["-name", "*.out", "-o", "-name", "*.err", "-o", "-name", "*.attempt*"]
    streams += ["-o", "-name", "*.work.tar", "-o", "-path", "*.transfer/*.log"]  # not yet put in place
    find = ["/bin/sh", "-c", '[ ! -e "$1" ] || exec find -H "$@"', "sh", session.job_folder]
    found = scheduler.host.run([*find, "-type", "f", "(", *streams, ")", "-size", "+0c"])
    return bool(found.status or found.stdout)


def _has_a_name(session: StoredSession) -> bool:
    """Any name will do: the one in its header may be damaged, or the user may have renamed the link."""
    folder = f"{session.state_dir}/sessions"
    return session.exists() or any(
        _files.read_claim(f"{folder}/{name}") == session.id for name in _files.names_in(folder)
    )


def _last_written(session: StoredSession) -> float:
    with os.scandir(f"{session.folder}/log") as entries:
        return max(
            [os.stat(f"{session.folder}/session.json").st_mtime, *(e.stat().st_mtime for e in entries)]
        )
