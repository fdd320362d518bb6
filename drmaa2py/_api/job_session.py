"""Submitting, finding and waiting for jobs."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence

from drmaa2py._api.allocation import Allocation, give_back
from drmaa2py._api.job import Job, act
from drmaa2py._api.job_array import JobArray
from drmaa2py._api.sealed import made_by
from drmaa2py._api.session import Session
from drmaa2py._engine.allocations.holder import Heartbeat
from drmaa2py._engine.jobs import clusters, ids
from drmaa2py._engine.submitting import keyed, placement, submit
from drmaa2py._engine.submitting.plan import MAX_TASKS, Planner, check_template
from drmaa2py._engine.submitting.requests import Order
from drmaa2py._engine.submitting.submit import Rendering
from drmaa2py._engine.watching import info, waiting
from drmaa2py._engine.watching.ledgers import ledger_for
from drmaa2py._engine.watching.waiting import Timeout
from drmaa2py._model import values
from drmaa2py._model.errors import Drmaa2Exception, InvalidArgumentException, UnsupportedOperationException
from drmaa2py._model.info import JobInfo
from drmaa2py._model.struct import checked
from drmaa2py._model.templates import JobTemplate
from drmaa2py._site.config import Config, Contact
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store.jobs import Task
from drmaa2py._store.ledger import Ledger
from drmaa2py._store.sessions import StoredSession
from drmaa2py.backend import Action, Allocations

Jobs = Iterable[Job] | JobArray


@made_by("create_job_session or open_job_session")
class JobSession(Session):
    """A named set of jobs that outlives the process. Many processes may have it open."""

    def __init__(self, scheduler: Scheduler, stored: StoredSession, contact: Contact, config: Config) -> None:
        super().__init__(scheduler, stored.contact)
        self._stored, self._defaults, self._categories = stored, contact.template, config.categories
        self._ledger = ledger_for(self._watcher, stored)
        self._catch_up()
        self._ledger.compact()
        self._watcher.add_user([self._ledger], 1)

    @property
    def session_name(self) -> str:
        """The name by which any process can open it."""
        return self._stored.name

    @property
    def cluster_name(self) -> str:
        """The cluster that it belongs to, which is known during an outage too; empty if it names none."""
        return self._stored.cluster

    @property
    def job_categories(self) -> list[str]:
        """The categories in the configuration."""
        return list(self._categories)

    def get_files_folder(self) -> str:
        """A private folder for the caller's own files, which jobs can reach. It is removed with the session."""
        self._check()
        self._scheduler.host.make_folder(folder := f"{self._stored.job_folder}/files")
        return folder

    def run_job(
        self,
        job_template: JobTemplate,
        *,
        key: str | None = None,
        retry_failed: bool = False,
        wait_for_room: bool = False,
    ) -> Job:
        """Submit a job.

        Within the session the same `key` gives the same job, from any process, until it is reaped. With
        `retry_failed`, a key whose job ended other than DONE passes to a new job. With `wait_for_room`, the
        call waits at a site's cap where it would raise `TryLaterException`.
        """
        return self.run_jobs(
            [job_template], keys=[key], retry_failed=retry_failed, wait_for_room=wait_for_room
        )[0]

    def run_jobs(
        self,
        templates: Iterable[JobTemplate],
        *,
        keys: Iterable[str | None] | None = None,
        max_parallel: int | None = None,
        retry_failed: bool = False,
        wait_for_room: bool = False,
    ) -> list[Job]:
        """Submit different commands; those with equal resources go as one native array. See `run_job`."""
        listed = checked("templates", values.items, templates)
        named = [None] * len(listed) if keys is None else checked("keys", values.items, keys)
        if len(named) != len(listed):
            raise InvalidArgumentException(f"keys: there are {len(named)} for {len(listed)} templates")
        found = self._submit(listed, named, None, max_parallel, retry_failed, wait_for_room)
        return [Job(self._watcher, task) for submission, n in found if (task := submission.task(n))]

    def run_bulk_jobs(
        self,
        job_template: JobTemplate,
        begin_index: int,
        end_index: int,
        step: int = 1,
        max_parallel: int | None = None,
        *,
        key: str | None = None,
        retry_failed: bool = False,
        wait_for_room: bool = False,
    ) -> JobArray:
        """Submit a job for each index up to and including `end_index`. See `run_job`."""
        first = checked("begin_index", values.positive, begin_index)
        if (last := checked("end_index", values.positive, end_index)) < first:
            raise InvalidArgumentException(f"end_index: must be at least begin_index, got {last}")
        if last >= 2**62:
            raise InvalidArgumentException("end_index: must be below 2**62")
        indices = range(first, last + 1, min(checked("step", values.positive, step), last))
        found = self._submit([job_template], [key], indices, max_parallel, retry_failed, wait_for_room)
        return JobArray(self._watcher, found[0][0])

    def _submit(
        self,
        templates: list[JobTemplate],
        keys: Sequence[str | None],
        indices: range | None,
        max_parallel: int | None,
        retry_failed: bool,
        fed: bool,
    ) -> list[keyed.Found]:
        self._check()
        if len(indices or templates) > MAX_TASKS:
            raise InvalidArgumentException(f"one call can submit at most {MAX_TASKS:,} jobs")
        checked("retry_failed", values.flag, retry_failed)
        checked("wait_for_room", values.flag, fed)
        limit = None if max_parallel is None else checked("max_parallel", values.positive, max_parallel)
        named = [checked("key", values.text, key) for key in keys if key is not None]
        if len(set(named)) < len(named):
            raise InvalidArgumentException("keys: each may appear only once")
        for template in templates:
            check_template(template)
        clusters.check_if_known(self._scheduler, self._stored)
        planner = self._planner()

        def make_orders(positions: list[int]) -> list[tuple[Order, list[int]]]:
            plans = {at: planner.plan(templates[at]) for at in positions}
            groups: dict[str, list[int]] = {}
            for at, plan in plans.items():
                groups.setdefault(plan.resources() if len(plans) > 1 else "", []).append(at)
            return [
                (Order([plans[at] for at in group], [keys[at] for at in group], indices, limit, fed), group)
                for group in groups.values()
            ]

        wanted = list(zip(templates, keys, strict=True))
        return keyed.submit_once(
            self._watcher, self._ledger, wanted, make_orders, indices=indices, retry_failed=retry_failed
        )

    def allocate(self, template: JobTemplate, timeout: Timeout = None) -> Allocation:
        """Wait until all the machines that a template with no command asks for are granted together.

        After `timeout` the request is withdrawn, and `TimeoutException` raised. If this process dies, the
        machines are given back `grace_period` later.
        """
        self._check()
        scheduler = self._scheduler
        if not isinstance(scheduler.backend, Allocations):
            raise UnsupportedOperationException(f"the {scheduler.name} backend cannot allocate")
        check_template(template)
        waiting.seconds(timeout)  # so that a bad one submits nothing
        heartbeat = Heartbeat(scheduler.host, self._ledger.job_folder, scheduler.settings.grace_period)
        job = self.run_job(heartbeat.holder(template))
        try:
            heartbeat.start()
            return Allocation(job, scheduler.backend, heartbeat, self._defaults, timeout)
        except BaseException:
            heartbeat.stop()
            with contextlib.suppress(Drmaa2Exception):
                give_back(job)
            raise

    def render(self, template: JobTemplate) -> Rendering:
        """The command and script that `run_job` would use. Nothing is stored or submitted."""
        self._check()
        check_template(template)
        return submit.render(self._watcher, self._ledger, Order([self._planner().plan(template)]))

    def get_jobs(self, filter: JobInfo | None = None) -> list[Job]:
        """The session's jobs, or those that match every field that the filter sets."""
        conditions = info.conditions(filter)
        tasks = self._catch_up().tasks()
        if conditions:
            waiting.catch_up(self._watcher, tasks)
            if state := conditions.pop("job_state", None):
                tasks = [task for task in tasks if task.state is state]
        if conditions:
            tasks = [task for task in tasks if info.matches(info.job_info(task, self._scheduler), conditions)]
        return [Job(self._watcher, task) for task in tasks]

    def get_job(self, job_id: str) -> Job:
        """The session's job with that id. Raises `InvalidArgumentException` if there is none."""
        task = ids.find_task(
            self._catch_up(), self._scheduler.backend, checked("job_id", values.word, job_id)
        )
        if task is None or task.reaped:
            raise InvalidArgumentException(f"the session {self.session_name!r} has no job {job_id!r}")
        return Job(self._watcher, task)

    def get_job_array(self, job_array_id: str) -> JobArray:
        """The session's array with that id. Raises `InvalidArgumentException` if there is none."""
        submission = ids.find_array(self._catch_up(), checked("job_array_id", values.word, job_array_id))
        if submission is None:
            raise InvalidArgumentException(f"the session {self.session_name!r} has no array {job_array_id!r}")
        return JobArray(self._watcher, submission)

    def find_job(self, key: str) -> Job | None:
        """The job that has the key, if any. For an array's key, that is its first job."""
        found, _ = keyed.look_up(self._watcher, self._catch_up(), checked("key", values.text, key))
        task = next((task for task in keyed.tasks_of(found) if not task.reaped), None) if found else None
        return Job(self._watcher, task) if task else None

    def wait_any_started(self, jobs: Jobs, timeout: Timeout = None) -> Job:
        """One of the jobs that has started or ended."""
        return self._wait_any(jobs, waiting.started, timeout)

    def wait_any_terminated(self, jobs: Jobs, timeout: Timeout = None) -> Job:
        """One of the jobs that has ended. Nothing is consumed, so drop it from the list for the next call."""
        return self._wait_any(jobs, waiting.ended, timeout)

    def _wait_any(self, jobs: Jobs, condition: waiting.Condition, timeout: Timeout) -> Job:
        if not (listed := self._own(jobs)):
            raise InvalidArgumentException("jobs: the list is empty")
        task = waiting.first_met(self._watcher, [job._task for job in listed], condition, timeout)
        return next(job for job in listed if job._task is task)

    def wait_all_terminated(self, jobs: Jobs, timeout: Timeout = None) -> list[JobInfo]:
        """Wait until all have ended, and return their infos in the same order."""
        listed = self._own(jobs)
        waiting.all_met(self._watcher, [job._task for job in listed], waiting.ended, timeout)
        return [job.last_info for job in listed]

    def as_completed(self, jobs: Jobs, timeout: Timeout = None) -> Iterator[Job]:
        """Each job once, as it ends. `timeout` is for all of them, counted from this call."""
        by_task = {job._task: job for job in self._own(jobs)}
        return (
            by_task[task] for task in waiting.as_met(self._watcher, list(by_task), waiting.ended, timeout)
        )

    def terminate_all(self, jobs: Jobs | None = None) -> None:
        """End these jobs, or all of the session's, in as few commands as can be. Ended ones are skipped."""
        tasks: list[Task] = (
            self._catch_up().tasks() if jobs is None else [job._task for job in self._own(jobs)]
        )
        if any(task.outcome is None for task in tasks):
            act(self._watcher, Action.TERMINATE, tasks)

    def _own(self, jobs: Jobs) -> list[Job]:
        self._check()
        self._ledger.refresh(max_age=1)
        listed: list[Job] = jobs.jobs if isinstance(jobs, JobArray) else checked("jobs", values.items, jobs)
        for job in listed:
            if not isinstance(job, Job) or job._task.ledger is not self._ledger:
                raise InvalidArgumentException(
                    f"jobs: {job!r} is no job of the session {self.session_name!r}"
                )
            if job._task.reaped:
                raise InvalidArgumentException(f"jobs: {job!r} has been reaped")
        return listed

    def _planner(self) -> Planner:
        return Planner(self._scheduler, self._defaults, self._categories)

    def _catch_up(self) -> Ledger:
        """Take in other processes' jobs, and settle what dead ones left half submitted."""
        self._check()
        self._ledger.refresh()
        placement.recover_all(self._watcher, self._ledger)
        if self._ledger.users:
            self._watcher.watch(self._ledger)
        return self._ledger

    def _check(self) -> None:
        super()._check()
        self._ledger.check()

    def _close(self) -> None:
        self._ledger.wanted_until = 0
        self._watcher.add_user([self._ledger], -1)
        self._stored.check()
        self._ledger.close()

    def __repr__(self) -> str:
        return f"<JobSession {self.session_name!r} on {self.contact}>"
