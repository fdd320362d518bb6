"""The engine on the manual's page for writing an adapter."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import drmaa2py
from drmaa2py import TerminationReason

from ..clusters.base import wait_until
from ..pages import ROOT, samples
from .support import LONG, jobs_of

(ENGINE,) = samples("python", [ROOT / "docs/engines/write-an-adapter.md"])
WAIT = "until [ -e go ]; do sleep 0.1; done"


def rule(name, command, *inputs):
    return {name: (inputs, f"echo $DRMAA2PY_JOB_ID >> {name}.ran; {command} > {name}")}


@pytest.fixture
def make(contact, tmp_path, monkeypatch):
    monkeypatch.setenv("DRMAA2PY_CONTACT", contact)
    monkeypatch.chdir(tmp_path)
    Path("engine.py").write_text(ENGINE.text)
    started = []

    def start(rules):
        program = f"import engine; engine.make({rules!r}, {{'TOKEN': 'sesame'[::-1]}})"
        started.append(subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        print(process.communicate()[1])


def runs():
    return {path.stem: path.read_text().split() for path in Path().glob("*.ran") if path.read_text()}


def counts():
    return {name: len(ids) for name, ids in runs().items()}


def test_it_is_killed_and_changed_and_runs_only_what_it_must(make):
    kept = rule("kept", f"{WAIT}; echo $TOKEN") | rule("both", "cat kept edited", "kept", "edited")
    first = make(kept | rule("edited", f"{WAIT}; echo old"))
    wait_until(lambda: len(runs()) == 2, "two rules to run")
    first.kill()
    first.wait()

    second = make(rules := kept | rule("edited", "touch go; echo new"))
    assert second.wait() == 0
    assert Path("both").read_text() == "emases\nnew\n"
    assert counts() == {"kept": 1, "edited": 2, "both": 1}

    Path("both").unlink()
    assert make(rules).wait() == 0
    assert counts() == {"kept": 1, "edited": 2, "both": 2} and Path("both").exists()
    stored = [path for path in Path(os.environ["DRMAA2PY_STATE_DIR"]).rglob("*") if path.is_file()]
    assert stored and [path for path in stored if b"emases" in path.read_bytes()] == []


def test_ctrl_c_cancels_and_a_failed_job_runs_again(make):
    engine = make(rules := rule("slow", f"{WAIT}; cat missing"))
    wait_until(runs, "the rule to run")
    engine.send_signal(signal.SIGINT)
    assert engine.wait() != 0
    (job,) = jobs_of(*drmaa2py.get_job_session_names())
    assert job.wait_terminated(LONG).termination_reason is TerminationReason.CANCELLED
    Path("go").touch()
    engine = make(rules)
    assert engine.wait() == 1 and "slow was not made (EXITED): cat: missing" in engine.stderr.read()
    assert counts() == {"slow": 2}


def test_rules_that_are_ready_together_share_arrays(make):
    assert make({name: rule(name, "true")[name] for name in "abcdef"}).wait() == 0
    arrays = [re.match(r"\d+", job_id)[0] for (job_id,) in runs().values()]
    assert len(set(arrays)) < len(arrays) == 6
