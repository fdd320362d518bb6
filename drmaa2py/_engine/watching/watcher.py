"""The one thread that follows all of a process's jobs on one scheduler."""

import contextlib
import logging
import math
import threading
import time
import weakref
from collections.abc import Iterator, Sequence

from drmaa2py._engine.watching.events import subscription
from drmaa2py._engine.watching.observer import Findings, Observer, refresh
from drmaa2py._engine.watching.pace import VERDICT_DELAY, Pace
from drmaa2py._forks import ForkSafe
from drmaa2py._model.errors import Drmaa2Exception, DrmCommunicationException, InvalidSessionException
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store.jobs import Part, Task
from drmaa2py._store.ledger import Ledger
from drmaa2py.backend import Streaming

log = logging.getLogger("drmaa2py")

_LINGER_SECONDS = 1.0
_QUIET_SECONDS = 600
_OUTAGE_AGE = 5.0


class Watcher(ForkSafe):
    """It runs while a ledger that someone uses has unfinished jobs."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.outside = Ledger(None)
        self._ledgers: weakref.WeakSet[Ledger] = weakref.WeakSet([self.outside])
        self._stream = scheduler.backend if isinstance(scheduler.backend, Streaming) else None
        self._observer = Observer(scheduler)
        super().__init__()

    def _reset(self) -> None:
        self._lock = threading.Condition()
        """Guards all that is here, and tells of finished surveys. It is never held during I/O."""
        self._wake = threading.Event()
        self._running = self._dozing = False
        self._watched: set[Ledger] = set()
        self._pace = Pace(
            self.scheduler.settings.poll_interval, time.monotonic(), remote=self.scheduler.host.is_remote
        )
        self._asked_at = self._warned_at = -math.inf
        self._failure: Exception | None = None
        self._hearing = self._stream is not None
        for ledger in self._ledgers:  # in a forked child, the news has gone to the parent
            ledger.fall_behind()

    # What callers do.

    def enrol(self, ledger: Ledger) -> None:
        with self._lock:
            self._ledgers.add(ledger)

    def sessions(self) -> list[Ledger]:
        """The ledgers of all sessions that this process holds on this scheduler."""
        with self._lock:
            return [ledger for ledger in self._ledgers if ledger.session and not ledger.unusable]

    def watch(self, ledger: Ledger) -> None:
        """Make sure that the ledger's jobs are followed, for as long as it has users."""
        if not _needs_watching(ledger):
            return
        with self._lock:
            if ledger not in self._watched or ledger.behind_since or self._dozing:
                self._watched.add(ledger)
                self._wake.set()
            if not self._running:
                threading.Thread(target=self._run, name="drmaa2py-watcher", daemon=True).start()
                self._running = True

    def add_user(self, ledgers: Sequence[Ledger], change: int) -> None:
        for ledger in ledgers:
            with self._lock:
                ledger.users += change
            if change > 0:
                self.watch(ledger)

    @contextlib.contextmanager
    def using(self, *ledgers: Ledger) -> Iterator[None]:
        self.add_user(ledgers, 1)
        try:
            yield
        finally:
            for ledger in ledgers:
                ledger.wanted_until = time.monotonic() + self.scheduler.settings.poll_interval
            self.add_user(ledgers, -1)

    def placed(self, part: Part) -> None:
        """A part has gone in."""
        if self._stream:
            self._observer.hear_earlier(part)
        else:
            with self._lock:
                now = time.monotonic()
                if sum(ledger.unfinished for ledger in self._ledgers) <= len(part.tasks):
                    # It is the only job, so the submit command's answer was as good as a query's.
                    self._asked_at, self._failure = now, None
                    self._pace.begin()
                if self._pace.look_interval(now) > max(
                    VERDICT_DELAY, self._pace.shortest_look
                ):  # else it is up anyway
                    self._wake.set()
                self._pace.stir(now)
        self.watch(part.submission.ledger)

    def controlled(self, tasks: Sequence[Task]) -> None:
        """A control call has been sent for these tasks."""
        self._stir(tasks, 0)
        self._wake.set()

    def freshen(
        self, tasks: Sequence[Task], *, max_age: float | None = None, patience: float = math.inf
    ) -> None:
        """Return once the tasks' states are recent. Raises during an outage, unless all have ended."""
        if not (ledgers := {task.ledger for task in tasks if task.outcome is None}):
            return

        def unfinished() -> bool:
            return any(task.outcome is None and not task.ledger.unusable for task in tasks)

        with self.using(*ledgers), self._lock:
            now = time.monotonic()
            if now - self._asked_at > self._allowed_age(ledgers, max_age, now):
                self._pace.hurry(now)
                self._wake.set()
                while self._asked_at < now and unfinished() and time.monotonic() < now + patience:
                    self._lock.wait(0.25)
            if self._failure and unfinished():
                raise _unreachable(self._failure)
        for ledger in ledgers:
            if ledger.refusal:
                raise InvalidSessionException(ledger.refusal)

    def _allowed_age(self, ledgers: set[Ledger], asked: float | None, now: float) -> float:
        if asked is not None:
            return asked
        if self._failure:
            return min(_OUTAGE_AGE, self._pace.tolerance)
        if any(ledger.behind_since for ledger in ledgers):
            return 0
        tolerance = math.inf if self._stream else self._pace.tolerance
        if now - self._asked_at > tolerance:
            self._pace.relax()
        return tolerance

    # What the thread does.

    def _run(self) -> None:
        busy_at = time.monotonic()
        while True:
            self._wake.clear()
            with self._lock:
                self._dozing = not (ledgers := self._busy_ledgers())
                if ledgers:
                    busy_at = time.monotonic()
                elif time.monotonic() - busy_at > _LINGER_SECONDS:
                    self._running = False
                    self._watched.clear()
                    return
            try:
                self._step(ledgers)
            except Exception as error:
                self._finish_survey(time.monotonic(), error, cost=1)
                time.sleep(0.5)

    def _busy_ledgers(self) -> list[Ledger]:
        for ledger in list(self._watched):
            if ledger.unusable or (ledger.users <= 0 and ledger.wanted_until < time.monotonic()):
                self._watched.remove(ledger)
                ledger.fall_behind()
            elif ledger.behind_since and not self._failure:
                self._pace.hurry(time.monotonic())
        return [ledger for ledger in self._watched if _needs_watching(ledger)]

    def _step(self, ledgers: list[Ledger]) -> None:
        if rung := self._observer.look(() if self._stream else ledgers):
            self._stir(rung, VERDICT_DELAY)
        with self._lock:
            now, unfinished = time.monotonic(), sum(ledger.unfinished for ledger in ledgers)
            free = self._stream is not None or (self._pace.all_ending(unfinished) and not self._failure)
            wait = self._pace.wait(now, free=free) if ledgers else _LINGER_SECONDS
            pause = min(wait, self._pace.look_interval(now)) if ledgers else wait
        if wait <= 0:
            self._survey(ledgers, free)
        elif self._stream and self._hearing:
            self._hear(self._stream, min(wait, 0.1))
        else:
            self._wake.wait(pause)

    def _stir(self, tasks: Sequence[Task], delay: float) -> None:
        with self._lock:
            self._pace.stir(now := time.monotonic())
            if not (self._failure or self._stream):
                self._pace.expect_ends(tasks, now + delay)

    def _hear(self, stream: Streaming, timeout: float) -> None:
        asked_at = time.monotonic()
        try:
            reports = stream.changes(timeout)
        except DrmCommunicationException:  # only a query can tell what was missed
            with self._lock:
                self._hearing = False
                self._pace.hurry(asked_at + VERDICT_DELAY)
            return
        if reports:
            self._observer.hear(reports, [self.outside, *self.sessions()], asked_at)

    def _survey(self, ledgers: list[Ledger], free: bool) -> None:
        with self._lock:
            self._pace.begin()
        refresh(ledgers)
        with self._lock:  # whoever asked before this moment must find their jobs in the answer
            asked_at, ledgers = time.monotonic(), [each for each in self._watched if not each.destroyed]
        try:
            findings = self._observer.survey(ledgers, asked_at)
        except Exception as error:
            self._finish_survey(asked_at, error, cost=1)
            return
        for ledger in ledgers:
            ledger.catch_up(asked_at)
        self._plan_next(findings)
        self._finish_survey(asked_at, None, cost=0 if free else findings.queries)

    def _plan_next(self, findings: Findings) -> None:
        with self._lock:
            now = time.monotonic()
            self._pace.follow_up(findings.ending, now)
            if findings.changed and not self._stream:
                self._pace.stir(now)
            if findings.due_at is not None:
                self._pace.hurry(findings.due_at)

    def _finish_survey(self, asked_at: float, failure: Exception | None, *, cost: int) -> None:
        if failure and not self._failure and asked_at - self._warned_at > _QUIET_SECONDS:
            self._warned_at = asked_at
            unforeseen = not isinstance(failure, Drmaa2Exception | OSError)
            message = "cannot follow jobs on %s for now; they keep their states: %s"
            log.warning(message, self.scheduler.url, failure, exc_info=failure if unforeseen else None)
        elif self._failure and not failure:
            log.info("%s answers again", self.scheduler.url)
        with self._lock:
            self._failure, self._asked_at = failure, max(asked_at, self._asked_at)
            self._hearing = self._stream is not None and failure is None
            self._pace.finish(time.monotonic(), cost=cost)
            self._lock.notify_all()


def _needs_watching(ledger: Ledger) -> bool:
    """An event callback also hears of the jobs that other processes add to an open session."""
    return bool(ledger.live or (subscription.callback and ledger.users and ledger.session))


def _unreachable(failure: Exception) -> DrmCommunicationException:
    error = DrmCommunicationException(f"the job's state cannot be learned now: {failure}")
    error.__cause__ = failure
    if isinstance(failure, Drmaa2Exception):
        error.command, error.output = failure.command, failure.output
    return error


_watchers: dict[Scheduler, Watcher] = {}


def watcher_for(scheduler: Scheduler) -> Watcher:
    return _watchers.get(scheduler) or _watchers.setdefault(scheduler, Watcher(scheduler))
