"""pbs_rsub, pbs_rstat and pbs_rdel."""

from datetime import datetime, timedelta, timezone

import pytest

from drmaa2py.backend import Booking, InvalidArgumentException, MachineInfo, SlotInfo, TryLaterException
from drmaa2py_backends.pbs import reservations

from ..transcripts import load, pick, public_sample
from .support import MACHINE, STATES, backend, says

RECORDS = load(__file__, "reservations")
NOON = datetime(2030, 1, 1, 12, tzinfo=timezone.utc)
BOOKING = Booking(
    name="mine",
    start=NOON,
    end=NOON + timedelta(hours=1),
    min_slots=2,
    max_slots=2,
    users=["a", "b"],
    machines=None,
)


def test_a_grant():
    made = backend(MACHINE, pick(RECORDS, "starting in 8 s"))
    assert made.reserve(BOOKING) == "R142.pbshost"
    assert " ".join(made.host.calls[-1]) == (
        "pbs_rsub -N mine -R 203001011200.00 -E 203001011300.00 -U a,b -l select=2:ncpus=1 -m n -I -30"
    )


@pytest.mark.parametrize(
    ("record", "kind"),
    [
        (pick(RECORDS, "Impossible request"), InvalidArgumentException),
        (pick(RECORDS, "Start in the past"), InvalidArgumentException),
        (pick(RECORDS, "the current second"), TryLaterException),
        (pick(STATES, "deleted undecided"), TryLaterException),
    ],
)
def test_anything_but_confirmed_raises_in_pbss_words(record, kind):
    with pytest.raises(kind) as raised:
        backend(MACHINE, record).reserve(BOOKING)
    assert (record.stdout + record.stderr).strip() in str(raised.value)


def test_now_is_a_moment_ahead():
    assert "-R 203001011200.03 " in " ".join(reservations.command(BOOKING._replace(start=None), "1", NOON))


def test_candidates_are_tried_singly_and_then_together():
    machines = [
        MachineInfo(name=name, available=name != "down", total_slots=slots, free_slots=slots)
        for name, slots in {"a": 4, "b": 8, "down": 64, "other": 64}.items()
    ]

    def ways(slots):
        return reservations.selections(
            BOOKING._replace(min_slots=slots, machines=["a", "b", "down"]), machines
        )

    assert ways(3) == ["3:ncpus=1:host=b", "3:ncpus=1:host=a"]
    assert ways(10) == ["8:ncpus=1:host=b+2:ncpus=1:host=a"]
    with pytest.raises(InvalidArgumentException, match="only 12 slots"):
        ways(13)


def test_hidden_machines_stop_no_reservation():
    made = backend(says("pbsnodes", status=1), pick(RECORDS, "starting in 8 s"))
    assert made.reserve(BOOKING) == "R142.pbshost"


def test_the_listing():
    running, unnamed, _ = backend(pick(RECORDS, "One reservation is running")).reservations()
    assert (running.reservation_id, running.reservation_name) == ("R142.pbshost", "myresv")
    assert running.reserved_start_time == datetime(2026, 12, 25, 4, 56, 5, tzinfo=timezone.utc)
    assert running.reserved_end_time - running.reserved_start_time == timedelta(seconds=40)
    assert (running.reserved_slots, running.reserved_machines) == (
        2,
        [SlotInfo(machine_name="pbshost", slots=2)],
    )
    assert (unnamed.reservation_name, unnamed.users_acl) == (None, ["hpcuser", "hpcother"])
    for truth in ("No reservations exist", "has just ended"):
        assert backend(pick(RECORDS, truth)).reservations() == []


def test_the_listing_of_pbs_professional():
    standing, advance = reservations.parse_reservations(
        public_sample("pbs/pbspro-2022-pbs_rstat-f.txt").read_text()
    )
    assert standing.reservation_id == "S6703362.aurora-pbs-0001.hostmgmt.cm.aurora.alcf.anl.gov"
    assert (standing.reservation_name, standing.reserved_slots) == ("HACC-DAOS-Dbg", 1705600)
    assert standing.reserved_start_time == datetime(2025, 8, 6, 10, tzinfo=timezone.utc)
    assert standing.reserved_machines[0] == SlotInfo(machine_name="x4102c5s2b0n0", slots=208)
    assert (len(standing.reserved_machines), len(advance.reserved_machines)) == (5, 6)
    assert (advance.users_acl, advance.reserved_slots) == (["user4"], 106496)
    assert advance.reserved_end_time == datetime(2025, 8, 7, 21, tzinfo=timezone.utc)


def test_one_that_lingers_is_deleted_again():
    answers = ("deletes a future", "has just ended", "already deleted", "The reservation was denied")
    # The host answers by the command's name alone, in this order.
    made = backend(*(record._replace(argv=record.argv[:1]) for record in (pick(RECORDS, t) for t in answers)))
    with pytest.raises(TryLaterException):
        made.unreserve("R142.pbshost")
    made.unreserve("R142.pbshost")
    assert [argv[0] for argv in made.host.calls] == ["pbs_rdel", "pbs_rstat"] * 2


def test_bad_input_reaches_no_command():
    made = backend(MACHINE, says("pbs_rdel"))
    with pytest.raises(InvalidArgumentException, match="reservation_id"):
        made.unreserve("--version")
    with pytest.raises(InvalidArgumentException, match="users_acl"):
        made.reserve(BOOKING._replace(users=["a,*"]))
    assert made.host.calls == [["pbsnodes", "-av"]]
