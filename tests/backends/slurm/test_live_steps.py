import subprocess
import sys
from pathlib import Path

import pytest

import drmaa2py as drmaa2
from drmaa2py.testing._lab import outcome, sh
from tests.clusters import wait_until

EXAMPLE = Path(__file__).parents[3] / "examples" / "allocation.py"
PATIENCE = 200


@pytest.fixture
def session(cluster):
    cluster("slurm")
    with drmaa2.create_job_session(contact="slurm") as session:
        yield session
        session.terminate_all()


def test_the_example_runs(cluster, tmp_path):
    cluster("slurm")
    printed = subprocess.check_output([sys.executable, EXAMPLE], cwd=tmp_path, text=True, timeout=PATIENCE)
    assert printed.splitlines()[1:] == [
        "workers: DONE (EXITED)",
        "coordinator: DONE (EXITED)",
        "monitor: FAILED (CANCELLED)",
        f"worker 0 of 2 added up {sum(range(1, 1001, 2))}",
        f"worker 1 of 2 added up {sum(range(2, 1001, 2))}",
        f"the total is {sum(range(1001))}",
    ]


def test_ranks_follow_the_order_of_the_machines(session):
    with session.allocate(drmaa2.JobTemplate(nodes=2), PATIENCE) as allocation:
        names = [machine.machine_name for machine in allocation.machines][::-1]
        step = allocation.run(sh("echo $SLURMD_NODENAME"), names)
        assert outcome(step.wait_terminated(PATIENCE)) == "DONE"
    assert step.read_output().split() == names


def test_steps_share_gpus_and_memory_and_end_with_a_cancelled_job(session, tmp_path):
    script = 'echo "[$CUDA_VISIBLE_DEVICES]"; trap "exit 0" TERM; while [ -d "$1" ]; do sleep 0.2; done'
    wanted = drmaa2.JobTemplate(min_slots=3, gpus=2, min_phys_memory="200M")
    with session.allocate(wanted, PATIENCE) as allocation:
        sizes = [{}, *[{"gpus": 1, "min_phys_memory": "100M"}] * 2]
        steps = [allocation.run(sh(script, tmp_path, **size)) for size in sizes]
        assert sorted(next(step.tail()) for step in steps) == ["[0]\n", "[1]\n", "[]\n"]
        subprocess.run(["scancel", allocation.job.job_id], check=True)
        assert [outcome(step.wait_terminated(PATIENCE)) for step in steps] == ["FAILED CANCELLED"] * 3


@pytest.fixture
def strict(cluster):
    """A session on nodes that give out whole cores of two threads."""
    cluster("slurm-strict")
    with drmaa2.create_job_session(contact="slurm") as session:
        yield session
        session.terminate_all()


@pytest.mark.parametrize(
    "sizes", [[{}] * 4, [{"min_slots": 3}, {}], [{"min_slots": 2}, {"gpus": 1}, {"gpus": 1}]], ids=str
)
def test_steps_that_fit_run_together_on_whole_cores(strict, tmp_path, sizes):
    script = 'echo "$SLURM_CPUS_PER_TASK" >"$1/$$"; until [ "$(ls "$1" | wc -l)" = "$2" ]; do sleep 0.2; done'
    (met := tmp_path / "met").mkdir()
    with strict.allocate(drmaa2.JobTemplate(min_slots=4, gpus=2), PATIENCE) as allocation:
        steps = [allocation.run(sh(script, met, len(sizes), **size)) for size in sizes]
        assert [outcome(step.wait_terminated(60)) for step in steps] == ["DONE"] * len(sizes)
    assert sorted(int(path.read_text()) for path in met.iterdir()) == sorted(
        size.get("min_slots", 1) for size in sizes
    )


def test_a_step_that_slurm_keeps_waiting_is_queued(session):
    with session.allocate(drmaa2.JobTemplate(), PATIENCE) as allocation:
        external = ["srun", f"--jobid={allocation.job.job_id}", "sh", "-c", "echo; exec sleep 300"]
        with subprocess.Popen(external, stdout=subprocess.PIPE) as srun:
            try:
                srun.stdout.readline()
                step = allocation.run(sh("true"))
                with pytest.raises(drmaa2.TimeoutException, match="still QUEUED"):
                    step.wait_started(1)
            finally:
                allocation.job.terminate()
        assert outcome(step.wait_terminated(PATIENCE)) == "FAILED CANCELLED"


def test_the_steps_of_an_external_job_are_listed(session):
    script = "#!/bin/sh\nsrun -J first sh -c 'exit 3'\nsrun -J second sleep 300\n"
    submit = ["sbatch", "--parsable", "--output=/dev/null", "--chdir=/"]
    job_id = subprocess.check_output(submit, input=script, text=True).strip()
    expected = [(f"{job_id}.0", "first", "FAILED", 3), (f"{job_id}.1", "second", "RUNNING", None)]
    try:
        with drmaa2.open_monitoring_session("slurm") as monitor:
            [job] = monitor.get_all_jobs(drmaa2.JobInfo(job_id=job_id))

            def listed():
                return [(s.job_id, s.job_name, s.job_state.name, s.exit_status) for s in job.get_steps()]

            wait_until(lambda: listed() == expected, "both steps")
            assert job.get_steps()[1].allocated_machines == job.get_steps()[0].allocated_machines
    finally:
        subprocess.run(["scancel", job_id], check=True)
