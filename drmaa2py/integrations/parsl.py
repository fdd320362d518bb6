"""A Parsl execution provider whose blocks are jobs."""

import logging
import re
from collections.abc import Sequence

from drmaa2py import (
    Drmaa2Exception,
    InvalidArgumentException,
    Job,
    JobInfo,
    JobState,
    JobTemplate,
    TerminationReason,
)
from drmaa2py.tools import needs_extra, open_worker_session, summarize, worker_template

with needs_extra("parsl"):
    from parsl.jobs.states import JobState as BlockState
    from parsl.jobs.states import JobStatus
    from parsl.launchers import SimpleLauncher
    from parsl.launchers.base import Launcher
    from parsl.providers.base import ExecutionProvider
    from parsl.utils import RepresentationMixin

__all__ = ["Drmaa2Provider"]

log = logging.getLogger("drmaa2py")

# Held and requeued blocks are PENDING, since Parsl would not count them as HELD and would ask for more.
_STATES = {
    JobState.RUNNING: BlockState.RUNNING,
    JobState.SUSPENDED: BlockState.RUNNING,
    JobState.DONE: BlockState.COMPLETED,
    JobState.FAILED: BlockState.FAILED,
    JobState.UNDETERMINED: BlockState.FAILED,
}
# Parsl gives up when too many blocks are FAILED, so ends that say nothing against the block are told apart.
_REASONS = {
    TerminationReason.TIME_LIMIT: BlockState.TIMEOUT,
    TerminationReason.DEADLINE: BlockState.TIMEOUT,
    TerminationReason.CANCELLED: BlockState.CANCELLED,
    TerminationReason.PREEMPTED: BlockState.CANCELLED,
}


class Drmaa2Provider(ExecutionProvider, RepresentationMixin):
    """Each block is one job with the resources of `template`. The other arguments are Parsl's usual ones."""

    def __init__(
        self,
        template: JobTemplate | None = None,
        *,
        contact: str | None = None,
        session_name: str | None = None,
        init_blocks: int = 1,
        min_blocks: int = 0,
        max_blocks: int = 1,
        parallelism: float = 1,
        launcher: Launcher | None = None,
    ) -> None:
        self.template = worker_template(template, "parsl")
        self.contact, self.session_name = contact, session_name
        self.init_blocks, self.min_blocks, self.max_blocks = init_blocks, min_blocks, max_blocks
        self.parallelism, self.launcher = parallelism, launcher or SimpleLauncher()
        self.nodes_per_block = self.template.nodes or 1
        self.cores_per_node = max((self.template.min_slots or 1) // self.nodes_per_block, 1)
        memory = self.template.min_phys_memory or (self.template.memory_per_slot or 0) * self.cores_per_node
        self.mem_per_node = memory / 2**20 or None
        self.script_dir, self.resources = None, {}
        self._session = open_worker_session(session_name, contact)

    @property
    def label(self) -> str:
        """The provider's name in Parsl's logs."""
        return "drmaa2py"

    @property
    def status_polling_interval(self) -> int:
        """`status` answers from memory, so asking often costs the scheduler nothing."""
        return 1

    def submit(self, command: str, tasks_per_node: int, job_name: str = "parsl.auto") -> str:
        """Submit a block, and return its job's id."""
        if re.search(r"--cert_dir[ =]None\b", command):
            raise InvalidArgumentException(
                "whoever reaches an unencrypted executor can run code as you; give it encrypted=True"
            )
        sizes = {"PARSL_CORES": self.cores_per_node, "PARSL_MEMORY_GB": self.mem_per_node}
        variables = {name: str(size) for name, size in sizes.items() if size}
        job = self._session.run_job(
            self.template.replace(
                remote_command="bash",
                args=["-c", self.launcher(command, tasks_per_node, self.nodes_per_block)],
                job_name=job_name if self.template.job_name == "parsl" else self.template.job_name,
                job_environment=variables | (self.template.job_environment or {}),
            )
        )
        self.resources[job.job_id] = job
        return job.job_id

    def status(self, job_ids: Sequence[object]) -> list[JobStatus]:
        """What this process last learned of these blocks."""
        return [_status(job.last_info) for job in self._jobs(job_ids)]

    def cancel(self, job_ids: Sequence[object]) -> list[bool]:
        """End these blocks together, and say for each whether the scheduler accepted that."""
        try:
            self._session.terminate_all(self._jobs(job_ids))
        except Drmaa2Exception as error:
            log.warning("cannot end Parsl's blocks: %s", error)
            return [False] * len(job_ids)
        return [True] * len(job_ids)

    def _jobs(self, job_ids: Sequence[object]) -> list[Job]:
        return [self.resources.get(job_id) or self._session.get_job(str(job_id)) for job_id in job_ids]


def _status(info: JobInfo) -> JobStatus:
    """Parsl quotes the two files when it gives up on an executor."""
    state = _STATES.get(info.job_state or JobState.QUEUED, BlockState.PENDING)
    if (reason := info.termination_reason) is None:
        return JobStatus(state)
    message = f"job {info.job_id} ended: {summarize(info)}"
    return JobStatus(
        _REASONS.get(reason, state), message, info.exit_status, info.output_path, info.error_path
    )
