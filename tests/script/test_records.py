"""What the script records and leaves behind, whoever is watching."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest

from drmaa2py import JobTemplate, Retry, TerminationReason
from drmaa2py_backends.slurm.script import SHELL

from .by_hand import Submitted
from .support import sh, until

pytestmark = pytest.mark.usefixtures("here")

# The paths are Slurm's, and the files are as Linux writes them.
V1 = "5:freezer:/slurm/uid_1001/job_12/step_batch\n4:memory:/slurm/uid_1001/job_12/step_batch/task_0\n0::/\n"
V2 = "0::/system.slice/slurmstepd.scope/job_12/step_batch/user/task_0\n"
V1_JOB, V2_JOB = "memory/slurm/uid_1001/job_12", "system.slice/slurmstepd.scope/job_12"
V1_OWN, V2_OWN = f"{V1_JOB}/step_batch/task_0", f"{V2_JOB}/step_batch/user/task_0"


def write_cgroup(folder, kills):
    (path := Path("cgroup", folder)).mkdir(parents=True, exist_ok=True)
    if folder.startswith("memory/"):
        (path / "memory.oom_control").write_text(f"oom_kill_disable 0\nunder_oom 0\noom_kill {kills}\n")
    else:
        (path / "memory.events").write_text(
            f"low 0\nhigh 0\nmax 35\noom 1\noom_kill {kills}\noom_group_kill 0\n"
        )


@pytest.mark.parametrize(
    ("listing", "kills", "status", "is_killed"),
    [
        (V1, {V1_OWN: 1}, 0, True),
        (V2, {V2_OWN: 1, V2_JOB: 1}, 0, True),
        (V2, {f"{V2_JOB}/step_batch": 10}, 0, True),
        (V1, {V1_OWN: 0, "memory/slurm/uid_1001": 3}, 1, False),
        (V2, {V2_OWN: 0, V2_JOB: 0, "system.slice/slurmstepd.scope": 3}, 1, False),
        (V2, {V2_OWN: 0, V2_JOB: 1}, 0, False),  # in a step, whose failure the command has put up with
        (V2, {V2_OWN: 0, V2_JOB: 1}, 1, True),
        ("0::/system.slice/slurmd.service\n", {"system.slice/slurmd.service": 1}, 1, False),
        ("0::/slurm/job_123\n", {"slurm/job_123": 1}, 1, False),
    ],
)
def test_a_kill_for_memory_counts_only_in_the_jobs_own_cgroup(here, shell, listing, kills, status, is_killed):
    job = Submitted("12", sh(f"exit {status}"), cgroup=SHELL.cgroup.replace("SLURM_JOB_ID", "ID"))
    Path("listing").write_text(listing)
    for folder, count in kills.items():
        write_cgroup(folder, count)
    script = job.text("sh").replace("/proc/self/cgroup /sys/fs/cgroup", f"{here}/listing {here}/cgroup")
    job.file("sh").write_text(script)
    assert job.run(shell=shell) == (status or is_killed)
    assert job.record.status == status
    assert job.record.failure is (TerminationReason.MEMORY_LIMIT if is_killed else None)


@pytest.mark.parametrize(("end", "status", "killer"), [("exit 0", 0, None), ("kill $$", 143, "SIGTERM")])
def test_the_exit_is_recorded_once_the_folder_can_be_written_again(shell, end, status, killer):
    job = Submitted("a", sh(f"chmod a-w 0/a.rec; : >ended; {end}"))
    process = job.start(shell=shell)
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children")

    def pauses():
        commands = [Path(f"/proc/{pid}/cmdline") for pid in children.read_text().split()]
        with contextlib.suppress(OSError):
            return any(each.read_bytes() == b"sleep\x001\x00" for each in commands)

    until(lambda: process.poll() is not None or (Path("ended").exists() and pauses()), "a failed write")
    job.file("rec").chmod(0o600)
    assert (process.wait(60), job.record.status, job.record.signal) == (status, status, killer)


@pytest.mark.parametrize("fields", [{}, {"retry": Retry(2)}, {"launch": "per_node"}])
def test_an_arrays_variables_leave_the_disk_with_its_last_task(shell, fields):
    array = Submitted("a", sh("echo $SECRET", **fields), indices=(0, 3, 4), environment={"SECRET": "s"})
    for index in (4, 0, 3):
        assert array.file("env").exists()
        assert array.run(index=index, shell=shell) == 0
    assert [array.text("out", n) for n in range(3)] == ["s\n"] * 3
    assert not array.file("env").exists()


def test_they_leave_also_if_its_tasks_are_killed_outright():
    array = Submitted("a", sh("kill -KILL 0"), indices=(1, 2), environment={"SECRET": "s"})
    assert [array.run(index=index) for index in (1, 2)] == [-signal.SIGKILL] * 2
    assert not array.file("env").exists()


def test_missing_folders_of_the_streams_are_made(shell):
    job = Submitted("a", sh("echo o; echo e >&2", output_path="logs/a b/out", error_path="other/err"))
    assert job.run(shell=shell) == 0
    assert (Path("logs/a b/out").read_text(), Path("other/err").read_text()) == ("o\n", "e\n")


@pytest.mark.parametrize("first", ["#!/bin/sh", "#!/usr/bin/env bash", "#!/bin/bash -l"])
def test_windows_line_ends_are_named(shell, first):
    Path("dos.sh").write_bytes(f"{first}\r\ntrue\r\n".encode())
    Path("dos.sh").chmod(0o700)
    assert (job := Submitted("a", JobTemplate(remote_command="./dos.sh"))).run(shell=shell) == 1
    assert job.record.failure is TerminationReason.START_FAILURE
    assert "./dos.sh has Windows line ends" in job.record.annotation


@pytest.mark.parametrize("tracking", ["group", "job"])
def test_a_signal_to_the_group_just_before_the_command_starts_reaches_it(shell, tracking):
    job = Submitted("a", sh("sleep 20"), tracking=tracking)
    moment = '_d2_start_probes\nif [ "$_d2_caught" != - ]; then\n'
    assert moment in job.text("sh")
    job.file("sh").write_text(
        job.text("sh").replace(moment, moment.replace("\n", "; sleep 0.5; kill -s USR1 0\n", 1))
    )
    job.run(shell=shell)
    assert job.record.signal == "SIGUSR1"


def test_a_script_that_may_be_killed_first_takes_the_schedulers_last_words():
    words = {"messages": "^", "messages_file": "said", "memory_message": "job killed: mem"}
    job = Submitted("a", sh("trap '' TERM; echo ready; sleep 60"), tracking="session", **words)
    process = job.start()
    until(lambda: job.text("out"), "the command to start")
    Path("said").write_text("=>> PBS: job killed: mem 9kb exceeded limit 8kb\n")
    os.kill(process.pid, signal.SIGTERM)
    until(lambda: job.record.failure is TerminationReason.MEMORY_LIMIT, "the reason")
    subprocess.run(["pkill", "-KILL", "--session", str(process.pid)], check=True)
    process.wait(60)


@pytest.mark.parametrize(
    ("announces", "code"),
    [
        (False, "true"),
        (True, "false"),
        (True, "echo CANCELLED >0/d2pa.0.1.log"),
        (True, "read top <top; kill -CONT $top"),
    ],
)
def test_an_end_signal_that_reaches_the_script_after_its_command_is_recorded(shell, announces, code):
    job = Submitted(
        "a", sh(f"until [ -s top ]; do sleep 0.01; done; {code}"), lag=600, **_announcing(announces)
    )
    process = job.start(shell=shell)
    Path("top").write_text(f"{process.pid}\n")
    waits = ["pgrep", "--parent", str(process.pid), "--full", "sleep 600"]
    until(lambda: subprocess.run(waits, capture_output=True).stdout, "the script to wait for a signal")
    os.killpg(process.pid, signal.SIGTERM)
    assert (process.wait(60), job.record.caught) == (143, "SIGTERM")


def test_a_success_waits_for_no_signal_that_would_have_been_announced(shell):
    assert Submitted("a", sh("true"), lag=600, **_announcing(True)).run(shell=shell) == 0


def _announcing(announces):
    return {"announces_end": announces, "suspend_signal": "URG", "tracking": "job"}
