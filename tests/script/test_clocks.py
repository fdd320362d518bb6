"""The script's clocks give way to the scheduler's."""

import os
import shutil
import time
from pathlib import Path

import pytest

from .support import COUNT_TERMS, await_ready, ending, is_stopped, sh, slow, until

# Each command outlasts the point at which a clock of the script's own would have ended or warned it.
LONGER = {
    "slurm-strict": ("slurm", ["--time=10"]),
    "sge": ("sge", ["-l", "h_rt=200"]),
    "pbs": ("pbs", ["-l", "walltime=600"]),
    "lsf": ("lsf", ["-W", "10"]),
}
SAVE = "trap 'echo warned; exit 0' USR1; sleep 600 & echo ready; wait"


@pytest.mark.parametrize("name", ["slurm-strict", "sge", *slow("pbs", "lsf")])
def test_a_native_limit_replaces_the_templates(connect, name):
    native = dict([LONGER[name]])
    job = connect(name).run_job(sh("sleep 6", time_limit="3s", warning_time="1s", native_options=native))
    assert (ending(job), job.last_info.warned) == ("DONE EXITED 0", False)


def test_it_does_also_if_it_equals_the_rounded_one(connect):
    job = connect("slurm-strict").run_job(
        sh("sleep 3", time_limit="1s", native_options={"slurm": ["-t", "1"]})
    )
    assert ending(job) == "DONE EXITED 0"


@pytest.mark.parametrize("fields", [{}, {"nodes": 2, "launch": "per_node"}])
def test_the_warning_follows_a_shorter_native_limit(connect, fields):
    native = {"slurm": ["--time=1"]}
    template = sh(SAVE, time_limit="1h", warning_time="57s", native_options=native, **fields)
    job = connect("slurm-strict").run_job(template)
    assert (ending(job), job.last_info.warned) == ("DONE EXITED 0", True)


@pytest.mark.parametrize("name", ["slurm-strict", *slow("slurm", "lsf")])
def test_a_limit_between_minutes_is_kept_with_one_term(connect, name):
    job = connect(name).run_job(sh(COUNT_TERMS, time_limit="3s"))
    assert ending(job).startswith("FAILED TIME_LIMIT")
    assert job.read_output() == "ready\nTERM\n"
    assert job.last_info.wallclock_time.total_seconds() < 50


def test_a_step_gets_its_term_at_such_a_limit(connect):
    Path("count").write_text(COUNT_TERMS)
    job = connect("slurm-strict").run_job(sh("trap : TERM; srun sh count", time_limit="8s"))
    assert ending(job).startswith("FAILED TIME_LIMIT")
    assert job.read_output() == "ready\nTERM\n"


def test_a_banner_or_an_invalid_time_does_not_bring_the_warning_forward(connect, monkeypatch, tmp_path):
    """squeue prints INVALID for the time used where the node's clock is behind the controller's."""
    session, wrapper = connect("slurm-strict"), tmp_path / "squeue"
    wrapper.write_text(
        f'#!/bin/sh\n[ "$SLURM_JOB_ID" ] || exec {shutil.which("squeue")} "$@"\n'
        f": >{tmp_path}/asked; echo Welcome to the cluster\n"
        f'{shutil.which("squeue")} "$@" | sed "s/[0-9:]*$/INVALID/"\n'
    )
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    job = session.run_job(sh("sleep 5", time_limit="10m", warning_time="1m"))
    assert (ending(job), job.last_info.warned) == ("DONE EXITED 0", False)
    assert (tmp_path / "asked").exists()


def test_an_administrators_extension_holds(cluster, open_session):
    slurm = cluster("slurm-strict")
    job = open_session("slurm").run_job(sh("echo ready; sleep 10", time_limit="8s"))
    await_ready(job)
    slurm.admin(["scontrol", "update", f"JobId={job.job_id}", "TimeLimit=30"])
    assert ending(job) == "DONE EXITED 0"


def outlasts_suspension(session, suspend, resume, **limits):
    """A job that is suspended until its limits have passed on the wall's clock, and ends soon afterwards."""
    job = session.run_job(
        sh("echo $$ >pid; echo ready; until [ -e go ]; do sleep 0.2; done; sleep 1", **limits)
    )
    await_ready(job)
    due = time.monotonic() + 11
    suspend(job)
    until(lambda: is_stopped(Path("pid").read_text().strip()), "the job to stop")
    until(lambda: time.monotonic() > due, "the limit to pass")
    Path("go").touch()
    resume(job)
    return ending(job), job.last_info.warned


@pytest.mark.parametrize("name", ["slurm-strict", *slow("slurm")])
def test_an_administrators_suspension_stops_the_clocks(cluster, open_session, name):
    slurm = cluster(name)
    suspend, resume = (
        lambda job, verb=verb: slurm.admin(["scontrol", verb, job.job_id]) for verb in ("suspend", "resume")
    )
    ended = outlasts_suspension(open_session("slurm"), suspend, resume, time_limit="11s", warning_time="1s")
    assert ended == ("DONE EXITED 0", False)


@pytest.mark.parametrize("name", ["local", *slow("lsf")])
def test_a_suspended_job_is_not_warned_early(connect, name):
    calls = (lambda job: job.suspend(), lambda job: job.resume())
    limits = (
        {"time_limit": "60s", "warning_time": "50s"}
        if name == "local"
        else {"time_limit": "11s", "warning_time": "1s"}
    )
    assert outlasts_suspension(connect(name), *calls, **limits) == ("DONE EXITED 0", False)
