"""The real code of 0.1.0 submits jobs, and today's code takes over while they run."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import drmaa2py as drmaa2
from drmaa2py import JobState, JobTemplate

from ..clusters import wait_until
from ..engines.conftest import end_all_jobs
from . import released

pytestmark = [pytest.mark.slow, released.needs_history]

PATIENCE = 200

# Each command notes that it has begun, and runs until the file `gate` exists.
COMMAND = 'echo $0 >>began; echo "$0 says"; until [ -e gate ]; do sleep 0.2; done; echo bye; eval "$1"'
SUBMIT = f"""
import json, os, sys
import drmaa2py as drmaa2

def work(name, end="exit 0", **fields):
    return drmaa2.JobTemplate(remote_command="sh", args=["-c", {COMMAND!r}, name, end], **fields)

def run(name, *end, **fields):
    jobs[name] = session.run_job(work(name, *end, **fields), key=name)

session, jobs = drmaa2.create_job_session("old", sys.argv[1]), {{}}
run("succeeds")
run("fails", "[ -e mended ] || exit 7")
run("cancelled")
array = session.run_bulk_jobs(work("task" + drmaa2.PARAMETRIC_INDEX), 1, 3, max_parallel=1, key="array")
jobs |= zip(["task1", "task2", "task3"], array.jobs)
run("released", submit_as_hold=True)
run("cancelled-held", submit_as_hold=True)
run("after-success", after_success=jobs["succeeds"])
run("after-failure", after_failure=jobs["fails"])
run("after-array", after_any=array)
run("ruled-out", after_success=jobs["fails"])
run("ruled-out-by-cancel", after_success=jobs["cancelled"])
print(json.dumps([drmaa2.__file__, {{name: job.job_id for name, job in jobs.items()}}]), flush=True)
os.kill(os.getpid(), 9)
"""
RUNNING = ["cancelled", "fails", "succeeds", "task1"]
DONE = ["succeeds", "task1", "task3", "released", "after-success", "after-failure", "after-array"]
FAILED = {
    "fails": "EXITED",
    "cancelled": "CANCELLED",
    "task2": "CANCELLED",
    "cancelled-held": "CANCELLED",
    "ruled-out": "DEPENDENCY",
    "ruled-out-by-cancel": "DEPENDENCY",
}


def began():
    return sorted(Path("began").read_text().split()) if Path("began").exists() else []


def work(name, end="exit 0", **fields):
    return JobTemplate(remote_command="sh", args=["-c", COMMAND, name, end], **fields)


@pytest.fixture(params=["local", "slurm-strict", "slurm-bare", "sge", "pbs", "lsf"])
def ids(request, cluster, tmp_path, monkeypatch):
    """The jobs' ids by their names, once four are running and their submitter has been killed."""
    contact = "local?slots=4" if request.param == "local" else cluster(request.param).contact
    for package in ("drmaa2py/", "backends/"):
        released.unpack(package, tmp_path / "old")
    monkeypatch.chdir(tmp_path)
    path = f"{tmp_path}/old{os.pathsep}{tmp_path}/old/backends"
    old = subprocess.run(
        [sys.executable, "-c", SUBMIT, contact], env=os.environ | {"PYTHONPATH": path}, capture_output=True
    )
    assert old.returncode == -9, old.stderr.decode()
    source, ids = json.loads(old.stdout)
    assert Path(source).is_relative_to(tmp_path)
    wait_until(lambda: began() == RUNNING, "four jobs to run")
    yield ids
    Path("gate").touch()
    end_all_jobs()


def check_outcomes(jobs):
    infos = {name: job.wait_terminated(PATIENCE) for name, job in jobs.items()}
    assert {name: (info.job_state.name, info.termination_reason.name) for name, info in infos.items()} == {
        **dict.fromkeys(DONE, ("DONE", "EXITED")),
        **{name: ("FAILED", reason) for name, reason in FAILED.items()},
    }
    assert infos["fails"].exit_status == 7
    for name in [*DONE, "fails"]:
        assert jobs[name].read_output() == f"{name} says\nbye\n"


def test_running_jobs_are_followed_controlled_and_built_upon(ids):
    with drmaa2.open_job_session("old") as session:
        jobs = {job.job_id: job for job in session.get_jobs()}
        assert sorted(jobs) == sorted(ids.values())
        jobs = {name: jobs[job_id] for name, job_id in ids.items()}
        for name in RUNNING:
            jobs[name].wait_started(PATIENCE)
            assert jobs[name].get_state()[0] is JobState.RUNNING
            wait_until(lambda name=name: jobs[name].read_output() == f"{name} says\n", "its output")
        assert jobs["released"].get_state()[0] is JobState.QUEUED_HELD
        assert session.run_job(work("succeeds"), key="succeeds") == jobs["succeeds"]

        new = session.run_job(work("new", after_success=jobs["succeeds"]))
        for name in ("cancelled", "task2", "cancelled-held"):
            jobs[name].terminate()
            jobs[name].wait_terminated(PATIENCE)
        jobs["released"].release()
        Path("gate").touch()
        check_outcomes(jobs)
        assert new.wait_terminated(PATIENCE).job_state is JobState.DONE
        assert began() == sorted([*DONE, "fails", "cancelled", "new"])

        Path("mended").touch()
        again = session.resubmit([jobs["fails"]])
        assert [job.key for job in again] == ["fails", "ruled-out"]
        assert {info.job_state for info in session.wait_all_terminated(again, PATIENCE)} == {JobState.DONE}
        assert began() == sorted([*DONE, "fails", "cancelled", "new", "fails", "ruled-out"])

    with drmaa2.open_job_session("old") as session:
        check_outcomes({name: session.get_job(job_id) for name, job_id in ids.items()})


def test_the_command_line_takes_them_over_too(ids):
    def command(*words):
        argv = [sys.executable, "-m", "drmaa2py", *words, "--session", "old"]
        return subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE)

    listed = json.loads(command("jobs", "--format", "json").stdout)
    assert sorted(job["job_id"] for job in listed) == sorted(ids.values())
    cancelled = [ids[name] for name, reason in FAILED.items() if reason == "CANCELLED"]
    assert command("cancel", *cancelled).returncode == 0
    assert command("wait", *cancelled).returncode == 1
    assert command("release", ids["released"]).returncode == 0
    Path("gate").touch()
    assert command("wait", *(ids[name] for name in DONE)).returncode == 0
    assert command("logs", "succeeds").stdout == "succeeds says\nbye\n"
    with drmaa2.open_job_session("old") as session:
        check_outcomes({name: session.get_job(job_id) for name, job_id in ids.items()})
    assert began() == sorted([*DONE, "fails", "cancelled"])
