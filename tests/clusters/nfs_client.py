"""A FUSE file system that caches as a Linux NFS client does by default. It is a model, after nfs(5), and not NFS.

- A file's attributes, and so its size, are believed for a minute, unless it is opened.
- A name that was missing stays so, and a link keeps its text, until its folder is seen to have changed.

Root runs it as python -m tests.clusters.nfs_client FOLDER UID GID. It covers the folder with a view of itself.
"""

import contextlib
import errno
import os
import sys
import time

from . import fuse

CACHE_SECONDS = 60


class Cache:
    """Paths start with a slash, at the folder that is covered. That is also the current directory."""

    def __init__(self):
        self._attributes, self._missing, self._links = {}, {}, {}

    def ask_server(self, path):
        _, before = self._attributes.pop(path, (0, None))
        now = os.lstat(f".{path}")
        if before is None or before.st_mtime_ns != now.st_mtime_ns:
            self._missing.pop(path, None)
            for link in self._links.pop(path, ()):
                self.forget(link)
        self._attributes[path] = time.monotonic() + CACHE_SECONDS, now
        return now

    def attributes(self, path):
        expiry, known = self._attributes.get(path, (0, None))
        return known if time.monotonic() < expiry else self.ask_server(path)

    def look_up(self, path):
        self.attributes(folder := path.rpartition("/")[0] or "/")
        missing = self._missing.setdefault(folder, set())
        if path not in missing:
            with contextlib.suppress(FileNotFoundError):
                return self.attributes(path)
        missing.add(path)
        raise OSError(errno.ENOENT, path)

    def link_text(self, path):
        links = self._links.setdefault(os.path.dirname(path), {})
        return links.get(path) or links.setdefault(path, os.readlink(f".{path}"))

    def forget(self, path):
        self._attributes.pop(path, None)

    def change(self, call, *paths):
        """The server's answer to a change of names brings the folders' new attributes, even if it is a refusal."""
        try:
            return call(*(f".{path}" for path in paths))
        finally:
            for path in paths:
                self.forget(path)
                self._missing.get(folder := os.path.dirname(path), set()).discard(path)
                self._links.get(folder, {}).pop(path, None)
                self.ask_server(folder)


class Client:
    """What `fuse.serve` calls. A read ends at the size that `getattr` gives."""

    def __init__(self):
        self._cache = Cache()

    def getattr(self, path):
        return self._cache.look_up(path)

    def opendir(self, path):
        self._cache.ask_server(path)

    def listdir(self, path):
        return [".", "..", *os.listdir(f".{path}")]

    def readlink(self, path):
        return self._cache.link_text(path)

    def open(self, path, flags):
        self._cache.ask_server(path)
        return os.open(f".{path}", flags & ~os.O_APPEND)  # NFS appends at the size that it last saw.

    def create(self, path, mode):
        return self._cache.change(lambda real: os.open(real, os.O_RDWR | os.O_CREAT, mode), path)

    def write(self, path, descriptor, data, offset):
        self._cache.forget(path)
        return os.pwrite(descriptor, data, offset)

    def truncate(self, path, length):
        self._cache.forget(path)
        os.truncate(f".{path}", length)

    def chmod(self, path, mode):
        self._cache.forget(path)
        os.chmod(f".{path}", mode)

    def utime(self, path, times):
        self._cache.forget(path)
        os.utime(f".{path}", times, follow_symlinks=False)

    def mkdir(self, path, mode):
        self._cache.change(lambda real: os.mkdir(real, mode), path)

    def mknod(self, path, mode):
        self._cache.change(lambda real: os.mknod(real, mode), path)

    def symlink(self, path, text):
        self._cache.change(lambda real: os.symlink(text, real), path)

    def link(self, old, new):
        self._cache.change(lambda *real: os.link(*real, follow_symlinks=False), old, new)

    def rename(self, old, new):
        self._cache.change(os.rename, old, new)

    def unlink(self, path):
        self._cache.change(os.unlink, path)

    def rmdir(self, path):
        self._cache.change(os.rmdir, path)


def main(folder, uid, gid):
    os.chdir(folder)
    device = fuse.mount(folder)
    os.umask(0)
    os.setgid(int(gid))
    os.setuid(int(uid))
    fuse.serve(device, Client())


if __name__ == "__main__":
    main(*sys.argv[1:])
