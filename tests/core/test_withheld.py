"""Dependencies and `max_parallel` on a scheduler that has neither."""

import pytest

import drmaa2py
from drmaa2py import JobState, JobTemplate, TerminationReason, UnsupportedAttributeException
from drmaa2py.backend import Action, Dependencies

from ..clusters import wait_until

TRUE = JobTemplate(remote_command="true")


@pytest.fixture
def session(open_session, scripted):
    scripted.traits = {"dependencies": Dependencies.NONE}
    return open_session("flow", poll_interval=0.05)


def is_held(scripted, job):
    return scripted.queue[job.job_id].state is JobState.QUEUED_HELD


def after_some_polls(scripted):
    polls = scripted.calls["status"]
    wait_until(lambda: scripted.calls["status"] > polls + 2, "three polls")


def test_a_dependant_is_queued_to_the_user_and_released_when_all_have_succeeded(session, scripted):
    first, second = session.run_job(TRUE), session.run_job(TRUE)
    dependant = session.run_job(TRUE.replace(after_success=[first, second]))
    scripted.end(first.job_id)
    first.wait_terminated()
    first.reap()
    after_some_polls(scripted)
    assert is_held(scripted, dependant)
    assert dependant.get_state()[0] is JobState.QUEUED
    scripted.end(second.job_id)
    wait_until(lambda: not is_held(scripted, dependant), "the release")
    scripted.end(dependant.job_id)
    assert dependant.wait_terminated().job_state is JobState.DONE
    assert scripted.calls["release"] == 1
    dependant.reap()
    assert list(session._table.submissions.values()) == [second._entry.submission]


@pytest.mark.parametrize(("kind", "status"), [("after_success", 1), ("after_failure", 0)])
def test_a_dependant_that_is_ruled_out_is_never_released(session, scripted, kind, status):
    first = session.run_job(TRUE)
    dependant = session.run_job(TRUE.replace(**{kind: first}))
    scripted.end(first.job_id, status)
    assert dependant.wait_terminated().termination_reason is TerminationReason.DEPENDENCY
    assert scripted.calls["release"] == 0


@pytest.mark.parametrize("status", [0, 1])
def test_a_job_from_outside_can_be_waited_for(session, scripted, status):
    outside = scripted.add()
    dependant = session.run_job(TRUE.replace(after_success=outside))
    after_some_polls(scripted)
    assert is_held(scripted, dependant)
    state = JobState.FAILED if status else JobState.DONE
    scripted.show(outside, state=state, reason=TerminationReason.EXITED, exit_status=status)
    if status:
        assert dependant.wait_terminated().termination_reason is TerminationReason.DEPENDENCY
    else:
        wait_until(lambda: not is_held(scripted, dependant), "the release")


def test_the_end_of_another_sessions_job_is_kept_after_all_have_forgotten_it(session, scripted, open_session):
    other = open_session("other", poll_interval=0.05).run_job(TRUE)
    own = session.run_job(TRUE)
    dependant = session.run_job(TRUE.replace(after_success=[other, own]))
    scripted.end(other.job_id)
    other.wait_terminated()
    wait_until(lambda: dependant._entry.submission.ended_outside, "its end to be stored")
    other.reap()
    del scripted.queue[other.job_id]
    scripted.end(own.job_id)
    wait_until(lambda: not is_held(scripted, dependant), "the release")
    assert scripted.queue[dependant.job_id].state is JobState.QUEUED


def test_the_users_hold_and_the_prerequisites_must_both_be_over(session, scripted):
    first = session.run_job(TRUE)
    early = session.run_job(TRUE.replace(after_any=first, submit_as_hold=True))
    late = session.run_job(TRUE.replace(after_any=first))
    assert early.get_state()[0] is JobState.QUEUED_HELD
    early.release()
    late.hold()
    after_some_polls(scripted)
    assert [job.get_state()[0] for job in (early, late)] == [JobState.QUEUED, JobState.QUEUED_HELD]
    assert is_held(scripted, early)
    scripted.end(first.job_id)
    wait_until(lambda: not is_held(scripted, early), "the release")
    after_some_polls(scripted)
    assert is_held(scripted, late)
    late.release()
    assert not is_held(scripted, late)
    assert late.get_state()[0] is JobState.QUEUED


def test_max_parallel_lets_one_more_go_for_each_that_ends(session, scripted):
    jobs = session.run_bulk_jobs(TRUE, 1, 5, max_parallel=2).jobs
    assert [is_held(scripted, job) for job in jobs] == [False, False, True, True, True]
    scripted.end(jobs[1].job_id, 3)
    wait_until(lambda: not is_held(scripted, jobs[2]), "the next release")
    after_some_polls(scripted)
    assert [is_held(scripted, job) for job in jobs[3:]] == [True, True]


def test_whoever_opens_the_session_later_releases_it(session, scripted, open_session):
    first = session.run_job(TRUE)
    dependant = session.run_job(TRUE.replace(after_success=first))
    session.close()
    scripted.end(first.job_id)
    open_session("flow", poll_interval=0.06)  # other settings give it a table of its own
    wait_until(lambda: not is_held(scripted, dependant), "the release")


def test_without_holds_they_are_refused(open_session, scripted):
    scripted.traits = {"dependencies": Dependencies.NONE, "actions": frozenset({Action.TERMINATE})}
    session = open_session()
    with pytest.raises(UnsupportedAttributeException, match="after_any"):
        session.run_job(TRUE.replace(after_any=session.run_job(TRUE)))


def test_tasks_have_the_numbers_that_the_scheduler_gives_them(open_session, scripted):
    scripted.traits = {"max_array_size": 10, "first_task_number": 0}
    session = open_session("numbers")
    jobs = session.run_bulk_jobs(TRUE, 5, 15, 5).jobs
    expected = [("1.0", 5), ("1.1", 10), ("1.2", 15)]
    assert [(job.job_id, job.last_info.array_index) for job in jobs] == expected
    assert list(scripted.requests["1"].indices) == [0, 1, 2]
    with drmaa2py.open_job_session("numbers", settings=drmaa2py.Settings(poll_interval=7)) as again:
        assert again.get_job("1.0").last_info.array_index == 5
