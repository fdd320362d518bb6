"""Reading a job's output: all of it, and no other job's."""

import codecs
import contextlib
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Literal, NamedTuple

from drmaa2py._api import later_jobs
from drmaa2py._backoff import LongWait, pauses
from drmaa2py._jobs import info, places
from drmaa2py._jobs.record import parse_record
from drmaa2py._jobs.rows import JobEntry
from drmaa2py._jobs.spans import MACHINE, Span, joined, parse_spans
from drmaa2py._model.errors import (
    DrmCommunicationException,
    InvalidArgumentException,
    InvalidStateException,
    TimeoutException,
    UnsupportedOperationException,
)
from drmaa2py._poll import wait
from drmaa2py._poll.poller import poller_for
from drmaa2py._store.job_folder import JobFolder

Stream = Literal["output", "error"]
Pause = Callable[[float], None]
"""Waits for so many seconds, or until the job has ended."""

_CHUNK = 1 << 20


def read(job: JobEntry, stream: Stream) -> str:
    """Empty for a job that has not opened its streams."""
    return StreamFile.of_job(job, stream).read()


def chunks(job: JobEntry, stream: Stream, follow: bool, start: int | None = None) -> Iterator[bytes]:
    """From the beginning of the job's own text, or from the file's offset `start`."""

    def pause(seconds: float) -> None:
        with contextlib.suppress(TimeoutException):
            wait.for_any([job], wait.ended, seconds)

    file = StreamFile.of_job(job, stream)
    with poller_for(job.table.scheduler).using([job]):
        yield from file.chunks(pause if follow else None, start=start)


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


class StreamFile(NamedTuple):
    """The file of one stream, and the records that say how much the job wrote to it."""

    job: JobEntry
    path: str
    streams: tuple[Stream, ...]
    stems: list[str]
    """Of the commands that write to it. Only a step has several."""

    @classmethod
    def of_job(cls, job: JobEntry, stream: Stream) -> "StreamFile":
        if job.is_external:
            raise UnsupportedOperationException(
                "the streams of a job from outside the open sessions are unknown"
            )
        where = info.job_places(job)
        if places.names_machine(job.template):
            where = _places(job, job.path, job.index)
        return cls(job, getattr(where, stream), _sharing(where, stream), [job.path])

    @classmethod
    def of_step(cls, step: JobEntry, stream: Stream) -> list["StreamFile"]:
        """By rank."""
        files: dict[str, StreamFile] = {}
        for stem in map(step.submission.task_path, range(step.submission.intent.count)):
            where = _places(step, stem, None)
            path = getattr(where, stream)
            files.setdefault(path, cls(step, path, _sharing(where, stream), [])).stems.append(stem)
        return list(files.values())

    def read(self) -> str:
        return b"".join(self.chunks(None, limit=sys.maxsize)).decode(errors="replace")

    def chunks(
        self, pause: Pause | None, *, start: int | None = None, limit: int = _CHUNK
    ) -> Iterator[bytes]:
        """With `pause` it follows the job to its end, and like a wait lasts through an outage."""
        reader, lengths = _Reader(self, start, limit), _pauses()
        patient, long_wait = pause and not self.job.status.finished, None
        while True:
            ended = self.job.status.finished  # known before the read, so that nothing is missed
            try:
                has_read = yield from reader.read_on(ended=ended)
            except DrmCommunicationException:
                if not patient:
                    raise
                time.sleep(0.5)
                continue
            lengths = _pauses() if has_read else lengths
            if pause and not ended:
                pause(next(lengths))
            elif ended and reader.is_behind():
                (long_wait := long_wait or LongWait()).note(f"the file system to show all of {reader.path}")
                time.sleep(next(lengths))
            else:
                return

    def spans(self) -> list[Span]:
        """One for each attempt. There is none until the job has begun, since the file may hold another's text."""
        job, is_default = self.job, self.path.startswith(f"{self.stems[0]}.")
        if job.submission.intent.transfers:
            return self._returned_spans()
        if is_default and not job.native.has_record:
            return [Span(self.path)]
        has_begun = job.status.started and not job.native.has_record
        has_begun = (
            has_begun or '"dispatch_time"' in job.status.summary or '"exit_status"' in job.status.summary
        )
        with _readable(f"{self.stems[0]}.rec"):
            scheduler, paths = job.table.scheduler, [f"{stem}.rec" for stem in self.stems]
            records = JobFolder(scheduler).records([job]) if job.native.shared else scheduler.host.read(paths)
        each = [spans for record in records if (spans := parse_spans(record, self.path, self.streams))]
        if not each:
            return [Span(self.path)] if is_default or (has_begun and MACHINE not in self.path) else []
        spans = each[0] if len(each) == 1 else [joined([spans[-1] for spans in each])]
        if is_default:  # only what the job left running can add to it
            spans[-1].stop = None
        elif spans[-1].stop is None and job.status.finished:
            spans[-1].stop = later_jobs.first_offset(job, spans[-1].path)
        return spans

    def _returned_spans(self) -> list[Span]:
        """A job that cannot see the job folder sends each attempt's text to a file of its own there."""
        from drmaa2py._script import transfer
        from drmaa2py._store import receiving

        job, template = self.job, self.job.template
        receiving.follow(job)
        record = parse_record(JobFolder(job.table.scheduler).records([job])[0]) if template.retry else None
        where, at = places.places(template, job.submission.intent.directory), "output" not in self.streams
        attempts = range(1, (record.attempt if record else 1) + 1)
        return [Span(transfer.streams(template, where, job.path, n)[at], size=0) for n in attempts]


class _Reader:
    """A position in a stream. With `retry` it begins in the latest attempt. It goes on through any later ones."""

    def __init__(self, file: StreamFile, start: int | None, limit: int) -> None:
        self._file, self._job, self._limit = file, file.job, limit
        self._spans: list[Span] = []
        self._attempt, self._offset = 0, start
        self._size: int | None = None
        """The file's, at the last look. None if it was missing."""

    @property
    def path(self) -> str:
        return self._spans[-1].path

    def read_on(self, *, ended: bool) -> Generator[bytes, None, bool]:
        """What is there now. Returns whether that was anything."""
        if ended or not self._spans or self._spans[-1].size is not None:  # it may run again
            self._look_at_record()
        has_read = False
        while self._spans:
            data, is_all = self._read_piece(self._spans[self._attempt], ended=ended)
            if data:
                has_read = True
                yield data
            if is_all and self._attempt == len(self._spans) - 1:
                break
            if is_all:
                self._enter_next_attempt()
        return has_read

    def _enter_next_attempt(self) -> None:
        left, entered = self._spans[self._attempt : self._attempt + 2]
        self._attempt += 1
        if left.path != entered.path or (self._offset or 0) <= entered.start:
            self._offset = self._size = None

    def _look_at_record(self) -> bool:
        """Returns whether it has news."""
        before, self._spans = self._spans, max(self._file.spans(), self._spans, key=len)
        if self._job.template.retry and not before:
            self._attempt = max(len(self._spans) - 1, 0)
        return self._spans != before

    def _read_piece(self, span: Span, *, ended: bool) -> tuple[bytes, bool]:
        """Some bytes, and whether they are all that the span has for now."""
        known = span.preceding if self._offset is None else b""
        offset = span.start if self._offset is None else self._offset
        with _readable(span.path):
            found = self._job.table.scheduler.host.read_from(span.path, offset - len(known), self._limit)
        if self._job.template.retry and not ended and self._look_at_record():  # the file may have moved
            return b"", False
        data, size = found or (b"", None)
        # Without a last size from the job, a file that is shorter than it began is not merely late.
        least = offset if ended and span.size is None else self._size or 0
        was_emptied = size is not None and size < least
        self._size = size
        if was_emptied or not known.startswith(data[: len(known)]):
            self._offset = 0
            return b"", False
        data = data[len(known) :][: None if span.stop is None else max(span.stop - offset, 0)]
        self._offset = offset + len(data) if data else self._offset
        return data, not data or offset + len(data) >= (size or 0)

    def is_behind(self) -> bool:
        """Of an ended job: whether a shared file system may yet show more. Raises if the rest is not coming."""
        if not self._spans:
            return False
        span, ended = self._spans[-1], self._job.status.parsed_summary()
        age = abs(time.time() - ended.get("at", 0))
        grace_period = self._job.table.scheduler.settings.grace_period
        if span.size is None:  # all that is known is that a command has opened its streams
            has_run = self._job.native.has_record and "exit_status" in ended["info"]
            return has_run and self._size is None and age < grace_period / 4
        if max(self._size or 0, self._offset or 0, span.start) >= span.size:
            return False
        if age < grace_period:
            return True
        found = "cannot be found here" if self._size is None else f"holds only {self._size}"
        raise InvalidStateException(f"the job left {span.size} bytes in {span.path}, which now {found}")


def _places(job: JobEntry, stem: str, index: int | None) -> places.Places:
    intent = job.submission.intent
    where = places.places(job.template, intent.directory)
    return places.fill(where, home=intent.home, stem=stem, index=index, job_id=job.job_id, machine=MACHINE)


def _sharing(where: places.Places, stream: Stream) -> tuple[Stream, ...]:
    return ("output", "error") if where.output == where.error else (stream,)


def _pauses() -> Iterator[float]:
    return pauses(0.015, 0.5, 1.5)


@contextlib.contextmanager
def _readable(path: str) -> Iterator[None]:
    try:
        yield
    except (IsADirectoryError, PermissionError) as error:
        raise InvalidArgumentException(f"cannot read {path}: {error.strerror}") from error
