"""Releasing the parts of a submission, which go in held so that a failure midway has run nothing."""

import logging
import time

from drmaa2py._model.enums import JobState
from drmaa2py._model.errors import Drmaa2Exception
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store import writers
from drmaa2py._store.jobs import Submission
from drmaa2py.backend import Action, Target

log = logging.getLogger("drmaa2py")


def is_orphan(scheduler: Scheduler, submission: Submission) -> bool:
    """Whether nobody is submitting it any more. A wrong yes is safe: the submitter then starts afresh."""
    intent, settings = submission.intent, scheduler.settings
    if submission.left or writers.is_dead(intent.writer):
        return True
    patience = 3 * (settings.command_timeout + settings.grace_period) + 10 * (len(submission.parts) + 1)
    return intent.writer != writers.this_writer() and time.time() - intent.at > patience


def release(scheduler: Scheduler, submission: Submission, *, only_held: bool = False) -> None:
    """A failure is not raised, since some jobs may be running by then. The watcher tries again."""
    token, ledger = submission.intent.token, submission.ledger
    tasks = [] if submission.template().submit_as_hold else submission.tasks()
    tasks = [task for task in tasks if task.state is JobState.QUEUED_HELD or not (only_held or task.outcome)]
    try:
        if parts := dict.fromkeys(task.part for task in tasks if task.part.is_addressable):
            scheduler.backend.control(Action.RELEASE, [Target(part.handle) for part in parts])
    except Drmaa2Exception as error:
        if not submission.left:
            log.warning("the jobs are submitted, but stay held until the scheduler releases them: %s", error)
            ledger.record([{"op": "left", "token": token}], essential=False)
        return
    until = time.monotonic() + scheduler.traits.control_delay
    for task in tasks:
        task.outdated = (JobState.QUEUED_HELD, until)
        if task.state is JobState.QUEUED_HELD:
            ledger.set_state(task, JobState.QUEUED)
    ledger.record([{"op": "released", "token": token}], essential=False)
