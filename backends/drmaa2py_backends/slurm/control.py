"""Holding, suspending and ending jobs.

`scontrol suspend` is for administrators, even on one's own job, so signals stop and wake a job. No form of scancel
reaches all of one. A bare STOP stops its steps, and marks it as STOPPED. `--full` stops the batch script's process
group, but not what has left it, such as `timeout`. Our script stops all of that on request.
"""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence

import drmaa2py.backend as b
from drmaa2py_backends.slurm.client import GONE, IDS, NO_MATCH, SlurmClient
from drmaa2py_backends.slurm.cluster import Cluster
from drmaa2py_backends.slurm.script import SHELL

_SCANCEL = ("scancel", "--verbose")
COMMANDS = {
    b.Action.HOLD: ("scontrol", "hold"),
    b.Action.RELEASE: ("scontrol", "release"),
    **dict.fromkeys((b.Action.SUSPEND, b.Action.RESUME, b.Action.TERMINATE), _SCANCEL),
}
_TERMINATING = r"Terminating job ([0-9]+)"
_QUESTION = r"Cancel job_id=([0-9]+)\S* name=(\S*) partition="
_UNKNOWN = r"job id ([0-9]+): Invalid job id"

_Signals = Sequence[Sequence[str]]
"""The options of one scancel after another."""
_SUSPEND_OURS = [["--signal=STOP"], ["--batch", f"--signal={SHELL.suspend_signal}"]]
_SUSPEND_OTHERS = [["--signal=STOP"], ["--full", "--signal=STOP"]]
_RESUME = [["--full", "--signal=CONT"], ["--signal=CONT"]]
_SCANCEL_THREADS = 10
_BEFORE_RESENDING = 3  # seconds; scancel first sends a signal again after 5
_UNDER_RATE_LIMIT = 20  # there it sleeps before it has sent any


_Row = Sequence[str]
"""A job or task, its state, and its output file, which holds a tag if its script knows our signals."""


def control(cluster: Cluster, action: b.Action, targets: Sequence[b.Target]) -> None:
    client = cluster.client
    if action is b.Action.TERMINATE:
        _cancel(client, [target for target in targets if not target.handle.name])
        for some in b.batches([target for target in targets if target.handle.name]):
            _cancel_own(client, some)
    elif action is b.Action.SUSPEND:
        rows = _list_jobs(client)
        ours = {_array(job) for job, _, output in rows if b.find_tag(output)}
        _signal(cluster, [t for t in targets if t.handle.job_id in ours], rows, _SUSPEND_OURS, "RUNNING")
        others = [target for target in targets if target.handle.job_id not in ours]
        _signal(cluster, others, rows, _SUSPEND_OTHERS, "RUNNING")
    elif action is b.Action.RESUME:
        rows = _list_jobs(client)
        # A signal does not wake a job that an administrator or a preemption has suspended.
        _scontrol(client, ("scontrol", "resume"), _in_state(rows, targets, "SUSPENDED"))
        _signal(cluster, targets, rows, _RESUME, "STOPPED")
    else:
        # A whole array stands for its unfinished tasks, and scontrol complains of the others.
        _scontrol(client, COMMANDS[action], _spell(filter(_is_whole_array, targets)), *GONE)
        _scontrol(client, COMMANDS[action], _spell(t for t in targets if not _is_whole_array(t)))


def _is_whole_array(target: b.Target) -> bool:
    return target.indices is None and target.handle.indices is not None


def _spell(targets: Iterable[b.Target]) -> list[str]:
    """In few words of a bounded length, such as `12_[1-5,7]`, since each word costs the controller a call."""

    def words(target: b.Target) -> Iterator[str]:
        job_id = IDS.checked(target.handle.job_id)
        if target.indices is None:
            yield job_id
        for some in b.batches(b.runs(target.indices or ()), 40):
            yield f"{job_id}_[{','.join(map(b.format_range, some))}]"

    return [word for target in targets for word in words(target)]


def _scontrol(client: SlurmClient, argv: Sequence[str], words: Sequence[str], *harmless: str) -> None:
    client.change_each(argv, [",".join(some) for some in b.batches(words, 100)], *harmless, size=1)


def _cancel(client: SlurmClient, targets: Iterable[b.Target]) -> None:
    client.change_each(_SCANCEL, _spell(targets), *GONE)


def _cancel_own(client: SlurmClient, targets: Sequence[b.Target]) -> None:
    """Another job may have the id by now, so the owner and the name must be ours too.

    With a filter, scancel 22.05 takes one waiting task for all of its array's, and it takes only one name.
    In those cases it is asked what it would cancel, which needs no working squeue either.
    """
    names = {target.handle.name for target in targets}
    argv = [*_SCANCEL, f"--user={client.host.user}"]
    job_ids = list(dict.fromkeys(IDS.checked(target.handle.job_id) for target in targets))
    if len(names) == 1 and all(target.indices is None for target in targets):
        client.check(result := client.run([*argv, f"--name={names.pop()}", *job_ids]), *GONE, NO_MATCH)
        settled = set(re.findall(_TERMINATING, result.stderr))
    else:
        # It asks once for each task, and for ever if the answers run out.
        refusals = "n\n" * (2 * sum(len(target.handle.indices or "1") + 1 for target in targets))
        result = client.run([*argv, "--interactive", *job_ids], stdin=refusals)
        client.check(result, *GONE, NO_MATCH)
        shown = set(re.findall(_QUESTION, result.stdout))
        ours = [target for target in targets if (target.handle.job_id, target.handle.name) in shown]
        _cancel(client, ours)
        settled = {target.handle.job_id for target in ours}
    settled.update(re.findall(_UNKNOWN, result.stderr))
    _cancel_renamed(client, [target for target in targets if target.handle.job_id not in settled])


def _cancel_renamed(client: SlurmClient, targets: Sequence[b.Target]) -> None:
    """A native option, the site or the job itself may have changed its name. It still has its tag."""
    rows = client.squeue(["--me"], ["ArrayJobID", "StdOut", "Comment"]) if targets else []
    tags = {(job, b.find_tag(text)) for job, *texts in rows for text in texts}
    _cancel(client, [t for t in targets if t.handle.tag and (t.handle.job_id, t.handle.tag) in tags])


def _list_jobs(client: SlurmClient) -> Sequence[_Row]:
    return client.squeue(["--me"], ["JobArrayID", "State", "StdOut"])


def _array(job: str) -> str:
    return job.partition("_")[0]


def _in_state(rows: Sequence[_Row], targets: Sequence[b.Target], *states: str) -> list[str]:
    """The jobs and tasks among the targets that have one of these states."""
    wanted = set(IDS.spell(targets, ranges=False))
    return [job for job, state, _ in rows if state in states and {job, _array(job)} & wanted]


def _signal(
    cluster: Cluster, targets: Sequence[b.Target], rows: Sequence[_Row], signals: _Signals, old_state: str
) -> None:
    waiting = {_array(job) for job, state, _ in rows if state == "PENDING" and "_" in job}
    words = _spell(target for target in targets if target.handle.job_id not in waiting)
    for at, options in enumerate(signals):  # a job may end on the first signal
        cluster.client.change_each([*_SCANCEL, *options], words, *(GONE if at else ()))
    arrays = [target for target in targets if target.handle.job_id in waiting]
    tasks = _in_state(rows, arrays, "RUNNING", "STOPPED", "SIGNALING")
    while tasks:  # those that a round has not reached are named anew, for as long as they get fewer
        _signal_beside_waiting_tasks(cluster, tasks, signals)
        # A task that has started since was not meant.
        left = sorted({*tasks} & {*_in_state(_list_jobs(cluster.client), arrays, old_state)})
        if len(left) == len(tasks):
            raise b.OutcomeUnknown(f"scancel did not get its signal to {', '.join(left[:10])} in time")
        tasks = left


def _signal_beside_waiting_tasks(cluster: Cluster, tasks: Sequence[str], signals: _Signals) -> None:
    """While any task of an array waits, scancel signals the others at once and then retries for 95 seconds.

    So it is cut short.
    """
    client, is_limited = cluster.client, cluster.config.limits_rate
    seconds = _UNDER_RATE_LIMIT if is_limited else _BEFORE_RESENDING
    # Under a rate limit, scancel's threads starve each other.
    for some in b.batches(tasks, 1 if is_limited else _SCANCEL_THREADS):
        for options in signals:
            with contextlib.suppress(b.OutcomeUnknown):
                client.check(client.run([*_SCANCEL, *options, *some], timeout=seconds), *GONE)
