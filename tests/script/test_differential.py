"""A script sees the same, and ends alike, through the library and under plain `sbatch` or `qsub -V -cwd`."""

import contextlib
import os
import re
import signal
import subprocess

import pytest

from drmaa2py import JobState, JobTemplate, TerminationReason

from .scripts import SCRIPTS, SLOW_SCRIPTS
from .support import PATIENCE, run, until

# "What must differ" in docs/reference/job-script.md lists what is ours alone or otherwise.
OURS_ALONE = re.compile(r"DRMAA(2PY)?_\w+")
PER_JOB = re.compile(
    r"_|SHLVL|SLURM_(JOB_?ID|TASK_PID|PRIO_PROCESS|(JOB_)?NODELIST|TOPOLOGY_ADDR|JOB_(START|END)_TIME)|SLURMD_NODENAME|HOSTNAME"
    r"|JOB_ID|JOB_SCRIPT|QUEUE|SGE_JOB_SPOOL_DIR|TMP(DIR)?"
)
OTHERWISE = {"slurm": (), "sge": ("$OLDPWD", "$PATH", "$SHELL")}


class PlainSlurm:
    def submit(self, path, options):
        return run("sbatch", "--parsable", "--job-name=job", "-o", "out", "-e", "err", *options, path).strip()

    def end(self, job_id):
        state, code = run("squeue", "-h", "--states=all", "-j", job_id, "-O", "State,exit_code").split()
        if state not in ("COMPLETED", "FAILED"):
            return state if state in ("CANCELLED", "TIMEOUT") else None
        status, _, killer = code.partition(":")  # 22.05 prints the raw wait status
        status, killer = (int(status), int(killer)) if killer else (int(code) >> 8, int(code) & 127)
        return signal.Signals(killer).name if killer else f"exit {status}"


class PlainGridEngine:
    def submit(self, path, options):
        fixed = ["-terse", "-V", "-cwd", "-N", "job", "-o", "out", "-e", "err", "-b", "y", "-shell", "n"]
        return run("qsub", *fixed, *options, path).strip()

    def end(self, job_id):
        said = subprocess.run(["qacct", "-j", job_id], capture_output=True, text=True).stdout
        if not (found := re.search(r"^failed +(\d+).*\nexit_status +(\d+)", said, re.MULTILINE)):
            return None
        failed, status = map(int, found.groups())
        return signal.Signals(status - 128).name if failed and status > 128 else f"exit {status}"


def our_end(job, scheduler):
    info = job.wait_terminated(PATIENCE)
    if info.termination_reason is TerminationReason.CANCELLED:
        return "CANCELLED" if scheduler == "slurm" else info.terminating_signal  # all that `qacct` shows
    if info.termination_reason is TerminationReason.TIME_LIMIT:
        return "TIMEOUT"
    if info.termination_reason in (TerminationReason.EXITED, TerminationReason.SIGNALED):
        assert (info.job_state is JobState.DONE) == (info.exit_status == 0)
        return info.terminating_signal or f"exit {info.exit_status}"
    return f"{info.termination_reason.name}: {info.annotation}"


def seen(folder):
    """What a job left, less what must differ between two jobs."""

    def read(name):
        text = (folder / name).read_text().replace(str(folder), "FOLDER")
        text = re.sub(r".*_handle_signal_container: failed.*\n", "", text)  # it came as the job ended
        text = re.sub(r"(JOB|STEP) [0-9.]+ ON \w+ CANCELLED AT \S+", "CANCELLED", text)
        return re.sub(r"\bn[1-3]\b", "NODE", re.sub(r"(?m)^\S+: line \d+: +\d+ ", "PROCESS ", text))

    found = {"out": read("out"), "err": read("err")}
    if (folder / "variables").exists():
        variables = dict(item.split("=", 1) for item in read("variables").split("\0")[:-1])
        for name, value in variables.items():
            if not OURS_ALONE.fullmatch(name):
                found[f"${name}"] = "set" if PER_JOB.fullmatch(name) else value
    return found


@contextlib.contextmanager
def inside(folder, script):
    folder.mkdir(parents=True)
    path = folder / "job.sh"
    path.write_text(f"#!{script.shell}\n{script.text}\n")
    path.chmod(0o755)
    before = os.getcwd()
    os.chdir(folder)
    os.environ["PWD"] = str(folder)
    yield str(path)
    os.chdir(before)


def act(script, folder, job_id):
    out = folder / "out"
    until(lambda: out.exists() and "ready" in out.read_text(), f"{folder} to be ready")
    run(*script.action, job_id)


@pytest.mark.parametrize(
    ("flavour", "more"),
    [
        *(pytest.param(name, {}, id=name) for name in ("slurm", "slurm-strict", "sge")),
        *(
            pytest.param(name, SLOW_SCRIPTS, id=f"{name}-all", marks=pytest.mark.slow)
            for name in ("slurm-strict", "slurm-current", "slurm-current-strict")
        ),
    ],
)
def test_scripts_cannot_tell_who_submitted_them(cluster, open_session, monkeypatch, tmp_path, flavour, more):
    scheduler = cluster(flavour).contact
    plain = {"slurm": PlainSlurm, "sge": PlainGridEngine}[scheduler]()
    scripts = {name: script for name, script in (more | SCRIPTS).items() if script.only in ("", scheduler)}
    assert len(scripts) >= 30
    for name, value in {"PWD": "", "OLDPWD": "/usr", "TMPDIR": "/proc/only-on-the-login-node"}.items():
        monkeypatch.setenv(name, value)
    if scheduler == "slurm":  # Grid Engine cannot carry a line end
        monkeypatch.setenv("BASH_FUNC_greet%%", "() { echo hello\n}")
    session, ours, theirs = open_session(scheduler), {}, {}
    for name, script in scripts.items():
        with inside(tmp_path / "ours" / name, script) as path:
            streams = {"output_path": "out", "error_path": "err"}
            options = {scheduler: list(script.options)}
            ours[name] = session.run_job(
                JobTemplate(remote_command=path, job_name="job", native_options=options, **streams)
            )
        with inside(tmp_path / "plain" / name, script) as path:
            theirs[name] = plain.submit(path, script.options)
        if script.action:
            act(script, tmp_path / "ours" / name, ours[name].job_id)
            act(script, tmp_path / "plain" / name, theirs[name])

    differences = {}
    for name in scripts:
        expected = {"end": until(lambda name=name: plain.end(theirs[name]), f"plain {name} to end")}
        got = {"end": our_end(ours[name], scheduler)}
        expected |= seen(tmp_path / "plain" / name)
        got |= seen(tmp_path / "ours" / name)
        for key in (expected | got).keys() - OTHERWISE[scheduler]:
            if got.get(key) != expected.get(key):
                differences[name, key] = f"ours {got.get(key)!r}, plain {expected.get(key)!r}"
    assert not differences, "\n".join(f"{name} {key}: {text}" for (name, key), text in differences.items())
