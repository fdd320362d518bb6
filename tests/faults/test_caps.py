"""A site's cap on submitted jobs. A real one needs a cluster of its own, so one test does several things."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import drmaa2py.v1 as drmaa
from drmaa2py import JobTemplate, TryLaterException
from drmaa2py.futures import JobExecutor

from ..clusters import FLAVOURS
from .callers import elsewhere
from .site import DONE, PATIENCE, ending, outcome, until

CAP = 3
OPTIONS = {
    "slurm": {"settings": {"AccountingStorageEnforce": "limits"}},
    # It counts an array as one job, so here arrays are small too.
    "sge": {"settings": {"max_u_jobs": CAP, "max_aj_tasks": 2}},
    "pbs": {"settings": [f'set server max_queued="[u:PBS_GENERIC={CAP}]"']},
    "lsf": {"parameters": {"MAX_PEND_JOBS": CAP - 1}},  # The running job does not count.
    "htcondor": {"settings": {"MAX_JOBS_PER_OWNER": CAP}},
}
REFUSALS = {
    "slurm": "MaxSubmitJob",
    "sge": "jobs are allowed per user",
    "pbs": "would exceed",
    "lsf": "threshold",
    "htcondor": "MAX_JOBS_PER_OWNER",
}


@pytest.fixture
def site(make_site, scheduler):
    site = make_site(scheduler, private=OPTIONS[FLAVOURS[scheduler].contact])
    if site.kind == "slurm":
        set_slurms_cap(site, CAP)
    return site


def set_slurms_cap(site, cap):
    def accepts(tasks):
        probe = [site.wrappers.real["sbatch"], "--test-only", f"--array=1-{tasks}", "--wrap=true"]
        return not subprocess.run(probe, capture_output=True).returncode

    site.cluster.admin(["sacctmgr", "-i", "modify", "qos", "normal", "set", f"MaxSubmitJobsPerUser={cap}"])
    until(lambda: (not cap or accepts(cap)) and not accepts(cap + 1), "the controller to learn of the cap")


def test_jobs_go_in_whole_or_not_at_all_or_piece_by_piece(site):
    session = site.session()
    blocker = session.run_job(site.job("blocker", gate="go"))
    site.await_start("blocker")
    too_many = [site.job(f"mixed{n}", priority=-n) for n in range(CAP)]
    with pytest.raises(TryLaterException):
        session.run_jobs(too_many)
    until(lambda: site.queued() == [blocker.job_id], "the parts to be rolled back")
    with pytest.raises(TryLaterException) as caught:
        session.run_bulk_jobs(site.job(), 1, 8, key="k")
    assert REFUSALS[site.kind] in caught.value.output
    until(lambda: site.queued() == [blocker.job_id], "the parts to be rolled back")
    assert session.get_jobs() == [blocker]

    def submit_in_pieces():
        return site.session().run_bulk_jobs(site.job(), 1, 8, key="k", wait_for_room=True)

    # The first caller is killed once some tasks have run, with a piece just gone in.
    submit = site.commands.submit
    with site.wrappers.broken(submit, f'real "$@" || exit; ! grep -q job {site.run_log} || kill -KILL $PPID'):
        assert elsewhere(lambda: bool(submit_in_pieces())) is None
    array = submit_in_pieces()
    site.open_gate()
    infos = session.wait_all_terminated([*array.jobs, blocker], PATIENCE)
    assert [outcome(info) for info in infos] == [DONE] * 9
    assert [info.array_index for info in infos[:8]] == list(range(1, 9))
    assert site.final_runs() == dict.fromkeys(["blocker", *(f"job.{n}" for n in range(1, 9))], 1)


def test_a_cap_of_zero_is_not_waited_for(make_site, monkeypatch):
    site = make_site("slurm", private=OPTIONS["slurm"])
    set_slurms_cap(site, 0)
    monkeypatch.setenv("DRMAA2PY_POLL_INTERVAL", "1")
    hopeless = r"(?s)MaxSubmitJob.*waiting cannot help"
    with (
        JobExecutor(JobTemplate(), contact="slurm") as executor,
        pytest.raises(TryLaterException, match=hopeless),
    ):
        executor.submit(abs, 1)
    with drmaa.Session("slurm") as session, pytest.raises(drmaa.errors.TryLaterException, match=hopeless):
        template = session.createJobTemplate()
        template.remoteCommand = "true"
        session.runJob(template)


@pytest.mark.slow
def test_a_cap_that_another_sessions_job_fills_is_waited_for_with_one_warning(make_site, warnings):
    site = make_site("slurm", private=OPTIONS["slurm"])
    set_slurms_cap(site, 1)
    blocker = site.session("other").run_job(site.job("blocker", gate="go"))
    refusals = len(site.wrappers.calls("sbatch")) + 15
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(site.session().run_job, site.job(), wait_for_room=True)
        until(lambda: len(site.wrappers.calls("sbatch")) > refusals or waiting.done())
        site.open_gate()
        assert (ending(blocker), ending(waiting.result(PATIENCE))) == (DONE, DONE)
    assert sum("waiting for the scheduler to have room" in each for each in warnings()) == 1


@pytest.mark.slow
def test_a_shared_cap_is_given_up_only_on_a_cluster_without_jobs(make_site):
    site = make_site("slurm-bare", private={}, grace_period=1)
    blocker = site.session("other").run_job(site.job("blocker", gate="go"))
    site.wrappers.always("sbatch", "echo 'sbatch: error: AssocGrpSubmitJobsLimit' >&2; exit 1")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(site.session().run_job, site.job(), wait_for_room=True)
        until(lambda: len(site.wrappers.calls("sbatch")) > 5 or waiting.done())
        assert not waiting.done()
        site.open_gate()
        with pytest.raises(TryLaterException, match="waiting cannot help"):
            waiting.result(PATIENCE)
    assert ending(blocker) == DONE
