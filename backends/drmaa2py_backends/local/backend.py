"""The local backend: a thin client of its pool's supervisor."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from datetime import datetime, timezone
from functools import partial
from typing import TYPE_CHECKING, Any

from drmaa2py.backend import (
    Action,
    Backend,
    DeniedByDrmsException,
    Dependencies,
    DrmCommunicationException,
    Handle,
    Host,
    InvalidArgumentException,
    JobInfo,
    MachineInfo,
    OutcomeUnknown,
    QueueInfo,
    Report,
    ReservationInfo,
    ShellWords,
    Site,
    Target,
    Traits,
    cached,
)

from . import gpus, machine, status, steps, submit
from .client import Client
from .environment import DEVICES, as_utf8, inheritable
from .errors import ERRORS
from .options import parse_options, socket_address
from .other_pools import OtherPools
from .reservations import build_booking, parse_booking
from .supervisor import attributes, protocol

if TYPE_CHECKING:
    from drmaa2py.backend import Booking, Request, StartedStep, StepRequest


MAX_ARRAY_SIZE = 1_000_000
_LAUNCH = "import sys; sys.path.append(sys.argv[1]); from supervisor.main import main; main(*sys.argv[2:])"
_LAUNCHER_ATTEMPTS = 4


class LocalBackend(Backend):
    """Runs jobs on this machine, in a pool that all of the user's processes share."""

    options = frozenset({"slots", "memory", "gpus"})
    programs = frozenset({"nvidia-smi"})
    is_fallback = True

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._options = parse_options(site.options)
        self._machine = machine.name()
        self._pool = self._options.pool_name(self._machine)
        root = os.path.join(os.path.realpath(site.state_dir), "local")
        self._folder = os.path.join(root, self._pool)
        self._address = socket_address(self._folder)
        self._other_pools = OtherPools(self.host, root, self._pool, partial(_start, self.host, "wind-up"))
        self._reports = partial(status.reports, self._pool, self.host.user)

    @cached
    def _client(self) -> Client:
        return Client(self._address, self._start_supervisor)

    def _start_supervisor(self) -> None:
        self.host.make_folder(self._folder)
        _start(self.host, "supervisor", self._folder, self._address, *map(str, self._size()))

    def _size(self) -> tuple[int, int]:
        return self._options.slots or machine.usable_cpus(), self._options.memory or machine.usable_memory()

    def describe(self) -> Traits:
        job, task = f"${{{protocol.JOB_VARIABLE}}}", f"${{{protocol.TASK_VARIABLE}}}"
        return Traits(
            drms_name="local",
            version=f"{protocol.PROTOCOL}.0",
            shell=ShellWords(
                job_id=job,
                array_id=job,
                index=task,
                task_id=f"{job}.{task}",
                slots=f"${{{protocol.SLOTS_VARIABLE}}}",
                tracking="session",
                outside_array=f"{protocol.TASK_VARIABLE}=",
            ),
            fields=submit.FIELDS,
            actions=frozenset(Action),
            dependencies=Dependencies.ALL,
            max_array_size=MAX_ARRAY_SIZE,
            takes_any_indices=True,
            throttles_arrays=True,
            retries=True,
            time_limit_step=1,
            enforces_deadline=True,
            carries_environment=True,
            starts_directly=True,
            end_signals=("TERM",),
            reserves=True,
        )

    def inheritable(self, environment: dict[str, str]) -> dict[str, str]:
        return inheritable(environment)

    # Jobs

    def command(self, request: Request) -> list[str]:
        """There is no submit command, so this is what the supervisor would start."""
        if problem := protocol.why_too_large(self._spec(request), *self._size()):
            raise InvalidArgumentException(problem)
        return submit.build_argv(request)

    def submit(self, request: Request) -> Handle:
        spec = self._spec(request)
        if submit.needs_revision(spec) and "revision" not in self._client.call("usage"):
            raise DeniedByDrmsException(
                "an older release of drmaa2py runs this pool until its jobs have ended, and it takes no retry"
                " and no indices but a range from 1 up"
            )
        if not os.access(folder := os.path.dirname(request.notes), os.F_OK):
            self.host.make_folder(folder)
        return Handle(self._submit(spec, submit.inherited_variables(request)), self._pool)

    def _submit(self, spec: dict[str, Any], variables: dict[str, str]) -> str:
        spec = as_utf8(spec) | {"umask": self.host.umask(), "attributes": attributes.current()}
        for _ in range(_LAUNCHER_ATTEMPTS):
            if job_id := self._client.submit(spec, as_utf8(variables)):
                return job_id
            _start(self.host, "launcher", self._folder, self._address)
        raise DeniedByDrmsException(
            "the local pool cannot give a job this process's niceness, limits and groups"
        )

    def estimate(self, request: Request) -> datetime | None:
        if self._is_used():
            return status.instant(self._client.call("estimate", as_utf8(self._spec(request))))
        self.command(request)
        if reservation := request.template.reservation_id:
            raise InvalidArgumentException(f"reservation_id: there is no reservation {reservation!r}")
        return datetime.now(timezone.utc)

    def _spec(self, request: Request) -> dict[str, Any]:
        template = request.template
        submit.check_placement(template, self._machine)
        spec = submit.build_spec(request)
        if "after" in spec:
            targets = [target for _, target in submit.prerequisites(request)]
            self._other_pools.refuse_unfinished(targets, "be waited for")
        if template.disk:
            variables = {**request.environment, **(template.job_environment or {})}
            submit.check_disk(template.disk, variables.get("TMPDIR") or "/tmp")
        if template.gpus is not None or template.gpu_type:
            count = 1 if template.gpus is None else template.gpus
            callers = self.inheritable(self.host.environment()).get(DEVICES)
            spec["variables"] = submit.gpu_variables(count, callers) | spec.get("variables", {})
            if count:
                spec.update(gpus=count, devices=gpus.eligible(self._devices(), count, template.gpu_type))
        return spec

    def find(self, tag: str) -> list[Handle]:
        return [Handle(job_id, self._pool) for job_id in self._ask("find", tag)] + self._other_pools.find(tag)

    def query(self, handles: Sequence[Handle]) -> list[Report]:
        own = [handle for handle in handles if handle.cluster in ("", self._pool)]
        rows = self._ask("query", [handle.job_id for handle in own]) if own else []
        return self._reports(rows) + self._other_pools.query(handles, {row["id"] for row in rows})

    def changes(self, timeout: float) -> list[Report]:
        rows = self._client.changes(timeout)
        if any(row["state"] == status.LOST for row in rows):  # Only a query can say that a job is absent.
            self._client.expect_query()
        return self._reports(rows)

    def history(self, targets: Sequence[Target]) -> list[Report]:
        reports = []
        for target in targets:
            rows = status.recorded_rows(self.host, target.handle)
            if target.indices is not None:
                rows = _concerning(rows, set(target.indices))
            reports += status.reports(target.handle.cluster or self._pool, self.host.user, rows)
        return reports

    def control(self, action: Action, targets: Sequence[Target]) -> None:
        if action is Action.TERMINATE:
            self._other_pools.terminate(targets)
        self._other_pools.refuse_unfinished(targets, "be controlled")
        self._ask("control", action.value, [(target.handle.job_id, target.indices) for target in targets])

    def _ask(self, name: str, *arguments: Any) -> Any:
        return self._client.call(name, *arguments) if self._is_used() else []

    def _is_used(self) -> bool:
        """A pool that has never had a job or a reservation needs no supervisor to say so."""
        return os.path.isdir(self._folder) or os.path.exists(self._address)

    # Steps

    def start_step(self, request: StepRequest) -> StartedStep:
        step_id = self._submit(steps.build_spec(request), dict(request.environment))
        return steps.PoolStep(
            self.host, self._reports, self._client.call, Handle(step_id, notes=request.notes)
        )

    def terminal(self, job: Handle, machine: str, argv: Sequence[str]) -> tuple[list[str], dict[str, str]]:
        variables = self.inheritable(self.host.environment())
        for row in self._ask("query", [job.job_id]):
            variables |= {DEVICES: row["devices"]} if "devices" in row else {}
        return list(argv), variables

    def steps(self, target: Target) -> list[Report]:
        rows = [row for row in self._ask("list") if row["tag"] == steps.TAG_PREFIX + target.handle.job_id]
        reports = self._reports(sorted(rows, key=lambda row: int(row["id"])))
        for report in reports:  # The pool books no slots for a step.
            report.slots = report.machines = None
        return reports

    # Monitoring

    def jobs(self, filter: JobInfo) -> list[Report]:
        return self._reports(row for row in self._ask("list") if not row["tag"].startswith(steps.TAG_PREFIX))

    def queues(self, names: Sequence[str] | None) -> list[QueueInfo]:
        usage = self._client.call("usage")
        queue = QueueInfo(
            name=submit.QUEUE,
            available=True,
            is_default=True,
            machines=[self._machine],
            total_slots=usage["slots"],
            free_slots=usage["free_slots"],
            max_memory=usage["memory"],
            total_gpus=len(self._devices()),
            queued_jobs=usage["queued"],
            running_jobs=usage["running"],
        )
        return [queue]

    def machines(self, names: Sequence[str] | None) -> list[MachineInfo]:
        usage = self._client.call("usage")
        info = machine.describe(self.host).replace(
            available=True,
            state="busy" if usage["running"] else "idle",
            total_slots=usage["slots"],
            free_slots=usage["free_slots"],
            queues=[submit.QUEUE],
            features=[],
            gpus=[device.gpu for device in self._devices()],
        )
        return [info]

    @cached
    def _installed_devices(self) -> list[gpus.Device]:
        for argv in gpus.COMMANDS if self.host.which("nvidia-smi") else ():
            if devices := gpus.parse_devices(self.host.run(argv).stdout):
                return devices
        return []

    def _devices(self) -> list[gpus.Device]:
        variables = self.inheritable(self.host.environment())
        return gpus.visible(self._installed_devices, variables, self._options.gpus)

    # Reservations

    def reserve(self, booking: Booking) -> str:
        request = build_booking(booking, self._machine, self.host.user)
        return str(self._client.call("reserve", request, repeatable=False))

    def reservations(self) -> list[ReservationInfo]:
        return [parse_booking(booking, self._machine) for booking in self._ask("reservations")]

    def unreserve(self, reservation_id: str) -> None:
        self._client.call("unreserve", reservation_id, repeatable=False)


def _concerning(rows: list[protocol.Record], indices: set[int]) -> list[protocol.Record]:
    return [row for row in rows if any(not indices.isdisjoint(range(*p)) for p in row.get("indices", ()))]


def _start(host: Host, *arguments: str, stdin: str | None = None) -> None:
    """Run `supervisor/main.py`."""
    python = [sys.executable, "-I", "-S", "-X", "utf8", "-c", _LAUNCH, os.path.dirname(__file__)]
    # Only what Python itself may need in order to start, as when it comes from a module system.
    variables = {
        name: value for name, value in host.environment().items() if name.endswith("LD_LIBRARY_PATH")
    }
    try:
        result = host.run([*python, *arguments], stdin=stdin, environment=variables, directory="/")
    except OutcomeUnknown as error:
        raise DrmCommunicationException(f"the local supervisor did not start: {error}") from error
    kind, _, message = result.stderr.strip().partition(": ")
    if kind in ERRORS:
        raise ERRORS[kind](message)
    if result.status:
        raise result.error(default=DrmCommunicationException)
