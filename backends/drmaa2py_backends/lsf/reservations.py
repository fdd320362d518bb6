"""IBM's advance reservations, through brsvadd, brsvs and brsvdel."""

from __future__ import annotations

import re
from datetime import datetime, timedelta, timezone

import drmaa2py.backend as b
from drmaa2py_backends.lsf import accounting
from drmaa2py_backends.lsf.client import ERRORS, LsfClient, instant, is_outage, latest, next_minute, utc_now

_SHORTEST = timedelta(minutes=10)
_LONGEST_NAME = 39
_MOMENT = r"(?:\d{4}/)?\d\d?/\d\d?/\d\d?/\d\d?"
_WINDOW = rf"({_MOMENT})-({_MOMENT})"
_SLOTS = r"(?:([A-Za-z0-9_][\w.@-]*):)?(?:\d+/)?(\d+)"


def reserve(client: LsfClient, booking: b.Booking) -> str:
    result = client.run(brsvadd_command(booking, utc_now()))
    if match := re.search(r'Reservation "?([^\s"]+)"? is created', result.stdout + result.stderr):
        return match[1]
    # IBM does not publish its words for "no room", so any other plain refusal is taken for that.
    refused = result.status > 0 and result.stderr.strip()
    raise _refusal(result, b.InvalidArgumentException if refused else b.OutcomeUnknown)


def listing(client: LsfClient) -> list[b.ReservationInfo]:
    result = client.ask(["brsvs", "-w"])
    if "No reservation" in result.stdout + result.stderr:
        return []
    if result.status or "RSVID" not in result.stdout:
        raise result.error((), b.DrmCommunicationException)
    return parse_reservations(result.stdout, utc_now())


def delete(client: LsfClient, reservation_id: str) -> list[b.Target]:
    """Return the reservation's jobs, which brsvdel lets go on as ordinary ones."""
    if all(info.reservation_id != reservation_id for info in listing(client)):
        return []
    jobs = client.ask(["bjobs", "-UF", "-u", "all", "-U", reservation_id, "0"])
    if is_outage(jobs.stderr):
        raise jobs.error((), b.DrmCommunicationException)
    if (result := client.run(["brsvdel", reservation_id])).status:
        raise _refusal(result, b.ImplementationSpecificException)
    return [
        b.Target(b.Handle(job_id)) for job_id in accounting.jobs_in_reservation(jobs.stdout, reservation_id)
    ]


def brsvadd_command(booking: b.Booking, now: datetime) -> list[str]:
    """The interval is widened to whole minutes and to LSF's shortest, and cannot begin in the past."""
    start = next_minute(now + timedelta(seconds=5))
    if booking.start:
        start = max(start, booking.start.astimezone(timezone.utc).replace(second=0, microsecond=0))
    end = max(next_minute(booking.end), start + _SHORTEST)
    where = " ".join(b.plain_word("candidate_machines", name) for name in booking.machines or ())
    return [
        *("brsvadd", "-N", _name(booking.name), "-n", str(booking.min_slots)),
        *("-u", " ".join(b.plain_word("users_acl", name) for name in booking.users)),
        *(("-m", where) if where else ("-R", "select[type==any]")),
        *("-b", f"{start:%Y:%m:%d:%H:%M}", "-e", f"{end:%Y:%m:%d:%H:%M}"),
    ]


def _name(name: str) -> str:
    """A long name keeps its ending, which makes it unique."""
    name = name.replace(".", "_")
    return name if len(name) <= _LONGEST_NAME else name[:15] + name[15 - _LONGEST_NAME :]


def _refusal(result: b.Result, default: type[b.Drmaa2Exception]) -> b.Drmaa2Exception:
    error = result.error((("ermission denied", b.DeniedByDrmsException), *ERRORS), default)
    if isinstance(error, b.DeniedByDrmsException):
        error.args = (f"{error}; ask an administrator for a ResourceReservation policy in lsb.resources",)
    return error


def parse_reservations(output: str, now: datetime) -> list[b.ReservationInfo]:
    """brsvs puts blanks around its slashes, and further users and hosts on lines of their own."""
    _, _, table = output.partition("TIME_WINDOW")
    entries = re.split(r"\n(?=\S)", re.sub(r"(?<=\d) +/ +(?=\d)", "/", table))[1:]
    return b.parse_rows(entries, lambda entry: _reservation(entry, now))


def _reservation(entry: str, now: datetime) -> b.ReservationInfo:
    name, kind, *words = entry.split()
    if kind not in ("user", "group", "sys"):
        raise ValueError("it is of no known type")
    counts = [
        match for word in words if (match := re.fullmatch(_SLOTS, word)) and (match[1] or ":" not in word)
    ]
    start, end = _window(entry, now)
    return b.ReservationInfo(
        reservation_id=name,
        reservation_name=name,
        reserved_start_time=start,
        reserved_end_time=end,
        users_acl=[word.rstrip("/") for word in words if re.fullmatch(r"[A-Za-z_][^:]*", word)],
        reserved_slots=next((int(count[2]) for count in counts if not count[1]), None),
        reserved_machines=[b.SlotInfo(machine_name=c[1], slots=int(c[2])) for c in counts if c[1]],
    )


def _window(entry: str, now: datetime) -> tuple[datetime | None, datetime | None]:
    """A recurring window has neither. Without a year, it ends within a year from now."""
    if not (match := re.search(_WINDOW, entry)):
        return None, None
    end = _moment(match[2], now + timedelta(days=364))
    return _moment(match[1], end or now), end


def _moment(text: str, limit: datetime) -> datetime | None:
    fields = [int(field) for field in text.split("/")]
    return instant(*fields) if len(fields) == 5 else latest(limit, *fields)
