"""Converters from what users write to what structs hold. Each raises ValueError, which names no field."""

import contextlib
import itertools
import math
import operator
import os
import re
import signal
from collections.abc import Iterable, Mapping
from datetime import date, datetime, time, timedelta
from enum import Enum
from numbers import Real
from typing import Any, TypeVar

from drmaa2py._model.errors import suggest

Path = str | os.PathLike[str]
Word = str | bytes | os.PathLike[str] | float
Duration = timedelta | float | str
E = TypeVar("E", bound=Enum)

_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
_KIB = {"b": 1 / 1024, "k": 1, "m": 1024, "g": 1024**2, "t": 1024**3, "p": 1024**4}
_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86400),
}
_NEXT_UNIT = {86400: 3600, 3600: 60, 60: 1}
_CLOCK = r"(\d\d?):(\d\d)(?::(\d\d))?"
_MOST_ITEMS = 1_000_000


def text(value: str) -> str:
    if not isinstance(value, str):
        raise ValueError(f"expected text, got {value!r}")
    return value


def word(value: Word) -> str:
    """Text that can be an argument or a variable's value."""
    if type(value) is str and value.isascii() and "\0" not in value:
        return value
    if isinstance(value, Real) and not isinstance(value, bool):
        return str(value)
    if not isinstance(value, str | bytes | os.PathLike):
        raise ValueError(f"expected text, a path or a number, got {value!r}")
    result = os.fsdecode(value)
    if b"\0" in os.fsencode(result):
        raise ValueError(f"{result!r} holds a NUL character, which no program can receive")
    return result


def path(value: Path) -> str:
    if isinstance(value, float | int) or not (result := word(value)):
        raise ValueError(f"expected a path, got {value!r}")
    return result


def name(value: str) -> str:
    """A label that goes to a scheduler or into a listing."""
    if not text(value) or re.search(r"[\x00-\x1f\x7f-\x9f]", value):
        raise ValueError(f"expected printable text on one line, got {value!r}")
    return value


def items(value: Any) -> list[Any]:
    if type(value) in (list, tuple):  # the abstract classes are slow to test for
        return list(value)
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise ValueError(f"expected a list, got {value!r}")
    if len(listed := list(itertools.islice(value, _MOST_ITEMS + 1))) > _MOST_ITEMS:  # it may have no end
        raise ValueError(f"one call takes at most {_MOST_ITEMS:,}")
    return listed


def pairs(value: Any) -> Iterable[tuple[Any, Any]]:
    if not isinstance(value, Mapping):
        raise ValueError(f"expected a mapping, got {value!r}")
    return value.items()


def path_pairs(value: Mapping[Any, Path]) -> dict[str, str]:
    return {path(source): path(target) for source, target in pairs(value)}


def texts(value: Iterable[str]) -> list[str]:
    return [text(item) for item in items(value)]


def words(value: Iterable[Word]) -> list[str]:
    return [word(item) for item in items(value)]


def names(value: str | Iterable[str]) -> list[str]:
    return [name(item) for item in ([value] if isinstance(value, str) else items(value))]


def flag(value: bool) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"expected True or False, got {value!r}")
    return value


def integer(value: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise ValueError(f"expected a whole number, got {value!r}")
    return operator.index(value)


def count(value: int) -> int:
    if type(value) is int and value >= 0:
        return value
    if (result := integer(value)) < 0:
        raise ValueError(f"must not be negative, got {value!r}")
    return result


def positive(value: int) -> int:
    if type(value) is int and value > 0:
        return value
    if (result := integer(value)) < 1:
        raise ValueError(f"must be at least 1, got {value!r}")
    return result


def number(value: float) -> float:
    if isinstance(value, bool) or not isinstance(value, (float, int, Real)) or not math.isfinite(value):
        raise ValueError(f"expected a number, got {value!r}")
    return float(value)


def with_unit(value: str, first: str, second: str) -> str:
    """A bare number is KiB or seconds to the standard, but megabytes or minutes to most schedulers."""
    if re.fullmatch(_NUMBER, bare := value.strip()) and float(bare):
        raise ValueError(f"add a unit, as in '{bare}{first}' or '{bare}{second}'")
    return value


def memory(value: int | str) -> int:
    """KiB, rounded up, from KiB or from text such as "4G" or "512 MiB"."""
    if not isinstance(value, str):
        return count(value)
    match = re.fullmatch(
        rf"{_NUMBER}\s*(?:([kmgtp])(?:i?b|i)?|(b))?", with_unit(value, "M", "G").strip().lower()
    )
    if not match:
        raise ValueError(f"cannot read {value!r} as memory; write '4G' or '512 MiB'")
    return math.ceil(number(float(match[1]) * _KIB[match[2] or match[3] or "k"]))


def duration(value: Duration) -> timedelta:
    """From seconds, or from text such as "90m", "1h30m", "1:30:00" or "2-00:00:00"."""
    if not isinstance(value, timedelta):
        value = timedelta(seconds=_seconds(value) if isinstance(value, str) else number(value))
    if value < timedelta(0):
        raise ValueError(f"must not be negative, got {value.total_seconds():g} seconds")
    return value


def _seconds(value: str) -> float:
    lowered = value.strip().lower()
    if re.fullmatch(_NUMBER, lowered):
        return float(lowered)
    if match := (
        re.fullmatch(r"(?:(\d+)[-:])?(\d+):([0-5]?\d):([0-5]?\d(?:\.\d+)?)", lowered)
        or re.fullmatch(r"(\d+)-(\d\d?)(?::([0-5]?\d))?", lowered)
    ):
        return sum(
            float(part) * unit for part, unit in zip(match.groups("0"), (86400, 3600, 60, 1), strict=False)
        )
    if match := re.fullmatch(r"(\d+):(\d+)", lowered):
        first, second = int(match[1]), int(match[2])
        raise ValueError(
            f"{value!r} is ambiguous: write '{first}h{second}m' for hours and minutes, "
            f"or '{first}m{second}s' for minutes and seconds"
        )
    if (seconds := _sum_of_terms(lowered)) is None:
        raise ValueError(f"cannot read {value!r} as a duration; write '90m', '1:30:00' or '2-00:00:00'")
    return seconds


def _sum_of_terms(text: str) -> float | None:
    """Of "1 hour, 30 minutes", or of "1h30", whose last number is in the next smaller unit."""
    total, unit = 0.0, 0
    while match := re.match(rf"{_NUMBER}\s*([a-z]+)(?:,? and |, |\s*)", text):
        if not (unit := _SECONDS.get(match[2], 0)):
            return None
        total, text = total + float(match[1]) * unit, text[match.end() :]
    if unit in _NEXT_UNIT and re.fullmatch(r"[0-5]?\d", text):
        return total + int(text) * _NEXT_UNIT[unit]
    return total if unit and not text else None


def pause(value: Duration) -> timedelta:
    """A duration above zero that no scheduler reads, so that a bare number is seconds even in text."""
    if not (result := duration(value)):
        raise ValueError("must be longer than zero")
    return result


def span(value: Duration) -> timedelta:
    """A duration above zero. Text needs a unit."""
    return pause(with_unit(value, "m", "h") if isinstance(value, str) else value)


def instant(value: datetime | date | str) -> datetime:
    """An aware time, from a datetime, a date or text. A naive one is local."""
    if not isinstance(value, datetime):
        if not isinstance(value, str | date):
            raise ValueError(f"expected a datetime or ISO text, got {value!r}")
        try:
            value = _typed_time(str(value).strip())
        except ValueError:
            raise ValueError(
                f"cannot read {value!r} as a time; write '2030-01-31T18:00' or '18:00'"
            ) from None
    return value if value.tzinfo else value.astimezone()


def _typed_time(text: str) -> datetime:
    if text[4:5] == text[7:8] == "-":
        with contextlib.suppress(ValueError):
            return datetime.fromisoformat(text)
    if match := re.fullmatch(_CLOCK, text):  # the next such time, and the present minute still counts
        now, (hour, minute, second) = datetime.now(), map(int, match.groups("0"))
        is_past = (hour, minute) < (now.hour, now.minute)
        return datetime.combine(now.date() + timedelta(days=is_past), time(hour, minute, second))
    if match := re.fullmatch(rf"(\d{{4}})[-/](\d\d?)[-/](\d\d?)(?:(?:T| +){_CLOCK})?", text):
        return datetime(*map(int, match.groups("0")))  # type: ignore[arg-type]
    # ISO 8601 would take "2300" for a year, and "12011015", a month, day and time, for a date.
    if not re.match(r"(19|20|21)\d\d-?(\d\d-?\d\d|W\d\d-?\d)(\D|$)", text):
        raise ValueError(text)
    from dateutil.parser import isoparse  # Python 3.10 reads only part of ISO 8601

    return isoparse(text)


def member(kind: type[E], value: E | str) -> E:
    if isinstance(value, kind):
        return value
    if isinstance(value, str) and value.upper() in kind.__members__:
        return kind[value.upper()]
    raise ValueError(f"{value!r} is no {kind.__name__}{suggest(str(value), kind.__members__)}")


def signal_name(value: str | int) -> str:
    """ "SIGUSR1", from that, "usr1" or the number."""
    if not isinstance(value, str):
        return signal.Signals(integer(value)).name
    return member(signal.Signals, "SIG" + value.upper().removeprefix("SIG")).name
