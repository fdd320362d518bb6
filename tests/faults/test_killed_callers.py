"""A key's command runs exactly once, wherever its caller dies and however many race for it."""

import itertools
import multiprocessing
import os
import signal

import pytest

from drmaa2py import JobState, TerminationReason

from .callers import Caller, elsewhere, killed_at
from .flavours import BARE, LOCAL
from .site import DONE, PATIENCE, ending, exited, outcome, until


def single(site, session, name):
    return [session.run_job(site.job(name, "exit 3"), key=name)]


def together(site, session, name):
    """Different resources make two submissions, which go in held and are then released."""
    templates = [site.job(f"{name}a", "exit 3"), site.job(f"{name}b", "exit 3", priority=-1)]
    return session.run_jobs(templates, keys=[f"{name}a", f"{name}b"])


@pytest.mark.parametrize("rerun", ["at_once", "when_it_is_over"])
@pytest.mark.parametrize("submit", [single, together])
@pytest.mark.parametrize("name", [*BARE, LOCAL])
def test_a_caller_killed_at_any_point_can_run_again(make_site, name, submit, rerun):
    site = make_site(name)
    site.session().render(site.job())

    def killed(point):
        session = site.session(f"s{point}")
        with killed_at(point):
            return bool(submit(site, session, f"p{point}"))

    def again(point):
        return [job.job_id for job in submit(site, site.session(f"s{point}"), f"p{point}")]

    ids = []
    for last in itertools.count():
        survived = elsewhere(killed, last)
        if rerun == "at_once":
            ids += elsewhere(again, last)
        if survived:
            break
    if rerun == "when_it_is_over":
        site.await_start(f"p{last}" if submit is single else f"p{last}b")
        ids = [job_id for point in range(last + 1) for job_id in elsewhere(again, point)]
    jobs = [job for point in range(last + 1) for job in site.session(f"s{point}").get_jobs()]
    assert last >= 4
    assert [job.job_id for job in jobs] == ids
    assert {ending(job) for job in jobs} == {exited(3)}
    runs = site.final_runs()
    assert (len(runs), set(runs.values())) == (len(jobs), {1})


@pytest.mark.parametrize("submit", [single, together])
def test_eight_processes_that_race_for_a_key_get_one_job(make_site, backend, submit):
    site = make_site(backend)
    barrier = multiprocessing.get_context("fork").Barrier(8)

    def race():
        barrier.wait(PATIENCE)
        session, ids = site.session(), []
        for name in ("x", "y", "z"):
            barrier.wait(PATIENCE)
            ids += [job.job_id for job in submit(site, session, name)]
        return ids

    answers = [caller.result() for caller in [Caller(race) for _ in range(8)]]
    jobs = site.session().get_jobs()
    assert answers == [answers[0]] * 8
    assert sorted(job.job_id for job in jobs) == sorted(answers[0])
    assert {ending(job) for job in jobs} == {exited(3)}
    assert list(site.final_runs().values()) == [1] * len(jobs)


def test_a_submit_command_that_outlives_its_caller_causes_no_second_run(make_site, scheduler):
    site = make_site(scheduler)
    gate = f"until [ -e {site.folder}/send ] || [ ! -e {site.run_log} ]; do sleep 0.2; done"
    site.wrappers.once(
        site.commands.submit,
        f'cat >"$here/script"; kill -KILL $PPID; {gate}; real "$@" <"$here/script" >"$here/sent"',
    )
    assert elsewhere(lambda: site.session().run_job(site.job(), key="k")) is None
    job = site.session().run_job(site.job(), key="k")
    site.open_gate("send")
    sent = site.wrappers.folder / "sent"
    until(lambda: sent.exists() and sent.read_text(), "the first submit command")
    assert ending(job) == DONE
    assert site.final_runs() == {"job": 1}


def test_a_job_without_a_key_is_not_lost_with_its_caller(make_site, scheduler):
    site = make_site(scheduler)
    site.wrappers.once(site.commands.submit, 'real "$@" >/dev/null; kill -KILL $PPID')
    assert elsewhere(lambda: site.session().run_job(site.job(then="exit 3"))) is None
    assert [ending(job) for job in site.session().get_jobs()] == [exited(3)]
    assert site.final_runs() == {"job": 1}


def test_half_of_a_split_array_is_rolled_back(make_site):
    site = make_site("slurm-bare-strict")
    site.wrappers.once("sbatch", 'real "$@"')
    with site.wrappers.broken("sbatch", "kill -KILL $PPID"):
        assert elsewhere(lambda: site.session().run_bulk_jobs(site.job(), 1, 12)) is None
    assert site.queued()
    assert site.session().get_jobs() == []
    assert site.final_runs() == {}


def test_a_cancel_is_carried_out_though_its_caller_died_before_sending_it(make_site, scheduler):
    site = make_site(scheduler)
    site.wrappers.once(site.commands.cancel, "kill -KILL $PPID")
    assert elsewhere(lambda: site.session().run_job(site.job(submit_as_hold=True)).terminate()) is None
    [job] = site.session().get_jobs()
    assert ending(job) == (JobState.FAILED, TerminationReason.CANCELLED, None)
    assert site.final_runs() == {}


@pytest.mark.parametrize("name", [*BARE, LOCAL])
def test_outcomes_wait_for_a_caller_that_comes_back_much_later(make_site, name):
    site = make_site(name)

    def submit_and_die():
        site.session().run_jobs([site.job(f"j{status}", f"exit {status}") for status in (0, 3, 137)])
        os.kill(os.getpid(), signal.SIGKILL)

    assert elsewhere(submit_and_die) is None
    assert site.final_runs() == {"j0": 1, "j3": 1, "j137": 1}
    if site.kind == "slurm":
        listing = ("squeue", "--noheader", "--states=all", f"--name={site.job_name}")
        until(lambda: not site.ask(*listing), "the controller to forget them")
    session = site.session()
    infos = session.wait_all_terminated(session.get_jobs(), PATIENCE)
    assert [outcome(info) for info in infos] == [DONE, exited(3), exited(137)]
