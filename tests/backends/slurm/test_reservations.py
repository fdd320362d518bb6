"""Asking for reservations, and reading them back."""

from datetime import datetime, timedelta, timezone

import pytest

from drmaa2py.backend import Booking, SlotInfo
from drmaa2py_backends.slurm.cluster import parse_machines
from drmaa2py_backends.slurm.reservations import choose_cores, parse_reservations, specification
from tests.backends.transcripts import load, pick

RECORDS = load(__file__, "cluster")
RESERVATIONS = pick(RECORDS, "r1 and hpcuser_4 are active").stdout
MACHINES = {machine.name: machine for machine in parse_machines(pick(RECORDS, "Three idle nodes").stdout)}


def test_reservations():
    assert parse_reservations(pick(RECORDS, "no reservations").stdout, MACHINES) == []
    found = {info.reservation_id: info for info in parse_reservations(RESERVATIONS, MACHINES)}
    assert found["r1"].reserved_machines == [SlotInfo(machine_name="n2", slots=16)]
    assert (found["hpcuser_3"].reserved_slots, found["hpcuser_3"].users_acl) == (4, ["hpcuser", "hpcother"])
    odd = found["two words"]
    assert (odd.reserved_slots, odd.reserved_end_time - odd.reserved_start_time) == (2, timedelta(minutes=2))


@pytest.mark.parametrize(("release", "counts"), [((22, 5), "CoreCnt=13,8"), ((23, 11), "CoreCnt=26")])
def test_cores_are_taken_from_the_fewest_candidates_with_room(release, counts):
    others = [info for info in parse_reservations(RESERVATIONS, MACHINES) if info.reservation_id == "r1"]
    start, end = others[0].reserved_start_time, others[0].reserved_end_time
    booking = Booking(name="b", start=start, end=end, min_slots=21, max_slots=21, users=["u"], machines=[])
    cores = choose_cores(booking, list(MACHINES.values()), others, datetime.now(timezone.utc))
    assert specification(booking, cores, release)[-2:] == ["Nodes=n1,n3", counts]
