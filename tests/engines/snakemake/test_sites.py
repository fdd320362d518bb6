"""Other schedulers, and a Slurm with a cap on jobs and a machine that fails."""

import os
import signal
import subprocess

import pytest

from ...clusters.base import wait_until
from ...pages import ROOT, samples
from .support import jobs_left, ours, submitted

pytestmark = pytest.mark.slow

PORTABLE = """
rule all:
    input: "lines.txt", "a.slots", "b.slots", "ranks"
    default_target: True

rule slots:
    output: "{name}.slots"
    resources: cpus_per_task=2, mem_mb_per_cpu=400, slurm_partition="theirs", slurm_account="theirs"
    shell: "echo $DRMAA2PY_SLOTS > {output}"

rule ranks:
    output: "ranks"
    resources: mpi="srun", tasks=2
    shell: "{resources.mpi} -n {resources.tasks} sh -c 'echo $SLURM_PROCID' | sort > {output}"
"""
ON_A_MACHINE = """
rule where:
    output: "where"
    resources: constraint="fast"
    shell: "echo $SLURMD_NODENAME >> machines; [ -e again ] || sleep 600; touch {output}"
"""
HELD = """
rule all:
    input: expand("{n}.out", n=range(5))

rule held:
    output: "{n}.out"
    resources: slurm_extra="--hold"
    shell: "false"
"""


@pytest.mark.parametrize("name", ["sge", "pbs", "lsf"])
def test_the_manuals_rule_and_rules_for_slurm_run_elsewhere(start, cluster, tmp_path, name):
    first, *_ = samples("text", [ROOT / "docs/engines/snakemake.md"])
    assert start(first.text + PORTABLE, *ours(cluster(name).contact)).wait() == 0
    results = [(tmp_path / file).read_text().split() for file in ("a.slots", "b.slots", "ranks", "lines.txt")]
    assert results[:3] == [["2"], ["2"], ["0", "1"]] and results[3][1] == "Snakefile"


def test_a_machine_that_has_failed_is_avoided(start, private_cluster, tmp_path):
    slurm = private_cluster("slurm-bare")
    snakemake = start(ON_A_MACHINE, *ours(slurm.contact), "--slurm-no-requeue", "--retries=1")
    machines = tmp_path / "machines"
    (first,) = wait_until(lambda: machines.exists() and machines.read_text().split(), "the rule", timeout=240)
    slurm.admin(["scontrol", "update", "PartitionName=batch", "State=DOWN"])
    slurm.admin(["scontrol", "update", f"NodeName={first}", "State=DOWN", "Reason=lost"])
    wait_until(lambda: len(submitted(tmp_path)) == 2, "the second attempt", timeout=240)
    shown = subprocess.check_output(["scontrol", "show", "job", submitted(tmp_path)[1]], text=True)
    assert f"ExcNodeList={first}" in shown.split() and "NODE_FAILURE" in (tmp_path / "log").read_text()
    (tmp_path / "again").touch()
    slurm.admin(["scontrol", "update", "PartitionName=batch", "State=UP"])
    assert snakemake.wait() == 0


def test_ctrl_c_at_a_cap_withdraws_the_jobs_that_wait_for_room(start, private_cluster, tmp_path):
    slurm = private_cluster("slurm", settings={"AccountingStorageEnforce": "limits"})
    slurm.admin(["sacctmgr", "--immediate", "modify", "account", "lab", "set", "MaxSubmitJobs=2"])
    show = ["scontrol", "show", "assoc_mgr", "flags=assoc"]
    wait_until(lambda: "MaxSubmitJobs=2" in slurm.admin(show).stdout, "the cap")
    snakemake = start(HELD, *ours(slurm.contact))
    wait_until(lambda: len(submitted(tmp_path)) == 2, "two jobs", timeout=240)
    os.killpg(snakemake.pid, signal.SIGINT)
    assert snakemake.wait() != 0 and "not submitted" not in (tmp_path / "log").read_text()
    assert {info.termination_reason.name for info in jobs_left()} == {"CANCELLED"}
    assert subprocess.check_output(["squeue", "--noheader"], text=True) == ""
