"""The optional protocol for starting work inside a running job."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from drmaa2py.backend._messages import Handle, Report, Target


class StepRequest(NamedTuple):
    """One copy of a script on each of some machines of a job. The core has checked that there is room."""

    job: Handle
    machines: Sequence[str]
    slots: int
    """On each machine, as are `memory` (in KiB) and `gpus`. The last two are 0 if it asks for none."""
    memory: int
    gpus: int
    shell: str
    script: str
    """Text for `shell -c`, which holds none of the user's. Its $1 must be the copy's name in `machines`."""
    name: str
    """Reduced like `Request.name`."""
    environment: Mapping[str, str]
    """What it inherits, and its secrets, none of which may show on a command line."""
    notes: str
    """A path in the job folder for the backend's own use."""
    step_id: str = ""
    """As `Step.step_id` gives it."""
    is_clean: bool = False
    """It inherits nothing, so `environment` has only its secrets."""


class StartedStep(Protocol):
    """A step that a backend has begun. One thread at a time calls it."""

    def poll(self) -> Report | None:
        """None while it runs, a QUEUED report while the scheduler keeps it waiting, and then how it ended.

        It is called often, so it should not ask a scheduler.
        """

    def terminate(self, *, force: bool) -> None:
        """Send SIGTERM to all its processes, or with `force` kill them."""


@runtime_checkable
class Allocations(Protocol):
    """A scheduler that runs steps inside a job, past the queue, and ends them when the job ends.

    Without it, the allocation's own job starts the steps. It then has no terminal, and needs the job folder.
    """

    def start_step(self, request: StepRequest) -> StartedStep:
        """Return at once, or raise `InvalidStateException` if the job is ending. A failed copy ends the rest."""

    def terminal(self, job: Handle, machine: str, argv: Sequence[str]) -> tuple[list[str], dict[str, str]]:
        """The command and its variables that, run on a terminal, run `argv` on one inside the job."""

    def steps(self, target: Target) -> list[Report]:
        """The steps of any job or task that the scheduler remembers, oldest first, each under its own id."""
