"""The plugin interface: all that a backend needs, and all that the built-in ones import.

A plugin subclasses `Backend` and names the class in the entry-point group `drmaa2py.backends`.
"""

from drmaa2py._forks import cached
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
from drmaa2py.backend._allocations import Allocations, StartedStep, StepRequest
from drmaa2py.backend._host import Claim, Command, ErrorTable, Host, Process, Result
from drmaa2py.backend._interface import (
    SCHEDULER_FIELDS,
    Backend,
    Dependencies,
    Estimates,
    History,
    Maintenance,
    Monitoring,
    Reservations,
    Site,
    Streaming,
    Traits,
)
from drmaa2py.backend._machines import slots_per_machine, suitable_machines
from drmaa2py.backend._messages import Action, Booking, Direct, Handle, Report, Request, Target
from drmaa2py.backend._options import Option, merge_options
from drmaa2py.backend._script import Launcher, ShellWords
from drmaa2py.backend._text import (
    batches,
    find_tag,
    format_range,
    parse_clock,
    parse_count,
    parse_epoch,
    parse_processor,
    parse_ranges,
    parse_rows,
    parse_size,
    parse_system,
    parse_version,
    runs,
    signal_name,
    without,
)

INTERFACE_VERSION = 2
"""It rises when the interface gains something. Backends written for a lower one keep working."""

__all__ = [
    "INTERFACE_VERSION",
    "SCHEDULER_FIELDS",
    "Action",
    "Allocations",
    "Backend",
    "Booking",
    "Claim",
    "Command",
    "CpuArchitecture",
    "DeniedByDrmsException",
    "Dependencies",
    "Direct",
    "DrmCommunicationException",
    "Drmaa2Exception",
    "ErrorTable",
    "Estimates",
    "Gpu",
    "Handle",
    "History",
    "Host",
    "ImplementationSpecificException",
    "InvalidArgumentException",
    "InvalidStateException",
    "JobInfo",
    "JobState",
    "JobTemplate",
    "Launcher",
    "MachineInfo",
    "Maintenance",
    "Monitoring",
    "OperatingSystem",
    "Option",
    "OutOfResourceException",
    "OutcomeUnknown",
    "Process",
    "QueueInfo",
    "Report",
    "Request",
    "ReservationInfo",
    "Reservations",
    "Result",
    "ShellWords",
    "Site",
    "SlotInfo",
    "StartedStep",
    "StepRequest",
    "Streaming",
    "Target",
    "TerminationReason",
    "Traits",
    "TryLaterException",
    "UnsupportedOperationException",
    "Version",
    "batches",
    "cached",
    "find_tag",
    "format_range",
    "merge_options",
    "parse_clock",
    "parse_count",
    "parse_epoch",
    "parse_processor",
    "parse_ranges",
    "parse_rows",
    "parse_size",
    "parse_system",
    "parse_version",
    "runs",
    "signal_name",
    "slots_per_machine",
    "suggest",
    "suitable_machines",
    "without",
]
