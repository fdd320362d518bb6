"""Waiting until an allocation can take steps, and learning what it has on each machine."""

import contextlib
import math
import time
from collections.abc import Iterable

from drmaa2py._allocations.resources import Size
from drmaa2py._allocations.runners import Runners
from drmaa2py._backoff import LongWait, attempts
from drmaa2py._jobs.info import job_info
from drmaa2py._jobs.rows import JobEntry
from drmaa2py._model.errors import HostUnreachable, InvalidStateException, TimeoutException
from drmaa2py._model.info import JobInfo, MachineInfo
from drmaa2py._model.templates import memory_per_machine
from drmaa2py._poll import wait
from drmaa2py._poll.poller import poller_for
from drmaa2py.backend import Allocations, Monitoring


def room(job: JobEntry, backend: Allocations | Runners, timeout: wait.Timeout) -> dict[str, Size]:
    """By machine, the job's own first."""
    info, template = _started(job, backend, timeout), job.template
    machines = info.allocated_machines or []
    if isinstance(backend, Runners) and not info.termination_reason:
        machines = backend.machines(machines)
    if info.termination_reason or not machines:
        why = info.termination_reason.name if info.termination_reason else "the scheduler names no machines"
        details = f" ({info.annotation})" if info.annotation else ""
        raise InvalidStateException(f"the allocation {job.job_id} was not granted: {why}{details}")
    asked = (template.min_slots or 1) // max(template.nodes or 1, len(machines)) or 1
    slots = {each.machine_name or "": each.slots or asked for each in machines}
    if template.exclusive and len(slots) > 1 and isinstance(backend, Monitoring):
        slots |= _of_unlike_machines(backend.machines(list(slots)), info.slots, asked)
    memory, gpus = memory_per_machine(template) or 0, template.gpus or 0
    sizes = {name: Size(count, memory, gpus) for name, count in slots.items()}
    if isinstance(backend, Runners):
        backend.begin(sizes)
    return sizes


def _started(job: JobEntry, backend: Allocations | Runners, timeout: wait.Timeout) -> JobInfo:
    limit, began, poller = wait.seconds(timeout), time.monotonic(), poller_for(job.table.scheduler)
    wait.for_any([job], wait.started, timeout)
    if isinstance(backend, Runners):
        with poller.using([job]):
            _await_runners(job, backend, math.inf if limit is None else began + limit - time.monotonic())
    if not (job.status.finished or job_info(job).allocated_machines):
        poller.update([job], max_age=0)  # only its record has told of the start
    return job_info(job)


def _await_runners(job: JobEntry, runners: Runners, seconds: float) -> None:
    long_wait = LongWait(30)
    for _ in attempts(0.02, 0.25, timeout=seconds):
        job.table.check()
        long_wait.note(f"the allocation {job.job_id} to begin on all its machines")
        with contextlib.suppress(HostUnreachable):
            if job.status.finished or runners.are_ready():
                return
    raise TimeoutException(
        f"the allocation {job.job_id} has started, but does not yet run on all its machines"
    )


def _of_unlike_machines(machines: Iterable[MachineInfo], granted: int | None, asked: int) -> dict[str, int]:
    """A scheduler may list only the sum. If the site keeps some slots back, only those asked for are certain."""
    sizes = {machine.name or "": machine.total_slots or 0 for machine in machines}
    if len({*sizes.values()}) < 2:
        return {}
    return sizes if sum(sizes.values()) == granted else dict.fromkeys(sizes, asked)
