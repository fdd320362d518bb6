"""Files and commands on the remote host of an SSH contact."""

import contextlib
import os
import posixpath
from collections.abc import Iterator

from attrs import field, frozen

from drmaa2py.backend import Host
from drmaa2py.testing._contact import job_folder, submit_host


def shell(host: Host, script: str, *args: object, stdin: str | None = None) -> str:
    """What shell text prints there. It must succeed."""
    result = host.run(["/bin/sh", "-c", script, "sh", *map(str, args)], stdin=stdin)
    if result.status:
        raise OSError(result.stderr.strip() or f"exit status {result.status} from: {script}")
    return result.stdout


@contextlib.contextmanager
def scratch_folder(contact: str, root: str | os.PathLike[str] | None) -> Iterator[str]:
    """A new remote folder that holds an empty `work`. It lies in `root`, or else in the job folder."""
    host = submit_host(contact)
    script = """umask 077 && mkdir -p "$1" && top=$(mktemp -d "$1/conformance-XXXXXXXX") &&
        cd "$top" && mkdir work && pwd -P"""
    top = shell(host, script, job_folder(contact, root)).removesuffix("\n")
    try:
        yield top
    finally:
        host.run(["rm", "-rf", top])


@frozen
class RemotePath:
    """The part of `pathlib.Path` that the suite uses, for an absolute path of another machine."""

    _host: Host = field(repr=False)
    _path: str

    def __fspath__(self) -> str:
        return self._path

    __str__ = __fspath__

    def __truediv__(self, name: str) -> "RemotePath":
        return RemotePath(self._host, posixpath.join(self._path, name))

    @property
    def name(self) -> str:
        return posixpath.basename(self._path)

    def exists(self) -> bool:
        return bool(self._shell('[ ! -e "$1" ] || echo yes'))

    def iterdir(self) -> Iterator["RemotePath"]:
        script = r'cd "$1" && for name in * .[!.]* ..?*; do [ ! -e "$name" ] || printf "%s\0" "$name"; done'
        return (self / name for name in self._shell(script).split("\0")[:-1])

    def read_bytes(self) -> bytes:
        return os.fsencode(self._shell('exec cat "$1"'))

    def read_text(self) -> str:
        return self.read_bytes().decode()

    def write_text(self, text: str) -> None:
        self._shell('exec cat > "$1"', stdin=text)

    def touch(self) -> None:
        self._shell(': >> "$1"')

    def mkdir(self, *, parents: bool = False) -> None:
        self._shell('mkdir -p "$1"' if parents else 'mkdir "$1"')

    def chmod(self, mode: int) -> None:
        self._shell(f'chmod {mode:o} "$1"')

    def unlink(self) -> None:
        self._shell('rm "$1"')

    def _shell(self, script: str, stdin: str | None = None) -> str:
        return shell(self._host, script, self._path, stdin=stdin)
