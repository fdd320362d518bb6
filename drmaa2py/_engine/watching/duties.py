"""What the watcher does to jobs after a query: all that must not be left to pend or to run on."""

import contextlib
import logging
import time
from collections.abc import Iterator, Sequence
from datetime import datetime, timezone

from drmaa2py._engine.jobs import control, prerequisites, releasing
from drmaa2py._engine.watching.evidence import by_submission, has_ended
from drmaa2py._model.enums import QUEUED_STATES, TerminationReason
from drmaa2py._model.errors import Drmaa2Exception
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store.jobs import Task
from drmaa2py._store.ledger import Ledger
from drmaa2py.backend import Dependencies, Handle, Report, Target

log = logging.getLogger("drmaa2py")


def attend(
    scheduler: Scheduler, ledgers: Sequence[Ledger], live: Sequence[Task], reports: Sequence[Report]
) -> list[float]:
    """Returns the monotonic times of the deadlines that lie ahead."""
    for ledger in ledgers:
        _release_forgotten(scheduler, ledger)
    _discard_strays(scheduler, ledgers, reports)
    _repeat_cancels(scheduler, live)
    return _end_hopeless(scheduler, live)


@contextlib.contextmanager
def _until_next_time() -> Iterator[None]:
    try:
        yield
    except Drmaa2Exception as error:
        log.info("could not end some jobs, and will try again: %s", error)


def _end_hopeless(scheduler: Scheduler, live: Sequence[Task]) -> list[float]:
    """End the jobs that can never run or may run no longer."""
    traits, now = scheduler.traits, datetime.now(timezone.utc)
    endings: dict[tuple[TerminationReason, str | None], list[Task]] = {}
    deadlines = []
    for submission, tasks in by_submission(live):
        deadline = None if traits.enforces_deadline else submission.template().deadline_time
        doom = (
            prerequisites.doom(submission, scheduler.backend)
            if traits.dependencies < Dependencies.ALL
            else None
        )
        if deadline and deadline > now:
            deadlines.append(time.monotonic() + (deadline - now).total_seconds())
        for task in tasks:
            if (report := task.report) is None or task.cancelled or not submission.ledger.session:
                continue
            if doom and task.state in QUEUED_STATES:
                endings.setdefault((TerminationReason.DEPENDENCY, doom), []).append(task)
            elif report.reason and not report.blocked:
                endings.setdefault((report.reason, report.annotation), []).append(task)
            elif deadline and deadline <= now and task.ending_since is None:
                endings.setdefault((TerminationReason.DEADLINE, "the job reached its deadline"), []).append(
                    task
                )
    for (reason, annotation), tasks in endings.items():
        with _until_next_time():
            control.cancel(scheduler, tasks, reason, annotation)
    return deadlines


def _repeat_cancels(scheduler: Scheduler, live: Sequence[Task]) -> None:
    """A cancel's sender may have died or got no answer, and volclava 2.2 can drop one that it has accepted."""

    def is_due(task: Task) -> bool:
        if not (task.cancelled and task.report and task.report.state):
            return False
        return (
            time.monotonic() - task.cancel_sent > 30
            if task.cancel_sent
            else time.time() - task.cancelled.at > 5
        )

    due = [task for task in live if task.cancel and is_due(task)]
    with _until_next_time():
        control.send_cancel(scheduler, due)
    for task in due:
        task.cancel_sent = time.monotonic()


def _release_forgotten(scheduler: Scheduler, ledger: Ledger) -> None:
    for submission in list(ledger.unsettled.values()):
        seen = submission.complete and all(
            task.outcome or task.report or task.gone_since for task in submission.tasks()
        )
        if seen and releasing.is_orphan(scheduler, submission):
            releasing.release(scheduler, submission, only_held=True)


def _discard_strays(scheduler: Scheduler, ledgers: Sequence[Ledger], reports: Sequence[Report]) -> None:
    """Late twins, and the remains of abandoned submissions."""
    strays = set()
    for report in reports:
        if not report.tag or has_ended(report):
            continue
        token = report.tag.removeprefix("d2p").partition(".")[0]
        for ledger in ledgers:
            with ledger.lock:
                submission = ledger.submissions.get(token)
                placed = any(part.submission is submission for part in ledger.parts.get(report.job_id, ()))
                if ledger.gone.get(token) or (submission and submission.complete and not placed):
                    strays.add(Handle(report.job_id, report.cluster))
    control.discard(scheduler, [Target(handle) for handle in strays])
