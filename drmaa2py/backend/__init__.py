"""The plugin interface: all that a backend needs, and all that the built-in ones import.

A plugin subclasses `CommandBackend` or `Backend`, and names the class in the entry-point group `drmaa2py.backends`.
"""

import importlib
import typing

from drmaa2py._backoff import LongWait
from drmaa2py._forks import cached
from drmaa2py._model.constants import WORKING_DIR
from drmaa2py._model.enums import CpuArchitecture, JobState, OperatingSystem, TerminationReason
from drmaa2py._model.errors import (
    DeniedByDrmsException,
    Drmaa2Exception,
    DrmCommunicationException,
    ImplementationSpecificException,
    InvalidArgumentException,
    InvalidStateException,
    OutcomeUnknown,
    OutOfResourceException,
    TryLaterException,
    UnsupportedOperationException,
    suggest,
)
from drmaa2py._model.info import Gpu, JobInfo, MachineInfo, QueueInfo, ReservationInfo, SlotInfo, Version
from drmaa2py._model.templates import JobTemplate
from drmaa2py.backend._host import Claim, Command, ErrorTable, Host, Process, Result
from drmaa2py.backend._interface import (
    SCHEDULER_FIELDS,
    Backend,
    Copying,
    Dependencies,
    Estimates,
    History,
    Maintenance,
    Monitoring,
    Site,
    Streaming,
    Traits,
    Unblocking,
)
from drmaa2py.backend._messages import Action, CapReached, Handle, Report, Target, UserCapReached
from drmaa2py.backend._script import Launcher, ShellWords
from drmaa2py.backend._text import (
    MONTHS,
    LogName,
    batches,
    filled,
    find_tag,
    format_range,
    format_time,
    parse_clock,
    parse_count,
    parse_ctime,
    parse_epoch,
    parse_processor,
    parse_ranges,
    parse_rows,
    parse_size,
    parse_system,
    parse_version,
    runs,
    signal_name,
    sum_slots,
    without,
)

# A process that only opens a session needs few of these, so each module loads when one of its names is first used.
_LATE = {
    "_allocations": "Allocations StartedStep StepRequest",
    "_client": "Cache Client Variables error_table explained",
    "_command": "CommandBackend",
    "_directives": "Dialect Directive Given Rule Startup assigned clock_time memory_size prerequisites"
    " quoted_words sets touch_time whole_number yes_or_no",
    "_duplicates": "HeldDuplicates",
    "_ids": "JobIds",
    "_machines": "ResourceCheck slots_per_machine suitable_machines",
    "_options": "NativeOptions Option OptionFor flag group_options merge_options not_an_option"
    " plain_word words_of",
    "_requests": "Direct Request Transfer",
    "_reservations": "Booking Reservations",
}
if typing.TYPE_CHECKING:
    from drmaa2py.backend._allocations import Allocations, StartedStep, StepRequest
    from drmaa2py.backend._client import Cache, Client, Variables, error_table, explained
    from drmaa2py.backend._command import CommandBackend
    from drmaa2py.backend._directives import (
        Dialect,
        Directive,
        Given,
        Rule,
        Startup,
        assigned,
        clock_time,
        memory_size,
        prerequisites,
        quoted_words,
        sets,
        touch_time,
        whole_number,
        yes_or_no,
    )
    from drmaa2py.backend._duplicates import HeldDuplicates
    from drmaa2py.backend._ids import JobIds
    from drmaa2py.backend._machines import ResourceCheck, slots_per_machine, suitable_machines
    from drmaa2py.backend._options import (
        NativeOptions,
        Option,
        OptionFor,
        flag,
        group_options,
        merge_options,
        not_an_option,
        plain_word,
        words_of,
    )
    from drmaa2py.backend._requests import Direct, Request, Transfer
    from drmaa2py.backend._reservations import Booking, Reservations
else:

    def __getattr__(name: str) -> object:
        for module, names in _LATE.items():
            if name in names.split():
                found = getattr(importlib.import_module(f"{__name__}.{module}"), name)
                return globals().setdefault(name, found)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


INTERFACE_VERSION = 2
"""It rises when the interface gains something. Backends written for a lower one keep working."""

__all__ = [
    "INTERFACE_VERSION",
    "MONTHS",
    "SCHEDULER_FIELDS",
    "WORKING_DIR",
    "Action",
    "Allocations",
    "Backend",
    "Booking",
    "Cache",
    "CapReached",
    "Claim",
    "Client",
    "Command",
    "CommandBackend",
    "Copying",
    "CpuArchitecture",
    "DeniedByDrmsException",
    "Dependencies",
    "Dialect",
    "Direct",
    "Directive",
    "DrmCommunicationException",
    "Drmaa2Exception",
    "ErrorTable",
    "Estimates",
    "Given",
    "Gpu",
    "Handle",
    "HeldDuplicates",
    "History",
    "Host",
    "ImplementationSpecificException",
    "InvalidArgumentException",
    "InvalidStateException",
    "JobIds",
    "JobInfo",
    "JobState",
    "JobTemplate",
    "Launcher",
    "LogName",
    "LongWait",
    "MachineInfo",
    "Maintenance",
    "Monitoring",
    "NativeOptions",
    "OperatingSystem",
    "Option",
    "OptionFor",
    "OutOfResourceException",
    "OutcomeUnknown",
    "Process",
    "QueueInfo",
    "Report",
    "Request",
    "ReservationInfo",
    "Reservations",
    "ResourceCheck",
    "Result",
    "Rule",
    "ShellWords",
    "Site",
    "SlotInfo",
    "StartedStep",
    "Startup",
    "StepRequest",
    "Streaming",
    "Target",
    "TerminationReason",
    "Traits",
    "Transfer",
    "TryLaterException",
    "Unblocking",
    "UnsupportedOperationException",
    "UserCapReached",
    "Variables",
    "Version",
    "assigned",
    "batches",
    "cached",
    "clock_time",
    "error_table",
    "explained",
    "filled",
    "find_tag",
    "flag",
    "format_range",
    "format_time",
    "group_options",
    "memory_size",
    "merge_options",
    "not_an_option",
    "parse_clock",
    "parse_count",
    "parse_ctime",
    "parse_epoch",
    "parse_processor",
    "parse_ranges",
    "parse_rows",
    "parse_size",
    "parse_system",
    "parse_version",
    "plain_word",
    "prerequisites",
    "quoted_words",
    "runs",
    "sets",
    "signal_name",
    "slots_per_machine",
    "suggest",
    "suitable_machines",
    "sum_slots",
    "touch_time",
    "whole_number",
    "without",
    "words_of",
    "yes_or_no",
]
