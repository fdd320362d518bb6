"""Event callbacks, each of which runs on a thread of its own."""

import functools
import logging
import threading
from collections import deque
from collections.abc import Callable

from drmaa2py._forks import ForkSafe
from drmaa2py._jobs.rows import JobEntry
from drmaa2py._model.enums import JobState
from drmaa2py._poll.work_queue import WorkQueue

log = logging.getLogger("drmaa2py")

Callback = Callable[[JobEntry, JobState | None], object]

_PATIENCE_SECONDS = 1.0
"""How long a callback that has been replaced may go on, before it is taken to hang."""


class Events(ForkSafe):
    """One callback, and the changes that it is yet to hear of. A forked child has neither."""

    def _reset(self) -> None:
        self.callback: Callback | None = None
        self._lock = threading.RLock()
        self._waiting: deque[tuple[JobEntry, JobState | None]] = deque()
        self._queue = WorkQueue("events")

    def register(self, callback: Callback | None) -> None:
        """A new callback gets what the old one has not had, and a new thread in case the old one hangs."""
        with self._lock:
            old, self._queue = self._queue, WorkQueue("events")
            self.callback = callback
            if callback is not None:
                self._queue.put(functools.partial(old.join, _PATIENCE_SECONDS))
                self._queue.put(functools.partial(self._deliver, self._queue))
                return
            self._waiting.clear()
        old.join(_PATIENCE_SECONDS)  # it may have taken a notification, and be about to make the call

    def publish(self, job: JobEntry) -> None:
        with self._lock:
            if self.callback:
                self._waiting.append((job, job.status.state))
                self._queue.put(functools.partial(self._deliver, self._queue))

    def _deliver(self, queue: WorkQueue) -> None:
        while True:
            with self._lock:
                if not (queue is self._queue and self._waiting and self.callback):
                    return
                callback, change = self.callback, self._waiting.popleft()
            try:
                callback(*change)
            except BaseException:
                log.exception("the event callback raised")


all_sessions = Events()
"""For `register_event_notification`."""
