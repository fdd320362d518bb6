"""Advance reservations, through qrsub, qrstat and qrdel."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import drmaa2py.backend as b
from drmaa2py_backends.sge.client import ERRORS, IDS, SgeClient, document, found_no_room, instant
from drmaa2py_backends.sge.submit import QUEUE_NAME, hosts, slot_range

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

_ENDING = ("d", "x")


def reserve(client: SgeClient, booking: b.Booking, environments: Sequence[str | None]) -> str:
    """In the first of these parallel environments that has room."""
    for environment in environments or [None]:
        if not found_no_room(result := client.run(_command(booking, environment))):
            break
    return parse_id(result, client.host.user)


def summaries(client: SgeClient) -> list[b.ReservationInfo]:
    """Without their slots and users."""
    return parse_reservations(client.ask(["qrstat", "-xml", "-u", "*"]))


def listing(client: SgeClient) -> list[b.ReservationInfo]:
    ids = [reservation.reservation_id or "" for reservation in summaries(client)]
    answers = [client.ask(["qrstat", "-xml", "-ar", ",".join(some)]) for some in b.batches(ids)]
    return [reservation for answer in answers for reservation in parse_reservations(answer)]


def delete(client: SgeClient, reservation_id: str) -> None:
    result = client.run(["qrdel", b.plain_word("reservation_id", reservation_id, IDS.job)])
    if result.status and "already in deletion" not in result.stdout + result.stderr:
        raise result.error(ERRORS, b.OutcomeUnknown)


def _command(booking: b.Booking, environment: str | None) -> list[str]:
    """The interval grows to whole seconds, so that it holds what was asked for."""
    argv = ["qrsub", "-N", booking.name, "-e", b.format_time(booking.end, up=True)]
    if booking.start:
        argv += ["-a", b.format_time(booking.start)]
    if environment:
        argv += ["-pe", environment, slot_range(booking.min_slots, booking.max_slots)]
    if booking.queue:
        argv += ["-q", b.plain_word("queue_name", booking.queue, QUEUE_NAME)]
    if booking.users:
        argv += ["-u", ",".join(b.plain_word("users_acl", user, r"\w[\w.@$-]*") for user in booking.users)]
    return argv + b.words_of(hosts(booking.machines))


def parse_id(result: b.Result, user: str) -> str:
    if match := re.search(r"advance reservation (\d+) has been granted", result.stdout):
        return match[1]
    error = result.error(ERRORS, b.OutcomeUnknown)
    if isinstance(error, b.DeniedByDrmsException) and "arusers" in (error.output or ""):
        raise b.explained(error, f"ask the administrator to run `qconf -au {user} arusers`")
    raise error


def parse_reservations(result: b.Result) -> list[b.ReservationInfo]:
    """Only the answer to `qrstat -ar` has slots and users. It exits with 1 if one has just ended."""
    return b.parse_rows(document(result, "qrstat").iter("ar_summary"), _reservation)


def _reservation(summary: Element) -> b.ReservationInfo | None:
    if summary.findtext("state") in _ENDING:
        return None
    shares = [(g.attrib["queue_instance"], g.attrib["slots"]) for g in summary.iter("granted_slots")]
    # Open Cluster Scheduler 9.1 has elements in place of those attributes.
    shares += [
        (g.findtext("queue_instance", ""), g.findtext("slots", "")) for g in summary.iter("exec_queue")
    ]
    machines = b.sum_slots((instance.partition("@")[2], int(slots)) for instance, slots in shares)
    users = [entry.attrib["user"] for entry in summary.iterfind("acl_list/acl")]
    return b.ReservationInfo(
        reservation_id=str(int(summary.findtext("id", ""))),
        reservation_name=summary.findtext("name") or None,
        reserved_start_time=instant(summary.findtext("start_time")),
        reserved_end_time=instant(summary.findtext("end_time")),
        users_acl=users or [summary.findtext("owner", "")],
        reserved_slots=sum(machine.slots or 0 for machine in machines),
        reserved_machines=machines,
    )
