"""Sending control calls, and remembering them."""

import contextlib
import time
from collections.abc import Iterator, Sequence

from drmaa2py._engine.jobs import ids
from drmaa2py._model.enums import JobState, TerminationReason
from drmaa2py._model.errors import Drmaa2Exception, OutcomeUnknown
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store.jobs import Task
from drmaa2py._store.ledger import Ledger, task_facts
from drmaa2py.backend import Action, Target

TRANSITIONS = {
    Action.HOLD: {JobState.QUEUED: JobState.QUEUED_HELD, JobState.REQUEUED: JobState.REQUEUED_HELD},
    Action.RELEASE: {JobState.QUEUED_HELD: JobState.QUEUED, JobState.REQUEUED_HELD: JobState.REQUEUED},
    Action.SUSPEND: {JobState.RUNNING: JobState.SUSPENDED},
    Action.RESUME: {JobState.SUSPENDED: JobState.RUNNING},
}


def allows(action: Action, task: Task) -> bool:
    if task.outcome is not None or task.part.doubt:
        return False
    return action is Action.TERMINATE or (task.state in TRANSITIONS[action] and not task.part.reused)


def move(scheduler: Scheduler, action: Action, tasks: Sequence[Task]) -> None:
    """Hold, release, suspend or resume, and show the new state at once."""
    before = [task.state for task in tasks]
    scheduler.backend.control(action, ids.targets(tasks))
    until = time.monotonic() + scheduler.traits.control_delay
    for task, state in zip(tasks, before, strict=True):
        with task.ledger.lock:
            if state in TRANSITIONS[action] and task.state is state:
                task.outdated = (state, until)
                task.ledger.set_state(task, TRANSITIONS[action][state])


def cancel(
    scheduler: Scheduler, tasks: Sequence[Task], reason: TerminationReason, annotation: str | None = None
) -> None:
    with ending(tasks, reason, annotation):
        send_cancel(scheduler, tasks)


@contextlib.contextmanager
def ending(tasks: Sequence[Task], reason: TerminationReason, annotation: str | None) -> Iterator[None]:
    """Around a call that ends jobs. Some schedulers keep no trace of that, so the journal hears of it first."""
    _note(tasks, reason=reason.name, annotation=annotation)
    try:
        yield
    except Drmaa2Exception as error:
        if not isinstance(error, OutcomeUnknown):
            _note(tasks, reason=None)
        raise
    now = time.monotonic()
    for task in tasks:
        task.cancel_sent, task.ending_since = now, task.ending_since or now


def send_cancel(scheduler: Scheduler, tasks: Sequence[Task]) -> None:
    if targets := ids.targets(task for task in tasks if task.part.is_addressable):
        scheduler.backend.control(Action.TERMINATE, targets)


def discard(scheduler: Scheduler, targets: Sequence[Target]) -> None:
    """Remove jobs that must not run and, lacking the claim, cannot. If that fails, a later query finds them."""
    with contextlib.suppress(Drmaa2Exception):
        if targets:
            scheduler.backend.control(Action.TERMINATE, targets)


def _note(tasks: Sequence[Task], **details: object) -> None:
    by_ledger: dict[Ledger, list[Task]] = {}
    for task in tasks:
        by_ledger.setdefault(task.ledger, []).append(task)
    for ledger, group in by_ledger.items():
        ledger.record(list(task_facts("cancel", group, at=time.time(), **details)), essential=False)
