"""What a backend tells the job script about its scheduler."""

from typing import Literal, NamedTuple


class ShellWords(NamedTuple):
    """How a running job learns who it is, and deals with its scheduler.

    Each string is POSIX shell text. Unless it is called a command, it is expanded inside double quotes.
    """

    job_id: str
    """A plain job's id, exactly as `submit` returned it."""
    array_id: str = ""
    """An array's id, exactly as `submit` returned it."""
    index: str = ""  # type: ignore[assignment]
    """A task's native index."""
    task_id: str = ""
    """A task's id, as `Backend.task_id` spells it."""
    slots: str = ""
    """The slots granted. Where this is empty, the job is told those that it asked for."""
    slot_variables: str = ""
    """The names, between spaces, of the variables that tell programs the slots. A packed command gets its share."""

    tracking: Literal["group", "session", "job"] = "group"
    """Where the scheduler finds a job's processes.

    With "group" the command stays in the script's process group. Otherwise it leads its own, as if the
    scheduler had started it. "session" also promises that each signal goes to every process.
    """
    is_ending: str = "true"
    """A command that fails if a TERM or INT was only a signal, such as the job's own `kill 0`, and not its end.

    `{signal}` is the first of `Traits.end_signals` that the script was sent.
    """
    announces_end: bool = False
    """Before it signals any process of a job that it ends, it writes to `Request.messages` or signals the script.

    A command that succeeds without either sign then spares the job the wait of `Traits.signal_lag`. It takes
    effect only with `suspend_signal`, without which the script does not notice a CONT.
    """
    suspend_signal: str = ""
    """A signal that programs ignore. On it the script stops the command's processes, until it is sent CONT."""
    is_suspending: str = "true"
    """A command that fails if the `suspend_signal` was only a signal, which the command is then sent."""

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
    limit_option: str = ""
    """A Python regular expression that finds a time limit in the `native_options`, joined by spaces."""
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
    preemption_message: str = ""
    node_message: str = ""
    """Likewise, for a preemption, and for the failure of one of the job's machines."""
    cgroup: str = ""
    """An extended regular expression for the path of this job's own cgroup, up to its end, such as `/job_12`.

    The script reads there whether a process was killed for memory. It must never match one that jobs share.
    """

    functions: str = ""
    """Definitions for the commands below, which only a dependant or a job with `retry` has. Names start with `_d2_`.

    Each of those commands runs in a subshell, and each `{name}` in it stands for one quoted word.
    """
    ended: str = ""
    """A command that prints the scheduler's word on another job or array, whose `Handle.job_id` is `{job}`.

    Each line is `TASKS DONE`, `TASKS FAILED [REASON]` or `TASKS LIVE`. TASKS is `-` for a plain job, and else
    native indices such as `4` or `1-9:2,12`. REASON is a `TerminationReason`, and the last line on a task counts.
    It says what `query` and `history` would, and nothing of a task that is forgotten, whose word is known to be
    lost or wrong, or whose row has another tag than `{tag}`. It fails only if the scheduler does not answer.
    """
    wait_again: str = ""
    """A command that has this job or task, which has not run its command, start again once `{jobs}` have ended.

    Those are the `Handle.job_id`s, between spaces, of which `ended` has just said LIVE. The job must not start
    again at once, over and over. It succeeds and fails as `requeue` does.
    """

    why_ending: str = ""
    """A command that prints the `TerminationReason` for which the scheduler is ending this job, if it is certain.

    It is asked after one of `Traits.end_signals`. Only a reason that it prints leads to a retry from inside.
    """
    granted: str = ""
    """A command that prints any of the lines `memory KIB`, `seconds N`, `max_memory KIB` and `max_seconds N`.

    They are what this job has, for each machine, and the most that the site would give it. `machine NAME` names the
    machine that runs the script. Without this command, only a caller decides on a retry with more.
    """
    allows: str = ""
    """A command that fails if the site would refuse the job with `{memory}`, `{seconds}` and `{avoid}`.

    They are as for `resubmit`. The script searches with it for a maximum that `granted` cannot tell.
    """
    requeue: str = ""
    """A command that has the scheduler run this job or task again under its id, while its dependants wait.

    `{memory}` is the KiB for each machine, `{seconds}` the time limit, and `{avoid}` a machine to keep away from.
    Each is empty for no change. `{ending}` is the reason for which the job is being ended, if it is. The command
    fails if the scheduler cannot give that, and a new job is then submitted. It must never revive a job that has
    been cancelled. It runs last, with `Traits.end_signals` ignored, and may be killed once the scheduler has agreed.
    """
    requeue_status: int | None = None
    """The script's exit status after `requeue` or `wait_again` has succeeded, if that is what asks the scheduler."""
    submit_helper: str = ""
    """A command that submits its standard input as a small job with no tag, and prints that job's id.

    The job starts once the job or array `{job}` has ended, unless all of it succeeded. With `resubmit`, it retries
    tasks that were killed before they could ask to be requeued.
    """
    resubmit: str = ""
    """A command that submits its standard input as a plain job like the first, and prints its `Handle.job_id`.

    It runs in the job or its helper. The new job carries `{tag}`, and has the file `{tag}.log`, beside
    `Request.messages`, for its messages. It gets `{memory}` and `{seconds}` in place of the first one's, avoids the
    machine `{avoid}`, and waits for the job `{after}` to end, as far as those are not empty.
    """


class Launcher(NamedTuple):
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
