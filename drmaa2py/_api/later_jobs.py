"""Where the text of a job that noted no end stops, by the records of the jobs that used its file afterwards."""

import math
from collections.abc import Iterator

from drmaa2py._jobs import dependencies, info, places
from drmaa2py._jobs.rows import JobEntry
from drmaa2py._jobs.spans import parse_spans
from drmaa2py._store.job_folder import JobFolder

_MOST_RECORDS = 20
_LAST_WORDS = 60
"""A scheduler may date the end from its first signal, and the job may write for so many seconds more."""


def first_offset(job: JobEntry, path: str) -> int | None:
    """None if no job of the session is known to have opened the file since this one ended."""
    sharing = {other: streams for other in _candidates(job) if (streams := _streams_to(other, path))}
    ended = _ended_by(job)
    later = sorted(
        (other for other in sharing if _begun_from(other) >= ended or _waited_for(other, job)),
        key=_begun_from,
    )
    later = later[:_MOST_RECORDS]
    starts = [
        span.start
        for other, record in zip(later, JobFolder(job.table.scheduler).records(later), strict=True)
        if record and b"# streams " in record  # release 0.1.0 noted no sizes
        for span in parse_spans(record, path, sharing[other])
        if span.path == path
    ]
    return min(starts, default=None)


def _candidates(job: JobEntry) -> Iterator[JobEntry]:
    """Where each task has its own files, only the same index can have used them."""
    where = places.places(job.template, job.submission.intent.directory)
    is_apart = places.varies(where.output) and places.varies(where.error)
    for other in job.table.jobs():
        if other is not job and not other.is_external and (other.index == job.index or not is_apart):
            yield other


def _streams_to(job: JobEntry, path: str) -> list[str]:
    where = info.job_places(job)
    return [stream for stream in ("output", "error") if getattr(where, stream) == path]


def _ended_by(job: JobEntry) -> float:
    """Never too early, which would cut off its own text. The time when its end was seen is rounded."""
    seen: float = job.status.parsed_summary().get("at", math.inf) + 0.5
    finish = info.job_info(job).finish_time
    return min(seen, finish.timestamp() + _LAST_WORDS) if finish else seen


def _waited_for(other: JobEntry, job: JobEntry) -> bool:
    return job.job_id in dependencies.names(other.template)


def _begun_from(job: JobEntry) -> float:
    dispatch = info.job_info(job).dispatch_time
    return max(job.submission.intent.at, dispatch.timestamp() if dispatch else 0)
