"""Real Snakemake workflows, through our executor plugin and through the existing drmaa one."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import drmaa2py
from drmaa2py import JobState, TerminationReason

from ..clusters.base import wait_until
from ..v1.support import THROUGH_V1, require_module

pytestmark = pytest.mark.skipif(sys.version_info < (3, 11), reason="Snakemake needs Python 3.11")

PLUGIN = Path(__file__).parents[2] / "adapters"
SNAKEMAKE = [sys.executable, "-m", "snakemake"]
OPTIONS = ["--jobs=4", "--scheduler=greedy", "--keep-going"]

FAN_OUT = """
rule all:
    input: "total", "never"

rule seed:
    output: "seed"
    threads: 2
    shell: "echo $DRMAA2PY_SLOTS > {output}"

rule multiply:
    input: "seed"
    output: "products/{n}"
    shell: "echo $DRMAA2PY_JOB_ID >> ran; echo $(( $(cat {input}) * {wildcards.n} )) > {output}"

rule join:
    input: expand("products/{n}", n=range(1, 18))
    output: "total"
    shell: "cat {input} | awk '{{ sum += $1 }} END {{ print sum }}' > {output}"

rule broken:
    input: "seed"
    output: "never"
    shell: "echo the answer is $((6 * 7)) >&2; exit 3"
"""
RESOURCES = """
rule all:
    input: "asked", "refused"

rule asked:
    output: "asked"
    threads: 3
    resources: mem_mib=700, runtime=7, gpu=1, queue="gpu"
    shell: "scontrol show job $SLURM_JOB_ID > {output}"

rule refused:
    output: "refused"
    resources: queue="shrot"
    shell: "touch {output}"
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


@pytest.fixture
def start(tmp_path, monkeypatch):
    """`start(snakefile, *argv)` gives the running Snakemake, which writes to the file `log`."""
    require_module("snakemake")
    monkeypatch.setenv("PYTHONPATH", str(PLUGIN), prepend=os.pathsep)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    started = []

    def launch(snakefile, *argv):
        (tmp_path / "Snakefile").write_text(snakefile)
        with open(tmp_path / "log", "w") as log:
            # A test run that was started in the background ignores Ctrl-C, and so would its children.
            argv = ["env", "--default-signal=INT", *argv, *OPTIONS]
            started.append(
                subprocess.Popen(argv, cwd=tmp_path, stdout=log, stderr=log, start_new_session=True)
            )
        return started[-1]

    yield launch
    for process in started:
        process.kill()
        process.wait()
        print((tmp_path / "log").read_text())
    for name in drmaa2py.get_job_session_names():
        with drmaa2py.open_job_session(name) as session:
            session.terminate_all()


@pytest.fixture(params=["local", "slurm"])
def contact(request, cluster):
    return "local?slots=4&memory=16G" if request.param == "local" else cluster("slurm").contact


def ours(contact):
    return [*SNAKEMAKE, "--executor=drmaa2py", f"--drmaa2py-contact={contact}"]


def jobs_left():
    (name,) = drmaa2py.get_job_session_names()
    with drmaa2py.open_job_session(name) as session:
        return session.wait_all_terminated(session.get_jobs(), timeout=120)


def test_a_workflow_with_fan_out_join_and_a_failing_rule(start, contact, tmp_path):
    assert start(FAN_OUT, *ours(contact)).wait() == 1
    log = (tmp_path / "log").read_text()
    assert len(set(re.findall(r"^Job \d+ is \S+ job (\S+)\.$", log, re.MULTILINE))) == 20
    assert (tmp_path / "total").read_text() == f"{2 * sum(range(1, 18))}\n"
    ran = (tmp_path / "ran").read_text().split()
    assert len(ran) == len(set(ran)) == 17
    (failed,) = jobs_left()
    assert f"Job {failed.job_id} failed: EXITED, exit status 1" in log
    assert "| the answer is 42" in log and failed.output_path in log
    assert "the answer is 42" in Path(failed.output_path).read_text()


def test_resources_reach_slurm_and_a_refusal_fails_only_its_rule(start, cluster, tmp_path):
    assert start(RESOURCES, *ours(cluster("slurm").contact)).wait() == 1
    seen = (tmp_path / "asked").read_text()
    assert {"Partition=gpu", "NumCPUs=3", "TimeLimit=00:07:00", "MinMemoryNode=700M"} <= set(seen.split())
    assert re.search(r"TresPerNode=\S*gpu:1", seen)
    assert re.search(r"not submitted: .*shrot", (tmp_path / "log").read_text())
    assert drmaa2py.get_job_session_names() == []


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
    command = [*THROUGH_V1, Path(sys.executable).with_name("snakemake"), "--executor=drmaa", *options]
    assert start(FOR_DRMAA, *command, "--seconds-between-status-checks=1").wait() == 1
    assert (tmp_path / "second").read_text() == "short 2\n"
    assert "Error in rule broken" in (tmp_path / "log").read_text()
    (output,), (error,) = (
        list(tmp_path.glob(f"logs/*.{name}")) for name in ("first.*.sh.o*", "broken.*.sh.e*")
    )
    assert "said 42" in output.read_text() and "broke at 42" in error.read_text()
    assert sorted(info.job_state.name for info in jobs_left()) == ["DONE", "DONE", "FAILED"]
