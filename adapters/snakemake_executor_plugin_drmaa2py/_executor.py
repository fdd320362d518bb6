"""Submitting Snakemake's jobs, reporting their ends, and cancelling them."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import hashlib
import logging
import os
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor

import drmaa2py
from snakemake_executor_plugin_drmaa2py import _logs, _resources, _restart
from snakemake_executor_plugin_drmaa2py._settings import ExecutorSettings


class Executor(RemoteExecutor):  # type: ignore[misc]
    """Snakemake calls `check_active_jobs` in a thread of its own, which starts before `__post_init__`."""

    def __init__(self, workflow: Any, logger: Any) -> None:
        self._settings: ExecutorSettings = workflow.executor_settings or ExecutorSettings()
        self._unfinished: dict[Any, Future[drmaa2py.Job]] = {}
        self._unreported: dict[Any, Future[drmaa2py.Job]] = {}
        self._excluded = set((self._settings.exclude_failed_nodes or "").replace(" ", "").split(",")) - {""}
        self._usage: list[dict[str, Any]] = []
        self._warnings: set[str] = set()
        super().__init__(workflow, logger)

    def __post_init__(self) -> None:
        if self.workflow.remote_execution_settings.immediate_submit:
            raise WorkflowError("The drmaa2py executor does not support --immediate-submit.")
        logdir = self._settings.logdir
        self._logdir = (
            Path(self.workflow.workdir_init, logdir) if logdir else Path.cwd() / ".snakemake/slurm_logs"
        )
        self._choose_partition = _partition_chooser(self._settings, self.logger)
        try:
            self._session = _open_session(self._settings.contact)
            self._earlier = _restart.EarlierJobs(self._session)
        except drmaa2py.Drmaa2Exception as error:
            raise WorkflowError(f"drmaa2py cannot use the scheduler: {error}") from None
        logging.getLogger("drmaa2py").addFilter(self._forward)

    def _forward(self, record: logging.LogRecord) -> bool:
        """The library's warnings go to Snakemake's log."""
        if record.levelno >= logging.WARNING:
            self._warn_once(record.getMessage())
        return record.levelno < logging.WARNING

    def _warn_once(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            self.logger.warning(text)

    def run_job(self, job: Any) -> None:
        self.run_jobs([job])

    def run_jobs(self, jobs: list[Any]) -> None:
        """All are prepared before any is submitted, since only calls that come close together share an array."""
        try:
            picked_up = self.workflow.async_run(self._earlier.pick_up(jobs))
        except drmaa2py.Drmaa2Exception as error:
            raise WorkflowError(
                f"The outdated jobs of an earlier Snakemake were not ended: {error}"
            ) from None
        ready = []
        for job in jobs:
            self.run_job_pre(job)
            if job in picked_up:
                self.logger.info(f"Job {job.jobid} was submitted by an earlier Snakemake, and is picked up.")
                self._follow(job, Future()).set_result(picked_up[job])
                continue
            try:
                ready.append((job, self._template(job), self.workflow.async_run(_restart.new_key(job))))
            except (drmaa2py.Drmaa2Exception, WorkflowError) as error:
                self._report_error(SubmittedJobInfo(job), f"The job was not submitted: {error}\n")
        self._submit(ready)

    def _submit(self, ready: list[tuple[Any, drmaa2py.JobTemplate, str]]) -> None:
        futures, limit = [], self._settings.array_limit
        for job, template, key in ready:
            futures.append(self._session.run_job_soon(template, key=key, wait_for_room=True))
            self._follow(job, futures[-1])
            if limit and (len(futures) == limit or job is ready[-1][0]):
                concurrent.futures.wait(futures)
                futures.clear()

    def _follow(self, job: Any, future: Future[drmaa2py.Job]) -> Future[drmaa2py.Job]:
        self._unfinished[job] = self._unreported[job] = future
        return future

    def _template(self, job: Any) -> drmaa2py.JobTemplate:
        resources = _resources.resources_of(job)
        for name in _resources.unread(resources):
            self._warn_once(f"The resource {name} has no effect, as with Snakemake's Slurm plugin.")
        if self._choose_partition and not resources.get("slurm_partition"):
            resources["slurm_partition"] = self._choose_partition(job)
        template = _resources.template_for(resources, self._settings, self._session, self._excluded)
        self.write_jobscript(job, script := self.get_jobscript(job))
        return template.replace(
            args=[script],
            job_name="_".join(filter(None, [self._settings.jobname_prefix, self.get_jobname(job)])),
            working_directory=self.workflow.workdir_init,  # the job enters the Snakefile's `workdir` itself
            output_path=_logs.log_path(self._logdir, job),
            secret_environment=self.envvars() or None,
        )

    async def check_active_jobs(self, active_jobs: list[SubmittedJobInfo]) -> AsyncIterator[SubmittedJobInfo]:
        for job in [job for job, future in self._unreported.copy().items() if future.done()]:
            self._report_submission(job, self._unreported.pop(job))
        for active in active_jobs:
            if active.aux["end"].done():
                self._report_end(active)
            else:
                yield active

    async def sleep(self) -> None:
        """A check reads only what drmaa2py already knows, so it costs the scheduler nothing."""
        await asyncio.sleep(0.25)

    def _report_submission(self, job: Any, future: Future[drmaa2py.Job]) -> None:
        try:
            end = (submitted := future.result()).as_future()
        except drmaa2py.Drmaa2Exception as error:
            del self._unfinished[job]
            self._report_error(SubmittedJobInfo(job), f"The job was not submitted: {error}\n")
            return
        self.logger.info(f"Job {job.jobid} is {self._session.contact} job {submitted.job_id}.")
        self.report_job_submission(SubmittedJobInfo(job, submitted.job_id, aux={"end": end}))

    def _report_end(self, active: SubmittedJobInfo) -> None:
        job, info = self._unfinished.pop(active.job).result(), active.aux["end"].result()
        if self._settings.efficiency_report:
            with contextlib.suppress(drmaa2py.Drmaa2Exception):
                info = job.get_info()
            self._usage.append(_logs.usage(active.job.name, info))
        if info.termination_reason is drmaa2py.TerminationReason.NODE_FAILURE:
            self._excluded = self._excluded | {each.machine_name for each in info.allocated_machines or ()}
        if info.job_state is drmaa2py.JobState.DONE:
            if info.output_path and not self._settings.keep_successful_logs:
                with contextlib.suppress(OSError):
                    os.unlink(info.output_path)
            self.report_job_success(active)
        else:
            self._report_error(active, _logs.explain(job, info), aux_logs=[info.output_path])
        self._earlier.forget(job)

    def _report_error(self, active: SubmittedJobInfo, message: str, **more: object) -> None:
        if active.job.is_group():  # Snakemake leaves the message out of a group's error
            self.logger.error(message)
        self.report_job_error(active, msg=message, **more)

    def cancel_jobs(self, active_jobs: list[SubmittedJobInfo]) -> None:
        """Snakemake's list lacks the jobs that are being submitted or checked, and those not yet picked up."""
        self.wait = False
        self.wait_thread.join()
        futures = [future for future in self._unfinished.values() if not future.cancel()]
        under_way = [future for future in futures if not future.done()]
        earlier = [each for job in self.workflow.dag.needrun_jobs() for each in self._earlier.of(job)]
        self._terminate([*_accepted(futures), *earlier])
        for future in under_way:  # one that finds no room can be withdrawn after that try
            while not (future.cancel() or future.done()):
                concurrent.futures.wait([future], timeout=0.1)
        self._terminate(_accepted(under_way))

    def _terminate(self, jobs: list[drmaa2py.Job]) -> None:
        try:
            drmaa2py.control_jobs("terminate", [job for job in jobs if not job.last_info.termination_reason])
        except drmaa2py.Drmaa2Exception as error:
            self.logger.error(f"Jobs of the drmaa2py session {self._session.session_name} still run: {error}")

    def shutdown(self) -> None:
        """The session stays, since another Snakemake in this folder may be using it."""
        super().shutdown()
        logging.getLogger("drmaa2py").removeFilter(self._forward)
        with contextlib.suppress(drmaa2py.Drmaa2Exception):
            self._session.close()
        settings = self._settings
        _logs.tidy(self._logdir, 0 if settings.keep_successful_logs else settings.delete_logfiles_older_than)
        if settings.efficiency_report:
            folder = Path(settings.efficiency_report_path or ".")
            _logs.write_report(self._usage, folder, settings.efficiency_threshold, self.logger)


def _open_session(contact: str | None) -> drmaa2py.JobSession:
    """One for each folder and cluster, since several clusters may share a folder and a contact's name."""
    from drmaa2py.tools import open_worker_session

    with drmaa2py.open_monitoring_session(contact) as monitor:
        place = repr((monitor.contact, monitor.cluster_name, os.getcwd()))
    return open_worker_session(f"snakemake-{hashlib.sha256(place.encode()).hexdigest()[:12]}", contact)


def _accepted(futures: list[Future[drmaa2py.Job]]) -> list[drmaa2py.Job]:
    ended = [future for future in futures if future.done() and not future.cancelled()]
    return [future.result() for future in ended if not future.exception()]


def _partition_chooser(settings: ExecutorSettings, logger: Any) -> Callable[[Any], str | None] | None:
    """The file's format and the rules of the choice are the Slurm plugin's, so that plugin makes it."""
    if not (path := settings.partition_config or os.environ.get("SNAKEMAKE_SLURM_PARTITIONS")):
        return None
    try:
        from snakemake_executor_plugin_slurm.partitions import get_best_partition, read_partition_file
    except ImportError:
        raise WorkflowError(f"Choosing partitions by {path} needs snakemake-executor-plugin-slurm.") from None
    partitions = read_partition_file(Path(path))
    return lambda job: get_best_partition(partitions, job, logger)
