"""Letting a job start once the tasks that it waits for have ended, where the scheduler waits for their whole array."""

from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

from drmaa2py._jobs import dependencies
from drmaa2py._jobs.rows import NativeJob
from drmaa2py._jobs.table import JobTable
from drmaa2py._model.enums import QUEUED_STATES, REQUEUED_STATES
from drmaa2py._poll import commands
from drmaa2py.backend import Unblocking

_dropped: WeakKeyDictionary[NativeJob, set[str]] = WeakKeyDictionary()
"""The ids of the arrays for which a dependant waits no longer."""


def due(
    natives: Sequence[NativeJob], tables: Sequence[JobTable]
) -> Iterator[tuple[NativeJob, list[NativeJob]]]:
    """Each queued dependant that still waits for arrays in vain, with those."""
    if not any(0 < native.unfinished < len(native.jobs) for native in natives):  # no array has partly ended
        return
    for native in natives:
        if (
            native.submission
            and native.is_addressable
            and (names := dependencies.names(native.submission.template()))
        ):
            states = {job.status.state for job in native.unfinished_jobs() if not job.status.cancel}
            if states & {*QUEUED_STATES, *REQUEUED_STATES} and (arrays := _needless(native, names, tables)):
                yield native, arrays


def unblock(backend: Unblocking, dependant: NativeJob, arrays: Sequence[NativeJob]) -> None:
    backend.stop_waiting(commands.address(dependant), [array.handle for array in arrays])
    _dropped.setdefault(dependant, set()).update(array.handle.job_id for array in arrays)


def _needless(native: NativeJob, names: Sequence[str], tables: Sequence[JobTable]) -> list[NativeJob]:
    found = [dependencies.find(name, [native.table, *tables]) for name in names]
    jobs = [job.carrier for each in found if each for job in each.jobs()]
    needed = {job.native.original or job.native for job in jobs if not job.status.finished}
    arrays = dict.fromkeys(job.native.original or job.native for job in jobs)
    dropped = _dropped.get(native, ())
    return [
        each
        for each in arrays
        if each.unfinished and each not in needed and each.handle.job_id not in dropped
    ]
