"""How messages travel to and from the supervisor. Only its owner can reach the socket."""

import marshal
import os
import socket
import stat

from .protocol import Any, Refusal

_MARSHAL_VERSION = 4  # Every supported Python reads it, and clients may run under different ones.
_HEADER = 4


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._inbox = bytearray()

    def send(self, message: Any) -> None:
        self.socket.sendall(encode(message))

    def receive(self) -> list[Any]:
        """The messages that the next bytes complete. Raises ConnectionError once the other side has left."""
        if not (data := self.socket.recv(1 << 16)):
            raise ConnectionResetError
        inbox, messages, start = self._inbox, [], 0
        inbox += data
        while (end := start + _HEADER + int.from_bytes(inbox[start : start + _HEADER], "big")) <= len(inbox):
            messages.append(marshal.loads(inbox[start + _HEADER : end]))
            start = end
        del inbox[:start]
        return messages


def encode(message: Any) -> bytes:
    data = marshal.dumps(message, _MARSHAL_VERSION)
    return len(data).to_bytes(_HEADER, "big") + data


def connect(address: str, timeout: float) -> socket.socket | None:
    """None if no supervisor listens there."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(address)
    except BaseException as error:
        connection.close()
        if isinstance(error, (FileNotFoundError, ConnectionRefusedError)):
            return None
        raise
    connection.settimeout(timeout)
    return connection


def secure_folder(path: str) -> None:
    """Make the folder of sockets, and make sure that nobody else has prepared it."""
    if not os.path.lexists(path):
        os.makedirs(path, 0o700, exist_ok=True)
    found = os.lstat(path)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise Refusal("denied", f"{path} must be a folder that belongs to you and is closed to others")
