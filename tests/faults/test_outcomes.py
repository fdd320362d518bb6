"""The scheduler's word beats the command's exit status, and only a job's last attempt counts."""

import pytest

from drmaa2py import JobState, TerminationReason

from .callers import elsewhere
from .flavours import BARE, SLURMS, case
from .site import DONE, RUN_LOG, ending, exited, until
from .wrappers import FORGETFUL

EXITS_0_ON_TERM = f"trap 'exit 0' TERM; touch ready; while [ -e {RUN_LOG} ]; do sleep 0.2; done"
# The first attempt leaves the record of a success when it is told to end.
SECOND_ATTEMPT_FAILS = f"[ ! -e ready ] || exit 3; {EXITS_0_ON_TERM}"


def failed(job):
    state, reason, _ = ending(job)
    assert state is JobState.FAILED
    return reason


def await_ready(site):
    until((site.folder / "ready").exists, "the job to set its trap")


def restart(site, job_id):
    """Slurm would keep a requeued job waiting for two minutes. A node refuses one that is back within a second."""
    until(lambda: site.ask("squeue", "-h", "-j", job_id, "-o", "%T").strip() == "PENDING")
    site.cluster.admin(["scontrol", "update", f"JobId={job_id}", "StartTime=now+3"])


@pytest.mark.parametrize("source", ["queue", "accounting"])
def test_out_of_memory_beats_an_exit_status_of_0(make_site, source):
    """The test cluster limits no memory by control groups, so that state is written into its real answers."""
    site = make_site("slurm-strict")
    out_of_memory = """real "$@" | sed 's/|COMPLETED|/|OUT_OF_MEMORY|/'"""
    if source == "queue":
        site.wrappers.always("squeue", out_of_memory)
    else:
        site.wrappers.always("sacct", out_of_memory)
    job_id = elsewhere(lambda: site.session().run_job(site.job()).job_id)
    if source == "accounting":
        until(lambda: "COMPLETED" in site.ask("sacct", "-X", "-j", job_id))
        site.wrappers.always("squeue", FORGETFUL)
    assert failed(site.session().get_job(job_id)) is TerminationReason.MEMORY_LIMIT


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("37 : qmaster enforced h_vmem limit", TerminationReason.MEMORY_LIMIT),
        ("21 : in recognizing job", TerminationReason.NODE_FAILURE),
    ],
    ids=["memory", "node"],
)
def test_grid_engine_says_why_it_killed_a_job(make_site, code, reason):
    site = make_site("sge")
    site.wrappers.always("qacct", f"""real "$@" | sed 's/^failed .*/failed {code}/'""")
    assert failed(site.session().run_job(site.job(then="kill -KILL 0"))) is reason


def test_a_dead_node_and_a_preemption_are_named(make_site):
    options = {
        "settings": {"PreemptType": "preempt/partition_prio", "PreemptMode": "CANCEL"},
        "extra_lines": ["PartitionName=urgent Nodes=n2 PriorityTier=9"],
    }
    site = make_site("slurm-bare", private=options)
    session = site.session()
    stranded = session.run_job(site.job("stranded", gate="never", candidate_machines=["n1"]))
    preempted = session.run_job(
        site.job("preempted", EXITS_0_ON_TERM, candidate_machines=["n2"], min_slots=8)
    )
    site.await_start("stranded")
    await_ready(site)
    site.cluster.stop_daemon("slurmd-n1", crash=True)
    site.cluster.admin(["scontrol", "update", "NodeName=n1", "State=DOWN", "Reason=dead"])
    urgent = session.run_job(site.job("urgent", queue_name="urgent", min_slots=8))
    assert failed(stranded) is TerminationReason.NODE_FAILURE
    assert failed(preempted) is TerminationReason.PREEMPTED
    assert ending(urgent) == DONE


@pytest.mark.parametrize("name", [*SLURMS, *BARE, case("pbs")])
def test_a_job_that_an_administrator_cancels_is_no_success(make_site, name):
    site = make_site(name)
    job = site.session().run_job(site.job(then=EXITS_0_ON_TERM))
    await_ready(site)
    site.cluster.admin([site.commands.cancel, job.job_id])
    assert failed(job) is TerminationReason.CANCELLED


def test_a_cancel_that_nobody_watched_and_slurm_has_forgotten_is_no_success(make_site):
    site = make_site("slurm-bare-strict")
    job_id = elsewhere(lambda: site.session().run_job(site.job(then=EXITS_0_ON_TERM)).job_id)
    await_ready(site)
    site.cluster.admin(["scancel", job_id])
    listing = ("squeue", "--noheader", "--states=all", f"--name={site.job_name}")
    until(lambda: not site.ask(*listing), "the controller to forget the job")
    assert failed(site.session().get_job(job_id)) is TerminationReason.CANCELLED


@pytest.mark.parametrize("watched", [True, False])
def test_a_requeued_job_has_the_outcome_of_its_last_attempt(make_site, watched):
    site = make_site("slurm-strict")
    template = site.job(then=SECOND_ATTEMPT_FAILS, rerunnable=True)
    job_id = elsewhere(lambda: site.session().run_job(template).job_id)
    if watched:
        site.session().get_job(job_id).wait_started()
    await_ready(site)
    site.cluster.admin(["scontrol", "requeue", job_id])
    if watched:
        job = site.session().get_job(job_id)
        until(lambda: job.get_state()[0] is JobState.REQUEUED)
    restart(site, job_id)
    assert site.final_runs() == {"job": 2}
    assert ending(site.session().get_job(job_id)) == exited(3)


def test_a_requeued_job_that_is_then_cancelled_keeps_nothing_of_its_first_attempt(make_site):
    site = make_site("slurm-strict")
    job = site.session().run_job(site.job(then=EXITS_0_ON_TERM, rerunnable=True))
    await_ready(site)
    site.cluster.admin(["scontrol", "requeuehold", job.job_id])
    until(lambda: job.get_state()[0] is JobState.REQUEUED_HELD)
    site.cluster.admin(["scancel", job.job_id])
    assert ending(job) == (JobState.FAILED, TerminationReason.CANCELLED, None)


def test_a_job_that_is_not_rerunnable_runs_once_though_it_is_requeued(make_site):
    site = make_site("slurm-strict")
    job = site.session().run_job(site.job(then=SECOND_ATTEMPT_FAILS))
    await_ready(site)
    until(lambda: "Requeue=0" in site.ask("scontrol", "show", "job", job.job_id), "the script to forbid it")
    site.cluster.admin(["scontrol", "update", f"JobId={job.job_id}", "Requeue=1"])
    site.cluster.admin(["scontrol", "requeue", job.job_id])
    restart(site, job.job_id)
    assert failed(job) is TerminationReason.PREEMPTED
    assert "not rerunnable" in job.last_info.annotation
    assert site.final_runs() == {"job": 1}


def test_grid_engine_requeues_jobs_that_have_left_a_whole_record(make_site, tmp_path):
    """An epilog does it, once for each job. On a cell of one host, `qmod -rj` often fails to end the attempt."""
    epilog = tmp_path / "epilog"
    epilog.write_text(f'#!/bin/sh\n! mkdir "{tmp_path}/requeued-$JOB_ID" 2>/dev/null || exit 99\n')
    epilog.chmod(0o755)
    site = make_site("sge", private={"settings": {"epilog": str(epilog)}})
    session = site.session()
    again = session.run_job(site.job("again", "mkdir first || exit 3", rerunnable=True))
    succeeded = session.run_job(site.job("succeeded"))
    interrupted = session.run_job(site.job("interrupted", "kill -KILL $$"))
    assert (ending(again), ending(succeeded)) == (exited(3), DONE)
    assert failed(interrupted) is TerminationReason.PREEMPTED
    assert len(list(tmp_path.glob("requeued-*"))) == 3
    assert site.final_runs() == {"again": 2, "succeeded": 1, "interrupted": 1}
