"""Grid Engine's own ways to end a job, as a user of the library sees them."""

import re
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


def said(*argv):
    return subprocess.run(argv, capture_output=True, text=True).stdout


def has_left(job):
    return "job_number" not in said("qstat", "-j", job.job_id)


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


def test_a_running_job_that_someone_deletes_is_cancelled_watched_or_not(cluster):
    with drmaa2.create_job_session("s", contact=cluster("sge").contact) as session:
        watched, unwatched = (session.run_job(sh(f": > {name}; sleep 300")) for name in "ab")
        killed = session.run_job(sh("kill -KILL $$"))
        wait_until(lambda: Path("a").exists() and Path("b").exists(), "both to start")
        subprocess.run(["qdel", watched.job_id], check=True, capture_output=True)
        reasons = [
            info.termination_reason for info in session.wait_all_terminated([watched, killed], PATIENCE)
        ]
    assert reasons == [TerminationReason.CANCELLED, TerminationReason.SIGNALED]
    subprocess.run(["qdel", unwatched.job_id], check=True, capture_output=True)
    wait_until(lambda: has_left(unwatched), "its end")
    with drmaa2.open_job_session("s") as session:
        info = session.get_job(unwatched.job_id).wait_terminated(PATIENCE)
    assert info.termination_reason is TerminationReason.CANCELLED


@pytest.mark.slow
def test_a_requeued_job_that_someone_deletes_while_it_waits_is_cancelled(cluster):
    with drmaa2.create_job_session("s", contact=cluster("sge").contact) as session:
        job = session.run_job(sh(": > up; sleep 300", rerunnable=True))
    wait_until(Path("up").exists, "its start")
    subprocess.run(["qhold", job.job_id], check=True, capture_output=True)
    wait_until(lambda: f" {job.job_id} " in said("qstat", "-s", "r"), "its listing")
    said("qmod", "-rj", job.job_id)
    wait_until(lambda: "rescheduling" in said("qacct", "-j", job.job_id), "its requeue")
    subprocess.run(["qdel", job.job_id], check=True, capture_output=True)
    with drmaa2.open_job_session("s") as session:
        info = session.get_job(job.job_id).wait_terminated(PATIENCE)
    assert (info.termination_reason, info.exit_status) == (TerminationReason.CANCELLED, None)


def test_a_dependency_on_one_task_waits_for_that_task_alone(cluster):
    with drmaa2.create_job_session(contact=cluster("sge").contact) as session:
        array = session.run_bulk_jobs(sh("until [ -e go$DRMAA2PY_INDEX ]; do sleep 1; done"), 1, 2)
        other = session.run_job(sh("true", submit_as_hold=True))
        alone = session.run_job(sh("true", after_success=array.jobs[0]))
        both = session.run_job(sh("true", after_success=[array.jobs[0], other]))
        Path("go1").touch()
        assert alone.wait_terminated(PATIENCE).job_state is JobState.DONE
        assert both.get_state()[0] is JobState.QUEUED
        other.release()
        assert both.wait_terminated(PATIENCE).job_state is JobState.DONE
        assert array.jobs[1].get_state()[0] is JobState.RUNNING
        session.terminate_all()


def test_a_task_of_a_renumbered_array_cannot_name_another(cluster):
    with drmaa2.create_job_session(contact=cluster("sge").contact) as session:
        script = 'echo "$SGE_TASK_ID"; [ "$SGE_TASK_ID" = 0 ] || ! qhold "$JOB_ID.$SGE_TASK_ID" >&2'
        array = session.run_array(sh(script), "0-1")
        assert {info.job_state for info in session.wait_all_terminated(array.jobs, PATIENCE)} == {
            JobState.DONE
        }
        assert [job.read_output() for job in array.jobs] == ["0\n", "1\n"]
        assert re.search(r'job "2\d{9}" does not exist', array.jobs[1].read_error())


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


def test_a_signal_that_came_before_the_jobs_process_group_is_obeyed(private_cluster, tmp_path):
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

        job = session.run_job(sh(": > ran"))
        spool = cell.folder / f"execd/{HOST}/active_jobs/{job.job_id}.1"
        wait_until(lambda: job.get_state()[1] == "r" and (spool / "job_pid").exists(), "the shepherd to fork")
        job.suspend()
        wait_until(lambda: "queued signal STOP" in (spool / "trace").read_text(), "the suspension")
        cell.admin(["touch", spool / "go"])
        pid = (spool / "job_pid").read_text().strip()
        wait_until(lambda: said("pgrep", "-x", "-P", pid, "sleep"), "the job to wait")
        assert not Path("ran").exists()
        job.resume()
        assert job.wait_terminated(PATIENCE).job_state is JobState.DONE


def test_a_job_knows_where_it_was_submitted_and_has_its_machines_tmpdir(cluster, monkeypatch):
    monkeypatch.setenv("TMPDIR", "/run/only-on-the-login-node")
    with drmaa2.create_job_session(contact=cluster("sge").contact) as session:
        job = session.run_job(sh('rm "$(mktemp)" && echo "$SGE_O_WORKDIR" && echo "${TMPDIR##*/}"'))
        assert job.wait_terminated(PATIENCE).job_state is JobState.DONE
        directory, scratch = job.read_output().splitlines()
    assert (directory, scratch.partition(".")[0]) == (str(Path.cwd()), job.job_id)
