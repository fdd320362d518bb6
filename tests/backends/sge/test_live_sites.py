"""A cell with the rules, scripts and mishaps of a production site."""

import os
import subprocess
from datetime import timedelta
from pathlib import Path

import pytest

import drmaa2py as drmaa2
from drmaa2py import DeniedByDrmsException, JobState, JobTemplate, TerminationReason
from drmaa2py.backend import Action, Handle, Target

from ...clusters.base import wait_until
from ...clusters.sge import PROGRAMS, SHARE
from .support import backend_on, query, states, submit

PATIENCE = 120


@pytest.fixture(autouse=True)
def brisk_polls(isolated_settings, monkeypatch, tmp_path):
    monkeypatch.setenv("DRMAA2PY_POLL_INTERVAL", "1")
    monkeypatch.chdir(tmp_path)


def sh(script, **fields):
    return JobTemplate(remote_command="/bin/sh", args=["-c", script], **fields)


def program(name, text):
    Path(name).write_text(f"#!/bin/bash\n{text}\n")
    Path(name).chmod(0o755)


def verify_with(body):
    """A verification script for every qsub that runs in this directory."""
    hooks = f"jsv_on_start() {{ :; }}\njsv_on_verify() {{ echo >> {Path.cwd()}/asked; {body}; }}"
    program("jsv", f"{hooks}\n. {SHARE}/util/resources/jsv/jsv_include.sh\njsv_main")
    Path(".sge_request").write_text(f"-jsv {Path.cwd()}/jsv\n")


@pytest.fixture
def wrap(monkeypatch):
    """Put a site's own program in the place of one of Grid Engine's."""

    def wrap(name, text):
        program(name, text)
        monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)

    return wrap


def test_a_job_in_the_error_state_keeps_its_place(private_cluster):
    cell = private_cluster("sge", prolog='[ -e "$SGE_ROOT/mended" ] || exit 100')
    with drmaa2.create_job_session(contact="sge") as session:
        job = session.run_job(sh("echo ran"))
        backend, handles = backend_on(), [Handle(job.job_id)]
        [report] = wait_until(lambda: [r for r in query(backend, handles) if r.blocked], "the prolog to fail")
        assert (report.state, report.reason) == (JobState.QUEUED, None)
        assert "exit_status of prolog = 100" in report.annotation
        wait_until(lambda: job.get_info().annotation == report.annotation, "a poll")
        cell.admin(["touch", "mended"])
        cell.admin(["qmod", "-cj", job.job_id], check=False)
        assert job.wait_terminated(PATIENCE).job_state is JobState.DONE
        assert job.read_output() == "ran\n"


def test_a_job_whose_directory_is_gone_fails_as_on_any_scheduler(cluster):
    Path("gone").mkdir()
    with drmaa2.create_job_session(contact=cluster("sge").contact) as session:
        job = session.run_job(sh("true", working_directory="gone", submit_as_hold=True))
        Path("gone").rmdir()
        job.release()
        info = job.wait_terminated(PATIENCE)
    assert info.termination_reason is TerminationReason.START_FAILURE
    assert "gone" in info.annotation


def test_a_verification_script_judges_the_working_directory_and_refuses_once(cluster):
    verify_with(
        'case $(jsv_get_param cwd) in */allowed) jsv_accept ;; *) jsv_reject "Work in allowed" ;; esac'
    )
    Path("allowed").mkdir()
    with drmaa2.create_job_session(contact=cluster("sge").contact) as session:
        with pytest.raises(DeniedByDrmsException, match="Work in allowed"):
            session.run_job(sh("true"))
        assert Path("asked").read_text() == "\n"
        job = session.run_job(sh("true", working_directory="allowed"))
        assert job.wait_terminated(PATIENCE).job_state is JobState.DONE


def test_a_wrapper_refuses_once(cluster, wrap):
    cluster("sge")
    wrap("qsub", "echo >> asked; echo 'Your allocation has expired' >&2; exit 3")
    with (
        drmaa2.create_job_session(contact="sge") as session,
        pytest.raises(DeniedByDrmsException, match="has expired"),
    ):
        session.run_job(sh("true"))
    assert Path("asked").read_text() == "\n"


def test_what_a_verification_script_says_is_the_jobs_notice(cluster):
    cluster("sge")
    verify_with('jsv_log_warning "Cut to a minute"; jsv_sub_add_param l_hard h_rt 60; jsv_correct')
    job = submit(backend := backend_on(), time_limit=3600, hold=True)
    assert job.notice == "Cut to a minute"
    assert query(backend, [job])[0].time_limit == timedelta(minutes=1)
    backend.control(Action.TERMINATE, [Target(job)])


def test_a_renamed_job_is_still_found_followed_cancelled_and_accounted_for(cluster):
    cluster("sge")
    verify_with("jsv_set_param N renamed; jsv_correct")
    job = submit(backend := backend_on(), "sleep 300")
    assert backend.find(job.tag) == [Handle(job.job_id)]
    [report] = wait_until(lambda: [r for r in query(backend, [job]) if r.sub_state == "r"], "its start")
    assert (report.name, report.tag, report.owner) == ("renamed", job.tag, backend.host.user)
    assert abs(report.submitted - job.submitted) < timedelta(minutes=1)
    backend.control(Action.TERMINATE, [Target(job)])
    [ended] = wait_until(lambda: [r for r in backend.history([Target(job)]) if r.finished], "its record")
    assert (ended.signal, ended.submitted) == ("SIGKILL", report.submitted)


def test_a_renamed_job_that_is_deleted_while_it_waits_is_cancelled(cluster):
    cluster("sge")
    verify_with("jsv_set_param N renamed; jsv_correct")
    with drmaa2.create_job_session(contact="sge") as session:
        job = session.run_job(sh("true", submit_as_hold=True))
        subprocess.run(["qdel", job.job_id], check=True, capture_output=True)
        assert job.wait_terminated(PATIENCE).termination_reason is TerminationReason.CANCELLED


@pytest.mark.slow
def test_a_caller_starts_the_dependant_that_could_not_learn_of_a_renamed_jobs_kill(cluster):
    cluster("sge")
    verify_with("jsv_set_param N renamed; jsv_correct")
    with drmaa2.create_job_session("s", contact="sge") as session:
        job = session.run_job(sh("sleep 300", time_limit=2))
        rollback = session.run_job(sh("echo ran >> ledger", after_failure=job))
    qacct = ["qacct", "-j", rollback.job_id]
    wait_until(lambda: not subprocess.run(qacct, capture_output=True).returncode, "it to leave", 300)
    assert not Path("ledger").exists()
    with drmaa2.open_job_session("s") as session:
        assert session.get_job(rollback.job_id).wait_terminated(PATIENCE).job_state is JobState.DONE
    assert Path("ledger").read_text() == "ran\n"


def test_a_cancel_spares_another_job_with_the_id_and_needs_no_qstat(cluster, wrap):
    cluster("sge")
    backend = backend_on()
    qsub = ["qsub", "-terse", "-h", "-b", "y", "true"]
    plain = Handle(subprocess.run(qsub, check=True, capture_output=True, text=True).stdout.strip())
    ours, array = submit(backend, hold=True), submit(backend, hold=True, indices=range(1, 5))
    stale = ours._replace(job_id=plain.job_id, tag=f"{ours.tag}9")
    backend.control(Action.TERMINATE, [Target(stale)])
    wrap("qstat", f'[ -e {Path.cwd()}/mended ] || exit 1; exec {PROGRAMS}/qstat "$@"')
    backend.control(Action.TERMINATE, [Target(stale), Target(ours), Target(array, (1, 3, 4))])
    Path("mended").touch()
    assert [states(query(backend, [job])).keys() for job in (plain, ours, array)] == [{None}, set(), {2}]
    backend.control(Action.TERMINATE, [Target(plain), Target(array)])


def test_jobs_run_where_the_configuration_is_hidden(cluster, wrap):
    cluster("sge")
    for name in ("qconf", "qhost", "qrstat", "qselect"):
        wrap(name, "echo 'This command is for the staff' >&2; exit 1")
    with drmaa2.create_job_session(contact="sge?parallel_environment=smp") as session:
        job = session.run_job(sh("echo $NSLOTS", min_slots=2, time_limit=60))
        assert job.wait_terminated(PATIENCE).job_state is JobState.DONE
        assert job.read_output() == "2\n"
        with pytest.raises(drmaa2.InvalidArgumentException, match="no suitable queues"):
            session.run_job(sh("true", min_slots=500))


def test_the_template_beats_a_default_that_it_contradicts(cluster):
    Path(".sge_request").write_text("-pe smp 2\n")
    with drmaa2.create_job_session(contact=cluster("sge").contact) as session:
        jobs = [session.run_job(sh("echo $NSLOTS", min_slots=slots)) for slots in (None, 1)]
        session.wait_all_terminated(jobs, PATIENCE)
        assert [job.read_output() for job in jobs] == ["2\n", "1\n"]
