"""Following packed commands. The scheduler knows only their shared jobs, whose logs tell the rest."""

import sys
import threading
import time
from collections.abc import Iterable, Iterator
from weakref import WeakKeyDictionary

from drmaa2py._forks import ForkSafe
from drmaa2py._jobs import packs
from drmaa2py._jobs.record import parse_record
from drmaa2py._jobs.rows import JobEntry, NativeJob
from drmaa2py._jobs.status import Phase
from drmaa2py._jobs.table import Change
from drmaa2py._model.enums import QUEUED_STATES, REQUEUED_STATES, JobState
from drmaa2py._site.scheduler import Scheduler


class PackReader(ForkSafe):
    """Each log is read once, and only a shared job that has begun costs any I/O."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        super().__init__()

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._logs: WeakKeyDictionary[NativeJob, packs.Log] = WeakKeyDictionary()

    def changes(self, shared: JobEntry) -> list[Change]:
        """What has become of a shared job's commands. Raises in an outage of the host."""
        if not (pack := shared.pack):
            return []
        if not (commands := pack.unfinished_jobs()):
            self._logs.pop(pack, None)
            return []
        status, read_at = shared.status, time.monotonic()
        is_idle = status.state in (None, *QUEUED_STATES) and not (status.record or status.finished)
        with self._lock:
            log = self._logs.setdefault(pack, packs.Log())
            if is_idle and not any(job.status.cancel for job in commands):
                state, changed = packs.Shared(None, None, False), set[int]()
            else:
                state, changed = self._read(shared, log, {job.n for job in commands})
            is_steady = status.state is not None and not state.end
            due = (job for job in commands if not is_steady or job.n in changed or _is_unsettled(job))
            return [([job], packs.event_for(job, log, state, read_at)) for job in due]

    def _read(self, shared: JobEntry, log: packs.Log, wanted: set[int]) -> tuple[packs.Shared, set[int]]:
        """The log comes last: a command that it lacks had not begun when the record was read."""
        host, end = self._scheduler.host, packs.outcome_of(shared)
        age = abs(time.time() - shared.status.parsed_summary().get("at", 0))
        (record,) = host.read([f"{shared.path}.rec"])
        data, _ = host.read_from(packs.log_path(shared), log.offset, sys.maxsize) or (b"", 0)
        patient = bool(end and record) and age < self._scheduler.settings.grace_period / 4
        is_clean = bool(end and end.state is not JobState.FAILED)
        return packs.Shared(parse_record(record), end, patient and is_clean), log.add(data, wanted)


def _is_unsettled(command: JobEntry) -> bool:
    """Whether its state may change although the log says nothing new of it."""
    status = command.status
    return (
        status.state is not JobState.QUEUED or status.phase is not Phase.ACTIVE or status.cancel is not None
    )


def shared_jobs(jobs: Iterable[JobEntry]) -> list[JobEntry]:
    """Those that these commands are packed into."""
    return [shared for native in dict.fromkeys(job.native for job in jobs) if (shared := native.shared)]


def needless(shared: Iterable[JobEntry]) -> Iterator[JobEntry]:
    """The shared jobs that have nothing left to run, and are not about to end by themselves."""
    for job in shared:
        if job.status.finished or job.status.cancel or job.status.state is None:
            continue
        commands = job.pack.unfinished_jobs() if job.pack else []
        is_waiting = job.status.state in REQUEUED_STATES or not (job.status.record or _has_begun(job))
        if all(each.status.cancel for each in commands) and (commands or is_waiting):
            yield job


def _has_begun(shared: JobEntry) -> bool:
    is_started = shared.status.state not in QUEUED_STATES
    return is_started or bool(shared.pack and not any(job.status.cancel for job in shared.pack.jobs))
