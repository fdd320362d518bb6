"""Submitting, finding and waiting for jobs.

All that a submission or a cancel needs is loaded with this module, since neither a signal handler nor a forked child
can use a module that was half loaded at that moment.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from drmaa2py._api.job import Job
from drmaa2py._api.job_array import JobArray
from drmaa2py._api.public_errors import public_call, public_calls
from drmaa2py._api.session import Session
from drmaa2py._forks import cached
from drmaa2py._jobs import ids, info
from drmaa2py._jobs.rows import JobEntry
from drmaa2py._model import indices as array_indices
from drmaa2py._model import values
from drmaa2py._model.errors import InvalidArgumentException
from drmaa2py._model.info import JobInfo, Notification
from drmaa2py._model.struct import checked
from drmaa2py._model.templates import JobTemplate
from drmaa2py._poll import late_evidence, wait
from drmaa2py._poll.control import control
from drmaa2py._poll.poller import poller_for
from drmaa2py._poll.sessions import table_for
from drmaa2py._poll.wait import Timeout
from drmaa2py._site.config import Config, Contact
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store.session_table import SessionTable
from drmaa2py._store.sessions import StoredSession
from drmaa2py._submit import further_runs, recover, withheld
from drmaa2py._submit.call import Call, Packing, Rendering, check_template, room_until
from drmaa2py._submit.keys import Found
from drmaa2py._submit.submitter import Submitter
from drmaa2py._submit.validate import Planner
from drmaa2py.backend import Action

if TYPE_CHECKING:
    from concurrent.futures import Future

    from drmaa2py._api.allocation import Allocation
    from drmaa2py._api.subscription import Subscription
    from drmaa2py._submit.soon import Sender

Jobs = Iterable[Job] | JobArray
Room = bool | values.Duration


@public_calls
class JobSession(Session):
    """A named set of jobs that outlives the process. Many processes may have it open."""

    def __init__(self, scheduler: Scheduler, stored: StoredSession, contact: Contact, config: Config) -> None:
        super().__init__(scheduler, stored.contact)
        self._stored, self._defaults, self._categories = stored, contact.template, config.categories
        self._table = table_for(scheduler, stored)
        self._table.resubmit, self._table.release_due = further_runs.resubmit, withheld.release_due
        self._submitter = Submitter(self._table, contact.template, config.categories)
        self._subscriptions: list[Subscription] = []
        self._poller = poller_for(scheduler)
        self._refreshed()
        self._table.compact()
        self._poller.add_user([self._table], 1)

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
        wait_for_room: Room = False,
    ) -> Job:
        """Submit a job.

        Within the session the same `key` gives the same job, from any process, until it is reaped. With
        `retry_failed`, a key whose job ended other than DONE passes to a new job. With `wait_for_room`, the
        call waits at a site's cap where it would raise `TryLaterException`: for ever, or for that duration.
        """
        return self.run_jobs(
            [job_template], keys=[key], retry_failed=retry_failed, wait_for_room=wait_for_room
        )[0]

    def run_job_soon(
        self,
        template: JobTemplate,
        *,
        key: str | None = None,
        retry_failed: bool = False,
        wait_for_room: Room = False,
    ) -> "Future[Job]":
        """Like `run_job`, but it never blocks. The future gives the job, or raises that job's own refusal.

        Calls that come close together go out as one array. Each job gets the variables and the directory that the
        caller had at its call. Cancelling the future withdraws a job that has not gone out. `close` and a normal
        exit first send what waits.
        """
        Session._check(self)
        check_template(template)
        key = None if key is None else checked("key", values.text, key)
        retry_failed = checked("retry_failed", values.flag, retry_failed)
        return self._sender.add(template, key, retry_failed, room_until(wait_for_room))

    @cached
    def _sender(self) -> "Sender[Job]":
        from drmaa2py._submit.soon import Sender

        send = public_call(self._submitter.submit)
        return Sender(self._table, self._planner, send, lambda entry: Job(entry=entry))

    def subscribe(self, callback: Callable[[Notification], object]) -> "Subscription":
        """Call `callback` with each job's present state, and then with each change, until either of them closes.

        Any number may subscribe. Each gets its calls one at a time, on a thread of its own. A passing state may
        be skipped, but no final one.
        """
        from drmaa2py._api.subscription import Subscription

        subscription = Subscription(table=self._refreshed(), callback=callback)
        self._subscriptions = [*(each for each in self._subscriptions if each._is_open), subscription]
        return subscription

    def run_jobs(
        self,
        templates: Iterable[JobTemplate],
        *,
        keys: Iterable[str | None] | None = None,
        max_parallel: int | None = None,
        per_job: int = 1,
        at_once: int = 1,
        retry_failed: bool = False,
        wait_for_room: Room = False,
    ) -> list[Job]:
        """Submit different commands; those with equal resources go as one native array. See `run_job`.

        With `per_job`, so many commands share one job of the scheduler's, `at_once` of them running at a time.
        Each is still a `Job`, with its own key, outcome, output and time limit.
        """
        packing = Packing(
            checked("per_job", values.positive, per_job), checked("at_once", values.positive, at_once)
        )
        if packing.at_once > packing.per_job:
            raise InvalidArgumentException("at_once: must be at most per_job, the commands that share a job")
        listed = checked("templates", values.items, templates)
        named = [None] * len(listed) if keys is None else checked("keys", values.items, keys)
        if len(named) != len(listed):
            raise InvalidArgumentException(f"keys: there are {len(named)} for {len(listed)} templates")
        found = self._submit(
            Call(listed, named, None, max_parallel, retry_failed, room_until(wait_for_room), packing)
        )
        return [Job(entry=entry) for each in found for entry in each.jobs()]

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
        wait_for_room: Room = False,
    ) -> JobArray:
        """Submit a job for each index up to and including `end_index`. See `run_job`."""
        first = checked("begin_index", values.positive, begin_index)
        if (last := checked("end_index", values.positive, end_index)) < first:
            raise InvalidArgumentException(f"end_index: must be at least begin_index, got {last}")
        if last >= 2**62:
            raise InvalidArgumentException("end_index: must be below 2**62")
        indices = range(first, last + 1, min(checked("step", values.positive, step), last))
        found = self._submit(
            Call([job_template], [key], indices, max_parallel, retry_failed, room_until(wait_for_room))
        )
        return JobArray(submission=found[0].submission)

    def run_array(
        self,
        template: JobTemplate,
        indices: str | Iterable[int] | None = None,
        *,
        max_parallel: int | None = None,
        key: str | None = None,
        retry_failed: bool = False,
        wait_for_room: Room = False,
    ) -> JobArray:
        """Submit a job for each index. See `run_job`.

        `indices` are any integers from 0 up, or text such as "0,3,7-9%2". By default they are the template's.
        """
        check_template(template)
        if (given := template.indices if indices is None else indices) is None:
            raise InvalidArgumentException("indices: give some, since the template has none")
        ascending, throttle = checked("indices", array_indices.parse, given)
        limit = throttle if max_parallel is None else max_parallel
        found = self._submit(
            Call([template], [key], ascending, limit, retry_failed, room_until(wait_for_room))
        )
        return JobArray(submission=found[0].submission)

    def resubmit(
        self,
        jobs: Jobs | None = None,
        *,
        memory_factor: float = 1,
        time_factor: float = 1,
        memory: int | str | None = None,
        time_limit: values.Duration | None = None,
    ) -> list[Job]:
        """Submit new jobs for failed ones, and then for the dependants that those had ruled out. Keys pass on.

        By default that is each FAILED job that was neither cancelled nor already replaced; of an array, only the
        failed tasks. They get what their last attempts had, times the factors, or else `memory` and `time_limit`.
        """
        from drmaa2py._submit import resubmit

        more, table = resubmit.More.checked(memory_factor, time_factor, memory, time_limit), self._refreshed()
        self._submitter.catch_up()
        chosen = None if jobs is None else [job._usable_entry() for job in self._own(jobs)]
        if chosen and isinstance(jobs, JobArray):
            chosen = resubmit.failed_among(chosen)
        return [Job(entry=entry) for entry in resubmit.resubmit(table, self._planner(), chosen, more)]

    def _submit(self, call: Call, planner: Planner | None = None) -> list[Found]:
        Session._check(self)
        return self._submitter.submit(call, planner)

    def allocate(self, template: JobTemplate, timeout: Timeout = None) -> "Allocation":
        """Wait until all the machines that a template with no command asks for are granted together.

        After `timeout` the request is withdrawn, and `TimeoutException` raised. If this process dies, the
        machines are given back `grace_period` later.
        """
        from drmaa2py._api.allocation import allocate

        self._check()
        return allocate(self, template, timeout)

    def render(self, template: JobTemplate) -> Rendering:
        """The command and script that `run_job`, or `run_array`, would use. Nothing is stored or submitted."""
        self._check()
        return self._submitter.render(template)

    def get_jobs(self, filter: JobInfo | None = None) -> list[Job]:
        """The session's jobs, or those that match every field that the filter sets."""
        conditions = info.conditions(filter)
        late_evidence.look(entries := self._refreshed().jobs())
        if conditions:
            wait.for_current_states(entries)
            if state := conditions.pop("job_state", None):
                entries = [entry for entry in entries if entry.status.state is state]
        if conditions:
            entries = [entry for entry in entries if info.matches(info.job_info(entry), conditions)]
        return [Job(entry=entry) for entry in entries]

    def get_job(self, job_id: str) -> Job:
        """The session's job with that id. Raises `InvalidArgumentException` if there is none."""
        entry = ids.find_job(self._refreshed(), checked("job_id", values.word, job_id))
        if entry is None or entry.status.reaped:
            raise InvalidArgumentException(f"the session {self.session_name!r} has no job {job_id!r}")
        return Job(entry=entry)

    def get_job_array(self, job_array_id: str) -> JobArray:
        """The session's array with that id. Raises `InvalidArgumentException` if there is none."""
        submission = ids.find_array(self._refreshed(), checked("job_array_id", values.word, job_array_id))
        if submission is None:
            raise InvalidArgumentException(f"the session {self.session_name!r} has no array {job_array_id!r}")
        return JobArray(submission=submission)

    def find_job(self, key: str) -> Job | None:
        """The job that has the key, if any. For an array's key, that is its first job."""
        self._refreshed()
        found = self._submitter.look_up(checked("key", values.text, key))
        entry = next((entry for entry in found.jobs() if not entry.status.reaped), None) if found else None
        return Job(entry=entry) if entry else None

    def wait_any_started(self, jobs: Jobs, timeout: Timeout = None) -> Job:
        """One of the jobs that has started or ended."""
        return self._wait_any(jobs, wait.started, timeout)

    def wait_any_terminated(self, jobs: Jobs, timeout: Timeout = None) -> Job:
        """One of the jobs that has ended. Nothing is consumed, so drop it from the list for the next call."""
        return self._wait_any(jobs, wait.ended, timeout)

    def _wait_any(self, jobs: Jobs, condition: wait.Condition, timeout: Timeout) -> Job:
        if not (listed := self._own(jobs)):
            raise InvalidArgumentException("jobs: the list is empty")
        entry = wait.for_any([job._entry for job in listed], condition, timeout)
        return next(job for job in listed if job._entry is entry)

    def wait_all_terminated(self, jobs: Jobs, timeout: Timeout = None) -> list[JobInfo]:
        """Wait until all have ended, and return their infos in the same order."""
        listed = self._own(jobs)
        wait.for_all([job._entry for job in listed], wait.ended, timeout)
        return [job.last_info for job in listed]

    def as_completed(self, jobs: Jobs, timeout: Timeout = None) -> Iterator[Job]:
        """Each job once, as it ends. `timeout` is for all of them, counted from this call."""
        by_entry = {job._entry: job for job in self._own(jobs)}
        return (by_entry[entry] for entry in wait.for_each(list(by_entry), wait.ended, timeout))

    def terminate_all(self, jobs: Jobs | None = None) -> None:
        """End these jobs, or all of the session's, in as few commands as can be. Ended ones are skipped.

        All of the session's include those that `run_job_soon` has yet to send. A call in another thread that
        waits for room then raises `TryLaterException`, and submits no more.
        """
        if jobs is None:
            self._table.times_all_terminated += 1
        if jobs is None and "_sender" in vars(self):
            self._sender.withdraw()
        entries: list[JobEntry] = (
            self._refreshed().jobs() if jobs is None else [job._entry for job in self._own(jobs)]
        )
        if not all(entry.status.finished for entry in entries):
            control(self._scheduler, Action.TERMINATE, entries)

    def _own(self, jobs: Jobs) -> list[Job]:
        self._check()
        self._table.refresh(max_age=1)
        listed: list[Job] = jobs.jobs if isinstance(jobs, JobArray) else checked("jobs", values.items, jobs)
        for job in listed:
            if not isinstance(job, Job) or job._entry.table is not self._table:
                raise InvalidArgumentException(
                    f"jobs: {job!r} is no job of the session {self.session_name!r}"
                )
        return listed

    def _planner(self) -> Planner:
        return self._submitter.planner()

    def _refreshed(self) -> SessionTable:
        """Take in other processes' jobs, and settle what dead ones left half submitted."""
        self._check()
        self._table.refresh()
        recover.recover_all(self._table)
        if self._poller.is_used(self._table):
            self._poller.watch(self._table)
        return self._table

    def _check(self) -> None:
        super()._check()
        self._table.check()

    def _close(self, *, after_error: bool) -> None:
        if "_sender" in vars(self):
            self._sender.flush(wait_for_room=not after_error)
        for subscription in self._subscriptions:
            subscription._finish()
        self._poller.add_user([self._table], -1)
        self._stored.check()
        self._table.close()

    def __repr__(self) -> str:
        return f"<JobSession {self.session_name!r} on {self.contact}>"
