"""The machine that runs a scheduler's commands and sees the job folder."""

import posixpath
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from drmaa2py._model.errors import (
    Drmaa2Exception,
    ImplementationSpecificException,
    OutcomeUnknown,
    UnsupportedOperationException,
)

ErrorTable = Sequence[tuple[str, type[Drmaa2Exception]]]
"""Pieces of a scheduler's messages, and what each means. The first that matches wins."""
_CUT_SHORT = (124, *range(129, 160))
"""How `timeout` and a shell tell that a command was killed."""


class Command(NamedTuple):
    """A command line, with all that it needs. The fields are as in `Host.run`."""

    argv: Sequence[str]
    stdin: str | None = None
    environment: Mapping[str, str] | None = None
    directory: str | None = None
    files: Mapping[str, bytes] = {}
    """Private files that are written before it runs."""


class Claim:
    """The link that will name a submission's one rightful job. A backend only passes it to `Host.submit`."""

    def __init__(self, path: str, prefix: str, files: Mapping[str, bytes], owner: str | None = None) -> None:
        self.path = path
        self.prefix = prefix
        """What precedes the job's id in the link."""
        self.files = files
        """The job's files that have yet to be written."""
        self.owner = owner
        """What the link says, if the host has made or read it."""


class Result(NamedTuple):
    """A command that has ended. Bytes that are not UTF-8 appear as surrogate escapes."""

    argv: Sequence[str]
    status: int
    stdout: str = ""
    stderr: str = ""
    stdin: str | None = None

    def error(
        self, table: ErrorTable = (), default: type[Drmaa2Exception] = ImplementationSpecificException
    ) -> Drmaa2Exception:
        """The exception for this failure, in the command's own words."""
        said = f"{self.stderr.strip()}\n{self.stdout.strip()}".strip()
        known = next((kind for piece, kind in table if piece in said), None)
        kind = known or default
        origin = f"exit status {self.status} from: {_shorten(shlex.join(self.argv), 400)}"
        error = kind(_shorten(said, 1000) or f"no message ({origin})")
        vars(error)["__notes__"] = [origin]  # tracebacks show it from Python 3.11
        error.command, error.output = self.argv, said
        if isinstance(error, ImplementationSpecificException):
            error.code = self.status
        elif isinstance(error, OutcomeUnknown):
            error.may_be_refusal = known is None and self.status > 0 and self.status not in _CUT_SHORT
        return error


def _shorten(text: str, limit: int) -> str:
    printable = text[:limit].encode(errors="replace").decode()
    return printable + " ..." if len(text) > limit else printable


class Process(Protocol):
    """A command that `Host.start` has begun."""

    def poll(self) -> int | None:
        """Its exit status, or minus the signal that killed it; None while it runs."""

    def terminate(self) -> None:
        """Send it SIGTERM."""


class Host(ABC):
    """Runs commands and reaches files. The file calls take batches, as each may cost a round trip."""

    user: str
    home: str
    """From the user database, whatever HOME says."""

    @abstractmethod
    def environment(self) -> dict[str, str]:
        """A fresh copy of the user's variables there."""

    def variable(self, name: str) -> str | None:
        """One of them."""
        return self.environment().get(name)

    @abstractmethod
    def directory(self) -> str:
        """Where relative paths start."""

    def umask(self) -> int:
        """The user's there, which jobs get."""
        return 0o022

    @abstractmethod
    def which(self, command: str) -> str | None:
        """The path of a program, or of the site's replacement for it."""

    @abstractmethod
    def run(
        self,
        argv: Sequence[str],
        *,
        stdin: str | None = None,
        environment: Mapping[str, str] | None = None,
        directory: str | None = None,
        timeout: float | None = None,
    ) -> Result:
        """Run a command under the time limit, or a shorter `timeout`, by default with the user's whole environment.

        The site's replacement for `argv[0]` is used if it has one. Raises `OutcomeUnknown` if the command
        hangs, and `DrmCommunicationException` if it cannot be started.
        """

    def submit(self, command: Command, claim: Claim | None = None, job_id_pattern: str = "") -> Result:
        """Write the files, and `run` the command that submits a job.

        Over SSH that is one round trip, which also makes the claim if the answer is one line that matches
        `job_id_pattern`; see `Traits.plain_answer`. Give no pattern if that job may yet be replaced.
        """
        if claim:
            self.prepare(claim)
        self.write(command.files)
        return self.run(
            command.argv, stdin=command.stdin, environment=command.environment, directory=command.directory
        )

    def prepare(self, claim: Claim) -> None:
        """Write the job's files, and make the folder of its claim."""
        self.write(claim.files)
        self.make_folder(posixpath.dirname(claim.path))
        claim.files = {}

    def start(self, argv: Sequence[str], *, environment: Mapping[str, str], output: str) -> Process:
        """Begin a command that has no time limit, and both of whose streams go to a private file."""
        raise UnsupportedOperationException("this host cannot keep a command running")

    @abstractmethod
    def read(self, paths: Sequence[str]) -> list[bytes | None]:
        """Whole files; None for each that does not exist."""

    @abstractmethod
    def read_from(self, path: str, offset: int, limit: int) -> tuple[bytes, int] | None:
        """Up to `limit` bytes from `offset` on, and the file's size; None if it does not exist."""

    @abstractmethod
    def write(self, files: Mapping[str, bytes]) -> None:
        """Write private files, each whole or not at all, and make the folders that they need."""

    @abstractmethod
    def make_folder(self, path: str) -> None:
        """Make a private folder and its parents, unless they exist."""

    @abstractmethod
    def claim(self, path: str, text: str | None) -> str | None:
        """Atomically link `path` to `text` unless it is linked, and return what it says. None only reads."""

    @abstractmethod
    def remove(self, paths: Iterable[str]) -> None:
        """Remove files and whole folders, if they exist."""
