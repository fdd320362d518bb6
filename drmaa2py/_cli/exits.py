"""The ways in which the command ends, and their exit statuses."""

import contextlib
import os
import signal
from collections.abc import Iterator
from typing import NoReturn

FAILURE = 1
USAGE = 2
TIMED_OUT = 124  # as timeout(1) has it


class UsageError(Exception):
    """The command line is wrong, whatever the state of the cluster."""


class Failure(Exception):
    """The verb could not do what was asked."""


class Interrupted(KeyboardInterrupt):
    """A signal asked the command to stop. The library takes back a half-made submission as it does on Ctrl-C."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number


@contextlib.contextmanager
def interrupted_by_signals() -> Iterator[None]:
    """Afterwards they simply kill: there is nothing left to clean up, and no one to catch an exception."""

    def interrupt(number: int, _: object) -> NoReturn:
        if number == signal.SIGINT and os.isatty(2):
            with contextlib.suppress(OSError):
                os.write(2, b"\n")  # ends the line on which the terminal has echoed "^C"
        raise Interrupted(number)

    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    handled = [each for each in numbers if signal.getsignal(each) is not signal.SIG_IGN]  # as under nohup
    for number in handled:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)


def by_signal(number: int) -> int:
    """The status that a shell gives a command which that signal killed."""
    return 128 + number
