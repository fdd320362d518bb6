"""Holding, suspending and ending jobs, by request and by the clock."""

from datetime import datetime, timedelta

import pytest

from drmaa2py.backend import Action, InvalidStateException, JobState, TerminationReason
from drmaa2py_backends.local.supervisor import processes

from .support import POLITE, TREE, process_state, until


def soon(seconds):
    return datetime.now().astimezone() + timedelta(seconds=seconds)


@pytest.mark.parametrize("prelude", ["", "trap '' TERM; "], ids=["obeys", "ignores"])
def test_a_terminated_job_ends_only_once_all_its_processes_have(pool, prelude):
    job = pool.submit(prelude + TREE)
    pids = pool.pids(4)
    pool.control(Action.TERMINATE, job)
    assert pool.wait(job).reason is TerminationReason.CANCELLED
    assert list(map(process_state, pids)) == [None] * 4


def test_terminating_spares_other_jobs(pool):
    cancelled = pool.submit(TREE)
    pool.pids(4)
    spared = pool.submit(TREE)
    pids = pool.pids(8)[4:]
    pool.control(Action.TERMINATE, cancelled)
    pool.wait(cancelled)
    assert all(map(process_state, pids))
    assert pool.state(spared) is JobState.RUNNING


def test_the_whole_tree_is_suspended_resumed_and_terminated_while_suspended(pool):
    job = pool.submit(["sh", "-c", TREE])
    pids = pool.pids(4)
    for action, state, letter in (
        (Action.SUSPEND, JobState.SUSPENDED, "T"),
        (Action.RESUME, JobState.RUNNING, "S"),
        (Action.SUSPEND, JobState.SUSPENDED, "T"),
    ):
        pool.control(action, job)
        assert pool.state(job) is state
        until(lambda letter=letter: set(map(process_state, pids)) == {letter})
    pool.control(Action.TERMINATE, job)
    end = pool.wait(job)
    assert (end.reason, end.signal) == (TerminationReason.CANCELLED, "SIGTERM")
    assert list(map(process_state, pids)) == [None] * 4


def test_a_clean_exit_is_no_success_once_the_job_is_being_ended(connect):
    pool = connect(slots=3)
    cancelled = pool.submit(POLITE)
    pool.pids(1)
    pool.control(Action.TERMINATE, cancelled)
    jobs = [
        cancelled,
        pool.submit(POLITE, time_limit=1),
        pool.submit(POLITE, template={"deadline_time": soon(1)}),
    ]
    ends = [pool.wait(job) for job in jobs]
    assert [end.reason.name for end in ends] == ["CANCELLED", "TIME_LIMIT", "DEADLINE"]
    assert {end.state for end in ends} == {JobState.FAILED}
    assert ends[0].exit_status == 0


def test_a_deadline_ends_a_job_that_has_not_started(pool):
    jobs = [
        pool.submit("touch ran", hold=True, template={"deadline_time": soon(0.2)}),
        pool.submit("touch ran", template={"deadline_time": soon(-5)}),
    ]
    assert [pool.wait(job).reason for job in jobs] == [TerminationReason.DEADLINE] * 2
    assert not (pool.folder / "ran").exists()


def test_the_time_limit_stands_still_while_a_job_is_suspended(pool):
    job = pool.submit(["sleep", "300"], time_limit=2)
    pool.control(Action.SUSPEND, job)
    pool.wait(pool.submit(["sleep", "300"], time_limit=2))
    assert pool.state(job) is JobState.SUSPENDED
    pool.control(Action.RESUME, job)
    assert pool.wait(job).reason is TerminationReason.TIME_LIMIT


def test_a_job_waits_for_its_start_time(pool):
    start = soon(0.3)
    assert pool.wait(pool.submit(["true"], template={"start_time": start})).started >= start


def test_single_tasks_are_released_held_and_terminated(connect):
    pool = connect(slots=1)
    array = pool.block(indices=range(10, 15), hold=True)
    pool.control(Action.RELEASE, array, (11, 12, 13))
    pool.control(Action.HOLD, array, (13,))
    pool.control(Action.TERMINATE, array, (14, 99))
    states = {index: state.name for index, state in pool.states(array).items()}
    assert states == {10: "QUEUED_HELD", 11: "RUNNING", 12: "QUEUED", 13: "QUEUED_HELD", 14: "FAILED"}
    pool.open()
    pool.control(Action.RELEASE, array)
    assert [index for index, end in pool.wait(array).items() if end.state is not JobState.DONE] == [14]


def test_a_hold_that_comes_too_late_says_so(pool):
    with pytest.raises(InvalidStateException, match="has started"):
        pool.control(Action.HOLD, pool.block())


def test_terminating_an_ended_job_changes_nothing(pool):
    job = pool.submit(["true"])
    end = pool.wait(job)
    pool.control(Action.TERMINATE, job)
    assert pool.wait(job) == end


def test_ps_tells_what_proc_does(pool):
    pool.submit(["sh", "-c", TREE])
    pids = pool.pids(4)
    by_proc, by_ps = (
        {process.pid: process for process in table if process.pid in pids}
        for table in (processes.living(), processes.ask_ps())
    )
    for pid in pids:
        assert by_ps[pid].session == by_proc[pid].session
        assert by_ps[pid].started == pytest.approx(by_proc[pid].started, abs=2.5)
    assert [by_ps[pid].parent for pid in pids].count(pids[0]) >= 2
