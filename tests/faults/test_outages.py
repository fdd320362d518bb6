"""An outage changes no state. Waits go on, and end with the true outcome."""

import os

import pytest

import drmaa2py
from drmaa2py import DrmCommunicationException, JobState, TerminationReason

from .callers import elsewhere
from .flavours import BARE
from .site import CONTROLLERS, DONE, PATIENCE, ending, exited, outcome, until
from .wrappers import FAIL, HALF, HANG, NO_JOBS, SILENCE, WORDS

NO_CONTROLLER = {
    "slurm": "Unable to contact slurm controller",
    "sge": "qmaster",
    "pbs": "cannot connect to server",
    "lsf": "Connection refused by server",
    "htcondor": "Failed to",
}
LIVE = [JobState.RUNNING, JobState.QUEUED_HELD]


@pytest.fixture
def events():
    """Every state that is announced, as (job id, state)."""
    seen = []
    drmaa2py.register_event_notification(lambda note: seen.append((note.job_id, note.job_state)))
    yield seen
    drmaa2py.register_event_notification(None)


def running_and_held(site):
    session = site.session()
    running = session.run_job(site.job("running", "exit 3", gate="go"))
    held = session.run_job(site.job("held", submit_as_hold=True))
    until(lambda: running.get_info().allocated_machines, "the scheduler to tell of the start")
    return running, held


def states(jobs):
    return [job.last_info.job_state for job in jobs]


def answers(job):
    try:
        return job.get_state()
    except DrmCommunicationException:
        return None


def assert_true_endings(site, running, held):
    site.open_gate()
    assert ending(running) == exited(3)
    until(lambda: answers(held), "the outage to end")
    held.release()
    assert ending(held) == DONE
    assert site.final_runs() == {"running": 1, "held": 1}


@pytest.mark.parametrize(
    ("fault", "words"),
    [(FAIL, WORDS), (HANG, "no answer"), (HALF, ""), (SILENCE, ""), ("echo '<html>502</html>'", "")],
    ids=["fails", "hangs", "half", "silence", "garbage"],
)
def test_a_broken_status_command_changes_no_state(make_site, scheduler, events, warnings, fault, words):
    site = make_site(scheduler, grace_period=2, command_timeout=8)
    jobs = running_and_held(site)
    with site.wrappers.broken(site.commands.status, fault):
        site.await_polls(1 if fault is HANG else 3)
        assert states(jobs) == LIVE
        with pytest.raises(DrmCommunicationException, match=words or None):
            jobs[0].get_state()
        with pytest.raises(drmaa2py.TimeoutException):
            jobs[0].wait_terminated(0)
    assert_true_endings(site, *jobs)
    [warning] = warnings()
    assert words in warning
    assert site.commands.status in warning
    assert not {JobState.UNDETERMINED, JobState.REQUEUED} & {state for _, state in events}


def test_a_status_command_that_is_briefly_missing_changes_no_state(
    make_site, scheduler, warnings, monkeypatch
):
    site = make_site(scheduler, grace_period=2)
    jobs = running_and_held(site)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", os.devnull)
        until(lambda: not answers(jobs[0]), "the outage to show")
        assert states(jobs) == LIVE
    assert_true_endings(site, *jobs)
    [warning] = warnings()
    assert f"cannot run {site.commands.status}" in warning


def test_a_status_command_that_fails_now_and_then_causes_no_flood(make_site, scheduler, warnings):
    site = make_site(scheduler)
    jobs = running_and_held(site)
    every_other = f'if rmdir "$here/turn" 2>/dev/null; then real "$@"; else mkdir "$here/turn"; {FAIL}; fi'
    with site.wrappers.broken(site.commands.status, every_other):
        site.await_polls(5)
    assert_true_endings(site, *jobs)
    assert len(warnings()) == 1


def test_jobs_that_are_briefly_left_out_of_the_list_keep_their_states(make_site, scheduler):
    site = make_site(scheduler)
    jobs = running_and_held(site)
    with site.wrappers.broken(site.commands.status, NO_JOBS[site.kind]):
        site.await_polls(4)
        assert states(jobs) == LIVE
    assert_true_endings(site, *jobs)


def test_a_stale_list_is_no_requeue(make_site, scheduler, events):
    """Some sites cache the status command's answers. Here it lists a running job as waiting."""
    site = make_site(scheduler, grace_period=4)
    site.break_accounting()
    as_waiting = {
        "slurm": r"s/\|(RUNNING|COMPLETING|FAILED)\|/|PENDING|/",
        "sge": r"s/<state>[rt]</<state>qw</",
        "pbs": r"s/job_state = R/job_state = Q/; /run_count/d",
        "lsf": r"s/Status <RUN>/Status <PEND>/",
        "htcondor": r's/"JobStatus"><i>2</"JobStatus"><i>1</; /Num(Job|Shadow)Starts/d',
    }
    site.wrappers.always(site.commands.status, f"""real "$@" | sed -E '{as_waiting[site.kind]}'""")
    job = site.session().run_job(site.job("stale", "exit 3", gate="go"))
    site.await_start("stale")
    site.await_polls()
    site.wrappers.repair(site.commands.status)
    site.open_gate()
    assert ending(job) == exited(3)
    assert (job.job_id, JobState.REQUEUED) not in events


@pytest.mark.parametrize("name", BARE)
def test_jobs_outlast_a_controller_that_is_down_for_longer_than_the_grace_period(make_site, warnings, name):
    options = {"settings": {"MessageTimeout": 3}} if name.startswith("slurm") else {}
    site = make_site(name, private=options, grace_period=2)
    running, held = running_and_held(site)
    early = site.session().run_job(site.job("early", "exit 5"))
    during = site.session().run_job(site.job("during", "touch over; exit 4", gate="now"))
    assert ending(early) == exited(5)
    site.await_start("during")
    wait = during.as_future()

    # Slurm saves its state a moment later, so after a crash it may not know its newest jobs.
    site.cluster.stop_daemon(CONTROLLERS[site.kind], crash=site.kind != "slurm")
    site.open_gate("now")
    until((site.folder / "over").exists)
    site.await_polls(3)
    assert states([running, held]) == LIVE
    assert early.get_state()[0] is JobState.FAILED
    for call in (running.get_state, running.terminate, lambda: site.session().run_job(site.job("refused"))):
        with pytest.raises(DrmCommunicationException):
            call()

    site.cluster.start_daemon(CONTROLLERS[site.kind])
    assert outcome(wait.result(PATIENCE)) == exited(4)
    site.open_gate()
    assert ending(running) == exited(3)
    held.release()
    assert ending(held) == DONE
    assert site.final_runs() == dict.fromkeys(["running", "held", "early", "during"], 1)
    [warning] = warnings()
    assert NO_CONTROLLER[site.kind] in warning


def test_a_session_opens_during_an_outage_and_knows_what_had_ended(make_site, scheduler):
    site = make_site(scheduler)

    def earlier():
        session = site.session()
        session.run_job(site.job("running", "exit 3", gate="go"))
        return ending(session.run_job(site.job("over")))

    assert elsewhere(earlier) == DONE
    for name in site.wrappers.real:
        site.wrappers.always(name, FAIL)
    running, over = site.session().get_jobs()
    assert over.get_state()[0] is JobState.DONE
    with pytest.raises(DrmCommunicationException, match=WORDS):
        running.get_state()
    wait = running.as_future()
    for name in site.wrappers.real:
        site.wrappers.repair(name)
    site.open_gate()
    assert outcome(wait.result(PATIENCE)) == exited(3)


@pytest.mark.parametrize("fault", [FAIL, f'real "$@" >/dev/null 2>&1; {FAIL}'], ids=["idle", "acting"])
def test_a_cancel_with_an_unknown_outcome_takes_effect(make_site, scheduler, fault):
    site = make_site(scheduler)
    job = site.session().run_job(site.job(gate="go"))
    site.await_start()
    site.wrappers.once(site.commands.cancel, fault)
    with pytest.raises(DrmCommunicationException, match=WORDS):
        job.terminate()
    assert ending(job)[:2] == (JobState.FAILED, TerminationReason.CANCELLED)
    assert site.final_runs() == {"job": 1}
