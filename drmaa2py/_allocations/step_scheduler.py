"""The one thread that starts an allocation's steps as there is room, and sees them end."""

import contextlib
import itertools
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from drmaa2py._allocations.resources import KILL_DELAY, Need, Size
from drmaa2py._allocations.runners import Runners
from drmaa2py._allocations.step import StepRun
from drmaa2py._jobs.events import Accounted, CancelRequested, Event, Fetch, ReadAccounting, StoreOutcome
from drmaa2py._jobs.info import job_info
from drmaa2py._jobs.reports import OWN_ENDS
from drmaa2py._jobs.rows import JobEntry
from drmaa2py._jobs.status import Cancel, Outcome, Phase
from drmaa2py._jobs.table import JobTable
from drmaa2py._model.enums import JobState
from drmaa2py._model.enums import TerminationReason as Reason
from drmaa2py._model.errors import Drmaa2Exception, HostUnreachable, InvalidStateException
from drmaa2py._model.templates import JobTemplate
from drmaa2py._poll.poller import poller_for
from drmaa2py._poll.wakeup import Wakeup
from drmaa2py.backend import Allocations, Report

log = logging.getLogger("drmaa2py")

_LONGEST_PAUSE = 0.1
_ENDING_PATIENCE = 120.0


class StepScheduler:
    """It is to its table of steps what a cluster and the poller are to a session's.

    It runs until the allocation's job and all steps have ended, and then calls `when_over`.
    """

    def __init__(
        self,
        backend: Allocations | Runners,
        job: JobEntry,
        room: Mapping[str, Size],
        when_over: Callable[[], None],
    ) -> None:
        self.room = room
        self._backend, self._job, self._when_over = backend, job, when_over
        self._table, self._poller = JobTable(job.table.scheduler, job.path), poller_for(job.table.scheduler)
        self._lock, self._numbers = threading.RLock(), itertools.count()
        """The lock guards `_end`, and additions to `_waiting`."""
        self._end: Cancel | None = None
        """Why the allocation is over."""
        self._waiting: list[StepRun] = []
        self._running: list[StepRun] = []
        self._quickest = _LONGEST_PAUSE
        """The fewest seconds in which a step has ended by itself."""
        self._changed = Wakeup()
        """Something has happened that may let a waiting step start or end."""
        threading.Thread(target=self._run, name="drmaa2py-steps", daemon=True).start()

    # What callers do.

    def add(self, template: JobTemplate, need: Need) -> StepRun | None:
        """None if the allocation is over."""
        step = StepRun(self._table, self._job.job_id, next(self._numbers), template, need)
        with self._lock:
            if self.is_over():
                return None
            self._waiting.append(step)
        self._changed.set()
        return step

    def cancel(self, step: StepRun) -> None:
        self._request_cancel(step, Cancel(time.time(), Reason.CANCELLED))
        step.check_at = 0
        self._changed.set()

    def release(self) -> None:
        """The job is about to be terminated."""
        with self._lock:
            if not self.is_over():
                self._end = Cancel(time.time(), Reason.CANCELLED, "its allocation was released")
        self._changed.set()

    def is_over(self) -> bool:
        with self._lock:
            if not self._end and self._job.status.finished:
                reason = job_info(self._job).termination_reason
                words = f"its allocation ended: {reason.name if reason else 'no reason is known'}"
                own = reason in (*OWN_ENDS, Reason.LOST)
                self._end = Cancel(time.time(), Reason.CANCELLED if own else reason, words)
            elif not self._end and self._job.table.destroyed:
                self._end = Cancel(time.time(), Reason.CANCELLED, "its allocation's session was destroyed")
            return self._end is not None

    # What the thread does.

    def _run(self) -> None:
        has_changed = False
        with self._poller.using([self._job]):
            while not self.is_over() or self._waiting or self._running:
                if has_changed or self._end:
                    self._start_waiting()
                for step in [each for each in self._running if each.check_at <= time.monotonic()]:
                    self._check(step)
                due = min((step.check_at for step in self._running), default=0 if self._end else math.inf)
                has_changed = self._changed.wait(min(due - time.monotonic(), 0.25))
        self._when_over()

    def _start_waiting(self) -> None:
        for step in [each for each in self._waiting if each.entry.status.cancel or self._end]:
            self._request_cancel(step, self._end)
            self._fail(step, Reason.CANCELLED)
        for step in self._placed():
            try:
                step.launcher = self._backend.start_step(step.request(self._job.native.handle))
            except Exception as error:
                # An outage changes no state. The job's end would be the true reason, and is soon known.
                if isinstance(error, HostUnreachable | InvalidStateException) or self._job_is_ending():
                    step.machines = ()
                    time.sleep(_LONGEST_PAUSE)
                    self._changed.set()
                else:
                    self._fail(step, Reason.START_FAILURE, str(error))
            else:
                step.since = time.monotonic()
                self._waiting.remove(step)
                self._running.append(step)

    def _placed(self) -> Iterator[StepRun]:
        """The steps that fit now. One that must wait keeps later ones off its machines, so it never starves."""
        free = dict(self.room)
        for step in self._running:
            free.update({name: free[name].less(step.need.size) for name in step.machines})
        for step in list(self._waiting):
            candidates, count, size = step.need
            fitting = [name for name in candidates if name in free and free[name].holds(size)]
            if len(fitting) < count:
                if not (free := {name: left for name, left in free.items() if name not in candidates}):
                    return
            elif not (step.entry.status.cancel or self._end):
                emptiest = set(sorted(fitting, key=lambda name: -free[name].min_slots)[:count])
                step.machines = [name for name in fitting if name in emptiest]
                free.update({name: free[name].less(size) for name in step.machines})
                yield step

    def _fail(self, step: StepRun, reason: Reason, annotation: str | None = None) -> None:
        """One that was never started has no records to read and no results to fetch."""
        cancel = step.entry.status.cancel
        if cancel and cancel.reason:
            reason, annotation = cancel.reason, cancel.annotation
        self._table.finish([step.entry], Outcome(JobState.FAILED, reason, annotation=annotation))
        self._waiting.remove(step)
        self._changed.set()

    def _check(self, step: StepRun) -> None:
        try:
            if step.end is None:
                self._follow(step)
            if step.end and step.entry.status.phase not in (Phase.FETCHING, Phase.FINISHED):
                self._conclude(step, step.end)
        except Exception as error:  # an outage changes no state
            log.info("cannot follow the step %s for now: %s", step.step_id, error)
            step.check_at = time.monotonic() + 1
            return
        step.check_at = (now := time.monotonic()) + self._pause(now - step.since)
        if step.entry.status.finished:
            step.launcher = None
            self._running.remove(step)
            self._changed.set()

    def _pause(self, age: float) -> float:
        """An end is noticed within a fiftieth of the step's time. Looking too early takes the CPU from its start."""
        return min(max(age / 50, (self._quickest - age) / 2, 0.001), _LONGEST_PAUSE)

    def _follow(self, step: StepRun) -> None:
        assert step.launcher
        now, report, status = time.monotonic(), step.launcher.poll(), step.entry.status
        is_queued = report is not None and report.state is JobState.QUEUED
        if not is_queued and status.state is JobState.QUEUED:
            self._apply(step, [step.polled(Report(job_id=step.step_id, state=JobState.RUNNING))])
        if report and not is_queued:
            self._quickest = min(self._quickest, now - step.since) if step.kill_at is None else self._quickest
            step.end, step.since = report, now
        elif step.kill_at is None and (status.cancel or self._end):
            step.kill_at, step.since = now + KILL_DELAY, now
            if status.cancel or isinstance(self._backend, Runners):  # else the scheduler sends the signal
                step.launcher.terminate(force=False)
        elif step.kill_at is not None and step.kill_at <= now:
            step.launcher.terminate(force=True)
            step.kill_at = now + KILL_DELAY

    def _conclude(self, step: StepRun, end: Report) -> None:
        step.read_records()
        if not (step.entry.status.cancel or step.ended_by_itself()):
            is_patient = time.monotonic() - step.since < _ENDING_PATIENCE
            if is_patient and self._job_is_ending(since=step.since) and not self.is_over():
                return
            self._request_cancel(step, self._end)
        self._apply(step, step.end_events(end))

    def _request_cancel(self, step: StepRun, cancel: Cancel | None) -> None:
        if cancel and not step.entry.status.cancel:
            self._apply(step, [CancelRequested(cancel)])

    def _apply(self, step: StepRun, events: Sequence[Event]) -> None:
        """Of the effects, polls and reads are left out, since this thread repeats those anyway."""
        for effect in self._table.apply([([step.entry], event) for event in events]):
            match effect:
                case StoreOutcome():
                    self._table.finish([step.entry], effect.outcome)
                case Fetch():
                    self._poller.actions.carry_out(effect, [step.entry])
                case ReadAccounting():
                    self._apply(step, [Accounted(None, time.monotonic())])

    def _job_is_ending(self, since: float | None = None) -> bool:
        """It asks the scheduler, unless that has answered `since` then."""
        if self.is_over():
            return True
        with contextlib.suppress(Drmaa2Exception):
            self._poller.update(
                [self._job], max_age=0 if since is None else time.monotonic() - since, patience=10
            )
        status = self._job.status
        live = status.report is not None and status.report.state in (JobState.RUNNING, JobState.SUSPENDED)
        return self.is_over() or not live or status.phase is not Phase.ACTIVE
