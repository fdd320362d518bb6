"""Slurm as computing centres set it up: private data, filters, failing nodes, preemption and federations."""

import subprocess
from datetime import timedelta

import pytest

import drmaa2py as drmaa2
from drmaa2py.backend import (
    Action,
    DeniedByDrmsException,
    InvalidArgumentException,
    JobState,
    Target,
    TerminationReason,
)
from drmaa2py.testing._lab import outcome, sh
from tests.clusters.base import wait_until

from .support import Driver, new_tag

PATIENCE = 200


@pytest.fixture
def strict(cluster, tmp_path):
    driver = Driver(cluster("slurm-strict"), tmp_path)
    yield driver
    driver.close()


def ordinary(slurm):
    if slurm.cluster.user_is_admin:
        pytest.skip("the tests run as the cluster's administrator")
    return slurm


def open_session():
    return drmaa2.create_job_session(contact="slurm", settings=drmaa2.Settings(poll_interval=1))


def test_private_nodes_skip_the_checks_that_need_them(strict):
    slurm = ordinary(strict)
    template = {"min_slots": 2, "candidate_machines": ["n2", "n3"], "excluded_machines": ["n3"]}
    assert slurm.run("echo $SLURMD_NODENAME", template, time_limit=60)[1] == "n2\n"
    with pytest.raises(InvalidArgumentException, match=r"^time_limit: "):
        slurm.submit(template={"queue_name": "short"}, time_limit=600)
    with pytest.raises(InvalidArgumentException, match=r"^min_slots: "):
        slurm.submit(template={"min_slots": 30_000})
    with pytest.raises(DeniedByDrmsException, match="nodes only to administrators"):
        slurm.backend.machines(None)
    (short,) = slurm.backend.queues(["short"])
    assert (short.machines, short.total_slots, short.free_slots) == (["n1", "n2"], 32, None)


def test_private_partitions_stop_no_job(own_slurm):
    slurm = ordinary(own_slurm(settings={"PrivateData": "nodes,partitions", "MinJobAge": 300}))
    template = {"min_slots": 2, "candidate_machines": ["n2", "n3"]}
    assert slurm.run("echo $SLURMD_NODENAME", template, time_limit=60)[1] in ("n2\n", "n3\n")
    with pytest.raises(DeniedByDrmsException, match="partitions only to administrators"):
        slurm.backend.queues(None)
    with drmaa2.open_monitoring_session("slurm") as session:
        assert session.estimate_start(sh("true", min_slots=2, time_limit="1m")) is not None


def test_a_job_keeps_its_place_while_an_administrator_lowers_a_limit(own_slurm):
    admin = own_slurm().cluster.admin
    change = ["scontrol", "update", "PartitionName=short"]
    admin([*change, "State=DOWN"])
    with open_session() as session:
        jobs = [
            session.run_job(sh("true", queue_name="short", **fields))
            for fields in ({"time_limit": "4m"}, {"nodes": 2, "min_slots": 2})
        ]
        admin([*change, "MaxTime=1", "MaxNodes=1", "State=UP"])
        for job, reason in zip(jobs, ("PartitionTimeLimit", "PartitionNodeLimit"), strict=True):
            wait_until(lambda j=job, r=reason: r in (j.get_info().annotation or ""), reason)
        admin([*change, "MaxTime=5", "MaxNodes=UNLIMITED"])
        assert [outcome(job.wait_terminated(PATIENCE)) for job in jobs] == ["DONE", "DONE"]


def test_a_job_keeps_its_place_while_a_node_is_out_of_its_partition(own_slurm):
    admin = own_slurm().cluster.admin
    change = ["scontrol", "update", "PartitionName=short"]
    admin([*change, "State=DOWN"])
    with open_session() as session:
        job = session.run_job(sh("true", queue_name="short", nodes=2, min_slots=2))
        admin([*change, "Nodes=n1", "State=UP"])
        wait_until(lambda: "cannot start" in (job.get_info().annotation or ""), "the reason")
        admin([*change, "Nodes=n[1-2]"])
        assert outcome(job.wait_terminated(PATIENCE)) == "DONE"


def test_launchers_and_steps_work_where_slurm_adds_cpus_to_cover_memory(own_slurm):
    own_slurm(settings={"MaxMemPerCPU": 200})
    size = {"min_slots": 2, "nodes": 2, "min_phys_memory": "600M"}
    with open_session() as session:
        job = session.run_job(sh("echo $SLURM_JOB_CPUS_PER_NODE", launch="per_node", **size))
        assert outcome(job.wait_terminated(PATIENCE)) == "DONE"
        assert job.read_output().split() == ["3(x2)"] * 2
        with session.allocate(drmaa2.JobTemplate(**size), PATIENCE) as allocation:
            assert outcome(allocation.run(sh("true", **size)).wait_terminated(PATIENCE)) == "DONE"


def test_an_exclusive_allocation_has_each_machines_own_slots(own_slurm):
    own_slurm(cores={"n1": 4})
    template = drmaa2.JobTemplate(nodes=2, exclusive=True, queue_name="short", time_limit="5m")
    with open_session() as session, session.allocate(template, PATIENCE) as allocation:
        assert {each.machine_name: each.slots for each in allocation.machines} == {"n1": 4, "n2": 8}
        assert outcome(allocation.run(sh("true", min_slots=8)).wait_terminated(PATIENCE)) == "DONE"


CLI_FILTER = """
function slurm_cli_setup_defaults(options, early) return slurm.SUCCESS end
function slurm_cli_post_submit(offset, job, step) return slurm.SUCCESS end
function slurm_cli_pre_submit(options, offset) slurm.log_error("Name a project") return slurm.ERROR end
"""


def test_a_refusal_by_a_filter_in_sbatch_itself_is_a_denial(own_slurm):
    slurm = own_slurm(settings={"CliFilterPlugins": "lua"})
    slurm.cluster.admin(["tee", "cli_filter.lua"], input=CLI_FILTER)
    with pytest.raises(DeniedByDrmsException, match="Name a project"):
        slurm.submit()


def test_what_a_filter_says_as_it_accepts_a_job_is_kept(strict):
    handle = strict.submit(time_limit=30 * 86400, hold=True)
    assert handle.notice == "The time limit was cut to 7 days"
    assert strict.reports(handle)[0].time_limit == timedelta(days=7)
    assert strict.submit(hold=True).notice == ""


def test_a_job_is_found_by_its_output_path_where_a_filter_replaces_comments(own_slurm, tmp_path):
    slurm, tag = own_slurm(submit_filter='job.comment = "project=lab"'), new_tag()
    handle = slurm.submit(tag=tag, messages=str(tmp_path / f"{tag}.log"), hold=True)
    slurm.submit(hold=True)
    assert slurm.backend.find(tag) == [handle]


def test_the_template_beats_the_sites_variables(slurm, monkeypatch):
    defaults = {"SBATCH_GRES": "gpu:1", "SBATCH_EXCLUSIVE": "exclusive", "SBATCH_CONSTRAINT": "big"}
    for name, value in {**defaults, "SBATCH_GPUS": "1", "SLURM_EXPORT_ENV": "NONE"}.items():
        monkeypatch.setenv(name, value)
    script = "export OWN=own; srun /bin/sh -c 'echo \"$OWN [$CUDA_VISIBLE_DEVICES]\"'"
    report, output = slurm.run(script, {"gpus": 0, "exclusive": False, "features": []})
    assert (report.slots, output) == (1, "own []\n")
    assert slurm.run(script, {"gpus": 2, "exclusive": False, "features": []})[1] == "own [0,1]\n"
    monkeypatch.delenv("SBATCH_GPUS")
    assert slurm.run(script, {"exclusive": False, "features": []})[1] in ("own [0]\n", "own [1]\n")


@pytest.mark.slow
def test_a_job_is_followed_to_a_sibling_cluster(own_slurm):
    slurm = own_slurm("slurm-federated")
    slurm.cluster.admin(["scontrol", "update", "NodeName=n[1-3]", "State=DRAIN", "Reason=full"])
    short, long = slurm.submit("echo $SLURM_CLUSTER_NAME; exit 3"), slurm.submit("exec sleep 600")
    assert (slurm.wait(short).exit_status, slurm.output(short)) == (3, "sibling\n")
    assert wait_until(lambda: slurm.backend.history([Target(short)]), "accounting")[0].exit_status == 3
    slurm.wait(long, JobState.RUNNING)
    slurm.control(Action.TERMINATE, long)
    assert slurm.wait(long).reason is TerminationReason.CANCELLED
    with open_session() as session:
        assert outcome(session.run_job(sh("true")).wait_terminated(100)) == "DONE"


def run_again_now(cluster, job):
    """Slurm makes a requeued job wait two minutes. A node refuses it within the second in which it ended."""
    wait_until(lambda: job.get_state()[0] is JobState.REQUEUED, "the requeue")
    update = ["scontrol", "update", f"JobId={job.job_id}", "StartTime=now+3"]
    wait_until(lambda: cluster.admin(update, check=False).returncode == 0, "the job to be eligible")


def test_a_job_runs_elsewhere_after_a_failed_prolog(private_cluster):
    parameters = "batch_sched_delay=0,sched_min_interval=0,sched_interval=1,nohold_on_prolog_fail"
    settings = {"SchedulerParameters": parameters}
    cluster = private_cluster("slurm-bare", prolog='[ "$SLURMD_NODENAME" != n1 ]', settings=settings)
    with open_session() as session:
        job = session.run_job(sh("echo $SLURMD_NODENAME $SLURM_RESTART_COUNT", queue_name="short"))
        run_again_now(cluster, job)
        assert outcome(job.wait_terminated(PATIENCE)) == "DONE"
        assert job.read_output() == "n2 1\n"


def test_a_job_is_queued_while_its_node_boots_and_runs_elsewhere_if_that_fails(private_cluster):
    programs = dict.fromkeys(("SuspendProgram", "ResumeProgram"), "/bin/true")
    times = {"SuspendTime": 9999, "SuspendTimeout": 1, "ResumeTimeout": 600}
    cluster = private_cluster("slurm-bare", settings={**programs, **times})
    cluster.stop_daemon("slurmd-n1")
    update = ["scontrol", "update"]
    cluster.admin([*update, "NodeName=n1", "State=POWER_DOWN"])
    cluster.admin([*update, "NodeName=n2", "State=DRAIN", "Reason=later"])
    show = ["scontrol", "show", "node", "n1"]
    wait_until(lambda: "POWERED_DOWN" in cluster.admin(show).stdout, "the node to be off")
    with open_session() as session:
        job = session.run_job(sh("echo $SLURMD_NODENAME", queue_name="short"))
        wait_until(lambda: job.get_state()[1] == "CONFIGURING", "the node to boot")
        assert (job.get_state()[0], job.get_info().dispatch_time) == (JobState.QUEUED, None)
        cluster.admin([*update, "NodeName=n1", "State=DOWN", "Reason=no boot"])
        cluster.admin([*update, "NodeName=n2", "State=RESUME"])
        run_again_now(cluster, job)
        assert outcome(job.wait_terminated(PATIENCE)) == "DONE"
        assert job.read_output() == "n2\n"


@pytest.mark.parametrize("rerunnable", [False, True])
def test_a_preempted_job_runs_again_only_if_it_is_rerunnable(private_cluster, rerunnable):
    cluster = private_cluster("slurm-bare-strict", settings={"MinJobAge": 300, "KillWait": 2})
    script = 'echo began; [ "$SLURM_RESTART_COUNT" ] || exec sleep 600'
    with open_session() as session:
        job = session.run_job(sh(script, queue_name="scavenger", exclusive=True, rerunnable=rerunnable))
        next(job.tail())
        show = ["squeue", "--noheader", f"--jobs={job.job_id}", "--Format=Requeue:"]
        wait_until(lambda: int(cluster.admin(show).stdout) == rerunnable, "the script to forbid a requeue")
        subprocess.run(["sbatch", "-purgent", "-o/dev/null", "--wrap=true"], check=True)
        if rerunnable:
            run_again_now(cluster, job)
        assert outcome(job.wait_terminated(PATIENCE)) == ("DONE" if rerunnable else "FAILED PREEMPTED")
        assert job.read_output().split() == ["began"] * (1 + rerunnable)


RULES = """
if job.time_limit == slurm.NO_VAL then return slurm.ESLURM_MISSING_TIME_LIMIT end
if job.name == "silent" then return slurm.ERROR end
if job.name == "odd" then return 2017 end
if not job.work_dir:find("/scratch$") then slurm.log_user("Submit from scratch") return slurm.ERROR end
"""


def test_a_filters_refusal_is_one_try_in_the_sites_words(private_cluster, tmp_path, monkeypatch):
    private_cluster("slurm-bare", submit_filter=RULES)
    (tmp_path / "sbatch").write_text(f'#!/bin/sh\necho >>{tmp_path}/tries\nPATH=${{PATH#*:}} sbatch "$@"\n')
    (tmp_path / "sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    refusals = [
        ({}, InvalidArgumentException, "^time_limit: .*Time limit specification required"),
        ({"time_limit": "1m", "job_name": "silent"}, DeniedByDrmsException, "Unspecified error"),
        ({"time_limit": "1m", "job_name": "odd"}, DeniedByDrmsException, "Invalid job id"),
        ({"time_limit": "1m"}, DeniedByDrmsException, "Submit from scratch"),
    ]
    with open_session() as session:
        for fields, kind, words in refusals:
            with pytest.raises(kind, match=words):
                session.run_job(sh("true", **fields))
        assert (tmp_path / "tries").read_text() == "\n" * len(refusals)
        (tmp_path / "scratch").mkdir()
        job = session.run_job(sh("true", time_limit="1m", working_directory=tmp_path / "scratch"))
        assert outcome(job.wait_terminated(PATIENCE)) == "DONE"


@pytest.mark.slow
def test_a_task_is_suspended_and_resumed_under_a_rate_limit(private_cluster):
    limit = "rl_enable,rl_bucket_size=10,rl_refill_rate=1"
    private_cluster("slurm-current", settings={"SlurmctldParameters": limit})
    with drmaa2.create_job_session(contact="slurm") as session:
        array = session.run_bulk_jobs(sh("echo; exec sleep 600"), 1, 3, max_parallel=2)
        first = array.jobs[0]
        next(first.tail())
        for call, state in ((first.suspend, JobState.SUSPENDED), (first.resume, JobState.RUNNING)):
            for _ in range(10):  # it empties the user's bucket
                subprocess.run(["squeue", "--me"], check=True, capture_output=True)
            call()
            wait_until(lambda s=state: first.get_state()[0] is s, state.name)
        array.terminate()
        session.wait_all_terminated(array.jobs, PATIENCE)
