"""The connection drops at the worst moment: around one particular request."""

import re
import threading
from pathlib import Path

import pytest

import drmaa2py as drmaa2
from drmaa2py._site.ssh.shell import Dropped, Shell
from drmaa2py.testing._lab import outcome, sh

from ..clusters import wait_until
from .support import PATIENCE, output, remote_text


@pytest.fixture
def cut(monkeypatch):
    """`cut(pattern, times, sent)` loses the next requests that match, or with `sent` only their answers."""

    def arrange(pattern, times, sent):
        ask, lost = Shell.ask, []

        def cutting(shell, script, *args):
            if len(lost) == times or not re.search(pattern, script):
                return ask(shell, script, *args)
            lost.append(sent and ask(shell, script, *args))
            raise Dropped("the connection was closed")

        monkeypatch.setattr(Shell, "ask", cutting)
        return lost

    return arrange


def test_a_step_runs_once_whichever_request_is_lost(private_sshd, connect, cut):
    server = private_sshd()
    cases = [(r"_d2_write \S+\.machines", False), ("_d2_start '", False), ("_d2_start '", True)]
    with connect().allocate(drmaa2.JobTemplate(), PATIENCE) as allocation:
        for n, (pattern, sent) in enumerate(cases):
            lost = cut(pattern, 3, sent)
            assert output(allocation.run(sh(f"echo {n} >> runs; echo done"))) == "done\n"
            assert len(lost) == 3
        assert server.as_user('cat $(find . -name "*.notes")').count(b"drmaa2py step") == len(cases)
    assert remote_text(server, "runs") == "0\n1\n2\n"


def test_an_outcome_waits_for_the_history_that_a_drop_withheld(private_sshd, connect, cut, monkeypatch):
    """Only the accounts know that a job was cancelled from outside, once the queue has forgotten it."""
    monkeypatch.setenv("DRMAA2PY_GRACE_PERIOD", "0")
    server, session = private_sshd(), connect()
    may_answer = threading.Event()
    monkeypatch.setattr(session._scheduler.backend, "query", lambda _: may_answer.wait() and [])
    job = session.run_job(sh(submit_as_hold=True))
    server.as_user('scancel "$1"', job.job_id)
    wait_until(lambda: b"CANCELLED" in server.as_user('sacct -nXj "$1"', job.job_id), "the accounts")
    lost = cut("'sacct'", 1, sent=False)
    may_answer.set()
    assert outcome(job.wait_terminated(PATIENCE)) == "FAILED CANCELLED"
    assert lost


def test_the_draft_of_a_lost_upload_does_not_spoil_the_input(ssh_slurm, connect, monkeypatch):
    session = connect()
    write = session._scheduler.host.write

    def after_a_silent_drop(files):
        """The remote shell of the first try still waits for the rest."""
        write(files | {f"{path}.123.tmp": data[:1000] for path, data in files.items()})

    monkeypatch.setattr(session._scheduler.host, "write", after_a_silent_drop)
    Path("in").write_bytes(bytes(5 << 20) + b"end")
    job = session.run_job(
        sh('tr -d "\\0" < "$1"; rm "$1"', name := f"in-{id(session)}", stage_in_files={"in": name})
    )
    assert output(job) == "end"
