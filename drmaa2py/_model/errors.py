"""The standard's twelve exceptions, each also the fitting built-in."""

from collections.abc import Iterable, Sequence


class Drmaa2Exception(Exception):
    """The base of all that the library raises."""

    command: Sequence[str] | None = None
    """The argv of the scheduler's command that is the cause, if one is."""
    output: str | None = None
    """That command's own words."""


class DeniedByDrmsException(Drmaa2Exception, PermissionError):
    """The scheduler refuses for good, by policy or for lack of a right."""


class DrmCommunicationException(Drmaa2Exception, ConnectionError):
    """The scheduler cannot be reached."""


class TryLaterException(Drmaa2Exception, RuntimeError):
    """The scheduler refuses for now, as at a cap on submitted jobs."""


class TimeoutException(Drmaa2Exception, TimeoutError):
    """A wait ran out."""


class InternalException(Drmaa2Exception, RuntimeError):
    """A fault inside the library or a backend."""


class InvalidArgumentException(Drmaa2Exception, ValueError):
    """Bad input."""


class InvalidSessionException(Drmaa2Exception, RuntimeError):
    """The session is closed or destroyed, or was stored by a newer release."""


class InvalidStateException(Drmaa2Exception, RuntimeError):
    """The job's state forbids the call."""


class OutOfResourceException(Drmaa2Exception, OSError):
    """The library cannot store what it must, as on a full or read-only disk."""


class UnsupportedAttributeException(Drmaa2Exception, ValueError):
    """A template sets a field that this scheduler cannot honour."""


class UnsupportedOperationException(Drmaa2Exception, NotImplementedError):
    """This scheduler does not offer the call."""


class ImplementationSpecificException(Drmaa2Exception, RuntimeError):
    """A failure of no known kind."""

    def __init__(self, message: str = "", code: int = 0) -> None:
        super().__init__(message)
        self.code = code
        """The exit status of the command that failed."""


for _kind in (Drmaa2Exception, *Drmaa2Exception.__subclasses__()):
    _kind.__module__ = "drmaa2py"  # so that a traceback shows the name to catch


class HostUnreachable(DrmCommunicationException):
    """The connection to the host is down, which says nothing about the scheduler or the command."""


class OutcomeUnknown(DrmCommunicationException):
    """A command failed in a way that leaves open whether the scheduler acted on it."""

    may_be_refusal = False
    """The command exited by itself, in words of no known meaning. Unless it has acted, it has refused."""


# Each line has a field, its option, and what schedulers and other tools call the same thing.
_SYNONYMS = """
    min_slots slots cpus cpu ncpus cores threads procs ppn pe cpus_per_task ntasks mincpus -c -n
    min_phys_memory memory mem ram mem_mb h_vmem mem_free
    memory_per_slot mem_per_cpu mem_per_core memory_per_cpu pmem
    time_limit time walltime wall_time wallclock runtime timelimit h_rt -t -W
    queue_name queue partition -p -q
    accounting_id account project -A -P
    job_name name -J
    nodes nnodes num_nodes -N
    tasks_per_node ntasks_per_node mpiprocs
    gpus gpu ngpus gres gpus_per_node -G
    disk tmp scratch disk_mb
    working_directory directory chdir cwd wd workdir -D
    remote_command command cmd executable wrap
    args arguments argv
    job_environment env environment export
    output_path output stdout out log -o
    error_path error stderr err -e
    input_path input stdin -i
    join_files join -j
    submit_as_hold hold -H
    start_time begin -b
    deadline_time deadline
    email mail_user mail
    features constraint constraints -C
    candidate_machines nodelist hosts -w
    excluded_machines exclude -x
    reservation_id reservation
    after_success dependency depend afterok hold_jid after -d
    rerunnable requeue
    retry attempts retries
    indices array -a
    container image
    setup modules module
    native_options native native_specification qos -l
"""


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, else a short list of them."""
    import difflib

    by_lower, word = {choice.lower(): choice for choice in known}, name.lower()
    # A name is as often cut short as misspelt, as `memory` is for `min_phys_memory`.
    longer = [choice for choice in by_lower if word in choice.split("_")]
    if near := _synonyms(name, by_lower) or difflib.get_close_matches(word, by_lower, n=1) or longer:
        return f"; did you mean {by_lower[near[0]]!r}?"
    return f"; choose from {', '.join(sorted(by_lower.values()))}" if 0 < len(by_lower) <= 12 else ""


def _synonyms(name: str, known: Iterable[str]) -> list[str]:
    """The known names that mean the same, whether they are fields or options."""

    def bare(word: str) -> str:
        return word if len(word) == 2 and word[0] == "-" else word.lstrip("-").replace("-", "_").lower()

    by_bare = {bare(choice): choice for choice in known}
    groups = [line.split() for line in _SYNONYMS.splitlines()]
    return [by_bare[ours] for group in groups if bare(name) in group for ours in group[:2] if ours in by_bare]
