"""The local supervisor retries jobs itself, with real processes and no caller."""

import os
import signal
import sys
from pathlib import Path

import pytest

import drmaa2py as drmaa2
from drmaa2py import JobState, Retry
from drmaa2py import TerminationReason as Reason
from drmaa2py_backends.local import backend

from ..backends.local.conftest import connect, pool  # noqa: F401
from ..backends.local.support import GATE, PATIENCE, process_state, until

NOTE = 'echo "$DRMAA2PY_ATTEMPT" >> attempts'
CHECKPOINTS = f"""{NOTE}; [ "$DRMAA2PY_ATTEMPT" -lt 4 ] || exit 0
trap 'echo saved; exit 75' USR1; sleep 300 & wait"""
# It holds $1 MiB, which three children share, until it is killed or attempt $2 has lasted for a few measurements.
HOLDER = """\
import os, sys, time
print(os.environ["DRMAA2PY_ATTEMPT"], file=open("attempts", "a"), flush=True)
held = b"x" * (int(sys.argv[1]) << 20)
os.fork(), os.fork()
time.sleep(3 if os.environ["DRMAA2PY_ATTEMPT"] == sys.argv[2] else 300)
"""


@pytest.fixture(autouse=True)
def in_the_pool(isolated_settings, pool, monkeypatch):  # noqa: F811
    monkeypatch.setenv("DRMAA2PY_STATE_DIR", f"{pool.folder}/state")
    monkeypatch.chdir(pool.folder)


def session(contact="local?slots=2"):
    return drmaa2.create_job_session("s", contact=contact, exist_ok=True)


def sh(script, **fields):
    return drmaa2.JobTemplate(remote_command="sh", args=["-c", script], **fields)


def holding(mebibytes, last_attempt=0, **fields):
    arguments = ["-I", "-S", "-c", HOLDER, str(mebibytes), str(last_attempt)]
    return drmaa2.JobTemplate(remote_command=sys.executable, args=arguments, **fields)


def lines(name="attempts"):
    return Path(name).read_text().splitlines() if Path(name).exists() else []


def is_running(pool):  # noqa: F811
    """Whether anything but the one blocking job is."""
    return pool.backend._client.call("usage")["running"] > 1


def end_of(job):
    info = job.wait_terminated(PATIENCE)
    return info.job_state, info.termination_reason, info.attempt


def test_a_checkpointing_job_runs_through_three_time_limits_with_the_caller_gone(monkeypatch):
    monkeypatch.setenv("API_TOKEN", "made-up-4711")
    with session() as first:
        template = sh(CHECKPOINTS, time_limit=30, warning_time=29, retry=Retry(4))
        job = first.run_job(template, key="k")
        first.run_job(sh("cp attempts seen", after_success=job))
        rollback = first.run_job(sh(": > rollback", after_failure=job))
    assert until(lambda: lines("seen")) == ["1", "2", "3", "4"]
    until(lambda: not list(Path("state").glob("local/*/environments/*")))
    assert not [path for path in Path("state").rglob("*.env") if "made-up-4711" in path.read_text()]
    with session() as second:
        job = second.find_job("k")
        assert end_of(job) == (JobState.DONE, Reason.EXITED, 4)
        assert [info.exit_status for info in job.get_attempts()] == [75, 75, 75, 0]
        assert [Path(info.output_path).read_text() for info in job.get_attempts()] == ["saved\n"] * 3 + [""]
        assert end_of(second.get_job(rollback.job_id))[1] is Reason.DEPENDENCY


def test_time_grows_up_to_its_maximum_and_the_job_then_ends_with_that_failure():
    with session() as opened:
        job = opened.run_job(sh(f"{NOTE}; sleep 300", time_limit=1, retry=Retry(9, max_time=3)))
        assert end_of(job) == (JobState.FAILED, Reason.TIME_LIMIT, 3)
        attempts = job.get_attempts()
    assert [info.termination_reason for info in attempts] == [Reason.TIME_LIMIT] * 3
    assert [info.granted_time.total_seconds() for info in attempts] == [1, 2, 3]
    assert attempts[-1].wallclock_time.total_seconds() >= 2.5


@pytest.mark.slow
def test_memory_grows_up_to_the_pools_and_is_waited_for(connect):  # noqa: F811
    other = connect(memory="100M")
    other.block(template={"min_phys_memory": "40M"})
    with session("local?slots=2&memory=100M") as opened:
        job = opened.run_job(holding(110, min_phys_memory="20M", retry=Retry(9)))
        until(lambda: len(lines()) == 2 and job.get_state()[0] is JobState.REQUEUED and not is_running(other))
        job.hold()
        other.open()
        assert (job.get_state()[0], lines()) == (JobState.REQUEUED_HELD, ["1", "2"])
        job.release()
        assert end_of(job) == (JobState.FAILED, Reason.MEMORY_LIMIT, 4)
        assert [info.granted_memory >> 10 for info in job.get_attempts()] == [20, 40, 80, 100]


def test_a_job_that_outgrows_its_memory_gets_enough_with_the_caller_gone():
    with session() as first:
        first.run_job(
            holding(60, 1, min_phys_memory="50M", working_directory="state", retry=Retry(3, on=[])),
            key="free",
        )
        job = first.run_job(holding(60, 2, min_phys_memory="50M", retry=Retry(3)), key="k")
        first.run_job(sh("cp attempts seen", after_success=job))
    assert until(lambda: lines("seen")) == ["1", "2"]
    with session() as second:
        assert end_of(second.find_job("free")) == (JobState.DONE, Reason.EXITED, 1)
        job = second.find_job("k")
        assert end_of(job) == (JobState.DONE, Reason.EXITED, 2)
        assert job.get_attempts()[0].termination_reason is Reason.MEMORY_LIMIT


def test_only_the_failed_tasks_run_again_and_dependants_see_their_last_attempts():
    script = """echo "$DRMAA2PY_INDEX.$DRMAA2PY_ATTEMPT" >> attempts
    case $DRMAA2PY_INDEX.$DRMAA2PY_ATTEMPT in 3.1 | 7.*) exit 75 ;; 8.*) exit 1 ;; esac"""
    with session() as opened:
        array = opened.run_array(sh(script, retry=Retry(3)), "0,3,7-8")
        after_one = opened.run_job(sh("grep ^3 attempts", after_success=array.jobs[1]))
        after_all = opened.run_job(sh("sort attempts", after_any=array))
        ends = [(end_of(job)[0].name, end_of(job)[2]) for job in array.jobs]
        opened.wait_all_terminated([after_one, after_all], PATIENCE)
        assert ends == [("DONE", 1), ("DONE", 2), ("FAILED", 3), ("FAILED", 1)]
        assert after_one.read_output().split() == ["3.1", "3.2"]
        assert after_all.read_output().split() == ["0.1", "3.1", "3.2", "7.1", "7.2", "7.3", "8.1"]


@pytest.mark.parametrize("how", ["terminate", "terminate at the limit", "signal"])
def test_a_cancel_is_never_retried(how):
    script = f"""trap ': > told; {GATE}; exit 75' TERM; {NOTE}
    echo "$(cut -d' ' -f6 /proc/$$/stat) $$" > pids; sleep 300 & wait"""
    with session() as opened:
        job = opened.run_job(sh(script, time_limit=3 if "limit" in how else None, retry=Retry(3)))
        [pids] = until(lambda: lines("pids"))
        if how == "signal":
            for pid in pids.split():
                os.killpg(int(pid), signal.SIGTERM)
        else:
            until(lambda: how == "terminate" or Path("told").exists())
            job.terminate()
        Path("go").touch()
        assert end_of(job) == (JobState.FAILED, Reason.CANCELLED, 1)
    assert lines() == ["1"]


def test_a_job_that_is_cancelled_between_attempts_keeps_nothing_of_the_first(pool):  # noqa: F811
    with session() as opened:
        job = opened.run_job(sh(f"{NOTE}; {GATE}; exit 75", min_slots=2, retry=Retry(3)))
        until(lines)
        pool.block("never", template={"priority": 1})
        pool.open()
        until(lambda: job.get_state()[0] is JobState.REQUEUED)
        job.terminate()
        info = job.wait_terminated(PATIENCE)
    assert (info.termination_reason, info.exit_status, lines()) == (Reason.CANCELLED, None, ["1"])


@pytest.mark.parametrize("with_reaper", [False, True])
def test_an_attempt_that_ends_with_no_supervisor_is_retried_by_the_next(pool, with_reaper):  # noqa: F811
    script = f"cut -d' ' -f6 /proc/$$/stat >> pids; echo $WORD >> attempts; {GATE}; exit 75"
    with pytest.MonkeyPatch.context() as patch, session() as first:
        patch.setenv("WORD", "inherited")
        first.run_job(sh(script, retry=Retry(2)), key="k")
    [leader] = pool.pids(1)
    pool.kill_supervisor(with_reaper=with_reaper)
    pool.open()
    until(lambda: process_state(leader) is None)
    with session() as second:
        assert end_of(second.find_job("k")) == (JobState.FAILED, Reason.EXITED, 2)
    assert lines() == ["inherited"] * 2


DYING = """\
import os, sys
sys.path.append(sys.argv[1])
from supervisor import pool, retries, spawn, table
def dying(*args, real={target}):
    if os.path.exists({died!r}) or not os.path.exists({ran!r}):
        return real(*args)
    if {acts}:
        real(*args)
    os.mkdir({died!r})
    os.kill(os.getpid(), 9)
{target} = dying
"""


@pytest.mark.parametrize(
    ("target", "acts"),
    [
        ("table.JobTable.requeue", False),
        ("retries.note", False),
        ("retries.note", True),
        ("spawn._new_session", False),
        ("spawn._new_session", True),
    ],
)
def test_each_attempt_runs_once_wherever_the_supervisor_dies(monkeypatch, target, acts):
    fault = DYING.format(
        target=target, acts=acts, died=os.path.abspath("died"), ran=os.path.abspath("attempts")
    )
    monkeypatch.setattr(backend, "_LAUNCH", fault + backend._LAUNCH)
    with session() as opened:
        job = opened.run_job(sh(f"{NOTE}; exit 75", retry=Retry(3)))
        assert end_of(job) == (JobState.FAILED, Reason.EXITED, 3)
    assert Path("died").exists()
    assert lines() == ["1", "2", "3"]
    [record] = Path("state").rglob("*.rec")
    assert record.read_text().count("# retry EXITED") == 2
