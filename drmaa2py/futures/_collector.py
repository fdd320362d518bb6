"""Following an executor's futures: reading their results, ending cancelled jobs, and removing files."""

import contextlib
import functools
import logging
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from drmaa2py import (
    Drmaa2Exception,
    DrmCommunicationException,
    InvalidSessionException,
    Job,
    JobInfo,
    JobSession,
    JobState,
)
from drmaa2py.futures._batch import Batch
from drmaa2py.futures._future import CallFuture

log = logging.getLogger("drmaa2py")
_OUTAGE_PAUSE = 2
_WAITING = (None, JobState.QUEUED, JobState.QUEUED_HELD)


class Collector:
    """Two threads, however many jobs: a slow result must not delay a cancel, nor a slow cancel a result."""

    def __init__(self, session: JobSession) -> None:
        self._session = session
        self.is_closing = False
        self._reset()
        _collectors().add(self)

    def _reset(self) -> None:
        self._submitting = threading.RLock()
        self._lock = threading.RLock()  # a `map` that is garbage-collected cancels from any thread
        self._unfinished: dict[CallFuture[Any], Future[JobInfo]] = {}
        self._cancelled: list[Job] = []
        self._cancels_in_progress = 0
        self._postponed: list[tuple[CallFuture[Any], Future[JobInfo]]] = []
        self._results = ThreadPoolExecutor(1, "drmaa2py-results")
        self._cleanup = ThreadPoolExecutor(1, "drmaa2py-cleanup")
        self._closed = threading.Event()

    def after_fork(self) -> None:
        """The child has none of the threads. It starts afresh, and leaves the unfinished calls to its parent."""
        inherited = self._unfinished
        self._reset()
        for future in inherited:
            future._leave_to_parent()

    @contextlib.contextmanager
    def accepting(self) -> Iterator[None]:
        """Around a submission, which `close` waits for."""
        with self._submitting:
            if self.is_closing:
                raise InvalidSessionException("cannot schedule new futures after shutdown")
            yield

    def follow(self, futures: Iterable[CallFuture[Any]]) -> None:
        ends = {future: future.job.as_future() for future in futures if future.job and not future.done()}
        with self._lock:
            self._unfinished.update(ends)
            for future in ends:
                future._batch.unfinished += 1
        for future, ended in ends.items():
            future.add_done_callback(functools.partial(self._future_done, future))
            ended.add_done_callback(functools.partial(self._job_ended, future))

    def close(self, *, cancel: bool) -> None:
        """Take no more calls, and close the session once every future is done."""
        with self._submitting, self._lock:
            self.is_closing = True
            unfinished = list(self._unfinished)
        self.cancel(unfinished[::-1] if cancel else [])

    def cancel(self, futures: Iterable[CallFuture[Any]]) -> None:
        """Cancel those that have not started, and end their jobs in one command."""
        with self._lock:
            self._cancels_in_progress += 1
        try:
            for future in futures:
                future.cancel()
        finally:
            with self._lock:
                self._cancels_in_progress -= 1
            _send(self._cleanup, self._clean_up)

    def wait(self) -> None:
        self._closed.wait()
        self._results.shutdown()  # the last future's callbacks may still be running

    def _job_ended(self, future: CallFuture[Any], ended: Future[JobInfo]) -> None:
        _send(self._results, self._settle, future, ended)

    def _settle(self, future: CallFuture[Any], ended: Future[JobInfo]) -> None:
        if future.done():
            return
        batch, was_fit = future._batch, future._batch.unfit is None
        try:
            future._take_outcome(ended.result())
        except DrmCommunicationException:
            self._postpone(future, ended)
        except Exception as error:
            future._fail(error)
        if was_fit and batch.unfit and not batch.has_run:
            self._give_up(batch, batch.unfit)

    def _postpone(self, future: CallFuture[Any], ended: Future[JobInfo]) -> None:
        """Its result is beyond a connection that is down. The timer does not keep the interpreter from exiting."""
        with self._lock:
            self._postponed.append((future, ended))
            if len(self._postponed) == 1:
                timer = threading.Timer(_OUTAGE_PAUSE, self._try_again)
                timer.name, timer.daemon = "drmaa2py-results-later", True
                timer.start()

    def _try_again(self) -> None:
        with self._lock:
            postponed, self._postponed = self._postponed, []
        for future, ended in postponed:
            self._job_ended(future, ended)

    def _give_up(self, batch: Batch, error: Exception) -> None:
        """The Python cannot run the function, so the calls that still wait get the same error, and do not start."""
        with self._lock:
            own = {each: each.job for each in self._unfinished if each._batch is batch and each.job}
            waiting = {each: job for each, job in own.items() if job.last_info.job_state in _WAITING}
            self._cancelled += waiting.values()
        _send(self._cleanup, self._clean_up)
        for future in waiting:
            future._fail(error)

    def _future_done(self, future: CallFuture[Any], _: object) -> None:
        with self._lock:
            ended = self._unfinished.pop(future)
            if future.cancelled() and future.job:
                self._cancelled.append(future.job)
            if future.job:
                future._batch.forget(future._n, future.job)
            future._batch.unfinished -= 1
            if not future._batch.unfinished:
                _send(self._cleanup, future._batch.discard)
            if (future.cancelled() or not self._unfinished) and not self._cancels_in_progress:
                _send(self._cleanup, self._clean_up)
        ended.cancel()

    def _clean_up(self) -> None:
        """Cancels that pile up while the scheduler answers go out as one command."""
        with self._lock:
            if self._cancels_in_progress:
                return
            jobs, self._cancelled = self._cancelled, []
            last = self.is_closing and not self._unfinished and not self._closed.is_set()
        try:
            if jobs:
                self._session.terminate_all(jobs)
        except Drmaa2Exception as error:
            log.warning("%d cancelled jobs stay queued, and will exit as they start: %s", len(jobs), error)
        finally:
            if last:
                self._close_session()

    def _close_session(self) -> None:
        try:
            with contextlib.suppress(Drmaa2Exception):  # it may have been destroyed, or closed before a fork
                self._session.close()
        finally:
            self._results.shutdown(wait=False)
            self._cleanup.shutdown(wait=False)
            self._closed.set()


@functools.cache
def _collectors() -> "weakref.WeakSet[Collector]":
    collectors: weakref.WeakSet[Collector] = weakref.WeakSet()

    def after_fork() -> None:
        for collector in list(collectors):
            collector.after_fork()

    os.register_at_fork(after_in_child=after_fork)
    return collectors


def _send(pool: ThreadPoolExecutor, function: Callable[..., object], *args: Any) -> None:
    try:
        pool.submit(function, *args)
    except RuntimeError:  # the pool has shut down, as all do before `atexit` handlers run
        function(*args)
