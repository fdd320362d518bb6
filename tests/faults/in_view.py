"""Calling a test's function in a new process that has its own view of a folder; see clusters/views.py."""

import os
import pickle
import signal
import sys

from ..clusters.pytest_support import skipping
from ..clusters.remote import run_in_view


def in_view(kind, folder, function, *args):
    """What it returned, or None if it was killed. It must be a module's own function."""
    with skipping():
        done = run_in_view(kind, folder, [sys.executable, "-m", __name__], pickle.dumps((function, args)))
    sys.stderr.write(done.stderr.decode(errors="replace"))
    assert done.returncode in (0, 128 + signal.SIGKILL)
    return None if done.returncode else pickle.loads(done.stdout)


if __name__ == "__main__":
    signal.alarm(3600)
    answers, _ = os.fdopen(os.dup(1), "wb"), os.dup2(2, 1)
    function, args = pickle.load(sys.stdin.buffer)
    with answers:
        pickle.dump(function(*args), answers)
