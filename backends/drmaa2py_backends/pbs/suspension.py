"""Suspending jobs, also for ordinary users, to whom PBS denies `qsig -s suspend`.

They may send SIGSTOP, but the state then stays R. So the stop is noted where every process sees it at no
cost, in the job's name: `align+stopped.1798189865`, or for subjobs `align+stopped.1798189865.1-5_8` in the
array's. The number is the latest start among the stopped jobs, which tells them from a later rerun.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import drmaa2py.backend as b
from drmaa2py_backends.pbs.client import GONE, IDS, WRONG_STATE, PbsClient, Record

SUSPEND, RESUME = ["qsig", "-s", "suspend"], ["qsig", "-s", "resume"]
IDS_PER_CALL = 100
"""For the commands that connect anew for each id: qsig, qhold and qrls."""

_STOP, _CONTINUE = ["qsig", "-s", "SIGSTOP"], ["qsig", "-s", "SIGCONT"]
_RUN = r"[0-9]{1,10}(?:-[0-9]{1,10})?"
_MARK = rf"\+stopped\.([0-9]{{1,12}})(?:\.({_RUN}(?:_{_RUN})*))?$"
_LONGEST_NAME = 230


def unmarked(name: str) -> str:
    return re.sub(_MARK, "", name) if "+" in name else name


def is_stopped(job: Record, holder: Record) -> bool:
    """`holder` is the job itself, or a subjob's array."""
    mark = re.search(_MARK, holder.get("Job_Name", ""))
    if not mark or job.get("job_state") != "R" or _start(job) > int(mark[1]):
        return False
    if "terminated by" in job.get("comment", ""):
        return False
    if (index := _index(job)) is None:
        return mark[2] is None
    return mark[2] is not None and any(index in run for run in b.parse_ranges(mark[2].replace("_", ",")))


class _Group(NamedTuple):
    """A plain job or an array."""

    holder: Record
    meant: list[Record]
    """Its started jobs among the targets."""
    stopped: list[Record]
    """All of its jobs that are marked as stopped."""


def suspend(client: PbsClient, targets: Sequence[b.Target], records: dict[str, Record]) -> None:
    """`records` are those of the targets and their subjobs."""
    groups = _groups(targets, records)
    meant = [job for group in groups for job in group.meant]
    if client.host.user in client.server.operators:
        _signal(client, SUSPEND, meant)
        return
    if wide := [job for job in meant if len(set(re.findall(r"([^+/]+)/", job.get("exec_host", "")))) > 1]:
        raise b.UnsupportedOperationException(
            f"only an operator can suspend {wide[0]['id']}: a user's signal reaches just the first of its machines"
        )
    for group in groups:
        # The mark comes first, since a resume repairs a job that is marked but runs, and not the reverse.
        others = [job for job in group.stopped if job not in group.meant]
        _mark(client, group.holder, [*others, *group.meant])
        try:
            _signal(client, _STOP, group.meant, *GONE)
        except b.InvalidStateException:
            _continue(client, group.holder, group.meant, others)
            raise


def resume(client: PbsClient, targets: Sequence[b.Target], records: dict[str, Record]) -> None:
    for group in _groups(targets, records):
        if stopped := [job for job in group.meant if job in group.stopped]:
            _continue(client, group.holder, stopped, [job for job in group.stopped if job not in stopped])
        _signal(client, RESUME, [job for job in group.meant if job["job_state"] != "R"])


def wake(client: PbsClient, targets: Sequence[b.Target], holders: dict[str, Record]) -> None:
    """Before `qdel`: a stopped job would sit out the queue's kill delay, and get no chance to clean up."""
    marked = [t for t in targets if re.search(_MARK, holders.get(t.handle.job_id, {}).get("Job_Name", ""))]
    groups = _groups(marked, client.stat((target.handle.job_id for target in marked), subjobs=True))
    stopped = [job for group in groups for job in group.meant if job in group.stopped]
    _signal(client, _CONTINUE, stopped, *GONE, WRONG_STATE)


def _groups(targets: Sequence[b.Target], records: dict[str, Record]) -> list[_Group]:
    started: dict[str, list[Record]] = {}
    for job_id, record in records.items():
        if record.get("job_state") in ("R", "S", "U") and (own := IDS.parse(job_id)):
            started.setdefault(own.handle.job_id, []).append(record)
    groups = []
    for target in targets:
        if holder := records.get(target.handle.job_id):
            jobs, named = started.get(holder["id"], []), set(IDS.spell([target], ranges=False))
            meant = [job for job in jobs if target.indices is None or job["id"] in named]
            groups.append(_Group(holder, meant, [job for job in jobs if is_stopped(job, holder)]))
    return groups


def _signal(client: PbsClient, argv: Sequence[str], jobs: Sequence[Record], *harmless: str) -> None:
    client.change_each(argv, [job["id"] for job in jobs], *harmless, size=IDS_PER_CALL)


def _continue(client: PbsClient, holder: Record, jobs: Sequence[Record], others: Sequence[Record]) -> None:
    _signal(client, _CONTINUE, jobs, *GONE, WRONG_STATE)
    _mark(client, holder, others)


def _mark(client: PbsClient, holder: Record, stopped: Sequence[Record]) -> None:
    client.change(["qalter", "-N", _name_for(holder, stopped), holder["id"]], *GONE)


def _name_for(holder: Record, stopped: Collection[Record]) -> str:
    """The name that marks exactly these jobs."""
    name = unmarked(holder.get("Job_Name", "STDIN"))
    if not stopped:
        return name
    name += f"+stopped.{max(map(_start, stopped))}{_listed(map(_index, stopped))}"
    if len(name) > _LONGEST_NAME:
        raise b.UnsupportedOperationException(f"cannot suspend so many scattered jobs of {holder['id']}")
    return name


def _listed(indices: Iterable[int | None]) -> str:
    text = "_".join(map(b.format_range, b.runs(index for index in indices if index is not None)))
    return text and f".{text}"


def _start(job: Record) -> int:
    started = b.parse_ctime(job.get("stime"))
    return int(started.timestamp()) if started else 0


def _index(job: Record) -> int | None:
    match = re.search(r"\[([0-9]{1,10})\]", job["id"])
    return int(match[1]) if match else None
