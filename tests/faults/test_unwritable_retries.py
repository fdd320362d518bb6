"""A further attempt that cannot write to the job folder."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from drmaa2py import JobState, Retry, TerminationReason

from .site import DONE, ending, until

PROTECT_OWN_FOLDER = 'chmod u-w "$(dirname "$(readlink /proc/$$/fd/1)")"'


def test_a_local_attempt_that_cannot_start_does_not_end_as_the_one_before(make_site):
    site = make_site("local", grace_period=4)
    job = site.session().run_job(site.job(then=f"{PROTECT_OWN_FOLDER}; exit 75", retry=Retry(3)))
    assert ending(job) == (JobState.FAILED, TerminationReason.START_FAILURE, None)
    assert site.runs() == {"job": 1}


@pytest.mark.slow
def test_a_retry_stays_due_when_slurm_cannot_start_the_requeued_job(make_site):
    site = make_site("slurm-strict")
    then = '[ "$DRMAA2PY_ATTEMPT" != 1 ] || exit 75'
    job = site.session().run_job(site.job(then=then, retry=Retry(2)))
    until(lambda: site.ask("squeue", "--noheader", f"--jobs={job.job_id}", "--format=%r") == "BeginTime\n")
    waiting = ThreadPoolExecutor().submit(ending, job)
    site.await_polls()
    site.ask("scancel", f"--name={site.job_name}.retry")  # Its helper would race with the caller.
    for messages in site.files("*.log"):
        messages.chmod(0o400)
    site.ask("scontrol", "update", f"JobId={job.job_id}", "StartTime=now+3")
    assert waiting.result() == DONE
    assert site.runs() == {"job": 2}
