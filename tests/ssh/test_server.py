"""The test sshd is what the other tests take it for."""

import os
import subprocess

import pytest

from ..clusters import wait_until


def ssh(command, *options):
    return subprocess.run(["ssh", *options, "login", command], capture_output=True, text=True)


def test_the_remote_user_is_another_whose_files_are_closed(sshd):
    remote = sshd().remote
    assert ssh("echo; id -un; pwd").stdout.split()[-2:] == [remote.user, remote.home]
    with pytest.raises(PermissionError):
        os.listdir(remote.home)


def test_only_the_remote_login_shell_has_the_scheduler(sshd):
    sshd()
    assert "SLURM_CONF" not in os.environ
    plain, login = ssh("echo; printenv SLURM_CONF || command -v sbatch"), ssh("bash -lc sinfo")
    assert (plain.returncode, login.returncode) == (1, 0), login.stderr
    assert "4711" in plain.stdout and login.stdout.count("4711") == 2


def test_going_down_ends_a_persisting_master(private_sshd, tmp_path_factory):
    server, socket = private_sshd(), tmp_path_factory.mktemp("s") / "s"
    assert ssh("true", "-M", "-S", socket, "-oControlPersist=600").returncode == 0
    assert socket.exists()
    server.go_down()
    wait_until(lambda: not socket.exists(), "the master to end")
    assert "Connection refused" in ssh("true").stderr
    server.come_back()
    assert ssh("true").returncode == 0
