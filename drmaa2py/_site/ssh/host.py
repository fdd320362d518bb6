"""The far side as a `Host`. Each call is shell text for `far_side.sh`, and costs one round trip."""

import contextlib
import errno
import os
import posixpath
import re
import shutil
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from drmaa2py._forks import cached
from drmaa2py._model.errors import DrmCommunicationException, OutcomeUnknown, OutOfResourceException
from drmaa2py._shell import exports, quote
from drmaa2py._site.address import Destination
from drmaa2py._site.host import HostUnreachable, SiteHost, logged, on_terminal
from drmaa2py._site.ssh.connection import connection_to
from drmaa2py._site.ssh.login import Login
from drmaa2py._site.ssh.shell import Field, is_short
from drmaa2py.backend import Claim, Command, Process, Result, batches, without

if TYPE_CHECKING:
    import pexpect

_LARGE = 1 << 18
_CANNOT_START = 127
_ERRORS = {
    "No such file": errno.ENOENT,
    "Not a directory": errno.ENOENT,
    "Is a directory": errno.EISDIR,
    "Permission denied": errno.EACCES,
}
# A shell's strings hold no NUL, and old versions of bash mistake the other two bytes for marks of their own.
_ESCAPES = ((b"\\", b"\\\\"), (b"\0", b"\\0000"), (b"\x01", b"\\0001"), (b"\x7f", b"\\0177"))


class SshHost(SiteHost):
    is_remote = True

    def __init__(
        self, destination: Destination, directory: str, timeout: float, commands: Mapping[str, Sequence[str]]
    ) -> None:
        super().__init__(timeout, commands)
        program, *options = self.replaced(["ssh"])
        self._connection = connection_to([shutil.which(program) or program, *options], destination)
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
        return self._absolute(self._directory)

    def job_dir(self, given: str | None, state_dir: str) -> str:
        state = self.login().environment.get("XDG_STATE_HOME", "")
        return self._absolute(given or f"{state if state.startswith('/') else '.local/state'}/drmaa2py/jobs")

    def _absolute(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.home_of_jobs(), re.sub(r"^~(/|$)", "./", path)))

    # Commands.

    def which(self, command: str) -> str | None:
        (found,) = self._ask(f"looking for {command}", [self._finding(self.replaced([command])[0], "/")])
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
        command = Command(argv, stdin, environment, directory)
        return self._run(command, {}, ["_d2_run _d2_command"], timeout)[0]

    def submit(self, command: Command, claim: Claim | None = None, job_id_pattern: str = "") -> Result:
        storing, steps = _storing(command.files), ["_d2_run _d2_command"]
        if claim:
            storing |= _storing(claim.files, posixpath.dirname(claim.path))
        if claim and job_id_pattern:
            claiming = _call("_d2_submit", job_id_pattern, claim.path, claim.prefix)
            steps = [f"_d2_run {claiming}", _call("_d2_claim", claim.path, "")]
        result, link = self._run(command, storing, steps, None)
        if claim:
            claim.files, claim.owner = {}, link[0].text.strip() if link and link[0].data else None
        return result

    def prepare(self, claim: Claim) -> None:
        self._store(_storing(claim.files, posixpath.dirname(claim.path)))
        claim.files = {}

    def _run(
        self, command: Command, storing: Mapping[str, str], running: Sequence[str], timeout: float | None
    ) -> tuple[Result, list[Field]]:
        """The result, and the fields of any steps after the first of `running`."""
        argv, directory = command.argv, command.directory or self.directory()
        steps = [
            *storing.values(),
            *self._preparing(argv, command.environment, directory, command.stdin),
            *running,
        ]
        try:
            answer = self._connection.ask(argv[0], " && ".join(steps), self._limit(timeout), repeatable=False)
        except OutcomeUnknown as error:
            error.command = argv
            raise
        _check_stored(storing, answer.fields)
        printed, *rest = self._check_started(argv, answer.fields[len(storing) :])
        return logged(
            Result(argv, printed.status, printed.text, os.fsdecode(answer.stderr), command.stdin)
        ), rest

    def start(self, argv: Sequence[str], *, environment: Mapping[str, str], output: str) -> Process:
        steps = [*self._preparing(argv, environment, "/", None), _call("_d2_start", output)]

        def launch() -> None:
            _check_stored([output], self._check_started(argv, self._ask(argv[0], steps)))

        try:
            launch()
        except HostUnreachable:  # it may be running, so this is no failure to start
            return _FarProcess(self, output, unconfirmed=launch)
        return _FarProcess(self, output)

    def spawn(self, argv: Sequence[str], folder: str, options: dict[str, Any]) -> "pexpect.spawn[Any]":
        """By way of a script, which keeps variables off the command line and removes itself."""
        import pexpect

        path, mark = f"{folder}/terminal-{os.urandom(6).hex()}.sh", f"d2{os.urandom(6).hex()}"
        variables = without(options.pop("env"), ["TERM"])
        directory = posixpath.join(self.directory(), options.pop("cwd", None) or "")
        script = [
            '[ -n "${BASH_VERSION-}" ] || ! command -v bash >/dev/null || exec bash "$0"\n',
            f'rm -f "$0"; cd {quote(directory)} || exit; umask {self.login().umask}\n',
            *exports(variables),
            f"printf {mark}\n",
            _call("exec", *self.replaced(argv)),
        ]
        self.write({path: os.fsencode("".join(script))})
        remote = f'exec env -i "TERM=$TERM" /bin/sh {quote(path)}'
        child = on_terminal(self._connection.master.command(remote, terminal=True), options)
        if child.expect_exact(
            [mark, pexpect.EOF, pexpect.TIMEOUT], self._timeout
        ):  # what precedes it is banners
            child.close(force=True)
            said = os.fsdecode(child.before or "").strip()[-500:]
            raise DrmCommunicationException(f"cannot open a terminal on {self._connection.name}: {said}")
        return child

    def _finding(self, program: str, directory: str) -> str:
        return _call("_d2_find", program, self.login().environment.get("PATH", os.defpath), directory)

    def _preparing(
        self, argv: Sequence[str], environment: Mapping[str, str] | None, directory: str, stdin: str | None
    ) -> list[str]:
        """Steps that give two fields, and define `_d2_command`. The login's PATH finds the program."""
        login, (program, *arguments) = self.login(), self.replaced(argv)
        variables = "".join(exports(login.environment if environment is None else environment))
        command = _call('exec ${BASH_VERSION:+-a "$_d2_name"} "$_d2_program"', *arguments) + " 2>&3 3>&-"
        if stdin is not None:
            command = f"printf %b {_escaped(os.fsencode(stdin))} | {command}"
        return [
            self._finding(program, directory),
            _call("_d2_enter", directory),
            f"_d2_command() {{ _d2_name={quote(program)}; umask {login.umask}\n{variables}{command}\n}}",
        ]

    def _check_started(self, argv: Sequence[str], fields: list[Field]) -> list[Field]:
        """Returns the fields that follow those of `_preparing`."""
        for field in fields[:2]:
            if field.status:
                program = self.replaced(argv)[0]
                raise DrmCommunicationException(
                    f"cannot run {program} on {self._connection.name}: {field.text}"
                )
        return fields[2:]

    # Files.

    def read(self, paths: Sequence[str]) -> list[bytes | None]:
        contents: list[bytes | None] = []
        for batch in batches(paths):
            steps = [_call("_d2_with", path, "cat" if len(paths) == 1 else "_d2_pour") for path in batch]
            contents += map(_content, batch, self._ask(f"reading {batch[0]}", ["; ".join(steps)]))
        return contents

    def read_from(self, path: str, offset: int, limit: int) -> tuple[bytes, int] | None:
        (field,) = self._ask(
            f"reading {path}", [_call("_d2_with", path, "_d2_slice", str(offset), str(limit))]
        )
        if (content := _content(path, field)) is None:
            return None
        size, _, data = content.partition(b"\n")
        return data, int(size)

    def write(self, files: Mapping[str, bytes]) -> None:
        rest = dict(files)
        for path, data in files.items():
            # A shell parses a few megabytes a second, so a large file goes past it.
            if len(data) > _LARGE and is_short(step := _call("_d2_receive", path, str(len(data)))):
                _check_stored([path], self._ask(f"writing {path}", [step], rest.pop(path)))
        self._store(_storing(rest))

    def make_folder(self, path: str) -> None:
        self._store(_storing({}, path))

    def claim(self, path: str, text: str | None) -> str | None:
        (field,) = self._store({path: _call("_d2_claim", path, text or "")})
        return field.text.removesuffix("\n") or None

    def remove(self, paths: Iterable[str]) -> None:
        if steps := [_call("_d2_remove", *batch) for batch in batches(list(paths), 200)]:
            self._ask("removing files", steps)

    def _store(self, steps: Mapping[str, str]) -> list[Field]:
        fields = self._ask(f"writing {next(iter(steps))}", steps.values()) if steps else []
        _check_stored(steps, fields)
        return fields

    def _ask(self, what: str, steps: Iterable[str], payload: bytes = b"") -> list[Field]:
        """For requests that are quick and safe to repeat, so that silence is only an outage."""
        try:
            return self._connection.ask(what, " && ".join(steps), self._timeout, payload=payload).fields
        except OutcomeUnknown as error:
            raise HostUnreachable(*error.args) from None


class _FarProcess:
    """It goes on when the connection drops, and is found again by the files beside its output."""

    def __init__(self, host: SshHost, output: str, unconfirmed: Callable[[], None] | None = None) -> None:
        """`unconfirmed` repeats a request to start that got no answer. The far side obeys only one."""
        self._host, self._output, self._unconfirmed = host, output, unconfirmed

    def poll(self) -> int | None:
        if self._unconfirmed:
            try:
                self._unconfirmed()
            except HostUnreachable:
                raise
            except (DrmCommunicationException, OutOfResourceException):
                return _CANNOT_START
            self._unconfirmed = None
        alive, status = self._signal("0", _call("_d2_with", f"{self._output}.status", "_d2_pour"))
        if not status.status and status.data.endswith(b"\n"):
            return int(status.data)
        return -9 if alive.status else None

    def terminate(self) -> None:
        self._signal("TERM")

    def _signal(self, name: str, *then: str) -> list[Field]:
        steps = [_call("_d2_signal", self._output, name), *then]
        return self._host._ask(f"looking after {self._output}", ["; ".join(steps)])


def _call(function: str, *arguments: str) -> str:
    if any("\0" in argument for argument in arguments):
        raise ValueError("embedded null byte")
    return " ".join([function, *map(quote, arguments)])


def _escaped(data: bytes) -> str:
    """For `printf %b`."""
    for plain, escape in _ESCAPES:
        data = data.replace(plain, escape)
    return quote(os.fsdecode(data))


def _storing(files: Mapping[str, bytes], *folders: str) -> dict[str, str]:
    """A step for each path."""
    steps = {path: f"{_call('_d2_write', path)} printf %b {_escaped(data)}" for path, data in files.items()}
    return steps | {path: _call("_d2_folder", path) for path in folders}


def _check_stored(paths: Iterable[str], fields: Sequence[Field]) -> None:
    for path, field in zip(paths, fields, strict=False):
        if field.status:
            raise OutOfResourceException(f"cannot write to {path}: {_cause(field)}")


def _content(path: str, field: Field) -> bytes | None:
    if not field.status:
        return field.data
    cause = _cause(field)
    number = next(
        (number for words, number in _ERRORS.items() if cause.capitalize().startswith(words)), errno.EIO
    )
    if number == errno.ENOENT:
        return None
    raise OSError(number, cause, path)


def _cause(field: Field) -> str:
    return field.text[-500:].strip().rpartition(": ")[2]
