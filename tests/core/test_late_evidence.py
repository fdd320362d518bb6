"""UNDETERMINED gives way to evidence until something has acted on it. On a scheduler that the test scripts."""

import itertools

import pytest

from drmaa2py import InvalidStateException, JobState, JobTemplate
from drmaa2py import TerminationReason as Reason
from drmaa2py.backend import Report

PATIENCE = 30
JOB = JobTemplate(remote_command="true")
SUCCESS = ("start 1 n1", "exit 0 - - 2")


@pytest.fixture
def new_process(open_session):
    """Other settings give each a table and a poller of its own."""
    intervals = itertools.count(20)
    return lambda: open_session("s", grace_period=0.5, poll_interval=next(intervals) / 100)


@pytest.fixture
def session(new_process):
    return new_process()


@pytest.fixture
def lost(session, scripted):
    job = session.run_job(JOB, key="k")
    del scripted.queue["1"]
    assert job.wait_terminated(PATIENCE).job_state is JobState.UNDETERMINED
    return job


LOOKS = {
    "get_state": lambda session, job: job.get_state()[0],
    "wait": lambda session, job: job.wait_terminated(PATIENCE).job_state,
    "future": lambda session, job: job.as_future().result(PATIENCE).job_state,
    "get_jobs": lambda session, job: session.get_jobs()[0].last_info.job_state,
}


@pytest.mark.parametrize("look", LOOKS.values(), ids=LOOKS)
def test_a_late_record_gives_the_outcome(session, scripted, lost, new_process, look):
    scripted.note("1", *SUCCESS)
    assert look(session, lost) is JobState.DONE
    assert new_process().find_job("k").last_info.job_state is JobState.DONE


def test_the_schedulers_reason_beats_a_late_record(scripted, lost):
    scripted.note("1", *SUCCESS)
    scripted.accounting["1"] = Report(job_id="1", state=JobState.FAILED, reason=Reason.MEMORY_LIMIT)
    assert lost.wait_terminated(PATIENCE).termination_reason is Reason.MEMORY_LIMIT


def test_late_accounting_gives_the_outcome(scripted, lost):
    scripted.accounting["1"] = Report(job_id="1", state=JobState.FAILED, reason=Reason.NODE_FAILURE)
    assert lost.get_info().termination_reason is Reason.NODE_FAILURE


def test_a_finished_command_is_not_run_again(scripted, lost, new_process):
    scripted.note("1", *SUCCESS)
    again = new_process().run_job(JOB, key="k", retry_failed=True)
    assert (again.job_id, again.last_info.job_state, len(scripted.requests)) == ("1", JobState.DONE, 1)


def test_a_job_that_is_listed_again_is_not_run_a_second_time(session, scripted, lost):
    scripted.queue["1"] = Report(job_id="1", state=JobState.RUNNING, tag=scripted.requests["1"].tag)
    with pytest.raises(InvalidStateException, match="lists it again"):
        session.run_job(JOB, key="k", retry_failed=True)


def test_a_new_dependant_has_the_evidence_read_again(session, scripted, lost):
    scripted.note("1", *SUCCESS)
    assert session.run_job(JOB.replace(after_success=lost)).get_state()[0] is JobState.QUEUED


ACTS = {
    "rerun": lambda session, job: session.run_job(JOB, key="k", retry_failed=True),
    "resubmit": lambda session, job: session.resubmit([job]),
    "dependant": lambda session, job: session.run_job(JOB.replace(after_failure=job)),
}


@pytest.mark.parametrize("act", ACTS.values(), ids=ACTS)
def test_it_stays_once_something_has_acted_on_it(session, scripted, lost, new_process, act):
    act(session, lost)
    scripted.note("1", *SUCCESS)
    assert lost.get_state()[0] is new_process().get_job("1").get_state()[0] is JobState.UNDETERMINED


@pytest.mark.parametrize("kind", ["after_success", "after_failure"])
def test_without_evidence_a_dependant_does_not_run_and_says_why(session, scripted, kind):
    first = session.run_job(JOB)
    dependant = session.run_job(JOB.replace(**{kind: first}))
    del scripted.queue["1"]
    info = dependant.wait_terminated(PATIENCE)
    assert info.termination_reason is Reason.DEPENDENCY
    assert "nothing shows whether the prerequisite 1" in info.annotation
    scripted.note("1", *SUCCESS)
    assert first.get_state()[0] is JobState.UNDETERMINED


@pytest.mark.parametrize(
    ("lines", "reason", "state"),
    [
        ((*SUCCESS, "# judged FAILED MEMORY_LIMIT"), Reason.MEMORY_LIMIT, JobState.FAILED),
        (("start 1 n1", "# judged DONE"), Reason.EXITED, JobState.DONE),
        (("# judged FAILED CANCELLED",), Reason.CANCELLED, JobState.FAILED),
    ],
)
def test_what_a_dependant_heard_outlasts_the_schedulers_memory(session, scripted, lines, reason, state):
    job = session.run_job(JOB)
    scripted.note("1", *lines)
    del scripted.queue["1"]
    info = job.wait_terminated(PATIENCE)
    assert (info.job_state, info.termination_reason) == (state, reason)


def test_a_job_that_ended_while_it_waited_has_nothing_of_its_earlier_attempt(session, scripted):
    job = session.run_job(JOB.replace(rerunnable=True))
    scripted.end("1", 3, reason=Reason.CANCELLED, ended_waiting=True)
    info = job.wait_terminated(PATIENCE)
    assert (info.termination_reason, info.exit_status) == (Reason.CANCELLED, None)


def test_a_script_that_was_killed_after_a_term_has_failed(session, scripted):
    job = session.run_job(JOB)
    scripted.note("1", "start 1 n1", "# caught TERM")
    del scripted.queue["1"]
    assert job.wait_terminated(PATIENCE).termination_reason is Reason.CANCELLED
