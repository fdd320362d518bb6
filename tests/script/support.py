"""Jobs that tell what happens to them, and clusters to run them on."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from drmaa2py import JobTemplate
from tests.clusters import wait_until

PATIENCE = 180

# It lingers after the first TERM, so that a second one would show.
COUNT_TERMS = """
trap 'echo TERM' TERM
sleep 600 &
echo ready
wait
sleep 0.5 &
until wait $!; do kill -0 $! || break; done
"""


def sh(code, **fields):
    return JobTemplate(remote_command="/bin/sh", args=["-c", code], **fields)


def until(condition, what):
    return wait_until(condition, what, PATIENCE)


def await_ready(*jobs, copies=1):
    for job in jobs:
        until(lambda job=job: job.read_output().count("ready") >= copies, f"job {job.job_id} to be ready")


def is_stopped(pid):
    """By a signal, or by a cgroup's freezer."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] in "TD"


def needs_cgroups(cluster):
    if not cluster.traits["cgroups"]:
        pytest.skip("needs cgroups")
    return cluster


def path_without_bash(folder):
    """A PATH with which a Slurm job runs as on a machine that has no bash."""
    folder.mkdir()
    for name in ("squeue", "scancel", "scontrol", "sacct", "sinfo", "srun", "sleep", "sed", "cat"):
        (folder / name).symlink_to(shutil.which(name))
    (folder / "sbatch").write_text(f'#!/bin/sh\nsed "1s|.*|#!/bin/sh|" | {shutil.which("sbatch")} "$@"\n')
    (folder / "sbatch").chmod(0o755)
    if os.path.basename(os.path.realpath("/bin/sh")) == "bash":
        pytest.skip("needs a /bin/sh that is not bash")
    return str(folder)


def run(*argv):
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout


def ending(job):
    """Such as "DONE EXITED 0" or "FAILED SIGNALED SIGINT"."""
    info = job.wait_terminated(PATIENCE)
    return (
        f"{info.job_state.name} {info.termination_reason.name} {info.terminating_signal or info.exit_status}"
    )


def slow(*names):
    return [pytest.param(name, marks=pytest.mark.slow) for name in names]


EVERYWHERE = ["local", "slurm-strict", "sge", *slow("slurm", "pbs", "lsf")]
