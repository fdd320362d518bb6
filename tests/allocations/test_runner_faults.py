"""Step runners whose log, scripts or caller fail. They run on the local backend, in place of its own steps."""

import os
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

from drmaa2py import JobTemplate
from drmaa2py._allocations.runner_log import RunnerLog, listing
from tests.script.conftest import open_session  # noqa: F401
from tests.script.support import PATIENCE, sh, until

from .support import process_state

WAITS = "echo $$ $PPID >pid; mv pid pids; until [ -e go ] || [ ! -e pids ]; do sleep 0.1; done"


@pytest.fixture
def allocation(open_session, monkeypatch):  # noqa: F811
    for module in ("_api.allocation", "_allocations.heartbeat", "_allocations.step"):
        monkeypatch.setattr(f"drmaa2py.{module}.Allocations", type("Nothing", (), {}))
    with open_session("local").allocate(JobTemplate(), PATIENCE) as granted:
        yield granted


def own_file(allocation, ending):
    return Path(f"{allocation.job._entry.path}.ranks/0.{ending}")


def parent(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1])


def begin(allocation, then=""):
    """A step, and the processes of its command, its script and its runner."""
    step = allocation.run(sh(f"{WAITS}; {then}"))
    step.wait_started(PATIENCE)
    until(Path("pids").exists, "the step to begin")
    command, waiter = map(int, Path("pids").read_text().split())
    return step, command, parent(waiter), parent(parent(waiter))


@pytest.mark.parametrize("cut", ["ended 0 17", "ended 0 1700000000 1"])
def test_a_line_that_was_cut_off_neither_counts_nor_spoils_the_next(allocation, cut):
    step, *_ = begin(allocation, "exit 13")
    with own_file(allocation, "steps").open("a") as log:
        log.write(cut)
    Path("go").touch()
    step.wait_terminated(PATIENCE)
    assert [each.exit_status for each in listing(allocation.job._entry)] == [13]


def test_a_line_that_is_lost_without_an_error_is_written_again(allocation):
    step, *_ = begin(allocation)
    log, kept = own_file(allocation, "steps"), own_file(allocation, "kept")
    log.rename(kept)
    log.symlink_to(os.devnull)
    Path("go").touch()
    requests = own_file(allocation, "requests")
    # The runner takes this after it has logged the step's end.
    (requests / "new").write_text(f'[ -n "$_d2_copies" ] && _d2_next=1 && return; : >{Path.cwd()}/lost')
    (requests / "new").rename(requests / "1")
    until(Path("lost").exists, "the line to be lost")
    kept.replace(log)
    assert step.wait_terminated(PATIENCE).exit_status == 0


def test_lines_that_are_repeated_change_nothing():
    text = b"started 0 1 1 m a\nended 0 2 0\nending\nready 2 m m !\nstarted 0 1 1 m a\nended 0 2 0\n"
    host = SimpleNamespace(read_from=lambda *_: (text, 0))
    log = RunnerLog(SimpleNamespace(path="", table=SimpleNamespace(scheduler=SimpleNamespace(host=host))), 0)
    log.read()
    assert (log.slots, log.copies[0].status, log.copies[0].ended_with_job) == (None, 0, False)


def test_a_command_does_not_outlive_its_killed_script(allocation):
    step, command, script, _ = begin(allocation)
    os.kill(script, signal.SIGKILL)
    assert step.wait_terminated(PATIENCE).terminating_signal == "SIGKILL"
    until(lambda: not process_state(command), "the command to end")


@pytest.mark.parametrize("killed", ["runner", "job"])
def test_requests_that_were_never_taken_leave_the_disk_without_the_caller(allocation, monkeypatch, killed):
    monkeypatch.setattr("drmaa2py._allocations.runners.Runners.close", lambda _: None)
    monkeypatch.setattr("drmaa2py._allocations.runners.Runner.send", lambda _: None)
    (left := own_file(allocation, "requests") / "7").write_text("export SECRET=1")
    script = f"echo $_d2_pid $$ >{Path.cwd()}/pid; mv {Path.cwd()}/pid {Path.cwd()}/pids"
    left.with_name("new").write_text(script)
    left.with_name("new").rename(left.with_name("0"))
    until(Path("pids").exists, "the runner to answer")
    os.kill(int(Path("pids").read_text().split()[killed == "job"]), signal.SIGKILL)
    until(lambda: not left.exists(), "the request to be removed")
