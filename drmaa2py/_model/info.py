"""The structs that describe jobs, queues, machines and reservations. Memory is in KiB; unknown is None."""

import signal
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from drmaa2py._model import values as v
from drmaa2py._model.enums import CpuArchitecture, Event, JobState, OperatingSystem, TerminationReason
from drmaa2py._model.struct import OrUnset, Replace, Struct, field, frozen, nested, optional

if TYPE_CHECKING:
    from drmaa2py._api.job import Job


@frozen(kw_only=True)
class Version(Struct):
    """A version, split at its first dot.

    Attributes:
        major: What comes before the first dot.
        minor: What comes after it.
    """

    major: str | None = None
    minor: str | None = None

    def __str__(self) -> str:
        return ".".join(part for part in (self.major, self.minor) if part)


@frozen(kw_only=True)
class SlotInfo(Struct):
    """Slots on one machine.

    Attributes:
        machine_name: The scheduler's name for the machine.
        slots: How many slots, if that is known.
    """

    machine_name: str
    slots: int | None = field(default=None, converter=optional(v.count))


@frozen(kw_only=True)
class Gpu(Struct):
    """One GPU of a machine.

    Attributes:
        type: The scheduler's name for its kind, as `gpu_type` takes it.
        memory: Its memory, in KiB.
        compute_capability: Text such as "9.0".
    """

    type: str | None = None
    memory: int | None = field(default=None, converter=optional(v.memory))
    compute_capability: str | None = None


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


def _job(value: "Job | None") -> "Job | None":
    return value


def _version(value: Version | Mapping[str, Any]) -> Version:
    return nested(Version, value)


def _slots(value: Iterable[SlotInfo | Mapping[str, Any]]) -> list[SlotInfo]:
    return [nested(SlotInfo, item) for item in v.items(value)]


def _gpus(value: Iterable[Gpu | Mapping[str, Any]]) -> list[Gpu]:
    return [nested(Gpu, item) for item in v.items(value)]


@frozen(kw_only=True)
class JobInfo(Struct):
    """A snapshot of a job. As a filter, each field that is set narrows the result.

    Attributes:
        job_id: The scheduler's own id.
        job_name: The name that the user gave, else one made from the command.
        exit_status: The command's exit status, if it exited.
        terminating_signal: The signal that ended the command, such as "SIGKILL".
        annotation: Why the job is in its state, in words. A filter ignores it.
        job_state: The job's state.
        job_sub_state: The scheduler's own word for the state.
        allocated_machines: The machines that it runs or ran on.
        submission_machine: The machine that it was submitted from.
        job_owner: The user whom it belongs to.
        slots: The slots that it was granted.
        queue_name: The queue that it waits or started in.
        wallclock_time: How long it has run.
        cpu_time: The CPU time of all its processes.
        submission_time: When it was submitted.
        dispatch_time: When it first started.
        finish_time: When it ended.
        termination_reason: Why the job ended.
        warned: Whether the command was sent its warning signal.
        max_memory: The most memory that the job used, in KiB.
        expected_start_time: When the scheduler expects a queued job to start.
        array_index: The job's index in its array.
        output_path: Where its standard output goes.
        error_path: Where its standard error goes.
        attempt: For a job with `retry`, the number of the attempt, from 1.
        native_id: The id that the scheduler's commands take now. After a retry it may differ from `job_id`.
        granted_memory: The memory that it was given on each machine, in KiB.
        granted_time: The time limit that it was given.
    """

    job_id: str | None = None
    job_name: str | None = None
    exit_status: int | None = field(default=None, converter=optional(v.integer))
    terminating_signal: str | None = None
    annotation: str | None = None
    job_state: JobState | OrUnset = field(default=None, converter=optional(_state))
    job_sub_state: str | None = None
    allocated_machines: list[SlotInfo] | None = field(default=None, converter=optional(_slots))
    submission_machine: str | None = None
    job_owner: str | None = None
    slots: int | None = field(default=None, converter=optional(v.count))
    queue_name: str | None = None
    wallclock_time: timedelta | None = field(default=None, converter=optional(v.duration))
    cpu_time: timedelta | None = field(default=None, converter=optional(v.duration))
    submission_time: datetime | None = field(default=None, converter=optional(v.instant))
    dispatch_time: datetime | None = field(default=None, converter=optional(v.instant))
    finish_time: datetime | None = field(default=None, converter=optional(v.instant))
    # Additions to the standard start here.
    termination_reason: TerminationReason | None = field(default=None, converter=optional(_reason))
    warned: bool | None = field(default=None, converter=optional(v.flag))
    max_memory: int | None = field(default=None, converter=optional(v.memory))
    expected_start_time: datetime | None = field(default=None, converter=optional(v.instant))
    array_index: int | None = field(default=None, converter=optional(v.integer))
    output_path: str | None = field(default=None, converter=optional(v.path))
    error_path: str | None = field(default=None, converter=optional(v.path))
    attempt: int | None = field(default=None, converter=optional(v.positive))
    native_id: str | None = None
    granted_memory: int | None = field(default=None, converter=optional(v.memory))
    granted_time: timedelta | None = field(default=None, converter=optional(v.duration))

    if TYPE_CHECKING:
        replace = Replace(JobInfo)  # type: ignore[assignment]  # noqa: F821
        """A copy with some fields changed."""

    @property
    def returncode(self) -> int | OrUnset:
        """As in `subprocess`: None until the end, 0 only for DONE, and negative for a signal.

        It is 1 for any other end that has no status of its own.
        """
        if not (self.job_state and self.job_state.is_final):
            return None
        if self.job_state is JobState.DONE:
            return 0
        number = signal.Signals.__members__.get(self.terminating_signal or "")
        return -number if number else self.exit_status or 1


@frozen(kw_only=True)
class QueueInfo(Struct):
    """A queue, or Slurm partition.

    Attributes:
        name: The name, as `queue_name` takes it.
        available: Whether the queue takes and starts jobs.
        is_default: Whether jobs go here when they name no queue.
        max_wallclock_time: The longest time limit that it allows.
        machines: The names of its machines.
        total_slots: The slots of its machines.
        free_slots: The slots that a job could get now.
        max_memory: The most memory that a job can get on one machine, in KiB.
        total_gpus: The GPUs of its machines.
        queued_jobs: How many jobs wait in it.
        running_jobs: How many jobs run in it.
    """

    name: str | None = None
    # Additions to the standard start here.
    available: bool | None = field(default=None, converter=optional(v.flag))
    is_default: bool | None = field(default=None, converter=optional(v.flag))
    max_wallclock_time: timedelta | None = field(default=None, converter=optional(v.duration))
    machines: list[str] | None = field(default=None, converter=optional(v.texts))
    total_slots: int | None = field(default=None, converter=optional(v.count))
    free_slots: int | None = field(default=None, converter=optional(v.count))
    max_memory: int | None = field(default=None, converter=optional(v.memory))
    total_gpus: int | None = field(default=None, converter=optional(v.count))
    queued_jobs: int | None = field(default=None, converter=optional(v.count))
    running_jobs: int | None = field(default=None, converter=optional(v.count))


@frozen(kw_only=True)
class MachineInfo(Struct):
    """An execution host.

    Attributes:
        name: The scheduler's name for the machine.
        available: Whether it can run jobs. A full machine can; a down, drained or silent one cannot.
        sockets: Its processor sockets; 1 if unknown.
        cores_per_socket: The cores of each socket; 1 if unknown.
        threads_per_core: The hardware threads of each core; 1 if unknown.
        load: Its load average, not divided by its CPUs.
        phys_memory: Its memory, in KiB.
        virt_memory: Its memory and swap, in KiB.
        machine_os: Its operating system.
        machine_os_version: The version of that; on Linux, the kernel's.
        machine_arch: Its architecture.
        state: The scheduler's word for the machine's state.
        reason: The scheduler's words on why it is down or drained.
        total_slots: Its slots.
        free_slots: The slots that a job could get now.
        queues: The names of the queues that it serves.
        features: Its labels.
        gpus: Its GPUs.
    """

    name: str | None = None
    available: bool | None = field(default=None, converter=optional(v.flag))
    sockets: int = field(default=1, converter=v.positive)
    cores_per_socket: int = field(default=1, converter=v.positive)
    threads_per_core: int = field(default=1, converter=v.positive)
    load: float | None = field(default=None, converter=optional(v.number))
    phys_memory: int | None = field(default=None, converter=optional(v.memory))
    virt_memory: int | None = field(default=None, converter=optional(v.memory))
    machine_os: OperatingSystem | None = field(default=None, converter=optional(operating_system))
    machine_os_version: Version | None = field(default=None, converter=optional(_version))
    machine_arch: CpuArchitecture | None = field(default=None, converter=optional(architecture))
    # Additions to the standard start here.
    state: str | None = None
    reason: str | None = None
    total_slots: int | None = field(default=None, converter=optional(v.count))
    free_slots: int | None = field(default=None, converter=optional(v.count))
    queues: list[str] | None = field(default=None, converter=optional(v.texts))
    features: list[str] | None = field(default=None, converter=optional(v.texts))
    gpus: list[Gpu] | None = field(default=None, converter=optional(_gpus))


@frozen(kw_only=True)
class ReservationInfo(Struct):
    """What a reservation holds, and when.

    Attributes:
        reservation_id: The scheduler's own id, as a job's `reservation_id` takes it.
        reservation_name: Its name.
        reserved_start_time: When it starts.
        reserved_end_time: When it ends.
        users_acl: The users who may run jobs in it.
        reserved_slots: The slots that it holds.
        reserved_machines: The machines that those are on.
    """

    reservation_id: str | None = None
    reservation_name: str | None = None
    reserved_start_time: datetime | None = field(default=None, converter=optional(v.instant))
    reserved_end_time: datetime | None = field(default=None, converter=optional(v.instant))
    users_acl: list[str] | None = field(default=None, converter=optional(v.texts))
    reserved_slots: int | None = field(default=None, converter=optional(v.count))
    reserved_machines: list[SlotInfo] | None = field(default=None, converter=optional(_slots))


@frozen(kw_only=True)
class SessionInfo(Struct):
    """A stored session.

    Attributes:
        session_name: The name by which it is opened.
        kind: Either "job" or "reservation".
        contact: The contact that it was created on.
        cluster_name: The cluster that it belongs to; empty if it names none.
    """

    session_name: str
    kind: str
    contact: str
    cluster_name: str = ""


@frozen(kw_only=True)
class Notification(Struct):
    """An event, as given to the callback of `subscribe` or `register_event_notification`.

    Attributes:
        event: What happened.
        job_id: The job that it happened to.
        session_name: The job's session.
        job_state: The job's state at that moment.
        job: The job itself.
    """

    event: Event | None = field(default=None, converter=optional(_event))
    job_id: str | None = None
    session_name: str | None = None
    job_state: JobState | OrUnset = field(default=None, converter=optional(_state))
    # Additions to the standard start here.
    job: "Job | OrUnset" = field(default=None, converter=_job, eq=False)

    def to_dict(self) -> dict[str, Any]:
        """Every field but `job`, ready for JSON."""
        fields = Struct.to_dict(self.replace(job=None))
        del fields["job"]
        return fields
