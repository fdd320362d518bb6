"""Taking the new keys of packed commands all at once, since a link for each would be too many files.

The links `keys/bulk.0`, `.1` and so on each name a submission, which holds those of its keys that have no link of
their own. Whoever takes keys in either way looks afterwards whether someone has done so in the other, and then
gives way. So two that race may both give way, but never both go on.
"""

import time
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from drmaa2py import _files
from drmaa2py._backoff import attempts
from drmaa2py._store.session_table import SessionTable

VISIBLE_WITHIN = 70
"""Seconds in which another machine's journal file shows up on NFS."""


class BulkKeys:
    """What this process has read of one session's chain."""

    def __init__(self) -> None:
        self.links = 0
        self.holders: dict[str, tuple[str, int]] = {}
        """By key, a token and a task's number."""


_known: WeakKeyDictionary[SessionTable, BulkKeys] = WeakKeyDictionary()


def known(table: SessionTable) -> BulkKeys:
    return _known.get(table) or _known.setdefault(table, BulkKeys())


def update(table: SessionTable) -> int:
    """Read on in the chain, and return its length."""
    chain = known(table)
    while token := _read(table, links := chain.links):
        for _ in attempts(0.002, 1, waiting_for="the journal of a process that has taken keys"):
            was_old = is_old(token)  # before the journal is read
            table.check(max_age=0)
            if token in table.submissions or token in table.removed or was_old:
                break
        with table.lock:
            if chain.links == links:
                keys = submission.intent.keys if (submission := table.submissions.get(token)) else None
                chain.holders.update((key, (token, n)) for n, key in enumerate(keys or ()) if key is not None)
                chain.links += 1
    return links


def is_old(token: str) -> bool:
    """Whether its journal entry would have shown up by now."""
    return time.time() - int(token[:8], 16) > VISIBLE_WITHIN


def take(table: SessionTable, links: int, tokens: Iterable[str]) -> bool:
    """False if the chain has grown since it had that length."""
    with _files.storing(table.session.folder):
        return all(_files.claim(_path(table, at), token) == token for at, token in enumerate(tokens, links))


def has_grown(table: SessionTable, links: int) -> bool:
    return _read(table, links) is not None


def _read(table: SessionTable, number: int) -> str | None:
    with _files.storing(table.session.folder, "read"):
        return _files.read_claim(_path(table, number))


def _path(table: SessionTable, number: int) -> str:
    return f"{table.session.folder}/keys/bulk.{number}"
