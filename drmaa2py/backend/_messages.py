"""What the core and a backend tell each other about jobs."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from enum import Enum
from typing import NamedTuple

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


class Handle(NamedTuple):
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
    notice: str = ""
    """What the site said while it accepted the job, such as that it lowered a limit. The user is shown it."""

    # A handle is the same whatever its notice.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Handle) and self[:-1] == other[:-1]

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self[:-1])


class Target(NamedTuple):
    """A whole job or array, or just the tasks with these native indices."""

    handle: Handle
    indices: tuple[int, ...] | None = None


class Report:
    """What the scheduler says about a job, a task, or a group of tasks that are alike. Unknown is None.

    An ended job has the state DONE or FAILED. A FAILED one has a `reason`: EXITED or SIGNALED if its script
    just ended, else the scheduler's own reason, which beats what the script recorded.
    """

    def __init__(
        self,
        *,
        job_id: str,
        indices: Sequence[range] = (),
        state: JobState | None,
        sub_state: str | None = None,
        reason: TerminationReason | None = None,
        blocked: bool = False,
        unconfirmed: bool = False,
        only_if_unstarted: bool = False,
        ended_waiting: bool = False,
        annotation: str | None = None,
        exit_status: int | None = None,
        signal: str | None = None,
        tag: str | None = None,
        cluster: str = "",
        name: str | None = None,
        owner: str | None = None,
        queue: str | None = None,
        submission_machine: str | None = None,
        machines: Sequence[SlotInfo] | None = None,
        slots: int | None = None,
        submitted: datetime | None = None,
        started: datetime | None = None,
        finished: datetime | None = None,
        expected_start: datetime | None = None,
        time_limit: timedelta | None = None,
        memory: int | None = None,
        wallclock_time: timedelta | None = None,
        cpu_time: timedelta | None = None,
        max_memory: int | None = None,
    ) -> None:
        self.job_id = job_id
        """As in `Handle`: for a task, the id of its array."""
        self.indices = indices
        """The native indices of the tasks meant; empty for a plain job. A task's own report beats a group's."""
        self.state = state
        """None for a live job in a state that says nothing new, or that this backend does not know."""
        self.sub_state = sub_state
        self.reason = reason
        """On a live job it means that the job certainly can never run: the core cancels it, with this reason."""
        self.blocked = blocked
        """The job waits for something that may never come, which `annotation` names. The core warns once."""
        self.unconfirmed = unconfirmed
        """The end may be a moment of a requeue, or lack its reason: `History` is asked, and its word preferred."""
        self.only_if_unstarted = only_if_unstarted
        """The end holds only for a job that left no record. One that did is judged as if it were absent."""
        self.ended_waiting = ended_waiting
        """It ended while it waited in the queue, so any record of it is of an attempt before a requeue."""
        self.annotation = annotation
        self.exit_status = exit_status
        self.signal = signal
        self.tag = tag
        """The tag that the job carries, if the answer shows one; see `find_tag`."""
        self.cluster = cluster
        self.name = name
        self.owner = owner
        self.queue = queue
        self.submission_machine = submission_machine
        self.machines = machines
        self.slots = slots
        self.submitted = submitted
        self.started = started
        self.finished = finished
        self.expected_start = expected_start
        self.time_limit = time_limit
        self.memory = memory
        """What it was granted on each machine, in KiB."""
        self.wallclock_time = wallclock_time
        self.cpu_time = cpu_time
        self.max_memory = max_memory

    def _replace(self, **changes: object) -> "Report":
        """A copy with some fields changed, as of the other messages."""
        if unknown := [name for name in changes if not hasattr(self, name)]:
            raise TypeError(f"a Report has no field {unknown.pop()!r}")
        copy = object.__new__(type(self))
        for name, value in (vars(self) | changes).items():
            setattr(copy, name, value)
        return copy

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Report) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"Report({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


class CapReached(TryLaterException):
    """A refusal at a cap on submitted jobs, which may count anyone's. `wait_for_room` gives up if none counts."""


class UserCapReached(CapReached):
    """The cap counts only the user's own jobs."""
