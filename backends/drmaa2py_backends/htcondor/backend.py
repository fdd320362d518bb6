"""The backend: its declarations, and each call of the core handed on to the module that does it."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence

from drmaa2py.backend import (
    Action,
    Command,
    CommandBackend,
    DeniedByDrmsException,
    Drmaa2Exception,
    DrmCommunicationException,
    Handle,
    Host,
    InvalidArgumentException,
    JobInfo,
    MachineInfo,
    Option,
    QueueInfo,
    Report,
    Request,
    Site,
    Target,
    Traits,
    cached,
)
from drmaa2py_backends.htcondor import control, script, status, submit
from drmaa2py_backends.htcondor.client import IDS, TAG, HTCondorClient, one_of
from drmaa2py_backends.htcondor.cluster import Pool


class HTCondorBackend(CommandBackend):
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

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.pool = Pool(self.client)
        self._shared_folder = site.choice("shared_folder", "auto", "true", "false")
        self._streams = site.is_on("stream", default=True)
        self._is_said_to_grow = site.is_on("elastic")

    @cached
    def elastic(self) -> bool:
        return self._is_said_to_grow or "FLOCK_TO" in self.pool.settings

    @classmethod
    def detect(cls, host: Host) -> bool:
        """Many machines have the commands only to reach other sites."""
        if not (host.which("condor_submit") and host.which("condor_config_val")):
            return False
        try:
            return Pool(HTCondorClient(Site(host=host, options={}, state_dir=""))).has_scheduler()
        except Drmaa2Exception:
            return False

    def version(self) -> str:
        if version := self.pool.settings.get("CONDOR_VERSION"):
            return version
        raise DrmCommunicationException("condor_config_val tells no version of HTCondor")

    @cached
    def _is_shared(self) -> bool:
        return self.pool.shares_folders() if self._shared_folder == "auto" else self._shared_folder == "true"

    def describe(self) -> Traits:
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

    def other_options(self, request: Request) -> Iterable[Option]:
        return submit.options(request, self._requirements(request))

    def _requirements(self, request: Request) -> Iterator[str]:
        if self._shared_folder == "true":
            # Unless the attribute is named, condor_submit demands our own domain.
            yield 'TARGET.FileSystemDomain =!= ""'
        container = request.template.container
        is_apptainers = container and container.runtime in (None, "apptainer", "singularity")
        if is_apptainers and any(slot.get("HasSingularity") for slot in self.pool.slots()):
            yield "TARGET.HasSingularity =?= true"

    def machines_for(self, queue: str | None) -> list[MachineInfo]:
        machines = self.pool.machines()
        return [] if self.pool.grows() else machines

    def check_resources(self, request: Request) -> None:
        """HTCondor accepts a job that no machine can match, and keeps it for ever."""
        super().check_resources(request)
        demands = [*submit.demands(request.template), *submit.implied_demands(request)]
        with contextlib.suppress(DeniedByDrmsException, DrmCommunicationException):  # The check is skipped.
            for field, test in demands:
                test = test.replace("TARGET.", "")
                if not (self.pool.grows() or self.pool.has_machine(test)):
                    raise InvalidArgumentException(f"{field}: no machine of the pool meets {test}")

    def submit_command(self, request: Request, options: Sequence[Option]) -> Command:
        return submit.command(request, options, self.host.user, streams=self._streams)

    def find(self, tag: str) -> list[Handle]:
        reports = status.listing(self.client, one_of(TAG, [tag]))
        return list(dict.fromkeys(Handle(report.job_id) for report in reports))

    def query(self, handles: Sequence[Handle]) -> list[Report]:
        return status.query(self.client, handles)

    def history(self, targets: Sequence[Target]) -> list[Report]:
        return status.history(self.client, targets) if "HISTORY" in self.pool.settings else []

    def maintain(self, reports: Sequence[Report]) -> list[Report]:
        control.remove_ended(self.client, reports)
        return []

    def control(self, action: Action, targets: Sequence[Target]) -> None:
        control.control(self.client, action, targets)

    def jobs(self, filter: JobInfo) -> list[Report]:
        owner = filter.job_owner or ""
        is_plain = re.fullmatch(r"\w[\w.@-]*", owner, re.ASCII)
        return status.listing(self.client, one_of("Owner", [owner]) if is_plain else "true")

    def queues(self, names: Sequence[str] | None) -> list[QueueInfo]:
        return []

    def machines(self, names: Sequence[str] | None) -> list[MachineInfo]:
        return self.pool.machines()
