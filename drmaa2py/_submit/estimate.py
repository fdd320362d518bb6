"""When a job would start, or why it would not. Nothing is stored or submitted."""

import contextlib
from collections.abc import Sequence
from datetime import datetime, timezone

from drmaa2py._jobs.ids import default_name, reduced_name
from drmaa2py._jobs.rows import tag
from drmaa2py._model.errors import (
    DeniedByDrmsException,
    Drmaa2Exception,
    DrmCommunicationException,
    InvalidArgumentException,
    TryLaterException,
    suggest,
)
from drmaa2py._model.info import MachineInfo, QueueInfo
from drmaa2py._model.templates import JobTemplate, time_limit
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store.journal import new_token
from drmaa2py._submit.call import check_template
from drmaa2py._submit.validate import Planner, inherited_environment
from drmaa2py.backend import Estimates, Monitoring, Request, suitable_machines
from drmaa2py.backend._machines import PLAIN_NAME


def estimate_start(scheduler: Scheduler, planner: Planner, template: JobTemplate) -> datetime | None:
    """A time from the scheduler is believed. Without one, its machines show whether the job has a chance."""
    check_template(template)
    template = planner.plan(template.replace(remote_command=template.remote_command or "true")).template
    request = _request(scheduler, template)
    try:
        start = _ask(scheduler, request)
    except InvalidArgumentException as refusal:
        raise _explained(scheduler, request, refusal) from None
    if start is None and (error := _check_resources(scheduler, request)):
        raise error
    now = datetime.now(timezone.utc)
    earliest = max(now, template.start_time or now)
    if template.deadline_time and template.deadline_time <= earliest:
        raise InvalidArgumentException("deadline_time: it has passed")
    if template.submit_as_hold or template.after_success or template.after_failure or template.after_any:
        return None
    return start and max(start, earliest)


def is_possible(scheduler: Scheduler, template: JobTemplate) -> bool:
    """False if the scheduler would refuse it as something that can never be met."""
    try:
        _ask(scheduler, _request(scheduler, template))
    except (InvalidArgumentException, DeniedByDrmsException):
        return False
    return True


def _request(scheduler: Scheduler, template: JobTemplate) -> Request:
    """The job as the scheduler would see it, less its hold and its prerequisites."""
    carried = scheduler.traits.carries_environment
    return Request(
        template=template,
        script=f"#!{scheduler.shell}\nexit 0\n",
        name=reduced_name(default_name(template)),
        tag=tag(new_token(), 0, 1),
        environment=inherited_environment(scheduler, template) if carried else {},
        notes="/dev/null",
        time_limit=time_limit(template),
        native_options=(template.native_options or {}).get(scheduler.name, ()),
    )


def _ask(scheduler: Scheduler, request: Request) -> datetime | None:
    if isinstance(scheduler.backend, Estimates):
        return scheduler.backend.estimate(request)
    scheduler.backend.command(request)  # it raises for what is known to be unmeetable
    return None


def _explained(scheduler: Scheduler, request: Request, refusal: Drmaa2Exception) -> Drmaa2Exception:
    """Slurm has the same words for a job that is too big and for one whose machines are drained."""
    with contextlib.suppress(DrmCommunicationException):
        if refusal.command and (error := _check_resources(scheduler, request)):
            error.args = (f"{error} [{' '.join((refusal.output or '').split())}]",)
            error.command, error.output = refusal.command, refusal.output
            return error
    return refusal


def _check_resources(scheduler: Scheduler, request: Request) -> Drmaa2Exception | None:
    if scheduler.traits.elastic or not isinstance(backend := scheduler.backend, Monitoring):
        return None
    # Native options may replace any of the template's needs.
    template = JobTemplate() if request.native_options else request.template
    try:
        return resource_error(template, backend.queues(None), backend.machines(None))
    except DeniedByDrmsException:  # the site hides its queues or machines
        return None


def resource_error(
    template: JobTemplate, queues: Sequence[QueueInfo], machines: Sequence[MachineInfo]
) -> Drmaa2Exception | None:
    """Why no healthy machine fits, if that is certain.

    A queue's limits do not count, since a site may lift them, nor does the default queue, since it may
    route a job elsewhere. A reservation may have a queue of its own, and machines that are closed to others.
    """
    name = None if template.reservation_id else template.queue_name
    queue = next((queue for queue in queues if queue.name == name), None)
    if name and queues and not queue and PLAIN_NAME.fullmatch(name):
        hint = suggest(name, [queue.name for queue in queues if queue.name])
        return InvalidArgumentException(f"queue_name: there is no queue {name!r}{hint}")
    members = set(queue.machines or ()) if queue else set()
    usable = [machine for machine in machines if machine.name in members] or machines
    try:
        fitting = suitable_machines(_certain_needs(template, queues, machines), usable) if usable else []
    except InvalidArgumentException as error:
        return InvalidArgumentException(f"{error} (in the queue {name!r})") if members else error
    return _out_of_service(template, queue, fitting)


def _out_of_service(
    template: JobTemplate, queue: QueueInfo | None, fitting: Sequence[MachineInfo]
) -> TryLaterException | None:
    down = [machine for machine in fitting if machine.available is False]
    if down and len(fitting) - len(down) < (template.nodes or 1) and not template.reservation_id:
        states = ", ".join(
            f"{each.name} ({each.reason or each.state or 'no reason given'})" for each in down[:3]
        )
        more = f" and {len(down) - 3} more" if len(down) > 3 else ""
        return TryLaterException(f"no healthy machine fits; out of service: {states}{more}")
    if queue and queue.available is False:
        return TryLaterException(f"queue_name: the queue {queue.name!r} is closed")
    return None


def _certain_needs(
    template: JobTemplate, queues: Sequence[QueueInfo], machines: Sequence[MachineInfo]
) -> JobTemplate:
    """A feature that no machine lists may be the whole cluster's, and a queue may overcommit memory."""
    listed = {feature for machine in machines for feature in machine.features or ()}
    largest = max(machine.phys_memory or 0 for machine in machines)
    overcommits = any((queue.max_memory or 0) > largest for queue in queues)
    return template.replace(
        features=[feature for feature in template.features or () if feature in listed],
        min_phys_memory=None if overcommits else template.min_phys_memory,
    )
