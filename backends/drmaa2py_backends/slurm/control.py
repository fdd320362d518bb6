"""Holding, suspending and ending jobs."""

import re
from collections.abc import Collection, Sequence

from drmaa2py.backend import Action, Target, batches, find_tag
from drmaa2py_backends.slurm import ids, suspension
from drmaa2py_backends.slurm.client import Client
from drmaa2py_backends.slurm.errors import ALREADY_GONE, check_control

_NOT_CANCELLED = (*ALREADY_GONE, "No active jobs match")
_TERMINATING = re.compile(r"Terminating job ([0-9]+)")
_QUESTION = re.compile(r"Cancel job_id=([0-9]+)\S* name=(\S*) partition=")
_UNKNOWN = re.compile(r"job id ([0-9]+): Invalid job id")


def control(client: Client, action: Action, targets: Sequence[Target]) -> None:
    if action is Action.TERMINATE:
        _cancel(client, [target for target in targets if not target.handle.name])
        for batch in batches([target for target in targets if target.handle.name]):
            _cancel_own(client, batch)
    elif action is Action.SUSPEND:
        suspension.suspend(client, targets)
    elif action is Action.RESUME:
        # A signal does not wake a job that an administrator or a preemption has suspended.
        rows = suspension.list_jobs(client)
        _scontrol(client, "resume", suspension.in_state(rows, targets, "SUSPENDED"))
        suspension.resume(client, targets, rows)
    else:
        # A whole array stands for its unfinished tasks, and scontrol complains of the others.
        _scontrol(client, action.value, _words([t for t in targets if _is_whole_array(t)]), ALREADY_GONE)
        _scontrol(client, action.value, _words([t for t in targets if not _is_whole_array(t)]))


def _is_whole_array(target: Target) -> bool:
    return target.indices is None and target.handle.indices is not None


def _words(targets: Sequence[Target]) -> list[str]:
    return [word for target in targets for word in ids.in_ranges(target)]


def _scontrol(client: Client, verb: str, words: Sequence[str], harmless: Sequence[str] = ()) -> None:
    for batch in batches(words, 100):
        check_control(client.run(["scontrol", verb, ",".join(batch)]), harmless)


def _cancel(client: Client, targets: Sequence[Target]) -> None:
    for batch in batches(_words(targets)):
        check_control(client.run(["scancel", "--verbose", *batch]), ALREADY_GONE)


def _cancel_own(client: Client, targets: Sequence[Target]) -> None:
    """Another job may have the id by now, so the owner and the name must be ours too.

    With a filter, scancel 22.05 takes one waiting task for all of its array's, and it takes only one name.
    In those cases it is asked what it would cancel, which needs no working squeue either.
    """
    names = {target.handle.name for target in targets}
    command = ["scancel", "--verbose", "--me"]
    job_ids = list(dict.fromkeys(target.handle.job_id for target in targets))
    if len(names) == 1 and all(target.indices is None for target in targets):
        result = client.run([*command, f"--name={names.pop()}", *job_ids])
        check_control(result, _NOT_CANCELLED)
        settled = set(_TERMINATING.findall(result.stderr))
    else:
        # It asks once for each task, and for ever if the answers run out.
        refusals = "n\n" * (2 * sum(len(target.handle.indices or "1") + 1 for target in targets))
        result = client.run([*command, "--interactive", *job_ids], stdin=refusals)
        check_control(result, _NOT_CANCELLED)
        shown = set(_QUESTION.findall(result.stdout))
        ours = [target for target in targets if (target.handle.job_id, target.handle.name) in shown]
        _cancel(client, ours)
        settled = {target.handle.job_id for target in ours}
    settled.update(_UNKNOWN.findall(result.stderr))
    _cancel_renamed(client, [target for target in targets if target.handle.job_id not in settled])


def _cancel_renamed(client: Client, targets: Collection[Target]) -> None:
    """A native option, the site or the job itself may have changed its name. It still has its tag."""
    rows = client.squeue(["--me"], ["ArrayJobID", "StdOut", "Comment"]) if targets else []
    tags = {(job, find_tag(text)) for job, *texts in rows for text in texts}
    _cancel(client, [t for t in targets if t.handle.tag and (t.handle.job_id, t.handle.tag) in tags])
