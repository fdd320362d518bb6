"""Issuing Toil's jobs, and telling it of their ends. Every start of Toil imports this, so it loads no more."""

from __future__ import annotations

import contextlib
import functools
import logging
import queue
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, Any

from toil.batchSystems.abstractBatchSystem import (
    EXIT_STATUS_UNAVAILABLE_VALUE,
    BatchJobExitReason,
    InsufficientSystemResources,
    UpdatedBatchJobInfo,
)
from toil.batchSystems.abstractGridEngineBatchSystem import AbstractGridEngineBatchSystem
from toil.batchSystems.cleanup_support import BatchSystemCleanupSupport
from toil.bus import ExternalBatchIdMessage, get_job_kind
from toil.common import Config
from toil.job import JobDescription, Requirer

import drmaa2py

if TYPE_CHECKING:
    from drmaa2py import Job, JobInfo, JobTemplate

log = logging.getLogger("toil.batchSystems.drmaa2py")  # Toil shows only its own loggers' messages
_REASONS = {
    "CANCELLED": BatchJobExitReason.KILLED,
    "DEADLINE": BatchJobExitReason.KILLED,
    "PREEMPTED": BatchJobExitReason.KILLED,
    "TIME_LIMIT": BatchJobExitReason.TIMELIMIT,
    "MEMORY_LIMIT": BatchJobExitReason.MEMLIMIT,
    "NODE_FAILURE": BatchJobExitReason.LOST,
    "START_FAILURE": BatchJobExitReason.ERROR,
    "LOST": BatchJobExitReason.MISSING,
}
# They name the leader's login session, whose folder a worker would take for its locks.
_OF_THE_LOGIN = ("XDG_RUNTIME_DIR", "XDG_SESSION_ID", "DBUS_SESSION_BUS_ADDRESS")


class Drmaa2BatchSystem(AbstractGridEngineBatchSystem):
    """Only a subclass of this base has its failed jobs' logs shown, and is refused a job store that is not shared.

    Toil's leader makes all calls from one thread. Jobs have no keys: only Toil knows what has to run again.
    """

    def __init__(self, config: Config, maxCores: float, maxMemory: float, maxDisk: int) -> None:
        from toil_batch_system_drmaa2py.resources import Resources

        self._session = _open_session(config)
        try:
            self._resources = Resources(config, self._session)
            self._end(self._session.get_jobs())  # of a killed leader; they would work on the same job store
        except BaseException:
            self._close_session()
            raise
        BatchSystemCleanupSupport.__init__(self, config, maxCores, maxMemory, maxDisk)  # with no thread
        self._waiting: dict[int, JobTemplate] = {}
        """Those that `--maxJobs` holds back."""
        self._sent: dict[int, Future[Job]] = {}
        self._ended: queue.Queue[int] = queue.Queue()

    @classmethod
    def add_options(cls, parser: Any) -> None:
        parser.add_argument(
            "--drmaa2pyContact",
            dest="drmaa2py_contact",
            default=None,
            help="The scheduler for the drmaa2py batch system, such as slurm, sge, pbs, lsf or local, or a "
            "contact of drmaa2py's configuration. By default it is detected.",
        )

    @classmethod
    def setOptions(cls, setOption: Any) -> None:
        setOption("drmaa2py_contact")

    def _check_accelerator_request(self, requirer: Requirer) -> None:
        if any(each["kind"] != "gpu" for each in requirer.accelerators):
            details = ["The drmaa2py batch system has no accelerators but GPUs."]
            raise InsufficientSystemResources(requirer, "accelerators", details=details)

    def setEnv(self, name: str, value: str | None = None) -> None:
        BatchSystemCleanupSupport.setEnv(self, name, value)  # the base class refuses commas

    def issueBatchJob(
        self, command: str, job_desc: JobDescription, job_environment: dict[str, str] | None = None
    ) -> int:
        if (local_id := self.handleLocalJob(command, job_desc)) is not None:
            return local_id
        self.check_resource_request(job_desc)
        template, job_id, own = self._resources.template(job_desc), self.getNextJobID(), job_environment or {}
        hidden = [name for name in _OF_THE_LOGIN if name not in own and name not in self.environment]
        self._waiting[job_id] = template.replace(
            remote_command="/bin/sh",
            args=["-c", "".join(f"unset {name}; " for name in hidden) + f"exec {command}"],
            job_name=template.job_name or f"toil_job_{job_id}_{get_job_kind(job_desc.get_names())}",
            job_environment={**(template.job_environment or {}), **own},
            secret_environment={name: value for name, value in self.environment.items() if name not in own},
            output_path=self.format_std_out_err_path(job_id, drmaa2py.JOB_ID, "out"),
            error_path=self.format_std_out_err_path(job_id, drmaa2py.JOB_ID, "err"),
        )
        self._send()
        return job_id

    def _send(self) -> None:
        while self._waiting and len(self._sent) < self.config.max_jobs:
            template = self._waiting.pop(job_id := next(iter(self._waiting)))
            self._sent[job_id] = self._session.run_job_soon(template, wait_for_room=True)
            self._sent[job_id].add_done_callback(functools.partial(self._follow, job_id))

    def _follow(self, job_id: int, submission: Future[Job]) -> None:
        """On one of the library's threads."""
        if not (job := _job_of(submission)):
            self._ended.put(job_id)
            return
        job.as_future().add_done_callback(lambda _: self._ended.put(job_id))
        log.info("Job with batch system ID %s queued as job %s", job_id, job.job_id)
        if self._outbox is not None:
            self._outbox.publish(ExternalBatchIdMessage(job_id, job.job_id, type(self).__name__))

    def getUpdatedBatchJob(self, maxWait: float) -> UpdatedBatchJobInfo | None:
        if update := self.getUpdatedLocalJob(0):
            return update
        try:
            while (job_id := self._ended.get(timeout=maxWait)) not in self._sent:  # Toil has killed it
                pass
        except queue.Empty:
            return None
        submission = self._sent.pop(job_id)
        self._send()
        if not (job := _job_of(submission)):
            log.error("Job with batch system ID %s was refused: %s", job_id, submission.exception())
            return UpdatedBatchJobInfo(job_id, EXIT_STATUS_UNAVAILABLE_VALUE, BatchJobExitReason.ERROR)
        update = _update(job_id, job.last_info)
        with contextlib.suppress(drmaa2py.Drmaa2Exception):  # its files then go with the session
            job.reap()
        return update

    def _accepted(self) -> dict[int, JobInfo]:
        return {job_id: job.last_info for job_id, each in self._sent.items() if (job := _job_of(each))}

    def getIssuedBatchJobIDs(self) -> list[int]:
        return [*self.getIssuedLocalJobIDs(), *self._sent, *self._waiting]

    def getRunningBatchJobIDs(self) -> dict[int, float]:
        states = (drmaa2py.JobState.RUNNING, drmaa2py.JobState.SUSPENDED)
        running = {
            n: _seconds(info) or 0.0 for n, info in self._accepted().items() if info.job_state in states
        }
        return running | self.getRunningLocalJobIDs()

    def getSchedulingStatusMessage(self) -> str | None:
        reasons = {info.annotation for info in self._accepted().values() if info.annotation}
        return f"The scheduler says of the jobs: {'; '.join(sorted(reasons))}" if reasons else None

    def killBatchJobs(self, jobIDs: list[int]) -> None:
        self.killLocalJobs(jobIDs)
        for job_id in jobIDs:
            self._waiting.pop(job_id, None)
        submissions = [self._sent.pop(job_id) for job_id in jobIDs if job_id in self._sent]
        while going_out := [each for each in submissions if not (each.cancel() or each.done())]:
            wait(going_out, 0.1)  # they may find no room, and can then be cancelled
        self._end([job for each in submissions if (job := _job_of(each))])
        self._send()

    def _end(self, jobs: list[Job]) -> None:
        self._session.terminate_all(jobs)
        self._session.wait_all_terminated(jobs)

    def shutdown(self) -> None:
        try:
            self.killBatchJobs([*self._sent, *self._waiting])
        finally:
            self.shutdownLocal()
        self._close_session()

    def _close_session(self) -> None:
        """It stays only while it has jobs that a restart must end."""
        is_idle = all(job.last_info.returncode is not None for job in self._session.get_jobs())
        self._session.close()
        if is_idle:
            drmaa2py.destroy_session(self._session.session_name)


def _open_session(config: Any) -> drmaa2py.JobSession:
    settings = drmaa2py.Settings(poll_interval=config.statePollingWait or None)
    name = f"toil-{config.workflowID}"
    return drmaa2py.create_job_session(name, config.drmaa2py_contact, exist_ok=True, settings=settings)


def _job_of(submission: Future[Job]) -> Job | None:
    is_accepted = submission.done() and not submission.cancelled() and not submission.exception()
    return submission.result() if is_accepted else None


def _seconds(info: JobInfo) -> float | None:
    return None if info.wallclock_time is None else info.wallclock_time.total_seconds()


def _update(job_id: int, info: JobInfo) -> UpdatedBatchJobInfo:
    from drmaa2py.tools import summarize

    wall_time = None if (seconds := _seconds(info)) is None else max(seconds, 0.001)  # Toil takes no 0
    if info.job_state is drmaa2py.JobState.DONE:
        return UpdatedBatchJobInfo(job_id, 0, BatchJobExitReason.FINISHED, wall_time, info.job_id)
    log.warning("Job with batch system ID %s ended as job %s: %s", job_id, info.job_id, summarize(info))
    reason = _REASONS.get(info.termination_reason.name if info.termination_reason else "")
    if not reason:  # a worker that was warned stops by itself
        reason = BatchJobExitReason.TIMELIMIT if info.warned else BatchJobExitReason.FAILED
    code = info.returncode or 0
    status = 128 - code if code < 0 else info.exit_status or EXIT_STATUS_UNAVAILABLE_VALUE
    return UpdatedBatchJobInfo(job_id, status, reason, wall_time, info.job_id)
