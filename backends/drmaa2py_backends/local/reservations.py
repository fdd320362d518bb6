"""Reservations, to and from the supervisor's form."""

from typing import TYPE_CHECKING, Any

from drmaa2py.backend import ReservationInfo, SlotInfo

from .status import instant
from .submit import check_candidates, check_queue

if TYPE_CHECKING:
    from drmaa2py.backend import Booking


def build_booking(booking: "Booking", machine: str, user: str) -> dict[str, Any]:
    check_queue(booking.queue)
    check_candidates(booking.machines, machine)
    users = list(booking.users) or [user]
    return {
        "name": booking.name,
        "start": booking.start and booking.start.timestamp(),
        "end": booking.end.timestamp(),
        "min_slots": booking.min_slots,
        "max_slots": booking.max_slots,
        "users": users,
        "usable": user in users,
    }


def parse_booking(booking: dict[str, Any], machine: str) -> ReservationInfo:
    return ReservationInfo(
        reservation_id=booking["id"],
        reservation_name=booking["name"],
        reserved_start_time=instant(booking["start"]),
        reserved_end_time=instant(booking["end"]),
        users_acl=booking["users"],
        reserved_slots=booking["slots"],
        reserved_machines=[SlotInfo(machine_name=machine, slots=booking["slots"])],
    )
