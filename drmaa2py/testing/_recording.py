"""Saves each scheduler command and its answer as a line of JSON, from all the processes of a run."""

import json
import logging
import os
from datetime import datetime, timezone

from drmaa2py.backend import Result

_VARIABLE = "DRMAA2_CONFORMANCE_RECORD"


class _Recorder(logging.Handler):
    def __init__(self, path: str) -> None:
        super().__init__(logging.DEBUG)
        self._path = path

    def emit(self, record: logging.LogRecord) -> None:
        result = getattr(record, "result", None)
        if not isinstance(result, Result):
            return
        entry = {
            "test": os.environ.get("PYTEST_CURRENT_TEST", "").rpartition("::")[2].rpartition(" ")[0] or None,
            "time": datetime.fromtimestamp(record.created, timezone.utc).astimezone().isoformat(),
            "argv": list(result.argv),
            "stdin": result.stdin,
            "rc": result.status,
            "stdout": result.stdout,
            "stderr": result.stderr,
        }
        # One unbuffered append keeps the line whole beside those of other processes.
        with open(self._path, "ab", buffering=0) as file:
            file.write(json.dumps(entry).encode() + b"\n")


def begin(path: str) -> None:
    """Start an empty recording. It is private, since answers may show other users' jobs."""
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))
    os.environ[_VARIABLE] = os.path.abspath(path)
    join()


def join() -> None:
    """Add this process's commands to the run's recording, if there is one."""
    log = logging.getLogger("drmaa2py.commands")
    if (path := os.environ.get(_VARIABLE)) and not any(isinstance(h, _Recorder) for h in log.handlers):
        log.addHandler(_Recorder(path))
        log.setLevel(logging.DEBUG)
        log.propagate = False
