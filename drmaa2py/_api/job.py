"""A job, as users hold it."""

import functools
import importlib
from collections.abc import Generator, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from drmaa2py._api.public_errors import public_call, public_calls
from drmaa2py._jobs import attempts, info
from drmaa2py._jobs.record import parse_record
from drmaa2py._jobs.rows import JobEntry
from drmaa2py._model import values
from drmaa2py._model.enums import QUEUED_STATES, JobState
from drmaa2py._model.errors import (
    InvalidArgumentException,
    InvalidStateException,
    UnsupportedOperationException,
)
from drmaa2py._model.info import JobInfo
from drmaa2py._model.struct import checked
from drmaa2py._model.templates import JobTemplate
from drmaa2py._poll import control, late_evidence, usage, wait
from drmaa2py._poll.poller import poller_for
from drmaa2py._poll.wait import Timeout
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._site.settings import Settings
from drmaa2py._store import cleanup, clusters
from drmaa2py._store.job_folder import JobFolder
from drmaa2py._store.session_table import SessionTable
from drmaa2py.backend import Action, Allocations, Target

if TYPE_CHECKING:
    from concurrent.futures import Future


class Reference(NamedTuple):
    job_id: str
    session_name: str | None
    task: tuple[str, str, int] | None
    """The session's id, the submission's token and the task's number. Unlike an id, they are never reused."""
    url: str
    settings: Settings


@public_calls
class Job:
    """One job, or one task of an array. It stays usable after its session is closed, and can be pickled."""

    __slots__ = ("_own_entry",)

    def __init__(self, *, entry: JobEntry) -> None:
        self._own_entry = entry

    @property
    def _entry(self) -> JobEntry:
        return self._own_entry

    @property
    def _scheduler(self) -> Scheduler:
        return self._entry.table.scheduler

    def _awaitable_entry(self) -> JobEntry:
        """Any process may reap the job at any time, which takes nothing from a wait."""
        self._entry.table.check(max_age=1)
        return self._entry

    def _usable_entry(self) -> JobEntry:
        if (entry := self._awaitable_entry()).status.reaped:
            raise InvalidArgumentException(f"the job {self.job_id} has been reaped")
        return entry

    @property
    def job_id(self) -> str:
        """The scheduler's own id, as it was first submitted. It stays the same through all attempts."""
        return self._entry.job_id

    @property
    def session_name(self) -> str | None:
        """None for a job from outside the open sessions."""
        return self._entry.table.session_name

    @property
    def key(self) -> str | None:
        """The key that it was submitted with. The tasks of an array have the array's."""
        return None if self._entry.is_external else self._entry.key

    @property
    def is_replaced(self) -> bool:
        """Whether a later job has taken its place, through `resubmit` or `retry_failed`."""
        return not self._entry.is_external and self._entry.is_replaced

    @property
    def job_template(self) -> JobTemplate:
        """The template as it was submitted."""
        entry = self._entry
        return (
            JobTemplate()
            if entry.is_external
            else entry.submission.template(entry.n, as_given=True).replace()
        )

    @property
    def last_info(self) -> JobInfo:
        """What this process last learned. It never blocks or raises; the state is None if nothing is known."""
        return info.job_info(self._entry)

    def get_state(self) -> tuple[JobState, str | None]:
        """The state and the scheduler's own word for it. Raises during an outage, unless the job has ended."""
        wait.for_current_states([entry := self._usable_entry()])
        return entry.status.state or JobState.QUEUED, info.sub_state(entry)

    def get_info(self) -> JobInfo:
        """A snapshot. For an ended job it adds the usage that only the scheduler's accounting knows."""
        wait.for_current_states([entry := self._usable_entry()])
        state, report = entry.status.state, entry.status.report
        if state is JobState.RUNNING and (report is None or report.state in QUEUED_STATES):
            poller_for(self._scheduler).update([entry], max_age=0)  # only its record has told of the start
        usage.complete_usage(entry)
        return self.last_info

    def get_attempts(self) -> list[JobInfo]:
        """A snapshot of each attempt, the oldest first. The last is `last_info`. It does not ask the scheduler."""
        if (entry := self._usable_entry()).is_external:
            return [self.last_info]
        (data,) = JobFolder(self._scheduler).records([entry])
        return attempts.all_attempts(entry, parse_record(data))

    def wait_started(self, timeout: Timeout = None) -> JobInfo:
        """Wait until the job has started or ended. Raises `TimeoutException` after `timeout`."""
        return self._wait(wait.started, timeout)

    def wait_terminated(self, timeout: Timeout = None) -> JobInfo:
        """Wait until the job is DONE, FAILED or UNDETERMINED. Raises `TimeoutException` after `timeout`."""
        return self._wait(wait.ended, timeout)

    def _wait(self, condition: wait.Condition, timeout: Timeout) -> JobInfo:
        entry = wait.for_any([self._awaitable_entry()], condition, timeout)
        return info.job_info(entry)

    def hold(self) -> None:
        """Keep a queued job from starting."""
        self._control(Action.HOLD)

    def release(self) -> None:
        """Let a held job start."""
        self._control(Action.RELEASE)

    def suspend(self) -> None:
        """Stop a running job's processes."""
        self._control(Action.SUSPEND)

    def resume(self) -> None:
        """Let a suspended job go on."""
        self._control(Action.RESUME)

    def terminate(self) -> None:
        """End the job, queued or started, with all its processes."""
        self._control(Action.TERMINATE)

    def _control(self, action: Action) -> None:
        entry = self._usable_entry()
        if entry.status.cancel and action is not Action.TERMINATE:
            wait.for_current_states([entry])
        if not control.control(entry.table.scheduler, action, [entry]):
            state = entry.status.state.name if entry.status.state else "in an unknown state"
            raise InvalidStateException(f"cannot {action.value} the job {self.job_id}, which is {state}")

    def reap(self) -> None:
        """Forget an ended job, remove its default streams, and free its key."""
        wait.for_current_states([entry := self._usable_entry()])
        if not entry.status.finished:
            raise InvalidStateException(f"cannot reap the job {self.job_id}, which has not ended")
        if not entry.is_external and entry.submission.intent.packs:
            raise InvalidStateException(f"cannot reap the job {self.job_id}; reap the commands that share it")
        late_evidence.settle([entry])
        cleanup.reap([entry])

    def read_output(self) -> str:
        """Its standard output so far, as UTF-8 with bad bytes replaced."""
        return self._read("output")

    def read_error(self) -> str:
        """Its standard error so far. With `join_files` that is the same file as the output."""
        return self._read("error")

    def _read(self, stream: Literal["output", "error"]) -> str:
        from drmaa2py._api import streams

        return streams.read(self._usable_entry(), stream)

    def tail(self, follow: bool = True) -> Iterator[str]:
        """The lines of its output from the first on; with `follow`, until the job has ended."""
        from drmaa2py._api import streams

        return streams.lines(self.tail_bytes(follow=follow))

    def tail_bytes(
        self, stream: Literal["output", "error"] = "output", *, follow: bool = True
    ) -> Iterator[bytes]:
        """Like `tail`, but for either stream, byte for byte, and in pieces as they are written."""
        from drmaa2py._api import streams

        if stream not in ("output", "error"):
            raise InvalidArgumentException(f"stream: expected 'output' or 'error', got {stream!r}")
        return streams.chunks(self._usable_entry(), stream, follow)

    def get_steps(self) -> list[JobInfo]:
        """The steps that the scheduler lists for the job, whoever started them, under its own ids for them."""
        scheduler = self._scheduler
        clusters.check_table(self._entry.table)
        if isinstance(scheduler.backend, Allocations):
            reports = scheduler.backend.steps(target) if (target := self._target()) else []
        elif "get_steps" in scheduler.features and not self._entry.is_external:
            from drmaa2py._allocations import runner_log

            reports = runner_log.listing(self._usable_entry())
        else:
            raise UnsupportedOperationException(f"the {scheduler.name} backend cannot list this job's steps")
        return [JobInfo(job_id=r.job_id, job_state=r.state, **info.reported_fields(r)) for r in reports]

    def _target(self) -> Target | None:
        """None if the scheduler never saw it."""
        entry = self._usable_entry()
        indices = None if entry.native_index is None else (entry.native_index,)
        return Target(entry.native.handle, indices) if entry.native.is_addressable else None

    def as_future(self) -> "Future[JobInfo]":
        """A future of the final `JobInfo`. Cancelling the future leaves the job alone."""
        late_evidence.look([entry := self._awaitable_entry()])
        return _future(entry)

    def __await__(self) -> Generator[Any, None, JobInfo]:
        """`await job` gives the final `JobInfo`."""
        import asyncio

        # Not `as_future`, whose checks read files: nothing here may block the event loop.
        return asyncio.wrap_future(_future(self._entry)).__await__()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self.job_id)

    def _identity(self) -> object:
        return _task(self._entry) or self._entry

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled job is a reference, by which any process that sees the session's folder can use it."""
        return _unpickled, (self._refer(),)

    def _refer(self) -> Reference:
        entry, scheduler = self._entry if self.session_name else None, self._scheduler
        state_dir = scheduler.settings.state_dir or None
        if entry and isinstance(entry.table, SessionTable):
            state_dir = entry.table.session.state_dir
        settings = Settings.from_dict(
            scheduler.settings._asdict() | {"state_dir": state_dir, "job_dir": None}
        )
        return Reference(
            self.job_id, self.session_name, _task(entry) if entry else None, scheduler.url, settings
        )

    def __repr__(self) -> str:
        return f"<Job {self.job_id}>"


@public_call
def control_jobs(action: str, jobs: Iterable[Job]) -> bool:
    """Apply "hold", "release", "suspend", "resume" or "terminate" to any jobs, in as few commands as can be.

    Jobs whose state forbids it are skipped. Returns False if all were.
    """
    chosen = checked("action", functools.partial(values.member, Action), action)
    groups: dict[Scheduler, list[JobEntry]] = {}
    for job in checked("jobs", values.items, jobs):
        if not isinstance(job, Job):
            raise InvalidArgumentException(f"jobs: expected a Job, got {job!r}")
        groups.setdefault(job._scheduler, []).append(job._usable_entry())
    return sum(control.control(scheduler, chosen, entries) for scheduler, entries in groups.items()) > 0


def _task(entry: JobEntry) -> tuple[str, str, int] | None:
    table = entry.table
    return (
        (table.session.id, entry.submission.intent.token, entry.n)
        if isinstance(table, SessionTable)
        else None
    )


def _unpickled(reference: Reference) -> Job:
    job: Job = importlib.import_module("drmaa2py._api.job_reference").ReferredJob(
        reference
    )  # it opens sessions
    return job


def _future(entry: JobEntry) -> "Future[JobInfo]":
    from drmaa2py._poll.future import JobFuture  # it loads concurrent.futures

    return JobFuture(entry)
