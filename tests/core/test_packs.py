"""What a shared job's log and end mean for its commands. On a scheduler that the test scripts."""

import itertools
import threading
import time
from pathlib import Path

import pytest

from drmaa2py import InvalidArgumentException, JobState, JobTemplate, Retry, UnsupportedOperationException
from drmaa2py import TerminationReason as Reason
from drmaa2py._store import bulk_keys, keys

from ..clusters import wait_until

PATIENCE = 30
DONE = (JobState.DONE, Reason.EXITED)


@pytest.fixture
def new_process(open_session):
    """Other settings give each a table and a poller of its own."""
    intervals = itertools.count(20)
    return lambda **settings: open_session("s", poll_interval=next(intervals) / 100, **settings)


@pytest.fixture
def session(new_process):
    return new_process()


def commands(count, **fields):
    return [JobTemplate(remote_command="echo", args=[n], **fields) for n in range(count)]


def log(scripted, job_id, *lines):
    with Path(f"{scripted.stem(job_id)}.pack").open("a") as file:
        file.writelines(f"{line}\n" for line in lines)


def begin(scripted, job_id, attempt=1):
    scripted.note(job_id, f"start {time.time()} n1")
    log(scripted, job_id, f"attempt {attempt}")
    scripted.show(job_id, state=JobState.RUNNING)


def ran(n, status=0):
    return f"{n} start 1 n1", f"{n} exit {status} - - 2"


def endings(session, jobs):
    return [(i.job_state, i.termination_reason) for i in session.wait_all_terminated(jobs, PATIENCE)]


def test_the_shared_job_asks_for_the_commands_that_run_at_once(session, scripted):
    session.run_jobs(commands(10, min_phys_memory=1000, time_limit=100), per_job=6, at_once=3)
    asked = [
        (r.template.min_slots, r.template.min_phys_memory, r.time_limit) for r in scripted.requests.values()
    ]
    assert asked == [(3, 3000, 270)] * 2


def test_each_command_has_its_outcome_while_the_shared_job_runs(session, scripted, new_process):
    jobs = session.run_jobs(commands(4), keys=list("abcd"), per_job=4)
    assert [job.job_id for job in session.get_jobs()] == [f"pack-1-{n}" for n in (1, 2, 3, 4)]
    begin(scripted, "1")
    log(scripted, "1", *ran(0), *ran(1, 3), "2 start 1 n1")
    assert endings(session, jobs[:2]) == [DONE, (JobState.FAILED, Reason.EXITED)]
    for opened in (session, new_process()):
        seen = [opened.find_job(key).get_info() for key in "abcd"]
        assert [(info.job_state.name, info.exit_status) for info in seen] == [
            *(("DONE", 0), ("FAILED", 3), ("RUNNING", None), ("QUEUED", None))
        ]
        assert opened.get_job("pack-1-3") == opened.find_job("c")
    assert jobs[2].last_info.native_id is None


def test_after_a_kill_only_the_commands_that_had_not_begun_run_again(session, scripted):
    jobs = session.run_jobs(commands(3), per_job=3)
    begin(scripted, "1")
    log(scripted, "1", *ran(0), "1 start 1 n1")
    scripted.show("1", state=JobState.FAILED, reason=Reason.PREEMPTED, signal="SIGKILL")
    scripted.submitted(2)
    assert endings(session, jobs[:2]) == [DONE, (JobState.FAILED, Reason.PREEMPTED)]
    assert jobs[2].get_state()[0] is JobState.QUEUED
    begin(scripted, "2", attempt=2)
    log(scripted, "2", *ran(2))
    assert endings(session, jobs[2:]) == [DONE]
    assert jobs[2].last_info.attempt == 1


def test_a_cancel_of_the_shared_job_ends_what_has_not_ended(session, scripted):
    jobs = session.run_jobs(commands(3, retry=Retry(3)), per_job=3)
    begin(scripted, "1")
    log(scripted, "1", *ran(0), "1 start 1 n1", "1 exit 0 - TERM 2")
    scripted.show("1", state=JobState.FAILED, reason=Reason.CANCELLED)
    assert endings(session, jobs) == [DONE, *[(JobState.FAILED, Reason.CANCELLED)] * 2]
    assert list(scripted.requests) == ["1"]


def test_a_retry_runs_in_a_job_of_its_own(session, scripted):
    jobs = session.run_jobs(commands(2, retry=Retry(2), time_limit=10), per_job=2)
    begin(scripted, "1")
    log(scripted, "1", "0 start 1 n1", "0 fail TIME_LIMIT", "0 signaled", "0 exit 143 TERM - 2")
    assert scripted.submitted(2).time_limit == 20
    scripted.end("2")
    assert endings(session, jobs[:1]) == [DONE]
    assert [(i.job_id, i.termination_reason) for i in jobs[0].get_attempts()] == [
        *(("pack-1-1", Reason.TIME_LIMIT), ("pack-1-1", Reason.EXITED))
    ]


def test_a_command_is_cancelled_alone_and_the_shared_job_with_the_last(session, scripted):
    first, second = session.run_jobs(commands(2), per_job=2)
    with pytest.raises(UnsupportedOperationException, match="shares its job"):
        first.hold()
    first.terminate()
    assert endings(session, [first]) == [(JobState.FAILED, Reason.CANCELLED)]
    assert (scripted.cancelled, second.get_state()[0]) == ([], JobState.QUEUED)
    second.terminate()
    assert scripted.cancelled == ["1"]
    assert endings(session, [second]) == [(JobState.FAILED, Reason.CANCELLED)]


def test_a_cancel_counts_only_once_a_running_shared_job_has_heard_it(session, scripted):
    jobs = session.run_jobs(commands(3), per_job=3)
    begin(scripted, "1")
    session.terminate_all(jobs[:2])
    log(scripted, "1", *ran(0), "1 # cancelled")
    assert endings(session, jobs[:2]) == [DONE, (JobState.FAILED, Reason.CANCELLED)]


def test_commands_that_their_prerequisite_rules_out(session, scripted):
    failed = session.run_job(JobTemplate(remote_command="false"))
    early = session.run_jobs(commands(2, after_success=failed), per_job=2)
    scripted.end("1", 1)
    assert endings(session, early) == [(JobState.FAILED, Reason.DEPENDENCY)] * 2
    late = session.run_jobs(commands(2, after_success=failed), per_job=2)
    assert endings(session, late) == [(JobState.FAILED, Reason.DEPENDENCY)] * 2


def test_a_dependant_waits_for_the_shared_job_and_follows_the_command(session, scripted):
    jobs = session.run_jobs(commands(2), per_job=2)
    dependant = session.run_job(JobTemplate(remote_command="true", after_success=jobs[0]))
    assert [each.handle.job_id for each in scripted.requests["2"].after_any] == ["1"]
    begin(scripted, "1")
    log(scripted, "1", *ran(0, 1))
    assert endings(session, [dependant]) == [(JobState.FAILED, Reason.DEPENDENCY)]


def test_an_outcome_that_could_not_be_noted_is_noted_before_a_dependant_runs_again(session, scripted):
    jobs = session.run_jobs(commands(2), per_job=2)
    session.run_job(JobTemplate(remote_command="true", after_any=jobs[0]))
    begin(scripted, "1")
    log(scripted, "1", *ran(0, 1))
    endings(session, jobs[:1])
    ends = Path(f"{jobs[0]._entry.submission.path}.ends")
    wait_until(lambda: ends.exists() and ends.read_text(), "the outcome to be noted")
    ends.unlink()
    scripted.note("2", "# run 1 2", "# undecided a prerequisite may run again")
    scripted.show("2", state=JobState.FAILED, exit_status=1)
    scripted.submitted(3)
    assert ends.read_text() == "0 0 FAILED\n"


def test_keys_and_outcomes_take_no_file_each_and_reaping_leaves_none(session, scripted, new_process):
    names = [f"k{n}" for n in range(600)]
    jobs = session.run_jobs(commands(600), keys=names, per_job=600)
    begin(scripted, "1")
    log(scripted, "1", *(line for n in range(600) for line in ran(n, int(n == 7))))
    endings(session, jobs)
    state = Path(session._stored.state_dir)
    assert len(list(state.rglob("*"))) < 40
    again = new_process().run_jobs(commands(600), keys=names, per_job=600, retry_failed=True)
    assert [n for n in range(600) if again[n].job_id != jobs[n].job_id] == [7]
    for job in jobs:
        job.reap()
    scripted.end("1")
    wait_until(lambda: not list(state.rglob("*.pack")), "the shared job to be reaped")
    assert [job.key for job in new_process().get_jobs()] == ["k7"]
    assert session.find_job("k8") is None


@pytest.mark.parametrize("round_", range(5))
def test_rivals_for_keys_get_the_same_jobs_however_they_take_them(new_process, scripted, round_):
    sessions, barrier, got = [new_process() for _ in range(4)], threading.Barrier(4), {}

    def submit(number):
        barrier.wait()
        jobs = sessions[number].run_jobs(commands(3), keys=list("abc"), per_job=1 + 2 * (number % 2))
        got[number] = [job.job_id for job in jobs]

    threads = [threading.Thread(target=submit, args=[number]) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(PATIENCE)
    assert got == dict.fromkeys(range(4), got[0])
    assert len(scripted.requests) == len({job_id.rpartition("-")[0] or job_id for job_id in got[0]})


@pytest.mark.parametrize("fields", [{"submit_as_hold": True}, {"launch": "per_node"}])
def test_what_a_packed_command_cannot_have_is_refused(session, fields):
    with pytest.raises(InvalidArgumentException, match=f"{next(iter(fields))}: "):
        session.run_jobs(commands(2, **fields), per_job=2)


def test_a_sites_refusal_names_per_job_and_frees_the_keys(session, scripted):
    scripted.refuses = lambda request: request.time_limit > 600
    with pytest.raises(InvalidArgumentException, match=r"per_job: .*more than the queue allows"):
        session.run_jobs(commands(9, time_limit=100), keys=list("abcdefghi"), per_job=9)
    assert session.get_jobs() == []
    assert len(session.run_jobs(commands(9, time_limit=100), keys=list("abcdefghi"), per_job=3)) == 9


def test_a_process_that_was_idle_learns_of_keys_that_were_taken_long_ago(new_process, scripted, monkeypatch):
    idle, other = new_process(), new_process()
    idle.run_jobs([])
    first = other.run_jobs(commands(2), keys=["a", "b"], per_job=2)
    monkeypatch.setattr(bulk_keys, "VISIBLE_WITHIN", -1)
    assert idle.run_job(commands(1)[0], key="a").job_id == first[0].job_id


@pytest.mark.parametrize("per_job", [1, 2])
def test_a_call_that_waited_for_room_goes_on_without_repeating_a_command(session, scripted, per_job):
    def refuse_the_second(request):
        if scripted.requests:
            raise KeyboardInterrupt

    def run():
        return session.run_jobs(commands(4), keys=list("abcd"), per_job=per_job, wait_for_room=True)

    scripted.refuses = refuse_the_second
    with pytest.raises(KeyboardInterrupt):
        run()
    scripted.refuses = lambda request: False
    assert run() == session.get_jobs()
    assert len(scripted.requests) == 4 // per_job


def test_a_rival_that_gave_way_does_not_free_the_key_of_a_failed_command(session, scripted):
    jobs = session.run_jobs(commands(2), keys=["a", "b"], per_job=2)
    keys.holder(session._stored.folder, "a").release()
    begin(scripted, "1")
    log(scripted, "1", *ran(0, 1))
    endings(session, jobs[:1])
    assert session.find_job("a") == jobs[0]
