"""Turning jobs into the records of a pool's log, and back."""

import contextlib
import os
from collections.abc import Iterator

from . import exits, processes
from .job import QUEUED, RUNNING, Job, Run
from .protocol import Any, Record
from .spool import read_log


def job_records(job: Job) -> Iterator[tuple[Any, ...]]:
    yield "job", job.spec
    if job.stored:
        yield "keep", job.id, job.environment.name if job.environment else None
    for position, changes in job.attempts.items():
        yield "retry", job.id, position, changes
    for state in set(job.states):
        yield "mark", job.id, job.spans(bytes([state])), state
    if "after" in job.spec:
        yield "waits", job.id, list(job.waits), job.lacks_failure
    for run in job.runs.values():
        yield run.record()


class Replay:
    """What a log says. Each kind of record is read by the method of its name."""

    def __init__(self, folder: str, boot: str | None = None) -> None:
        self.folder = folder
        self.jobs: dict[str, Job] = {}
        self.environments: dict[str, str | None] = {}
        self.reservations: dict[str, Record] = {}
        self.spare_ids = range(0)
        self.unwritten: list[tuple[str, Record]] = []
        self.boot: str | None = None
        """The boot in which the log was written."""
        self.has_left = False
        """Its supervisor has left in good order."""
        self._boot = boot
        for kind, *fields in read_log(folder):
            # A damaged line takes with it the meaning of those that refer to it.
            with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError):
                getattr(self, f"_read_{kind}")(*fields)

    def is_pool_gone(self) -> bool:
        """Whether no process is left that could start one of its jobs, or see one end."""
        path = os.path.join(self.folder, exits.NAME)
        if exits.is_locked(path if os.path.exists(path) else os.path.join(self.folder, "lock")):
            return False
        shares_locks = self.boot is not None and self.boot == processes.boot_id()
        return self.has_left or shares_locks or exits.is_silent(self.folder)

    def _read_job(self, spec: Record) -> None:
        self.jobs[spec["id"]] = Job(spec)

    def _read_keep(self, job_id: str, environment: str | None) -> None:
        self.jobs[job_id].stored = True
        self.environments[job_id] = environment

    def _read_mark(self, job_id: str, spans: list[tuple[int, int]], state: int) -> None:
        job = self.jobs[job_id]
        job.set_state(spans, state)
        if len(spans) == 1 and state != RUNNING:
            job.runs.pop(spans[0][0], None)
        if not job.unfinished:
            del self.jobs[job_id]

    def _read_retry(self, job_id: str, position: int, changes: Record) -> None:
        self.jobs[job_id].attempts[position] = changes
        self._read_mark(job_id, [(position, position + 1)], QUEUED)

    def _read_unwritten(self, path: str, row: Record) -> None:
        self.unwritten.append((path, row))

    def _read_boot(self, boot: str | None) -> None:
        self.boot = boot

    def _read_intent(self, job_id: str, position: int, boot: str | None) -> None:
        # The record of the start itself is not synced, so only a restart of the machine can have lost it.
        job = self.jobs[job_id]
        if (boot is None or boot != self._boot) and job.states[position] == QUEUED:
            self._read_run(job_id, position, {})

    def _read_run(self, job_id: str, position: int, stored: Record) -> None:
        job = self.jobs[job_id]
        job.runs[position] = run = Run.restore(job, position, stored)
        job.set_state(run.spans, RUNNING)
        self.boot = self.boot or run.boot

    def _read_pid(self, job_id: str, position: int, pid: int) -> None:
        if position not in self.jobs[job_id].runs:  # Its start's own line is damaged.
            self._read_run(job_id, position, {})
        self.jobs[job_id].runs[position].pid = pid

    def _read_waits(self, job_id: str, waits: list[list[Any]], lacks_failure: bool) -> None:
        job, left = self.jobs[job_id], set(map(tuple, waits))
        job.waits = {wait: target for wait, target in job.waits.items() if wait in left}
        job.lacks_failure = lacks_failure

    def _read_met(self, job_id: str, wait: list[Any], lacks_failure: bool) -> None:
        job = self.jobs[job_id]
        del job.waits[wait[0], wait[1], wait[2]]
        job.lacks_failure = lacks_failure

    def _read_bookings(self, reservations: dict[str, Record]) -> None:
        self.reservations = reservations

    def _read_ids(self, start: int, stop: int) -> None:
        self.spare_ids, self.has_left = range(start, stop), True
