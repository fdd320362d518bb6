"""`run_job_soon`, and a bounded wait at a site's cap."""

import concurrent.futures
import os
import subprocess
import sys
import threading
from unittest import mock

import pytest

import drmaa2py
from drmaa2py import (
    DrmCommunicationException,
    InvalidArgumentException,
    InvalidSessionException,
    JobState,
    JobTemplate,
    TryLaterException,
    UnsupportedAttributeException,
)
from drmaa2py._model.errors import HostUnreachable

from ..clusters import wait_until

TRUE = JobTemplate(remote_command="true")


@pytest.fixture
def session(open_session, scripted):
    scripted.traits = {"max_array_size": 10_000}
    return open_session(poll_interval=0.05)


def cap_at(scripted, most):
    def check(request):
        live = sum(len(scripted.requests[each].indices or [1]) for each in scripted.live())
        if live + len(request.indices or [1]) > most:
            scripted.calls["refusal"] += 1
            raise TryLaterException("too many jobs")

    scripted.refuses = check


def refuse(scripted, is_unwelcome, words):
    def check(request):
        if is_unwelcome(request):
            scripted.calls["refusal"] += 1
            error = InvalidArgumentException(words)
            error.command = ["submit"]
            raise error

    scripted.refuses = check


def test_calls_do_not_block_and_those_that_wait_go_out_as_one_array(session, scripted):
    with scripted.hanging("submit") as begun:
        first = session.run_job_soon(TRUE)
        begun()
        rest = [session.run_job_soon(TRUE.replace(args=[n]), key=f"k{n}") for n in range(1000)]
        assert not any(future.done() for future in [first, *rest])
        assert not first.cancel()
    jobs = [future.result() for future in rest]
    assert [(job.key, job.job_template.args) for job in jobs] == [(f"k{n}", [str(n)]) for n in range(1000)]
    assert scripted.calls["submit"] == 2


def test_each_call_gets_its_own_refusal(session, scripted):
    session.run_job(TRUE, key="taken")

    refuse(scripted, lambda request: request.template.queue_name == "closed", "the queue is closed")
    with scripted.hanging("submit") as begun:
        session.run_job_soon(TRUE)
        begun()
        good = [session.run_job_soon(TRUE, key="twice") for _ in range(2)]
        other_work = session.run_job_soon(TRUE.replace(args=["x"]), key="taken")
        gpu = session.run_job_soon(TRUE.replace(gpus=1))
        closed = [session.run_job_soon(TRUE.replace(queue_name="closed")) for _ in range(200)]
        kept = session.run_job_soon(TRUE.replace(queue_name="closed"), key="taken")
        good += [session.run_job_soon(TRUE) for _ in range(20)]
    assert len({future.result() for future in good}) == 21
    assert "differs in args" in str(other_work.exception())
    assert type(gpu.exception()) is UnsupportedAttributeException
    assert {str(future.exception()) for future in closed} == {"the queue is closed"}
    assert kept.result() == session.find_job("taken")
    assert scripted.calls["refusal"] < 14
    assert len(session.get_jobs()) == 23


def test_a_refusal_for_one_jobs_name_does_not_reach_the_others(session, scripted):
    refuse(scripted, lambda request: request.name == "bad", "no such names here")
    with scripted.hanging("submit") as begun:
        session.run_job_soon(TRUE)
        begun()
        futures = [session.run_job_soon(TRUE.replace(job_name=name)) for name in ("bad", "one", "two")]
    assert [future.exception() is None for future in futures] == [False, True, True]


def test_closing_sends_a_call_whose_thread_never_started(session, monkeypatch):
    with monkeypatch.context() as patched, pytest.raises(RuntimeError):
        patched.setattr(
            threading.Thread, "start", mock.Mock(side_effect=RuntimeError("can't start new thread"))
        )
        session.run_job_soon(TRUE)
    session.close()
    assert len(session._table.jobs()) == 1


def test_an_outage_is_an_exported_error_for_every_call(session, scripted):
    def fail(request):
        raise HostUnreachable("no route")

    scripted.refuses = fail
    futures = [session.run_job_soon(TRUE) for _ in range(50)]
    assert {type(future.exception()) for future in futures} == {DrmCommunicationException}


def test_at_a_cap_as_many_go_in_as_fit_and_the_others_wait_or_are_refused(session, scripted):
    cap_at(scripted, 5)
    waiting = [session.run_job_soon(TRUE, wait_for_room=True) for _ in range(8)]
    jobs = [future.result() for future in waiting[:5]]
    assert type(session.run_job_soon(TRUE).exception()) is TryLaterException
    assert type(session.run_job_soon(TRUE, wait_for_room=0.2).exception()) is TryLaterException
    assert not any(future.done() for future in waiting[5:])
    wait_until(waiting[7].cancel, "a moment at which it is not going out")
    scripted.queue.clear()
    assert len({*jobs, *(future.result() for future in waiting[5:7])}) == len(session.get_jobs()) == 7
    assert not concurrent.futures.wait(waiting).not_done


def test_a_wait_for_room_can_be_bounded(session, scripted):
    cap_at(scripted, 2)
    with pytest.raises(TryLaterException, match="2 of the 3 went in"):
        session.run_jobs([TRUE] * 3, keys=["a", "b", "c"], wait_for_room="0.2s")
    with pytest.raises(TryLaterException):
        session.run_job(TRUE, wait_for_room=0.1)
    with pytest.raises(InvalidArgumentException, match="wait_for_room"):
        session.run_job(TRUE, wait_for_room="soon")
    scripted.refuses = lambda request: False
    assert len(session.run_jobs([TRUE] * 3, keys=["a", "b", "c"])) == len(session.get_jobs()) == 3


def test_terminate_all_ends_another_threads_wait_for_room(session, scripted):
    cap_at(scripted, 1)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        call = pool.submit(session.run_jobs, [TRUE] * 3, wait_for_room=True)
        wait_until(lambda: scripted.calls["refusal"] > 3, "the call to wait")
        session.terminate_all()
        assert type(call.exception()) is TryLaterException
    assert len(session.get_jobs()) == 1


def test_no_job_can_wait_for_an_array_that_is_only_partly_submitted(session, scripted):
    cap_at(scripted, 2)
    with pytest.raises(TryLaterException):
        session.run_bulk_jobs(TRUE, 1, 4, wait_for_room=0.1)
    array_id = session.get_jobs()[0].job_id.partition(".")[0]
    with pytest.raises(drmaa2py.InvalidStateException, match="only partly submitted"):
        session.run_job(TRUE.replace(after_success=array_id))


def test_closing_sends_what_waits_and_a_callback_may_close(session, scripted):
    futures = [session.run_job_soon(TRUE) for _ in range(5)]
    session.close()
    assert len({future.result(0) for future in futures}) == 5
    with pytest.raises(InvalidSessionException):
        session.run_job_soon(TRUE)
    again, closed = drmaa2py.open_job_session(session.session_name), []
    again.run_job_soon(TRUE).add_done_callback(lambda _: closed.append(again.close()))
    wait_until(lambda: closed, "the callback to close the session")


def test_an_error_in_the_block_ends_the_wait_for_room(session, scripted):
    cap_at(scripted, 0)
    with pytest.raises(KeyboardInterrupt), session:
        future = session.run_job_soon(TRUE, wait_for_room=True)
        raise KeyboardInterrupt
    assert type(future.exception(0)) is TryLaterException


def test_terminate_all_reaches_what_has_not_gone_out(session, scripted):
    with scripted.hanging("submit") as begun:
        going = session.run_job_soon(TRUE)
        begun()
        waiting = session.run_job_soon(TRUE)
        session.terminate_all()
    assert going.result().wait_terminated().termination_reason.name == "CANCELLED"
    assert waiting.cancelled()
    assert scripted.calls["submit"] == 1


def test_variables_directory_and_umask_are_those_of_the_call(tmp_path, monkeypatch):
    show = JobTemplate(remote_command="sh", args=["-c", 'echo "$WHO $(pwd -P) $(umask) ${DRMAA2PY_INDEX-}"'])
    before, futures = os.umask(0o022), []
    with drmaa2py.create_job_session(contact="local") as session:
        for name, mask in [("a", 0o022), ("a", 0o022), ("b", 0o027)]:
            (tmp_path / name).mkdir(exist_ok=True)
            monkeypatch.chdir(tmp_path / name)
            monkeypatch.setenv("WHO", name)
            os.umask(mask)
            futures.append(session.run_job_soon(show))
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("WHO", "late")
        os.umask(before)
        jobs = [future.result() for future in futures]
        session.wait_all_terminated(jobs)
    folder = tmp_path.resolve()
    expected = [f"a {folder}/a 0022 \n", f"a {folder}/a 0022 \n", f"b {folder}/b 0027 \n"]
    assert [job.read_output() for job in jobs] == expected


def test_a_normal_exit_sends_what_waits():
    program = """import atexit, drmaa2py
session = drmaa2py.create_job_session("exiting", "local")
for n in range(2):
    session.run_job_soon(drmaa2py.JobTemplate(remote_command="true"))
atexit.register(session.run_job_soon, drmaa2py.JobTemplate(remote_command="true"))
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    with drmaa2py.open_job_session("exiting") as session:
        assert [info.job_state for info in session.wait_all_terminated(session.get_jobs())] == [
            JobState.DONE
        ] * 3
