"""The caller's variables, directory and umask: as they are now, or as they were at a call that is carried out later."""

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple

from drmaa2py._model.errors import InvalidArgumentException
from drmaa2py._site import processes

_earlier: ContextVar["Caller | None"] = ContextVar("drmaa2py.caller", default=None)
_last: tuple[dict[bytes, bytes], dict[str, str]] = {}, {}


class Caller(NamedTuple):
    variables: dict[str, str]
    directory: str
    """Empty if it no longer exists."""
    umask: int

    @classmethod
    def now(cls) -> "Caller":
        return cls(environment(), _directory(), umask())

    @contextlib.contextmanager
    def in_force(self) -> Iterator[None]:
        """This module's functions answer for that moment, in this thread alone."""
        token = _earlier.set(self)
        try:
            yield
        finally:
            _earlier.reset(token)


def environment() -> dict[str, str]:
    return dict(earlier.variables if (earlier := _earlier.get()) else _variables())


def _variables() -> dict[str, str]:
    """`os.environ` decodes them anew for each copy, so the last copy serves while its bytes are the same."""
    global _last
    if (encoded := getattr(os.environ, "_data", None)) is None:  # a test has replaced it
        return dict(os.environ)
    if (last := _last)[0] != encoded:
        encoded = encoded.copy()
        last = _last = encoded, {os.fsdecode(name): os.fsdecode(value) for name, value in encoded.items()}
    return last[1]


def variable(name: str) -> str | None:
    return (earlier.variables if (earlier := _earlier.get()) else os.environ).get(name)


def directory() -> str:
    if not (found := earlier.directory if (earlier := _earlier.get()) else _directory()):
        raise InvalidArgumentException("working_directory: the caller's own no longer exists")
    return found


def _directory() -> str:
    with contextlib.suppress(OSError):
        return os.getcwd()
    return ""


def umask() -> int:
    """`os.umask` can read it only by changing it, which other threads would feel."""
    if earlier := _earlier.get():
        return earlier.umask
    with contextlib.suppress(OSError, ValueError), open("/proc/self/status", "rb", buffering=0) as status:
        return int(status.read(256).partition(b"\nUmask:")[2][:5], 8)
    return int(processes.run(["/bin/sh", "-c", "umask"], 60)[1], 8)  # macOS, and Linux before 4.7
