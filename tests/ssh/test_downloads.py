"""A large download shares a slow line with the session's other requests."""

import hashlib
import shlex
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from drmaa2py.testing._lab import sh

from ..clusters import wait_until
from .support import PATIENCE

# While the file `slow` exists, it passes on 200 kB a second, and adds a dot to `slow.dots` for each 20.
RELAY = """
import os, socket, sys, threading, time

def send():
    while data := os.read(0, 65536):
        server.sendall(data)
    os._exit(0)

server, slow = socket.create_connection(("127.0.0.1", int(sys.argv[1]))), sys.argv[2]
threading.Thread(target=send, daemon=True).start()
while data := server.recv(20_000):
    sys.stdout.buffer.write(data)
    sys.stdout.flush()
    if len(data) == 20_000 and os.path.exists(slow):
        open(f"{slow}.dots", "a").write(".")
        time.sleep(0.1)
"""
LINES = 2_000_000


@pytest.mark.parametrize("sessions", [1, pytest.param(10, marks=pytest.mark.slow)])
def test_other_calls_are_answered_during_a_download(private_sshd, configure_ssh, connect, tmp_path, sessions):
    server, slow = private_sshd(settings={"MaxSessions": sessions}), tmp_path / "slow"
    (relay := tmp_path / "relay.py").write_text(RELAY)
    configure_ssh(server, f"ProxyCommand {shlex.join([sys.executable, str(relay), '%p', str(slow)])}")
    session = connect()
    job = session.run_job(sh(f"seq {LINES}"))
    job.wait_terminated(PATIENCE)
    slow.touch()
    with ThreadPoolExecutor() as threads:
        try:
            downloads = [threads.submit(job.read_output) for _ in range(2)]
            wait_until(slow.with_suffix(".dots").exists, "the downloads to begin", PATIENCE)
            held = session.run_job(sh("true", submit_as_hold=True))
            held.terminate()
            held.wait_terminated(PATIENCE)
            assert slow.with_suffix(".dots").stat().st_size * 20_000 < 14_000_000, "a whole file came first"
        finally:
            slow.unlink()
    expected = "".join(f"{n}\n" for n in range(1, LINES + 1))
    assert {digest(download.result()) for download in downloads} == {digest(expected)}


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def test_a_large_file_is_held_in_memory_once(sshd, connect):
    server, size = sshd(), 48 << 20
    path = server.as_user('name=$(mktemp -p "$HOME") && truncate -s "$1" "$name" && printf %s "$name"', size)
    host = connect()._scheduler.host
    host._slice_size, host._adapt = 1 << 20, lambda *_: None  # so that the slices count for little
    tracemalloc.start()
    try:
        assert len(host.read([path.decode()])[0]) == size
        assert tracemalloc.get_traced_memory()[1] < 1.5 * size
    finally:
        tracemalloc.stop()
