"""The remote host's files."""

import io
import os
import posixpath
import sys
import time
from collections.abc import Iterable, Mapping, Sequence

from drmaa2py._model.errors import HostUnreachable, OutcomeUnknown, OutOfResourceException
from drmaa2py._site.host import Piece, SiteHost
from drmaa2py._site.ssh.connection import Connection
from drmaa2py._site.ssh.requests import call, check_stored, content, storing
from drmaa2py._site.ssh.shell import Field, is_short
from drmaa2py.backend import Claim, batches

_LARGE = 1 << 18
_SMALLEST_SLICE, _LARGEST_SLICE = 1 << 16, 1 << 22
_SLICE_SECONDS = 0.5
# Puts the file $1 into the file $2 at the offset $3, or in its place.
_PUT = """umask 077
put() {
    case $3 in
        None) mv -f "$1" "$2" ;;
        0) dd if="$1" of="$2" bs=65536 conv=notrunc && rm "$1" ;;
        *) dd if="$1" of="$2" ibs=65536 obs="$3" seek=1 conv=notrunc && rm "$1" ;;
    esac || exit
}
"""


class SshFiles(SiteHost):
    """The half of `SshHost` whose requests are all safe to repeat."""

    def __init__(self, connection: Connection, timeout: float, commands: Mapping[str, Sequence[str]]) -> None:
        super().__init__(timeout, commands)
        self._connection, self._slice_size = connection, _LARGE

    def read(self, paths: Sequence[str]) -> list[bytes | None]:
        if len(paths) == 1:  # it may be a job's output, of any size
            found = self.read_from(paths[0], 0, sys.maxsize)
            return [found[0] if found else None]
        contents: list[bytes | None] = []
        for batch in batches(paths):
            steps = [call("_d2_with", path, "_d2_pour") for path in batch]
            contents += map(content, batch, self._ask(f"reading {batch[0]}", ["; ".join(steps)]))
        return contents

    def read_from(self, path: str, offset: int, limit: int) -> tuple[bytes, int] | None:
        """In slices, since other requests share the line, and wait behind whatever is on its way."""
        if (found := self._slice(path, offset, min(limit, self._slice_size, _LARGE))) is None:
            return None
        data, size = io.BytesIO(), found[1]  # unlike a bytearray, it hands its content over with no copy
        data.write(found[0])
        while found and found[0] and (left := min(limit, size - offset) - data.tell()) > 0:
            began = time.monotonic()
            if found := self._slice(path, offset + data.tell(), min(left, self._slice_size), bulk=True):
                data.write(found[0])
                self._adapt(len(found[0]), time.monotonic() - began)
        return data.getvalue(), size

    def _slice(self, path: str, offset: int, limit: int, *, bulk: bool = False) -> tuple[bytes, int] | None:
        step = call("_d2_with", path, "_d2_slice", str(offset), str(limit))
        if (answer := content(path, *self._ask(f"reading {path}", [step], bulk=bulk))) is None:
            return None
        size, _, data = answer.partition(b"\n")
        return data, int(size)

    def _adapt(self, received: int, seconds: float) -> None:
        if seconds > 2 * _SLICE_SECONDS:
            self._slice_size = max(self._slice_size // 2, _SMALLEST_SLICE)
        elif seconds < _SLICE_SECONDS and received == self._slice_size:
            self._slice_size = min(self._slice_size * 2, _LARGEST_SLICE)

    def write(self, files: Mapping[str, bytes]) -> None:
        rest = dict(files)
        for path, data in files.items():
            # A shell parses a few megabytes a second, so a large file goes past it.
            if len(data) > _LARGE and is_short(step := call("_d2_receive", path, str(len(data)))):
                check_stored([path], self._ask(f"writing {path}", [step], rest.pop(path), bulk=True))
        self._store(storing(rest))

    def write_pieces(self, pieces: Sequence[Piece]) -> None:
        if not (drafts := {f"{piece.path}.{os.urandom(4).hex()}.tmp": piece for piece in pieces}):
            return
        self.write({draft: piece.data for draft, piece in drafts.items()})
        calls = (call("put", draft, piece.path, str(piece.offset)) for draft, piece in drafts.items())
        if (result := self.run_patiently(_PUT + "\n".join(calls))).status:
            raise result.error(default=OutOfResourceException)

    def make_folder(self, path: str) -> None:
        self._store(storing({}, path))

    def prepare(self, claim: Claim) -> None:
        self._store(storing(claim.files, posixpath.dirname(claim.path)))
        claim.files = {}

    def claim(self, path: str, text: str | None) -> str | None:
        (field,) = self._store({path: call("_d2_claim", path, text or "")})
        return field.text.removesuffix("\n") or None

    def remove(self, paths: Iterable[str]) -> None:
        if steps := [call("_d2_remove", *batch) for batch in batches(list(paths), 200)]:
            self._ask("removing files", steps)

    def _store(self, steps: Mapping[str, str]) -> list[Field]:
        fields = self._ask(f"writing {next(iter(steps))}", steps.values()) if steps else []
        check_stored(steps, fields)
        return fields

    def _ask(
        self, what: str, steps: Iterable[str], payload: bytes = b"", *, bulk: bool = False
    ) -> list[Field]:
        """For requests that are quick and safe to repeat, so that silence is only an outage."""
        try:
            return self._connection.ask(
                what, " && ".join(steps), self._timeout, payload=payload, bulk=bulk
            ).fields
        except OutcomeUnknown as error:
            raise HostUnreachable(*error.args) from None
