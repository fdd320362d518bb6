"""Sessions on disk. `sessions/<name>` is a link to the id of a folder in `journals/`."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from typing import Any

from drmaa2py import _files
from drmaa2py._model import values
from drmaa2py._model.errors import InvalidArgumentException, InvalidSessionException, suggest
from drmaa2py._model.struct import checked
from drmaa2py._store import checksums
from drmaa2py._store.journal import new_token

FORMAT = 2
"""The newest. A session stays in the first until it stores something that readers of that would get wrong."""
_FIRST_FORMAT = 1


class StoredSession:
    """With what its `session.json` says. Here `job_folder` is a whole path."""

    def __init__(self, state_dir: str, session_id: str, header: dict[str, Any]) -> None:
        self.state_dir, self.id, self.folder = state_dir, session_id, f"{state_dir}/journals/{session_id}"
        self.name: str = header["name"]
        self.kind: str = header["kind"]
        self.generated: bool = header["generated"]
        self.contact: str = header["contact"]
        self.url: str = header["url"]
        self.job_folder: str = os.path.join(state_dir if _is_here(self.url) else "", header["job_folder"])
        if os.path.basename(self.job_folder) != session_id:  # destroying the session removes all of it
            raise ValueError("its job_folder is not its own")
        self.cluster_link, self._cluster = f"{self.folder}/cluster", ""
        self._link = _link(state_dir, self.name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StoredSession) and self.folder == other.folder

    def __hash__(self) -> int:
        return hash(self.folder)

    @property
    def cluster(self) -> str:
        """Empty if it names none. Once it does, that never changes."""
        if not self._cluster:
            with _files.storing(self.folder, "read"):
                self._cluster = _files.read_claim(self.cluster_link) or self._cluster
        return self._cluster

    def name_cluster(self, name: str) -> None:
        """Unless another process was first."""
        with _files.storing(self.folder):
            _files.claim(self.cluster_link, name)

    def raise_format(self) -> None:
        path = f"{self.folder}/session.json"
        with _files.storing(path), open(path, "rb") as file:
            if (header := _parse(file.read()))["format"] < FORMAT:
                _files.write(path, _encode(header | {"format": FORMAT}), sync=True)

    def exists(self, *, fresh: bool = False) -> bool:
        """False once it is destroyed, even if a new session has taken its name. `fresh` passes any cache by."""
        with _files.storing(self.state_dir, "read"):  # only a fresh no counts, since files are removed on it
            is_there = not fresh and _files.cached_claim(self._link) == self.id
            return is_there or _files.read_claim(self._link) == self.id

    def check(self, *, fresh: bool = False) -> None:
        if not self.exists(fresh=fresh):
            raise InvalidSessionException(f"the session {self.name!r} has been destroyed")

    def unlink(self) -> None:
        """Free the name."""
        with _files.storing(self.state_dir):
            if self.exists(fresh=True):  # it may have passed to a new session
                _files.remove(self._link)


def _encode(header: dict[str, Any]) -> bytes:
    return checksums.added(json.dumps(header)).encode()


def _parse(stored: bytes) -> dict[str, Any]:
    if not (text := checksums.checked(stored)[0]):
        raise ValueError("it is damaged")
    header: dict[str, Any] = json.loads(text)
    return header


def _link(state_dir: str, name: str) -> str:
    escaped = re.sub(r"^\.|[%/]", lambda match: f"%{ord(match[0]):02X}", name)
    return f"{state_dir}/sessions/{escaped}"


def check_name(name: str) -> None:
    checked("session_name", values.name, name)
    if len(os.fsencode(_link("", checked("session_name", values.word, name)))) > 250:
        raise InvalidArgumentException("session_name: too long; keep it under 240 bytes")


def create(
    state_dir: str, name: str | None, *, kind: str, contact: str, url: str, job_dir: str, cluster: str = ""
) -> StoredSession | None:
    """None if the name is taken."""
    token = new_token()
    fields = {"name": name or f"session-{token}", "generated": name is None, "kind": kind}
    # A job folder inside the state folder can move with it.
    job_folder = f"{job_dir}/{token}".removeprefix(f"{state_dir}/" if _is_here(url) else "")
    fields |= {"contact": contact, "url": url, "job_folder": job_folder}
    session = StoredSession(state_dir, token, fields)
    with _files.storing(state_dir):
        _files.make_folder(f"{session.folder}/log")
        if cluster:
            session.name_cluster(cluster)
        header = _encode({"format": _FIRST_FORMAT, **fields})
        _files.write(f"{session.folder}/session.json", header, sync=True)
        if _files.claim(_link(state_dir, session.name), token) != token:
            _files.remove(session.folder)
            return None
        _files.sync_folder(f"{state_dir}/sessions")
    return session


def _is_here(url: str) -> bool:
    return "://" not in url


def find(state_dir: str, name: str) -> StoredSession | None:
    check_name(name)
    with _files.storing(state_dir, "read"):
        session_id = _files.read_claim(_link(state_dir, name))
    return load(state_dir, session_id) if session_id else None


def require(state_dir: str, name: str) -> StoredSession:
    if session := find(state_dir, name):
        return session
    known = [session.name for session in named(state_dir)]
    raise InvalidArgumentException(f"there is no session {name!r} in {state_dir}{suggest(name, known)}")


def load(state_dir: str, session_id: str) -> StoredSession:
    path = f"{state_dir}/journals/{session_id}/session.json"
    try:
        if (found := _files.read_surely(path)) is None:
            raise ValueError("the file is missing")
        header = _parse(found[0])
        if (version := header["format"]) <= FORMAT:
            return StoredSession(state_dir, session_id, header)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InvalidSessionException(f"cannot read the session in {path}: {error}") from error
    raise InvalidSessionException(
        f"{path} has format {version}, and this drmaa2py reads up to {FORMAT}; upgrade drmaa2py"
    )


def everything(state_dir: str) -> Iterator[StoredSession]:
    """All that can be read, destroyed ones too."""
    with _files.storing(state_dir, "read"):
        session_ids = _files.names_in(f"{state_dir}/journals")
    for session_id in session_ids:
        with contextlib.suppress(InvalidSessionException):
            yield load(state_dir, session_id)


def named(state_dir: str) -> list[StoredSession]:
    return [session for session in everything(state_dir) if session.exists()]
