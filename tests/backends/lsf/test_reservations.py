"""IBM's reservations, on answers in the form that its manuals give."""

from datetime import timedelta

import pytest

from drmaa2py.backend import (
    Booking,
    DeniedByDrmsException,
    DrmCommunicationException,
    InvalidArgumentException,
    OutcomeUnknown,
    SlotInfo,
)
from drmaa2py_backends.lsf.reservations import brsvadd_command, parse_reservations

from .support import NOW, answer, calls, ibm, recorded, utc

BOOKING = Booking(
    name="night.a1",
    start=utc(2026, 12, 31, 23, 0, 30),
    end=utc(2027, 1, 1, 1, 0, 30),
    min_slots=4,
    max_slots=8,
    users=["ann", "bob"],
    machines=None,
)
LISTING = """\
RSVID     TYPE   USER     NCPUS        RSV_HOSTS        TIME_WINDOW
night_a1  user   ann      1 / 12       one-ib:1 / 8     12/31/23/0-1/1/1/1
                 bob                   2nd.ib:0 / 4
ann#3     group  lab/     0/2          one-ib:0/2       2028/3/1/6/0-2028/3/1/8/0
system#0  sys    system   16           one-ib:16        1:8:0-1:9:0 *
garbled
"""


def options(booking):
    _, *words = brsvadd_command(booking, NOW)
    return dict(zip(words[::2], words[1::2], strict=True))


def test_the_interval_is_widened_to_whole_minutes():
    assert options(BOOKING) == {
        "-N": "night_a1",
        "-n": "4",
        "-u": "ann bob",
        "-R": "select[type==any]",
        "-b": "2026:12:31:23:00",
        "-e": "2027:01:01:01:01",
    }


def test_a_short_reservation_from_now_on_given_machines():
    found = options(BOOKING._replace(start=None, end=NOW + timedelta(minutes=2), machines=["a", "b"]))
    assert (found["-b"], found["-e"], found["-m"]) == ("2026:12:25:12:01", "2026:12:25:12:11", "a b")
    assert "-R" not in found


def test_a_long_name_keeps_its_unique_ending():
    name = options(BOOKING._replace(name="n" * 50 + "-0123456789"))["-N"]
    assert (len(name), name[0], name[-11:]) == (39, "n", "-0123456789")


def test_the_id_is_read():
    assert ibm(answer("brsvadd", 'Reservation "ann#0" is created\n')).reserve(BOOKING) == "ann#0"


@pytest.mark.parametrize(
    ("stderr", "kind", "words"),
    [
        ("User permission denied", DeniedByDrmsException, "ResourceReservation policy"),
        ("Not enough processors", InvalidArgumentException, "Not enough processors"),
        ("LSF is down. Please wait", DrmCommunicationException, "LSF is down"),
        ("Communication time out", OutcomeUnknown, "time out"),
        ("", OutcomeUnknown, "no message"),
    ],
)
def test_refusals_are_sorted(stderr, kind, words):
    with pytest.raises(kind, match=words):
        ibm(answer("brsvadd", stderr=stderr, status=255)).reserve(BOOKING)


def test_the_listing():
    night, later, weekly = parse_reservations(LISTING, NOW)
    assert (night.reservation_id, night.users_acl, night.reserved_slots) == ("night_a1", ["ann", "bob"], 12)
    assert night.reserved_machines == [
        SlotInfo(machine_name="one-ib", slots=8),
        SlotInfo(machine_name="2nd.ib", slots=4),
    ]
    assert (later.users_acl, later.reserved_start_time) == (["lab"], utc(2028, 3, 1, 6))
    assert (weekly.reserved_slots, weekly.reserved_start_time, weekly.reserved_end_time) == (16, None, None)
    assert weekly.reserved_machines == [SlotInfo(machine_name="one-ib", slots=16)]


@pytest.mark.parametrize("now", [utc(2026, 2, 1), NOW, utc(2027, 1, 1, 0, 30)])
def test_a_window_across_new_year(now):
    night = parse_reservations(LISTING, now)[0]
    assert (night.reserved_start_time, night.reserved_end_time) == (
        utc(2026, 12, 31, 23),
        utc(2027, 1, 1, 1, 1),
    )


def test_no_reservations_and_an_outage_differ():
    assert ibm(answer("brsvs", stderr="No reservation found\n", status=255)).reservations() == []
    with pytest.raises(DrmCommunicationException):
        ibm(answer("brsvs", stderr="LSF is down. Please wait ...\n", status=255)).reservations()


def site_with_a_job_inside(deletion):
    outside = recorded("requeue", "slots of lsfhost.").stdout
    inside = recorded("live", "Running.").stdout.replace(
        " CWD <$HOME>,", " Reservation <ann#3>, CWD <$HOME>,"
    )
    return ibm(answer("brsvs", LISTING), answer("bjobs", outside + inside), deletion, answer("bkill"))


def test_ending_a_reservation_ends_its_jobs_and_no_others():
    backend = site_with_a_job_inside(answer("brsvdel", "Reservation ann#3 is being deleted\n"))
    backend.unreserve("gone")
    backend.unreserve("ann#3")
    assert (calls(backend, "brsvdel"), calls(backend, "bkill")) == ([["ann#3"]], [["1"]])


def test_the_jobs_stay_if_the_reservation_may_not_be_ended():
    backend = site_with_a_job_inside(answer("brsvdel", stderr="User permission denied\n", status=255))
    with pytest.raises(DeniedByDrmsException):
        backend.unreserve("ann#3")
    assert calls(backend, "bkill") == []
