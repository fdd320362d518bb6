"""`queues`, `machines` and `reservations`."""

import sys
from collections.abc import Sequence
from typing import TypeVar

import drmaa2py as drmaa2
from drmaa2py import MachineInfo, QueueInfo, ReservationInfo
from drmaa2py._cli import formatting, options, output, terminal
from drmaa2py._cli.exits import Failure
from drmaa2py._cli.output import Column
from drmaa2py._cli.parser import Arguments, Parser

Place = TypeVar("Place", QueueInfo, MachineInfo)


def _add_names(parser: Parser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these")
    options.add_format(parser)


queues_options = machines_options = _add_names


def queues(arguments: Arguments) -> None:
    with drmaa2.open_monitoring_session(arguments.contact) as monitor:
        found = monitor.get_all_queues(arguments.names or None)
    columns: list[Column[QueueInfo]] = [
        Column("QUEUE", lambda queue: f"{queue.name}{'*' if queue.is_default else ''}", least=12),
        Column("STATE", _availability, style=_health),
        *_slots(QueueInfo),
        Column("RUN", lambda queue: queue.running_jobs, right=True),
        Column("WAIT", lambda queue: queue.queued_jobs, right=True),
        Column("GPUS", lambda queue: queue.total_gpus, right=True),
        Column("MEMORY", lambda queue: formatting.size(queue.max_memory), right=True),
        Column("LIMIT", lambda queue: formatting.duration(queue.max_wallclock_time), right=True),
    ]
    _show(arguments, "queue", monitor.contact, found, columns)


def machines(arguments: Arguments) -> None:
    with drmaa2.open_monitoring_session(arguments.contact) as monitor:
        found = monitor.get_all_machines(arguments.names or None)
    columns: list[Column[MachineInfo]] = [
        Column("MACHINE", lambda machine: machine.name, least=14),
        Column("STATE", lambda machine: machine.state or _availability(machine), least=8, style=_health),
        *_slots(MachineInfo),
        Column("LOAD", lambda machine: None if machine.load is None else f"{machine.load:.1f}", right=True),
        Column("MEMORY", lambda machine: formatting.size(machine.phys_memory), right=True),
        Column("DETAIL", _detail, least=8),
    ]
    _show(arguments, "machine", monitor.contact, found, columns)


def _show(
    arguments: Arguments, kind: str, contact: str, found: Sequence[Place], columns: Sequence[Column[Place]]
) -> None:
    for name in sorted(set(arguments.names) - {each.name for each in found}):
        raise Failure(f"there is no {kind} {name!r} on {contact}")
    output.show(arguments.format, found, columns, f"no {kind}s on {contact}")


def _availability(place: QueueInfo | MachineInfo) -> str | None:
    return None if place.available is None else "up" if place.available else "down"


def _health(place: QueueInfo | MachineInfo) -> str:
    return "red" if place.available is False else "green"


def _slots(_: type[Place]) -> list[Column[Place]]:
    columns: list[Column[Place]] = [
        Column("SLOTS", lambda place: place.total_slots, right=True),
        Column("FREE", lambda place: place.free_slots, right=True),
    ]
    if terminal.is_rich(sys.stdout):
        columns.append(Column("USAGE", _usage, style=lambda place: "cyan" if place.free_slots else "yellow"))
    return columns


def _usage(place: QueueInfo | MachineInfo) -> str | None:
    """What is down has no free slots either, but is not busy."""
    if place.available is False or place.free_slots is None or place.total_slots is None:
        return None
    return output.usage_bar(place.total_slots - place.free_slots, place.total_slots)


def _detail(machine: MachineInfo) -> str:
    """Why it is out, and what sets it apart."""
    gpus = formatting.gpus(machine.gpus)
    return "; ".join(filter(None, (machine.reason, gpus, ",".join(machine.features or ()))))


reservations_options = options.add_format


def reservations(arguments: Arguments) -> None:
    with drmaa2.open_monitoring_session(arguments.contact) as monitor:
        found = [reservation.get_info() for reservation in monitor.get_all_reservations()]
    columns: list[Column[ReservationInfo]] = [
        Column("ID", lambda each: each.reservation_id),
        Column("START", lambda each: formatting.local_time(each.reserved_start_time)),
        Column("LENGTH", _length, right=True),
        Column("SLOTS", lambda each: each.reserved_slots, right=True),
        Column("USERS", lambda each: ",".join(each.users_acl or ()), least=8),
        Column("MACHINES", lambda each: formatting.machines(each.reserved_machines), least=8),
    ]
    output.show(arguments.format, found, columns, f"no reservations on {monitor.contact}")


def _length(reservation: ReservationInfo) -> str | None:
    start, end = reservation.reserved_start_time, reservation.reserved_end_time
    return formatting.duration(end - start) if start and end else None
