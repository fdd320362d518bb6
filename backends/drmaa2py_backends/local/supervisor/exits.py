"""A pool's file of exit statuses, from which a supervisor learns how the children of another process ended.

Whoever is, or may become, the parent of a job holds a shared lock on it, and keeps its time stamp fresh. That
tells other machines that the pool lives.
"""

import contextlib
import fcntl
import math
import os
import time

from . import exit_records
from .job import Run
from .protocol import Record

NAME = "exits"
TOUCH_EVERY = 10.0
SILENT_FOR = 120.0
"""After that long a pool on another machine is gone. Some file systems keep locks for each machine alone."""


class Exits:
    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._touched_at = -math.inf

    @classmethod
    def hold(cls, folder: str) -> "Exits":
        os.makedirs(folder, 0o700, exist_ok=True)
        fd = os.open(os.path.join(folder, NAME), os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        with contextlib.suppress(OSError):  # Some shared file systems have no locks.
            fcntl.flock(fd, fcntl.LOCK_SH)
        (exits := cls(fd)).touch()
        return exits

    def touch(self) -> None:
        if time.monotonic() - self._touched_at >= TOUCH_EVERY:
            self._touched_at = time.monotonic()
            with contextlib.suppress(OSError):
                os.utime(self.fd)

    def add(self, pid: int, mark: int | None, result: Record) -> None:
        with contextlib.suppress(OSError):
            os.write(self.fd, f"\n{exit_records.to_json([pid, mark, time.time(), result])}".encode())

    def clear(self) -> None:
        with contextlib.suppress(OSError):
            if os.fstat(self.fd).st_size:
                os.ftruncate(self.fd, 0)

    def result_of(self, run: Run) -> Record:
        """Empty if nobody saw it end. A supervisor may have died before it logged the process id."""
        for line in exit_records.parse_lines(os.pread(self.fd, os.fstat(self.fd).st_size, 0)):
            with contextlib.suppress(TypeError, ValueError):
                pid, mark, finished, result = line
                is_own = (pid == run.pid and mark in (None, run.mark)) if run.pid else mark == run.mark
                if is_own and finished >= run.started:
                    return {**result, "finished": finished}
        return {}


def is_locked(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "r+b", buffering=0) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        fcntl.flock(file, fcntl.LOCK_UN)  # Closing would leave it to a child that was forked meanwhile.
    return False


def is_silent(folder: str) -> bool:
    """By the file server's clock, since two machines' may differ."""
    try:
        with open(os.path.join(folder, NAME), "rb") as file:  # Opening it has NFS look again.
            touched = os.fstat(file.fileno()).st_mtime
        os.utime(folder)
        return os.stat(folder).st_mtime - touched > SILENT_FOR
    except OSError:
        return False
