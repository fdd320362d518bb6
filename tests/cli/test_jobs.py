"""Submitting, and finding the job again from later commands."""

import subprocess
from pathlib import Path

import drmaa2py as drmaa2
from drmaa2py import JobState, JobTemplate

from .support import (
    COMMAND,
    TIMEOUT,
    UNTIL_GO,
    drmaa2py,
    error_line,
    final_output,
    listed,
    on_terminal,
    submit,
)

WAITING = JobTemplate(remote_command="sh", args=["-c", UNTIL_GO])


def test_an_array_from_submission_to_its_logs():
    script = 'echo "out $1"; echo "err $1" >&2; exit $((DRMAA2PY_INDEX == 4))'
    array = submit("--array", "2-6:2", "--max-parallel", 1, "sh", "-c", script, "sh", "$DRMAA2_INDEX$")
    waited = drmaa2py("wait", array, status=1)
    infos = listed("info", array)
    assert [(info["array_index"], info["job_state"]) for info in infos] == [
        (2, "DONE"),
        (4, "FAILED"),
        (6, "DONE"),
    ]
    task = infos[1]["job_id"]
    assert (waited.stdout, waited.stderr) == ("", f"drmaa2py: job {task} failed, exit status 1\n")
    assert drmaa2py("logs", array).stdout == "out 2\nout 4\nout 6\n"
    logs = drmaa2py("logs", task)
    assert (logs.stdout, logs.stderr) == ("out 4\n", "err 4\n")
    assert listed("jobs") == []
    assert [info["job_id"] for info in listed("jobs", "--state", "failed")] == [task]


def test_a_key_submits_once():
    first = submit("--key", "k", "--session", "mine", "false")
    assert submit("--key", "k", "--session", "mine", "false") == first
    drmaa2py("wait", "--all", "--session", "mine", status=1)
    second = submit("--key", "k", "--session", "mine", "--retry-failed", "true")
    assert [info["job_id"] for info in listed("jobs", "--session", "mine")] == [first, second]
    [stored] = listed("sessions")
    assert (stored["session_name"], stored["kind"], stored["contact"]) == ("mine", "job", "local?slots=2")
    drmaa2py("sessions", "--destroy", "mine")
    assert drmaa2.get_job_session_names() == []


def test_each_control_verb_reaches_a_programs_job(session):
    running, held = session.run_job(WAITING), session.run_job(WAITING.replace(min_slots=2))
    running.wait_started(TIMEOUT)
    for verb, job, state in [
        ("hold", held, "QUEUED_HELD"),
        ("suspend", running, "SUSPENDED"),
        ("resume", running, "RUNNING"),
        ("release", held, "QUEUED"),
    ]:
        assert drmaa2py(verb, job.job_id).stdout == ""
        with drmaa2.open_monitoring_session() as monitor:
            assert job.job_id in [
                each.job_id for each in monitor.get_all_jobs(drmaa2.JobInfo(job_state=state))
            ]
    assert "there is no job '999999'" in error_line("cancel", "999999", held.job_id)
    assert held.wait_terminated(TIMEOUT).termination_reason.name == "CANCELLED"
    assert "1 running" in error_line("wait", "--timeout", "0.1", running.job_id, status=124)
    drmaa2py("cancel", "--all", "--session", "program")
    assert running.wait_terminated(TIMEOUT).termination_reason.name == "CANCELLED"


def test_logs_are_followed_to_the_end(session):
    job = session.run_job(WAITING.replace(args=["-c", f"echo first; {UNTIL_GO}; echo last >&2"]))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "logs", "-f", job.job_id], **pipes) as process:
        assert process.stdout.readline() == b"first\n"
        Path("go").touch()
        assert (process.communicate(timeout=TIMEOUT), process.returncode) == ((b"", b"last\n"), 0)


def test_ctrl_c_ends_a_wait_and_leaves_the_job(session):
    job = session.run_job(WAITING)
    child = on_terminal("wait", job.job_id)
    child.expect_exact("1 running")
    child.sendintr()
    assert "Traceback" not in final_output(child, 130)
    Path("go").touch()
    assert job.wait_terminated(TIMEOUT).job_state is JobState.DONE


def test_a_prerequisite_may_be_in_any_session(session):
    first = session.run_job(JobTemplate(remote_command="false"))
    assert first.wait_terminated(TIMEOUT).job_state is JobState.FAILED
    assert "prerequisite" in error_line("run", "--after-success", first.job_id, "touch", "ran")
    assert not Path("ran").exists()


def test_a_job_that_never_ran_or_was_replaced_says_so():
    first = submit("--key", "first", "false")
    second = submit("--key", "second", "--after-success", first, "true")
    drmaa2py("wait", second, status=1)
    assert (
        f"job {second} (second) never ran, ruled out by a prerequisite" in drmaa2py("logs", "second").stderr
    )
    assert drmaa2py("logs", "first").stderr == ""
    again = submit("--key", "first", "--retry-failed", "false")
    rows = {line.split()[0]: line for line in drmaa2py("jobs", "--ended").stdout.splitlines()}
    assert "replaced; exit status 1" in rows[first] and "replaced" not in rows[again]


def test_a_new_job_dir_takes_effect_and_old_jobs_are_still_found(monkeypatch, tmp_path):
    old = submit("--key", "k", "true")
    monkeypatch.setenv("DRMAA2PY_JOB_DIR", str(tmp_path / "scratch"))
    assert submit("--key", "k", "true") == old
    infos = listed("info", old, submit("true"))
    assert [info["output_path"].startswith(f"{tmp_path}/scratch/") for info in infos] == [False, True]


def test_contacts_are_ranked_and_those_that_are_out_say_why():
    contacts = ["--contact", "local?slots=1", "--contact", "local?slots=4"]
    first, second = listed("estimate", "--slots", 3, *contacts)
    assert (first["contact"], first["problem"]) == ("local?slots=4", None) and first["start_time"]
    assert second["start_time"] is None and "3 slots" in second["problem"]
    done = drmaa2py("estimate", "--slots", 3, status=1)
    assert "ruled out" in done.stdout and "3 slots" in done.stderr
