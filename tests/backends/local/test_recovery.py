"""What survives the supervisor, the machine and the disk, and what another machine may do."""

import contextlib
import os
import random
import resource
import signal
import time
from pathlib import Path

import pytest

import drmaa2py as drmaa2
from drmaa2py.backend import (
    Action,
    DeniedByDrmsException,
    DrmCommunicationException,
    Handle,
    JobInfo,
    JobState,
    OutOfResourceException,
    Target,
    TerminationReason,
)
from drmaa2py_backends.local import backend, machine
from drmaa2py_backends.local.supervisor import processes

from .support import ENDED, GATE, NAP, PATIENCE, POLITE, TREE, process_state, until


def log_of(pool):
    return next(pool.folder.glob("state/local/*/log"))


def test_outcomes_outlive_the_supervisor_and_ids_never_repeat(pool):
    jobs, ends = [], []
    for status in range(3):
        jobs.append(pool.submit(f"exit {status}"))
        ends.append(pool.wait(jobs[-1]))
        pool.kill_supervisor()
    assert pool.backend.history([Target(job) for job in jobs]) == ends
    assert len({job.job_id for job in jobs}) == 3


def test_history_gives_the_tasks_asked_for_and_skips_damaged_lines(pool):
    array = pool.submit("true", indices=range(1, 4))
    pool.wait(array)
    damage = f'\n[1]\n\udcff\n{{"id": "{array.job_id}", "state": "DONE", "indices": 7}}\n{{"id": "1'
    Path(array.notes).write_bytes(os.fsencode(damage) + Path(array.notes).read_bytes())
    assert [report.indices for report in pool.backend.history([Target(array, (2,))])] == [[range(2, 3)]]


def test_waiting_jobs_still_run_and_a_running_one_is_never_guessed(connect):
    pool = connect(slots=1)
    running = pool.submit(["sh", "-c", GATE])
    held = pool.submit("echo held >> ran", hold=True)
    cancelled = pool.submit("echo cancelled >> ran")
    queued = pool.submit("echo $WORD >> ran", environment={"WORD": "queued"})
    dependant = pool.submit("echo dependant >> ran", after_success=[Target(queued)])
    doubtful = pool.submit("echo doubtful >> ran", after_success=[Target(running)])
    pool.control(Action.TERMINATE, cancelled)
    for _ in range(2):  # The second reads what the first has rewritten.
        pool.kill_supervisor()
        states = [pool.state(job).name for job in (running, held, cancelled, queued)]
        assert states == ["RUNNING", "QUEUED_HELD", "FAILED", "QUEUED"]
    pool.open()
    pool.wait(dependant)
    assert pool.lines("ran") == ["queued", "dependant"]
    assert pool.reports(running) == {}
    assert pool.wait(doubtful).reason is TerminationReason.DEPENDENCY


@pytest.mark.parametrize("adopted", [False, True])
def test_a_script_that_outlives_its_supervisor_has_its_true_outcome(pool, adopted):
    array = pool.submit(f"echo $$ >> pids; {GATE}; exit $((DRMAA2PY_LOCAL_TASK - 1))", indices=range(1, 3))
    dependant = pool.submit(["true"], after_success=[Target(array, (1,))])
    pids = pool.pids(2)
    pool.kill_supervisor()
    if adopted:
        assert set(pool.states(array).values()) == {JobState.RUNNING}
    pool.open()
    until(lambda: not any(map(process_state, pids)))
    assert {index: end.exit_status for index, end in pool.wait(array).items()} == {1: 0, 2: 1}
    assert pool.wait(dependant).state is JobState.DONE


def test_a_script_that_overran_unseen_is_no_success(pool):
    job = pool.submit(f"echo $$ >> pids; {GATE}; sleep 2.1", time_limit=2)
    [pid] = pool.pids(1)
    pool.kill_supervisor()
    pool.open()
    until(lambda: process_state(pid) is None)
    assert pool.state(job) in (None, JobState.FAILED)


def test_an_adopted_job_can_be_resumed_and_terminated(pool):
    job = pool.submit(TREE)
    pids = pool.pids(4)
    pool.control(Action.SUSPEND, job)
    pool.kill_supervisor()
    assert pool.state(job) is JobState.SUSPENDED
    pool.control(Action.RESUME, job)
    until(lambda: set(map(process_state, pids)) == {"S"})
    pool.control(Action.TERMINATE, job)
    assert pool.wait(job).reason is TerminationReason.CANCELLED
    assert list(map(process_state, pids)) == [None] * 4


def test_an_adopted_job_keeps_its_time_limit(pool):
    job = pool.submit(POLITE, time_limit=2)
    pool.kill_supervisor()
    assert pool.wait(job).reason is TerminationReason.TIME_LIMIT


def test_a_restart_that_loses_all_unsynced_records_runs_nothing_twice(connect):
    pool = connect(slots=1)
    array = pool.submit("echo $$ >> pids; [ -e go ] || sleep 300", indices=range(1, 4))
    [pid] = pool.pids(1)
    pool.kill_supervisor()
    os.killpg(pid, signal.SIGKILL)
    lines = log_of(pool).read_text().replace(processes.boot_id(), "an earlier boot").splitlines()
    last_synced = max(at for at, line in enumerate(lines) if line.startswith('["intent"'))
    log_of(pool).write_text("\n".join([*lines[: last_synced + 1], '["run","1']))
    pool.open()
    until(lambda: pool.states(array) == {2: JobState.DONE, 3: JobState.DONE})
    assert len(pool.lines("pids")) == 3


@pytest.mark.parametrize("kind", ["keep", "intent", "run", "pid"])
def test_a_damaged_line_does_not_start_a_running_job_again(pool, kind):
    job = pool.submit(f"echo $$ >> pids; {GATE}", hold=True)
    pool.control(Action.RELEASE, job)
    pool.pids(1)
    pool.kill_supervisor()
    log_of(pool).write_text(log_of(pool).read_text().replace(f'["{kind}"', "\0\0"))
    assert pool.state(job) is JobState.RUNNING
    pool.open()
    assert pool.wait(job).state is JobState.DONE
    assert len(pool.lines("pids")) == 1


DYING_SPAWN = """\
import os, sys
sys.path.append(sys.argv[1])
from supervisor import spawn
def dying(*args, real=spawn._new_session):
    if os.path.exists({died!r}):
        return real(*args)
    if {spawns}:
        os.waitpid(real(*args), 0)
    os.mkdir({died!r})
    os.kill(os.getpid(), 9)
spawn._new_session = dying
"""


@pytest.mark.parametrize("held", [False, True], ids=["at once", "after waiting"])
@pytest.mark.parametrize("setup", [None, "true"], ids=["plain", "scripted"])
@pytest.mark.parametrize("spawns", [False, True], ids=["before", "after"])
def test_a_job_runs_once_if_the_supervisor_dies_as_it_spawns_it(tmp_path, monkeypatch, spawns, setup, held):
    fault = DYING_SPAWN.format(died=str(tmp_path / "died"), spawns=spawns)
    monkeypatch.setattr(backend, "_LAUNCH", fault + backend._LAUNCH)
    template = drmaa2.JobTemplate(
        remote_command="sh", args=["-c", "echo once >> ran"], working_directory=tmp_path, setup=setup
    )
    with drmaa2.create_job_session(contact="local", settings=drmaa2.Settings(grace_period=2)) as session:
        job = session.run_job(template.replace(submit_as_hold=held))
        if held:
            with contextlib.suppress(DrmCommunicationException):  # it may die before it answers
                job.release()
        info = job.wait_terminated(PATIENCE)
    assert (tmp_path / "died").exists()
    assert (tmp_path / "ran").read_text() == "once\n"
    assert info.job_state is (JobState.UNDETERMINED if spawns and not setup else JobState.DONE)


def test_no_job_runs_twice_or_ends_falsely_while_the_supervisor_keeps_dying(connect):
    pool, chance = connect(), random.Random(1)
    array = pool.submit("echo $DRMAA2PY_LOCAL_TASK >> ran; sleep 0.02", indices=range(1, 101))
    for _ in range(10):
        pool.supervisor()
        time.sleep(chance.uniform(0, 0.05))
        pool.kill_supervisor()
    until(lambda: all(report.state in ENDED for report in pool.backend.query([array])))
    ran, states = [int(line) for line in pool.lines("ran")], pool.states(array)
    assert len(ran) == len(set(ran))
    assert set(states.values()) == {JobState.DONE}
    assert states.keys() <= set(ran)
    assert len(states) >= 100 - 10  # Each death can fall between the record of a start and the start.


def test_a_smaller_pool_fails_what_it_can_never_run(connect):
    if len(cpus := os.sched_getaffinity(0)) < 2 or machine.usable_cpus() < 2:
        pytest.skip("needs two CPUs")
    pool = connect(slots=None)
    job = pool.submit(["true"], hold=True, template={"min_slots": 2})
    pool.kill_supervisor()
    os.sched_setaffinity(0, [min(cpus)])
    try:
        assert pool.wait(job).reason is TerminationReason.START_FAILURE
    finally:
        os.sched_setaffinity(0, cpus)


def test_an_environment_is_stored_once_privately_and_only_while_jobs_wait(pool):
    jobs = [pool.submit(["/bin/true"], hold=True, environment={"SECRET": "hunter2"}) for _ in range(3)]
    holders = [path for path in pool.folder.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
    assert [path.parent.name for path in holders] == ["environments"]
    state = pool.folder / "state"
    assert not [path for path in [state, *state.rglob("*")] if path.exists() and path.stat().st_mode & 0o077]
    for job in jobs:
        pool.control(Action.RELEASE, job)
    until(lambda: not list(state.glob("local/*/environments/*")))


def test_a_full_disk_refuses_new_jobs_and_loses_no_old_one(pool):
    held = pool.submit("echo held >> ran", hold=True)
    supervisor, unlimited = pool.supervisor(), resource.RLIM_INFINITY
    resource.prlimit(supervisor, resource.RLIMIT_FSIZE, (log_of(pool).stat().st_size + 10, unlimited))
    for fields in ({}, {"hold": True}, {"indices": range(1, 3)}):
        with pytest.raises(OutOfResourceException, match="cannot write"):
            pool.submit("echo refused >> ran", **fields)
    pool.control(Action.RELEASE, held)
    assert pool.state(held) is JobState.QUEUED
    resource.prlimit(supervisor, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    pool.wait(held)
    pool.kill_supervisor()
    assert pool.backend.jobs(JobInfo()) == []
    assert pool.lines("ran") == ["held"]


@pytest.mark.skipif(os.geteuid() == 0, reason="root has no limit on processes")
def test_a_job_waits_while_the_system_has_no_room_for_a_process(pool):
    pool.block()
    limits = resource.getrlimit(resource.RLIMIT_NPROC)
    resource.prlimit(pool.supervisor(), resource.RLIMIT_NPROC, (1, limits[1]))
    job = pool.submit(["true"])
    assert pool.state(job) is JobState.QUEUED
    resource.prlimit(pool.supervisor(), resource.RLIMIT_NPROC, limits)
    assert pool.wait(job).state is JobState.DONE


def test_without_proc_and_marks_a_job_is_adopted_and_ended_through_ps(pool, monkeypatch):
    launch = backend._LAUNCH.replace(
        "main(*", "sys.modules['supervisor.processes']._HAS_PROC = False; main(*"
    )
    monkeypatch.setattr(backend, "_LAUNCH", launch)
    job = pool.submit(f"{NAP} & setsid {NAP} & ({NAP} &); wait")
    pids = pool.pids(3)
    assert resource.prlimit(pids[0], processes._RLIMIT_LOCKS) == resource.getrlimit(processes._RLIMIT_LOCKS)
    pool.kill_supervisor()
    assert pool.state(job) is JobState.RUNNING
    pool.control(Action.TERMINATE, job)
    assert pool.wait(job).reason is TerminationReason.CANCELLED
    assert list(map(process_state, pids)) == [None] * 3


def test_a_newer_format_is_refused_untouched(pool):
    pool.kill_supervisor()
    log_of(pool).write_text('["format",2]')
    with pytest.raises(DeniedByDrmsException, match="newer release"):
        pool.submit(["true"])
    assert log_of(pool).read_text() == '["format",2]'
    log_of(pool).unlink()


def test_another_machine_can_read_jobs_but_not_control_them_or_miss_them(pool, connect, monkeypatch):
    job = pool.block()
    array = pool.submit("true", indices=range(1, 4), hold=True)
    pool.control(Action.TERMINATE, array, (2,))
    monkeypatch.setattr(machine, "name", lambda: "another-login-node")
    elsewhere = connect()
    assert elsewhere.submit(["true"]).job_id not in (job.job_id, array.job_id)
    assert elsewhere.backend.find(job.tag) == [Handle(job.job_id, job.cluster)]
    for handle in (job, Handle(job.job_id)):
        assert [report.state for report in elsewhere.backend.query([handle])] == [None]
    assert elsewhere.states(array) == {1: None, 2: JobState.FAILED, 3: None}
    with pytest.raises(DeniedByDrmsException, match=os.uname().nodename):
        elsewhere.control(Action.TERMINATE, job)
    with pytest.raises(DeniedByDrmsException):
        elsewhere.submit(["true"], after_any=[Target(job)])
    pool.open()
    assert elsewhere.wait(job) == pool.wait(job)


def test_changes_raises_when_the_supervisor_dies_and_when_a_job_goes_absent(pool):
    def next_loss():
        with pytest.raises(DrmCommunicationException):
            until(lambda: pool.backend.changes(0.1) and False)

    job = pool.submit(["sh", "-c", GATE])
    pool.kill_supervisor()
    next_loss()
    assert pool.state(job) is JobState.RUNNING
    pool.open()
    next_loss()
    assert pool.backend.query([job]) == []
