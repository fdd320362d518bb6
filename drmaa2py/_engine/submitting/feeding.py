"""How large the next part is. Under a site's cap, `wait_for_room` finds the size by trying."""

import contextlib
import logging
import time
from collections.abc import Sequence

from drmaa2py._engine.watching import waiting
from drmaa2py._engine.watching.watcher import Watcher
from drmaa2py._model.errors import TimeoutException
from drmaa2py._store.jobs import Part, Submission

log = logging.getLogger("drmaa2py")

_FIRST_PAUSE = 0.5


class Feeder:
    """The size halves with each refusal and doubles with each success. When one task is too many, it waits."""

    def __init__(self, watcher: Watcher, submission: Submission) -> None:
        self._watcher, self._intent, self._ledger = watcher, submission.intent, submission.ledger
        self._size, self._pause = self._intent.part_size, _FIRST_PAUSE
        self._warned = False

    def next_count(self, first: int) -> int:
        count = min(self._size, self._intent.count - first)
        if self._intent.fed:  # the size is in the job's tag, by which a crash is cleared up
            self._ledger.record([{"op": "trying", "token": self._intent.token, "count": count}])
        return count

    def accepted(self, count: int) -> None:
        self._size, self._pause = min(count * 2, self._intent.part_size), _FIRST_PAUSE

    def refused(self, count: int, earlier: Sequence[Part], error: Exception) -> None:
        if count > 1:
            self._size = count // 2
            return
        if not (self._ledger.unfinished or self._warned):  # so the room may never come
            log.warning("waiting for room, though none of the session's jobs is queued: %s", error)
            self._warned = True
        self._pause = min(self._pause * 2, self._watcher.scheduler.settings.poll_interval)
        self._wait_for_room()
        self._size = min(self._intent.part_size, max((len(part.tasks) for part in earlier[-8:]), default=1))

    def _wait_for_room(self) -> None:
        """Until our own jobs have all ended, at the most. What fills the room may be anyone's."""
        if not (tasks := self._ledger.live_tasks()):
            time.sleep(self._pause)
        with contextlib.suppress(TimeoutException):
            waiting.all_met(self._watcher, tasks, waiting.ended, self._pause)
        if self._ledger.session:
            self._ledger.session.check()
