"""`logs`, and copying a job's two streams to ours."""

import argparse
import contextlib
import os
import queue
import re
import select
import sys
import threading
from collections.abc import Sequence
from typing import Literal

from drmaa2py import DrmCommunicationException, Job, JobState, tools
from drmaa2py._cli import formatting, options
from drmaa2py._cli.exits import Failure
from drmaa2py._cli.lookup import JobLookup
from drmaa2py._cli.parser import Arguments, Parser
from drmaa2py._cli.terminal import say

Stream = Literal["output", "error"]


class Copier:
    """A thread for each stream, so that neither waits for the other."""

    def __init__(self, job: Job, streams: Sequence[Stream], lines: int | None = None) -> None:
        self._ends: queue.Queue[Exception | None] = queue.Queue()
        self._job, self._streams, self._running, self._lines = job, streams, len(streams), lines

    def start(self) -> None:
        for stream in self._streams:
            threading.Thread(target=self._copy, args=[stream], daemon=True).start()

    def _copy(self, stream: Stream) -> None:
        try:
            copy(self._job, stream, self._lines, follow=True)
            self._ends.put(None)
        except Exception as error:
            self._ends.put(error)

    def finish(self, timeout: float | None = None) -> bool:
        """Wait until the job has ended and all is copied. Raises at once if a stream fails, as on a closed pipe."""
        while self._running:
            try:
                error = self._ends.get(timeout=timeout)
            except queue.Empty:
                return False
            self._running -= 1
            if error:
                raise error
        return True


def copy(job: Job, stream: Stream, lines: int | None, *, follow: bool) -> None:
    """With `lines`, it begins that many before the end."""
    # Past Python's buffers, whose lock a thread that is blocked here would hold against the exit.
    fd = (sys.stdout if stream == "output" else sys.stderr).fileno()
    for chunk in (
        job.tail_bytes(stream, follow=follow)
        if lines is None
        else tools.tail_bytes(job, stream, lines, follow=follow)
    ):
        rest = memoryview(chunk)
        while rest:
            try:
                rest = rest[os.write(fd, rest) :]
            except BlockingIOError:  # ssh and others leave a shared descriptor non-blocking
                select.select([], [fd], [])


def distinct_streams(job: Job) -> list[Stream]:
    info = job.last_info
    return ["output"] if info.error_path == info.output_path else ["output", "error"]


def logs_options(parser: Parser) -> None:
    options.add_ids(parser)
    parser.add_argument("-f", "--follow", action="store_true", help="go on until the job has ended")
    parser.add_argument(
        "-n", "--tail", type=_line_count, metavar="N", help="only the last N lines of each stream"
    )
    parser.epilog = "Each stream goes to the same one of this command's. Several jobs come one after another."


def _line_count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise argparse.ArgumentTypeError(f"expected a number of lines, got {text!r}")
    return int(text)


def logs(arguments: Arguments) -> None:
    with JobLookup(arguments.contact, arguments.session) as lookup:
        jobs = [job for wanted in arguments.ids for job in lookup.jobs(wanted)]
        for job in jobs:
            if job.session_name is None:
                raise Failure(f"job {job.job_id} is in none of your sessions, so its streams are unknown")
        for job in jobs:
            if len(jobs) > 1:
                say(f"job {job.job_id} ({job.key or job.last_info.job_name}):")
            if arguments.follow:
                copier = Copier(job, distinct_streams(job), arguments.tail)
                copier.start()
                copier.finish()
            else:
                for stream in distinct_streams(job):
                    copy(job, stream, arguments.tail, follow=False)
            _say_if_it_never_ran(job)


def _say_if_it_never_ran(job: Job) -> None:
    """Its empty streams would look like lost output."""
    with contextlib.suppress(DrmCommunicationException):
        info = job.last_info if job.last_info.dispatch_time else job.get_info()
        if info.job_state is JobState.FAILED and not info.dispatch_time:
            say(f"job {job.job_id} ({job.key or info.job_name}) never ran, {formatting.end_reason(info)}")
