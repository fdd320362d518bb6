"""Whether a row of the scheduler's is about our job. An id alone does not tell, since ids are reused."""

import math
from collections.abc import Sequence
from datetime import timedelta
from enum import Enum, auto

from drmaa2py._jobs.ids import default_name, reduced_name
from drmaa2py._jobs.rows import Identity, NativeJob
from drmaa2py.backend import Report

_ROUNDING = 2.0
"""Seconds by which two clocks that are kept in step, and are read to the second, may differ."""
_DRIFT = 300.0
"""Seconds by which the clocks of a cluster's machines may differ while it still works."""
_EXTERNAL_DRIFT = timedelta(hours=1)
CERTAIN_SECONDS = 3
"""For so long after a job was seen to have its id, that cannot have passed to another job."""


class Match(Enum):
    OURS = auto()
    DOUBTFUL = auto()
    """It has our id, owner and name, and a time that a wrong clock would explain. Nothing rests on it."""
    ANOTHER = auto()


def match(report: Report, native: NativeJob, identity: Identity | None = None) -> Match:
    """For a row with the job's id. It is ours by its tag or, if it has none, by its owner and submission time."""
    handle = native.handle
    if handle.tag is None:  # an external job, whose time a requeue may have moved on
        older = (
            report.submitted and handle.submitted and report.submitted < handle.submitted - _EXTERNAL_DRIFT
        )
        return Match.ANOTHER if older else Match.OURS
    if report.tag:
        return Match.OURS if report.tag == handle.tag else Match.ANOTHER
    if not _has_our_owner(report, native):
        return Match.ANOTHER
    return _match_by_time(report, native, identity or native.identity)


def _match_by_time(report: Report, native: NativeJob, identity: Identity) -> Match:
    if report.submitted is None or native.submission is None:
        return Match.OURS
    began = native.submission.intent.at
    earliest, latest = identity.accepted or (began, began)
    shown = report.submitted.timestamp()
    # Some commands show only the minute.
    early = earliest - shown - (0 if shown % 60 else 60)
    late = shown - latest - (0 if latest % 60 else 60)
    if max(early, late) <= _ROUNDING:
        return Match.OURS
    # Release 0.1.0 did not note when the scheduler accepted a job, which may have been long after `began`.
    explicable = early <= _DRIFT and late <= (_DRIFT if identity.accepted else math.inf)
    is_doubtful = explicable and _has_our_name(report, native) and not identity.timed_by_scheduler
    return Match.DOUBTFUL if is_doubtful else Match.ANOTHER


def _has_our_owner(report: Report, native: NativeJob) -> bool:
    user = native.table.scheduler.host.user
    return not user or report.owner in (None, user)


def _has_our_name(report: Report, native: NativeJob) -> bool:
    submission = native.submission
    return not submission or report.name in (None, reduced_name(default_name(submission.template())))


def is_ours(report: Report, native: NativeJob) -> bool:
    return match(report, native) is Match.OURS


def proves_presence(report: Report, native: NativeJob) -> bool:
    """Whether the row proves that the job is on this cluster. A backend's inference has no owner and no times."""
    if report.tag:
        return report.tag == native.handle.tag and bool(report.owner or report.submitted or report.started)
    return (
        bool(report.owner and report.submitted) and is_ours(report, native) and _has_our_name(report, native)
    )


def identify(native: NativeJob, same_id: Sequence[Report], started: float, doubt: str | None) -> Identity:
    """Whose job has the id, by a poll that began at `started`. `doubt` says why it may be on another cluster."""
    identity = native.identity
    for report in same_id if native.submission else ():
        is_new = started < native.identity.certain_until and not report.tag and _has_our_owner(report, native)
        if is_new or match(report, native, identity) is Match.OURS:
            identity = _learn(identity, report, native)._replace(certain_until=started + CERTAIN_SECONDS)
    matches = {match(report, native, identity) for report in same_id}
    if Match.DOUBTFUL in matches and Match.OURS not in matches:
        doubt = doubt or "the job that has its id lacks its tag, and was submitted at another time"
    return identity._replace(reused=matches == {Match.ANOTHER}, doubt=doubt)


def _learn(identity: Identity, report: Report, native: NativeJob) -> Identity:
    """What a row that is certainly ours shows of the scheduler's clock and the site's ways."""
    if report.submitted and not identity.timed_by_scheduler:
        shown = report.submitted.timestamp()
        identity = identity._replace(accepted=(shown, shown), timed_by_scheduler=True)
    return identity._replace(renamed=True) if report.name not in (None, native.handle.name) else identity
