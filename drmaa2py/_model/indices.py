"""An array's indices, from integers or from text as `sbatch --array` takes it."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from drmaa2py._model import values

MAX_TASKS = 1_000_000
_TERM = r"([0-9]{1,19})(?:\s*-\s*([0-9]{1,19})(?:\s*:\s*([0-9]{1,19}))?)?"


class Indices(NamedTuple):
    ascending: Sequence[int]
    """A `range` if they are evenly spaced, and otherwise a tuple."""
    max_parallel: int | None = None


def parse(value: str | Iterable[int]) -> Indices:
    """Raises ValueError. An index that is named twice counts once."""
    if not isinstance(value, str):
        return Indices(_ascending(value))
    listed, percent, throttle = value.partition("%")
    if percent and not re.fullmatch(r"[0-9]{1,9}", throttle.strip()):
        raise ValueError(f"cannot read {value!r}; after '%' comes the most tasks that run at once")
    terms = listed.strip().removeprefix("[").removesuffix("]").split(",")
    return Indices(_ascending(_named(terms)), int(throttle or 0) or None)


def _named(terms: Iterable[str]) -> Iterator[int]:
    for term in terms:
        if not (match := re.fullmatch(_TERM, term.strip())):
            raise ValueError(f"cannot read {term!r} as indices; write '1-100', '0-100:5' or '0,3,7-9%2'")
        first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if last < first or not step:
            raise ValueError(f"the range {term!r} must count upwards")
        yield from range(first, last + 1, step)


def _ascending(given: Iterable[int]) -> Sequence[int]:
    if isinstance(given, bytes) or not isinstance(given, Iterable):
        raise ValueError(f"expected integers, or text such as '0,3,7-9', got {given!r}")
    if len(some := list(itertools.islice(given, MAX_TASKS + 1))) > MAX_TASKS:
        raise ValueError(f"an array can have at most {MAX_TASKS:,} tasks")
    if not (indices := sorted(set(map(values.count, some)))):
        raise ValueError("there are none")
    if indices[-1] >= 2**62:
        raise ValueError("must be below 2**62")
    even = range(indices[0], indices[-1] + 1, indices[1] - indices[0] if len(indices) > 1 else 1)
    return even if len(even) == len(indices) and list(even) == indices else tuple(indices)
