"""Without trustworthy accounting, the live queue and the library's own records decide."""

import re

import pytest

from drmaa2py import JobState, TerminationReason

from .flavours import WITH_ACCOUNTING
from .site import DONE, PATIENCE, ending, exited, outcome, until
from .wrappers import FAIL, HALF, HANG

EMPTY = {
    "slurm": 'real "$@" | head -n 1',
    "sge": 'echo "error: job id $2 not found" >&2; exit 1',
    "lsf": 'echo "No matching job found" >&2; exit 255',
    "htcondor": "real -xml -constraint false",
}


@pytest.fixture(params=WITH_ACCOUNTING)
def scheduler(request):
    return request.param


def forgetful_site(make_site, scheduler, **settings):
    site = make_site(scheduler, **settings)
    site.forget_ended_jobs()
    return site


@pytest.mark.parametrize("fault", ["absent", "down", "hung", "empty", "half"])
def test_outcomes_are_true_without_accounting(make_site, scheduler, fault):
    site = forgetful_site(make_site, scheduler, command_timeout=8)
    faults = {"absent": "exit 127", "down": FAIL, "hung": HANG, "empty": EMPTY[site.kind], "half": HALF}
    site.wrappers.always(site.commands.accounting, faults[fault])
    session = site.session()
    jobs = session.run_jobs([site.job("a"), site.job("b", "exit 3"), site.job("c", "kill -KILL $$")])
    jobs.append(session.run_job(site.job("d", submit_as_hold=True)))
    jobs[-1].terminate()
    assert [outcome(info) for info in session.wait_all_terminated(jobs, PATIENCE)] == [
        DONE,
        exited(3),
        (JobState.FAILED, TerminationReason.SIGNALED, None),
        (JobState.FAILED, TerminationReason.CANCELLED, None),
    ]
    assert outcome(jobs[1].get_info()) == exited(3)


def without_its_record(site, then):
    """A job that runs to its end and whose record is lost, so that only the scheduler knows the outcome."""
    site.needs_shared_folder("the record comes with the job's output")
    job = site.session().run_job(site.job(then=then, gate="go"))
    site.await_start()
    job.wait_started(PATIENCE)
    [record] = site.files("*.rec")
    record.unlink()
    record.symlink_to("/dev/null")
    site.open_gate()
    return job


def test_late_accounting_is_waited_for(make_site, scheduler):
    site = forgetful_site(make_site, scheduler, grace_period=40)
    with site.wrappers.broken(site.commands.accounting, EMPTY[site.kind]):
        job = without_its_record(site, "exit 3")
        until(lambda: len(site.wrappers.calls(site.commands.accounting)) >= 2)
    assert ending(job) == exited(3)


def test_with_no_evidence_at_all_a_job_is_undetermined_until_accounting_answers(make_site, scheduler):
    site = forgetful_site(make_site, scheduler, grace_period=3)
    with site.wrappers.broken(site.commands.accounting, FAIL):
        job = without_its_record(site, "exit 0")
        assert ending(job) == (JobState.UNDETERMINED, TerminationReason.LOST, None)
    assert job.get_info().job_state is (JobState.DONE if site.commands.accounting else JobState.UNDETERMINED)


@pytest.mark.parametrize("recorded", [True, False])
def test_an_older_job_with_the_same_id_is_not_mistaken_for_ours(make_site, scheduler, recorded):
    """Accounting answers with a real earlier job that was cancelled, under the new job's id."""
    site = forgetful_site(make_site, scheduler, grace_period=6)
    old = site.session("old").run_job(site.job("old", gate="never"))
    site.await_start("old")
    old.terminate()
    ending(old)
    if site.kind == "slurm":
        row = ("sacct", "-XP", "-j", old.job_id, "--format=State,SubmitLine")
        until(lambda: re.search("CANCELLED.*sbatch", site.ask(*row)), "accounting's full record")
        renamed = f"""for word; do shift; case $word in --jobs=*) new=${{word#*=}} word=--jobs={old.job_id} ;; esac
            set -- "$@" "$word"; done; real "$@" | sed -E "s/^{old.job_id}\\b/$new/" """
    elif site.kind == "htcondor":
        as_new = 's/("ClusterId"><i>)[0-9]+/\\1\'"$new"\'/'
        renamed = """new=$(echo "$*" | sed -E 's/.*[{]"([0-9]+).*/\\1/')\n"""
        renamed += f"""real -xml {old.job_id} | sed -E '{as_new}'"""
    elif site.kind == "lsf":
        until(lambda: "Exited" in site.ask("bhist", "-l", old.job_id, check=False))
        renamed = f'for new; do :; done; real -l {old.job_id} | sed "s/^Job <{old.job_id}>/Job <$new>/"'
    else:
        until(lambda: site.ask("qacct", "-j", old.job_id, check=False))
        renamed = f'real -j {old.job_id} | sed "s/^jobnumber .*/jobnumber $2/"'
    site.session("old").close()
    for record in site.files("*.rec"):
        record.unlink()
    site.wrappers.always(site.commands.accounting, renamed)
    if recorded:
        assert ending(site.session().run_job(site.job())) == DONE
    else:
        assert ending(without_its_record(site, "exit 0"))[0] is JobState.UNDETERMINED
