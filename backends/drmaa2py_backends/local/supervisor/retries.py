"""Whether a task that has failed runs again, and with what. The rule is that of the library's `Retry`."""

import contextlib
import math

from . import exit_records, records
from .job import Job, Run
from .protocol import Record

_GROWS = {"MEMORY_LIMIT": "memory", "TIME_LIMIT": "limit"}


def next_attempt(run: Run, attempt: records.Attempt, row: Record, pool_memory: int) -> Record | None:
    """What it will have in place of the job's spec. `row` is the failure that would otherwise be final."""
    retry = run.spec["retry"]
    if run.attempt >= retry["attempts"] or row["reason"] in ("CANCELLED", "DEADLINE"):
        return None
    reason = _reason(attempt, row)
    status = row.get("exit_status") if attempt.status is None else attempt.status
    is_own_exit = not attempt.was_killed and (
        reason == "EXITED" or (reason == "TIME_LIMIT" and reason in retry["on"])
    )
    asks = is_own_exit and status in retry["on_exit"]
    if not asks and reason not in retry["on"]:
        return None
    changes = run.job.attempts.get(run.position, {}) | {"attempt": run.attempt + 1, "reason": reason}
    if (name := _GROWS.get(reason)) and reason in retry["on"]:
        factor, most = retry[name]
        had = run.spec.get(name, 0)
        more = min(math.ceil(had * factor), most or math.inf, pool_memory if name == "memory" else math.inf)
        if more > had:
            changes[name] = more
        elif factor > 1 and not asks:
            return None
    return changes


def _reason(attempt: records.Attempt, row: Record) -> str:
    if attempt.failure:
        return attempt.failure
    if row["reason"] in _GROWS:
        return str(row["reason"])
    if attempt.was_told_to_end:  # by someone else than the supervisor
        return "CANCELLED"
    return "SIGNALED" if attempt.was_killed else str(row["reason"])


def note(job: Job, position: int) -> None:
    """Tell the library and the next attempt's script, unless the record does already."""
    if not (changes := job.attempts.get(position)):
        return
    last = records.attempt(job, position, changes["attempt"] - 1)
    if last and not last.is_requeued:
        words = " ".join(str(changes.get(name, "-")) for name in ("reason", "memory", "limit"))
        with contextlib.suppress(FileNotFoundError):
            exit_records.append_text(records.path_of(job, position), f"# retry {words}\n# requeued\n")
