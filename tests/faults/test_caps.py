"""A site's cap on submitted jobs. It needs a cluster of its own, so one test does several things."""

import subprocess

import pytest

from drmaa2py import TryLaterException

from ..clusters import FLAVOURS
from .callers import elsewhere
from .site import DONE, PATIENCE, outcome, until

CAP = 3
OPTIONS = {
    "slurm": {"settings": {"AccountingStorageEnforce": "limits"}},
    # It counts an array as one job, so here arrays are small too.
    "sge": {"settings": {"max_u_jobs": CAP, "max_aj_tasks": 2}},
    "pbs": {"settings": [f'set server max_queued="[u:PBS_GENERIC={CAP}]"']},
    "lsf": {"parameters": {"MAX_PEND_JOBS": CAP - 1}},  # The running job does not count.
}
REFUSALS = {
    "slurm": "MaxSubmitJob",
    "sge": "jobs are allowed per user",
    "pbs": "would exceed",
    "lsf": "threshold",
}


@pytest.fixture
def site(make_site, scheduler):
    site = make_site(scheduler, private=OPTIONS[FLAVOURS[scheduler].contact])
    if site.kind != "slurm":
        return site
    site.cluster.admin(["sacctmgr", "-i", "modify", "qos", "normal", "set", f"MaxSubmitJobsPerUser={CAP}"])
    probe = [site.wrappers.real["sbatch"], "--test-only", f"--array=0-{CAP}", "--wrap=true"]
    until(lambda: subprocess.run(probe, capture_output=True).returncode, "the controller to learn of the cap")
    return site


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
