"""What survives the supervisor, the machine and the disk, and what another machine may do."""

import contextlib
import os
import random
import resource
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone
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

from .support import ENDED, GATE, NAP, PATIENCE, POLITE, TREE, parent_of, process_state, until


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
    rollback = pool.submit("echo rollback >> ran", after_failure=[Target(running)])
    for _ in range(2):  # The second reads what the first has rewritten.
        pool.kill_supervisor(with_reaper=True)
        states = [pool.state(job).name for job in (running, held, cancelled, queued)]
        assert states == ["RUNNING", "QUEUED_HELD", "FAILED", "QUEUED"]
    pool.open()
    pool.wait(dependant)
    assert pool.lines("ran") == ["queued", "dependant"]
    assert pool.reports(running) == {}
    assert {pool.wait(job).reason for job in (doubtful, rollback)} == {TerminationReason.DEPENDENCY}
    assert pool.wait(pool.submit(["true"], after_any=[Target(running)])).state is JobState.DONE


@pytest.mark.parametrize("adopted", [False, True])
def test_a_plain_job_that_outlives_its_supervisor_has_its_true_outcome(connect, adopted):
    pool, endings = connect(slots=4), ["exit 0", "exit 3", "exit 143", "kill $$"]
    jobs = [pool.submit(["sh", "-c", f"echo $$ >> pids; {GATE}; {ending}"]) for ending in endings]
    dependants = [
        pool.submit(["true"], **{kind: [Target(jobs[0])]}) for kind in ("after_success", "after_failure")
    ]
    pids, reaper = pool.pids(4), parent_of(pool.supervisor())
    pool.kill_supervisor()
    if adopted:
        assert {pool.state(job) for job in jobs} == {JobState.RUNNING}
    pool.open()
    until(lambda: not any(map(process_state, [*pids, reaper])))
    all_ended = datetime.now(timezone.utc)
    ends = [pool.wait(job) for job in jobs]
    assert [end.signal or end.exit_status for end in ends] == [0, 3, 143, "SIGTERM"]
    assert max(end.finished for end in ends) < all_ended
    assert [pool.wait(job).state for job in dependants] == [JobState.DONE, JobState.FAILED]


def test_a_job_is_not_lost_while_its_reaper_is_slow_to_note_its_end(pool):
    job = pool.submit(["sh", "-c", f"echo $$ >> pids; {GATE}; exit 3"])
    [pid], reaper = pool.pids(1), parent_of(pool.supervisor())
    os.kill(reaper, signal.SIGSTOP)
    try:
        pool.kill_supervisor()
        pool.open()
        until(lambda: process_state(pid) is None)
        assert pool.state(job) is JobState.RUNNING
    finally:
        os.kill(reaper, signal.SIGCONT)
    assert pool.wait(job).exit_status == 3


DYING_FINISH = """\
import os, sys
sys.path.append(sys.argv[1])
from supervisor import pool
if not os.path.exists({died!r}):
    pool.Pool.finish = lambda *args: os.mkdir({died!r}) or os.kill(os.getpid(), 9)
"""


def test_an_end_is_kept_if_the_supervisor_dies_just_after_it_has_reaped_the_job(pool, monkeypatch):
    monkeypatch.setattr(backend, "_LAUNCH", DYING_FINISH.format(died=f"{pool.folder}/died") + backend._LAUNCH)
    job = pool.submit(["sh", "-c", f"{GATE}; exit 3"])
    pool.open()
    until((pool.folder / "died").exists)
    assert pool.wait(job).exit_status == 3


def test_an_end_outlasts_a_closed_job_folder_and_a_killed_supervisor(pool):
    job = pool.block()
    (folder := Path(job.notes).parent).chmod(0o500)
    pool.open()
    pool.wait(job)
    pool.kill_supervisor()
    kinds = ("after_success", "after_failure")
    dependants = [pool.submit("true", **{kind: [Target(job)]}) for kind in kinds]
    assert [pool.wait(each).state for each in (job, *dependants)] == [JobState.DONE] * 2 + [JobState.FAILED]
    assert not Path(job.notes).exists()
    folder.chmod(0o700)
    until(lambda: pool.backend.history([Target(job)]))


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


def test_a_job_that_overran_while_nobody_could_end_it_keeps_its_own_status(pool):
    job = pool.submit(f"echo $$ >> pids; {GATE}; sleep 3.1; exit 4", time_limit=3)
    [pid] = pool.pids(1)
    pool.kill_supervisor()
    pool.open()
    until(lambda: process_state(pid) is None)
    end = pool.wait(job)
    assert (end.reason, end.exit_status) == (TerminationReason.EXITED, 4)


def test_a_killed_supervisor_comes_back_with_no_call_unless_it_was_to_stop(connect):
    running, idle, stopped, removed = (connect(slots=1, memory=f"{n}G") for n in range(1, 5))
    reapers = [parent_of(each.supervisor()) for each in (stopped, removed)]
    running.submit(NAP, time_limit=10)
    [pid] = running.pids(1)
    running.submit("echo running >> ran")
    for each, name in zip((stopped, removed, idle), ("stopped", "removed", "idle"), strict=True):
        each.block()
        each.submit(f"echo {name} >> ran")
    os.kill(asked := stopped.supervisor(), signal.SIGTERM)
    until(lambda: process_state(asked) is None)
    for each in (removed, idle, running):
        each.kill_supervisor()
    [folder] = removed.folder.glob("state/local/*memory=4194304*")
    shutil.rmtree(folder)
    idle.open()
    until(lambda: len(running.lines("ran")) >= 2 and not any(map(process_state, reapers)))
    assert (sorted(running.lines("ran")), process_state(pid), folder.exists()) == (
        ["idle", "running"],
        None,
        False,
    )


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
    pool.kill_supervisor(with_reaper=True)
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
        os.waitid(os.P_PID, real(*args), os.WEXITED | os.WNOWAIT)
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
    assert info.job_state is JobState.DONE


@pytest.mark.parametrize("spawns", [False, True], ids=["before", "after"])
def test_a_job_of_a_burst_is_confirmed_before_its_spawn_and_still_runs_once(pool, monkeypatch, spawns):
    (died := pool.folder / "died").mkdir()
    monkeypatch.setattr(
        backend, "_LAUNCH", DYING_SPAWN.format(died=str(died), spawns=spawns) + backend._LAUNCH
    )
    variables = {"PATH": os.defpath, "WORD": "inherited"}
    pool.submit(["true"], hold=True, environment=variables)  # It keeps them on disk, as a burst does.
    died.rmdir()
    job = pool.submit(["sh", "-c", "echo $WORD >> ran"], environment=variables)
    until(died.exists)
    assert pool.wait(job).state is JobState.DONE
    assert pool.lines("ran") == ["inherited"]


def test_the_variables_of_a_burst_leave_the_disk_after_it(pool):
    for _ in range(12):
        pool.wait(pool.submit(["true"]))
    assert '["keep"' in log_of(pool).read_text()
    until(lambda: not list(pool.folder.glob("state/local/*/environments/*")))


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
    assert sorted(states) == sorted(ran) == list(range(1, 101))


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


def test_a_long_wait_for_the_supervisor_is_logged(pool, caplog):
    os.kill(pid := pool.supervisor(), signal.SIGSTOP)
    pool.backend._client._calls.socket.settimeout(0.05)
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(pool.supervisor)
        try:
            until(lambda: "waiting for the local supervisor" in caplog.text)
        finally:
            os.kill(pid, signal.SIGCONT)
    assert answer.result() == pid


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
        assert [report.state for report in elsewhere.backend.query([handle])] == [JobState.RUNNING]
    assert elsewhere.states(array) == {1: JobState.QUEUED_HELD, 2: JobState.FAILED, 3: JobState.QUEUED_HELD}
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
    pool.kill_supervisor(with_reaper=True)
    next_loss()
    assert pool.state(job) is JobState.RUNNING
    pool.open()
    next_loss()
    assert pool.backend.query([job]) == []
