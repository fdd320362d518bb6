"""Starting a supervisor again that was killed, so that its pool does not stand still until the next call."""

import json
import os
import signal
import sys
import time

from .spool import LOG

DELAY = 15.0
"""A caller may start one first, and whoever killed it in order to remove the pool has time for that."""
_VARIABLE = "DRMAA2PY_LOCAL_RESTART"


def variables(folder: str) -> dict[str, str]:
    """For the reaper. Among its arguments, a `pkill` that is meant for the supervisor would find this."""
    return {_VARIABLE: json.dumps([folder, sys.executable, *sys.orig_argv[1:]])}


class Restart:
    """It is dropped if the log changes, since the pool has then been removed or taken over."""

    def __init__(self, folder: str, *argv: str) -> None:
        self._log, self._argv = os.path.join(folder, LOG), argv
        self._version, self._due = self._log_version(), time.monotonic() + DELAY

    @classmethod
    def after(cls, killed_by: int | None) -> "Restart | None":
        """SIGTERM is a request to stop, as at a shutdown, when a job that is started would be lost."""
        plan = os.environ.pop(_VARIABLE, None)
        return cls(*json.loads(plan)) if plan and killed_by not in (None, signal.SIGTERM) else None

    def is_settled(self) -> bool:
        """Starts the supervisor if it is time."""
        if self._version is None or self._log_version() != self._version:
            return True
        if time.monotonic() < self._due:
            return False
        try:
            os.posix_spawn(self._argv[0], self._argv, os.environ)
        except OSError:  # What killed it may have been a lack of memory.
            self._due = time.monotonic() + DELAY
            return False
        return True

    def _log_version(self) -> tuple[int, int] | None:
        try:
            status = os.stat(self._log)
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns
