"""Starting and awaiting processes on this machine.

Nothing here takes a lock, so a signal handler can run a command whatever its thread was doing.
"""

import atexit
import contextlib
import functools
import math
import os
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from typing import IO, Any

from drmaa2py import _files
from drmaa2py._backoff import LongWait, attempts, pauses
from drmaa2py._model.errors import DrmCommunicationException, OutcomeUnknown

MAX_OUTPUT = 1 << 30
_LONG_SECONDS = 30
_long_waits: set[str] = set()
"""The commands whose slowness has been logged."""


class _Children:
    """Keeps forks and the interpreter's exit apart from the start of a process.

    A child forked during `Popen` would inherit the pipe whose end `Popen` waits for. Each side says what it
    is about to do before it looks at the other, and a fork gives way.
    """

    def __init__(self) -> None:
        self._forget()
        os.register_at_fork(
            before=self._hold_starts, after_in_parent=self._allow_starts, after_in_child=self._forget
        )
        atexit.register(self._kill_awaited)

    def _forget(self) -> None:
        self.awaited: set[int] = set()
        """The commands that are running. At exit they are killed, since nobody is left to time them out."""
        self._starting: list[int] = []
        self._forking: set[int] = set()
        self._exiting = False

    @contextlib.contextmanager
    def starting(self) -> Iterator[None]:
        starting, thread = self._starting, threading.get_ident()
        starting.append(thread)
        try:
            for _ in attempts(0.0005, 0.01):
                if not self._forking - {thread}:
                    break
            if self._exiting and threading.current_thread().daemon:
                raise SystemExit  # ends the thread quietly
            yield
        finally:
            starting.remove(thread)

    def _hold_starts(self) -> None:
        if (thread := threading.get_ident()) in self._starting:  # gevent's `Popen` forks
            return
        for _ in attempts(0.0005, 0.002):
            self._forking.add(thread)
            if not self._starting:
                return
            self._forking.discard(thread)

    def _allow_starts(self) -> None:
        self._forking.discard(threading.get_ident())

    def _kill_awaited(self) -> None:
        self._exiting = True
        for _ in attempts(0.001, 0.05, timeout=5):
            if not self._starting:
                break
        for command in list(self.awaited):
            _kill_group(command)


_children = functools.cache(_Children)


def _kill_group(pid: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGKILL)


def start(argv: Sequence[str], *, awaited: bool = False, **options: Any) -> "subprocess.Popen[bytes]":
    """`Popen`, in a session of its own: Ctrl-C is for the caller, and a wrapper's children can be ended with it."""
    defaults: dict[str, Any] = {"start_new_session": True, "stdin": subprocess.DEVNULL}
    try:
        with _children().starting():
            process = subprocess.Popen(argv, bufsize=0, **defaults | options)
            if awaited:
                _children().awaited.add(process.pid)
    except OSError as error:
        raise DrmCommunicationException(f"cannot run {argv[0]}: {error.strerror}") from error
    return process


def run(
    argv: Sequence[str], timeout: float, stdin: str | None = None, **options: Any
) -> tuple[int, str, str]:
    """The status, output and error output. On a time-out or an interrupt the command is killed."""
    options |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with _input(stdin) as source, start(argv, awaited=True, stdin=source, **options) as process:
        try:
            stdout, stderr = _collect(process, argv[0], timeout)
        except BaseException:
            _kill_group(process.pid)
            raise
        finally:
            _children().awaited.discard(process.pid)
    return process.returncode, stdout, stderr


@contextlib.contextmanager
def _input(text: str | None) -> Iterator[IO[bytes] | int]:
    """A file and not a pipe, whose end a child forked by another thread would keep from ever coming."""
    if text is None:
        yield subprocess.DEVNULL
        return
    with _nameless_file() as file:
        file.write(os.fsencode(text))
        file.seek(0)
        yield file


def _nameless_file() -> IO[bytes]:
    """In memory where that can be, since a login node's /tmp may be full."""
    with contextlib.suppress(AttributeError, OSError):
        return open(os.memfd_create("stdin"), "w+b")
    import tempfile

    with _files.storing("a temporary file"):
        return tempfile.TemporaryFile()


def _collect(process: "subprocess.Popen[bytes]", name: str, timeout: float) -> tuple[str, str]:
    """Like `communicate`, but with a cap on output, and not held up by a daemon that keeps the pipes."""
    assert process.stdout and process.stderr
    deadline, reaping = time.monotonic() + timeout, pauses(0.00005, 0.05, 1.5)
    output = {process.stdout.fileno(): bytearray(), process.stderr.fileno(): bytearray()}
    long_wait = LongWait(math.inf if name in _long_waits else _LONG_SECONDS)
    with selectors.PollSelector() as selector:
        for fd in output:
            selector.register(fd, selectors.EVENT_READ)
        while True:
            has_ended, left = process.poll() is not None, deadline - time.monotonic()
            if ready := selector.get_map() and selector.select(min(left, 0.2)):
                for key, _ in ready:
                    read_on(selector, key.fd, output[key.fd], name)
            elif has_ended:
                break
            elif left <= 0:  # only now: a signal handler may have kept us from an answer that came in time
                raise OutcomeUnknown(f"{name} gave no answer within {timeout:g} seconds")
            elif not selector.get_map():  # the pipes close a moment before the process can be reaped
                _await_end(selector, process.pid, next(reaping))
            elif long_wait.note(f"{name}, for up to {timeout:g} seconds"):
                _long_waits.add(name)
    stdout, stderr = (data.decode(errors="surrogateescape") for data in output.values())
    return stdout, stderr


def _await_end(selector: selectors.BaseSelector, pid: int, seconds: float) -> None:
    """Pause, but on Linux only until the process ends."""
    try:
        fd = os.pidfd_open(pid)
    except (AttributeError, OSError):
        return time.sleep(seconds)
    try:
        selector.register(fd, selectors.EVENT_READ)
        selector.select(seconds)
        selector.unregister(fd)
    finally:
        os.close(fd)


def read_on(selector: selectors.BaseSelector, fd: int, data: bytearray, name: str) -> None:
    """Add to `data` what a readable pipe has, and stop watching it at its end."""
    if not (piece := os.read(fd, 1 << 16)):
        selector.unregister(fd)
    data += piece
    if len(data) > MAX_OUTPUT:
        raise OutcomeUnknown(f"{name} printed more than {MAX_OUTPUT >> 20} MiB")
