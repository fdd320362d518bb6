"""OpenSSH's shared connection. It outlives a process by a few minutes, so that the next need not log in."""

import contextlib
import fcntl
import hashlib
import logging
import os
import stat
import sys
from collections.abc import Callable, Iterator, Sequence

from drmaa2py._backoff import attempts
from drmaa2py._forks import cached
from drmaa2py._model.errors import DrmCommunicationException, OutcomeUnknown
from drmaa2py._site import prompt
from drmaa2py._site.address import Destination
from drmaa2py._site.ssh.dialogue import converse
from drmaa2py._site.this_host import ThisHost

log = logging.getLogger("drmaa2py.ssh")

# Where the user has chosen none. Without the second, a connection that is cut off would hang for hours.
_DEFAULTS = {"ControlPersist": "300", "ServerAliveInterval": "15", "ConnectTimeout": "30"}
_UNSET = (None, "0", "no", "none", "false")
# What suits a login by hand or a tunnel. Each is overruled only if ssh lists it, since an old one may not know it.
_OVERRULED = {
    "RemoteCommand": "none",
    "SessionType": "default",
    "StdinNull": "no",
    "ForkAfterAuthentication": "no",
}
_ONLY_SHARED = ("-oLogLevel=ERROR", "-oControlMaster=no", "-oProxyCommand=false")
# ssh makes a socket under a name that is 17 bytes longer.
_LONGEST_PATH = (107 if sys.platform == "linux" else 103) - 17
_PROBE_SECONDS = 10


class Master:
    """Finds or starts the connection, and words the commands that use it."""

    def __init__(self, program: Sequence[str], destination: Destination) -> None:
        self._program, self._host = [*program], destination.host
        if destination.user:
            self._program += ["-l", destination.user]
        if destination.port:
            self._program += ["-p", str(destination.port)]
        self.lane = 0
        """Which of several connections this process uses, when the server allows no more sessions on one."""
        self._users_is_silent = False

    @cached
    def _listing(self) -> str:
        result = ThisHost().run([*self._program, "-G", "--", self._host])
        if result.status:
            raise result.error(default=DrmCommunicationException)
        return result.stdout

    @cached
    def settings(self) -> dict[str, str]:
        """The user's configuration for this destination, by lower-case keyword."""
        return dict(line.partition(" ")[::2] for line in self._listing.splitlines())

    def command(self, *remote: str, terminal: bool = False) -> list[str]:
        """It uses the shared connection or fails: ssh would otherwise open one of its own."""
        mode = ["-tt", "-e", "none"] if terminal else ["-T"]
        return self._argv([*mode, *_ONLY_SHARED], *remote)

    def probe(self) -> Callable[[], bool] | None:
        """A test of whether the connection still answers. Ours needs none, since ssh itself gives it up."""
        if self._path() != self._users_path:
            return None
        # The server refuses this at once, with no shell whose profile might be slow.
        argv = self._argv(["-T", "-s", *_ONLY_SHARED], "drmaa2py-keep-alive")

        def answers() -> bool:
            try:
                ThisHost(_PROBE_SECONDS).run(argv)
            except OutcomeUnknown:
                self._leave_users()
                return False
            return True

        return answers

    def _leave_users(self) -> None:
        if not self._users_is_silent:
            self._users_is_silent = True
            advice = (
                "your shared connection to %s is silent, so another is opened; end it with `ssh -O exit %s`"
            )
            log.warning(advice, self._host, self._host)

    def ensure(self, timeout: float, *, in_turn: bool) -> str:
        """Connect unless some process has. Returns text that differs from one connection to the next.

        `in_turn` waits for a login that is under way, which a signal handler must not do for its own thread's.
        """
        if running := self.running(timeout):
            return running
        with _locked(f"{self._own_path()}.lock", timeout) if in_turn else contextlib.nullcontext():
            if not self.running(timeout):
                options = [
                    f"-o{k}={v}" for k, v in _DEFAULTS.items() if self.settings.get(k.lower()) in _UNSET
                ]
                # A quieter ssh would hide why it failed, and the instructions that go with a prompt.
                argv = self._argv(["-T", "-n", "-oLogLevel=INFO", "-oControlMaster=auto", *options], "exit")
                converse(argv, prompt.callback, timeout)
        if running := self.running(timeout):
            return running
        raise DrmCommunicationException(f"ssh logged in, but shares no connection at {self._path()}")

    def running(self, timeout: float) -> str | None:
        result = ThisHost(timeout).run(self._argv(["-O", "check"]))
        return None if result.status else result.stderr or "running"

    def _argv(self, options: Sequence[str], *remote: str) -> list[str]:
        fixed = ["-x", "-S", self._path().replace("%", "%%"), "-o", "ClearAllForwardings=yes"]
        fixed += [f"-o{key}={value}" for key, value in _OVERRULED.items() if key.lower() in self.settings]
        return [*self._program, *options, *fixed, "--", self._host, *remote]

    def _path(self) -> str:
        users = None if self.lane or self._users_is_silent else self._users_path
        return users or self._own_path()

    @cached
    def _users_path(self) -> str | None:
        """Their ControlPath, if a connection is there, or they want one there and it can be made."""
        path = self.settings.get("controlpath", "")
        if not path.startswith("/") or len(os.fsencode(path)) > _LONGEST_PATH:
            return None
        is_wanted = self.settings.get("controlmaster") in ("auto", "true")
        return (
            path
            if os.path.exists(path) or (is_wanted and os.access(os.path.dirname(path), os.W_OK))
            else None
        )

    def _own_path(self) -> str:
        """By the whole configuration, since one host name may mean different machines behind two jump hosts."""
        digest = hashlib.sha256(os.fsencode(self._listing)).hexdigest()[:24]
        return f"{_private_folder()}/{digest}-{self.lane}"


def _private_folder() -> str:
    """Not under TMPDIR or the home folder: a socket's path must be short, and on a local disk."""
    folder = f"/tmp/drmaa2py-ssh-{os.geteuid()}"
    try:
        with contextlib.suppress(FileExistsError):
            os.mkdir(folder, 0o700)
        found = os.lstat(folder)
    except OSError as error:
        raise DrmCommunicationException(f"cannot make {folder}: {error.strerror}") from error
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise DrmCommunicationException(f"{folder} must be a folder that only you can enter")
    return folder


@contextlib.contextmanager
def _locked(path: str, timeout: float) -> Iterator[None]:
    """So that of many processes only one logs in."""
    with open(path, "wb") as file:
        for _ in attempts(0.01, 0.1, timeout=timeout, waiting_for="the login of another process with ssh"):
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
        else:
            raise DrmCommunicationException("another process is still logging in")
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # closing would not do, if a child has been forked
