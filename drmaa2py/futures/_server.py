"""Starting packed calls by a fork, which is several times cheaper than a new Python. `plain.sh` has the protocol.

The server never loads a function or its modules. So a call finds what it would find in a new Python, and shares
with no other what a module makes as it is imported, such as the state of a random generator.
"""

import gc
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Iterator
else:
    import _signal as signal

_COMMANDS, _ENDS = 3, 9


def serve(first_stem: str) -> None:
    """Returns only in a call's own process. If the server raises, the shell starts that call in the ordinary way."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # they are meant for the calls
    own_files = {name: value for name, value in os.environ.items() if value.startswith(f"{first_stem}.")}
    directory, words = os.environ["PWD"], _words()
    gc.freeze()
    for count in words:
        stem, job_id, _, *argv = [next(words) for _ in range(int(count) + 2)]
        os.chdir(directory)
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        output, error = (os.open(f"{stem}.{ending}", flags, 0o666) for ending in ("out", "err"))
        if not (pid := os.fork()):
            os.setpgid(0, 0)
            os.write(_ENDS, b"pid %d\n" % os.getpid())
            os.dup2(output, 1)
            os.dup2(error, 2)
            for each in (output, error, _COMMANDS, _ENDS):
                os.close(each)
            for name, value in own_files.items():
                os.environ[name] = stem + value.removeprefix(first_stem)
            os.environ["DRMAA2PY_JOB_ID"], sys.argv[:] = job_id, argv
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            return
        os.close(output)
        os.close(error)
        os.write(_ENDS, _end_of(pid).encode())
    os._exit(0)


def _words() -> "Iterator[str]":
    rest = b""
    while data := os.read(_COMMANDS, 1 << 16):
        *whole, rest = (rest + data).split(b"\0")
        yield from map(os.fsdecode, whole)


def _end_of(pid: int) -> str:
    _, status, usage = os.wait4(pid, 0)
    used, code = (
        f"0m0s/0m0s/0m{usage.ru_utime:.3f}s/0m{usage.ru_stime:.3f}s",
        os.waitstatus_to_exitcode(status),
    )
    return f"end {code} {used}\n" if code >= 0 else f"end {128 - code} {used} signaled\n"
