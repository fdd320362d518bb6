"""`sessions` and `clean`."""

import os
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest

import drmaa2py as drmaa2
from drmaa2py import JobState, JobTemplate, Retry, tools

from ..clusters.base import wait_until
from .support import TIMEOUT, UNTIL_GO, drmaa2py, error_line, listed

NOW = ("--older-than", "0s")


def shell(script, **fields):
    return JobTemplate(remote_command="sh", args=["-c", script], **fields)


def files(state_dir):
    """As a quota counts them: a further name for a file takes nothing."""
    paths = [path for part in ("jobs", "journals") for path in (state_dir / part).rglob("*")]
    return len({path.lstat().st_ino for path in paths if path.is_symlink() or not path.is_dir()})


def left(session):
    return [job.job_id for job in session.get_jobs()]


def test_the_files_of_ended_jobs_go_and_a_dry_run_says_how_many(session, state_dir):
    scripted = shell("echo out; [ $DRMAA2PY_ATTEMPT = 2 ] || exit 75", retry=Retry(attempts=2))
    jobs = [session.run_job(scripted, key=f"key{n}") for n in range(10)]
    jobs += session.run_bulk_jobs(shell("echo out", after_success=jobs, setup=["true"]), 1, 10).jobs
    jobs.append(session.run_job(shell("echo mine", output_path="result")))
    session.wait_all_terminated(jobs, TIMEOUT)
    (Path(session.get_files_folder()) / "model").write_text("mine")
    [before], count = listed("sessions"), files(state_dir)
    assert before["jobs"] == 21 and before["files"] >= count > 100 and before["size"] > 100

    assert "nothing to remove that is older than 14d" in drmaa2py("clean").stderr
    [planned] = listed("clean", *NOW, "--dry-run")
    assert (planned["jobs"], files(state_dir), len(left(session))) == (21, count, 21)
    [done] = listed("clean", *NOW)
    [after] = listed("sessions")
    assert (done["jobs"], after["jobs"], left(session)) == (21, 0, [])
    assert done["files"] == before["files"] - after["files"] and abs(done["files"] - planned["files"]) < 15
    assert files(state_dir) <= 8
    assert Path("result").read_text() == "mine\n" and os.listdir(session.get_files_folder()) == ["model"]
    assert session.run_job(shell("true"), key="key0").wait_terminated(TIMEOUT).job_state is JobState.DONE


def test_what_reap_has_left_goes_too(session, state_dir):
    first = session.run_job(shell(UNTIL_GO, setup=["true"]))
    second = session.run_job(shell("", after_success=[first], retry=Retry(attempts=2)))
    Path("go").touch()
    for job in (first, second):
        job.wait_terminated(TIMEOUT)
    first.reap()
    second.reap()
    drmaa2py("clean", *NOW)
    assert [path for path in (state_dir / "jobs").rglob("*") if not path.is_dir()] == []


def test_of_jobs_that_the_journal_no_longer_knows_only_the_records_go(session):
    folder = Path(session.get_files_folder()).parent / "0"
    folder.mkdir()
    reaped, damaged = "600000000000000001", "600000000000000002"
    for name in (f"{reaped}.rec", f"{reaped}.ends", f"{damaged}.rec", f"{damaged}.out"):
        (folder / name).touch()
    drmaa2py("clean")
    assert sorted(os.listdir(folder)) == [f"{damaged}.out", f"{damaged}.rec"]


@pytest.mark.slow
def test_a_key_that_is_cleaned_while_rivals_submit_it_has_one_job_at_a_time(session):
    """A second job of the key would find the first one's folder."""
    alone = shell("mkdir running || touch twice; sleep 0.05; rmdir running; echo >>ran")
    rival = f"""
import contextlib, os, drmaa2py as d
with d.open_job_session("program") as session:
    while not os.path.exists("go"):
        with contextlib.suppress(d.InvalidArgumentException):  # it has been reaped
            session.run_job(d.{alone!r}, key="k").wait_terminated()
        os.system("sleep 0.02")
"""
    rivals = [subprocess.Popen([sys.executable, "-c", rival]) for _ in range(2)]

    def has_run_often():
        tools.clean_sessions(["program"], timedelta(0))
        return os.path.exists("ran") and os.path.getsize("ran") >= 8

    wait_until(has_run_often, "eight runs")
    Path("go").touch()
    assert [each.wait(TIMEOUT) for each in rivals] == [0, 0] and not os.path.exists("twice")


def test_unfinished_jobs_and_their_prerequisites_stay(session):
    needed, other = session.run_job(shell("echo needed")), session.run_job(shell(""))
    half = session.run_bulk_jobs(shell(f"echo started; [ $DRMAA2PY_INDEX = 1 ] || {UNTIL_GO}"), 1, 2)
    session.wait_all_terminated([needed, other, half.jobs[0]], TIMEOUT)
    with drmaa2.create_job_session("second") as second:
        dependant = second.run_job(shell("", after_success=[needed], submit_as_hold=True))
        drmaa2py("clean", *NOW, "--session", "program")
        assert left(session) == [job.job_id for job in (needed, *half.jobs)]
        dependant.release()
        Path("go").touch()
        assert dependant.wait_terminated(TIMEOUT).job_state is JobState.DONE
    session.wait_all_terminated(half, TIMEOUT)
    assert [job.read_output() for job in (needed, *half.jobs)] == ["needed\n", "started\n", "started\n"]


def test_a_pipeline_that_is_under_way_keeps_its_keys(session):
    done, plain = session.run_job(shell("echo >>ran"), key="stage1"), session.run_job(shell(""))
    session.wait_all_terminated([done, plain], TIMEOUT)
    held = session.run_job(shell("", submit_as_hold=True), key="stage2")
    assert "keeps 1 old job; --keys" in drmaa2py("clean", *NOW).stderr
    assert left(session) == [done.job_id, held.job_id]
    assert session.run_job(shell("echo >>ran"), key="stage1") == done
    drmaa2py("clean", *NOW, "--keys")
    assert left(session) == [held.job_id]


def test_an_old_session_without_a_name_goes_whole_unless_it_has_files_of_the_callers():
    with mock.patch("time.time", return_value=time.time() - 2 * 86400):
        plain, with_files = drmaa2.create_job_session(), drmaa2.create_job_session()
    with plain, with_files, drmaa2.create_job_session() as new:
        plain.run_job(shell("")).wait_terminated(TIMEOUT)
        (Path(with_files.get_files_folder()) / "result").touch()
    assert drmaa2py("sessions").stdout.count(" 2d ") == 2
    drmaa2py("clean", *NOW)
    assert drmaa2.get_job_session_names() == sorted([with_files.session_name, new.session_name])


def test_each_destroy_is_honoured_or_none():
    for name in "abc":
        drmaa2.create_job_session(name).close()
    assert "there is no session 'x'" in error_line("sessions", "--destroy", "a", "--destroy", "x")
    drmaa2py("sessions", "--destroy", "a", "--destroy", "b")
    assert drmaa2.get_job_session_names() == ["c"]
