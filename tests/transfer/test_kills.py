"""What is known of a job that was killed, and what its next attempt gets."""

import base64
import re
import signal
from pathlib import Path

import pytest

from drmaa2py import Retry, UnsupportedOperationException
from drmaa2py import TerminationReason as Reason

from ..clusters import wait_until
from .support import FOR_EVER, ends, outputs, sh, tree


def _says(job, text):
    wait_until(lambda: job.read_output() == text, f"the job to say {text!r}")


def test_output_shows_while_the_job_runs_and_outlasts_a_kill(session, pool, here):
    job = session.run_job(sh(f"echo one; sleep 0.4; echo two; {FOR_EVER}", output_path="log"))
    lines = job.tail()
    assert [next(lines), next(lines)] == ["one\n", "two\n"]
    (task,) = pool.tasks
    sent = re.findall(r"^\d+ (\S+) \S+out \.$", Path(task.path(task.request.transfer.log)).read_text(), re.M)
    assert b"".join(base64.b64decode(text) for text in sent) == b"one\ntwo\n", "each byte goes once"
    task.kill(Reason.MEMORY_LIMIT, signal.SIGKILL)
    assert (list(lines), ends(session, job)) == ([], ["FAILED MEMORY_LIMIT"])
    assert tree(here) == {"log": "one\ntwo\n"}


def test_a_cancelled_job_sends_what_it_has_through_its_log(session, here):
    job = session.run_job(sh(f"trap 'echo last; echo saved > state; exit 0' TERM; echo begun; {FOR_EVER}"))
    _says(job, "begun\n")
    job.terminate()
    assert ends(session, job) == ["FAILED CANCELLED"]
    assert (job.read_output(), tree(here)) == ("begun\nlast\n", {"state": "saved\n"})


@pytest.mark.parametrize("staged", [None, {"state": "state"}])
def test_each_attempt_goes_on_from_the_files_of_the_one_before(session, here, staged):
    script = 'echo "$DRMAA2PY_ATTEMPT" | tee -a state /dev/stderr; [ "$(wc -l < state)" = 3 ] || exit 75'
    job = session.run_job(sh(script, retry=Retry(4), error_path="log", stage_out_files=staged))
    assert outputs(session, job) == ["3\n"]
    assert [Path(each.output_path).read_text() for each in job.get_attempts()] == ["1\n", "2\n", "3\n"]
    assert tree(here) == {"state": "1\n2\n3\n", "log": "1\n2\n3\n"}


@pytest.mark.parametrize("streams", [True, False])
def test_memory_keeps_growing_however_little_comes_back(session, pool, streams):
    pool.streams = streams
    script = f': > ../begun; echo "$DRMAA2PY_ATTEMPT"; [ "$DRMAA2PY_ATTEMPT" = 3 ] || {FOR_EVER}'
    job = session.run_job(sh(script, min_phys_memory="1G", retry=Retry(3)))
    for count in (1, 2):
        wait_until(lambda n=count: len([*pool.folder.glob("*/begun")]) == n, "an attempt to begin")
        pool.tasks[-1].kill(Reason.MEMORY_LIMIT, signal.SIGKILL)
    assert outputs(session, job) == ["3\n"]
    assert [task.request.template.min_phys_memory >> 20 for task in pool.tasks] == [1, 2, 4]


def test_a_rerunnable_job_that_the_scheduler_restarts_counts_by_its_last_start(session, pool, tmp_path):
    script = f'[ ! -e "$1" ] || exec echo again; : > "$1"; echo the first time; {FOR_EVER}'
    job = session.run_job(sh(script, tmp_path / "ran", rerunnable=True))
    _says(job, "the first time\n")
    pool.tasks[0].kill(Reason.PREEMPTED)
    assert outputs(session, job) == ["again\n"]


def test_packed_commands_have_their_own_files_and_end_before_their_job(session, pool, here):
    scripts = ["cat in > out0", "cat in; exit 3", '[ "$DRMAA2PY_ATTEMPT" = 2 ] || exit 75; cat in', FOR_EVER]
    for n in range(4):
        (here / f"in{n}").write_text(f"{n}\n")
    templates = [sh(text, stage_in_files={f"in{n}": "in"}, retry=Retry(2)) for n, text in enumerate(scripts)]
    jobs = session.run_jobs(templates, per_job=4)
    assert ends(session, *jobs[:3]) == ["DONE", "FAILED EXITED", "DONE"]
    assert [(here / "out0").read_text(), jobs[1].read_output(), jobs[2].read_output()] == [
        "0\n",
        "1\n",
        "2\n",
    ]
    jobs[3].terminate()
    assert ends(session, jobs[3]) == ["FAILED CANCELLED"]


def test_a_packed_command_cannot_be_terminated_alone(session, pool):
    pool.paused = True
    jobs = session.run_jobs([sh(), sh()], per_job=2)
    with pytest.raises(UnsupportedOperationException, match="terminate_all"):
        jobs[0].terminate()
    session.terminate_all()
    assert ends(session, *jobs) == ["FAILED CANCELLED"] * 2


@pytest.mark.parametrize(("number", "last"), [(signal.SIGTERM, "DONE"), (signal.SIGKILL, "FAILED PREEMPTED")])
def test_a_packed_command_goes_into_another_job_only_if_it_surely_had_not_begun(session, pool, number, last):
    jobs = session.run_jobs([sh("echo first"), sh(f"echo begun; {FOR_EVER}"), sh("echo last")], per_job=3)
    _says(jobs[1], "begun\n")
    ends(session, jobs[0])
    pool.tasks[0].kill(Reason.PREEMPTED, number)
    assert ends(session, *jobs) == ["DONE", "FAILED PREEMPTED", last]
    assert [job.read_output() for job in jobs] == ["first\n", "begun\n", "last\n" * (last == "DONE")]
