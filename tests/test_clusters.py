"""The test clusters are what the other live tests take them for."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from .clusters import wait_until
from .clusters.slurm_strict import BareStrictSlurm

CURRENT = [pytest.param(name, marks=pytest.mark.slow) for name in ("slurm-current", "slurm-current-strict")]
FLAVOURS = ["slurm", "slurm-bare", "slurm-strict", "sge", *CURRENT]
POOLS = ["htcondor", "htcondor-unshared"]
SUBMIT = {"slurm": ["sbatch", "--output=/dev/null"], "sge": ["qsub", "-cwd", "-j", "y", "-o", "/dev/null"]}
LIST_JOBS = {"slurm": ["squeue"], "sge": ["qstat"]}
CONTROLLER = {"slurm": "slurmctld", "sge": "qmaster"}


def run(*argv, **options):
    return subprocess.run(argv, capture_output=True, text=True, **options)


def start_job(cluster, folder, report, then="true"):
    """Submit a job, and return what its command `report` prints."""
    script = f"#!/bin/sh\n{report} > part && mv part report\n{then}\n"
    run(*SUBMIT[cluster.contact], input=script, cwd=folder, check=True)
    wait_until((folder / "report").exists, "the job to run")
    return (folder / "report").read_text().strip()


def reserve(cluster):
    if cluster.contact == "sge":
        return run("qrsub", "-d", "60")
    return run(
        *("scontrol", "create", "reservation", "StartTime=now+1hour", "Duration=1", "NodeCnt=1"),
        f"Users={cluster.user}",
    )


def is_alive(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


@pytest.mark.parametrize("name", FLAVOURS)
def test_a_job_runs_as_the_ordinary_user(cluster, name, tmp_path):
    assert int(start_job(cluster(name), tmp_path, "id -u")) == os.getuid() != 0


@pytest.mark.parametrize("name", FLAVOURS)
def test_the_user_is_no_administrator(cluster, name):
    shared = cluster(name)
    if shared.user_is_admin:
        pytest.skip("only a run started by root has a separate administrator")
    refusal = reserve(shared)
    words = refusal.stdout + refusal.stderr
    assert refusal.returncode != 0
    assert any(text in words for text in ("Invalid user id", "permission denied", "must be manager")), words


@pytest.mark.parametrize("name", [*FLAVOURS, *POOLS])
def test_nothing_listens_beyond_loopback(cluster, name):
    shared = cluster(name)
    folders = [f"/proc/{pid}/fd" for pid in shared.pids().values()]
    files = shared.admin(["find", *folders, "-type", "l", "-printf", r"%l\n"], check=False).stdout.split()
    addresses = {
        row[1].partition(":")[0]
        for table in Path("/proc/net").glob("tcp*")
        for row in map(str.split, table.read_text().splitlines()[1:])
        if row[3] == "0A" and f"socket:[{row[9]}]" in files
    }
    assert addresses == {"0100007F"}


@pytest.mark.parametrize(("name", "shared"), [("htcondor", True), ("htcondor-unshared", False)])
def test_only_jobs_of_the_shared_pool_can_open_the_callers_folders(cluster, name, shared, tmp_path):
    cluster(name)
    folders = [str(tmp_path), os.environ["DRMAA2PY_STATE_DIR"], str(Path.home())]
    (tmp_path / "job").write_text('#!/bin/sh\nid -u\nfor folder; do cd "$folder" && pwd; done\nexit 0\n')
    description = f"executable=job\narguments={' '.join(folders)}\noutput=out\nlog=log\n"
    run("condor_submit", input=f"{description}should_transfer_files=YES\nqueue\n", cwd=tmp_path, check=True)
    wait_until(lambda: "Job terminated" in (tmp_path / "log").read_text(), "the job to end")
    assert (tmp_path / "out").read_text().splitlines() == [str(os.getuid()), *(folders if shared else [])]


def test_accounting_lists_the_users_jobs(cluster, tmp_path):
    job_id = start_job(cluster("slurm"), tmp_path, "echo $SLURM_JOB_ID")
    wait_until(
        lambda: job_id in run("sacct", "-Xn", "--format=JobID").stdout.split(), "sacct to list the job"
    )


@pytest.mark.parametrize("name", ["slurm", "sge"])
def test_the_right_to_reserve_comes_and_goes(private_cluster, name):
    private = private_cluster(name)
    if private.user_is_admin:
        pytest.skip("only a run started by root has a separate administrator")
    private.grant_reservations(private.user, True)
    granted = reserve(private)
    assert granted.returncode == 0, granted
    private.grant_reservations(private.user, False)
    assert reserve(private).returncode != 0


@pytest.mark.parametrize("name", ["slurm-bare", "sge"])
def test_a_cluster_survives_outages_and_leaves_nothing_behind(private_cluster, name, tmp_path):
    private = private_cluster(name)
    controller, list_jobs = CONTROLLER[private.contact], LIST_JOBS[private.contact]
    job_pid = start_job(private, tmp_path, "echo $$", then="exec sleep 600")

    private.freeze(controller)
    with pytest.raises(subprocess.TimeoutExpired):
        run(*list_jobs, timeout=0.5)
    private.thaw(controller)
    private.stop_daemon(controller)
    private.start_daemon(controller)
    assert private.user[:8] in run(*list_jobs, check=True).stdout

    pids = [job_pid, *private.pids().values()]
    private.stop_daemon(controller, crash=True)  # Now nothing can cancel the job in the usual way.
    assert is_alive(job_pid)
    private.stop()
    wait_until(lambda: not any(map(is_alive, pids)), "every process to end", timeout=10)
    assert not private.folder.exists()


@pytest.mark.parametrize("name", CURRENT)
def test_jobs_on_the_current_slurm_call_its_own_commands(cluster, name, tmp_path):
    assert " 24.11." in start_job(cluster(name), tmp_path, "srun scontrol --version")


def sbatch(*options, script="true"):
    return run("sbatch", "--parsable", "--output=/dev/null", *options, f"--wrap={script}")


def test_the_strict_slurm_gives_whole_cores_and_hides_its_nodes(cluster, tmp_path):
    strict = cluster("slurm-strict")
    assert start_job(strict, tmp_path, "echo $SLURM_CPUS_ON_NODE") == "2"
    assert strict.user_is_admin or "permission denied" in run("scontrol", "show", "node").stderr


def test_the_strict_slurm_filters_submissions(cluster):
    cluster("slurm-strict")
    refused, cut = sbatch("--account=closed"), sbatch("--time=30-0")
    assert refused.returncode != 0 and "has ended" in refused.stderr
    assert cut.returncode == 0 and "cut to 7 days" in cut.stderr


def test_the_strict_slurm_kills_for_memory(cluster, tmp_path):
    cluster("slurm-strict")
    program = f"{sys.executable} -c 'import time; held = b\"x\" * 10**8; time.sleep(600)'"
    assert sbatch("--wait", "--mem=20", f"--output={tmp_path}/out", script=program).returncode != 0
    assert "exceeded memory limit" in (tmp_path / "out").read_text()


@pytest.mark.slow
def test_the_strict_slurm_preempts(private_cluster):
    private_cluster("slurm-bare-strict", settings={"MinJobAge": 300})
    job_id = sbatch("--partition=scavenger", "--exclusive", "--no-requeue", script="sleep 600").stdout.strip()
    state = ["squeue", "--noheader", "--states=all", "--format=%T", f"--jobs={job_id}"]
    wait_until(lambda: run(*state).stdout == "RUNNING\n", "the job to run")
    sbatch("--partition=urgent")
    wait_until(lambda: run(*state).stdout == "PREEMPTED\n", "the job to be preempted")


@pytest.mark.parametrize("name", ["slurm-bare-strict", CURRENT[1]])
def test_the_strict_slurm_leaves_no_cgroup_and_no_stray_process(private_cluster, name, tmp_path):
    private = private_cluster(name)
    if not private.traits["cgroups"]:
        pytest.skip("cgroups cannot be used here")
    stray = start_job(private, tmp_path, "(setsid sleep 600 >&- & echo $!)", then="exec sleep 600")
    group = (private.folder / "cgroup/freezer").readlink()
    assert f"{group.name}/slurm" in Path(f"/proc/{stray}/cgroup").read_text()
    private.stop_daemon("slurmctld", crash=True)
    private.stop()
    assert not group.exists() and not is_alive(stray)


@pytest.mark.slow
def test_a_cold_start_begins_the_ids_again(private_cluster, tmp_path):
    private = private_cluster("slurm-bare-strict", cluster_name="other", prolog=f"echo >> {tmp_path}/prologs")
    for _ in range(2):
        assert start_job(private, tmp_path, "echo $SLURM_CLUSTER_NAME $SLURM_JOB_ID") == "other 1"
        (tmp_path / "report").unlink()
        private.cold_start()
    assert (tmp_path / "prologs").read_text() == "\n\n"


@pytest.mark.slow
def test_grid_engine_takes_a_name_and_a_prolog(private_cluster, tmp_path):
    private = private_cluster("sge", cluster_name="other", prolog=f"echo ran > {tmp_path}/prolog")
    report = "cat prolog $SGE_ROOT/$SGE_CELL/common/cluster_name"
    assert start_job(private, tmp_path, report).split() == ["ran", "other"]


def test_the_strict_slurm_starts_without_cgroups_where_it_cannot_use_them(cluster, capsys):
    """Here the ordinary user starts it, who may not make any."""
    cluster("slurm-bare-strict")  # or skip
    own = BareStrictSlurm()
    own.start()
    try:
        assert own.admin(["srun", "echo", "ran"]).stdout == "ran\n"
    finally:
        own.stop()
    assert not own.traits["cgroups"]
    assert "starts without cgroups" in capsys.readouterr().err
