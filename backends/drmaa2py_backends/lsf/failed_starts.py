"""Why LSF dispatches a job again and again. bjobs says so only in the moments between two tries, if at all."""

import time
from collections.abc import Sequence

import drmaa2py.backend as b
from drmaa2py_backends.lsf import accounting
from drmaa2py_backends.lsf.client import LsfClient

_USUAL_START = 15
"""Seconds that a start may take before bhist is asked about it, and between two such questions."""


class FailedStarts:
    """Asks bhist about the jobs that poll after poll finds starting, and keeps what it says."""

    def __init__(self, client: LsfClient) -> None:
        self._client = client
        self._reasons: dict[b.Target, str | None] = {}
        self._due: dict[b.Target, float] = {}

    def explain(self, reports: Sequence[b.Report]) -> list[b.Report]:
        """A blocked report on each such job, for both states in which the next poll may find it."""
        starting = {_target(r): r for r in reports if isinstance(r, accounting.LsfReport) and r.is_starting}
        now = time.monotonic()
        self._due = {target: self._due.get(target, now + _USUAL_START) for target in starting}
        self._reasons = reasons = {
            t: self._reasons.get(t) or (r.annotation if r.blocked else None) for t, r in starting.items()
        }
        unexplained = [target for target in starting if not reasons[target]]
        if any(self._due[target] <= now for target in unexplained):
            self._due = dict.fromkeys(starting, now + _USUAL_START)
            told = accounting.bhist(self._client, unexplained)
            reasons |= {_target(report): report.annotation for report in told if report.blocked}
        return [
            report._replace(state=state, blocked=True, annotation=reasons[target])
            for target, report in starting.items()
            if reasons[target]
            for state in (None, b.JobState.QUEUED)
        ]


def _target(report: b.Report) -> b.Target:
    return b.Target(b.Handle(report.job_id), (report.indices[0][0],) if report.indices else None)
