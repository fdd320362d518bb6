"""Machines that are held for the caller's steps."""

import contextlib
import os
import threading
import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from drmaa2py._allocations import grant, resources
from drmaa2py._allocations.heartbeat import Heartbeat, for_holder
from drmaa2py._allocations.resources import KILL_DELAY
from drmaa2py._allocations.runners import Runners
from drmaa2py._allocations.step_scheduler import StepScheduler
from drmaa2py._api.job import Job
from drmaa2py._api.public_errors import public_calls
from drmaa2py._api.step import Step, check_owner
from drmaa2py._model import values
from drmaa2py._model.errors import (
    Drmaa2Exception,
    InvalidArgumentException,
    InvalidSessionException,
    InvalidStateException,
    TimeoutException,
    UnsupportedOperationException,
)
from drmaa2py._model.info import SlotInfo
from drmaa2py._model.struct import checked
from drmaa2py._model.templates import JobTemplate
from drmaa2py._poll import wait
from drmaa2py._poll.wait import Timeout
from drmaa2py._submit.call import Call, check_template
from drmaa2py._submit.validate import Planner
from drmaa2py.backend import Action, Allocations, Target

if TYPE_CHECKING:
    import pexpect
    from typing_extensions import Self

    from drmaa2py._api.job_session import JobSession


@public_calls
class Allocation:
    """A context manager that gives the machines back. Any thread of the process that made it may use it."""

    def __init__(self, job: Job, heartbeat: Heartbeat, defaults: Mapping[str, Any], timeout: Timeout) -> None:
        self._job, self._heartbeat, self._defaults = job, heartbeat, defaults
        self._scheduler, self._owner = job._scheduler, os.getpid()
        self._folder = job._entry.path
        self._steps: list[Step] = []
        self._terminals: list[pexpect.spawn[Any]] = []
        self._lock = threading.RLock()
        backend = self._scheduler.backend
        self._backend = backend if isinstance(backend, Allocations) else Runners(job._entry)
        room = grant.room(job._entry, self._backend, timeout)
        self._step_scheduler = StepScheduler(self._backend, job._entry, room, self._when_over)

    @property
    def job(self) -> Job:
        """The session's job that holds the machines. Reaping it removes the steps' files too."""
        return self._job

    @property
    def machines(self) -> list[SlotInfo]:
        """The machines that were granted, with their slots."""
        return [
            SlotInfo(machine_name=name, slots=size.min_slots)
            for name, size in self._step_scheduler.room.items()
        ]

    def run(
        self, template: JobTemplate, machines: Iterable[str | SlotInfo] | str | SlotInfo | None = None
    ) -> Step:
        """Start a step as soon as there is room, and return at once.

        It runs one copy on each of `machines`, ranked in that order, or else on any `template.nodes` of them.
        """
        self._check()
        check_template(template)
        need = resources.need_of(template, machines, self._step_scheduler.room)
        planned = resources.plan(self._scheduler, self._defaults, template, need)
        with self._lock:
            if (run := self._step_scheduler.add(planned, need)) is None:
                raise self._over()
            self._steps.append(step := Step(self._step_scheduler, run))
        return step

    def get_steps(self) -> list[Step]:
        """All that `run` has returned, in that order."""
        return list(self._steps)

    def spawn(self, argv: Iterable[values.Word], **options: Any) -> "pexpect.spawn[Any]":
        """Run a command on a terminal on the first machine. It takes no slot. `options` go to `pexpect.spawn`."""
        self._check()
        if isinstance(self._backend, Runners):
            raise UnsupportedOperationException(
                f"the {self._scheduler.name} backend cannot open a terminal inside a job; use run"
            )
        if not (words := checked("argv", values.words, argv)):
            raise InvalidArgumentException("argv: name a command")
        machine = next(iter(self._step_scheduler.room))
        command, variables = self._backend.terminal(self._job._entry.native.handle, machine, words)
        options["env"] = variables | (options.get("env") or {})
        child = self._scheduler.host.spawn(command, self._folder, options)
        self._terminals.append(child)
        return child

    def terminate(self) -> None:
        """End the steps and give the machines back. It does nothing more once the allocation has ended."""
        check_owner(self._owner)
        self._step_scheduler.release()
        with contextlib.ExitStack() as finally_:
            finally_.callback(self._let_go)
            finally_.callback(_give_back, self._job)
            if isinstance(self._backend, Runners):  # its scheduler may leave them no time to save their work
                self._await_steps(KILL_DELAY + 1)
        self._await_steps(3 * KILL_DELAY)

    def _await_steps(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        with contextlib.suppress(TimeoutException):
            for step in self.get_steps():
                step.wait_terminated(max(deadline - time.monotonic(), 0))

    def _when_over(self) -> None:
        if self._job._entry.table.destroyed:  # without the job folder, nothing else could end its steps
            with contextlib.suppress(Drmaa2Exception):
                _give_back(self._job)
        self._let_go()

    def _let_go(self) -> None:
        self._heartbeat.stop()
        if isinstance(self._backend, Runners):
            self._backend.close()
        with self._lock:
            while self._terminals:
                with contextlib.suppress(Exception):  # its user may be closing it too
                    self._terminals.pop().terminate(force=True)

    def _check(self) -> None:
        check_owner(self._owner)
        if self._step_scheduler.is_over():
            raise self._over()

    def _over(self) -> InvalidStateException:
        return InvalidStateException(f"the allocation {self._job.job_id} has been released or has ended")

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._owner == os.getpid():  # a forked child leaves it to its parent
            with contextlib.suppress(*([Drmaa2Exception] if kind else [])):
                self.terminate()

    def __repr__(self) -> str:
        return f"<Allocation {self._job.job_id} on {', '.join(self._step_scheduler.room)}>"


def allocate(session: "JobSession", template: JobTemplate, timeout: Timeout) -> Allocation:
    scheduler = session._scheduler
    if "allocate" not in scheduler.features:
        raise UnsupportedOperationException(
            f"the {scheduler.name} backend cannot allocate here, since its jobs do not share the job folder"
        )
    check_template(template)
    wait.seconds(timeout)  # so that a bad one submits nothing
    heartbeat = Heartbeat(scheduler, session._table.job_folder)
    categories = {name: for_holder(fields) for name, fields in session._categories.items()}
    planner = Planner(scheduler, for_holder(session._defaults), categories)
    (found,) = session._submit(Call([heartbeat.holder(template)], [None]), planner)
    job = Job(entry=found.jobs()[0])
    try:
        heartbeat.start()
        return Allocation(job, heartbeat, session._defaults, timeout)
    except BaseException:
        heartbeat.stop()
        with contextlib.suppress(Drmaa2Exception):
            _give_back(job)
        raise


def _give_back(job: Job) -> None:
    """End an allocation's job, and wait a bounded time for that."""
    if job._entry.status.finished:
        return
    try:
        with contextlib.suppress(InvalidStateException):  # it has just ended
            job.terminate()
        job.get_state()
    except InvalidSessionException:  # the session was destroyed, which leaves its jobs running
        job._scheduler.backend.control(Action.TERMINATE, [Target(job._entry.native.handle)])
