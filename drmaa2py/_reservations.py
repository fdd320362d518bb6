"""Turning a reservation template into exact intervals, booking one, and checking what was granted."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime, timedelta, timezone
from typing import Any, NamedTuple

from drmaa2py._backoff import attempts
from drmaa2py._jobs.ids import reduced_name
from drmaa2py._model.enums import STARTED_STATES
from drmaa2py._model.errors import (
    DeniedByDrmsException,
    Drmaa2Exception,
    InvalidArgumentException,
    OutcomeUnknown,
    TryLaterException,
    UnsupportedOperationException,
)
from drmaa2py._model.info import JobInfo, ReservationInfo
from drmaa2py._model.templates import ReservationTemplate
from drmaa2py._poll.notices import refusal_from
from drmaa2py._site.scheduler import Scheduler
from drmaa2py.backend import Booking, Monitoring, Reservations

_MAX_TRIES = 20
_SLACK = timedelta(seconds=60)
"""Schedulers round to whole minutes, and "now" is a little later for them than for us."""


class Window(NamedTuple):
    """Where a reservation may lie. It is exact if it is no longer than its duration."""

    start: datetime | None
    """None for now."""
    end: datetime | None
    duration: timedelta | None
    """Set only if there is a choice of start, or no end."""
    movable: bool


def backend_of(scheduler: Scheduler) -> Reservations:
    if not (isinstance(scheduler.backend, Reservations) and scheduler.traits.reserves):
        raise UnsupportedOperationException(f"the {scheduler.name} backend has no reservations here")
    return scheduler.backend


def window(template: ReservationTemplate, now: datetime) -> Window:
    """The standard's table of time fields."""
    end, duration = template.end_time, template.duration
    start = template.start_time if isinstance(template.start_time, datetime) else None
    if not duration and not (template.start_time and end):
        raise InvalidArgumentException("a reservation needs a duration, or both start_time and end_time")
    if template.start_time is None and end and duration:
        start = end - duration
    _check_times(start, end, duration, now)
    later = start if start and start > now else None
    if not duration:
        return Window(later, end, None, movable=False)
    if end:
        movable = end - (start or now) > duration
        return Window(later, end, duration if movable else None, movable)
    if start:
        return Window(later, start + duration, None, movable=False)
    return Window(None, None, duration, movable=template.start_time is None)


def _check_times(
    start: datetime | None, end: datetime | None, duration: timedelta | None, now: datetime
) -> None:
    if start and start < now - _SLACK:
        raise InvalidArgumentException(f"start_time: {start.isoformat(' ', 'seconds')} is in the past")
    if end and end <= max(start or now, now):
        raise InvalidArgumentException("end_time: must be in the future, and later than start_time")
    if end and duration and end - (start or now) < duration - (timedelta(0) if start else _SLACK):
        raise InvalidArgumentException("duration: longer than the time from start_time to end_time")


def book(
    scheduler: Scheduler,
    template: ReservationTemplate,
    categories: Mapping[str, Mapping[str, Any]],
    token: str,
) -> ReservationInfo:
    from drmaa2py._submit.validate import category_fields, fitting_machines

    backend = backend_of(scheduler)
    queue = (
        category_fields(template.job_category, categories).get("queue_name")
        if template.job_category
        else None
    )
    when = window(template, datetime.now(timezone.utc))
    machines = template.candidate_machines
    filtered = template.min_phys_memory or template.machine_os or template.machine_arch
    if filtered and isinstance(backend, Monitoring):
        machines = fitting_machines(backend.machines(None), template) or machines
    refusal = InvalidArgumentException("there is no room for the reservation")
    for start, end in _intervals(scheduler, when):
        booking = Booking(
            name=f"{reduced_name(template.reservation_name or 'drmaa2py')[:24]}_{token[8:]}",
            start=start,
            end=end,
            min_slots=template.min_slots or 1,
            max_slots=template.max_slots or template.min_slots or 1,
            users=template.users_acl or [scheduler.host.user],
            machines=machines or None,
            queue=queue,
        )
        try:
            return _book_exactly(scheduler, booking)
        except InvalidArgumentException as error:
            refusal = error
    raise refusal


def _intervals(scheduler: Scheduler, when: Window) -> Iterator[tuple[datetime | None, datetime]]:
    """The earliest fit starts with the window, or when a reservation or a running job ends."""
    now = datetime.now(timezone.utc)
    if when.duration is None:
        assert when.end
        yield when.start, _whole(when.end)
        return
    # "At least that long" has to survive the moment that granting takes.
    yield when.start, _whole((when.start or now + timedelta(seconds=10)) + when.duration)
    if when.movable:
        starts = sorted({_whole(end) for end in _busy_until(scheduler) if end > (when.start or now)})
        for start in starts[:_MAX_TRIES] + starts[_MAX_TRIES:][-1:]:
            for delay in (
                timedelta(0),
                timedelta(seconds=1),
                _SLACK + timedelta(seconds=1),
            ):  # some need a gap
                if when.end is None or start + delay + when.duration <= when.end:
                    yield start + delay, _whole(start + delay + when.duration)


def _whole(instant: datetime) -> datetime:
    return instant + timedelta(microseconds=-instant.microsecond % 1_000_000)


def _busy_until(scheduler: Scheduler) -> Iterator[datetime]:
    yield from (
        each.reserved_end_time for each in backend_of(scheduler).reservations() if each.reserved_end_time
    )
    if isinstance(scheduler.backend, Monitoring):
        for job in scheduler.backend.jobs(JobInfo()):
            if job.state in STARTED_STATES and job.started and job.time_limit:
                yield job.started + job.time_limit


def _book_exactly(scheduler: Scheduler, booking: Booking) -> ReservationInfo:
    backend = backend_of(scheduler)
    try:
        reservation_id = backend.reserve(booking)
    except OutcomeUnknown as error:
        made = [each for each in backend.reservations() if each.reservation_name == booking.name]
        if not made and error.may_be_refusal:
            raise refusal_from(error, "reservation") from None
        if not made:
            raise
        reservation_id = made[0].reservation_id or ""
    try:
        if (granted := find(scheduler, reservation_id)) is None:
            raise DeniedByDrmsException(
                f"the scheduler accepted the reservation {reservation_id} and dropped it"
            )
        if shortfall := _shortfall(booking, granted):
            raise InvalidArgumentException(
                f"the reservation was given back, since the scheduler granted {shortfall}"
            )
    except BaseException:
        with contextlib.suppress(Drmaa2Exception):
            give_back(scheduler, reservation_id)
        raise
    return granted


def _shortfall(booking: Booking, granted: ReservationInfo) -> str | None:
    start, end = granted.reserved_start_time, granted.reserved_end_time
    if granted.reserved_slots is not None and granted.reserved_slots < booking.min_slots:
        return f"only {granted.reserved_slots} of {booking.min_slots} slots"
    if start and start > (booking.start or datetime.now(timezone.utc)) + _SLACK:
        return f"a later start, {start.isoformat(' ', 'seconds')}"
    if end and end < booking.end - _SLACK:
        return f"an earlier end, {end.isoformat(' ', 'seconds')}"
    if granted.users_acl and (missing := {*booking.users} - {*granted.users_acl}):
        return f"no access to {', '.join(sorted(missing))}"
    names = {machine.machine_name for machine in granted.reserved_machines or ()}
    if booking.machines and (others := names - {*booking.machines}):
        return f"other machines: {', '.join(sorted(others))}"
    return None


def find(scheduler: Scheduler, reservation_id: str) -> ReservationInfo | None:
    """None if it is over, even where the scheduler still lists it."""
    for info in backend_of(scheduler).reservations():
        if info.reservation_id == reservation_id:
            end = info.reserved_end_time
            return info if end is None or end > datetime.now(timezone.utc) else None
    return None


def made_for(scheduler: Scheduler, tokens: Collection[str]) -> Iterator[tuple[str, ReservationInfo]]:
    """The reservations that `book` made with these tokens."""
    for info in backend_of(scheduler).reservations():
        yield from (
            (token, info) for token in tokens if (info.reservation_name or "").endswith(f"_{token[8:]}")
        )


def give_back(scheduler: Scheduler, reservation_id: str) -> None:
    for _ in attempts(
        0.2, 3, timeout=scheduler.settings.command_timeout, waiting_for="the reservation's jobs to end"
    ):
        try:
            return backend_of(scheduler).unreserve(reservation_id)
        except TryLaterException as error:
            refusal = error
    raise refusal
