"""What a site says of a job reaches the user: once, and in an exception that can be imported."""

import pytest

import drmaa2py
from drmaa2py import DeniedByDrmsException, DrmCommunicationException, JobState

from .site import DONE, ending, until
from .wrappers import FAIL, WORDS

REFUSAL = "This machine may not submit jobs. Use a login node."
KILLED = f"echo '{WORDS}' >&2; kill -KILL $$"


@pytest.mark.parametrize("ending_with", ["; exit 1", " >&2; exit 255"])
def test_a_wrappers_refusal_is_tried_once(make_site, scheduler, ending_with):
    site = make_site(scheduler)
    session = site.session()
    with (
        site.wrappers.broken(site.commands.submit, f"echo '{REFUSAL}'{ending_with}"),
        pytest.raises(DeniedByDrmsException, match=REFUSAL) as caught,
    ):
        session.run_job(site.job(), key="k")
    assert (caught.value.output, caught.value.command[0]) == (REFUSAL, site.commands.submit)
    calls = site.wrappers.calls(site.commands.submit)
    assert (
        len([call for call in calls if "d2p" in call or site.kind == "htcondor"]) == 1
    )  # Its tag is in its input.
    assert ending(session.run_job(site.job(), key="k")) == DONE
    assert site.final_runs() == {"job": 1}


def test_a_job_that_was_made_unseen_behind_a_refusal_never_runs(make_site):
    site = make_site("slurm-bare")
    site.wrappers.once("sbatch", f'real --hold "$@" >/dev/null; {FAIL}')
    with site.wrappers.broken("squeue", 'real "$@" | head -n 1'), pytest.raises(DeniedByDrmsException):
        site.session().run_job(site.job())
    site.ask("scontrol", "release", *site.queued())
    assert site.final_runs() == {}


def test_the_wrappers_words_survive_an_outage_that_follows(make_site):
    site = make_site("slurm-bare", grace_period=1)
    site.wrappers.always("sbatch", f"echo '{REFUSAL}'; exit 1")
    with site.wrappers.broken("squeue", FAIL), pytest.raises(DrmCommunicationException, match=REFUSAL):
        site.session().run_job(site.job())


def test_a_command_of_unknown_outcome_raises_an_exported_exception(make_site, scheduler):
    site = make_site(scheduler)
    session = site.session()
    job = session.run_job(site.job(submit_as_hold=True))
    array = session.run_bulk_jobs(site.job(submit_as_hold=True), 1, 2)
    calls = [
        (site.commands.submit, lambda: session.run_job(site.job())),
        (site.commands.release, job.release),
        (site.commands.release, array.release),
        (site.commands.cancel, session.terminate_all),
    ]
    for command, call in calls:
        with site.wrappers.broken(command, KILLED), pytest.raises(DrmCommunicationException) as caught:
            call()
        assert type(caught.value) is DrmCommunicationException
        assert WORDS in str(caught.value)
    session.terminate_all()


def test_a_listing_that_hangs_raises_an_exported_exception(make_site):
    site = make_site("slurm-bare", command_timeout=3)
    with drmaa2py.open_monitoring_session("slurm", settings=site.settings) as monitor:
        site.wrappers.always("squeue", "exec sleep 600")
        with pytest.raises(DrmCommunicationException) as caught:
            monitor.get_all_jobs()
    assert type(caught.value) is DrmCommunicationException


def test_a_filters_notice_is_one_warning_and_stays_with_each_job(make_site, warnings):
    site = make_site("slurm-strict")
    with site.session() as session:
        jobs = [session.run_job(site.job(time_limit="30d")) for _ in range(2)]
        assert [ending(job) for job in jobs] == [DONE, DONE]
    assert ["cut to 7 days" in warning for warning in warnings()] == [True]
    assert all("cut to 7 days" in job.get_info().annotation for job in site.session().get_jobs())


def test_a_filters_notice_comes_over_ssh(sshd, warnings):
    sshd("slurm-strict")
    with drmaa2py.create_job_session(contact="slurm+ssh://login") as session:
        job = session.run_job(drmaa2py.JobTemplate(remote_command="true", time_limit="30d"))
        assert ending(job) == DONE
    assert ["cut to 7 days" in warning for warning in warnings()] == [True]


def test_blocked_jobs_keep_their_place_with_one_warning(make_site, warnings):
    site = make_site("slurm-bare", private={})
    session = site.session()
    array = session.run_bulk_jobs(site.job(time_limit="1h", submit_as_hold=True), 1, 3)
    jobs = [*array.jobs, session.run_job(site.job(time_limit="1h", submit_as_hold=True))]
    partition = site.ask("squeue", "--noheader", "--format=%P").split()[0]
    site.cluster.admin(["scontrol", "update", f"PartitionName={partition}", "MaxTime=1"])
    drmaa2py.control_jobs("release", jobs)
    until(lambda: all("limit" in (job.get_info().annotation or "").lower() for job in jobs), "the reason")
    site.await_polls(2)
    assert ({job.get_state()[0] for job in jobs}, len(warnings())) == ({JobState.QUEUED}, 1)
    site.cluster.admin(["scontrol", "update", f"PartitionName={partition}", "MaxTime=UNLIMITED"])
    assert [ending(job) for job in jobs] == [DONE] * 4
