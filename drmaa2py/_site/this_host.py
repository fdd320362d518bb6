"""The machine that the caller runs on, as a `Host`."""

import atexit
import contextlib
import functools
import os
import pwd
import re
import selectors
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any

from drmaa2py import _files
from drmaa2py._forks import no_fork
from drmaa2py._model.errors import DrmCommunicationException, InvalidArgumentException, OutcomeUnknown
from drmaa2py._site.host import MAX_OUTPUT, SiteHost, logged, on_terminal
from drmaa2py.backend import Process, Result

if TYPE_CHECKING:
    import pexpect


Pinned = Mapping[str, str | None]
"""Variables that keep these values whatever the caller sets later. None is unset."""


class ThisHost(SiteHost):
    def __init__(
        self,
        timeout: float = 120,
        commands: Mapping[str, Sequence[str]] | None = None,
        pinned: Pinned | None = None,
    ) -> None:
        super().__init__(timeout, commands or {})
        self._pinned = pinned or {}
        try:
            entry = pwd.getpwuid(os.geteuid())
            self.user, self.home = entry.pw_name, entry.pw_dir
        except KeyError:  # a container may run under an id that has no name
            self.user, self.home = str(os.geteuid()), os.path.expanduser("~")

    def environment(self) -> dict[str, str]:
        variables = {**os.environ, **self._pinned}
        return {name: value for name, value in variables.items() if value is not None}

    def directory(self) -> str:
        try:
            return os.getcwd()
        except OSError:
            raise InvalidArgumentException("working_directory: the caller's own no longer exists") from None

    def umask(self) -> int:
        """`os.umask` can read it only by changing it, which other threads would feel."""
        with contextlib.suppress(OSError), open("/proc/self/status", "rb") as status:
            if found := re.search(rb"^Umask:\s*([0-7]+)", status.read(), re.MULTILINE):
                return int(found[1], 8)
        return int(self.run(["/bin/sh", "-c", "umask"]).stdout, 8)  # macOS, and Linux before 4.7

    def home_of_jobs(self) -> str:
        return os.environ.get("HOME") or self.home

    def job_dir(self, given: str | None, state_dir: str) -> str:
        return os.path.abspath(os.path.expanduser(given)) if given else f"{state_dir}/jobs"

    def which(self, command: str) -> str | None:
        return shutil.which(self.replaced([command])[0])

    def spawn(self, argv: Sequence[str], folder: str, options: dict[str, Any]) -> "pexpect.spawn[Any]":
        return on_terminal(self.replaced(argv), options)

    def start(self, argv: Sequence[str], *, environment: Mapping[str, str], output: str) -> Process:
        program, *rest = self.replaced(argv)
        with _files.storing(output):
            sink = os.open(output, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            with no_fork():
                return subprocess.Popen(
                    [program, *rest],
                    executable=shutil.which(program),
                    stdin=subprocess.DEVNULL,
                    stdout=sink,
                    stderr=sink,
                    env=environment,
                    cwd="/",
                    start_new_session=True,  # Ctrl-C is for the caller, which ends it in good order
                )
        except OSError as error:
            raise DrmCommunicationException(f"cannot run {program}: {error.strerror}") from error
        finally:
            os.close(sink)

    def run(
        self,
        argv: Sequence[str],
        *,
        stdin: str | None = None,
        environment: Mapping[str, str] | None = None,
        directory: str | None = None,
        timeout: float | None = None,
    ) -> Result:
        program, *rest = self.replaced(argv)
        if environment is None and self._pinned:
            environment = self.environment()
        try:
            with _input(stdin) as source, no_fork():
                if _in_flight().exiting and threading.current_thread().daemon:
                    raise SystemExit  # ends the thread quietly
                process = subprocess.Popen(
                    [program, *rest],
                    # The caller's PATH finds the command, whatever environment it is given.
                    executable=None if environment is None else shutil.which(program),
                    stdin=source,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    env=environment,
                    cwd=directory,
                    bufsize=0,
                    start_new_session=True,  # so that a wrapper's children can be ended with it
                )
                _in_flight().owners[process.pid] = os.getpid()
        except OSError as error:
            raise DrmCommunicationException(f"cannot run {program}: {error.strerror}") from error
        with process:
            try:
                stdout, stderr = _collect(process, program, self._limit(timeout))
            except BaseException as error:
                with contextlib.suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
                if isinstance(error, OutcomeUnknown):
                    error.command = argv
                raise
            finally:
                _in_flight().owners.pop(process.pid, None)
        return logged(Result(argv, process.returncode, stdout, stderr, stdin))

    def read(self, paths: Sequence[str]) -> list[bytes | None]:
        return list(_files.read_all(paths))

    def read_from(self, path: str, offset: int, limit: int) -> tuple[bytes, int] | None:
        return _files.read_surely(path, offset, limit)

    def write(self, files: Mapping[str, bytes]) -> None:
        for path, data in files.items():
            with _files.storing(path):
                _files.write(path, data)

    def make_folder(self, path: str) -> None:
        with _files.storing(path):
            _files.make_folder(path)

    def claim(self, path: str, text: str | None) -> str | None:
        with _files.storing(path):
            return _files.read_claim(path) if text is None else _files.claim(path, text)

    def remove(self, paths: Iterable[str]) -> None:
        for path in paths:
            with _files.storing(path):
                _files.remove(path)


class _InFlight:
    """The commands that are running. At exit they are killed, since nobody is left to time them out."""

    def __init__(self) -> None:
        self.owners: dict[int, int] = {}
        self.exiting = False
        atexit.register(self._end_all)

    def _end_all(self) -> None:
        with no_fork():
            self.exiting = True
        for command, owner in list(self.owners.items()):
            if owner == os.getpid():  # and not the parent of a forked child
                with contextlib.suppress(OSError):
                    os.killpg(command, signal.SIGKILL)


_in_flight = functools.cache(_InFlight)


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
    with contextlib.suppress(AttributeError, OSError):
        return open(os.memfd_create("stdin"), "w+b")
    import tempfile

    return tempfile.TemporaryFile()


def _collect(process: "subprocess.Popen[bytes]", name: str, timeout: float) -> tuple[str, str]:
    """Like `communicate`, but with a cap on output, and not held up by a daemon that keeps the pipes."""
    assert process.stdout and process.stderr
    deadline, pause = time.monotonic() + timeout, 0.00005
    output = {process.stdout.fileno(): bytearray(), process.stderr.fileno(): bytearray()}
    with selectors.PollSelector() as selector:
        for fd in output:
            selector.register(fd, selectors.EVENT_READ)
        while selector.get_map() or process.poll() is None:
            if time.monotonic() > deadline:
                raise OutcomeUnknown(f"{name} gave no answer within {timeout:g} seconds")
            if not selector.get_map():  # the pipes close a moment before the process can be reaped
                time.sleep(pause := min(pause * 1.5, 0.05))
                continue
            ready = selector.select(0.2)
            if not ready and process.poll() is not None and not selector.select(0):
                break
            for key, _ in ready:
                if not (piece := os.read(key.fd, 1 << 16)):
                    selector.unregister(key.fd)
                output[key.fd] += piece
                if len(output[key.fd]) > MAX_OUTPUT:
                    raise OutcomeUnknown(f"{name} printed more than {MAX_OUTPUT >> 20} MiB")
    stdout, stderr = (data.decode(errors="surrogateescape") for data in output.values())
    return stdout, stderr
