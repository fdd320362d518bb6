"""What the tests of SSH contacts share."""

import subprocess
import sys

import drmaa2py as drmaa2
from drmaa2py.testing._lab import outcome

from ..clusters import wait_until

CONTACT = "slurm+ssh://login"
PATIENCE = 120
UNTIL_GO = 'until [ -e "$HOME/go" ]; do sleep 0.1; done'


def reaches_slurm(contact=CONTACT):
    with drmaa2.open_monitoring_session(contact) as monitor:
        return "batch" in [queue.name for queue in monitor.get_all_queues()]


def output(job):
    """What a job printed. It must succeed."""
    info = job.wait_terminated(PATIENCE)
    assert outcome(info) == "DONE", (info, job.read_error())
    return job.read_output()


def eventually(call):
    """The result of `call`, once the library has ended its pause after an outage."""

    def attempt():
        try:
            return [call()]
        except drmaa2.DrmCommunicationException:
            return None

    return wait_until(attempt, "the connection to come back", PATIENCE)[0]


def wrap(server, command, script):
    """Put shell text in front of a command of a private server's user. `real` is the command itself."""
    text = f'#!/bin/sh\nreal() {{ /usr/bin/{command} "$@"; }}\n{script}\n'
    server.as_user('cat > "bin/$1" && chmod +x "bin/$1"', command, input=text.encode())


def remote_text(server, path):
    """A file of the remote user's, or nothing if it is missing."""
    return server.as_user('cat "$1"', path, check=False).decode()


def await_text(server, path):
    return wait_until(lambda: remote_text(server, path), f"{path} to be written", PATIENCE)


def python(program, *args):
    """A command that runs `program` in a new interpreter, with the library imported."""
    return [sys.executable, "-c", f"import os, sys, drmaa2py as drmaa2\n{program}", *map(str, args)]


def run_python(program, *args):
    """What it prints, with no terminal. It must succeed, and leave no process that holds its streams."""
    done = subprocess.run(
        python(program, *args), capture_output=True, text=True, timeout=PATIENCE, start_new_session=True
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout
