"""Starting a task's first process."""

import contextlib
import errno
import os
import re
import signal
import stat

from . import attributes, processes, records
from .job import Run
from .protocol import JOB_VARIABLE, SLOTS_VARIABLE, TASK_VARIABLE, Any, Record

PRIVATE = 0o077

_SHELL = "/bin/sh"
_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT
_SPARE_FD = 63
"""Above the supervisor's locks, which the child must hold until it has its own session and its program."""
_STREAMS = (
    ("stdin", os.O_RDONLY, "<", "read the input file"),
    ("stdout", _APPEND, ">>", "write the output file"),
    ("stderr", _APPEND, "2>>", "write the error file"),
)
# Python ignores two signals. Naming all spares the child a system call for each to ask how it is handled.
_SIGNALS = [int(number) for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}]


class StartFailure(Exception):
    """The task did not start. The message is its annotation."""


class Overloaded(StartFailure):
    """The system has no room for another process just now."""


def command_of(run: Run, inherited: dict[str, str]) -> Record:
    """All that `spawn` needs, in a form that can be sent to a launcher."""
    command = {
        name: run.job.spec.get(name) for name in ("id", "argv", "direct", "notes", "umask", "attributes")
    }
    return command | {"environment": _environment(run, inherited), "mark": run.mark}


def spawn(command: Record) -> int:
    """Start a task in a session of its own, and return its process id."""
    opened: dict[int, int] = {}
    os.umask(command["umask"])
    processes.set_mark(command["mark"])
    try:
        if not (direct := command["direct"]):
            return _execute(command, opened, [])
        _claim(direct["claim"], command["id"])
        _enter(direct["directory"])
        pipes = _open_streams(direct, opened)
        records.note_sizes(direct, "streams")
        return _execute(command, opened, pipes)
    except StartFailure:
        raise
    except Exception as error:  # A crash would leave the job queued, for the next supervisor to crash on.
        raise StartFailure(f"cannot run {command['argv'][0]}: {error}") from None
    finally:
        processes.set_mark(None)
        os.umask(PRIVATE)
        os.chdir("/")
        for fd in opened.values():
            os.close(fd)


def _environment(run: Run, inherited: dict[str, str]) -> dict[str, str]:
    job, environment = run.job, inherited.copy()
    if run.devices:
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(job.spec["devices"][name] for name in run.devices)
    if direct := job.spec.get("direct"):
        environment.update(PWD=direct["directory"], DRMAA2PY_JOB_ID=job.id, DRMAA2PY_SLOTS=str(run.slots))
    else:
        environment[JOB_VARIABLE], environment[SLOTS_VARIABLE] = job.id, str(run.slots)
        environment[TASK_VARIABLE] = "" if run.index is None else str(run.index)
    environment.update(job.spec.get("variables", ()))
    return environment


def _claim(path: str, job_id: str) -> None:
    try:
        try:
            os.symlink(f"1:{job_id}", path)
        except FileExistsError:  # The library makes the link as soon as it learns the id.
            if os.readlink(path) != f"1:{job_id}":
                raise StartFailure("another submission of this job has claimed it") from None
    except OSError as error:
        raise StartFailure(
            f"cannot write {path}: {error.strerror}; set job_dir to a writable folder"
        ) from None


def _enter(directory: str) -> None:
    try:
        os.chdir(directory)
    except OSError as error:
        raise StartFailure(f"cannot enter the working directory {directory}: {error.strerror}") from None


def _open_streams(direct: Record, opened: dict[int, int]) -> list[tuple[str, str]]:
    """Open the files, and return a redirection and a path for each named pipe, which would block us."""
    pipes = []
    for number, (name, flags, redirection, purpose) in enumerate(_STREAMS):
        path = direct[name]
        if path == os.devnull:  # as the supervisor's own streams are
            continue
        if os.access(path, os.F_OK) and _has_type(path, stat.S_IFIFO):
            pipes.append((redirection, path))
            continue
        try:
            opened[number] = _open(path, flags | os.O_NOCTTY)
        except OSError as error:
            raise StartFailure(f"cannot {purpose} {path}: {error.strerror}") from None
        if number == 0 and _has_type(path, stat.S_IFDIR):
            raise StartFailure(f"cannot {purpose} {path}: {os.strerror(errno.EISDIR)}")
    return pipes


def _open(path: str, flags: int) -> int:
    try:
        return os.open(path, flags, 0o666)
    except FileNotFoundError:
        if not flags & os.O_CREAT:
            raise
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return os.open(path, flags, 0o666)


def _has_type(path: str, kind: int) -> bool:
    try:
        return stat.S_IFMT(os.stat(path).st_mode) == kind
    except OSError:
        return False


def _execute(command: Record, streams: dict[int, int], pipes: list[tuple[str, str]]) -> int:
    def start(path: str, arguments: list[str]) -> int:
        return _new_session(path, arguments, command, streams)

    argv, environment = command["argv"], command["environment"]
    program = _find_program(argv[0], environment.get("PATH", os.defpath))
    _refuse_windows_script(argv[0], program)
    try:
        if pipes:
            script = "".join(f'exec {redirection}"$1"; shift; ' for redirection, _ in pipes) + 'exec "$@"'
            return start(_SHELL, ["sh", "-c", script, "sh", *(path for _, path in pipes), program, *argv[1:]])
        try:
            return start(program, argv)
        except OSError as error:
            if error.errno != errno.ENOEXEC or not _is_text(program):
                raise
            return start(_SHELL, ["sh", "--", program, *argv[1:]])
    except OSError as error:
        cause = "its interpreter does not exist" if error.errno == errno.ENOENT else error.strerror
        failure = Overloaded if error.errno in (errno.EAGAIN, errno.ENOMEM) else StartFailure
        raise failure(f"cannot run {argv[0]}: {cause}") from None


def _new_session(path: str, argv: list[str], command: Record, streams: dict[int, int]) -> int:
    """The child of a plain job itself makes a file, so that a successor can tell whether there ever was a child."""
    proof = command["notes"] if command["direct"] else None
    if command["attributes"] and command["attributes"] != attributes.own():
        return _fork(path, argv, command, streams, proof)
    actions: list[tuple[Any, ...]] = [(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in streams.items()]
    if proof:
        actions += [
            (os.POSIX_SPAWN_OPEN, _SPARE_FD, proof, _APPEND, 0o600),
            (os.POSIX_SPAWN_CLOSE, _SPARE_FD),
        ]
    try:
        return os.posix_spawn(
            path, argv, command["environment"], file_actions=actions, setsid=True, setsigdef=_SIGNALS
        )
    except NotImplementedError:  # a Python built for a glibc before 2.26, as conda-forge's are
        return _fork(path, argv, command, streams, proof)


def _fork(path: str, argv: list[str], command: Record, streams: dict[int, int], proof: str | None) -> int:
    """Slower than `posix_spawn`, which cannot set attributes."""
    import subprocess  # Most supervisors never need it, and it would slow their start.

    def prepare() -> None:
        if proof:
            os.close(os.open(proof, _APPEND, 0o600))
        if command["attributes"]:
            attributes.apply(command["attributes"])

    stdin, stdout, stderr = map(streams.get, range(3))
    child = subprocess.Popen(
        argv,
        executable=path,
        env=command["environment"],
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        start_new_session=True,
        close_fds=False,  # They close on exec, until when the child must hold the supervisor's locks.
        preexec_fn=prepare,
    )
    child.returncode = 0  # Otherwise subprocess would reap it, and the runner never learn how it ended.
    return child.pid


def _find_program(command: str, search_path: str) -> str:
    """Search as a shell does, in the job's PATH: `posix_spawnp` would use the supervisor's."""
    paths = (
        [command] if "/" in command else [f"{folder or '.'}/{command}" for folder in search_path.split(":")]
    )
    for path in paths:
        if os.access(path, os.X_OK) and _has_type(path, stat.S_IFREG):
            return path
    cause = "not an executable file" if any(map(os.path.exists, paths)) else "command not found"
    raise StartFailure(f"cannot run {command}: {cause}")


def _refuse_windows_script(command: str, path: str) -> None:
    """Perl and Ruby pass over a carriage return after an option."""
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        if re.match(rb"#!/(?!.*(perl|ruby).* -).*\r\n", file.read(256)):
            raise StartFailure(
                f"the command {command} has Windows line ends (CR LF); convert it with dos2unix"
            )


def _is_text(path: str) -> bool:
    with open(path, "rb") as file:
        return b"\0" not in file.readline(256)
