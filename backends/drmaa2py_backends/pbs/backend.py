"""The backend: each call of the core, handed on to the module that does it."""

import re
from collections.abc import Sequence
from datetime import datetime, timezone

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
    JobState,
    MachineInfo,
    OutcomeUnknown,
    QueueInfo,
    Report,
    Request,
    ReservationInfo,
    Site,
    Target,
    TerminationReason,
    Traits,
    TryLaterException,
)
from drmaa2py_backends.pbs import cluster, control, fit, ids, jobs, repair, reservations, server, submit
from drmaa2py_backends.pbs.client import Client
from drmaa2py_backends.pbs.environment import for_commands, inheritable
from drmaa2py_backends.pbs.errors import submit_error
from drmaa2py_backends.pbs.records import Record
from drmaa2py_backends.pbs.script import LAUNCHER, SHELL

_LARGE_ARRAY = 1000  # `qstat -t` prints a kilobyte for each subjob, even for one that waits or is long over.


class PbsBackend(Backend):
    """OpenPBS and PBS Professional, from version 18."""

    options = frozenset({"server", "gpu_resource", "gpu_type_resource", "tag", "elastic"})

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._client = Client(site.host, site.options.get("server"))
        self._gpus = cluster.GpuResources(
            site.options.get("gpu_resource", "ngpus"), site.options.get("gpu_type_resource")
        )
        self._conventions = submit.Conventions(self._gpus, _choice(site, "tag", "software", "name") == "name")
        self._elastic = _choice(site, "elastic", "false", "true") == "true"
        self._fit = fit.Fit(self._client, self._gpus, elastic=self._elastic)

    @classmethod
    def detect(cls, host: Host) -> bool:
        if not (host.which("qstat") and host.which("pbsnodes")):
            return False
        variables = host.environment()
        try:
            answer = host.run(["qstat", "--version"], environment=for_commands(variables, None))
        except DrmCommunicationException:
            return False
        if server.torque_version(answer):
            return True  # To be refused by name is better than to run the jobs on the login node.
        configuration = variables.get("PBS_CONF_FILE", "/etc/pbs.conf")
        return server.is_pbs(answer) and ("PBS_SERVER" in variables or host.read([configuration]) != [None])

    def describe(self) -> Traits:
        facts = self._client.server
        lacking = {"max_slots", "excluded_machines", *(() if self._gpus.type else ("gpu_type",))}
        return Traits(
            drms_name="PBS",
            version=facts.version,
            cluster=facts.name,
            shell=SHELL,
            launcher=LAUNCHER,
            fields=SCHEDULER_FIELDS - lacking,
            actions=frozenset(Action),
            # `afterok` follows only the last subjob of an array, and drops the dependants of a dropped job.
            dependencies=Dependencies.ENDED,
            max_array_size=facts.max_array_size,
            throttles_arrays=facts.throttles_arrays,
            # Without history nothing would tell a kill at the limit from any other, so the script does it.
            time_limit_step=None,
            signal_lag=0.25,  # pbs_mom signals the processes one by one, children first
            plain_answer=ids.plain_answer(facts.name),
            elastic=self._elastic,
            reserves=facts.takes_reservations,
        )

    def task_id(self, array_id: str, index: int) -> str:
        return ids.subjob_id(array_id, index)

    def parse_id(self, job_id: str) -> Target | None:
        return ids.parse_id(job_id)

    def inheritable(self, environment: dict[str, str]) -> dict[str, str]:
        return inheritable(environment)

    def command(self, request: Request) -> list[str]:
        return submit.command(request, self._conventions, self._fit.hosts(request), _prerequisites(request))

    def submit(self, request: Request) -> Handle:
        hosts = self._fit.hosts(request)

        def qsub(after: Sequence[str]) -> str:
            return self._qsub(submit.command(request, self._conventions, hosts, after), request)

        return Handle(repair.submit_after(self._client, qsub, _prerequisites(request)))

    def _qsub(self, argv: Sequence[str], request: Request) -> str:
        result = self._client.run(argv)
        if request.template.reservation_id and "Unknown queue" in result.stderr:
            raise InvalidArgumentException(f"reservation_id: there is no such reservation: {result.error()}")
        if result.status:
            raise submit_error(result)
        if job_id := ids.parse_submitted(result.stdout, self._client.server.name):
            return job_id
        try:
            (handle,) = self.find(request.tag)
        except (Drmaa2Exception, ValueError):
            raise result.error(default=OutcomeUnknown) from None
        return handle.job_id

    def find(self, tag: str) -> list[Handle]:
        criterion = ["-N", tag] if self._conventions.tag_in_name else ["-l", f"software.eq.{tag}"]
        found = self._client.select("-u", self.host.user, *criterion, ended=True)
        targets = filter(None, map(ids.parse_id, found))
        return list(dict.fromkeys(target.handle for target in targets))

    def query(self, handles: Sequence[Handle]) -> list[Report]:
        records = self._records(handles)
        hopeless = repair.mend(self._client, [handle.job_id for handle in handles if handle.tag], records)
        reports = self._reports(records)
        for report in reports:
            if report.job_id in hopeless:
                report.reason, report.annotation = TerminationReason.DEPENDENCY, hopeless[report.job_id]
        return reports

    def _records(self, handles: Sequence[Handle]) -> dict[str, Record]:
        large = {h.job_id for h in handles if h.indices and len(h.indices) > _LARGE_ARRAY}
        records = self._client.stat((h.job_id for h in handles if h.job_id not in large), subjobs=True)
        # The arrays come first, so that a subjob that starts meanwhile is in one answer or the other.
        arrays = self._client.stat(sorted(large))
        if any("stime" in array and array.get("job_state") != "F" for array in arrays.values()):
            active = self._client.select("-T", "-u", self.host.user, "-s", "EHRSU")
            wanted = [i for i in active if (target := ids.parse_id(i)) and target.handle.job_id in large]
            records |= self._client.stat(wanted)
        return records | arrays

    def _reports(self, records: dict[str, Record]) -> list[Report]:
        return jobs.reports(records, datetime.now(timezone.utc), elastic=self._elastic)

    def history(self, targets: Sequence[Target]) -> list[Report]:
        if not self._client.server.has_history:
            return []
        return self._reports(self._client.stat((i for t in targets for i in ids.spell(t)), subjobs=True))

    def control(self, action: Action, targets: Sequence[Target]) -> None:
        control.act(self._client, action, targets)

    def jobs(self, filter: JobInfo) -> list[Report]:
        ended = _wants_ended(filter)
        if filter.job_id is not None:
            job_ids = [filter.job_id] if ids.parse_id(filter.job_id) else []
        elif filter.job_owner and re.fullmatch(r"\w[\w.-]*", filter.job_owner, re.ASCII):
            job_ids = self._client.select("-u", filter.job_owner, ended=ended)
        else:
            return self._reports(self._client.stat_all(ended=ended))
        return self._reports(self._client.stat(job_ids, subjobs=True))

    def queues(self, names: Sequence[str] | None) -> list[QueueInfo]:
        client = self._client
        return cluster.queue_infos(client.queues(), client.vnodes(), client.server.default_queue, self._gpus)

    def machines(self, names: Sequence[str] | None) -> list[MachineInfo]:
        return cluster.machines(self._client.vnodes(), self._client.queues(), self._gpus)

    def reserve(self, booking: Booking) -> str:
        machines = cluster.machines(self._client.vnodes(), [], self._gpus)
        for select in reservations.selections(booking, machines):
            result = self._client.run(reservations.command(booking, select, datetime.now(timezone.utc)))
            if reservation_id := reservations.parse_grant(result):
                return reservation_id
        raise result.error(default=InvalidArgumentException)

    def reservations(self) -> list[ReservationInfo]:
        return reservations.parse_reservations(self._client.read(["pbs_rstat", "-f"]))

    def unreserve(self, reservation_id: str) -> None:
        self._client.read(["pbs_rdel", reservations.checked(reservation_id)], "Unknown Reservation Id")
        # One that is deleted just as its job ends stays in RESV_BEING_DELETED until it is deleted again.
        if reservations.parse_listing(
            self._client.read(["pbs_rstat", "-f", reservation_id], "Unknown Reservation Id")
        ):
            raise TryLaterException(f"reservation {reservation_id} is still ending its jobs")


def _prerequisites(request: Request) -> list[str]:
    """PBS cannot wait for a subjob, so its whole array stands in: later than need be, but never early."""
    return list(dict.fromkeys(ids.checked(target.handle.job_id) for target in request.after_any))


def _wants_ended(filter: JobInfo) -> bool:
    """History holds everyone's jobs of two weeks, so only a filter for ended ones reads it."""
    outcome = (filter.exit_status, filter.terminating_signal, filter.finish_time, filter.termination_reason)
    return filter.job_state in (JobState.DONE, JobState.FAILED) or any(part is not None for part in outcome)


def _choice(site: Site, option: str, *choices: str) -> str:
    """An option's value, by default the first choice."""
    value = site.options.get(option, choices[0]).lower()
    if value not in choices:
        raise InvalidArgumentException(f"the pbs option {option} is {' or '.join(choices)}, not {value!r}")
    return value
