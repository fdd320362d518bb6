"""Less usual configurations of ssh, callers and remote hosts."""

from pathlib import Path

import pexpect
import pytest

import drmaa2py as drmaa2
from drmaa2py._site.prompt import LoginRefused
from drmaa2py._site.ssh import dialogue
from drmaa2py._site.ssh.dialogue import converse
from drmaa2py._site.ssh.requests import content
from drmaa2py._site.ssh.shell import Field
from drmaa2py.testing._lab import sh

from ..clusters import wait_until
from .support import CONTACT, PATIENCE, output, python, reaches_slurm, run_python

PASSWORD = {"PasswordAuthentication": "yes", "AuthenticationMethods": "password"}
WITHOUT_BASH = 'PATH=$HOME/tools; eval "${SSH_ORIGINAL_COMMAND-exec /bin/sh -l}"'


def test_settings_meant_for_a_tunnel_do_no_harm(sshd, configure_ssh):
    configure_ssh(sshd(), "SessionType none\nStdinNull yes\nForkAfterAuthentication yes")
    assert reaches_slurm()


def test_a_quiet_ssh_still_says_why_it_failed(sshd, configure_ssh):
    configure_ssh(sshd(), "LogLevel QUIET\nPubkeyAuthentication no")
    with pytest.raises(drmaa2.DrmCommunicationException, match="Permission denied"):
        reaches_slurm()


def test_a_quiet_ssh_still_shows_that_a_connection_is_full(private_sshd, configure_ssh):
    configure_ssh(private_sshd(settings={"MaxSessions": 1}), "LogLevel QUIET")
    assert reaches_slurm()
    assert "batch" in run_python(f"print(drmaa2.open_monitoring_session({CONTACT!r}).get_all_queues())")


def test_at_pythons_prompt_opening_a_session_logs_in_again(private_sshd):
    """A background thread cannot ask there, and its failures must not keep the user from answering."""
    server = private_sshd(settings=PASSWORD)
    program = f"""
from concurrent.futures import ThreadPoolExecutor
sys.ps1 = ">>> "
drmaa2.create_job_session("test", {CONTACT!r})
monitor = drmaa2.open_monitoring_session({CONTACT!r})
input("connected")
while "next try" not in (said := str(ThreadPoolExecutor().submit(monitor.get_all_queues).exception())):
    pass
print(said)
drmaa2.open_job_session("test")
print("opened")
"""
    command, *args = python(program)
    with pexpect.spawn(command, args, timeout=PATIENCE, encoding="utf-8") as child:
        child.expect("password: ")
        child.sendline(server.password())
        child.expect("connected")
        server.drop_connections()
        child.sendline()
        child.expect("open the session again(?s:.*)password: ")
        child.sendline(server.password())
        child.expect("opened")
    assert server.logins() == 2


def test_a_remote_host_without_bash_runs_jobs_and_steps_that_stage_files(private_sshd, connect):
    server = private_sshd(shell="dash", settings={"ForceCommand": WITHOUT_BASH})
    server.as_user("mkdir tools && ln -s /usr/bin/env tools")
    session = connect()
    Path("in").write_text("text\n")

    def double(run, name):
        files = {"stage_in_files": {"in": f"{name}.in"}, "stage_out_files": {f"{name}.out": name}}
        output(run(sh('cat "$1.in" "$1.in" > "$1.out"', name, **files)))
        return Path(name).read_text()

    assert double(session.run_job, "job") == "text\n" * 2
    with session.allocate(drmaa2.JobTemplate(), PATIENCE) as allocation:
        assert double(allocation.run, "step") == "text\n" * 2
    assert b"/bin/sh -c while IFS=" in server.as_user('ps -ww -o args= -u "$(id -u)"'), "it found a bash"


@pytest.mark.parametrize(
    "said",
    [
        b"drmaa2py: line 60: /a/b: No such file or directory\n",
        b"drmaa2py: 60: cannot open /a/b: No such file\n",
        b"drmaa2py: eval: line 60: can't open /a/b: no such file\n",
    ],
    ids=["bash", "dash", "busybox"],
)
def test_each_shells_words_for_a_missing_file_are_known(said):
    assert content("/a/b", Field(said, 1)) is None


def test_a_login_that_nobody_confirms_gets_the_long_pause():
    with pytest.raises(LoginRefused, match="within 3 seconds"):
        converse(["/bin/sh", "-c", "printf 'Option: '; read answer; exec sleep 600"], lambda _: "push", 3)


def test_a_notice_that_asks_nothing_is_shown(caplog, tmp_path):
    """The words are those of OpenSSH for a security key. It is touched once they have been logged."""
    notice, touch = "Confirm user presence for key ED25519-SK", tmp_path / "touch"
    caplog.handler.addFilter(touched := lambda _: touch.touch() or True)
    try:
        converse(
            ["/bin/sh", "-c", f"echo {notice}; until [ -e {touch} ]; do sleep 0.1; done"], None, PATIENCE
        )
    finally:
        caplog.handler.removeFilter(touched)
    assert caplog.messages == [f"ssh is waiting, and said: {notice}"]


@pytest.mark.parametrize("shell", ["/bin/dash", "/bin/bash"])
def test_what_ssh_leaves_running_gets_no_hangup(monkeypatch, tmp_path, shell):
    """/bin/sh is one or the other."""
    (tmp_path / "sh").symlink_to(shell)
    monkeypatch.setattr(dialogue, "_LEADER", (str(tmp_path / "sh"), *dialogue._LEADER[1:]))
    left = f"(until [ -e {tmp_path}/go ]; do sleep 0.1; done; : > {tmp_path}/alive) &"
    converse(["/bin/sh", "-c", f"printf 'Code: '; read -r code </dev/tty; {left}"], lambda _: "1", PATIENCE)
    (tmp_path / "go").touch()
    wait_until((tmp_path / "alive").exists, "the process to go on")
