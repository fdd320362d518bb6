"""Carrying out effects: the quick ones at once, and the slow ones on workers."""

import contextlib
import functools
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from drmaa2py._jobs import events, outcome
from drmaa2py._jobs.events import Effect, Fetch, PollAt, ReadAccounting, ReadRecord, Resubmit, SendCancel
from drmaa2py._jobs.rows import JobEntry
from drmaa2py._jobs.status import Outcome, Phase
from drmaa2py._jobs.table import Change, Effects, JobTable, by_table
from drmaa2py._model.enums import JobState, TerminationReason
from drmaa2py._model.errors import Drmaa2Exception, DrmCommunicationException, OutOfResourceException
from drmaa2py._poll import commands, notices, packs, usage
from drmaa2py._poll.work_queue import WorkQueue
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store import cleanup
from drmaa2py._store.job_folder import ChangeLogs, JobFolder
from drmaa2py.backend import Action, Report

log = logging.getLogger("drmaa2py")


class Actions:
    """Each kind of slow work has its own queue, so a cancel never waits for accounting or a download."""

    def __init__(
        self, scheduler: Scheduler, poll_by: Callable[[float], None], worker_done: Callable[[], None]
    ) -> None:
        self._scheduler, self._poll_by, self._worker_done = scheduler, poll_by, worker_done
        self._folder = JobFolder(scheduler)
        self._packs = packs.PackReader(scheduler)
        self._change_logs = ChangeLogs(scheduler)
        self._cancels, self._resubmissions = WorkQueue("cancels"), WorkQueue("retries")
        self._accounting, self._downloads = WorkQueue("accounting", 3), WorkQueue("downloads", 3)
        self._late_records: dict[JobEntry, None] = {}
        self._reread_at = 0.0

    def apply(self, changes: Iterable[Change]) -> None:
        """Apply events, and carry out their effects.

        Older submissions come first, and have their outcomes at once, since those may explain a dependant's end.
        """
        effects: Effects = {}
        shared: list[JobEntry] = []
        for table, group in _by_submission(changes):
            shared += [job for jobs, _ in group if _are_shared(jobs) for job in jobs]
            for effect, jobs in table.apply(group).items():
                if isinstance(effect, events.StoreOutcome):
                    _finish(table, jobs, effect.outcome)
                else:
                    effects.setdefault(effect, []).extend(jobs)
        if times := [each.at for each in effects if isinstance(each, PollAt)]:
            self._poll_by(min(times))
        for effect in sorted(effects, key=lambda each: each is ReadRecord.NOW):  # only that one can raise
            self.carry_out(effect, effects[effect])
        if shared:
            self.read_packs(shared)

    def read_packs(self, shared: Iterable[JobEntry]) -> None:
        """Follow the commands of these shared jobs, and end or reap those that no command needs."""
        for job in (shared := list(dict.fromkeys(shared))):
            # The next poll catches up.
            with contextlib.suppress(DrmCommunicationException, OutOfResourceException):
                if job.status.started and job.transfers:
                    from drmaa2py._store import receiving

                    receiving.follow(job)
                self.apply(self._packs.changes(job))
        if needless := list(packs.needless(shared)):
            self.carry_out(SendCancel(TerminationReason.CANCELLED), needless)
        for submission in {job.submission for job in shared}:
            cleanup.reap_shared_jobs(submission)

    def carry_out(self, effect: Effect, jobs: list[JobEntry]) -> None:
        match effect:
            case ReadRecord.NOW:
                self.apply(self._folder.read_records(jobs))
            case ReadRecord.LATER:
                self._late_records.update(dict.fromkeys(jobs))
            case ReadAccounting():
                self._accounting.put(functools.partial(self._read_accounting, effect, jobs))
            case SendCancel():
                self._cancels.put(functools.partial(self._cancel, effect, jobs))
            case Resubmit():
                for job in jobs:
                    self._resubmissions.put(functools.partial(self._resubmit, effect, job))
            case Fetch():
                for job in jobs:
                    self._downloads.put(functools.partial(self._fetch, effect, job))

    def read_changed_records(self, tables: Iterable[JobTable], *, is_idle: bool) -> bool:
        """Read the records that are late, and those that the change logs name. Returns whether they had news."""
        jobs = changed = [
            job for table in tables for job in self._change_logs.changed_jobs(table, is_idle=is_idle)
        ]
        if self._late_records and (now := time.monotonic()) > self._reread_at:
            late = [self._late_records.popitem()[0] for _ in range(len(self._late_records))]
            self._reread_at, jobs = now + max(0.2, len(late) / 500), [*changed, *late]
        if jobs:
            with contextlib.suppress(DrmCommunicationException):  # the next poll catches up
                self.carry_out(ReadRecord.NOW, jobs)
        return self._change_logs.have_grown() and bool(changed or self._scheduler.traits.transfers_files)

    def is_reading_accounting(self) -> bool:
        return self._accounting.is_busy()

    def _cancel(self, effect: SendCancel, jobs: list[JobEntry]) -> None:
        jobs = [job for job in jobs if not (job.status.finished or (effect.reason and job.status.cancel))]
        try:
            if effect.reason:
                self.apply([commands.cancel(self._scheduler, jobs, effect.reason, effect.annotation)])
            else:
                self.apply([commands.send(self._scheduler, Action.TERMINATE, jobs)])
        except Drmaa2Exception as error:
            log.info("could not end some jobs, and will try again: %s", error)

    def _read_accounting(self, effect: ReadAccounting, jobs: list[JobEntry]) -> None:
        started, changes = time.monotonic(), list[Change]([(jobs, events.WorkerStopped())])
        try:
            with contextlib.suppress(DrmCommunicationException):  # a later poll leads here again
                found = self._history(jobs) if effect.history else {}
                ends = ((job, found.get(job) or job.status.report) for job in jobs)
                killed = [job for job, end in ends if outcome.may_lack_messages(job.status.last_attempt, end)]
                changes = self._folder.copy_messages(killed)
                changes += [([job], events.Accounted(found.get(job), started)) for job in jobs]
        finally:
            self._report(changes)

    def _history(self, jobs: list[JobEntry]) -> dict[JobEntry, Report]:
        return usage.history(self._scheduler, jobs)

    def _resubmit(self, effect: Resubmit, job: JobEntry) -> None:
        try:
            if job.table.resubmit:
                self.apply(job.table.resubmit(job, effect))
        except Drmaa2Exception as error:
            notices.warn_of_delay(job, error)
        finally:
            self._report([([job], events.WorkerStopped())] if job.status.phase is Phase.RESUBMITTING else [])

    def _fetch(self, effect: Fetch, job: JobEntry) -> None:
        try:
            from drmaa2py._store import delivering

            with contextlib.suppress(DrmCommunicationException):  # a later poll leads here again
                if final := delivering.with_results(job, effect.outcome, patient=effect.patient):
                    _finish(job.table, [job], final)
                is_in_place = job.status.state is JobState.DONE and not (final and final.annotation)
                if is_in_place and job.template.stage_out_files:
                    self._folder.remove_result_archive(job)
        finally:
            self._report([([job], events.WorkerStopped())])

    def _report(self, changes: Sequence[Change]) -> None:
        try:
            self.apply(changes)
        finally:
            self._worker_done()


def _are_shared(jobs: Sequence[JobEntry]) -> bool:
    return bool((submission := jobs[0].native.submission) and submission.intent.packs)


def _finish(table: JobTable, jobs: Sequence[JobEntry], decided: Outcome) -> None:
    """A fault in one job's data keeps no other from finishing. What fails is tried again after the next poll."""
    try:
        table.finish(jobs, decided)
    except Exception:
        if len(jobs) == 1:
            log.exception("cannot store the outcome of the job %s", jobs[0].native.handle.job_id)
        for job in jobs if len(jobs) > 1 else ():
            _finish(table, [job], decided)


def _by_submission(changes: Iterable[Change]) -> Iterator[tuple[JobTable, list[Change]]]:
    groups: dict[tuple[int, JobTable], list[Change]] = {}
    for jobs, event in changes:
        for table, own in by_table(jobs).items():
            serial = submission.intent.serial if (submission := own[0].native.submission) else 0
            groups.setdefault((serial, table), []).append((own, event))
    return ((key[1], groups[key]) for key in sorted(groups, key=lambda key: key[0]))
