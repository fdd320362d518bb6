"""Which of a scheduler's reports is about which job."""

import logging
from collections.abc import Iterable, Iterator, Sequence

from drmaa2py._jobs.ownership import is_ours
from drmaa2py._jobs.rows import JobEntry, NativeJob
from drmaa2py._model.enums import FINAL_STATES, TerminationReason
from drmaa2py.backend import Report

log = logging.getLogger("drmaa2py")

OWN_ENDS = (None, TerminationReason.EXITED, TerminationReason.SIGNALED)
"""A scheduler gives these reasons for a job that it did not end itself."""


def has_ended(report: Report | None) -> bool:
    return report is not None and report.state in FINAL_STATES


def by_id(reports: Iterable[Report]) -> dict[str, list[Report]]:
    grouped: dict[str, list[Report]] = {}
    for report in reports:
        grouped.setdefault(report.job_id, []).append(report)
    return grouped


def _largest_first(reports: Iterable[Report]) -> list[Report]:
    """So that a task's own report comes after, and beats, that of a group."""
    return sorted(reports, key=lambda report: -sum(map(len, report.indices)))


def by_task(reports: Iterable[Report]) -> dict[tuple[str, int | None], Report]:
    """The report on each job and task, by its id and its native index."""
    listed = list(reports)
    found: dict[tuple[str, int | None], Report] = {
        (report.job_id, None): report for report in listed if not report.indices
    }
    for report in _largest_first(report for report in listed if report.indices):
        found.update(((report.job_id, index), report) for run in report.indices for index in run)
    return found


def match(native: NativeJob, reports: Iterable[Report]) -> dict[JobEntry, Report]:
    """Which of these reports, all with the native job's id, is about which of its jobs."""
    ours = _largest_first(report for report in reports if is_ours(report, native))
    return {job: report for report in ours for job in _jobs_named(native, report) if job.native is native}


def _jobs_named(native: NativeJob, report: Report) -> Iterator[JobEntry]:
    if (indices := native.handle.indices) is None:
        yield from () if report.indices else native.jobs
        return
    for run in report.indices:
        named = run if len(run) < len(indices) else (index for index in indices if index in run)
        yield from filter(None, map(native.job_at, named))


def match_all(jobs: Sequence[JobEntry], reports: Iterable[Report]) -> dict[JobEntry, Report]:
    """The report on each of these jobs that has one."""
    found, listed = dict[JobEntry, Report](), by_id(reports)
    for native in {job.native for job in jobs}:
        try:
            found |= match(native, listed.get(native.handle.job_id, ()))
        except Exception:  # it must cost no other job its report
            log.exception("cannot read the scheduler's report on the job %s", native.handle.job_id)
    return {job: found[job] for job in jobs if job in found}


def combined(listed: Report | None, accounted: Report) -> Report:
    """Where the queue and accounting both tell of an end, each may know a reason or a figure that the other lacks."""
    if listed is None or not has_ended(listed):
        return accounted
    known = {name: value for name, value in vars(accounted).items() if value is not None}
    if listed.reason not in OWN_ENDS and accounted.reason in OWN_ENDS:
        known |= {"state": listed.state, "reason": listed.reason, "annotation": listed.annotation}
    return listed._replace(**known)
