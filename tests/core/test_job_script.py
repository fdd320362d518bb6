"""The job script, run by hand under each shell as a scheduler would run it."""

import os
import shutil
import signal
import subprocess

import pytest

import drmaa2py as drmaa2
from drmaa2py import JobTemplate, TerminationReason
from drmaa2py._jobs.outcome import Evidence, decide
from drmaa2py._jobs.record import parse_record
from drmaa2py._jobs.rows import Intent, Submission
from drmaa2py._jobs.table import JobTable
from drmaa2py._model.struct import plain, set_fields
from drmaa2py._script import generate
from drmaa2py.backend import ShellWords, Traits
from tests.clusters import wait_until

TRAITS = Traits(drms_name="", version="", shell=ShellWords(job_id="$ID"), reserved_exit_statuses=(99,))


class Script:
    def __init__(self, folder, shell, template, environment):
        table = JobTable(None, str(folder))
        fields = plain(set_fields(template))
        intent = Intent(
            token="t", at=0, writer="", serial=0, count=1, templates=[fields], directory=str(folder)
        )
        (folder / "0").mkdir()
        for path, text in generate.script_files(Submission(table, intent), TRAITS, environment, []).items():
            with open(path, "wb") as file:
                file.write(os.fsencode(text))
        self.folder, self.argv = folder, [shell, str(folder / "0/t.sh"), "0", "1", "0-0", "1", "1", ""]

    def start(self, job_id="7"):
        return subprocess.Popen(
            self.argv, env={"ID": job_id, "PATH": "/usr/bin:/bin"}, start_new_session=True
        )

    def run(self, job_id="7"):
        return self.start(job_id).wait(60)

    def read(self, ending):
        path = self.folder / f"0/t.{ending}"
        return path.read_bytes() if path.exists() else b""

    @property
    def record(self):
        return parse_record(self.read("rec"))


@pytest.fixture(params=["bash", "dash"])
def shell(request):
    return shutil.which(request.param) or pytest.skip(f"needs {request.param}")


@pytest.fixture
def job(shell, tmp_path):
    def make(code=None, environment=None, **fields):
        fields = {"remote_command": "sh", "args": ["-c", code], **fields} if code else fields
        return Script(tmp_path, shell, JobTemplate(**fields), environment or {})

    return make


@pytest.mark.parametrize(
    ("code", "status", "killer"),
    [
        ("exit 0", 0, None),
        ("exit 137", 137, None),
        ("echo Killed >&2; exit 137", 137, None),
        ("exit 255", 255, None),
        ("kill -KILL $$", 137, "SIGKILL"),
        ("kill -SEGV $$", 139, "SIGSEGV"),
        ("kill -TERM $$", 143, "SIGTERM"),
        ("kill -USR1 $$", 128 + signal.SIGUSR1, "SIGUSR1"),
    ],
)
def test_a_signal_is_told_from_a_status(job, code, status, killer):
    assert (made := job(code)).run() == status
    assert (made.record.status, made.record.signal, made.record.caught) == (status, killer, None)
    assert made.read("err") == (b"Killed\n" if "echo" in code else b"")


def test_a_reserved_status_is_recorded_but_not_passed_on(job):
    assert ((made := job("exit 99")).run(), made.record.status) == (1, 99)


def test_a_job_that_was_told_to_end_is_no_success(job):
    made = job("trap 'exit 0' TERM; echo ready; sleep 60 & wait")
    process = made.start()
    wait_until(lambda: made.read("out"), "the command to start")
    os.killpg(process.pid, signal.SIGTERM)
    assert process.wait(60) != 0
    assert (made.record.status, made.record.caught) == (0, "SIGTERM")


def test_the_watchdog_ends_the_whole_tree(job):
    made = job("trap 'exit 0' TERM; (trap '' TERM; exec sleep 60) & echo $!; wait", time_limit=1)
    assert made.run() != 0
    assert made.record.failure is TerminationReason.TIME_LIMIT
    stat = f"/proc/{int(made.read('out'))}/stat"
    wait_until(
        lambda: b") S" not in subprocess.run(["cat", stat], capture_output=True).stdout,
        "the child to die",
        20,
    )


def test_the_watchdog_waits_for_a_record_that_is_read_only_for_a_moment(job):
    made = job("chmod u-w 0/t.rec; (sleep 3; chmod u+w 0/t.rec) & sleep 60", time_limit=2)
    assert made.run() != 0
    assert made.record.failure is TerminationReason.TIME_LIMIT


def test_a_job_that_starts_past_its_deadline_has_no_exit_status(job):
    """With one, reading its output would wait for files that were never opened."""
    late = {"deadline_time": "2020-01-01T00:00"}
    script = job(": >ran", **late)
    script.run()
    ended = decide(Evidence(JobTemplate(**late), None, script.record, None, None, True, False))
    assert (ended.reason, ended.exit_status) == (TerminationReason.DEADLINE, None)
    assert not (script.folder / "ran").exists()


def test_a_twin_leaves_no_trace(job):
    made = job("echo $DRMAA2PY_JOB_ID")
    assert (made.run("7"), made.run("8")) == (0, 98)
    assert (made.read("out"), made.record.attempt) == (b"7\n", 1)


@pytest.mark.parametrize(("rerunnable", "output"), [(None, b"ran\n"), (True, b"ran\nran\n")])
def test_a_second_attempt_runs_only_if_rerunnable(job, rerunnable, output):
    made = job("echo ran; exit 3", rerunnable=rerunnable)
    made.run(), made.run()
    assert made.read("out") == output


@pytest.mark.parametrize(
    "field", ["working_directory", "input_path", "output_path", "error_path", "remote_command"]
)
def test_a_missing_path_is_named_and_cannot_forge_the_record(job, field):
    path = "/missing/a\nexit 0 - - 1\n'b"
    made = job(**{"remote_command": "true", field: path})
    assert made.run() == 1
    assert (made.record.failure, made.record.status) == (TerminationReason.START_FAILURE, 1)
    assert path in made.record.annotation


def test_variables_that_a_shell_would_spoil_arrive(job):
    odd = {"a.b": "1", "UID": "x", "IFS": ":", "PLAIN": "'\"$`\n\udcff"}
    made = job(
        remote_command="env", args=["-0"], job_environment=odd, environment={"KEPT": "k'", "PLAIN": "old"}
    )
    assert made.run() == 0
    seen = dict(item.split("=", 1) for item in os.fsdecode(made.read("out")).split("\0")[:-1])
    assert seen.items() >= {**odd, "KEPT": "k'"}.items()
    assert not [name for name in seen if name.startswith("_d2")]
    assert made.read("env") == b""


def test_limits_mean_the_same_in_every_shell(job):
    limits = {drmaa2.FILE_SIZE: "1M", drmaa2.OPEN_FILES: 50}
    made = job(remote_command="cat", args=["/proc/self/limits"], resource_limits=limits)
    assert made.run() == 0
    lines = [line.split()[:4] for line in made.read("out").decode().splitlines()]
    assert ["Max", "file", "size", "1048576"] in lines
    assert ["Max", "open", "files", "50"] in lines


@pytest.mark.parametrize("shell", ["/bin/bash"])
class TestSetup:
    @pytest.mark.parametrize("setup", ["false\ntrue", "exit 0", "if", "true && false", "no-such-command"])
    def test_a_failing_line_keeps_the_command_from_running(self, job, setup):
        assert (made := job("echo ran", setup=setup)).run() != 0
        assert (made.record.failure, made.read("out")) == (TerminationReason.START_FAILURE, b"")

    def test_a_harmless_failure_inside_a_function_or_file_does_not(self, job, tmp_path):
        (tmp_path / "profile").write_text("false\nexport B=2\n")
        module = {"BASH_FUNC_module%%": "() { false; export A=$1\n}"}
        made = job("echo $A $B", module, setup="module 1\n. ./profile\nif false; then :; fi")
        assert (made.run(), made.read("out")) == (0, b"1 2\n")

    def test_a_missing_interpreter_is_named(self, job, tmp_path):
        (tmp_path / "dos.sh").write_bytes(b"#!/bin/nosh -e\ntrue\n")
        (tmp_path / "dos.sh").chmod(0o700)
        assert (made := job(remote_command="./dos.sh")).run() == 1
        assert "interpreter /bin/nosh," in made.record.annotation
