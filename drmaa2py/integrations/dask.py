"""A Dask cluster whose workers are jobs."""

# Dask's base classes have few annotations.
# mypy: allow-untyped-calls

import asyncio
import contextlib
import inspect
import itertools
import logging
import math
import ssl
import threading
from collections.abc import Callable, Mapping
from typing import Any

import drmaa2py
from drmaa2py import Drmaa2Exception, InvalidArgumentException, Job, JobState, JobTemplate, TerminationReason
from drmaa2py.integrations._job_script import choose_dialect
from drmaa2py.tools import explain_failure, needs_extra, open_worker_session

with needs_extra("dask"):
    from dask.utils import parse_bytes
    from distributed import Adaptive, Scheduler, Security, SpecCluster
    from distributed.core import Status
    from distributed.deploy.spec import ProcessInterface

    from drmaa2py.integrations._dask_job import LOOPBACK, WorkerJob, read_settings, wants_http

__all__ = ["Drmaa2Cluster"]

log = logging.getLogger("drmaa2py")

_MAX_FAILED_STARTS = 3
"""So many jobs in a row may end without having connected, before the cluster stops replacing them."""


class Drmaa2Cluster(SpecCluster):
    """Dask's scheduler runs in this process, and its workers in jobs.

    A job is described by `template`, or by the arguments of dask-jobqueue's clusters, such as `cores`, `memory`,
    `processes` and `walltime`. Those are read as the contact's scheduler would, or as `dialect` says, and
    without a template they have their defaults in `jobqueue.yaml`. `scheduler_options` go to
    `distributed.Scheduler`, `worker_options` to `distributed.Nanny`, and `SpecCluster` gets its own.

    Every connection uses TLS, and needs a key that is made for this cluster, unless `security` is a
    `distributed.Security` of your own, or False. No HTTP port is open unless those options ask for a dashboard.
    """

    def __init__(
        self,
        template: JobTemplate | None = None,
        *,
        n_workers: int = 0,
        contact: str | None = None,
        session_name: str | None = None,
        scheduler_options: Mapping[str, Any] | None = None,
        worker_options: Mapping[str, Any] | None = None,
        dialect: str | None = None,
        config_name: str | None = None,
        scheduler_cls: type[Scheduler] = Scheduler,
        **options: Any,
    ) -> None:
        self.status = Status.closed  # for Dask's finalizer, if an argument is refused
        own = {name: options.pop(name) for name in options.keys() & inspect.signature(SpecCluster).parameters}
        self._session = session = open_worker_session(session_name, contact)
        try:
            section = config_name or (None if template else dialect or session.backend_name)
            given = {**options, "scheduler_options": scheduler_options}
            settings = read_settings(given, section, is_named=bool(config_name))
            scheduler, nanny = dict(settings.get("scheduler_options", {})), dict(worker_options or {})
            security = own["security"] = _security(own.get("security", scheduler.get("security")))
            self._secrets = _variables(_security(nanny.pop("security", security)))
            self._job = WorkerJob(session, template, choose_dialect(dialect, session), settings, nanny)
            scheduler = _scheduler_options(scheduler, settings, security, session.backend_name)
        except BaseException:
            session.close()
            raise
        if "cores" in settings:
            own.setdefault("silence_logs", "error")
        if not wants_http(scheduler):  # that port asks for no secret, and no option of Dask's closes it
            closed = {"start_http_server": lambda *args, **kwargs: None}
            scheduler_cls = type(scheduler_cls.__name__, (scheduler_cls,), closed)
        self._prefix, self._numbers = own.get("name") or "worker", itertools.count()
        self._connected: set[str] = set()
        self._ending: list[Job] = []
        self._failed_starts = 0
        self._failure: str | None = None
        worker = {"cls": self._new_worker, "options": {}, "group": self._job.suffixes()}
        workers = {
            self._new_worker_name(n): worker for n in range(math.ceil(n_workers / self._job.processes))
        }
        super().__init__(workers, {"cls": scheduler_cls, "options": scheduler}, worker, **own)

    def scale(
        self, n: int | None = 0, memory: str | None = None, cores: int | None = None, *, jobs: int = 0
    ) -> Any:
        """Ask for that many workers or jobs, or that much memory or that many cores, in whole jobs.

        After the cluster has given up on failing workers, this tries afresh.
        """
        if self._failure:
            self._failure, self._failed_starts = None, 0
        workers = max(
            n or 0,
            parse_bytes(memory) / self._memory_per_worker() if memory else 0,
            (cores or 0) / self._threads_per_worker(),
        )
        jobs = max(jobs, math.ceil(round(workers / self._job.processes, 6)))
        waiting = [name for name in self.worker_spec if name not in self._connected]
        while len(self.worker_spec) > jobs and waiting:  # Dask cannot tell them if a job has several workers
            del self.worker_spec[waiting.pop()]
        return super().scale(jobs)

    scale_up = scale

    def adapt(
        self, *args: Any, minimum_jobs: int | None = None, maximum_jobs: int | None = None, **options: Any
    ) -> Adaptive:
        """Follow the work. Besides Dask's bounds, it takes bounds on the number of jobs."""
        for bound, jobs, stricter in (("minimum", minimum_jobs, max), ("maximum", maximum_jobs, min)):
            if jobs is not None:
                workers = jobs * self._job.processes
                options[bound] = stricter(workers, options.get(bound, workers))
        if self._job.processes > 1:
            options.setdefault("worker_key", _job_of)
        if not args:
            options.setdefault("Adaptive", _WholeJobs)
        return super().adapt(*args, **options)

    def job_script(self) -> str:
        """The script that each job runs, with its directives."""
        return self._job.script(self.scheduler.address if self.scheduler else "tls://scheduler:8786")

    @property
    def job_header(self) -> str:
        """The directives of `job_script`."""
        return "\n".join(self._job.header)

    @property
    def job_name(self) -> str | None:
        """The name of each job."""
        return self._job.template.job_name

    def _threads_per_worker(self) -> Any:
        return self._job.cores / self._job.processes

    def _memory_per_worker(self) -> Any:
        if not self._job.memory:
            raise InvalidArgumentException("memory: to scale by it, say how much a job has")
        return self._job.memory / self._job.processes

    def _new_worker(self, address: str, name: str) -> "_Worker":
        template = self._job.of(name, address)
        secrets = self._secrets | (template.secret_environment or {})
        return _Worker(self, name, template.replace(secret_environment=secrets))

    def _new_worker_name(self, worker_number: int) -> str:
        """Never an earlier worker's: Dask closes whatever has a lost worker's name, some seconds later."""
        return f"{self._prefix}-{next(self._numbers)}"

    async def _terminate(self, job: Job) -> None:
        """Dask closes workers side by side. Their calls become one, off the event loop."""
        self._ending.append(job)
        await asyncio.sleep(0)
        jobs, self._ending = self._ending, []
        if jobs:
            await _off_the_loop(self._session.terminate_all, jobs)

    def _update_worker_status(self, op: str, msg: Any) -> None:
        if op == "add":
            names = [str(worker["name"]) for worker in msg["workers"].values()]
            self._connected.update(
                name if name in self.worker_spec else name.rpartition("-")[0] for name in names
            )
            self._failure, self._failed_starts = None, 0
        super()._update_worker_status(op, msg)

    def _worker_ended(self, name: str, reason: str, *, on_purpose: bool) -> None:
        """Replace a worker that ended by itself, unless they keep failing to start."""
        self.workers.pop(name, None)
        if self.worker_spec.pop(name, None) is None:
            return
        if name not in self._connected:
            self._failed_starts += 1
            log.warning("a Dask worker did not start: %s", reason)
        if name not in self._connected and self._failed_starts >= _MAX_FAILED_STARTS:
            if not self._failure:
                log.error("the Dask cluster stops replacing workers and adapting, since they do not start")
            self._failure = f"{self._failed_starts} Dask workers in a row did not start; the last: {reason}"
            if self._adaptive:
                self._adaptive.stop()
        elif not on_purpose:
            super().scale(len(self.worker_spec) + 1)
        if self._failure and not self.worker_spec:
            self._failing = asyncio.create_task(self._fail_computations())

    async def _fail_computations(self) -> None:
        """No worker is coming, and Dask would let them wait for one for ever."""
        while self._failure and self.scheduler and self.status is Status.running:
            for client, state in list(self.scheduler.clients.items()):
                if keys := [task.key for task in state.wants_what if task.state != "erred"]:
                    self.scheduler.stimulus_cancel(keys, client, True, "no workers", self._failure)
            await asyncio.sleep(0.5)

    async def _wait_for_workers(self, n_workers: int = 0, timeout: float | None = None) -> None:
        waiting = asyncio.ensure_future(super()._wait_for_workers(n_workers, timeout))
        while not (await asyncio.wait([waiting], timeout=0.1))[0]:
            if self._failure and len(self.plan) < n_workers:
                waiting.cancel()
                raise RuntimeError(self._failure)
        waiting.result()

    async def _close(self) -> None:
        await super()._close()
        with contextlib.suppress(drmaa2py.InvalidSessionException):  # Dask may close a cluster twice
            await _off_the_loop(self._session.close)


class _Worker(ProcessInterface):
    """One job."""

    def __init__(self, cluster: Drmaa2Cluster, name: str, template: JobTemplate) -> None:
        super().__init__()
        self._owner, self._name, self._template = cluster, name, template
        self.job: Job | None = None
        self.job_id: str | None = None

    async def start(self) -> None:
        refusal = None
        try:
            self.job = await asyncio.wrap_future(self._owner._session.run_job_soon(self._template))
            self.job_id = self.job.job_id
        except Drmaa2Exception as error:
            refusal = str(error)
        self._watching = asyncio.create_task(self._watch(refusal))
        await super().start()

    async def _watch(self, refusal: str | None) -> None:
        reason, on_purpose = f"the job was refused: {refusal}", False
        if self.job:
            info = await self.job
            reason = await asyncio.to_thread(explain_failure, self.job)
            on_purpose = (
                info.job_state is JobState.DONE or info.termination_reason is TerminationReason.CANCELLED
            )
        async with self._owner._lock:  # Dask lists a worker only once all that start with it have started
            await super().close()
            self._owner._worker_ended(self._name, reason, on_purpose=on_purpose)

    async def close(self) -> None:
        self._watching.cancel()
        try:
            if self.job:
                await self._owner._terminate(self.job)
        except Drmaa2Exception as error:
            log.warning("cannot end the jobs of Dask's workers: %s", error)
        await super().close()


class _WholeJobs(Adaptive):
    """To give back one of a job's workers, Dask would end the job, and then ask for another."""

    async def safe_target(self) -> int:
        each = len(self.cluster.new_spec["group"])  # type: ignore[attr-defined]
        jobs = math.ceil(await super().safe_target() / each)
        return each * (jobs - 1 if jobs > 1 and jobs * each > self.maximum else jobs)


async def _off_the_loop(call: Callable[..., None], *args: object) -> None:
    """Dask closes a cluster that is left open as the interpreter exits, when a pool takes no more work."""
    if threading.main_thread().is_alive():
        await asyncio.to_thread(call, *args)
    else:
        call(*args)


def _job_of(worker: Any) -> str:
    return str(worker.name).rpartition("-")[0]


def _scheduler_options(
    given: Mapping[str, Any], settings: Mapping[str, Any], security: Security, backend: str
) -> dict[str, Any]:
    options = {"protocol": settings.get("protocol"), **given, "security": given.get("security") or security}
    is_encrypted = (options["protocol"] or "tls").removesuffix("://") in ("tls", "wss")
    if security.require_encryption and not is_encrypted:
        raise InvalidArgumentException(
            f"protocol: over {options['protocol']!r} whoever reaches a port can run code as you; "
            "if you accept that, give security=False"
        )
    if not options.keys() & {"host", "interface"}:
        if "interface" in settings:
            options["interface"] = settings["interface"]
        elif backend == "local":
            options["host"] = LOOPBACK
    return options


def _security(given: object) -> Any:
    if given is None or given is True:
        return Security.temporary()
    if given is False:
        return Security(require_encryption=False)
    if isinstance(given, Mapping):
        return Security(**given)
    if not isinstance(given, Security):
        raise InvalidArgumentException(
            f"security: expected a distributed.Security, got {type(given).__name__}"
        )
    return given


def _variables(security: Any) -> dict[str, str]:
    """A worker's part of it, as Dask's configuration. Dask reads the values as Python's literals."""
    versions = {ssl.TLSVersion.TLSv1_2: 1.2, ssl.TLSVersion.TLSv1_3: 1.3}
    values = {
        "REQUIRE_ENCRYPTION": bool(security.require_encryption),
        "TLS__CA_FILE": security.tls_ca_file,
        "TLS__WORKER__CERT": security.tls_worker_cert,
        "TLS__WORKER__KEY": security.tls_worker_key,
        "TLS__CIPHERS": security.tls_ciphers,
        "TLS__MIN_VERSION": versions.get(security.tls_min_version),
        "TLS__MAX_VERSION": versions.get(security.tls_max_version),
    }
    return {f"DASK_DISTRIBUTED__COMM__{name}": repr(value) for name, value in values.items()}
