"""Naming the process that writes, so that others can tell whether it is still there."""

import contextlib
import functools
import os
import zlib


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


def is_dead(writer: str) -> bool:
    """True only where that is certain: nothing is known of a process on another machine."""
    machine, pid, *_ = f"{writer}-".split("-")
    if machine != _machine() or not pid.isdecimal():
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
