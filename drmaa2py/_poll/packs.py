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
        if not pack.unfinished:
            self._logs.pop(pack, None)
            return []
        status, read_at = shared.status, time.monotonic()
        is_idle = status.state in (None, *QUEUED_STATES) and not (status.record or status.finished)
        with pack.table.lock:  # a later cancel may have come too late for what is read now
            cancelled = set(pack.cancelled or ())
        with self._lock:
            is_new, log = pack not in self._logs, self._logs.setdefault(pack, packs.Log())
            state = packs.Shared(None, None, False) if is_idle and not cancelled else self._read(shared, log)
            due = pack.unfinished_jobs() if is_new or state.end else {*log.commands(pack), *cancelled}
            return [([job], packs.event_for(job, log, state, read_at, job in cancelled)) for job in due]

    def _read(self, shared: JobEntry, log: packs.Log) -> packs.Shared:
        """The log comes last: a command that it lacks had not begun when the record was read."""
        host, end = self._scheduler.host, packs.outcome_of(shared)
        age = abs(time.time() - shared.status.parsed_summary().get("at", 0))
        (record,) = host.read([f"{shared.path}.rec"])
        data, _ = host.read_from(packs.log_path(shared), log.offset, sys.maxsize) or (b"", 0)
        log.add(data)
        is_clean = bool(end and record and end.state is not JobState.FAILED)
        return packs.Shared(
            parse_record(record), end, is_clean and age < self._scheduler.settings.grace_period / 4
        )


def shared_jobs(jobs: Iterable[JobEntry]) -> list[JobEntry]:
    """Those that these commands are packed into."""
    return [shared for native in dict.fromkeys(job.native for job in jobs) if (shared := native.shared)]


def needless(shared: Iterable[JobEntry]) -> Iterator[JobEntry]:
    """The shared jobs that have nothing left to run, and are not about to end by themselves."""
    for job in shared:
        if job.status.finished or job.status.cancel or job.status.state is None:
            continue
        if (pack := job.pack) and pack.unfinished:
            is_needless = len(pack.cancelled or ()) >= pack.unfinished
        else:
            has_not_begun = job.status.state in QUEUED_STATES and not job.status.record
            is_needless = job.status.state in REQUEUED_STATES or bool(
                has_not_begun and pack and pack.cancelled is not None
            )
        if is_needless:
            yield job
