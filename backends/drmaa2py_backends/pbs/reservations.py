"""Advance reservations: `pbs_rsub`, `pbs_rstat` and `pbs_rdel`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone

import drmaa2py.backend as b
from drmaa2py_backends.pbs.client import PbsClient, Record, parse_records, refusal

_ID = r"[RSM][0-9]+(?:\.[\w.-]+)?"
_UNKNOWN = "Unknown Reservation Id"
_LEAD = timedelta(seconds=3)  # One that starts in the current second is never confirmed.
_PATIENCE = 30
_MAX_TRIES = 8
_NOT_HELD = ("RESV_UNCONFIRMED", "RESV_FINISHED", "RESV_BEING_DELETED", "RESV_DELETED", "RESV_DELETING_JOBS")


def queue_of(reservation_id: str) -> str:
    return b.plain_word("reservation_id", reservation_id, _ID).partition(".")[0]


def reserve(client: PbsClient, booking: b.Booking, machines: Sequence[b.MachineInfo]) -> str:
    """`machines` is empty if the site hides them."""
    for select in selections(booking, machines):
        result = client.run(command(booking, select, datetime.now(timezone.utc)))
        if reservation_id := _parse_grant(result):
            return reservation_id
    raise result.error(default=b.InvalidArgumentException)


def delete(client: PbsClient, reservation_id: str) -> None:
    client.change(["pbs_rdel", b.plain_word("reservation_id", reservation_id, _ID)], _UNKNOWN)
    # One that is deleted just as its job ends stays in RESV_BEING_DELETED until it is deleted again.
    if _parse_listing(client.read(["pbs_rstat", "-f", reservation_id], _UNKNOWN).stdout):
        raise b.TryLaterException(f"reservation {reservation_id} is still ending its jobs")


def selections(booking: b.Booking, machines: Sequence[b.MachineInfo]) -> list[str]:
    """Ways to ask for the slots, best first. PBS can name a chunk's host, but not give a choice of hosts."""
    slots = booking.min_slots
    if not machines:
        hosts = [f":host={b.plain_word('candidate_machines', name)}" for name in booking.machines or ()]
        return [f"{slots}:ncpus=1{host}" for host in hosts[:_MAX_TRIES] or [""]]
    candidates = [m for m in machines if booking.machines is None or m.name in booking.machines]
    usable = sorted((m for m in candidates if m.available), key=lambda m: -(m.free_slots or 0))
    chunks, missing = [], slots
    for machine in usable:
        if share := min(missing, machine.total_slots or 0):
            chunks.append(f"{share}:ncpus=1:host={machine.name}")
            missing -= share
    if missing:
        raise b.InvalidArgumentException(f"min_slots: the usable machines have only {slots - missing} slots")
    if len(candidates) == len(machines):
        return [f"{slots}:ncpus=1"]
    whole = [f"{slots}:ncpus=1:host={m.name}" for m in usable if (m.total_slots or 0) >= slots]
    return list(dict.fromkeys([*whole[:_MAX_TRIES], "+".join(chunks)]))


def command(booking: b.Booking, select: str, now: datetime) -> list[str]:
    start = max(booking.start or now, now + _LEAD)
    argv = ["pbs_rsub", "-N", booking.name, "-R", b.format_time(start), "-E", b.format_time(booking.end)]
    if booking.users:
        argv += ["-U", ",".join(b.plain_word("users_acl", user, r"\w[\w.@$-]*") for user in booking.users)]
    # With a negative wait, the server deletes a request that the scheduler has not decided by then.
    return [*argv, "-l", f"select={select}", "-m", "n", "-I", str(-_PATIENCE)]


def _parse_grant(result: b.Result) -> str | None:
    """The id, or None if there is no room. `pbs_rsub` exits with 0 whatever the verdict."""
    match = re.search(rf"^({_ID}) (CONFIRMED|DENIED|UNCONFIRMED|delete)\b", result.stdout, re.MULTILINE)
    if not match:
        raise refusal(result)
    if match[2] in ("UNCONFIRMED", "delete"):  # "delete, wait period expired"
        raise result.error(default=b.TryLaterException)
    return match[1] if match[2] == "CONFIRMED" else None


def _parse_listing(text: str) -> list[Record]:
    return list(parse_records("pbs_rstat", text, r"Resv ID: (\S+)"))


def parse_reservations(text: str) -> list[b.ReservationInfo]:
    return b.parse_rows(_parse_listing(text), _reservation)


def _reservation(record: Record) -> b.ReservationInfo | None:
    if record["reserve_state"] in _NOT_HELD:
        return None
    entries = record.get("Authorized_Users", "").split(",")
    users = [entry.partition("@")[0].lstrip("+") for entry in entries if entry and entry[0] != "-"]
    # A vnode of a split host is named `host[0]`.
    chunks = re.findall(r"([^()+:\[]+)[^()+:]*:(?:[^()+]*:)?ncpus=([0-9]{1,9})", record.get("resv_nodes", ""))
    name = record.get("Reserve_Name")
    return b.ReservationInfo(
        reservation_id=record["id"],
        reservation_name=None if name == "NULL" else name,
        reserved_start_time=b.parse_ctime(record.get("reserve_start")),
        reserved_end_time=b.parse_ctime(record.get("reserve_end")),
        users_acl=list(dict.fromkeys(users)),
        reserved_slots=b.parse_count(record.get("Resource_List.ncpus")),
        reserved_machines=b.sum_slots((name, int(count)) for name, count in chunks),
    )
