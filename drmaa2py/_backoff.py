"""Trying again after pauses that grow."""

import math
import time
from collections.abc import Iterator


def pauses(first: float, longest: float, factor: float = 2) -> Iterator[float]:
    """Seconds to wait, without end."""
    while True:
        yield min(first, longest)
        first = min(first * factor, longest)


def attempts(first: float, longest: float, *, timeout: float = math.inf) -> Iterator[int]:
    """Numbers from 0: the first at once, each other after a pause, and the last when `timeout` has passed."""
    deadline = time.monotonic() + timeout
    for number, pause in enumerate(pauses(first, longest)):
        yield number
        if (left := deadline - time.monotonic()) <= 0:
            return
        time.sleep(min(pause, left))
