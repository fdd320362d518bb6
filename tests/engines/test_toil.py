"""Toil with `--batchSystem drmaa2py`."""

import re
import shlex
import subprocess
import sys
import textwrap
import uuid

import pytest

import drmaa2py
from drmaa2py import InvalidArgumentException, JobState, UnsupportedOperationException

from ..clusters.base import wait_until
from ..pages import ROOT
from ..v1.support import require_module
from .own_suite import run_suite
from .support import LONG, jobs_of, run_program

slow = pytest.mark.slow
LOCAL = "local?slots=4"


@pytest.fixture(autouse=True)
def installed(on_loopback, tmp_path, monkeypatch):
    require_module("toil")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TOIL_HISTORY", "false")
    for name in ("TOIL_SKIP_ONLINE", "TOIL_SKIP_DOCKER"):
        monkeypatch.setenv(name, "true")
    for name in ("TOIL_COORDINATION_DIR", "TOIL_WORKDIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def start():
    """`start(contact, options)` gives a batch system, as Toil makes it from its command line."""
    from toil.common import Config, Toil
    from toil.job import Job

    started = []

    def start(contact, options="", system="drmaa2py"):
        words = ["store", f"--batchSystem={system}", f"--drmaa2pyContact={contact}", *shlex.split(options)]
        (config := Config()).setOptions(Job.Runner.getDefaultArgumentParser().parse_args(words))
        config.workflowID = str(uuid.uuid4())
        started.append(Toil.createBatchSystem(config))
        return started[-1]

    yield start
    for system in started:
        system.shutdown()


def issue(system, command, name="step", **needs):
    from toil.job import JobDescription

    needs = {"cores": 1, "memory": "100Mi", "disk": "1Mi", **needs}
    job = JobDescription({key: value for key, value in needs.items() if value is not None}, name)
    job.assignConfig(system.config)
    job.jobStoreID = name
    return system.issueBatchJob(command, job)


def next_end(system):
    update = system.getUpdatedBatchJob(LONG)
    return update.jobID, update.exitStatus, update.exitReason.name


def jobs_in(system):
    return jobs_of(f"toil-{system.config.workflowID}")


# No option keeps the leader from taking log messages on every interface.
WITHOUT_LOG_SERVER = """
    import contextlib, toil.common
    toil.common.RealtimeLogger = lambda *_, **__: contextlib.nullcontext()
"""
WORKFLOW = (
    WITHOUT_LOG_SERVER
    + """
    import os, time
    from toil.common import Toil
    from toil.job import Job

    SMALL = {"memory": "200M", "disk": "1M"}

    def square(n):
        return n * n, os.environ["DRMAA2PY_JOB_ID"], os.environ["GREETING"]

    def step(folder):
        with open(f"{folder}/runs", "a") as file:
            print(os.environ["DRMAA2PY_JOB_ID"], file=file)
        while os.path.exists(f"{folder}/block"):
            time.sleep(0.2)
        return "finished"

    if __name__ == "__main__":
        options = Job.Runner.getDefaultArgumentParser().parse_args()
        with Toil(options) as toil:
            print(toil.restart() if options.restart else toil.start(FIRST_JOB))
"""
)
OURS = ["store", "--batchSystem=drmaa2py", "--retryCount=0"]


def test_the_example_runs_and_leaves_no_session(tmp_path, monkeypatch):
    monkeypatch.setenv("DRMAA2PY_CONTACT", LOCAL)
    program = textwrap.dedent(WITHOUT_LOG_SERVER) + (ROOT / "examples/toil_workflow.py").read_text()
    done = run_program(tmp_path, program)
    assert done.stdout == "49\n" and "queued as job" in done.stderr
    assert drmaa2py.get_job_session_names() == []


@slow
def test_a_worker_runs_in_the_job_that_the_log_names_and_gets_its_variables(tmp_path):
    program = WORKFLOW.replace("FIRST_JOB", "Job.wrapFn(square, 7, **SMALL)")
    done = run_program(tmp_path, program, *OURS, f"--drmaa2pyContact={LOCAL}", "--setEnv=GREETING=a $b")
    assert done.stdout == f"(49, {re.search('queued as job (.+)', done.stderr)[1]!r}, 'a $b')\n"


@slow
@pytest.mark.parametrize("where", ["local", "slurm"])
def test_toils_own_tests_pass(where, private_cluster, tmp_path, monkeypatch):
    """Each scheduler has two CPUs to give."""
    if where == "slurm":
        private_cluster("slurm", cores={"n1": 2})
        monkeypatch.setenv("TOIL_SLURM_ARGS", "--nodelist=n1")
    monkeypatch.setenv("DRMAA2PY_CONTACT", "slurm" if where == "slurm" else "local?slots=2")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert run_suite("toil_suite.py", tmp_path)[0] == "8 passed"


@slow
def test_a_restart_ends_the_jobs_of_a_killed_leader_and_runs_them_again(contact, tmp_path):
    program = WORKFLOW.replace("FIRST_JOB", "Job.wrapFn(step, os.getcwd(), **SMALL)")
    (tmp_path / "program.py").write_text(textwrap.dedent(program))
    (tmp_path / "block").touch(), (runs := tmp_path / "runs").touch()
    command = [sys.executable, "program.py", *OURS, "--retryCount=1", f"--drmaa2pyContact={contact}"]
    with subprocess.Popen(command) as leader:
        wait_until(runs.read_text, "the first run")
        leader.kill()
    (old,) = jobs_of(*drmaa2py.get_job_session_names())
    with subprocess.Popen([*command, "--restart"], stdout=subprocess.PIPE, text=True) as leader:
        wait_until(lambda: len(runs.read_text().split()) == 2, "the second run")
        state = old.get_state()[0]
        (tmp_path / "block").unlink()
        assert leader.communicate(timeout=LONG)[0] == "finished\n"
    assert state is JobState.FAILED


@slow
def test_the_leader_shows_the_log_of_a_worker_that_cannot_start(tmp_path):
    program = WORKFLOW.replace("FIRST_JOB", "Job.wrapFn(square, 7, **SMALL)")
    options = [*OURS, f"--drmaa2pyContact={LOCAL}", "--setEnv=PYTHONHOME=/nowhere", "--batchLogsDir=logs"]
    error = run_program(tmp_path, program, *options, status=1).stderr
    assert "The batch system left a non-empty file" in error and "No module named 'encodings'" in error


@slow
def test_each_end_has_its_status_and_reason(start, contact, caplog, tmp_path):
    system = start(contact)
    expected = {
        issue(system, "true"): (0, "FINISHED"),
        issue(system, "true"): (0, "FINISHED"),  # the same work again is run again
        issue(system, "sh -c 'exit 3'"): (3, "FAILED"),
        issue(system, "sh -c 'kill -9 $$'"): (137, "FAILED"),
        issue(system, "sleep 1000", walltime=1): (143, "TIMELIMIT"),
        issue(system, "sh -c 'touch started; exec sleep 1000'", name="doomed"): (143, "KILLED"),
        issue(system, "true", cores=999): (255, "ERROR"),
    }
    doomed = wait_until(
        lambda: [job for job in jobs_in(system) if job.job_template.job_name.endswith("doomed")], "its job"
    )[0]
    wait_until((tmp_path / "started").exists, "it to start")
    doomed.terminate()
    assert {end[0]: end[1:] for end in (next_end(system) for _ in expected)} == expected
    assert "was refused: min_slots" in caplog.text
    assert system.getIssuedBatchJobIDs() == [] and jobs_in(system) == []


@slow
def test_a_kill_for_memory_is_told_so_that_toil_can_double_it(start, cluster):
    system = start(cluster("slurm-strict").contact)
    job_id = issue(
        system, f"{sys.executable} -c 'import time; data = b\"x\" * 400_000_000; time.sleep(1000)'"
    )
    assert next_end(system)[::2] == (job_id, "MEMLIMIT")


@slow
def test_a_worker_that_stops_at_the_warning_has_met_its_time_limit(start, monkeypatch):
    from toil_batch_system_drmaa2py import resources

    monkeypatch.setattr(resources, "_WARNING", resources.timedelta(seconds=6))
    system = start(LOCAL)
    job_id = issue(system, "sh -c 'trap \"exit 77\" USR2; while sleep 0.2; do :; done'", walltime=12)
    assert next_end(system) == (job_id, 77, "TIMELIMIT")


def test_toils_start_does_not_load_the_library(tmp_path):
    program = """
        import sys
        from toil.batchSystems.registry import get_batch_system
        print(get_batch_system("drmaa2py").__name__, [name for name in sys.modules if name.startswith("drmaa2py.")])
    """
    assert run_program(tmp_path, program).stdout == "Drmaa2BatchSystem []\n"


def test_max_jobs_holds_jobs_back_and_a_kill_lets_the_next_go(start):
    system = start(LOCAL, "--maxJobs=1")
    first, second, third = [issue(system, command) for command in ("sleep 1000", "sleep 1000", "true")]
    wait_until(lambda: system.getRunningBatchJobIDs().get(first, 0) > 0.1, "the first job's time to pass")
    assert len(jobs_in(system)) == 1 and system.getIssuedBatchJobIDs() == [first, second, third]
    system.killBatchJobs([first, second])
    assert next_end(system) == (third, 0, "FINISHED")
    assert system.getUpdatedBatchJob(0) is None


@slow
def test_jobs_that_are_issued_together_go_out_as_an_array(start, cluster):
    system = start(cluster("slurm").contact)
    for n in range(20):
        issue(system, "true", name=f"step{n}")
    ids = [system.getUpdatedBatchJob(LONG).backing_id for _ in range(20)]
    assert len(set(ids)) == 20 and len({each.partition("_")[0] for each in ids}) < 10


ASKED = "Partition QOS Account TimeLimit MinMemoryNode CPUs/Task TresPerNode Features Nice"
GPU = {"accelerators": [{"kind": "gpu", "count": 2}]}


@slow
@pytest.mark.parametrize(
    ("options", "needs"),
    [
        ("--slurmPartition=short --slurmTime=0:04:00 --slurmQOS=normal", {"cores": 1.5}),
        ("--slurmPartition=short --slurmGPUPartition=gpu --slurmGPUQOS=normal", GPU | {"walltime": 600}),
        ("--slurmPartition=batch --slurmPE=short --memoryIsProduct", {"cores": 2, "walltime": 120}),
        (
            "--slurmPartition=gpu --slurmTime=9 --slurmArgs='-p short -t 3 --nice=5 -A lab --constraint=fast|big'",
            {},
        ),
        ("--slurmPartition=batch --slurmAllocateMem=False --slurmArgs=--export=ALL", {"walltime": 60}),
        ("--slurmPartition=batch --slurmDefaultAllMem=True", {"memory": None, "walltime": 60}),
    ],
)
def test_slurm_is_asked_for_what_toils_own_batch_system_asks_for(options, needs, start, cluster, monkeypatch):
    contact = cluster("slurm").contact
    name = uuid.uuid4().hex[:12]
    answers = []
    for kind in ("slurm", "drmaa2py"):
        issue(start(contact, options, kind), "sleep 1000", name=f"{name}{kind}", **needs)

        def record(kind=kind):
            listing = subprocess.check_output(["scontrol", "--oneliner", "show", "jobs"], text=True)
            return next((line for line in listing.splitlines() if f"{name}{kind} " in line), None)

        fields = dict(re.findall(r"(\S+?)=(\S*)", wait_until(record, "the job")))
        answers.append({key: fields.get(key) for key in ASKED.split()})
    assert answers[1] == answers[0]


@slow
def test_a_job_that_the_default_partition_cannot_run_goes_to_one_that_can(private_cluster, start):
    private_cluster("slurm").admin(["scontrol", "update", "PartitionName=short", "Default=YES"])
    system = start("slurm")
    for needs in ({"walltime": 60}, {"walltime": 3600}, GPU):
        issue(system, "sleep 1000", **needs)
    wait_until(lambda: len(system.getRunningBatchJobIDs()) == 3, "all three to run")
    assert sorted(job.get_info().queue_name for job in jobs_in(system)) == ["batch", "hidden", "short"]


@slow
def test_grid_engines_variables_are_honoured(start, cluster, monkeypatch, tmp_path):
    contact = cluster("sge").contact
    monkeypatch.setenv("TOIL_GRIDENGINE_ARGS", "-A research -v WORD=yes")
    monkeypatch.setenv("TOIL_GRIDENGINE_PE", "smp")
    monkeypatch.setenv("TOIL_LSF_ARGS", "-q nowhere")
    system = start(contact)
    job_id = issue(system, "sh -c 'echo $PE $NSLOTS $SGE_ACCOUNT $WORD >seen'", cores=2)
    assert next_end(system) == (job_id, 0, "FINISHED")
    assert (tmp_path / "seen").read_text() == "smp 2 research yes\n"


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ("--slurmQOS=high", UnsupportedOperationException, "--slurmQOS: .* on local"),
        ("--slurmDefaultAllMem=True", UnsupportedOperationException, "--slurmDefaultAllMem"),
        (
            "--slurmArgs=--licenses=x",
            InvalidArgumentException,
            "--slurmArgs: .*--licenses=x cannot be carried",
        ),
        ("--slurmArgs=--mem=1G", InvalidArgumentException, "--slurmArgs: Toil sets each job's memory"),
        ("--slurmArgs=-c2", InvalidArgumentException, "--slurmArgs: Toil sets each job's"),
        ("--slurmArgs=--time=soon", InvalidArgumentException, "--slurmArgs: .*soon"),
    ],
)
def test_what_cannot_be_honoured_is_refused_at_the_start(options, error, words, start):
    with pytest.raises(error, match=words):
        start(LOCAL, options)
    assert drmaa2py.get_job_session_names() == []


@slow
def test_an_ssh_contact_is_refused(start, ssh_slurm):
    with pytest.raises(UnsupportedOperationException, match="run Toil there"):
        start(ssh_slurm)
