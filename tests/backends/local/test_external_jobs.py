"""Following the tasks of an array that no session holds."""

import pytest

import drmaa2py as drmaa2
from drmaa2py._poll.poller import poller_for
from drmaa2py.backend import Action


@pytest.mark.parametrize("indices", [range(1, 2001), range(5, 6000, 3)])
def test_each_task_gets_its_own_outcome_and_they_are_followed_as_one(pool, monkeypatch, indices):
    monkeypatch.setenv("DRMAA2PY_STATE_DIR", f"{pool.folder}/state")
    array = pool.submit("exit $((DRMAA2PY_LOCAL_TASK % 7))", indices=indices, hold=True)
    monitor = drmaa2.open_monitoring_session("local?slots=2")
    jobs = {job.last_info.array_index: job for job in monitor.get_all_jobs()}
    for index in (indices[-1], indices[3]):
        jobs[index].release()
        assert jobs[index].wait_terminated(60).exit_status == index % 7
    assert jobs[indices[4]].get_state()[0] is drmaa2.JobState.QUEUED_HELD
    pool.control(Action.TERMINATE, array)
    reasons = [job.wait_terminated(60).termination_reason.name for job in jobs.values()]
    assert (reasons.count("EXITED"), reasons.count("CANCELLED")) == (2, len(indices) - 2)
    assert len(poller_for(monitor._scheduler).external.by_id[array.job_id]) == 1
