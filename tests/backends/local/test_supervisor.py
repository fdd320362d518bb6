"""The supervisor as a guest, and the connections to it."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from drmaa2py.backend import (
    Action,
    DeniedByDrmsException,
    DrmCommunicationException,
    JobState,
    OutcomeUnknown,
)
from drmaa2py_backends.local import backend, client
from drmaa2py_backends.local.options import socket_address

from .support import ENDED, PATIENCE, process_state, until

PROLOGUE = "import os, sys; from tests.backends.local.support import *; pool = Caller(sys.argv[1], slots=2)\n"


def run_caller(pool, program, first="", **options):
    argv = [sys.executable, "-c", first + PROLOGUE + program, pool.folder]
    return subprocess.run(argv, stdout=subprocess.PIPE, text=True, check=True, timeout=120, **options).stdout


def changes_until_the_end(pool):
    changes = []
    until(lambda: changes.extend(pool.backend.changes(1)) or (changes and changes[-1].state in ENDED))
    return [(report.job_id, report.state.name) for report in changes]


def test_changes_are_pushed_in_order_to_those_who_submitted_or_asked(connect):
    owner, asker, stranger = connect(), connect(), connect()
    job = owner.submit(["true"], hold=True)
    asker.state(job)
    stranger.control(Action.RELEASE, job)
    expected = [(job.job_id, state) for state in ("QUEUED_HELD", "QUEUED", "RUNNING", "DONE")]
    assert changes_until_the_end(owner) == expected
    assert changes_until_the_end(asker) == expected[1:]
    assert stranger.backend.changes(0) == []


def test_a_job_is_found_by_its_tag_while_it_lives_and_just_after(pool):
    assert pool.backend.find("d2p.unknown") == []
    for job in (pool.block(), pool.submit(["true"], hold=True), ended := pool.submit(["true"])):
        pool.wait(ended)
        assert [handle.job_id for handle in pool.backend.find(job.tag)] == [job.job_id]


def test_the_supervisor_keeps_nothing_of_its_caller(pool):
    kept, given = os.pipe()
    program = "pool.block()\ntry: os.wait()\nexcept ChildProcessError: print('no children')"
    assert run_caller(pool, program, pass_fds=[given], env=os.environ | {"SECRET": "1"}) == "no children\n"
    os.close(given)
    assert os.read(kept, 1) == b""
    os.close(kept)
    process = Path(f"/proc/{pool.supervisor()}")
    assert os.readlink(process / "cwd") == "/"
    assert b"SECRET" not in (process / "environ").read_bytes()
    assert pool.backend.queues(None)[0].running_jobs == 1


def test_racing_clients_get_one_supervisor(connect):
    clients = [connect() for _ in range(6)]
    with ThreadPoolExecutor(6) as threads:
        assert len(set(threads.map(lambda client: client.supervisor(), clients))) == 1


def test_threads_share_one_client(pool):
    with ThreadPoolExecutor(16) as threads:
        outputs = threads.map(
            lambda n: pool.output(pool.submit(["/usr/bin/printenv", "N"], environment={"N": str(n)})),
            range(64),
        )
        assert list(map(int, outputs)) == list(range(64))


def test_a_forked_child_has_its_own_connections(pool):
    program = (
        "import threading\n"
        "pool.wait(pool.submit(['true'])); pool.backend.changes(0)\n"
        "threading.Thread(target=pool.backend.changes, args=[60], daemon=True).start()\n"
        "child = os.fork()\n"
        "word = 'parent' if child else 'child'\n"
        "assert {pool.output(pool.submit(['echo', '-n', word])) for _ in range(20)} == {word.encode()}\n"
        "print(os.waitpid(child, 0)[1]) if child else os._exit(0)"
    )
    assert run_caller(pool, program) == "0\n"


def test_it_works_under_gevent_and_across_a_fork_there(pool):
    pytest.importorskip("gevent")
    program = """
import gevent
ended = set()
def listen():
    while True:
        with contextlib.suppress(DrmCommunicationException):
            ended.update(report.job_id for report in pool.backend.changes(60) if report.state in ENDED)
def echo(word):
    job = pool.submit(["echo", "-n", word])
    until(lambda: job.job_id in ended)
    return pool.output(job).decode()
def burst():
    words = list(map(str, range(20)))
    assert [task.get() for task in [gevent.spawn(echo, word) for word in words]] == words
listener = gevent.spawn(listen)
burst()
pool.kill_supervisor()
burst()
child = os.fork()
burst()
assert not listener.dead
print(os.waitpid(child, 0)[1]) if child else os._exit(0)
"""
    assert run_caller(pool, program, "from gevent import monkey; monkey.patch_all()\n") == "0\n"


def test_a_signal_handler_can_cancel_while_its_thread_waits_for_an_answer(pool):
    def cancel(number, frame):
        os.kill(supervisor, signal.SIGCONT)
        pool.control(Action.TERMINATE, job)

    job, supervisor = pool.block(), pool.supervisor()
    before = signal.signal(signal.SIGUSR1, cancel)
    os.kill(supervisor, signal.SIGSTOP)
    try:
        with subprocess.Popen(["sh", "-c", "sleep 0.2; kill -USR1 $PPID"]):
            interrupted = pool.submit(["echo", "fine"])
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert pool.wait(job).state is JobState.FAILED
    assert pool.output(interrupted) == b"fine\n"


def test_a_signal_handler_can_cancel_at_any_line_of_a_first_submission(pool, connect):
    """A handler runs between two lines of its thread, with whatever locks that holds. So does a tracer."""

    def interrupt(frame, event, _):
        if frame.f_code.co_filename != client.__file__:
            return None
        if event == "line" and next(lines) == at:
            caller.control(Action.TERMINATE, held)
        return interrupt

    for at in itertools.count():
        caller, held, lines = connect(), pool.submit(["true"], hold=True), itertools.count()
        tracer = sys.gettrace()
        sys.settrace(interrupt)
        try:
            job = caller.submit(["true"], hold=True)
        finally:
            sys.settrace(tracer)
        with contextlib.suppress(DrmCommunicationException):  # That has the core ask, so nothing is lost.
            while caller.backend.changes(0):
                pass
        pool.control(Action.RELEASE, job)
        assert changes_until_the_end(caller)[-1] == (job.job_id, "DONE")
        if next(lines) <= at:
            break
        assert pool.state(held) is JobState.FAILED
    assert at > 50


def test_an_interrupted_call_leaves_the_next_in_step(pool):
    def interrupt(number, frame):
        raise KeyboardInterrupt

    job, supervisor = pool.block(), pool.supervisor()
    before = signal.signal(signal.SIGUSR1, interrupt)
    os.kill(supervisor, signal.SIGSTOP)
    try:
        with pytest.raises(KeyboardInterrupt), subprocess.Popen(["sh", "-c", "sleep 0.2; kill -USR1 $PPID"]):
            pool.backend.queues(None)
    finally:
        os.kill(supervisor, signal.SIGCONT)
        signal.signal(signal.SIGUSR1, before)
    assert pool.state(job) is JobState.RUNNING


def test_a_submission_that_is_never_answered_has_an_unknown_outcome(pool, monkeypatch):
    supervisor = pool.supervisor()
    os.kill(supervisor, signal.SIGSTOP)
    pool.backend._client._calls.socket.settimeout(0.1)
    monkeypatch.setattr(client, "_TIMEOUT", 0.1)
    request = pool.request(["true"], hold=True)
    try:
        with pytest.raises(OutcomeUnknown):
            pool.backend.submit(request)
    finally:
        os.kill(supervisor, signal.SIGCONT)
    monkeypatch.setattr(client, "_TIMEOUT", PATIENCE)
    assert len(pool.backend.find(request.tag)) == 1


def test_it_exits_when_idle_and_its_clients_carry_on(pool):
    first, supervisor = pool.submit(["true"]), pool.supervisor()
    changes_until_the_end(pool)
    until(lambda: process_state(supervisor) is None)
    address = Path(pool.backend._client.address)
    assert list(address.parent.glob(f"{address.name}*")) == []
    assert pool.backend.changes(0) == []
    second = pool.submit(["true"])
    assert changes_until_the_end(pool)[-1] == (second.job_id, "DONE")
    assert int(second.job_id) == int(first.job_id) + 1


def test_it_exits_when_its_state_folder_is_deleted_but_not_before_its_jobs(pool):
    job, supervisor = pool.block(), pool.supervisor()
    pool.submit(["true"], hold=True)
    shutil.rmtree(pool.folder / "state")
    assert pool.state(job) is JobState.RUNNING
    pool.open()
    assert pool.wait(job).state is JobState.DONE
    until(lambda: process_state(supervisor) is None)
    assert not (pool.folder / "state").exists()


def test_it_outlasts_a_cleaner_of_tmp(pool, connect):
    pool.block()
    supervisor, address = pool.supervisor(), pool.backend._client.address
    os.unlink(address)
    os.unlink(f"{address}.lock")
    assert connect().supervisor() == supervisor


def test_a_socket_folder_that_is_open_to_others_is_refused(connect, tmp_path, monkeypatch):
    (tmp_path / "sockets").mkdir()
    (tmp_path / "sockets").chmod(0o777)
    monkeypatch.setattr(backend, "socket_address", lambda folder: f"{tmp_path}/sockets/pool")
    with pytest.raises(DeniedByDrmsException, match="closed to others"):
        connect().submit(["true"])


def test_the_socket_path_is_short_whatever_the_state_folder():
    assert len(socket_address("/long" * 500)) < 100
