"""Holding, suspending and removing jobs. Ours are named by id and tag, since an id alone may be another's by now."""

from collections.abc import Iterator, Sequence

import drmaa2py.backend as b
from drmaa2py_backends.htcondor import status
from drmaa2py_backends.htcondor.client import IDS, TAG, Ad, HTCondorClient, one_of

COMMANDS = {
    b.Action.HOLD: ["condor_hold"],
    b.Action.RELEASE: ["condor_release"],
    b.Action.SUSPEND: ["condor_suspend"],
    b.Action.RESUME: ["condor_continue"],
    b.Action.TERMINATE: ["condor_rm"],
}
_ONLY_IF = {
    # To hold a job that has just started would kill it. The ad of a throttled array has no status.
    b.Action.HOLD: f"(JobStatus ?: {status.IDLE}) == {status.IDLE}",
    b.Action.RELEASE: f"!{one_of('HoldReasonCode ?: 0', sorted(status.OWN_HOLDS))}",
}
_GONE = ("Couldn't find/", "not found", "already marked for removal")
_NONE_EDITED = ("Failed to set attribute", "No attributes were set")
_FACTORY = -1  # The task number that stands for the ad of a throttled array.
_JOB = f'strcat(ClusterId, " ", {TAG})'
_TASK = f'strcat(ClusterId, " ", {TAG}, " ", ProcId ?: {_FACTORY})'


def control(client: HTCondorClient, action: b.Action, targets: Sequence[b.Target]) -> None:
    harmless = _GONE if action is b.Action.TERMINATE else ()
    factories = list(_reach_unmade_tasks(client, action, targets))
    for named in _constraints([target for target in [*targets, *factories] if target.handle.tag]):
        if action is b.Action.RELEASE:
            withheld = f"{named} && {status.WITHHELD} =?= true"
            client.change(["condor_qedit", "-constraint", withheld, status.WITHHELD, "false"], *_NONE_EDITED)
        argv = [*COMMANDS[action], "-constraint", f"{named} && {_ONLY_IF.get(action, 'true')}"]
        client.change(argv, *(_GONE if action is b.Action.RELEASE else harmless))
    untagged = IDS.spell((target for target in targets if not target.handle.tag), ranges=False)
    client.change_each(COMMANDS[action], untagged, *harmless)


def remove_ended(client: HTCondorClient, reports: Sequence[b.Report]) -> None:
    """The jobs' own `periodic_remove` does the same where it can, but only once a minute."""
    targets = [
        b.Target(b.Handle(each.job_id, tag=each.tag), tuple(n for run in each.indices for n in run) or None)
        for each in reports
        if each.sub_state == status.TO_REMOVE
    ]
    for named in _constraints(targets):
        client.change([*COMMANDS[b.Action.TERMINATE], "-constraint", named], *_GONE)


def _constraints(targets: Sequence[b.Target]) -> Iterator[str]:
    jobs = [_name(target.handle) for target in targets if target.indices is None]
    tasks = [f"{_name(target.handle)} {task}" for target in targets for task in target.indices or ()]
    for expression, names in ((_JOB, jobs), (_TASK, tasks)):
        yield from (one_of(expression, some) for some in b.batches(names))


def _name(handle: b.Handle) -> str:
    return f"{IDS.checked(handle.job_id)} {handle.tag}"


def _reach_unmade_tasks(
    client: HTCondorClient, action: b.Action, targets: Sequence[b.Target]
) -> Iterator[b.Target]:
    """No command takes a task of a throttled array before it exists. Gives the arrays to hold or release instead."""
    parts = {target.handle.job_id: target for target in targets if target.indices}
    if not parts or action in (b.Action.SUSPEND, b.Action.RESUME):
        return
    arrays = one_of("ClusterId", map(int, map(IDS.checked, parts)))
    for ad in client.ads(status.FACTORIES, arrays, status.ATTRIBUTES):
        target = parts[str(ad["ClusterId"])]
        waiting = {task for task in status.unmade_tasks(ad) if not status.is_cancelled(ad, task)}
        named = waiting.intersection(target.indices or ())
        if not named or target.handle.tag not in (None, ad.get(TAG)):
            continue
        if action is b.Action.TERMINATE and TAG in ad:
            _cancel_later(client, ad, named)
        elif named == waiting and target.handle.tag:
            yield b.Target(target.handle, (_FACTORY,))
        else:
            raise b.UnsupportedOperationException(
                f"cannot {action.value} single tasks of the throttled array {target.handle.job_id} "
                f"before their turn has come; {action.value} the whole array"
            )


def _cancel_later(client: HTCondorClient, ad: Ad, tasks: set[int]) -> None:
    """The tasks will inherit this attribute, which keeps them from starting and removes them."""
    places = range(status.task_count(ad))
    marks = "".join("x" if task in tasks or status.is_cancelled(ad, task) else "-" for task in places)
    array = IDS.of_task(ad["ClusterId"], _FACTORY)
    client.change(["condor_qedit", array, status.CANCELLED_TASKS, f'"{marks.rstrip("-")}"'])
