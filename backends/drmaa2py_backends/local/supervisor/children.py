"""Learning how this process's children end."""

import contextlib
import os
import resource
import signal
import sys

from .protocol import Record

_RSS_UNIT = 1024 if sys.platform == "darwin" else 1
_RSS_SLACK = 1024


def signal_pipe() -> int:
    """A descriptor that becomes readable when a child ends."""
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda number, frame: None)
    return readable


def reap() -> list[tuple[int, Record]]:
    """The process id and result of each child that has ended."""
    ended = []
    with contextlib.suppress(ChildProcessError):
        while (child := os.wait4(-1, os.WNOHANG))[0]:
            ended.append((child[0], _result(*child[1:])))
    return ended


def _result(status: int, usage: resource.struct_rusage) -> Record:
    code = os.waitstatus_to_exitcode(status)
    result: Record = {"exit_status": code} if code >= 0 else {"signal": -code}
    result["cpu_time"] = usage.ru_utime + usage.ru_stime
    # A child's peak starts at the size of the process that spawned it, so a smaller one cannot be known.
    peak, floor = usage.ru_maxrss, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if (peak - floor) // _RSS_UNIT > _RSS_SLACK:
        result["max_memory"] = peak // _RSS_UNIT
    return result
