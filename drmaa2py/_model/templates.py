"""The structs that ask for a job or a reservation."""

import importlib
import math
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Protocol

from drmaa2py._model import constants as c
from drmaa2py._model import values as v
from drmaa2py._model.container import Container
from drmaa2py._model.enums import CpuArchitecture, OperatingSystem
from drmaa2py._model.errors import InvalidArgumentException, suggest
from drmaa2py._model.indices import parse as parse_indices
from drmaa2py._model.info import architecture, operating_system
from drmaa2py._model.retry import Retry
from drmaa2py._model.struct import Replace, Struct, checked, field, frozen, nested, optional


class _Job(Protocol):
    @property
    def job_id(self) -> str: ...


class _JobArray(Protocol):
    @property
    def job_array_id(self) -> str: ...


_Prerequisite = _Job | _JobArray | str


def _prerequisites(value: _Prerequisite | Iterable[_Prerequisite]) -> list[str]:
    listed = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    ids: list[Any] = [getattr(job, "job_array_id", None) or getattr(job, "job_id", job) for job in listed]
    return v.names(ids)


def _environment(value: Mapping[str, v.Word]) -> dict[str, str]:
    for name, _ in v.pairs(value):
        if not v.word(v.text(name)) or "=" in name:
            raise ValueError(f"{name!r} cannot be a variable's name")
    return {name: checked(name, v.word, item) for name, item in value.items()}


def _secrets(value: Mapping[str, v.Word]) -> dict[str, str]:
    """No message repeats a value."""
    if not isinstance(value, Mapping):
        raise ValueError("expected a mapping of names to values")
    secrets = {}
    for name, item in value.items():
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
            raise ValueError("a name can have only letters, digits and underscores")
        try:
            secrets[name] = v.word(item)
        except ValueError:
            raise ValueError(f"{name}: expected text without a NUL character") from None
    return secrets


def _job_name(value: str) -> str:
    if not (name := v.word(v.text(value))):
        raise ValueError("must not be empty")
    return name


def _whole_seconds(value: v.Duration) -> int:
    return math.ceil(v.span(value).total_seconds())


_LIMITS: dict[str, Any] = {
    **dict.fromkeys((c.CORE_FILE_SIZE, c.DATA_SIZE, c.FILE_SIZE, c.STACK_SIZE, c.VIRTUAL_MEMORY), v.memory),
    **dict.fromkeys((c.CPU_TIME, c.WALLCLOCK_TIME), _whole_seconds),
    c.OPEN_FILES: v.positive,
}


def _limits(value: Mapping[str, v.Duration]) -> dict[str, str]:
    for key, _ in v.pairs(value):
        if key not in _LIMITS:
            raise ValueError(f"there is no limit {key!r}{suggest(str(key), _LIMITS)}")
    # The standard holds limits as text, in its own units.
    given = {key: int(x) if isinstance(x, str) and x.isdecimal() else x for key, x in value.items()}
    return {key: str(checked(key, _LIMITS[key], limit)) for key, limit in given.items()}


def _lines(value: str | Iterable[str]) -> list[str]:
    return v.words([value] if isinstance(value, str) else v.texts(value))


def _native(value: Mapping[str, Iterable[v.Word]]) -> dict[str, list[str]]:
    return {v.name(backend): checked(backend, v.words, options) for backend, options in v.pairs(value)}


def _start(value: datetime | str | int) -> datetime | int:
    return c.NOW if value == c.NOW else v.instant(value)  # type: ignore[arg-type]


def _container(value: Container | Mapping[str, Any]) -> Container:
    return nested(Container, value)


def _indices(value: str | Iterable[int]) -> str:
    indices = parse_indices(value).ascending
    if isinstance(value, str):
        return value.strip()
    if isinstance(indices, range) and len(indices) > 1:
        return f"{indices[0]}-{indices[-1]}" + f":{indices.step}" * (indices.step > 1)
    return ",".join(map(str, indices))


def _retry(value: Retry | Mapping[str, Any]) -> Retry:
    return nested(Retry, value)


@frozen(kw_only=True)
class JobTemplate(Struct):
    """What to run, and what it needs. It means the same on every scheduler, or submission raises.

    Attributes:
        remote_command: The program: a path on the execution host, or a name on the job's PATH.
        args: Its arguments, which no shell reads.
        submit_as_hold: Whether the job waits in QUEUED_HELD until it is released.
        rerunnable: Whether the scheduler may start the job again, as after a machine's failure.
        job_environment: Variables that win over those inherited from the caller.
        working_directory: Where the command starts; the caller's directory by default.
        job_category: The name of a set of fields in the configuration, which win over those given here.
        email: The addresses that get the scheduler's mail.
        email_on_started: Whether to mail when the job starts.
        email_on_terminated: Whether to mail when the job ends.
        job_name: Any printable text. The scheduler may get a reduced form.
        input_path: The file for standard input, which is empty by default.
        output_path: The file that standard output is appended to; by default one of the session's.
        error_path: The file that standard error is appended to; by default one of the session's.
        join_files: Whether standard error goes where standard output does.
        reservation_id: The reservation to run in.
        queue_name: The queue or partition; by default the scheduler chooses.
        min_slots: CPUs, on one machine unless `nodes` is set.
        max_slots: The most CPUs that the job can use; `min_slots` by default.
        priority: A higher one runs sooner.
        candidate_machines: The job runs on some of these machines, and on no other.
        min_phys_memory: Memory on each machine, in KiB. It may be given as "16G".
        machine_os: The operating system that each machine must have.
        machine_arch: The architecture that each machine must have.
        start_time: The job starts no earlier than this.
        deadline_time: The job is ended at this time, whether or not it has started.
        stage_in_files: Files or folders to copy before the command starts, from source to destination.
        stage_out_files: Files or folders to copy back after the command, from source to destination.
        resource_limits: Limits by keys such as `CPU_TIME`, in KiB, seconds or a count.
        accounting_id: The account or project to bill.
        time_limit: How long the job may run, such as "2h"; short for the `WALLCLOCK_TIME` limit.
        warning_time: How long before its time limit the command gets the warning signal.
        warning_signal: The signal that warns of the time limit; SIGUSR1 by default.
        nodes: Machines, granted all at once, with the slots spread evenly.
        tasks_per_node: Ranks on each machine, which share its slots as threads.
        launch: Where the command starts: "once", "per_node" or "mpi".
        gpus: GPUs on each machine.
        gpu_type: The scheduler's name for the kind of GPU.
        exclusive: Whether the job gets whole machines.
        features: Labels that each machine must have.
        excluded_machines: Machines to avoid.
        after_success: Jobs that must all have ended DONE.
        after_failure: Jobs that must all have ended, at least one other than DONE.
        after_any: Jobs that must all have ended.
        clean_environment: Whether the job inherits none of the caller's variables.
        setup: Bash lines to run before the command, such as "module load gcc".
        native_options: Each scheduler's own options, by the backend's name.
        container: The container that the command runs in.
        memory_per_slot: Memory for each slot, in KiB, instead of `min_phys_memory`.
        disk: Scratch space on each machine, in KiB.
        retry: When the command runs again after a failure.
        indices: The array that `run_array` makes by default, such as "0-99%10". `run_job` refuses it.
        script: The text that `from_script` read. The job runs a copy of it, in place of `remote_command`.
        script_dialect: The scheduler that the script was written for. With "none", directives in
            `remote_command` are ignored.
        secret_environment: Variables that are treated as inherited ones are: never stored in the session, shown
            in a log or put on a command line.
    """

    remote_command: str | None = field(default=None, converter=optional(v.path))
    args: list[str] | None = field(default=None, converter=optional(v.words))
    submit_as_hold: bool | None = field(default=None, converter=optional(v.flag))
    rerunnable: bool | None = field(default=None, converter=optional(v.flag))
    job_environment: dict[str, str] | None = field(default=None, converter=optional(_environment))
    working_directory: str | None = field(default=None, converter=optional(v.path))
    job_category: str | None = field(default=None, converter=optional(v.name))
    email: list[str] | None = field(default=None, converter=optional(v.names))
    email_on_started: bool | None = field(default=None, converter=optional(v.flag))
    email_on_terminated: bool | None = field(default=None, converter=optional(v.flag))
    job_name: str | None = field(default=None, converter=optional(_job_name))
    input_path: str | None = field(default=None, converter=optional(v.path))
    output_path: str | None = field(default=None, converter=optional(v.path))
    error_path: str | None = field(default=None, converter=optional(v.path))
    join_files: bool | None = field(default=None, converter=optional(v.flag))
    reservation_id: str | None = field(default=None, converter=optional(v.name))
    queue_name: str | None = field(default=None, converter=optional(v.name))
    min_slots: int | None = field(default=None, converter=optional(v.positive))
    max_slots: int | None = field(default=None, converter=optional(v.positive))
    priority: int | None = field(default=None, converter=optional(v.integer))
    candidate_machines: list[str] | None = field(default=None, converter=optional(v.names))
    min_phys_memory: int | None = field(default=None, converter=optional(v.memory))
    machine_os: OperatingSystem | None = field(default=None, converter=optional(operating_system))
    machine_arch: CpuArchitecture | None = field(default=None, converter=optional(architecture))
    start_time: datetime | None = field(default=None, converter=optional(v.instant))
    deadline_time: datetime | None = field(default=None, converter=optional(v.instant))
    stage_in_files: dict[str, str] | None = field(default=None, converter=optional(v.path_pairs))
    stage_out_files: dict[str, str] | None = field(default=None, converter=optional(v.path_pairs))
    resource_limits: dict[str, str] | None = field(default=None, converter=optional(_limits))
    accounting_id: str | None = field(default=None, converter=optional(v.name))
    # Additions to the standard start here.
    time_limit: timedelta | None = field(default=None, converter=optional(v.span))
    warning_time: timedelta | None = field(default=None, converter=optional(v.span))
    warning_signal: str | None = field(default=None, converter=optional(v.signal_name))
    nodes: int | None = field(default=None, converter=optional(v.positive))
    tasks_per_node: int | None = field(default=None, converter=optional(v.positive))
    launch: str | None = None
    gpus: int | None = field(default=None, converter=optional(v.count))
    gpu_type: str | None = field(default=None, converter=optional(v.name))
    exclusive: bool | None = field(default=None, converter=optional(v.flag))
    features: list[str] | None = field(default=None, converter=optional(v.names))
    excluded_machines: list[str] | None = field(default=None, converter=optional(v.names))
    after_success: list[str] | None = field(default=None, converter=optional(_prerequisites))
    after_failure: list[str] | None = field(default=None, converter=optional(_prerequisites))
    after_any: list[str] | None = field(default=None, converter=optional(_prerequisites))
    clean_environment: bool | None = field(default=None, converter=optional(v.flag))
    setup: list[str] | None = field(default=None, converter=optional(_lines))
    native_options: dict[str, list[str]] | None = field(default=None, converter=optional(_native))
    container: Container | None = field(default=None, converter=optional(_container))
    memory_per_slot: int | None = field(default=None, converter=optional(v.memory))
    disk: int | None = field(default=None, converter=optional(v.memory))
    retry: Retry | None = field(default=None, converter=optional(_retry))
    indices: str | None = field(default=None, converter=optional(_indices))
    script: str | None = field(default=None, converter=optional(v.word))
    script_dialect: str | None = field(default=None, converter=optional(v.name))
    secret_environment: dict[str, str] | None = field(default=None, converter=optional(_secrets))

    @classmethod
    def from_script(
        cls, path: v.Path, args: Iterable[v.Word] = (), dialect: str | None = None
    ) -> "JobTemplate":
        """A template that holds a job script's present text, with its directives as fields.

        A directive that has no field is a native option. `dialect` is the name of a backend, and chooses where
        the script has directives for several schedulers, or for none.
        """
        reader = importlib.import_module("drmaa2py._site.script_files")  # the backends lie above this layer
        name = None if dialect is None else checked("dialect", v.name, dialect)
        fields = reader.fields_of(checked("path", v.path, path), name)
        return cls.from_dict({**fields, "args": checked("args", v.words, args) or None})

    if TYPE_CHECKING:
        replace = Replace(JobTemplate)  # type: ignore[assignment]  # noqa: F821
        """A copy with some fields changed."""
    else:

        def replace(self, **changes: Any) -> "JobTemplate":
            """A copy with some fields changed. Another `remote_command` takes the place of a `script`."""
            command = changes.get("remote_command", self.remote_command)
            if self.script is not None and command != self.remote_command:
                changes = {"script": None, **changes}
            return Struct.replace(self, **changes)

    def _check(self) -> None:
        _check_slots(self)
        for name in (self.secret_environment or {}).keys() & (self.job_environment or {}):
            raise InvalidArgumentException(f"secret_environment: {name} is also in job_environment")
        if self.memory_per_slot and self.min_phys_memory:
            raise InvalidArgumentException("memory_per_slot: set it or min_phys_memory, not both")
        if self.time_limit and c.WALLCLOCK_TIME in (self.resource_limits or ()):
            raise InvalidArgumentException("time_limit: set it or the WALLCLOCK_TIME limit, not both")
        if self.start_time and self.deadline_time and self.deadline_time <= self.start_time:
            raise InvalidArgumentException("deadline_time: must be later than start_time")
        if self.launch not in (None, *_LAUNCHES):
            raise InvalidArgumentException(
                f"launch: unknown {self.launch!r}{suggest(self.launch, _LAUNCHES)}"
            )


_LAUNCHES = ("once", "per_node", "mpi")
_MEMORY = {"min_phys_memory", "memory_per_slot"}


@frozen(kw_only=True)
class ReservationTemplate(Struct):
    """What to reserve, and when.

    Attributes:
        reservation_name: A label. The scheduler may get a reduced form.
        start_time: When it starts, or `NOW`.
        end_time: When it ends.
        duration: How long it lasts. With a longer window from start to end, it takes the earliest fit.
        min_slots: The slots to reserve; 1 by default.
        max_slots: The most slots that are of use; `min_slots` by default.
        job_category: A category in the configuration, whose queue is reserved in.
        users_acl: The users who may run jobs in it; the caller by default.
        candidate_machines: Some of these machines are reserved, and no other.
        min_phys_memory: The memory that each machine must have, in KiB.
        machine_os: The operating system that each machine must have.
        machine_arch: The architecture that each machine must have.
    """

    reservation_name: str | None = field(default=None, converter=optional(v.name))
    start_time: datetime | int | None = field(default=None, converter=optional(_start))
    end_time: datetime | None = field(default=None, converter=optional(v.instant))
    duration: timedelta | None = field(default=None, converter=optional(v.span))
    min_slots: int | None = field(default=None, converter=optional(v.positive))
    max_slots: int | None = field(default=None, converter=optional(v.positive))
    job_category: str | None = field(default=None, converter=optional(v.name))
    users_acl: list[str] | None = field(default=None, converter=optional(v.names))
    candidate_machines: list[str] | None = field(default=None, converter=optional(v.names))
    min_phys_memory: int | None = field(default=None, converter=optional(v.memory))
    machine_os: OperatingSystem | None = field(default=None, converter=optional(operating_system))
    machine_arch: CpuArchitecture | None = field(default=None, converter=optional(architecture))

    if TYPE_CHECKING:
        replace = Replace(ReservationTemplate)  # type: ignore[assignment]  # noqa: F821
        """A copy with some fields changed."""

    def _check(self) -> None:
        _check_slots(self)


def _check_slots(template: JobTemplate | ReservationTemplate) -> None:
    if template.max_slots and template.max_slots < (template.min_slots or 1):
        raise InvalidArgumentException("max_slots: must be at least min_slots")


def time_limit(template: JobTemplate) -> int | None:
    """The wall-clock limit in whole seconds, from whichever field holds it."""
    if template.time_limit:
        return _whole_seconds(template.time_limit)
    limit = (template.resource_limits or {}).get(c.WALLCLOCK_TIME)
    return int(limit) if limit else None


def memory_per_machine(template: JobTemplate) -> int | None:
    """The memory that a template asks for on each machine, in KiB, from whichever field holds it."""
    if template.memory_per_slot:
        return template.memory_per_slot * math.ceil((template.min_slots or 1) / (template.nodes or 1))
    return template.min_phys_memory


def merge_fields(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """The set fields of two templates, of which those `above` win.

    Mappings merge by key, and native options add up. Memory or time in one spelling replaces the other.
    """
    replaced = () if _MEMORY.isdisjoint(above) else _MEMORY
    merged = {name: value for name, value in below.items() if name not in replaced}
    if "time_limit" in above and (limits := merged.get("resource_limits")):
        merged["resource_limits"] = {key: limits[key] for key in limits if key != c.WALLCLOCK_TIME}
    if c.WALLCLOCK_TIME in above.get("resource_limits", ()):
        merged.pop("time_limit", None)
    for name, value in above.items():
        merged[name] = merged[name] | value if isinstance(value, dict) and name in merged else value
    for backend, options in below.get("native_options", {}).items():
        added = above.get("native_options", {}).get(backend, ())
        merged["native_options"] = merged["native_options"] | {backend: [*options, *added]}
    return merged
