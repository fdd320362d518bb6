"""Our executor against Snakemake's own for Slurm."""

import dataclasses
import importlib
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from ...clusters.base import wait_until
from ...pages import code_in, table
from ...v1.support import require_module

PAGE = "docs/engines/snakemake.md"
RULES = {
    "plain": "",
    "amounts": 'mem="2G", runtime="2h", disk="100G", slurm_partition="batch", slurm_account="lab"',
    "per_cpu": 'cpus_per_task=2, mem_mb_per_cpu=300, constraint="fast&big", qos="normal"',
    "tasks": 'tasks=2, nodes=2, constraint="fast|big"',
    "gpu": 'gpu=2, gpu_model="fake", cpus_per_gpu=2, slurm_partition="gpu"',
    "gres": 'gres="gpu:fake:1", tasks=2',
    "tasks_per_gpu": 'gpu=1, tasks_per_gpu=2, cpus_per_task=-1, slurm_partition="gpu"',
    "mpi": 'mpi="srun", tasks=5',
    "mpi_per_node": 'mpi="srun", nodes=2, tasks_per_node=2',
    "chosen": "runtime=4",
    "extra": """slurm_extra="--hold --nice=7 --exclusive --mail-type FAIL --mail-user='nobody' --tmp=10" """,
}
PROFILE = """
slurm-exclude-failed-nodes: n1
slurm-partition-config: partitions.yaml
default-resources:
  slurm_extra: "'--hold'"
"""
PARTITIONS = "partitions: {short: {max_runtime: 5, max_threads: 3, max_nodes: 1, supports_mpi: false}}"
DIFFER = {
    *("JobId", "JobName", "Comment", "Command", "StdOut", "StdErr", "AllocNode:Sid"),
    *("SubmitTime", "LastSchedEval"),
}


@pytest.fixture(autouse=True)
def native(installed):
    require_module("snakemake_executor_plugin_slurm")


def queued_in(folder):
    """All that Slurm shows of the jobs that were submitted in the folder, by their rules."""
    jobs = {}
    for line in subprocess.check_output(
        ["scontrol", "--oneliner", "show", "job"], errors="replace"
    ).splitlines():
        fields = dict(word.split("=", 1) for word in line.split() if "=" in word)
        if fields.get("WorkDir") == str(folder) and fields["JobState"] == "PENDING":
            rule = re.search(r"Comment=rule_(\w+)|JobName=snakejob\.(\w+)", line)
            jobs[rule[1] or rule[2]] = {name: value for name, value in fields.items() if name not in DIFFER}
    return jobs


def test_slurm_is_asked_for_the_same(start, cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("DRMAA2PY_CONTACT", cluster("slurm").contact)
    (tmp_path / "profile").mkdir()
    (tmp_path / "profile/config.yaml").write_text(PROFILE)
    (tmp_path / "partitions.yaml").write_text(PARTITIONS)
    snakefile = f"rule all:\n    input: {list(RULES)}\n" + "".join(
        f'rule {name}:\n    output: "{name}"\n    threads: 3\n    resources: {resources or "licences=1"}\n'
        '    shell: "false"\n'
        for name, resources in RULES.items()
    )

    def asked_by(executor):
        snakemake = start(snakefile, f"--executor={executor}", "--profile=profile")

        def all_are_in():
            log = (tmp_path / "log").read_text()
            assert snakemake.poll() is None and "Error" not in log
            return len(re.findall(r"^Job \d+ (is \S+ job|has been submitted)", log, re.MULTILINE)) == len(
                RULES
            )

        wait_until(all_are_in, "all jobs to be submitted", timeout=240)
        jobs = queued_in(tmp_path)
        os.killpg(snakemake.pid, signal.SIGINT)
        snakemake.wait()
        return jobs

    by_us = asked_by("drmaa2py")
    assert queued_in(tmp_path) == {}
    try:
        by_native = asked_by("slurm")
    finally:
        ids = re.findall(r"SLURM jobid (\d+)", (tmp_path / "log").read_text())
        subprocess.run(["scancel", *ids], check=False)
    assert by_us.keys() == RULES.keys()
    for rule in RULES:
        assert by_us[rule] == by_native[rule], rule
    assert by_us["chosen"]["Partition"] == "short" and by_us["plain"]["ExcNodeList"] == "n1"


def test_the_manual_and_the_executor_know_every_option():
    theirs = importlib.import_module("snakemake_executor_plugin_slurm").ExecutorSettings
    ours = importlib.import_module("snakemake_executor_plugin_drmaa2py._settings")
    listed = {
        option.removeprefix("--slurm-").replace("-", "_"): row["With drmaa2py"]
        for row in table(PAGE, "Options")
        for option in code_in(row["Option"])
    }
    assert listed.keys() == {field.name for field in dataclasses.fields(theirs)}
    honoured = {name for name, verdict in listed.items() if verdict.startswith("Honoured")}
    assert honoured == {field.name for field in dataclasses.fields(ours.ExecutorSettings)} - {"contact"}
    assert listed.keys() - honoured <= ours._NEEDLESS


def test_the_manual_names_every_resource():
    source = "".join(
        path.read_text()
        for name in ("snakemake_executor_plugin_slurm", "snakemake_executor_plugin_slurm_jobstep")
        for path in Path(importlib.import_module(name).__file__).parent.glob("*.py")
    )
    read = set(re.findall(r"""resources(?:\.get\(\s*["']|\[["']|, ["']|\.)(\w+)""", source))
    read |= set(re.findall(r'"(\w+)": self\.limits\.', source))
    read |= set(re.findall(r"\w+", " ".join(re.findall(r"for key in \((.*)\):", source))))
    read -= {"get", "items", "keys"}
    assert {"slurm_extra", "gres", "mpi_tasks", "nvidia_gpu"} <= read
    assert read - {name for row in table(PAGE, "Resources") for name in code_in(row["Resource"])} == set()


NEWER_PLUGIN = """
from dataclasses import dataclass, field
from snakemake_executor_plugin_drmaa2py import Executor, common_settings
from snakemake_interface_executor_plugins.settings import ExecutorSettingsBase

@dataclass
class ExecutorSettings(ExecutorSettingsBase):
    invention: bool = field(default=False, metadata={"help": "New."})
"""


def test_an_option_of_a_newer_plugin_is_refused(start, plugins, tmp_path):
    plugins("snakemake_executor_plugin_slurm", NEWER_PLUGIN)
    assert start("", "--executor=drmaa2py", "--slurm-invention").wait() == 1
    assert "cannot honour --slurm-invention" in (tmp_path / "log").read_text()
