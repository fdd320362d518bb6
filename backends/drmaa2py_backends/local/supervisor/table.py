"""A pool's unfinished jobs. Each change to one is logged, and each end is recorded and published."""

from collections import deque
from collections.abc import Callable

from . import dependencies, exit_records
from .job import FAILED, RUNNING, Job, Run, Span, Wait
from .protocol import Record
from .spool import Environment, Spool

_REMEMBERED = 1000


class JobTable:
    def __init__(self, spool: Spool) -> None:
        self.jobs: dict[str, Job] = {}
        self.recent: deque[Record] = deque(maxlen=_REMEMBERED)
        """The rows of the latest ends."""
        self.to_resolve: deque[tuple[Job, Wait, int]] = deque()
        """Dependants that have yet to hear how a prerequisite ended."""
        self.unwritten: list[tuple[str, Record]] = []
        """Exit records that the disk had no room for."""
        self.publish: Callable[[Job, Record], None] = lambda job, row: None
        self._spool = spool

    def enter(self, job: Job, environment: Environment) -> None:
        self.jobs[job.id] = job
        self._spool.add("job", job.spec)
        job.hold_environment(environment)

    def store(self, job: Job) -> None:
        """Put a job on stable storage."""
        if job.environment and not job.stored:
            self._spool.store(job.environment)
            self._spool.commit_or_forget("keep", job.id, job.environment.name, sync=True)
            job.stored = True

    def set_state(self, job: Job, spans: list[Span], state: int) -> None:
        job.set_state(spans, state)
        self._spool.add("mark", job.id, spans, state)
        job.drop_environment()
        if not job.unfinished:
            self.jobs.pop(job.id, None)

    def started(self, run: Run) -> None:
        job = run.job
        self._spool.add("pid", job.id, run.position, run.pid)
        job.runs[run.position] = run
        job.set_state(run.spans, RUNNING)
        job.drop_environment()
        self.publish(job, run.row(run.started))

    def changed(self, run: Run, now: float) -> None:
        self._spool.add(*run.record())
        self.publish(run.job, run.row(now))

    def fail(self, job: Job, spans: list[Span], reason: str, why: str, now: float) -> None:
        """End tasks that never started."""
        row = job.row(spans, FAILED) | {"reason": reason, "annotation": why, "finished": now}
        self.end(job, spans, FAILED, row)

    def end(self, job: Job, spans: list[Span], state: int, row: Record) -> None:
        self._record(job.spec["notes"], row)
        self.recent.append(row)
        self.publish(job, row)
        self.conclude(job, spans, state)

    def conclude(self, job: Job, spans: list[Span], state: int) -> None:
        """Act on an end that has been recorded."""
        self.set_state(job, spans, state)
        if job.dependants:
            self.to_resolve += dependencies.released(job, spans, state)

    def retry_records(self) -> None:
        unwritten, self.unwritten = self.unwritten, []
        for path, row in unwritten:
            self._record(path, row)

    def _record(self, path: str, row: Record) -> None:
        try:
            exit_records.append(path, row)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            pass  # The job's folder is gone or closed, and waiting will not bring it back.
        except OSError:
            self.unwritten.append((path, row))
