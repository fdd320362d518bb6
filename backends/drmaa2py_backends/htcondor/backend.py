"""The backend: its declarations, and each call of the core handed on to the module that does it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence

import drmaa2py.backend as b
from drmaa2py_backends.htcondor import control, script, status, submit
from drmaa2py_backends.htcondor.client import IDS, TAG, HTCondorClient, one_of
from drmaa2py_backends.htcondor.cluster import Pool


class HTCondorBackend(b.CommandBackend):
    """HTCondor, through condor_submit, condor_q, condor_history and their relatives."""

    name = "HTCondor"
    options = frozenset({"shared_folder", "stream", "elastic"})
    cluster_variables = ("CONDOR_CONFIG", "_CONDOR_SCHEDD_HOST", "_condor_SCHEDD_HOST")
    programs = frozenset(
        {
            *("condor_config_val", "condor_history", "condor_q", "condor_qedit", "condor_status"),
            *("condor_submit", *(argv[0] for argv in control.COMMANDS.values())),
        }
    )
    shell, ids = script.SHELL, IDS
    client_class = HTCondorClient
    client: HTCondorClient
    job_id_pattern = submit.JOB_ID
    options_for, other_fields, native = submit.OPTIONS_FOR, submit.OTHER_FIELDS, submit.NATIVE
    controls = control.COMMANDS

    def __init__(self, site: b.Site) -> None:
        super().__init__(site)
        self.pool = Pool(self.client)
        self._shared_folder = site.choice("shared_folder", "auto", "true", "false")
        self._streams = site.is_on("stream", default=True)
        self._is_said_to_grow = site.is_on("elastic")

    @b.cached
    def elastic(self) -> bool:
        return self._is_said_to_grow or "FLOCK_TO" in self.pool.settings

    @classmethod
    def detect(cls, host: b.Host) -> bool:
        """Many machines have the commands only to reach other sites."""
        if not (host.which("condor_submit") and host.which("condor_config_val")):
            return False
        try:
            return Pool(HTCondorClient(b.Site(host=host, options={}, state_dir=""))).has_scheduler()
        except b.Drmaa2Exception:
            return False

    def version(self) -> str:
        if version := self.pool.settings.get("CONDOR_VERSION"):
            return version
        raise b.DrmCommunicationException("condor_config_val tells no version of HTCondor")

    @b.cached
    def _is_shared(self) -> bool:
        return self.pool.shares_folders() if self._shared_folder == "auto" else self._shared_folder == "true"

    def describe(self) -> b.Traits:
        settings = self.pool.settings
        return (
            super()
            .describe()
            ._replace(
                cluster=self.pool.scheduler_name(),
                shell=script.SHELL_WITH_REQUEUE if self._is_shared else script.SHELL,
                transfers_files=not self._is_shared,
                first_task_number=0,
                max_array_size=int(settings.get("MAX_JOBS_PER_SUBMISSION", 20_000)),
                throttles_arrays=settings.get("SCHEDD_ALLOW_LATE_MATERIALIZE", "").lower() == "true",
                history_overrules=True,
                end_signals=("TERM",),
                reserved_exit_statuses=(script.REQUEUE_STATUS,),
            )
        )

    def other_options(self, request: b.Request) -> Iterable[b.Option]:
        return submit.options(request, self._requirements(request))

    def _requirements(self, request: b.Request) -> Iterator[str]:
        if self._shared_folder == "true":
            # Unless the attribute is named, condor_submit demands our own domain.
            yield 'TARGET.FileSystemDomain =!= ""'
        container = request.template.container
        is_apptainers = container and container.runtime in (None, "apptainer", "singularity")
        if is_apptainers and any(slot.get("HasSingularity") for slot in self.pool.slots()):
            yield "TARGET.HasSingularity =?= true"

    def machines_for(self, queue: str | None) -> list[b.MachineInfo]:
        machines = self.pool.machines()
        return [] if self.pool.grows() else machines

    def check_resources(self, request: b.Request) -> None:
        """HTCondor accepts a job that no machine can match, and keeps it for ever."""
        super().check_resources(request)
        demands = [*submit.demands(request.template), *submit.implied_demands(request)]
        # A check that cannot be made is skipped.
        with contextlib.suppress(b.DeniedByDrmsException, b.DrmCommunicationException):
            for field, test in demands:
                test = test.replace("TARGET.", "")
                if not (self.pool.grows() or self.pool.has_machine(test)):
                    raise b.InvalidArgumentException(f"{field}: no machine of the pool meets {test}")

    def submit_command(self, request: b.Request, options: Sequence[b.Option]) -> b.Command:
        return submit.command(request, options, self.host.user, streams=self._streams)

    def find(self, tag: str) -> list[b.Handle]:
        reports = status.listing(self.client, one_of(TAG, [tag]))
        return list(dict.fromkeys(b.Handle(report.job_id) for report in reports))

    def query(self, handles: Sequence[b.Handle]) -> list[b.Report]:
        return status.query(self.client, handles)

    def history(self, targets: Sequence[b.Target]) -> list[b.Report]:
        return status.history(self.client, targets) if "HISTORY" in self.pool.settings else []

    def maintain(self, reports: Sequence[b.Report]) -> list[b.Report]:
        control.remove_ended(self.client, reports)
        return []

    def control(self, action: b.Action, targets: Sequence[b.Target]) -> None:
        control.control(self.client, action, targets)

    def jobs(self, filter: b.JobInfo) -> list[b.Report]:
        owner = filter.job_owner or ""
        is_plain = re.fullmatch(r"\w[\w.@-]*", owner, re.ASCII)
        return status.listing(self.client, one_of("Owner", [owner]) if is_plain else "true")

    def queues(self, names: Sequence[str] | None) -> list[b.QueueInfo]:
        return []

    def machines(self, names: Sequence[str] | None) -> list[b.MachineInfo]:
        return self.pool.machines()
