"""Final outcomes, kept as JSON lines beside a job's other files for as long as the job is."""

import json
import os
import re
from collections.abc import Iterator
from typing import Any

from .protocol import Record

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
    fd = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        write_all(fd, f"\n{to_json(row)}".encode())  # The newline comes first, to close off a torn line.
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


def script_status(path: str, job_id: str, index: int | None) -> int | None:
    """What the shell around a task's script has recorded; see `spawn.SCRIPT_WRAPPER`."""
    match = re.search(rf"^exit {job_id}\.{index or ''} (\d+);".encode(), read(path), re.MULTILINE)
    return int(match[1]) if match else None
