"""An append-only set of entries, as JSON lines in one file for each writing process.

Entries can be read in any order and any number of times. That is what makes it safe without locks: a
snapshot may repeat what a reader has seen, and two snapshots may be taken at once.
"""

import contextlib
import itertools
import json
import logging
import os
import re
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any

from drmaa2py import _files
from drmaa2py._forks import ForkSafe
from drmaa2py._model.struct import to_json
from drmaa2py._store import checksums, writers

Entry = dict[str, Any]
Line = tuple[Entry | None, str]
"""A line whose checksum holds comes without its entry, since `parsed` may never be needed for it."""
log = logging.getLogger("drmaa2py")

_OPEN, _CLOSED, _ENTRY = ".open", ".closed", ".entry"
_DAY = 86400
_MAX_FILE_SIZE = 8 << 20
_MAX_SMALL_FILES = 32
_NAME = re.compile(r"\d{10}\..*\.(open|closed|entry)")
_numbers = itertools.count()
_decode = json.JSONDecoder().decode
_sync = getattr(os, "fdatasync", os.fsync)


encode: Callable[[Entry], str] = to_json


class Journal(ForkSafe):
    """Files are named `<time>.<writer>.<number>`, and end in `.open` while their writer may append."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        super().__init__()

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._own: str | None = None
        self._offsets: dict[str, int] = {}
        self._exhausted: set[str] = set()
        self._listed: list[str] = []

    def append(self, lines: Sequence[str], *, sync: bool = False) -> None:
        """The file is opened anew each time: no descriptor can leak, and closing is what NFS publishes on."""
        data = _as_data(lines)
        with _files.storing(self.folder):
            with self._lock:
                if self._own and _age(self._own) > _DAY:
                    self.close()
                fresh = self._own is None
                own = self._own or _new_name()
                fd = os.open(f"{self.folder}/{own}{_OPEN}", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
                try:
                    self._own = None  # so that nothing is ever appended to a torn line
                    _files.write_all(fd, data)
                    # The size is not counted here, since a signal handler may append in between.
                    self._own, self._offsets[own] = own, os.lseek(fd, 0, os.SEEK_CUR)
                    if fresh:
                        _files.sync_folder(self.folder)
                    if self._offsets[own] > _MAX_FILE_SIZE:
                        self.close()
                except BaseException:
                    os.close(fd)
                    raise
            self._flush(fd, own, sync)  # outside the lock, so that threads share their syncs

    def _flush(self, fd: int, own: str, sync: bool) -> None:
        try:
            try:
                if sync:
                    _sync(fd)
            finally:
                os.close(fd)
        except OSError:  # NFS tells of a full disk only now, and the line may be torn
            with self._lock:
                self._own = None if self._own == own else self._own
            raise

    def add_as_names(self, lines: Sequence[str]) -> None:
        """For a disk with no room. Each short line becomes a further name of `../session.json`."""
        for line in lines:
            name = f"{int(time.time()):010}.{checksums.added(line)}{_ENTRY}"
            with _files.storing(self.folder), contextlib.suppress(FileExistsError):
                os.link(f"{os.path.dirname(self.folder)}/session.json", f"{self.folder}/{name}")

    def touch(self) -> None:
        """Show that this process is still there; see `silence`."""
        with self._lock, contextlib.suppress(OSError):
            if self._own:
                os.utime(f"{self.folder}/{self._own}{_OPEN}")
            else:
                self.append([])

    def silence(self, writer: str) -> float:
        """Seconds since a process has written to its files or touched them, by the file system's own clock."""
        try:
            paths = [f"{self.folder}/{name}" for name in self._names() if name.split(".")[1] == writer]
            last = max(filter(None, map(_files.modified, paths)), default=0)
        except OSError:
            return 0
        try:
            os.utime(parent := os.path.dirname(self.folder))
            return abs(os.stat(parent).st_mtime - last)
        except OSError:  # it is read-only here
            return abs(time.time() - last)

    def close(self) -> None:
        """Put this process's file on stable storage and hand it over. A later append starts a new one."""
        with self._lock, _files.storing(self.folder):
            own, self._own = self._own, None
            if own and os.path.exists(path := f"{self.folder}/{own}{_OPEN}"):
                with open(path, "ab") as file:
                    _sync(file.fileno())
                with contextlib.suppress(FileNotFoundError):  # NFS has repeated the rename
                    os.rename(path, f"{self.folder}/{own}{_CLOSED}")

    def close_quietly(self) -> None:
        with contextlib.suppress(OSError):
            self.close()

    def read(self) -> Iterator[tuple[Entry, str]]:
        """The entries that this object has not yet read or written, each with its line. One reader at a time."""
        return parsed(self.lines())

    def lines(self) -> Iterator[Line]:
        names = self._names()
        while True:
            all_there = True
            for name in names:
                all_there &= yield from self._read_on(name)
            # A file that is renamed or merged meanwhile may be missing from a listing under both names.
            if (all_there and names == self._listed) or (relisted := self._names()) == names:
                self._listed = names
                return
            names = relisted

    def _read_on(self, name: str) -> Generator[Line, None, bool]:
        """The rest of one file. Returns False if it has vanished."""
        stem = name.rpartition(".")[0]
        if stem in self._exhausted or stem == self._own:
            return True
        offset, is_final = self._offsets.get(stem, 0), _is_final(name)  # before it is read
        if (data := self._content(name, offset)) is None:
            return False
        # The pages of a long append reach an NFS server in any order, and those still to come read as zeros.
        unfinished = b"\0" in data and not _is_idle(name)
        yield from self._split(data, name, quietly=unfinished)
        self._offsets[stem] = offset + len(_whole_lines(data.partition(b"\0")[0]) if unfinished else data)
        if is_final:
            self._exhausted.add(stem)
        return True

    def compact(self, keep: Callable[[Entry, float], bool], *, force: bool = False) -> bool:
        """Merge the files that nobody appends to, once there are many. Returns whether it has.

        `keep` gets each entry, and the time since when files exist that are not being merged.
        """
        names = self._names()
        idle = [name for name in names if _is_idle(name)]
        if not (idle := idle if force else self._worth_merging(idle)):
            return False
        horizon = min([time.time(), *(int(name.split(".")[0]) for name in {*names} - {*idle})])
        lines: dict[str, None] = {}
        for name in idle:
            if (data := self._content(name)) is None:
                return False  # another process is at it
            entries = parsed(self._split(data, name))
            lines.update((line, None) for entry, line in entries if keep(entry, horizon))
        with _files.storing(self.folder):
            for data in _as_files(lines):
                _files.write(f"{self.folder}/{_new_name()}{_CLOSED}", data, sync=True)
            for name in idle:
                _files.remove(f"{self.folder}/{name}")
        return True

    def _worth_merging(self, idle: list[str]) -> list[str]:
        """If many are small, all from the first of those on, so that the entries keep their order."""
        if len(idle) < _MAX_SMALL_FILES:
            return []
        try:
            small = [name for name in idle if os.path.getsize(f"{self.folder}/{name}") < _MAX_FILE_SIZE]
        except OSError:  # another process is at it
            return []
        return idle[idle.index(small[0]) :] if len(small) >= _MAX_SMALL_FILES else []

    def _names(self) -> list[str]:
        return sorted(filter(_NAME.fullmatch, _files.names_in(self.folder)))

    def _content(self, name: str, offset: int = 0) -> bytes | None:
        """Its whole lines, or None if it has vanished."""
        if name.endswith(_ENTRY):
            return os.fsencode(name.partition(".")[2].removesuffix(_ENTRY)) + b"\n"
        found = _files.read_surely(f"{self.folder}/{name}", offset)
        return _whole_lines(found[0]) if found else None

    def _split(self, data: bytes, name: str, *, quietly: bool = False) -> Iterator[Line]:
        for stored in data.split(b"\n"):
            if line := checksums.intact(stored):
                yield None, line
            elif stored:
                line, is_intact = checksums.checked(stored)
                if entry := _entry_in(line):
                    yield entry, line
                if not (quietly or (entry and is_intact)):
                    log.warning(
                        "%s a damaged line of %s/%s", "mended" if entry else "skipped", self.folder, name
                    )


def parsed(lines: Iterable[Line]) -> Iterator[tuple[Entry, str]]:
    for known, line in lines:
        if entry := known or _entry_in(line):
            yield entry, line
        else:
            log.warning("skipped a damaged line of the journal: %.100s", line)


def _as_files(lines: Iterable[str]) -> Iterator[bytes]:
    """All but the last are full."""
    data = bytearray()
    for line in lines:
        if len(data) >= _MAX_FILE_SIZE:
            yield bytes(data)
            data.clear()
        data += _as_data([line])
    yield bytes(data)


def _as_data(lines: Iterable[str]) -> bytes:
    return "\n".join([*map(checksums.added, lines), ""]).encode()


def _entry_in(line: str) -> Entry | None:
    try:
        entry = _decode(line)
    except (ValueError, RecursionError):
        return None
    return (
        entry if isinstance(entry, dict) and isinstance(entry.get("token"), str) and "op" in entry else None
    )


def _whole_lines(data: bytes) -> bytes:
    return data[: data.rfind(b"\n") + 1]


def _age(name: str) -> float:
    return time.time() - int(name[:10])


def _is_final(name: str) -> bool:
    return not name.endswith(_OPEN) or writers.is_dead(name.split(".")[1])


def _is_idle(name: str) -> bool:
    """No writer appends to a file for longer than a day, which covers those on other machines."""
    return _is_final(name) or _age(name) > 7 * _DAY


def _new_name() -> str:
    """One writer's names sort in the order in which it made them."""
    return f"{int(time.time()):010}.{writers.this_writer()}.{next(_numbers):08x}"


def new_token() -> str:
    """Unique, and it starts with the time."""
    return f"{int(time.time()):08x}{os.urandom(5).hex()}"
