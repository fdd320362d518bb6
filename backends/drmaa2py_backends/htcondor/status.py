"""From the job ads of condor_q and condor_history to reports."""

import itertools
import re
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

import drmaa2py.backend as b
from drmaa2py.backend import TerminationReason as Reason
from drmaa2py_backends.htcondor.client import IDS, TAG, Ad, HTCondorClient, one_of

IDLE, RUNNING, REMOVED, COMPLETED, HELD = 1, 2, 3, 4, 5
STATES = {
    IDLE: (b.JobState.QUEUED, "Idle"),
    RUNNING: (b.JobState.RUNNING, "Running"),
    REMOVED: (None, "Removed"),  # Its processes may live until it has left the queue.
    COMPLETED: (None, "Completed"),
    HELD: (b.JobState.QUEUED_HELD, "Held"),
    6: (b.JobState.RUNNING, "Transferring output"),
    7: (b.JobState.SUSPENDED, "Suspended"),
}
TO_REMOVE = "To be removed"
"""The sub-state of a job of ours whose run is over, though HTCondor would keep it for ever."""

# Our own attributes of a job.
USER = "Drmaa2pyUser"
"""The login name that submitted it. A site may map that to another Owner."""
TIME_LIMIT = "Drmaa2pyTimeLimit"
START_COUNTER = "Drmaa2pyStartCounter"
"""In a job that may start only once, the name of the attribute that counts its starts."""
WITHHELD = "Drmaa2pyWithheld"
"""It keeps a dependant from starting, even if someone releases all their jobs."""
TASK_COUNT = "Drmaa2pyTaskCount"
"""Of a throttled array, which lacks TotalSubmitProcs until it has made a task."""
CANCELLED_TASKS = "Drmaa2pyCancelledTasks"
"""In a throttled array, an `x` at the place of each task that was cancelled before HTCondor had made it."""

INPUT_FAILED, OUT_OF_RESOURCES = 13, 34
PERMIT = "[.]permit"
OWN_HOLDS = {
    # Its program, its streams, its directory, its log, its inputs, its image.
    **dict.fromkeys((6, 7, 8, 9, 10, 14, 22, INPUT_FAILED, 32, 35, 44), Reason.START_FAILURE),
    **dict.fromkeys((12, 33), Reason.EXITED),  # Its outputs could not be sent back.
    OUT_OF_RESOURCES: Reason.MEMORY_LIMIT,
    **dict.fromkeys((46, 47), Reason.TIME_LIMIT),
}
_POLICY_HOLDS = (3, 21, 26)  # of the job, of the machine, of the site
_EXCESS = r"exceed|\bover\b|more than|too (much|long)|limit|usage|ResidentSetSize|failed to complete in"
_LIMITS = {
    r"memory|ResidentSetSize": Reason.MEMORY_LIMIT,
    r"disk": Reason.DISK_LIMIT,
    r"(wall|run|cpu)[ _-]?(clock)? ?time|time limit|duration|complete in": Reason.TIME_LIMIT,
}
ATTRIBUTES = (
    *("ClusterId", "ProcId", "TotalSubmitProcs", "JobMaterializeNextProcId", "JobMaterializePaused"),
    *("JobStatus", "LastJobStatus", "HoldReason", "HoldReasonCode", "LastHoldReason", "LastHoldReasonCode"),
    *("RemoveReason", "ExitCode", "ExitBySignal", "ExitSignal", "LastVacateTime", "NumHoldsByReason"),
    *("NumJobStarts", "NumShadowStarts", "JobBatchName", "Cmd", "Owner", "GlobalJobId", "RemoteHost"),
    *("LastRemoteHost", "QDate", "JobCurrentStartDate", "EnteredCurrentStatus"),
    *("RequestCpus", "CpusProvisioned", "RequestMemory", "MemoryProvisioned", "AllowedExecuteDuration"),
    *("RemoteWallClockTime", "RemoteUserCpu", "RemoteSysCpu", "ResidentSetSize_RAW"),
    *(TAG, TIME_LIMIT, START_COUNTER, TASK_COUNT, CANCELLED_TASKS),
)
QUEUE = ("condor_q", "-allusers")
FACTORIES = (*QUEUE, "-factory")
"""Lists one ad for each throttled array. HTCondor makes its tasks only as their turn comes."""

Cause = tuple[Reason, str]


def query(client: HTCondorClient, handles: Sequence[b.Handle]) -> list[b.Report]:
    """All that we submitted for this user, and the jobs of others that are asked for."""
    others = [int(IDS.checked(handle.job_id)) for handle in handles if not handle.tag]
    constraint = f"{one_of(USER, [client.host.user])} || {one_of('ClusterId', others)}"
    ads = client.ads(QUEUE, constraint, ATTRIBUTES)
    awaited = {handle.job_id for handle in handles if handle.indices or not handle.tag}
    if awaited - {str(ad.get("ClusterId")) for ad in ads}:
        return listing(client, constraint)
    return reports(ads)


def listing(client: HTCondorClient, constraint: str) -> list[b.Report]:
    """In this order, a task that is made between the two commands is in both answers."""
    factories = client.ads(FACTORIES, constraint, ATTRIBUTES)
    return reports([*factories, *client.ads(QUEUE, constraint, ATTRIBUTES)])


def reports(ads: Sequence[Ad]) -> list[b.Report]:
    throttled: dict[int, Ad] = {}
    for ad in ads:
        if "JobMaterializeNextProcId" in ad or "ProcId" not in ad:
            throttled.setdefault(ad["ClusterId"], ad)
    made = b.parse_rows((ad for ad in ads if "ProcId" in ad), live_report)
    return [*itertools.chain(*b.parse_rows(throttled.values(), lambda ad: list(_unmade(ad)))), *made]


def history(client: HTCondorClient, targets: Sequence[b.Target]) -> list[b.Report]:
    """The file is read backwards, and only until every job is found."""
    tasks = {target.handle.job_id: set[int]() for target in targets}
    for target in targets:
        tasks[target.handle.job_id].update(target.indices or target.handle.indices or [0])
    ids = [IDS.of_task(IDS.checked(job_id), n) for job_id, numbers in tasks.items() for n in sorted(numbers)]
    ads = [
        ad
        for some in b.batches(ids, 5000)
        for ad in _past(client, one_of('strcat(ClusterId, ".", ProcId)', some), len(some))
    ]
    for ad in ads:
        tasks.get(str(ad["ClusterId"]), set()).discard(ad["ProcId"])
    return [*_never_made(client, tasks), *b.parse_rows(reversed(ads), final_report)]


def _past(client: HTCondorClient, constraint: str, count: int) -> list[Ad]:
    return client.ads(["condor_history", "-match", str(count)], constraint, ATTRIBUTES)


def _never_made(client: HTCondorClient, missing: dict[str, set[int]]) -> Iterator[b.Report]:
    """To remove a throttled array leaves no trace of the tasks that were yet to be made."""
    arrays = {int(job_id) for job_id, numbers in missing.items() if numbers - {0}}
    cut_short = f"JobStatus == {REMOVED} && JobMaterializeNextProcId < TotalSubmitProcs"
    while arrays and (ads := _past(client, f"{one_of('ClusterId', arrays)} && {cut_short}", len(arrays))):
        latest = {ad["ClusterId"]: ad for ad in reversed(ads) if ad["ClusterId"] in arrays}
        arrays = arrays - latest.keys() if latest else set()
        for cluster, ad in latest.items():
            if unmade := b.runs(missing[str(cluster)].intersection(unmade_tasks(ad))):
                yield _cancelled(ad, unmade)._replace(only_if_unstarted=True)


def task_count(ad: Ad) -> int:
    return int(ad.get(TASK_COUNT) or ad.get("TotalSubmitProcs", 0))


def unmade_tasks(ad: Ad) -> range:
    return range(ad.get("JobMaterializeNextProcId", 0), task_count(ad))


def is_cancelled(ad: Ad, task: int) -> bool:
    return bool(ad.get(CANCELLED_TASKS, "")[task : task + 1] == "x")


def _unmade(ad: Ad) -> Iterator[b.Report]:
    if cancelled := b.runs(task for task in unmade_tasks(ad) if is_cancelled(ad, task)):
        yield _cancelled(ad, cancelled)
    if waiting := b.runs(task for task in unmade_tasks(ad) if not is_cancelled(ad, task)):
        state = b.JobState.QUEUED_HELD if ad.get("JobMaterializePaused") == 1 else b.JobState.QUEUED
        yield _submitted(ad)._replace(indices=waiting, state=state, sub_state="Not materialized")


def _cancelled(ad: Ad, tasks: Sequence[range]) -> b.Report:
    return _submitted(ad)._replace(indices=tasks, state=b.JobState.FAILED, reason=Reason.CANCELLED)


def _submitted(ad: Ad) -> b.Report:
    """What is the same for all the tasks of an array."""
    limit = ad.get(TIME_LIMIT) or ad.get("AllowedExecuteDuration")
    return b.Report(
        job_id=str(ad["ClusterId"]),
        state=None,
        tag=b.find_tag(ad.get(TAG)),
        name=ad.get("JobBatchName") or ad.get("Cmd", "").rpartition("/")[2] or None,
        owner=ad.get("Owner"),
        submission_machine=ad.get("GlobalJobId", "").partition("#")[0].rpartition("@")[2] or None,
        submitted=_time(ad, "QDate"),
        time_limit=timedelta(seconds=limit) if limit else None,
    )


def _described(ad: Ad) -> b.Report:
    """All but the state. The figures of a running job may be some minutes old."""
    report, task = _submitted(ad), ad["ProcId"]
    report.indices = [range(task, task + 1)] if task or task_count(ad) > 1 else ()
    report.sub_state = STATES.get(ad["JobStatus"], (None, None))[1]
    report.slots = int(ad.get("CpusProvisioned") or ad.get("RequestCpus") or 1)
    report.memory = int(ad.get("MemoryProvisioned") or ad.get("RequestMemory") or 0) * 1024 or None
    if ad["JobStatus"] not in (IDLE, HELD) and (host := ad.get("RemoteHost") or ad.get("LastRemoteHost")):
        report.machines = [b.SlotInfo(machine_name=host.rpartition("@")[2], slots=report.slots)]
        report.started = _time(ad, "JobCurrentStartDate")
        report.cpu_time = timedelta(seconds=ad.get("RemoteUserCpu", 0) + ad.get("RemoteSysCpu", 0)) or None
        report.max_memory = ad.get("ResidentSetSize_RAW") or None
    return report


def _time(ad: Ad, name: str) -> datetime | None:
    return b.parse_epoch(str(ad.get(name)))


def live_report(ad: Ad) -> b.Report:
    status = ad["JobStatus"]
    if status == COMPLETED:
        return final_report(ad)
    report, words = _described(ad), ad.get("HoldReason", "")
    if cause := _why_over(ad, status, ad.get("HoldReasonCode"), words):
        return report._replace(sub_state=TO_REMOVE, annotation=cause[1])
    if status == HELD and _awaits_permit(ad.get("HoldReasonCode"), words):
        return report._replace(
            state=b.JobState.QUEUED, annotation="it waits for its submission to be confirmed"
        )
    # Codes 1 and 15 are holds that a person asked for.
    is_blocked = status == HELD and ad.get("HoldReasonCode") not in (1, 15)
    state = STATES.get(status, (None, None))[0]
    return report._replace(state=state, annotation=words or ad.get("RemoveReason"), blocked=is_blocked)


def final_report(ad: Ad) -> b.Report:
    report = _described(ad)._replace(state=b.JobState.FAILED, finished=_time(ad, "EnteredCurrentStatus"))
    report.wallclock_time = timedelta(seconds=ad.get("RemoteWallClockTime", 0)) or None
    if ad["JobStatus"] != COMPLETED:
        return _removed(ad, report)
    if ad.get("ExitBySignal"):
        return report._replace(reason=Reason.SIGNALED, signal=b.signal_name(ad["ExitSignal"]))
    if ad["ExitCode"]:
        return report._replace(reason=Reason.EXITED, exit_status=ad["ExitCode"])
    return report._replace(state=b.JobState.DONE, exit_status=0)


def _removed(ad: Ad, report: b.Report) -> b.Report:
    before, words = ad.get("LastJobStatus"), ad.get("RemoveReason", "")
    if cause := _why_over(ad, before, ad.get("LastHoldReasonCode"), ad.get("LastHoldReason", "")):
        return report._replace(reason=cause[0], annotation=cause[1])
    if before in (IDLE, HELD):
        return report._replace(reason=Reason.CANCELLED, annotation=words, started=None, ended_waiting=True)
    by_policy = None if "(by user" in words else _limit_named(words)
    return report._replace(reason=by_policy or Reason.CANCELLED, annotation=words)


def _why_over(ad: Ad, status: int | None, code: int | None, words: str) -> Cause | None:
    """For a job of ours that is, or was when it was removed, in this status, with this hold."""
    if TAG not in ad:
        return None
    if status == HELD:
        reason = _reason_of_hold(code, words) if ad.get("NumShadowStarts") else None
        return reason and (reason, words)
    if status != IDLE:
        return None
    if is_cancelled(ad, ad["ProcId"]):
        return Reason.CANCELLED, "it was cancelled"
    if ad.get(ad.get(START_COUNTER, ""), 0) <= ad.get("TransferInputError", 0):  # of NumHoldsByReason
        return None
    last_hold = ad.get("LastHoldReason", "")
    limit = _reason_of_hold(ad.get("LastHoldReasonCode"), last_hold)
    if limit and limit in _LIMITS.values():
        return limit, last_hold  # Someone has released it.
    if ad.get("LastVacateTime"):
        return Reason.PREEMPTED, "HTCondor evicted the job, and it is not rerunnable"
    return Reason.NODE_FAILURE, "HTCondor lost touch with the job, which may have begun and is not rerunnable"


def _reason_of_hold(code: int | None, words: str) -> Reason | None:
    if code in _POLICY_HOLDS:
        return _limit_named(words)
    if code == OUT_OF_RESOURCES:
        return _limit_named(words) or OWN_HOLDS[code]
    return None if _awaits_permit(code, words) else OWN_HOLDS.get(code or 0)


def _awaits_permit(code: int | None, words: str) -> bool:
    return code == INPUT_FAILED and bool(re.search(PERMIT, words))


def _limit_named(words: str) -> Reason | None:
    """Sites enforce limits by expressions of their own, whose words are all that tells which."""
    named = {reason for pattern, reason in _LIMITS.items() if re.search(pattern, words, re.IGNORECASE)}
    return named.pop() if len(named) == 1 and re.search(_EXCESS, words, re.IGNORECASE) else None
