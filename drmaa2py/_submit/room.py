"""How large the next native job is. Under a site's cap, `wait_for_room` finds the size by trying."""

import contextlib
import time
from collections.abc import Sequence
from weakref import WeakKeyDictionary

from drmaa2py._backoff import LongWait, pauses
from drmaa2py._jobs.reports import has_ended
from drmaa2py._jobs.rows import NativeJob, Submission
from drmaa2py._model.errors import Drmaa2Exception, TimeoutException, TryLaterException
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

    def __init__(self, table: SessionTable, submission: Submission, until: float) -> None:
        self._table, self._submission, self._intent, self._until = table, submission, submission.intent, until
        self._size, self._no_room = self._intent.native_size, NoRoom(table)
        self._terminations = table.times_all_terminated

    def next_count(self, first: int) -> int:
        if self._intent.wait_for_room and self._terminations != self._table.times_all_terminated:
            raise TryLaterException(
                "all of the session's jobs were terminated while this call waited for room"
            )
        count = min(self._size, self._intent.count - first)
        if self._intent.wait_for_room:  # the size is in the job's tag, by which a crash is cleared up
            self._table.write([entries.trying(self._submission, count)], essential=True)
        return count

    def accepted(self, count: int) -> None:
        self._size = min(count * 2, self._intent.native_size)
        self._no_room.reset()

    def refused(self, count: int, earlier: Sequence[NativeJob], error: Exception) -> None:
        if count > 1:
            self._size = count // 2
            return
        if (left := self._until - time.monotonic()) <= 0 or (pause := self._no_room.pause(error)) is None:
            if accepted := self._submission.accepted:
                error.args = (
                    f"{error}; {accepted} of the {self._intent.count} went in, and stay in the session",
                )
            raise error
        self._wait(min(pause, left))
        self._size = min(self._intent.native_size, max((len(each.jobs) for each in earlier[-8:]), default=1))

    def _wait(self, pause: float) -> None:
        """Until our own jobs have all ended, at the most. What fills the room may be anyone's."""
        if not (jobs := self._table.live_jobs()):
            time.sleep(pause)
        with contextlib.suppress(TimeoutException):
            wait.for_all(jobs, wait.ended, pause)
        self._table.check()


class NoRoom:
    """How long to wait after each refusal of a single job."""

    def __init__(self, table: SessionTable) -> None:
        self._table, self._next_look = table, 0.0
        self.reset()

    def reset(self) -> None:
        self._pauses, self._was_empty = pauses(1, self._table.scheduler.settings.poll_interval), False

    def pause(self, error: Exception) -> float | None:
        """None if waiting cannot help, which the error then says."""
        if isinstance(error, CapReached) and self._is_cap_zero(error):
            error.args = (
                f"{error}; no job counts against this cap, so waiting cannot help: ask the site why",
            )
            return None
        _long_waits.setdefault(self._table, LongWait()).note(
            f"the scheduler to have room for more jobs: {error}"
        )
        return next(self._pauses)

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
