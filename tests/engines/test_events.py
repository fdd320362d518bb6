"""`register_event_notification`."""

import itertools
import queue
import threading
from collections import Counter

import pytest

import drmaa2py
from drmaa2py import Event, JobState, register_event_notification

from ..clusters.base import wait_until
from .support import FALSE, HELD, LONG, TRUE, run_program

FINAL = (JobState.DONE, JobState.FAILED, JobState.UNDETERMINED)


class Listener(list):
    """A callback that keeps what it hears, and then calls `also`."""

    def __init__(self, also=lambda _: None):
        self.also = also
        register_event_notification(self)

    def __call__(self, notification):
        self.append(notification)
        self.also(notification)

    def ends(self):
        return [(each.job_id, each.job_state) for each in list(self) if each.job_state in FINAL]

    def await_end(self, job):
        wait_until(lambda: job.job_id in dict(self.ends()), f"the event of {job}")


@pytest.fixture(autouse=True)
def unregistered():
    yield
    register_event_notification(None)


@pytest.fixture
def go():
    event = threading.Event()
    yield event
    event.set()


def test_every_job_has_one_final_event_though_nobody_waits(contact):
    heard = Listener()
    with drmaa2py.create_job_session("a", contact) as session, drmaa2py.open_job_session("a") as again:
        good, bad, held = session.run_bulk_jobs(TRUE, 1, 4).jobs, again.run_job(FALSE), session.run_job(HELD)
        held.terminate()
        ruled_out = session.run_job(TRUE.replace(after_success=[bad]))
        for job in (*good, bad, held, ruled_out):
            heard.await_end(job)
        for job in again.get_jobs():
            job.get_info()
            job.reap()
        heard.await_end(
            last := session.run_job(TRUE)
        )  # events are in order, so a repeat would be here by now
    expected = [(job.job_id, JobState.DONE) for job in (*good, last)]
    assert Counter(heard.ends()) == Counter(
        expected + [(j.job_id, JobState.FAILED) for j in (bad, held, ruled_out)]
    )
    assert {(each.event, each.session_name) for each in heard} == {(Event.NEW_STATE, "a")}


def test_events_follow_a_job_through_its_states(session):
    heard = Listener()
    job = session.run_job(HELD.replace(remote_command="sleep", args=[600]))
    job.release()
    job.wait_started(LONG)
    job.suspend()
    job.terminate()
    heard.await_end(job)
    states = [each.job_state.name for each in heard]
    assert [name for name in states if not name.startswith("QUEUED")] == ["RUNNING", "SUSPENDED", "FAILED"]


def test_one_callback_serves_all_open_sessions_and_no_closed_one(session):
    heard = Listener()
    with drmaa2py.create_job_session("other", session.contact) as other:
        heard.await_end(other.run_job(TRUE))
        unheard = other.run_job(TRUE.replace(after_any=[first := session.run_job(HELD)]))
    last = session.run_job(TRUE.replace(after_any=[unheard]), key="last")
    first.release()
    heard.await_end(last)
    assert [each.session_name for each in heard if each.job_state in FINAL] == ["other", "engine", "engine"]


def test_jobs_that_another_process_adds_to_an_open_session_are_heard_of(tmp_path, monkeypatch):
    monkeypatch.setenv("DRMAA2PY_POLL_INTERVAL", "0.5")
    heard = Listener()
    program = """
        import drmaa2py
        print(drmaa2py.open_job_session("engine").run_job(drmaa2py.JobTemplate(remote_command="true")).job_id)
    """
    with drmaa2py.create_job_session("engine", "local"):
        job_id = run_program(tmp_path, program).stdout.strip()
        assert wait_until(heard.ends, "the event") == [(job_id, JobState.DONE)]


def test_a_job_that_ended_while_no_process_looked_is_heard_of_on_opening(tmp_path):
    program = """
        import drmaa2py
        template = drmaa2py.JobTemplate(remote_command="sh", args=["-c", "until [ -e go ]; do sleep 0.1; done"])
        drmaa2py.create_job_session("left", "local").run_job(template)
    """
    run_program(tmp_path, program)
    (tmp_path / "go").touch()
    heard = Listener()
    with drmaa2py.open_job_session("left") as session:
        assert wait_until(heard.ends, "the event") == [(session.get_jobs()[0].job_id, JobState.DONE)]


def test_a_hanging_callback_stalls_nothing_and_loses_nothing(session, go):
    heard = Listener(lambda _: go.wait())
    jobs = [session.run_job(TRUE) for _ in range(5)]
    assert {info.job_state for info in session.wait_all_terminated(jobs, LONG)} == {JobState.DONE}
    assert session.run_job(FALSE).as_future().result(LONG).exit_status == 1
    assert wait_until(lambda: len(heard), "the first call") == 1
    go.set()
    wait_until(lambda: len(heard.ends()) == 6, "the deferred events")


@pytest.mark.parametrize("kind", [ValueError, SystemExit])
def test_a_callback_that_raises_is_logged_and_called_again(session, caplog, kind):
    def fail(_):
        raise kind("from the callback")

    heard = Listener(fail)
    heard.await_end(session.run_job(TRUE))
    heard.await_end(session.run_job(TRUE))
    assert "from the callback" in caplog.text


def test_a_callback_may_submit_and_wait_and_is_never_nested(session):
    depth, depths, outputs = itertools.count(), [], queue.SimpleQueue()

    def react(notification):
        depths.append(next(depth))
        if notification.job_state is JobState.FAILED:
            session.get_job(notification.job_id).reap()
            successor = session.run_job(TRUE.replace(remote_command="echo", args=["next"]))
            successor.wait_terminated(LONG)
            successor.as_future().result(LONG)
            outputs.put(successor.read_output())
        depths.append(next(depth) - depths.pop())

    heard = Listener(react)
    session.run_jobs([FALSE, FALSE])
    assert [outputs.get(timeout=LONG) for _ in range(2)] == ["next\n", "next\n"]
    wait_until(lambda: len(heard.ends()) == 4, "the successors' events")
    register_event_notification(None)
    assert set(depths) == {1}


def test_a_new_callback_takes_over_what_a_hanging_one_has_not_had(session, go):
    old = Listener(lambda _: go.wait())
    jobs = session.run_bulk_jobs(TRUE, 1, 5).jobs
    session.wait_all_terminated(jobs, LONG)
    wait_until(lambda: old, "the first call")
    new = Listener()
    new.await_end(last := session.run_job(TRUE))
    go.set()
    assert len(old) == 1
    assert sorted(old.ends() + new.ends()) == sorted((job.job_id, JobState.DONE) for job in (*jobs, last))


def test_nothing_arrives_after_removal(session, go):
    register_event_notification(None)  # harmless with none
    old = Listener(lambda _: go.wait())
    session.run_job(TRUE).wait_terminated(LONG)
    session.run_job(TRUE).wait_terminated(LONG)
    wait_until(lambda: old, "the first call")
    register_event_notification(None)
    go.set()
    session.run_job(TRUE).wait_terminated(LONG)
    new = Listener()
    new.await_end(last := session.run_job(TRUE))
    assert len(old) == 1
    assert {each.job_id for each in new} == {last.job_id}


def test_a_callback_may_remove_itself(session):
    heard = Listener(lambda _: register_event_notification(None))
    session.wait_all_terminated(session.run_bulk_jobs(TRUE, 1, 3), LONG)
    wait_until(lambda: not any(each.name == "drmaa2py-events" for each in threading.enumerate()), "its end")
    assert len(heard) == 1


def test_the_interpreter_exits_while_a_callback_hangs(tmp_path):
    program = """
        import threading, drmaa2py
        called = threading.Event()
        drmaa2py.register_event_notification(lambda _: (called.set(), threading.Event().wait()))
        drmaa2py.create_job_session(contact="local").run_job(drmaa2py.JobTemplate(remote_command="true"))
        print(called.wait())
    """
    assert run_program(tmp_path, program).stdout == "True\n"


def test_a_callback_must_be_callable():
    with pytest.raises(drmaa2py.InvalidArgumentException, match="callback"):
        register_event_notification("print")
