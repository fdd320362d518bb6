"""Turning calls into jobs."""

import math
import os
import pickle
from collections.abc import Iterator, Mapping
from typing import Any

from drmaa2py import CAUSE_FILE, PARAMETRIC_INDEX, Container, Job, JobSession, JobTemplate
from drmaa2py.futures import _call
from drmaa2py.futures._batch import Batch
from drmaa2py.futures._future import CallFuture
from drmaa2py.futures._interpreter import Interpreter
from drmaa2py.futures._lanes import Lanes, Turn
from drmaa2py.futures._pickling import pickled
from drmaa2py.futures._work import Work, digest
from drmaa2py.tools import effective_template

_MOST_PREREQUISITES = 10_000
"""Over all the templates of a submission, each of which is stored with its own list."""
_PLACE_IN_QUEUE = (
    "queue_name",
    "accounting_id",
    "reservation_id",
    "job_category",
    "native_options",
    "time_limit",
)


class Submitter:
    """One thread at a time may use it."""

    def __init__(
        self, session: JobSession, template: JobTemplate, interpreter: Interpreter, lanes: Lanes | None
    ) -> None:
        self._session, self._interpreter, self._lanes = session, interpreter, lanes
        variables = {"PYTHONUNBUFFERED": "1", **(template.job_environment or {})}
        self._template = template.replace(job_environment=variables)

    def start(
        self, work: Work, numbers: list[int], checkpoints: Mapping[int, bytes]
    ) -> dict[int, CallFuture[Any]]:
        """Submit these chunks. One that cannot be pickled gets no job, and its future has the cause."""
        folder = f"{self._session.get_files_folder()}/{work.folder}"
        batch = Batch(self._session, folder, kept=bool(work.keys))
        planned = effective_template(self._session, self._template.replace(remote_command="python"))
        pickles, modules, failures = self._pickle(work, planned)
        jobs: dict[int, Job] = {}
        try:
            if wanted := [n for n in numbers if n not in failures]:
                worker = self._interpreter.prepare(modules)
                # Other work gets another file, which no earlier job reads.
                calls = (
                    f"calls-{digest(repr([[worker, folder], work.fingerprints]))}"
                    if work.keys
                    else _call.CALLS
                )
                batch.write(calls, _drained(pickles))
                batch.reset(wanted, checkpoints)
                most = min(len(wanted), math.ceil(len(wanted) / work.per_job) * work.at_once)
                turn = self._lanes.next_turn(most) if self._lanes else Turn([], [])
                base = self._with_binds(self._waiting_for(turn.after, len(wanted)), planned.container, worker)
                submitted = self._run(work, wanted, base, (worker, folder, calls), len(turn.lanes))
                jobs = dict(zip(wanted, submitted, strict=True))
        finally:
            if not jobs:
                batch.discard()
        futures = {n: CallFuture[Any](batch, n, jobs.get(n), single=not work.is_map) for n in numbers}
        for n in futures.keys() - jobs.keys():
            futures[n].set_exception(failures[n])
        if self._lanes and jobs:
            self._lanes.take(turn.lanes, list(futures.values()))
        return futures

    def _pickle(self, work: Work, planned: JobTemplate) -> tuple[list[bytes], set[str], dict[int, Exception]]:
        """The pickles, the modules that they need, and the chunks that have none, with the cause."""
        try:
            function = pickled(work.function)
        except Exception as error:
            return [], set(), dict.fromkeys(work.chunks, error)
        warning = (planned.warning_signal or "SIGUSR1") if planned.warning_time else None
        head = self._interpreter.path(), function.data, warning, self._interpreter.is_callers
        pickles, modules, failures = [pickle.dumps(head, 4)], function.modules, {}
        for n, chunk in work.chunks.items():
            try:
                data, _, needed = pickled(chunk, function.of_script)
            except Exception as error:
                data, needed, failures[n] = b"", set(), error
            pickles.append(data)
            modules |= needed
        return pickles, modules, failures

    def _run(
        self, work: Work, numbers: list[int], base: JobTemplate, files: tuple[str, ...], lanes: int
    ) -> list[Job]:
        worker, folder, calls = files
        if work.per_job > 1:  # see `_worker.py`
            base = base.replace(job_environment={**(base.job_environment or {}), "_DRMAA2PY_FORKS": "yes"})
        python, last = self._interpreter.command, [CAUSE_FILE, *self._interpreter.last_arguments]
        limit = lanes if 0 < lanes < len(numbers) else None

        def template(n: Any) -> JobTemplate:
            args = [worker, folder, n, calls, *work.fingerprints.get(n, ("-", "-")), *last]
            return base.replace(remote_command=python, args=args, job_name=base.job_name or work.job_name(n))

        if not work.keys and work.per_job == 1 and 1 < len(numbers) == numbers[-1]:
            array = template(PARAMETRIC_INDEX)
            return self._session.run_bulk_jobs(array, 1, len(numbers), 1, limit, wait_for_room=True).jobs
        return self._session.run_jobs(
            map(template, numbers),
            keys=[work.keys.get(n) for n in numbers],
            max_parallel=limit,
            per_job=work.per_job,
            at_once=work.at_once,
            retry_failed=True,
            wait_for_room=True,
        )

    def _with_binds(self, template: JobTemplate, container: Container | None, worker: str) -> JobTemplate:
        """A container must see the script that it runs, and the job folder with the calls and their causes."""
        if not container or not self._session.supports("shared_folder"):
            return template
        folder, scripts = os.path.dirname(self._session.get_files_folder()), os.path.dirname(worker)
        needed = {folder: folder} | ({} if scripts.startswith(f"{folder}/") else {scripts: f"{scripts}:ro"})
        return template.replace(container=container.replace(binds=needed | (container.binds or {})))

    def _waiting_for(self, jobs: list[Job], count: int) -> JobTemplate:
        """Many calls that follow many others wait for one small job that does."""
        if not jobs:
            return self._template
        if min(len(jobs), count) > 1 and len(jobs) * count > _MOST_PREREQUISITES:
            fields = {name: getattr(self._template, name) for name in _PLACE_IN_QUEUE}
            between = JobTemplate(remote_command="true", job_name="max_workers", after_any=jobs, **fields)
            jobs = [self._session.run_job(between, wait_for_room=True)]
        return self._template.replace(after_any=[*(self._template.after_any or ()), *jobs])


def _drained(pickles: list[bytes]) -> Iterator[bytes]:
    """So that large arguments are not in memory twice."""
    pickles.reverse()
    while pickles:
        yield pickles.pop()
