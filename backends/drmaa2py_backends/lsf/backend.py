"""The backend: its declarations, and each call of the core handed on to the module that does it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import drmaa2py.backend as b
from drmaa2py_backends.lsf import accounting, cluster, control, reservations, status, submit
from drmaa2py_backends.lsf.client import IDS, LsfClient, read_configuration, utc_now
from drmaa2py_backends.lsf.failed_starts import FailedStarts
from drmaa2py_backends.lsf.script import LAUNCHER, SHELL
from drmaa2py_backends.lsf.unfit_jobs import UnfitJobs, note_long_wait


class LsfBackend(b.CommandBackend):
    """IBM's LSF and its open descendants, through bsub, bjobs, bhist and their relatives."""

    name = "LSF"
    options = frozenset({"submit_variables", "elastic"})
    programs = frozenset(
        {"bsub", "bjobs", "bhist", "bkill", "bstop", "bresume", "brsvadd", "brsvs", "brsvdel"}
        | {"bparams", "bqueues", "bhosts", "bmgroup", "lsid", "lshosts", "lsload"}
    )
    directives = "drmaa2py_backends.lsf.directives:DIALECT"
    cluster_variables = ("LSF_ENVDIR",)
    shell, ids = SHELL, IDS
    client_class = LsfClient
    client: LsfClient
    job_id_pattern, other_id_pattern = submit.JOB_ID, submit.OTHER_JOB_ID
    routine_pattern = submit.ROUTINE
    options_for, other_fields = submit.OPTIONS_FOR, b.SCHEDULER_FIELDS
    controls = control.COMMANDS

    def __init__(self, site: b.Site) -> None:
        super().__init__(site)
        self._failed_starts = FailedStarts(self.client)
        self._unfit_jobs = UnfitJobs(self.client)
        self._duplicates = b.HeldDuplicates()
        self._is_said_to_grow = site.is_on("elastic")

    @b.cached
    def elastic(self) -> bool:
        return self._is_said_to_grow or self.facts.grows

    @b.cached
    def facts(self) -> cluster.Facts:
        return cluster.read_facts(self.client)

    @b.cached
    def native(self) -> b.NativeOptions:
        return submit.native_options(self.client.dialect)

    @classmethod
    def detect(cls, host: b.Host) -> bool:
        # Slurm has look-alikes of bsub, bjobs and lsid, but no lsf.conf.
        return bool(host.which("bsub") and host.which("lsid") and read_configuration(host))

    def version(self) -> str:
        return self.client.dialect.version

    def describe(self) -> b.Traits:
        traits, dialect, facts = super().describe(), self.client.dialect, self.facts
        offered = {
            "priority": bool(facts.max_priority),
            "reservation_id": dialect.is_ibm,
            "gpus": dialect.has_fix_pack(3),
            "gpu_type": dialect.has_fix_pack(6),
        }
        return traits._replace(
            drms_name=dialect.name,
            cluster=dialect.cluster,
            launcher=LAUNCHER if dialect.is_ibm else LAUNCHER._replace(on_one=""),
            fields=frozenset(field for field in traits.fields if offered.get(field, True)),
            # A job whose done() can never be met stays pending for ever.
            dependencies=b.Dependencies.ENDED,
            max_array_size=facts.max_array_size,
            max_array_index=facts.max_array_size,
            throttles_arrays=True,
            time_limit_step=60,
            end_signals=("INT", "TERM", "USR2"),
            control_delay=10.0,
            reserves=dialect.is_ibm,
        )

    def prepare(self, request: b.Request) -> b.Command:
        if "memory" in request.raised:
            request = submit.without_reserved_memory(request, self.native)
        return super().prepare(request)

    def other_options(self, request: b.Request) -> Iterable[b.Option]:
        return submit.options(request, self.facts, utc_now())

    def machines_for(self, queue: str | None) -> list[b.MachineInfo]:
        """The default queue counts for nothing, as a site's esub often picks another by the job's size."""
        return cluster.machines_for(self.client, queue)

    def check_resources(self, request: b.Request) -> None:
        """`gmodel` has patterns of its own, and a reservation brings its own machines."""
        queue = None if request.template.reservation_id else request.template.queue_name
        memory = submit.memory_per_machine(request.template)
        template = request.template.replace(
            gpu_type=None, queue_name=queue, min_phys_memory=memory, memory_per_slot=None
        )
        super().check_resources(request._replace(template=template))

    def submit_command(self, request: b.Request, options: Sequence[b.Option]) -> b.Command:
        return submit.command(self.client, request, options)

    def submit(self, request: b.Request) -> b.Handle:
        try:
            return super().submit(request)
        except b.InvalidStateException:
            # LSF refuses a prerequisite that ended so long ago that it has forgotten it.
            handles = [target.handle for target in request.after_any]
            known = {report.job_id for report in status.query(self.client, handles)} if handles else set()
            remaining = [target for target in request.after_any if target.handle.job_id in known]
            if len(remaining) == len(handles):
                raise
            return super().submit(request._replace(after_any=remaining))

    def read_answer(self, request: b.Request, result: b.Result) -> b.Handle:
        """Sites have seen exit status 0 with a refusal, whose words may hold a number."""
        if "not submitted" in result.stderr and "is submitted" not in result.stdout:
            raise self.submit_error(request, result)
        return super().read_answer(request, result)

    def submit_error(self, request: b.Request, result: b.Result) -> b.Drmaa2Exception:
        return submit.failure(result)

    def query(self, handles: Sequence[b.Handle]) -> list[b.Report]:
        now = utc_now()
        reports = [note_long_wait(report, now) for report in status.query(self.client, handles)]
        if self._duplicates.search_is_due(handles, reports):
            reports += status.other_held(self.client, handles)
        return reports

    def find(self, tag: str) -> list[b.Handle]:
        self._duplicates.expect()
        return super().find(tag)

    def maintain(self, reports: Sequence[b.Report]) -> list[b.Report]:
        unfit = [] if self.elastic else self._unfit_jobs.explain(reports, self.facts)
        return [*self._failed_starts.explain(reports), *unfit]

    def history(self, targets: Sequence[b.Target]) -> list[b.Report]:
        return accounting.history(self.client, targets)

    def control(self, action: b.Action, targets: Sequence[b.Target]) -> None:
        control.control(self.client, action, targets)

    def jobs(self, filter: b.JobInfo) -> list[b.Report]:
        if filter.job_id is not None:
            target = IDS.parse(filter.job_id)
            return status.query(self.client, [target.handle]) if target else []
        queue = ("-q", filter.queue_name) if filter.queue_name else ()
        return status.listing(self.client, "-u", filter.job_owner or "all", *queue)

    def queues(self, names: Sequence[str] | None) -> list[b.QueueInfo]:
        return cluster.queues(self.client)

    def machines(self, names: Sequence[str] | None) -> list[b.MachineInfo]:
        return cluster.machines(self.client)

    def reserve(self, booking: b.Booking) -> str:
        return reservations.reserve(self.client, booking)

    def reservations(self) -> list[b.ReservationInfo]:
        return reservations.listing(self.client)

    def unreserve(self, reservation_id: str) -> None:
        # The jobs are killed only afterwards, as the deletion may be denied.
        self.control(b.Action.TERMINATE, reservations.delete(self.client, reservation_id))
