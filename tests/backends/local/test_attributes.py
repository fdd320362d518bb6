"""A job gets its own caller's niceness, limits and CPUs, whoever started the supervisor."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from drmaa2py.backend import Action, Handle, JobState, TerminationReason

from .support import GATE, process_state, until

SHOW = (
    "nice; umask; grep -v 'file locks' /proc/self/limits; grep Cpus_allowed_list /proc/self/status;"
    " chrt -p $$ | cut -d: -f2"
)
PREFIXES = {
    "plain": [],
    "nice": ["nice", "-n", "3"],
    "soft limits": ["prlimit", "--fsize=1000000:", "--nofile=100:", "--cpu=900:", "--stack=4000000:"],
    "hard limits": ["prlimit", "--fsize=1000000", "--nofile=100", "--core=0"],
    "one CPU": ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))],
    "policy": ["chrt", "--batch", "0"],
    "umask": ["sh", "-c", 'umask 027; exec "$@"', "sh"],
}
CALLER = """\
import sys; from tests.backends.local.support import Caller
pool = Caller(sys.argv[1], slots=2)
for command in (["sh", "-c", sys.argv[2]], sys.argv[2])[: int(sys.argv[3])]:
    job = pool.submit(command, hold=sys.argv[4] == "True")
    print(job.job_id, job.notes)
"""


def submit_under(pool, prefix, script, *, also_scripted=False, hold=False):
    argv = [*PREFIXES[prefix], sys.executable, "-c", CALLER, pool.folder, script, 1 + also_scripted, hold]
    lines = subprocess.check_output(list(map(str, argv)), text=True).splitlines()
    return [Handle(job_id, notes=notes) for job_id, notes in map(str.split, lines)]


def seen_by_a_child(prefix):
    return subprocess.check_output([*PREFIXES[prefix], "sh", "-c", SHOW], text=True).splitlines()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        *((name, "plain") for name in list(PREFIXES)[1:]),
        *(("plain", name) for name in ("nice", "soft limits", "hard limits", "one CPU")),
        ("nice", "hard limits"),
    ],
)
def test_waiting_jobs_each_get_what_a_child_of_their_caller_would(pool, first, second):
    submit_under(pool, first, GATE)
    jobs = [
        *submit_under(pool, second, f"{{ {SHOW}; }} >> second", also_scripted=True, hold=True),
        *submit_under(pool, first, f"{{ {SHOW}; }} >> first", hold=True),
    ]
    for job in jobs:
        pool.control(Action.RELEASE, job)
        end = pool.wait(job)
        assert (end.state, end.annotation) == (JobState.DONE, None)
    assert pool.lines("first") == seen_by_a_child(first)
    assert pool.lines("second") == seen_by_a_child(second) * 2


@pytest.fixture
def launcher(pool):
    """The process id of the one that starts this process's jobs, since the supervisor is nicer."""
    submit_under(pool, "nice", GATE)
    pid = int(pool.output(pool.submit(["sh", "-c", "echo $PPID"])))
    assert pid != pool.supervisor()
    return pid


def test_one_launcher_starts_jobs_and_tells_their_ends(pool, launcher):
    array = pool.submit("echo $PPID >> parents; exit $DRMAA2PY_LOCAL_TASK", indices=range(1, 31))
    assert {index: end.exit_status for index, end in pool.wait(array).items()} == {n: n for n in range(1, 31)}
    assert set(pool.lines("parents")) == {str(launcher)}
    assert pool.wait(pool.submit(["sh", "-c", "kill -PIPE $$"])).signal == "SIGPIPE"
    assert pool.wait(pool.submit(["/no/such"])).reason is TerminationReason.START_FAILURE
    pool.control(Action.TERMINATE, job := pool.block("never"))
    assert pool.wait(job).reason is TerminationReason.CANCELLED


def test_the_jobs_of_a_launcher_that_dies_go_on_and_another_takes_its_place(pool, launcher):
    job = pool.submit(f"{GATE.replace('go', 'on')}; exit 3")
    os.kill(launcher, signal.SIGKILL)
    until(lambda: process_state(launcher) is None)
    assert pool.state(job) is JobState.RUNNING
    pool.open("on")
    assert pool.wait(job).exit_status == 3
    assert int(pool.output(pool.submit(["nice"]))) == os.nice(0)


def test_a_job_that_can_no_longer_have_its_callers_attributes_says_so(pool, launcher):
    job = pool.submit(["nice"], hold=True)
    os.kill(launcher, signal.SIGKILL)
    until(lambda: process_state(launcher) is None)
    pool.control(Action.RELEASE, job)
    assert int(pool.output(job)) == min(os.nice(0) + 3, 19)
    assert "nearest niceness" in pool.wait(job).annotation


def test_a_job_that_a_launcher_is_slow_to_start_runs_once_if_the_supervisor_dies(pool, connect, launcher):
    job, supervisor = pool.submit(["sh", "-c", f"echo $$ >> pids; {GATE}"], hold=True), pool.supervisor()
    log = next(pool.folder.glob("state/local/*/log"))
    os.kill(launcher, signal.SIGSTOP)
    with ThreadPoolExecutor() as threads:
        threads.submit(pool.control, Action.RELEASE, job)  # It goes on to start a successor.
        until(lambda: f'["run","{job.job_id}"' in log.read_text() and process_state(supervisor) == "S")
        os.kill(supervisor, signal.SIGKILL)
        assert not wait([threads.submit(connect().supervisor)], timeout=1).done
        os.kill(launcher, signal.SIGCONT)
    assert pool.state(job) is JobState.RUNNING
    assert len(pool.pids(1)) == 1


def test_a_launcher_leaves_with_its_supervisor(pool, launcher):
    pool.kill_supervisor()
    until(lambda: process_state(launcher) is None)
