"""Whether a row of the scheduler's is about our job. An id alone does not tell, since ids are reused."""

import math
from datetime import timedelta
from enum import Enum, auto

import attrs

from drmaa2py._engine.jobs.names import default_name, reduced_name
from drmaa2py._store.jobs import Part
from drmaa2py.backend import Report

_ROUNDING = 2.0
"""Seconds by which two clocks that are kept in step, and are read to the second, may differ."""
_DRIFT = 300.0
"""Seconds by which the clocks of a cluster's machines may differ while it still works."""
_EXTERNAL_DRIFT = timedelta(hours=1)


class Match(Enum):
    OURS = auto()
    DOUBTFUL = auto()
    """It has our id, owner and name, and a time that a wrong clock would explain. Nothing rests on it."""
    ANOTHER = auto()


def match(report: Report, part: Part, user: str) -> Match:
    """For a row with the part's id. It is ours by its tag or, if it has none, by its owner and submission time."""
    handle = part.handle
    if handle.tag is None:  # an external job, whose time a requeue may have moved on
        older = (
            report.submitted and handle.submitted and report.submitted < handle.submitted - _EXTERNAL_DRIFT
        )
        return Match.ANOTHER if older else Match.OURS
    if report.tag:
        return Match.OURS if report.tag == handle.tag else Match.ANOTHER
    if user and report.owner not in (None, user):
        return Match.ANOTHER
    return _match_by_time(report, part)


def _match_by_time(report: Report, part: Part) -> Match:
    if report.submitted is None:
        return Match.OURS
    began = part.submission.intent.at
    earliest, latest = part.accepted or (began, began)
    shown = report.submitted.timestamp()
    # Some commands show only the minute.
    early = earliest - shown - (0 if shown % 60 else 60)
    late = shown - latest - (0 if latest % 60 else 60)
    if max(early, late) <= _ROUNDING:
        return Match.OURS
    # The last release did not note when the scheduler accepted a job, which may have been long after `began`.
    explicable = early <= _DRIFT and late <= (_DRIFT if part.accepted else math.inf)
    return (
        Match.DOUBTFUL
        if explicable and _is_named_alike(report, part) and not part.timed_by_scheduler
        else Match.ANOTHER
    )


def _is_named_alike(report: Report, part: Part) -> bool:
    return report.name in (None, reduced_name(default_name(part.submission.template())))


def is_ours(report: Report, part: Part, user: str) -> bool:
    return match(report, part, user) is Match.OURS


def is_sighting(report: Report, part: Part, user: str) -> bool:
    """Whether the row proves that the job is on this cluster. A backend's inference has no owner and no times."""
    if report.tag:
        return report.tag == part.handle.tag and bool(report.owner or report.submitted or report.started)
    return (
        bool(report.owner and report.submitted)
        and is_ours(report, part, user)
        and _is_named_alike(report, part)
    )


def learn_from(report: Report, part: Part, user: str, asked_at: float) -> None:
    """Keep what a live row that is certainly ours shows of the scheduler's clock and the site's ways."""
    if part.handle.tag is None:
        return
    fresh = asked_at < part.fresh_until and not report.tag and report.owner in (None, user)
    if not (fresh or is_ours(report, part, user)):
        return
    if part.handle.name and report.name not in (None, part.handle.name):  # a cancel by that name would miss
        part.handle = attrs.evolve(part.handle, name=None)
    if report.submitted and not part.timed_by_scheduler:
        shown = report.submitted.timestamp()
        part.accepted, part.timed_by_scheduler = (shown, shown), True
        if not report.tag:  # other processes have only the time to go by
            seen = {
                "op": "seen",
                "token": part.submission.intent.token,
                "first": part.first,
                "submitted": shown,
            }
            part.submission.ledger.record([seen], essential=False)
