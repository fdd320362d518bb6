"""Retries that a caller submits, and dependants whose scripts left too early. On a scheduler that the test scripts."""

import os
import subprocess
import time
from datetime import timedelta
from pathlib import Path

import pytest

from drmaa2py import InvalidArgumentException, JobState, JobTemplate, Retry
from drmaa2py import TerminationReason as Reason
from drmaa2py._jobs.events import CancelRequested
from drmaa2py._jobs.status import Cancel
from drmaa2py._store.job_folder import JobFolder
from drmaa2py._store.session_table import SessionTable
from drmaa2py.backend import Action

from ..clusters import wait_until

PATIENCE = 30
GIB = 1024**2


@pytest.fixture
def session(open_session):
    return open_session("s", poll_interval=0.2)


@pytest.fixture
def other_process(open_session):
    """Other settings give it a table and a poller of its own."""
    intervals = iter(range(21, 99))
    return lambda: open_session("s", poll_interval=next(intervals) / 100)


def job(attempts=3, retry=None, **fields):
    return JobTemplate(remote_command="true", retry=Retry(attempts, **(retry or {})), **fields)


def plain(**fields):
    return JobTemplate(remote_command="true", **fields)


def ending(job):
    info = job.wait_terminated(PATIENCE)
    return info.job_state, info.termination_reason


def test_memory_and_time_grow_only_after_their_own_limits(session, scripted, monkeypatch):
    monkeypatch.setenv("OF_THE_FIRST", "it's\nhere")
    retried = session.run_job(job(4, min_phys_memory="1G", time_limit="1h"))
    monkeypatch.delenv("OF_THE_FIRST")
    for number, reason in enumerate([Reason.MEMORY_LIMIT, Reason.TIME_LIMIT, Reason.PREEMPTED], 1):
        scripted.submitted(number)
        scripted.end(str(number), 137, reason=reason)
    scripted.submitted(4)
    wait_until(lambda: retried.last_info.native_id == "4", "the last attempt to be known")
    assert (retried.job_id, retried.get_state()[0]) == ("1", JobState.REQUEUED)
    assert "export OF_THE_FIRST=" in Path(f"{scripted.stem('1')}.env").read_text()
    scripted.end("4")
    assert ending(retried) == (JobState.DONE, Reason.EXITED)
    asked = [(each.template.min_phys_memory, each.time_limit) for each in scripted.requests.values()]
    assert asked == [(GIB, 3600), (2 * GIB, 3600), (2 * GIB, 7200), (2 * GIB, 7200)]
    told = [(i.attempt, i.native_id, i.termination_reason, i.granted_memory) for i in retried.get_attempts()]
    assert told == [
        (1, "1", Reason.MEMORY_LIMIT, GIB),
        (2, "2", Reason.TIME_LIMIT, 2 * GIB),
        (3, "3", Reason.PREEMPTED, 2 * GIB),
        (4, "4", Reason.EXITED, 2 * GIB),
    ]
    assert retried.last_info.granted_time == timedelta(hours=2)


def test_a_limit_that_the_site_chose_grows_too(session, scripted):
    session.run_job(job())
    scripted.end("1", 143, reason=Reason.TIME_LIMIT, time_limit=timedelta(minutes=10))
    assert scripted.submitted(2).time_limit == 1200


@pytest.mark.parametrize(
    ("status", "reason"), [(1, Reason.EXITED), (75, Reason.CANCELLED), (143, Reason.CANCELLED)]
)
def test_other_ends_are_not_retried(session, scripted, status, reason):
    retried = session.run_job(job())
    scripted.end("1", status, reason=reason)
    assert ending(retried) == (JobState.FAILED, reason)
    assert list(scripted.requests) == ["1"]


@pytest.mark.parametrize(
    ("lines", "reason"),
    [(["fail MEMORY_LIMIT a step"], Reason.CANCELLED), (["fail MEMORY_LIMIT", "# no retry"], Reason.EXITED)],
)
def test_a_cancel_or_a_scripts_word_stops_a_retry_that_was_due(session, scripted, lines, reason):
    retried = session.run_job(job(min_phys_memory="1G"))
    scripted.note("1", "start 1 n1", "exit 1 - - 2", *lines)
    scripted.show("1", state=JobState.FAILED, reason=reason)
    assert ending(retried) == (JobState.FAILED, Reason.MEMORY_LIMIT)
    assert list(scripted.requests) == ["1"]


def test_a_rivals_late_word_on_one_attempt_says_nothing_of_the_next(session, scripted):
    retried = session.run_job(job())
    late = ["# judged FAILED MEMORY_LIMIT", "# retry MEMORY_LIMIT 200 -"]
    scripted.note("1", "start 1 n1", *late, "start 3 n1", *late, "exit 0 - - 4")
    del scripted.queue["1"]
    assert ending(retried) == (JobState.DONE, Reason.EXITED)


def test_a_rival_that_is_slower_than_the_next_attempt_does_not_have_it_repeated(
    session, scripted, monkeypatch
):
    note = JobFolder.note_in_record

    def overtaken(folder, entry, line):
        monkeypatch.setattr(JobFolder, "note_in_record", note)
        second = scripted.add(tag=scripted.requests["1"].tag.replace(".0.1", ".0.02"), state=JobState.DONE)
        os.symlink(f"1:{second}", f"{scripted.stem('1')}.claim.2")
        scripted.note("1", line.strip(), f"# run 2 {second}", "start 3 n1", "exit 0 - - 4")
        note(folder, entry, line)

    monkeypatch.setattr(JobFolder, "note_in_record", overtaken)
    retried = session.run_job(job(time_limit="1h"))
    scripted.end("1", 143, reason=Reason.TIME_LIMIT)
    wait_until(lambda: retried.last_info.job_state.is_final or len(scripted.requests) > 3, "an outcome")
    assert (retried.last_info.job_state, retried.last_info.attempt) == (JobState.DONE, 2)


def test_a_requeued_job_that_starts_just_after_our_cancel_is_cancelled(open_session, scripted):
    scripted.traits["retries"] = True
    retried = open_session().run_job(job())
    scripted.note("1", "start 1 n1", "exit 75 - - 2", "# retry EXITED - -", "# requeued")
    scripted.show("1", state=JobState.RUNNING)
    left = {"state": JobState.FAILED, "reason": Reason.EXITED, "exit_status": 98}
    scripted.hooks[Action.TERMINATE.value].append(lambda: scripted.show("1", **left))
    retried.terminate()
    assert ending(retried) == (JobState.FAILED, Reason.CANCELLED)


def test_a_run_that_a_rivals_cancel_has_ruled_out_ends_as_cancelled(
    session, other_process, scripted, monkeypatch
):
    retried, rival = session.run_job(job()), other_process()
    claim_run = JobFolder.claim_run

    def after_a_cancel(folder, entry, number, text):
        if entry is retried._entry:
            monkeypatch.setattr(JobFolder, "claim_run", claim_run)
            entries = [rival.get_job("1")._entry]
            entries[0].table.store([(entries, CancelRequested(Cancel(time.time(), Reason.CANCELLED, None)))])
            claim_run(folder, entry, number, "void")
        return claim_run(folder, entry, number, text)

    rival.get_job("1")
    monkeypatch.setattr(JobFolder, "claim_run", after_a_cancel)
    scripted.end("1", 75)
    assert ending(retried) == (JobState.FAILED, Reason.CANCELLED)


def test_a_requeue_that_comes_after_the_watchdogs_cancel_leaves_the_retry_to_a_caller(session, scripted):
    session.run_job(job(time_limit=5))
    ended = ["# watchdog TIME_LIMIT", "fail TIME_LIMIT", "exit 143 TERM TERM 2"]
    scripted.note("1", "start 1 n1", *ended, "# retry TIME_LIMIT - 10", "# requeued")
    scripted.show("1", state=JobState.FAILED, reason=Reason.CANCELLED)
    assert scripted.submitted(2).time_limit == 10


def test_an_outcome_that_a_rival_stores_first_keeps_its_details(
    session, other_process, scripted, monkeypatch
):
    retried, agree_on = session.run_job(job(1)), SessionTable._agree_on

    def overtaken(table, *args, **options):
        monkeypatch.setattr(SessionTable, "_agree_on", agree_on)
        ending(other_process().get_job("1"))
        table.refresh()
        return agree_on(table, *args, **options)

    monkeypatch.setattr(SessionTable, "_agree_on", overtaken)
    scripted.end("1", 3)
    ending(retried)

    def outcomes():
        files = Path(retried._entry.table.session.folder, "log").iterdir()
        return [line for file in files for line in file.read_text().splitlines() if '"ended"' in line]

    wait_until(lambda: len(outcomes()) == 2, "both to store it")
    assert all("dispatch_time" in line for line in outcomes())


def test_the_last_attempts_failure_is_the_outcome(session, scripted):
    retried = session.run_job(job(2))
    scripted.end("1", 75)
    scripted.submitted(2)
    scripted.end("2", 75)
    info = retried.wait_terminated(PATIENCE)
    assert (info.job_state, info.exit_status, info.attempt) == (JobState.FAILED, 75, 2)
    assert len(scripted.requests) == 2


def test_a_job_that_never_begins_runs_out_of_attempts(session, scripted):
    retried = session.run_job(job(3))
    for number in (1, 2, 3):
        scripted.submitted(number)
        scripted.show(str(number), state=JobState.FAILED, reason=Reason.NODE_FAILURE)
    assert ending(retried) == (JobState.FAILED, Reason.NODE_FAILURE)
    assert len(scripted.requests) == 3


def test_runs_that_are_killed_before_their_start_use_attempts(session, scripted):
    retried = session.run_job(job(2))
    scripted.end("1", 75)
    scripted.submitted(2)
    scripted.note("2")
    scripted.show("2", state=JobState.FAILED, reason=Reason.NODE_FAILURE)
    assert ending(retried) == (JobState.FAILED, Reason.NODE_FAILURE)
    assert len(scripted.requests) == 2


def test_a_requeued_run_that_cannot_note_its_start_does_not_end_as_the_attempt_before(open_session, scripted):
    retried = open_session(grace_period=1).run_job(job(2))
    scripted.refuses = lambda request: True
    scripted.note("1", "start 1 n1", "exit 75 - - 2", "# retry EXITED - -", "# requeued", "# run 2 1")
    scripted.show("1", state=JobState.FAILED, reason=Reason.EXITED, exit_status=97)
    assert ending(retried) == (JobState.FAILED, Reason.START_FAILURE)


def test_a_job_that_fails_at_its_maximum_ends_with_that_failure(session, scripted):
    retried = session.run_job(job(9, {"max_memory": "3G"}, min_phys_memory="2G"))
    scripted.end("1", 137, reason=Reason.MEMORY_LIMIT)
    assert scripted.submitted(2).template.min_phys_memory == 3 * GIB
    scripted.end("2", 137, reason=Reason.MEMORY_LIMIT)
    assert ending(retried) == (JobState.FAILED, Reason.MEMORY_LIMIT)
    assert "cannot be given more memory" in retried.last_info.annotation


def test_the_sites_maximum_that_the_script_has_noted_holds(session, scripted):
    session.run_job(job(time_limit=1000))
    scripted.note("1", "start 1 n1", "# granted - 1000 - 1500 n1", "exit 143 TERM TERM 2")
    scripted.show("1", state=JobState.FAILED, reason=Reason.TIME_LIMIT)
    assert scripted.submitted(2).time_limit == 1500


def test_a_hidden_maximum_of_memory_is_found_by_dry_runs(session, scripted, monkeypatch):
    def estimate(backend, request):
        if request.template.min_phys_memory > 3 * GIB:
            raise InvalidArgumentException("no machine has so much")

    monkeypatch.setattr(type(session._scheduler.backend), "estimate", estimate, raising=False)
    session.run_job(job(min_phys_memory="2G"))
    scripted.end("1", 137, reason=Reason.MEMORY_LIMIT)
    assert scripted.submitted(2).template.min_phys_memory == 3 * GIB


def test_a_refusal_of_the_next_attempt_ends_the_job(session, scripted):
    retried = session.run_job(job(time_limit="1h"))
    scripted.refuses = lambda request: request.time_limit > 3600
    scripted.end("1", 143, reason=Reason.TIME_LIMIT)
    assert ending(retried) == (JobState.FAILED, Reason.TIME_LIMIT)
    assert "more than the queue allows" in retried.last_info.annotation


def failed_with_the_caller_gone(session, scripted):
    session.run_job(job(min_phys_memory="1G"), key="k")
    session.close()
    wait_until(lambda: session._poller._thread is None, "the first process to stop polling")
    scripted.end("1", 137, reason=Reason.MEMORY_LIMIT)


def test_a_process_that_only_looks_submits_nothing(session, scripted, other_process):
    failed_with_the_caller_gone(session, scripted)
    looked_at = other_process().find_job("k")
    info = looked_at.get_info()
    assert (info.job_state, info.attempt) == (JobState.REQUEUED, 2)
    assert "waits to be retried after MEMORY_LIMIT" in info.annotation
    assert len(scripted.requests) == 1
    del scripted.queue["1"]  # the reason outlasts the scheduler's memory of it
    other_process().run_job(job(min_phys_memory="1G"), key="k")
    assert scripted.requests["2"].template.min_phys_memory == 2 * GIB
    scripted.end("2")
    assert ending(looked_at) == (JobState.DONE, Reason.EXITED)
    assert len(scripted.requests) == 2


def test_a_job_that_waits_to_be_retried_can_be_cancelled(session, scripted, other_process):
    failed_with_the_caller_gone(session, scripted)
    waiting = other_process().find_job("k")
    waiting.terminate()
    assert ending(waiting) == ending(other_process().find_job("k")) == (JobState.FAILED, Reason.CANCELLED)
    assert (waiting.last_info.exit_status, len(scripted.requests)) == (None, 1)


def test_rivals_agree_on_one_next_attempt(session, scripted, other_process):
    jobs = [session.run_job(job(), key="k"), *(other_process().run_job(job(), key="k") for _ in range(3))]
    scripted.hooks["submit"].append(lambda: time.sleep(0.5))
    scripted.end("1", 75)
    wait_until(lambda: "1" not in {each.last_info.native_id for each in jobs}, "all to know the next attempt")
    (owner,) = {each.last_info.native_id for each in jobs}
    assert os.readlink(f"{scripted.stem('1')}.claim.2") == f"1:{owner}"
    wait_until(lambda: {*scripted.cancelled} == scripted.requests.keys() - {"1", owner}, "duplicates to go")
    scripted.end(owner)
    assert {ending(each) for each in jobs} == {(JobState.DONE, Reason.EXITED)}


def test_attempts_that_a_job_has_submitted_are_followed(session, scripted):
    retried = session.run_job(job(5))
    stem, tag = scripted.stem("1"), scripted.requests["1"].tag
    second = scripted.add(tag=tag.replace(".0.1", ".0.02"), state=JobState.RUNNING)
    for run in (2, 3):
        os.symlink(f"1:{second}", f"{stem}.claim.{run}")
    attempt = "start 1 n1\nexit 75 - - 2\n# retry EXITED - -\n"
    Path(f"{stem}.rec").write_text(f"{attempt}# run 2 2\n{attempt}# requeued\n# run 3 2\nstart 3 n1\n")
    del scripted.queue["1"]
    wait_until(lambda: retried.get_info().native_id == second, "the job's own submission to be known")
    assert (retried.get_state()[0], retried.last_info.attempt) == (JobState.RUNNING, 3)
    retried.terminate()
    assert ending(retried) == (JobState.FAILED, Reason.CANCELLED)
    assert (scripted.cancelled, scripted.calls["submit"]) == ([second], 1)


@pytest.mark.parametrize("is_listed", [True, False])
def test_a_requeued_job_that_is_cancelled_is_not_retried(open_session, scripted, is_listed):
    retried = open_session(grace_period=1).run_job(job())
    scripted.note("1", "start 1 n1", "exit 75 - - 2", "# retry EXITED - -", "# requeued")
    if is_listed:
        scripted.show("1", state=JobState.FAILED, reason=Reason.CANCELLED, exit_status=75)
    else:
        del scripted.queue["1"]
    assert ending(retried) == (JobState.FAILED, Reason.CANCELLED)
    assert (retried.last_info.exit_status, len(scripted.requests)) == (None, 1)


def leave(scripted, job_id, line="# undecided its prerequisite has attempts left"):
    scripted.note(job_id, line)
    scripted.show(job_id, state=JobState.FAILED, reason=Reason.EXITED, exit_status=1)


def test_a_dependant_that_left_between_attempts_waits_for_the_next(session, scripted):
    first = session.run_job(job())
    dependant = session.run_job(plain(after_success=first))
    scripted.end("1", 75)
    leave(scripted, "2")
    assert [each.handle.job_id for each in scripted.submitted(4).after_any] == ["3"]
    scripted.end("3")
    scripted.end("4")
    assert ending(dependant) == (JobState.DONE, Reason.EXITED)
    assert (dependant.job_id, dependant.last_info.native_id, dependant.last_info.attempt) == ("2", "4", 1)


@pytest.mark.parametrize("line", ["# undecided nothing shows", "# ruled out it failed"])
@pytest.mark.parametrize(("kind", "status"), [("after_success", 0), ("after_failure", 3)])
def test_the_callers_outcome_beats_a_dependants_guess(session, scripted, kind, status, line):
    dependant = session.run_job(plain(**{kind: session.run_job(plain())}))
    leave(scripted, "2", line)
    scripted.end("1", status)
    scripted.submitted(3)
    assert f"0 0 {'FAILED' if status else 'DONE'}\n" in Path(f"{scripted.stem('1')}.ends").read_text()
    scripted.end("3")
    assert ending(dependant) == (JobState.DONE, Reason.EXITED)


def test_a_dependant_that_can_never_tell_ends_and_says_why(session, scripted):
    first = session.run_job(plain())
    dependant = session.run_job(plain(after_success=first))
    scripted.end("1")
    ending(first)
    leave(scripted, "2", "# undecided awk is missing")
    scripted.submitted(3)
    leave(scripted, "3", "# undecided awk is missing")
    assert ending(dependant) == (JobState.FAILED, Reason.DEPENDENCY)
    assert (dependant.last_info.annotation, len(scripted.requests)) == ("awk is missing", 3)


def test_a_job_with_retry_cannot_be_waited_for_from_another_session(open_session):
    first = open_session("one").run_job(job())
    with pytest.raises(InvalidArgumentException, match="has retry and is in another session"):
        open_session("two").run_job(plain(after_any=first))
    second = open_session("one").run_job(plain(after_success=first))
    with pytest.raises(InvalidArgumentException, match="waits for one with retry and is in another session"):
        open_session("two").run_job(plain(after_any=second))


def test_reaping_leaves_no_file_of_any_attempt(session, scripted):
    retried = session.run_job(job())
    scripted.end("1", 75)
    scripted.submitted(2)
    Path(f"{scripted.stem('1')}.out.attempt1").touch()
    scripted.end("2", 1)
    ending(retried)
    retried.reap()
    assert not list(Path(scripted.stem("1")).parent.iterdir())


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"attempts": 0}, "attempts: must be at least 1"),
        ({"attempts": 2, "on": ["CANCELLED"]}, "on: a job that ends as CANCELLED is never retried"),
        ({"attempts": 2, "on": "memory_limt"}, "did you mean 'MEMORY_LIMIT'"),
        ({"attempts": 2, "on_exit": [0]}, "on_exit: expected exit statuses from 1 to 255"),
        ({"attempts": 2, "time_factor": 0.5}, "time_factor: must be from 1 to 100"),
    ],
)
def test_a_bad_retry_is_refused(fields, message):
    with pytest.raises(InvalidArgumentException, match=message):
        JobTemplate(retry=fields)


def test_no_retry_is_submitted_while_the_job_folder_is_read_only(session, scripted, caplog):
    retried, folder = session.run_job(job(2)), Path(scripted.stem("1")).parent
    scripted.note("1", f"start {time.time()} n1", f"exit 75 - - {time.time()}")
    folder.chmod(0o500)
    scripted.show("1", state=JobState.FAILED, reason=Reason.EXITED, exit_status=75)
    wait_until(lambda: "Permission denied" in caplog.text, "a warning")
    assert scripted.calls["submit"] == 1
    folder.chmod(0o700)
    scripted.submitted(2)
    scripted.end("2")
    assert ending(retried) == (JobState.DONE, Reason.EXITED)


def test_a_retry_whose_claim_could_not_be_made_gives_way_to_the_next(session, scripted, caplog):
    """Rivals that each took their own for the rightful one would remove each other's."""
    retried, folder = session.run_job(job(2)), Path(scripted.stem("1")).parent
    scripted.hooks["submit"].append(lambda: scripted.calls["submit"] == 2 and folder.chmod(0o500))
    scripted.end("1", 75)
    wait_until(lambda: "Permission denied" in caplog.text, "a warning")
    assert retried.last_info.native_id == "1"
    folder.chmod(0o700)
    wait_until(lambda: retried.last_info.native_id == "3", "another job to get the claim")
    wait_until(lambda: scripted.cancelled == ["2"], "the other to be removed")
    scripted.end("3")
    assert ending(retried) == (JobState.DONE, Reason.EXITED)


def test_an_attempt_that_cannot_note_its_retry_leaves_as_one_with_no_job_folder(session, scripted):
    session.run_job(job(2).replace(remote_command="sh", args=["-c", "exit 75"]))

    def start():
        return subprocess.run(
            ["sh", "-c", scripted.submitted(1).script], env={**os.environ, "JOB": "1"}
        ).returncode

    with scripted.hanging("status"):
        assert start() == 75
        Path(f"{scripted.stem('1')}.rec").chmod(0o400)
        assert start() == 97
