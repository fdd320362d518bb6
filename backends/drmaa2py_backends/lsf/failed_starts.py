"""Why LSF dispatches a job again and again. bjobs says so only in the moments between two tries, if at all."""

import math
import time
from collections.abc import Sequence

from attrs import evolve

from drmaa2py.backend import Handle, JobState, Report, Target
from drmaa2py_backends.lsf import accounting
from drmaa2py_backends.lsf.client import LsfClient

_SECONDS_BETWEEN_QUESTIONS = 10


class FailedStarts:
    """Asks bhist about the jobs that two polls in a row have found starting, and keeps what it says."""

    def __init__(self, client: LsfClient) -> None:
        self._client = client
        self._reasons: dict[Target, str | None] = {}
        self._asked_at = -math.inf

    def explain(self, reports: Sequence[Report]) -> list[Report]:
        """A blocked report on each such job, for both states in which the next poll may find it."""
        starting = {_target(r): r for r in reports if isinstance(r, accounting.LsfReport) and r.is_starting}
        unexplained = [target for target in starting if self._reasons.get(target, "") is None]
        reasons = {
            t: self._reasons.get(t) or (r.annotation if r.blocked else None) for t, r in starting.items()
        }
        self._reasons = reasons
        if unexplained and time.monotonic() - self._asked_at > _SECONDS_BETWEEN_QUESTIONS:
            self._asked_at = time.monotonic()
            told = {
                _target(r): r.annotation for r in accounting.bhist(self._client, unexplained) if r.blocked
            }
            reasons |= {target: told[target] for target in unexplained if target in told}
        return [
            evolve(report, state=state, blocked=True, annotation=reasons[target])
            for target, report in starting.items()
            if reasons[target]
            for state in (None, JobState.QUEUED)
        ]


def _target(report: Report) -> Target:
    return Target(Handle(report.job_id), (report.indices[0][0],) if report.indices else None)
