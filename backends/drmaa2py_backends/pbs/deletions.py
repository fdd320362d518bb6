"""Dependants that were deleted while they waited, of which a server without history keeps no trace."""

from collections.abc import Sequence

import drmaa2py.backend as b
from drmaa2py_backends.pbs.status import PbsReport


class Deletions:
    """A job cannot have run if it is gone while one that it waited for, however indirectly, is still there."""

    def __init__(self) -> None:
        self._awaited: dict[str, Sequence[str]] = {}
        self._deleted: set[str] = set()

    def note(self, job_id: str, prerequisites: Sequence[str]) -> None:
        if prerequisites:
            self._awaited[job_id] = prerequisites
        else:
            self._awaited.pop(job_id, None)

    def reports(self, handles: Sequence[b.Handle], answer: Sequence[b.Report]) -> list[b.Report]:
        """On those of these jobs that the answer lacks for that reason."""
        for report in answer:
            self.note(report.job_id, report.prerequisites if isinstance(report, PbsReport) else ())
        shown = {report.job_id for report in answer}
        live = {
            report.job_id for report in answer if report.state not in (b.JobState.DONE, b.JobState.FAILED)
        }
        # A job that depends on some of an array's tasks is let go before the array has ended.
        live = {job_id for job_id in live if "[" not in job_id}
        absent = [handle for handle in handles if handle.job_id not in shown]
        gone = {handle.job_id: self._awaited.pop(handle.job_id, ()) for handle in absent}
        while found := [i for i, others in gone.items() if not live.isdisjoint(others)]:
            self._deleted.update(found)
            live.update(found)  # What waited for these cannot have run either.
            for job_id in found:
                del gone[job_id]
        return [_deleted(handle) for handle in absent if handle.job_id in self._deleted]


def _deleted(handle: b.Handle) -> b.Report:
    return b.Report(
        job_id=handle.job_id,
        indices=b.runs(handle.indices or ()),
        state=b.JobState.FAILED,
        reason=b.TerminationReason.CANCELLED,
        only_if_unstarted=True,  # Another process may have changed what it waited for.
        ended_waiting=True,
        annotation="it was deleted while it waited for other jobs, alone or together with one of them",
        tag=handle.tag,
    )
