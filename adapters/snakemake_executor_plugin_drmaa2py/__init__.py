"""A Snakemake executor for every scheduler that drmaa2py knows."""

import asyncio
import contextlib
import shlex
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Optional

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor
from snakemake_interface_executor_plugins.jobs import JobExecutorInterface
from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase

import drmaa2py
from drmaa2py.tools import summarize

_LOG_LINES = 40


@dataclass
class ExecutorSettings(ExecutorSettingsBase):
    # Snakemake builds its command line from these annotations, and does not understand `str | None`.
    contact: Optional[str] = field(  # noqa: UP045
        default=None,
        metadata={"help": "The scheduler, such as slurm or local?slots=8. By default it is detected."},
    )


common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    auto_deploy_default_storage_provider=False,
)


class Executor(RemoteExecutor):
    def __post_init__(self) -> None:
        if self.workflow.remote_execution_settings.immediate_submit:
            raise WorkflowError("The drmaa2py executor does not support --immediate-submit.")
        try:
            self.session = drmaa2py.create_job_session(contact=self.workflow.executor_settings.contact)
        except drmaa2py.Drmaa2Exception as error:
            raise WorkflowError(f"drmaa2py cannot use the scheduler: {error}") from None

    def get_job_exec_prefix(self, job: JobExecutorInterface) -> str:
        """Snakemake has entered the workflow's `workdir` by now, and the job will do so again."""
        shared = self.workflow.storage_settings.assume_common_workdir
        return f"cd {shlex.quote(self.workflow.workdir_init)}" if shared else ""

    def run_job(self, job: JobExecutorInterface) -> None:
        self.write_jobscript(job, script := self.get_jobscript(job))
        try:
            template = drmaa2py.JobTemplate(
                remote_command=script,
                job_name=self.get_jobname(job),
                join_files=True,
                min_slots=job.threads or None,
                **_requests(dict(job.resources.items())),
            )
            submitted = self.session.run_job(template, wait_for_room=True)
        except drmaa2py.Drmaa2Exception as error:
            self.report_job_error(SubmittedJobInfo(job), msg=f"The job was not submitted: {error}\n")
            return
        self.logger.info(f"Job {job.jobid} is {self.session.contact} job {submitted.job_id}.")
        self.report_job_submission(SubmittedJobInfo(job, submitted.job_id, aux={"job": submitted}))

    async def check_active_jobs(self, active_jobs: list[SubmittedJobInfo]) -> AsyncIterator[SubmittedJobInfo]:
        for active in active_jobs:
            job: drmaa2py.Job = active.aux["job"]
            info = job.last_info
            if info.termination_reason is None:
                yield active
            elif info.job_state is drmaa2py.JobState.DONE:
                with contextlib.suppress(drmaa2py.Drmaa2Exception):
                    job.reap()
                self.report_job_success(active)
            else:
                self.report_job_error(active, msg=_explain(job), aux_logs=[info.output_path])

    async def sleep(self) -> None:
        """A check reads only what drmaa2py already knows, so it costs the scheduler nothing."""
        await asyncio.sleep(0.25)

    def cancel_jobs(self, active_jobs: list[SubmittedJobInfo]) -> None:
        """Snakemake's list lacks the jobs that it is just submitting or checking. The session has them all."""
        try:
            self.session.terminate_all()
        except drmaa2py.Drmaa2Exception as error:
            name = self.session.session_name
            self.logger.error(f"The jobs of the drmaa2py session {name} were not cancelled: {error}")

    def shutdown(self) -> None:
        """A session with failed jobs stays, for their logs."""
        super().shutdown()
        with contextlib.suppress(drmaa2py.Drmaa2Exception), self.session:
            if not self.session.get_jobs():
                drmaa2py.destroy_session(self.session)


def _requests(resources: Mapping[str, Any]) -> dict[str, Any]:
    """The template fields that a rule's resources stand for."""

    def first(*names: str) -> Any:
        # A resource that depends on a file which does not exist yet is the text "<TBD>".
        return next(
            (resources[name] for name in names if resources.get(name) not in (None, 0, "<TBD>")), None
        )

    memory, minutes = first("mem_mib", "mem_mb"), first("runtime")
    return {
        "min_phys_memory": memory and f"{memory}M",
        "time_limit": minutes and f"{minutes}m",
        "gpus": first("gpu", "gpus"),
        "gpu_type": first("gpu_model"),
        "queue_name": first("queue", "partition"),
        "accounting_id": first("account"),
        "job_category": first("job_category"),
    }


def _explain(job: drmaa2py.Job) -> str:
    try:
        lines = job.read_output().splitlines()[-_LOG_LINES:]
    except drmaa2py.Drmaa2Exception as error:
        lines = [f"({error})"]
    log = "".join(f"        | {line}\n" for line in lines)
    return f"Job {job.job_id} failed: {summarize(job.last_info)}.\n{log}"
