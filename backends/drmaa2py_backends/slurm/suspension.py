"""Stopping and waking jobs by signals, since `scontrol suspend` is for administrators even on one's own job.

No form of scancel reaches all of a job. A bare STOP stops its steps, and marks it as STOPPED. `--full` stops the
batch script's process group, but not what has left it, such as `timeout`. Our script stops all of that on request.
"""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from drmaa2py.backend import OutcomeUnknown, Target, batches, find_tag
from drmaa2py_backends.slurm import ids
from drmaa2py_backends.slurm.client import Client
from drmaa2py_backends.slurm.errors import ALREADY_GONE, check_control
from drmaa2py_backends.slurm.script import SHELL

_SCANCEL_THREADS = 10
_BEFORE_RESENDING = 3  # seconds; scancel first sends a signal again after 5
_UNDER_RATE_LIMIT = 20  # there it sleeps before it has sent any

Signals = Sequence[Sequence[str]]
"""The options of one scancel after another. The last changes the job's state."""

_SUSPEND_OURS = [["--batch", f"--signal={SHELL.suspend_signal}"], ["--signal=STOP"]]
_SUSPEND_OTHERS = [["--signal=STOP"], ["--full", "--signal=STOP"]]
_RESUME = [["--full", "--signal=CONT"], ["--signal=CONT"]]


class Row(NamedTuple):
    job: str
    state: str
    output: str
    """It holds a tag if the job runs a script that knows our signals."""

    @property
    def array(self) -> str:
        return self.job.partition("_")[0]


def list_jobs(client: Client) -> list[Row]:
    return [Row(*row) for row in client.squeue(["--me"], ["JobArrayID", "State", "StdOut"])]


def in_state(rows: Sequence[Row], targets: Sequence[Target], *states: str) -> list[str]:
    """The jobs and tasks among the targets that have one of these states."""
    wanted = {job for target in targets for job in ids.spelled_out(target)}
    return [row.job for row in rows if row.state in states and {row.job, row.array} & wanted]


def suspend(client: Client, targets: Sequence[Target]) -> None:
    _signal(client, targets, list_jobs(client), (_SUSPEND_OURS, _SUSPEND_OTHERS), old_state="RUNNING")


def resume(client: Client, targets: Sequence[Target], rows: Sequence[Row]) -> None:
    _signal(client, targets, rows, (_RESUME, _RESUME), old_state="STOPPED")


def _signal(
    client: Client, targets: Sequence[Target], rows: Sequence[Row], by_kind: Sequence[Signals], old_state: str
) -> None:
    tagged = {row.array for row in rows if find_tag(row.output)}
    waiting = {row.array for row in rows if row.state == "PENDING" and "_" in row.job}
    ours = [target for target in targets if target.handle.job_id in tagged]
    others = [target for target in targets if target.handle.job_id not in tagged]
    for group, signals in zip((ours, others), by_kind, strict=True):
        words = [word for t in group if t.handle.job_id not in waiting for word in ids.in_ranges(t)]
        for batch in batches(words):
            for options in signals:
                check_control(client.run(["scancel", "--verbose", *options, *batch]))
        if arrays := [target for target in group if target.handle.job_id in waiting]:
            tasks = in_state(rows, arrays, "RUNNING", "STOPPED", "SIGNALING")
            _signal_beside_waiting_tasks(client, arrays, tasks, signals, old_state)


def _signal_beside_waiting_tasks(
    client: Client, arrays: Sequence[Target], tasks: Sequence[str], signals: Signals, old_state: str
) -> None:
    """While any task of an array waits, scancel signals the others at once and then retries for 95 seconds.

    So it is cut short. Tasks that it had not reached by then are named anew, for as long as they get fewer.
    """
    limited = "rl_enable" in client.run(["scontrol", "show", "config"]).stdout
    seconds = _UNDER_RATE_LIMIT if limited else _BEFORE_RESENDING
    while tasks:
        for batch in batches(tasks, _SCANCEL_THREADS):
            for options in signals:
                with contextlib.suppress(OutcomeUnknown):
                    result = client.run(["scancel", "--verbose", *options, *batch], timeout=seconds)
                    check_control(result, ALREADY_GONE)
        left = in_state(list_jobs(client), arrays, old_state)
        left = [task for task in left if task in tasks]  # one that has started since was not meant
        if len(left) == len(tasks):
            raise OutcomeUnknown(f"scancel did not get its signal to {', '.join(left[:10])} in {seconds} s")
        tasks = left
