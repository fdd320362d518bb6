"""How large the next native job is. Under a site's cap, `wait_for_room` finds the size by trying."""

import contextlib
import logging
import time
from collections.abc import Iterator, Sequence

from drmaa2py._backoff import pauses
from drmaa2py._jobs.rows import NativeJob, Submission
from drmaa2py._model.errors import TimeoutException
from drmaa2py._poll import wait
from drmaa2py._store import entries
from drmaa2py._store.session_table import SessionTable

log = logging.getLogger("drmaa2py")


class Room:
    """The size halves with each refusal and doubles with each success. When one task is too many, it waits."""

    def __init__(self, table: SessionTable, submission: Submission) -> None:
        self._table, self._submission, self._intent = table, submission, submission.intent
        self._size, self._pauses, self._warned = self._intent.native_size, self._new_pauses(), False

    def next_count(self, first: int) -> int:
        count = min(self._size, self._intent.count - first)
        if self._intent.wait_for_room:  # the size is in the job's tag, by which a crash is cleared up
            self._table.write([entries.trying(self._submission, count)], essential=True)
        return count

    def accepted(self, count: int) -> None:
        self._size, self._pauses = min(count * 2, self._intent.native_size), self._new_pauses()

    def refused(self, count: int, earlier: Sequence[NativeJob], error: Exception) -> None:
        if count > 1:
            self._size = count // 2
            return
        if not (self._table.unfinished or self._warned):  # so the room may never come
            log.warning("waiting for room, though none of the session's jobs is queued: %s", error)
            self._warned = True
        self._wait(next(self._pauses))
        self._size = min(self._intent.native_size, max((len(each.jobs) for each in earlier[-8:]), default=1))

    def _new_pauses(self) -> Iterator[float]:
        return pauses(1, self._table.scheduler.settings.poll_interval)

    def _wait(self, pause: float) -> None:
        """Until our own jobs have all ended, at the most. What fills the room may be anyone's."""
        if not (jobs := self._table.live_jobs()):
            time.sleep(pause)
        with contextlib.suppress(TimeoutException):
            wait.for_all(jobs, wait.ended, pause)
        self._table.check()
