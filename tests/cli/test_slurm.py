"""What only a real scheduler shows."""

import subprocess
from pathlib import Path

from ..clusters.base import wait_until
from .support import COMMAND, drmaa2py, error_line, final_output, listed, on_terminal, submit


def test_run(slurm):
    done = drmaa2py(
        "run", "--slots", 2, "sh", "-c", "echo $SLURM_CPUS_PER_TASK; echo err >&2; exit 3", status=3
    )
    assert (done.stdout, done.stderr) == ("2\n", "err\n")
    refusal = error_line("run", "--queue", "bach", "true")
    assert "--queue: there is no queue 'bach'" in refusal and "--parsable" not in refusal


def test_an_array_is_found_again(slurm):
    array = submit("--hold", "--array", "1-2", "sh", "-c", "echo $SLURM_ARRAY_TASK_ID")
    rows = [line.split() for line in drmaa2py("jobs").stdout.splitlines() if line.startswith(f"{array}_")]
    assert [row[:3] for row in rows] == [[f"{array}_{index}", "sh", "QUEUED_HELD"] for index in (1, 2)]
    drmaa2py("release", array)
    assert drmaa2py("logs", "-f", array).stdout == "1\n2\n"
    drmaa2py("wait", array)


def test_jobs_from_outside_are_controlled_and_their_names_are_harmless(slurm):
    sbatch = ["sbatch", "--parsable", "--hold", "--array=1-2", "-o/dev/null", "-Ja\x1b[2Jb", "--wrap=true"]
    array = subprocess.check_output(sbatch, text=True).strip()
    try:
        table = drmaa2py("jobs", "--all-users").stdout
        assert r"a\x1b[2Jb" in table and "\x1b" not in table
        assert "streams are unknown" in error_line("logs", f"{array}_1")
        drmaa2py("cancel", array)
        wait_until(lambda: not subprocess.check_output(["squeue", "-h", "-j", array]), "the array's end")
    finally:
        subprocess.run(["scancel", array])


def test_what_the_site_says_of_a_job_is_shown(cluster):
    contact = cluster("slurm-strict").contact
    done = drmaa2py("run", "--contact", contact, "--time", "8d", "echo", "ran")
    assert done.stdout == "ran\n" and done.stderr.count("The time limit was cut to 7 days") == 1
    refusal = error_line("submit", "--contact", contact, "--account", "closed", "true")
    assert "The project 'closed' has ended" in refusal and "--parsable" not in refusal


def test_a_wait_says_once_why_a_job_is_blocked(private_cluster, monkeypatch):
    slurm = private_cluster("slurm-bare")
    monkeypatch.setenv("DRMAA2PY_CONTACT", slurm.contact)
    job = submit("--hold", "--queue", "short", "--time", "4m", "true")
    slurm.admin(["scontrol", "update", "PartitionName=short", "MaxTime=1"])
    drmaa2py("release", job)
    with subprocess.Popen([*COMMAND, "wait", job], stderr=subprocess.PIPE, text=True) as process:
        warning = process.stderr.readline()
        slurm.admin(["scontrol", "update", "PartitionName=short", "MaxTime=5"])
        assert (process.stderr.read(), process.wait()) == ("", 0)
    assert warning.startswith("drmaa2py: ") and job in warning and "PartitionTimeLimit" in warning


def test_queues_and_machines(slurm):
    queues = {queue["name"]: queue for queue in listed("queues", "short", "down")}
    assert (queues["short"]["max_wallclock_time"], queues["down"]["available"]) == (300, False)
    assert "2 fake GPUs" in drmaa2py("machines", "n3").stdout


def test_shell(slurm):
    child = on_terminal(
        "shell", "--queue", "gpu", "sh", "-c", 'echo "on $SLURMD_NODENAME"; stty size; exit 4'
    )
    assert "on n3\n24 80\n" in final_output(child, 4).replace("\r", "")


def test_a_job_that_has_left_the_listing_is_found_in_the_accounting(slurm, monkeypatch):
    sbatch = ["sbatch", "--parsable", "-o/dev/null", "--wrap=exit 3"]
    job = subprocess.check_output(sbatch, text=True).strip()
    wait_until(lambda: b"FAILED" in subprocess.check_output(["sacct", "-X", "-j", job]), "the job's record")
    forgetful = ["sh", "-c", 'squeue "$@" | sed 1q', "sh"]  # only the header is left
    Path("site.toml").write_text(f"[contacts.slurm]\ncommands.squeue = {forgetful}")
    monkeypatch.setenv("DRMAA2PY_CONFIG", "site.toml")
    assert error_line("wait", job) == f"drmaa2py: job {job} failed, exit status 3\n"


def test_over_ssh(sshd, ssh_slurm, monkeypatch):
    far = sshd("slurm").remote
    monkeypatch.setenv("DRMAA2PY_CONTACT", ssh_slurm)
    assert f"can write to {far.home}/" in " ".join(drmaa2py("doctor").stdout.split())
    done = drmaa2py("run", "sh", "-c", r"id -un; printf '\377' >&2; exit 3", status=3, text=False)
    assert (done.stdout, done.stderr) == (f"{far.user}\n".encode(), b"\xff")
    job = submit("--contact", f"{ssh_slurm}?directory=/tmp", "--hold", "pwd")
    assert job in [info["job_id"] for info in listed("jobs")]  # though the far user has another name
    drmaa2py("release", job)
    assert drmaa2py("logs", "-f", job).stdout == "/tmp\n"
