"""What a backend implements: one base class, and small optional protocols."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from datetime import datetime
from enum import IntEnum
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, runtime_checkable

from drmaa2py._model.errors import InvalidArgumentException
from drmaa2py._model.info import JobInfo, MachineInfo, QueueInfo
from drmaa2py.backend._host import Host
from drmaa2py.backend._messages import Action, Handle, Report, Target
from drmaa2py.backend._script import Launcher, ShellWords

if TYPE_CHECKING:
    from drmaa2py.backend._requests import Request


class Dependencies(IntEnum):
    """Which prerequisites a scheduler decides truly. A gate in the script makes up for the rest."""

    NONE = 0
    """If it has `submit_as_hold`, HOLD and RELEASE, the core submits a dependant held, and releases it."""
    ENDED = 1
    """`Request.after_any`."""
    SUCCESS = 2
    """Also `after_success`: when one fails, the scheduler ends the dependant or reports it as stuck."""
    ALL = 3
    """Also `after_failure`: all have ended, and at least one is not DONE."""


class Traits(NamedTuple):
    """What a scheduler is and can do at this site. The core refuses or emulates the rest."""

    drms_name: str
    version: str
    shell: ShellWords
    cluster: str = ""
    """The cluster's name, the same on all its login nodes. It keeps apart clusters that share a home folder."""
    launcher: Launcher | None = None
    """For a scheduler that honours `nodes`."""
    fields: frozenset[str] = frozenset()
    """The template fields that it honours, among `SCHEDULER_FIELDS`."""
    actions: frozenset[Action] = frozenset({Action.TERMINATE})
    dependencies: Dependencies = Dependencies.NONE
    max_array_size: int = 1
    """The most tasks in one native array; 1 if there are no arrays."""
    max_array_index: int | None = None
    takes_any_indices: bool = False
    """An array's indices may start at 0, and be any ascending tuple in place of a range."""
    first_task_number: int | None = None
    """It numbers an array's tasks itself, from this on. `Request.indices` are then always those numbers."""
    throttles_arrays: bool = False
    """It honours `Request.max_parallel`."""
    time_limit_step: int | None = None
    """The unit of its time limits, in seconds. The script enforces a limit that is no multiple of it."""
    retries: bool = False
    """It runs a job again as `template.retry` asks, and reports it as REQUEUED meanwhile."""
    requeues_with_more: bool = False
    """Its jobs can arrange every retry from inside, also one with more memory or time, so none needs a caller."""
    enforces_deadline: bool = False
    """It ends a job at `deadline_time` in any state, and reports DEADLINE."""
    carries_environment: bool = False
    """It passes `Request.environment` to the job unseen by other users. Otherwise a private file does."""
    transfers_files: bool = False
    """Its jobs cannot see the job folder, so it moves what `Request.transfer` names."""
    starts_directly: bool = False
    """It wants `Request.direct` where there can be one. Its `environment` then includes the job's own."""
    history_overrules: bool = False
    """History may know of a failure, such as lack of memory, behind a clean exit: always ask it."""
    end_signals: tuple[str, ...] = ("TERM", "INT")
    """The signals, other than KILL, with which it ends jobs. A job that was sent one is never DONE."""
    signal_lag: float = 0.0
    """How long the script waits for such a signal after its command has ended, if it is sent its own last."""
    reserved_exit_statuses: tuple[int, ...] = ()
    """Statuses that mean something to it. The script records them truly, and exits with 1."""
    plain_answer: str = ""
    """A POSIX extended regular expression for the one line with which the submit command ordinarily accepts a job.

    Its first group must be exactly the `job_id` that `submit` then returns. It saves a round trip over SSH.
    """
    control_delay: float = 0.0
    """How many seconds it may go on reporting the old state after a control call."""
    elastic: bool = False
    """Jobs may run on machines that `Monitoring` does not list, as in a cloud: no listing rules one out."""
    reserves: bool = False
    """Its `Reservations` work at this site, for those with the right."""
    reserves_slots: bool = True
    """Its reservations hold slots, not whole machines."""


SCHEDULER_FIELDS = frozenset(
    {
        *("submit_as_hold", "start_time", "priority", "queue_name", "reservation_id", "accounting_id"),
        *("min_slots", "max_slots", "min_phys_memory", "nodes", "gpus", "gpu_type", "exclusive"),
        *("memory_per_slot", "disk"),
        *("candidate_machines", "excluded_machines", "features", "native_options"),
        *("email", "email_on_started", "email_on_terminated"),
    }
)
"""The template fields that only a scheduler can honour. The job script takes care of the others."""


class Site(NamedTuple):
    """Where a backend works."""

    host: Host
    options: Mapping[str, str]
    """From the contact (`name?key=value`) and the configuration. The keys are among `Backend.options`."""
    state_dir: str
    """A `CommandBackend` must not use it, since sessions with different folders share one."""

    def choice(self, option: str, *choices: str) -> str:
        """The value of an option that has only these choices, by default the first."""
        value = self.options.get(option, choices[0]).lower()
        if value not in choices:
            raise InvalidArgumentException(f"the option {option} is {' or '.join(choices)}, not {value!r}")
        return value

    def is_on(self, option: str, *, default: bool = False) -> bool:
        """The value of an option that is `true` or `false`."""
        return self.choice(option, str(default).lower(), str(not default).lower()) == "true"


class Backend(ABC):
    """Turns requests into a scheduler's commands, and its answers into reports.

    A backend has no thread, sleep or retry, and keeps only cached facts about the site. Any thread may call
    it. It sorts each failure by raising:

    - `InvalidArgumentException`, `DeniedByDrmsException` or `InvalidStateException`: refused;
    - `TryLaterException`: refused for now;
    - `DrmCommunicationException`: unreachable, and nothing happened;
    - `OutcomeUnknown`: the scheduler may have acted. This is the answer to anything unforeseen in `submit`.
    """

    interface_version: ClassVar[int] = 1
    """The `INTERFACE_VERSION` that it was written for."""
    options: ClassVar[frozenset[str]] = frozenset()
    """The site options that it understands."""
    programs: ClassVar[frozenset[str]] = frozenset()
    """The commands that it runs, which a configuration may replace. If it names none, any name is taken."""
    is_fallback: ClassVar[bool] = False
    """It is the default where no scheduler is detected."""
    sends_claim: ClassVar[bool] = False
    """Its `submit` passes `Request.claim` to `Host.submit`. Otherwise the core writes the job's files beforehand."""
    cluster_variables: ClassVar[tuple[str, ...]] = ()
    """The variables that choose the cluster. An open session keeps their values, whatever the caller sets later."""
    directives: ClassVar[str] = ""
    """Where the `Dialect` of its scheduler's job scripts is, as `module:name`. It is imported only to read one."""
    _keeps_state: ClassVar[bool] = True
    """It may use `Site.state_dir`, so sessions with different folders cannot share one."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.host = site.host

    @classmethod
    def detect(cls, host: Host) -> bool:
        """Whether the scheduler is installed and configured here, be it up or down. Submits nothing."""
        return False

    @abstractmethod
    def describe(self) -> Traits:
        """The core keeps the first answer."""

    @abstractmethod
    def command(self, request: "Request") -> list[str]:
        """The argv that submits a request. Raises for one that is known to be unmeetable."""

    def description(self, request: "Request") -> str:
        """What that command reads on its standard input, for `render`. Empty if that is only the script."""
        return ""

    @abstractmethod
    def submit(self, request: "Request") -> Handle:
        """Run `command` once."""

    @abstractmethod
    def find(self, tag: str) -> list[Handle]:
        """The user's jobs that carry a tag, at least the live ones. Raises unless the scheduler answered."""

    @abstractmethod
    def query(self, handles: Sequence[Handle]) -> list[Report]:
        """Report on these jobs of the user's, and on others of theirs if that is free, in few commands.

        A job that is left out counts as absent, so raise on a failed or partial answer. The other reports
        let the core find late duplicates by their tags, which it then terminates through a `Handle` with no tag.
        """

    @abstractmethod
    def control(self, action: Action, targets: Sequence[Target]) -> None:
        """Act on many jobs in few commands. To terminate a job that has ended or is unknown is no error."""

    def task_id(self, array_id: str, index: int) -> str:
        """The scheduler's spelling of one task's id."""
        return f"{array_id}.{index}"

    def parse_id(self, job_id: str) -> Target | None:
        """The reverse of `task_id`, for ids from outside the library. None for text that is no id here."""
        array_id, dot, index = job_id.partition(".")
        if not array_id.isdecimal() or (dot and not index.isdecimal()):
            return None
        return Target(Handle(array_id), (int(index),) if dot else None)

    def inheritable(self, environment: dict[str, str]) -> dict[str, str]:
        """The caller's variables, less those that describe a parent job or that the scheduler sets."""
        return environment

    def script_defaults(self) -> Mapping[str, Any]:
        """The template fields that the site gives a job script of this scheduler which does not set them."""
        return {}


@runtime_checkable
class History(Protocol):
    """A scheduler that can say more about jobs that `query` leaves out."""

    def history(self, targets: Sequence[Target]) -> list[Report]:
        """The last attempt of each job, with its usage. The core believes a live report, too."""


@runtime_checkable
class Maintenance(Protocol):
    """A scheduler whose jobs can get stuck unless they are repaired. `query` itself changes nothing."""

    def maintain(self, reports: Sequence[Report]) -> list[Report]:
        """Repair the jobs among a query's reports that need it, and run no command if none does.

        A worker thread calls it after each query, with the reports on the library's own jobs. It returns reports
        only for the jobs that it cannot repair. Of those, just `blocked` and `annotation` count.
        """


@runtime_checkable
class Unblocking(Protocol):
    """A scheduler that makes a job wait for a whole array where it was to wait for some of the tasks."""

    def stop_waiting(self, dependant: Handle, arrays: Sequence[Handle]) -> None:
        """Let a queued job wait no longer for these arrays, whose tasks that matter to it have ended."""


@runtime_checkable
class Copying(Protocol):
    """A scheduler with `Traits.transfers_files` that cannot reach the job folder either, so its backend copies."""

    def send_permit(self, handle: Handle, permit: str) -> None:
        """`Transfer.permit` is now in this file: pass it to the job, which waits for it. It may be called again."""

    def fetch(self, task: Target, log: str, results: str | None) -> None:
        """Bring one task's `Transfer.log` up to date, and once it has ended its `results`, as far as they exist."""


@runtime_checkable
class Streaming(Protocol):
    """A scheduler that tells of changes as they happen."""

    def changes(self, timeout: float) -> list[Report]:
        """Block until jobs that this object submitted or queried have changed, and report them in order.

        Only one thread calls this. If changes may have been missed, raise `DrmCommunicationException`.
        """


@runtime_checkable
class Monitoring(Protocol):
    """A scheduler that lists what it has."""

    def jobs(self, filter: JobInfo) -> list[Report]:
        """All users' jobs. Pass on what the scheduler can filter by; the core applies the whole filter."""

    def queues(self, names: Sequence[str] | None) -> list[QueueInfo]:
        """At least the queues of these names that exist."""

    def machines(self, names: Sequence[str] | None) -> list[MachineInfo]:
        """At least the machines of these names that exist."""


@runtime_checkable
class Estimates(Protocol):
    """A scheduler that can judge a job without taking it."""

    def estimate(self, request: "Request") -> datetime | None:
        """When the job would start; None if the scheduler will not say. Raises as `submit` would. Submits nothing.

        The request has no hold and no prerequisites. The core believes a time, and puts an earlier one forward to
        the present or the `start_time`. Given None, it looks in `Monitoring` for a healthy machine that fits.
        """
