"""The machine that the caller runs on, as a `Host`."""

import os
import pwd
import shutil
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from drmaa2py import _files
from drmaa2py._model.errors import OutcomeUnknown
from drmaa2py._site import caller, paths, processes
from drmaa2py._site.host import Piece, SiteHost, logged, on_terminal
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
        variables = caller.environment()
        for name, value in self._pinned.items():
            if value is None:
                variables.pop(name, None)
            else:
                variables[name] = value
        return variables

    def variable(self, name: str) -> str | None:
        return self._pinned[name] if name in self._pinned else caller.variable(name)

    def directory(self) -> str:
        return caller.directory()

    def umask(self) -> int:
        return caller.umask()

    def home_of_jobs(self) -> str:
        return caller.variable("HOME") or self.home

    def job_dir(self, given: str | None, state_dir: str) -> str:
        if not given:
            return f"{state_dir}/jobs"
        return os.path.abspath(paths.expanded("job_dir", os.path.expanduser(given), os.environ))

    def which(self, command: str) -> str | None:
        return shutil.which(self.replaced([command])[0])

    def spawn(self, argv: Sequence[str], folder: str, options: dict[str, Any]) -> "pexpect.spawn[Any]":
        return on_terminal(self.replaced(argv), options)

    def start(self, argv: Sequence[str], *, environment: Mapping[str, str], output: str) -> Process:
        with _files.storing(output):
            sink = os.open(output, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            options: dict[str, Any] = {"executable": self.which(argv[0]), "env": environment, "cwd": "/"}
            return processes.start(self.replaced(argv), stdout=sink, stderr=sink, **options)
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
        if environment is None and self._pinned:
            environment = self.environment()
        # The caller's PATH finds the command, whatever environment it is given.
        executable = None if environment is None else self.which(argv[0])
        options = {"executable": executable, "env": environment, "cwd": directory}
        try:
            status, stdout, stderr = processes.run(
                self.replaced(argv), self._limit(timeout), stdin, **options
            )
        except OutcomeUnknown as error:
            error.command = argv
            raise
        return logged(Result(argv, status, stdout, stderr, stdin))

    def read(self, paths: Sequence[str]) -> list[bytes | None]:
        return list(_files.read_all(paths))

    def read_from(self, path: str, offset: int, limit: int) -> tuple[bytes, int] | None:
        return _files.read_surely(path, offset, limit)

    def write(self, files: Mapping[str, bytes]) -> None:
        for path, data in files.items():
            with _files.storing(path):
                _files.write(path, data)

    def append(self, path: str, text: str) -> None:
        with _files.storing(path):
            _files.make_folder(os.path.dirname(path))
            with open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "wb") as file:
                file.write(os.fsencode(text))

    def write_pieces(self, pieces: Sequence[Piece]) -> None:
        for path, offset, data in pieces:
            with _files.storing(path):
                if offset is None:
                    _files.write(path, data)
                    continue
                _files.make_folder(os.path.dirname(path))
                with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                    file.seek(offset)
                    file.write(data)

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
