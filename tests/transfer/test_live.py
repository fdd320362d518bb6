"""On an HTCondor pool whose jobs cannot open the caller's folders."""

import os
import shutil
import subprocess
import sys

import pytest

import drmaa2py
from drmaa2py import Container, JobTemplate, Retry

from ..clusters import wait_until
from ..containers.conftest import _apptainer, use  # noqa: F401
from .support import FOR_EVER, ends, outputs, sh, tree


@pytest.fixture
def unshared(cluster, here, monkeypatch):
    monkeypatch.setenv("DRMAA2PY_POLL_INTERVAL", "2")
    return cluster("htcondor-unshared")


@pytest.fixture
def session(unshared):
    with drmaa2py.create_job_session(None, unshared.contact) as session:
        yield session
        session.terminate_all()


def test_an_evicted_job_goes_on_from_its_checkpoint(session, unshared, here):
    script = f"[ ! -e state ] || exec cat state; trap 'echo saved > state; exit' TERM; echo begun; {FOR_EVER}"
    job = session.run_job(sh(script, retry=Retry(2)))
    wait_until(job.read_output, "the job to begin")
    unshared.admin(["condor_vacate_job", job.job_id])
    assert outputs(session, job) == ["saved\n"]
    assert (job.get_attempts()[0].termination_reason.name, tree(here)) == ("PREEMPTED", {"state": "saved\n"})


def test_a_container_takes_its_image_and_a_job_script_along(session, here, use, monkeypatch):  # noqa: F811
    with_htcondor = os.environ["PATH"]
    shutil.copytree(use("apptainer").image, here / "image", symlinks=True)
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{with_htcondor}")
    (here / "job.sh").write_text("#!/bin/sh\ncat /only-in-the-image && echo inside > made\n")
    job = session.run_job(JobTemplate.from_script("job.sh").replace(container=Container(image="./image")))
    outputs(session, job)
    assert (here / "made").read_text() == "inside\n"


@pytest.mark.slow
def test_a_listing_puts_in_place_the_results_of_a_job_that_nobody_watched(unshared, here):
    command = [sys.executable, "-m", "drmaa2py"]
    job_id = subprocess.check_output(
        [*command, "submit", "--", "sh", "-c", "echo x > made"], text=True
    ).strip()
    wait_until(lambda: not unshared.admin(["condor_q", job_id, "-af", "ClusterId"]).stdout, "the job to end")
    assert tree(here) == {}
    subprocess.run([*command, "jobs"], check=True)
    assert tree(here) == {"made": "x\n"}


@pytest.mark.slow
def test_results_pass_from_job_to_job_through_the_remote_host(sshd, here):
    sshd("htcondor-unshared")
    (here / "local").write_text("from here\n")
    with drmaa2py.create_job_session(None, "htcondor+ssh://login") as session:
        name = session.session_name
        scripts = [f"cat in > {name}.0", f"head -c 9000000 /dev/zero > {name}.1; exit 3"]
        firsts = session.run_jobs([sh(text, stage_in_files={"local": "in"}) for text in scripts], per_job=2)
        copies = {f"{drmaa2py.WORKING_DIR}/{name}.{n}": str(n) for n in (0, 1)}
        last = session.run_job(
            sh(
                "cat 0 > out; wc -c < 1",
                stage_in_files=copies,
                stage_out_files={"out": "out"},
                after_any=firsts,
            )
        )
        assert (outputs(session, last), ends(session, *firsts)) == (["9000000\n"], ["DONE", "FAILED EXITED"])
    assert (here / "out").read_text() == "from here\n"
