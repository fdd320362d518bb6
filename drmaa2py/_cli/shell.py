"""`shell`: this terminal, joined to one inside an allocation."""

import contextlib
import os
import signal
import sys
from typing import Any

import pexpect

from drmaa2py import JobState
from drmaa2py._cli import formatting, job_options, templates
from drmaa2py._cli.exits import FAILURE, Failure, UsageError, by_signal
from drmaa2py._cli.lookup import temporary_session
from drmaa2py._cli.parser import Arguments, Parser
from drmaa2py._cli.terminal import say

# The remote host's SHELL counts, and not the laptop's.
_USERS_SHELL = ["/bin/sh", "-c", 'exec "${SHELL:-/bin/sh}"']


def shell_options(parser: Parser) -> None:
    job_options.add_resources(parser)
    job_options.add_command(parser, "[[--] COMMAND [ARGUMENT...]]")
    parser.epilog = "A command takes the place of your shell. The machines go back when it exits."


def shell(arguments: Arguments) -> int:
    template = templates.template(arguments, [])
    if not (os.isatty(0) and sys.stdout.isatty()):
        raise UsageError("shell needs a terminal; 'drmaa2py run' does not")
    with temporary_session(arguments.contact) as session:
        if not session.supports("spawn"):
            raise Failure(
                f"shell needs a terminal inside a job, which the {session.backend_name} backend cannot open; "
                "use 'drmaa2py run', or the scheduler's own command for interactive jobs"
            )
        say(f"waiting for an allocation on {session.contact}; Ctrl-C gives up")
        with session.allocate(template.replace(job_name=template.job_name or "shell")) as allocation:
            job = allocation.job
            say(f"job {job.job_id} has {formatting.machines(allocation.machines)}; exit to give it back")
            child = allocation.spawn(arguments.command or _USERS_SHELL, dimensions=_window())
            _join(child)
            ended = job.last_info
    if ended.job_state is JobState.FAILED:  # the allocation went first, as at its time limit
        say(formatting.outcome(ended))
        return FAILURE
    return by_signal(child.signalstatus) if child.signalstatus else child.exitstatus or 0


def _window() -> tuple[int, int]:
    size = os.get_terminal_size()
    return size.lines or 24, size.columns or 80


def _join(child: "pexpect.spawn[Any]") -> None:
    def resize(*_: object) -> None:
        with contextlib.suppress(OSError, ValueError):  # it has just ended
            child.setwinsize(*_window())

    before = signal.signal(signal.SIGWINCH, resize)
    try:
        child.interact(escape_character=None)
        _drain(child)
    finally:
        signal.signal(signal.SIGWINCH, before)
        child.close()


def _drain(child: "pexpect.spawn[Any]") -> None:
    """`interact` returns as soon as the command has exited, with its last output unread."""
    with contextlib.suppress(pexpect.EOF, pexpect.TIMEOUT):
        while True:
            sys.stdout.buffer.write(child.read_nonblocking(1 << 16, timeout=1))
    sys.stdout.flush()
