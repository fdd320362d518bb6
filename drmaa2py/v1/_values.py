"""Reading what programs assign to a template. Each function raises ValueError, which names no attribute."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime, time, timedelta, timezone

from drmaa2py.v1.const import SUBMISSION_STATE_ACTIVE, SUBMISSION_STATE_HOLD

_INSTANT = re.compile(
    r"(?:(?:(?:(?P<year>\d\d|\d{4})/)?(?P<month>\d\d?)/)?(?P<day>\d\d?) +)?"
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d))?"
    r"(?: *(?P<sign>[-+])(?P<zone_hours>\d\d?):(?P<zone_minutes>\d\d))?"
)


def text(value: object) -> str:
    if not isinstance(value, str | bytes | os.PathLike):
        raise ValueError(f"expected text, got {value!r}")
    return os.fsdecode(value)


def word(value: object) -> str:
    return os.fsdecode(value) if isinstance(value, bytes) else str(value)


def words(value: object) -> list[str]:
    if not isinstance(value, Iterable):
        raise ValueError(f"expected a list, got {value!r}")
    return [word(item) for item in value]


def variables(value: object) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise ValueError(f"expected a mapping, got a {type(value).__name__}")
    return {word(name): word(item) for name, item in value.items()}


def submission_state(value: object) -> str:
    if (state := text(value)) not in (SUBMISSION_STATE_ACTIVE, SUBMISSION_STATE_HOLD):
        raise ValueError(f"expected {SUBMISSION_STATE_ACTIVE!r} or {SUBMISSION_STATE_HOLD!r}, got {state!r}")
    return state


def stream_letters(value: object) -> str:
    if (letters := text(value)).strip("ioe"):
        raise ValueError(f"expected any of the letters i, o and e, got {letters!r}")
    return letters


def seconds(value: object, *, pairs_are_hours: bool) -> int:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not re.fullmatch(r"\d+(:\d+){0,2}", given := word(value).strip()):
        raise ValueError(f"expected whole seconds or [[h:]m:]s, got {value!r}")
    if pairs_are_hours and given.count(":") == 1:
        given += ":00"
    return sum(int(part) * unit for part, unit in zip(given.split(":")[::-1], (1, 60, 3600), strict=False))


def instant(given: str, now: datetime) -> datetime:
    """Where the date is not complete, the next such moment. The present minute still counts."""
    if not (match := _INSTANT.fullmatch(given.strip())):
        raise ValueError(f"expected [[[[CC]YY/]MM/]DD] hh:mm[:ss] [{{-|+}}UU:uu], got {given!r}")
    parts = {name: int(part) for name, part in match.groupdict().items() if part and name != "sign"}
    zone = None
    if match["sign"]:
        offset = timedelta(hours=parts["zone_hours"], minutes=parts["zone_minutes"])
        zone = timezone(-offset if match["sign"] == "-" else offset)
    clock = time(parts["hour"], parts["minute"], min(parts.get("second", 0), 59), tzinfo=zone)
    if "year" in parts:
        year = parts["year"] + (now.year // 100 * 100 if len(match["year"]) == 2 else 0)
        return datetime.combine(date(year, parts["month"], parts["day"]), clock).astimezone()
    for day in _days(now.astimezone(zone).date(), parts.get("month"), parts.get("day")):
        if (moment := datetime.combine(day, clock).astimezone()) >= now.replace(second=0, microsecond=0):
            return moment
    raise ValueError(f"no year has the date {given!r}")


def _days(today: date, month: int | None, day: int | None) -> Iterator[date]:
    if day is None:
        yield from (today, today + timedelta(days=1))
        return
    for year in range(today.year, today.year + 9):  # leap years are at most eight apart
        for each in range(1, 13) if month is None else [month]:
            with contextlib.suppress(ValueError):
                yield date(year, each, day)
