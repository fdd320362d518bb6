"""The struct that says when a job may run again."""

from collections.abc import Iterable
from datetime import timedelta

from drmaa2py._model import values as v
from drmaa2py._model.enums import TerminationReason as Reason
from drmaa2py._model.struct import Struct, field, frozen, optional

_USUAL = (Reason.MEMORY_LIMIT, Reason.TIME_LIMIT, Reason.NODE_FAILURE, Reason.PREEMPTED)
_NEVER = (Reason.CANCELLED, Reason.LOST, Reason.DEPENDENCY, Reason.DEADLINE)
MOST_ATTEMPTS = 10_000


def _attempts(value: int) -> int:
    if v.positive(value) > MOST_ATTEMPTS:
        raise ValueError(f"must be at most {MOST_ATTEMPTS:,}, got {value}")
    return v.positive(value)


def _reasons(value: Reason | str | Iterable[Reason | str]) -> tuple[Reason, ...]:
    listed = [value] if isinstance(value, Reason | str) else v.items(value)
    reasons = tuple(dict.fromkeys(v.member(Reason, each) for each in listed))
    for reason in set(reasons).intersection(_NEVER):
        raise ValueError(f"a job that ends as {reason.name} is never retried")
    return reasons


def _statuses(value: int | Iterable[int]) -> tuple[int, ...]:
    statuses = tuple(map(v.integer, [value] if isinstance(value, int) else v.items(value)))
    if not all(1 <= status <= 255 for status in statuses):
        raise ValueError(f"expected exit statuses from 1 to 255, got {value!r}")
    return statuses


def factor(value: float) -> float:
    """By which a resource grows."""
    if not 1 <= (result := v.number(value)) <= 100:
        raise ValueError(f"must be from 1 to 100, got {value!r}")
    return result


@frozen()
class Retry(Struct):
    """When a job that has failed runs again, and with how much more. A cancel is never retried.

    Attributes:
        attempts: The most times that the command runs, counting the first.
        on: The reasons that lead to another attempt.
        on_exit: The exit statuses that do. A command that has saved a checkpoint exits 75.
        memory_factor: By how much the memory grows after MEMORY_LIMIT.
        time_factor: By how much the time limit grows after TIME_LIMIT.
        max_memory: The most memory to ask for on each machine, in KiB; by default the site's maximum.
        max_time: The longest time limit to ask for; by default the site's maximum.
    """

    attempts: int = field(converter=_attempts)
    on: tuple[Reason, ...] = field(default=_USUAL, converter=_reasons, kw_only=True)
    on_exit: tuple[int, ...] = field(default=(75,), converter=_statuses, kw_only=True)
    memory_factor: float = field(default=2, converter=factor, kw_only=True)
    time_factor: float = field(default=2, converter=factor, kw_only=True)
    max_memory: int | None = field(default=None, converter=optional(v.memory), kw_only=True)
    max_time: timedelta | None = field(default=None, converter=optional(v.span), kw_only=True)
