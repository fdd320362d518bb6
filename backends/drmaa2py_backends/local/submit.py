"""Turning a request into the spec that the supervisor runs."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from drmaa2py.backend import InvalidArgumentException, JobTemplate, Target, suggest

from .environment import ALL_DEVICES, CALLERS_DEVICES, DEVICES

if TYPE_CHECKING:
    from drmaa2py.backend import Request

QUEUE = "local"
FIELDS = frozenset(
    {
        *("submit_as_hold", "start_time", "priority", "queue_name", "reservation_id"),
        *("min_slots", "max_slots", "min_phys_memory", "nodes", "gpus", "gpu_type", "exclusive"),
        *("memory_per_slot", "disk", "candidate_machines", "excluded_machines"),
    }
)


def build_argv(request: Request) -> list[str]:
    if request.direct:
        return list(request.direct.argv)
    shebang = request.script.partition("\n")[0].removeprefix("#!")
    return [*shebang.split(None, 1), "-c", request.script, "drmaa2py"]


def build_spec(request: Request) -> dict[str, Any]:
    """What is unset is left out."""
    template, direct, indices = request.template, request.direct, request.indices
    spec = {
        "tag": request.tag,
        "name": request.name,
        "notes": request.notes,
        "argv": build_argv(request),
        "slots": template.min_slots or 1,
        "max_slots": template.max_slots,
        "exclusive": template.exclusive,
        "memory": template.min_phys_memory,
        "priority": template.priority,
        "reservation": template.reservation_id,
        "start": template.start_time and template.start_time.timestamp(),
        "deadline": template.deadline_time and max(template.deadline_time.timestamp(), 1.0),
        "limit": request.time_limit,
        "hold": request.hold,
        "indices": isinstance(indices, range) and (indices[0], indices[-1] + 1, indices.step),
        "listed": not isinstance(indices, range) and indices,
        "retry": _retry(template),
        "max_parallel": request.max_parallel,
        "after": [(kind, _prerequisite(target)) for kind, target in prerequisites(request)],
        "variables": _own_variables(request),
        "direct": direct
        and {
            "directory": direct.directory,
            "stdin": direct.stdin,
            "stdout": direct.stdout,
            "stderr": direct.stderr,
            "claim": direct.claim,
            "sizes": direct.sizes,
        },
    }
    if template.memory_per_slot:  # More slots would need more memory than the job waits for.
        memory = template.memory_per_slot * (template.min_slots or 1)
        spec.update(memory=memory, memory_field="memory_per_slot", max_slots=None)
    return {name: value for name, value in spec.items() if value}


def _retry(template: JobTemplate) -> dict[str, Any] | None:
    """`memory` and `limit` are each a factor and a maximum."""
    if not (retry := template.retry):
        return None
    return {
        "attempts": retry.attempts,
        "on": [reason.name for reason in retry.on],
        "on_exit": retry.on_exit,
        "memory": (retry.memory_factor, retry.max_memory),
        "limit": (retry.time_factor, retry.max_time and math.ceil(retry.max_time.total_seconds())),
    }


def needs_revision(spec: dict[str, Any]) -> bool:
    """Whether a supervisor of release 0.1.0 would misread it."""
    return "retry" in spec or "listed" in spec or ("indices" in spec and not spec["indices"][0])


def prerequisites(request: Request) -> list[tuple[str, Target]]:
    kinds = {"any": request.after_any, "success": request.after_success, "failure": request.after_failure}
    return [(kind, target) for kind, targets in kinds.items() for target in targets]


def _prerequisite(target: Target) -> dict[str, Any]:
    handle = target.handle
    size = len(handle.indices) if handle.indices else 1
    return {"id": handle.job_id, "indices": target.indices, "notes": handle.notes, "size": size}


def _own_variables(request: Request) -> dict[str, str]:
    """They travel apart from the inherited ones, which then stay the same through a sweep."""
    if not request.direct or not request.template.job_environment:
        return {}
    names = request.template.job_environment.keys() & request.environment.keys()
    return {name: request.environment[name] for name in names}


def inherited_variables(request: Request) -> dict[str, str]:
    environment = dict(request.environment)
    for name in _own_variables(request):
        del environment[name]
    return environment


def gpu_variables(count: int, callers_devices: str | None) -> dict[str, str]:
    """For a job that sets `gpus`. The supervisor adds the devices that it grants."""
    variables = {CALLERS_DEVICES: ALL_DEVICES if callers_devices is None else callers_devices}
    if not count:
        variables[DEVICES] = ""
    elif callers_devices is None:  # Left alone, CUDA numbers the fastest first, unlike nvidia-smi.
        variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    return variables


def check_placement(template: JobTemplate, machine: str) -> None:
    check_queue(template.queue_name)
    check_candidates(template.candidate_machines, machine)
    if (template.nodes or 1) > 1:
        raise InvalidArgumentException(f"nodes: {template.nodes} wanted, but the local pool is one machine")
    if template.excluded_machines and _includes(template.excluded_machines, machine):
        raise InvalidArgumentException(f"excluded_machines: {machine} is the local pool's only machine")


def check_disk(wanted: int, folder: str) -> None:
    """Scratch space is not booked, so it must be free now."""
    try:
        space = os.statvfs(folder)
    except OSError as error:
        raise InvalidArgumentException(f"disk: cannot measure {folder}: {error.strerror}") from None
    if wanted > (free := space.f_bavail * space.f_frsize // 1024):
        raise InvalidArgumentException(f"disk: {wanted} KiB are more than the {free} KiB free in {folder}")


def check_queue(name: str | None) -> None:
    if name not in (None, QUEUE):
        raise InvalidArgumentException(f"queue_name: there is no queue {name!r}{suggest(name, [QUEUE])}")


def check_candidates(names: Sequence[str] | None, machine: str) -> None:
    if names and not _includes(names, machine):
        raise InvalidArgumentException(
            f"candidate_machines: the local pool's only machine is {machine}, not {', '.join(names)}"
        )


def _includes(names: Sequence[str], machine: str) -> bool:
    own = {"localhost", machine.lower(), machine.lower().partition(".")[0]}
    return any(name.lower() in own for name in names)
