"""The one thread that gives an allocation's steps their turns, and sees them end."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timezone

from drmaa2py._engine.allocations.steps import Size, Work
from drmaa2py._engine.jobs.outcome import Verdict
from drmaa2py._engine.watching import verdict
from drmaa2py._engine.watching.watcher import Watcher
from drmaa2py._model.enums import JobState
from drmaa2py._model.enums import TerminationReason as Reason
from drmaa2py._model.errors import Drmaa2Exception, InvalidStateException
from drmaa2py._model.info import JobInfo
from drmaa2py._site.host import HostUnreachable
from drmaa2py._store.jobs import Cancel, Task
from drmaa2py.backend import Allocations

log = logging.getLogger("drmaa2py")

KILL_DELAY = 10.0
_LONGEST_PAUSE = 0.1
_ENDING_PATIENCE = 120.0


class Keeper:
    """It runs until the allocation's job and all steps have ended, and then calls `when_over`."""

    def __init__(
        self,
        watcher: Watcher,
        backend: Allocations,
        task: Task,
        job_info: Callable[[], JobInfo],
        room: Mapping[str, Size],
        when_over: Callable[[], None],
    ) -> None:
        self.room = room
        self.changed = threading.Condition()
        """Tells of each step's start and end, and guards the two lists. It is never held during I/O."""
        self.end: Cancel | None = None
        """Why the allocation is over."""
        self._waiting: list[Work] = []
        self._running: list[Work] = []
        self._watcher, self._backend, self._task = watcher, backend, task
        self._job_info, self._when_over = job_info, when_over
        self._wake = threading.Event()
        self._stirred = False
        threading.Thread(target=self._run, name="drmaa2py-steps", daemon=True).start()

    def add(self, work: Work) -> bool:
        """False if the allocation is over."""
        with self.changed:
            if self.is_over():
                return False
            self._waiting.append(work)
            self._stir()
            return True

    def cancel(self, work: Work) -> None:
        with self.changed:
            work.cancel = work.cancel or Cancel(time.time(), Reason.CANCELLED)
            work.look_at = 0
            self._stir()

    def release(self) -> None:
        """The job is about to be terminated."""
        with self.changed:
            if not self.is_over():
                self.end = Cancel(time.time(), Reason.CANCELLED, "its allocation was released")
            self._stir()

    def is_over(self) -> bool:
        with self.changed:
            if not self.end and self._task.outcome is not None:
                reason = self._job_info().termination_reason
                words = f"its allocation ended: {reason.name if reason else 'no reason is known'}"
                own = reason in (*verdict.OWN_ENDS, Reason.LOST)
                self.end = Cancel(time.time(), Reason.CANCELLED if own else reason, words)
            elif not self.end and self._task.ledger.destroyed:
                self.end = Cancel(time.time(), Reason.CANCELLED, "its allocation's session was destroyed")
            return self.end is not None

    def _stir(self) -> None:
        self._stirred = True
        self._wake.set()

    def _run(self) -> None:
        with self._watcher.using(self._task.ledger):
            while not self.is_over() or self._waiting or self._running:
                self._wake.clear()
                for work in [each for each in self._running if each.look_at <= time.monotonic()]:
                    self._look_after(work)
                if self._stirred or self.end:
                    self._stirred = False
                    self._give_turns()
                due = min((work.look_at for work in self._running), default=math.inf)
                if not (self._stirred or (self.end and not self._running)):
                    self._wake.wait(min(max(due - time.monotonic(), 0), 0.25))
        self._when_over()

    def _give_turns(self) -> None:
        for work in list(self._waiting):
            if cancel := work.cancel or self.end:
                reason = cancel.reason or Reason.CANCELLED
                self._finish(work, Verdict(JobState.FAILED, reason, annotation=cancel.annotation))
        for work in self._placed():
            try:
                work.started = self._backend.start_step(work.request(self._task.part.handle))
            except Exception as error:
                # An outage changes no state. The job's end would be the true reason, and is soon known.
                if isinstance(error, HostUnreachable | InvalidStateException) or self._job_is_ending():
                    work.machines, self._stirred = (), True
                    time.sleep(_LONGEST_PAUSE)
                else:
                    self._finish(work, Verdict(JobState.FAILED, Reason.START_FAILURE, annotation=str(error)))
                continue
            with self.changed:
                work.since = time.monotonic()
                self._waiting.remove(work)
                self._running.append(work)

    def _placed(self) -> Iterator[Work]:
        """The steps that fit now. One that must wait keeps later ones off its machines, so it never starves."""
        free = dict(self.room)
        for work in self._running:
            free.update({name: free[name].less(work.need.size) for name in work.machines})
        for work in list(self._waiting):
            candidates, count, size = work.need
            fitting = [name for name in candidates if name in free and free[name].holds(size)]
            if len(fitting) < count:
                if not (free := {name: left for name, left in free.items() if name not in candidates}):
                    return
            elif not (work.cancel or self.end):
                emptiest = set(sorted(fitting, key=lambda name: -free[name].min_slots)[:count])
                work.machines = [name for name in fitting if name in emptiest]
                free.update({name: free[name].less(size) for name in work.machines})
                yield work

    def _look_after(self, work: Work) -> None:
        try:
            if work.report is None:
                self._follow(work)
            if work.report is not None:
                self._settle(work)
        except Exception as error:  # an outage changes no state
            log.info("cannot follow the step %s for now: %s", work.step_id, error)
            work.look_at = time.monotonic() + 1
        else:  # so an end is noticed within a fiftieth of the step's time
            now = time.monotonic()
            work.look_at = now + min(max((now - work.since) / 50, 0.001), _LONGEST_PAUSE)

    def _follow(self, work: Work) -> None:
        assert work.started
        now = time.monotonic()
        report = work.started.poll()
        is_queued = report is not None and report.state is JobState.QUEUED
        if not (is_queued or work.dispatched):
            with self.changed:
                work.dispatched = datetime.now(timezone.utc)
                self.changed.notify_all()
        if report and not is_queued:
            work.report, work.since = report, now
        elif work.kill_at is None and (work.cancel or self.end):
            work.kill_at, work.since = now + KILL_DELAY, now
            if work.cancel:  # at the allocation's end, the scheduler sends the signal
                work.started.terminate(force=False)
        elif work.kill_at is not None and work.kill_at <= now:
            work.started.terminate(force=True)
            work.kill_at = now + KILL_DELAY

    def _settle(self, work: Work) -> None:
        work.read_records()
        waited = time.monotonic() - work.since
        if not (work.cancel or work.ended_by_itself()):
            if waited < _ENDING_PATIENCE and self._job_is_ending(since=work.since) and not self.is_over():
                return
            work.cancel = self.end
        if decided := work.decide(patient=waited < self._watcher.scheduler.settings.grace_period / 4):
            self._finish(work, decided)

    def _job_is_ending(self, since: float | None = None) -> bool:
        """It asks the scheduler, unless that has answered `since` then."""
        task = self._task
        if self.is_over():
            return True
        with contextlib.suppress(Drmaa2Exception):
            self._watcher.freshen(
                [task], max_age=0 if since is None else time.monotonic() - since, patience=10
            )
        live = task.report is not None and task.report.state in (JobState.RUNNING, JobState.SUSPENDED)
        return self.is_over() or bool(not live or task.ending_since or task.gone_since)

    def _finish(self, work: Work, decided: Verdict) -> None:
        outcome = work.final_info(decided)
        with self.changed:
            (self._running if work.started else self._waiting).remove(work)
            work.outcome, work.started, self._stirred = outcome, None, True
            self.changed.notify_all()
