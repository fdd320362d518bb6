"""The standard's enums, numbered as in OGF's Python binding, and ours."""

from enum import Enum


class JobState(Enum):
    """Where a job is in its life. DONE, FAILED and UNDETERMINED never change."""

    UNDETERMINED = 0
    """Its end is unknown, and asking again will not help."""
    QUEUED = 1
    """It waits for its turn, its start time or its prerequisites."""
    QUEUED_HELD = 2
    """It waits to be released."""
    RUNNING = 3
    """It has started."""
    SUSPENDED = 4
    """Its processes are stopped."""
    REQUEUED = 5
    """It has run, and waits to run again."""
    REQUEUED_HELD = 6
    """It has run, and waits to be released."""
    DONE = 7
    """The command exited 0, and the scheduler reported no failure."""
    FAILED = 8
    """It ended in any other way, which `termination_reason` names."""

    __hash__ = object.__hash__  # an enum's own is written in Python, and states are looked up all the time

    @property
    def is_final(self) -> bool:
        """True for DONE, FAILED and UNDETERMINED."""
        return self in FINAL_STATES


class TerminationReason(Enum):
    """Why a job ended."""

    EXITED = 0
    """The command exited, with any status."""
    SIGNALED = 1
    """A signal killed the command."""
    CANCELLED = 2
    """Someone terminated the job."""
    TIME_LIMIT = 3
    """It reached a limit of wall-clock or CPU time."""
    MEMORY_LIMIT = 4
    """It used more memory than it was allowed."""
    DEADLINE = 5
    """Its `deadline_time` came."""
    DEPENDENCY = 6
    """Its prerequisites ended in a way that rules it out."""
    NODE_FAILURE = 7
    """A machine failed under it."""
    PREEMPTED = 8
    """The scheduler ended it to make room for another."""
    START_FAILURE = 9
    """The command could not be started; `annotation` says why."""
    LOST = 10
    """The job vanished without a trace. Its state is UNDETERMINED."""
    DISK_LIMIT = 11
    """It used more scratch space than it was allowed."""


class OperatingSystem(Enum):
    """A machine's operating system."""

    OTHER_OS = 0
    AIX = 1
    BSD = 2
    LINUX = 3
    HPUX = 4
    IRIX = 5
    MACOS = 6
    SUNOS = 7
    TRU64 = 8
    UNIXWARE = 9
    WIN = 10
    WINNT = 11


class CpuArchitecture(Enum):
    """The mode that a machine's operating system runs its processors in."""

    OTHER_CPU = 0
    ALPHA = 1
    ARM = 2
    ARM64 = 3
    CELL = 4
    PARISC = 5
    PARISC64 = 6
    X86 = 7
    X64 = 8
    IA64 = 9
    MIPS = 10
    MIPS64 = 11
    PPC = 12
    PPC64 = 13
    SPARC = 14
    SPARC64 = 15
    PPC64LE = 16


class Event(Enum):
    """What a `Notification` reports."""

    NEW_STATE = 0
    """A job has changed its state."""
    MIGRATED = 1
    """The standard's event for a job that has moved. It is never sent."""
    ATTRIBUTE_CHANGE = 2
    """The standard's event for a changed figure. It is never sent."""


class Capability(Enum):
    """The standard's optional features; see `supports`."""

    ADVANCE_RESERVATION = 0
    """Reservations."""
    RESERVE_SLOTS = 1
    """Reservations hold slots, and not whole machines."""
    CALLBACK = 2
    """`register_event_notification`."""
    BULK_JOBS_MAXPARALLEL = 3
    """`max_parallel`."""
    JT_EMAIL = 4
    """A job's `email`, `email_on_started` and `email_on_terminated`."""
    JT_STAGING = 5
    """A job's `stage_in_files` and `stage_out_files`."""
    JT_DEADLINE = 6
    """A job's `deadline_time`."""
    JT_MAXSLOTS = 7
    """A job's `max_slots`."""
    JT_ACCOUNTINGID = 8
    """A job's `accounting_id`."""
    RT_STARTNOW = 9
    """`NOW` as a reservation's `start_time`."""
    RT_DURATION = 10
    """A reservation's `duration`."""
    RT_MACHINEOS = 11
    """A reservation's `machine_os`."""
    RT_MACHINEARCH = 12
    """A reservation's `machine_arch`."""


QUEUED_STATES = (JobState.QUEUED, JobState.QUEUED_HELD)
REQUEUED_STATES = (JobState.REQUEUED, JobState.REQUEUED_HELD)
STARTED_STATES = (JobState.RUNNING, JobState.SUSPENDED, *REQUEUED_STATES)
FINAL_STATES = (JobState.DONE, JobState.FAILED, JobState.UNDETERMINED)
