"""Reading a job's output."""

import codecs
import contextlib
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from drmaa2py._backoff import attempts, pauses
from drmaa2py._jobs import info
from drmaa2py._jobs.rows import JobEntry
from drmaa2py._model.errors import (
    DrmCommunicationException,
    InvalidArgumentException,
    TimeoutException,
    UnsupportedOperationException,
)
from drmaa2py._poll import wait
from drmaa2py._poll.poller import poller_for
from drmaa2py.backend import Host

_CHUNK = 1 << 20


def _path(job: JobEntry, stream: Literal["output", "error"]) -> str:
    if job.is_external:
        raise UnsupportedOperationException("the streams of a job from outside the open sessions are unknown")
    return str(getattr(info.job_places(job), stream))


def read(job: JobEntry, stream: Literal["output", "error"]) -> str:
    """Empty for a job that has not opened its streams."""
    return read_file(job.table.scheduler.host, _path(job, stream), lambda: is_late(job))


def read_file(host: Host, path: str, is_late: Callable[[], bool]) -> str:
    with _readable(path):
        for _ in attempts(0.1, 2):
            if (data := host.read([path])[0]) is not None or not is_late():
                break
    return (data or b"").decode(errors="replace")


def is_late(job: JobEntry) -> bool:
    """A command that has just ended has opened its streams, but a shared file system may not show them yet."""
    ended = job.status.parsed_summary()
    if "exit_status" not in ended.get("info", ()) or not job.native.has_record:
        return False
    return bool(abs(time.time() - ended.get("at", 0)) < job.table.scheduler.settings.grace_period / 4)


@contextlib.contextmanager
def _readable(path: str) -> Iterator[None]:
    try:
        yield
    except (IsADirectoryError, PermissionError) as error:
        raise InvalidArgumentException(f"cannot read {path}: {error.strerror}") from error


def chunks(job: JobEntry, stream: Literal["output", "error"], follow: bool) -> Iterator[bytes]:
    def is_over() -> bool:
        return not follow or job.status.finished

    def pause(seconds: float) -> None:
        with contextlib.suppress(TimeoutException):
            wait.for_any([job], wait.ended, seconds)

    path = _path(job, stream)
    with poller_for(job.table.scheduler).using([job]):
        yield from follow_file(job.table.scheduler.host, path, is_over, pause, lambda: is_late(job))


def lines(pieces: Iterable[bytes]) -> Iterator[str]:
    """In constant memory: a line longer than a mebibyte comes in pieces."""
    decoder, rest = codecs.getincrementaldecoder("utf-8")("replace"), ""
    for chunk in pieces:
        *whole, rest = (rest + decoder.decode(chunk)).split("\n")
        yield from (f"{line}\n" for line in whole)
        if len(rest) >= _CHUNK:
            yield rest
            rest = ""
    if rest := rest + decoder.decode(b"", final=True):
        yield rest


def follow_file(
    host: Host,
    path: str,
    is_over: Callable[[], bool],
    pause: Callable[[float], None],
    is_late: Callable[[], bool],
) -> Iterator[bytes]:
    """Like a wait, it lasts through an outage, unless there was nothing to wait for when it began."""
    offset, lengths, patient = 0, pauses(0.015, 0.5, 1.5), not is_over()
    with _readable(path):
        while True:
            over = is_over()  # known before the read, so that nothing is missed
            try:
                found = host.read_from(path, offset, _CHUNK)
            except DrmCommunicationException:
                if not patient:
                    raise
                time.sleep(0.5)
                continue
            data, size = found or (b"", offset)
            if data:
                offset, lengths = offset + len(data), pauses(0.015, 0.5, 1.5)
                yield data
            elif size < offset:  # the file was truncated
                offset = 0
            elif not over:
                pause(next(lengths))
            elif found is None and is_late():
                time.sleep(0.5)
            else:
                return
