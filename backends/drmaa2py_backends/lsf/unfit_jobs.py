"""Pending jobs that no machine of their queue can ever hold, and whose reasons are those of any wait for room."""

import math
import re
from collections.abc import Sequence
from datetime import datetime, timedelta

import drmaa2py.backend as b
from drmaa2py_backends.lsf import accounting, cluster
from drmaa2py_backends.lsf.client import IDS, LsfClient, read_table

_LACKS_ROOM = "(?i)requirement|not enough|suitable hosts"
_AMOUNT = r"\b(mem|swp|tmp) *(?:>=?|=(?!=)) *(\d+(?:\.\d+)?)((?:[KMGT]B?)?)\b"
_UNFIT = "; the machines of its queue could not hold it even when they are empty"
_LIFETIME = 300
_LONG_WAIT = timedelta(hours=1)


class UnfitJobs:
    """Asks once what each job that lacks room has requested, and compares that with the machines' whole sizes."""

    def __init__(self, client: LsfClient) -> None:
        self._client = client
        self._requests: dict[str, str] = {}
        self._machines = b.Cache(self._list_machines, _LIFETIME)
        self._selected = b.Cache(self._select, _LIFETIME)

    def explain(self, reports: Sequence[b.Report], facts: cluster.Facts) -> list[b.Report]:
        """A blocked report on each such job."""
        waiting = list(filter(_lacks_room, reports))
        if waiting:
            known = self._requests
            self._requests = {r.job_id: known[r.job_id] for r in reports if r.job_id in known}
            self._read_requests([report for report in waiting if report.job_id not in known])
        alike = {(r.queue, r.slots, self._requests.get(r.job_id)) for r in waiting}
        unfit = {each for each in alike if self._is_unfit(*each, facts)}
        return [
            report._replace(blocked=True, annotation=_reason(report) + _UNFIT)
            for report in waiting
            if (report.queue, report.slots, self._requests.get(report.job_id)) in unfit
        ]

    def _read_requests(self, reports: Sequence[b.Report]) -> None:
        """One task stands for its array."""
        ids = {r.job_id: IDS.of_task(r.job_id, r.indices[0][0]) if r.indices else r.job_id for r in reports}
        for some in b.batches(list(ids.values())):
            self._requests |= accounting.requests(self._client.ask(["bjobs", "-l", *some]).stdout)

    def _is_unfit(
        self, queue: str | None, slots: int | None, request: str | None, facts: cluster.Facts
    ) -> bool:
        """What cannot be judged, such as a compound or alternative requirement, counts in the job's favour."""
        if request is None or "{" in request or not (machines := self._machines(queue)):
            return False
        if selection := _lasting_selection(request, facts):
            if (names := self._selected(selection)) is None:
                return False
            machines = [machine for machine in machines if machine.name in names]
        return not _have_slots(machines, slots or 1, request)

    def _list_machines(self, queue: str | None) -> list[b.MachineInfo]:
        try:
            return cluster.machines_for(self._client, queue)
        except b.Drmaa2Exception:  # A site may hide them.
            return []

    def _select(self, selection: str) -> set[str] | None:
        result = self._client.ask(["bhosts", "-w", *["-X"] * self._client.dialect.is_ibm, "-R", selection])
        if "Not enough host(s) currently eligible" in result.stderr:
            return set()
        rows = None if result.status else read_table(result.stdout, "HOST_NAME")
        return None if rows is None else {row.get("HOST_NAME", "") for row in rows}


def note_long_wait(report: b.Report, now: datetime) -> b.Report:
    """For a lack that the machines' sizes do not show, such as of a licence or a type of GPU."""
    is_long = report.submitted and now - report.submitted > _LONG_WAIT and _lacks_room(report)
    return report._replace(blocked=True, annotation=_reason(report)) if is_long else report


def _lacks_room(report: b.Report) -> bool:
    is_pending = report.state in (b.JobState.QUEUED, b.JobState.REQUEUED)
    return is_pending and bool(re.search(_LACKS_ROOM, report.annotation or ""))


def _reason(report: b.Report) -> str:
    """LSF's words, less its counts of hosts, with which each poll might bring a new warning."""
    return re.sub(r": \d+ hosts?", "", report.annotation or "").removesuffix(_UNFIT)


def _lasting_selection(request: str, facts: cluster.Facts) -> str:
    """What the job selects and reserves, in terms of a machine's total memory and disk, not of what is free."""
    # volclava's bhosts counts in MB, whatever the unit of a job's requirement.
    scale = 1 if facts.dialect.is_ibm else facts.usage_unit / 1024

    def total(amount: re.Match[str]) -> str:
        return f"max{amount[1]}>={math.floor(float(amount[2]) * (1 if amount[3] else scale))}{amount[3]}"

    terms = [re.sub(_AMOUNT, total, text) for text in re.findall(r"select *\[([^\]]+)]", request)]
    for text in re.findall(r"rusage *\[([^\]|]+)]", request):
        terms += map(total, re.finditer(_AMOUNT, text))
    return f"select[{' && '.join(f'({term})' for term in terms)}]" if terms else ""


def _have_slots(machines: Sequence[b.MachineInfo], slots: int, request: str) -> bool:
    sizes = [machine.total_slots or slots for machine in machines]
    if re.search(r"span *\[ *hosts *= *1\b", request):
        return any(size >= slots for size in sizes)
    if tile := re.search(r"span *\[ *ptile *= *([1-9]\d*) *]", request):
        sizes = [min(size, int(tile[1])) for size in sizes]
    return sum(sizes) >= slots
