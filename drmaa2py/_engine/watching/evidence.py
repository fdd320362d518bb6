"""Taking in reports and records, and settling the jobs that they show to have ended."""

import contextlib
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta, timezone

from drmaa2py import _files
from drmaa2py._engine.jobs import clusters, ids, ownership, prerequisites
from drmaa2py._engine.jobs.outcome import Verdict
from drmaa2py._engine.script import copying
from drmaa2py._engine.watching import verdict
from drmaa2py._engine.watching.info import outcome_fields
from drmaa2py._engine.watching.verdict import Evidence
from drmaa2py._model.enums import FINAL_STATES, QUEUED_STATES, REQUEUED_STATES, JobState, TerminationReason
from drmaa2py._model.errors import DrmCommunicationException, OutOfResourceException
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store.jobs import Part, Submission, Task
from drmaa2py._store.journal import Fact
from drmaa2py._store.ledger import Ledger
from drmaa2py._store.record import Record, parse_record
from drmaa2py.backend import Report

_WAITING = (*QUEUED_STATES, *REQUEUED_STATES)
_STALEST_ANSWER = timedelta(minutes=2)


def pair(part: Part, reports: Iterable[Report], user: str) -> dict[Task, Report]:
    """Which of these reports, all with the part's id, is about which of its tasks."""
    paired: dict[Task, Report] = {}
    indices = part.handle.indices
    for report in sorted(reports, key=lambda report: -sum(map(len, report.indices))):
        if not ownership.is_ours(report, part, user):
            continue
        if indices is None:
            paired.update({} if report.indices else {part.tasks[0]: report})
            continue
        for run in report.indices:
            fewer, more = (run, indices) if len(run) < len(indices) else (indices, run)
            for index in fewer:
                if index in more:
                    paired[part.tasks[(index - indices.start) // indices.step]] = report
    return paired


def by_id(reports: Iterable[Report]) -> dict[str, list[Report]]:
    grouped: dict[str, list[Report]] = {}
    for report in reports:
        grouped.setdefault(report.job_id, []).append(report)
    return grouped


def pair_all(tasks: Sequence[Task], reports: Iterable[Report], user: str) -> dict[Task, Report]:
    """The report on each of these tasks that has one."""
    paired, listed = dict[Task, Report](), by_id(reports)
    for part in {task.part for task in tasks}:
        paired |= pair(part, listed.get(part.handle.job_id, ()), user)
    return {task: paired[task] for task in tasks if task in paired}


def has_ended(report: Report | None) -> bool:
    return report is not None and report.state in FINAL_STATES


class Examiner:
    """Keeps each unfinished task's state true to the evidence. Only the watcher calls it, one call at a time."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._grace = scheduler.settings.grace_period
        self.changed = False

    def take_report(self, task: Task, report: Report | None, asked_at: float) -> None:
        """`report` is None for a job that a successful query left out."""
        if task.outcome is not None:
            return
        if report is None or report.state in FINAL_STATES:
            task.report = report or task.report  # the scheduler may forget an end that we have seen
            task.gone_since = task.gone_since or asked_at
            return
        task.report, task.gone_since, state = report, None, report.state
        if task.outdated:
            if state is task.outdated[0] and asked_at < task.outdated[1]:
                return
            task.outdated = None
        if state is None:
            state = task.state or (JobState.RUNNING if report.started else JobState.QUEUED)
        if state not in QUEUED_STATES:
            task.started = task.started or report.started or datetime.now(timezone.utc)
            task.shown_started |= report.state is not None
        elif task.started:
            if not _was_requeued(task):
                return
            state = REQUEUED_STATES[QUEUED_STATES.index(state)]
        if state in REQUEUED_STATES and task.record and task.record.finished:
            task.spent_attempts = task.record.attempt
            task.ending_since = task.ending_since if task.cancelled else None
        if state is not task.state:
            self.changed |= task.ledger.set_state(task, state)

    def take_nothing(self, tasks: Sequence[Task], asked_at: float) -> None:
        """For jobs of which the scheduler's answer says nothing. Their own records still do."""
        self.read_records(tasks)
        for task in tasks:
            if clusters.has_ended_by_its_record(task):
                self.take_report(task, None, asked_at)
            elif task.state is None:
                task.ledger.set_state(task, JobState.RUNNING if task.started else JobState.QUEUED)

    def read_records(self, tasks: Sequence[Task]) -> None:
        tasks = [task for task in tasks if task.submission.intent.scripted and task.outcome is None]
        for task, data in zip(tasks, self._read(tasks), strict=True):
            record, earlier = parse_record(data), task.record
            if record is None or record == earlier or task.outcome is not None:
                continue
            task.record, task.started, self.changed = record, record.first_started, True
            if record.attempt <= task.spent_attempts:
                continue
            if record.finished:
                task.ending_since = time.monotonic()
            if task.state in _WAITING and not (earlier and earlier.attempt == record.attempt):
                task.ledger.set_state(task, JobState.RUNNING)

    def _read(self, tasks: Sequence[Task]) -> list[bytes | None]:
        try:
            paths = [f"{task.path}.rec" for task in tasks]
            return self._scheduler.host.read(paths) if paths else []
        except DrmCommunicationException:  # an outage, and not a record that cannot be read
            raise
        except OSError as error:
            if len(tasks) > 1:
                return [data for task in tasks for data in self._read([task])]
            tasks[0].ledger.warn_once(error)
            if tasks[0].gone_since and not has_ended(
                tasks[0].report
            ):  # unreadable is not the same as missing
                tasks[0].gone_since = time.monotonic()
            return [None]

    def needs_history(self, task: Task) -> bool:
        """For a task that is gone, and whose record has been read."""
        record, report = _last_attempt(task), task.report
        if report is None or not has_ended(report):
            return self._scheduler.traits.history_overrules or not verdict.exited_undisturbed(record)
        if report.state is JobState.DONE and task.submission.intent.scripted:
            return not (record and record.finished)
        return report.unconfirmed

    def overdue(self, task: Task) -> bool:
        """Its command ended long ago, and the scheduler still holds the job, as with a hung epilog."""
        waited = task.ending_since is not None and time.monotonic() - task.ending_since > max(self._grace, 10)
        return waited and task.state is JobState.RUNNING and verdict.exited_undisturbed(_last_attempt(task))

    def settle(self, tasks: Iterable[Task], now: float) -> list[Task]:
        """Give their outcome to those tasks that can have one, and return the rest.

        `now` is when the scheduler last confirmed that they are gone.
        """
        undecided = []
        for submission, group in by_submission(tasks):
            doom, facts = prerequisites.doom(submission, self._scheduler.backend), []
            for task in group:
                if task.outcome is not None:
                    continue
                evidence = self._evidence(task, doom, now)
                decided = verdict.decide(evidence)
                if decided and self._sends_back(submission):
                    decided = self._with_results(task, decided, evidence.patient)
                if decided:
                    facts.append(_ended_fact(task, decided))
                else:
                    undecided.append(task)
                    if task.state is None:
                        task.ledger.set_state(task, JobState.RUNNING if task.started else JobState.QUEUED)
            self._finish(submission, facts)
        return undecided

    def _evidence(self, task: Task, doom: str | None, now: float) -> Evidence:
        report = task.report if has_ended(task.report) else None
        patience = self._grace / 4 if report else self._grace
        patient = now - (task.gone_since or now) < patience
        scripted = task.submission.intent.scripted
        return Evidence(task.template, report, _last_attempt(task), task.cancelled, doom, scripted, patient)

    def _sends_back(self, submission: Submission) -> bool:
        return self._scheduler.host.is_remote and copying.sends_back(submission.template())

    def _with_results(self, task: Task, decided: Verdict, patient: bool) -> Verdict | None:
        from drmaa2py._engine.jobs import transfer  # it loads tarfile

        job_id = ids.job_id(task, self._scheduler.backend)
        results = transfer.Results(task.path, task.template, job_id, task.index or 0)
        return transfer.with_results(self._scheduler.host, results, decided, patient=patient)

    def _finish(self, submission: Submission, facts: list[Fact]) -> None:
        if not facts:
            return
        self.changed = True
        ledger = submission.ledger
        last = len(facts) == submission.unfinished and submission.complete
        if last and submission.intent.scripted and not self._scheduler.traits.carries_environment:
            with contextlib.suppress(OutOfResourceException):
                self._scheduler.host.remove([f"{submission.path}.env"])
        ledger.record(facts, essential=False)
        if self._sends_back(submission):
            done = (submission.task(fact["n"]) for fact in facts if fact["state"] == JobState.DONE.name)
            with contextlib.suppress(DrmCommunicationException):
                self._scheduler.host.remove([copying.parcel(task.path) for task in done if task])


def _was_requeued(task: Task) -> bool:
    """Of a started job that is reported as queued. Some sites cache their status commands for a while."""
    record = task.record
    if task.shown_started or record is None or record.caught:
        return True
    return datetime.now(timezone.utc) - record.started > _STALEST_ANSWER


def _last_attempt(task: Task) -> Record | None:
    return task.record if task.record and task.record.attempt > task.spent_attempts else None


def by_submission(tasks: Iterable[Task]) -> Iterator[tuple[Submission, list[Task]]]:
    """Oldest first, so that prerequisites are settled before their dependants."""
    groups: dict[Submission, list[Task]] = {}
    for task in tasks:
        groups.setdefault(task.submission, []).append(task)
    return iter(sorted(groups.items(), key=lambda group: group[0].intent.serial))


def outcome_claim(ledger: Ledger, stem: str) -> str:
    assert ledger.session
    return f"{ledger.session.folder}/outcomes/{stem}"


def _ended_fact(task: Task, decided: Verdict) -> Fact:
    """Of all processes that reach a verdict on a job, the first one's holds for all."""
    ledger = task.ledger
    if ledger.session and not ledger.destroyed:
        status = "" if decided.exit_status is None else decided.exit_status
        mine = f"{decided.state.name},{decided.reason.name},{status},{decided.signal or ''}"
        try:
            first = _files.claim_like(outcome_claim(ledger, task.stem), mine, outcome_claim(ledger, mine))
        except OSError as error:
            ledger.warn_once(error)
        else:
            if first != mine:
                state, reason, status, signal = first.split(",")
                decided = Verdict(
                    JobState[state],
                    TerminationReason[reason],
                    int(status) if status else None,
                    signal or None,
                )
    token = task.submission.intent.token
    info = outcome_fields(task, decided)
    state, at = decided.state.name, round(time.time())
    return {"op": "ended", "token": token, "n": task.n, "state": state, "at": at, "info": info}
