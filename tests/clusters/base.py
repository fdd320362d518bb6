"""What all test clusters share: a folder, foreground daemons, and an administrator."""

import abc
import contextlib
import dataclasses
import os
import pwd
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

from .claims import Claims
from .processes import job_processes

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
# Not TMPDIR: every user must be able to reach the folder, and a socket's path must be short.
SHARED_TEMP = "/tmp"


class ClusterError(Exception):
    """A cluster did not do what it was told."""


class MissingPackages(ClusterError):
    """The scheduler is not installed."""


class NotSetUp(ClusterError):
    """A scheduler that CI does without is not there. Its tests are skipped everywhere."""


def wait_until(condition, what, timeout=90):
    """Return the first true result of `condition()`."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise ClusterError(f"waited {timeout} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return result


@dataclasses.dataclass
class Daemon:
    argv: list
    is_ready: Callable[[], object]
    process: subprocess.Popen | None = None

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None


class Cluster(abc.ABC):
    """A scheduler that lives in one temporary folder. The user who starts it is its administrator."""

    contact: str
    #: The Debian packages that it needs, each with a program that shows it to be installed.
    packages: ClassVar[dict[str, str]]
    #: The name of the process that stands over each running job.
    job_supervisor: str
    #: Folders that clients put first on their PATH.
    program_folders: tuple[str, ...] = ()

    def __init__(self):
        self.administrator = pwd.getpwuid(os.getuid()).pw_name
        self.folder = None
        self.variables = {}
        #: What a test may need to know of how it came up, such as "cgroups".
        self.traits = {}
        self.daemon_variables = {}
        self.daemons = {}
        self.claims = Claims()

    @abc.abstractmethod
    def _boot(self):
        """Write the configuration and launch the daemons; return once a job could run."""

    @abc.abstractmethod
    def _cancel_jobs(self):
        """Ask the scheduler to end every job."""

    @abc.abstractmethod
    def grant_reservations(self, user, granted):
        """Give `user` the right to make reservations, or take it away."""

    def enrol(self, user):  # noqa: B027
        """Let a user who is new to this machine use the cluster. Most need nothing for that."""

    def start(self):
        self._check_packages()
        self.folder = Path(tempfile.mkdtemp(prefix=f"drmaa2test-{self.contact}-", dir=SHARED_TEMP)).resolve()
        try:
            self.folder.chmod(0o755)
            self._build_loopback_library()
            self._boot()
        except BaseException as error:
            logs = self.logs()
            self._tear_down()
            if isinstance(error, Exception):
                raise ClusterError(f"{self.contact} did not start: {error}\n{logs}") from error
            raise

    def stop(self):
        """End every job and daemon, even stopped or frozen ones, and remove the folder."""
        if self.folder is None:
            return
        try:
            for name in self.daemons:
                self.thaw(name)
            if all(daemon.running for daemon in self.daemons.values()):
                with contextlib.suppress(ClusterError):
                    self._cancel_jobs()
                    wait_until(lambda: not self._job_processes(), "the jobs to end", timeout=5)
        finally:
            self._tear_down()

    @property
    def environment(self):
        """The variables that point a client at this cluster."""
        return client_environment(self.variables, self.program_folders)

    def admin(self, argv, *, check=True, input=None, timeout=60):
        """Run a command as the administrator, and return its `CompletedProcess`, with text output."""
        argv = [str(word) for word in argv]
        try:
            result = subprocess.run(
                argv,
                input=input or "",
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                cwd=self.folder,
                env=self._admin_environment(),
                umask=0o022,
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            raise ClusterError(f"{shlex.join(argv)} gave no answer in {timeout} s") from None
        if check and result.returncode:
            raise ClusterError(
                f"{shlex.join(argv)} exited {result.returncode}: {result.stdout}{result.stderr}"
            )
        return result

    def start_daemon(self, name):
        """Start a daemon unless it runs, and wait until it serves."""
        self._spawn(name)
        self._await(name)

    def stop_daemon(self, name, *, crash=False):
        """Stop a daemon in good order (qmaster takes 10 s), or with `crash` at once. Running jobs go on."""
        daemon = self.daemons[name]
        if daemon.running:
            daemon.process.send_signal(signal.SIGKILL if crash else signal.SIGTERM)
            self.thaw(name)
            try:
                daemon.process.wait(30)
            except subprocess.TimeoutExpired:
                daemon.process.kill()
                daemon.process.wait()

    def freeze(self, name):
        """Make a daemon accept connections and never answer."""
        process = self.daemons[name].process
        process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def thaw(self, name):
        self.daemons[name].process.send_signal(signal.SIGCONT)

    def pids(self):
        """The process id of each running daemon, by name."""
        return {name: daemon.process.pid for name, daemon in self.daemons.items() if daemon.running}

    def logs(self, lines=15):
        """The end of each daemon's log."""
        return "\n".join(
            "\n".join([f"--- {log.name}", *log.read_text(errors="replace").splitlines()[-lines:]])
            for log in sorted([*self.folder.glob("*.log"), *self.folder.glob("log/*Log")])
        )

    def _check_packages(self):
        needed = {**self.packages, "gcc": "gcc"}
        missing = [name for name, program in needed.items() if not shutil.which(program, path=SYSTEM_PATH)]
        if missing:
            raise MissingPackages(
                f"the {self.contact} test cluster needs: apt-get install {' '.join(missing)}"
            )

    def _build_loopback_library(self):
        library = self.folder / "loopback.so"
        self.admin(["gcc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("loopback.c")])
        self.daemon_variables["LD_PRELOAD"] = str(library)

    def _admin_environment(self):
        return {
            "PATH": os.pathsep.join([*self.program_folders, SYSTEM_PATH]),
            "HOME": str(self.folder),
            "USER": self.administrator,
            "LOGNAME": self.administrator,
            **self.variables,
        }

    def _write(self, name, text, mode=0o644):
        path = self.folder / name
        path.write_text(text)
        path.chmod(mode)
        return path

    def _make_folder(self, name):
        path = self.folder / name
        path.mkdir()
        path.chmod(0o755)
        return path

    def _succeeds(self, argv):
        return self.admin(argv, check=False).returncode == 0

    def _launch(self, name, argv, is_ready, *, wait=True):
        self.daemons[name] = Daemon([str(word) for word in argv], is_ready)
        self._spawn(name)
        if wait:
            self._await(name)

    def _spawn(self, name):
        daemon = self.daemons[name]
        if daemon.running:
            return
        with open(self.folder / f"{name}.log", "ab") as log:
            daemon.process = subprocess.Popen(
                daemon.argv,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env={**self._admin_environment(), **self.daemon_variables},
                umask=0o022,
                start_new_session=True,
            )

    def _await(self, name):
        daemon = self.daemons[name]
        wait_until(lambda: not daemon.running or daemon.is_ready(), f"{name} to be ready")
        if not daemon.running:
            raise ClusterError(f"{name} exited with status {daemon.process.returncode}")

    def _job_processes(self):
        return job_processes(self.job_supervisor, self.folder)

    def _tear_down(self):
        # The state is about to be deleted, so no daemon needs the time to save it.
        for daemon in reversed(self.daemons.values()):
            if daemon.running:
                daemon.process.kill()
                daemon.process.wait()
        for pid in self._job_processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        shutil.rmtree(self.folder, ignore_errors=True)
        self.claims.release()
        self.daemons.clear()
        self.folder = None


def client_environment(variables, program_folders):
    """A cluster's variables, with its programs ahead of this process's PATH."""
    if not program_folders:
        return dict(variables)
    return {**variables, "PATH": os.pathsep.join([*program_folders, os.environ.get("PATH", os.defpath)])}


def is_listening(port, pid="self"):
    """Whether a socket listens on this port of that process's host. Connecting would put errors in a daemon's log."""
    rows = (line.split() for line in Path(f"/proc/{pid}/net/tcp").read_text().splitlines())
    return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows)
