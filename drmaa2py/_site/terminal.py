"""Starting a program on a terminal of its own."""

import fcntl
import os
import struct
import termios
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import pexpect
from ptyprocess import PtyProcess  # type: ignore[import-untyped]


class Terminal(pexpect.spawn):  # type: ignore[type-arg]
    """pexpect's own start waits for a pipe to close, which never happens under gevent 25.8 and later."""

    def _spawnpty(
        self, args: Sequence[str], *, echo: bool, dimensions: tuple[int, int] = (24, 80), **options: Any
    ) -> PtyProcess:
        ours, theirs = os.openpty()
        with open(theirs, "rb", buffering=0):
            fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", *dimensions, 0, 0))
            if not echo:
                attributes = termios.tcgetattr(theirs)
                attributes[3] &= ~termios.ECHO
                termios.tcsetattr(theirs, termios.TCSANOW, attributes)
            if not (pid := os.fork()):
                _become(args, theirs, **options)
        return PtyProcess(pid, ours)


def _become(
    args: Sequence[str],
    terminal: int,
    *,
    env: Mapping[str, str] | None,
    cwd: str | None,
    preexec_fn: Callable[[], object] | None,
) -> NoReturn:
    """A failure shows on the terminal, as in a shell."""
    try:
        os.setsid()
        fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
        for stream in range(3):
            os.dup2(terminal, stream)
        os.closerange(3, min(os.sysconf("SC_OPEN_MAX"), 1 << 20))
        os.chdir(cwd or ".")
        if preexec_fn:
            preexec_fn()
        os.execve(args[0], list(args), os.environ if env is None else env)
    except Exception as error:
        os.write(2, f"{error}\n".encode(errors="replace"))
    finally:
        os._exit(127)
