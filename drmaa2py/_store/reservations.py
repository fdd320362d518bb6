"""A reservation session's journal, which has each request before the scheduler hears of it, and its answer."""

import logging
from typing import NamedTuple

from drmaa2py import _files
from drmaa2py._model.info import ReservationInfo
from drmaa2py._model.struct import known_fields
from drmaa2py._model.templates import ReservationTemplate
from drmaa2py._store.journal import Entry, Journal, encode
from drmaa2py._store.sessions import StoredSession

log = logging.getLogger("drmaa2py")

_STAGES = ("asked", "found", "refused", "reserved")


class Reserved(NamedTuple):
    template: ReservationTemplate
    granted: ReservationInfo


class ReservationJournal:
    def __init__(self, session: StoredSession) -> None:
        self._journal = Journal(f"{session.folder}/log")

    def ask(self, token: str, template: ReservationTemplate) -> None:
        self._append("asked", token, template=template.to_dict())

    def refuse(self, token: str) -> None:
        self._append("refused", token)

    def add(self, token: str, reserved: Reserved, *, by_caller: bool = True) -> None:
        """What another process found gives way to the caller's own answer, which may still come."""
        fields = {"template": reserved.template.to_dict(), "info": reserved.granted.to_dict()}
        self._append("reserved" if by_caller else "found", token, **fields)

    def _append(self, op: str, token: str, **fields: object) -> None:
        self._journal.append([encode({"op": op, "token": token, **fields})], sync=True)

    def _latest(self) -> dict[str, Entry]:
        with _files.storing(folder := self._journal.folder, "read"):
            entries = [entry for entry, _ in Journal(folder).read() if entry["op"] in _STAGES]
        return {
            entry["token"]: entry for entry in sorted(entries, key=lambda each: _STAGES.index(each["op"]))
        }

    def unanswered(self) -> dict[str, ReservationTemplate]:
        """By token. Their callers are still waiting, or were killed."""
        return {token: _template(entry) for token, entry in self._latest().items() if entry["op"] == "asked"}

    def read(self) -> list[Reserved]:
        """Every process's, oldest first."""
        entries = [entry for entry in self._latest().values() if entry["op"] in ("found", "reserved")]
        in_order = sorted(entries, key=lambda entry: entry["token"][:8])  # the time, in seconds
        return [reserved for entry in in_order if (reserved := _parse(entry))]

    def close(self) -> None:
        self._journal.close()
        self._journal.compact(lambda entry, horizon: True)


def _template(entry: Entry) -> ReservationTemplate:
    return ReservationTemplate(**known_fields(ReservationTemplate, entry["template"]))


def _parse(entry: Entry) -> Reserved | None:
    try:
        return Reserved(_template(entry), ReservationInfo(**known_fields(ReservationInfo, entry["info"])))
    except (LookupError, ValueError, AttributeError) as error:
        log.warning("skipped a damaged line of the journal: %r", error)
        return None
