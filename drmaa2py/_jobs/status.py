"""All that is known of one job, as one immutable value."""

import json
import math
from datetime import datetime
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple

from drmaa2py._jobs.record import Record
from drmaa2py._jobs.runs import FIRST_RUN, Run
from drmaa2py._model.enums import JobState, TerminationReason
from drmaa2py._model.templates import JobTemplate
from drmaa2py.backend import Report


class Phase(Enum):
    """How far a job is on its way to an outcome. Phases may be skipped, and a requeue returns to ACTIVE."""

    ACTIVE = auto()
    EXITING = auto()
    """It has an exit record or has been sent a cancel, and the scheduler still lists it as live."""
    LEFT_QUEUE = auto()
    """The scheduler shows it as ended, or not at all. It awaits its record, accounting or the grace period."""
    FETCHING = auto()
    """Its outcome is known, and its staged results are being downloaded."""
    RESUBMITTING = auto()
    """It is to run again, and a worker looks for the native job that will do so, or submits one."""
    FINISHED = auto()


class Accounting(Enum):
    """Accounting is asked about a job at most once for each poll."""

    NOT_ASKED = auto()
    ASKING = auto()
    ASKED = auto()


class Outcome(NamedTuple):
    """How a job ended."""

    state: JobState
    reason: TerminationReason
    exit_status: int | None = None
    signal: str | None = None
    annotation: str | None = None


class Cancel(NamedTuple):
    """A request to end a job, at a Unix time. With no reason it withdraws an earlier one."""

    at: float
    reason: TerminationReason | None
    annotation: str | None = None


class Control(NamedTuple):
    """A control call that no report has confirmed yet."""

    old_state: JobState
    sent_at: float


class JobStatus:
    """It never changes, so tasks of an array that are alike share one. Times that are floats are monotonic.

    It holds only the fields that differ from these defaults, which makes it small and quick to copy.
    """

    finished: ClassVar[bool] = False
    phase: Phase = Phase.ACTIVE
    state: JobState | None = None
    """None until this process has learned it."""
    summary: str = ""
    """JSON with a finished job's `info`, and the Unix time `at` which it finished. It is parsed only on demand."""
    usage: dict[str, Any] | None = None
    reaped: bool = False
    last_cancel: Cancel | None = None
    # The rest is evidence about an unfinished job.
    let_go: bool = False
    """It was withheld, and has been released."""
    hold: tuple[float, bool] | None = None
    """When the user last held or released it while it was withheld, as a Unix time, and which."""
    since: float = 0.0
    """When it entered its phase."""
    exiting_since: float | None = None
    """When it first became EXITING, which it stays however often it leaves the queue and is listed again."""
    report: Report | None = None
    polled_at: float = -math.inf
    record: Record | None = None
    record_read_at: float = -math.inf
    record_unreadable_at: float = -math.inf
    accounting: Accounting = Accounting.NOT_ASKED
    accounted_at: float = -math.inf
    started: datetime | None = None
    reported_started: bool = False
    """The scheduler, and not only the record, has told of a start."""
    requeued_attempts: int = 0
    """The records of these say nothing about the outcome."""
    control: Control | None = None
    cancel_tried_at: float | None = None
    cancel_sent: bool = False
    run_number: int = 1
    """The run that its native job was submitted for, or has claimed."""
    last_run: Run = FIRST_RUN
    awaits_run: str | None = None
    """What it waits for, while it is to run again and no native job is queued for that."""
    last_refusal: str | None = None
    """Why it gets no further run after all."""

    def replace(self, **changes: object) -> "JobStatus":
        assert changes.keys() <= JobStatus.__annotations__.keys()
        changed = object.__new__(type(self))
        changed.__dict__ = self.__dict__ | changes
        return changed

    @property
    def cancel(self) -> Cancel | None:
        """The request to end it, unless that was withdrawn."""
        return self.last_cancel if self.last_cancel and self.last_cancel.reason else None

    @property
    def current_run(self) -> Run:
        """What the record says of its present native job."""
        return self.last_run if self.last_run.number >= self.run_number else FIRST_RUN

    @property
    def ended_attempt(self) -> Record | None:
        """The last attempt of its present native job, even if that has asked to be requeued."""
        record, latest_run = self.record, max(self.run_number, self.last_run.number)
        if not record or record.attempt <= self.requeued_attempts or record.run < latest_run:
            return None
        return None if self.report and self.report.ended_waiting else record

    @property
    def last_attempt(self) -> Record | None:
        """The attempt that says something about the outcome."""
        return None if self.last_run.requeued else self.ended_attempt

    @property
    def is_queued(self) -> bool:
        """Whether other jobs can wait for it at the scheduler."""
        return not (self.finished or self.awaits_run)

    @property
    def is_with_worker(self) -> bool:
        return self.phase is Phase.FETCHING or self.phase is Phase.RESUBMITTING

    @property
    def awaits_worker(self) -> bool:
        return self.accounting is Accounting.ASKING or self.is_with_worker

    def is_held_by_user(self, template: JobTemplate) -> bool:
        return self.hold[1] if self.hold else bool(template.submit_as_hold)

    def parsed_summary(self) -> dict[str, Any]:
        parsed: dict[str, Any] = json.loads(self.summary or '{"info": {}}')
        return parsed


class Ended(JobStatus):
    """The status of a job that has its outcome. The evidence is gone."""

    phase, finished = Phase.FINISHED, True

    def __init__(self, state: JobState, summary: str) -> None:
        self.state, self.summary = state, summary


NEW = JobStatus()
