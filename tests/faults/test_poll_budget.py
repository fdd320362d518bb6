"""Status commands do not grow with jobs, sessions or threads."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import drmaa2py
from drmaa2py import DrmCommunicationException, JobState, TimeoutException

from .site import DONE, PATIENCE, outcome
from .wrappers import FAIL


def allowance(since):
    """A burst of 4, then one in 2.5 seconds. A slow machine only raises it."""
    return 4 + (time.monotonic() - since) / 2.5 + 1


@pytest.mark.parametrize("outage", [False, True], ids=["calm", "outage"])
def test_many_jobs_sessions_and_threads_share_one_budget(make_site, scheduler, outage):
    site = make_site(scheduler, poll_interval=30)
    sessions = [site.session(f"s{n}") for n in range(8)]
    arrays = [session.run_bulk_jobs(site.job(submit_as_hold=True), 1, 125) for session in sessions]
    if outage:
        site.wrappers.always(site.commands.status, FAIL)
    since, before, enough = time.monotonic(), len(site.wrappers.calls()), threading.Event()

    def pester(n):
        session, jobs = sessions[n % 8], arrays[n % 8].jobs
        while not enough.wait(0.25):
            with contextlib.suppress(DrmCommunicationException):
                assert jobs[n].get_state()[0] is JobState.QUEUED_HELD
                jobs[n + 1].get_info()
            with contextlib.suppress(TimeoutException):
                session.wait_any_started(jobs[:5], 0)

    with ThreadPoolExecutor(32) as pool:
        threading.Timer(6, enough.set).start()
        list(pool.map(pester, range(32)))
    assert 0 < len(site.wrappers.calls()) - before <= allowance(since)
    site.wrappers.repair(site.commands.status)
    site.ask(site.commands.cancel, *set(site.queued()), check=False)  # bkill fails for whole arrays.


def test_jobs_that_end_one_by_one_do_not_cost_a_command_each(make_site, scheduler):
    site = make_site(scheduler, poll_interval=30)
    session = site.session()
    since, before = time.monotonic(), site.polls()
    # While one job is left, no query is free.
    held = session.run_job(site.job(submit_as_hold=True))
    array = session.run_bulk_jobs(site.job(), 1, 40)
    assert {outcome(info) for info in session.wait_all_terminated(array, PATIENCE)} == {DONE}
    # Only its history can tell HTCondor's word on a job that has left the queue, so each poll may ask that too.
    commands = site.polls() - before + len(site.wrappers.calls(site.commands.accounting))
    assert commands <= allowance(since) * (2 if site.kind == "htcondor" else 1)
    assert len(site.wrappers.calls(site.commands.submit)) == 2
    held.terminate()
    assert len(site.wrappers.calls(site.commands.cancel)) == 1


def test_jobs_from_outside_the_library_share_their_polls(make_site):
    site = make_site("slurm-strict")
    plain = [
        "--parsable",
        "--hold",
        "--time=1",
        "--output=/dev/null",
        f"--chdir={site.folder}",
        "--wrap=true",
    ]
    job_ids = [site.ask("sbatch", *plain).strip() for _ in range(20)]
    since = time.monotonic()
    with drmaa2py.open_monitoring_session(site.contact, settings=site.settings) as monitor:
        jobs = [job for job_id in job_ids for job in monitor.find_jobs(job_id)]
        assert [job.get_state()[0] for job in jobs] == [JobState.QUEUED_HELD] * 20
        site.ask("scancel", *job_ids)
        assert [job.wait_terminated(PATIENCE).job_state for job in jobs] == [JobState.FAILED] * 20
    assert site.polls() <= 2 * allowance(since)  # look-ups may add a query in 3 seconds
