"""What can happen to a job (events), and what must then be done (effects). Times are monotonic."""

from enum import Enum, auto
from typing import Any, NamedTuple

from drmaa2py._jobs.record import Record
from drmaa2py._jobs.runs import FIRST_RUN, Run
from drmaa2py._jobs.status import Cancel, Outcome
from drmaa2py._model.enums import JobState, TerminationReason
from drmaa2py.backend import Action, Report


class Submitted(NamedTuple):
    """The scheduler has accepted the job."""

    held: bool


class Polled(NamedTuple):
    """The answer of a poll that began at `started`. There is no report if it left the job out."""

    report: Report | None
    started: float
    pushed: bool = False
    """The scheduler sent it unasked. `started` is then when it arrived, and it may be older."""


class Unmatched(NamedTuple):
    """A poll says nothing of the job, which may be on another cluster. Its record has just been read."""

    started: float


class PollFailed(NamedTuple):
    """The scheduler cannot be reached."""


class RecordRead(NamedTuple):
    """What a read that began at `started` found."""

    record: Record | None
    started: float
    readable: bool = True
    run: Run = FIRST_RUN


class CommandRead(NamedTuple):
    """What its shared job's log says of a packed command. There is no report if nothing will tell how it ended."""

    record: Record | None
    report: Report | None
    started: float


class Accounted(NamedTuple):
    """What accounting said to a question that began at `started`."""

    report: Report | None
    started: float


class WorkerStopped(NamedTuple):
    """The worker that had the job in hand has stopped, whatever came of it."""


class RunClaimed(NamedTuple):
    """The job's present native job has the claim for the run of this number."""

    number: int


class RunRefused(NamedTuple):
    """The job gets no further run. `why` is empty if that needs no explanation."""

    why: str


class ControlSent(NamedTuple):
    action: Action
    at: float


class CancelRequested(NamedTuple):
    cancel: Cancel


class HoldRequested(NamedTuple):
    """The user has held or released a withheld job, at a Unix time. The scheduler hears nothing of it."""

    at: float
    held: bool


class LetGo(NamedTuple):
    """A withheld job has been released at the scheduler."""


class Finished(NamedTuple):
    """The outcome that holds for all processes. Only UNDETERMINED gives way to another."""

    state: JobState
    summary: str


class UsageRead(NamedTuple):
    usage: dict[str, Any]


class Reaped(NamedTuple):
    """It repeats the final state, since a journal's reader may meet it before `Finished`."""

    state: JobState


Event = (
    Submitted
    | Polled
    | Unmatched
    | PollFailed
    | RecordRead
    | CommandRead
    | Accounted
    | WorkerStopped
    | RunClaimed
    | RunRefused
    | ControlSent
    | CancelRequested
    | HoldRequested
    | LetGo
    | Finished
    | UsageRead
    | Reaped
)


class ReadRecord(Enum):
    NOW = auto()
    LATER = auto()


class ReadAccounting(NamedTuple):
    """Gather the scheduler's last word: its messages about the job, and with `history` its accounting."""

    history: bool


class Fetch(NamedTuple):
    """Download the job's staged results, and then store the outcome."""

    outcome: Outcome
    patient: bool
    """A missing archive may yet show up."""


class Resubmit(NamedTuple):
    """Find the native job that has the claim for this run, or submit one, since the last ended in `failure`."""

    number: int
    failure: Outcome | None


class StoreOutcome(NamedTuple):
    outcome: Outcome


class SendCancel(NamedTuple):
    """With no reason, repeat the cancel that has been requested."""

    reason: TerminationReason | None = None
    annotation: str | None = None


class PollAt(NamedTuple):
    at: float


Effect = ReadRecord | ReadAccounting | Fetch | Resubmit | StoreOutcome | SendCancel | PollAt
"""Equal ones are carried out together, so no two kinds may ever have equal fields."""
