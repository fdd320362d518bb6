"""The standard's way to learn about fields, above all those that it does not define."""

import re

from drmaa2py._model.errors import InvalidArgumentException, suggest
from drmaa2py._model.info import JobInfo, MachineInfo, QueueInfo
from drmaa2py._model.struct import Struct
from drmaa2py._model.templates import JobTemplate


def _fields_after(kind: type[Struct], last_standard: str) -> list[str]:
    names = list(kind._fields)
    return names[names.index(last_standard) + 1 :]


job_template_impl_spec: list[str] = _fields_after(JobTemplate, "accounting_id")
"""The fields of `JobTemplate` that the standard lacks."""
job_info_impl_spec: list[str] = _fields_after(JobInfo, "finish_time")
"""The fields of `JobInfo` that the standard lacks."""
queue_info_impl_spec: list[str] = _fields_after(QueueInfo, "name")
"""The fields of `QueueInfo` that the standard lacks."""
machine_info_impl_spec: list[str] = _fields_after(MachineInfo, "machine_arch")
"""The fields of `MachineInfo` that the standard lacks."""
reservation_template_impl_spec: list[str] = []
"""The fields of `ReservationTemplate` that the standard lacks."""
reservation_info_impl_spec: list[str] = []
"""The fields of `ReservationInfo` that the standard lacks."""
notification_impl_spec: list[str] = ["job"]
"""The fields of `Notification` that the standard lacks."""


def describe_attribute(instance: Struct | type[Struct], name: str) -> str:
    """What a field of a struct means."""
    kind = instance if isinstance(instance, type) else type(instance)
    if not issubclass(kind, Struct):
        raise InvalidArgumentException(f"instance: expected a struct, got {instance!r}")
    if name not in kind._fields:
        raise InvalidArgumentException(
            f"{kind.__name__} has no field {name!r}{suggest(str(name), kind._fields)}"
        )
    import inspect

    # An entry of the docstring's Attributes section goes on in lines that are indented further.
    entry = re.search(rf"^    {name}: (.+(?:\n {{5,}}.+)*)", inspect.getdoc(kind) or "", re.MULTILINE)
    return " ".join(entry[1].split()) if entry else f"The field {name} of {kind.__name__}."
