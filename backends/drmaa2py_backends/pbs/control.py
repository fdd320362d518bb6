"""Holding, suspending and deleting jobs."""

import logging
from collections.abc import Sequence
from datetime import timedelta

import drmaa2py.backend as b
from drmaa2py_backends.pbs import dependencies, status, suspension
from drmaa2py_backends.pbs.client import GONE, IDS, WRONG_STATE, PbsClient, Record

log = logging.getLogger("drmaa2py")

COMMANDS = {
    b.Action.HOLD: ["qhold"],
    b.Action.RELEASE: ["qrls"],
    b.Action.SUSPEND: suspension.SUSPEND,
    b.Action.RESUME: suspension.RESUME,
    b.Action.TERMINATE: ["qdel"],
}
_CLOCK_DRIFT = timedelta(minutes=5)
_SUBMIT_TIME = timedelta(seconds=5)


def control(
    client: PbsClient, repair: dependencies.Repair, action: b.Action, targets: Sequence[b.Target]
) -> None:
    job_ids = [IDS.checked(target.handle.job_id) for target in targets]
    if action is b.Action.TERMINATE:
        _terminate(client, repair, targets)
    elif action in (b.Action.HOLD, b.Action.RELEASE):
        _check_whole(client, action, targets)
        client.change_each(COMMANDS[action], job_ids, size=suspension.IDS_PER_CALL)
        _save_holds(client, job_ids)
    else:
        records = client.stat(job_ids, subjobs=True)
        act = suspension.suspend if action is b.Action.SUSPEND else suspension.resume
        act(client, _own(client, targets, records), records)


def _check_whole(client: PbsClient, action: b.Action, targets: Sequence[b.Target]) -> None:
    """A hold belongs to the whole array, so it is right only if it is meant for every waiting subjob."""
    partial = {target.handle.job_id: set(target.indices) for target in targets if target.indices is not None}
    for array_id, array in client.stat(partial).items():
        if not all(partial[array_id].issuperset(run) for run in status.queued_indices(array)):
            raise b.UnsupportedOperationException(
                f"PBS cannot {action.value} single jobs of an array: {action.value} all of {array_id}"
            )


def _save_holds(client: PbsClient, job_ids: Sequence[str]) -> None:
    """The server saves a change of holds only if the state changes, which a dependant's does not (23.06).

    A restart would undo it. Any qalter saves the job, so each is given the priority that it has.
    """
    try:
        held = client.stat(sorted({*job_ids} & {*client.select("-s", "H")}) if job_ids else ())
        dependants = {i: job.get("Priority", "0") for i, job in held.items() if dependencies.awaited(job)}
        for priority in set(dependants.values()):
            alike = [job_id for job_id in dependants if dependants[job_id] == priority]
            harmless = (*GONE, *dependencies.NOT_WAITING)
            client.change_each(["qalter", "-p", priority], alike, *harmless, size=suspension.IDS_PER_CALL)
    except b.Drmaa2Exception as error:
        log.warning("a restart of the PBS server may undo the hold or release of a dependant: %s", error)


def _own(client: PbsClient, targets: Sequence[b.Target], records: dict[str, Record]) -> list[b.Target]:
    """The targets, less those whose id is by now another job's. PBS's commands take no filter but the id."""
    return [t for t in targets if not _is_another(t.handle, records.get(t.handle.job_id), client.host.user)]


def _is_another(handle: b.Handle, record: Record | None, user: str) -> bool:
    if not (handle.tag and record):
        return False
    if tag := status.tag(record):
        return tag != handle.tag
    if status.owner(record) != user:
        return True
    # It may be ours at a site that rewrites tags.
    if not (handle.submitted and (created := b.parse_ctime(record.get("ctime")))):
        return False
    if handle.name in (None, status.name(record)):
        return created < handle.submitted - _CLOCK_DRIFT
    return abs(created - handle.submitted) > _SUBMIT_TIME


def _terminate(client: PbsClient, repair: dependencies.Repair, targets: Sequence[b.Target]) -> None:
    """Delete jobs, even if their status cannot be read, and see that their dependants stop waiting."""
    dependants: dict[str, list[str]] = {}
    try:
        records = client.stat(target.handle.job_id for target in targets)
        targets = _own(client, targets, records)
        suspension.wake(client, targets, records)
        dependants = _spare_dependants(client, targets, records)
    except b.Drmaa2Exception as error:
        log.info("deleting jobs without a look at them: %s", error)
    for result in [client.run(["qdel", *words]) for words in _qdel_arguments(targets)]:
        client.check(result, *GONE, WRONG_STATE)
    try:
        repair.free(dependants)
    except (b.DrmCommunicationException, b.DeniedByDrmsException) as error:
        log.info("a later poll must free the dependants of the deleted jobs: %s", error)


def _qdel_arguments(targets: Sequence[b.Target]) -> list[Sequence[str]]:
    """For each call of qdel, its ids. Each array has a call of its own, in which a subjob is spelled as a range.

    The server closes a request once it has dealt with each id for which it has a job, and it has none for a
    waiting subjob or a forgotten id. It then skips the remaining ids, or reads on and crashes (seen on 23.06).
    """
    subjobs: dict[str, set[int]] = {}
    whole = {target.handle.job_id: None for target in targets if target.indices is None}
    for target in targets:
        if target.handle.job_id not in whole:
            subjobs.setdefault(target.handle.job_id, set()).update(target.indices or ())
    calls = [*b.batches([i for i in whole if "[" not in i]), *([i] for i in whole if "[" in i)]
    for array_id, indices in subjobs.items():
        spans = [
            f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}-{run[0] + 1}:2" for run in b.runs(indices)
        ]
        calls += b.batches([IDS.of_task(array_id, span) for span in spans])
    return calls


def _spare_dependants(
    client: PbsClient, targets: Sequence[b.Target], records: dict[str, Record]
) -> dict[str, list[str]]:
    """Keep qdel from taking the targets' dependants along. Returns ours, with all that they wait for."""
    deleted = {target.handle.job_id for target in targets if target.indices is None}
    unstarted = {i for i in deleted if "[" not in i and dependencies.is_waiting(records.get(i, {}))}
    if not unstarted:
        return {}
    # A job's own list of its dependants is cached, and lacks late ones.
    held = client.stat(job_id for job_id in client.select("-s", "H") if job_id not in deleted)
    dependants = {
        i: awaited for i, job in held.items() if unstarted & set(awaited := dependencies.awaited(job))
    }
    for job_id in sorted(unstarted & {i for awaited in dependants.values() for i in awaited}):
        if dependencies.has_prerequisites(records[job_id]):
            client.run(dependencies.withdrawal(job_id))  # Should this fail, qdel still ends it.
    return {
        i: awaited
        for i, awaited in dependants.items()
        if status.tag(held[i]) or dependencies.is_helper(held[i])
    }
