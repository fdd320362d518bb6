"""Slurm really kills a shared job. What had ended stays ended, what was running is told why, and the rest runs once."""

import contextlib
import sys
from pathlib import Path

import pytest

from drmaa2py import Retry
from tests.script.support import path_without_bash, run, sh, slow
from tests.script.unwatched import Unwatched, lines

HOG = f"{sys.executable} -c \"import time; x = b'x' * (150 << 20); time.sleep(600)\""
DONE = "DONE EXITED 1"


@pytest.fixture
def unwatched(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Unwatched() as jobs:
        yield jobs


@contextlib.contextmanager
def three_commands(unwatched, caller, second, **fields):
    """The shared job is killed during the second. A dependant waits for the other two."""
    with contextlib.ExitStack() as stack:
        session = stack.enter_context(unwatched.session())
        codes = [
            "until [ -e go ]; do sleep 0.1; done; echo a >>ran",
            f"echo b >>ran; {second}",
            "echo c >>ran",
        ]
        jobs = session.run_jobs([sh(code, **fields) for code in codes], keys=list("abc"), per_job=3)
        session.run_job(sh("cat ran >seen", after_success=[jobs[0], jobs[2]]), key="next")
        if caller == "gone":
            stack.close()
        Path("go").touch()
        unwatched.until(lambda: "b" in lines("ran"), "the second command to begin")
        yield
        unwatched.until(lambda: lines("seen"), "the dependant to run")
        assert lines("seen") == ["a", "b", "c"]


@pytest.mark.parametrize("caller", ["gone", *slow("there", "gone, no bash")])
def test_a_kill_for_memory(cluster, unwatched, caller, monkeypatch):
    cluster("slurm-strict")
    if "no bash" in caller:
        monkeypatch.setenv("PATH", path_without_bash(Path("bin").absolute()))
    with three_commands(unwatched, caller.partition(",")[0], HOG, min_phys_memory="80M"):
        pass
    assert unwatched.outcomes() == [DONE, "FAILED MEMORY_LIMIT 1", DONE, DONE]


@pytest.mark.slow
@pytest.mark.parametrize("caller", ["gone", "there"])
def test_the_time_limit(cluster, unwatched, caller):
    cluster("slurm-strict")
    code = "trap 'echo TERM >>terms; exit 0' TERM; sleep 600 & wait"
    with three_commands(unwatched, caller, code, native_options={"slurm": ["--time=1"]}):
        pass
    assert (unwatched.outcomes(), lines("terms")) == ([DONE, "FAILED TIME_LIMIT 1", DONE, DONE], ["TERM"])


@pytest.mark.slow
@pytest.mark.parametrize("caller", ["gone", "there"])
@pytest.mark.parametrize("mode", ["REQUEUE", "CANCEL"])
def test_preemption(private_cluster, unwatched, caller, mode):
    private_cluster("slurm-strict", extra_lines=[f"PartitionName=low Nodes=n1 PreemptMode={mode}"])
    with three_commands(unwatched, caller, "sleep 600", min_slots=16, queue_name="low"):
        run("sbatch", "--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=true")
    assert unwatched.outcomes() == [DONE, "FAILED PREEMPTED 1", DONE, DONE]


@pytest.mark.slow
def test_a_command_that_took_its_shared_job_with_it_is_retried_alone_with_more(cluster, unwatched):
    cluster("slurm-strict")
    code = f'echo "$SLURM_MEM_PER_NODE" >>memory; [ "$DRMAA2PY_ATTEMPT" = 2 ] || {HOG}'
    with three_commands(unwatched, "gone", code, min_phys_memory="80M", retry=Retry(2)):
        pass
    assert (unwatched.outcomes(), lines("memory")) == ([DONE, "DONE EXITED 2", DONE, DONE], ["80", "160"])
