"""A future of a job's outcome."""

import contextlib
import functools
import os
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError

from drmaa2py._jobs import info
from drmaa2py._jobs.rows import JobEntry
from drmaa2py._model.errors import InvalidSessionException
from drmaa2py._model.info import JobInfo
from drmaa2py._poll.poller import poller_for
from drmaa2py._poll.work_queue import WorkQueue


@functools.cache
def callback_queue() -> WorkQueue:
    return WorkQueue("futures")


class JobFuture(Future[JobInfo]):
    """A forked child may ask for its result, but runs none of the callbacks that its parent added."""

    def __init__(self, job: JobEntry) -> None:
        super().__init__()
        self._job, self._poller = job, poller_for(job.table.scheduler)
        job.table.listen(job, listener := self._on_change)
        self._poller.add_wait([job.table], 1)
        self._poller.allow_submitting(job.table)
        super().add_done_callback(lambda _: self._let_go(listener))
        self._resolve()

    def add_done_callback(self, fn: Callable[[Future[JobInfo]], object]) -> None:
        owner = os.getpid()
        super().add_done_callback(lambda future: fn(future) if os.getpid() == owner else None)

    def result(self, timeout: float | None = None) -> JobInfo:
        self._follow()
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._follow()
        return super().exception(timeout)

    def _follow(self) -> None:
        """A forked child has none of the threads that were to resolve it."""
        if not self.done():
            self._poller.watch(self._job.table)
            self._on_change(self._job)

    def _on_change(self, job: JobEntry) -> None:
        if job.status.finished or job.table.unusable:
            callback_queue().put(self._resolve)

    def _resolve(self) -> None:
        with contextlib.suppress(InvalidStateError):  # it was cancelled, or is resolved already
            try:
                if why := self._job.table.unusable:
                    raise InvalidSessionException(why)
                if self._job.status.finished:
                    self.set_result(info.job_info(self._job))
            except Exception as error:
                self.set_exception(error)

    def _let_go(self, listener: Callable[[JobEntry], None]) -> None:
        self._job.table.unlisten(self._job, listener)
        self._poller.add_wait([self._job.table], -1)
        if self.cancelled():
            self.set_running_or_notify_cancel()  # only this wakes `concurrent.futures.wait`
