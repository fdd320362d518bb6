"""The user's own SSH configuration decides where a contact leads, and whom to trust."""

import subprocess

import pytest

import drmaa2py as drmaa2
from drmaa2py.testing._lab import sh

from ..clusters import wait_until
from ..v1.support import require_module
from .support import CONTACT, eventually, output, reaches_slurm, run_python


def refusal(contact=CONTACT):
    with pytest.raises(drmaa2.DrmCommunicationException) as raised:
        reaches_slurm(contact)
    return str(raised.value)


def test_a_user_and_port_in_the_contact_beat_the_configuration(sshd, configure_ssh):
    server = sshd()
    configure_ssh(server, "User somebody-else", without=["Port"])
    assert reaches_slurm(f"slurm+ssh://{server.remote.user}@127.0.0.1:{server.remote.port}")


def test_a_jump_host_is_used(private_sshd, configure_ssh):
    server = private_sshd()
    configure_ssh(server, f"Host inner\n  User {server.remote.user}\n  ProxyJump login")
    assert reaches_slurm("slurm+ssh://inner")
    assert server.logins() == 2


@pytest.mark.parametrize("jump", ["ProxyJump login", "ProxyCommand ssh -W %h:%p login"])
def test_a_jump_host_that_shares_its_connection_is_used(private_sshd, configure_ssh, tmp_path_factory, jump):
    server, folder = private_sshd(), tmp_path_factory.mktemp("c")
    sharing = f"Host *\n  ControlMaster auto\n  ControlPersist 600\n  ControlPath {folder}/%n"
    configure_ssh(server, f"Host inner\n  User {server.remote.user}\n  {jump}\n{sharing}")
    assert reaches_slurm("slurm+ssh://inner")
    assert server.logins() == 2
    subprocess.run(["ssh", "-O", "exit", "inner"], check=True)  # The jump host's connection stays.
    assert run_python("print(drmaa2.open_monitoring_session('slurm+ssh://inner').drms_name)")
    assert server.logins() == 3


@pytest.mark.parametrize(
    ("master", "name"), [("no", "long" * 25), ("no", "missing/s"), ("auto", "missing/s"), ("auto", "100%%")]
)
def test_an_odd_control_path_does_no_harm(sshd, configure_ssh, tmp_path_factory, master, name):
    folder = tmp_path_factory.mktemp("c")
    configure_ssh(sshd(), f"ControlMaster {master}\nControlPath {folder}/{name}")
    assert reaches_slurm()
    assert [path.name for path in folder.iterdir()] == ["100%"] * (name == "100%%")


def test_the_agent_is_used(sshd, configure_ssh, monkeypatch, tmp_path_factory):
    server, socket = sshd(), tmp_path_factory.mktemp("a") / "s"
    monkeypatch.setenv("SSH_AUTH_SOCK", str(socket))
    configure_ssh(server, "IdentityFile none", without=["IdentityFile", "IdentitiesOnly"])
    with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.DEVNULL) as agent:
        try:
            wait_until(socket.exists, "the agent")
            assert "Permission denied (publickey)" in refusal()
            subprocess.run(["ssh-add", "-q", server.folder / "identity"], check=True)
            assert eventually(reaches_slurm)
        finally:
            agent.terminate()


def test_the_users_own_shared_connection_is_used(private_sshd, configure_ssh, tmp_path_factory):
    server = private_sshd()
    configure_ssh(
        server, f"ControlMaster auto\nControlPersist 600\nControlPath {tmp_path_factory.mktemp('c')}/s"
    )
    subprocess.run(["ssh", "-q", "login", "true"], stdout=subprocess.DEVNULL, check=True)
    assert reaches_slurm()
    assert server.logins() == 1


def test_settings_meant_for_interactive_use_do_no_harm(sshd, configure_ssh):
    configure_ssh(sshd(), "RequestTTY force\nRemoteCommand exec bash -l\nVisualHostKey yes\nLogLevel DEBUG1")
    assert reaches_slurm()


@pytest.mark.parametrize(
    ("key", "words"), [(None, "No ED25519 host key is known"), ("identity.pub", "has changed")]
)
def test_an_unknown_or_changed_host_key_is_refused(sshd, configure_ssh, tmp_path, key, words):
    server, known = sshd(), tmp_path / "known_hosts"
    text = f"[127.0.0.1]:{server.remote.port} {(server.folder / key).read_text()}" if key else ""
    known.write_text(text)
    configure_ssh(server, f"UserKnownHostsFile {known}")
    said = refusal()
    assert words in said and "Host key verification failed" in said
    assert known.read_text() == text


@pytest.mark.parametrize("answer", ["yes", "no", None])
def test_the_user_decides_on_a_new_host_key(sshd, configure_ssh, answer_with, tmp_path, answer):
    server, known, prompts = sshd(), tmp_path / "known_hosts", []
    configure_ssh(server, f"UserKnownHostsFile {known}\nStrictHostKeyChecking ask")
    answer_with(lambda prompt: prompts.append(prompt) or answer)
    assert reaches_slurm() if answer == "yes" else refusal()
    listing = subprocess.check_output(["ssh-keygen", "-lf", server.folder / "host_key.pub"], text=True)
    (prompt,) = prompts
    assert listing.split()[1] in prompt
    assert known.exists() == (answer == "yes")


@pytest.mark.parametrize(
    "address",
    [
        *("-oProxyCommand=touch${IFS}ran", "-oProxyCommand=touch%20ran", "%2Dv", "me@-v", "-v@login"),
        *("login;touch ran", "$(touch ran)", "me`touch ran`@login", "login\n", "", "login:0", "login:port"),
        *("me:hunter2@login", "me:hunter2?x@login", "me:x?hunter2@login"),
    ],
)
def test_a_bad_address_is_refused_before_ssh_runs(tmp_path, monkeypatch, address):
    (tmp_path / "ssh").write_text(f"#!/bin/sh\n: > {tmp_path}/ran\n")
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(drmaa2.InvalidArgumentException, match="contact") as raised:
        drmaa2.create_job_session("test", f"slurm+ssh://{address}")
    assert not (tmp_path / "ran").exists()
    assert "hunter2" not in str(raised.value)
    assert drmaa2.get_job_session_names() == []


def test_the_local_backend_cannot_be_remote(sshd):
    sshd()
    with pytest.raises(drmaa2.InvalidArgumentException, match="local"):
        drmaa2.create_job_session("test", "local+ssh://login")


def test_a_missing_ssh_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "cannot run ssh" in refusal()


def test_a_scheduler_that_the_remote_host_lacks_is_named(sshd):
    sshd()
    said = refusal("lsf+ssh://login")
    assert "cannot run" in said and "on login" in said
    assert f"non-interactive login shell, which is {sshd().remote.home}/bin:" in said


def test_a_configured_contact_has_its_own_ssh_and_remote_folders(sshd, connect, monkeypatch, tmp_path):
    server, folder = sshd(), f"configured-{tmp_path.parent.name}"
    server.as_user('mkdir -p "$1/work"', folder)
    (tmp_path / "config.toml").write_text(f"""
        [contacts.cluster]
        url = "{CONTACT}"
        job_dir = "~/{folder}/jobs"
        commands.ssh = ["/usr/bin/ssh", "-F", "{server.folder}/ssh_config"]
    """)
    monkeypatch.setenv("DRMAA2PY_CONFIG", str(tmp_path / "config.toml"))
    monkeypatch.setenv("PATH", str(tmp_path))
    job = connect(f"cluster?directory={server.remote.home}/{folder}/work").run_job(sh("pwd"))
    assert output(job) == f"{server.remote.home}/{folder}/work\n"
    assert job.get_info().output_path.startswith(f"{server.remote.home}/{folder}/jobs/")


@pytest.mark.parametrize(
    ("needs", "module", "name"),
    [
        ("cloudpickle", "futures", "JobExecutor"),
        ("distributed", "integrations.dask", "Drmaa2Cluster"),
        ("parsl", "integrations.parsl", "Drmaa2Provider"),
    ],
)
def test_what_needs_the_callers_python_refuses_the_contact(ssh_slurm, needs, module, name):
    require_module(needs)
    program = f"""
from drmaa2py.{module} import {name}
try:
    {name}(contact=sys.argv[1])
except drmaa2.UnsupportedOperationException as error:
    print(error)
"""
    assert f"which {ssh_slurm} lacks" in run_python(program, ssh_slurm)
    assert drmaa2.get_job_session_names() == []
