"""Advance reservations. Each test books its own hour, so that tests can run side by side."""

from datetime import datetime, timedelta
from typing import Any

import pytest

import drmaa2py as drmaa2
from drmaa2py import Capability, JobInfo, Reservation, ReservationInfo, ReservationSession
from drmaa2py.testing import _elsewhere
from drmaa2py.testing._lab import AT_GATE, FOR_EVER, Lab, Topic, from_now, ids, outcome

BLOCK = timedelta(minutes=10)  # LSF books nothing shorter, and only in such steps.
SESSION = "bookings"
INTERVALS = [
    ("start_time", "end_time"),
    ("start_time", "duration"),
    ("end_time", "duration"),
    ("start_time", "end_time", "duration"),
]
OPTIONAL_FIELDS = {
    Capability.RT_STARTNOW: ("start_time", drmaa2.NOW),
    Capability.RT_DURATION: ("duration", BLOCK),
    Capability.RT_MACHINEOS: ("machine_os", drmaa2.OperatingSystem.LINUX),
    Capability.RT_MACHINEARCH: ("machine_arch", drmaa2.CpuArchitecture.X64),
}


def _hour(number: int) -> datetime:
    return from_now(2 * 86400).replace(minute=0, second=0, microsecond=0) + timedelta(hours=2 * number)


def _session(lab: Lab) -> ReservationSession:
    lab.needs(Capability.ADVANCE_RESERVATION)
    if SESSION in drmaa2.get_reservation_session_names():
        return drmaa2.open_reservation_session(SESSION)
    return drmaa2.create_reservation_session(SESSION, lab.contact)


def _reserve(lab: Lab, **fields: Any) -> Reservation:
    session = _session(lab)
    if "duration" in fields:
        lab.needs(Capability.RT_DURATION)
    if fields.get("start_time") == drmaa2.NOW:
        lab.needs(Capability.RT_STARTNOW)
    try:
        return session.request_reservation(drmaa2.ReservationTemplate(**fields))
    except drmaa2.DeniedByDrmsException as error:
        pytest.skip(f"no right to reserve: {error}")


def _interval(reservation: Reservation) -> tuple[datetime, datetime]:
    info = reservation.get_info()
    assert info.reserved_start_time and info.reserved_end_time
    return info.reserved_start_time, info.reserved_end_time


class Reservations(Topic):
    @pytest.mark.parametrize("given", INTERVALS, ids=" + ".join)
    def test_reservations__book_the_interval_given_by(self, lab: Lab, given: tuple[str, ...]) -> None:
        start = _hour(INTERVALS.index(given))
        times = {"start_time": start, "end_time": start + BLOCK, "duration": BLOCK}
        assert _interval(_reserve(lab, **{name: times[name] for name in given})) == (start, start + BLOCK)

    def test_reservations__with_only_a_duration_last_at_least_that_long(self, lab: Lab) -> None:
        start, end = _interval(_reserve(lab, duration=BLOCK))
        assert end - start >= BLOCK

    def test_reservations__take_the_earliest_fit_in_a_longer_window(self, lab: Lab) -> None:
        start = _hour(4)
        reservation = _reserve(lab, start_time=start, end_time=start + 6 * BLOCK, duration=BLOCK)
        assert _interval(reservation) == (start, start + BLOCK)

    def test_reservations__never_book_the_same_slots_twice(self, lab: Lab) -> None:
        lab.needs(Capability.ADVANCE_RESERVATION, Capability.RT_DURATION)
        start, machine = _hour(5), lab.machines()[0]
        whole = {"candidate_machines": [machine.name], "min_slots": machine.total_slots, "start_time": start}
        try:
            _reserve(lab, end_time=start + BLOCK, **whole)
        except drmaa2.InvalidArgumentException as error:
            pytest.skip(f"{machine.name} cannot be booked whole: {error}")
        with pytest.raises(drmaa2.InvalidArgumentException):
            _reserve(lab, end_time=start + BLOCK, **whole)
        begins, ends = _interval(_reserve(lab, end_time=start + 6 * BLOCK, duration=BLOCK, **whole))
        assert start + BLOCK <= begins <= start + 2 * BLOCK
        assert ends - begins == BLOCK

    def test_reservations__with_too_few_or_contradictory_times_are_refused(self, lab: Lab) -> None:
        session, start = _session(lab), _hour(6)
        wrong: list[dict[str, Any]] = [
            {},
            {"start_time": start},
            {"end_time": start},
            {"start_time": start, "end_time": start - BLOCK},
        ]
        if session.supports(Capability.RT_DURATION):
            wrong.append({"start_time": start, "end_time": start + BLOCK, "duration": 2 * BLOCK})
        for fields in wrong:
            with pytest.raises(drmaa2.InvalidArgumentException):
                session.request_reservation(drmaa2.ReservationTemplate(**fields))
        assert session.get_reservations() == []

    def test_reservations__refuse_undeclared_fields_by_name(self, lab: Lab) -> None:
        session = _session(lab)
        undeclared = [sample for needed, sample in OPTIONAL_FIELDS.items() if not session.supports(needed)]
        if not undeclared:
            pytest.skip("all are declared")
        template = drmaa2.ReservationTemplate(start_time=_hour(7), end_time=_hour(7) + BLOCK)
        for field, value in undeclared:
            with pytest.raises(drmaa2.UnsupportedAttributeException, match=field):
                session.request_reservation(template.from_dict(template.to_dict() | {field: value}))
        assert session.get_reservations() == []

    def test_reservations__that_cannot_be_granted_in_full_leave_nothing_booked(self, lab: Lab) -> None:
        start = _hour(8)
        impossible: list[dict[str, Any]] = [
            {"min_slots": 10_000_000},
            {"candidate_machines": ["no-such-machine"]},
            {"min_phys_memory": "900T"},
        ]
        for fields in impossible:
            with pytest.raises(drmaa2.InvalidArgumentException):
                _reserve(lab, start_time=start, end_time=start + BLOCK, reservation_name="toomuch", **fields)
        assert _session(lab).get_reservations() == []
        names = [each.get_info().reservation_name or "" for each in lab.monitor.get_all_reservations()]
        assert [name for name in names if "toomuch" in name] == []

    def test_reservations__report_what_was_granted(self, lab: Lab) -> None:
        lab.needs(Capability.ADVANCE_RESERVATION)
        start, machine = _hour(9), lab.machines()[-1]
        slots = min(2, machine.total_slots or 1)
        fields = {
            "reservation_name": "a name, with $pace",
            "start_time": start,
            "end_time": start + BLOCK,
            "min_slots": slots,
            "users_acl": [lab.user],
            "candidate_machines": [machine.name],
            "machine_os": machine.machine_os if lab.session.supports(Capability.RT_MACHINEOS) else None,
            "machine_arch": machine.machine_arch if lab.session.supports(Capability.RT_MACHINEARCH) else None,
        }
        reservation = _reserve(lab, **fields)
        info = reservation.get_info()
        assert reservation.session_name == SESSION
        assert reservation.reservation_template == drmaa2.ReservationTemplate.from_dict(fields)
        assert (info.reservation_id, info.users_acl) == (reservation.reservation_id, [lab.user])
        assert info.reservation_name
        assert (info.reserved_slots or 0) >= slots
        assert [slot.machine_name for slot in info.reserved_machines or ()] == [machine.name]

    def test_reservations__last_across_processes_until_terminated(self, lab: Lab) -> None:
        reservation = _reserve(lab, start_time=_hour(10), end_time=_hour(10) + BLOCK)
        seen = lab.elsewhere(_elsewhere.reservations, SESSION)
        assert [ReservationInfo.from_dict(info) for info in seen["own"]] == [reservation.get_info()]
        assert reservation.reservation_id in seen["listed"]
        session = _session(lab)
        session.get_reservation(reservation.reservation_id).terminate()
        with pytest.raises(drmaa2.InvalidArgumentException):
            reservation.get_info()
        with pytest.raises(drmaa2.InvalidArgumentException):
            session.get_reservation("no-such-reservation")
        assert [each.reservation_id for each in session.get_reservations()] == [reservation.reservation_id]

        def is_unlisted() -> bool:
            return all(
                r.reservation_id != reservation.reservation_id for r in lab.monitor.get_all_reservations()
            )

        lab.until(is_unlisted, "the reservation to leave the list", pause=2)

    def test_reservations__end_their_jobs_when_terminated(self, lab: Lab) -> None:
        reservation = _reserve(lab, start_time=drmaa2.NOW, end_time=from_now() + 2 * BLOCK)
        running = lab.running(FOR_EVER, reservation_id=reservation.reservation_id)
        waiting = lab.run(FOR_EVER, reservation_id=reservation.reservation_id)
        reservation.terminate()
        assert [outcome(info).split()[0] for info in lab.finish(running, waiting)] == ["FAILED"] * 2

    def test_reservations__keep_their_jobs_waiting_until_they_begin(self, lab: Lab) -> None:
        reservation = _reserve(lab, start_time=_hour(11), end_time=_hour(11) + BLOCK)
        job = lab.run(": > ran", reservation_id=reservation.reservation_id)
        lab.let_the_scheduler_work(time_limit="2m")  # With no limit it may not fit before the reservation.
        assert not lab.has("ran")
        assert outcome(job.get_info()) == "QUEUED"

    def test_reservations__pick_a_queue_book_run_an_array_and_list_it_from_elsewhere(self, lab: Lab) -> None:
        lab.needs(Capability.ADVANCE_RESERVATION)
        queues = [queue for queue in lab.listed_queues() if queue.available]
        freest = max(queues, key=lambda queue: queue.free_slots or 0)
        reservation = _reserve(
            lab, start_time=drmaa2.NOW, duration=2 * BLOCK, candidate_machines=freest.machines
        )
        inside = {"reservation_id": reservation.reservation_id, "queue_name": freest.name}
        array = lab.run_array(f'{AT_GATE}; echo "$1"', 3, **inside)
        lab.session.wait_any_started(array.jobs, lab.patience)
        listed = lab.elsewhere(_elsewhere.listed_jobs, JobInfo(job_owner=lab.user))
        assert set(ids(array.jobs)) <= set(listed)
        assert reservation.reservation_id in lab.elsewhere(_elsewhere.reservations, SESSION)["listed"]
        lab.open_gate()
        assert lab.outputs(*array.jobs) == ["1\n", "2\n", "3\n"]
