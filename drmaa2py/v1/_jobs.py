"""The jobs that a v1 session knows, and waiting for them. Any thread may call."""

import contextlib
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable
from concurrent.futures import Future

import drmaa2py
from drmaa2py.v1 import _outcomes, errors
from drmaa2py.v1._error_mapping import v1_error
from drmaa2py.v1._lookup import JobLookup

_REMEMBERED = 10_000
"""How many of the latest ids are known as reaped, and how many of the latest ends that were told are kept."""
_KEPT_SECONDS = 86400
_FORGOTTEN_AT_ONCE = 4


class JobTable:
    """Own jobs are those of the session. Others join when a call names them, and never count for ANY or ALL."""

    def __init__(self, session: drmaa2py.JobSession) -> None:
        self.session = session
        self._lookup = JobLookup(session)
        self._searching, self._changed = threading.Lock(), threading.Condition()
        self._own: dict[str, drmaa2py.Job] = {}
        self._others: dict[str, drmaa2py.Job] = {}
        self._running: dict[str, Future[drmaa2py.JobInfo]] = {}
        self._ended: dict[str, None] = {}
        """Own jobs that are ready for a wait on ANY, in the order of their ends."""
        self._reaped: OrderedDict[str, None] = OrderedDict()
        self._told: OrderedDict[str, float] = OrderedDict()
        """The jobs of whose end the program knows without having waited, and since when."""
        self._closed = self._forked = False
        self.add(session.get_jobs())

    def after_fork(self) -> None:
        """The child lacks the threads that may have held the locks, and those that resolve the futures."""
        self._searching, self._changed = threading.Lock(), threading.Condition()
        self._forked = True

    def add(self, jobs: Iterable[drmaa2py.Job]) -> list[str]:
        by_id = {job.job_id: job for job in jobs}
        with self._changed:
            self._own |= by_id
            for job_id, job in by_id.items():
                for earlier in (self._reaped, self._told, self._ended):  # a scheduler may reuse an id
                    earlier.pop(job_id, None)
                self._follow(job_id, job)
        return list(by_id)

    def own(self) -> dict[str, drmaa2py.Job]:
        with self._changed:
            return dict(self._own)

    def find(self, job_id: str) -> drmaa2py.Job:
        if job := self._own.get(job_id):
            return job
        with self._searching:
            if job_id in self._reaped:
                raise _already_reaped(job_id)
            if job := self._others.get(job_id) or (self._lookup.find(job_id) if job_id else None):
                return self._others.setdefault(job_id, job)
        if not any(map(str.isdecimal, job_id)):
            raise v1_error(errors.InvalidArgumentException, f"{job_id!r} is not a job id")
        raise v1_error(errors.InvalidJobException, f"no session and no scheduler knows the job {job_id!r}")

    def wait_all(self, jobs: dict[str, drmaa2py.Job], timeout: float | None) -> None:
        for job_id, job in jobs.items():
            if job_id in self._others and job_id not in self._running:
                _outcomes.present_state(job)  # so that a wait of no time sees what happened long ago
                self._follow(job_id, job)
        pending = list(jobs)

        def all_ended() -> bool:
            while pending and pending[-1] not in self._running:
                pending.pop()
            return not pending

        self._until(all_ended, jobs, timeout)

    def take_any(self, timeout: float | None) -> tuple[str, drmaa2py.Job]:
        """Each job goes to one caller."""
        with self._changed:
            self._until(lambda: bool(self._ended or not self._own), self._own, timeout)
            if not self._ended:
                raise v1_error(errors.InvalidJobException, "the session has no job left to wait for")
            job_id = next(iter(self._ended))
            return job_id, self.take(job_id)

    def take(self, job_id: str) -> drmaa2py.Job:
        """Remove an ended job."""
        with self._changed:
            if not (job := self._own.pop(job_id, None) or self._others.pop(job_id, None)):
                raise _already_reaped(job_id)
            self._ended.pop(job_id, None)
            self._told.pop(job_id, None)
            self._reaped[job_id] = None
            if len(self._reaped) > _REMEMBERED:
                self._reaped.popitem(last=False)
            self._changed.notify_all()
        return job

    def reap(self, job: drmaa2py.Job) -> None:
        """A job of another session stays there, since its program may still need it or its key."""
        if job.session_name == self.session.session_name:
            with contextlib.suppress(drmaa2py.Drmaa2Exception):  # the outcome matters more than the space
                job.reap()

    def note_told(self, job_id: str) -> None:
        """The program has seen the job end, or has ended it. Servers never wait, so old jobs are reaped here.

        Other programs wait only once they have seen all their jobs end, which is why so many are kept for so long.
        """
        with self._changed:
            if job_id in self._own or job_id in self._others:
                self._told.setdefault(job_id, time.monotonic())
            old = [job for _ in range(_FORGOTTEN_AT_ONCE) if (job := self._take_oldest_told())]
        for job in old:
            template = job.job_template
            # Reaping a job that other code has submitted would remove its output, or free its key, unasked.
            if template.output_path and template.error_path and job.key is None:
                self.reap(job)

    def _take_oldest_told(self) -> drmaa2py.Job | None:
        if len(self._told) <= _REMEMBERED:
            return None
        job_id, since = next(iter(self._told.items()))
        if time.monotonic() - since < _KEPT_SECONDS:
            return None
        del self._told[job_id]
        return None if job_id in self._running else self.take(job_id)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            futures = list(self._running.values())
            self._changed.notify_all()
        for future in futures:
            future.cancel()
        with self._searching:
            self._lookup.close()
        self.session.close()

    def _follow(self, job_id: str, job: drmaa2py.Job) -> None:
        with self._changed:
            self._running[job_id] = future = job.as_future()
            future.add_done_callback(lambda _: self._note_end(job_id))

    def _note_end(self, job_id: str) -> None:
        with self._changed:
            if not self._closed and job_id in self._running:
                del self._running[job_id]
                if job_id in self._own:
                    self._ended[job_id] = None
                self._changed.notify_all()

    def _until(self, done: Callable[[], bool], jobs: dict[str, drmaa2py.Job], timeout: float | None) -> None:
        with self._changed:
            if self._forked:
                self._forked = False
                for job_id in list(self._running):
                    self._follow(job_id, self._own.get(job_id) or self._others[job_id])
            if not self._changed.wait_for(lambda: self._closed or done(), timeout):
                for job_id, job in jobs.items():  # `jobStatus` sees an end a moment before the future does
                    if job_id in self._running and _outcomes.has_ended(job):
                        self._note_end(job_id)
            if self._closed:
                raise v1_error(errors.NoActiveSessionException, "the session was closed during the wait")
            if not done():
                raise v1_error(errors.ExitTimeoutException, f"still waiting after {timeout:g} seconds")


def _already_reaped(job_id: str) -> errors.DrmaaException:
    return v1_error(errors.InvalidJobException, f"the job {job_id} has been reaped")
