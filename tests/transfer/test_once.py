"""A job that cannot see its claim still runs once, and its files are put in place once."""

import os
import pickle
import subprocess
from pathlib import Path

import pytest

import drmaa2py
from drmaa2py import DrmCommunicationException
from drmaa2py._store import sending, writers
from drmaa2py.backend import Handle, OutcomeUnknown

from ..clusters import wait_until
from .support import ends, outputs, sh, tree


@pytest.fixture
def counted(tmp_path):
    """A template, and how often its command has run."""
    runs = tmp_path / "runs"
    runs.touch()
    return sh('echo >> "$1"', runs), lambda: len(runs.read_text())


def test_of_two_jobs_from_one_command_only_the_claimed_one_runs(session, pool, counted):
    pool.on_submit = lambda request: [pool.accept(request), pool.accept(request)][1]
    job = session.run_job(counted[0])
    wait_until(lambda: all(task.end for task in pool.tasks), "both jobs to end")
    assert (ends(session, job), job.job_id, counted[1]()) == (["DONE"], "2", 1)


def test_a_request_that_arrives_after_its_repetition_does_not_run(session, pool, counted):
    late = []

    def lose_the_first(request):
        late.append(request)
        pool.on_submit = pool.accept
        raise OutcomeUnknown("no answer")

    pool.on_submit = lose_the_first
    outputs(session, session.run_job(counted[0].replace(clean_environment=True)))
    pool.accept(late[0])
    assert wait_until(lambda: pool.tasks[1].end, "the duplicate to end")["exit_status"] == 98
    assert counted[1]() == 1


def test_a_request_that_was_given_up_gets_no_permit(session, pool, counted):
    late = []

    def lose(request):
        late.append(request)
        raise OutcomeUnknown("no answer")

    pool.on_submit = lose
    with pytest.raises(DrmCommunicationException):
        session.run_job(counted[0])
    pool.on_submit = pool.accept
    pool.accept(late[0])
    outputs(session, session.run_job(sh()))
    wait_until(lambda: pool.tasks[0].end, "a poll to remove the late job")
    assert (pool.tasks[0].process, counted[1]()) == (None, 0)


@pytest.mark.parametrize("is_claimed", [False, True])
def test_the_job_of_a_killed_caller_runs_once_its_key_is_used_again(
    contact, pool, counted, tmp_path, is_claimed
):
    request = tmp_path / "request"
    drmaa2py.create_job_session("killed", contact).close()
    if not (child := os.fork()):
        try:
            pool.on_submit = lambda asked: _accept_elsewhere(request, asked, is_claimed)
            sending.permit = lambda *_: os._exit(0)
            drmaa2py.open_job_session("killed").run_job(counted[0], key="k")
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    pool.accept(pickle.loads(request.read_bytes()))
    assert not os.path.exists(pool.tasks[0].request.transfer.permit)
    with drmaa2py.open_job_session("killed") as session:
        outputs(session, session.run_job(counted[0], key="k"))
    assert (len(pool.tasks), counted[1]()) == (1, 1)


def _accept_elsewhere(path, request, goes_on):
    path.write_bytes(pickle.dumps(request))
    return Handle("1") if goes_on else os._exit(0)


def test_streams_are_left_to_the_process_that_is_putting_them_in_place(session, pool, here):
    pool.paused = True
    job = session.run_job(sh("echo once", output_path="log"))
    folder = Path(pool.tasks[0].request.transfer.permit).parent
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as rival:
        (folder / "0.delivered.0").symlink_to(f"{writers.this_writer().split('-')[0]}-{rival.pid}-0 0")
        pool.paused = False
        wait_until(lambda: [*folder.glob("*.read")], "the results to be taken in")
        with pytest.raises(drmaa2py.TimeoutException):
            job.wait_terminated(0.5)
        assert tree(here) == {}
    assert (ends(session, job), tree(here)) == (["DONE"], {"log": "once\n"})
