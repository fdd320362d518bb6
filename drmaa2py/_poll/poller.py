"""The one thread that follows all of a process's jobs on one contact."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from weakref import WeakKeyDictionary

from drmaa2py._backoff import LongWait
from drmaa2py._forks import ForkSafe
from drmaa2py._jobs.events import Submitted, WorkerStopped
from drmaa2py._jobs.reports import has_ended
from drmaa2py._jobs.rows import JobEntry, NativeJob
from drmaa2py._jobs.table import JobTable
from drmaa2py._jobs.transitions import END_DELAY
from drmaa2py._model.errors import Drmaa2Exception, DrmCommunicationException, InvalidSessionException
from drmaa2py._poll import packs, poll
from drmaa2py._poll.actions import Actions
from drmaa2py._poll.callbacks import all_sessions
from drmaa2py._poll.interval import PollInterval
from drmaa2py._poll.repairs import Repairs
from drmaa2py._poll.stream import Stream
from drmaa2py._poll.wakeup import Wakeup
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store.session_table import SessionTable
from drmaa2py.backend import Report, Streaming

log = logging.getLogger("drmaa2py")

_LINGER_SECONDS = 1.0
_GATHERING_SECONDS = 0.02
"""While nobody waits, a stream's changes are taken in together, which holds up a submitting thread less."""
_QUIET_SECONDS = 600
_OUTAGE_AGE = 5.0


class _Use:
    """Who needs a table's jobs followed."""

    users: int = 0
    """Open sessions, waits and futures."""
    until: float = 0.0
    """So that asking in a loop about a closed session's job does not start from nothing each time."""


class Poller(ForkSafe):
    """It decides when to poll. Its thread runs while a table that someone uses has unfinished jobs."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler, self.external = scheduler, JobTable(scheduler)
        self.actions = Actions(scheduler, self._poll_by, self._worker_done)
        self.last_answer: tuple[float, list[Report]] = -math.inf, []
        """When the scheduler was last asked, and what it said. That may tell of external jobs, too."""
        self.repairs = Repairs(scheduler, lambda: self._poll_by(time.monotonic()))
        self._uses = WeakKeyDictionary({self.external: _Use()})
        backend = scheduler.backend
        self._stream = Stream(backend, self.actions) if isinstance(backend, Streaming) else None
        super().__init__()

    def _reset(self) -> None:
        self._lock = threading.Condition()
        """Guards all that is here, and tells of finished polls. It is reentrant, and never held during I/O."""
        self._wakeup, self._wait_begun = Wakeup(), Wakeup()
        self._watched: set[JobTable] = set()
        self._interval = PollInterval(
            self.scheduler.settings.poll_interval, time.monotonic(), remote=self.scheduler.host.is_remote
        )
        self._thread: threading.Thread | None = None
        self._idle = self._has_run = False
        self._polled_at = self._warned_at = -math.inf
        self._failure: Exception | None = None
        self._listening = True
        self._state_changes = self._awaited_cancels = self._waits = 0
        for table in self._uses:  # in a forked child, the changes have gone to the parent
            table.mark_stale()

    # What callers do.

    @property
    def is_streaming(self) -> bool:
        return self._stream is not None

    def add_table(self, table: JobTable) -> None:
        with self._lock:
            self._uses.setdefault(table, _Use())

    def sessions(self) -> list[SessionTable]:
        """The tables of all sessions that this process holds on this cluster."""
        return [table for table in self._tables() if isinstance(table, SessionTable)]

    def _tables(self) -> list[JobTable]:
        with self._lock:
            return [table for table in self._uses if not table.unusable]

    def is_used(self, table: JobTable) -> bool:
        return self._uses[table].users > 0

    def add_user(self, tables: Iterable[JobTable], change: int, *, linger: float = 0) -> None:
        for table in tables:
            with self._lock:
                use = self._uses[table]
                use.users, use.until = use.users + change, time.monotonic() + linger
            if change > 0:
                self.watch(table)

    def add_wait(self, tables: Iterable[JobTable], change: int, *, linger: float = 0) -> None:
        """A user who must hear of each change at once."""
        with self._lock:
            self._waits += change
        if change > 0:
            self._wait_begun.set()
        self.add_user(tables, change, linger=linger)

    @contextlib.contextmanager
    def using(self, jobs: Iterable[JobEntry]) -> Iterator[None]:
        self.add_wait(tables := {job.native.table for job in jobs}, 1)
        try:
            yield
        finally:
            self.add_wait(tables, -1, linger=self.scheduler.settings.poll_interval)

    def allow_submitting(self, table: JobTable) -> bool:
        """From now on this process submits the further runs of the table's jobs. False if it has done so before."""
        if table.may_submit:
            return False
        table.may_submit = True
        if any(job.status.awaits_run for job in table.live_jobs()):
            self._poll_by(time.monotonic())
        return True

    def watch(self, table: JobTable) -> None:
        """Make sure that the table's jobs are followed, for as long as it has users."""
        if not self._needs_polls(table):
            return
        with self._lock:
            if table not in self._watched or table.stale_since or self._idle:
                self._watched.add(table)
                self._wakeup.set()
            if self._thread is None:  # it is set first, so that a signal handler starts no second one
                self._thread = thread = threading.Thread(
                    target=self._run, name="drmaa2py-poller", daemon=True
                )
                try:
                    thread.start()
                except BaseException:
                    self._thread = None
                    raise

    def submitted(self, native: NativeJob, *, held: bool) -> None:
        """The scheduler has just accepted it."""
        native.table.apply([(native.jobs, Submitted(held))])
        if native.submission and native.submission.intent.packs:
            native.table.apply(
                (pack.jobs, Submitted(held=False)) for job in native.jobs if (pack := job.pack)
            )
        if self._stream:
            self._stream.apply_early_reports(native)
        else:
            with self._lock:
                now = time.monotonic()
                if sum(len(table.live) for table in self._uses) <= 1:
                    # It is the only job, so the submit command's answer was as good as a poll's.
                    self._polled_at, self._failure = now, None
                    self._interval.begin()
                if self._interval.until_read(now) > max(END_DELAY, self._interval.shortest_read):
                    self._wakeup.set()
                self._interval.reset(now)
        self.watch(native.table)

    @contextlib.contextmanager
    def awaiting_cancel(self) -> Iterator[None]:
        """Polls are free meanwhile. They are few, since each follows after as long as the cancel has taken."""
        with self._lock:
            self._awaited_cancels += 1
        try:
            self._wakeup.set()
            yield
        finally:
            with self._lock:
                self._awaited_cancels = max(self._awaited_cancels - 1, 0)

    def update(
        self, jobs: Sequence[JobEntry], *, max_age: float | None = None, patience: float = math.inf
    ) -> None:
        """Return once the jobs' states are recent. Raises during an outage, unless all have ended."""
        if unfinished := _unfinished(jobs):
            self._update([*unfinished, *_unfinished(packs.shared_jobs(unfinished))], max_age, patience)
            if shared := packs.shared_jobs(job for job in unfinished if job.status.state is None):
                self.actions.read_packs(shared)
        for table in {job.native.table for job in unfinished}:
            if table.refusal:
                raise InvalidSessionException(table.refusal)

    def _update(self, jobs: list[JobEntry], max_age: float | None, patience: float) -> None:
        with self.using(jobs), self._lock:
            now = time.monotonic()
            needed, long_wait = -math.inf, LongWait()
            if now - self._polled_at > (self._allowed_age(jobs, now) if max_age is None else max_age):
                self._poll_by(needed := now)
            while jobs and (self._polled_at < needed or any(job.status.awaits_worker for job in jobs)):
                if time.monotonic() > now + patience:
                    break
                if not self._failure:  # an outage has its own warning
                    long_wait.note(f"an answer from {self.scheduler.url}")
                self._lock.wait(0.25)
                jobs = _unfinished(jobs)
            if self._failure and jobs:
                raise _unreachable(self._failure)

    def _allowed_age(self, jobs: Sequence[JobEntry], now: float) -> float:
        if self._failure:
            return min(_OUTAGE_AGE, self._interval.max_age)
        if any(job.native.table.stale_since for job in jobs):
            return 0
        max_age = math.inf if self._stream else self._interval.max_age
        if now - self._polled_at > max_age:
            self._interval.allow_older_states()
        return max_age

    def _poll_by(self, at: float) -> None:
        with self._lock:
            if not self._failure or at <= time.monotonic():  # an end cannot be followed up in an outage
                self._interval.poll_by(at)
        self._wakeup.set()

    def _worker_done(self) -> None:
        with self._lock:
            self._lock.notify_all()
        self._wakeup.set()

    def _needs_polls(self, table: JobTable) -> bool:
        """An event callback also hears of the jobs that other processes add to an open session."""
        return bool(
            table.live
            or table.live_packs
            or ((all_sessions.callback or table.subscriptions) and table.session_name and self.is_used(table))
        )

    # What the thread does.

    def _run(self) -> None:
        if not self._has_run:  # a forked child has none of the workers that its parent was waiting for
            self._has_run = True
            for table in self._tables():
                table.apply(
                    [([job for job in table.live_jobs() if job.status.awaits_worker], WorkerStopped())]
                )
        busy_at = time.monotonic()
        while True:
            self._wakeup.wait(0)
            with self._lock:
                if self._thread is not threading.current_thread():  # Ctrl-C cut its start short
                    return
                self._idle = not (tables := self._busy_tables())
                if tables:
                    busy_at = time.monotonic()
                elif time.monotonic() - busy_at > _LINGER_SECONDS:
                    self._thread = None
                    self._watched.clear()
                    return
            try:
                self._step(tables)
            except Exception as error:
                self._finish_poll(time.monotonic(), error, cost=1)
                time.sleep(0.5)

    def _busy_tables(self) -> list[JobTable]:
        now, changes = time.monotonic(), sum(table.state_changes for table in self._watched)
        if changes != self._state_changes and not self._stream:
            self._interval.reset(now)
        self._state_changes = changes
        for table in list(self._watched):
            if table.unusable or not (self.is_used(table) or now < self._uses[table].until):
                self._watched.remove(table)
                table.mark_stale()
            elif table.stale_since and not self._failure:
                self._interval.poll_by(now)
        return [table for table in self._watched if self._needs_polls(table)]

    def _step(self, tables: list[JobTable]) -> None:
        """Read the records that have changed. Then poll if it is time, and else wait."""
        has_changed = self.actions.read_changed_records(
            [each for each in tables if each.live_packs or not self._stream],
            is_idle=self._interval.is_idle(time.monotonic()),
        )
        with self._lock:
            now = time.monotonic()
            if has_changed:
                self._interval.reset(now)
            is_ending = self._awaited_cancels or not any(table.active for table in tables)
            free = bool(self._stream or (is_ending and not self._failure))
            wait = self._interval.until_poll(now, free=free) if tables else _LINGER_SECONDS
            is_running = any(table.running for table in tables)
            pause = min(wait, self._interval.until_read(now, is_running=is_running)) if tables else wait
        if wait <= 0:
            self._poll(tables, free)
        elif self._stream and self._listening:
            self._listen(self._stream, min(wait, 0.1))
        else:
            self._wakeup.wait(pause)

    def _listen(self, stream: Stream, timeout: float) -> None:
        """It goes straight back to listening, since a thread that it has woken must wait while this one works."""
        until = time.monotonic() + timeout
        try:
            while received := stream.apply_changes(timeout, self._tables):
                if not self._waits and any(map(has_ended, received)) and not self._has_callbacks():
                    self._wait_begun.wait(_GATHERING_SECONDS)
                if self._wakeup.wait(0) or (timeout := until - time.monotonic()) <= 0:
                    return
        except DrmCommunicationException:  # only a poll can tell what was missed
            self._listening = False
            self._poll_by(time.monotonic() + END_DELAY)

    def _has_callbacks(self) -> bool:
        return bool(all_sessions.callback or any(table.subscriptions for table in self._tables()))

    def _poll(self, tables: list[JobTable], free: bool) -> None:
        with self._lock:
            self._interval.begin()
        poll.refresh(tables)
        with self._lock:  # whoever asked before this moment must find their jobs in the answer
            started, tables = time.monotonic(), [each for each in self._watched if not each.destroyed]
        try:
            answer = poll.run(self.scheduler, tables, started, self.actions, self.repairs)
        except Exception as error:
            self._finish_poll(started, error, cost=1)
        else:
            self.last_answer = started, answer or []
            commands = (answer is not None) + self.actions.is_reading_accounting()
            self._finish_poll(started, None, cost=0 if free else commands)

    def _finish_poll(self, started: float, failure: Exception | None, *, cost: int) -> None:
        if failure and not self._failure and started - self._warned_at > _QUIET_SECONDS:
            self._warned_at = started
            unforeseen = not isinstance(failure, Drmaa2Exception | OSError)
            message = "cannot follow jobs on %s for now; they keep their states: %s"
            command = failure.command if isinstance(failure, Drmaa2Exception) else None
            cause = f"{failure} (from {command[0]})" if command else failure
            log.warning(message, self.scheduler.url, cause, exc_info=failure if unforeseen else None)
        elif self._failure and not failure:
            log.info("%s answers again", self.scheduler.url)
        with self._lock:
            self._failure, self._polled_at = failure, max(started, self._polled_at)
            self._listening = failure is None
            self._interval.finish(time.monotonic(), cost=cost)
            self._lock.notify_all()


def _unfinished(jobs: Iterable[JobEntry]) -> list[JobEntry]:
    return [job for job in jobs if not (job.status.finished or job.native.table.unusable)]


def _unreachable(failure: Exception) -> DrmCommunicationException:
    error = DrmCommunicationException(f"the job's state cannot be learned now: {failure}")
    error.__cause__ = failure
    if isinstance(failure, Drmaa2Exception):
        error.command, error.output = failure.command, failure.output
    return error


_pollers: dict[Scheduler, Poller] = {}


def poller_for(scheduler: Scheduler) -> Poller:
    return _pollers.get(scheduler) or _pollers.setdefault(scheduler, Poller(scheduler))
