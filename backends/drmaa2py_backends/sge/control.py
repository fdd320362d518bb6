"""Holding, suspending and deleting jobs."""

import re
from collections.abc import Collection, Sequence

import drmaa2py.backend as b
from drmaa2py_backends.sge import status
from drmaa2py_backends.sge.client import ERRORS, FAILURES, IDS, SgeClient

COMMANDS = {
    b.Action.HOLD: ["qhold"],
    b.Action.RELEASE: ["qrls"],
    b.Action.SUSPEND: ["qmod", "-sj"],
    b.Action.RESUME: ["qmod", "-usj"],
    b.Action.TERMINATE: ["qdel"],
}
_GONE = ("does not exist", "do not exist", "invalid queue or job", "already in deletion")
_NOT_APPLIED = ("can not be applied", "already suspended", "already unsuspended")
_APPLIED = ("modified hold", "suspended job")
_NO_SUCH_NAME = r"The job \*\.(\S+) of user"
_NO_JOB = "drmaa2py.none"  # qalter 8.1.9 ignores NONE, and drops a name that no job has.


def control(client: SgeClient, action: b.Action, targets: Sequence[b.Target]) -> None:
    terminating = action is b.Action.TERMINATE
    named = [target for target in targets if terminating and target.handle.tag]
    by_id = IDS.spell(target for target in targets if not (terminating and target.handle.tag))
    results = [client.run([*COMMANDS[action], *some]) for some in b.batches(by_id)]
    for result in [*results, *_delete_own(client, named)]:
        check(result, terminating=terminating)


def _delete_own(client: SgeClient, targets: Sequence[b.Target]) -> list[b.Result]:
    """By owner and by the tag that ends the name, since an id alone could by now be another job's."""
    qdel, names = [*COMMANDS[b.Action.TERMINATE], "-u", client.host.user], []
    for target in targets:
        tasks = [["-t", b.format_range(run)] for run in b.runs(target.indices or ())]
        names += [
            [f"*.{target.handle.tag}", *option] for option in ([[]] if target.indices is None else tasks)
        ]
    results = [client.run([*qdel, *b.words_of(some)]) for some in b.batches(names)]
    missing = {tag for result in results for tag in re.findall(_NO_SUCH_NAME, result.stdout + result.stderr)}
    renamed = _renamed(client, [target for target in targets if target.handle.tag in missing])
    return results + [client.run([*qdel, *some]) for some in b.batches(IDS.spell(renamed))]


def _renamed(client: SgeClient, targets: Sequence[b.Target]) -> list[b.Target]:
    """Those that live under another name. Failing a tag in the context, the core must have seen the renaming."""
    try:
        found = status.details(client, [IDS.checked(target.handle.job_id) for target in targets])
    except b.DrmCommunicationException:
        return [target for target in targets if not target.handle.name]
    live = {(report.job_id, report.tag) for report in found}
    return [
        target
        for target in targets
        if (target.handle.job_id, target.handle.tag) in live
        or ((target.handle.job_id, None) in live and not target.handle.name)
    ]


def stop_waiting(client: SgeClient, dependant: b.Handle, ids: Collection[str]) -> None:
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


def check(result: b.Result, *, terminating: bool) -> None:
    """Raise unless the command did its work. It prints a line a job, and goes on past failures."""
    lines = [line for line in f"{result.stdout}\n{result.stderr}".splitlines() if line.strip()]
    acted = [line for line in lines if not any(piece in line for piece in (*_GONE, *_NOT_APPLIED))]
    missed = len(acted) < len(lines)
    if result.status and (not missed or any(piece in line for line in acted for piece in FAILURES)):
        raise result.error(ERRORS, b.OutcomeUnknown)
    if missed and not terminating and not any(piece in line for line in acted for piece in _APPLIED):
        raise result.error(default=b.InvalidStateException)
