"""Running calls on other threads, so that a slow one holds up neither the poller nor a wait."""

import logging
import threading
from collections import deque
from collections.abc import Callable

from drmaa2py._forks import ForkSafe

log = logging.getLogger("drmaa2py")


class WorkQueue(ForkSafe):
    """Starts calls in order, on up to `threads` threads that exist only while there are calls."""

    def __init__(self, name: str, threads: int = 1) -> None:
        self._name, self._limit = f"drmaa2py-{name}", threads
        super().__init__()

    def _reset(self) -> None:
        self._lock = threading.RLock()  # a signal handler may come here, too
        self._calls: deque[Callable[[], object]] = deque()
        self._threads: set[threading.Thread] = set()

    def put(self, call: Callable[[], object]) -> None:
        with self._lock:
            self._calls.append(call)
            if len(self._threads) < self._limit:
                thread = threading.Thread(target=self._run, name=self._name, daemon=True)
                thread.start()
                self._threads.add(thread)

    def is_busy(self) -> bool:
        return bool(self._threads)

    def join(self, timeout: float) -> None:
        """Wait for the calls of other threads."""
        for thread in self._threads - {threading.current_thread()}:
            thread.join(timeout)

    def _run(self) -> None:
        while True:
            with self._lock:
                if not self._calls:
                    self._threads.discard(threading.current_thread())
                    return
                call = self._calls.popleft()
            try:
                call()
            except BaseException:
                log.exception("a call on the thread %s raised", self._name)
