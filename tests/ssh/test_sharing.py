"""Threads and processes share a connection, within the sessions that the server allows."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import drmaa2py as drmaa2
from drmaa2py.testing._lab import sh

from ..clusters import wait_until
from .support import CONTACT, PATIENCE, output, python, run_python

# It keeps its sessions until its input ends.
SUBMIT_AND_STAY = f"""
session = drmaa2.create_job_session(None, {CONTACT!r})
job = session.run_job(drmaa2.JobTemplate(remote_command="echo", args=sys.argv[1:]))
job.wait_terminated()
print(job.read_output(), end="", flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("most", [1, 2, 10])
def test_threads_make_do_with_the_sessions_of_one_connection(private_sshd, connect, most):
    server, session = private_sshd(settings={"MaxSessions": most}), connect()
    with ThreadPoolExecutor(8) as threads:
        outputs = threads.map(lambda n: output(session.run_job(sh(f"echo {n}"))), range(8))
        assert list(outputs) == [f"{n}\n" for n in range(8)]
    assert server.logins() == 1


def test_a_terminal_opens_another_connection_when_this_one_is_full(private_sshd, connect):
    server = private_sshd(settings={"MaxSessions": 1})
    with connect().allocate(drmaa2.JobTemplate(), PATIENCE) as allocation:
        child = allocation.spawn(["sh", "-c", "test -t 0 && echo ready; read -r _"], timeout=PATIENCE)
        child.expect_exact("ready")
    assert server.logins() > 1


@pytest.mark.parametrize(("most", "logins"), [(1, 3), (20, 1)])
def test_processes_open_another_connection_only_when_one_is_full(private_sshd, most, logins):
    server, pipes = private_sshd(settings={"MaxSessions": most}), {"stdin": -1, "stdout": -1, "text": True}
    processes = [subprocess.Popen(python(SUBMIT_AND_STAY, n), **pipes) for n in range(3)]
    try:
        assert [process.stdout.readline() for process in processes] == ["0\n", "1\n", "2\n"]
        assert server.logins() == logins
    finally:
        for process in processes:
            process.communicate(timeout=PATIENCE)
    assert [process.returncode for process in processes] == [0] * 3


def test_a_server_that_grants_no_session_is_soon_left_alone(private_sshd):
    server = private_sshd(settings={"MaxSessions": 0})
    with pytest.raises(drmaa2.DrmCommunicationException, match="refused"):
        drmaa2.open_monitoring_session(CONTACT)
    assert 1 <= server.logins() <= 3


def test_a_forked_child_and_its_parent_both_go_on(ssh_slurm):
    program = """
def echo(word):
    job = session.run_job(drmaa2.JobTemplate(remote_command="echo", args=[word]))
    job.wait_terminated()
    os.write(1, job.read_output().encode())

session = drmaa2.create_job_session("test", sys.argv[1])
echo("before")
import warnings; warnings.simplefilter("ignore", DeprecationWarning)
if not (child := os.fork()):
    echo("child")
    sys.exit()
echo("parent")
assert os.waitpid(child, 0)[1] == 0
echo("after")
"""
    assert sorted(run_python(program, ssh_slurm).split()) == ["after", "before", "child", "parent"]


@pytest.mark.parametrize("ending", ["pass", "os._exit(0)"])
def test_an_interpreter_exits_at_once_and_leaves_no_remote_shell(private_sshd, ending):
    server = private_sshd()
    program = f"""
job = drmaa2.create_job_session("test", {CONTACT!r}).run_job(
    drmaa2.JobTemplate(remote_command="true", submit_as_hold=True)
)
job.as_future()
print(job.job_id, flush=True)
{ending}
"""
    job_id = run_python(program).strip()
    assert server.as_user('squeue -h -o %T -j "$1"; scancel "$1"', job_id) == b"PENDING\n"
    listing = 'ps -u "$(id -u)" -o stat=,comm= | grep -v "^Z"'
    wait_until(lambda: b"bash" not in server.as_user(listing), "the remote shells to end")
