"""The backend: which of Grid Engine's commands each call takes. Their words are left to the other modules."""

import re
import time
from collections.abc import Sequence
from datetime import datetime, timezone

from attrs import evolve

from drmaa2py.backend import (
    SCHEDULER_FIELDS,
    Action,
    Backend,
    Booking,
    Dependencies,
    Drmaa2Exception,
    DrmCommunicationException,
    Handle,
    Host,
    InvalidArgumentException,
    JobInfo,
    MachineInfo,
    OutcomeUnknown,
    QueueInfo,
    Report,
    Request,
    ReservationInfo,
    Site,
    Target,
    Traits,
    batches,
)
from drmaa2py_backends.sge import accounting, cluster, control, jobs, parallel, reservations, submit, verify
from drmaa2py_backends.sge.cell import NAME_FILES, cluster_name, parse_version
from drmaa2py_backends.sge.client import Client
from drmaa2py_backends.sge.environment import common_folder, for_commands, inheritable
from drmaa2py_backends.sge.errors import ERRORS, found_no_room
from drmaa2py_backends.sge.formats import checked_id
from drmaa2py_backends.sge.history import Inquiry, Unrecorded
from drmaa2py_backends.sge.script import LAUNCHER, SHELL


class SgeBackend(Backend):
    """Grid Engine, through qsub, qstat, qacct and their relatives."""

    options = frozenset({"parallel_environment", "memory_resource", "gpu_resource", "gpu_type_resource"})
    cluster_variables = ("SGE_ROOT", "SGE_CELL", "SGE_QMASTER_PORT")

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._client = Client(site.host, site.options)
        self._unrecorded = Unrecorded()

    @classmethod
    def detect(cls, host: Host) -> bool:
        if not (host.which("qsub") and host.which("qstat")):
            return False
        variables = for_commands(host.environment())
        try:
            # Debian's packages leave a cell that names no master.
            [master] = host.read([f"{common_folder(variables)}/act_qmaster"])
            if not (master and master.strip()):
                return False
            # Not `qsub -help`: PBS reads that as `-h -e lp`, and submits a job.
            answer = host.run(["qstat", "-help"], environment=variables)
        except (Drmaa2Exception, OSError):
            return False
        return parse_version(f"{answer.stdout}\n{answer.stderr}") is not None

    def describe(self) -> Traits:
        answer = self._client.run(["qstat", "-help"])
        if not (version := parse_version(f"{answer.stdout}\n{answer.stderr}")):
            error = answer.error(default=DrmCommunicationException)
            error.args = (f"qstat is not Grid Engine's, or has no cell: {error}",)
            raise error
        cell = self._client.cell
        offered = {
            "min_phys_memory": cell.memory,
            "gpus": cell.gpus,
            "gpu_type": cell.gpu_type,
            "exclusive": cell.exclusive,
            "max_slots": cell.has_parallel_environments,
            "nodes": cell.has_parallel_environments,
        }
        variables = self.host.environment()
        names = self.host.read([f"{common_folder(variables)}/{name}" for name in NAME_FILES])
        return Traits(
            cluster=cluster_name(names, variables.get("SGE_QMASTER_PORT") or "6444"),
            drms_name="Grid Engine",
            version=version,
            shell=SHELL,
            launcher=LAUNCHER,
            fields=SCHEDULER_FIELDS - {field for field, means in offered.items() if not means},
            actions=frozenset(Action),
            dependencies=Dependencies.ENDED,
            max_array_size=cell.max_array_size,
            max_array_index=2**31 - 1,
            throttles_arrays=not re.fullmatch(r"6\.[01].*|6\.2(u[1-3].*)?", version),
            time_limit_step=1,
            reserved_exit_statuses=(99, 100),
            reserves=True,
            plain_answer=submit.PLAIN_ANSWER,
        )

    def inheritable(self, environment: dict[str, str]) -> dict[str, str]:
        return inheritable(environment)

    def command(self, request: Request) -> list[str]:
        defaults = self._client.defaults("sge_request")
        argv = submit.command(request, self._client.cell, self._environment_for(request), defaults)
        if submit.would_wait(defaults):
            return submit.without_waiting(self.host.which("qsub") or "qsub", argv[1:])
        return argv

    def submit(self, request: Request) -> Handle:
        argv, script = self.command(request), submit.script(request)
        result = self._client.run(argv, stdin=script)
        if found_no_room(result) and submit.is_verified(argv):
            verify.refuse_if_hopeless(self._client, argv)
            result = self._client.run(submit.at_level(argv, "n"), stdin=script)
        return Handle(submit.parse_id(result))

    def estimate(self, request: Request) -> datetime | None:
        """Grid Engine only tells whether there is room at this moment."""
        argv = self.command(request)
        if verify.fits_now(self._client, argv):
            return datetime.now(timezone.utc) if self._fits_despite_alarms(request) else None
        if submit.is_verified(argv):
            verify.refuse_if_hopeless(self._client, argv)
        return None

    def find(self, tag: str) -> list[Handle]:
        found = self._client.details([f"*.{tag}"])
        ours = (report.job_id for report in found if report.tag == tag and report.owner == self.host.user)
        return [Handle(job_id) for job_id in dict.fromkeys(ours)]

    def query(self, handles: Sequence[Handle]) -> list[Report]:
        asked = {handle.job_id for handle in handles}
        reports = self._client.listing(self.host.user)
        watched = [report for report in reports if report.job_id in asked]
        self._find_holds(watched, self.host.user)
        if failed := [report for report in watched if report.reason]:
            jobs.explain(failed, self._client.details(list({report.job_id for report in failed})))
        return reports

    def history(self, targets: Sequence[Target]) -> list[Report]:
        inquiry = Inquiry(targets)
        inquiry.take_live(self._client.details([target.handle.job_id for target in inquiry.targets()]))
        asked_at = time.monotonic()
        calls = accounting.commands(inquiry.targets(), self.host.user, datetime.now(timezone.utc))
        answers = [self._client.run(argv) for argv in calls]
        inquiry.take_records([record for answer in answers for record in accounting.parse_records(answer)])
        lag = self._client.cell.accounting_lag if inquiry.targets() else None
        if (
            lag is not None
            and self._client.cell.lists_finished
            and not any(map(accounting.is_missing, answers))
        ):
            finished = inquiry.among(self._client.listing(self.host.user, "z"))
            inquiry.take_deleted(self._unrecorded.overdue(finished, asked_at - lag))
        return inquiry.reports

    def control(self, action: Action, targets: Sequence[Target]) -> None:
        for argv in control.commands(action, targets):
            control.check(self._client.run(argv), terminating=action is Action.TERMINATE)

    def jobs(self, filter: JobInfo) -> list[Report]:
        # Not by queue: qstat -q also lists every waiting job that could run there.
        owner = filter.job_owner if re.fullmatch(r"\w[\w.-]*", filter.job_owner or "") else None
        reports = self._client.listing(owner or "*")
        self._find_holds(reports, owner or "*")
        return reports

    def queues(self, names: Sequence[str] | None) -> list[QueueInfo]:
        machines = self._client.machines()
        gpus = self._client.gpus(machines) if self._client.cell.gpus else None
        return cluster.queue_infos(self._client.queues(), machines, gpus, self._client.listing("*"))

    def machines(self, names: Sequence[str] | None) -> list[MachineInfo]:
        # Not `qhost -h`, which fails altogether on one unknown name.
        machines = [machine for machine in self._client.machines() if names is None or machine.name in names]
        gpus = self._client.gpus(machines)
        return [cluster.machine_info(machine, self._client.cell, gpus) for machine in machines]

    def reserve(self, booking: Booking) -> str:
        names: Sequence[str | None] = []
        if booking.max_slots > 1:
            given = self.site.options.get("parallel_environment")
            names = parallel.for_booking(booking, self._client.environments, given)
        for name in names or [None]:
            result = self._client.run(reservations.command(booking, name))
            if not found_no_room(result):
                break
        return reservations.parse_id(result, self.host.user)

    def reservations(self) -> list[ReservationInfo]:
        ids = [reservation.reservation_id or "" for reservation in self._client.reservations()]
        answers = [self._client.run(["qrstat", "-xml", "-ar", ",".join(some)]) for some in batches(ids)]
        return [reservation for answer in answers for reservation in reservations.parse_reservations(answer)]

    def unreserve(self, reservation_id: str) -> None:
        result = self._client.run(["qrdel", checked_id("reservation", reservation_id)])
        if result.status and "already in deletion" not in result.stdout + result.stderr:
            raise result.error(ERRORS, OutcomeUnknown)

    def _environment_for(self, request: Request) -> str | None:
        template = request.template
        if (template.max_slots or template.min_slots or 1) == 1 or "-pe" in request.native_options:
            return None
        if (template.nodes or 1) == 1 and (given := self.site.options.get("parallel_environment")):
            return given
        return parallel.for_job(template, self._client.environments)

    def _fits_despite_alarms(self, request: Request) -> bool:
        if not (overloaded := cluster.in_alarm(self._client.machines())):
            return True
        excluded = [*(request.template.excluded_machines or ()), *overloaded]
        elsewhere = evolve(request, template=request.template.replace(excluded_machines=excluded))
        try:
            return verify.fits_now(self._client, self.command(elsewhere))
        except InvalidArgumentException:  # There may be too many to name.
            return False

    def _find_holds(self, reports: Sequence[Report], owner: str) -> None:
        if waiting := [report for report in reports if report.annotation is jobs.WAITS_FOR_JOBS]:
            # In any other order, 8.1.9 refuses these three kinds of hold, or takes them for all kinds.
            jobs.mark_held(waiting, self._client.listing(owner, "huhsho"))
