"""Machines that are held for the caller's steps."""

import contextlib
import os
import threading
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from drmaa2py._allocations import resources
from drmaa2py._allocations.heartbeat import Heartbeat
from drmaa2py._allocations.step_scheduler import KILL_DELAY, StepScheduler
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
)
from drmaa2py._model.info import MachineInfo, SlotInfo
from drmaa2py._model.struct import checked
from drmaa2py._model.templates import JobTemplate, memory_per_machine
from drmaa2py._poll.poller import poller_for
from drmaa2py._poll.wait import Timeout
from drmaa2py._submit.validate import check_template
from drmaa2py.backend import Action, Allocations, Monitoring, Target

if TYPE_CHECKING:
    import pexpect
    from typing_extensions import Self


@public_calls
class Allocation:
    """A context manager that gives the machines back. Any thread of the process that made it may use it."""

    def __init__(
        self,
        job: Job,
        backend: Allocations,
        heartbeat: Heartbeat,
        defaults: Mapping[str, Any],
        timeout: Timeout,
    ) -> None:
        self._job, self._backend, self._heartbeat, self._defaults = job, backend, heartbeat, defaults
        self._scheduler, self._owner = job._scheduler, os.getpid()
        self._folder = job._entry.path
        self._steps: list[Step] = []
        self._terminals: list[pexpect.spawn[Any]] = []
        self._lock = threading.RLock()
        room = _granted(job, timeout)
        self._step_scheduler = StepScheduler(backend, job._entry, room, self._let_go)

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
        try:
            give_back(self._job)
        finally:
            self._let_go()
        with contextlib.suppress(TimeoutException):
            for step in self.get_steps():
                step.wait_terminated(3 * KILL_DELAY)

    def _let_go(self) -> None:
        self._heartbeat.stop()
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


def _granted(job: Job, timeout: Timeout) -> dict[str, resources.Size]:
    info = job.wait_started(timeout)
    if not (info.termination_reason or info.allocated_machines):
        poller_for(job._scheduler).update([job._entry], max_age=0)  # only its record has told of the start
        info = job.last_info
    if info.termination_reason or not info.allocated_machines:
        why = info.termination_reason.name if info.termination_reason else "the scheduler names no machines"
        details = f" ({info.annotation})" if info.annotation else ""
        raise InvalidStateException(f"the allocation {job.job_id} was not granted: {why}{details}")
    template = job._entry.template
    asked = (template.min_slots or 1) // (template.nodes or 1)
    slots = {each.machine_name or "": each.slots or asked for each in info.allocated_machines}
    backend = job._scheduler.backend
    if template.exclusive and len(slots) > 1 and isinstance(backend, Monitoring):
        slots |= _of_unlike_machines(backend.machines(list(slots)), info.slots, asked)
    memory, gpus = memory_per_machine(template) or 0, template.gpus or 0
    return {name: resources.Size(count, memory, gpus) for name, count in slots.items()}


def _of_unlike_machines(machines: Iterable[MachineInfo], granted: int | None, asked: int) -> dict[str, int]:
    """A scheduler may list only the sum. If the site keeps some slots back, only those asked for are certain."""
    sizes = {machine.name or "": machine.total_slots or 0 for machine in machines}
    if len({*sizes.values()}) < 2:
        return {}
    return sizes if sum(sizes.values()) == granted else dict.fromkeys(sizes, asked)


def give_back(job: Job) -> None:
    """End an allocation's job, and wait a bounded time for that."""
    if job._entry.status.finished:
        return
    try:
        with contextlib.suppress(InvalidStateException):  # it has just ended
            job.terminate()
        job.get_state()
    except InvalidSessionException:  # the session was destroyed, which leaves its jobs running
        job._scheduler.backend.control(Action.TERMINATE, [Target(job._entry.native.handle)])
