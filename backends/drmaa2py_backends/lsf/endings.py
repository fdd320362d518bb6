"""LSF's states and termination reasons, whichever command reported them."""

import re
from datetime import datetime, timedelta

from drmaa2py.backend import JobState, Report, TerminationReason

# UNKWN and ZOMBI say only that the host is out of reach.
STATES = {
    **dict.fromkeys(("PEND", "WAIT", "PROV"), JobState.QUEUED),
    "PSUSP": JobState.QUEUED_HELD,
    "RUN": JobState.RUNNING,
    **dict.fromkeys(("USUSP", "SSUSP"), JobState.SUSPENDED),
    "DONE": JobState.DONE,
    "EXIT": JobState.FAILED,
}
ENDED = (JobState.DONE, JobState.FAILED)

_REASONS = {
    **dict.fromkeys(("OWNER", "ADMIN", "FORCE_OWNER", "FORCE_ADMIN"), TerminationReason.CANCELLED),
    **dict.fromkeys(("BUCKET_KILL", "PROCESSLIMIT", "THREADLIMIT", "KUBE"), TerminationReason.CANCELLED),
    **dict.fromkeys(("RUNLIMIT", "CPULIMIT", "WINDOW"), TerminationReason.TIME_LIMIT),
    **dict.fromkeys(("MEMLIMIT", "SWAP", "SWAPLIMIT"), TerminationReason.MEMORY_LIMIT),
    **dict.fromkeys(("PREEMPT", "LOAD", "RC", "RC_RECLAIM"), TerminationReason.PREEMPTED),
    **dict.fromkeys(("ZOMBIE", "REMOVE_HUNG_JOB", "RMS"), TerminationReason.NODE_FAILURE),
    **dict.fromkeys(("CWD_NOTEXIST", "PRE_EXEC_FAIL", "DATA", "CSM_ALLOC"), TerminationReason.START_FAILURE),
    "DEADLINE": TerminationReason.DEADLINE,
    "ORPHAN_SYSTEM": TerminationReason.DEPENDENCY,
}
_KEYWORD = re.compile(r"\bTERM_([A-Z_]+)")
# These last until someone repairs the job or the site. After a failed start LSF tries again without end.
_BLOCKING = re.compile(
    r"never satisfied|pre-?exec|Unable to (?:access job file|set job's|determine|open job's)"
    r"|initialization failed|no longer satisfies|no permission to run",
    re.IGNORECASE,
)
# An EXIT that has lasted this long is not part of a requeue after all.
_LONGEST_REQUEUE = timedelta(minutes=10)


def note_pending(report: Report, why: str | None) -> None:
    report.annotation = why
    report.blocked = bool(_BLOCKING.search(why or ""))
    # LSF's own hold reads as a user's. Only the memory that its attempts used tells them apart.
    if report.state is JobState.QUEUED_HELD and report.max_memory and not report.blocked:
        report.annotation = f"{why}; LSF holds a job so after many failures to start it, which bhist -l shows"
        report.blocked = True


def conclude(report: Report, why: str | None, now: datetime) -> None:
    """Give an ended job its reason. `why` holds IBM's keyword, such as `TERM_OWNER`, if there is one."""
    keyword = match[1] if (match := _KEYWORD.search(why or "")) else ""
    report.annotation = why
    if keyword.startswith(("REQUEUE", "RERUN")) and now - (report.finished or now) < _LONGEST_REQUEUE:
        report.state = JobState.REQUEUED
        report.exit_status = report.signal = report.finished = None
    elif keyword in _REASONS:  # also for DONE: the command may have answered the signal by exiting with 0
        report.state, report.reason = JobState.FAILED, _REASONS[keyword]
    elif report.state is JobState.FAILED:
        report.reason = _evident_reason(report)
    else:
        report.exit_status = 0


def _evident_reason(report: Report) -> TerminationReason:
    if report.signal:
        return TerminationReason.SIGNALED
    ran = report.started or report.exit_status is not None
    return TerminationReason.EXITED if ran else TerminationReason.CANCELLED


def is_empty_exit(report: Report) -> bool:
    """Whether one of our jobs ran and has EXIT with no code, signal or reason, which proves nothing.

    volclava says so of every job under which sbatchd was restarted, even one that exits with 0.
    """
    is_bare = report.reason is TerminationReason.EXITED and report.exit_status is None
    return bool(report.tag and is_bare and not report.annotation)


def may_be_a_kill(report: Report) -> bool:
    """Whether only bhist can tell this failure from a kill, or from a moment of EXIT during a requeue.

    Our script exits above 128 once it has been signalled. An outside job may exit with anything.
    """
    plain = report.tag and report.exit_status is not None and report.exit_status <= 128
    return report.state is JobState.FAILED and not plain
