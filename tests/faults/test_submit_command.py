"""Whatever the submit command answers, there is one job, with the right id."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from drmaa2py import DrmCommunicationException, JobState, TerminationReason

from .callers import elsewhere
from .flavours import BARE, case
from .site import CONTROLLERS, DONE, PATIENCE, ending, exited, until
from .wrappers import BANNERS, FAIL, LOST_ANSWERS, WORDS

OWN_ID = 'echo "$DRMAA2PY_JOB_ID"'
# Keeps the request, to be sent by `$here/late` when the test says so.
DELAYED = f"""
cat >"$here/script"
printf '%s\\0' "$0" "$@" >"$here/words"
echo "cd '$PWD' && xargs -0 -a '$here/words' env <'$here/script'" >"$here/late"
echo '{WORDS}' >&2; kill -KILL $$
"""


def send_delayed_request(site):
    subprocess.run(["sh", site.wrappers.folder / "late"], check=True, capture_output=True)


@pytest.mark.parametrize("fault", LOST_ANSWERS)
def test_a_job_whose_id_was_lost_is_adopted(make_site, scheduler, fault):
    site = make_site(scheduler, command_timeout=10)
    site.wrappers.once(site.commands.submit, LOST_ANSWERS[fault])
    job = site.session().run_job(site.job(then=f"{OWN_ID}; exit 3", submit_as_hold=True))
    assert site.queued() == [job.job_id]
    job.release()
    assert ending(job) == exited(3)
    assert job.read_output().strip() == job.job_id
    assert site.final_runs() == {"job": 1}


@pytest.mark.parametrize("name", BARE)
def test_an_array_that_is_over_before_its_submit_command_fails_is_adopted(make_site, name):
    site = make_site(name)
    site.needs_shared_folder("no job runs before its submit command has ended")
    ran = f'until [ "$(wc -l <{site.run_log})" = 3 ]; do sleep 0.2; done'
    site.wrappers.once(site.commands.submit, f'real "$@" >/dev/null; {ran}; {FAIL}')
    array = site.session().run_bulk_jobs(site.job(then="exit $DRMAA2PY_INDEX"), 1, 3)
    assert [ending(job) for job in array.jobs] == [exited(1), exited(2), exited(3)]
    assert site.final_runs() == {"job.1": 1, "job.2": 1, "job.3": 1}


@pytest.mark.parametrize("moment", ["running", "ended", "reaped"])
def test_a_late_duplicate_never_runs(make_site, scheduler, moment):
    site = make_site(scheduler)
    site.wrappers.once(site.commands.submit, DELAYED)
    job = site.session().run_job(site.job(then=OWN_ID, gate="go", rerunnable=True))
    site.await_start()
    if moment != "running":
        site.open_gate()
        assert ending(job) == DONE
    if moment == "reaped":
        job.reap()
    send_delayed_request(site)
    until(lambda: set(site.queued()) <= {job.job_id}, "the duplicate to go")
    site.open_gate()
    assert site.final_runs() == {"job": 1}
    if moment != "reaped":
        assert ending(job) == DONE
        assert job.read_output().split() == [job.job_id]


def test_a_duplicate_that_starts_first_becomes_the_job(make_site, scheduler):
    site = make_site(scheduler)
    site.needs_shared_folder("no job runs before its submit command has ended")
    session, submit = site.session(), site.commands.submit
    site.wrappers.once(submit, DELAYED)
    duplicate_first = f'rm "$here/{submit}.always"; sh "$here/late" >/dev/null'
    started = f"until [ -s {site.run_log} ]; do sleep 0.2; done"
    site.wrappers.always(submit, f'{duplicate_first}; {started}; real "$@"')
    job = session.run_job(site.job(then=f"{OWN_ID}; exit 3", gate="go"))
    dependant = session.run_job(site.job("dependant", after_failure=[job]))
    site.open_gate()
    assert [ending(job), ending(dependant)] == [exited(3), DONE]
    assert job.read_output().split() == [job.job_id]
    assert site.final_runs() == {"job": 1, "dependant": 1}


def test_a_held_duplicate_is_removed_from_the_queue(make_site, scheduler):
    site = make_site(scheduler)
    site.wrappers.once(site.commands.submit, DELAYED)
    job = site.session().run_job(site.job(submit_as_hold=True))
    send_delayed_request(site)
    until(lambda: site.queued() == [job.job_id], "the duplicate to go")
    job.terminate()


def test_a_submission_that_was_given_up_never_runs_even_if_it_arrives(make_site, scheduler):
    site = make_site(scheduler)
    session = site.session()
    with (
        site.wrappers.broken(site.commands.submit, DELAYED),
        pytest.raises(DrmCommunicationException) as caught,
    ):
        session.run_job(site.job(), key="k")
    assert WORDS in str(caught.value)
    send_delayed_request(site)
    assert site.final_runs() == {}
    assert session.get_jobs() == []
    assert ending(session.run_job(site.job(), key="k")) == DONE
    assert site.final_runs() == {"job": 1}


@pytest.mark.parametrize("name", BARE)
def test_a_frozen_controller_that_wakes_up_runs_the_job_once(make_site, name):
    site = make_site(name, private={}, command_timeout=8)
    session = site.session()
    session.render(site.job())  # What it must know of the cluster, it learns now.
    site.cluster.freeze(CONTROLLERS[site.kind])
    before = site.wrappers.calls(site.commands.search)
    with ThreadPoolExecutor() as pool:
        submission = pool.submit(session.run_job, site.job(then=f"{OWN_ID}; exit 3"))
        until(
            lambda: site.wrappers.calls(site.commands.search) != before or submission.done(),
            "the search for the job",
        )
        site.cluster.thaw(CONTROLLERS[site.kind])
        job = submission.result(PATIENCE)
    assert ending(job) == exited(3)
    assert job.read_output().split() == [job.job_id]
    assert site.final_runs() == {"job": 1}


def test_a_lost_id_is_found_while_accounting_is_down(make_site, scheduler):
    site = make_site(scheduler, grace_period=5)
    site.break_accounting()
    site.wrappers.once(site.commands.submit, LOST_ANSWERS["fails"])
    job = site.session().run_job(site.job(submit_as_hold=True))
    assert site.queued() == [job.job_id]
    job.terminate()


@pytest.mark.parametrize("acts", [True, False])
def test_jobs_that_go_in_together_run_once_though_their_release_fails(make_site, scheduler, acts):
    site = make_site(scheduler)
    session = site.session()
    templates = [site.job("a"), site.job("b", priority=-1)]
    session.render(templates[1])
    started = f"until [ -s {site.run_log} ]; do sleep 0.2; done"
    site.wrappers.once(site.commands.release, f'real "$@" >/dev/null; {started}; {FAIL}' if acts else FAIL)
    try:
        jobs = session.run_jobs(templates, keys=["a", "b"])
    except DrmCommunicationException:
        jobs = session.run_jobs(templates, keys=["a", "b"])
    assert [ending(job) for job in jobs] == [DONE, DONE]
    assert site.final_runs() == {"a": 1, "b": 1}


@pytest.mark.parametrize(
    ("name", "wrapper"),
    [
        case("slurm-strict", BANNERS),
        case("slurm-strict", 'echo 2031; real "$@"'),
        case("slurm-strict", 'printf %s "$(real "$@")"'),
        case("slurm-strict", 'echo "Submitted batch job $(real "$@")"'),
        case("slurm-strict", 'echo "$(real "$@");test"'),
        case("slurm-bare-strict", 'echo "Submitted batch job $(real "$@") on cluster test"'),
        case("sge", BANNERS),
        case("sge", 'real "$@"; echo 2031'),
        case("sge", """echo "Your job $(real "$@") (\\"job 17\\") has been submitted" """),
        case("pbs", BANNERS),
        case("lsf", BANNERS),
        case("htcondor", BANNERS),
    ],
    ids=[
        "banners",
        "number",
        "bare",
        "wordy",
        "cluster",
        "wordy_cluster",
        "sge-banners",
        "sge-number",
        "sge-wordy",
        "pbs-banners",
        "lsf-banners",
        "htcondor-banners",
    ],
)
def test_a_site_wrapper_does_not_change_the_id(make_site, name, wrapper):
    site = make_site(name)
    site.wrappers.always(site.commands.submit, wrapper)
    job = site.session().run_job(site.job(then=OWN_ID, submit_as_hold=True))
    assert site.queued() == [job.job_id]
    assert job.get_state()[0] is JobState.QUEUED_HELD
    job.release()
    assert ending(job) == DONE
    assert job.read_output().split() == [job.job_id]
    assert site.final_runs() == {"job": 1}


def test_later_calls_reach_the_cluster_that_the_id_named(make_site):
    """The wrappers play a site of two clusters, where only `--clusters=far` reaches the real one."""
    site = make_site("slurm-strict")
    site.session().render(site.job())
    site.wrappers.always("sbatch", 'echo "$(real "$@");far"')
    for name in ("squeue", "sacct", "scancel", "scontrol"):
        near = 'real "$@" | head -n 1' if name in ("squeue", "sacct") else FAIL
        site.wrappers.always(name, f'if [ "$1" = --clusters=far ]; then shift; real "$@"; else {near}; fi')
    job_id = elsewhere(lambda: site.session().run_job(site.job(submit_as_hold=True, gate="go")).job_id)
    job = site.session().get_job(job_id)
    job.release()
    site.await_start()
    job.terminate()
    assert ending(job)[:2] == (JobState.FAILED, TerminationReason.CANCELLED)
    assert site.final_runs() == {"job": 1}
