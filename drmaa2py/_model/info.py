"""The structs that describe jobs, queues, machines and reservations. Memory is in KiB; unknown is None."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any

from attrs import field, frozen
from attrs.converters import optional

from drmaa2py._model import values as v
from drmaa2py._model.enums import CpuArchitecture, Event, JobState, OperatingSystem, TerminationReason
from drmaa2py._model.struct import Struct, named_errors, nested


@frozen(kw_only=True, repr=False, field_transformer=named_errors)
class Version(Struct):
    """A version, split at its first dot."""

    major: str | None = None
    """What comes before the first dot."""
    minor: str | None = None
    """What comes after it."""

    def __str__(self) -> str:
        return ".".join(part for part in (self.major, self.minor) if part)


@frozen(kw_only=True, repr=False, field_transformer=named_errors)
class SlotInfo(Struct):
    """Slots on one machine."""

    machine_name: str
    """The scheduler's name for the machine."""
    slots: int | None = field(default=None, converter=optional(v.count))
    """How many slots, if that is known."""


@frozen(kw_only=True, repr=False, field_transformer=named_errors)
class Gpu(Struct):
    """One GPU of a machine."""

    type: str | None = None
    """The scheduler's name for its kind, as `gpu_type` takes it."""
    memory: int | None = field(default=None, converter=optional(v.memory))
    """Its memory, in KiB."""
    compute_capability: str | None = None
    """Text such as "9.0"."""


def operating_system(value: OperatingSystem | str) -> OperatingSystem:
    return v.member(OperatingSystem, value)


def architecture(value: CpuArchitecture | str) -> CpuArchitecture:
    return v.member(CpuArchitecture, value)


def _state(value: JobState | str) -> JobState:
    return v.member(JobState, value)


def _reason(value: TerminationReason | str) -> TerminationReason:
    return v.member(TerminationReason, value)


def _event(value: Event | str) -> Event:
    return v.member(Event, value)


def _version(value: Version | Mapping[str, Any]) -> Version:
    return nested(Version, value)


def _slots(value: Iterable[SlotInfo | Mapping[str, Any]]) -> list[SlotInfo]:
    return [nested(SlotInfo, item) for item in v.items(value)]


def _gpus(value: Iterable[Gpu | Mapping[str, Any]]) -> list[Gpu]:
    return [nested(Gpu, item) for item in v.items(value)]


@frozen(kw_only=True, repr=False, field_transformer=named_errors)
class JobInfo(Struct):
    """A snapshot of a job. As a filter, each field that is set narrows the result."""

    job_id: str | None = None
    """The scheduler's own id."""
    job_name: str | None = None
    """The name that the user gave, else one made from the command."""
    exit_status: int | None = field(default=None, converter=optional(v.integer))
    """The command's exit status, if it exited."""
    terminating_signal: str | None = None
    """The signal that ended the command, such as "SIGKILL"."""
    annotation: str | None = None
    """Why the job is in its state, in words. A filter ignores it."""
    job_state: JobState | None = field(default=None, converter=optional(_state))
    """The job's state."""
    job_sub_state: str | None = None
    """The scheduler's own word for the state."""
    allocated_machines: list[SlotInfo] | None = field(default=None, converter=optional(_slots))
    """The machines that it runs or ran on."""
    submission_machine: str | None = None
    """The machine that it was submitted from."""
    job_owner: str | None = None
    """The user whom it belongs to."""
    slots: int | None = field(default=None, converter=optional(v.count))
    """The slots that it was granted."""
    queue_name: str | None = None
    """The queue that it waits or started in."""
    wallclock_time: timedelta | None = field(default=None, converter=optional(v.duration))
    """How long it has run."""
    cpu_time: timedelta | None = field(default=None, converter=optional(v.duration))
    """The CPU time of all its processes."""
    submission_time: datetime | None = field(default=None, converter=optional(v.instant))
    """When it was submitted."""
    dispatch_time: datetime | None = field(default=None, converter=optional(v.instant))
    """When it first started."""
    finish_time: datetime | None = field(default=None, converter=optional(v.instant))
    """When it ended."""
    # Additions to the standard start here.
    termination_reason: TerminationReason | None = field(default=None, converter=optional(_reason))
    """Why the job ended."""
    warned: bool | None = field(default=None, converter=optional(v.flag))
    """Whether the command was sent its warning signal."""
    max_memory: int | None = field(default=None, converter=optional(v.memory))
    """The most memory that the job used, in KiB."""
    expected_start_time: datetime | None = field(default=None, converter=optional(v.instant))
    """When the scheduler expects a queued job to start."""
    array_index: int | None = field(default=None, converter=optional(v.integer))
    """The job's index in its array."""
    output_path: str | None = field(default=None, converter=optional(v.path))
    """Where its standard output goes."""
    error_path: str | None = field(default=None, converter=optional(v.path))
    """Where its standard error goes."""


@frozen(kw_only=True, repr=False, field_transformer=named_errors)
class QueueInfo(Struct):
    """A queue, or Slurm partition."""

    name: str | None = None
    """The name, as `queue_name` takes it."""
    # Additions to the standard start here.
    available: bool | None = field(default=None, converter=optional(v.flag))
    """Whether the queue takes and starts jobs."""
    is_default: bool | None = field(default=None, converter=optional(v.flag))
    """Whether jobs go here when they name no queue."""
    max_wallclock_time: timedelta | None = field(default=None, converter=optional(v.duration))
    """The longest time limit that it allows."""
    machines: list[str] | None = field(default=None, converter=optional(v.texts))
    """The names of its machines."""
    total_slots: int | None = field(default=None, converter=optional(v.count))
    """The slots of its machines."""
    free_slots: int | None = field(default=None, converter=optional(v.count))
    """The slots that a job could get now."""
    max_memory: int | None = field(default=None, converter=optional(v.memory))
    """The most memory that a job can get on one machine, in KiB."""
    total_gpus: int | None = field(default=None, converter=optional(v.count))
    """The GPUs of its machines."""
    queued_jobs: int | None = field(default=None, converter=optional(v.count))
    """How many jobs wait in it."""
    running_jobs: int | None = field(default=None, converter=optional(v.count))
    """How many jobs run in it."""


@frozen(kw_only=True, repr=False, field_transformer=named_errors)
class MachineInfo(Struct):
    """An execution host."""

    name: str | None = None
    """The scheduler's name for the machine."""
    available: bool | None = field(default=None, converter=optional(v.flag))
    """Whether it can run jobs. A full machine can; a down, drained or silent one cannot."""
    sockets: int = field(default=1, converter=v.positive)
    """Its processor sockets; 1 if unknown."""
    cores_per_socket: int = field(default=1, converter=v.positive)
    """The cores of each socket; 1 if unknown."""
    threads_per_core: int = field(default=1, converter=v.positive)
    """The hardware threads of each core; 1 if unknown."""
    load: float | None = field(default=None, converter=optional(v.number))
    """Its load average, not divided by its CPUs."""
    phys_memory: int | None = field(default=None, converter=optional(v.memory))
    """Its memory, in KiB."""
    virt_memory: int | None = field(default=None, converter=optional(v.memory))
    """Its memory and swap, in KiB."""
    machine_os: OperatingSystem | None = field(default=None, converter=optional(operating_system))
    """Its operating system."""
    machine_os_version: Version | None = field(default=None, converter=optional(_version))
    """The version of that; on Linux, the kernel's."""
    machine_arch: CpuArchitecture | None = field(default=None, converter=optional(architecture))
    """Its architecture."""
    # Additions to the standard start here.
    state: str | None = None
    """The scheduler's word for the machine's state."""
    reason: str | None = None
    """The scheduler's words on why it is down or drained."""
    total_slots: int | None = field(default=None, converter=optional(v.count))
    """Its slots."""
    free_slots: int | None = field(default=None, converter=optional(v.count))
    """The slots that a job could get now."""
    queues: list[str] | None = field(default=None, converter=optional(v.texts))
    """The names of the queues that it serves."""
    features: list[str] | None = field(default=None, converter=optional(v.texts))
    """Its labels."""
    gpus: list[Gpu] | None = field(default=None, converter=optional(_gpus))
    """Its GPUs."""


@frozen(kw_only=True, repr=False, field_transformer=named_errors)
class ReservationInfo(Struct):
    """What a reservation holds, and when."""

    reservation_id: str | None = None
    """The scheduler's own id, as a job's `reservation_id` takes it."""
    reservation_name: str | None = None
    """Its name."""
    reserved_start_time: datetime | None = field(default=None, converter=optional(v.instant))
    """When it starts."""
    reserved_end_time: datetime | None = field(default=None, converter=optional(v.instant))
    """When it ends."""
    users_acl: list[str] | None = field(default=None, converter=optional(v.texts))
    """The users who may run jobs in it."""
    reserved_slots: int | None = field(default=None, converter=optional(v.count))
    """The slots that it holds."""
    reserved_machines: list[SlotInfo] | None = field(default=None, converter=optional(_slots))
    """The machines that those are on."""


@frozen(kw_only=True, repr=False, field_transformer=named_errors)
class SessionInfo(Struct):
    """A stored session."""

    session_name: str
    """The name by which it is opened."""
    kind: str
    """Either "job" or "reservation"."""
    contact: str
    """The contact that it was created on."""
    cluster_name: str = ""
    """The cluster that it belongs to; empty if it names none."""


@frozen(kw_only=True, repr=False, field_transformer=named_errors)
class Notification(Struct):
    """An event, as given to the callback of `register_event_notification`."""

    event: Event | None = field(default=None, converter=optional(_event))
    """What happened."""
    job_id: str | None = None
    """The job that it happened to."""
    session_name: str | None = None
    """The job's session."""
    job_state: JobState | None = field(default=None, converter=optional(_state))
    """The job's state at that moment."""
