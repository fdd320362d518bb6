"""What Snakemake, Galaxy and Pulsar need beyond the standard."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

import drmaa2py
from drmaa2py import v1 as drmaa
from drmaa2py.v1 import Session

from ..clusters.base import wait_until
from .support import THROUGH_V1

ALL, ANY = Session.JOB_IDS_SESSION_ALL, Session.JOB_IDS_SESSION_ANY
HELD = {"jobSubmissionState": drmaa.JobSubmissionState.HOLD_STATE}
UNTIL_GO = "until [ -e go ]; do sleep 0.2; done"

EARLIER = """
import os, drmaa
drmaa.Session.initialize()
def job(script, **more):
    return drmaa.JobTemplate(remoteCommand="sh", args=["-c", script], workingDirectory=os.getcwd(), **more)
print(drmaa.Session.runJob(job("exit 7")))
print(*drmaa.Session.runBulkJobs(job("true", jobSubmissionState="drmaa_hold"), 1, 2, 1), flush=True)
os._exit(0)
"""
FORKS = """
import os, drmaa
with drmaa.Session() as session:
    script = "until [ -e go ]; do sleep 0.2; done; exit 4"
    job_id = session.runJob(drmaa.JobTemplate(remoteCommand="sh", args=["-c", script]))
    if os.fork() == 0:
        open("go", "w").close()
        print(session.wait(job_id, 120).exitStatus)
    else:
        print(os.wait()[1])
"""


def test_in_an_outage_the_last_state_holds(private_cluster, use, shell, tmp_path, monkeypatch):
    monkeypatch.setenv("DRMAA2PY_POLL_INTERVAL", "1")
    monkeypatch.setenv("DRMAA2PY_CONTACT", "slurm")
    slurm = private_cluster("slurm-bare", settings={"MessageTimeout": 4, "MinJobAge": 300})
    Session.initialize()
    running, held = Session.runJob(shell(UNTIL_GO)), Session.runJob(shell("true", **HELD))
    wait_until(lambda: Session.jobStatus(running) == "running", "the job to start")
    slurm.stop_daemon("slurmctld")
    with drmaa2py.open_job_session(Session.contact.removeprefix("session=")) as below:

        def outage_is_known():
            try:
                below.get_job(running).get_state()
            except drmaa2py.DrmCommunicationException:
                return True

        wait_until(outage_is_known, "the outage to be noticed")
        assert [Session.jobStatus(running), Session.jobStatus(held)] == ["running", "user_on_hold"]
        with pytest.raises(drmaa.ExitTimeoutException):
            Session.wait(running, Session.TIMEOUT_NO_WAIT)
        with pytest.raises(drmaa.DrmCommunicationException, match=r"^code 2: "):
            Session.control(held, "release")
        slurm.start_daemon("slurmctld")
        wait_until(lambda: not outage_is_known(), "the outage to end")
    (tmp_path / "go").touch()
    assert Session.wait(running, 120).hasExited


def test_a_lost_job_has_failed(use, shell, monkeypatch):
    monkeypatch.setenv("DRMAA2PY_GRACE_PERIOD", "1")
    monkeypatch.setenv("DRMAA2PY_POLL_INTERVAL", "1")
    use("sge")
    Session.initialize()
    job_id = Session.runJob(shell("true", **HELD))
    subprocess.run(["qdel", job_id], check=True)  # Grid Engine keeps no trace of a job that never ran
    wait_until(lambda: Session.jobStatus(job_id) != "user_on_hold", "the loss to be noticed")
    assert Session.jobStatus(job_id) == "failed"
    with drmaa2py.open_job_session(Session.contact.removeprefix("session=")) as below:
        assert below.get_job(job_id).get_state()[0] is drmaa2py.JobState.UNDETERMINED
    info = Session.wait(job_id, 0)
    assert (info.hasExited, info.wasAborted, info.exitStatus) == (False, True, 1)


@pytest.mark.parametrize("name", ["local", "slurm-bare", "sge"])
def test_ids_from_an_earlier_process_still_answer(name, use, tmp_path):
    use(name)
    (tmp_path / "earlier.py").write_text(EARLIER)
    failing, first, second = subprocess.check_output([*THROUGH_V1, "earlier.py"], text=True).split()
    Session.initialize()
    assert Session.jobStatus(first) == "user_on_hold"
    with pytest.raises(drmaa.InvalidJobException, match="no job left"):
        Session.wait(ANY, 0)
    Session.control(ALL, "terminate")  # these are not the session's
    Session.control(first, "release")
    Session.control(second, "terminate")
    assert Session.wait(failing, 120).exitStatus == 7
    Session.synchronize([first, second], 120)
    assert [Session.jobStatus(first), Session.jobStatus(second)] == ["done", "failed"]
    with pytest.raises(drmaa.InvalidJobException, match="reaped"):
        Session.wait(failing, 0)
    Session.exit()
    with Session():
        assert Session.wait(first, Session.TIMEOUT_NO_WAIT).hasExited


def test_an_id_means_nothing_on_another_contact(use, shell):
    with Session("local?slots=1"):
        job_id = Session.runJob(shell("true"))
        Session.synchronize([job_id], 120)
    with Session("local?slots=2"), pytest.raises(drmaa.InvalidJobException, match=job_id):
        Session.jobStatus(job_id)


def test_looking_up_an_unknown_id_reads_no_session_of_another_contact(use, cluster):
    drmaa2py.create_job_session("on-sge", cluster("sge").contact).close()
    drmaa2py.create_job_session("on-slurm", use("slurm").contact).close()
    spy = mock.patch("drmaa2py.v1._lookup.stored_jobs", wraps=drmaa2py.tools.stored_jobs)
    with Session(), spy as reading, pytest.raises(drmaa.InvalidJobException):
        Session.jobStatus("9999999")
    read = [call.args[0] for call in reading.call_args_list]
    assert "on-slurm" in read and "on-sge" not in read


def test_a_job_that_no_session_holds_is_asked_of_the_scheduler(use):
    use("slurm")
    job_id = subprocess.check_output(["sbatch", "--parsable", "--hold", "--wrap=exit 5"], text=True).strip()
    Session.initialize()
    assert Session.jobStatus(job_id) == "user_on_hold"
    Session.control(job_id, "release")
    assert Session.wait(job_id, 120).exitStatus == 5
    with pytest.raises(drmaa.InvalidJobException):
        Session.jobStatus(job_id)


@pytest.mark.parametrize("name", ["local", "slurm", "sge"])
def test_copied_variables_reach_the_job_but_not_the_journal(name, use, shell, tmp_path, monkeypatch):
    use(name)
    monkeypatch.setenv("TOKEN", "copied-secret")
    monkeypatch.setenv("MODE", "inherited")
    Session.initialize()
    variables = {**os.environ, "MODE": "chosen=here"}
    job_id = Session.runJob(shell('echo "$TOKEN $MODE"', jobEnvironment=variables, outputPath=":out", **HELD))
    journal = Path(os.environ["DRMAA2PY_STATE_DIR"], "journals")
    written = b"".join(path.read_bytes() for path in journal.rglob("*") if path.is_file())
    assert b"chosen=here" in written and b"copied-secret" not in written
    Session.control(job_id, "release")
    Session.wait(job_id, 120)
    assert (tmp_path / "out").read_text() == "copied-secret chosen=here\n"


def test_slurms_own_options_and_patterns(use, shell, tmp_path):
    use("slurm")
    Session.initialize()
    native = "-p short --cpus-per-task=2 --comment 'two words' -J nick -o '%x %j.log' --error=/dev/null"
    job_id = Session.runJob(
        shell("echo $SLURM_JOB_PARTITION $SLURM_CPUS_PER_TASK", nativeSpecification=native)
    )
    Session.runBulkJobs(shell("echo $SLURM_ARRAY_TASK_ID", outputPath=":far.%a"), 5000, 5001, 1)
    Session.synchronize([ALL], 120)
    assert (tmp_path / f"nick {job_id}.log").read_text() == "short 2\n"
    assert "two words" in subprocess.check_output(["scontrol", "show", "job", job_id], text=True)
    assert (tmp_path / "far.5001").read_text() == "5001\n"  # beyond MaxArraySize
    with pytest.raises(drmaa.DeniedByDrmException, match="--wait"):
        Session.runJob(shell("true", nativeSpecification="--wait"))


def test_threads_that_wait_for_any_job_each_get_their_own(use, shell):
    use("local")
    Session.initialize()
    ids = Session.runBulkJobs(shell("true", outputPath=":/dev/null", joinFiles=True), 1, 40, 1)
    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(lambda _: Session.wait(ANY, 120).jobId, ids)) == sorted(ids)


def test_a_wait_for_any_job_sees_later_ones_and_ends_with_the_session(use, shell):
    use("local")
    Session.initialize()
    held = Session.runJob(shell("true", **HELD))
    with ThreadPoolExecutor() as pool:
        for_any, for_held = pool.submit(Session.wait, ANY, 120), pool.submit(Session.wait, held, 120)
        later = Session.runJob(shell("true"))
        assert for_any.result().jobId == later
        Session.exit()
        assert isinstance(for_held.exception(), drmaa.NoActiveSessionException)
    with Session():
        Session.control(held, "terminate")


def test_a_job_that_is_cut_short_is_no_success(use, shell):
    use("local")
    Session.initialize()
    job_id = Session.runJob(shell("trap 'exit 0' TERM; sleep 100 & wait", hardWallclockTimeLimit=2))
    info = Session.wait(job_id, 120)
    assert (info.hasExited, info.wasAborted, info.exitStatus) == (False, True, 1)


def test_a_command_beside_the_job_is_found(use, shell, tmp_path):
    use("local")
    Session.initialize()
    (tmp_path / "step.sh").write_text("#!/bin/sh\nexit 6\n")
    (tmp_path / "step.sh").chmod(0o755)
    assert Session.wait(Session.runJob(shell("", remoteCommand="step.sh")), 120).exitStatus == 6


def test_a_session_whose_jobs_were_all_reaped_leaves_nothing(use, shell):
    use("local")
    with Session():
        Session.wait(Session.runJob(shell("true")), 120)
    assert drmaa2py.get_job_session_names() == []


def test_a_forked_child_can_wait_for_its_parents_job(use, tmp_path):
    use("local")
    (tmp_path / "forks.py").write_text(FORKS)
    assert subprocess.check_output([*THROUGH_V1, "forks.py"], text=True).split() == ["4", "0"]
