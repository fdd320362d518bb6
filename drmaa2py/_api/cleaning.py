"""What sessions take on disk, and freeing what their old jobs take."""

import os
import re
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta, timezone
from typing import NamedTuple

from drmaa2py._api import manager, stored_jobs
from drmaa2py._api.public_errors import public_call
from drmaa2py._jobs import dependencies
from drmaa2py._jobs.rows import Submission
from drmaa2py._model.errors import Drmaa2Exception
from drmaa2py._poll import late_evidence
from drmaa2py._site.config import load_config
from drmaa2py._site.this_host import ThisHost
from drmaa2py._store import cleanup, clusters
from drmaa2py._store.session_table import SessionTable
from drmaa2py.backend import Host

_TOKEN = re.compile(r"\./(?:outcomes/)?[0-9]+/(?:d2p)?([0-9a-f]{18})[^/]*")
"""Matches the start of each path that is one submission's, within the job folder or the session's folder."""
_DU = 'if cd "$1" 2>/dev/null; then command -p du -ak .; fi'
_DAY = 86400

Sizes = dict[str, int]
"""The KiB that each file takes, by its path from a folder. A folder's figure includes what is in it."""


class SessionSize(NamedTuple):
    """How large a session is."""

    created: datetime
    jobs: int
    files: int | None
    """Files, links and folders, as a quota counts them. None if they are on another host."""
    size: int | None
    """The KiB that those take."""


class Cleaned(NamedTuple):
    """What `clean_sessions` has removed of one session, or would."""

    session_name: str
    jobs: int = 0
    files: int = 0
    size: int = 0
    """In KiB."""
    kept_keys: int = 0
    """How many old jobs have stayed for the sake of their keys."""
    problem: str | None = None
    """Why it could not be cleaned."""


@public_call
def session_size(session_name: str) -> SessionSize:
    """It asks no scheduler, and connects to no other host."""
    table = stored_jobs.read_table(session_name, load_config())
    created = datetime.fromtimestamp(_time_of(table.session.id), timezone.utc)
    if table.scheduler.host.is_remote:
        return SessionSize(created, len(table.jobs()), None, None)
    return SessionSize(created, len(table.jobs()), *_totals(_all_sizes(table)))


def _time_of(token: str) -> int:
    return int(token[:8], 16)


def _sizes(host: Host, folder: str) -> Sizes:
    rows = re.findall(r"^([0-9]+)\s+(\..*)$", host.run(["/bin/sh", "-c", _DU, "sh", folder]).stdout, re.M)
    return {path: int(kib) for kib, path in rows}


def _all_sizes(table: SessionTable) -> tuple[Sizes, Sizes]:
    return _sizes(table.scheduler.host, table.job_folder), _sizes(ThisHost(), table.session.folder)


def _totals(folders: Sequence[Sizes]) -> tuple[int, int]:
    return sum(map(len, folders)), sum(sizes.get(".", 0) for sizes in folders)


@public_call
def clean_sessions(
    session_names: Iterable[str], older_than: timedelta, *, keys: bool = False, dry_run: bool = False
) -> list[Cleaned]:
    """Reap the jobs that ended longer ago than that, and remove what reaped jobs have left behind.

    Jobs that were submitted together go together. Those that an unfinished job depends on stay. So do those that
    hold a key, unless `keys` is set or no job with a key is unfinished or newer. An emptied session with no name goes.
    """
    config, wanted = load_config(), list(session_names)
    tables, problems = {}, {}
    for name in dict.fromkeys([*wanted, *manager.get_job_session_names()]):  # any may hold a dependant
        try:
            tables[name] = stored_jobs.read_table(name, config)
        except Drmaa2Exception as error:
            problems[name] = str(error)
    stored_jobs.update([job for name in wanted if name in tables for job in tables[name].live_jobs()])
    before = datetime.now().timestamp() - older_than.total_seconds()
    cleaner = _Cleaner(list(tables.values()), before, keys, dry_run)
    return [
        cleaner.clean(tables[name]) if name in tables else Cleaned(name, problem=problems[name])
        for name in wanted
    ]


class _Cleaner:
    def __init__(self, tables: list[SessionTable], before: float, keys: bool, dry_run: bool) -> None:
        self._before, self._keys, self._dry_run = before, keys, dry_run
        self._long_before = min(before, datetime.now().timestamp() - _DAY)
        waiting = (job.template for table in tables for job in table.live_jobs())
        named = {name for each in waiting for name in dependencies.names(each)}
        found = [[each for table in tables if (each := dependencies.find(name, [table]))] for name in named]
        self._needed = {job.submission for same in found for each in same for job in each.jobs()}
        self._needs_reaped = not all(found)
        """An unfinished job may read the record of one that has been reaped."""

    def clean(self, table: SessionTable) -> Cleaned:
        """A session that is out of reach is a problem only if it has old jobs."""
        old, kept = self._old(table)
        try:
            return Cleaned(table.session.name, _count(old), *self._free(table, old), _count(kept))
        except (Drmaa2Exception, OSError) as error:
            return Cleaned(table.session.name, problem=str(error) if old else None)

    def _free(self, table: SessionTable, old: list[Submission]) -> tuple[int, int]:
        """Returns how many files and KiB that was."""
        clusters.check_unless_down(table.scheduler, table.session)
        sizes = _all_sizes(table)
        table.refresh()  # a submission is in the journal before it has files
        tokens = {each.intent.token for each in old} | self._left_over(table, sizes[0])
        whole = self._is_disposable(table, old) and not any(path.startswith("./files/") for path in sizes[0])
        if self._dry_run:
            return _totals(sizes) if whole else _estimate(sizes, tokens)
        if not (tokens or whole):
            return 0, 0
        _remove(table, old, [path for path in sizes[0] if _token(_TOKEN.fullmatch(path)) in tokens])
        if whole and self._is_disposable(table, []):
            manager.destroy_session(table.session.name)
        (files, size), (files_left, size_left) = _totals(sizes), _totals(_all_sizes(table))
        return max(files - files_left, 0), max(size - size_left, 0)

    def _left_over(self, table: SessionTable, paths: Iterable[str]) -> set[str]:
        """The tokens of old submissions that are gone and still have files.

        The journal forgets in time that one was reaped. Damage would look the same, so a script or a stream then
        keeps its files. The claims of one that was rolled back stay for a day, to keep a late job from running.
        """
        endings: dict[str, set[str]] = {}
        for path in () if self._needs_reaped else paths:
            if (token := _token(_TOKEN.match(path))) and token not in table.submissions:
                endings.setdefault(token, set()).add(os.path.splitext(path)[1])
        return {
            token
            for token, found in endings.items()
            if _time_of(token) < (self._before if table.removed.get(token) is False else self._long_before)
            and (token in table.removed or found.isdisjoint((".sh", ".out", ".err")))
        }

    def _old(self, table: SessionTable) -> tuple[list[Submission], list[Submission]]:
        """Those that go, and those that stay only since a pipeline that is run again would repeat their work."""
        submissions = list(table.submissions.values())
        old = [each for each in submissions if self._is_old(each) and each not in self._needed]
        old = _less_shared_jobs_in_use(old)
        if self._keys or not any(any(each.intent.keys or ()) for each in set(submissions) - set(old)):
            return old, []
        holders = {each for each in old if any(job.key and not job.replacement() for job in each.jobs())}
        free = _less_shared_jobs_in_use([each for each in old if each not in holders])
        return free, [each for each in old if each in holders]

    def _is_old(self, submission: Submission) -> bool:
        jobs = (job for job in submission.jobs() if not job.status.reaped)
        is_settled = submission.intent.token not in submission.table.pending
        return is_settled and all(stored_jobs.ended_at(job) < self._before for job in jobs)

    def _is_disposable(self, table: SessionTable, old: Sequence[Submission]) -> bool:
        """It has no name, nothing would be left in it, and no program can be about to use it."""
        session = table.session
        if not session.generated or len(old) < len(table.submissions):
            return False
        return _time_of(session.id) < self._long_before


def _less_shared_jobs_in_use(going: Sequence[Submission]) -> list[Submission]:
    """Shared jobs hold the records of their commands."""
    allowed = {None, *going}
    return [each for each in going if each.commands in allowed]


def _remove(table: SessionTable, old: Sequence[Submission], leftovers: Sequence[str]) -> None:
    for submission in old:
        if jobs := [job for job in submission.jobs() if not job.status.reaped]:
            late_evidence.settle(jobs)
            cleanup.reap(jobs)
    table.scheduler.host.remove([os.path.join(table.job_folder, path[2:]) for path in leftovers])
    table.close()
    table.compact(force=True)


def _estimate(folders: Sequence[Sizes], tokens: set[str]) -> tuple[int, int]:
    """It leaves out what the journal and the keys will give back."""
    listed = (item for sizes in folders for item in sizes.items())
    paths = [(path, kib) for path, kib in listed if _token(_TOKEN.match(path)) in tokens]
    return len(paths), sum(kib for path, kib in paths if _TOKEN.fullmatch(path))


def _token(match: re.Match[str] | None) -> str | None:
    return match[1] if match else None


def _count(submissions: Iterable[Submission]) -> int:
    return sum(each.accepted - each.reaped for each in submissions if not each.intent.packs)
