"""The supervisor's dependants agree with the outcome that the library reports."""

import subprocess

import pytest

import drmaa2py as drmaa2
from drmaa2py import JobState
from drmaa2py._jobs import rows
from drmaa2py_backends.local.supervisor import records

from .support import GATE, PATIENCE, process_state, until


@pytest.fixture
def session(pool, monkeypatch):
    monkeypatch.setenv("DRMAA2PY_STATE_DIR", f"{pool.folder}/state")
    monkeypatch.chdir(pool.folder)
    with drmaa2.create_job_session("s", contact="local?slots=2") as session:
        yield session


def sh(script, **fields):
    return drmaa2.JobTemplate(remote_command="sh", args=["-c", script], **fields)


def dependants(session, prerequisite, **fields):
    kinds = ("after_success", "after_failure")
    return [session.run_job(sh(f"echo {kind} >> ran", **{kind: prerequisite}, **fields)) for kind in kinds]


@pytest.mark.parametrize("setup", [None, ":"], ids=["plain", "scripted"])
def test_a_read_only_spell_changes_no_outcome(pool, session, setup):
    job = session.run_job(sh(f"echo $$ >> pids; {GATE}", setup=setup))
    later = dependants(session, job, submit_as_hold=True)
    [pid] = pool.pids(1)
    subprocess.run(["chmod", "-R", "a-w", "state/jobs"], check=True)
    pool.open()
    until(lambda: process_state(pid) is None)
    pool.supervisor()  # It answers after it has dealt with an end. The script waits to write its record.
    subprocess.run(["chmod", "-R", "u+w", "state/jobs"], check=True)
    pool.kill_supervisor()
    later[0].release()
    states = [info.job_state for info in session.wait_all_terminated([job, *later], PATIENCE)]
    assert (states, pool.lines("ran")) == ([JobState.DONE, JobState.DONE, JobState.FAILED], ["after_success"])


@pytest.mark.parametrize("is_task", [False, True], ids=["job", "task"])
def test_a_failure_in_the_record_beats_exit_0(pool, session, is_task):
    template = sh(f"echo $$ >> pids; {GATE}", setup=":")
    job = session.run_bulk_jobs(template, 1, 2).jobs[1] if is_task else session.run_job(template)
    pool.pids(1 + is_task)
    record = max(pool.folder.glob("state/jobs/**/*.rec"))
    later = dependants(session, job)
    with record.open("a") as file:
        file.write("fail MEMORY_LIMIT a child was killed for memory\n")
    pool.open()
    session.wait_all_terminated(later, PATIENCE)
    assert (job.wait_terminated(PATIENCE).job_state, pool.lines("ran")) == (
        JobState.FAILED,
        ["after_failure"],
    )


@pytest.mark.parametrize(("status", "ran"), [(0, "after_success"), (3, "after_failure")])
def test_the_record_decides_where_no_process_saw_the_end(pool, session, status, ran):
    job = session.run_job(sh(f"cut -d' ' -f6 /proc/$$/stat >> pids; {GATE}; exit {status}", setup=":"))
    later = dependants(session, job)
    [leader] = pool.pids(1)
    pool.kill_supervisor(with_reaper=True)
    pool.open()
    until(lambda: process_state(leader) is None)
    session.wait_all_terminated(later, PATIENCE)
    assert (job.wait_terminated(PATIENCE).exit_status, pool.lines("ran")) == (status, [ran])


def test_the_supervisor_looks_for_records_where_the_library_keeps_them():
    assert records.TASKS_PER_FOLDER == rows.TASKS_PER_FOLDER
