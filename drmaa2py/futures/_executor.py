"""Turning calls into jobs."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from typing import Any, ParamSpec, TypeVar

import drmaa2py
from drmaa2py import InvalidArgumentException, Job, JobState, JobTemplate
from drmaa2py.futures import _worker
from drmaa2py.futures._batch import Batch, Call, Chunks
from drmaa2py.futures._collector import Collector
from drmaa2py.futures._future import CallFuture
from drmaa2py.tools import open_worker_session, worker_template

P = ParamSpec("P")
T = TypeVar("T")
_MOST_JOBS = 1_000_000


class JobExecutor(Executor):
    """Runs each call as a job with the resources of `template`, in this Python and with this `sys.path`.

    With a `session_name` the session is opened if it exists, and `map` takes a key. A forked child can
    submit calls of its own; those that were unfinished at the fork raise there, and go on in the parent.
    """

    def __init__(
        self,
        template: JobTemplate | None = None,
        *,
        contact: str | None = None,
        session_name: str | None = None,
    ) -> None:
        self._template = worker_template(template, "python-call")
        self._named = session_name is not None
        self._session = open_worker_session(session_name, contact)
        self._collector = Collector(self._session)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> CallFuture[T]:
        """Submit one job. The future's `job` attribute is its `Job`."""
        with self._collector.accepting():
            batch = Batch(self._session.get_files_folder())
            return self._start(batch, fn, {1: [(args, kwargs)]}, {}, single=True)[0]

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        key: str | None = None,
        reuse_results: bool = False,
    ) -> Iterator[T]:
        """Submit one array, with a job for every `chunksize` calls, and give the results in order.

        With the `key` of an earlier map in the session, chunks that are done, queued or running are picked up,
        and only the others are submitted. If one of those had other arguments, or a function of another name or
        code, it raises, unless `reuse_results` says that they count all the same.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        self._check_map(chunksize, key)
        chunks = _chunks(zip(*iterables, strict=False), chunksize)
        with self._collector.accepting():
            shape = f"{sum(map(len, chunks.values()))}-by-{chunksize}"
            batch, earlier = Batch(self._session.get_files_folder(), key, shape), {}
            if key is not None:
                batch.identify(fn, chunks)
                earlier = self._earlier_jobs(batch, chunks, reuse_results)
            futures = self._start(batch, fn, chunks, earlier, single=False) if chunks else []
        return _results(futures[::-1], deadline, self._collector)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls. Without `wait` the interpreter may exit, and the jobs go on without it."""
        self._collector.close(cancel=cancel_futures)
        if wait:
            self._collector.wait()

    def _check_map(self, chunksize: int, key: str | None) -> None:
        if not isinstance(chunksize, int) or chunksize < 1:
            raise InvalidArgumentException(f"chunksize: must be a whole number from 1 up, got {chunksize!r}")
        if not isinstance(key, str | None):
            raise InvalidArgumentException(f"key: expected text, got {key!r}")
        if key is not None and not self._named:
            raise InvalidArgumentException("key: give the executor a session_name, for a rerun to look in")

    def _start(
        self, batch: Batch, fn: Callable[..., Any], chunks: Chunks, jobs: dict[int, Job], *, single: bool
    ) -> list[CallFuture[Any]]:
        """`jobs` has those of an earlier run."""
        failures: dict[int, Exception] = {}
        try:
            if len(jobs) < len(chunks):
                failures = batch.write(fn, chunks)
                missing = [n for n in chunks if n not in jobs and n not in failures]
                jobs.update(zip(missing, self._run(batch, missing), strict=True))
        finally:
            if not jobs:
                batch.discard()
        futures = {n: CallFuture[Any](batch, n, jobs.get(n), single=single) for n in chunks}
        for n in failures.keys() - jobs.keys():
            futures[n].set_exception(failures[n])
        self._collector.follow(batch, futures.values())
        return list(futures.values())

    def _run(self, batch: Batch, numbers: list[int]) -> list[Job]:
        if batch.key is None and len(numbers) > 1 and numbers[-1] == len(numbers):
            template = batch.template(self._template, drmaa2py.PARAMETRIC_INDEX)
            return self._session.run_bulk_jobs(template, 1, len(numbers), wait_for_room=True).jobs
        return self._session.run_jobs(
            [batch.template(self._template, n) for n in numbers],
            keys=None if batch.key is None else [_chunk_key(batch, n) for n in numbers],
            retry_failed=True,
            wait_for_room=True,
        )

    def _earlier_jobs(self, batch: Batch, numbers: Iterable[int], reuse_results: bool) -> dict[int, Job]:
        """The earlier jobs that have given a result or still may."""
        found = {n: job for n in numbers if (job := self._session.find_job(_chunk_key(batch, n)))}
        if found and batch.folder not in (found[min(found)].job_template.args or ()):
            raise InvalidArgumentException(
                f"key: {batch.key!r} belongs to a map with another number of calls or another chunksize"
            )
        # The earlier run may have died between cancelling a future and ending its job.
        self._session.terminate_all(job for n, job in found.items() if batch.claimed(n) == _worker.CANCELLED)
        for n, job in list(found.items()):
            if job.get_state()[0] in (JobState.FAILED, JobState.UNDETERMINED):
                batch.unclaim(n)
                del found[n]
            elif not reuse_results and (difference := batch.difference(n, job)):
                raise InvalidArgumentException(
                    f"key: {batch.key!r} belongs to {difference}; "
                    "use a new key, or pass reuse_results=True to take their results"
                )
        return found


def _chunks(arguments: Iterator[tuple[Any, ...]], size: int) -> Chunks:
    chunks: dict[int, list[Call]] = {}
    while chunk := list(itertools.islice(arguments, size)):
        if len(chunks) == _MOST_JOBS:  # the arguments may have no end
            raise InvalidArgumentException(f"one map can submit at most {_MOST_JOBS:,} jobs; raise chunksize")
        chunks[len(chunks) + 1] = [(args, {}) for args in chunk]
    return chunks


def _chunk_key(batch: Batch, n: int) -> str:
    return f"{batch.key}#{n}"


def _results(backwards: list[CallFuture[Any]], deadline: float | None, collector: Collector) -> Iterator[Any]:
    """Like the standard library's: it lets go of what it has given, and cancels the rest when it is closed."""
    try:
        while backwards:
            values = backwards[-1].result(None if deadline is None else deadline - time.monotonic())
            backwards.pop()
            yield from values
    finally:
        collector.cancel(backwards)
