"""A cancelled command gets exactly one TERM, and its script goes on to the end."""

from pathlib import Path

import pytest

from drmaa2py import JobState, TerminationReason

from .support import (
    COUNT_TERMS,
    PATIENCE,
    await_ready,
    is_stopped,
    needs_cgroups,
    path_without_bash,
    sh,
    until,
)

# With so long a wait before KILL, a script that hangs cannot pass for one that was merely late.
SETTINGS = {"KillWait": 600, "MaxArraySize": 100, "MinJobAge": 300}
TRACKING = {
    "linuxproc": ("slurm-bare", {}),
    "cgroup": ("slurm-bare-strict", {}),
    "cgroup-24.11": ("slurm-current-strict", {}),
    "children-24.11": ("slurm-current-strict", {"cgroup_settings": {"SignalChildrenProcesses": "yes"}}),
}


def cancel_some(session, shell, count, suspended):
    name = "$DRMAA2PY_JOB_ID"
    template = sh(f"echo $$ $PPID >{name}.pid{COUNT_TERMS}: >{name}.end")
    array = session.run_bulk_jobs(template, 1, count)
    await_ready(*array.jobs)
    pids = [Path(f"{job.job_id}.pid").read_text().split() for job in array.jobs]
    assert (Path(f"/proc/{pids[0][1]}/exe").resolve().name == "bash") == (shell == "bash")
    if suspended:
        array.suspend()
        until(lambda: all(is_stopped(pid) for pid, _ in pids), "the commands to stop")
    array.terminate()
    session.wait_all_terminated(array.jobs, PATIENCE)
    assert [job.read_output() for job in array.jobs] == ["ready\nTERM\n"] * count
    ends = {(i.job_state, i.termination_reason, i.exit_status) for i in (j.last_info for j in array.jobs)}
    assert ends == {(JobState.FAILED, TerminationReason.CANCELLED, 0)}, "the script must record the status"


@pytest.mark.parametrize(
    ("tracking", "rounds", "count"),
    [
        *((name, 1, 4) for name in ("linuxproc", "cgroup")),
        *(pytest.param(name, 5, 24, marks=pytest.mark.slow) for name in ("linuxproc", "cgroup")),
        *(pytest.param(name, 1, 24, marks=pytest.mark.slow) for name in ("cgroup-24.11", "children-24.11")),
    ],
)
def test_each_cancel_gives_one_term(
    private_cluster, open_session, monkeypatch, tmp_path, tracking, rounds, count
):
    flavour, options = TRACKING[tracking]
    cluster = private_cluster(flavour, settings=SETTINGS, **options)
    if tracking != "linuxproc":
        needs_cgroups(cluster)
    for shell in ("bash", "sh"):
        if shell == "sh":
            monkeypatch.setenv("PATH", path_without_bash(tmp_path / "bin"))
        session = open_session("slurm")
        for suspended in [False, True] * rounds:
            cancel_some(session, shell, count, suspended)
