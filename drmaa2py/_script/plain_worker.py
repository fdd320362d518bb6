"""What a worker of `workers.sh` does, for commands that differ only in their arguments and need no preparing.

A shell's fork costs more than a short command does. So the worker starts its first command in the ordinary way, but
with this program in between, which then goes on in its place. Whatever it cannot start it hands back to the shell.

Its text goes into the job script, and any Python from 3.8 on may run it. It imports nothing of drmaa2py, and
nothing that is slow to load.
"""

# ruff: noqa: SIM105
import gc
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:  # `signal` would import `enum`, which takes as long as Python's own start
    import _signal as signal

_SHELL, _LINES, _ANSWERS, _TURN = 3, 4, 5, 6
_APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND


class Worker:
    def __init__(self) -> None:
        self._log, self._base = os.environ.pop("_DRMAA2PY_LOG"), os.environ.pop("_DRMAA2PY_BASE")
        self._name, first, per_folder, listed, self._pack_id, self._machine = _setting("WORKER")
        self._first, self._per_folder = int(first), int(per_folder)
        self._ignored = [getattr(signal, f"SIG{name}") for name in _setting("SIGNALS")]
        self._answer, self._folder = _setting("ANSWER"), -1
        self._are_listed, self._commands = listed == "listed", [""]
        self._directory, self._parent = os.environ["PWD"], int(*_setting("PARENT"))
        self._inodes = _setting("INODES")[::2]
        stem = f"{self._stem(int(self._answer[0]))}."
        self._own_files = {k: v[len(stem) - 1 :] for k, v in os.environ.items() if v.startswith(stem)}

    def work(self) -> None:
        """It tells the shell that it has begun, and at last the runner's answer with which that is to go on."""
        if not self._is_fit():
            os._exit(1)  # the shell then starts every command
        for descriptor in (_SHELL, _LINES, _ANSWERS, _TURN):
            os.set_inheritable(descriptor, False)
        os.write(_SHELL, b"begun ")
        ending = ""
        while (word := self._answer[0]) != "end":
            if word == "pause":
                time.sleep(float(self._answer[2]))
            elif not self._note_start(int(word)):
                self._hand_back("unnoted")
            elif pid := self._try_to_start(int(word)):
                ending = self._follow(int(word), pid)
            else:
                return
            self._ask(ending)
        self._hand_back("ended")

    def _is_fit(self) -> bool:
        """A wrapper around Python may have taken the shell's descriptors, or have given it other process numbers."""
        found = [str(os.fstat(_SHELL + at).st_ino) for at in range(len(self._inodes))]
        return found == self._inodes and os.getppid() == self._parent

    def _hand_back(self, how: str) -> None:
        os.write(_SHELL, " ".join([how, *self._answer]).encode())
        os._exit(0)

    def _ask(self, ending: str) -> None:
        if os.getppid() != self._parent:  # its shell was killed, and another worker has its name
            os._exit(1)
        os.read(_TURN, 1)
        _tell(f"next {self._name} {self._answer[0]} {self._answer[1]} {ending}")
        self._answer = os.read(_ANSWERS, 100).decode().split()
        os.write(_TURN, b"\n")

    def _stem(self, n: int) -> str:
        return f"{self._base}/{n // self._per_folder}/{n}"

    def _note(self, line: str) -> bool:
        data = os.fsencode(f"{line}\n")
        try:
            log = os.open(self._log, _APPEND, 0o666)  # each time, so that NFS stores the line
            try:
                return os.write(log, data) == len(data)
            finally:
                os.close(log)
        except OSError:
            return False

    def _note_start(self, n: int) -> bool:
        """Where the runner knows the time only to the second, it says which to take."""
        now = self._answer[2] if self._answer[2:] else f"{time.time():.6f}"
        return self._note(f"{n} start {now} {self._machine}")

    def _arguments(self, n: int) -> "list[str]":
        """As `pack.words` has spelled them at the end of the folder's tasks. Unless they are listed, all are alike."""
        if n // self._per_folder != self._folder:
            self._folder = n // self._per_folder
            os.makedirs(folder := f"{self._base}/{self._folder}", exist_ok=True)
            if self._are_listed:
                with open(f"{folder}/tasks.sh", "rb") as tasks:
                    self._commands = tasks.read().rsplit(b"'", 2)[1].decode().split(",")
        if not self._are_listed:
            return sys.argv[1:]
        words = self._commands[n % self._per_folder].split(".")
        return [
            f"{self._stem(n)}.cause" if each == "-" else os.fsdecode(bytes.fromhex(each)) for each in words
        ]

    def _try_to_start(self, n: int) -> int:
        stem = self._stem(n)
        variables = {name: stem + ending for name, ending in self._own_files.items()}
        variables["DRMAA2PY_JOB_ID"] = f"{self._pack_id}-{n - self._first + 1}"
        try:
            os.chdir(self._directory)
            arguments = self._arguments(n)
            streams = [os.open(f"{stem}.{ending}", _APPEND, 0o666) for ending in ("out", "err")]
            pid = self._start(arguments, variables, streams)
        except OSError:
            self._hand_back("noted")
        for descriptor in streams:
            os.close(descriptor)
        return pid

    def _start(self, arguments: "list[str]", variables: "dict[str, str]", streams: "list[int]") -> int:
        raise NotImplementedError

    def _follow(self, n: int, pid: int) -> str:
        """Returns what the runner is to be told of its end."""
        _tell(f"pid {self._name} {pid}")
        _, status, usage = os.wait4(pid, 0)
        try:
            os.killpg(pid, signal.SIGKILL)
        except OSError:
            pass
        stem, is_signaled = self._stem(n), os.WIFSIGNALED(status)
        if (
            os.access(f"{stem}.cause", os.F_OK)
            and (cause := _take(f"{stem}.cause"))
            and status
            and not is_signaled
        ):
            self._note(f"{n} cause {cause}")
        sizes = f"{_size(f'{stem}.out')} {_size(f'{stem}.err')}"
        how = "wrote" if sizes.strip("0- ") else "silent"
        if how == "wrote":
            self._note(f"{n} # wrote {sizes}")
        end = f"{128 + os.WTERMSIG(status)} signaled" if is_signaled else os.WEXITSTATUS(status)
        return f"0m0s/0m0s/0m{usage.ru_utime:.3f}s/0m{usage.ru_stime:.3f}s {how} {end}"


class Spawning(Worker):
    """It runs as `python3 -c ... COMMAND ARGUMENTS`."""

    def __init__(self) -> None:
        super().__init__()
        self._spawn = os.posix_spawnp
        with open("/proc/self/environ", "rb") as file:  # Python adds to its own
            given = dict(each.split(b"=", 1) for each in file.read().split(b"\0") if b"=" in each)
        self._environment = {name: value for name, value in given.items() if name in os.environb}

    def _start(self, arguments: "list[str]", variables: "dict[str, str]", streams: "list[int]") -> int:
        self._environment.update((name.encode(), os.fsencode(value)) for name, value in variables.items())
        return self._spawn(
            arguments[0],
            arguments,
            self._environment,
            file_actions=[(os.POSIX_SPAWN_DUP2, each, at) for at, each in enumerate(streams, 1)],
            setpgroup=0,
            setsigdef=[*self._ignored, signal.SIGXFSZ],
        )


class Forking(Worker):
    """The commands are `python SCRIPT ARGUMENTS`, and that script runs it. `work` returns in each command's process."""

    def _is_fit(self) -> bool:
        """Every command would get the state of a generator that Python's start-up has made, such as NumPy's.

        Modules that have one import `random`.
        """
        return "random" not in sys.modules and super()._is_fit()

    def _start(self, arguments: "list[str]", variables: "dict[str, str]", streams: "list[int]") -> int:
        gc.freeze()  # so that the command's exit does not search what it shares with this process
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._ignored)  # until the command has its handlers
        if pid := os.fork():
            try:
                os.setpgid(pid, pid)
            except OSError:  # it has done so itself, and gone on
                pass
        else:
            os.setpgid(0, 0)
            for at, each in enumerate(streams, 1):
                os.dup2(each, at)
            os.closerange(_SHELL, _TURN + 1)
            os.environ.update(variables)
            sys.argv[:] = arguments[1:]
            for number in {*self._ignored} - {signal.SIGPIPE}:
                signal.signal(
                    number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
                )
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return pid


def _setting(name: str) -> "list[str]":
    return os.environ.pop(f"_DRMAA2PY_{name}").split()


def _tell(line: str) -> None:
    try:
        os.write(_LINES, f"{line}\n".encode())
    except BrokenPipeError:  # a worker outlasts the runner, so that its parent still finds its command
        pass


def _size(path: str) -> str:
    try:
        return str(os.stat(path).st_size)
    except OSError:
        return "-"


def _take(path: str) -> str:
    """The first line of a file, which it removes."""
    try:
        with open(path, "rb") as file:
            os.unlink(path)
            return os.fsdecode(file.readline(800).rstrip(b"\n").replace(b"\0", b""))
    except OSError:
        return ""
