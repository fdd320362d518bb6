"""A plain command and one that runs through the job script get the same signals, and end alike."""

import os
import signal
import sys

import pytest

import drmaa2py as drmaa2

from .support import GATE, NAP, PATIENCE, process_state, until

# It counts the signals that come within a moment of the first.
COUNTER = """\
import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
open("pids", "a").write(f"{os.getpid()}\\n")
count = bool(signal.sigwait([signal.SIGTERM]))
while signal.sigtimedwait([signal.SIGTERM], 0.5):
    count += 1
print(int(count))
"""


@pytest.fixture(params=[None, ":"], ids=["plain", "scripted"])
def run(request, pool, monkeypatch):
    monkeypatch.setenv("DRMAA2PY_STATE_DIR", f"{pool.folder}/state")
    with drmaa2.create_job_session(contact="local?slots=2") as session:
        template = drmaa2.JobTemplate(working_directory=pool.folder, setup=request.param)
        yield lambda command, *args, **fields: session.run_job(
            template.replace(remote_command=command, args=args, **fields)
        )


def end_of(job):
    info = job.wait_terminated(PATIENCE)
    return info.termination_reason.name, info.terminating_signal or info.exit_status


@pytest.mark.parametrize("suspended", [False, True], ids=["running", "suspended"])
def test_a_cancel_is_exactly_one_term(pool, run, suspended):
    job = run(sys.executable, "-c", COUNTER)
    pool.pids(1)
    if suspended:
        job.wait_started(PATIENCE)
        job.suspend()
    job.terminate()
    assert (end_of(job), job.read_output()) == (("CANCELLED", 0), "1\n")


def test_a_script_that_ends_its_helpers_with_kill_0_is_done(run):
    job = run("sh", "-c", "trap : TERM; sleep 300 & kill 0; exit 0")
    assert end_of(job) == ("EXITED", 0)
    assert job.get_state()[0] is drmaa2.JobState.DONE


@pytest.mark.parametrize("name", ["INT", "PIPE", "TERM"])
def test_death_by_a_signal_is_told_from_an_exit(run, name):
    assert end_of(run("sh", "-c", f"kill -{name} $$; sleep 300")) == ("SIGNALED", f"SIG{name}")


def test_a_suspension_reaches_a_command_under_timeout(pool, run):
    job = run("sh", "-c", f"timeout 300 {NAP}; :")
    [pid] = pool.pids(1)
    job.wait_started(PATIENCE)
    job.suspend()
    until(lambda: process_state(pid) == "T")
    job.resume()
    until(lambda: process_state(pid) == "S")
    job.terminate()
    assert end_of(job)[0] == "CANCELLED"
    assert process_state(pid) is None


def test_what_a_command_leaves_in_the_background_ends_with_it(pool, run):
    job = run("sh", "-c", f"{NAP} & {GATE}")
    [pid] = pool.pids(1)
    pool.open()
    assert end_of(job) == ("EXITED", 0)
    until(lambda: process_state(pid) is None)


def test_a_command_does_not_outlive_a_job_script_that_is_killed(pool, run):
    job = run("sh", "-c", NAP, setup=":")
    [pid] = pool.pids(1)
    assert os.getpgid(pid) != os.getsid(pid)
    os.killpg(os.getsid(pid), signal.SIGKILL)
    assert end_of(job) == ("SIGNALED", "SIGKILL")
    until(lambda: process_state(pid) is None)
