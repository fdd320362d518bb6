"""A process that starts jobs for the supervisor, where that cannot give them their caller's `attributes`.

The caller starts it, so it has them. It tells the supervisor how each job ends, and leaves when that does.
"""

import os
import select
import socket
from typing import Any

from . import attributes, children, protocol, spawn
from .exits import Exits
from .protocol import Record

_TIMEOUT = 60.0
_LOCKS = 2


class Launcher:
    """The supervisor's end of the connection."""

    def __init__(self, connection: socket.socket, own: Record) -> None:
        self.socket = connection
        self.attributes = own
        self.ended: list[tuple[int, Record]] = []
        """The process id and result of each job whose end the supervisor has yet to act on."""
        self.is_gone = False
        self._inbox = bytearray()
        connection.settimeout(_TIMEOUT)

    def spawn(self, command: Record) -> int | None:
        """As `spawn.spawn`. None if the launcher had gone, and 0 if it went and may have started the job."""
        try:
            self.socket.sendall(protocol.encode(command))
        except OSError:
            self.is_gone = True
            return None
        while not self.is_gone:
            for kind, value in self.receive():
                if kind == "started":
                    return int(value)
                raise (spawn.Overloaded if kind == "overloaded" else spawn.StartFailure)(value)
        return 0

    def receive(self) -> list[Any]:
        """Read what has come, keep the ends, and return the answers."""
        try:
            data = self.socket.recv(1 << 16)
        except OSError:
            data = b""
        self.is_gone |= not data
        self._inbox += data
        messages = protocol.decode(self._inbox)
        self.ended += [value for kind, value in messages if kind == "ended"]
        return [message for message in messages if message[0] != "ended"]


def join(address: str) -> socket.socket | None:
    """Offer this process to the supervisor. None if there is none, or it has no need."""
    if not (connection := protocol.connect(address, _TIMEOUT)):
        return None
    connection.sendall(protocol.encode(("launcher", attributes.current())))
    # While it holds the supervisor's locks, no successor can take a job that it is starting for unstarted.
    is_wanted, locks, _, _ = socket.recv_fds(connection, 1, _LOCKS)
    if not is_wanted:
        return None
    for fd in locks:
        os.set_inheritable(fd, False)
    connection.settimeout(None)
    return connection


def serve(connection: socket.socket, exits: Exits) -> None:
    signals, inbox = children.signal_pipe(), bytearray()
    while True:
        ready, _, _ = select.select([signals, connection.fileno()], [], [])
        if signals in ready:
            os.read(signals, 4096)
            for end in children.reap(exits):
                connection.sendall(protocol.encode(("ended", end)))
        if connection.fileno() in ready:
            if not (data := connection.recv(1 << 16)):
                return
            inbox += data
            for command in protocol.decode(inbox):
                connection.sendall(protocol.encode(_start(command)))


def _start(command: Record) -> tuple[str, Any]:
    try:
        return "started", spawn.spawn(command)
    except spawn.Overloaded as failure:
        return "overloaded", str(failure)
    except spawn.StartFailure as failure:
        return "failed", str(failure)
