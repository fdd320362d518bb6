"""Signals reach all that they would reach in a plain job, and only the scheduler's own end a job."""

import signal
from pathlib import Path

import pytest

from drmaa2py import JobTemplate

from .support import COUNT_TERMS, EVERYWHERE, await_ready, ending, is_stopped, run, sh, slow, until

SLURMS = ["slurm", "slurm-strict", *slow("slurm-current", "slurm-current-strict")]
IDLE = "echo $$ >>pids; echo ready; until [ -e go ]; do sleep 0.2; done"


@pytest.mark.parametrize("name", EVERYWHERE)
def test_a_commands_own_signals_are_its_own_business(connect, name):
    session = connect(name)
    expected = {
        "sleep 600 & trap '' TERM; kill 0": "DONE EXITED 0",
        "kill -INT $$": "FAILED SIGNALED SIGINT",
        "kill -PIPE $$": "FAILED SIGNALED SIGPIPE",
        "exit 130": "FAILED EXITED 130",
        "exit 141": "FAILED EXITED 141",
    }
    # `setup` makes the local backend use the script too.
    jobs = {code: session.run_job(sh(code, setup="true")) for code in expected}
    assert {code: ending(job) for code, job in jobs.items()} == expected


@pytest.mark.parametrize("name", ["slurm-strict", "local"])
def test_a_cancelled_job_saves_its_work_and_copies_it_out(connect, name):
    code = "trap 'echo saved >state; exit' TERM; sleep 600 & echo ready; wait"
    job = connect(name).run_job(sh(code, stage_out_files={"state": "results/state"}))
    await_ready(job)
    job.terminate()
    assert ending(job).startswith("FAILED CANCELLED")
    assert Path("results/state").read_text() == "saved\n"


@pytest.mark.parametrize("nodes", [1, 2])
def test_each_rank_gets_one_term(connect, nodes):
    job = connect("slurm-strict").run_job(sh(COUNT_TERMS, nodes=nodes, launch="per_node"))
    await_ready(job, copies=nodes)
    job.terminate()
    assert ending(job).startswith("FAILED CANCELLED")
    assert job.read_output().split().count("TERM") == nodes


def test_a_term_for_the_batch_script_reaches_each_rank(connect):
    job = connect("slurm-strict").run_job(sh(COUNT_TERMS, nodes=2, launch="per_node"))
    await_ready(job, copies=2)
    run("scancel", "--batch", "--signal=TERM", job.job_id)
    assert (ending(job), job.read_output().split().count("TERM")) == ("DONE EXITED 0", 2)


@pytest.mark.parametrize("name", SLURMS)
def test_a_step_gets_one_term_while_a_later_job_waits(connect, name):
    """scancel then makes two passes over its list."""
    session = connect(name)
    with session.allocate(JobTemplate(min_slots=2)) as allocation:
        step = allocation.run(sh(COUNT_TERMS))
        session.run_job(sh("true", submit_as_hold=True))
        until(lambda: "ready" in step.read_output(), "the step to be ready")
        step.terminate()
        assert ending(step).startswith("FAILED CANCELLED")
        assert step.read_output() == "ready\nTERM\n"


def test_a_jobs_pkill_does_not_keep_a_later_term_from_it(connect):
    job = connect("slurm-strict").run_job(sh(f"pkill -P $(ps -o ppid= -p $PPID) sleep{COUNT_TERMS}"))
    await_ready(job)
    job.terminate()
    assert (ending(job), job.read_output()) == ("FAILED CANCELLED 0", "ready\nTERM\n")


@pytest.mark.parametrize("name", SLURMS)
def test_suspend_stops_steps_and_other_process_groups(connect, name):
    session = connect(name)
    Path("idle").write_text(IDLE)
    jobs = [
        session.run_job(sh("timeout 600 sh idle & srun sh idle; wait")),
        session.run_job(sh(IDLE, nodes=2, launch="per_node")),
    ]
    await_ready(*jobs, copies=2)
    pids = Path("pids").read_text().split()
    for job in jobs:
        job.suspend()
    until(lambda: all(map(is_stopped, pids)), "all four processes to stop")
    for job in jobs:
        job.resume()
    Path("go").touch()
    assert [ending(job) for job in jobs] == ["DONE EXITED 0"] * 2


@pytest.mark.parametrize("name", ["URG", "WINCH"])
def test_a_signal_that_most_programs_ignore_reaches_the_command(connect, name):
    job = connect("slurm-strict").run_job(sh(f"trap 'exit 0' {name}; sleep 600 & echo ready; wait"))
    await_ready(job)
    run("scancel", "--batch", f"--signal={signal.Signals[f'SIG{name}'].value}", job.job_id)
    assert ending(job) == "DONE EXITED 0"


def test_resume_wakes_a_job_that_scancel_stopped(connect):
    job = connect("slurm-strict").run_job(sh(IDLE))
    await_ready(job)
    run("scancel", "--full", "--signal=STOP", job.job_id)
    until(lambda: job.get_state()[0].name == "SUSPENDED", "the job to show as suspended")
    job.resume()
    Path("go").touch()
    assert ending(job) == "DONE EXITED 0"


@pytest.mark.slow
@pytest.mark.parametrize("waiting", [False, True])
def test_an_array_is_suspended_and_resumed_under_a_rate_limit(private_cluster, open_session, waiting):
    limit = {"SlurmctldParameters": "rl_enable,rl_bucket_size=4,rl_refill_rate=1"}
    private_cluster("slurm-current", settings=limit)
    session = open_session("slurm", poll_interval=10)
    array = session.run_bulk_jobs(sh(IDLE), 1, 4 + waiting, max_parallel=4)
    await_ready(*array.jobs[:4])
    for job in array.jobs[:4]:
        job.wait_started()
    array.suspend()
    until(lambda: all(map(is_stopped, Path("pids").read_text().split())), "the tasks to stop")
    array.resume()
    Path("go").touch()
    assert {ending(job) for job in array.jobs} == {"DONE EXITED 0"}
