"""What the core asks of a host, beyond what backends do."""

import logging
import math
import shlex
import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from drmaa2py._model.errors import InvalidArgumentException, OutOfResourceException
from drmaa2py.backend import Host, Result

if TYPE_CHECKING:
    import pexpect

_command_log = logging.getLogger("drmaa2py.commands")
_APPEND = 'umask 077 && command -p mkdir -p "${1%/*}" && command -p cat >>"$1"'
_A_DAY = 86400


class Piece(NamedTuple):
    """Bytes for a place in a file. Without an offset they replace all of it at once."""

    path: str
    offset: int | None
    data: bytes


class SiteHost(Host):
    is_remote: ClassVar[bool] = False

    def __init__(self, timeout: float, commands: Mapping[str, Sequence[str]]) -> None:
        self._timeout, self._commands = timeout, commands

    def replaced(self, argv: Sequence[str]) -> list[str]:
        """With the site's replacement for the program, if it has one."""
        return [*self._commands.get(argv[0], argv[:1]), *argv[1:]]

    def now(self) -> float:
        """Unix time by its clock, which is nearer to the scheduler's than a laptop's is."""
        return time.time()

    def append(self, path: str, text: str) -> None:
        """Add to a private file, in a folder that it makes if need be. Raises `OutOfResourceException`."""
        result = self.run(["/bin/sh", "-c", _APPEND, "sh", path], stdin=text)
        if result.status:
            raise result.error(default=OutOfResourceException)

    def run_patiently(self, script: str) -> Result:
        """Run shell text that copies files of any size, and so has no time limit."""
        return self.run(["/bin/sh"], stdin=f"{script}\n", directory="/", timeout=math.inf)

    @abstractmethod
    def write_pieces(self, pieces: Sequence[Piece]) -> None:
        """In order, into private files that it makes if need be. Raises `OutOfResourceException`."""

    def greet(self) -> None:
        """Let whoever opens a session answer any prompts, rather than a background thread later."""

    @abstractmethod
    def home_of_jobs(self) -> str:
        """What HOME_DIR stands for."""

    @abstractmethod
    def job_dir(self, given: str | None, state_dir: str) -> str:
        """The absolute path that the setting names there, or its default."""

    @abstractmethod
    def spawn(self, argv: Sequence[str], folder: str, options: dict[str, Any]) -> "pexpect.spawn[Any]":
        """Run a command on a terminal, with `pexpect.spawn`'s options. `folder` can take a private file."""

    def _limit(self, timeout: float | None) -> float:
        return _A_DAY if timeout == math.inf else min(timeout or self._timeout, self._timeout)


def logged(result: Result) -> Result:
    if _command_log.isEnabledFor(logging.DEBUG):
        _command_log.debug("%s -> %d", shlex.join(result.argv), result.status, extra={"result": result})
    return result


def on_terminal(argv: Sequence[str], options: Mapping[str, Any]) -> "pexpect.spawn[Any]":
    import pexpect  # few programs need a terminal

    from drmaa2py._site.terminal import Terminal

    try:
        return Terminal(argv[0], list(argv[1:]), **options)
    except pexpect.ExceptionPexpect as error:
        raise InvalidArgumentException(f"argv: {error}") from error
