"""Which job holds a key.

A key is a chain of links, `<hash>.0`, `<hash>.1` and so on, and the last one counts. It names a task, as
`<token>.<n>`, or says that the key is free. No link is ever removed, nor the last one changed, so of the
processes that saw the same last link exactly one can add the next.
"""

import contextlib
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from drmaa2py import _files
from drmaa2py._files.caches import revalidate
from drmaa2py._jobs.rows import Intent

_FREE = "-"
_MANY = 500


class Holder(NamedTuple):
    """The end of a key's chain. `token` is None if the key is free."""

    path: str
    links: int
    token: str | None = None
    n: int = 0

    def task_in(self, intent: Intent, key: str) -> int:
        """A link has no checksum, so the journal has the last word on the number."""
        keys = intent.keys or []
        return self.n if keys[self.n : self.n + 1] == [key] else keys.index(key)

    def pass_to(self, token: str, n: int) -> bool:
        """False if someone else was first."""
        with _files.storing(self.path):
            return _files.claim(f"{self.path}.{self.links}", text := f"{token}.{n}") == text

    def release(self) -> None:
        """All its links become further names of one link, so that a free key takes no inode of a quota."""
        model = f"{self.path.rsplit('/', 2)[0]}/{_FREE}"
        with _files.storing(self.path):
            _files.claim(model, _FREE)
            _files.claim_like(f"{self.path}.{self.links}", _FREE, model)
        with contextlib.suppress(OSError):
            for link in (f"{self.path}.{number}" for number in reversed(range(self.links))):
                if _files.cached_claim(link) == _FREE:
                    break
                os.link(model, draft := f"{link}.{os.urandom(4).hex()}.tmp", follow_symlinks=False)
                os.replace(draft, link)


def release(session_folder: str, intent: Intent, numbers: Iterable[int]) -> None:
    """Free the keys that these tasks still hold."""
    keys = intent.keys or ()
    own = [key for n in numbers if n < len(keys) and (key := keys[n]) is not None]
    for last in holders(session_folder, own).values():
        if last.token == intent.token:
            last.release()


def holders(session_folder: str, keys: Sequence[str]) -> dict[str, Holder]:
    """For many keys, listing the folders shows sooner which have no link at all."""
    if len(keys) < _MANY:
        return {key: holder(session_folder, key) for key in keys}
    with _files.storing(top := f"{session_folder}/keys", "read"):
        revalidate(top)
        folders = [f"{top}/{name}" for name in _files.names_in(top) if len(name) == 2]
        for folder in folders:
            revalidate(folder)
        linked = {f"{folder}/{name[:32]}" for folder in folders for name in _files.names_in(folder)}
    paths = {key: _path(session_folder, key) for key in keys}
    return {
        key: holder(session_folder, key) if path in linked else Holder(path, 0) for key, path in paths.items()
    }


def _path(session_folder: str, key: str) -> str:
    import hashlib

    digest = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()
    return f"{session_folder}/keys/{digest[:2]}/{digest[2:34]}"


def holder(session_folder: str, key: str) -> Holder:
    path = _path(session_folder, key)
    links, stride, last = 0, 1, _FREE
    revalidate(os.path.dirname(path))  # another machine may have added a link since we last looked
    with _files.storing(path, "read"):
        while stride:  # gallop to the end, since a key that is used daily grows a long chain
            if text := _files.cached_claim(f"{path}.{links + stride - 1}"):
                links, stride, last = links + stride, stride * 2, text
            else:
                stride //= 2
    token, _, n = last.partition(".")
    return (
        Holder(path, links) if token == _FREE else Holder(path, links, token, int(n) if n.isdecimal() else 0)
    )
