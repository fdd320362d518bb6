"""Private files on this machine, safe on NFS and Lustre: no locks, only links and renames.

NFS shows a file as it was when last closed elsewhere, provided that it is opened anew. It caches names, missing
ones too, for up to a minute. And it may repeat a request whose answer was lost, which then fails.
"""

import contextlib
import errno
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from drmaa2py._files.caches import revalidate, revalidate_name, status
from drmaa2py._model.errors import Drmaa2Exception, OutOfResourceException

T = TypeVar("T")


class storing:
    """Turn a failure of the file system under `path` into our own error."""

    def __init__(self, path: str, verb: str = "write to") -> None:
        self._path, self._verb = path, verb

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, OSError) and not isinstance(error, Drmaa2Exception):
            raise OutOfResourceException(
                f"cannot {self._verb} {self._path}: {error.strerror or error}"
            ) from error


def make_folder(path: str) -> None:
    """Unlike `os.makedirs`, this makes the parents private too."""
    with contextlib.suppress(FileExistsError):
        _with_parent(path, lambda: os.mkdir(path, 0o700))


def _with_parent(path: str, create: Callable[[], T]) -> T:
    try:
        return create()
    except FileNotFoundError:
        make_folder(os.path.dirname(path))
        return create()


def write_all(fd: int, data: bytes) -> None:
    while data:
        data = data[os.write(fd, data) :]


def write(path: str, data: bytes, *, sync: bool = False) -> None:
    """Readers see the whole file or none of it."""
    draft = f"{path}.{os.urandom(4).hex()}.tmp"
    fd = _with_parent(path, lambda: os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    try:
        try:
            write_all(fd, data)
            if sync:
                os.fsync(fd)
        finally:
            os.close(fd)
        try:
            os.replace(draft, path)
        except FileNotFoundError:  # a repeated rename finds its work done
            if read_from(path) != (data, len(data)):
                raise
    except BaseException:
        remove(draft)
        raise
    if sync:
        sync_folder(os.path.dirname(path))


def touch(path: str) -> None:
    """Make an empty file if there is none, and its folder is there."""
    with contextlib.suppress(OSError):
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK, 0o600))


def sync_folder(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some file systems cannot sync a folder
            os.fsync(fd)
    finally:
        os.close(fd)


def _again_if_stale(read: Callable[..., T], path: str, *arguments: object) -> T:
    """ESTALE says that another machine has removed or replaced the file. Twice, it is the mount that is broken."""
    try:
        return read(path, *arguments)
    except OSError as error:
        if error.errno != errno.ESTALE:
            raise
    revalidate_name(path)
    return read(path, *arguments)


def names_in(folder: str) -> list[str]:
    """Empty if the folder is missing. Listing opens it, so the answer is fresh."""
    try:
        return _again_if_stale(os.listdir, folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def read_from(path: str, offset: int = 0, limit: int | None = None) -> tuple[bytes, int] | None:
    """Bytes from `offset` on, and the file's size. None if it is missing, which may be a cached answer."""
    return _again_if_stale(_read_from, path, offset, limit)


def read_surely(path: str, offset: int = 0, limit: int | None = None) -> tuple[bytes, int] | None:
    """Like `read_from`, but None only if the file is missing now."""
    if (found := read_from(path, offset, limit)) is None:
        revalidate_name(path)
        return read_from(path, offset, limit)
    return found


def read_all(paths: Sequence[str]) -> Iterator[bytes | None]:
    """Like `read_surely` for each whole file, at the cost of one revalidation for each folder."""
    revalidated: set[str] = set()
    for path in paths:
        found = read_from(path)
        if found is None and (folder := os.path.dirname(path)) not in revalidated:
            revalidated.add(folder)
            revalidate(folder, (name for parent, name in map(os.path.split, paths) if parent == folder))
            found = read_from(path)
        yield found[0] if found else None


def _read_from(path: str, offset: int, limit: int | None) -> tuple[bytes, int] | None:
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except (FileNotFoundError, NotADirectoryError):
        return None
    try:
        size = status(fd).st_size
        end = size if limit is None else min(size, offset + limit)
        pieces = []
        while offset < end and (piece := os.pread(fd, end - offset, offset)):
            pieces.append(piece)
            offset += len(piece)
        return b"".join(pieces), size
    finally:
        os.close(fd)


def modified(path: str) -> float | None:
    """When a file was last written to, by its file system's clock. None if it is missing."""
    revalidate_name(path)
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except FileNotFoundError:
        return None
    try:
        return status(fd).st_mtime
    finally:
        os.close(fd)


def cached_claim(path: str) -> str | None:
    """What a link says, or said up to a minute ago."""
    try:
        text: str = _again_if_stale(os.readlink, path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return text


def read_claim(path: str) -> str | None:
    """What a link says now."""
    revalidate_name(path)
    return cached_claim(path)


def claim(path: str, text: str) -> str:
    """The first writer wins; everyone learns the winner's text. A repeated request finds its own."""
    while True:
        try:
            _with_parent(path, lambda: os.symlink(text, path))
        except FileExistsError:
            if (winner := text if cached_claim(path) == text else read_claim(path)) is not None:
                return winner
        else:
            return text


def claim_like(path: str, text: str, model: str) -> str:
    """Claim with a further name for the link `model`, which says the same. That takes no inode."""
    try:
        os.link(model, path, follow_symlinks=False)
    except FileNotFoundError:
        claim(model, text)
    except (OSError, NotImplementedError):  # it is taken, has too many names, or hard links are not offered
        pass
    else:
        return text
    return claim(path, text)


def remove(path: str) -> None:
    try:
        os.unlink(path)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except (IsADirectoryError, PermissionError):  # macOS says the latter of a folder
        import shutil

        shutil.rmtree(path, ignore_errors=True)
