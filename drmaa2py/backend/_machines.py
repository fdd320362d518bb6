"""Which machines could hold a job. Several schedulers accept a job that fits on none, and keep it for ever."""

import math
import re
import time
from collections.abc import Callable, Iterator, Sequence

from drmaa2py._model.errors import (
    DeniedByDrmsException,
    DrmCommunicationException,
    InvalidArgumentException,
    suggest,
)
from drmaa2py._model.info import MachineInfo
from drmaa2py._model.templates import JobTemplate

PLAIN_NAME = re.compile(r"[\w.-]+")
"""Anything else may be a list, a pattern or a group, which only the scheduler can resolve."""

_Test = Callable[[MachineInfo], bool]
_AFTER_A_FAILURE = 60  # seconds in which a site that hides its machines is not asked again
_NEEDS = ("min_phys_memory", "gpus", "gpu_type", "features", "candidate_machines", "excluded_machines")


class ResourceCheck:
    """Remembers each queue's machines, so that jobs that fit cost no command after the first."""

    def __init__(self, machines_for: Callable[[str | None], list[MachineInfo]]) -> None:
        self._machines_for = machines_for
        self._known: dict[str | None, list[MachineInfo]] = {}
        self._last_fit: object = None
        self._skipped_until = -math.inf

    def problem(self, template: JobTemplate, queue: str | None) -> str | None:
        """Why no machine could hold the job. Only a fresh list says so, and a check that cannot be made is skipped."""
        needs = [getattr(template, field) for field in _NEEDS]
        question = (queue, template.min_slots, template.nodes, needs)
        # Listing is slow at a large site, and a sweep asks the same of thousands of machines for each job.
        if question == self._last_fit or not (any(needs) or (template.min_slots or template.nodes or 1) > 1):
            return None
        if queue not in self._known or _problem(template, self._known[queue]):
            if time.monotonic() < self._skipped_until:
                return None
            try:
                self._known[queue] = self._machines_for(queue)
            except (DeniedByDrmsException, DrmCommunicationException):
                self._skipped_until = time.monotonic() + _AFTER_A_FAILURE
                return None
            if problem := _problem(template, self._known[queue]):
                return f"{problem} (in the queue {queue!r})" if queue else problem
        self._last_fit = question
        return None


def _problem(template: JobTemplate, machines: Sequence[MachineInfo]) -> str | None:
    try:
        if machines:
            suitable_machines(template, machines)
    except InvalidArgumentException as error:
        return str(error)
    return None


def slots_per_machine(template: JobTemplate) -> int:
    """The least that the job needs on each of its machines."""
    return math.ceil((template.min_slots or 1) / (template.nodes or 1))


def suitable_machines(template: JobTemplate, machines: Sequence[MachineInfo]) -> list[MachineInfo]:
    """Those that could hold the job if they were idle and healthy. What is unknown counts in its favour.

    If they are too few, it raises `InvalidArgumentException` and names the field at fault.
    """
    wanted, left = template.nodes or 1, list(machines)
    if len(left) < wanted:
        raise InvalidArgumentException(f"nodes: the job needs {wanted}, and may use {len(left)}")
    for field, need, meets in _needs(template, machines):
        among = "" if len(left) == len(machines) else " that would otherwise do"
        if len(left := list(filter(meets, left))) < wanted:
            few = f"fewer than {wanted} machines{among} have" if wanted > 1 else f"no machine{among} has"
            raise InvalidArgumentException(f"{field}: {few} {need}")
    return left


def _needs(template: JobTemplate, machines: Sequence[MachineInfo]) -> Iterator[tuple[str, str, _Test]]:
    """Each field, with what it asks of a machine in words and as a test."""
    candidates = set(template.candidate_machines or ())
    # An unknown name may be a group, or another name for a machine.
    if candidates and candidates <= {machine.name for machine in machines}:
        yield "candidate_machines", "such a name", lambda m: m.name in candidates
    if excluded := set(template.excluded_machines or ()):
        yield "excluded_machines", "another name", lambda m: m.name not in excluded
    slots = slots_per_machine(template)
    yield "min_slots", f"{slots} slots", lambda m: (m.total_slots or slots) >= slots  # 0 if it never reported
    if memory := template.min_phys_memory:
        need = f"{math.ceil(memory / 1024)} MiB"
        yield "min_phys_memory", need, lambda m: (m.phys_memory or memory) >= memory
    if gpus := template.gpus:
        yield "gpus", f"{gpus} GPU{'s' * (gpus > 1)}", _has_gpus(gpus, lambda kind: True)
        if wanted := template.gpu_type:
            yield "gpu_type", f"{gpus} of {wanted!r}", _has_gpus(gpus, _is_meant_by(wanted, machines))
    for feature in template.features or ():
        known = {name for machine in machines for name in machine.features or ()}
        hint = "" if feature in known else suggest(feature, known)
        yield "features", f"{feature!r}{hint}", _has_feature(feature)


def _has_gpus(count: int, will_do: Callable[[str], bool]) -> _Test:
    return lambda m: m.gpus is None or sum(not gpu.type or will_do(gpu.type) for gpu in m.gpus) >= count


def _is_meant_by(wanted: str, machines: Sequence[MachineInfo]) -> Callable[[str], bool]:
    """Failing an exact match, a scheduler may take part of a type's name, a suffix after it, or a pattern."""
    if any(wanted in (gpu.type or "").split(",") for machine in machines for gpu in machine.gpus or ()):
        return lambda kind: wanted in kind.split(",")
    word = wanted.lower() if PLAIN_NAME.fullmatch(wanted) else ""
    return lambda kind: word in kind.lower() or kind.lower() in word


def _has_feature(feature: str) -> _Test:
    return lambda m: m.features is None or feature in m.features
