"""Retries on a real Grid Engine: exit 99 needs no caller, and more time needs one."""

import subprocess
from pathlib import Path

import pytest

import drmaa2py as drmaa2
from drmaa2py import JobState, Retry
from drmaa2py import TerminationReason as Reason

from ..backends.sge.test_live_sessions import PATIENCE, brisk_polls, has_left, sh  # noqa: F401
from ..clusters.base import wait_until
from .test_local import CHECKPOINTS, NOTE, lines


def end_of(job):
    info = job.wait_terminated(PATIENCE)
    return info.job_state, info.termination_reason, info.attempt


def test_a_checkpointing_job_runs_through_three_time_limits_with_the_caller_gone(cluster):
    with drmaa2.create_job_session("s", contact=cluster("sge").contact) as session:
        job = session.run_job(sh(CHECKPOINTS, time_limit=30, warning_time=29, retry=Retry(4)))
        session.run_job(sh("cp attempts seen", after_success=job))
    for count in range(1, 5):
        wait_until(lambda count=count: len(lines()) >= count, f"attempt {count}")
    assert wait_until(lambda: lines("seen"), "the dependant") == ["1", "2", "3", "4"]
    with drmaa2.open_job_session("s") as session:
        job = session.get_job(job.job_id)
        assert end_of(job) == (JobState.DONE, Reason.EXITED, 4)
        attempts = job.get_attempts()
    assert [info.exit_status for info in attempts] == [75, 75, 75, 0]
    assert {info.native_id for info in attempts} == {job.job_id}


@pytest.mark.slow
def test_a_caller_gives_only_the_late_task_more_time_and_the_dependant_waits_for_it(cluster):
    script = "it=$DRMAA2PY_INDEX.$DRMAA2PY_ATTEMPT; echo $it >> attempts; [ $it != 2.1 ] || sleep 300"
    with drmaa2.create_job_session(contact=cluster("sge").contact) as session:
        array = session.run_bulk_jobs(sh(script, time_limit=5, retry=Retry(2, time_factor=10)), 1, 2)
        dependant = session.run_job(sh("sort attempts", after_success=array))
        assert end_of(dependant)[0] is JobState.DONE
        assert dependant.read_output().split() == ["1.1", "2.1", "2.2"]
        assert [end_of(job) for job in array.jobs] == [(JobState.DONE, Reason.EXITED, n) for n in (1, 2)]
        first, second = array.jobs[1].get_attempts()
    assert (first.termination_reason, second.granted_time.total_seconds()) == (Reason.TIME_LIMIT, 50)


def test_a_qdel_never_starts_another_attempt(cluster):
    retry = Retry(3, on=[Reason.SIGNALED, Reason.TIME_LIMIT])
    with drmaa2.create_job_session(contact=cluster("sge").contact) as session:
        job = session.run_job(sh(f"{NOTE}; sleep 300", retry=retry))
        wait_until(lines, "its start")
        subprocess.run(["qdel", job.job_id], check=True, capture_output=True)
        assert end_of(job) == (JobState.FAILED, Reason.CANCELLED, 1)


@pytest.mark.slow
def test_a_caller_submits_the_retry_where_the_site_forbids_exit_99(private_cluster):
    private_cluster("sge", settings={"qmaster_params": "FORBID_RESCHEDULE=true"})
    with drmaa2.create_job_session(contact="sge") as session:
        job = session.run_job(sh(f'{NOTE}; [ "$DRMAA2PY_ATTEMPT" = 2 ] || exit 75', retry=Retry(2)))
        assert end_of(job) == (JobState.DONE, Reason.EXITED, 2)
        assert len({info.native_id for info in job.get_attempts()}) == 2
    assert Path("attempts").read_text() == "1\n2\n"
