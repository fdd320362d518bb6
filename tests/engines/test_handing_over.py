"""Jobs, events and secrets between libraries and processes."""

import os
import pickle
import queue
import subprocess
import sys

import pytest

import drmaa2py
from drmaa2py import InvalidArgumentException, JobInfo, JobState, JobTemplate, Retry, Settings, tools

from ..clusters import wait_until

SECRET = "s3cr3t-'$x"


def shell(line, **fields):
    return JobTemplate(remote_command="sh", args=["-c", line], **fields)


def in_another_process(program, job):
    start = "import pickle, sys; job = pickle.loads(sys.stdin.buffer.read())\n"
    done = subprocess.run(
        [sys.executable, "-c", start + program], input=pickle.dumps(job), capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


@pytest.fixture
def session(tmp_path):
    with drmaa2py.create_job_session(
        "own", "local", settings=Settings(state_dir=tmp_path / "state")
    ) as session:
        yield session


def test_each_subscriber_gets_present_states_and_then_changes(session):
    ended, held = (
        session.run_job(shell("exit 3"), key="ended"),
        session.run_job(shell("", submit_as_hold=True)),
    )
    ended.wait_terminated()
    first, second, process_wide = queue.Queue(), queue.Queue(), queue.Queue()
    subscription = session.subscribe(first.put)
    session.subscribe(second.put)
    drmaa2py.register_event_notification(process_wide.put)
    try:
        for events in (first, second):
            present = [events.get(timeout=60) for _ in range(2)]
            assert [(each.job, each.job_state.name) for each in present] == [
                (ended, "FAILED"),
                (held, "QUEUED_HELD"),
            ]
        assert present[0].job.key == "ended"
        assert present[0].to_dict() == {
            "event": "NEW_STATE",
            "job_id": ended.job_id,
            "session_name": "own",
            "job_state": "FAILED",
        }
        subscription.close()
        held.release()
        for events in (second, process_wide):
            while (event := events.get(timeout=60)).job_state is not JobState.DONE:
                assert event.job == held
        assert first.empty()
    finally:
        drmaa2py.register_event_notification(None)


def test_another_process_can_wait_for_a_pickled_job(session):
    job = session.run_job(shell("echo hello; exit 4", submit_as_hold=True), key="k")
    program = "job.release(); print(job.wait_terminated().returncode, job.key, job.read_output())"
    assert in_another_process(program, job) == "4 k hello\n\n"
    copy = pickle.loads(pickle.dumps(job))
    assert copy == job and {copy: 1}[job] == 1 and copy != session.run_job(shell(""))
    assert pickle.loads(pickle.dumps(copy)).wait_terminated().exit_status == 4


def test_a_pickled_job_is_never_taken_for_one_of_a_later_session(session, tmp_path):
    data = pickle.dumps(session.run_job(shell("")))
    drmaa2py.destroy_session(session)
    drmaa2py.create_job_session("own", "local", settings=Settings(state_dir=tmp_path / "state")).close()
    with pytest.raises(drmaa2py.InvalidSessionException, match="destroyed"):
        pickle.loads(data).wait_terminated()


@pytest.mark.parametrize(("line", "returncode"), [("", 0), ("exit 7", 7), ("kill -SEGV $$", -11)])
def test_a_wait_has_the_true_outcome_after_another_process_has_reaped_the_job(session, line, returncode):
    job = session.run_job(shell(line, submit_as_hold=True))
    session.close()
    wait_until(lambda: job._entry.table.stale_since, "this process to stop following the job")
    in_another_process("job.release(); job.wait_terminated(); job.reap(); job._entry.table.close()", job)
    assert job.wait_terminated().returncode == job.as_future().result().returncode == returncode


def test_returncode_is_zero_only_for_done():
    assert JobInfo(job_state="RUNNING").returncode is None
    assert JobInfo(job_state="FAILED", exit_status=0, termination_reason="TIME_LIMIT").returncode == 1
    assert JobInfo(job_state="UNDETERMINED").returncode == 1


def files_with(text, folder):
    found = subprocess.run(["grep", "-rlF", text, folder], capture_output=True, text=True)
    return found.stdout.split()


@pytest.mark.parametrize("clean", [False, True])
@pytest.mark.parametrize("per_job", [1, 2])
def test_a_secret_reaches_only_its_job_and_is_not_kept(contact, tmp_path, clean, per_job):
    line = '[ "$DRMAA2PY_ATTEMPT" = 2 ] || [ "$1" = once ] || exit 75; printf %s "${TOKEN-none}" | tr a-z A-Z'
    once = JobTemplate(remote_command="sh", args=["-c", line, "sh", "once"], clean_environment=clean)
    secret = once.replace(secret_environment={"TOKEN": SECRET})
    again = [secret.replace(args=["-c", line], retry=Retry(2))] * (contact.startswith("local"))
    with drmaa2py.create_job_session(None, contact, settings=Settings(state_dir=tmp_path / "s")) as session:
        assert "s3cr3t" not in f"{session.render(secret)} {secret}"
        jobs = [session.run_job(secret), *session.run_jobs([once, secret, secret, *again], per_job=per_job)]
        assert [info.returncode for info in session.wait_all_terminated(jobs)] == [0] * len(jobs)
        assert [job.read_output() for job in jobs] == [
            SECRET.upper(),
            "NONE",
            *[SECRET.upper()] * (len(jobs) - 2),
        ]
        assert jobs[0].job_template == once
        wait_until(lambda: not files_with("s3cr3t", tmp_path), "the secret to leave the disk")


def test_a_job_is_not_resubmitted_without_its_secret(session, monkeypatch):
    job = session.run_job(shell('echo "$TOKEN"; exit 1', secret_environment={"TOKEN": "old"}), key="k")
    job.wait_terminated()
    assert session.run_job(job.job_template.replace(secret_environment={"TOKEN": "other"}), key="k") == job
    with pytest.raises(InvalidArgumentException, match="had the secret TOKEN"):
        session.resubmit()
    monkeypatch.setenv("TOKEN", "new")
    (again,) = session.resubmit()
    again.wait_terminated()
    assert again.read_output() == "new\n"


@pytest.mark.parametrize("secrets", [{"TOKEN": "s3cr3t\0"}, {"s3cr3t=": "x"}, "s3cr3t", {"PWD": "s3cr3t"}])
def test_no_refusal_repeats_a_secret(session, secrets):
    with pytest.raises(InvalidArgumentException, match="secret_environment") as raised:
        session.run_job(shell("", secret_environment=secrets))
    assert "s3cr3t" not in str(raised.value)


def test_options_become_fields_on_any_scheduler(session, caplog):
    options = ["--mem=2G", "-t", "90", "--qos=high", "-p", "short", "--comment", "two words"]
    own = tools.read_options(options, "slurm")
    assert (own.min_phys_memory, own.time_limit.seconds, own.queue_name) == (2 << 20, 5400, "short")
    assert own.native_options == {"slurm": ["--qos=high", "--comment", "two words"]}
    elsewhere = tools.read_options(options[:6], "slurm", session)
    assert elsewhere == JobTemplate(min_phys_memory="2G", time_limit="90m")
    assert "--qos=high" in caplog.text and "short" in caplog.text
    with pytest.raises(drmaa2py.UnsupportedAttributeException, match="--switches"):
        tools.read_options("--switches=1", "slurm", session)
    with pytest.raises(InvalidArgumentException, match="--mem=lots"):
        tools.read_options("--mem=lots", "slurm")
    assert os.path.basename(tools.read_options("-l h_rt=60 -o /a/b", "sge", session).output_path) == "b"
