"""The backend: each call of the core, handed on to the module that does it."""

from collections.abc import Sequence

from attrs import evolve

from drmaa2py.backend import (
    SCHEDULER_FIELDS,
    Action,
    Backend,
    Booking,
    Dependencies,
    DrmCommunicationException,
    Handle,
    Host,
    ImplementationSpecificException,
    InvalidArgumentException,
    InvalidStateException,
    JobInfo,
    MachineInfo,
    QueueInfo,
    Report,
    Request,
    ReservationInfo,
    Site,
    Target,
    Traits,
)
from drmaa2py_backends.lsf import control, errors, events, fit, ids, reservations, submit, survey
from drmaa2py_backends.lsf.client import Client, read_configuration
from drmaa2py_backends.lsf.environment import for_bsub, forgetting_ours, inheritable
from drmaa2py_backends.lsf.script import LAUNCHER, SHELL
from drmaa2py_backends.lsf.times import utc_now


class LsfBackend(Backend):
    """Also `History`, `Monitoring`, and on IBM's LSF `Reservations`."""

    options = frozenset({"submit_variables", "elastic"})
    cluster_variables = ("LSF_ENVDIR",)

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._client = Client(site.host)
        self._fit = fit.Fit(self._client)
        if (elastic := site.options.get("elastic", "false").lower()) not in ("false", "true"):
            raise InvalidArgumentException(f"the lsf option elastic is false or true, not {elastic!r}")
        self._elastic = elastic == "true"

    @classmethod
    def detect(cls, host: Host) -> bool:
        # Slurm has look-alikes of bsub, bjobs and lsid, but no lsf.conf.
        return bool(host.which("bsub") and host.which("lsid") and read_configuration(host))

    def describe(self) -> Traits:
        dialect, facts = self._client.dialect, self._client.facts
        conditions = {
            "priority": bool(facts.max_priority),
            "reservation_id": dialect.is_ibm,
            "gpus": dialect.has_fix_pack(3),
            "gpu_type": dialect.has_fix_pack(6),
        }
        return Traits(
            drms_name=dialect.name,
            version=dialect.version,
            cluster=dialect.cluster,
            shell=SHELL,
            launcher=LAUNCHER if dialect.is_ibm else evolve(LAUNCHER, on_one=""),
            fields=frozenset(field for field in SCHEDULER_FIELDS if conditions.get(field, True)),
            actions=frozenset(Action),
            # A job whose done() can never be met stays pending for ever.
            dependencies=Dependencies.ENDED,
            max_array_size=facts.max_array_size,
            max_array_index=facts.max_array_size,
            throttles_arrays=True,
            time_limit_step=60,
            end_signals=("INT", "TERM", "USR2"),
            control_delay=10.0,
            plain_answer=submit.PLAIN_ANSWER,
            elastic=self._is_elastic(),
            reserves=dialect.is_ibm,
        )

    def _is_elastic(self) -> bool:
        return self._elastic or self._client.facts.grows

    def task_id(self, array_id: str, index: int) -> str:
        return f"{array_id}[{index}]"

    def parse_id(self, job_id: str) -> Target | None:
        return ids.parse_id(job_id)

    def inheritable(self, environment: dict[str, str]) -> dict[str, str]:
        return inheritable(environment)

    def command(self, request: Request) -> list[str]:
        argv = submit.bsub_command(request, self._client.facts, utc_now())
        if not self._is_elastic():
            self._fit.check(request)
        return argv

    def submit(self, request: Request) -> Handle:
        try:
            return self._bsub(request)
        except InvalidStateException:
            # LSF refuses a prerequisite that ended so long ago that it has forgotten it.
            known = {report.job_id for report in self.query([target.handle for target in request.after_any])}
            remaining = [target for target in request.after_any if target.handle.job_id in known]
            if len(remaining) == len(request.after_any):
                raise
            return self._bsub(evolve(request, after_any=remaining))

    def _bsub(self, request: Request) -> Handle:
        kept = self.site.options.get("submit_variables", "").split(",")
        clean = bool(request.template.clean_environment)
        result = self.host.run(
            self.command(request),
            stdin=forgetting_ours(request.script),
            environment=for_bsub(self.host.environment(), kept, clean=clean),
            directory=submit.submit_directory(request),
        )
        return submit.parse_submission(result)

    def find(self, tag: str) -> list[Handle]:
        # All the user's jobs are read, since only IBM can filter by description, and this is rare.
        found = (report.job_id for report in self._client.bjobs() if report.tag == tag)
        return [Handle(job_id) for job_id in dict.fromkeys(found)]

    def query(self, handles: Sequence[Handle]) -> list[Report]:
        return self._client.query(handles)

    def history(self, targets: Sequence[Target]) -> list[Report]:
        reports = self._client.bhist(targets)
        # By default bhist reads only the newest event file. All of them can take minutes.
        found = {report.job_id for report in reports}
        return reports + self._client.bhist([t for t in targets if t.handle.job_id not in found], "-n", "0")

    def control(self, action: Action, targets: Sequence[Target]) -> None:
        control.act(self._client, action, targets)

    def jobs(self, filter: JobInfo) -> list[Report]:
        if filter.job_id is not None:
            target = ids.parse_id(filter.job_id)
            return self.query([target.handle]) if target else []
        queue = ("-q", filter.queue_name) if filter.queue_name else ()
        return self._client.bjobs("-u", filter.job_owner or "all", *queue)

    def queues(self, names: Sequence[str] | None) -> list[QueueInfo]:
        return survey.queues(self._client)

    def machines(self, names: Sequence[str] | None) -> list[MachineInfo]:
        return survey.machines(self._client)

    def reserve(self, booking: Booking) -> str:
        return reservations.parse_created(self._client.run(*reservations.brsvadd_command(booking, utc_now())))

    def reservations(self) -> list[ReservationInfo]:
        return reservations.parse_listing(self._client.ask("brsvs", "-w"), utc_now())

    def unreserve(self, reservation_id: str) -> None:
        if all(info.reservation_id != reservation_id for info in self.reservations()):
            return
        # brsvdel lets the jobs go on as ordinary ones. They are killed after it, as it may be denied.
        listing = self._client.ask("bjobs", "-UF", "-u", "all", "-U", reservation_id, "0")
        if errors.is_outage(listing.stderr):
            raise listing.error((), DrmCommunicationException)
        if (result := self._client.run("brsvdel", reservation_id)).status:
            raise reservations.refusal(result, ImplementationSpecificException)
        inside = dict.fromkeys(events.jobs_in_reservation(listing.stdout, reservation_id))
        self.control(Action.TERMINATE, [Target(Handle(job_id)) for job_id in inside])
