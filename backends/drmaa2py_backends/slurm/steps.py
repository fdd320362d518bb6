"""Steps: starting them with srun, ending them, and listing those of any job."""

import re
from collections.abc import Mapping, Sequence

from drmaa2py.backend import (
    JobState,
    Report,
    StepRequest,
    Target,
    TerminationReason,
    parse_clock,
    parse_count,
    parse_epoch,
    parse_rows,
    parse_size,
    signal_name,
    without,
)
from drmaa2py_backends.slurm import accounting
from drmaa2py_backends.slurm.client import IDS, TOKEN, compress_hosts, settings_in, token_in
from drmaa2py_backends.slurm.cluster import Cluster
from drmaa2py_backends.slurm.status import machines_of

_FIELDS = ("StepID", "UserName", "Partition", "Nodes", "NumCPUs", "StartTime", "TimeUsed", "StepName")

# srun names the step only when verbose, so each copy says it.
_PRELUDE = f'echo "drmaa2py step $SLURM_JOB_ID.$SLURM_STEP_ID"; unset {TOKEN}; set -- "$SLURMD_NODENAME"\n'
_STEP_ID = r"(?m)^drmaa2py step ([0-9]+\.[0-9]+)\n"
# 26.05 gives a cause for a plain signal too, and has a message of its own for srun's ending of the other copies.
_KILLED = r"\*\*\* STEP \S+ ON \S+ CANCELLED AT \S+ (?!DUE TO TASK FAILURE)(?:DUE TO ([A-Z ]*[A-Z]))?"
_CAUSES = {
    "TIME LIMIT": TerminationReason.TIME_LIMIT,
    "NODE FAILURE": TerminationReason.NODE_FAILURE,
    "PREEMPTION": TerminationReason.PREEMPTED,
}
_CLEAN_PATH = "/usr/local/bin:/usr/bin:/bin"


def _inside(job_id: str, machines: Sequence[str]) -> list[str]:
    count = len(machines)
    where = [f"--nodes={count}", f"--ntasks={count}", f"--nodelist={compress_hosts(machines)}"]
    return ["srun", f"--jobid={job_id}", *where]


def command(request: StepRequest, *, fills_cores: bool) -> list[str]:
    prelude = f"export SLURM_CPUS_PER_TASK={request.slots}; {_PRELUDE}"
    return [
        *_inside(request.job.job_id, request.machines),
        f"--job-name={request.name}",
        *_cpus(request, fills_cores),
        # By default a step takes all of the job's memory and GPUs, and so keeps the next one waiting.
        f"--mem={request.memory // 1024 or 1}M" if request.memory else "--mem=0",
        f"--gres=gpu:{request.gpus}" if request.gpus else "--gres=none",
        "--kill-on-bad-exit=1",
        "--wait=0",
        "--input=none",
        "--chdir=/",
        f"--export={_clean_variables(request) if request.is_clean else 'ALL'}",
        *(request.shell, "-c", prelude + request.script),
    ]


def _clean_variables(request: StepRequest) -> str:
    """srun takes the value of a bare name from its own environment."""
    return ",".join([*request.environment, *[f"PATH={_CLEAN_PATH}"] * ("PATH" not in request.environment)])


def _cpus(request: StepRequest, fills_cores: bool) -> list[str]:
    """Slurm gives a step whole cores, so with hyperthreads two steps of one slot would take four.

    Such a step therefore shares all the job's CPUs, and only the library counts its slots. One with GPUs cannot,
    as it would share those too; on 22.05 it can still share one core.
    """
    if not (fills_cores or request.gpus):
        return ["--overlap", "--whole", "--cpu-bind=none"]
    shares_core = request.slots == 1 and not fills_cores
    return [f"--cpus-per-task={request.slots}", "--exact", *(["--overcommit"] if shares_core else [])]


def terminal_command(job_id: str, machine: str, argv: Sequence[str]) -> list[str]:
    return [*_inside(job_id, [machine]), "--overlap", "--mem=0", "--export=ALL", "--pty", "--", *argv]


def variables(inherited: Mapping[str, str]) -> dict[str, str]:
    """srun takes its options from SLURM_ variables too, and some would relabel or redirect its output."""
    return without(dict(inherited), (), "SLURM_", "SRUN_") | settings_in(inherited)


class Srun:
    """A step, by the srun that lasts as long as it does."""

    def __init__(self, cluster: Cluster, request: StepRequest) -> None:
        self._client, self._notes = cluster.client, request.notes
        self._job_id, self._terminated, self._signal_is_due = request.job.job_id, False, False
        self._step_id: str | None = None
        host, layout = cluster.client.host, cluster.layout()
        fills_cores = all(layout.fills_cores(name, request.slots) for name in request.machines)
        argv = cluster.client.aimed(command(request, fills_cores=fills_cores))
        callers = host.environment()
        inherited = variables({**(callers if request.is_clean else {}), **request.environment}) | token_in(
            callers
        )
        self._process = host.start(argv, environment=inherited, output=self._notes)

    def poll(self) -> Report | None:
        if (status := self._process.poll()) is None:
            self._send_signal()
            return None if self._has_begun() else Report(job_id=self._job_id, state=JobState.QUEUED)
        return parse_end(self._job_id, status, self._said(), terminated=self._terminated)

    def terminate(self, *, force: bool) -> None:
        """srun answers a SIGTERM by killing its step outright, which leaves no time to clean up."""
        self._terminated, self._signal_is_due = True, not force
        if force:
            self._process.terminate()
        self._send_signal()

    def _send_signal(self) -> None:
        """Once the step's id is known, which may be after its command has begun."""
        if self._signal_is_due and self._has_begun():
            self._signal_is_due = False
            # scancel goes over the jobs twice, and signals a step in both passes while a later job waits. So it
            # is made to ask, and allowed once. It never stops asking if its input runs out.
            argv = ["scancel", "--interactive", "--signal=TERM", f"{self._step_id}"]
            self._client.run(argv, stdin="y\n" + "n\n" * 8)

    def _has_begun(self) -> bool:
        if not self._step_id and (step := re.search(_STEP_ID, self._said())):
            self._step_id = step[1]
        return bool(self._step_id)

    def _said(self) -> str:
        return (self._client.host.read([self._notes])[0] or b"").decode(errors="replace")


def parse_end(job_id: str, status: int, said: str, *, terminated: bool) -> Report:
    """From srun's exit status and its output."""
    words = " ".join(re.sub(_STEP_ID, "", said).split())[:1000] or None
    report = Report(job_id=job_id, state=JobState.FAILED, reason=TerminationReason.EXITED, annotation=words)
    before_failure = said.partition("Terminating StepId")[0]  # srun's words as it ends the other copies
    killed = re.search(_KILLED, said)
    cause = _CAUSES.get(killed[1]) if killed else None
    if terminated or cause:
        report.reason = cause or TerminationReason.CANCELLED
    elif "Out Of Memory" in said or "oom-kill" in said or "oom_kill" in said:
        report.reason = TerminationReason.MEMORY_LIMIT
    elif "Job step aborted" in before_failure or re.search(_KILLED, before_failure):
        report.reason = TerminationReason.CANCELLED
    elif status == 0:
        report.state, report.exit_status = JobState.DONE, 0
    elif not re.search(_STEP_ID, said):
        report.reason = TerminationReason.START_FAILURE
    elif status < 0 or status == 137:
        report.reason, report.signal = TerminationReason.SIGNALED, signal_name(-status if status < 0 else 9)
    else:
        report.exit_status = status
    return report


def listing(cluster: Cluster, target: Target) -> list[Report]:
    """The steps of one job or task. Those that Slurm adds itself have no number, and are left out."""
    [job_id], name = IDS.spell([target], ranges=False), target.handle.cluster
    live = cluster.client.squeue(["--steps", f"--jobs={job_id}"], _FIELDS, "Invalid job id")
    ended = cluster.client.sacct([job_id], accounting.FIELDS) if cluster.config.has_accounting else []

    def is_step(row: Sequence[str]) -> bool:
        job, _, number = row[0].partition(".")
        return job == job_id and number.isdecimal()

    found = parse_rows(filter(is_step, live), lambda row: _live_row(row, name))
    found += parse_rows(filter(is_step, ended), lambda row: _history_row(row, name))
    by_id = {report.job_id: report for report in found}
    return sorted(by_id.values(), key=lambda report: int(report.job_id.rpartition(".")[2]))


def _live_row(row: Sequence[str], cluster: str) -> Report:
    step, owner, queue, nodes, cpus, start, used, name = row
    return Report(
        job_id=step,
        cluster=cluster,
        state=JobState.RUNNING,
        sub_state="RUNNING",
        name=name,
        owner=owner,
        queue=queue,
        slots=parse_count(cpus),
        machines=machines_of(nodes, parse_count(cpus)),
        started=parse_epoch(start),
        wallclock_time=parse_clock(used),
    )


def _history_row(row: Sequence[str], cluster: str) -> Report | None:
    """An ended step's row reads like a job's."""
    fields = dict(zip(accounting.FIELDS, row, strict=True))
    reports = accounting.parse_jobs([[row[0].partition(".")[0], *row[1:]]], cluster)
    if not reports:
        return None
    return reports[0]._replace(
        job_id=row[0],
        indices=(),
        name=fields["JobName"],
        owner=fields["User"] or None,
        queue=fields["Partition"] or None,
        max_memory=parse_size(fields["MaxRSS"], "B") or None,
    )
