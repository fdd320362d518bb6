"""Trying again after pauses that grow, and saying so when that takes long."""

import logging
import math
import time
from collections.abc import Iterator

log = logging.getLogger("drmaa2py")


class LongWait:
    """Logs once what is being waited for. Make one as the wait begins, and call `note` at each turn of its loop."""

    def __init__(self, seconds: float = 5) -> None:
        self._due = time.monotonic() + seconds

    def note(self, waiting_for: object) -> bool:
        """Returns whether it has logged just now."""
        if is_due := time.monotonic() >= self._due:
            self._due = math.inf
            log.warning("waiting for %s", waiting_for)
        return is_due


def pauses(first: float, longest: float, factor: float = 2) -> Iterator[float]:
    """Seconds to wait, without end."""
    while True:
        yield min(first, longest)
        first = min(first * factor, longest)


def attempts(
    first: float, longest: float, *, timeout: float = math.inf, waiting_for: str | None = None
) -> Iterator[int]:
    """Numbers from 0: the first at once, each other after a pause, and the last when `timeout` has passed."""
    deadline, long_wait = time.monotonic() + timeout, LongWait()
    for number, pause in enumerate(pauses(first, longest)):
        yield number
        if (left := deadline - time.monotonic()) <= 0:
            return
        if waiting_for:
            long_wait.note(waiting_for)
        time.sleep(min(pause, left))
