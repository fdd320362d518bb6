"""Asking sacct about jobs that have ended, and reading its rows."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import drmaa2py.backend as b
from drmaa2py_backends.slurm.client import IDS, SlurmClient, split_id
from drmaa2py_backends.slurm.status import (
    ENDED_STATES,
    NO_VALUE,
    add_outcome,
    machines_of,
    memory_of,
    parse_time_limit,
)

FIELDS = (
    *("JobID", "State", "Reason", "ExitCode", "User", "Partition", "NodeList", "AllocCPUS", "Submit"),
    *("Start", "End", "ElapsedRaw", "Timelimit", "TotalCPU", "MaxRSS", "AllocTRES", "JobName", "SubmitLine"),
)
_FEW_TASKS = 100


def history(client: SlurmClient, targets: Sequence[b.Target], cluster: str) -> list[b.Report]:
    """A few tasks of a large array are asked for by their ids, which finds only those that started."""

    def ask(job_ids: Collection[str]) -> list[b.Report]:
        return parse_jobs(client.on(cluster).sacct(job_ids, FIELDS), cluster)

    tasks = set(IDS.spell(filter(_is_few, targets), ranges=False))
    found = ask(tasks | {target.handle.job_id for target in targets if not _is_few(target)})
    seen = {IDS.of_task(r.job_id, r.indices[0].start) for r in found if r.indices}
    missed = {task.partition("_")[0] for task in tasks - seen}
    return [report for report in found if report.job_id not in missed] + ask(missed)


def _is_few(target: b.Target) -> bool:
    return 0 < len(target.indices or ()) <= _FEW_TASKS < len(target.handle.indices or ())


def parse_jobs(rows: Iterable[Sequence[str]], cluster: str) -> list[b.Report]:
    """The ended jobs among rows of `FIELDS`.

    A live row is left out: of a job that the controller has forgotten, it is late or stale for good.
    """
    peaks: dict[str, int] = {}
    ended, lagging = [], set()
    for row in rows:
        job, is_step, _ = row[0].partition(".")
        if is_step:
            peaks[job] = max(peaks.get(job, 0), b.parse_size(row[FIELDS.index("MaxRSS")], "B") or 0)
        elif row[1].partition(" ")[0] in ENDED_STATES:
            ended.append(row)
        elif "[" not in job:
            lagging.add(job.partition("_")[0])
    # The row of unstarted tasks may list one that did start, which only that task's own row corrects.
    ended = [row for row in ended if "[" not in row[0] or row[0].partition("_")[0] not in lagging]
    return b.parse_rows(ended, lambda row: _parse_row(row, peaks, cluster))


def _parse_row(row: Sequence[str], peaks: Mapping[str, int], cluster: str) -> b.Report:
    job, state, reason, code, owner, queue, nodes, cpus, submitted = row[:9]
    start, end, elapsed, limit, cpu_time, _, resources, name, command = row[9:]
    job_id, indices = split_id(job)
    report = b.Report(
        job_id=job_id,
        indices=indices,
        cluster=cluster,
        state=None,
        sub_state=state.partition(" ")[0],
        tag=b.find_tag(command),
        name=name if command else None,  # for some seconds a short job's row is a stub named "allocation"
        owner=owner,
        queue=queue,
        slots=b.parse_count(cpus) or None,
        submitted=b.parse_epoch(submitted),
        time_limit=parse_time_limit(limit),
    )
    if nodes not in NO_VALUE:
        report.machines, report.started = machines_of(nodes, report.slots), b.parse_epoch(start)
        report.wallclock_time, report.cpu_time = b.parse_clock(elapsed), b.parse_clock(cpu_time)
        report.max_memory, report.memory = peaks.get(job) or None, memory_of(resources)
    elif "[" not in job:  # the row of unstarted tasks may be stale
        report.ended_waiting = state.startswith(("CANCELLED", "DEADLINE"))
    add_outcome(report, state.partition(" ")[0], code, reason, b.parse_epoch(end))
    # A person's cancel reads "CANCELLED by 1001", and the reason is the last for which the job waited.
    if state == "CANCELLED" and reason.startswith("Dependency") and not report.machines:
        report.reason = b.TerminationReason.DEPENDENCY
    return report
