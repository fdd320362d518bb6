"""What the core and a backend tell each other about jobs."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from enum import Enum

from drmaa2py._model.classes import define, evolve, field, frozen
from drmaa2py._model.enums import JobState, TerminationReason
from drmaa2py._model.errors import TryLaterException
from drmaa2py._model.info import SlotInfo


class Action(Enum):
    """A control call. The core has checked that the job's state allows it."""

    HOLD = "hold"
    RELEASE = "release"
    SUSPEND = "suspend"
    RESUME = "resume"
    TERMINATE = "terminate"


@frozen
class Handle:
    """One job or one whole array, as the scheduler knows it.

    A backend sets `job_id`, and `cluster` if later calls need more than the id to reach the job. The core
    stores both, and fills in the rest for its own jobs.
    """

    job_id: str
    cluster: str = ""
    indices: Sequence[int] | None = None
    """An array's native indices, as in `Request.indices`."""
    tag: str | None = None
    submitted: datetime | None = None
    """When the submission began, by the caller's clock: it tells a reused id from an old record."""
    notes: str | None = None
    """`Request.notes`."""
    name: str | None = None
    """`Request.name`. A cancel that is sent while status cannot be read is narrowed by it."""
    notice: str = field(default="", eq=False)
    """What the site said while it accepted the job, such as that it lowered a limit. The user is shown it."""

    def _replace(self, **changes: object) -> "Handle":
        return evolve(self, **changes)  # type: ignore[arg-type]


@frozen
class Target:
    """A whole job or array, or just the tasks with these native indices."""

    handle: Handle
    indices: tuple[int, ...] | None = None

    def _replace(self, **changes: object) -> "Target":
        return evolve(self, **changes)  # type: ignore[arg-type]


@define(kw_only=True, slots=False)
class Report:
    """What the scheduler says about a job, a task, or a group of tasks that are alike. Unknown is None.

    An ended job has the state DONE or FAILED. A FAILED one has a `reason`: EXITED or SIGNALED if its script
    just ended, else the scheduler's own reason, which beats what the script recorded.
    """

    job_id: str
    """As in `Handle`: for a task, the id of its array."""
    indices: Sequence[range] = ()
    """The native indices of the tasks meant; empty for a plain job. A task's own report beats a group's."""
    state: JobState | None
    """None for a live job in a state that says nothing new, or that this backend does not know."""
    sub_state: str | None = None
    reason: TerminationReason | None = None
    """On a live job it means that the job certainly can never run: the core cancels it, with this reason."""
    blocked: bool = False
    """The job waits for something that may never come, which `annotation` names. The core warns once."""
    unconfirmed: bool = False
    """The end may be a moment of a requeue, or lack its reason: `History` is asked, and its word preferred."""
    only_if_unstarted: bool = False
    """The end holds only for a job that left no record. One that did is judged as if it were absent."""
    ended_waiting: bool = False
    """It ended while it waited in the queue, so any record of it is of an attempt before a requeue."""
    annotation: str | None = None
    exit_status: int | None = None
    signal: str | None = None
    tag: str | None = None
    """The tag that the job carries, if the answer shows one; see `find_tag`."""
    cluster: str = ""
    name: str | None = None
    owner: str | None = None
    queue: str | None = None
    submission_machine: str | None = None
    machines: Sequence[SlotInfo] | None = None
    slots: int | None = None
    submitted: datetime | None = None
    started: datetime | None = None
    finished: datetime | None = None
    expected_start: datetime | None = None
    time_limit: timedelta | None = None
    memory: int | None = None
    """What it was granted on each machine, in KiB."""
    wallclock_time: timedelta | None = None
    cpu_time: timedelta | None = None
    max_memory: int | None = None

    def _replace(self, **changes: object) -> "Report":
        return evolve(self, **changes)  # type: ignore[arg-type]


class CapReached(TryLaterException):
    """A refusal at a cap on submitted jobs, which may count anyone's. `wait_for_room` gives up if none counts."""


class UserCapReached(CapReached):
    """The cap counts only the user's own jobs."""
