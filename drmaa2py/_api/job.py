"""A job, as users hold it."""

import functools
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

from drmaa2py._api import streams
from drmaa2py._api.public_errors import public_call
from drmaa2py._api.sealed import made_by
from drmaa2py._engine import cleanup
from drmaa2py._engine.jobs import clusters, control, ids
from drmaa2py._engine.watching import info, usage, waiting
from drmaa2py._engine.watching.events import Courier
from drmaa2py._engine.watching.waiting import Timeout
from drmaa2py._engine.watching.watcher import Watcher
from drmaa2py._model import values
from drmaa2py._model.enums import QUEUED_STATES, JobState, TerminationReason
from drmaa2py._model.errors import (
    Drmaa2Exception,
    InvalidArgumentException,
    InvalidSessionException,
    InvalidStateException,
    UnsupportedOperationException,
)
from drmaa2py._model.info import JobInfo
from drmaa2py._model.struct import checked
from drmaa2py._model.templates import JobTemplate
from drmaa2py._store.jobs import Task
from drmaa2py.backend import Action, Allocations, Target

if TYPE_CHECKING:
    from concurrent.futures import Future


@made_by("a session")
class Job:
    """One job, or one task of an array. It stays usable after its session is closed."""

    __slots__ = ("_own_task", "_watcher")

    def __init__(self, watcher: Watcher, task: Task) -> None:
        self._watcher, self._own_task = watcher, task

    @property
    def _task(self) -> Task:
        return self._own_task

    def _usable_task(self) -> Task:
        self._task.ledger.check(max_age=1)
        return self._unreaped_task()

    def _unreaped_task(self) -> Task:
        if (task := self._task).reaped:
            raise InvalidArgumentException(f"the job {self.job_id} has been reaped")
        return task

    @property
    def job_id(self) -> str:
        """The scheduler's own id."""
        return ids.job_id(self._task, self._watcher.scheduler.backend)

    @property
    def session_name(self) -> str | None:
        """None for a job from outside the open sessions."""
        session = self._task.ledger.session
        return session.name if session else None

    @property
    def job_template(self) -> JobTemplate:
        """The template as it was submitted."""
        return self._task.submission.template(self._task.n, as_given=True).replace()

    @property
    def last_info(self) -> JobInfo:
        """What this process last learned. It never blocks or raises; the state is None if nothing is known."""
        return info.job_info(self._task, self._watcher.scheduler)

    def get_state(self) -> tuple[JobState, str | None]:
        """The state and the scheduler's own word for it. Raises during an outage, unless the job has ended."""
        waiting.catch_up(self._watcher, [self._usable_task()])
        current = self.last_info
        return current.job_state or JobState.QUEUED, current.job_sub_state

    def get_info(self) -> JobInfo:
        """A snapshot. For an ended job it adds the usage that only the scheduler's accounting knows."""
        waiting.catch_up(self._watcher, [task := self._usable_task()])
        if task.state is JobState.RUNNING and (task.report is None or task.report.state in QUEUED_STATES):
            self._watcher.freshen([task], max_age=0)  # only its record has told of the start
        usage.complete_usage(self._watcher.scheduler, task)
        return self.last_info

    def wait_started(self, timeout: Timeout = None) -> JobInfo:
        """Wait until the job has started or ended. Raises `TimeoutException` after `timeout`."""
        return self._wait(waiting.started, timeout)

    def wait_terminated(self, timeout: Timeout = None) -> JobInfo:
        """Wait until the job is DONE, FAILED or UNDETERMINED. Raises `TimeoutException` after `timeout`."""
        return self._wait(waiting.ended, timeout)

    def _wait(self, condition: waiting.Condition, timeout: Timeout) -> JobInfo:
        task = waiting.first_met(self._watcher, [self._usable_task()], condition, timeout)
        return info.job_info(task, self._watcher.scheduler)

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
        task = self._usable_task()
        if task.cancelled:
            waiting.catch_up(self._watcher, [task])
        if not act(self._watcher, action, [task]):
            state = task.state.name if task.state else "in an unknown state"
            raise InvalidStateException(f"cannot {action.value} the job {self.job_id}, which is {state}")

    def reap(self) -> None:
        """Forget an ended job, remove its default streams, and free its key."""
        waiting.catch_up(self._watcher, [task := self._usable_task()])
        if task.outcome is None:
            raise InvalidStateException(f"cannot reap the job {self.job_id}, which has not ended")
        if task.ledger.session:
            cleanup.reap(self._watcher.scheduler, task.submission, [task])
        task.reaped = True

    def read_output(self) -> str:
        """Its standard output so far, as UTF-8 with bad bytes replaced."""
        return streams.read(self._watcher, self._usable_task(), "output")

    def read_error(self) -> str:
        """Its standard error so far. With `join_files` that is the same file as the output."""
        return streams.read(self._watcher, self._usable_task(), "error")

    def tail(self, follow: bool = True) -> Iterator[str]:
        """The lines of its output from the first on; with `follow`, until the job has ended."""
        return streams.lines(self.tail_bytes(follow=follow))

    def tail_bytes(
        self, stream: Literal["output", "error"] = "output", *, follow: bool = True
    ) -> Iterator[bytes]:
        """Like `tail`, but for either stream, byte for byte, and in pieces as they are written."""
        if stream not in ("output", "error"):
            raise InvalidArgumentException(f"stream: expected 'output' or 'error', got {stream!r}")
        return streams.chunks(self._watcher, self._usable_task(), stream, follow)

    def get_steps(self) -> list[JobInfo]:
        """The steps that the scheduler lists for the job, whoever started them, under its own ids for them."""
        scheduler = self._watcher.scheduler
        if not isinstance(scheduler.backend, Allocations):
            raise UnsupportedOperationException(f"the {scheduler.name} backend cannot list steps")
        clusters.check(scheduler, self._task.ledger.session)
        reports = scheduler.backend.steps(target) if (target := self._target()) else []
        return [JobInfo(job_id=r.job_id, job_state=r.state, **info.reported_fields(r)) for r in reports]

    def _target(self) -> Target | None:
        """None if the scheduler never saw it."""
        task = self._usable_task()
        indices = None if task.native_index is None else (task.native_index,)
        return Target(task.part.handle, indices) if task.part.is_addressable else None

    def as_future(self) -> "Future[JobInfo]":
        """A future of the final `JobInfo`. Cancelling the future leaves the job alone."""
        return _future(self._watcher, self._usable_task())

    def __await__(self) -> Generator[Any, None, JobInfo]:
        """`await job` gives the final `JobInfo`."""
        import asyncio

        # Not `as_future`, whose checks read files: nothing here may block the event loop.
        return asyncio.wrap_future(_future(self._watcher, self._unreaped_task())).__await__()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self.job_id)

    def _identity(self) -> object:
        return self._task

    def __repr__(self) -> str:
        return f"<Job {self.job_id}>"


@public_call
def control_jobs(action: str, jobs: Iterable[Job]) -> bool:
    """Apply "hold", "release", "suspend", "resume" or "terminate" to any jobs, in as few commands as can be.

    Jobs whose state forbids it are skipped. Returns False if all were.
    """
    chosen = checked("action", functools.partial(values.member, Action), action)
    groups: dict[Watcher, list[Task]] = {}
    for job in checked("jobs", values.items, jobs):
        if not isinstance(job, Job):
            raise InvalidArgumentException(f"jobs: expected a Job, got {job!r}")
        groups.setdefault(job._watcher, []).append(job._usable_task())
    return sum(act(watcher, chosen, tasks) for watcher, tasks in groups.items()) > 0


def act(watcher: Watcher, action: Action, tasks: Sequence[Task]) -> bool:
    """Apply a control call to those tasks whose state allows it. False if there is none."""
    scheduler = watcher.scheduler
    if action not in scheduler.traits.actions:
        raise UnsupportedOperationException(f"the {scheduler.name} backend cannot {action.value} jobs")
    for ledger in {task.ledger for task in tasks}:
        clusters.check(scheduler, ledger.session)
    watcher.freshen(tasks)
    if not any(control.allows(action, task) for task in tasks):
        watcher.freshen(tasks, max_age=0)  # refuse only by the present state
    if allowed := [task for task in tasks if control.allows(action, task)]:
        _send(watcher, action, allowed)
    for task in tasks:
        if task.outcome is None and task.part.doubt:
            job_id = ids.job_id(task, scheduler.backend)
            raise InvalidStateException(f"cannot {action.value} the job {job_id}: {task.part.doubt}")
    return bool(allowed)


def _send(watcher: Watcher, action: Action, allowed: Sequence[Task]) -> None:
    scheduler = watcher.scheduler
    try:
        if action is Action.TERMINATE:
            control.cancel(scheduler, allowed, TerminationReason.CANCELLED)
        else:
            control.move(scheduler, action, allowed)
    finally:
        watcher.controlled(allowed)


@functools.cache
def _courier() -> Courier:
    return Courier("drmaa2py-futures")


def _future(watcher: Watcher, task: Task) -> "Future[JobInfo]":
    from concurrent.futures import Future, InvalidStateError

    future: Future[JobInfo] = Future()

    def resolve() -> None:
        try:
            if task.ledger.unusable:
                why = task.ledger.refusal or "the job's session has been destroyed"
                future.set_exception(InvalidSessionException(why))
            else:
                future.set_result(info.job_info(task, watcher.scheduler))
        except InvalidStateError:
            pass  # it was cancelled, or is resolved already
        except Drmaa2Exception as error:
            future.set_exception(error)

    def listener(_: Task) -> None:
        if task.outcome is not None or task.ledger.unusable:
            _courier().send(resolve)

    def let_go(_: "Future[JobInfo]") -> None:
        waiting.unlisten([task], listener)
        watcher.add_user([task.ledger], -1)
        if future.cancelled():
            future.set_running_or_notify_cancel()  # only this wakes `concurrent.futures.wait`

    waiting.listen([task], listener)
    watcher.add_user([task.ledger], 1)
    future.add_done_callback(let_go)
    if task.outcome is not None or task.ledger.unusable:
        resolve()
    return future
