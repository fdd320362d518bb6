"""A pool's unfinished jobs. Each change to one is logged, and each end is recorded and published."""

from collections import deque
from collections.abc import Callable, Iterable

from . import dependencies, exit_records
from .job import FAILED, QUEUED, RUNNING, Job, Run, Selection, Span, Wait
from .protocol import Record
from .spool import Spool

_REMEMBERED = 1000


class JobTable:
    def __init__(self, spool: Spool) -> None:
        self.jobs: dict[str, Job] = {}
        self.recent: deque[Record] = deque(maxlen=_REMEMBERED)
        """The rows of the latest ends."""
        self.to_resolve: deque[tuple[Job, Wait, int]] = deque()
        """Dependants that have yet to hear how a prerequisite ended."""
        self.unwritten: list[tuple[str, Record]] = []
        """Exit records that the disk had no room for, or whose folder was closed. The log has them meanwhile."""
        self.publish: Callable[[Job, Record], None] = lambda job, row: None
        self._spool = spool

    def select(self, targets: Iterable[tuple[str, list[int] | None]]) -> Selection:
        """From ids and native indices."""
        jobs = self.jobs
        return [(jobs[key], jobs[key].positions(indices)) for key, indices in targets if key in jobs]

    def ends(self) -> list[Record]:
        """The rows that a client may not find in the exit records, and some more."""
        recent = set(map(id, self.recent)) if self.unwritten else ()
        return [row for _, row in self.unwritten if id(row) not in recent] + list(self.recent)

    def enter(self, job: Job) -> None:
        self.jobs[job.id] = job
        self._spool.add("job", job.spec)

    def store(self, job: Job) -> None:
        """Put a job on stable storage."""
        if job.environment and not job.stored:
            self._spool.store(job.environment)
            self._spool.commit_or_forget(("keep", job.id, job.environment.name), sync=True)
            job.stored = True

    def set_state(self, job: Job, spans: list[Span], state: int) -> None:
        job.set_state(spans, state)
        self._spool.add("mark", job.id, spans, state)
        if not job.unfinished:
            self.jobs.pop(job.id, None)

    def started(self, run: Run) -> None:
        job = run.job
        self._spool.add("pid", job.id, run.position, run.pid)
        job.runs[run.position] = run
        job.set_state(run.spans, RUNNING)
        self.publish(job, run.row(run.started))

    def changed(self, run: Run, now: float) -> None:
        self._spool.add(*run.record())
        self.publish(run.job, run.row(now))

    def requeue(self, run: Run, changes: Record) -> None:
        job = run.job
        job.attempts[run.position] = changes
        job.set_state(run.spans, QUEUED)
        self._spool.add("retry", job.id, run.position, changes)

    def fail(self, job: Job, spans: list[Span], reason: str, why: str, now: float) -> None:
        """End tasks that never started."""
        row = job.row(spans, FAILED) | {"reason": reason, "annotation": why, "finished": now}
        self.end(job, spans, FAILED, row)

    def end(self, job: Job, spans: list[Span], state: int, row: Record) -> None:
        if not _record(path := job.spec["notes"], row):
            self.unwritten.append((path, row))
            self._spool.add("unwritten", path, row)
        self.recent.append(row)
        self.publish(job, row)
        self.conclude(job, spans, state)

    def conclude(self, job: Job, spans: list[Span], state: int) -> None:
        """Act on an end that has been recorded."""
        self.set_state(job, spans, state)
        if job.dependants:
            self.to_resolve += dependencies.released(job, spans, state)

    def clean_up(self) -> None:
        """Write the exit records that are due, and take off the disk the variables that no job needs."""
        self.unwritten = [each for each in self.unwritten if not _record(*each)]
        self._spool.keep_environments(
            {job.environment for job in self.jobs.values() if job.needs_environment()}
        )


def _record(path: str, row: Record) -> bool:
    """False if it should be tried again."""
    try:
        exit_records.append(path, row)
    except (FileNotFoundError, NotADirectoryError):
        pass  # The job's folder is gone, and waiting will not bring it back.
    except OSError:
        return False
    return True
