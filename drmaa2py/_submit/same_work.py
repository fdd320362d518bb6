"""Whether a template asks for the work that a key's job does, whatever room it asks for."""

import logging
from collections.abc import Sequence
from weakref import WeakSet

from drmaa2py._jobs import dependencies
from drmaa2py._jobs.rows import Submission
from drmaa2py._jobs.table import JobTable
from drmaa2py._model.constants import WALLCLOCK_TIME
from drmaa2py._model.errors import InvalidArgumentException
from drmaa2py._model.struct import SECRETS
from drmaa2py._model.templates import JobTemplate, memory_per_machine, time_limit
from drmaa2py.backend import without

log = logging.getLogger("drmaa2py")

_NOT_COMPARED = ("queue_name", "accounting_id", "priority", "retry")
_AMOUNTS = ("min_phys_memory", "memory_per_slot", "time_limit")
_warned: WeakSet[JobTable] = WeakSet()


def check(
    key: str, submission: Submission, n: int, template: JobTemplate, indices: Sequence[int] | None
) -> None:
    """The key has task `n` of the submission, which may not have gone in yet, or all of it if it is an array."""
    table, stored = submission.table, submission.template(n, as_given=True)
    jobs = submission.members() if submission.indices else list(filter(None, [submission.job(n)]))
    names = () if stored == template else template.to_dict()
    differing = [name for name in names if _compared(table, stored, name) != _compared(table, template, name)]
    had = (
        [job.index for job in jobs]
        if any(job.submission.intent.continues for job in jobs)
        else submission.indices
    )
    if had != indices and list(had or ()) != list(indices or ()):
        differing.append("its indices")
    if differing:
        raise InvalidArgumentException(
            f"key: {key!r} belongs to a job that differs in {', '.join(differing)}"
        )
    if names and table not in _warned and not all(job.status.finished for job in jobs):
        _warn_of_changes(key, table, stored, template)


def _compared(table: JobTable, template: JobTemplate, name: str) -> object:
    value = getattr(template, name)
    if name in (*_NOT_COMPARED, *_AMOUNTS, SECRETS) or (name == "start_time" and template.script is not None):
        return None  # a script's start may be given from now
    if name == "resource_limits":
        return without(value or {}, [WALLCLOCK_TIME])
    if name in dependencies.KINDS:
        return {_prerequisite(table, job_id) for job_id in value or ()}
    return value


def _prerequisite(table: JobTable, job_id: str) -> object:
    """Its key, which stays the same when it is submitted again; or else its id."""
    found = dependencies.find(job_id, [table])
    if not (found and (jobs := found.jobs()) and jobs[0].key):
        return job_id
    return jobs[0].key, jobs[0].index if len(jobs) == 1 else None


def _warn_of_changes(key: str, table: JobTable, stored: JobTemplate, template: JobTemplate) -> None:
    changed = [name for name in _NOT_COMPARED if getattr(stored, name) != getattr(template, name)]
    changed += ["memory"] * (memory_per_machine(stored) != memory_per_machine(template))
    changed += ["time_limit"] * (time_limit(stored) != time_limit(template))
    if changed:
        _warned.add(table)
        message = "the key %r has an unfinished job, which keeps its own %s; so does any other such job"
        log.warning(message, key, " and ".join(changed))
