"""Passing on what a site says of jobs: once, however many jobs it says it of."""

import logging
import re
from collections.abc import Iterable

from drmaa2py._model.errors import DeniedByDrmsException, OutcomeUnknown
from drmaa2py._store.jobs import Part, Task

log = logging.getLogger("drmaa2py")

_MOST_REMEMBERED = 1000


def refusal_from(error: OutcomeUnknown, what: str) -> DeniedByDrmsException:
    """For a command that failed in words of no known meaning, and has turned out to have made nothing."""
    refusal = DeniedByDrmsException(f"the {what} was refused: {error}")
    refusal.command, refusal.output = error.command, error.output
    return refusal


def warn_of_notice(part: Part) -> None:
    if notice := part.handle.notice:
        _warn_once(part, "the site accepted the job %s, and said: %s", notice)


def warn_of_waiting(tasks: Iterable[Task]) -> None:
    """Of jobs that may wait for ever: those that are blocked, and those that may be on another cluster."""
    for task in tasks:
        if task.part.doubt:
            _warn_once(task.part, "cannot tell what has become of the job %s: %s", task.part.doubt)
        elif task.report and task.report.blocked and not task.cancelled:
            reason = task.report.annotation or task.report.sub_state or "the scheduler gives no reason"
            _warn_once(task.part, "the job %s keeps its place, but cannot start as things are: %s", reason)


def _warn_once(part: Part, message: str, said: str) -> None:
    job_id, ledger = part.handle.job_id, part.submission.ledger
    gist = re.sub(rf"\b{re.escape(job_id)}\b", "", said) if job_id in said else said
    if said not in ledger.told and gist not in ledger.told:
        log.warning(message, job_id, said)
        if len(ledger.told) > _MOST_REMEMBERED:
            ledger.told.clear()
        ledger.told.update((said, gist))
