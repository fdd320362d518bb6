"""A row with our job's id is ours only by its tag, or by its owner and submission time."""

import json
import re
import time

import pytest

import drmaa2py
from drmaa2py import InvalidStateException, JobInfo, JobState, TerminationReason

from .callers import elsewhere
from .site import DONE, PATIENCE, ending, until

# As at a site whose submit filter replaces whatever carries the tag.
WITHOUT_TAG = """
for word; do
    shift
    case $word in --comment=*|--output=*|--error=*) ;; *) set -- "$@" "$word" ;; esac
done
real --output=/dev/null "$@"
"""


def plain_job(site, *options, name="plain"):
    words = ["--parsable", "--output=/dev/null", "--chdir=/", f"--job-name={name}", *options]
    return site.ask("sbatch", *words).strip()


def states(site):
    return site.ask("squeue", "--noheader", "--states=all", "--format=%T").split()


def cold_start(site):
    began = time.time()
    site.cluster.cold_start()
    until(lambda: time.time() > began + 4, "a later submission time")


@pytest.mark.parametrize("tag", ["kept", pytest.param("rewritten", marks=pytest.mark.slow)])
def test_jobs_that_get_our_ids_after_a_cold_start_are_not_ours(make_site, tag):
    site = make_site("slurm-bare", private={"settings": {"MinJobAge": 300}}, grace_period=1)
    if tag == "rewritten":
        site.wrappers.always("sbatch", WITHOUT_TAG)
    templates = [site.job("good", gate="go"), site.job("second", gate="go")]
    templates += [site.job("lost", submit_as_hold=True)] * 2
    job_ids = elsewhere(lambda: [site.session().run_job(template).job_id for template in templates])
    site.open_gate()
    until(lambda: states(site).count("COMPLETED") == 2, "two jobs to end")
    cold_start(site)
    assert job_ids == [
        plain_job(site, "--wrap=exit 1"),
        plain_job(site, "--wrap=exit 1", name=site.job_name),
        plain_job(site, "--wrap=true", "--hold"),
        plain_job(site, "--wrap=true", "--hold", name=site.job_name),
    ]
    until(lambda: states(site).count("FAILED") == 2, "the plain jobs to fail")

    session = site.session()
    good, second, lost = map(session.get_job, job_ids[:3])
    with pytest.raises(InvalidStateException):
        lost.release()
    with pytest.raises(InvalidStateException, match="lacks its tag"):
        session.terminate_all()
    assert [ending(good), ending(second)] == [DONE, DONE]
    assert ending(lost)[0] is not JobState.DONE
    with drmaa2py.open_monitoring_session("slurm", settings=site.settings) as monitor:
        assert [job.session_name for job in monitor.get_all_jobs()] == [None] * 4
    assert not site.wrappers.calls("scancel")
    assert site.ask("squeue", "--noheader", "--format=%r").split() == ["JobHeldUser"] * 2
    site.ask("scancel", job_ids[3])


def shift_the_callers_clock(monkeypatch, seconds):
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() + seconds)


@pytest.mark.parametrize("drift", [0, -100, 100])
def test_a_job_whose_tag_was_rewritten_is_followed_whatever_the_clocks_say(make_site, monkeypatch, drift):
    site = make_site("slurm-bare", grace_period=1)
    site.wrappers.always("sbatch", WITHOUT_TAG)

    def submit():
        shift_the_callers_clock(monkeypatch, drift)
        job = site.session().run_job(site.job(submit_as_hold=True))
        # Only a look in its first moments can tell, if the clocks differ.
        return job.job_id, bool(drift) and job.get_info() and site.await_polls(1)

    job_id, _ = elsewhere(submit)
    job = site.session().get_job(job_id)
    site.await_polls(3)
    assert job.get_state()[0] is JobState.QUEUED_HELD
    assert "d2p" not in site.ask("squeue", "--noheader", f"--jobs={job_id}", "--format=%k")
    with drmaa2py.open_monitoring_session("slurm", settings=site.settings) as monitor:
        assert [each.session_name for each in monitor.get_all_jobs(JobInfo(job_id=job_id))] == ["s"]
    job.terminate()
    assert ending(job)[1] is TerminationReason.CANCELLED
    assert site.final_runs() == {}


def test_a_row_that_a_wrong_clock_would_explain_does_not_lose_the_job(make_site, monkeypatch):
    site = make_site("slurm-bare", grace_period=1)
    site.wrappers.always("sbatch", WITHOUT_TAG)

    def submit():
        shift_the_callers_clock(monkeypatch, -100)
        site.wrappers.always("squeue", "exit 1")
        return site.session().run_job(site.job(submit_as_hold=True)).job_id

    job_id = elsewhere(submit)
    site.wrappers.repair("squeue")
    job = site.session().get_job(job_id)
    site.await_polls(3)
    assert job.get_state()[0] is JobState.QUEUED
    site.ask("scontrol", "release", job_id)
    assert ending(job) == DONE


@pytest.mark.parametrize("age", ["older", "newer"])
def test_another_jobs_row_in_accounting_is_not_ours(make_site, age):
    """Our job's id is swapped in the journal for that of a plain job, whose row Slurm's accounting really has."""
    site = make_site("slurm", grace_period=1)

    def fail_plainly():
        began = time.time()
        job_id = site.ask("sbatch", "--parsable", "--output=/dev/null", "--wrap=exit 7").strip()
        until(lambda: "FAILED" in site.ask("sacct", "-n", "-X", "-j", job_id, "-o", "State"), "its row")
        until(lambda: time.time() > began + 3, "a later submission time")
        return job_id

    other = fail_plainly() if age == "older" else None
    own = elsewhere(lambda: site.session().run_job(site.job(submit_as_hold=True), key="k").job_id)
    began = time.time()
    site.ask("scancel", own)
    until(lambda: other or time.time() > began + 4, "a later submission time")
    other = other or fail_plainly()
    for file in site.journal():
        unchecked = re.sub(r',"crc":"\w+"', "", file.read_text())
        file.write_text(unchecked.replace(f'"id":{json.dumps(own)}', f'"id":{json.dumps(other)}'))
    site.wrappers.always("squeue", 'real "$@" | head -n 1')
    info = site.session().find_job("k").wait_terminated(PATIENCE)
    assert (info.job_id, info.job_state, info.exit_status) == (other, JobState.UNDETERMINED, None)
    assert site.wrappers.calls("sacct")
