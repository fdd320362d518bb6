"""`job.as_future()` and `await job`."""

import asyncio
import concurrent.futures as futures
import json
import threading

import pytest

import drmaa2py
from drmaa2py import JobState

from .support import FALSE, HELD, LONG, TRUE, run_program


def test_futures_work_with_wait_and_as_completed(contact):
    with drmaa2py.create_job_session(contact=contact) as session:
        held, good, bad = (session.run_job(template) for template in (HELD, TRUE, FALSE))
        late, early = held.as_future(), [good.as_future(), bad.as_future()]
        done, waiting = futures.wait([late, early[0]], LONG, futures.FIRST_COMPLETED)
        assert (done, waiting) == ({early[0]}, {late})
        assert {each.result().exit_status for each in futures.as_completed(early, LONG)} == {0, 1}
        held.release()
    assert late.result(LONG) == held.last_info  # the session has closed meanwhile
    assert late.result().job_state is JobState.DONE
    assert held.as_future().done()


def test_jobs_work_with_gather_and_as_completed(contact):
    async def main(session):
        jobs = await asyncio.to_thread(session.run_jobs, [HELD, FALSE])
        ends = asyncio.as_completed(jobs)
        first = await next(ends)
        await asyncio.to_thread(jobs[0].release)
        assert [first.job_id, (await next(ends)).job_id] == [jobs[1].job_id, jobs[0].job_id]
        return await asyncio.gather(*jobs)

    with drmaa2py.create_job_session(contact=contact) as session:
        assert [info.job_state for info in asyncio.run(main(session))] == [JobState.DONE, JobState.FAILED]


def test_cancelling_a_future_leaves_the_job_and_other_futures_alone(session):
    job = session.run_job(HELD)
    cancelled, kept = job.as_future(), job.as_future()
    assert cancelled.cancel()
    assert futures.wait([cancelled], 0).done == {cancelled}
    job.release()
    assert kept.result(LONG).job_state is JobState.DONE
    assert cancelled.cancelled()


def test_a_wait_that_times_out_or_whose_loop_ends_leaves_the_job_alone(session, caplog):
    job = session.run_job(HELD)

    async def give_up():
        abandoned = asyncio.ensure_future(job)
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(job, 0.01)
        return abandoned

    async def finish():
        return await job

    assert asyncio.run(give_up()).cancelled()
    job.release()
    assert asyncio.run(finish()).job_state is JobState.DONE
    assert not caplog.records


def test_destroying_the_session_ends_the_wait():
    session = drmaa2py.create_job_session(contact="local")
    future = session.run_job(TRUE.replace(remote_command="sleep", args=[5])).as_future()
    drmaa2py.destroy_session(session)
    assert isinstance(future.exception(LONG), drmaa2py.InvalidSessionException)


def test_a_done_callback_that_hangs_stalls_no_wait(session):
    go, job = threading.Event(), session.run_job(HELD)
    job.as_future().add_done_callback(lambda _: go.wait())
    job.release()
    try:
        job.wait_terminated(LONG)
        assert session.run_job(TRUE).wait_terminated(LONG).job_state is JobState.DONE
    finally:
        go.set()


MANY = """
    import asyncio, json, sys, threading
    import drmaa2py

    blocking = []

    def audit(event, arguments):
        if event.split(".")[0] in ("open", "os", "subprocess", "socket", "time") and watching:
            if threading.current_thread() is threading.main_thread():
                blocking.append(event)

    async def main(array, jobs):
        global watching
        await asyncio.wait([asyncio.ensure_future(jobs[0])], timeout=0)  # imports happen once
        await asyncio.to_thread(int)
        watching = True
        ends = asyncio.gather(*jobs)
        await asyncio.sleep(0.01)
        threads, early = threading.active_count(), ends.done()
        await asyncio.to_thread(array.terminate)
        reasons = [info.termination_reason.name for info in await ends]
        watching = False
        print(json.dumps([threads, early, reasons.count("CANCELLED"), blocking]))

    watching = False
    sys.addaudithook(audit)
    with drmaa2py.create_job_session(contact="local") as session:
        array = session.run_bulk_jobs(drmaa2py.JobTemplate(remote_command="true", submit_as_hold=True), 1, 10_000)
        asyncio.run(main(array, array.jobs))
"""


def test_ten_thousand_awaited_jobs_need_no_threads_and_no_io_on_the_loop(tmp_path):
    threads, early, cancelled, blocking = json.loads(run_program(tmp_path, MANY).stdout)
    assert threads <= 5
    assert (early, cancelled, blocking) == (False, 10_000, [])
