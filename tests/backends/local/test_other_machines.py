"""Jobs whose pool is on another machine: it may be a login node that lives, or a container that has gone."""

import os
import signal
import time

import pytest

import drmaa2py as drmaa2
from drmaa2py.backend import Action, DeniedByDrmsException, JobState, Target, TerminationReason
from drmaa2py_backends.local import machine
from drmaa2py_backends.local.supervisor import exits, processes

from .support import GATE, PATIENCE, process_state, until

NOTED = ["sh", "-c", f"echo $$ >> pids; {GATE}"]


@pytest.fixture
def move(connect, monkeypatch):
    """It gives this process another host name, and returns a client there."""

    def rename():
        monkeypatch.setattr(machine, "name", lambda: "second")
        monkeypatch.setattr("drmaa2py._site.scheduler._schedulers", {})
        return connect()

    return rename


def destroy(pool, running):
    """As when a container stops."""
    pids = pool.pids(running)
    pool.kill_supervisor(with_reaper=True)
    for pid in pids:
        os.killpg(pid, signal.SIGKILL)
    until(lambda: not any(map(process_state, pids)))


def as_if_of_another_kernel(pool):
    [log] = pool.folder.glob("state/local/*/log")
    log.write_text(log.read_text().replace(processes.boot_id(), "another boot"))
    return log.parent


def test_the_jobs_of_a_pool_that_has_gone_end_and_their_variables_are_removed(connect, move):
    pool = connect(slots=1)
    running = pool.submit(NOTED)
    queued = pool.submit(["touch", "ran"], environment={"SECRET": "hunter2"})
    dependant = pool.submit(["touch", "ran"], after_success=[Target(running)])
    held = pool.submit(["touch", "ran"], hold=True)
    destroy(pool, 1)
    here = move()
    assert here.reports(running) == {}
    assert here.wait(queued).reason is TerminationReason.NODE_FAILURE
    assert here.wait(dependant).reason is TerminationReason.DEPENDENCY
    assert here.state(held) is JobState.QUEUED_HELD
    here.control(Action.TERMINATE, running)
    here.control(Action.TERMINATE, held)
    assert here.wait(held).reason is TerminationReason.CANCELLED
    assert not list(pool.folder.glob("state/local/*/environments/*"))
    assert here.wait(here.submit(["true"], after_any=[Target(running)])).state is JobState.DONE
    assert pool.state(queued) is JobState.FAILED  # Its own machine is back.
    assert not (pool.folder / "ran").exists()


def test_a_job_that_outlives_its_supervisor_elsewhere_is_not_given_up(pool, move):
    job = pool.submit(["sh", "-c", f"{GATE}; exit 3"])
    pool.kill_supervisor()
    os.utime(next(pool.folder.glob(f"state/local/*/{exits.NAME}")), (0, 0))
    here = move()
    assert here.state(job) is JobState.RUNNING
    with pytest.raises(DeniedByDrmsException):
        here.control(Action.TERMINATE, job)
    pool.open()
    assert here.wait(job).exit_status == 3


def test_a_free_lock_of_another_kernel_counts_only_after_a_silence(pool, move):
    job = pool.submit(NOTED)
    destroy(pool, 1)
    folder, here = as_if_of_another_kernel(pool), move()
    assert here.state(job) is JobState.RUNNING
    os.utime(folder / exits.NAME, (0, time.time() - exits.SILENT_FOR - 5))
    assert here.reports(job) == {}


@pytest.mark.slow
@pytest.mark.parametrize("is_killed", [False, True], ids=["supervisor", "reaper"])
def test_a_pool_with_a_running_job_is_never_silent(pool, is_killed):
    pool.submit(NOTED)
    if is_killed:
        pool.kill_supervisor()
    [path] = pool.folder.glob(f"state/local/*/{exits.NAME}")
    for _ in range(2):  # The first may come before the reaper has started.
        os.utime(path, (0, 0))
        until(lambda: not exits.is_silent(path.parent))


@pytest.mark.parametrize("setup", [None, ":"], ids=["plain", "scripted"])
def test_a_restarted_container_runs_its_keyed_job_again(pool, move, monkeypatch, setup):
    monkeypatch.setenv("DRMAA2PY_STATE_DIR", f"{pool.folder}/state")
    monkeypatch.setenv("DRMAA2PY_GRACE_PERIOD", "1")
    script = f"{{ cut -d' ' -f6 /proc/$$/stat; echo $$; }} | uniq >> pids; {GATE}"
    template = drmaa2.JobTemplate(
        remote_command="sh", args=["-c", script], working_directory=pool.folder, setup=setup
    )
    with drmaa2.create_job_session("s", contact="local?slots=2") as session:
        session.run_job(template, key="k")
        pool.pids(2 if setup else 1)
    destroy(pool, 1)
    move()
    pool.open()
    with drmaa2.open_job_session("s") as session:
        lost = session.find_job("k")
        assert lost.wait_terminated(PATIENCE).job_state is JobState.UNDETERMINED
        again = session.run_job(template, key="k", retry_failed=True)
        assert again.wait_terminated(PATIENCE).job_state is JobState.DONE
        lost.reap()
