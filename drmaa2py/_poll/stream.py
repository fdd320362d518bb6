"""Taking in the changes that a scheduler sends unasked."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from drmaa2py._forks import ForkSafe
from drmaa2py._jobs import reports
from drmaa2py._jobs.events import Polled
from drmaa2py._jobs.rows import NativeJob
from drmaa2py._jobs.table import Change, JobTable
from drmaa2py._poll import notices
from drmaa2py._poll.actions import Actions
from drmaa2py.backend import Report, Streaming

_KEEP_SECONDS = 600


class Stream(ForkSafe):
    """It may tell of a job before the call that submits it has returned. Such reports are kept for that call."""

    def __init__(self, backend: Streaming, actions: Actions) -> None:
        self._backend, self._actions = backend, actions
        super().__init__()

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._early: dict[str, list[tuple[Report, float]]] = {}

    def apply_changes(self, timeout: float, tables: Callable[[], list[JobTable]]) -> Sequence[Report]:
        """Wait for changes, and apply them to the jobs of these tables. Returns them."""
        if not (received := self._backend.changes(timeout)):
            return []
        now, known, changes = time.monotonic(), tables(), list[Change]()
        with self._lock:
            for report in received:
                natives = [native for table in known for native in table.by_id.get(report.job_id, ())]
                if not natives:
                    self._early.setdefault(report.job_id, []).append((report, now))
                changes += _changes(natives, report, now)
            while self._early and self._early[oldest := next(iter(self._early))][0][1] < now - _KEEP_SECONDS:
                del self._early[oldest]
        self._apply(changes)
        return received

    def apply_early_reports(self, native: NativeJob) -> None:
        with self._lock:
            early = self._early.pop(native.handle.job_id, ())
        if early:
            self._apply([change for report, at in early for change in _changes([native], report, at)])

    def _apply(self, changes: list[Change]) -> None:
        self._actions.apply(changes)
        notices.warn_of_waiting(job for jobs, _ in changes for job in jobs)


def _changes(natives: Iterable[NativeJob], report: Report, received: float) -> Iterator[Change]:
    for native in natives:
        if jobs := list(reports.match(native, [report])):
            yield jobs, Polled(report, received, pushed=True)
