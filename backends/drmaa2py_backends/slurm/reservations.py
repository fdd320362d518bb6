"""Asking for reservations, and reading them back."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime, timezone

import drmaa2py.backend as b
from drmaa2py_backends.slurm.client import GONE, NO_MATCH, SlurmClient, expand_hosts
from drmaa2py_backends.slurm.cluster import Cluster, listed, records, value

_CORES = r" NodeName=(\S+) CoreIDs=([0-9,-]+)"


def reserve(cluster: Cluster, booking: b.Booking) -> str:
    cores, host = None, cluster.client.host
    if booking.machines is not None:
        cores = choose_cores(
            booking, cluster.machines(booking.machines), listing(cluster), datetime.now(timezone.utc)
        )
    words = specification(booking, cores, cluster.config.release)
    try:
        cluster.client.change(["scontrol", "create", "reservation", *words])
    except b.DeniedByDrmsException as denial:
        for user in booking.users:  # Slurm has the same words for an unknown user as for a missing right
            if user != host.user and host.run(["id", "--", user]).status:
                raise b.InvalidArgumentException(f"users_acl: there is no user {user!r}") from None
        grant = f"sacctmgr modify user {host.user} set AdminLevel=Operator"
        advice = f"only operators may reserve; ask an administrator for this reservation, or for `{grant}`"
        raise b.explained(denial, advice) from None
    return booking.name


def listing(cluster: Cluster) -> list[b.ReservationInfo]:
    text = cluster.client.show("reservation")
    return parse_reservations(text, cluster.layout().machines if "Nodes=" in text else {})


def delete(client: SlurmClient, name: str) -> None:
    """Deleting comes first, so that a user without the right loses no job."""
    result = client.run(["scontrol", "delete", f"ReservationName={name}"])
    if "is in use" in result.stderr:
        client.change(["scancel", "--verbose", f"--reservation={name}"], *GONE, NO_MATCH)
    client.check(result, "Requested reservation is invalid")


def specification(booking: b.Booking, cores: Mapping[str, int] | None, release: tuple[int, ...]) -> list[str]:
    """The words after `scontrol create reservation`. `cores` is what to take from each chosen machine."""
    words = [
        f"ReservationName={booking.name}",
        f"StartTime=uts{math.floor(booking.start.timestamp())}" if booking.start else "StartTime=now",
        f"EndTime=uts{math.ceil(booking.end.timestamp())}",
        f"Users={','.join(booking.users)}",
        *([f"PartitionName={booking.queue}"] if booking.queue else []),
    ]
    if cores is None:
        return [*words, f"TRES=cpu={booking.min_slots}"]
    # From 23.11 the count is one total, which is spread evenly.
    counts = cores.values() if release < (23, 11) else [max(cores.values()) * len(cores)]
    return [*words, f"Nodes={','.join(cores)}", f"CoreCnt={','.join(map(str, counts))}"]


def choose_cores(
    booking: b.Booking, machines: Sequence[b.MachineInfo], others: Sequence[b.ReservationInfo], now: datetime
) -> dict[str, int]:
    """Cores on as few candidates as possible, since Slurm takes from every node that is named."""
    booked: Counter[str] = Counter()
    for other in others:
        start, end = other.reserved_start_time or now, other.reserved_end_time or booking.end
        if start < booking.end and end > (booking.start or now):
            held = other.reserved_machines or ()
            even = math.ceil((other.reserved_slots or 0) / max(len(held), 1))
            booked.update({share.machine_name: share.slots or even for share in held})

    def room(machine: b.MachineInfo) -> int:
        unbooked = (machine.total_slots or 0) - booked[machine.name or ""]
        return unbooked if booking.start else min(unbooked, machine.free_slots or 0)

    usable = [m for m in machines if m.available and (not booking.queue or booking.queue in (m.queues or ()))]
    usable.sort(key=lambda machine: (room(machine), machine.free_slots), reverse=True)
    for count in range(1, min(len(usable), booking.min_slots) + 1):
        if sum(map(room, usable[:count])) >= booking.min_slots:
            shares, left = {}, booking.min_slots
            for at, machine in enumerate(reversed(usable[:count])):
                share = min(room(machine), left // (count - at))
                shares[machine.name or ""] = math.ceil(share / machine.threads_per_core)
                left -= share
            # 22.05 gives the counts to the nodes in its own order.
            return {m.name or "": shares[m.name or ""] for m in machines if m.name in shares}
    raise b.InvalidArgumentException(
        f"candidate_machines: they have no room for {booking.min_slots} slots then"
    )


def parse_reservations(text: str, machines: Mapping[str, b.MachineInfo]) -> list[b.ReservationInfo]:
    """From `scontrol --oneliner show reservation`."""
    return b.parse_rows(records(text, "ReservationName"), lambda record: _reservation(record, machines))


def _reservation(record: str, machines: Mapping[str, b.MachineInfo]) -> b.ReservationInfo:
    name, rest = record.split(" StartTime=", 1)  # the name may hold spaces
    cpus = re.search(r"(?:^|,)cpu=([0-9]+)", value(rest, " TRES="))
    slots = b.parse_count(cpus[1] if cpus else value(rest, " CoreCnt="))
    nodes = expand_hosts(",".join(listed(value(rest, " Nodes="))))
    return b.ReservationInfo(
        reservation_id=name,
        reservation_name=name,
        reserved_start_time=b.parse_epoch(rest.partition(" ")[0]),
        reserved_end_time=b.parse_epoch(value(rest, " EndTime=")),
        users_acl=listed(value(rest, " Users=")),
        reserved_slots=slots,
        reserved_machines=[
            b.SlotInfo(machine_name=node, slots=share)
            for node, share in _shares(rest, nodes, slots, machines).items()
        ],
    )


def _shares(
    record: str, nodes: Sequence[str], slots: int | None, machines: Mapping[str, b.MachineInfo]
) -> Mapping[str, int | None]:
    """The slots on each node. 22.05 lists the cores only from some seconds after a reservation is made."""
    if len(nodes) == 1:
        return {nodes[0]: slots}
    shares = {node: (machines[node].total_slots or 0) if node in machines else 0 for node in nodes}
    for node, ids in re.findall(_CORES, record):
        threads = machines[node].threads_per_core if node in machines else 1
        shares[node] = sum(map(len, b.parse_ranges(ids))) * threads
    return shares if sum(shares.values()) == slots else dict.fromkeys(nodes)
