"""Holding, suspending and deleting jobs."""

import re
from collections.abc import Collection, Sequence

from drmaa2py.backend import (
    Action,
    DrmCommunicationException,
    Handle,
    InvalidStateException,
    OutcomeUnknown,
    Result,
    Target,
    batches,
    format_range,
    runs,
    words_of,
)
from drmaa2py_backends.sge import status
from drmaa2py_backends.sge.client import ERRORS, FAILURES, IDS, SgeClient

COMMANDS = {
    Action.HOLD: ["qhold"],
    Action.RELEASE: ["qrls"],
    Action.SUSPEND: ["qmod", "-sj"],
    Action.RESUME: ["qmod", "-usj"],
    Action.TERMINATE: ["qdel"],
}
_GONE = ("does not exist", "do not exist", "invalid queue or job", "already in deletion")
_NOT_APPLIED = ("can not be applied", "already suspended", "already unsuspended")
_APPLIED = ("modified hold", "suspended job")
_NO_SUCH_NAME = r"The job \*\.(\S+) of user"
_NO_JOB = "drmaa2py.none"  # qalter 8.1.9 ignores NONE, and drops a name that no job has.


def control(client: SgeClient, action: Action, targets: Sequence[Target]) -> None:
    terminating = action is Action.TERMINATE
    named = [target for target in targets if terminating and target.handle.tag]
    by_id = IDS.spell(target for target in targets if not (terminating and target.handle.tag))
    results = [client.run([*COMMANDS[action], *some]) for some in batches(by_id)]
    for result in [*results, *_delete_own(client, named)]:
        check(result, terminating=terminating)


def _delete_own(client: SgeClient, targets: Sequence[Target]) -> list[Result]:
    """By owner and by the tag that ends the name, since an id alone could by now be another job's."""
    qdel, names = [*COMMANDS[Action.TERMINATE], "-u", client.host.user], []
    for target in targets:
        tasks = [["-t", format_range(run)] for run in runs(target.indices or ())]
        names += [
            [f"*.{target.handle.tag}", *option] for option in ([[]] if target.indices is None else tasks)
        ]
    results = [client.run([*qdel, *words_of(some)]) for some in batches(names)]
    missing = {tag for result in results for tag in re.findall(_NO_SUCH_NAME, result.stdout + result.stderr)}
    renamed = _renamed(client, [target for target in targets if target.handle.tag in missing])
    return results + [client.run([*qdel, *some]) for some in batches(IDS.spell(renamed))]


def _renamed(client: SgeClient, targets: Sequence[Target]) -> list[Target]:
    """Those that live under another name. Failing a tag in the context, the core must have seen the renaming."""
    try:
        found = status.details(client, [IDS.checked(target.handle.job_id) for target in targets])
    except DrmCommunicationException:
        return [target for target in targets if not target.handle.name]
    live = {(report.job_id, report.tag) for report in found}
    return [
        target
        for target in targets
        if (target.handle.job_id, target.handle.tag) in live
        or ((target.handle.job_id, None) in live and not target.handle.name)
    ]


def stop_waiting(client: SgeClient, dependant: Handle, ids: Collection[str]) -> None:
    """By id: given `-u`, qalter would ignore a name and change all of the user's jobs."""
    answer = client.ask(["qstat", "-xml", "-j", IDS.checked(dependant.job_id)])
    tags = {report.tag for report in status.parse_details(answer) if report.owner == client.host.user}
    if dependant.tag not in tags and not (None in tags and not dependant.name):
        return
    awaited = status.parse_predecessors(answer)
    if (left := [each for each in awaited if each not in ids]) != awaited:
        check(
            client.run(["qalter", "-hold_jid", ",".join(left) or _NO_JOB, dependant.job_id]), terminating=True
        )


def check(result: Result, *, terminating: bool) -> None:
    """Raise unless the command did its work. It prints a line a job, and goes on past failures."""
    lines = [line for line in f"{result.stdout}\n{result.stderr}".splitlines() if line.strip()]
    acted = [line for line in lines if not any(piece in line for piece in (*_GONE, *_NOT_APPLIED))]
    missed = len(acted) < len(lines)
    if result.status and (not missed or any(piece in line for line in acted for piece in FAILURES)):
        raise result.error(ERRORS, OutcomeUnknown)
    if missed and not terminating and not any(piece in line for line in acted for piece in _APPLIED):
        raise result.error(default=InvalidStateException)
