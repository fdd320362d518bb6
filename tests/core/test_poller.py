"""One job's trouble, or one slow command, touches nothing else. Shown on a scheduler that the test scripts."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import drmaa2py
from drmaa2py import DrmCommunicationException, JobState, JobTemplate, TerminationReason
from drmaa2py._poll.wakeup import Wakeup

from ..clusters import wait_until

PATIENCE = 20
JOB = JobTemplate(remote_command="true")


@pytest.fixture
def session(open_session):
    return open_session()


@pytest.fixture
def in_thread():
    """Starts a call, and gives its future."""
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)


def reason(job):
    return job.wait_terminated(PATIENCE).termination_reason


def unreachable():
    raise DrmCommunicationException("the status command fails")


def test_a_job_is_cancelled_while_the_status_command_fails(session, scripted):
    job = session.run_job(JOB)
    scripted.hooks["status"].append(unreachable)
    wait_until(lambda: scripted.calls["status"] > 1, "the outage to be known")
    job.terminate()
    assert scripted.cancelled == [job.job_id]
    scripted.hooks.clear()
    assert reason(job) is TerminationReason.CANCELLED


def test_a_job_is_cancelled_while_the_status_command_hangs(session, scripted, clock, in_thread):
    with scripted.hanging("status") as has_begun:
        job = session.run_job(JOB)
        has_begun()
        clock.advance(60)
        in_thread(job.terminate).result(PATIENCE)
        assert scripted.cancelled == [job.job_id]


def test_no_job_waits_for_the_accounting_of_another(session, scripted, clock, in_thread):
    slow, quick, cancelled, forgotten = (session.run_job(JOB) for _ in range(4))
    with scripted.hanging("accounting") as has_begun:
        scripted.forget(slow.job_id, TerminationReason.NODE_FAILURE)
        has_begun()
        clock.advance(20)
        in_thread(cancelled.terminate).result(PATIENCE)
        scripted.end(quick.job_id)
        scripted.forget(forgotten.job_id, TerminationReason.PREEMPTED)
        assert quick.wait_terminated(PATIENCE).job_state is JobState.DONE
        assert (reason(cancelled), reason(forgotten)) == (
            TerminationReason.CANCELLED,
            TerminationReason.PREEMPTED,
        )
        assert slow.last_info.termination_reason is None
    assert reason(slow) is TerminationReason.NODE_FAILURE


def test_a_state_that_only_accounting_knows_is_waited_for(session, scripted, clock, in_thread):
    job = session.run_job(JOB)
    with scripted.hanging("accounting") as has_begun:
        scripted.forget(job.job_id, TerminationReason.NODE_FAILURE)
        has_begun()
        state = in_thread(job.get_state)
        clock.advance(1000)  # past the grace period
        polls = scripted.calls["status"]
        wait_until(lambda: scripted.calls["status"] > polls, "another poll")
    assert state.result(PATIENCE)[0] is JobState.FAILED


def test_a_dependants_end_is_explained_by_a_prerequisite_whose_accounting_is_slow(session, scripted):
    first = session.run_job(JOB)
    second = session.run_job(JOB.replace(after_success=[first]))
    with scripted.hanging("accounting") as has_begun:
        scripted.forget(first.job_id, TerminationReason.NODE_FAILURE)
        has_begun()
        scripted.show(second.job_id, state=JobState.FAILED, reason=TerminationReason.CANCELLED)
        polls = scripted.calls["status"]
        wait_until(lambda: scripted.calls["status"] > polls + 1, "two polls")
    assert reason(second) is TerminationReason.DEPENDENCY


@pytest.mark.parametrize(
    "wrong", [{"machines": object()}, {"cpu_time": "long"}, {"slots": "four"}, {"indices": 3}, {"started": 5}]
)
def test_a_report_with_a_value_of_the_wrong_type_touches_no_other_job(session, scripted, wrong, caplog):
    odd, later = session.run_job(JOB), session.run_job(JOB)
    scripted.end(odd.job_id, **wrong)
    scripted.end(later.job_id, 3)
    assert later.wait_terminated(PATIENCE).exit_status == 3
    scripted.end((last := session.run_job(JOB)).job_id)
    assert last.wait_terminated(PATIENCE).job_state is JobState.DONE
    assert "cannot follow jobs" not in caplog.text


def test_a_faulty_row_of_accounting_costs_no_other_job_its_own(session, scripted):
    odd, other = session.run_job(JOB), session.run_job(JOB)
    with scripted.hanging("status") as has_begun:
        has_begun()
        scripted.show(odd.job_id, indices=3)
        for job in (odd, other):
            scripted.forget(job.job_id, TerminationReason.MEMORY_LIMIT)
    assert reason(other) is TerminationReason.MEMORY_LIMIT


def test_sessions_share_their_polls_whatever_their_state_folders(open_session, scripted, clock, tmp_path):
    jobs = [open_session(state_dir=tmp_path / str(number)).run_job(JOB) for number in range(12)]
    with scripted.hanging("status") as has_begun:
        has_begun()
        for job in jobs:
            scripted.end(job.job_id)
        before = scripted.calls["status"]
    assert [job.wait_terminated(PATIENCE).job_state for job in jobs] == [JobState.DONE] * 12
    assert scripted.calls["status"] == before + 1


def test_a_poll_from_before_a_hold_does_not_undo_it(session, scripted):
    job, other = session.run_job(JOB), session.run_job(JOB)
    scripted.show(other.job_id, state=JobState.RUNNING)
    with scripted.hanging("status") as has_begun:
        has_begun()
        job.hold()
    other.wait_started(PATIENCE)
    assert job.last_info.job_state is JobState.QUEUED_HELD


def test_a_submitter_that_was_paused_does_not_queue_an_ended_job_again(open_session, scripted, in_thread):
    session = open_session()
    with scripted.hanging("submit") as has_begun:
        submitting = in_thread(session.run_job, JOB)
        has_begun()
        scripted.end("1")
    job = submitting.result(PATIENCE)
    assert job.wait_terminated(PATIENCE).job_state is job.get_state()[0] is JobState.DONE


def test_pairs_of_terminate_and_status_are_not_held_to_the_poll_budget(session, scripted, monkeypatch):
    jobs = [session.run_job(JOB) for _ in range(21)]
    monkeypatch.setattr("drmaa2py._poll.interval._REFILL_SECONDS", 1e6)
    for job in jobs[:20]:
        job.terminate()
        assert job.get_state()[0] is JobState.FAILED
    assert scripted.calls["status"] < 50


def test_external_jobs_are_found_and_followed_by_shared_polls(session, scripted):
    job_ids = [scripted.add() for _ in range(20)]
    with drmaa2py.open_monitoring_session(session.contact) as monitor:
        jobs = [job for job_id in job_ids for job in monitor.find_jobs(job_id)]
        assert [job.get_state()[0] for job in jobs] == [JobState.QUEUED] * 20
        for job_id in job_ids:
            scripted.show(job_id, state=JobState.DONE)
        assert [job.wait_terminated(PATIENCE).job_state for job in jobs] == [JobState.DONE] * 20
    assert scripted.calls["status"] < 10


def test_a_signal_handler_can_cancel_wherever_it_interrupts_a_submission(
    session, scripted, monkeypatch, caplog
):
    """A handler runs between two lines of the main thread, with whatever locks that holds. So does a tracer."""
    monkeypatch.setattr("drmaa2py._poll.control._STATUS_PATIENCE", 0)
    spare, package, seen = session.run_jobs([JOB] * 1500), os.path.dirname(drmaa2py.__file__), {}

    def interrupt(frame, event, _):
        if not frame.f_code.co_filename.startswith(package):
            return None
        if (line := (frame.f_code.co_filename, frame.f_lineno)) not in seen:
            seen[line] = session.get_jobs()[len(seen)]
            session.terminate_all([seen[line]])
        return interrupt

    tracer = sys.gettrace()
    sys.settrace(interrupt)
    try:
        job = session.run_job(JOB, key="interrupted")
    finally:
        sys.settrace(tracer)
    assert len(seen) > 300
    assert scripted.cancelled == [each.job_id for each in spare[: len(seen)]]
    session.terminate_all()
    assert {info.termination_reason for info in session.wait_all_terminated([*spare, job], PATIENCE)} == {
        TerminationReason.CANCELLED
    }
    assert not caplog.text


def test_a_signal_handler_does_not_wait_for_a_reader_of_the_journal_that_waits_for_its_thread(
    session, scripted, in_thread
):
    job, table = session.run_job(JOB), session._table
    reading, read = threading.Event(), table._journal.lines

    def read_a_new_entry():
        reading.set()
        yield from [({"op": "pinned", "token": job._entry.submission.intent.token}, ""), *read()]

    def interrupted_thread():
        with table.lock:
            table._journal.lines = read_a_new_entry
            in_thread(table.refresh)
            reading.wait()
            session.terminate_all()

    in_thread(interrupted_thread).result(PATIENCE)
    assert scripted.cancelled == [job.job_id]


def test_a_wait_times_out_however_short_its_timeout():
    wakeup = Wakeup()
    for _ in range(20_000):
        wakeup.set()
        wakeup.set()
        assert (wakeup.wait(0), wakeup.wait(1e-7), wakeup.wait(-1)) == (True, False, False)


def in_child(function):
    """What the function returns in a forked child, which must be a number below 100."""
    if not (pid := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(2 * PATIENCE)
        try:
            os._exit(function())
        finally:
            os._exit(100)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_runs_none_of_its_parents_callbacks(session, scripted):
    job, calls = session.run_job(JOB), []
    (future := job.as_future()).add_done_callback(calls.append)

    def child():
        scripted.end(job.job_id)
        assert future.result(PATIENCE).job_state is JobState.DONE
        scripted.end((later := session.run_job(JOB.replace(job_name="own"))).job_id)
        later.as_future().result(PATIENCE)
        return len(calls)

    drmaa2py.register_event_notification(lambda event: event.job_id == job.job_id and calls.append(event))
    try:
        assert in_child(child) == 0
        wait_until(lambda: len(calls) >= 2, "the parent's two callbacks")
    finally:
        drmaa2py.register_event_notification(None)
    assert calls.count(future) == 1
    assert [call.job_state for call in calls if call is not future] == [JobState.DONE]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_wait_for_its_parents_worker(session, scripted):
    job = session.run_job(JOB)
    with scripted.hanging("accounting") as has_begun:
        scripted.forget(job.job_id, TerminationReason.NODE_FAILURE)
        has_begun()
        assert in_child(lambda: int(reason(job) is TerminationReason.NODE_FAILURE)) == 1
