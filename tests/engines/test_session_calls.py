"""The calls that adapters and the command line build on."""

import getpass
import os
import subprocess

import pytest

import drmaa2py
from drmaa2py import InvalidArgumentException, JobState, JobTemplate

from .support import HELD, LONG, TRUE


def test_the_files_folder_is_private_reaches_jobs_and_goes_with_the_session(session):
    folder = session.get_files_folder()
    assert os.stat(folder).st_mode & 0o077 == 0
    info = session.run_job(JobTemplate(remote_command="touch", args=[f"{folder}/made"])).wait_terminated(LONG)
    assert os.listdir(folder) == ["made"]
    assert (session.is_remote, session.user_name) == (False, info.job_owner)
    drmaa2py.destroy_session(session)
    assert not os.path.exists(folder)


def test_either_stream_comes_byte_for_byte(session):
    job = session.run_job(JobTemplate(remote_command="sh", args=["-c", r"printf '\377'; printf '\0' >&2"]))
    assert (b"".join(job.tail_bytes()), b"".join(job.tail_bytes("error"))) == (b"\xff", b"\0")
    with pytest.raises(InvalidArgumentException, match="stream: expected 'output' or 'error'"):
        job.tail_bytes("stderr")


def test_control_reaches_the_jobs_of_several_sessions_and_skips_the_wrong_state(session):
    ended = session.run_job(TRUE)
    ended.wait_terminated(LONG)
    with drmaa2py.create_job_session(contact="local?slots=1") as other:
        held = [session.run_job(HELD), other.run_job(HELD)]
        assert not drmaa2py.control_jobs("suspend", [ended, *held])
        assert not drmaa2py.control_jobs("release", [])
        assert drmaa2py.control_jobs("release", [ended, *held])
        assert [job.wait_terminated(LONG).job_state for job in held] == [JobState.DONE] * 2
    with pytest.raises(InvalidArgumentException, match=r"action: .*did you mean"):
        drmaa2py.control_jobs("terminat", held)
    with pytest.raises(InvalidArgumentException, match="jobs: expected a Job"):
        drmaa2py.control_jobs("hold", [ended.job_id])


def test_sessions_are_listed_by_contact(session):
    drmaa2py.create_job_session("other", "local?slots=1").close()
    assert {each.session_name for each in drmaa2py.list_sessions()} == {"engine", "other"}
    assert drmaa2py.list_sessions("local?slots=1") == [
        drmaa2py.SessionInfo(session_name="other", kind="job", contact="local?slots=1")
    ]
    assert drmaa2py.list_sessions("sge") == []


def test_an_external_array_is_found_by_its_id_or_a_tasks(cluster):
    contact = cluster("slurm").contact
    argv = ["sbatch", "--parsable", "--hold", "--array=1-3", "--output=/dev/null", "--wrap=true"]
    array_id = subprocess.check_output(argv, text=True).strip()
    with drmaa2py.open_monitoring_session(contact) as monitor:
        try:
            tasks = monitor.find_jobs(array_id)
            assert [job.job_id for job in tasks] == [f"{array_id}_{index}" for index in (1, 2, 3)]
            assert monitor.find_jobs(f"{array_id}_2") == tasks[1:2]
            assert monitor.find_jobs("9999999") == []
            assert monitor.user_name == getpass.getuser()
        finally:
            subprocess.run(["scancel", array_id], check=True)
