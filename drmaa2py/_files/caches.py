"""Having a shared file system forget what this machine has cached of it.

With its default options, NFS asks the server again when a file or a folder is opened. With `nocto` it does not,
and neither do FUSE and SMB, so there the kernel is told to ask.
"""

import contextlib
import functools
import os
from collections.abc import Iterable
from enum import Enum, auto

_KEEPERS = ("fuse", "cifs", "smb", "9p", "virtiofs", "beegfs")
_AT_EMPTY_PATH, _AT_STATX_FORCE_SYNC, _STATX_BASIC_STATS = 0x1000, 0x2000, 0x7FF


class Caching(Enum):
    NONE = auto()
    """A local disk, or a file system that keeps all machines in step, as Lustre does."""
    UNTIL_OPENED = auto()
    UNTIL_ASKED = auto()


@functools.cache
def caching(device: int) -> Caching:
    """Of the file system with this `st_dev`."""
    try:
        with open("/proc/self/mountinfo", errors="replace") as table:
            mounts = [line.split() for line in table]
    except OSError:  # macOS
        return Caching.UNTIL_OPENED
    number = f"{os.major(device)}:{os.minor(device)}"
    kind = next((mount[mount.index("-") + 1 :] for mount in mounts if mount[2] == number), [""])
    if kind[0].startswith("nfs"):
        return Caching.UNTIL_ASKED if "nocto" in kind[-1].split(",") else Caching.UNTIL_OPENED
    return Caching.UNTIL_ASKED if kind[0].startswith(_KEEPERS) else Caching.NONE


def status(fd: int) -> os.stat_result:
    """As it is now, for a file that has just been opened."""
    if caching((cached := os.fstat(fd)).st_dev) is not Caching.UNTIL_ASKED:
        return cached
    import ctypes

    with contextlib.suppress(AttributeError):  # glibc before 2.28
        flags, answer = _AT_EMPTY_PATH | _AT_STATX_FORCE_SYNC, ctypes.create_string_buffer(256)
        ctypes.CDLL(None).statx(fd, b"", flags, _STATX_BASIC_STATS, answer)
    return os.fstat(fd)


def revalidate(folder: str, names: Iterable[str] = ()) -> None:
    """Forget which names a folder has and lacks. FUSE forgets only those that are given."""
    with contextlib.suppress(OSError):
        fd = _open_folder(folder)
        try:
            for name in names if caching(status(fd).st_dev) is Caching.UNTIL_ASKED else ():
                # Linux never links to a folder, but it looks the new name up afresh before it refuses.
                with contextlib.suppress(OSError):
                    os.link("/", name, dst_dir_fd=fd)
        finally:
            os.close(fd)


def revalidate_name(path: str) -> None:
    folder, _, name = path.rpartition("/")
    revalidate(folder or "/", [name])


def _open_folder(folder: str) -> int:
    try:
        return os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:  # which may itself be a cached answer
        if os.path.dirname(folder) != folder:
            revalidate_name(folder)
        return os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
