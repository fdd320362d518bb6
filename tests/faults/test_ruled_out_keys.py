"""A job that is ruled out as it is submitted has no claim, so only the journal shows that it is complete."""

from unittest import mock

from drmaa2py._submit import recover, submit

from .callers import Caller
from .site import ending, until


def test_it_is_not_taken_back_by_a_process_that_last_saw_it_half_submitted(make_site):
    site = make_site("local")
    session, rule_out = site.session(), submit._rule_out
    ending(first := session.run_job(site.job("first")))

    def slowly(*args):
        site.open_gate("begun")
        until((site.folder / "go").exists)
        rule_out(*args)

    def submit_rescue():
        with mock.patch.object(submit, "_rule_out", slowly):
            return site.session().run_job(site.job(after_failure=first.job_id), key="rescue").job_id

    submitter = Caller(submit_rescue)
    until((site.folder / "begun").exists)
    assert session.get_jobs() == [first]
    site.open_gate()
    job_id = submitter.result()
    recover.recover_all(session._table)
    assert [job.job_id for job in session.get_jobs()] == [first.job_id, job_id]
