"""What a backend tells the job script about its scheduler."""

from typing import Literal

from attrs import frozen


@frozen(kw_only=True)
class ShellWords:
    """How a running job learns who it is, and deals with its scheduler.

    Each string is POSIX shell text. Unless it is called a command, it is expanded inside double quotes.
    """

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

    tracking: Literal["group", "session", "job"] = "group"
    """Where the scheduler finds a job's processes.

    With "group" the command stays in the script's process group. Otherwise it leads its own, as if the
    scheduler had started it. "session" also promises that each signal goes to every process.
    """
    is_ending: str = "true"
    """A command that fails if a TERM or INT was only a signal, such as the job's own `kill 0`, and not its end."""
    suspend_signal: str = ""
    """A signal that programs ignore. On it the script stops the command's processes, until it is sent CONT."""

    variables: str = ""
    """Commands that set right what differs from a plain job. They may use `{output}`, `{error}` and `{input}`."""
    in_array: str = ""
    """Commands that give the scheduler's variables the user's `{index}`, `{first}`, `{last}`, `{step}`, `{count}`.

    `{collides}` is 1 if the user's index of one task may be the native index of another, and else 0.
    """
    outside_array: str = ""
    """Commands that hide those variables from a job that is a task only to the scheduler."""

    clock: str = ""
    """A command that prints a line of `limit`, the job's present time limit and, if it is exact, the time used.

    Each is in seconds or as `[[D-]H:]M:S`, and the limit may be `UNLIMITED`. Without the second, time counts while
    the job is not suspended. `{start}` is the script's start in Unix time, `{given}` the limit that the scheduler
    was given, and `{known}` the one that this command printed last, if any.
    """
    cancel: str = ""
    """A command that has the scheduler end the job, if the script cannot reach all of it by signals."""
    term_steps: str = ""
    """A command that sends TERM to the ranks that `Launcher.on_all` has started."""
    forbid_requeue: str = ""
    """A command that runs in the background once a job that is not rerunnable has begun."""

    messages: str = ""
    """An extended regular expression for the lines of `Request.messages` that belong in this job's error stream."""
    messages_file: str = ""
    """Where the running script reads them, if `Request.messages` is written only after its end."""
    memory_message: str = ""
    """An extended regular expression, and no shell text, for a line that tells of a kill for memory."""
    time_message: str = ""
    """Likewise, for a kill at a time limit."""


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
