"""Final outcomes, kept as JSON lines beside a job's other files for as long as the job is."""

import json
import os
from collections.abc import Iterator

from .protocol import Any, Record

to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def write_all(fd: int, data: bytes) -> None:
    while data:
        data = data[os.write(fd, data) :]


def parse_lines(data: bytes) -> Iterator[Any]:
    """The lines that are intact."""
    for line in data.decode(errors="replace").split("\n"):
        try:
            if line[:1] in ("{", "["):
                yield json.loads(line)
        except (ValueError, RecursionError):
            continue


def append(path: str, row: Record) -> None:
    append_text(path, f"\n{to_json(row)}")  # The newline comes first, to close off a torn line.


def append_text(path: str, text: str) -> None:
    fd = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        write_all(fd, text.encode())
    finally:
        os.close(fd)


def parse(data: bytes, job_id: str) -> list[Record]:
    """One job's rows. A duplicate that lost the claim writes to the same file."""
    return [row for row in parse_lines(data) if _is_row(row) and row["id"] == job_id]


def _is_row(row: Any) -> bool:
    try:
        return bool(row["id"] and row["state"]) and all(range(*part) for part in row.get("indices", ()))
    except (TypeError, ValueError, LookupError):
        return False


def read(path: str | None) -> bytes:
    try:
        with open(path or os.devnull, "rb") as file:
            return file.read()
    except OSError:
        return b""


def indices_of(row: Record) -> list[int | None]:
    """None stands for a job that is no array."""
    return [index for part in row.get("indices", ()) for index in range(*part)] or [None]
