"""What a step needs, and whether the allocation has it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from drmaa2py._model import values
from drmaa2py._model.errors import InvalidArgumentException, UnsupportedAttributeException, suggest
from drmaa2py._model.info import SlotInfo
from drmaa2py._model.struct import checked, set_fields
from drmaa2py._model.templates import JobTemplate
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._submit.validate import Planner

KILL_DELAY = 10.0
"""The seconds between the SIGTERM and the SIGKILL that end a step."""
COMMAND_FIELDS = frozenset(
    {
        *("remote_command", "args", "job_environment", "clean_environment", "setup", "working_directory"),
        *("input_path", "output_path", "error_path", "join_files", "container"),
        *("stage_in_files", "stage_out_files", "warning_time", "warning_signal", "secret_environment"),
    }
)
"""They concern a command, and not the machines."""
_SCRIPT_FIELDS = COMMAND_FIELDS | {"job_name", "resource_limits", "time_limit", "deadline_time"}
_SIZE_FIELDS = frozenset({"min_slots", "min_phys_memory", "gpus", "nodes", "launch"})


class Size(NamedTuple):
    """On one machine. The names are those of the template's fields."""

    min_slots: int
    min_phys_memory: int
    gpus: int

    def holds(self, other: "Size") -> bool:
        return all(mine >= theirs for mine, theirs in zip(self, other, strict=True))

    def less(self, other: "Size") -> "Size":
        return Size(*(mine - theirs for mine, theirs in zip(self, other, strict=True)))


class Need(NamedTuple):
    """`count` of the candidates, with `size` free on each."""

    candidates: Sequence[str]
    count: int  # type: ignore[assignment]
    size: Size


def need_of(template: JobTemplate, machines: object, room: Mapping[str, Size]) -> Need:
    """Raises unless the step would fit the empty allocation."""
    named = None if machines is None else _machine_names(machines, room)
    count = len(named) if named else template.nodes or 1
    if count != (template.nodes or count):
        raise InvalidArgumentException(f"nodes: {template.nodes} wanted, but machines names {count}")
    if count > len(room):
        raise InvalidArgumentException(f"nodes: {count} wanted, but the allocation has {len(room)}")
    _check_fields(template, count)
    slots, uneven = divmod(template.min_slots or count, count)
    if uneven:
        raise InvalidArgumentException(f"min_slots: must be a multiple of the step's {count} machines")
    size, candidates = Size(slots, template.min_phys_memory or 0, template.gpus or 0), named or list(room)
    for at, field in enumerate(Size._fields):
        if (offered := sorted(room[name][at] for name in candidates)[-count]) < size[at]:
            raise InvalidArgumentException(
                f"{field}: the step needs {size[at]} on a machine, and the allocation has {offered}"
            )
    return Need(candidates, count, size)


def _check_fields(template: JobTemplate, count: int) -> None:
    for name in sorted(set_fields(template).keys() - _SCRIPT_FIELDS - _SIZE_FIELDS):
        if getattr(template, name):
            raise UnsupportedAttributeException(f"{name}: a step cannot honour it")
    if template.launch == "mpi" or (template.launch == "once" and count > 1):
        raise UnsupportedAttributeException("launch: a step runs one copy on each of its machines")
    for name in ("stage_in_files", "stage_out_files"):
        if count > 1 and getattr(template, name):
            raise UnsupportedAttributeException(f"{name}: only a step on one machine can honour it")


def _machine_names(machines: Any, room: Mapping[str, Size]) -> list[str]:
    listed = (
        [machines] if isinstance(machines, str | SlotInfo) else checked("machines", values.items, machines)
    )
    names: list[str] = checked(
        "machines", values.names, [getattr(each, "machine_name", each) for each in listed]
    )
    if not names or len(set(names)) < len(listed):
        raise InvalidArgumentException("machines: name at least one, and each only once")
    for name in names:
        if name not in room:
            raise InvalidArgumentException(
                f"machines: {name!r} is not in the allocation{suggest(name, room)}"
            )
    return names


def plan(scheduler: Scheduler, defaults: Mapping[str, Any], template: JobTemplate, need: Need) -> JobTemplate:
    """What one copy runs. Of the site's defaults, those that concern a command apply."""
    own = template.replace(**dict.fromkeys(_SIZE_FIELDS))
    planner = Planner(scheduler, {name: defaults[name] for name in COMMAND_FIELDS & defaults.keys()}, {})
    return planner.plan(own).template.replace(min_slots=need.size.min_slots, gpus=need.size.gpus or None)
