"""A command on a terminal of the remote host. A script keeps its variables off the command line."""

import os
from typing import Any

import pexpect

from drmaa2py._model.errors import DrmCommunicationException
from drmaa2py._shell import exports, quote
from drmaa2py._site.host import on_terminal
from drmaa2py._site.ssh.connection import Connection
from drmaa2py._site.ssh.requests import call
from drmaa2py.backend import Command, without

_BEGIN = "drmaa2py-terminal-begins"
_TRIES = 4
"""Each is on another connection, which other processes may have filled too."""


def script(command: Command, umask: str) -> bytes:
    """It removes itself."""
    lines = [
        '[ -n "${BASH_VERSION-}" ] || ! command -v bash >/dev/null || exec bash "$0"\n',
        f'rm -f "$0"; cd {quote(command.directory or "/")} || exit; umask {umask}\n',
        *exports(without(dict(command.environment or {}), ["TERM"])),
        f"printf {_BEGIN}\n",
        call("exec", *command.argv),
    ]
    return os.fsencode("".join(lines))


def run(connection: Connection, path: str, options: dict[str, Any], timeout: float) -> "pexpect.spawn[Any]":
    """Start the script at `path`, and read past the banners."""
    remote = f'exec env -i "TERM=$TERM" /bin/sh {quote(path)}'
    for tries_left in reversed(range(_TRIES)):
        child = on_terminal(connection.master.command(remote, terminal=True), options)
        if not child.expect_exact([_BEGIN, pexpect.EOF, pexpect.TIMEOUT], timeout):
            return child
        child.close(force=True)
        said = os.fsdecode(child.before or "").strip()[-500:]
        if not (tries_left and connection.move_on(said, timeout)):
            break
    raise DrmCommunicationException(f"cannot open a terminal on {connection.name}: {said}")
