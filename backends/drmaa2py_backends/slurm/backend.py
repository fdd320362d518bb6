"""The backend: its declarations, and each call of the core handed on to the module that does it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime

import drmaa2py.backend as b
from drmaa2py_backends.slurm import accounting, control, reservations, status, submit
from drmaa2py_backends.slurm.client import IDS, TOKEN, SlurmClient, token_in
from drmaa2py_backends.slurm.cluster import Cluster, is_configured
from drmaa2py_backends.slurm.script import LAUNCHER, SHELL, functions


class SlurmBackend(b.CommandBackend):
    """Slurm 21.08 and later. The option `cluster` names another cluster of the same accounting database."""

    name = "Slurm"
    options = frozenset({"cluster"})
    cluster_variables = ("SLURM_CONF", "SLURM_CONF_SERVER")
    programs = frozenset({"sacct", "sacctmgr", "sbatch", "scancel", "scontrol", "squeue", "srun"})
    directives = "drmaa2py_backends.slurm.directives:DIALECT"
    shell, launcher, ids = SHELL, LAUNCHER, IDS
    client_class = SlurmClient
    client: SlurmClient
    job_id_pattern, other_id_pattern, routine_pattern = submit.JOB_ID, submit.WORDY_JOB_ID, submit.ROUTINE
    options_for, other_fields, native = submit.OPTIONS_FOR, b.SCHEDULER_FIELDS, submit.NATIVE
    controls = control.COMMANDS

    def __init__(self, site: b.Site) -> None:
        super().__init__(site)
        self.cluster = Cluster(self.client)
        self._clusters = {"": self.cluster}  # by `Handle.cluster`
        self._limits = submit.LimitCheck(self.cluster)

    def _cluster(self, name: str) -> Cluster:
        return self._clusters.get(name) or self._clusters.setdefault(name, Cluster(self.client.on(name)))

    @classmethod
    def detect(cls, host: b.Host) -> bool:
        return is_configured(host)

    def version(self) -> str:
        return self.cluster.config.version

    def describe(self) -> b.Traits:
        config, shell = self.cluster.config, SHELL._replace(functions=functions())
        return (
            super()
            .describe()
            ._replace(
                cluster=config.name,
                # There a command outside the script's process group would escape Slurm's SIGKILL.
                shell=shell._replace(tracking="group") if config.tracking == "pgid" else shell,
                dependencies=b.Dependencies.SUCCESS,
                max_array_size=config.max_array_size,
                max_array_index=config.max_array_index,
                takes_any_indices=True,
                throttles_arrays=True,
                time_limit_step=60,
                requeues_with_more=True,
                carries_environment=True,
                history_overrules=config.has_accounting,  # a job may run out of memory and still exit 0
                signal_lag=0 if config.tracking == "cgroup" else 0.1,  # linuxproc signals children first
                control_delay=3,  # STOPPED comes and goes only once the nodes have confirmed the signal
                reserves=True,
            )
        )

    def inheritable(self, environment: dict[str, str]) -> dict[str, str]:
        return submit.inheritable(environment)

    def other_options(self, request: b.Request) -> Iterable[b.Option]:
        machines = self.cluster.layout().machine_names() if request.template.candidate_machines else ()
        return [[option] for option in submit.options(request, machines)]

    def submit_command(self, request: b.Request, options: Sequence[b.Option]) -> b.Command:
        command = submit.command(self.client, request, options)
        self._limits.check(request, command)
        return command

    def read_answer(self, request: b.Request, result: b.Result) -> b.Handle:
        """Our own cluster goes unnamed, since `--clusters` works only while accounting does."""
        handle = super().read_answer(request, result)
        if not (name := submit.cluster_named(result, handle.job_id)) or name == self.cluster.config.name:
            return handle
        self._cluster(name)  # so that `find` looks there too
        return handle._replace(cluster=name)

    def submit_error(self, request: b.Request, result: b.Result) -> b.Drmaa2Exception:
        if not result.status:
            return b.explained(result.error(default=b.OutcomeUnknown), "sbatch gave no clear job id")
        if "Job dependency problem" in result.stderr and (request.after_any or request.after_success):
            # Slurm says so from 23.02, for a job that has just been purged.
            return result.error(default=b.TryLaterException)
        return submit.error_of(result)

    def estimate(self, request: b.Request) -> datetime | None:
        return submit.estimate(self.client, self.prepare(request), request.template)

    def query(self, handles: Sequence[b.Handle]) -> list[b.Report]:
        names = sorted({handle.cluster for handle in handles} or self._clusters)
        return [report for name in names for report in status.own_jobs(self.client, name)]

    def history(self, targets: Sequence[b.Target]) -> list[b.Report]:
        groups = _by_cluster(targets) if self.cluster.config.has_accounting else {}
        return [r for name, group in groups.items() for r in accounting.history(self.client, group, name)]

    def control(self, action: b.Action, targets: Sequence[b.Target]) -> None:
        for name, group in _by_cluster(targets).items():
            control.control(self._cluster(name), action, group)

    def start_step(self, request: b.StepRequest) -> b.StartedStep:
        from drmaa2py_backends.slurm import steps

        return steps.Srun(self._cluster(request.job.cluster), request)

    def terminal(self, job: b.Handle, machine: str, argv: Sequence[str]) -> tuple[list[str], dict[str, str]]:
        from drmaa2py_backends.slurm import steps

        own = self.host.environment()
        variables = steps.variables(self.inheritable(own)) | token_in(own)
        argv = ["/usr/bin/env", "-u", TOKEN, "--", *argv] if TOKEN in own else argv
        return self.client.on(job.cluster).aimed(steps.terminal_command(job.job_id, machine, argv)), variables

    def steps(self, target: b.Target) -> list[b.Report]:
        from drmaa2py_backends.slurm import steps

        return steps.listing(self._cluster(target.handle.cluster), target)

    def jobs(self, filter: b.JobInfo) -> list[b.Report]:
        return status.matching(self.client, filter)

    def queues(self, names: Sequence[str] | None) -> list[b.QueueInfo]:
        return self.cluster.queues(names)

    def machines(self, names: Sequence[str] | None) -> list[b.MachineInfo]:
        return self.cluster.machines(names)

    def reserve(self, booking: b.Booking) -> str:
        return reservations.reserve(self.cluster, booking)

    def reservations(self) -> list[b.ReservationInfo]:
        return reservations.listing(self.cluster)

    def unreserve(self, reservation_id: str) -> None:
        reservations.delete(self.client, reservation_id)


def _by_cluster(targets: Iterable[b.Target]) -> dict[str, list[b.Target]]:
    groups: dict[str, list[b.Target]] = {}
    for target in targets:
        groups.setdefault(target.handle.cluster, []).append(target)
    return groups
