"""The one owner of job state."""

import bisect
import itertools
import logging
import operator
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from drmaa2py._forks import ForkSafe
from drmaa2py._jobs.context import Context
from drmaa2py._jobs.events import Effect, Event, Finished, Reaped, Resubmit, RunClaimed
from drmaa2py._jobs.info import summary
from drmaa2py._jobs.rows import Identity, JobEntry, Listener, NativeJob, Submission, first_task
from drmaa2py._jobs.status import NEW, JobStatus, Outcome, Phase
from drmaa2py._jobs.transitions import advance
from drmaa2py._model.enums import JobState
from drmaa2py._site.scheduler import Scheduler
from drmaa2py.backend import Handle

log = logging.getLogger("drmaa2py")

Change = tuple[Sequence[JobEntry], Event]
"""One event that has happened to all of these jobs."""
Effects = dict[Effect, list[JobEntry]]

_NATIVE = operator.attrgetter("native")


class Subscriber(Protocol):
    def publish(self, job: JobEntry) -> None: ...


class JobTable(ForkSafe):
    """Jobs on one scheduler, in memory. `apply` is the only writer of a job's status.

    A session's table is a `SessionTable`, which adds the journal. External jobs and steps need none.
    """

    session_name: str | None = None

    def __init__(self, scheduler: Scheduler, job_folder: str = "") -> None:
        self.scheduler, self.job_folder = scheduler, job_folder
        self.submissions: dict[str, Submission] = {}
        self.pending: dict[str, Submission] = {}
        """The submissions that the scheduler does not have whole, or that await their release."""
        self.keyed: dict[str, tuple[Submission, int]] = {}
        self.replaced: dict[str, tuple[Submission, int]] = {}
        """By `TOKEN.N`, the task that has been resubmitted in that one's place."""
        self.uploads: dict[str, str] = {}
        """By the version of an input, the token of the latest submission that has it on the remote host."""
        self.removed: dict[str, bool] = {}
        """The tokens of submissions that were reaped (False) or rolled back (True)."""
        self.by_id: dict[str, Sequence[NativeJob]] = {}
        """Oldest first, since a scheduler may reuse an id."""
        self.live: dict[NativeJob, None] = {}
        """The native jobs that have unfinished jobs."""
        self.live_packs: dict[NativeJob, None] = {}
        """Likewise, the packs."""
        self.active = self.running = 0
        """How many jobs are ACTIVE, and how many are RUNNING."""
        self.unfinished = self.state_changes = self.next_serial = 0
        self.destroyed = self._has_warned = False
        self.refusal: str | None = None
        """Why it cannot be used here, if it has turned out to be another cluster's."""
        self.stale_since: float | None = None
        """When it last came to have jobs whose state this process does not know. A poll resets it."""
        self.on_change: Listener | None = None
        self.resubmit: Callable[[JobEntry, Resubmit], list[Change]] | None = None
        """Carries out that effect of a session's job, and returns what has come of it."""
        self.release_due: Callable[[Submission], None] | None = None
        """Releases the withheld jobs whose turn has come."""
        self.has_withheld = False
        self.times_all_terminated = 0
        self.may_submit = False
        """This process has waited on the session or submitted to it. One that only looks submits no further run."""
        super().__init__()

    def _reset(self) -> None:
        self.lock = threading.RLock()
        """Never held during I/O. A signal handler may take it again in the thread that it interrupts."""
        self.subscriptions: tuple[Subscriber, ...] = ()

    # Looking things up.

    @property
    def unusable(self) -> str | None:
        """Why waits for its jobs must end."""
        return "the session has been destroyed" if self.destroyed else self.refusal

    def live_native_jobs(self) -> list[NativeJob]:
        with self.lock:
            return list(self.live)

    def live_jobs(self) -> list[JobEntry]:
        with self.lock:
            natives = [*self.live, *self.live_packs]
        return [job for native in natives for job in native.unfinished_jobs()]

    def jobs(self) -> list[JobEntry]:
        """The jobs that users see: no reaped or shared ones, and none that may yet be rolled back."""
        with self.lock:
            shown = [each for each in self.submissions.values() if each.is_shown]
            return [job for submission in shown for job in submission.jobs() if not job.status.reaped]

    # Changing a job's status.

    def apply(self, changes: Iterable[Change]) -> Effects:
        """Advance the jobs, and return what must now be done for them. A fault stops only the jobs that it is about."""
        effects: Effects = {}
        with self.lock:
            now, contexts = time.monotonic(), dict[NativeJob, Context]()
            for jobs, event in changes:
                for native, alike in itertools.groupby(jobs, _NATIVE):
                    context = contexts.get(native) or contexts.setdefault(native, Context(native, now))
                    self._apply(alike, event, context, effects)
        return effects

    def _apply(self, jobs: Iterable[JobEntry], event: Event, context: Context, effects: Effects) -> None:
        shared = None  # tasks that had one status have one again
        for job in jobs:
            while True:  # it repeats only if a signal handler has changed the job meanwhile
                if job.status is not shared:
                    shared = job.status
                    after, due = _advance_safely(job, shared, event, context)
                if self._swap(job, shared, after):
                    break
            for effect in due:
                effects.setdefault(effect, []).append(job)

    def _swap(self, job: JobEntry, before: JobStatus, after: JobStatus) -> bool:
        native, submission = job.native, job.native.submission
        ended = after.finished and not before.finished
        # No call until the counts are right, so that Ctrl-C cannot leave them half changed.
        if job.status is not before:
            return False
        job.status = after
        self.active += (after.phase is Phase.ACTIVE) - (before.phase is Phase.ACTIVE)
        self.running += (after.state is JobState.RUNNING) - (before.state is JobState.RUNNING)
        self.unfinished -= ended
        native.unfinished -= ended
        if ended and not native.unfinished:
            del (self.live_packs if native.shared else self.live)[native]
        if submission:
            submission.unfinished -= ended
            submission.succeeded += (after.state is JobState.DONE) - (before.state is JobState.DONE)
            submission.failed += (after.state is JobState.FAILED) - (before.state is JobState.FAILED)
            submission.reaped += after.reaped - before.reaped
        if native.shared and after.last_cancel:
            _note_cancel(native, job)
        if after.state is not before.state:
            self.state_changes += 1
            self._notify(job)
        elif after.finished:  # Ctrl-C may have cut the first notice short
            for listener in job.listeners:
                listener(job)
        return True

    def _notify(self, job: JobEntry) -> None:
        """Listeners only put the job in a queue. Doing that under the lock keeps a job's changes in order."""
        for listener in job.listeners:
            listener(job)
        if self.on_change and not self.unusable and not (job.status.reaped or job.submission.intent.packs):
            self.on_change(job)

    def listen(self, job: JobEntry, listener: Listener) -> None:
        with self.lock:
            job.listeners += (listener,)

    def unlisten(self, job: JobEntry, listener: Listener) -> None:
        with self.lock:
            job.listeners = tuple(other for other in job.listeners if other is not listener)

    def end_waits(self) -> None:
        """It has become `unusable`."""
        with self.lock:
            for job in self.live_jobs():
                self._notify(job)

    def warn_once(self, error: Exception) -> None:
        """Of trouble with the session's files."""
        if not self._has_warned:
            log.warning("%s; carrying on from memory", error)
        self._has_warned = True

    def identify(self, native: NativeJob, identity: Identity) -> None:
        native.identity = identity

    def mark_stale(self) -> None:
        self.stale_since = time.monotonic() if self.live or self.live_packs else None

    def mark_polled(self, started: float) -> None:
        with self.lock:
            if self.stale_since and self.stale_since < started:
                self.stale_since = None

    # What a session's table also writes to its journal, or reads from it.

    def store(self, changes: Sequence[Change]) -> None:
        """Apply events that other processes must learn of."""
        self.apply(changes)

    def finish(self, jobs: Sequence[JobEntry], outcome: Outcome) -> None:
        self.apply([([job], Finished(outcome.state, summary(job, outcome))) for job in jobs])

    def refresh(self, max_age: float = 0) -> None:
        """Take in what other processes have stored."""

    def check(self, max_age: float | None = None) -> None:
        """Raise if the session has been destroyed."""

    # Adding and removing jobs.

    def add_submission(self, submission: Submission) -> None:
        with self.lock:
            self.next_serial = max(self.next_serial, submission.intent.serial + 1)
            if self.removed.get(submission.intent.packed_in):
                self.removed[submission.intent.token] = True
                return
            self.submissions[submission.intent.token] = submission
            self.has_withheld |= submission.intent.withheld
            self._sort(submission)
            for native in shared.native_jobs if (shared := submission.shared) else ():
                self._add_packs(native)

    def mark(self, submission: Submission, **progress: object) -> None:
        """Set `released`, `abandoned`, `keeps_records`, `replaced`, `ended_outside` or `tried_size`."""
        with self.lock:
            vars(submission).update(progress)
            self._sort(submission)

    def _sort(self, submission: Submission) -> None:
        if submission.intent.packed_in or (submission.complete and not submission.awaits_release):
            self.pending.pop(submission.intent.token, None)
        else:
            self.pending[submission.intent.token] = submission

    def add_native_job(
        self, submission: Submission | None, first: int, handle: Handle, *, real: bool = True
    ) -> NativeJob:
        native = NativeJob(self, submission, first, handle)
        native.real = real
        self._add(native, len(handle.indices) if handle.indices else 1)
        self._add_packs(native)
        return native

    def _add_packs(self, native: NativeJob) -> None:
        """The commands of these shared jobs, whichever of the two submissions the journal has told of first."""
        if not (native.submission and (commands := native.submission.commands)):
            return
        for shared in native.jobs:
            if not commands.job(first := shared.n * commands.intent.per_job):
                pack = NativeJob(self, commands, first, Handle(f"pack-{shared.job_id}"))
                pack.real, pack.shared = False, shared
                self._add(pack, min(commands.intent.per_job, commands.intent.count - first))

    def _add(self, native: NativeJob, count: int) -> None:
        submission, first, handle = native.submission, native.first, native.handle
        native.jobs, native.unfinished = (
            [JobEntry(native, n, NEW) for n in range(first, first + count)],
            count,
        )
        live = self.live_packs if native.shared else self.live
        with self.lock:
            same_id = [*self.by_id.get(handle.job_id, ()), native]
            at = bisect.bisect(submission.native_jobs, first, key=first_task) if submission else 0
            # No call until the counts are right, so that Ctrl-C cannot leave it half added.
            self.by_id[handle.job_id], live[native] = same_id, None
            self.unfinished += count
            self.active += count
            if submission:
                submission.native_jobs[at:at] = [native]
                submission.accepted += count
                submission.unfinished += count
                self._sort(submission)
                for latest, names in (
                    (self.keyed, submission.intent.keys),
                    (self.replaced, submission.intent.replaces),
                ):
                    for n, name in enumerate((names or ())[first : first + count], first):
                        _note_latest(latest, name, submission, n)

    def add_ended(
        self, submission: Submission, native: NativeJob, token: str, serial: int, job_id: str, key: str | None
    ) -> None:
        """A whole submission of one finished job, while no other thread has the table. It reads no intent."""
        self.submissions[token] = submission
        self.by_id[job_id] = (*self.by_id[job_id], native) if job_id in self.by_id else (native,)
        if serial >= self.next_serial:
            self.next_serial = serial + 1
        if key is not None:
            _note_latest(self.keyed, key, submission, 0)

    def add_run(
        self, job: JobEntry, number: int, handle: Handle, identity: Identity, *, awaited_prerequisites: bool
    ) -> None:
        """Move a job to the native job that has the claim for a further run, unless it is past that run."""
        with self.lock:
            old, submission = job.native, job.submission
            if any(each.handle.tag == handle.tag for each in self.by_id.get(handle.job_id, ())):
                return
            native = NativeJob(self, submission, job.n, handle)
            native.jobs, native.original = [job], old.original or old
            native.identity, native.awaited_prerequisites = identity, awaited_prerequisites
            self.by_id[handle.job_id] = [*self.by_id.get(handle.job_id, ()), native]
            submission.further_runs += (native,)
            if number < old.run_number:
                return
            is_live = not job.status.finished
            job.native, native.unfinished = native, int(is_live)
            old.unfinished -= is_live
            (old.cancelled or set()).discard(job)
            if is_live:
                self.live[native] = None
                if not old.unfinished:
                    del (self.live_packs if old.shared else self.live)[old]
            self.apply([([job], RunClaimed(number))])

    def remove_submission(self, token: str, *, rolled_back: bool) -> None:
        with self.lock:
            self.removed[token] = rolled_back
            self.pending.pop(token, None)
            if submission := self.submissions.pop(token, None):
                if rolled_back and submission.intent.packs:
                    self.remove_submission(submission.intent.packs, rolled_back=True)
                self.apply([(submission.jobs(), Reaped(JobState.UNDETERMINED))])
                self.remove_native_jobs([*submission.native_jobs, *submission.further_runs])
                for key in submission.intent.keys or ():
                    if key is not None and self.keyed.get(key, (None,))[0] is submission:
                        del self.keyed[key]
                for n in range(submission.intent.count if self.replaced else 0):
                    self.replaced.pop(f"{token}.{n}", None)

    def forget_removals(self, tokens: Iterable[str]) -> None:
        """The journal no longer names them, so a process that opened the session now would not know them either."""
        with self.lock:
            for token in tokens:
                self.removed.pop(token, None)

    def remove_native_jobs(self, natives: Iterable[NativeJob]) -> None:
        """Stop finding these finished ones by their ids. Whoever holds their jobs keeps them."""
        with self.lock:
            for native in natives:
                if others := [each for each in self.by_id.pop(native.handle.job_id) if each is not native]:
                    self.by_id[native.handle.job_id] = others


def _note_cancel(pack: NativeJob, command: JobEntry) -> None:
    pack.cancelled = pack.cancelled or set()
    if command.status.cancel and not command.status.finished:
        pack.cancelled.add(command)
    else:
        pack.cancelled.discard(command)


def _note_latest(
    latest: dict[str, tuple[Submission, int]], name: str | None, submission: Submission, n: int
) -> None:
    """The journal's files are read in any order, so the submissions' times decide."""
    if name is not None and not (name in latest and latest[name][0].intent.at > submission.intent.at):
        latest[name] = submission, n


def _advance_safely(
    job: JobEntry, status: JobStatus, event: Event, context: Context
) -> tuple[JobStatus, Sequence[Effect]]:
    try:
        return advance(status, event, context)
    except Exception:
        log.exception("cannot take in what was learned of the job %s", job.native.handle.job_id)
        return status, ()


def by_table(jobs: Iterable[JobEntry]) -> dict[JobTable, list[JobEntry]]:
    groups: dict[JobTable, list[JobEntry]] = {}
    for job in jobs:
        groups.setdefault(job.native.table, []).append(job)
    return groups
