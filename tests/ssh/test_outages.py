"""A dropped connection is an outage like any other: nothing is lost, and nothing runs twice."""

import contextlib
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import drmaa2py as drmaa2
from drmaa2py.testing._lab import outcome, sh

from ..clusters import wait_until
from .support import (
    CONTACT,
    PATIENCE,
    UNTIL_GO,
    await_text,
    eventually,
    output,
    python,
    reaches_slurm,
    remote_text,
    run_python,
    wrap,
)

COUNTED = sh("echo ran >> runs")


def has_ended(server, pid):
    return server.as_user('ps -o stat= -p "$1"', pid, check=False)[:1] in (b"", b"Z")


def test_an_idle_connection_that_was_dropped_costs_no_error(private_sshd, connect):
    server, session = private_sshd(), connect()
    assert reaches_slurm()
    server.drop_connections()
    assert eventually(reaches_slurm)
    assert output(session.run_job(COUNTED)) == ""
    assert (remote_text(server, "runs"), server.logins()) == ("ran\n", 2)


def test_jobs_that_end_during_an_outage_keep_their_outcomes(private_sshd, connect, monkeypatch, caplog):
    monkeypatch.setenv("DRMAA2PY_GRACE_PERIOD", "0")
    server, session = private_sshd(), connect()
    jobs = [session.run_job(sh(f"{UNTIL_GO}; echo {n}; echo >> ended; exit {n}")) for n in (0, 3)]
    futures = [job.as_future() for job in jobs]
    server.go_down()
    server.as_user(": > go")
    wait_until(lambda: remote_text(server, "ended") == "\n\n", "the jobs to end")
    wait_until(lambda: "cannot follow jobs" in caplog.text, "a warning of the outage")
    with pytest.raises(drmaa2.DrmCommunicationException):
        jobs[0].get_state()
    assert not any(future.done() for future in futures)
    server.come_back()
    infos = [future.result(PATIENCE) for future in futures]
    assert [(outcome(info), info.exit_status) for info in infos] == [("DONE", 0), ("FAILED EXITED", 3)]
    assert [job.read_output() for job in jobs] == ["0\n", "3\n"]
    assert len(session.get_jobs()) == 2


def test_a_submission_during_an_outage_fails_and_never_runs(private_sshd, connect):
    server, session = private_sshd(), connect()
    output(session.run_job(sh()))
    server.go_down()
    with pytest.raises(drmaa2.DrmCommunicationException):
        session.run_job(COUNTED, key="k")
    server.come_back()
    output(eventually(lambda: session.run_job(COUNTED, key="k")))
    assert remote_text(server, "runs") == "ran\n"


def test_tail_goes_on_across_an_outage(private_sshd, connect):
    server = private_sshd()
    lines = connect().run_job(sh(f"echo one; printf tw; {UNTIL_GO}; echo o; echo three; echo > ended")).tail()
    assert next(lines) == "one\n"
    server.go_down()
    with ThreadPoolExecutor() as threads:
        rest = threads.submit(list, lines)
        server.as_user(": > go")
        await_text(server, "ended")
        server.come_back()
        assert rest.result(PATIENCE) == ["two\n", "three\n"]


def test_a_session_reopens_during_an_outage(private_sshd, connect):
    server, session = private_sshd(), connect()
    ended, waiting = session.run_job(sh("exit 3")), session.run_job(sh("echo late", submit_as_hold=True))
    ended.wait_terminated(PATIENCE)
    session.close()
    server.go_down()
    program = """
import logging; logging.disable()  # It warns of the outage.
with drmaa2.open_job_session("test") as session:
    ended, waiting = map(session.get_job, sys.argv[1:])
    print(ended.get_info().exit_status)
    try:
        waiting.get_state()
    except drmaa2.DrmCommunicationException as error:
        print(error)
"""
    status, error = run_python(program, ended.job_id, waiting.job_id).splitlines()
    assert status == "3" and "Connection refused" in error
    server.come_back()
    with drmaa2.open_job_session("test") as reopened:
        job = reopened.get_job(waiting.job_id)
        eventually(job.release)
        assert output(job) == "late\n"


@pytest.mark.parametrize(
    "stall",
    [
        pytest.param('echo > ~/stalled; sleep 600; real "$@"', id="before the scheduler has it"),
        pytest.param('real "$@" > /dev/null; echo > ~/stalled; sleep 600', id="after the scheduler has it"),
    ],
)
def test_a_drop_in_the_middle_of_a_submission_gives_one_job(private_sshd, connect, monkeypatch, stall):
    monkeypatch.setenv("DRMAA2PY_GRACE_PERIOD", "2")
    server, session = private_sshd(), connect()
    output(earlier := session.run_job(sh()))
    wrap(server, "sbatch", f'if [ -e ~/stalled ]; then real "$@"; else {stall}; fi')
    with ThreadPoolExecutor() as threads:
        first = threads.submit(session.run_job, COUNTED, key="k")
        await_text(server, "stalled")
        server.drop_connections()
        with contextlib.suppress(drmaa2.DrmCommunicationException):
            first.result(PATIENCE)
    job = eventually(lambda: session.run_job(COUNTED, key="k"))
    output(job)
    assert first.exception() or first.result().job_id == job.job_id
    later = 'squeue -h -o %A -u "$(id -un)" | awk "\\$1 > $1"'
    wait_until(lambda: not server.as_user(later, earlier.job_id), "any duplicate to end")
    assert remote_text(server, "runs") == "ran\n"
    assert len(session.get_jobs()) == 2


def test_a_hung_command_is_killed_at_the_timeout(private_sshd, monkeypatch):
    server = private_sshd()
    assert reaches_slurm()  # Logging in may take longer.
    for command in ("scontrol", "sinfo"):
        wrap(server, command, "sleep 600 & echo $$ $! >> ~/hung; wait")
    monkeypatch.setenv("DRMAA2PY_COMMAND_TIMEOUT", "3")
    with pytest.raises(drmaa2.DrmCommunicationException, match="within 3 seconds"):
        reaches_slurm()
    pids = await_text(server, "hung").split()
    wait_until(lambda: all(has_ended(server, pid) for pid in pids), "the command and its child to end")
    server.as_user("rm bin/*")
    assert eventually(reaches_slurm)
    assert server.logins() == 1


def test_a_connection_that_falls_silent_is_replaced(private_sshd, configure_ssh):
    server = private_sshd()
    configure_ssh(server, "ServerAliveInterval 1\nServerAliveCountMax 2")
    assert reaches_slurm()
    server.freeze_connections()
    assert eventually(reaches_slurm)
    assert server.logins() >= 2


def test_a_new_process_replaces_a_connection_that_has_frozen(private_sshd, configure_ssh):
    server = private_sshd()
    configure_ssh(server, "ServerAliveInterval 3\nServerAliveCountMax 2")
    program = f"print(drmaa2.open_monitoring_session({CONTACT!r}).get_all_queues())"
    run_python(program)
    server.freeze_connections()
    assert reaches_slurm()
    assert server.logins() == 2


@pytest.mark.parametrize("in_use", [False, True])
def test_the_users_frozen_connection_is_left_for_one_of_our_own(
    private_sshd, configure_ssh, tmp_path_factory, monkeypatch, caplog, in_use
):
    server = private_sshd(profile="sleep 1")
    configure_ssh(
        server, f"ControlMaster auto\nControlPersist 600\nControlPath {tmp_path_factory.mktemp('c')}/s"
    )
    subprocess.run(["ssh", "-q", "login", "true"], stdout=subprocess.DEVNULL, check=True)
    monkeypatch.setattr("drmaa2py._site.ssh.shell._SILENCE_SECONDS", 0.5)
    if in_use:  # A slow profile is no frozen connection.
        assert (reaches_slurm(), server.logins()) == (True, 1)
    monkeypatch.setattr("drmaa2py._site.ssh.master._PROBE_SECONDS", 1)
    monkeypatch.setenv("DRMAA2PY_COMMAND_TIMEOUT", str(PATIENCE * 2))
    server.freeze_connections()
    assert eventually(reaches_slurm) if in_use else reaches_slurm()
    assert (server.logins(), caplog.text.count("`ssh -O exit login`")) == (2, 1)


@pytest.mark.slow
def test_a_step_ends_once_its_login_machine_has_crashed_and_not_before(private_sshd, connect, monkeypatch):
    """The command's file names another machine, whose signs of life come from this one."""
    server, host = private_sshd(), connect()._scheduler.host
    monkeypatch.setattr("drmaa2py._site.ssh.process._SILENT_SECONDS", 1)
    process = host.start(["sleep", "600"], environment={}, output=f"{server.remote.home}/notes")
    wait_until(lambda: remote_text(server, "notes.pid").endswith("\n\n"), "a sign of life", PATIENCE)
    assert process.poll() is None
    pid = remote_text(server, "notes.pid").split()[0]
    server.as_user('kill -s KILL -- "-$1"; echo "$1 elsewhere" > notes.pid', pid)
    assert process.poll() is None
    assert wait_until(process.poll, "the silence to count") == -9


def test_a_step_goes_on_across_a_drop(private_sshd, connect):
    server = private_sshd()
    with connect().allocate(drmaa2.JobTemplate(), PATIENCE) as allocation:
        step = allocation.run(sh(f"echo ran >> runs; {UNTIL_GO}; echo done; exit 3"))
        await_text(server, "runs")
        server.drop_connections()
        server.as_user(": > go")
        info = step.wait_terminated(PATIENCE)
        assert (outcome(info), info.exit_status, step.read_output()) == ("FAILED EXITED", 3, "done\n")
    assert remote_text(server, "runs") == "ran\n"


def test_results_that_were_cut_off_are_fetched_again(private_sshd, connect):
    server, session = private_sshd(), connect()
    script = f"head -c 9000000 /dev/urandom > out; cksum < out > sum; {UNTIL_GO}"
    job = session.run_job(sh(script, stage_out_files={"out": "back/out"}))
    checksum = await_text(server, "sum")
    host, cuts = session._scheduler.host, []

    def read_from(path, offset, limit):
        if offset and not cuts:
            cuts.append(os.listdir("back"))
            server.go_down()
            try:
                return type(host).read_from(host, path, offset, limit)
            finally:
                server.come_back()
        return type(host).read_from(host, path, offset, limit)

    host.read_from = read_from
    server.as_user(": > go")
    output(job)
    assert cuts and "out" not in cuts[0]
    assert os.listdir("back") == ["out"]
    assert subprocess.check_output("cksum < back/out", shell=True, text=True) == checksum


def test_ctrl_c_ends_the_remote_command_and_spares_the_connection(private_sshd):
    server = private_sshd()
    wrap(server, "sbatch", 'if [ -e ~/hung ]; then real "$@"; else echo $$ > ~/hung; sleep 600; fi')
    program = f"""
session, template = drmaa2.create_job_session("test", {CONTACT!r}), drmaa2.JobTemplate(remote_command="true")
try:
    session.run_job(template)
except KeyboardInterrupt:
    print(session.run_job(template).wait_terminated().job_state.name)
"""
    with subprocess.Popen(
        python(program), stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as caller:
        pid = await_text(server, "hung").strip()
        os.killpg(caller.pid, signal.SIGINT)
        assert caller.communicate(timeout=PATIENCE)[0] == "DONE\n"
    wait_until(lambda: has_ended(server, pid), "the remote command to end")
    assert server.logins() == 1
