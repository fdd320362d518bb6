"""The three ways to learn about jobs: their records, a query, and a scheduler's own news."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import attrs

from drmaa2py._engine.jobs import clusters, ids, notices, ownership
from drmaa2py._engine.jobs.ownership import Match
from drmaa2py._engine.watching import duties
from drmaa2py._engine.watching.bell import Bells
from drmaa2py._engine.watching.evidence import Examiner, by_id, has_ended, pair, pair_all
from drmaa2py._engine.watching.verdict import OWN_ENDS
from drmaa2py._forks import ForkSafe
from drmaa2py._model.enums import QUEUED_STATES, REQUEUED_STATES, TerminationReason
from drmaa2py._model.errors import Drmaa2Exception, DrmCommunicationException
from drmaa2py._site.host import HostUnreachable
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store.jobs import Part, Task
from drmaa2py._store.ledger import Ledger
from drmaa2py.backend import History, Maintenance, Report

log = logging.getLogger("drmaa2py")


class Findings(NamedTuple):
    """What a survey means for the next one."""

    queries: int
    changed: bool
    ending: list[Task]
    """Jobs whose end is under way, and which only another query can settle."""
    due_at: float | None
    """The next deadline, or end of a grace period."""


class Observer(ForkSafe):
    """Gathers evidence for the examiner. The watcher says when."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._examiner, self._bells = scheduler, Examiner(scheduler), Bells(scheduler.host)
        super().__init__()

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._awaiting_record: list[Task] = []
        self._reread_at = 0.0
        self._unplaced: dict[str, tuple[float, list[Report]]] = {}

    @property
    def _user(self) -> str:
        return self._scheduler.host.user

    def look(self, ledgers: Iterable[Ledger]) -> list[Task]:
        """Read the records that these sessions' bells point to, and those that are late. Returns the former."""
        rung = [task for ledger in ledgers for task in self._bells.rung(ledger)]
        if rung or self._awaiting_record:
            with self._lock, contextlib.suppress(DrmCommunicationException):  # the next query catches up
                self._examiner.read_records(rung)
                if self._awaiting_record and time.monotonic() > self._reread_at:
                    self._settle_ended([])
        return rung

    def hear(self, reports: Sequence[Report], ledgers: Sequence[Ledger], asked_at: float) -> None:
        """Take in a stream's news. It may tell of a job before the call that submits it has returned."""
        with self._lock:
            paired: list[tuple[Task, Report]] = []
            for report in reports:
                parts = [part for ledger in ledgers for part in ledger.parts.get(report.job_id, ())]
                if not parts:
                    self._unplaced.setdefault(report.job_id, (asked_at, []))[1].append(report)
                paired += [item for part in parts for item in pair(part, [report], self._user).items()]
            self._take_news(paired, asked_at)

    def hear_earlier(self, part: Part) -> None:
        with self._lock:
            _, reports = self._unplaced.pop(part.handle.job_id, (0, []))
            self._take_news(
                [item for report in reports for item in pair(part, [report], self._user).items()],
                time.monotonic(),
            )

    def _take_news(self, paired: list[tuple[Task, Report]], asked_at: float) -> None:
        for task, report in paired:
            if not (task.started and report.state in QUEUED_STATES):  # a query's answer can overtake the news
                self._examiner.take_report(task, report, asked_at)
        notices.warn_of_waiting(task for task, report in paired if report.blocked)
        if ended := [task for task, report in paired if has_ended(report)]:
            self._settle_ended(ended)

    def _settle_ended(self, tasks: list[Task]) -> None:
        """For jobs that the scheduler shows as ended, so that only their records can be outstanding."""
        ended = [task for task in dict.fromkeys([*self._awaiting_record, *tasks]) if has_ended(task.report)]
        self._examiner.read_records(ended)
        self._await_records(self._examiner.settle(ended, time.monotonic()))

    def _await_records(self, undecided: list[Task]) -> None:
        self._awaiting_record = [task for task in undecided if has_ended(task.report)]
        self._reread_at = time.monotonic() + max(0.2, len(self._awaiting_record) / 500)

    def survey(self, ledgers: Sequence[Ledger], asked_at: float) -> Findings:
        """Ask about all jobs at once, and act on the answer. If the query raises, no state has changed."""
        scheduler, examiner = self._scheduler, self._examiner
        ledgers = [ledger for ledger in ledgers if clusters.admits(scheduler, ledger)]
        # A job that goes in from now on is not in the answer, and must not be taken for absent.
        parts = [part for ledger in ledgers for part in ledger.live_parts()]
        reports = self._maintained(parts, self._query(parts))
        for ledger in ledgers:
            clusters.learn(scheduler, ledger, reports)
        with self._lock:
            examiner.changed = False
            tasks = self._take_answer(parts, reports, asked_at)
            asked_history = self._look_back([task for task in tasks if task.gone_since], asked_at)
            over = [
                task for task in tasks if task.gone_since or (task.ending_since and examiner.overdue(task))
            ]
            self._await_records(examiner.settle(over, asked_at))
            self._unplaced = {
                key: early for key, early in self._unplaced.items() if early[0] > asked_at - 600
            }
        tasks = [task for task in tasks if task.outcome is None]
        notices.warn_of_waiting(task for task in tasks if task.gone_since is None)
        live = [task for task in tasks if task.gone_since is None and not task.part.doubt]
        absent = [task for task in tasks if task.gone_since and not has_ended(task.report)]
        due = duties.attend(scheduler, ledgers, live, reports)
        due += [
            task.gone_since + scheduler.settings.grace_period + 0.01 for task in absent if task.gone_since
        ]
        changed = examiner.changed or any(task.outdated for task in live)
        ending = [*absent, *(task for task in live if task.ending_since)]
        return Findings(bool(parts) + asked_history, changed, ending, min(due, default=None))

    def _query(self, parts: list[Part]) -> list[Report]:
        try:
            _ = self._scheduler.traits  # describing the site may be what fails
            return self._scheduler.backend.query([part.handle for part in parts]) if parts else []
        except Exception:
            for task in (task for part in parts for task in part.tasks if not has_ended(task.report)):
                task.gone_since = None  # an outage says nothing of how long a job has been absent
            raise

    def _maintained(self, parts: list[Part], reports: list[Report]) -> list[Report]:
        """The answer, after the backend has repaired our own jobs and said what there is to add."""
        backend, listed = self._scheduler.backend, by_id(reports)
        if not isinstance(backend, Maintenance):
            return reports
        own = [
            report
            for part in parts
            for report in listed.get(part.handle.job_id, ())
            if part.handle.tag and ownership.is_ours(report, part, self._user)
        ]
        try:
            newer = backend.maintain(own)
        except Exception as error:
            log.info("could not repair jobs on %s, and will try again: %s", self._scheduler.url, error)
            return reports
        replaced = {(report.job_id, tuple(report.indices)) for report in newer}
        return [each for each in reports if (each.job_id, tuple(each.indices)) not in replaced] + newer

    def _take_answer(self, parts: list[Part], reports: list[Report], asked_at: float) -> list[Task]:
        tasks, doubted, listed = [], [], by_id(reports)
        for part in parts:
            same_id = listed.get(part.handle.job_id, ())
            unfinished = [task for task in part.tasks if task.outcome is None]
            tasks += unfinished
            self._identify(part, same_id, asked_at)
            if part.doubt:
                doubted += unfinished
                continue
            paired = pair(part, same_id, self._user)
            for task in unfinished:
                self._examiner.take_report(task, paired.get(task), asked_at)
        self._examiner.take_nothing(doubted, asked_at)
        return tasks

    def _identify(self, part: Part, same_id: Sequence[Report], asked_at: float) -> None:
        """Note whose job has the part's id now."""
        for report in same_id:
            ownership.learn_from(report, part, self._user, asked_at)
        matches = {ownership.match(report, part, self._user) for report in same_id}
        part.reused = matches == {Match.ANOTHER}
        part.doubt = clusters.doubt(self._scheduler, part.submission)
        if Match.DOUBTFUL in matches and Match.OURS not in matches:
            part.doubt = (
                part.doubt or "the job that has its id lacks its tag, and was submitted at another time"
            )

    def _look_back(self, gone: list[Task], asked_at: float) -> bool:
        """Read the records of jobs that are gone. Returns whether any left a doubt for history to settle."""
        refresh({task.ledger for task in gone})  # another process may have cancelled or settled them
        self._examiner.read_records(gone)
        backend = self._scheduler.backend
        doubtful = [task for task in gone if task.outcome is None and self._examiner.needs_history(task)]
        if not (doubtful and isinstance(backend, History)):
            return False
        try:
            paired = pair_all(doubtful, backend.history(ids.targets(doubtful)), self._user)
        except HostUnreachable:  # the history is there, and may change the verdict
            raise
        except Drmaa2Exception as error:
            log.info("no history from %s: %s", self._scheduler.url, error)
            return True
        for task, report in paired.items():
            if not _denies_the_start(report, task):
                self._examiner.take_report(task, _combined(task.report, report), asked_at)
        return True


def refresh(ledgers: Iterable[Ledger]) -> None:
    """One session that cannot be read holds up no other."""
    for ledger in ledgers:
        try:
            ledger.refresh()
        except OSError as error:
            ledger.warn_once(error)


def _denies_the_start(history: Report, task: Task) -> bool:
    """Without a record of a job, Grid Engine can only guess that it was deleted while it waited."""
    ran = task.started is not None and task.state not in REQUEUED_STATES
    return ran and history.reason is TerminationReason.CANCELLED and history.started is None


def _combined(listed: Report | None, history: Report) -> Report:
    """Where both tell of an end, each may know a reason or a figure that the other lacks."""
    if not (listed and has_ended(listed) and has_ended(history)):
        return history
    known = {name: value for name, value in attrs.asdict(history, recurse=False).items() if value is not None}
    if listed.reason not in OWN_ENDS and history.reason in OWN_ENDS:
        known |= {"state": listed.state, "reason": listed.reason, "annotation": listed.annotation}
    return attrs.evolve(listed, **known)
