"""Whether a failed attempt is followed by another, and with how much more. Pure functions."""

import math
from datetime import timedelta
from typing import Any, NamedTuple

from drmaa2py._jobs.record import NextAttempt, Record
from drmaa2py._jobs.status import Outcome
from drmaa2py._model.constants import WALLCLOCK_TIME
from drmaa2py._model.enums import JobState
from drmaa2py._model.enums import TerminationReason as Reason
from drmaa2py._model.retry import Retry
from drmaa2py._model.templates import JobTemplate, memory_per_machine, time_limit
from drmaa2py.backend import Report, without


class Resources(NamedTuple):
    """None is unknown, or no limit."""

    memory: int | None = None
    """KiB on each machine."""
    seconds: int | None = None


def is_retried(retry: Retry, failure: Outcome) -> bool:
    """If attempts remain."""
    if failure.state is not JobState.FAILED:
        return False
    return failure.reason in retry.on or (
        failure.reason is Reason.EXITED and failure.exit_status in retry.on_exit
    )


def granted(template: JobTemplate, record: Record | None, report: Report | None) -> Resources:
    """What an attempt had. A scheduler may round a request up, so its report counts only for a site's default."""
    memory = (record and record.memory) or memory_per_machine(template) or (report and report.memory)
    seconds = (record and record.seconds) or time_limit(template)
    if not seconds and report and report.time_limit:
        seconds = math.ceil(report.time_limit.total_seconds())
    told = record.granted if record else (None, None)
    return Resources(told[0] or memory or None, seconds or told[1])


def next_attempt(retry: Retry, failure: Outcome, had: Resources, site: Resources) -> NextAttempt | None:
    """None if it has failed for lack of something that it cannot get more of. `site` is the most there is."""
    if failure.reason is Reason.MEMORY_LIMIT and retry.memory_factor > 1:
        memory = _grown(had.memory, retry.memory_factor, retry.max_memory, site.memory)
        return NextAttempt(failure.reason, memory, None) if memory else None
    if failure.reason is Reason.TIME_LIMIT and retry.time_factor > 1:
        most = retry.max_time and math.ceil(retry.max_time.total_seconds())
        seconds = _grown(had.seconds, retry.time_factor, most or None, site.seconds)
        has_saved = failure.exit_status in retry.on_exit
        return NextAttempt(failure.reason, None, seconds) if seconds or has_saved else None
    return NextAttempt(failure.reason, None, None)


def _grown(had: int | None, factor: float, *maxima: int | None) -> int | None:
    if not had:
        return None
    more = min([math.ceil(had * factor), *filter(None, maxima)])
    return more if more > had else None


def changed_fields(template: JobTemplate, more: Resources) -> dict[str, Any]:
    """What makes a template ask for these, in whichever fields it has asked for less."""
    changes: dict[str, Any] = {}
    if more.memory:
        changes |= {"min_phys_memory": more.memory, "memory_per_slot": None}
    if more.seconds:
        limits = without(template.resource_limits or {}, [WALLCLOCK_TIME])
        changes |= {"time_limit": timedelta(seconds=more.seconds), "resource_limits": limits or None}
    return changes


def with_resources(template: JobTemplate, more: Resources) -> JobTemplate:
    return template.replace(**changes) if (changes := changed_fields(template, more)) else template
