"""Jobs belong to the remote host: its login shell, its variables, its home and its files."""

import logging
import random
import secrets

import pytest

import drmaa2py as drmaa2
from drmaa2py.testing._lab import sh

from .support import CONTACT, output, reaches_slurm, remote_text, wrap

ODD = 'it\'s "$HOME" `a` !b \\ * é\nsecond line'


@pytest.mark.parametrize("shell", ["bash", "dash", "tcsh", "zsh", "fish"])
def test_each_login_shell_gives_its_scheduler_and_no_banner(private_sshd, connect, shell):
    server = private_sshd(shell=shell)
    job = connect().run_job(
        sh('printf "%s|" "$SHELL" "$SLURM_JOB_ID" "$1" "$OWN"', ODD, job_environment={"OWN": ODD})
    )
    assert output(job) == f"/usr/bin/{shell}|{job.job_id}|{ODD}|{ODD}|"
    assert job.read_error() == ""
    assert server.as_user('squeue -h -t all -o %u -j "$1"', job.job_id).split() == [
        server.remote.user.encode()
    ]


@pytest.mark.parametrize(
    "profile",
    [
        "cat > /dev/null",
        "read -r answer",
        "sleep 600 &",
        "set -eu; alias env=false; cd /",
        "exec /usr/bin/zsh",
    ],
)
def test_an_awkward_profile_does_no_harm(private_sshd, profile):
    private_sshd(profile=profile)
    assert reaches_slurm()


@pytest.mark.parametrize(
    ("shell", "profile"),
    [("tcsh", "cat > /dev/null"), ("fish", "cat > /dev/null"), ("tcsh", 'alias env "env | sort"')],
)
def test_an_awkward_profile_of_another_shell_does_no_harm(private_sshd, shell, profile):
    private_sshd(shell=shell, profile=profile)
    assert reaches_slurm()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"settings": {"ForceCommand": "${SSH_ORIGINAL_COMMAND:-bash -l}"}}, "Unterminated.*ForceCommand"),
        ({"profile": "exec sh -c 'echo not a terminal >&2; exit 1'"}, "not a terminal.*exec tmux"),
    ],
)
def test_what_keeps_a_shell_from_answering_is_named(private_sshd, options, words):
    private_sshd(**options)
    with pytest.raises(drmaa2.DrmCommunicationException, match=words):
        reaches_slurm()


def test_a_profile_that_throws_the_user_out_is_quoted(private_sshd):
    private_sshd(profile="echo 'Your account has expired.' >&2; exit 1")
    with pytest.raises(drmaa2.DrmCommunicationException, match="Your account has expired"):
        reaches_slurm()


def test_a_job_has_the_remote_environment_and_home_and_none_of_the_callers(
    private_sshd, connect, monkeypatch
):
    secret = secrets.token_hex()
    server = private_sshd(
        profile=f"export FAR={secret} BOTH=remote; umask 027; ulimit -Sn 777; echo >> ~/logins"
    )
    # Each command line that there is while the submission is under way.
    wrap(server, "sbatch", 'cat /proc/[0-9]*/cmdline >> ~/commands 2>/dev/null; real "$@"')
    monkeypatch.setenv("NEAR", "near")
    monkeypatch.setenv("BOTH", "near")
    session = connect()
    job = session.run_job(sh('echo "$FAR $BOTH ${NEAR-unset} $HOME $PWD $(id -un) $(umask) $(ulimit -n)"'))
    home = server.remote.home
    assert output(job) == f"{secret} remote unset {home} {home} {server.remote.user} 0027 777\n"
    assert job.get_info().output_path.startswith(f"{home}/.local/state/drmaa2py/jobs/")
    commands = server.as_user("cat commands")
    assert b"sbatch" in commands and secret.encode() not in commands
    assert remote_text(server, "logins") == "\n"


def test_large_and_binary_output_arrives_whole(sshd, connect):
    server, data = sshd(), random.Random(1).randbytes(3 << 20)
    name = server.as_user("name=$(mktemp -p .) && cat > $name && printf %s $name", input=data).decode()
    job = connect().run_job(sh('cat "$1"; cat "$1" >&2', name))
    text = data.decode(errors="replace")
    assert output(job) == text
    assert job.read_error() == text
    assert "".join(job.tail()) == text


def test_an_unwritable_job_folder_is_named(ssh_slurm, connect, monkeypatch):
    monkeypatch.setenv("DRMAA2PY_JOB_DIR", "/etc/passwd/jobs")
    with pytest.raises(drmaa2.OutOfResourceException, match="/etc/passwd/jobs"):
        connect().run_job(sh())


def test_destroying_a_session_removes_its_remote_files(private_sshd):
    server, search = private_sshd(), "find .local/state/drmaa2py/jobs ! -type d"
    output(drmaa2.create_job_session("test", CONTACT).run_job(sh("echo some")))
    assert server.as_user(search)
    drmaa2.destroy_session("test")
    assert server.as_user(search) == b""


@pytest.mark.parametrize(("scheduler", "command"), [("slurm", "sbatch"), ("sge", "qsub")])
def test_a_submission_is_one_request(sshd, connect, caplog, scheduler, command):
    sshd(scheduler)
    session = connect(f"{scheduler}+ssh://login")
    held = sh(submit_as_hold=True)
    session.run_job(held)
    with caplog.at_level(logging.DEBUG, "drmaa2py.ssh"):
        session.run_job(held)
        session.run_bulk_jobs(held, 1, 5, 1)
        session.run_jobs([held, held.replace(args=["-c", "exit 1"])])
    ours = [each for each in caplog.records if (each.name, each.threadName) == ("drmaa2py.ssh", "MainThread")]
    # Grid Engine's files of default options are read again every few seconds.
    requests = [each.getMessage() for each in ours if "sge_request" not in each.getMessage()]
    assert requests == [f"login: {command}"] * 3


def test_a_remote_host_without_bash_works(private_sshd, connect):
    server = private_sshd(shell="dash")
    server.admin(["rm", server.folder / "tools/bash"])
    jobs = (
        connect()
        .run_bulk_jobs(sh('printf "%s|" "$1" "$OWN"', ODD, job_environment={"OWN": ODD}), 1, 2, 1)
        .jobs
    )
    assert [output(job) for job in jobs] == [f"{ODD}|{ODD}|"] * 2


def test_an_account_with_no_shell_is_quoted(private_sshd):
    private_sshd(shell="nologin")
    with pytest.raises(drmaa2.DrmCommunicationException, match="This account is currently not available"):
        reaches_slurm()


def test_a_large_environment_with_odd_names_is_inherited(private_sshd, connect):
    many = 'for n in $(seq 1000); do export "V$n=$n:$PATH"; done'
    private_sshd(
        profile=f"{many}; export RAW=$'\\xff\\x01\\n'; module() {{ echo \"loaded $1\"; }}; export -f module"
    )
    job = connect().run_job(sh('env | grep -c "^V[0-9]"; printf %s "$RAW" | od -An -tx1', setup="module gcc"))
    assert output(job).split() == ["loaded", "gcc", "1000", "ff", "01", "0a"]
