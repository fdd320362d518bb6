"""A command sees the variables, the umask and the messages of a plain job."""

import os
import shutil
from pathlib import Path

import pytest

from drmaa2py import PARAMETRIC_INDEX, Retry

from .support import EVERYWHERE, await_ready, ending, run, sh, slow

CLUSTERS = ["slurm-strict", "sge", *slow("pbs", "lsf")]
INDEX = "$SLURM_ARRAY_TASK_ID$SGE_TASK_ID$PBS_ARRAY_INDEX$LSB_JOBINDEX"
EAT_MEMORY = "python3 -c 'import time; kept = b\"x\" * 150_000_000; time.sleep(600)'"


def outputs(jobs):
    assert {ending(job) for job in jobs} == {"DONE EXITED 0"}
    return [job.read_output().strip() for job in jobs]


@pytest.mark.parametrize("name", CLUSTERS)
def test_the_schedulers_index_is_the_users(connect, name):
    session, template = connect(name), sh(f"echo {INDEX}")
    jobs = [*session.run_bulk_jobs(template, 1001, 1002).jobs, *session.run_bulk_jobs(template, 7, 7).jobs]
    assert outputs(jobs) == ["1001", "1002", "7"]


@pytest.mark.parametrize("name", CLUSTERS)
def test_jobs_that_only_travel_as_an_array_see_no_index(connect, name):
    session, template = connect(name), sh(f"echo {INDEX}")
    alone, *together = outputs([session.run_job(template), *session.run_jobs([template, template])])
    assert together == [alone, alone]


def test_slurms_other_array_variables_are_the_users(connect):
    names = " ".join(f"$SLURM_ARRAY_TASK_{name}" for name in ("MIN", "MAX", "STEP", "COUNT"))
    array = connect("slurm-strict").run_bulk_jobs(sh(f"echo {names}"), 2000, 2005, 4)
    assert outputs(array.jobs) == ["2000 2004 4 2"] * 2


@pytest.mark.parametrize("name", EVERYWHERE)
def test_the_callers_umask_holds_and_its_missing_tmpdir_gives_way(connect, monkeypatch, name):
    session = connect(name)
    if name != "local":
        monkeypatch.setenv("TMPDIR", "/proc/only-on-the-login-node")
    before = os.umask(0o027)
    try:
        job = session.run_job(sh('rm "$(mktemp)" && : >result', output_path="out", setup="true"))
    finally:
        os.umask(before)
    assert ending(job) == "DONE EXITED 0"
    assert [Path(file).stat().st_mode & 0o777 for file in ("result", "out")] == [0o640, 0o640]


def test_the_scheduler_is_told_the_nearest_directory_that_exists(connect, tmp_path):
    (tmp_path / "runs").mkdir()
    template = sh("true", working_directory=f"runs/later/{PARAMETRIC_INDEX}", submit_as_hold=True)
    job = connect("slurm-strict").run_job(template)
    assert run("squeue", "--noheader", "--format=%Z", f"--jobs={job.job_id}").strip() == str(
        tmp_path / "runs"
    )


def test_a_kill_for_memory_is_named_in_the_reason_and_the_error_stream(connect, tmp_path):
    session = connect("slurm-strict")
    alone = session.run_job(sh(EAT_MEMORY, min_phys_memory="50M"))
    greedy, modest = session.run_jobs(
        [sh(code, min_phys_memory="50M") for code in (EAT_MEMORY, "echo ready; exec sleep 600")]
    )
    for job in (alone, greedy):
        assert ending(job).startswith("FAILED MEMORY_LIMIT")
        assert "exceeded memory limit" in job.read_error()
    await_ready(modest)
    modest.terminate()
    assert ending(modest) == "FAILED CANCELLED SIGTERM"
    assert modest.read_error().count("CANCELLED AT") == 1
    assert "memory" not in modest.read_error()

    folder = Path(alone.last_info.error_path).parent
    assert len(list(folder.glob("*.log"))) == 2
    for job in (alone, greedy, modest):
        job.reap()
    assert not list(folder.glob("*.log"))


def test_a_renumbered_task_cannot_name_another_by_mistake(connect):
    """Natively these are tasks 1 to 3, so the first one's index is the second one's at Slurm."""
    code = "squeue --noheader --states=all --format=%i --jobs=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID; :"
    array = connect("slurm-strict").run_bulk_jobs(sh(code), 2, 1002, 500)
    assert outputs(array.jobs) == [""] * 3


@pytest.mark.parametrize("name", ["local", "slurm-strict"])
def test_exported_shell_options_reach_the_command(connect, monkeypatch, name):
    session = connect(name)
    template = sh("echo $POSIXLY_CORRECT; false; echo on", setup="true").replace(remote_command="bash")
    with monkeypatch.context() as patch:
        patch.setenv("SHELLOPTS", "errexit")
        strict = session.run_job(template)
    monkeypatch.setenv("POSIXLY_CORRECT", "1")
    assert outputs([session.run_job(template)]) == ["1\non"]
    assert ending(strict) == "FAILED EXITED 1"


def test_slurms_token_reaches_sbatch_but_no_job(connect, monkeypatch, tmp_path):
    """The test cluster knows no tokens, so a wrapper hides it from each command, and passes it on as sbatch would."""
    session = connect("slurm-strict")
    for name in ("sbatch", "squeue", "sacct", "scontrol", "scancel"):
        real = f'exec {shutil.which(name)} "$@"'
        if name == "sbatch":
            real = f'echo "$token" >>{tmp_path}/given; sed "1a export SLURM_JWT=$token" | {real}'
        (tmp_path / name).write_text(f"#!/bin/sh\ntoken=$SLURM_JWT; unset SLURM_JWT\n{real}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_JWT", "made-up-token")
    job = session.run_job(sh('echo "${SLURM_JWT-none}"', retry=Retry(1), submit_as_hold=True))
    [stored] = Path(os.environ["DRMAA2PY_STATE_DIR"]).rglob("*.env")
    assert "made-up-token" not in stored.read_text()
    job.release()
    assert (ending(job), job.read_output()) == ("DONE EXITED 0", "none\n")
    assert (tmp_path / "given").read_text() == "made-up-token\n"
