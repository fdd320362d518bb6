"""The event callback, which runs on a thread of its own."""

import functools
import logging
import threading
from collections import deque
from collections.abc import Callable

from drmaa2py._forks import ForkSafe
from drmaa2py._model.info import Notification
from drmaa2py._poll.work_queue import WorkQueue

log = logging.getLogger("drmaa2py")

Callback = Callable[[Notification], object]

_PATIENCE_SECONDS = 1.0
"""How long a callback that has been replaced may go on, before it is taken to hang."""


class Subscription(ForkSafe):
    """The library's one event callback. It belongs to the process that registered it, and not to forked children."""

    def _reset(self) -> None:
        self.callback: Callback | None = None
        self._lock = threading.RLock()
        self._waiting: deque[Notification] = deque()
        self._queue = WorkQueue("events")

    def register(self, callback: Callback | None) -> None:
        """A new callback gets what the old one has not had, and a new thread in case the old one hangs."""
        with self._lock:
            old, self._queue = self._queue, WorkQueue("events")
            self.callback = None if callback is None else functools.partial(callback)  # it may be falsy
            if callback is not None:
                self._queue.put(functools.partial(old.join, _PATIENCE_SECONDS))
                self._queue.put(functools.partial(self._deliver, self._queue))
                return
            self._waiting.clear()
        old.join(_PATIENCE_SECONDS)  # it may have taken a notification, and be about to make the call

    def publish(self, notification: Notification) -> None:
        with self._lock:
            if self.callback:
                self._waiting.append(notification)
                self._queue.put(functools.partial(self._deliver, self._queue))

    def _deliver(self, queue: WorkQueue) -> None:
        while True:
            with self._lock:
                if not (queue is self._queue and self._waiting and self.callback):
                    return
                callback, notification = self.callback, self._waiting.popleft()
            try:
                callback(notification)
            except BaseException:
                log.exception("the event callback raised")


subscription = Subscription()
