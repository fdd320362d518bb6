"""What a server needs that runs for months and calls from many threads, as Galaxy and Pulsar do."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import drmaa2py
from drmaa2py import v1 as drmaa
from drmaa2py._jobs import rows
from drmaa2py._store import entries, session_table
from drmaa2py.v1 import Session, _active, _jobs

from ..clusters.base import wait_until

HELD = {"jobSubmissionState": drmaa.JobSubmissionState.HOLD_STATE}
QUIET = {"outputPath": ":/dev/null", "joinFiles": True}
BOUND = "DRMAA2PY_V1_WAIT_FOR_ROOM"


def test_at_a_cap_cancels_get_through(private_cluster, use, shell, tmp_path, monkeypatch):
    private_cluster("sge", settings={"max_u_jobs": 1})
    Session.initialize("sge")
    session = _active.current().session
    first, lock = Session.runJob(shell("true", **HELD)), threading.Lock()

    def locked(call, *arguments):  # both servers have one lock for submissions and cancels
        with lock:
            return call(*arguments)

    with ThreadPoolExecutor() as pool:
        monkeypatch.setenv(BOUND, "1s")
        refused = pool.submit(locked, Session.runJob, shell("echo refused >>ran"))
        wait_until(lambda: lock.locked() or refused.done(), "the submission to begin")
        locked(Session.control, first, "hold")
        with pytest.raises(drmaa.TryLaterException, match=r"^code 16: .*jobs are allowed per user"):
            refused.result()
        with pytest.raises(drmaa.TryLaterException):
            Session.runBulkJobs(shell("echo refused >>ran"), 1, 3, 1)
        assert [job.job_id for job in session.get_jobs()] == [first]

        monkeypatch.delenv(BOUND)
        second = pool.submit(Session.runJob, shell("echo once >>ran"))
        try:
            wait_until(lambda: session._table.pending, "the submission to begin")
            probe = subprocess.run(["qsub", "-b", "y", "true"], capture_output=True, text=True)
            assert "jobs are allowed per user" in probe.stderr
            assert Session.jobStatus(first) == "user_on_hold" and not second.done()
        finally:
            Session.control(first, "terminate")
        assert Session.wait(second.result(), 120).hasExited
    assert (tmp_path / "ran").read_text() == "once\n"


@pytest.mark.parametrize("text", ["soon", "-1"])
def test_a_bad_bound_is_named(text, use, shell, monkeypatch):
    use("local")
    Session.initialize()
    monkeypatch.setenv(BOUND, text)
    with pytest.raises(drmaa.InvalidArgumentException, match=BOUND):
        Session.runJob(shell("true"))
    monkeypatch.setenv(BOUND, "0")
    assert Session.wait(Session.runJob(shell("true")), 120).hasExited


def run_and_watch(template, count):
    """As a server does: it asks for the states, and never waits."""
    ids = [Session.runJob(template) for _ in range(count)]
    for job_id in ids:
        wait_until(lambda job_id=job_id: Session.jobStatus(job_id) == "done", "a job to end")
    return ids


def test_nothing_grows_with_the_jobs_that_have_ended(use, shell, monkeypatch):
    """With a day and a week shortened to nothing, and thousands of jobs to a few."""
    for module, name, value in [
        (_jobs, "_REMEMBERED", 5),
        (_jobs, "_KEPT_SECONDS", 0),
        (entries, "_KEEP_REMOVALS_SECONDS", -60),
        (session_table, "_LEAST_WASTE", 9),
        (session_table, "SUBMISSIONS_PER_FOLDER", 5),
        (rows, "SUBMISSIONS_PER_FOLDER", 5),
    ]:
        monkeypatch.setattr(module, name, value)
    use("local")
    Session.initialize()
    jobs, template = _active.current(), shell("true", nativeSpecification="-c 1", **QUIET)
    table = jobs.session._table
    Session.runJob(shell("true", **HELD))  # a server is never idle

    def sizes():
        folders = [Path(table.session.folder), Path(table.job_folder)]
        paths = [path for folder in folders for path in folder.rglob("*")]
        held = [each for owner in (jobs, table) for each in vars(owner).values() if isinstance(each, dict)]
        logs = [path for path in paths if path.name == "bell" or path.parent.name == "log"]
        return len(paths), sum(map(len, held)), sum(path.stat().st_size for path in logs)

    run_and_watch(template, 25)
    early = sizes()
    for _ in range(4):
        run_and_watch(template, 20)
    late = sizes()
    assert late[0] <= early[0] + 4 and late[1] <= early[1] + 4 and late[2] <= 1.2 * early[2], (early, late)


def test_a_job_can_be_waited_for_until_it_is_both_old_and_far_behind(use, shell, monkeypatch):
    use("local")
    Session.initialize()
    template = shell("true", **QUIET)
    unseen, cancelled = Session.runJob(template), Session.runJob(shell("true", **HELD))
    Session.control(cancelled, "terminate")
    Session.synchronize([unseen, cancelled], 120)
    with monkeypatch.context() as patch:
        patch.setattr(_jobs, "_KEPT_SECONDS", 0)
        assert Session.wait(run_and_watch(template, 3)[0], 120).hasExited
    monkeypatch.setattr(_jobs, "_REMEMBERED", 2)
    assert Session.wait(run_and_watch(template, 3)[0], 120).hasExited
    assert cancelled in _active.current().own()
    monkeypatch.setattr(_jobs, "_KEPT_SECONDS", 0)
    Session.synchronize([Session.JOB_IDS_SESSION_ALL], 120)
    latest = run_and_watch(template, 2)
    assert [job.job_id for job in _active.current().session.get_jobs()] == [unseen, *latest]


def test_jobs_that_other_code_submitted_keep_their_output_and_keys(use, monkeypatch):
    monkeypatch.setattr(_jobs, "_REMEMBERED", 0)
    monkeypatch.setattr(_jobs, "_KEPT_SECONDS", 0)
    use("local")
    with drmaa2py.create_job_session("mine") as session:
        plain = drmaa2py.JobTemplate(remote_command="echo", args=["kept"])
        jobs = [
            session.run_job(plain),
            session.run_job(plain.replace(output_path="o", error_path="e"), key="k"),
        ]
        with Session("session=mine"):
            Session.synchronize([Session.JOB_IDS_SESSION_ALL], 120)
            assert [Session.jobStatus(job.job_id) for job in jobs] == ["done"] * 2
        assert [job.read_output() for job in jobs] == ["kept\n"] * 2
