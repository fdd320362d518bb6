"""A further attempt that cannot write to the job folder."""

from drmaa2py import JobState, Retry, TerminationReason

from .site import ending

PROTECT_OWN_FOLDER = 'chmod u-w "$(dirname "$(readlink /proc/$$/fd/1)")"'


def test_a_local_attempt_that_cannot_start_does_not_end_as_the_one_before(make_site):
    site = make_site("local", grace_period=4)
    job = site.session().run_job(site.job(then=f"{PROTECT_OWN_FOLDER}; exit 75", retry=Retry(3)))
    assert ending(job) == (JobState.FAILED, TerminationReason.START_FAILURE, None)
    assert site.runs() == {"job": 1}
