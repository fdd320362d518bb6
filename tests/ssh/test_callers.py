"""Commands run, here and over SSH, under gevent, beside forks and from a signal handler."""

import pytest

from .support import CONTACT, run_python

HOSTS = """
import faulthandler, signal, threading
from drmaa2py._site.address import Destination
from drmaa2py._site.ssh.host import SshHost
from drmaa2py._site.this_host import ThisHost

faulthandler.dump_traceback_later(100, exit=True)
host = SshHost(Destination("login", None, None), "~", 60, {}) if sys.argv[1] == "ssh" else ThisHost(60)

def echo(word):
    assert host.run(["cat"], stdin=word).stdout == word
    return word
"""

UNDER_GEVENT = """
import gevent, gevent.monkey
{before}
gevent.monkey.patch_all()
import drmaa2py

def echo(n):
    job = session.run_job(drmaa2py.JobTemplate(remote_command="echo", args=[str(n)]))
    job.wait_terminated(100)
    return job.read_output().strip()

with drmaa2py.create_job_session(contact=sys.argv[1]) as session:
    print(*[each.get() for each in [gevent.spawn(echo, n) for n in range(4)]])
    # It ends only if another greenlet runs meanwhile.
    host, gate = session._scheduler.host, session.get_files_folder() + "/gate"
    gevent.spawn_later(0.2, host.write, {{gate: b""}})
    print(host.run(["sh", "-c", 'until [ -e "$0" ]; do sleep 0.1; done', gate], timeout=60).status)
"""


@pytest.mark.parametrize(
    ("contact", "before"), [("slurm", ""), ("slurm", "drmaa2.create_job_session"), (CONTACT, "")]
)
def test_a_slurm_session_works_under_gevent(cluster, private_sshd, contact, before):
    private_sshd() if contact == CONTACT else cluster("slurm")
    assert run_python(UNDER_GEVENT.format(before=before), contact) == "0 1 2 3\n0\n"


@pytest.mark.parametrize("where", ["here", "ssh"])
def test_a_signal_handler_can_run_commands_at_every_line_of_another(sshd, where):
    """One of the handler's commands runs in another thread, as a poll does."""
    program = """
def handle(*_):
    other = threading.Thread(target=lambda: answers.append(echo("thread")))
    answers.append(echo("handler"))
    other.start()
    other.join()

def interrupt(frame, event, _):
    if "/drmaa2py/_site/" not in frame.f_code.co_filename:
        return None
    if (place := (frame.f_code, frame.f_lineno)) not in places:
        places.add(place)
        signal.raise_signal(signal.SIGTERM)
    return interrupt

answers, places = [], set()
signal.signal(signal.SIGTERM, handle)
echo("first")
sys.settrace(interrupt)
echo("interrupted")
sys.settrace(None)
print(len(places), answers == ["handler", "thread"] * len(places))
"""
    if where == "ssh":
        sshd()
    places, all_answered = run_python(HOSTS + program, where).split()
    assert (int(places) > 50, all_answered) == (True, "True")


def test_a_signal_handler_can_run_a_command_while_its_thread_has_the_only_session(private_sshd):
    program = """
signal.signal(signal.SIGALRM, lambda *_: host.write({host.home + "/go": b""}))
echo("first")
signal.setitimer(signal.ITIMER_REAL, 0.5)
print(host.run(["sh", "-c", "until [ -e go ]; do sleep 0.1; done"]).status, echo("after"))
"""
    private_sshd(settings={"MaxSessions": 1})
    assert run_python(HOSTS + program, "ssh") == "0 after\n"


def test_a_signal_handler_can_run_a_command_while_its_thread_logs_in(private_sshd):
    program = """
def interrupt(frame, event, _):
    if frame.f_code.co_name == "converse":
        sys.settrace(None)
        signal.raise_signal(signal.SIGTERM)

signal.signal(signal.SIGTERM, lambda *_: print(echo("handler")))
sys.settrace(interrupt)
print(echo("interrupted"))
"""
    private_sshd()
    assert run_python(HOSTS + program, "ssh") == "handler\ninterrupted\n"


@pytest.mark.parametrize("where", ["here", "ssh"])
def test_children_that_are_forked_among_commands_hold_none_up_and_run_their_own(sshd, where):
    program = """
import warnings
warnings.simplefilter("ignore", DeprecationWarning)

def keep_running():
    while len(children) < 12:
        echo("parent")
    finished.append(True)

echo("first")
children, finished, (gate, opener) = [], [], os.pipe()
threads = [threading.Thread(target=keep_running) for _ in range(3)]
for thread in threads:
    thread.start()
while len(children) < 12:
    if not (child := os.fork()):
        os.read(gate, 1)
        os._exit(echo("child") != "child")
    children.append(child)
    echo("between")
for thread in threads:
    thread.join()
statuses = set()
for _ in children:
    os.write(opener, b".")
    statuses.add(os.wait()[1])
print(len(finished), statuses)
"""
    if where == "ssh":
        sshd()
    assert run_python(HOSTS + program, where) == "3 {0}\n"
