"""When waiting tasks would start: the scheduler is run ahead on copies of the jobs.

Each task is taken to use its whole time limit, and one that has none to run for ever. Jobs that are held or
wait for others are left out, since nobody knows when they will be ready.
"""

import heapq
import itertools
import math
import time
from collections.abc import Iterator

from .job import FAILED, QUEUED, RUNNING, Job, Run
from .protocol import Record
from .scheduler import Scheduler
from .table import JobTable

_TASKS_PUBLISHED = 200
_TASKS_TRIED = 10_000
_SHORTEST_PAUSE = 0.2
_PAUSE_PER_WORK = 50
_NEWEST_ID = "9" * 18


class Estimates:
    """Keeps `Job.expected` up to date, at a small and fixed share of the supervisor's time."""

    def __init__(self, scheduler: Scheduler, table: JobTable) -> None:
        self._scheduler, self._table = scheduler, table
        self._not_before = 0.0
        self.due_at = math.inf

    def outdate(self) -> None:
        self.due_at = self._not_before

    def renew(self, now: float) -> None:
        starts: dict[str, dict[int, float]] = {}
        jobs = list(self._table.jobs.values())
        for run in (
            _Simulation(self._scheduler, jobs, now).starts(_TASKS_PUBLISHED) if self._has_dates(jobs) else ()
        ):
            starts.setdefault(run.job.id, {})[run.position] = run.started
        for job in jobs:
            if job.expected or job.id in starts:
                self._publish(job, starts.get(job.id, {}))
        self._not_before = now + max(_SHORTEST_PAUSE, _PAUSE_PER_WORK * (time.time() - now))
        self.due_at = math.inf

    def _has_dates(self, jobs: list[Job]) -> bool:
        """Most pools have none, and are spared the copying."""
        scheduler = self._scheduler
        has_end = any(_end_of(run, scheduler) < math.inf for run in scheduler.runs)
        return has_end or bool(scheduler.reservations.by_id) or any("start" in job.spec for job in jobs)

    def _publish(self, job: Job, starts: dict[int, float]) -> None:
        before, job.expected = job.expected, starts
        for position in before.keys() | starts.keys():
            if (
                job.states[position] == QUEUED
                and abs(starts.get(position, 0) - before.get(position, 0)) > 0.1
            ):
                self._table.publish(job, job.expected_row(position))

    def start_of(self, spec: Record, now: float) -> float | None:
        """For a job that has not been submitted."""
        jobs = [*self._table.jobs.values(), Job({**spec, "id": _NEWEST_ID})]
        runs = _Simulation(self._scheduler, jobs, now).starts(_TASKS_TRIED)
        return next((run.started for run in runs if run.job.id == _NEWEST_ID), None)


class _Simulation:
    """A copy of a pool in which time jumps from one event to the next."""

    def __init__(self, real: Scheduler, originals: list[Job], now: float) -> None:
        self._now = now
        self._jobs = [job.copy() for job in originals if job.runs or job.awaits_turn()]
        self._scheduler = Scheduler(real.slots, real.memory)
        self._scheduler.reservations.by_id = dict(real.reservations.by_id)
        self._events: list[tuple[float, int, Job, Run | None]] = []
        """A heap of the moments at which a run ends, or a job becomes ready or ceases to be."""
        self._serial = itertools.count()
        for job in self._jobs:
            self._scheduler.enqueue(job, now)
            for run in job.runs.values():
                self._take(run)
            for name in job.spec.keys() & {"start", "deadline"}:
                self._expect(job.spec[name], job)

    def starts(self, most: int) -> Iterator[Run]:
        """The next tasks to start, in order."""
        while most and self._now < math.inf:
            if run := self._scheduler.choose(self._now):
                run.job.runs[run.position] = run
                run.job.set_state(run.spans, RUNNING)
                self._take(run)
                most -= 1
                yield run
            else:
                self._jump()

    def _take(self, run: Run) -> None:
        self._scheduler.take(run)
        self._expect(_end_of(run, self._scheduler), run.job, run)

    def _expect(self, moment: float, job: Job, run: Run | None = None) -> None:
        heapq.heappush(self._events, (max(moment, self._now), next(self._serial), job, run))

    def _jump(self) -> None:
        scheduler, events = self._scheduler, self._events
        turn = scheduler.reservations.next_change(self._now)
        now = self._now = min(turn, events[0][0] if events else math.inf)
        while events and events[0][0] <= now:
            _, _, job, run = heapq.heappop(events)
            if run:
                del job.runs[run.position]
                scheduler.release(run)
            scheduler.enqueue(job, now)
        if turn <= now:
            expired = scheduler.reservations.expire(now)
            for job in self._jobs:
                if job.reservation in expired:
                    job.set_state([(0, len(job.states))], FAILED)
            scheduler.reconsider(now)


def _end_of(run: Run, scheduler: Scheduler) -> float:
    if run.termination:
        return 0
    reservation = scheduler.reservations.by_id.get(run.job.reservation or "", {})
    return float(
        min(run.limit_at(), run.job.spec.get("deadline", math.inf), reservation.get("end", math.inf))
    )
