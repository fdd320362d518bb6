"""On a real Slurm and with the caller gone, a dependant's fate agrees with its prerequisite's outcome."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from drmaa2py import Retry

from .support import run, sh
from .unwatched import Unwatched

GATED = ": >up; until [ -e go ]; do sleep 0.2; done"
DONE, RULED_OUT = "DONE EXITED", "FAILED DEPENDENCY"


@pytest.fixture
def unwatched(here):
    with Unwatched() as jobs:
        yield jobs


def submit(unwatched, template, **fields):
    """With a dependant of each kind. It returns their ids once the first job has begun."""
    with unwatched.session() as session:
        first = session.run_job(template)
        kinds = ("after_success", "after_failure")
        later = [session.run_job(sh(f": >{kind}", **{kind: first}, **fields)) for kind in kinds]
    unwatched.until(Path("up").exists, "the job to start")
    return [job.job_id for job in (first, *later)]


def results(unwatched):
    ran = [path.name for path in Path().glob("after_*")]
    return ran, [outcome.rpartition(" ")[0] for outcome in unwatched.outcomes()]


def test_a_read_only_spell_at_a_prerequisites_exit_changes_nothing(cluster, unwatched):
    cluster("slurm-strict")
    submit(unwatched, sh(f"{GATED}; : >ended"))
    [record] = Path(os.environ["DRMAA2PY_STATE_DIR"]).rglob("*.rec")
    record.chmod(0o400)
    Path("go").touch()
    unwatched.until(Path("ended").exists, "the command to end")
    subprocess.run(["sleep", "2"], check=True)  # the spell; nothing rests on its length
    record.chmod(0o600)
    unwatched.until_idle()
    assert results(unwatched) == (["after_success"], [DONE, DONE, RULED_OUT])


def test_the_schedulers_failure_beats_a_clean_exit_record(cluster, unwatched):
    """The script is killed after its exit line, which is all that a job sees of a cgroup's kill."""
    cluster("slurm-strict")
    first, *_ = submit(unwatched, sh(GATED))
    [record] = Path(os.environ["DRMAA2PY_STATE_DIR"]).rglob("*.rec")
    record.write_text(f"{record.read_text()}exit 0 - - 1\n")
    run("scancel", "--full", "--signal=KILL", first)
    unwatched.until_idle()
    ran, (outcome, *later) = results(unwatched)
    assert (ran, outcome.split()[0], later) == (["after_failure"], "FAILED", [RULED_OUT, DONE])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["slurm-bare-strict", "slurm-strict"])
def test_a_kill_that_slurm_has_forgotten_runs_no_dependant_on_a_guess(private_cluster, unwatched, name):
    """Accounting decides. Without it the dependant leaves, and a caller that reads the messages submits it again."""
    private_cluster(name, settings={"MinJobAge": 2})
    hold = f"""{sys.executable} -c "import time; x = b'x' * (150 << 20); time.sleep(600)" """
    first, _, second = submit(unwatched, sh(f"{GATED}; {hold}", min_phys_memory="100M"), submit_as_hold=True)
    Path("go").touch()
    unwatched.until(lambda: first not in [row[0] for row in unwatched.rows("--states=all")], "the purge")
    run("scontrol", "release", second)
    unwatched.until(lambda: second not in [row[0] for row in unwatched.rows()], "the dependant to leave")
    assert Path("after_failure").exists() == (name == "slurm-strict")
    assert results(unwatched)[1] == ["FAILED MEMORY_LIMIT", RULED_OUT, DONE]


@pytest.mark.slow
def test_a_chain_of_dependants_waits_for_a_retry_after_a_kill(cluster, unwatched):
    cluster("slurm-strict")
    kill_script = "kill -KILL $(ps -o ppid= -p $PPID); exit"
    code = f'[ "$DRMAA2PY_ATTEMPT" = 2 ] || {{ {GATED}; {kill_script}; }}; sleep 3; echo first >>order'
    with unwatched.session() as session:
        job = session.run_job(sh(code, retry=Retry(2, on="SIGNALED")))
        for name, kind in (("second", "after_any"), ("third", "after_success")):
            job = session.run_job(sh(f"echo {name} >>order", **{kind: job}))
    Path("go").touch()
    unwatched.until_idle()
    assert Path("order").read_text().split() == ["first", "second", "third"]


def test_a_requeued_job_that_is_cancelled_has_nothing_of_its_earlier_attempt(cluster, unwatched):
    cluster("slurm-strict")
    with unwatched.session() as session:
        job_id = session.run_job(sh(f"{GATED}; exit 3", rerunnable=True), key="job").job_id
    Path("go").touch()
    unwatched.until_idle()
    run("scontrol", "requeuehold", job_id)
    run("scancel", job_id)
    with unwatched.session() as session:
        info = session.find_job("job").wait_terminated(60)
    assert (info.termination_reason.name, info.exit_status) == ("CANCELLED", None)
