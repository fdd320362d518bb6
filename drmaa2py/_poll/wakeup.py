"""Waking a thread, from any other or from a signal handler."""

import threading


class Wakeup:
    """Like a `threading.Event` that each wait clears, for one waiting thread.

    An `Event` deadlocks if a signal handler sets it while its own thread does. A `queue.SimpleQueue` does not, but
    in CPython 3.11 its `get` waits for ever if the timeout runs out at the wrong moment.
    """

    def __init__(self) -> None:
        self._unset = threading.Lock()
        self._unset.acquire()

    def set(self) -> None:
        try:
            self._unset.release()
        except RuntimeError:  # it is set already
            return

    def wait(self, timeout: float | None) -> bool:
        """Whether it was set."""
        return self._unset.acquire(timeout=-1 if timeout is None else max(timeout, 0))
