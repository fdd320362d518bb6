"""A process that starts jobs for the supervisor, where that cannot give them their caller's `attributes`.

The caller starts it, so it has them. It tells the supervisor how each job ends, and leaves when that does.
"""

import os
import select
import socket

from . import attributes, children, spawn
from .channel import Channel, connect
from .exits import Exits
from .job import Run
from .protocol import Any, Record

_TIMEOUT = 60.0
_LOCKS = 2


class Launcher(Channel):
    """The supervisor's end of the connection."""

    def __init__(self, connection: socket.socket, own: Record) -> None:
        super().__init__(connection)
        self.attributes = own
        self.children: dict[int, Run] = {}
        self.ended: list[tuple[int, Record]] = []
        """The process id and result of each job whose end the supervisor has yet to act on."""
        self.is_gone = False
        connection.settimeout(_TIMEOUT)

    def spawn(self, command: Record) -> int | None:
        """As `spawn.spawn`. None if the launcher had gone, and 0 if it went and may have started the job."""
        try:
            self.send(command)
        except OSError:
            self.is_gone = True
            return None
        while not self.is_gone:
            for kind, value in self.answers():
                if kind == "started":
                    return int(value)
                raise (spawn.Overloaded if kind == "Overloaded" else spawn.StartFailure)(value)
        return 0

    def answers(self) -> list[Any]:
        """Read what has come, and keep the ends."""
        try:
            messages = self.receive()
        except OSError:
            self.is_gone, messages = True, []
        self.ended += [value for kind, value in messages if kind == "ended"]
        return [message for message in messages if message[0] != "ended"]


def join(address: str) -> Channel | None:
    """Offer this process to the supervisor. None if there is none, or it has no need."""
    if not (connection := connect(address, _TIMEOUT)):
        return None
    (channel := Channel(connection)).send(("launcher", attributes.current()))
    # While it holds the supervisor's locks, no successor can take a job that it is starting for unstarted.
    is_wanted, locks, _, _ = socket.recv_fds(connection, 1, _LOCKS)
    for fd in locks:
        os.set_inheritable(fd, False)
    connection.settimeout(None)
    return channel if is_wanted else None


def serve(channel: Channel, exits: Exits) -> None:
    """Raises ConnectionError when the supervisor has left."""
    signals = children.signal_pipe()
    while True:
        ready, _, _ = select.select([signals, channel.socket.fileno()], [], [])
        if signals in ready:
            os.read(signals, 4096)
            for end in children.reap(exits):
                channel.send(("ended", end))
        for command in channel.receive() if channel.socket.fileno() in ready else ():
            attributes.own.cache_clear()
            try:
                channel.send(("started", spawn.spawn(command)))
            except spawn.StartFailure as failure:
                channel.send((type(failure).__name__, str(failure)))
