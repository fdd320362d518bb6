"""What jobs used against what they asked for, and what to ask for next time."""

import math
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import NamedTuple

from drmaa2py import JobState, TerminationReason
from drmaa2py._cli import formatting
from drmaa2py.tools import JobRow

_MARGIN = 1.25
_SAMPLED_SECONDS = 60
"""A scheduler samples memory about twice a minute, and may miss the peak of a job that is shorter than this."""
_SIZES = [megabytes << 10 for megabytes in (128, 256, 512)] + [
    gigabytes << 20 for gigabytes in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
]
_SPANS = [minutes * 60 for minutes in (1, 2, 5, 10, 15, 20, 30, 45, 60, 90, 120, 180, 240, 360, 480, 720)]


class Resource(NamedTuple):
    title: str
    flag: str
    used: Callable[[JobRow], float | None]
    asked: Callable[[JobRow], float | None]
    show: Callable[[float], str | None]
    round_up: Callable[[float], float]
    least: float
    """The advice never goes below this, unless the jobs asked for less."""
    limit: TerminationReason | None = None
    """How a job ends that wants more than it has."""


class Use(NamedTuple):
    """One resource, of one group of jobs."""

    resource: Resource
    peak: float | None
    asked: float | None
    """What the job with that peak had."""
    advice: str | None

    def __str__(self) -> str:
        peak, asked = (None if each is None else self.resource.show(each) for each in (self.peak, self.asked))
        return f"{peak} of {asked}" if peak and asked else peak or ""


def _seconds(span: timedelta | None) -> float | None:
    return None if span is None else span.total_seconds()


def _busy_cpus(row: JobRow) -> float | None:
    """The mean over its run, which says nothing if that was over at once."""
    cpu_time, seconds = _seconds(row.info.cpu_time), _seconds(row.info.wallclock_time)
    return cpu_time / seconds if cpu_time is not None and seconds and seconds >= 1 else None


def _next_of(steps: Sequence[int], amount: float) -> float:
    """Past the last step, its multiples."""
    return next((step for step in steps if step >= amount), math.ceil(amount / steps[-1]) * steps[-1])


MEMORY = Resource(
    "Memory",
    "--memory",
    lambda row: row.info.max_memory,
    lambda row: row.info.granted_memory,
    lambda kib: formatting.size(round(kib)),
    lambda kib: _next_of(_SIZES, kib),
    least=256 << 10,
    limit=TerminationReason.MEMORY_LIMIT,
)
TIME = Resource(
    "Time",
    "--time",
    lambda row: _seconds(formatting.elapsed(row.info)),
    lambda row: _seconds(row.info.granted_time),
    lambda seconds: formatting.duration(timedelta(seconds=seconds)),
    lambda seconds: _next_of(_SPANS, seconds),
    least=600,
    limit=TerminationReason.TIME_LIMIT,
)
CPUS = Resource(
    "CPUs",
    "--slots",
    _busy_cpus,
    lambda row: row.info.slots,
    lambda cpus: f"{round(cpus, 1):g}",
    math.ceil,
    least=1,
)
RESOURCES = (MEMORY, TIME, CPUS)


def uses(rows: Sequence[JobRow], earlier: Sequence[JobRow]) -> list[Use]:
    return [_use(resource, rows, earlier) for resource in RESOURCES]


def _use(resource: Resource, rows: Sequence[JobRow], earlier: Sequence[JobRow]) -> Use:
    largest = max(rows, key=lambda row: resource.used(row) or 0, default=None)
    peak, asked = (resource.used(largest), resource.asked(largest)) if largest else (None, None)
    amount = _more(resource, rows, earlier, peak) or _less(resource, rows, peak, asked)
    return Use(resource, peak, asked, f"{resource.flag} {resource.show(amount)}" if amount else None)


def _most(amounts: Iterable[float | None]) -> float | None:
    return max((amount for amount in amounts if amount is not None), default=None)


def _more(
    resource: Resource, rows: Sequence[JobRow], earlier: Sequence[JobRow], peak: float | None
) -> float | None:
    """Enough for those that hit their limit too, or that came close to it."""
    if resource.limit is None:
        return None
    done = [row for row in rows if row.info.job_state is JobState.DONE]
    if killed := [row for row in rows if row.info.termination_reason is resource.limit]:
        return resource.round_up(max(_MARGIN * (peak or 0), *(_after_kill(resource, row) for row in killed)))
    if too_little := _most(
        resource.asked(row) for row in earlier if row.info.termination_reason is resource.limit
    ):
        if peak and peak > too_little and all(row.info.finish_time for row in rows):
            return resource.round_up(peak * _MARGIN)
        # The peak is not known.
        return resource.round_up(max(_most(map(resource.asked, rows)) or 0, too_little))
    is_close = any((resource.used(row) or 0) > 0.9 * (resource.asked(row) or math.inf) for row in done)
    return resource.round_up(peak * _MARGIN) if peak and is_close else None


def _less(
    resource: Resource, rows: Sequence[JobRow], peak: float | None, asked: float | None
) -> float | None:
    """Only jobs that ran to their end show what the work needs, and the last to end may need the most."""
    done = [row for row in rows if row.info.job_state is JobState.DONE]
    if not (done and asked and peak is not None) or any(row.info.finish_time is None for row in rows):
        return None
    if resource is not TIME and (_most(map(TIME.used, done)) or 0) < _SAMPLED_SECONDS:
        return None
    if resource is CPUS and any(len(row.info.allocated_machines or ()) > 1 for row in done):
        return None  # the other machines' CPU time may be missing
    if resource is CPUS:  # a site that gives whole cores grants more than was asked
        asked = min(asked, done[0].job.job_template.min_slots or asked / 2)
    amount = resource.round_up(max(peak - 0.1 if resource is CPUS else peak * _MARGIN, resource.least))
    return amount if amount <= asked / 2 else None


def doubling(reason: TerminationReason, rows: Sequence[JobRow]) -> list[str]:
    """The options of `resubmit` that give jobs which ended for this reason twice what they had, or what they took."""
    for resource in (MEMORY, TIME):
        if resource.limit is reason:
            twice_will_do = all(2 * (resource.asked(row) or 0) >= _after_kill(resource, row) for row in rows)
            amount = resource.round_up(max(_after_kill(resource, row) for row in rows))
            return [resource.flag, "2x" if twice_will_do else str(resource.show(amount))]
    return []


def _after_kill(resource: Resource, row: JobRow) -> float:
    """A job can be far past its limit by the time the scheduler looks."""
    asked, used = resource.asked(row), resource.used(row) or 0
    return max(2 * asked, _MARGIN * used) if asked else 2 * used
