"""The remote host as a `Host`: who the user is there, and running commands. Each costs one round trip."""

import contextlib
import os
import posixpath
import shutil
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from drmaa2py._forks import cached
from drmaa2py._model.errors import DrmCommunicationException, OutcomeUnknown
from drmaa2py._site import paths
from drmaa2py._site.address import Destination
from drmaa2py._site.host import logged
from drmaa2py._site.ssh.connection import connection_to
from drmaa2py._site.ssh.files import SshFiles
from drmaa2py._site.ssh.login import Login
from drmaa2py._site.ssh.process import RemoteProcess
from drmaa2py._site.ssh.requests import call, check_stored, defining, finding, storing
from drmaa2py._site.ssh.shell import Field
from drmaa2py.backend import Claim, Command, Process, Result

if TYPE_CHECKING:
    import pexpect

_RUN = "_d2_run _d2_command"


class SshHost(SshFiles):
    is_remote = True

    def __init__(
        self, destination: Destination, directory: str, timeout: float, commands: Mapping[str, Sequence[str]]
    ) -> None:
        program, *options = commands.get("ssh", ["ssh"])
        super().__init__(
            connection_to([shutil.which(program) or program, *options], destination), timeout, commands
        )
        self._directory = directory

    # Who and where the user is.

    def login(self) -> Login:
        return self._connection.login(self._timeout)

    def greet(self) -> None:
        with contextlib.suppress(DrmCommunicationException):  # a session opens during an outage
            self._connection.connect(self._timeout)

    @property
    def user(self) -> str:  # type: ignore[override]
        """Known during an outage too."""
        if known := self._connection.known:
            return known.user
        try:
            return self._connection.master.settings["user"]
        except DrmCommunicationException:  # ssh itself is missing or misconfigured
            return ""

    @cached
    def home(self) -> str:
        return self.login().home

    def now(self) -> float:
        return time.time() + self.login().clock_lead

    def umask(self) -> int:
        return int(self.login().umask, 8)

    def home_of_jobs(self) -> str:
        return self.login().environment["HOME"]

    def environment(self) -> dict[str, str]:
        return self.login().environment.copy()

    def directory(self) -> str:
        return self._absolute("directory", self._directory)

    def job_dir(self, given: str | None, state_dir: str) -> str:
        in_xdg = self.login().environment.get("XDG_STATE_HOME", "").startswith("/")
        state = "$XDG_STATE_HOME" if in_xdg else ".local/state"
        return self._absolute("job_dir", given or f"{state}/drmaa2py/jobs")

    def _absolute(self, label: str, path: str) -> str:
        path = paths.expanded(label, path, self.login().environment)
        return posixpath.normpath(posixpath.join(self.home_of_jobs(), path))

    # Commands.

    def which(self, command: str) -> str | None:
        (found,) = self._ask(
            f"looking for {command}", [finding(self.login(), self.replaced([command])[0], "/")]
        )
        return None if found.status else found.text

    def run(
        self,
        argv: Sequence[str],
        *,
        stdin: str | None = None,
        environment: Mapping[str, str] | None = None,
        directory: str | None = None,
        timeout: float | None = None,
    ) -> Result:
        return self._run(Command(argv, stdin, environment, directory), {}, [_RUN], timeout)[0]

    def submit(self, command: Command, claim: Claim | None = None, job_id_pattern: str = "") -> Result:
        stores, steps = storing(command.files), [_RUN]
        if claim:
            stores |= storing(claim.files, posixpath.dirname(claim.path))
        if claim and job_id_pattern:
            claiming = call("_d2_submit", job_id_pattern, claim.path, claim.prefix)
            steps = [f"_d2_run {claiming}", call("_d2_claim", claim.path, "")]
        result, link = self._run(command, stores, steps, None)
        if claim:
            claim.files, claim.owner = {}, link[0].text.strip() if link and link[0].data else None
        return result

    def _run(
        self, command: Command, stores: Mapping[str, str], running: Sequence[str], timeout: float | None
    ) -> tuple[Result, list[Field]]:
        """The result, and the fields of any steps after the first of `running`."""
        argv, steps = command.argv, [*stores.values(), *self._defining(command), *running]
        try:
            answer = self._connection.ask(argv[0], " && ".join(steps), self._limit(timeout), repeatable=False)
        except OutcomeUnknown as error:
            error.command = argv
            raise
        check_stored(stores, answer.fields)
        printed, *rest = self._check_started(argv, answer.fields[len(stores) :])
        result = Result(argv, printed.status, printed.text, os.fsdecode(answer.stderr), command.stdin)
        return logged(result), rest

    def start(self, argv: Sequence[str], *, environment: Mapping[str, str], output: str) -> Process:
        steps = [
            *self._defining(Command(argv, environment=environment, directory="/")),
            call("_d2_start", output),
        ]

        def launch() -> None:
            check_stored([output], self._check_started(argv, self._ask(argv[0], steps)))

        return RemoteProcess(self._ask, output, launch)

    def spawn(self, argv: Sequence[str], folder: str, options: dict[str, Any]) -> "pexpect.spawn[Any]":
        from drmaa2py._site.ssh import terminal  # it loads pexpect

        path = f"{folder}/terminal-{os.urandom(6).hex()}.sh"
        directory = posixpath.join(self.directory(), options.pop("cwd", None) or "")
        command = Command(self.replaced(argv), environment=options.pop("env"), directory=directory)
        self.write({path: terminal.script(command, self.login().umask)})
        return terminal.run(self._connection, path, options, self._timeout)

    def _defining(self, command: Command) -> list[str]:
        directory = command.directory or self.directory()
        return defining(
            self.login(), Command(self.replaced(command.argv), command.stdin, command.environment, directory)
        )

    def _check_started(self, argv: Sequence[str], fields: list[Field]) -> list[Field]:
        """Returns the fields that follow those of `_defining`."""
        for field in fields[:2]:
            if field.status:
                program = self.replaced(argv)[0]
                raise DrmCommunicationException(
                    f"cannot run {program} on {self._connection.name}: {field.text}"
                )
        return fields[2:]
