"""The way of a pool's jobs: submitted, admitted, planned, started, and ended."""

import contextlib
import heapq
import math
import time

from . import dependencies, processes, records, retries, steps
from .estimates import Estimates
from .exits import Exits
from .job import FAILED, QUEUED, WAITING, Job, Run, Selection, Wait, runs_of
from .memory import over_their_limit
from .outcomes import outcome, recorded_end
from .protocol import Any, Record, Refusal, why_too_large
from .runner import Runner
from .scheduler import Scheduler
from .spawn import Overloaded, StartFailure
from .spool import Environment, Spool
from .table import JobTable

_STARTS_PER_TURN = 32
_RETRY_DELAY = 1.0
_BURST = 10
_UNWRITTEN_PATIENCE = 600.0
"""So long it stays to write an exit record. After that a successor tries."""


class Pool:
    def __init__(self, folder: str, slots: int, memory: int, exits: Exits) -> None:
        self.exits = exits
        self.spool = Spool(folder)
        self.table = JobTable(self.spool)
        self.scheduler = Scheduler(slots, memory)
        self.runner = Runner(exits)
        self.boot = processes.boot_id()
        self._estimates = Estimates(self.scheduler, self.table)
        self._confirmed: Run | None = None
        self._timers: list[tuple[float, str]] = []
        self._plan_at = self._limit_at = self._reservations_at = math.inf

    # Submitting

    def submit(self, spec: Record, environment: Environment, subscriber: str) -> str:
        """By the time this returns, the job has started, is on stable storage, or awaits `start_confirmed`."""
        now = self._validate(spec)
        spec.update(id=self.spool.new_id(), submitted=now, mark=processes.new_mark())
        job = Job(spec, environment)
        if "inside" in spec:
            steps.assign_devices(spec, self.table.jobs, self.scheduler.runs)
        else:
            job.subscribers.add(subscriber)
        self.table.enter(job)
        self.admit(job, now)
        try:
            self._start_or_store(job, environment, now)
        except OSError:
            self.table.set_state(job, [(0, len(job.states))], FAILED)
            raise
        return job.id

    def estimate(self, spec: Record) -> float | None:
        """When a job would start, if that can be known."""
        return self._estimates.start_of(spec, self._validate(spec))

    def _validate(self, spec: Record) -> float:
        """Bring the pool up to the present, which is returned, and refuse a job that could never run."""
        if problem := why_too_large(spec, self.scheduler.slots, self.scheduler.memory):
            raise Refusal("invalid", problem)
        if self.next_due() <= (now := time.time()):
            self.advance()
        if spec.get("exclusive"):
            spec["slots"] = spec["max_slots"] = self.scheduler.slots
        if "reservation" in spec:
            self.scheduler.reservations.check_job(spec)
        return now

    def _start_or_store(self, job: Job, environment: Environment, now: float) -> None:
        """A job that starts at once is spared the sync, as a restart of the machine would end it anyway."""
        if "inside" in job.spec:
            run: Run | None = Run(job, 0, 0, [], now)
        else:
            run = None if job.indices or "retry" in job.spec else self.scheduler.choose(now)
        if not run or run.job is not job:
            self.table.store(job)
            for row in job.waiting_rows():
                self.table.publish(job, row)
        elif self.boot and "direct" in job.spec and self._is_in_burst(environment):
            # A successor would start it, so its client need not wait for the spawn. The line that allows
            # that comes last, so that a log which a power cut has shortened cannot start it a second time.
            self._record_start(run, ("keep", job.id, environment.name))
            self._confirmed = run
        else:
            self._record_start(run)
            self._start(run)

    def _is_in_burst(self, environment: Environment) -> bool:
        """Whether the variables are on disk. They are put there once enough jobs have used them."""
        environment.starts += 1
        if environment.starts == _BURST:
            with contextlib.suppress(OSError):
                self.spool.store(environment)
        return environment.name is not None

    def start_confirmed(self) -> None:
        """To be called after each answer."""
        if run := self._confirmed:
            self._confirmed = None
            self._start(run)

    # The passing of time

    def has_work(self) -> bool:
        """Whether anything would happen without a further request."""
        if any(time.time() - row["finished"] < _UNWRITTEN_PATIENCE for _, row in self.table.unwritten):
            return True
        return bool(self.scheduler.runs) or any(
            job.awaits_turn() or "deadline" in job.spec or job.reservation for job in self.table.jobs.values()
        )

    def next_due(self) -> float:
        """When `advance` next has something to do."""
        first = self._timers[0][0] if self._timers else math.inf
        others = (self._plan_at, self._limit_at, self._reservations_at, self._estimates.due_at)
        return min(first, self.runner.next_check, *others)

    def reconsider(self) -> None:
        """Time limits or reservations have changed."""
        self._limit_at = self._reservations_at = 0

    def advance(self) -> None:
        now = time.time()
        if now >= self.runner.next_check:
            for run in self.runner.collect(now):
                self.finish(run, now)
        while self._timers and self._timers[0][0] <= now:
            self._on_timer(heapq.heappop(self._timers)[1], now)
        if now >= self._limit_at:
            self._enforce_limits(now)
        if now >= self._reservations_at:
            self._update_reservations(now)
        self.resolve_dependants(now)
        if now >= self._plan_at:
            self._plan(now)
            self._estimates.outdate()
        if now >= self._estimates.due_at:
            self._estimates.renew(time.time())
        self.spool.try_commit()

    def _on_timer(self, job_id: str, now: float) -> None:
        job = self.table.jobs.get(job_id)
        if job and now >= job.spec.get("deadline", math.inf):
            self.terminate([(job, None)], "DEADLINE", "its deadline passed")
        elif job:
            self.enqueue(job, now)

    def _enforce_limits(self, now: float) -> None:
        runs = [run for run in self.scheduler.runs if not run.termination]
        self._end_runs([run for run in runs if run.limit_at() <= now], "TIME_LIMIT", "its time ran out", now)
        self._limit_at = min((run.limit_at() for run in runs if not run.termination), default=math.inf)

    def enforce_memory(self) -> None:
        greedy = over_their_limit(self.scheduler.runs)
        self._end_runs(greedy, "MEMORY_LIMIT", "it used more memory than it had", time.time())

    def _update_reservations(self, now: float) -> None:
        for expired in self.scheduler.reservations.expire(now):
            self.terminate(self.inside(expired), "TIME_LIMIT", "its reservation ended")
        self.scheduler.reconsider(now)
        self._reservations_at, self._plan_at = self.scheduler.reservations.next_change(now), 0

    def inside(self, reservation_id: str) -> Selection:
        return [(job, None) for job in self.table.jobs.values() if job.reservation == reservation_id]

    # From waiting to running

    def admit(self, job: Job, now: float) -> None:
        for name in ("start", "deadline"):
            if name in job.spec:
                heapq.heappush(self._timers, (job.spec[name], job.id))
        if job.waits and job.waiting:
            ended = dependencies.register(job, self.table.jobs, [row for _, row in self.table.unwritten])
            self.table.to_resolve += [(job, wait, state) for wait, state in ended]
        self.enqueue(job, now)

    def resolve_dependants(self, now: float) -> None:
        while self.table.to_resolve:  # a list of work, since a failure may run down a chain of any length
            self._resolve(*self.table.to_resolve.popleft(), now)

    def _resolve(self, job: Job, wait: Wait, state: int, now: float) -> None:
        if not job.waiting:
            return
        if problem := dependencies.resolve(job, wait, state):
            self.fail_waiting([(job, None)], "DEPENDENCY", problem, now)
        else:
            self.spool.add("met", job.id, wait, job.lacks_failure)
            self.enqueue(job, now)

    def enqueue(self, job: Job, now: float) -> None:
        self.scheduler.enqueue(job, now)
        self._plan_at = 0

    def _plan(self, now: float) -> None:
        for _ in range(_STARTS_PER_TURN):  # Requests get their turn while a large array fails to start.
            run = self.scheduler.choose(now)
            if run is None:
                self._plan_at = 0 if self.table.to_resolve else math.inf
                return
            try:
                self._record_start(run)
            except OSError:
                self._plan_at = now + _RETRY_DELAY
            else:
                self._start(run)
            if self._plan_at > now:
                return

    def _record_start(self, run: Run, *further: tuple[Any, ...]) -> None:
        retries.note(run.job, run.position)
        if run.job.stored:
            self.spool.commit_or_forget(("intent", run.job.id, run.position, self.boot), sync=True)
        run.started, run.boot = time.time(), self.boot
        self.spool.commit_or_forget(run.record(), *further)

    def _start(self, run: Run) -> None:
        assert run.job.environment
        try:
            self.runner.start(run, run.job.environment.variables)
        except StartFailure as failure:
            if isinstance(failure, Overloaded) and self.scheduler.runs:  # Their ends may make room.
                self._postpone(run)
            else:
                self.table.fail(run.job, run.spans, "START_FAILURE", str(failure), run.started)
            return
        self.table.started(run)
        self.scheduler.take(run)
        self._limit_at = min(self._limit_at, run.limit_at())

    def _postpone(self, run: Run) -> None:
        self.table.set_state(run.job, run.spans, QUEUED)
        with contextlib.suppress(OSError):
            self.table.store(run.job)
        self._plan_at = time.time() + _RETRY_DELAY

    # Ending

    def terminate(self, selection: Selection, reason: str, why: str) -> None:
        now = time.time()
        self.fail_waiting(selection, reason, why, now)
        for run in runs_of(selection):
            if run.termination and "retry" in run.spec:  # It may be on its way to another attempt.
                run.termination = (reason, why)
                self.spool.add(*run.record())
        self._end_runs(runs_of(selection), reason, why, now)

    def fail_waiting(self, selection: Selection, reason: str, why: str, now: float) -> None:
        for job, positions in selection:
            if job.waiting and (spans := job.spans(WAITING, positions)):
                self.table.fail(job, spans, reason, why, now)
                self._plan_at = 0

    def _end_runs(self, runs: list[Run], reason: str, why: str, now: float) -> None:
        runs = [
            run for run in dict.fromkeys(runs + steps.of(runs, self.scheduler.runs)) if not run.termination
        ]
        for run in runs:
            run.termination = (reason, why)
            self.spool.add(*run.record())
        self.spool.try_commit()  # A successor must know that an exit with 0 is no success.
        self.runner.end(runs, now)

    def reap(self) -> None:
        now = time.time()
        for run in self.runner.reap(now):
            self.finish(run, now)

    def finish(self, run: Run, now: float) -> None:
        """Its processes are gone."""
        job = run.job
        del job.runs[run.position]
        self.scheduler.release(run)
        if left := steps.of([run], self.scheduler.runs):
            self._end_runs(left, "CANCELLED", "its allocation ended", now)
        if not run.is_child and (recorded := recorded_end(run)):  # The last supervisor got that far.
            self.table.conclude(job, run.spans, recorded)
        else:
            self._end_or_retry(run, now)
        self.enqueue(job, now)

    def _end_or_retry(self, run: Run, now: float) -> None:
        job, attempt = run.job, records.attempt_of(run)
        state, row = outcome(run, attempt, now)
        changes = None
        if state == FAILED and attempt and "retry" in job.spec and self._could_start(job):
            changes = retries.next_attempt(run, attempt, row, self.scheduler.memory)
        if not changes:
            records.note_sizes(job.spec.get("direct"), "wrote")
            self.table.end(job, run.spans, state, row)
            return
        self.table.requeue(run, changes)
        with contextlib.suppress(OSError):  # The start makes up for either.
            self.spool.commit()
            retries.note(job, run.position)
        self.enqueue(job, now)
        self.table.publish(job, job.row(run.spans, QUEUED))

    def _could_start(self, job: Job) -> bool:
        return bool(job.environment) and job.reservation in (None, *self.scheduler.reservations.by_id)
