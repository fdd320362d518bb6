"""The backend: its declarations, and each call of the core handed on to the module that does it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import drmaa2py.backend as b
from drmaa2py_backends.pbs import cluster, control, dependencies, reservations, status, submit
from drmaa2py_backends.pbs.client import (
    HOOK_REJECTED,
    IDS,
    VARIABLES,
    VERSION_COMMAND,
    PbsClient,
    pbs_version,
    refusal,
    torque_version,
)
from drmaa2py_backends.pbs.deletions import Deletions
from drmaa2py_backends.pbs.script import LAUNCHER, SHELL


class PbsBackend(b.CommandBackend):
    """OpenPBS and PBS Professional, from version 18."""

    name = "PBS"
    options = frozenset(
        {"server", "gpu_resource", "gpu_type_resource", "disk_resource", "tag", "elastic", "select"}
    )
    programs = frozenset(
        {"qsub", "qstat", "qselect", "qalter", "qdel", "qhold", "qrls", "qsig"}
        | {"pbsnodes", "pbs_rsub", "pbs_rstat", "pbs_rdel"}
    )
    directives = "drmaa2py_backends.pbs.directives:DIALECT"
    cluster_variables = ("PBS_CONF_FILE", "PBS_SERVER", "PBS_DEFAULT")
    shell, launcher, ids = SHELL, LAUNCHER, IDS
    client_class = PbsClient
    client: PbsClient
    options_for = submit.OPTIONS_FOR
    controls = control.COMMANDS

    def __init__(self, site: b.Site) -> None:
        super().__init__(site)
        self._cluster = cluster.Cluster(self.client)
        self._resources = submit.Resources(self._cluster, select=site.is_on("select", default=True))
        self._repair = dependencies.Repair(self.client)
        self._deletions = Deletions()
        self._tag_in_name = site.choice("tag", "software", "name") == "name"
        self.elastic = site.is_on("elastic")
        self._duplicates = b.HeldDuplicates()
        self.native = submit.native_options(self._cluster, tag_in_name=self._tag_in_name)
        named = {"gpu_type": self._cluster.gpus.type, "disk": self._cluster.disk}
        lacking = {"max_slots", "excluded_machines", *(field for field, name in named.items() if not name)}
        self.other_fields = b.SCHEDULER_FIELDS - lacking - {"memory_per_slot"}  # The core multiplies that.

    @b.cached
    def job_id_pattern(self) -> str:
        return rf"([0-9]{{1,12}}(\[])?\.{self._short_name()}(\.[A-Za-z0-9_-]+)*)"

    @b.cached
    def other_id_pattern(self) -> str:
        return rf"(?ai)(?<![\w.\[-])([0-9]{{1,12}}(?:\[])?\.{self._short_name()}(?![\w-])(?:\.[\w-]+)*)"

    def _short_name(self) -> str:
        return re.split(r"[^A-Za-z0-9_-]", self.client.server.name)[0]

    @classmethod
    def detect(cls, host: b.Host) -> bool:
        if not (host.which("qstat") and host.which("pbsnodes")):
            return False
        variables = host.environment()
        try:
            answer = host.run(VERSION_COMMAND, environment=VARIABLES.for_commands(variables))
        except b.DrmCommunicationException:
            return False
        if torque_version(answer):
            return True  # To be refused by name is better than to run the jobs on the login node.
        configuration = variables.get("PBS_CONF_FILE", "/etc/pbs.conf")
        return bool(pbs_version(answer)) and (
            "PBS_SERVER" in variables or host.read([configuration]) != [None]
        )

    def version(self) -> str:
        return self.client.server.version

    def describe(self) -> b.Traits:
        server = self.client.server
        return (
            super()
            .describe()
            ._replace(
                cluster=server.name,
                # `afterok` follows only the last subjob of an array, and drops the dependants of a dropped job.
                dependencies=b.Dependencies.ENDED,
                max_array_size=server.max_array_size,
                throttles_arrays=server.throttles_arrays,
                # pbs_mom looks only every 10 to 120 s. Were a finer limit its own too, the command could get two TERMs.
                time_limit_step=60,
                signal_lag=0.25,  # pbs_mom signals the processes one by one, children first
                reserves=server.takes_reservations,
            )
        )

    def prepare(self, request: b.Request) -> b.Command:
        if "memory" in request.raised and (memory := request.template.min_phys_memory):
            request = submit.with_raised_memory(request, memory)
        return super().prepare(request)

    def other_options(self, request: b.Request) -> Iterable[b.Option]:
        return [*submit.options(request, tag_in_name=self._tag_in_name), *self._resources.options(request)]

    def machines_for(self, queue: str | None) -> list[b.MachineInfo]:
        """All of them: only the site's hooks know for certain which a queue's jobs get."""
        return self._cluster.machines(with_queues=False)

    def submit_command(self, request: b.Request, options: Sequence[b.Option]) -> b.Command:
        return submit.command(self.client, request, options)

    def submit(self, request: b.Request) -> b.Handle:
        def qsub(after: Sequence[str]) -> b.Handle:
            return b.CommandBackend.submit(
                self, request._replace(after_any=[b.Target(b.Handle(i)) for i in after])
            )

        handle = dependencies.submit_after(self.client, qsub, after := submit.prerequisites(request))
        self._deletions.note(handle.job_id, after)
        return handle

    def send(self, request: b.Request, command: b.Command) -> b.Result:
        """Nothing but a refusal tells that `-l select` will not do."""
        result = super().send(request, command)
        if self._resources.learn(request, result) and (second := self.prepare(request)).argv != command.argv:
            return super().send(request, second)
        return result

    def read_answer(self, request: b.Request, result: b.Result) -> b.Handle:
        if result.status == HOOK_REJECTED:  # Its words may name other jobs.
            raise self.submit_error(request, result)
        return super().read_answer(request, result)

    def submit_error(self, request: b.Request, result: b.Result) -> b.Drmaa2Exception:
        if request.template.reservation_id and "Unknown queue" in result.stderr:
            error = result.error(default=b.InvalidArgumentException)
            return b.explained(error, "reservation_id: there is no such reservation")
        if result.status == HOOK_REJECTED and "software" in result.stderr and not self._tag_in_name:
            return b.explained(refusal(result), "the site option tag=name keeps -l software free")
        return refusal(result)

    def find(self, tag: str) -> list[b.Handle]:
        self._duplicates.expect()
        criterion = ["-N", tag] if self._tag_in_name else ["-l", f"software.eq.{tag}"]
        targets = filter(None, map(IDS.parse, self.client.select(*criterion, ended=True)))
        return list(dict.fromkeys(target.handle for target in targets))

    def query(self, handles: Sequence[b.Handle]) -> list[b.Report]:
        reports = status.query(self.client, handles)
        reports += self._deletions.reports(handles, reports)
        if self._duplicates.search_is_due(handles, reports):
            reports += status.other_held(self.client, handles)
        return reports

    def maintain(self, reports: Sequence[b.Report]) -> list[b.Report]:
        refused = self._repair.free(status.possibly_stranded(reports))
        return [
            r._replace(blocked=True, annotation=refused[r.job_id]) for r in reports if r.job_id in refused
        ]

    def stop_waiting(self, dependant: b.Handle, arrays: Sequence[b.Handle]) -> None:
        self._repair.stop_waiting(IDS.checked(dependant.job_id), {array.job_id for array in arrays})

    def history(self, targets: Sequence[b.Target]) -> list[b.Report]:
        return status.history(self.client, targets)

    def control(self, action: b.Action, targets: Sequence[b.Target]) -> None:
        control.control(self.client, self._repair, action, targets)

    def jobs(self, filter: b.JobInfo) -> list[b.Report]:
        return status.listing(self.client, filter)

    def queues(self, names: Sequence[str] | None) -> list[b.QueueInfo]:
        return self._cluster.queues()

    def machines(self, names: Sequence[str] | None) -> list[b.MachineInfo]:
        return self._cluster.machines()

    def reserve(self, booking: b.Booking) -> str:
        return reservations.reserve(self.client, booking, self._cluster.visible_machines(with_queues=False))

    def reservations(self) -> list[b.ReservationInfo]:
        return reservations.parse_reservations(self.client.read(["pbs_rstat", "-f"]).stdout)

    def unreserve(self, reservation_id: str) -> None:
        reservations.delete(self.client, reservation_id)
