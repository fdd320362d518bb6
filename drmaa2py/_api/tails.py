"""Reading the end of a job's stream, however long the stream is."""

import re
from collections.abc import Iterator

from drmaa2py._api import streams
from drmaa2py._api.job import Job
from drmaa2py._api.public_errors import public_call
from drmaa2py._api.streams import Stream
from drmaa2py._jobs.rows import JobEntry

_FIRST_READ, _LONGEST_READ = 1 << 12, 1 << 20


@public_call
def tail_bytes(job: Job, stream: Stream, lines: int, *, follow: bool = False) -> Iterator[bytes]:
    """Like `Job.tail_bytes`, but it begins that many lines before the stream's present end."""
    entry = job._usable_entry()
    return streams.chunks(entry, stream, follow, _start_of_last(entry, stream, lines))


@public_call
def last_error_line(job: Job) -> str:
    """The last line of its standard error that is not blank, or the end of that line if it is very long."""
    _, end = next(_backwards(job._entry, "error"), (0, b""))
    return re.split("[\r\n]", end.decode(errors="replace").strip())[-1].strip()


def _start_of_last(job: JobEntry, stream: Stream, lines: int) -> int | None:
    """None if it has no more than that."""
    for count, (start, data) in enumerate(_backwards(job, stream)):
        if not lines:
            return start + len(data)
        pieces = (data if count else data.removesuffix(b"\n")).rsplit(b"\n", lines)
        if len(pieces) > lines:
            return start + len(pieces[0]) + 1
        lines -= len(pieces) - 1
    return None


def _backwards(job: JobEntry, stream: Stream) -> Iterator[tuple[int, bytes]]:
    """Pieces of the last attempt's own text with their offsets, the last first."""
    host, length = job.table.scheduler.host, _FIRST_READ
    for span in streams.StreamFile.of_job(job, stream).spans()[-1:]:
        with streams._readable(span.path):
            _, size = host.read_from(span.path, 0, 0) or (b"", 0)
            end = size if span.stop is None else min(span.stop, size)
            first = span.start if span.start <= size else 0  # or the command has begun the file anew
            while end > first:
                start = max(end - length, first)
                yield start, (host.read_from(span.path, start, end - start) or (b"", 0))[0]
                end, length = start, min(length * 8, _LONGEST_READ)
