"""A pool's memory on disk: a log of its unfinished jobs, their environments, and the ids that are taken."""

import contextlib
import os
import resource
from collections.abc import Container, Iterable

from .exit_records import parse_lines, to_json, write_all
from .protocol import Any, Refusal

FORMAT = 1
LOG = "log"
_ID_BLOCK = 1000
_LOG_SLACK = 4 << 20


class Environment:
    """Inherited variables, shared by the jobs that have them. `name` is their file, once a job must wait."""

    def __init__(self, variables: dict[str, str], name: str | None = None) -> None:
        self.variables = variables
        self.name = name
        self.starts = 0
        """How many jobs it has started at once since it was last on disk."""


def read_log(folder: str) -> list[list[Any]]:
    """The intact records of a pool."""
    try:
        with open(os.path.join(folder, LOG), "rb") as file:
            records = [record for record in parse_lines(file.read()) if record and isinstance(record, list)]
    except (FileNotFoundError, NotADirectoryError):
        return []
    if records and records[0][0] == "format" and records[0][1:] != [FORMAT]:
        raise Refusal("denied", f"{folder} was written by a newer release of drmaa2py")
    return records


class Spool:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.spare_ids = range(0)
        self._log = os.path.join(folder, LOG)
        self._environments = os.path.join(folder, "environments")
        self._stored: dict[str, Environment] = {}
        self._fd = -1
        self._pending: list[Any] = []
        self._size = self._size_when_written = 0

    def add(self, *record: Any) -> None:
        self._pending.append(record)

    def commit(self, *, sync: bool = False) -> None:
        """Write what was added. That survives this process; with `sync` it survives the machine."""
        if self._pending:
            data = "\n".join(["", *map(to_json, self._pending)]).encode()
            try:
                write_all(self._fd, data)
            except OSError:
                os.ftruncate(self._fd, self._size)
                raise
            self._size += len(data)
            self._pending.clear()
        if sync:
            os.fsync(self._fd)

    def try_commit(self, *, sync: bool = False) -> None:
        """The records stay pending until the disk has room."""
        if self._pending or sync:
            with contextlib.suppress(OSError):
                self.commit(sync=sync)

    def commit_or_forget(self, *records: tuple[Any, ...], sync: bool = False) -> None:
        """Write records ahead of an act that is called off if this raises."""
        self._pending += records
        try:
            self.commit(sync=sync)
        except OSError:
            del self._pending[-len(records) :]
            raise

    def is_bloated(self) -> bool:
        allowed = resource.getrlimit(resource.RLIMIT_FSIZE)[0]  # its first caller's, which it cannot raise
        slack = _LOG_SLACK if allowed == resource.RLIM_INFINITY else min(_LOG_SLACK, allowed // 4)
        return self._size > 2 * self._size_when_written + slack

    def is_deleted(self) -> bool:
        return not os.access(self._log, os.F_OK)

    def rewrite(self, records: Iterable[Any]) -> None:
        """Replace the log with the few records that say the same."""
        data = "\n".join(map(to_json, [("format", FORMAT), *records])).encode()
        os.makedirs(self._environments, 0o700, exist_ok=True)
        _write(new := f"{self._log}.new", data)
        fd = os.open(new, os.O_WRONLY | os.O_APPEND)
        os.replace(new, self._log)
        if self._fd >= 0:
            os.close(self._fd)
        self._fd, self._size, self._size_when_written = fd, len(data), len(data)
        self._pending.clear()
        _sync_folder(self.folder)

    def new_id(self) -> str:
        if not self.spare_ids:
            self.spare_ids = _take_ids(os.path.join(os.path.dirname(self.folder), "ids"))
        number, self.spare_ids = self.spare_ids[0], self.spare_ids[1:]
        return str(number)

    def store(self, environment: Environment) -> None:
        if environment.name is None:
            name = os.urandom(8).hex()
            _write(os.path.join(self._environments, name), to_json(environment.variables).encode())
            _sync_folder(self._environments)
            environment.name, self._stored[name] = name, environment

    def load(self, name: str) -> Environment | None:
        if name not in self._stored:
            try:
                with open(os.path.join(self._environments, name), "rb") as file:
                    self._stored[name] = Environment(next(parse_lines(file.read())), name)
            except (FileNotFoundError, StopIteration):
                return None
        return self._stored[name]

    def keep_environments(self, used: Container[Environment | None]) -> None:
        """Remove the others. That is done now and then, so that a burst stores its variables once."""
        unused = [name for name, environment in self._stored.items() if environment not in used]
        for name in unused:
            environment = self._stored.pop(name)
            environment.name, environment.starts = None, 0
        _remove(self._environments, unused)

    def remove_orphaned_environments(self) -> None:
        _remove(self._environments, set(os.listdir(self._environments)) - self._stored.keys())


def _take_ids(folder: str) -> range:
    """A block of ids that no pool of this state folder has had, since one session may span machines."""
    os.makedirs(folder, 0o700, exist_ok=True)
    while True:
        block = max(_blocks(folder), default=-1) + 1
        try:
            os.symlink("taken", os.path.join(folder, str(block)))
        except FileExistsError:
            continue
        blocks = _blocks(folder)
        if block == max(blocks):  # Otherwise its earlier owner's link may just have been removed.
            _sync_folder(folder)
            _remove(folder, [str(old) for old in blocks if old < block])
            return range(block * _ID_BLOCK + 1, (block + 1) * _ID_BLOCK + 1)


def _blocks(folder: str) -> list[int]:
    return [int(name) for name in os.listdir(folder) if name.isdecimal()]


def _write(path: str, data: bytes) -> None:
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    try:
        write_all(fd, data)
        os.fsync(fd)
    except OSError:
        os.unlink(path)
        raise
    finally:
        os.close(fd)


def _sync_folder(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    with contextlib.suppress(OSError):  # Some file systems cannot sync a folder.
        os.fsync(fd)
    os.close(fd)


def _remove(folder: str, names: Iterable[str]) -> None:
    for name in names:
        with contextlib.suppress(OSError):
            os.unlink(os.path.join(folder, name))
