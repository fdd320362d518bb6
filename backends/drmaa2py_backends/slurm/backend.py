"""The Slurm backend: it runs the commands that the other modules build and read."""

import contextlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timezone

from attrs import evolve

from drmaa2py.backend import (
    SCHEDULER_FIELDS,
    Action,
    Backend,
    Booking,
    DeniedByDrmsException,
    Dependencies,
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
    StartedStep,
    StepRequest,
    Target,
    Traits,
    TryLaterException,
)
from drmaa2py_backends.slurm import (
    cluster,
    detection,
    environment,
    errors,
    estimates,
    ids,
    jobs,
    reservations,
    steps,
    submit,
)
from drmaa2py_backends.slurm.client import Client
from drmaa2py_backends.slurm.control import control
from drmaa2py_backends.slurm.limits import Limits
from drmaa2py_backends.slurm.script import LAUNCHER, SHELL

_FEW_TASKS = 100
_OWN = ("--me", "--states=all")


class SlurmBackend(Backend):
    """Slurm 21.08 and later. The option `cluster` names another cluster of the same accounting database."""

    options = frozenset({"cluster"})
    cluster_variables = ("SLURM_CONF", "SLURM_CONF_SERVER")

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._home = Client(self.host, site.options.get("cluster", ""))
        self._clients = {"": self._home}  # by `Handle.cluster`: a site's wrapper may send jobs elsewhere
        self._limits = Limits(self._home)

    @classmethod
    def detect(cls, host: Host) -> bool:
        return detection.is_configured(host)

    def describe(self) -> Traits:
        config = self._home.config()
        return Traits(
            drms_name="Slurm",
            version=config.version,
            shell=SHELL,
            cluster=config.name,
            fields=SCHEDULER_FIELDS,
            actions=frozenset(Action),
            dependencies=Dependencies.SUCCESS,
            max_array_size=config.max_array_size,
            max_array_index=config.max_array_index,
            throttles_arrays=True,
            time_limit_step=60,
            carries_environment=True,
            plain_answer="([0-9]+)(;[A-Za-z0-9_.-]+)?",
            history_overrules=config.has_accounting,  # a job may run out of memory and still exit 0
            signal_lag=0 if config.has_cgroups else 0.1,  # proctrack/linuxproc signals children first
            control_delay=3,  # STOPPED comes and goes only once the nodes have confirmed the signal
            reserves=True,
            launcher=LAUNCHER,
        )

    def task_id(self, array_id: str, index: int) -> str:
        return ids.of_task(array_id, index)

    def parse_id(self, job_id: str) -> Target | None:
        return ids.parse(job_id)

    def inheritable(self, variables: dict[str, str]) -> dict[str, str]:
        return environment.inheritable(variables)

    def command(self, request: Request) -> list[str]:
        machines = self._home.layout().machine_names() if request.template.candidate_machines else ()
        argv = self._home.aimed(["sbatch", *submit.options(request, machines)])
        self._limits.check(request, argv, self._variables(request))
        return argv

    def submit(self, request: Request) -> Handle:
        argv = self.command(request)
        if request.template.clean_environment:
            self.host.write(
                {request.notes: environment.export_file(request.environment, self.host.which("srun"))}
            )
        result = self._home.sbatch(argv, request.script, self._variables(request))
        answer = submit.parse_answer(result.stdout)
        if answer and not result.status:
            return evolve(self._handle(*answer), notice=submit.parse_notice(result))
        if answer or not result.status:
            raise errors.explained(result.error(default=OutcomeUnknown), "sbatch gave no clear job id")
        if "Job dependency problem" in result.stderr and (request.after_any or request.after_success):
            raise result.error(default=TryLaterException)  # from 23.02, for a job that has just been purged
        raise errors.submission_error(result)

    def estimate(self, request: Request) -> datetime | None:
        return estimates.start_of(self._home, self.command(request), request, self._variables(request))

    def _variables(self, request: Request) -> Mapping[str, str]:
        """A clean job gets its variables from a file, while sbatch and any wrapper need the user's."""
        clean = request.template.clean_environment
        variables = self.inheritable(self.host.environment()) if clean else request.environment
        return environment.for_sbatch(variables, request.template)

    def _handle(self, job_id: str, name: str) -> Handle:
        """Our own cluster goes unnamed, since `--clusters` works only while accounting does."""
        if not name or self._home.is_known_as(name):
            return Handle(job_id)
        self._client(name)  # so that `find` looks there too
        return Handle(job_id, name)

    def _client(self, name: str) -> Client:
        return self._clients.get(name) or self._clients.setdefault(name, Client(self.host, name))

    def find(self, tag: str) -> list[Handle]:
        reports = (report for name in list(self._clients) for report in self._own_jobs(name))
        return list(dict.fromkeys(Handle(r.job_id, r.cluster) for r in reports if r.tag == tag))

    def query(self, handles: Sequence[Handle]) -> list[Report]:
        names = sorted({handle.cluster for handle in handles}) or [""]
        return [report for name in names for report in self._own_jobs(name)]

    def _own_jobs(self, name: str) -> list[Report]:
        rows = self._client(name).squeue(_OWN, jobs.QUEUE_FIELDS)
        return jobs.parse_queue(self._with_siblings(rows, _OWN), name)

    def _with_siblings(self, rows: list[list[str]], options: Sequence[str]) -> list[list[str]]:
        """Replace the rows of jobs that have moved. A sibling that is down leaves its jobs as they were."""
        moved = jobs.moved(rows)
        for sibling in set(moved.values()):
            with contextlib.suppress(DrmCommunicationException):
                theirs = Client(self.host, sibling).squeue(options, jobs.QUEUE_FIELDS)
                rows = [row for row in rows if moved.get(row[0]) != sibling]
                rows += [row for row in theirs if moved.get(row[0]) == sibling]
        return rows

    def history(self, targets: Sequence[Target]) -> list[Report]:
        if not self._home.config().has_accounting:
            return []
        return [r for name, group in _by_cluster(targets).items() for r in self._accounts(name, group)]

    def _accounts(self, name: str, targets: Sequence[Target]) -> list[Report]:
        """A few tasks of a large array are asked for by their ids, which finds only those that started."""

        def ask(wanted: Collection[str]) -> list[Report]:
            return jobs.parse_history(self._client(name).sacct(wanted, jobs.HISTORY_FIELDS), name)

        tasks = {task for target in targets if _is_few(target) for task in ids.spelled_out(target)}
        found = ask(tasks | {target.handle.job_id for target in targets if not _is_few(target)})
        seen = {ids.of_task(r.job_id, r.indices[0].start) for r in found if r.indices}
        missed = {task.partition("_")[0] for task in tasks - seen}
        return [report for report in found if report.job_id not in missed] + ask(missed)

    def control(self, action: Action, targets: Sequence[Target]) -> None:
        for name, group in _by_cluster(targets).items():
            control(self._client(name), action, group)

    def start_step(self, request: StepRequest) -> StartedStep:
        return steps.Srun(self.host, self._client(request.job.cluster), request)

    def terminal(self, job: Handle, machine: str, argv: Sequence[str]) -> tuple[list[str], dict[str, str]]:
        command = self._client(job.cluster).aimed(steps.terminal_command(job.job_id, machine, argv))
        return command, steps.variables(self.inheritable(self.host.environment()))

    def steps(self, target: Target) -> list[Report]:
        client, [job_id] = self._client(target.handle.cluster), ids.spelled_out(target)
        try:
            live = client.squeue(["--steps", f"--jobs={job_id}"], steps.LIVE_FIELDS)
        except DrmCommunicationException as error:
            if "Invalid job id" not in (error.output or ""):
                raise
            live = []
        ended = client.sacct([job_id], jobs.HISTORY_FIELDS) if client.config().has_accounting else []
        own = [[row for row in rows if row[0].startswith(f"{job_id}.")] for rows in (live, ended)]
        return steps.merge(own[0], own[1], target.handle.cluster)

    def jobs(self, filter: JobInfo) -> list[Report]:
        target = ids.parse(filter.job_id) if filter.job_id else None
        if filter.job_id and not target:
            return []
        narrowing = {
            "--jobs": target and target.handle.job_id.partition("+")[0],
            "--user": filter.job_owner,
            "--partition": filter.queue_name,
            # The default is the live jobs. Naming their states would miss those that a flag masks.
            "--states": None if filter.job_state in (JobState.QUEUED, JobState.RUNNING) else "all",
        }
        try:
            options = [f"{option}={wanted}" for option, wanted in narrowing.items() if wanted]
            rows = self._home.squeue(options, jobs.QUEUE_FIELDS)
            return jobs.parse_queue(self._with_siblings(rows, options))
        except DrmCommunicationException as error:
            if any(piece in (error.output or "") for piece in ("Invalid job id", "Invalid user:")):
                return []
            raise

    def queues(self, names: Sequence[str] | None) -> list[QueueInfo]:
        partitions = self._home.show("partition")
        known = cluster.parse_queues(partitions, cluster.parse_machines(self._home.show_if_permitted("node")))
        queues = {queue.name or "": queue for queue in known if names is None or queue.name in names}
        if not queues:
            return []
        options = [] if names is None else [f"--partition={','.join(queues)}"]
        return cluster.with_load(queues.values(), self._home.squeue(options, cluster.LOAD_FIELDS))

    def machines(self, names: Sequence[str] | None) -> list[MachineInfo]:
        return self._home.machines(names)

    def reserve(self, booking: Booking) -> str:
        cores = None
        if booking.machines is not None:
            machines, now = self.machines(booking.machines), datetime.now(timezone.utc)
            cores = reservations.choose_cores(booking, machines, self.reservations(), now)
        words = reservations.specification(booking, cores, self._home.config().release)
        result = self._home.run(["scontrol", "create", "reservation", *words])
        if not result.status:
            return booking.name
        error = result.error(errors.ERRORS, OutcomeUnknown)
        if not isinstance(error, DeniedByDrmsException):
            raise error
        for user in booking.users:  # Slurm has the same words for an unknown user as for a missing right
            if user != self.host.user and self.host.run(["id", "--", user]).status:
                raise InvalidArgumentException(f"users_acl: there is no user {user!r}")
        grant = f"sacctmgr modify user {self.host.user} set AdminLevel=Operator"
        advice = f"only operators may reserve; ask an administrator for this reservation, or for `{grant}`"
        raise errors.explained(error, advice)

    def reservations(self) -> list[ReservationInfo]:
        text = self._home.show("reservation")
        return reservations.parse_reservations(text, self._home.layout().machines if "Nodes=" in text else {})

    def unreserve(self, reservation_id: str) -> None:
        """Deleting comes first, so that a user without the right loses no job."""
        result = self._home.run(["scontrol", "delete", f"ReservationName={reservation_id}"])
        if not result.status or "Requested reservation is invalid" in result.stderr:
            return
        if "is in use" in result.stderr:
            cancel = self._home.run(["scancel", "--verbose", f"--reservation={reservation_id}"])
            errors.check_control(cancel, (*errors.ALREADY_GONE, "No active jobs match"))
        raise result.error(errors.ERRORS, OutcomeUnknown)


def _by_cluster(targets: Iterable[Target]) -> dict[str, list[Target]]:
    groups: dict[str, list[Target]] = {}
    for target in targets:
        groups.setdefault(target.handle.cluster, []).append(target)
    return groups


def _is_few(target: Target) -> bool:
    return 0 < len(target.indices or ()) <= _FEW_TASKS < len(target.handle.indices or ())
