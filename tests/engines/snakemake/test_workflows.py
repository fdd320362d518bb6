"""Real Snakemake workflows, through our executor plugin and through the existing drmaa one."""

import csv
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from drmaa2py import JobState, TerminationReason

from ...clusters.base import wait_until
from ...v1.support import THROUGH_V1, require_module
from .support import jobs_left, ours, submitted

FAN_OUT = """
rule all:
    input: "total", "never", "refused"

rule seed:
    output: "seed"
    threads: 2
    shell: "echo $DRMAA2PY_SLOTS > {output}"

rule multiply:
    input: "seed"
    output: "products/{n}"
    shell: "echo $DRMAA2PY_JOB_ID >> ran; echo $(( $(cat {input}) * {wildcards.n} )) > {output}"

rule join:
    input: expand("products/{n}", n=range(1, 5))
    output: "sum"
    group: "last"
    shell: "echo $DRMAA2PY_JOB_ID >> grouped; awk '{{ sum += $1 }} END {{ print sum }}' {input} > {output}"

rule copy:
    input: "sum"
    output: "total"
    group: "last"
    shell: "echo $DRMAA2PY_JOB_ID >> grouped; cp {input} {output}"

rule broken:
    output: "never"
    shell: "echo the answer is $((6 * 7)) >&2; exit 3"

rule refused:
    output: "refused"
    resources: queue="shrot"
    shell: "touch {output}"
"""
MPI = """
rule ranks:
    output: "ranks"
    resources: mpi="srun", tasks=3, slurm_partition="batch", slurm_qos="normal"
    shell: "{resources.mpi} -n {resources.tasks} sh -c 'echo $SLURM_PROCID' | sort > {output}"
"""
SECRETS = """
envvars: "PASSWORD"

rule tell:
    output: "told"
    shell: "echo $PASSWORD $SNAKEMAKE_STORAGE_VAULT_TOKEN > {output}; until [ -e go ]; do sleep 0.2; done"
"""
VAULT = """
from dataclasses import dataclass, field
from typing import Optional
from snakemake_interface_storage_plugins.settings import StorageProviderSettingsBase
from snakemake_interface_storage_plugins.storage_object import StorageObjectRead as StorageObject
from snakemake_interface_storage_plugins.storage_provider import StorageProviderBase as StorageProvider

@dataclass
class StorageProviderSettings(StorageProviderSettingsBase):
    token: Optional[str] = field(default=None, metadata={"help": "A secret.", "env_var": True})
"""
SECOND_TRY = """
workdir: "inner"

rule all:
    input: "a", "b", "c"

rule flaky:
    output: "{name}"
    shell: "echo said {wildcards.name}; [ {wildcards.name} != a ] || ! mkdir tried || exit 0; touch {output}"
"""
ENDLESS = """
rule all:
    input: "a.out", "b.out"

rule endless:
    output: "{name}.out"
    shell: "echo $$ > {wildcards.name}.new; mv {wildcards.name}.new {wildcards.name}.pid; exec sleep 600"
"""
FOR_DRMAA = """
rule all:
    input: "second", "never"

rule first:
    output: "first"
    threads: 2
    shell: "echo $SLURM_JOB_PARTITION $SLURM_CPUS_PER_TASK > {output}; echo said $((6 * 7))"

rule second:
    input: "first"
    output: "second"
    shell: "cp {input} {output}"

rule broken:
    output: "never"
    shell: "echo broke at $((6 * 7)) >&2; exit 3"
"""


def test_a_workflow_with_an_array_a_group_a_failure_and_a_refusal(start, contact, tmp_path):
    assert start(FAN_OUT, *ours(contact)).wait() == 1
    log = (tmp_path / "log").read_text()
    assert len(set(submitted(tmp_path))) == 7
    assert (tmp_path / "total").read_text() == f"{2 * (1 + 2 + 3 + 4)}\n"
    ran, grouped = ((tmp_path / name).read_text().split() for name in ("ran", "grouped"))
    assert len(ran) == len(set(ran)) == 4 and len(grouped) == 2 and len(set(grouped)) == 1
    assert len({re.match(r"\d+", job_id)[0] for job_id in ran}) < 4, "none shared an array"
    (kept,) = tmp_path.glob(".snakemake/slurm_logs/**/*.log")
    assert kept.parent.name == "rule_broken" and "the answer is 42" in kept.read_text()
    assert f"Job {kept.stem} failed: EXITED, exit status 1" in log
    assert "| the answer is 42" in log and str(kept) in log
    assert re.search(r"not submitted: .*(shrot|queue_name)", log)
    assert jobs_left() == []


@pytest.mark.slow
def test_an_mpi_rule_that_was_written_for_slurm(start, contact, tmp_path):
    assert start(MPI, *ours(contact)).wait() == 0
    assert (tmp_path / "ranks").read_text().split() == ["0", "1", "2"]
    log = (tmp_path / "log").read_text()
    assert bool(re.search(r"set aside: .*--partition=batch", log)) == contact.startswith("local")
    assert "The resource slurm_qos has no effect" in log


def test_secrets_reach_the_job_and_are_stored_nowhere(start, contact, plugins, tmp_path, monkeypatch):
    password, token = f"it's-{os.urandom(8).hex()}", os.urandom(8).hex()
    monkeypatch.setenv("PASSWORD", password)
    plugins("snakemake_storage_plugin_vault", VAULT)
    snakemake = start(SECRETS, *ours(contact), f"--storage-vault-token={token}")
    told = tmp_path / "told"
    wait_until(lambda: told.exists() and told.read_text(), "the rule to run", timeout=240)
    assert told.read_text().split() == [password, token]
    for line in subprocess.check_output(["ps", "-eww", "-o", "pid=,args="], text=True).splitlines():
        assert int(line.split()[0]) == snakemake.pid or not (token in line or password[5:] in line), line
    state = Path(os.environ["DRMAA2PY_STATE_DIR"])

    def with_secrets(paths):
        secret = f"{password[5:]}|{token}".encode()
        return [path for path in paths if path.is_file() and re.search(secret, path.read_bytes())]

    (script,) = tmp_path.glob(".snakemake/tmp.*/*")
    journal = [path for path in state.glob("journals/*/log/*") if path.is_file()]
    assert any(script.name in path.read_text() for path in journal) and with_secrets([script, *journal]) == []
    (tmp_path / "go").touch()
    assert snakemake.wait() == 0
    assert with_secrets(state.rglob("*")) == []


@pytest.mark.slow
def test_a_retry_after_a_missing_output_and_the_options_for_logs_and_reports(start, contact, tmp_path):
    options = ["--slurm-logdir=logs", "--slurm-keep-successful-logs", "--slurm-efficiency-report"]
    options += [
        "--slurm-efficiency-report-path=reports",
        "--slurm-array-limit=2",
        "--latency-wait=1",
        "--retries=1",
    ]
    assert start(SECOND_TRY, *ours(contact), *options).wait() == 0
    arrays = [re.match(r"\d+", job_id)[0] for job_id in submitted(tmp_path)]
    assert len(arrays) == 4 and max(map(arrays.count, arrays)) <= 2
    logs = sorted(tmp_path.glob("logs/rule_flaky/*/*.log"))
    assert [re.search("^said (.)", path.read_text(), re.MULTILINE)[1] for path in logs] == [*"aabc"]
    (report,) = tmp_path.glob("inner/reports/efficiency_report_*.csv")
    rows = list(csv.DictReader(report.read_text().splitlines()))
    assert {row["JobID"] for row in rows} == {*submitted(tmp_path)}
    assert all(float(row["CPU Efficiency (%)"]) > 0 and row["RuleName"] == "flaky" for row in rows)


def test_ctrl_c_cancels(start, contact, tmp_path):
    snakemake = start(ENDLESS, *ours(contact))
    wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == 2, "both rules to run", timeout=240)
    os.killpg(snakemake.pid, signal.SIGINT)
    assert snakemake.wait() != 0
    ends = [(info.job_state, info.termination_reason) for info in jobs_left()]
    assert ends == [(JobState.FAILED, TerminationReason.CANCELLED)] * 2
    processes = [Path("/proc", path.read_text().strip(), "cwd") for path in tmp_path.glob("*.pid")]
    wait_until(lambda: not any(map(os.path.exists, processes)), "the rules' processes to end")


def test_an_unknown_contact_is_named(start, tmp_path):
    assert start(ENDLESS, *ours("slrum")).wait() == 1
    assert re.search(r"cannot use the scheduler: .*slrum", (tmp_path / "log").read_text())


def test_the_existing_drmaa_plugin_runs_unchanged_on_slurm(start, cluster, tmp_path, monkeypatch):
    require_module("snakemake_executor_plugin_drmaa")
    monkeypatch.setenv("DRMAA2PY_CONTACT", cluster("slurm").contact)
    options = ["--drmaa-args", " -p short --cpus-per-task={threads}", "--drmaa-log-dir", "logs"]
    command = [
        *THROUGH_V1,
        Path(sys.executable).with_name("snakemake"),
    ]
    assert (
        start(
            FOR_DRMAA, "--executor=drmaa", *options, "--seconds-between-status-checks=1", command=command
        ).wait()
        == 1
    )
    assert (tmp_path / "second").read_text() == "short 2\n"
    assert "Error in rule broken" in (tmp_path / "log").read_text()
    (output,), (error,) = (
        list(tmp_path.glob(f"logs/*.{name}")) for name in ("first.*.sh.o*", "broken.*.sh.e*")
    )
    assert "said 42" in output.read_text() and "broke at 42" in error.read_text()
    assert sorted(info.job_state.name for info in jobs_left()) == ["DONE", "DONE", "FAILED"]
