"""The kernel's FUSE protocol, as fuse(4) gives it, for a file system whose methods take paths.

libfuse has one lifetime for the names of both files and folders, so each call would cost a request for each folder
on its path. Here the kernel remembers the names of folders, and nothing else.
"""

import collections
import contextlib
import ctypes
import errno
import itertools
import os
import stat
import struct

_HEADER = struct.Struct("IIQQ16x")
_ATTRIBUTES = struct.Struct("6Q10I")
_MOST_BYTES = 128 << 10
_FOLDER_SECONDS = 60
_DIRECT_IO, _BIG_WRITES = 1, 1 << 5
_SETS_MODE, _SETS_SIZE, _SETS_MTIME, _SETS_MTIME_NOW = 1, 8, 32, 256
#: FORGET, INTERRUPT and BATCH_FORGET
_UNANSWERED = (2, 36, 42)
#: The kernel does without the others, and takes a refused FLUSH, FSYNC or ACCESS for a success.
_REQUESTS = {
    1: "lookup", 3: "getattr", 4: "setattr", 5: "readlink", 6: "symlink", 8: "mknod", 9: "mkdir", 10: "unlink",
    11: "rmdir", 12: "rename", 13: "link", 14: "open", 15: "read", 16: "write", 17: "statfs", 18: "release",
    26: "init", 27: "opendir", 28: "readdir", 29: "releasedir", 35: "create",
}  # fmt: skip


def mount(folder):
    """For root. Returns the descriptor to serve."""
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0,allow_other".encode()
    if ctypes.CDLL(None, use_errno=True).mount(b"view", os.fsencode(folder), b"fuse", 0, options):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), folder)
    return device


def serve(device, files):
    requests = _Requests(files)
    methods = {number: getattr(requests, name) for number, name in _REQUESTS.items()}
    buffer = memoryview(bytearray(2 * _MOST_BYTES))
    while os.readv(device, [buffer]):
        length, number, request, node = _HEADER.unpack_from(buffer)
        if number in _UNANSWERED:
            continue
        answer, error = b"", 0 if number in methods else errno.ENOSYS
        try:
            if not error:
                answer = methods[number](node, bytes(buffer[_HEADER.size : length])) or b""
        except OSError as failure:
            error = failure.errno
        with contextlib.suppress(FileNotFoundError):  # Whoever asked was killed.
            os.write(device, struct.pack("IiQ", 16 + len(answer), -error, request) + answer)


def _packed(found):
    seconds, nanoseconds = zip(
        *(divmod(each, 10**9) for each in (found.st_atime_ns, found.st_mtime_ns, found.st_ctime_ns)),
        strict=True,
    )
    rest = (found.st_mode, found.st_nlink, found.st_uid, found.st_gid, 0, 0, 0)
    return _ATTRIBUTES.pack(found.st_ino, found.st_size, found.st_blocks, *seconds, *nanoseconds, *rest)


class _Requests:
    """Each method takes the number of a node and the body of a request, and returns that of the answer."""

    def __init__(self, files):
        self._files, self._numbers = files, itertools.count(2)
        self._paths, self._nodes, self._kinds = {1: "/"}, {}, {}
        self._open, self._listings = collections.defaultdict(list), {}

    def _path(self, node, name=None):
        if node not in self._paths:
            raise OSError(errno.ENOENT, "it was removed")
        if name is None:
            return self._paths[node]
        return f"{self._paths[node].rstrip('/')}/{os.fsdecode(name.partition(bytes(1))[0])}"

    def _drop(self, path):
        self._paths.pop(self._nodes.pop(path, None), None)

    def _entry(self, path):
        found = self._files.getattr(path)
        if self._kinds.get(node := self._nodes.get(path)) != (kind := stat.S_IFMT(found.st_mode)):
            self._drop(path)
            self._nodes[path] = node = next(self._numbers)
            self._paths[node], self._kinds[node] = path, kind
        return struct.pack("4Q8x", node, 0, _FOLDER_SECONDS * (kind == stat.S_IFDIR), 0) + _packed(found)

    def _status(self, node):
        if node not in self._paths and self._open.get(node):
            return os.fstat(self._open[node][0])
        return self._files.getattr(self._path(node))

    def _opened(self, node, descriptor):
        self._open[node].append(descriptor)
        return struct.pack("QI4x", descriptor, _DIRECT_IO)

    def init(self, node, body):
        return struct.pack("4I4x2I36x", 7, 26, 0, _BIG_WRITES, _MOST_BYTES, 1)

    def statfs(self, node, body):
        disk = os.statvfs(".")
        counts = (disk.f_blocks, disk.f_bfree, disk.f_bavail, disk.f_files, disk.f_ffree)
        return struct.pack("5Q3I28x", *counts, disk.f_bsize, disk.f_namemax, disk.f_frsize)

    def lookup(self, node, body):
        return self._entry(self._path(node, body))

    def getattr(self, node, body):
        return bytes(16) + _packed(self._status(node))

    def setattr(self, node, body):
        sets, size, atime, mtime, atime_ns, mtime_ns, mode = struct.unpack_from("I12xQ8x2Q8x2I4xI", body)
        if sets & _SETS_MODE:
            self._files.chmod(self._path(node), mode)
        if sets & _SETS_SIZE:
            self._files.truncate(self._path(node), size)
        if sets & _SETS_MTIME:
            times = None if sets & _SETS_MTIME_NOW else (atime + atime_ns / 1e9, mtime + mtime_ns / 1e9)
            self._files.utime(self._path(node), times)
        return self.getattr(node, body)

    def readlink(self, node, body):
        return os.fsencode(self._files.readlink(self._path(node)))

    def symlink(self, node, body):
        self._files.symlink(path := self._path(node, body), body.split(bytes(1))[1])
        return self._entry(path)

    def mknod(self, node, body):
        self._files.mknod(path := self._path(node, body[16:]), *struct.unpack_from("I", body))
        return self._entry(path)

    def mkdir(self, node, body):
        self._files.mkdir(path := self._path(node, body[8:]), *struct.unpack_from("I", body))
        return self._entry(path)

    def link(self, node, body):
        self._files.link(self._path(*struct.unpack_from("Q", body)), path := self._path(node, body[8:]))
        return self._entry(path)

    def unlink(self, node, body):
        self._files.unlink(path := self._path(node, body))
        self._drop(path)

    def rmdir(self, node, body):
        self._files.rmdir(path := self._path(node, body))
        self._drop(path)

    def rename(self, node, body):
        old_name, new_name, _ = body[8:].split(bytes(1))
        old, new = self._path(node, old_name), self._path(*struct.unpack_from("Q", body), new_name)
        self._files.rename(old, new)
        is_folder = self._kinds[self._nodes[old]] == stat.S_IFDIR
        for path in (
            [old, *(each for each in self._nodes if each.startswith(f"{old}/"))] if is_folder else [old]
        ):
            self._drop(moved := new + path.removeprefix(old))
            self._nodes[moved] = self._nodes.pop(path)
            self._paths[self._nodes[moved]] = moved

    def open(self, node, body):
        return self._opened(node, self._files.open(self._path(node), *struct.unpack_from("I", body)))

    def create(self, node, body):
        descriptor = self._files.create(path := self._path(node, body[16:]), *struct.unpack_from("4xI", body))
        return self._entry(path) + self._opened(self._nodes[path], descriptor)

    def read(self, node, body):
        descriptor, offset, size = struct.unpack_from("2QI", body)
        visible = self._status(node).st_size - offset
        return os.pread(descriptor, max(min(size, visible), 0), offset)

    def write(self, node, body):
        descriptor, offset = struct.unpack_from("2Q", body)
        return struct.pack("I4x", self._files.write(self._paths.get(node), descriptor, body[40:], offset))

    def release(self, node, body):
        (descriptor,) = struct.unpack_from("Q", body)
        self._open[node].remove(descriptor)
        os.close(descriptor)

    def opendir(self, node, body):
        self._files.opendir(self._path(node))
        self._listings[handle := next(self._numbers)] = []
        return struct.pack("Q8x", handle)

    def readdir(self, node, body):
        handle, offset, size = struct.unpack_from("2QI", body)
        if not offset:
            self._listings[handle] = self._files.listdir(self._path(node))
        answer = bytearray()
        for place, name in enumerate(map(os.fsencode, self._listings[handle][offset:]), offset + 1):
            entry = struct.pack("2Q2I", place, place, len(name), 0) + name + bytes(-len(name) % 8)
            if len(answer) + len(entry) > size:
                break
            answer += entry
        return answer

    def releasedir(self, node, body):
        del self._listings[struct.unpack_from("Q", body)[0]]
