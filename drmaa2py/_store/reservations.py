"""A reservation session's journal, which has one entry for each reservation that was granted."""

import logging
from typing import NamedTuple

from drmaa2py import _files
from drmaa2py._model.info import ReservationInfo
from drmaa2py._model.struct import known_fields
from drmaa2py._model.templates import ReservationTemplate
from drmaa2py._store.journal import Entry, Journal, encode
from drmaa2py._store.sessions import StoredSession

log = logging.getLogger("drmaa2py")


class Reserved(NamedTuple):
    template: ReservationTemplate
    granted: ReservationInfo


class ReservationJournal:
    def __init__(self, session: StoredSession) -> None:
        self._journal = Journal(f"{session.folder}/log")

    def add(self, token: str, reserved: Reserved) -> None:
        fields = {"template": reserved.template.to_dict(), "info": reserved.granted.to_dict()}
        self._journal.append([encode({"op": "reserved", "token": token, **fields})], sync=True)

    def read(self) -> list[Reserved]:
        """Every process's, oldest first."""
        with _files.storing(folder := self._journal.folder, "read"):
            entries = {
                entry["token"]: entry for entry, _ in Journal(folder).read() if entry["op"] == "reserved"
            }
        in_order = sorted(entries.values(), key=lambda entry: entry["token"][:8])  # the time, in seconds
        return [reserved for entry in in_order if (reserved := _parse(entry))]

    def close(self) -> None:
        self._journal.close()
        self._journal.compact(lambda entry, horizon: True)


def _parse(entry: Entry) -> Reserved | None:
    try:
        return Reserved(
            ReservationTemplate(**known_fields(ReservationTemplate, entry["template"])),
            ReservationInfo(**known_fields(ReservationInfo, entry["info"])),
        )
    except (LookupError, ValueError, AttributeError) as error:
        log.warning("skipped a damaged line of the journal: %r", error)
        return None
