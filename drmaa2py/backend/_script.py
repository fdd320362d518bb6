"""What a backend tells the job script about its scheduler."""

from attrs import frozen


@frozen(kw_only=True)
class ShellWords:
    """How a running job learns who it is. Each is POSIX shell text, expanded inside double quotes."""

    job_id: str
    """A plain job's id, exactly as `submit` returned it."""
    array_id: str = ""
    """An array's id, exactly as `submit` returned it."""
    index: str = ""
    """A task's native index."""
    task_id: str = ""
    """A task's id, as `Backend.task_id` spells it."""
    slots: str = ""
    """The slots granted. Where this is empty, the job is told those that it asked for."""


@frozen(kw_only=True)
class Launcher:
    """How a job finds its machines and starts copies of itself there. Each string is POSIX shell text.

    One of `on_all` and `on_one` is enough for `launch="per_node"`. A job on one machine needs neither.
    """

    machines: str
    """Expands inside double quotes to the job's machines, its own first. A name may be repeated."""
    on_all: str = ""
    """Followed by a command, starts `{tasks}` copies of `{threads}` CPUs on each of `{nodes}` machines.

    It passes on the environment and the output, and fails if a copy does.
    """
    rank: str = ""
    """Expands, in such a copy, to its number from 0. Those of one machine are consecutive."""
    starts_mpi: str = "false"
    """A command that succeeds if `on_all` is the site's MPI launcher. Otherwise `mpirun` is."""
    on_one: str = ""
    """Followed by one line of shell text, runs it on `{machine}`, and fails if it does."""
    relays_output: bool = True
    """`on_one` prints what the line prints. Otherwise that travels through the job folder."""
