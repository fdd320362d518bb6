"""Grid Engine's own ways to end a job, as a user of the library sees them."""

import subprocess
from pathlib import Path

import pytest

import drmaa2py as drmaa2
from drmaa2py import JobState, JobTemplate, TerminationReason

from ...clusters.base import wait_until
from ...clusters.sge import HOST, PROGRAMS

PATIENCE = 120


@pytest.fixture(autouse=True)
def brisk_polls(isolated_settings, monkeypatch, tmp_path):
    monkeypatch.setenv("DRMAA2PY_POLL_INTERVAL", "1")
    monkeypatch.chdir(tmp_path)


def sh(script, **fields):
    return JobTemplate(remote_command="/bin/sh", args=["-c", script], **fields)


def test_exit_99_and_100_are_ordinary_failures(cluster):
    with drmaa2.create_job_session(contact=cluster("sge").contact) as session:
        jobs = [session.run_job(sh(f"echo ran; exit {status}", rerunnable=True)) for status in (99, 100)]
        after = session.run_job(sh("true", after_failure=jobs))
        infos = session.wait_all_terminated([*jobs, after], PATIENCE)
        assert [info.exit_status for info in infos] == [99, 100, 0]
        assert [job.read_output() for job in jobs] == ["ran\n", "ran\n"]


def test_a_waiting_job_that_someone_deletes_is_cancelled(cluster):
    with drmaa2.create_job_session(contact=cluster("sge").contact) as session:
        job = session.run_job(sh("true", submit_as_hold=True))
        subprocess.run(["qdel", job.job_id], check=True, capture_output=True)
        assert job.wait_terminated(PATIENCE).termination_reason is TerminationReason.CANCELLED


def test_a_late_record_causes_no_flicker_and_a_failed_prologs_record_no_verdict(private_cluster):
    cell = private_cluster(
        "sge", accounting_lag=True, prolog='[ "$JOB_NAME" = "${JOB_NAME#unlucky}" ] || [ "$QUEUE" = all.q ]'
    )
    cell.admin(["qconf", "-mattr", "queue", "seq_no", "2", "all.q"])
    with drmaa2.create_job_session(contact="sge") as session:
        late = session.run_job(sh("sleep 300", time_limit=2, queue_name="all.q"))
        moved = session.run_job(sh('echo "$QUEUE"', job_name="unlucky"))
        late.wait_started(PATIENCE)
        seen = set()
        wait_until(lambda: seen.add(late.get_state()[0]) or JobState.FAILED in seen, "the late record")
        assert seen <= {JobState.RUNNING, JobState.FAILED}
        assert late.get_info().termination_reason is TerminationReason.TIME_LIMIT
        assert moved.wait_terminated(PATIENCE).job_state is JobState.DONE
        assert moved.read_output() == "all.q\n"
        wait_until(
            lambda: "in prolog" in cell.admin(["qacct", "-j", moved.job_id], check=False).stdout, "its record"
        )


def test_a_job_whose_kill_came_before_its_process_group_never_runs(private_cluster, tmp_path):
    library, shepherd = tmp_path / "late_setsid.so", tmp_path / "shepherd"
    shepherd.write_text(f"#!/bin/sh\nLD_PRELOAD={library} exec {PROGRAMS}/sge_shepherd\n")
    shepherd.chmod(0o755)
    cell = private_cluster("sge", settings={"shepherd_cmd": str(shepherd)})
    cell.admin(["gcc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("late_setsid.c")])
    with drmaa2.create_job_session(contact="sge") as session:
        job = session.run_job(sh(": > ran"))
        spool = cell.folder / f"execd/{HOST}/active_jobs/{job.job_id}.1"
        wait_until(lambda: (spool / "job_pid").exists(), "the shepherd to fork")
        job.terminate()
        wait_until(lambda: "ignored signal KILL" in (spool / "trace").read_text(), "the shepherd to give up")
        cell.admin(["touch", spool / "go"])
        assert job.wait_terminated(PATIENCE).termination_reason is TerminationReason.CANCELLED
        assert not Path("ran").exists()


def test_a_job_knows_where_it_was_submitted_and_has_its_machines_tmpdir(cluster, monkeypatch):
    monkeypatch.setenv("TMPDIR", "/run/only-on-the-login-node")
    with drmaa2.create_job_session(contact=cluster("sge").contact) as session:
        job = session.run_job(sh('rm "$(mktemp)" && echo "$SGE_O_WORKDIR" && echo "${TMPDIR##*/}"'))
        assert job.wait_terminated(PATIENCE).job_state is JobState.DONE
        directory, scratch = job.read_output().splitlines()
    assert (directory, scratch.partition(".")[0]) == (str(Path.cwd()), job.job_id)
