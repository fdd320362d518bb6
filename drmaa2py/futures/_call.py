"""The inside of a call. It imports little, since every job pays for that, and nothing of drmaa2py.

A batch's folder holds a file of calls: a row of pickles, then their offsets, last one first. Pickle 0 has the
function, and pickle N a chunk's arguments. Each chunk gets `N.claim`, `N.saved` while it has a checkpoint, and
then `N.result` or `N.error`. The small results of calls that share a job are lines of one file instead.
"""

import gc
import io
import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from pickle import Unpickler, dumps, loads
    from typing import Any
else:  # `pickle` and `signal` would import `re` and `enum`, which take as long as Python's own start
    import _signal as signal

    try:
        from _pickle import Unpickler, dumps, loads
    except ImportError:
        from pickle import Unpickler, dumps, loads

STARTED, CANCELLED = "started", "cancelled"
CALLS = "calls"
UNFIT, RAISED, CONTINUES = 69, 70, 75
"""Exit statuses: this Python cannot run the function; `N.error` has an exception; `N.saved` has a checkpoint."""
OFFSET_BYTES = 8
STAND_INS = "stand-ins"
"""The folder beside this file from which a Python that lacks drmaa2py imports `warned` and `Continue`."""
_LARGEST_SHARED = 4000
_WHICH_CALL = "_DRMAA2PY_CALL"

_warned = False
_awaits_first_look = False


class Continue(Exception):
    """Raise it in a call to be called again with these arguments, in the job's next attempt.

    The template needs a `retry`. Every later attempt gets them too, until the call raises it again.
    """

    def __init__(self, /, *args: object, **kwargs: object) -> None:
        super().__init__(*args)
        self.kwargs = kwargs


def warned() -> bool:
    """Inside a call: whether its job is about to end, so that it is time to raise `Continue`. Elsewhere False.

    It is true from the template's `warning_time` on. Once a call has asked, the SIGTERM of a preemption or a
    cancel also makes it true, and no longer kills the call at once.
    """
    global _awaits_first_look
    if _awaits_first_look and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        try:
            _listen(signal.SIGTERM)
        except ValueError:  # only the main thread can
            return _warned
    _awaits_first_look = False
    return _warned


def _listen(number: int) -> None:
    signal.signal(number, _take_warning)
    signal.siginterrupt(number, False)


def _take_warning(*_: object) -> None:
    global _warned
    _warned = True


def _after_fork() -> None:
    """A `Pool` ends its processes with SIGTERM."""
    global _awaits_first_look
    _awaits_first_look = False
    if signal.getsignal(signal.SIGTERM) is _take_warning:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def shared_results(folder: str, job_id: str) -> str | None:
    """The file of the job that a packed call shares. Only one machine appends to it, as NFS requires."""
    return f"{folder}/{job_id.rpartition('-')[0]}.results" if job_id.startswith("pack-") else None


def helper(code: bytes, modules: list[str]) -> object:
    """One of the small functions that cloudpickle's pickles name; see `_pickling.py`."""
    import types

    variables = {name: __import__(name) for name in modules} | {"__builtins__": vars(sys.modules["builtins"])}
    return types.FunctionType(marshal.loads(code), variables)


def cell(*contents: object) -> object:
    import types

    return types.CellType(*contents)


class _Unpickler(Unpickler):
    def find_class(self, module: str, name: str) -> "Any":
        return globals()[name] if module == __name__ else super().find_class(module, name)


def _load(data: bytes, main: "dict[str, Any]") -> "Any":
    """A second pickle may have what came from the caller's script. Plain pickle must find that by name."""
    value = (unpickler := _Unpickler(stream := io.BytesIO(data))).load()
    if stream.tell() < len(data):
        main.update(unpickler.load())
    return value


def _read_pickle(path: str, n: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(-OFFSET_BYTES * (n + 2), os.SEEK_END)
        stop, start = (int.from_bytes(file.read(OFFSET_BYTES), "big") for _ in range(2))
        file.seek(start)
        return file.read(stop - start)


def _dump(value: object) -> bytes:
    """What came by value can only go back through cloudpickle."""
    if "cloudpickle" not in sys.modules:
        try:
            if b"__main__" not in (data := dumps(value, -1)):
                return data
        except Exception:
            pass
    import cloudpickle

    return bytes(cloudpickle.dumps(value))


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _remove(path: str) -> None:
    if os.path.lexists(path):
        os.unlink(path)


def _in_one_line(error: BaseException) -> str:
    try:
        words = " ".join(str(error).split())
    except Exception:
        words = ""
    return type(error).__qualname__ + (words and f": {words[:300]}")


class _Unfit(Exception):
    pass


class _Chunk:
    def __init__(self, folder: str, n: int, calls: str, cause_file: str) -> None:
        self._folder, self._n, self._cause_file = folder, n, cause_file
        self._calls, self._stem = f"{folder}/{calls}", f"{folder}/{n}"

    def claim(self) -> bool:
        """A start and a cancel race for one link, so a call never runs once `cancel` has returned True."""
        try:
            os.symlink(STARTED, f"{self._stem}.claim")
        except FileExistsError:
            return os.readlink(f"{self._stem}.claim") == STARTED
        return True

    def run(self) -> int:
        main = vars(sys.modules["__main__"])
        function = self._prepare(main)
        results, calls = self._remaining(main)
        for at, (args, kwargs) in enumerate(calls):
            try:
                results.append(function(*args, **kwargs))
            except Continue as wish:
                self._store("saved", _dump((results, [(wish.args, wish.kwargs), *calls[at + 1 :]])))
                self.tell("the call raised Continue")
                return CONTINUES
        if not self._share(data := _dump(results)):
            self._store("result", data)
        _remove(f"{self._stem}.saved")
        return 0

    def _prepare(self, main: "dict[str, Any]") -> "Any":
        global _awaits_first_look
        path, function, *rest = loads(_read_pickle(self._calls, 0))
        warning, is_callers_python = rest or (None, True)
        if warning:
            _listen(getattr(signal, warning))
        _awaits_first_look = True
        os.register_at_fork(after_in_child=_after_fork)
        os.environ[_WHICH_CALL] = f"{self._n} {self._calls}"
        if not is_callers_python:
            here = os.path.dirname(__file__)
            path = [
                here,
                *path,
                os.getcwd(),
                *(each for each in sys.path if each != here),
                f"{here}/{STAND_INS}",
            ]
        sys.path[:], sys.argv[1:] = path, []
        try:
            return _load(function, main)
        except ModuleNotFoundError as error:
            if is_callers_python:
                raise
            raise _Unfit(
                f"{sys.executable} lacks the module {error.name}, which the function needs"
            ) from None

    def _remaining(self, main: "dict[str, Any]") -> "Any":
        try:
            with open(f"{self._stem}.saved", "rb") as file:
                saved = file.read()
        except FileNotFoundError:
            return [], _load(_read_pickle(self._calls, self._n), main)
        return _load(saved, main)

    def _share(self, data: bytes) -> bool:
        """A retry runs elsewhere. The line begins and ends so that one which was cut off spoils no other."""
        path = shared_results(self._folder, os.environ.get("DRMAA2PY_JOB_ID", ""))
        if not path or len(data) > _LARGEST_SHARED or os.environ.get("DRMAA2PY_ATTEMPT") != "1":
            return False
        line = f"\n{self._n} {data.hex()}.\n".encode()
        with open(path, "ab", buffering=0, opener=_private) as file:
            if file.write(line) != len(line):
                return False
        _remove(f"{self._stem}.claim")  # the line now shows that it has started
        return True

    def _store(self, ending: str, data: bytes) -> None:
        with open(draft := f"{self._stem}.{os.urandom(4).hex()}.part", "wb", opener=_private) as file:
            file.write(data)
            if ending == "saved":  # it must outlast the machine
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, f"{self._stem}.{ending}")

    def fail(self, error: BaseException) -> None:
        """The traceback is text beside the pickle, so it arrives even if the exception cannot be rebuilt."""
        import traceback

        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals is globals():  # those of this file
            frames = frames.tb_next
        text, summary = "".join(traceback.format_exception(type(error), error, frames)), _in_one_line(error)
        print(text if text.endswith(f"{summary}\n") else f"{text}{summary}\n", end="", file=sys.stderr)
        self.tell(summary)
        try:
            pickled = _dump(error)
        except Exception as problem:
            pickled = dumps(
                TypeError(f"the call raised {type(error).__name__}, which cannot be pickled: {problem}")
            )
        self._store("error", dumps((text, pickled)))

    def tell(self, cause: str) -> None:
        try:
            with open(self._cause_file, "w", encoding="utf-8", errors="backslashreplace") as file:
                print(cause, file=file)
        except OSError:  # a container need not see that file
            pass


def main(folder: str, n: str, calls: str = CALLS, *rest: str) -> int:
    gc.freeze()  # so that Python's exit does not search what its start has made
    chunk, process = _Chunk(folder, int(n), calls, rest[2] if rest[2:] else os.devnull), os.getpid()
    if not chunk.claim():
        print("the call was cancelled before it started", file=sys.stderr)
        return 1
    try:
        return chunk.run()
    except _Unfit as error:
        chunk.tell(str(error))
        return UNFIT
    except BaseException as error:
        if os.getpid() != process:  # a child that the call has forked
            raise
        chunk.fail(error)
        return RAISED


def main_of_parent() -> "dict[str, Any]":
    """What came from the caller's script, in a process that the call has spawned."""
    n, _, path = os.environ[_WHICH_CALL].partition(" ")
    _load(loads(_read_pickle(path, 0))[1], main := vars(sys.modules["__main__"]))
    if b"__main__" in (arguments := _read_pickle(path, int(n))):
        _load(arguments, main)
    return {name: value for name, value in main.items() if not name.startswith("__")}
