"""The job script under OpenPBS: a command gets what a plain job would. It needs DRMAA2TEST_PBS."""

import os
from pathlib import Path

import pytest

from drmaa2py import JobState
from drmaa2py.testing._lab import sh

from ...clusters.base import wait_until
from .support import FLAVOURS, attribute, end, session

pytestmark = pytest.mark.usefixtures("brisk_polls")
COUNTS_TERMS = """python3 -uc '
import signal, time
signal.signal(signal.SIGTERM, lambda *_: print("TERM"))
print("ready")
while "TERM" not in open("out").read(): time.sleep(0.1)
time.sleep(2)
print("saved")'"""


def counting(jobs, **fields):
    job = jobs.run_job(sh(f"exec {COUNTS_TERMS}", output_path="out", **fields))
    wait_until(lambda: "ready" in job.read_output(), "the command")
    return job


@pytest.mark.parametrize("flavour", FLAVOURS)
@pytest.mark.parametrize("suspended", [False, True])
def test_a_cancel_is_one_term(cluster, flavour, suspended):
    cluster(flavour)
    with session() as jobs:
        job = counting(jobs)
        if suspended:
            job.suspend()
        job.terminate()
        assert (end(job), job.read_output()) == ("FAILED CANCELLED", "ready\nTERM\nsaved\n")


@pytest.mark.parametrize("flavour", FLAVOURS)
@pytest.mark.parametrize(
    "fields", [{"time_limit": 5}, {"native_options": {"pbs": ["-l", "walltime=5"]}}], ids=str
)
def test_a_time_limit_is_one_term(cluster, flavour, fields):
    cluster(flavour)
    with session() as jobs:
        job = counting(jobs, **fields)
        assert (end(job), job.read_output()) == ("FAILED TIME_LIMIT", "ready\nTERM\nsaved\n")


def test_a_limit_that_an_administrator_extends_holds(cluster):
    pbs = cluster("pbs")
    with session() as jobs:
        job = jobs.run_job(sh("echo ready; sleep 14", time_limit=10))
        wait_until(job.read_output, "the command")
        pbs.admin(["qalter", "-l", "walltime=100", job.job_id])
        assert end(job) == "DONE"


def test_suspend_stops_a_command_under_timeout(cluster):
    cluster("pbs")
    with session() as jobs:
        job = jobs.run_job(sh("timeout 99 sh -c 'echo $$; until [ -e go ]; do sleep 0.1; done'"))
        pid = int(wait_until(job.read_output, "the command"))
        job.suspend()
        wait_until(lambda: ") T " in Path(f"/proc/{pid}/stat").read_text(), "the command to stop")
        assert job.get_state()[0] is JobState.SUSPENDED
        Path("go").touch()
        job.resume()
        assert end(job) == "DONE"


def test_variables_and_umask(cluster, monkeypatch, tmp_path):
    cluster("pbs")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    template = sh('echo "${PBS_ARRAY_INDEX-none} $PBS_O_WORKDIR $(umask) ${TMPDIR##*/pbs.}"')
    before = os.umask(0o027)
    try:
        with session() as jobs:
            tasks = [
                jobs.run_job(template),
                *jobs.run_jobs([template, template.replace(job_name="other")]),
                *jobs.run_bulk_jobs(template, 7, 7).jobs,
                *jobs.run_bulk_jobs(template, 20001, 20002).jobs,
            ]
            assert {end(task) for task in tasks} == {"DONE"}
            indices = ("none", "none", "none", 7, 20001, 20002)
            assert [task.read_output() for task in tasks] == [
                f"{index} {tmp_path} 0027 {task.job_id}\n" for index, task in zip(indices, tasks, strict=True)
            ]
    finally:
        os.umask(before)


def test_a_job_may_be_requeued_only_until_its_command_begins(cluster):
    cluster("pbs")
    with session() as jobs:
        job = jobs.run_job(sh("sleep 99", submit_as_hold=True))
        assert attribute(job.job_id, "Rerunable") == "True"
        job.release()
        wait_until(lambda: attribute(job.job_id, "Rerunable") == "False", "the script to forbid it")
        job.terminate()
