"""Naming the process that writes, so that others can tell whether it is still there."""

import contextlib
import functools
import os
import threading
import time
import zlib
from collections.abc import Callable
from weakref import WeakMethod

from drmaa2py._forks import ForkSafe

_BEAT_SECONDS = 2
LONGEST_SILENCE = 15
"""After so many seconds without a heartbeat, a process that was submitting is taken for dead."""


@functools.cache
def _machine() -> str:
    """Tells apart machines, boots and containers: within one of them a process id means one process."""
    identity = os.uname().nodename
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        identity += boot.read() + os.readlink("/proc/self/ns/pid")
    return f"{zlib.crc32(os.fsencode(identity)):08x}"


def this_writer() -> str:
    return _writer(os.getpid())


@functools.cache
def _writer(pid: int) -> str:
    """The random ending tells it from an earlier program with the same id, as before an `exec`."""
    return f"{_machine()}-{pid}-{os.urandom(3).hex()}"


def is_here(writer: str) -> bool:
    return writer.partition("-")[0] == _machine()


def is_dead(writer: str) -> bool:
    """True only where that is certain: nothing is known of a process on another machine."""
    _, pid, *_ = f"{writer}-".split("-")
    if not is_here(writer) or not pid.isdecimal():
        return False
    if int(pid) == os.getpid():
        return writer != this_writer()
    try:
        os.kill(int(pid), 0)
    except (OSError, OverflowError):
        return True
    with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as stat:
        return stat.read().rpartition(b") ")[2].startswith(b"Z")
    return False


class Heartbeat(ForkSafe):
    """One thread, which runs only while this process is submitting. Other machines cannot see the process itself."""

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._beats: dict[WeakMethod[Callable[[], bool]], object] = {}
        self._thread: threading.Thread | None = None

    def add(self, beat: Callable[[], bool]) -> None:
        """Call this method every few seconds, until it returns False."""
        with self._lock:
            self._beats[WeakMethod(beat)] = object()
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._run, name="drmaa2py-submitting", daemon=True)
                self._thread.start()

    def _run(self) -> None:
        while True:
            time.sleep(_BEAT_SECONDS)
            with self._lock:
                beats = list(self._beats.items())
            over = [(method, turn) for method, turn in beats if not _call(method)]
            with self._lock:
                for method, turn in over:
                    if self._beats.get(method) is turn:  # else it has been added again meanwhile
                        del self._beats[method]
                if not self._beats:
                    self._thread = None
                    return


def _call(method: "WeakMethod[Callable[[], bool]]") -> bool:
    return bool((beat := method()) and beat())


heartbeat = functools.cache(Heartbeat)
