"""A Dask cluster whose workers are jobs."""

# Dask's base classes have few annotations.
# mypy: allow-untyped-calls

import asyncio
import contextlib
import itertools
import json
import logging
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping
from typing import Any

import drmaa2py
from drmaa2py import Drmaa2Exception, InvalidArgumentException, Job, JobState, JobTemplate, TerminationReason
from drmaa2py.tools import explain_failure, needs_extra, open_worker_session, worker_template

with needs_extra("dask"):
    from distributed import Nanny, Scheduler, Security, SpecCluster
    from distributed.comm.addressing import get_address_host
    from distributed.core import Status
    from distributed.deploy.spec import ProcessInterface

    from drmaa2py.integrations._dask_servers import NannyWithoutHttp, SchedulerWithoutHttp, wants_http

__all__ = ["Drmaa2Cluster"]

log = logging.getLogger("drmaa2py")

_LOOPBACK = "127.0.0.1"
_MAX_FAILED_STARTS = 3
"""So many workers in a row may end without having connected, before the cluster stops replacing them."""
_WORKER_SECURITY = (
    *("require_encryption", "tls_ca_file", "tls_worker_cert", "tls_worker_key"),
    *("tls_ciphers", "tls_min_version", "tls_max_version"),
)


class Drmaa2Cluster(SpecCluster):
    """Dask's scheduler runs in this process, and each worker in a job with the resources of `template`.

    A worker has a thread for each slot, and the job's memory as its limit. `scheduler_options` go to
    `distributed.Scheduler`, `worker_options` to `distributed.Nanny`, and the rest to `SpecCluster`.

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
        **options: Any,
    ) -> None:
        self._template = worker_template(template, "dask-worker")
        nanny, scheduler = _nanny_options(self._template, worker_options or {}), dict(scheduler_options or {})
        self._session = session = open_worker_session(session_name, contact)
        try:
            security = options["security"] = _security(options.get("security", scheduler.get("security")))
        except BaseException:
            session.close()
            raise
        scheduler["security"] = scheduler.get("security") or security
        self._key_folder = tempfile.mkdtemp(prefix="dask-", dir=session.get_files_folder())
        for_workers = nanny.get("security") or {name: getattr(security, name) for name in _WORKER_SECURITY}
        nanny["security"] = _with_keys_in_files(for_workers, self._key_folder)
        self._submit = _Batched(session.run_jobs)
        self._terminate = _Batched(self._terminate_all)
        self._numbers = itertools.count()
        self._connected: set[str] = set()
        self._failed_starts = 0
        self._failure: str | None = None
        if session.backend_name == "local" and "interface" not in scheduler:
            scheduler.setdefault("host", _LOOPBACK)
        worker = {"cls": self._new_worker, "options": nanny}
        workers = {self._new_worker_name(n): worker for n in range(n_workers)}
        kind = Scheduler if wants_http(scheduler) else SchedulerWithoutHttp
        super().__init__(workers, {"cls": kind, "options": scheduler}, worker, **options)

    def scale(self, n: int = 0, memory: str | None = None, cores: int | None = None) -> Any:
        """Ask for that many workers. After the cluster has given up on failing ones, this tries afresh."""
        if self._failure:
            self._failure, self._failed_starts = None, 0
        return super().scale(n, memory, cores)

    def _new_worker(self, address: str, **options: Any) -> "_Worker":
        if get_address_host(address) == _LOOPBACK and "interface" not in options:
            options.setdefault("host", _LOOPBACK)  # else the worker would listen on every interface
        kind = Nanny if wants_http(options) else NannyWithoutHttp
        spec = json.dumps({"cls": f"{kind.__module__}.{kind.__name__}", "opts": options})
        args = ["-m", "distributed.cli.dask_spec", address, "--spec", spec]
        return _Worker(
            self, options["name"], self._template.replace(remote_command=sys.executable, args=args)
        )

    def _new_worker_name(self, worker_number: int) -> str:
        """Never an earlier worker's: Dask closes whatever has a lost worker's name, some seconds later."""
        return f"worker-{next(self._numbers)}"

    def _terminate_all(self, jobs: list[Job]) -> list[Job]:
        self._session.terminate_all(jobs)
        return jobs

    def _update_worker_status(self, op: str, msg: Any) -> None:
        if op == "add":
            self._connected.update(worker["name"] for worker in msg["workers"].values())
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
            if self._failure and len(self.worker_spec) < n_workers:
                waiting.cancel()
                raise RuntimeError(self._failure)
        waiting.result()

    async def _close(self) -> None:
        await super()._close()
        await asyncio.to_thread(shutil.rmtree, self._key_folder, ignore_errors=True)
        with contextlib.suppress(drmaa2py.InvalidSessionException):  # Dask may close a cluster twice
            await asyncio.to_thread(self._session.close)


class _Worker(ProcessInterface):
    def __init__(self, cluster: Drmaa2Cluster, name: str, template: JobTemplate) -> None:
        super().__init__()
        self._owner, self._name, self._template = cluster, name, template
        self.job: Job | None = None

    async def start(self) -> None:
        refusal = None
        try:
            self.job = await self._owner._submit(self._template)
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
            log.warning("cannot end a Dask worker's job: %s", error)
        await super().close()


class _Batched:
    """Dask starts and closes workers side by side. Their calls become one, off the event loop."""

    def __init__(self, call: Callable[[list[Any]], list[Job]]) -> None:
        self._call = call
        self._items: list[Any] = []

    async def __call__(self, item: object) -> Job:
        if not self._items:
            self._results = asyncio.create_task(self._flush())
        self._items.append(item)
        position = len(self._items) - 1
        return (await asyncio.shield(self._results))[position]

    async def _flush(self) -> list[Job]:
        items, self._items = self._items, []
        return await asyncio.to_thread(self._call, items)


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


def _with_keys_in_files(security: Mapping[str, Any], folder: str) -> dict[str, Any]:
    """A worker's options are on its command line. To Dask, text of several lines is a key, and other text a path."""
    fields = dict(security)
    for name, value in security.items():
        if isinstance(value, str) and "\n" in value:
            with tempfile.NamedTemporaryFile("w", suffix=".pem", dir=folder, delete=False) as file:
                file.write(value)
            fields[name] = file.name
    return fields


def _nanny_options(template: JobTemplate, given: Mapping[str, Any]) -> dict[str, Any]:
    memory = template.min_phys_memory or (template.memory_per_slot or 0) * (template.min_slots or 1)
    options = {
        "nthreads": template.min_slots or 1,
        "memory_limit": memory * 1024 or "auto",
        "death_timeout": 60,  # a job that starts after the cluster has gone must not idle until its limit
        **given,
    }
    if "name" in given:
        raise InvalidArgumentException("worker_options: the cluster names its workers")
    try:
        json.dumps(options)
    except TypeError as error:
        raise InvalidArgumentException(f"worker_options: must be plain data, for JSON: {error}") from None
    return options
