"""`doctor` and `hwinfo`."""

import json
import os
import re
from pathlib import Path

import pytest

import drmaa2py as drmaa2

from .support import UNTIL_GO, drmaa2py, error_line


def doctor_output(*words, status):
    text = drmaa2py("doctor", *words, status=status).stdout
    assert all(
        len(line) <= 80 or " " not in line[21:] for line in text.splitlines()
    )  # a path is never broken
    return " ".join(text.split())


def test_a_healthy_machine(state_dir):
    said = doctor_output(status=0)
    assert "contact local?slots=2, from DRMAA2PY_CONTACT" in said and f"can write to {state_dir}/jobs" in said
    assert drmaa2.get_job_session_names() == []


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        ("CONFIG", "bad.toml", "FAIL configuration bad.toml: line 1.* fix Correct it"),
        ("STATE_DIR", "bad.toml/state", "FAIL state folder .*bad.toml/state.* fix .* set state_dir"),
        ("JOB_DIR", "bad.toml/jobs", "FAIL job folder .*bad.toml/jobs.* fix Set job_dir"),
        ("CONTACT", "slrum", "FAIL scheduler .* did you mean 'slurm'.* fix Correct the contact"),
    ],
)
def test_each_failure_comes_with_its_fix(monkeypatch, variable, value, words):
    Path("bad.toml").write_text("contact big\n")
    monkeypatch.setenv(f"DRMAA2PY_{variable}", value)
    assert re.search(words, doctor_output(status=1))


def test_a_test_job_that_does_not_start_is_withdrawn(session):
    session.run_job(
        drmaa2.JobTemplate(remote_command="sh", args=["-c", UNTIL_GO], min_slots=2)
    ).wait_started()
    assert re.search(
        "FAIL test job .* still QUEUED .* fix .*--timeout", doctor_output("--timeout", 0.5, status=1)
    )
    with drmaa2.open_monitoring_session() as monitor:
        assert monitor.get_all_jobs(drmaa2.JobInfo(job_state="QUEUED")) == []


def test_slurm_is_found_and_its_nodes_can_write(slurm):
    said = doctor_output(status=0)
    assert re.search(r"contact slurm, since .* slurm: configured, with \S*/sbatch.* n\d can write to", said)


def test_execution_hosts_that_do_not_see_the_job_folder(slurm, state_dir, monkeypatch):
    Path("sbatch").write_text(f"#!/bin/sh\nsed 's|{state_dir}|/not-mounted|' | sbatch \"$@\"\n")
    Path("sbatch").chmod(0o755)
    Path("site.toml").write_text(f"[contacts.slurm]\ncommands.sbatch = '{Path.cwd()}/sbatch'")
    monkeypatch.setenv("DRMAA2PY_CONFIG", "site.toml")
    monkeypatch.setenv("DRMAA2PY_GRACE_PERIOD", "8")
    assert re.search(f"FAIL job folder .*{state_dir}/jobs.* fix Set job_dir", doctor_output(status=1))


def test_a_site_that_hides_its_machines_is_well(cluster, monkeypatch):
    monkeypatch.delenv("DRMAA2PY_CONTACT")
    cluster("slurm-strict")
    assert re.search("machines not shown to you.* ok test job .* All is well. Try", doctor_output(status=0))
    drmaa2py("doctor", "--slots", 2, "--time", "5m")


def test_a_filter_that_wants_a_time_limit(private_cluster, monkeypatch):
    monkeypatch.delenv("DRMAA2PY_CONTACT")
    private_cluster("slurm-bare", settings={"JobSubmitPlugins": "require_timelimit"})
    assert re.search("FAIL test job .*Time limit .* fix .*--time", doctor_output(status=1))
    said = drmaa2py("doctor", "--time", "5m").stdout
    assert said.endswith("All is well for jobs with these options. Try: drmaa2py run --time 5m -- hostname\n")


def test_a_wrapper_that_refuses_ordinary_jobs(slurm, monkeypatch):
    rule = 'case "$*" in *--time*) exec sbatch "$@";; esac; echo "Our rule: give a time limit" >&2; exit 1'
    Path("site.toml").write_text(f"[contacts.slurm]\ncommands.sbatch = {['sh', '-c', rule, 'sh']}")
    monkeypatch.setenv("DRMAA2PY_CONFIG", "site.toml")
    assert re.search("FAIL test job .*Our rule: give a time limit.* fix ", doctor_output(status=1))


def test_hwinfo(monkeypatch, tmp_path):
    Path("nvidia-smi").write_text(
        '#!/bin/sh\ncase "$*" in *driver_version*) echo 550.54.15;; '
        "*) echo '0, GPU-0, NVIDIA L40S, 46068 MiB, 8.9';; esac\n"
    )
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert "NVIDIA L40S, 45G, compute capability 8.9, driver 550.54.15\n" in drmaa2py("hwinfo").stdout
    assert drmaa2py("hwinfo", "--output", "hw.json").stdout == ""
    facts = json.loads(Path("hw.json").read_text())
    assert facts["gpus"] == [
        {
            "type": "NVIDIA L40S",
            "memory": 46068 << 10,
            "compute_capability": "8.9",
            "driver_version": "550.54.15",
        }
    ]
    assert facts["sockets"] * facts["cores_per_socket"] * facts["threads_per_core"] >= os.cpu_count()
    assert f" {facts['phys_memory']} kB" in Path("/proc/meminfo").read_text()
    assert "gone/hw.txt: No such file" in error_line("hwinfo", "--output", "gone/hw.txt")
