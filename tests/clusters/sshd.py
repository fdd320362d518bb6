"""A private sshd on loopback: a login host, with a user of its own whose files the tests cannot read."""

import contextlib
import itertools
import os
import pwd
import secrets
import shlex
import shutil
import signal
import subprocess
from pathlib import Path
from typing import ClassVar

from .base import SYSTEM_PATH, Cluster, ClusterError, MissingPackages, is_listening
from .launchers import MPIRUN, confine, is_mpich
from .processes import descendants, processes_with
from .user import ensure_test_user, ensure_user, hand_over, user_database_lock

ALIAS = "login"
# The PATH of a session with no login shell. /usr/bin would not do, since Debian puts the schedulers there.
TOOLS = ("bash", "cat", "env", "head", "id", "printenv", "sh")
# Numbers, an open last line and both streams: what would spoil the parsing of a job id.
BANNER = "echo 'Submitted batch job 4711'; echo '97% of 2048 GB used' >&2; printf 31337"


def in_front_of(cluster):
    """The options of an `Sshd` whose login shell can use `cluster`."""
    return {"far_variables": cluster.variables, "far_folders": cluster.program_folders}


def wrap_ssh(folder, config):
    """Put an `ssh` in `folder` that reads this configuration, and no other."""
    script = folder / "ssh"
    script.write_text(f'#!/bin/sh\nexec {shutil.which("ssh", path=SYSTEM_PATH)} -F {config} "$@"\n')
    script.chmod(0o755)


class Sshd(Cluster):
    """The one daemon is sshd. Clients get an `ssh` that knows it as the host `login`.

    Only a login shell has the scheduler's commands, `far_variables` and `far_folders` (on its PATH, after
    ~/bin), and it also runs the text `profile`. `settings` adds to or replaces the keys of sshd_config.
    """

    contact = "ssh"
    job_supervisor = "sshd"
    packages: ClassVar = {"openssh-server": "sshd", "openssh-client": "ssh"}

    def __init__(self, far_variables=None, far_folders=(), profile="", shell="bash", settings=None):
        super().__init__()
        self.packages = {**self.packages, shell: shell}
        self._far_variables, self._far_folders = far_variables or {}, far_folders
        self._profile, self._shell, self._settings = profile, shell, settings or {}
        self._user = self._port = self._password = None

    def describe(self):
        return {"user": self._user.pw_name, "home": self._user.pw_dir, "port": self._port}

    def as_user(self, script, *args, input=b"", check=True):
        """Run shell text as the remote user in their home, with the scheduler at hand. Return its output."""
        path = os.pathsep.join([*self._far_folders, SYSTEM_PATH])
        done = subprocess.run(
            ["/bin/sh", "-c", script, "sh", *map(str, args)],
            input=input,
            capture_output=True,
            cwd=self._user.pw_dir,
            env={"PATH": path, "HOME": self._user.pw_dir, **self._far_variables},
            user=self._user.pw_uid,
            group=self._user.pw_gid,
            extra_groups=[],
            timeout=60,
        )
        if check and done.returncode:
            raise ClusterError(f"{script} exited {done.returncode}: {done.stderr.decode(errors='replace')}")
        return done.stdout

    def confine_mpirun(self):
        """Keep the remote user's MPICH on loopback, as `prepare_run` does for the tests' own."""
        folder = Path(self._user.pw_dir, "bin")
        if is_mpich() and not (folder / "mpirun").exists():
            confine("mpirun", folder, **MPIRUN)

    def password(self):
        """The remote user's password. They have one only from the first call until the server's end."""
        if self._password is None:
            self._password = secrets.token_urlsafe()
            self._change_user(["chpasswd", "-c", "SHA256"], f"{self._user.pw_name}:{self._password}\n")
        return self._password

    def logins(self):
        """How many connections have been let in."""
        return (self.folder / "sshd.log").read_text(errors="replace").count("Accepted ")

    def drop_connections(self):
        """Cut every connection. What runs on the remote host sees only its pipes close."""
        self._signal_connections(signal.SIGKILL)

    def freeze_connections(self):
        """Make every open connection silent, as when a cable is pulled."""
        self._signal_connections(signal.SIGSTOP)

    def go_down(self):
        """Cut every connection and refuse new ones, until `come_back`."""
        if self.daemons["sshd"].running:
            self.freeze("sshd")
            self.drop_connections()
            self.stop_daemon("sshd", crash=True)

    def come_back(self):
        self.start_daemon("sshd")

    def grant_reservations(self, user, granted):
        raise ClusterError("sshd has no reservations: ask the scheduler behind it")

    def _signal_connections(self, number):
        for pid in descendants(self.daemons["sshd"].process.pid, named="sshd"):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def _check_packages(self):
        if os.getuid() != 0:
            raise MissingPackages("only a run started by root can have sshd log in a second user")
        super()._check_packages()

    def _build_loopback_library(self):
        """sshd can be told where to listen."""

    def _boot(self):
        self._port = self.claims.port()
        self._take_user()
        self._write_profiles()
        self._configure_client()
        self._configure_server()
        Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)  # Its empty jail, which only its service makes.
        argv = [shutil.which("sshd", path=SYSTEM_PATH), "-D", "-e", "-f", self.folder / "sshd_config"]
        self._launch("sshd", argv, lambda: is_listening(self._port))

    def _take_user(self):
        """Each running server has a user to itself, so the shell, home and password are its to set."""
        for number in itertools.count(1):
            with contextlib.suppress(OSError):
                self.claims.number("user", [number])
                break
        self._user = ensure_user(f"drmaa2far{number}")
        shell = shutil.which(self._shell, path=SYSTEM_PATH)
        # The password * matches none, and unlike a locked one lets a key in.
        self._change_user(["usermod", "--shell", shell, "--password", "*", self._user.pw_name])
        self._user = pwd.getpwnam(self._user.pw_name)
        shutil.rmtree(self._user.pw_dir, ignore_errors=True)
        os.makedirs(f"{self._user.pw_dir}/bin", exist_ok=True)
        os.chmod(self._user.pw_dir, 0o700)

    def _change_user(self, argv, input=None):
        with user_database_lock():
            self.admin(argv, input=input)

    def _write_profiles(self):
        home = Path(self._user.pw_dir)
        path = os.pathsep.join([str(home / "bin"), *self._far_folders, SYSTEM_PATH])
        variables = [
            (name, shlex.quote(value)) for name, value in {**self._far_variables, "PATH": path}.items()
        ]
        banner = f"/bin/sh -c {shlex.quote(BANNER)}\n"

        def profile(line):
            return banner + "".join(line.format(*each) + "\n" for each in variables) + self._profile + "\n"

        files = {
            ".profile": profile("export {}={}"),
            ".zprofile": profile("export {}={}"),
            ".login": profile("setenv {} {}"),
            ".config/fish/config.fish": f"{banner}if status is-login\n{profile('set -gx {} {}')}end\n",
            **dict.fromkeys((".bashrc", ".zshenv", ".cshrc"), banner),
        }
        for name, text in files.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(text)
        hand_over(home, self._user)

    def _make_key(self, name):
        self.admin(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", name, "-f", name])
        return self.folder / name

    def _configure_client(self):
        identity = self._make_key("identity")
        hand_over(identity, ensure_test_user())
        host_key = self._make_key("host_key").with_suffix(".pub").read_text()
        known_hosts = self._write("known_hosts", f"[127.0.0.1]:{self._port} {host_key}")
        config = self._write(
            "ssh_config",
            f"Host {ALIAS}\n  Port {self._port}\n  User {self._user.pw_name}\n"
            # Whatever name a test tries, it stays on this machine.
            f"Host *\n  HostName 127.0.0.1\n  Port {self._port}\n  IdentityFile {identity}\n"
            f"  IdentitiesOnly yes\n  UserKnownHostsFile {known_hosts}\n  GlobalKnownHostsFile /dev/null\n"
            "  StrictHostKeyChecking yes\n  UpdateHostKeys no\n  KexAlgorithms curve25519-sha256\n",
        )
        self.program_folders = (str(self._make_folder("client")),)
        wrap_ssh(self.folder / "client", config)

    def _configure_server(self):
        tools = self._make_folder("tools")
        for name in TOOLS:
            (tools / name).symlink_to(shutil.which(name, path=SYSTEM_PATH))
        settings = {
            "ListenAddress": f"127.0.0.1:{self._port}",
            "HostKey": self.folder / "host_key",
            "PidFile": "none",
            "AllowUsers": self._user.pw_name,
            "AuthorizedKeysFile": self.folder / "identity.pub",
            "StrictModes": "no",  # The folder is below /tmp.
            "PasswordAuthentication": "no",
            "KbdInteractiveAuthentication": "no",
            "PermitOpen": f"127.0.0.1:{self._port}",
            "MaxStartups": 100,
            "Banner": self._write("banner", "Authorised use only. Help: extension 5550.\n"),
            "SetEnv": f"PATH={tools} DRMAA2TEST_SSHD={self.folder}",
            **self._settings,
        }
        self._write("sshd_config", "".join(f"{key} {value}\n" for key, value in settings.items()))

    def _cancel_jobs(self):
        self.go_down()

    def _job_processes(self):
        """Nothing to wait for: `_tear_down` ends what is left."""
        return []

    def _tear_down(self):
        if "sshd" in self.daemons:
            self.go_down()
        for pid in processes_with(f"DRMAA2TEST_SSHD={self.folder}"):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        if self._password is not None:
            self._change_user(["usermod", "--password", "*", self._user.pw_name])
        super()._tear_down()
