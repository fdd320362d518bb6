"""A session's job table, kept in step with its journal."""

import contextlib
import math
import os
import threading
import time
import weakref
from collections.abc import Sequence

from drmaa2py import _files
from drmaa2py._jobs import dependencies, places
from drmaa2py._jobs.events import CancelRequested, Finished
from drmaa2py._jobs.info import summary
from drmaa2py._jobs.rows import SUBMISSIONS_PER_FOLDER, JobEntry, Submission, numbers_by_submission
from drmaa2py._jobs.status import JobStatus, Outcome, Phase
from drmaa2py._jobs.table import Change, JobTable
from drmaa2py._model.enums import JobState, TerminationReason
from drmaa2py._model.errors import Drmaa2Exception, InvalidSessionException, OutOfResourceException
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store import ended_jobs, entries, results, writers
from drmaa2py._store.job_folder import JobFolder
from drmaa2py._store.journal import Entry, Journal, encode, parsed
from drmaa2py._store.sessions import StoredSession

_LOST = Outcome(JobState.UNDETERMINED, TerminationReason.LOST)
_LEAST_WASTE = 10_000


def _link_text(outcome: Outcome) -> str:
    status = "" if outcome.exit_status is None else outcome.exit_status
    return f"{outcome.state.name},{outcome.reason.name},{status},{outcome.signal or ''}"


def _is_evident(job: JobEntry) -> bool:
    """Whether all processes will decide alike, so that a packed command needs no outcome link."""
    record = job.status.record
    if not (job.native.shared and job.status.report):
        return False
    if job.submission.fetches_results(job.n):  # which may fail for one process alone
        return False
    if job.status.last_refusal is not None:  # one may know of a cancel, and another not yet
        return False
    return record is None or bool(record.finished and not record.caught)


def _is_plainly_done(job: JobEntry, state: JobState) -> bool:
    """Whether any script comes to the same, by its record and the scheduler, and need not be told."""
    record = job.status.last_attempt
    return (
        state is JobState.DONE and job.status.phase is Phase.LEFT_QUEUE and bool(record and record.finished)
    )


class SessionTable(JobTable):
    """One for each session and process. Every lasting change is a journal entry, which it writes and then applies."""

    def __init__(self, scheduler: Scheduler, session: StoredSession) -> None:
        self.session, self.session_name = session, session.name
        self._journal, self._reader = Journal(f"{session.folder}/log"), entries.Reader()
        self.files, self._read_at = JobFolder(scheduler), -math.inf
        weakref.finalize(self, self._journal.close_quietly)  # jobs outlast `close`, which many never call
        super().__init__(scheduler, session.job_folder)

    def _reset(self) -> None:
        super()._reset()
        self._read_lock, self.reap_lock = threading.RLock(), threading.RLock()
        """One thread at a time reads the journal, and one reaps. Either may then take `lock`."""

    # Writing.

    def write(self, new: Sequence[Entry], *, essential: bool = False) -> None:
        """Unless they are `essential`, they can be found out again, and hold in memory even if the disk is full."""
        self._append(lines := [encode(entry) for entry in new], essential=essential)
        with self.lock:
            self._reader.apply(self, zip(new, lines, strict=True))

    def _append(self, lines: Sequence[str], *, essential: bool = False) -> None:
        try:
            if lines and not self.destroyed:
                self._journal.append(lines)
        except OutOfResourceException as error:
            if essential:
                raise
            self.warn_once(error)

    def begin(self, submissions: Sequence[Submission]) -> None:
        """Put intents on stable storage: the one sync that a submission costs."""
        self.session.check(fresh=True)
        if any(map(entries.needs_new_format, submissions)):
            self.session.raise_format()
        self._journal.append([encode(entries.intent(each)) for each in submissions], sync=True)
        for submission in submissions:
            self.add_submission(submission)
        writers.heartbeat().add(self._show_life)

    def _show_life(self) -> bool:
        """Returns whether this process is still submitting."""
        own = (each for each in list(self.pending.values()) if each.intent.writer == writers.this_writer())
        if is_submitting := any(not each.abandoned for each in own):
            self._journal.touch()
        return is_submitting

    def store(self, changes: Sequence[Change]) -> None:
        for jobs, event in changes:
            if isinstance(event, CancelRequested):
                self.files.note_ends(jobs, "cancelled" if event.cancel.reason else "-")
        self.write([entry for jobs, event in changes for entry in entries.of_event(jobs, event)])

    def finish(self, jobs: Sequence[JobEntry], outcome: Outcome) -> None:
        # Another thread may read a rival's outcome meanwhile, which leaves a status without its evidence.
        statuses = {job: status for job in jobs if not (status := job.status).finished}
        jobs = list(statuses)
        unlinked = set()
        for submission, numbers in numbers_by_submission(jobs).items():
            if submission.complete and submission.unfinished == len(numbers):
                self.files.remove_environment(submission)
            if submission.intent.packed_in and not os.path.isdir(self.outcome_link(submission.stem)):
                unlinked.add(submission)
        awaited = dependencies.awaited(self) if outcome.state is JobState.UNDETERMINED else set()
        events = {}
        for job in jobs:
            first = outcome
            if not ((is_evident := _is_evident(job)) and job.submission in unlinked):
                is_open = outcome.state is JobState.UNDETERMINED and not (
                    job in awaited or job.submission.keeps_records
                )
                first = self._agree_on(job, outcome, only_read=is_evident or is_open)
            events[job] = Finished(first.state, summary(job, first, statuses[job]))
        self._store_outcomes(events)

    def overrule(self, job: JobEntry, outcome: Outcome, evidence: JobStatus) -> None:
        """Give an UNDETERMINED job the outcome that has come to light, unless it has been settled."""
        if (first := self._agree_on(job, outcome)).state is not JobState.UNDETERMINED:
            self._store_outcomes({job: Finished(first.state, summary(job, first, evidence))})

    def settle(self, jobs: Sequence[JobEntry]) -> None:
        """Let those that are UNDETERMINED stay so, whatever turns up."""
        for job in jobs:
            if job.status.state is JobState.UNDETERMINED:
                self.overrule(job, self._agree_on(job, _LOST), job.status)

    def is_settled(self, job: JobEntry) -> bool:
        with _files.storing(link := self.outcome_link(job.stem), "read"):
            return _files.read_claim(link) == _link_text(_LOST)

    def _store_outcomes(self, events: dict[JobEntry, Finished]) -> None:
        """Dependants' scripts hear of them first, since this process may end as soon as a wait returns."""
        results.refresh(list(events))
        told = {job: event.state for job, event in events.items() if not _is_plainly_done(job, event.state)}
        for state in set(told.values()):
            self.files.note_ends((job for job in told if told[job] is state), state.name)
        self._append([entries.finished(job, event) for job, event in events.items()])
        self.apply(([job], event) for job, event in events.items())

    def _agree_on(self, job: JobEntry, outcome: Outcome, *, only_read: bool = False) -> Outcome:
        """Of all processes that decide a job's outcome, the first one's holds for all.

        UNDETERMINED counts as a decision only once something rests on it, and until then is `only_read`.
        """
        if self.destroyed:
            return outcome
        mine, link = _link_text(outcome), self.outcome_link(job.stem)
        try:
            if only_read:
                first = _files.read_claim(link) or mine
            else:
                first = _files.claim_like(link, mine, self.outcome_link(mine))
        except OSError as error:
            self.warn_once(error)
            return outcome
        if first == mine:
            return outcome
        state, reason, status, signal = first.split(",")
        return Outcome(
            JobState[state], TerminationReason[reason], int(status) if status else None, signal or None
        )

    def is_abandoned(self, submission: Submission) -> bool:
        """Whether nobody is submitting it any more. A wrong yes is safe: the submitter then starts afresh."""
        writer = submission.intent.writer
        if submission.abandoned or writers.is_dead(writer):
            return True
        return writer != writers.this_writer() and self._journal.silence(writer) > writers.LONGEST_SILENCE

    def outcome_link(self, stem: str) -> str:
        return f"{self.session.folder}/outcomes/{stem}"

    # Reading.

    def check(self, max_age: float | None = None) -> None:
        """With `max_age`, it also refreshes what is older than that."""
        if self.refusal:
            raise InvalidSessionException(self.refusal)
        self.session.check()
        if self.destroyed:  # its name may only have been out of reach
            self.refresh()
        elif max_age is not None:
            self.refresh(max_age)

    def refresh(self, max_age: float = 0) -> None:
        # Only a signal handler comes here holding `lock`, for which another reader may be waiting.
        if time.monotonic() - self._read_at < max_age or self.lock._is_owned():  # type: ignore[attr-defined]
            return
        with self._read_lock, _files.storing(self._journal.folder, "read"):
            read_at, was_destroyed = time.monotonic(), self.destroyed
            self.destroyed = not self.session.exists()
            if self.destroyed and not was_destroyed:
                self.end_waits()
            lines = self._journal.lines()
            if is_first := self._read_at == -math.inf:
                lines = ended_jobs.add(self, lines)
            new = results.refreshing(self, parsed(lines))
            if self._reader.apply(self, new, with_early=is_first) or was_destroyed:
                self.mark_stale()
            self._read_at = read_at

    # Merging the journal's files.

    def close(self) -> None:
        self._journal.close()
        self.compact(force=self._reader.needless > len(self.submissions) // 4)

    def compact(self, *, force: bool = False) -> None:
        if self.destroyed:
            return
        self.refresh()
        forgotten = []

        def keep(entry: Entry, horizon: float) -> bool:
            if not (is_needed := entries.is_needed(self, entry, horizon)) and entries.is_removal(entry):
                forgotten.append(entry["token"])
            return is_needed

        try:
            if self._journal.compact(keep, force=force):
                self.forget_removals(forgotten)
        except OutOfResourceException as error:
            self.warn_once(error)
        if force:
            self._reader.needless = 0

    def compact_if_wasteful(self) -> None:
        """For a process that reaps for weeks and never closes."""
        if self._reader.needless > max(_LEAST_WASTE, len(self.submissions)):
            self.close()
            self._remove_leftovers()

    def _remove_leftovers(self) -> None:
        """The change log, which holds only hints, and the empty folders to which no new submission will go."""
        outcomes, latest = f"{self.session.folder}/outcomes", self.next_serial // SUBMISSIONS_PER_FOLDER
        host, emptied = self.scheduler.host, []
        with contextlib.suppress(Drmaa2Exception, OSError):
            for name in _files.names_in(outcomes):
                if name.isdecimal() and int(name) < latest - 1 and not _files.names_in(f"{outcomes}/{name}"):
                    os.rmdir(f"{outcomes}/{name}")
                    emptied.append(f"{self.job_folder}/{name}")
            if emptied:
                host.run(["rmdir", *emptied])  # which leaves those that hold anything
            host.remove([places.change_log(self.job_folder)])
