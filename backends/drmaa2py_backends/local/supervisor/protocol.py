"""How a client and the supervisor find each other and talk. Only their owner can reach the socket."""

import marshal
import os
import socket
import stat
from typing import Any

Record = dict[str, Any]

PROTOCOL = 1
REVISION = 1
"""A supervisor without one knows neither retries nor arrays from 0 or with listed indices."""
GOODBYE = None
"""The last message of a supervisor that leaves in good order. It has acted on nothing that is unanswered."""

_MARSHAL_VERSION = 4  # Every supported Python reads it, and clients may run under different ones.
_HEADER = 4


class Refusal(Exception):
    """A request that cannot be granted. `kind` is a key of the client's `errors.py`."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


def encode(message: Any) -> bytes:
    data = marshal.dumps(message, _MARSHAL_VERSION)
    return len(data).to_bytes(_HEADER, "big") + data


def decode(buffer: bytearray) -> list[Any]:
    """Take the whole messages out of a buffer."""
    messages, start = [], 0
    while (end := start + _HEADER + int.from_bytes(buffer[start : start + _HEADER], "big")) <= len(buffer):
        messages.append(marshal.loads(buffer[start + _HEADER : end]))
        start = end
    del buffer[:start]
    return messages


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
