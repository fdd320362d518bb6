"""Starting a program on a terminal of its own."""

import fcntl
import os
import pty
import struct
import termios
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import pexpect
from ptyprocess import PtyProcess  # type: ignore[import-untyped]


class Terminal(pexpect.spawn):  # type: ignore[type-arg]
    """pexpect's own start waits for a pipe to close, which never happens under gevent 25.8 and later."""

    def _spawnpty(self, args: Sequence[str], **options: Any) -> PtyProcess:
        pid, descriptor = pty.fork()
        if pid == pty.CHILD:
            _become(args, **options)
        return PtyProcess(pid, descriptor)


def _become(
    args: Sequence[str],
    *,
    env: Mapping[str, str] | None,
    cwd: str | None,
    echo: bool,
    preexec_fn: Callable[[], object] | None,
    dimensions: tuple[int, int] = (24, 80),
) -> NoReturn:
    """A failure shows on the terminal, as in a shell."""
    try:
        fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("HHHH", *dimensions, 0, 0))
        if not echo:
            attributes = termios.tcgetattr(0)
            attributes[3] &= ~termios.ECHO
            termios.tcsetattr(0, termios.TCSANOW, attributes)
        os.closerange(3, min(os.sysconf("SC_OPEN_MAX"), 1 << 20))
        os.chdir(cwd or ".")
        if preexec_fn:
            preexec_fn()
        os.execve(args[0], list(args), os.environ if env is None else env)
    except Exception as error:
        os.write(2, f"{error}\n".encode(errors="replace"))
    finally:
        os._exit(127)
