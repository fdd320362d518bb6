import os
import signal
import subprocess
from pathlib import Path

import pytest

import drmaa2py as drmaa2
from drmaa2py import TerminationReason

from .support import COMMAND, TIMEOUT, UNTIL_GO, drmaa2py, error_line, final_output, on_terminal


def leftover_files(state_dir):
    return [path for folder in ("sessions", "journals", "jobs") for path in (state_dir / folder).glob("*")]


def only_job():
    with drmaa2.open_monitoring_session() as monitor:
        [job] = monitor.get_all_jobs()
        return job.wait_terminated(TIMEOUT)


def test_bytes_reach_the_right_streams_and_the_status_is_the_jobs(state_dir):
    script = r"""printf 'out\377\0%s' "$DRMAA2PY_SLOTS $*"; printf 'err\r\376' >&2; exit 7"""
    done = drmaa2py("run", "--slots", 2, "sh", "-c", script, "sh", "--", "--slots", status=7, text=False)
    assert (done.stdout, done.stderr) == (b"out\xff\x002 -- --slots", b"err\r\xfe")
    assert leftover_files(state_dir) == []


def test_streams_that_share_a_file_stay_in_order():
    done = drmaa2py("run", "--", "sh", "-c", "echo 1; echo 2 >&2; echo 3", stderr=subprocess.STDOUT)
    assert done.stdout == "1\n2\n3\n"


def test_a_redirected_stream_goes_only_to_its_file():
    Path("out").write_text("old\n")
    done = drmaa2py("run", "--output", "out", "sh", "-c", "echo new; echo err >&2")
    assert (done.stdout, done.stderr, Path("out").read_text()) == ("", "err\n", "old\nnew\n")


def test_a_signal_gives_the_status_that_a_shell_would():
    assert "killed by SIGKILL" in error_line("run", "sh", "-c", "kill -9 $$", status=137)


def test_a_job_that_exits_0_at_its_time_limit_is_no_success():
    script = f"exec 2>/dev/null; trap 'exit 0' TERM; {UNTIL_GO}"
    done = subprocess.run(
        [*COMMAND, "run", "--time", "1s", "sh", "-c", script], capture_output=True, text=True
    )
    assert done.returncode > 0 and "passed its time limit" in done.stderr


def test_a_missing_command_is_named():
    assert "no-such-program" in error_line("run", "no-such-program")


def test_ctrl_c_cancels_the_job_and_shows_its_last_output(state_dir):
    child = on_terminal("run", "sh", "-c", f"trap 'echo saved; exit' TERM; printf begun; {UNTIL_GO}")
    child.expect_exact("begun")  # with no line end, and while the job runs
    child.sendintr()
    said = final_output(child, 130)
    assert "cancelling job" in said and "saved" in said and "Traceback" not in said
    assert only_job().termination_reason is TerminationReason.CANCELLED
    assert leftover_files(state_dir) == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_other_signals_cancel_it_too(number):
    with subprocess.Popen(
        [*COMMAND, "run", "sh", "-c", f"echo; {UNTIL_GO}"], stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(TIMEOUT) == 128 + number
    assert only_job().termination_reason is TerminationReason.CANCELLED


def test_a_closed_pipe_ends_the_job_quietly(state_dir):
    reader, writer = os.pipe()
    os.close(reader)
    done = drmaa2py("run", "sh", "-c", f"echo; {UNTIL_GO}", stdout=writer, status=141)
    os.close(writer)
    assert done.stderr == ""
    assert only_job().termination_reason is TerminationReason.CANCELLED
    assert leftover_files(state_dir) == []


def test_a_dry_run_runs_and_keeps_nothing(state_dir):
    assert "touch" in drmaa2py("submit", "--dry-run", "touch", "ran").stdout
    with drmaa2.open_monitoring_session() as monitor:
        assert monitor.get_all_jobs() == []
    assert leftover_files(state_dir) == []


def test_a_shell_follows_the_window_and_gives_its_machines_back(monkeypatch, state_dir):
    monkeypatch.setenv("SHELL", "/bin/sh")
    child = on_terminal("shell", columns=91)
    child.expect_exact("exit to give it back")
    child.expect(r"[$#] ")
    child.sendline("stty size")
    child.expect_exact("24 91")
    child.setwinsize(30, 100)
    child.sendline("until [ \"$(stty size)\" = '30 100' ]; do sleep 0.05; done; echo re''sized; exit 5")
    assert "resized" in final_output(child, 5)
    assert only_job().termination_reason is TerminationReason.CANCELLED
    assert leftover_files(state_dir) == []
