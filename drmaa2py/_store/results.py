"""Making what a job wrote visible here, before anyone learns that it has ended.

A shared file system remembers for up to a minute that a name was missing. So a program that looks for a result,
runs a job to make it and looks again would still not find it.
"""

import contextlib
import itertools
import math
import os
import re
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from drmaa2py import _files
from drmaa2py._files.caches import Caching, caching, revalidate, revalidate_name
from drmaa2py._jobs import places
from drmaa2py._jobs.info import job_places
from drmaa2py._jobs.rows import JobEntry, Submission
from drmaa2py._jobs.table import JobTable
from drmaa2py._store.journal import Entry

# A working directory may be a whole home folder.
_MOST_FOLDERS, _MOST_NAMES, _MOST_ARGUMENTS = 200, 5000, 20
CACHED_SECONDS = 600
"""Far longer than a file system caches, so that clocks may differ."""
_NO_RESULTS = r"\.|[0-9a-f]{18}$"
"""Hidden folders, and those of sessions, which are named by their ids."""
_refreshed_at: dict[str, float] = {}


def refresh(jobs: Sequence[JobEntry]) -> None:
    """For jobs whose outcomes are about to be applied. Those that a poll finds ended together share the work."""
    if jobs := list(filter(_may_be_cached, jobs)):
        _refresh(jobs, max(job.status.record_read_at if job.status.record else math.inf for job in jobs))


def refreshing(table: JobTable, entries: Iterable[tuple[Entry, str]]) -> Iterator[tuple[Entry, str]]:
    """A journal's entries. Recent outcomes come last, when their jobs are known and have been refreshed."""
    recent, since = [], time.time() - CACHED_SECONDS
    for entry, line in entries:
        if entry["op"] == "ended" and isinstance(entry.get("at"), int) and entry["at"] > since:
            recent.append((entry, line))
        else:
            yield entry, line
    named = ((table.submissions.get(entry["token"]), entry.get("n")) for entry, _ in recent)
    jobs = (submission.job(n) for submission, n in named if submission and isinstance(n, int))
    _refresh([job for job in jobs if job and _may_be_cached(job) and not job.status.finished], math.inf)
    yield from recent


def _may_be_cached(job: JobEntry) -> bool:
    """A job without a record ran on this machine, and a remote one shares no files with it."""
    return job.native.has_record and not job.table.scheduler.host.is_remote


def _refresh(jobs: Sequence[JobEntry], ended_by: float) -> None:
    if len(_refreshed_at) > _MOST_NAMES:
        _refreshed_at.clear()
    varying = {each for each in {job.submission for job in jobs} if _varies(each)}
    distinct = {job if job.submission in varying else job.submission: job for job in jobs}
    for path in dict.fromkeys(path for job in distinct.values() for path in _named_paths(job)):
        if _refreshed_at.get(path, -math.inf) < ended_by:
            _refreshed_at[path] = time.monotonic()
            with contextlib.suppress(OSError):
                _refresh_path(path)


def _varies(submission: Submission) -> bool:
    """Whether its tasks may name different paths."""
    intent = submission.intent
    return len(intent.templates) > 1 or places.has_placeholder(
        f"{intent.templates}{intent.site_fields}{intent.directory}"
    )


def _named_paths(job: JobEntry) -> Iterator[str]:
    """Its directory, its streams, where it stages out to, and the arguments that look like paths."""
    template, intent, where = job.template, job.submission.intent, job_places(job)
    yield where.directory
    yield from (path for path in (where.output, where.error) if not path.startswith(job.table.job_folder))
    words = (word.rpartition("=")[2] for word in template.args or () if "/" in word and " " not in word)
    named = [places.anchored(word) for word in itertools.islice(words, _MOST_ARGUMENTS)]
    named += [places.anchored(path, intent.directory) for path in (template.stage_out_files or {}).values()]
    yield from (job.filled(where._replace(output=path)).output for path in named)


def _refresh_path(path: str) -> None:
    revalidate_name(path := os.path.normpath(path))
    if caching(os.stat(path).st_dev) is Caching.NONE:
        return
    if os.path.isfile(path):
        _files.modified(path)
    else:
        _refresh_folders(path)


def _refresh_folders(top: str) -> None:
    """The nearest first, since a change shows in no folder above its own."""
    waiting, names_left = deque([top]), _MOST_NAMES
    for _ in range(_MOST_FOLDERS):
        if not waiting:
            return
        revalidate(folder := waiting.popleft())
        with contextlib.suppress(OSError), os.scandir(folder) as listing:
            entries = list(itertools.islice(listing, names_left // 2))
            names_left -= len(entries)
            if time.time() - os.stat(folder).st_mtime < CACHED_SECONDS:
                revalidate(folder, [entry.name for entry in entries])
            waiting += [
                entry.path for entry in entries if entry.is_dir() and not re.match(_NO_RESULTS, entry.name)
            ]
