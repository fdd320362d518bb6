"""How large the next native job is. Under a site's cap, `wait_for_room` finds the size by trying."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

from drmaa2py._backoff import LongWait, pauses
from drmaa2py._jobs.reports import has_ended
from drmaa2py._jobs.rows import NativeJob, Submission
from drmaa2py._model.errors import Drmaa2Exception, TimeoutException
from drmaa2py._model.info import JobInfo
from drmaa2py._poll import wait
from drmaa2py._store import entries
from drmaa2py._store.session_table import SessionTable
from drmaa2py.backend import CapReached, Monitoring, UserCapReached

_COUNTED_AFTER_END = 5
"""Seconds for which a scheduler may go on counting a job that has left."""
_long_waits: WeakKeyDictionary[SessionTable, LongWait] = WeakKeyDictionary()
"""One for all of a session's calls, of which thousands may wait in turn."""


class Room:
    """The size halves with each refusal and doubles with each success. When one task is too many, it waits."""

    def __init__(self, table: SessionTable, submission: Submission) -> None:
        self._table, self._submission, self._intent = table, submission, submission.intent
        self._size, self._pauses = self._intent.native_size, self._new_pauses()
        self._was_empty, self._next_look = False, 0.0

    def next_count(self, first: int) -> int:
        count = min(self._size, self._intent.count - first)
        if self._intent.wait_for_room:  # the size is in the job's tag, by which a crash is cleared up
            self._table.write([entries.trying(self._submission, count)], essential=True)
        return count

    def accepted(self, count: int) -> None:
        self._size, self._pauses = min(count * 2, self._intent.native_size), self._new_pauses()
        self._was_empty = False

    def refused(self, count: int, earlier: Sequence[NativeJob], error: Exception) -> None:
        if count > 1:
            self._size = count // 2
            return
        if isinstance(error, CapReached) and self._is_cap_zero(error):
            error.args = (
                f"{error}; no job counts against this cap, so waiting cannot help: ask the site why",
            )
            raise error
        _long_waits.setdefault(self._table, LongWait()).note(
            f"the scheduler to have room for more jobs: {error}"
        )
        self._wait(next(self._pauses))
        self._size = min(self._intent.native_size, max((len(each.jobs) for each in earlier[-8:]), default=1))

    def _is_cap_zero(self, error: CapReached) -> bool:
        """Some sites answer a missing account so. Others' jobs may be hidden, so a shared cap gets longer."""
        now, scheduler = time.monotonic(), self._table.scheduler
        owner = scheduler.host.user if isinstance(error, UserCapReached) else None
        if self._table.unfinished:
            self._was_empty = False
        if self._table.unfinished or now < self._next_look:
            return False
        was_empty, self._was_empty = self._was_empty, self._has_no_jobs(owner)
        self._next_look = now + (_COUNTED_AFTER_END if owner else scheduler.settings.grace_period)
        return was_empty and self._was_empty

    def _has_no_jobs(self, owner: str | None) -> bool:
        if isinstance(backend := self._table.scheduler.backend, Monitoring):
            with contextlib.suppress(Drmaa2Exception):
                listed = backend.jobs(JobInfo(job_owner=owner))
                return all(has_ended(job) for job in listed if owner is None or job.owner in (None, owner))
        return False

    def _new_pauses(self) -> Iterator[float]:
        return pauses(1, self._table.scheduler.settings.poll_interval)

    def _wait(self, pause: float) -> None:
        """Until our own jobs have all ended, at the most. What fills the room may be anyone's."""
        if not (jobs := self._table.live_jobs()):
            time.sleep(pause)
        with contextlib.suppress(TimeoutException):
            wait.for_all(jobs, wait.ended, pause)
        self._table.check()
