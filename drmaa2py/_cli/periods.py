"""Reading `--since` and `--older-than`."""

import re
from argparse import ArgumentTypeError
from datetime import datetime, time, timedelta

from drmaa2py import InvalidArgumentException, JobInfo, tools

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_LONGEST = timedelta(days=20_000)
SINCE_HELP = "yesterday, today, friday, 18:00, 12h, 3d, 2030-01-31 or '2030-01-31 18:00'"


def span(text: str) -> timedelta:
    """A bare number would be seconds to the library, but days to whoever thinks of find(1)."""
    if re.fullmatch(r"[0-9.]+", text.strip()):
        raise ArgumentTypeError(f"add a unit, as in {text}d or {text}h")
    try:
        return min(tools.parse_duration(text), _LONGEST)
    except InvalidArgumentException:
        raise ArgumentTypeError(f"cannot read {text!r} as a span; write 14d or 12h") from None


def since(text: str) -> datetime:
    """A day stands for its beginning, and a time of day for the last time that the clock showed it."""
    try:
        found = _instant(text.strip(), datetime.now()).astimezone()
    except (ValueError, OverflowError, InvalidArgumentException):
        raise ArgumentTypeError(f"cannot read {text!r}; write {SINCE_HELP}") from None
    if found > datetime.now(found.tzinfo):
        raise ArgumentTypeError(f"{text!r} is in the future")
    return found


def _instant(text: str, now: datetime) -> datetime:
    days = {name: (now.weekday() - at - 1) % 7 + 1 for at, name in enumerate(_WEEKDAYS)}
    if (ago := (days | {"today": 0, "yesterday": 1}).get(text.lower())) is not None:
        return datetime.combine(now.date() - timedelta(days=ago), time())
    if clock := re.fullmatch(r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))?", text):
        today = datetime.combine(now.date(), time(int(clock[1]), int(clock[2]), int(clock[3] or 0)))
        return today if today <= now else today - timedelta(days=1)
    if re.match(r"[0-9]{4}-[0-9]{2}", text) and (
        exact := JobInfo.from_dict({"finish_time": text}).finish_time
    ):
        return exact
    if re.fullmatch(r"[0-9.]+|[0-9]+-.*", text):
        raise ValueError(text)
    return (now.astimezone() - min(tools.parse_duration(text), _LONGEST)).replace(microsecond=0)


def as_option(instant: datetime) -> str:
    """What `since` reads as that instant, on any later day too."""
    return instant.astimezone().strftime("%Y-%m-%dT%H:%M:%S").removesuffix(":00").removesuffix("T00:00")
