"""The shell text of requests to `remote.sh`, and what the fields of their answers mean."""

import errno
import os
from collections.abc import Iterable, Mapping, Sequence

from drmaa2py._model.errors import OutOfResourceException
from drmaa2py._shell import exports, quote
from drmaa2py._site.ssh.login import Login
from drmaa2py._site.ssh.shell import Field
from drmaa2py.backend import Command

_ERRORS = {
    "No such file": errno.ENOENT,
    "Not a directory": errno.ENOENT,
    "Is a directory": errno.EISDIR,
    "Permission denied": errno.EACCES,
}
# A shell's strings hold no NUL, and old versions of bash mistake the other two bytes for marks of their own.
_ESCAPES = ((b"\\", b"\\\\"), (b"\0", b"\\0000"), (b"\x01", b"\\0001"), (b"\x7f", b"\\0177"))


def call(function: str, *arguments: str) -> str:
    if any("\0" in argument for argument in arguments):
        raise ValueError("embedded null byte")
    return " ".join([function, *map(quote, arguments)])


def _printing(data: bytes) -> str:
    for plain, escape in _ESCAPES:
        data = data.replace(plain, escape)
    return f"printf %b {quote(os.fsdecode(data))}"


def storing(files: Mapping[str, bytes], *folders: str) -> dict[str, str]:
    """A step for each path."""
    steps = {path: f"{call('_d2_write', path)} {_printing(data)}" for path, data in files.items()}
    return steps | {path: call("_d2_folder", path) for path in folders}


def finding(login: Login, program: str, directory: str) -> str:
    """The login's PATH finds a program, whatever environment it is given."""
    return call("_d2_find", program, login.environment.get("PATH", os.defpath), directory)


def defining(login: Login, command: Command) -> list[str]:
    """Steps that give two fields, and define `_d2_command`."""
    (program, *arguments), directory = command.argv, command.directory or "/"
    variables = "".join(exports(login.environment if command.environment is None else command.environment))
    line = call('exec ${BASH_VERSION:+-a "$_d2_name"} "$_d2_program"', *arguments) + " 2>&3 3>&-"
    if command.stdin is not None:
        line = f"{_printing(os.fsencode(command.stdin))} | {line}"
    limits = "".join(f"; ulimit -S -{letter} {value}" for letter, value in login.limits.items())
    return [
        finding(login, program, directory),
        call("_d2_enter", directory),
        f"_d2_command() {{ _d2_name={quote(program)}; umask {login.umask}{limits}\n{variables}{line}\n}}",
    ]


def check_stored(paths: Iterable[str], fields: Sequence[Field]) -> None:
    for path, field in zip(paths, fields, strict=False):
        if field.status:
            raise OutOfResourceException(f"cannot write to {path}: {_cause(field)}")


def content(path: str, field: Field) -> bytes | None:
    """None if the file is missing."""
    if not field.status:
        return field.data
    cause = _cause(field)
    number = next(
        (code for words, code in _ERRORS.items() if cause.capitalize().startswith(words)), errno.EIO
    )
    if number == errno.ENOENT:
        return None
    raise OSError(number, cause, path)


def _cause(field: Field) -> str:
    return field.text[-500:].strip().rpartition(": ")[2]
