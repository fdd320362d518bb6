"""The backend: its declarations, and each call of the core handed on to the module that does it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timezone
from typing import Any

import drmaa2py.backend as b
from drmaa2py_backends.sge import cluster, control, reservations, status, submit
from drmaa2py_backends.sge.accounting import Accounting
from drmaa2py_backends.sge.client import ERRORS, IDS, VARIABLES, SgeClient, common_folder, found_no_room
from drmaa2py_backends.sge.script import LAUNCHER, SHELL

_FITS = "verification: found"


class SgeBackend(b.CommandBackend):
    """Grid Engine, through qsub, qstat, qacct and their relatives."""

    name = "Grid Engine"
    options = frozenset(
        {"parallel_environment", "memory_resource", "disk_resource", "gpu_resource", "gpu_type_resource"}
    )
    cluster_variables = ("SGE_ROOT", "SGE_CELL", "SGE_QMASTER_PORT")
    programs = frozenset(
        {
            *("qacct", "qalter", "qconf", "qdel", "qhold", "qhost", "qmod", "qrdel", "qrls", "qrsh"),
            *("qrstat", "qrsub", "qselect", "qstat", "qsub"),
        }
    )
    directives = "drmaa2py_backends.sge.directives:DIALECT"
    shell, launcher, ids = SHELL, LAUNCHER, IDS
    client_class = SgeClient
    client: SgeClient
    job_id_pattern, other_id_pattern = submit.JOB_ID, submit.WORDY_JOB_ID
    options_for = submit.OPTIONS_FOR
    controls = control.COMMANDS

    def __init__(self, site: b.Site) -> None:
        super().__init__(site)
        self.cell, self._accounting = cluster.Cell(self.client), Accounting(self.client)

    @b.cached
    def native(self) -> b.NativeOptions:
        return submit.native_options(self.cell.config)

    @b.cached
    def other_fields(self) -> Collection[str]:
        config = self.cell.config
        offered = {
            "min_phys_memory": config.memory,
            "memory_per_slot": config.memory,
            "disk": config.disk,
            "gpus": config.gpus,
            "gpu_type": config.gpu_type,
            "exclusive": config.exclusive,
            "max_slots": config.has_parallel_environments,
            "nodes": config.has_parallel_environments,
        }
        return b.SCHEDULER_FIELDS - {field for field, means in offered.items() if not means}

    @classmethod
    def detect(cls, host: b.Host) -> bool:
        if not (host.which("qsub") and host.which("qstat")):
            return False
        variables = VARIABLES.for_commands(host.environment())
        try:
            # Debian's packages leave a cell that names no master.
            [master] = host.read([f"{common_folder(variables)}/act_qmaster"])
            if not (master and master.strip()):
                return False
            # Not `qsub -help`: PBS reads that as `-h -e lp`, and submits a job.
            answer = host.run(["qstat", "-help"], environment=variables)
        except (b.Drmaa2Exception, OSError):
            return False
        return cluster.parse_version(answer) is not None

    def version(self) -> str:
        if version := cluster.parse_version(answer := self.client.ask(["qstat", "-help"])):
            return version
        raise b.explained(
            answer.error(default=b.DrmCommunicationException), "qstat is not Grid Engine's, or has no cell"
        )

    def describe(self) -> b.Traits:
        traits = super().describe()
        return traits._replace(
            cluster=self.cell.name(),
            dependencies=b.Dependencies.ENDED,
            max_array_size=self.cell.config.max_array_size,
            max_array_index=2**31 - 1,
            throttles_arrays=not re.fullmatch(r"6\.[01].*|6\.2(u[1-3].*)?", traits.version),
            time_limit_step=1,
            reserved_exit_statuses=(99, 100),
            reserves=True,
        )

    def other_options(self, request: b.Request) -> Iterable[b.Option]:
        return submit.options(request, self.cell.config, self.cell.environment_for(request))

    def submit_command(self, request: b.Request, options: Sequence[b.Option]) -> b.Command:
        return submit.command(self.client, request, options, self.cell.config)

    def send(self, request: b.Request, command: b.Command) -> b.Result:
        """`-w e` also turns away some jobs that only have to wait."""
        result = super().send(request, command)
        if not (found_no_room(result) and submit.is_verified(command)):
            return result
        self._refuse_if_unrunnable(request, command)
        return super().send(request, submit.at_level(command, "n"))

    def submit_error(self, request: b.Request, result: b.Result) -> b.Drmaa2Exception:
        # Whatever else qsub says in this form is a refusal, such as a site's own from a verification script.
        return result.error([*ERRORS, ("Unable to run job", b.DeniedByDrmsException)], b.OutcomeUnknown)

    def estimate(self, request: b.Request) -> datetime | None:
        """Grid Engine only tells whether there is room at this moment. It ignores waiting jobs and load alarms."""
        command = self.prepare(request)
        if _FITS in self._dry_run(request, command, "p").stdout:
            return datetime.now(timezone.utc) if self._fits_despite_alarms(request) else None
        if submit.is_verified(command):
            self._refuse_if_unrunnable(request, command)
        return None

    def _dry_run(self, request: b.Request, command: b.Command, level: str) -> b.Result:
        """Have qsub judge a job without taking it: `v` on an empty cluster, and `p` on the present one."""
        # A site's verification script can change the level, and so make a job of the question. Hence the hold.
        argv = [*submit.at_level(command, level).argv, *([] if "-h" in command.argv else ["-h"])]
        result = self.host.submit(command._replace(argv=argv, stdin="#!/bin/sh\n"))
        if _FITS not in result.stdout and not found_no_room(result):
            made = self.read_answer(request, result)  # That raises for any other refusal.
            self.client.run(["qdel", made.job_id])
        return result

    def _refuse_if_unrunnable(self, request: b.Request, command: b.Command) -> None:
        reserved = True
        with contextlib.suppress(b.DrmCommunicationException):  # A check that cannot be made is skipped.
            reserved = bool(reservations.summaries(self.client))
        with contextlib.suppress(b.DrmCommunicationException):
            dry_run = self._dry_run(request, command, "v")
            if found_no_room(dry_run) and not submit.may_only_wait(
                self.client, command, dry_run, self.cell.config, reserved=reserved
            ):
                raise dry_run.error(default=b.InvalidArgumentException)

    def _fits_despite_alarms(self, request: b.Request) -> bool:
        if not (overloaded := self.cell.overloaded()):
            return True
        excluded = [*(request.template.excluded_machines or ()), *overloaded]
        elsewhere = request._replace(template=request.template.replace(excluded_machines=excluded))
        try:
            return _FITS in self._dry_run(elsewhere, self.prepare(elsewhere), "p").stdout
        except b.InvalidArgumentException:  # There may be too many to name.
            return False

    def find(self, tag: str) -> list[b.Handle]:
        return status.find(self.client, tag)

    def query(self, handles: Sequence[b.Handle]) -> list[b.Report]:
        return status.query(self.client, handles)

    def script_defaults(self) -> Mapping[str, Any]:
        from drmaa2py_backends.sge.directives import default_places  # Only job scripts need that module.

        return default_places(submit.default_options(self.client))

    def history(self, targets: Sequence[b.Target]) -> list[b.Report]:
        return self._accounting.history(targets, self.cell.config)

    def control(self, action: b.Action, targets: Sequence[b.Target]) -> None:
        control.control(self.client, action, targets)

    def stop_waiting(self, dependant: b.Handle, arrays: Sequence[b.Handle]) -> None:
        control.stop_waiting(self.client, dependant, {array.job_id for array in arrays})

    def jobs(self, filter: b.JobInfo) -> list[b.Report]:
        # Not by queue: qstat -q also lists every waiting job that could run there.
        owner = filter.job_owner if re.fullmatch(r"\w[\w.-]*", filter.job_owner or "") else None
        reports = status.whole_listing(self.client, owner or "*")
        status.mark_held(self.client, reports, owner or "*")
        return reports

    def queues(self, names: Sequence[str] | None) -> list[b.QueueInfo]:
        return self.cell.queues(status.whole_listing(self.client, "*"))

    def machines(self, names: Sequence[str] | None) -> list[b.MachineInfo]:
        return self.cell.machines(names)

    def reserve(self, booking: b.Booking) -> str:
        environments = self.cell.environments_for(booking) if booking.max_slots > 1 else []
        return reservations.reserve(self.client, booking, environments)

    def reservations(self) -> list[b.ReservationInfo]:
        return reservations.listing(self.client)

    def unreserve(self, reservation_id: str) -> None:
        reservations.delete(self.client, reservation_id)
